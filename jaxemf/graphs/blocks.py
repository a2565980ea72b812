"""Matrix products in blocks of bounded size: dense tiles in JAX, or SciPy where few cells meet."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime

Block: TypeAlias = np.ndarray | sp.csr_array

BLOCK_CELLS = 2**21  # of a result, per thread
PANEL_BYTES = 2**25  # of a dense slice of the right-hand matrix
DENSE_BYTES_PER_ENTRY = 32  # dense panels are kept only while memory follows the stored entries
SPARSE_STEP = 1.0  # the time of one multiply-add in SciPy; the choice of path is relative to it
FEW_ROWS = 16  # up to here a request never waits for the compiler


def tile_height() -> int:
    """Rows of a dense tile. An accelerator wants few, large steps."""
    return 256 if runtime.on_cpu() else 4096


def round_up(size: int, multiple: int) -> int:
    """The least positive multiple that holds `size`."""
    return max(-(-size // multiple), 1) * multiple


def slices(size: int, step: int) -> list[slice]:
    """Cut range(size) into runs of `step`."""
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def spans(costs: np.ndarray, budget: int | None = None) -> list[slice]:
    """Cut positions into runs that each cost at most `budget`, or hold a single position."""
    totals = np.concatenate([[0], np.cumsum(costs + 1)])
    runs, start = [], 0
    while start < len(costs):
        fits = np.searchsorted(totals, totals[start] + (budget or BLOCK_CELLS), "right") - 1
        runs.append(slice(start, max(int(fits), start + 1)))
        start = runs[-1].stop
    return runs


def lengths(matrix: sp.csr_array) -> np.ndarray:
    """Stored entries in each row."""
    return np.diff(matrix.indptr).astype(np.int64)


def row_of(matrix: sp.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), lengths(matrix))


def row_sums(matrix: sp.csr_array, values: np.ndarray) -> np.ndarray:
    """Sum `values`, one per stored entry, over each row, in float64."""
    sums, filled = np.zeros(matrix.shape[0]), lengths(matrix) > 0
    sums[filled] = np.add.reduceat(values, matrix.indptr[:-1][filled], dtype=np.float64)
    return sums


def refill(matrix: sp.csr_array, values: np.ndarray) -> sp.csr_array:
    """The same cells with other values. The two matrices share their indices."""
    return sp.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def pattern(matrix: sp.csr_array) -> sp.csr_array:
    """1 in every stored cell, a stored 0 included."""
    return refill(matrix, np.ones(matrix.nnz, np.float32))


def nonzero(block: Any) -> sp.csr_array:
    """A float32 copy that stores only the non-zero cells."""
    if sp.issparse(block):
        cells = sp.csr_array(block, dtype=np.float32, copy=True)
        cells.eliminate_zeros()
        return cells
    kept = block != 0  # several times faster than SciPy's route through coordinates
    starts = np.concatenate([[0], np.cumsum(kept.sum(axis=1))])
    index = sp.get_index_dtype(maxval=max(starts[-1], *block.shape))
    cols = np.broadcast_to(np.arange(block.shape[1], dtype=index), block.shape)[kept]
    return sp.csr_array((block[kept], cols, starts.astype(index)), block.shape, np.float32)


def densify(block: Block) -> np.ndarray:
    """The block as a NumPy array."""
    return block if isinstance(block, np.ndarray) else block.toarray()


def tile(part: Block, shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """`part` as a dense array padded with zeros, so that one compiled shape serves every block."""
    if isinstance(part, np.ndarray):
        return np.pad(
            part.astype(dtype), [(0, n - m) for n, m in zip(shape, part.shape, strict=True)]
        )
    starts = np.pad(part.indptr, (0, shape[0] - part.shape[0]), "edge")
    return sp.csr_array((part.data.astype(dtype), part.indices, starts), shape).toarray()


class Cells:
    """Looks up cells of a sparse matrix by bisection; SciPy's own lookup may scan whole rows."""

    def __init__(self, matrix: sp.csr_array) -> None:
        self.matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        keys = row_of(matrix) * matrix.shape[1] + self.matrix.indices
        self._keys = np.append(keys, np.iinfo(np.int64).max)
        self._values = np.append(self.matrix.data, np.float32(0))

    def at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """The value of each cell, 0 where none is stored."""
        keys = rows.astype(np.int64) * self.matrix.shape[1] + cols
        found = np.searchsorted(self._keys, keys)
        return np.where(self._keys[found] == keys, self._values[found], 0)


