"""Products with a sparse matrix: traced, in tiles on the device, or by SciPy if very sparse."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime, threads
from jaxemf.linalg.blocks import (
    BLOCK_ENTRIES,
    FEW_ROWS,
    Block,
    densify,
    lengths,
    padded_size,
    pattern,
    refill,
    round_up,
    slices,
    take_rows,
)
from jaxemf.linalg.links import Links
from jaxemf.linalg.lookup import DENSE_BYTES_PER_ENTRY, Lookup
from jaxemf.linalg.shapes import Positions
from jaxemf.linalg.traced import is_traced

SPARSE_STEP = 1.0  # the time of one multiply-add in SciPy, the unit of every cost here
THIN = 14  # on a CPU, a tile that stores one entry in so many is faster as a list of those
_COLUMNS = 48  # of a dense table, that one thread multiplies
_COMPILED_ENTRIES = 2**19  # with fewer, SciPy is done before a kernel would have compiled
PANEL = 64  # the width at which `Repeated` compiles
_SPARE = 16  # entries past a tile's last, which the kernel may read
_making_panels = threading.Lock()  # or every thread of the first product would make its own


class Entries(NamedTuple):
    """A tile in CSR form, padded to a fixed capacity."""

    starts: Any
    cols: Any
    values: Any


@runtime.kernel()
def multiply(left: jax.Array | Entries, right: jax.Array) -> jax.Array:
    """left @ right in full float32 precision; exact for int8 values below 64."""
    narrow, total, unroll = jnp.float32, jnp.float32, _SPARE
    if right.dtype == jnp.int8:
        narrow, total, unroll = jnp.int16, jnp.int32, 8  # eight such products fit int16
    if not isinstance(left, Entries):
        product = jnp.matmul(left, right, precision="highest", preferred_element_type=total)
        return product.astype(jnp.float32)

    def part(array: jax.Array, first: jax.Array, size: int) -> jax.Array:
        return jax.lax.dynamic_slice_in_dim(array, first, size, allow_negative_indices=False)

    def row(start: jax.Array, stop: jax.Array) -> jax.Array:
        def add(step: jax.Array, sums: jax.Array) -> jax.Array:
            first = start + step * unroll
            cols, values = part(left.cols, first, unroll), part(left.values, first, unroll)
            values = jnp.where(first + jnp.arange(unroll) < stop, values, 0).astype(narrow)
            picked = (values[n] * part(right, cols[n], 1)[0].astype(narrow) for n in range(unroll))
            return sums + sum(picked)  # unrolled, so that the sums pass through memory once

        steps, zeros = (stop - start + unroll - 1) // unroll, jnp.zeros(right.shape[1], total)
        return jax.lax.fori_loop(0, steps, add, zeros).astype(jnp.float32)

    return jax.lax.map(lambda span: row(*span), (left.starts[:-1], left.starts[1:]))


def densified(tile: Entries, width: int) -> jax.Array:
    """A tile as a dense array, made on the device, so that only its entries are uploaded."""
    height, places = len(tile.starts) - 1, jnp.arange(len(tile.cols))
    rows = jnp.searchsorted(tile.starts, places, side="right") - 1  # `height` for the padding
    return (
        jnp.zeros((height, width), tile.values.dtype)
        .at[rows, tile.cols]
        .set(tile.values, mode="drop")
    )


def pad(array: np.ndarray, length: int, dtype: Any, fill: int = 0) -> np.ndarray:
    """A vector filled up to `length`, so that one compiled shape serves every block."""
    padded = np.full(length, fill, dtype)
    padded[: len(array)] = array
    return padded


def panel_width(n_cols: int, column_bytes: int, most: float = np.inf) -> int:
    """The width that cuts these columns into the fewest equal panels that are small enough."""
    budget = runtime.profile().panel_bytes
    count = max(math.ceil(n_cols / min(budget / max(column_bytes, 1), most)), 1)
    return round_up(-(-n_cols // count), 128)


class Tiles:
    """Any run of a matrix's rows in one fixed shape, as either argument of `multiply`."""

    def __init__(self, matrix: Any, height: int, dtype: Any, thin: bool = False) -> None:
        self._matrix, self._height, self._dtype = matrix, height, dtype
        self._depth = round_up(matrix.shape[1], 64)
        self._capacity = height * self._depth // THIN if thin and sp.issparse(matrix) else 0

    def __getitem__(self, rows: slice) -> np.ndarray | Entries:
        """The rows as a left-hand tile."""
        if self._capacity:
            ends = self._matrix.indptr[rows.start : rows.stop + 1]
            if ends[-1] - ends[0] <= self._capacity:
                return Entries(pad(ends, self._height + 1, np.int32, ends[-1]), *self._entries)
        return _padded(self._matrix[rows], (self._height, self._depth), self._dtype)

    def panel(self, rows: slice, width: int) -> np.ndarray:
        """The rows as the columns of a right-hand panel."""
        return _padded(self._matrix[rows].T.tocsr(), (self._depth, width), self._dtype)

    @cached_property
    def _entries(self) -> tuple[jax.Array, jax.Array]:
        matrix = self._matrix
        size = self._capacity if matrix.nnz <= self._capacity else padded_size(matrix.nnz)
        cols = pad(matrix.indices, size + _SPARE, np.int32)
        return jax.device_put((cols, pad(matrix.data, size + _SPARE, self._dtype)))


