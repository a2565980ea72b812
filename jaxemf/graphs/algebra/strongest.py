"""Each row's largest cells: the one top-k routine of the graphs."""

from __future__ import annotations

import threading
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.graphs.algebra import blocks
from jaxemf.graphs.algebra.blocks import Block

Lists = tuple[np.ndarray, np.ndarray]  # [rows, k] columns, padded with -1, and their values


def strongest(block: Block, k: int) -> Lists:
    """Each row's k largest non-zero cells, largest first, ties to the lower column."""
    n_rows, n_cols = block.shape
    if isinstance(block, np.ndarray):
        best = Shortlists(n_rows, n_cols, k)
        best.offer(block, np.arange(n_cols))
        return best.lists()
    cells = blocks.nonzero(block)
    keys = _keys(blocks.row_of(cells), cells.indices, cells.data, n_cols)
    for rows in blocks.slices(n_rows, most_rows(n_cols)):
        keys[cells.indptr[rows.start] : cells.indptr[rows.stop]].sort()
    return _lists(*_first(keys, cells.indptr, k), n_cols)


class Shortlists:
    """`strongest` for up to `most_rows` rows whose cells come in dense tiles, from any thread."""

    def __init__(self, n_rows: int, n_cols: int, k: int) -> None:
        self._n_rows, self._n_cols, self._k = n_rows, n_cols, k
        self._keys, self._lock = [np.zeros(0, np.uint64)], threading.Lock()
        self._floor: np.ndarray | None = None  # no cell below it can enter its row's list

    def offer(self, tile: np.ndarray, cols: np.ndarray) -> None:
        """Consider the cells of a tile. `cols` broadcasts to it, and has the column of each."""
        if self._floor is None:
            floor = bar(tile, self._k, 4 * self._k)
            self._floor = np.where(floor > 0, floor, -np.inf)  # zeros do not count
        kept = tile >= self._floor[:, None]
        if self._floor.min(initial=1) <= 0:
            kept &= tile != 0
        rows, places = _true_cells(kept)
        cols = cols[places] if cols.ndim == 1 else cols[rows, places]
        keys = _keys(rows, cols, tile[rows, places], self._n_cols)
        with self._lock:
            self._keys.append(keys)
            # Sorting is the costly step, so it waits until there is much to drop.
            if len(self._keys) > 2 and sum(map(len, self._keys)) > 1.7 * self._n_rows * self._k:
                keys, filled = self._settle()
                full, ends = filled[:, -1], np.cumsum(filled.sum(axis=1))
                self._floor[full] = _values(keys[ends[full] - 1], self._n_cols)

    def lists(self) -> Lists:
        """The strongest of the cells so far."""
        return _lists(*self._settle(), self._n_cols)

    def _settle(self) -> tuple[np.ndarray, np.ndarray]:
        keys = np.concatenate(self._keys)
        keys.sort()
        firsts = np.arange(self._n_rows, dtype=np.uint64) << 32 + self._n_cols.bit_length()
        keys, filled = _first(keys, np.append(np.searchsorted(keys, firsts), len(keys)), self._k)
        self._keys = [keys]
        return keys, filled


def bar(table: np.ndarray, k: int, groups: int) -> np.ndarray:
    """Per row, a value that k cells reach, and few more than k; -inf for rows under `groups`."""
    n_rows, size = table.shape[0], table.shape[1] // groups
    if not size:
        return np.full(n_rows, -np.inf, np.float32)
    # The k-th largest of some groups' maxima is at most the k-th largest cell.
    maxima = table[:, : size * groups].reshape(n_rows, size, groups).max(axis=1)
    return np.partition(np.ascontiguousarray(maxima), -k, axis=1)[:, -k]


def _true_cells(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.nonzero` in memory order, which is many times faster where few cells are true."""
    if not mask.flags.c_contiguous and mask.flags.f_contiguous:
        return _true_cells(mask.T)[::-1]
    cells = np.flatnonzero(mask)
    rows = cells // max(mask.shape[1], 1)
    return rows, cells - rows * mask.shape[1]


def most_rows(n_cols: int) -> int:
    """How many rows a key can tell apart."""
    return 2 ** (32 - n_cols.bit_length())


def _keys(rows: np.ndarray, cols: np.ndarray, values: np.ndarray, n_cols: int) -> np.ndarray:
    """Row, falling value and column in one integer, so that one fast sort ranks the cells."""
    keys = rows.astype(np.uint64) << 32
    keys |= _falling(values.astype(np.float32, copy=False).view(np.uint32))
    keys <<= n_cols.bit_length()
    return keys | cols.astype(np.uint64)


def _first(keys: np.ndarray, starts: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The first k keys of each row, and the places that they fill in [rows, k]."""
    places = starts[:-1, None] + np.arange(k)
    filled = places < starts[1:, None]
    return keys[places[filled]], filled


def _lists(keys: np.ndarray, filled: np.ndarray, n_cols: int) -> Lists:
    cols, values = empty_lists(*filled.shape)
    cols[filled], values[filled] = keys & (2 ** n_cols.bit_length() - 1), _values(keys, n_cols)
    return cols, values


def _values(keys: np.ndarray, n_cols: int) -> np.ndarray:
    return _falling((keys >> n_cols.bit_length()).astype(np.uint32)).view(np.float32)


def _falling(bits: np.ndarray) -> np.ndarray:
    """Map a float32's bits to an integer that falls as the number rises. Its own inverse."""
    return np.where(bits >> 31, bits, bits ^ np.uint32(2**31 - 1))


def empty_lists(n_rows: int, k: int) -> Lists:
    """Lists that are all padding."""
    return np.full((n_rows, k), -1, np.int32), np.zeros((n_rows, k), np.float32)


def collect(find: Callable[[slice], Lists], runs: list[slice], n_rows: int, k: int) -> Lists:
    """The lists of all rows, from `find(run)` for each run of them."""
    cols, values = empty_lists(n_rows, k)

    def fill(rows: slice) -> None:
        cols[rows], values[rows] = find(rows)

    threads.parallel(fill, runs)
    return cols, values


def members(cols: np.ndarray, n_cols: int, dtype: type = np.float32) -> sp.csr_array:
    """1 where the row lists the column."""
    return as_matrix(cols, np.ones(cols.shape, dtype), n_cols)


def as_matrix(cols: np.ndarray, values: np.ndarray, n_cols: int) -> sp.csr_array:
    """Lists as a sparse matrix."""
    filled = cols >= 0
    starts = blocks.starts(filled.sum(axis=1))
    return sp.csr_array((values[filled], cols[filled], starts), shape=(len(cols), n_cols))


def without_own(block: Block, own: np.ndarray) -> Block:
    """The block, with each row's cell in the column `own` set to 0 in place."""
    if isinstance(block, np.ndarray):
        block[np.arange(len(own)), own] = 0
    else:
        block.data[own[blocks.row_of(block)] == block.indices] = 0
    return block
