"""Blocks of rows of bounded size, and small operations on CSR arrays."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from jaxemf import runtime

Block: TypeAlias = np.ndarray | sp.csr_array

BLOCK_CELLS = 2**21  # of a result, per thread
FEW_ROWS = 16  # up to here a request never waits for the compiler


def tile_height() -> int:
    """Rows of a dense tile. An accelerator wants few, large steps."""
    return 256 if runtime.on_cpu() else 4096


def round_up(size: int, multiple: int) -> int:
    """The least positive multiple that holds `size`."""
    return max(-(-size // multiple), 1) * multiple


def padded_size(size: int) -> int:
    """`size` rounded up by at most an eighth, or to 32s, so that like sizes share a compilation."""
    return round_up(size, 2 ** max(size.bit_length() - 4, 5))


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


def starts(sizes: np.ndarray) -> np.ndarray:
    """Where rows of these lengths start, and the last one ends, in the smallest index type."""
    totals = np.concatenate([[0], np.cumsum(sizes)])
    return totals.astype(sp.get_index_dtype(maxval=totals[-1]))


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


def unit_rows(vectors: sp.csr_array) -> sp.csr_array:
    """Rows of length 1, whose products are cosines. No stored entry may be 0."""
    scaled = np.empty(vectors.nnz, np.float32)
    for rows in spans(lengths(vectors)):
        part = vectors[rows]
        norms = np.sqrt(row_sums(part, np.square(part.data, dtype=np.float64)))
        first = vectors.indptr[rows.start]
        scaled[first : first + part.nnz] = part.data / np.repeat(norms, lengths(part))
    return refill(vectors, scaled)


def reach(matrix: sp.csr_array, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each of `rows`, the sum of `weights` over the columns that it stores."""
    return np.concatenate(
        [pattern(matrix[rows[run]]) @ weights for run in spans(lengths(matrix)[rows])]
    )


def nonzero(block: Any) -> sp.csr_array:
    """A float32 copy that stores only the non-zero cells, with the smallest index type."""
    if sp.issparse(block):
        cells = sp.csr_array(block, dtype=np.float32, copy=True)
        cells.eliminate_zeros()
        index = sp.get_index_dtype(maxval=max(cells.nnz, *cells.shape))
        cells.indices, cells.indptr = sp.safely_cast_index_arrays(cells, index)
        return cells
    cells = np.flatnonzero(block != 0)  # several times faster than SciPy's route
    firsts = np.arange(block.shape[0] + 1) * block.shape[1]
    sizes = np.diff(np.searchsorted(cells, firsts))
    cols = (cells - np.repeat(firsts[:-1], sizes)).astype(np.int32)
    return sp.csr_array((block.ravel()[cells], cols, starts(sizes)), block.shape, np.float32)


def tidy(block: Block) -> sp.csr_array:
    """`nonzero` with sorted indices. A fairly full block sorts fastest by way of a dense array."""
    cells = nonzero(densify(block) if 8 * block.size > block.shape[0] * block.shape[1] else block)
    cells.sort_indices()
    return cells


def densify(block: Block) -> np.ndarray:
    """The block as a NumPy array."""
    return block if isinstance(block, np.ndarray) else block.toarray()


class Cells:
    """Looks up cells of a block; SciPy's own lookup may scan whole rows."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, size = matrix, matrix.shape[0] * matrix.shape[1]
        self.is_full = isinstance(matrix, np.ndarray) or size <= min(32 * matrix.nnz, 2**25)

    @cached_property
    def table(self) -> np.ndarray | None:
        """The block as a dense array, if it is full enough for that."""
        return np.ascontiguousarray(densify(self.matrix)) if self.is_full else None

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the stored cells, and their values."""
        matrix = self.matrix if self.matrix.has_sorted_indices else self.matrix.sorted_indices()
        keys = row_of(matrix) * matrix.shape[1] + matrix.indices
        return np.append(keys, np.iinfo(np.int64).max), np.append(matrix.data, np.float32(0))

    def at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """The value of each cell, 0 where none is stored."""
        wanted = rows * np.int64(self.matrix.shape[1]) + cols
        if self.table is not None:
            return self.table.take(wanted)
        keys, values = self._sorted
        found = np.searchsorted(keys, wanted)
        return np.where(keys[found] == wanted, values[found], 0)


def pair_dots(left: Cells, right: Cells, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """left[row] · right[col] per pair. Each walks its shorter row, so a huge row costs little."""
    dots, sizes = np.zeros(len(rows), np.float32), lengths(right.matrix)[cols]
    shorter = np.zeros(len(rows), bool) if left.is_full else lengths(left.matrix)[rows] < sizes
    if shorter.any():
        sizes[shorter] = lengths(left.matrix)[rows[shorter]]
    for walked, walked_rows, searched, searched_rows, chosen in (
        (left, rows, right, cols, np.flatnonzero(shorter)),
        (right, cols, left, rows, np.flatnonzero(~shorter)),
    ):
        for span in spans(sizes[chosen], BLOCK_CELLS // 8):
            pairs = chosen[span]
            part = walked.matrix[walked_rows[pairs]]
            others = searched.at(np.repeat(searched_rows[pairs], lengths(part)), part.indices)
            dots[pairs] = row_sums(part, part.data * others)
    return dots