def _padded(part: Block, shape: tuple[int, int], dtype: Any) -> np.ndarray:
    if isinstance(part, np.ndarray):
        tile = np.zeros(shape, dtype)
        tile[: part.shape[0], : part.shape[1]] = part
        return tile
    starts = pad(part.indptr, shape[0] + 1, part.indptr.dtype, part.nnz)
    return sp.csr_array((part.data.astype(dtype), part.indices, starts), shape).toarray()


class Factor:
    """The right-hand side of many products.

    Args:
        matrix: inner × columns, sparse float32. If it is traced, only `matmul` takes it.
        small_integers: both sides always fit int8, whose product is several times faster.
    """

    def __init__(self, matrix: Block, small_integers: bool = False) -> None:
        self.given = matrix
        self.shape: tuple[int, int] = matrix.shape
        self.dtype = np.dtype(np.int8 if small_integers else np.float32)
        self.depth = round_up(self.shape[0], 64)
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self._keeps_panels = not is_traced(matrix) and size <= DENSE_BYTES_PER_ENTRY * matrix.nnz
        self._kept: list[tuple[slice, jax.Array]] = []

    @cached_property
    def width(self) -> int:
        """Of a dense panel."""
        return panel_width(self.shape[1], self.depth * self.dtype.itemsize)

    @cached_property
    def matrix(self) -> sp.csr_array:
        """The factor by rows."""
        return sp.csr_array(self.given)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Entries in each row: the steps that a left-hand entry costs in a sparse product."""
        if self.given.format == "csc":
            return (pattern(self.given.T).T @ np.ones(self.shape[1], np.float32)).astype(np.int64)
        return lengths(self.matrix)

    @cached_property
    def columns(self) -> Lookup:
        """The factor by columns, for `pair_dots`."""
        return Lookup(sp.csr_array(self.given.T))

    def tile_cost(self, n_rows: int, n_entries: int) -> float:
        """The time that tiles take for a left side of this size, in steps of a sparse product."""
        if n_rows <= FEW_ROWS or not runtime.can_compute():
            return np.inf
        work = min(round_up(n_rows, 256) * self.depth / THIN, n_entries) + 12 * self.depth * (
            not self._keeps_panels
        )
        return self.shape[1] * (n_rows / 2 + work * self.dtype.itemsize / 100)

    def _panels(self) -> Iterator[tuple[slice, jax.Array]]:
        """Runs of columns, each with its dense panel of one fixed shape."""
        if not self._keeps_panels:
            return self._make_panels()
        with _making_panels:
            self._kept = self._kept or list(self._make_panels())
        return iter(self._kept)

    def _make_panels(self) -> Iterator[tuple[slice, jax.Array]]:
        for cols in slices(self.shape[1], self.width):
            part = (self.given if self.width >= self.shape[1] else self.given[:, cols]).tocsr()
            yield cols, jax.device_put(_padded(part, (self.depth, self.width), self.dtype))

    @runtime.untraced()
    def times(self, left: Block) -> Block:
        """left @ factor, dense or sparse, by whichever way is cheapest."""
        n_rows, height = left.shape[0], runtime.profile().tile_height
        steps = np.inf if isinstance(left, np.ndarray) else self.lengths[left.indices].sum()
        # With a dense left side, each entry of the factor is one vectorized pass over the rows.
        passes = n_rows * sum(self.shape) / 4 + (n_rows / 20 + 1) * self.given.nnz
        if sp.issparse(left) and n_rows * self.shape[0] > 8 * BLOCK_ENTRIES:
            passes = np.inf
        if min(steps, passes) * SPARSE_STEP <= self.tile_cost(n_rows, left.size):
            if steps <= passes:
                return left @ self.matrix
            by_column = left.T if isinstance(left, np.ndarray) else left.T.toarray(order="C")
            return _transposed(self.given.T @ by_column)
        product = np.empty((n_rows, self.shape[1]), np.float32)
        for cols, panel in self._panels():
            for rows in slices(n_rows, height):
                tiles = Tiles(left[rows], height, self.dtype, thin=runtime.profile().sparse_tiles)
                target = product[rows, cols]
                values = multiply(tiles[0:height], panel)
                target[:] = np.asarray(values)[: len(target), : target.shape[1]]
        return product


def matmul(left: Block, right: Any) -> Block:
    """left @ right, for a `Factor` or any matrix on the right. If either is traced, it is dense."""
    matrix = right.given if isinstance(right, Factor) else right
    if not is_traced(left, matrix):
        return right.times(left) if isinstance(right, Factor) else left @ right
    left = jnp.asarray(densify(left))
    if sp.issparse(matrix) or isinstance(matrix, Links):
        matrix = Links.of(matrix)
        if math.prod(matrix.shape) > min(2 * DENSE_BYTES_PER_ENTRY * len(matrix.rows), 2**25):
            return (matrix.T @ left.T).T
    return jnp.matmul(left, densify(matrix), precision="highest")


def sums_and_weights(
    values: sp.csr_array, right: sp.csr_array, rows: Positions
) -> tuple[Block, Block]:
    """These rows of values @ right and of pattern(values) @ right, on the same entries."""
    if is_traced(rows):
        return tuple(matmul(take_rows(left, rows), right) for left in (values, pattern(values)))  # type: ignore[return-value]
    left = values[rows]
    both = refill(left, left.data + 1j) @ right  # one complex product gives both
    # Values that cancel must leave 0, since a cosine would blow rounding errors up.
    sums = both.data.real * (
        np.abs(both.data.real) > 1e-12 * np.abs(left.data).max(initial=0) * both.data.imag
    )
    return refill(both, sums), refill(both, both.data.imag)


def chain(*factors: Any) -> np.ndarray:
    """The product of sparse matrices and, last, a dense table, on all cores."""
    *matrices, table = factors

    def part(run: slice) -> np.ndarray:
        return functools.reduce(lambda right, left: left @ right, matrices[::-1], table[:, run])

    return np.hstack(threads.parallel(part, slices(table.shape[1], _COLUMNS)))


class Repeated:
    """A sparse matrix that multiplies many dense panels: in SciPy, or compiled, twice as fast."""

    def __init__(self, matrix: sp.csr_array, by_column: sp.csc_array) -> None:
        self.matrix, self.by_column = matrix, by_column

    def __matmul__(self, panel: np.ndarray) -> np.ndarray:
        if panel.shape[1] != PANEL or not compiles(self.matrix):
            return (self.matrix if panel.shape[1] == 1 else self.by_column) @ panel
        return np.array(multiply(self._entries, panel))

    @cached_property
    def _entries(self) -> Entries:
        return jax.device_put(as_entries(self.matrix, self.matrix.shape[0]))


def compiles(matrix: Block) -> bool:
    """Whether products with a matrix of this size are worth `multiply`'s compilation."""
    large = matrix.size >= _COMPILED_ENTRIES
    return large and runtime.can_compute() and runtime.profile().sparse_tiles


def as_entries(matrix: sp.csr_array, height: int) -> Entries:
    """The matrix as `multiply` takes it, padded to one of a few shapes."""
    capacity = max(2**17, 1 << (matrix.nnz + _SPARE).bit_length())
    starts = pad(matrix.indptr, height + 1, np.int32, matrix.nnz)
    return Entries(
        starts, pad(matrix.indices, capacity, np.int32), pad(matrix.data, capacity, np.float32)
    )


def _transposed(matrix: np.ndarray) -> np.ndarray:
    """A copy of matrix.T, made in strips that stay in cache: three times as fast as at once."""
    turned = np.empty(matrix.shape[::-1], matrix.dtype)
    for strip in slices(len(matrix), max(2**14 // max(matrix.shape[1], 1), 1)):
        turned[:, strip] = matrix[strip].T
    return turned
