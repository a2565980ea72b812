"""A sparse matrix that JAX can trace."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime
from jaxemf.errors import SettingError
from jaxemf.linalg.shapes import Array, Positions
from jaxemf.linalg.traced import pick

_FEW_SUMS, _FEW_DOTS = 2**17, 2**15  # entries for which a loop costs more than it saves
FULL = 16  # with an entry in so many places, a dense copy is faster, and of like size
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Links:
    """The stored entries of a sparse graph.

    `@`, `.T`, `.sum` and indexing work as on a dense array, and give dense results. `*`, `/` and
    `**` keep it sparse, and broadcast. An entry is 0 only where a traced setting has cut it.

    Attributes:
        sorted_by: the axis that the entries are sorted by first, if they are sorted and distinct.
    """

    rows: Any
    cols: Any
    values: Any
    shape: tuple[int, int] = dataclasses.field(metadata=_STATIC)
    sorted_by: int | None = dataclasses.field(default=None, metadata=_STATIC)
    __array_ufunc__ = None  # so that a NumPy array on the left defers to the methods below

    @classmethod
    def of(cls, matrix: sp.sparray | Links) -> Links:
        """The entries of a SciPy matrix, in row order."""
        if isinstance(matrix, Links):
            return matrix
        by_row = sp.csr_array(matrix)
        entries, sorted_by = by_row.tocoo(), 0 if by_row.has_canonical_format else None
        rows, cols = (jnp.asarray(index, np.int32) for index in entries.coords)
        return cls(rows, cols, jnp.asarray(entries.data, float), entries.shape, sorted_by)

    @property
    def T(self) -> Links:
        sorted_by = None if self.sorted_by is None else 1 - self.sorted_by
        return Links(self.cols, self.rows, self.values, self.shape[::-1], sorted_by)

    def __getitem__(self, index: Any) -> jax.Array:
        rows, cols = index if isinstance(index, tuple) else (index, slice(None))
        some_rows, some_cols = jnp.arange(self.shape[0])[rows], jnp.arange(self.shape[1])[cols]
        if isinstance(cols, slice):
            block = self.toarray(some_rows.ravel())[:, cols]
            return block.reshape(*some_rows.shape, len(some_cols))
        if isinstance(rows, slice):
            return jnp.moveaxis(self.T[cols, rows], -1, 0)
        some_rows, some_cols = jnp.broadcast_arrays(some_rows, some_cols)
        return self._at(some_rows.ravel(), some_cols.ravel()).reshape(some_rows.shape)

    def __mul__(self, factor: Any) -> Links:
        return self._scaled(operator.mul, factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Links:
        return self._scaled(operator.truediv, divisor)

    def __pow__(self, exponent: Any) -> Links:
        return self._scaled(operator.pow, exponent)

    def __neg__(self) -> Links:
        return self * -1

    def __rmatmul__(self, table: jax.Array) -> jax.Array:
        return (self.T @ table.T).T

    def __matmul__(self, table: jax.Array) -> jax.Array:
        table = jnp.asarray(table)
        chex.assert_axis_dimension(table, 0, self.shape[1])  # JAX would clamp a short table
        if self._is_full:
            return jnp.tensordot(self.toarray(), table, 1, precision="highest")

        def add(sums: jax.Array, rows: jax.Array, cols: jax.Array, values: jax.Array) -> Any:
            return sums.at[rows].add(
                values.reshape(-1, *[1] * (table.ndim - 1)) * table[cols]
            ), None

        zeros = jnp.zeros((self.shape[0], *table.shape[1:]), jnp.result_type(self.values, table))
        return _in_runs(add, _FEW_SUMS, zeros, self.rows, self.cols, self.values)[0]

    def sum(self, axis: int | None = None, keepdims: bool = False) -> jax.Array:
        """Row sums for axis 1, column sums for axis 0, and otherwise the total."""
        if axis is None:
            return self.values[None].sum(keepdims=keepdims)
        index, size = (self.rows, self.shape[0]) if axis % 2 else (self.cols, self.shape[1])
        sums = jax.ops.segment_sum(self.values, index, size)
        return jnp.expand_dims(sums, axis) if keepdims else sums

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

    @property
    def _is_full(self) -> bool:
        return FULL * len(self.rows) > self.shape[0] * self.shape[1]

    def _at(self, rows: Positions, cols: Positions) -> Any:
        if self._is_full:
            return self.toarray()[rows, cols]
        if not len(self.rows) or not len(rows):
            return jnp.zeros(len(rows))
        if self.sorted_by is None:
            return pick(self.toarray, self.shape, rows, cols)
        if self.sorted_by == 1:
            return self.T._at(cols, rows)
        starts = jnp.searchsorted(self.rows, jnp.arange(self.shape[0] + 1))
        last = bisect(self.cols, starts, rows, cols) - 1
        stored = (last >= starts[rows]) & (jnp.asarray(self.cols)[last] == cols)
        return jnp.where(stored, jnp.asarray(self.values)[last], 0)

    def _scaled(self, operation: Callable[[Any, Any], Any], other: Any) -> Links:
        if isinstance(other, Links) and other.shape == self.shape:
            amounts = other[self.rows, self.cols]
        elif jnp.broadcast_shapes(self.shape, jnp.shape(other)) == self.shape:
            other = jnp.atleast_2d(other)
            amounts = other[self.rows % other.shape[0], self.cols % other.shape[1]]
        else:
            raise SettingError(f"a graph of shape {self.shape} cannot be scaled by {other.shape}.")
        return dataclasses.replace(self, values=operation(self.values, amounts))


def bisect(values: Array, starts: Array, rows: Array, targets: Array) -> jax.Array:
    """Where each target's row, `values[starts[row] : starts[row + 1]]`, first exceeds it."""
    values, starts = jnp.asarray(values), jnp.asarray(starts)
    ends, rounds = starts[rows + 1], 32 - jax.lax.clz(jnp.diff(starts).max().astype(np.int32))

    def halve(done: jax.Array, place: jax.Array) -> jax.Array:
        ahead = place + (1 << (rounds - 1 - done))
        passed = (ahead <= ends) & (values.at[ahead - 1].get(mode="clip") <= targets)
        return jnp.where(passed, ahead, place)

    return jax.lax.fori_loop(
        np.int32(0), rounds, halve, jnp.broadcast_to(starts[rows], targets.shape)
    )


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
