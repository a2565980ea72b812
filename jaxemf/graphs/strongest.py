"""Each row's largest cells: the one top-k routine, and the graphs that are cut down by it."""

from __future__ import annotations

import threading
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from jaxemf import limits, runtime
from jaxemf.errors import check_count
from jaxemf.graphs import blocks
from jaxemf.graphs.blocks import Block
from jaxemf.graphs.graph import Graph, Stored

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
            self._floor = _floor(tile, self._k)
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


def _floor(tile: np.ndarray, k: int) -> np.ndarray:
    """Per row, a value that k non-zero cells reach, and few more than k; or else -inf."""
    n_rows, size = tile.shape[0], tile.shape[1] // (4 * k)
    if not size:
        return np.full(n_rows, -np.inf, np.float32)
    # The k-th largest of some groups' maxima is at most the k-th largest cell.
    maxima = tile[:, : size * 4 * k].reshape(n_rows, size, 4 * k).max(axis=1)
    floor = np.partition(np.ascontiguousarray(maxima), -k, axis=1)[:, -k]
    return np.where(floor > 0, floor, -np.inf)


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

    runtime.parallel(fill, runs)
    return cols, values


def as_matrix(cols: np.ndarray, values: np.ndarray, n_cols: int) -> sp.csr_array:
    """Lists as a sparse matrix."""
    filled = cols >= 0
    starts = blocks.starts(filled.sum(axis=1))
    return sp.csr_array((values[filled], cols[filled], starts), shape=(len(cols), n_cols))


def check_top_k(top_k: int | None, n_rows: int) -> int | None:
    """The number of links to keep per row, or None for all."""
    if top_k is None:
        return None
    kept = min(check_count("top_k", top_k), n_rows)
    limits.require_memory(100 * n_rows * kept, f"Keeping {kept:,} links a row", "Lower top_k.")
    return kept


def strongest_links(graph: Graph, top_k: int) -> Lists:
    """Each row's `top_k` largest non-zero cells off the diagonal of a square graph."""
    rows = np.arange(graph.shape[0])

    def find(run: slice) -> Lists:
        return strongest(without_own(graph.block(rows[run]), rows[run]), top_k)

    return collect(find, graph.spans(rows), len(rows), top_k)


def without_own(block: Block, own: np.ndarray) -> Block:
    """The block, with each row's cell in the column `own` set to 0 in place."""
    if isinstance(block, np.ndarray):
        block[np.arange(len(own)), own] = 0
    else:
        block.data[own[blocks.row_of(block)] == block.indices] = 0
    return block


def mutual(lists: Lists, axis: str) -> Graph:
    """The symmetric graph of the links that either end lists."""
    listed = as_matrix(*lists, len(lists[0]))
    # Counting the ends in the imaginary part averages two roundings of one value.
    ends = blocks.refill(listed, listed.data + np.complex64(1j))
    both = sp.csr_array(ends + ends.T)
    return Stored(blocks.refill(both, both.data.real / both.data.imag), (axis, axis))
