"""A sparse matrix that JAX can trace."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime

_CPU_RUN, _DEVICE_RUN = 512, 2**20  # cells at a time
_FEW_SUMS, _FEW_DOTS = 2**17, 2**15  # cells for which a loop costs more than it saves


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Links:
    """The stored cells of a sparse graph. `@` and `.sum(axis)` work as on a dense array."""

    rows: jax.Array
    cols: jax.Array
    values: jax.Array
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, matrix: sp.sparray) -> Links:
        """The cells of a SciPy matrix, in row order."""
        cells = sp.csr_array(matrix).tocoo()
        rows, cols = (jnp.asarray(index, np.int32) for index in cells.coords)
        return cls(rows, cols, jnp.asarray(cells.data, float), cells.shape)

    def __matmul__(self, table: jax.Array) -> jax.Array:
        table = jnp.asarray(table)

        def add(sums: jax.Array, rows: jax.Array, cols: jax.Array, values: jax.Array) -> Any:
            return sums.at[rows].add(jnp.einsum("n,n...->n...", values, table[cols])), None

        zeros = jnp.zeros((self.shape[0], *table.shape[1:]), jnp.result_type(self.values, table))
        return _in_runs(add, _FEW_SUMS, zeros, self.rows, self.cols, self.values)[0]

    def sum(self, axis: int) -> jax.Array:
        """Row sums for axis 1, column sums for axis 0."""
        index = self.rows if axis else self.cols
        return jax.ops.segment_sum(self.values, index, self.shape[0 if axis else 1])

    def dots(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """left[row] · right[col] for each stored cell."""
        left, right = jnp.asarray(left), jnp.asarray(right)

        def run(_: None, rows: jax.Array, cols: jax.Array) -> Any:
            return None, jnp.einsum("nk,nk->n", left[rows], right[cols])

        return _in_runs(run, _FEW_DOTS, None, self.rows, self.cols)[1].ravel()[: len(self.rows)]


def _in_runs(step: Callable[..., Any], few: int, carry: Any, *columns: jax.Array) -> Any:
    """Scan `step` over runs of cells, padded with zeros, so that gathered rows stay in cache.

    A gradient gathers them again, or it would hold a row of each table for every cell.
    """
    size = _CPU_RUN if runtime.on_cpu() else _DEVICE_RUN
    if len(columns[0]) <= max(size, few):
        return step(carry, *columns)
    runs = [jnp.pad(column, (0, -len(column) % size)).reshape(-1, size) for column in columns]
    again = jax.checkpoint(lambda carry, run: step(carry, *run), prevent_cse=False)
    return jax.lax.scan(again, carry, runs)
