"""Entries of a sparse matrix at given rows and columns, and sums that walk along them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime, threads
from jaxemf.linalg.blocks import BLOCK_ENTRIES, densify, lengths, row_of, row_sums, slices, spans

PAIRS_PER_STEP = 2**14
_SCANNED = 256  # entries of a row that are scanned in the time of a bisection
_SEARCH_COST = 16  # of finding an entry, in those passed on a walk
DENSE_BYTES_PER_ENTRY = 32  # dense forms are kept only while memory follows the stored entries


def values_at(matrix: sp.sparray | np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """`matrix[rows, cols]` in their broadcast shape, for one use: `Lookup` builds an index."""
    rows, cols = np.broadcast_arrays(rows, cols)
    if not rows.size:
        return np.zeros(rows.shape, matrix.dtype)
    shape, rows, cols = rows.shape, rows.flatten(), cols.flatten()
    if isinstance(matrix, sp.csr_array) and len(rows) > _SCANNED:
        starts, ends = matrix.indptr[:-1][rows], matrix.indptr[1:][rows]
        if (ends - starts).mean() > _SCANNED and matrix.has_canonical_format:
            return _bisected(matrix, starts, ends, cols % matrix.shape[1]).reshape(shape)
    return np.asarray(matrix[rows, cols]).reshape(shape)


def _bisected(
    matrix: sp.csr_array, starts: np.ndarray, ends: np.ndarray, cols: np.ndarray
) -> np.ndarray:
    """The values at `cols` within these stretches of entries, which SciPy would scan whole."""
    places, left, cols = starts, ends - starts, cols.astype(matrix.indices.dtype)
    for _ in range(int(left.max()).bit_length()):
        left -= (half := left >> 1)
        places = places + half * (matrix.indices.take(places + half, mode="clip") <= cols)
    is_stored = (ends > starts) & (matrix.indices.take(places, mode="clip") == cols)
    return np.where(is_stored, matrix.data.take(places, mode="clip"), matrix.dtype.type(0))


class Lookup:
    """Looks up entries of a block, many times over."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, size = matrix, matrix.shape[0] * matrix.shape[1]
        self.is_full = isinstance(matrix, np.ndarray) or size <= min(32 * matrix.nnz, 2**25)

    @cached_property
    def table(self) -> np.ndarray | None:
        """The block as a dense array, if it is full enough for that."""
        return np.ascontiguousarray(densify(self.matrix)) if self.is_full else None

    @cached_property
    def ordered(self) -> sp.csr_array:
        """The block with each row's entries in the order of their columns."""
        return self.matrix if self.matrix.has_sorted_indices else self.matrix.sorted_indices()

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the stored entries, and their values."""
        matrix = self.ordered
        keys = row_of(matrix) * matrix.shape[1] + matrix.indices
        return np.append(keys, np.iinfo(np.int64).max), np.append(matrix.data, np.float32(0))

    def at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        """The value of each entry, 0 where none is stored."""
        wanted = rows * np.int64(self.matrix.shape[1]) + cols
        if self.table is not None:
            return self.table.take(wanted)
        keys, values = self._sorted
        found = np.searchsorted(keys, wanted)
        return np.where(keys[found] == wanted, values[found], 0)


def pair_dots(left: Lookup, right: Lookup, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """left[row] · right[col] per pair. Each walks its shorter row, so a huge row costs little."""
    if left.is_full:
        return _walked(right, cols, left, rows)
    mine, theirs = lengths(left.matrix)[rows], lengths(right.matrix)[cols]
    dots, alike = np.zeros(len(rows), np.float32), np.zeros(len(rows), bool)
    if not right.is_full:
        is_wanted = np.bincount(cols, minlength=right.matrix.shape[0]) > 0
        size, searching = is_wanted.sum() * right.matrix.shape[1], np.minimum(mine, theirs)
        if size <= min(_SEARCH_COST * searching.sum() - 4 * mine.sum(), 4 * BLOCK_ENTRIES):
            few = Lookup(right.matrix[np.flatnonzero(is_wanted)].toarray())
            return _walked(left, rows, few, np.cumsum(is_wanted)[cols] - 1)
        # Rows of like length are walked side by side.
        merged = np.flatnonzero(alike := mine + theirs <= _SEARCH_COST * searching)
        for pairs in (merged[span] for span in spans((mine + theirs)[merged], BLOCK_ENTRIES // 8)):
            shared = left.ordered[rows[pairs]] * right.ordered[cols[pairs]]
            dots[pairs] = row_sums(shared, shared.data)
    by_left, by_right = ~alike & (mine < theirs), ~alike & (mine >= theirs)
    dots[by_left] = _walked(left, rows[by_left], right, cols[by_left])
    dots[by_right] = _walked(right, cols[by_right], left, rows[by_right])
    return dots


def _walked(walked: Lookup, rows: np.ndarray, searched: Lookup, others: np.ndarray) -> np.ndarray:
    """`pair_dots`, by looking up each entry of walked[row] in searched[other]."""
    dots = np.zeros(len(rows), np.float32)
    for span in spans(lengths(walked.matrix)[rows], BLOCK_ENTRIES // 8):
        part = walked.matrix[rows[span]]
        found = searched.at(np.repeat(others[span], lengths(part)), part.indices)
        dots[span] = row_sums(part, part.data * found)
    return dots


@runtime.kernel()
def count_bits(bits: jax.Array, lists: jax.Array, rows: jax.Array, centers: jax.Array) -> jax.Array:
    """How many of each center's listed columns are set in its pair's row of `bits`."""
    listed = lists.at[centers].get(mode="promise_in_bounds")
    places = rows[:, None] * bits.shape[1] + (listed >> 5)
    words = bits.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return ((words >> (listed & 31)) & 1).sum(axis=1)


@runtime.untraced()
def count_listed(
    marks: sp.sparray, lists: np.ndarray, rows: np.ndarray, centers: np.ndarray
) -> np.ndarray | None:
    """For each pair, how many of `lists[center]` are stored in `marks[row]`; -1 pads a list.

    Testing k bits a pair is far less work than whole rows. None where it would not pay.
    """
    size = marks.shape[0] * (marks.shape[1] + 32) // 8
    affordable = size <= min(DENSE_BYTES_PER_ENTRY * marks.nnz, 2**32)
    if not affordable or len(rows) < PAIRS_PER_STEP or lists.shape[1] > 256:
        return None
    n_words = marks.shape[1] // 32 + 1  # with a spare bit, never set, for the padding
    bits, stored = np.zeros((marks.shape[0], n_words), np.int32), marks.tocoo(copy=False)
    places = stored.row * n_words + (stored.col >> 5)
    np.add.at(bits.ravel(), places, 1 << (stored.col & 31).astype(np.int32))
    tables = runtime.place((bits, lists % np.int32(marks.shape[1] + 1)), None)
    step = PAIRS_PER_STEP * runtime.profile().tile_height // 256

    def count(span: slice) -> np.ndarray:
        pairs = (np.resize(side[span], step).astype(np.int32) for side in (rows, centers))
        return np.asarray(count_bits(*tables, *pairs))[: span.stop - span.start]

    return np.concatenate(threads.parallel(count, slices(len(rows), step))).astype(np.float32)


def by_row(
    answer: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    rows: np.ndarray,
    cols: np.ndarray,
    cut: Callable[[np.ndarray], list[slice]],
) -> np.ndarray:
    """One value per pair, from `answer(distinct rows, each pair's place among them, cols)`."""
    order = np.argsort(rows, kind="stable")
    rows, values = rows[order], np.empty(len(rows), np.float32)
    starts = np.flatnonzero(np.concatenate([[True], rows[1:] != rows[:-1], [len(rows) > 0]]))
    distinct = rows[starts[:-1]]

    def fill(span: slice) -> None:
        pairs = order[starts[span.start] : starts[span.stop]]
        local = np.repeat(
            np.arange(span.stop - span.start), np.diff(starts[span.start : span.stop + 1])
        )
        values[pairs] = answer(distinct[span], local, cols[pairs])

    threads.parallel(fill, cut(distinct))
    return values
