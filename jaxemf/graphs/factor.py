"""The one matrix product under every graph: tiles in JAX, or SciPy where few cells meet."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime
from jaxemf.graphs.blocks import (
    BLOCK_CELLS,
    FEW_ROWS,
    Block,
    Cells,
    lengths,
    pattern,
    round_up,
    slices,
    tile_height,
)

PANEL_BYTES = 2**25  # of a dense slice of the right-hand matrix
DENSE_BYTES_PER_ENTRY = 32  # dense forms are kept only while memory follows the stored entries
SPARSE_STEP = 1.0  # the time of one multiply-add in SciPy, the unit of every cost here
THIN = 14  # on a CPU, a tile with one cell in so many stored is faster as a list of its entries
_UNROLL = 16
_making_panels = threading.Lock()  # or every thread of the first product would make its own


class Entries(NamedTuple):
    """A tile in CSR form, padded to a fixed capacity."""

    starts: Any
    cols: Any
    values: Any


@runtime.kernel()
def multiply(left: jax.Array | Entries, right: jax.Array) -> jax.Array:
    """left @ right in full float32 precision; exact for int8."""
    total = jnp.int32 if right.dtype == jnp.int8 else jnp.float32
    if not isinstance(left, Entries):
        product = jnp.matmul(left, right, precision="highest", preferred_element_type=total)
        return product.astype(jnp.float32)

    def row(start: jax.Array, stop: jax.Array) -> jax.Array:
        def add(step: jax.Array, sums: jax.Array) -> jax.Array:
            first = start + step * _UNROLL
            cols, values = (jax.lax.dynamic_slice(a, (first,), (_UNROLL,)) for a in left[1:])
            values = jnp.where(first + jnp.arange(_UNROLL) < stop, values, 0).astype(total)
            for n in range(_UNROLL):  # unrolled, so that the sums pass through memory once
                picked = jax.lax.dynamic_index_in_dim(
                    right, cols[n], 0, False, allow_negative_indices=False
                )
                sums += values[n] * picked.astype(total)
            return sums

        steps = (stop - start + _UNROLL - 1) // _UNROLL
        return jax.lax.fori_loop(0, steps, add, jnp.zeros(right.shape[1], total)).astype(
            jnp.float32
        )

    return jax.lax.map(lambda span: row(*span), (left.starts[:-1], left.starts[1:]))


def pad(array: np.ndarray, length: int, dtype: Any, fill: int = 0) -> np.ndarray:
    """A vector filled up to `length`, so that one compiled shape serves every block."""
    padded = np.full(length, fill, dtype)
    padded[: len(array)] = array
    return padded


def dense_tile(part: Block, shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """`part` as a dense array, padded with zeros."""
    if isinstance(part, np.ndarray):
        tile = np.zeros(shape, dtype)
        tile[: part.shape[0], : part.shape[1]] = part
        return tile
    starts = pad(part.indptr, shape[0] + 1, part.indptr.dtype, part.nnz)
    return sp.csr_array((part.data.astype(dtype), part.indices, starts), shape).toarray()


class Factor:
    """The right-hand side of many products.

    Args:
        matrix: inner × columns, float32.
        small_integers: both sides always fit int8, whose product is several times faster.
    """

    def __init__(self, matrix: sp.sparray, small_integers: bool = False) -> None:
        self._given = matrix
        self.shape: tuple[int, int] = matrix.shape
        self.dtype = np.dtype(np.int8 if small_integers else np.float32)
        self.depth = round_up(self.shape[0], 128)
        budget = PANEL_BYTES * (1 if runtime.on_cpu() else 32)
        count = -(-self.depth * max(self.shape[1], 1) * self.dtype.itemsize // budget)
        self.width = round_up(-(-self.shape[1] // count), 128)
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self._keeps_panels = size <= DENSE_BYTES_PER_ENTRY * matrix.nnz
        self._panels: list[tuple[slice, jax.Array]] = []

    @cached_property
    def matrix(self) -> sp.csr_array:
        """The factor by rows."""
        return sp.csr_array(self._given)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Entries in each row: the steps that a left-hand entry costs in a sparse product."""
        if self._given.format == "csc":
            return (pattern(self._given.T).T @ np.ones(self.shape[1], np.float32)).astype(np.int64)
        return lengths(self.matrix)

    @cached_property
    def columns(self) -> Cells:
        """The factor by columns, for `pair_dots`."""
        return Cells(sp.csr_array(self._given.T))

    def tile_cost(self, n_rows: int, n_entries: int) -> float:
        """The time that tiles take for a left side of this size, in steps of a sparse product."""
        if n_rows <= FEW_ROWS:
            return np.inf
        work = min(round_up(n_rows, 256) * self.depth / THIN, n_entries) + 12 * self.depth * (
            not self._keeps_panels
        )
        return self.shape[1] * (n_rows / 2 + work * self.dtype.itemsize / 100)

    def tile(self, part: Block, height: int, thin: bool = True) -> np.ndarray | Entries:
        """A run of left-hand rows as `multiply` takes it."""
        capacity = height * self.depth // THIN
        if isinstance(part, np.ndarray) or part.nnz > capacity or not (thin and runtime.on_cpu()):
            return dense_tile(part, (height, self.depth), self.dtype)
        return Entries(
            pad(part.indptr, height + 1, np.int32, part.nnz),
            pad(part.indices, capacity + _UNROLL, np.int32),
            pad(part.data, capacity + _UNROLL, self.dtype),
        )

    def panels(self) -> Iterator[tuple[slice, jax.Array]]:
        """Runs of columns, each with its dense panel of one fixed shape."""
        if not self._keeps_panels:
            return self._make_panels()
        with _making_panels:
            self._panels = self._panels or list(self._make_panels())
        return iter(self._panels)

    def _make_panels(self) -> Iterator[tuple[slice, jax.Array]]:
        for cols in slices(self.shape[1], self.width):
            part = (self._given if self.width >= self.shape[1] else self._given[:, cols]).tocsr()
            yield cols, jax.device_put(dense_tile(part, (self.depth, self.width), self.dtype))

    def times(self, left: Block) -> Block:
        """left @ factor, dense or sparse, by whichever way is cheapest."""
        n_rows, height = left.shape[0], tile_height()
        steps = np.inf if isinstance(left, np.ndarray) else self.lengths[left.indices].sum()
        # With a dense left side, each entry of the factor is one vectorized pass over the rows.
        passes = n_rows * sum(self.shape) / 4 + (n_rows / 20 + 1) * self._given.nnz
        if sp.issparse(left) and n_rows * self.shape[0] > 8 * BLOCK_CELLS:
            passes = np.inf
        if min(steps, passes) * SPARSE_STEP <= self.tile_cost(n_rows, left.size):
            if steps <= passes:
                return left @ self.matrix
            by_column = left.T if isinstance(left, np.ndarray) else left.T.toarray(order="C")
            return np.ascontiguousarray((self._given.T @ by_column).T)
        product = np.empty((n_rows, self.shape[1]), np.float32)
        for cols, panel in self.panels():
            for rows in slices(n_rows, height):
                values = multiply(self.tile(left[rows], height), panel)
                target = product[rows, cols]
                target[:] = np.asarray(values)[: target.shape[0], : target.shape[1]]
        return product
