"""A sparse matrix that JAX can trace."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime

_FEW_SUMS, _FEW_DOTS = 2**17, 2**15  # entries for which a loop costs more than it saves


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Links:
    """The stored entries of a sparse graph. `@`, `.T` and `.sum(axis)` work as on a dense array.

    An entry is 0 only where a traced setting has cut it.
    """

    rows: Any
    cols: Any
    values: Any
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, matrix: sp.sparray | Links) -> Links:
        """The entries of a SciPy matrix, in row order."""
        if isinstance(matrix, Links):
            return matrix
        entries = sp.csr_array(matrix).tocoo()
        rows, cols = (jnp.asarray(index, np.int32) for index in entries.coords)
        return cls(rows, cols, jnp.asarray(entries.data, float), entries.shape)

    @property
    def T(self) -> Links:
        return Links(self.cols, self.rows, self.values, self.shape[::-1])

    def __matmul__(self, table: jax.Array) -> jax.Array:
        table = jnp.asarray(table)
        chex.assert_axis_dimension(table, 0, self.shape[1])  # JAX would clamp a short table

        def add(sums: jax.Array, rows: jax.Array, cols: jax.Array, values: jax.Array) -> Any:
            return sums.at[rows].add(
                values.reshape(-1, *[1] * (table.ndim - 1)) * table[cols]
            ), None

        zeros = jnp.zeros((self.shape[0], *table.shape[1:]), jnp.result_type(self.values, table))
        return _in_runs(add, _FEW_SUMS, zeros, self.rows, self.cols, self.values)[0]

    def sum(self, axis: int) -> jax.Array:
        """Row sums for axis 1, column sums for axis 0."""
        index = self.rows if axis else self.cols
        return jax.ops.segment_sum(self.values, index, self.shape[0 if axis else 1])

    def dots(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """left[row] · right[col] for each stored entry."""
        left, right = jnp.asarray(left), jnp.asarray(right)
        chex.assert_shape([left], (self.shape[0], None))
        chex.assert_shape([right], (self.shape[1], left.shape[1]))
        precision = runtime.profile().dot_precision

        def run(_: None, rows: jax.Array, cols: jax.Array) -> Any:
            return None, jnp.einsum("nk,nk->n", left[rows], right[cols], precision=precision)

        return _in_runs(run, _FEW_DOTS, None, self.rows, self.cols)[1].ravel()[: len(self.rows)]

    def toarray(self, rows: Any = None) -> jax.Array:
        """The dense matrix, or these rows of it."""
        if rows is None:
            return jnp.zeros(self.shape).at[self.rows, self.cols].add(self.values)
        # A row that is not asked for gets a place past the end, where writes are dropped.
        places = jnp.full(self.shape[0], len(rows)).at[rows].set(jnp.arange(len(rows)))
        block = jnp.zeros((len(rows), self.shape[1]))
        return block.at[places[self.rows], self.cols].add(self.values, mode="drop")[places[rows]]


def _in_runs(step: Callable[..., Any], few: int, carry: Any, *columns: jax.Array) -> Any:
    """Scan `step` over runs of entries, padded with zeros, so that gathered rows stay in cache.

    A gradient gathers them again, or it would hold a row of each table for every entry.
    """
    size = runtime.profile().link_run
    if len(columns[0]) <= max(size, few):
        return step(carry, *columns)
    runs = [jnp.pad(column, (0, -len(column) % size)).reshape(-1, size) for column in columns]
    again = jax.checkpoint(lambda carry, run: step(carry, *run), prevent_cse=False)
    return jax.lax.scan(again, carry, runs)