def pair_dots(left: Cells, right: Cells, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """left[row] · right[col] per pair. Each walks its shorter row, so a huge row costs little."""
    dots = np.zeros(len(rows), np.float32)
    left_sizes, right_sizes = lengths(left.matrix)[rows], lengths(right.matrix)[cols]
    for walked, walked_rows, searched, searched_rows, chosen in (
        (left, rows, right, cols, np.flatnonzero(left_sizes < right_sizes)),
        (right, cols, left, rows, np.flatnonzero(left_sizes >= right_sizes)),
    ):
        for span in spans(np.minimum(left_sizes, right_sizes)[chosen]):
            pairs = chosen[span]
            part = walked.matrix[walked_rows[pairs]]
            others = searched.at(searched_rows[pairs][row_of(part)], part.indices)
            dots[pairs] = row_sums(part, part.data * others)
    return dots


@runtime.kernel()
def multiply(left: jax.Array, right: jax.Array) -> jax.Array:
    """left @ right in full float32 precision; exact for int8 tiles."""
    total = jnp.int32 if left.dtype == jnp.int8 else jnp.float32
    product = jnp.matmul(left, right, precision="highest", preferred_element_type=total)
    return product.astype(jnp.float32)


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

    @cached_property
    def matrix(self) -> sp.csr_array:
        """The factor by rows."""
        return sp.csr_array(self._given)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Entries in each row: the steps that a left-hand entry costs in a sparse product."""
        return lengths(self.matrix)

    @cached_property
    def columns(self) -> Cells:
        """The factor by columns, for `pair_dots`."""
        return Cells(sp.csr_array(self._given.T))

    def tile_cost(self, n_rows: int) -> float:
        """The time that dense tiles take for so many rows, in steps of a sparse product."""
        per_cell = 0.5 + self.depth * self.dtype.itemsize / 1600
        return round_up(n_rows, 256) * self.shape[1] * per_cell if n_rows > FEW_ROWS else np.inf

    def panels(self) -> Iterator[tuple[slice, jax.Array]]:
        """Runs of columns, each with its dense panel of one fixed shape."""
        size = self.shape[0] * self.shape[1] * self.dtype.itemsize
        keep = size <= DENSE_BYTES_PER_ENTRY * self._given.nnz
        return iter(self._kept_panels) if keep else self._make_panels()

    @cached_property
    def _kept_panels(self) -> list[tuple[slice, jax.Array]]:
        return list(self._make_panels())

    def _make_panels(self) -> Iterator[tuple[slice, jax.Array]]:
        for cols in slices(self.shape[1], self.width):
            part = self.matrix if self.width >= self.shape[1] else self.matrix[:, cols]
            yield cols, jax.device_put(tile(part, (self.depth, self.width), self.dtype))

    def times(self, left: Block) -> Block:
        """left @ factor, dense or sparse, by whichever way is cheapest."""
        n_rows, height = left.shape[0], tile_height()
        steps = np.inf if isinstance(left, np.ndarray) else self.lengths[left.indices].sum()
        # With a dense left side, each entry of the factor is one vectorized pass over the rows.
        passes = n_rows * sum(self.shape) / 2 + (n_rows / 20 + 1) * self._given.nnz
        if min(steps, passes) * SPARSE_STEP <= self.tile_cost(n_rows):
            return left @ self.matrix if steps <= passes else densify(left) @ self._given
        product = np.empty((n_rows, self.shape[1]), np.float32)
        for cols, panel in self.panels():
            for rows in slices(n_rows, height):
                values = multiply(tile(left[rows], (height, self.depth), self.dtype), panel)
                target = product[rows, cols]
                target[:] = np.asarray(values)[: target.shape[0], : target.shape[1]]
        return product
