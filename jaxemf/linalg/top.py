"""Each row's largest entries, largest first, with ties to the lower column."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.linalg import blocks
from jaxemf.linalg.blocks import Block
from jaxemf.linalg.shapes import Positions
from jaxemf.linalg.traced import is_traced

Lists = tuple[Any, Any]  # [rows, k] columns, padded with -1, and their values


def largest(scores: Any, n: int) -> Any:
    """The columns of each row's `n` largest scores. On the host, -1 stands for a score of -inf."""
    if not isinstance(scores, np.ndarray):
        return jax.lax.top_k(scores, n)[1]
    rows, width = scores.shape
    least = np.maximum(_bar(scores, n, min(width, max(256, 8 * n))), np.finfo(np.float32).min)
    found = np.flatnonzero(scores >= least[:, None])
    best = best_of_each(found // width, (-scores.take(found),), (rows, n))
    return np.append(found % width, -1)[best]


def best_of(scores: np.ndarray, allowed: np.ndarray, n: int) -> np.ndarray:
    """`largest` for one row, among the allowed columns, and without padding."""
    (best,) = largest(np.where(allowed, scores, -np.inf)[None], min(n, len(scores)))
    return best[best >= 0]


def best_of_each(
    rows: np.ndarray, keys: tuple[np.ndarray, ...], shape: tuple[int, int]
) -> np.ndarray:
    """[rows, places]: the positions of each row's entries, sorted by `keys`; -1 pads."""
    order = np.lexsort((*keys[::-1], rows))
    rows = rows[order]
    places = np.arange(len(rows)) - rows.searchsorted(rows)
    table, fits = np.full(shape, -1), places < shape[1]
    table[rows[fits], places[fits]] = order[fits]
    return table


def largest_entries(starts: np.ndarray, strengths: np.ndarray, n: int) -> np.ndarray:
    """Positions of the `n` largest positive strengths in each row; -1 pads; ties to the first.

    Row r is `strengths[starts[r]:starts[r + 1]]`. For a small n, passes beat sorting every row.
    """
    best = np.full((len(starts) - 1, n), -1)
    lengths = np.diff(starts)
    filled = np.flatnonzero(lengths)
    firsts, lengths, left = starts[filled], lengths[filled], strengths.copy()
    for place in range(n if len(filled) else 0):
        peaks = np.maximum.reduceat(left, firsts)
        at_peak = np.flatnonzero(left == np.repeat(peaks, lengths))
        found = at_peak[np.searchsorted(at_peak, firsts)]
        best[filled, place] = np.where(peaks > 0, found, -1)
        left[found] = 0
    return best


def strongest(block: Block, k: int) -> Lists:
    """Each row's k largest entries that are not 0."""
    n_rows, n_cols = block.shape
    if is_traced(block):
        cols = largest(jnp.where(block == 0, -jnp.inf, block), min(k, n_cols))
        values = jnp.take_along_axis(block, cols, axis=1)
        return jnp.where(values == 0, -1, cols), values
    if isinstance(block, np.ndarray):
        best = Shortlists(n_rows, n_cols, k)
        best.offer(block, np.arange(n_cols))
        return best.lists()
    entries = blocks.nonzero(block)
    keys = _keys(blocks.row_of(entries), entries.indices, entries.data, n_cols)
    for rows in blocks.slices(n_rows, most_rows(n_cols)):
        keys[entries.indptr[rows.start] : entries.indptr[rows.stop]].sort()
    return _lists(*_first(keys, entries.indptr, k), n_cols)


class Shortlists:
    """`strongest` for up to `most_rows` rows whose entries come in dense tiles, from any thread."""

    def __init__(self, n_rows: int, n_cols: int, k: int) -> None:
        self._n_rows, self._n_cols, self._k = n_rows, n_cols, k
        self._keys, self._lock = [np.zeros(0, np.uint64)], threading.Lock()
        self._floor: np.ndarray | None = None  # no entry below it can enter its row's list

    def offer(self, tile: np.ndarray, cols: np.ndarray) -> None:
        """Consider the entries of a tile. `cols` broadcasts to it, and has the column of each."""
        if self._floor is None:
            floor = _bar(tile, self._k, 4 * self._k)
            self._floor = np.where(floor > 0, floor, -np.inf)  # zeros do not count
        kept = tile >= self._floor[:, None]
        if self._floor.min(initial=1) <= 0:
            kept &= tile != 0
        rows, places = _true_entries(kept)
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
        """The strongest of the entries so far."""
        return _lists(*self._settle(), self._n_cols)

    def _settle(self) -> tuple[np.ndarray, np.ndarray]:
        keys = np.concatenate(self._keys)
        keys.sort()
        firsts = np.arange(self._n_rows, dtype=np.uint64) << 32 + self._n_cols.bit_length()
        keys, filled = _first(keys, np.append(np.searchsorted(keys, firsts), len(keys)), self._k)
        self._keys = [keys]
        return keys, filled


def _bar(table: np.ndarray, k: int, groups: int) -> np.ndarray:
    """Per row, a value that k entries reach, and few more than k; -inf for rows under `groups`."""
    n_rows, size = table.shape[0], table.shape[1] // groups
    if not size:
        return np.full(n_rows, -np.inf, np.float32)
    # The k-th largest of some groups' maxima is at most the k-th largest entry.
    maxima = table[:, : size * groups].reshape(n_rows, size, groups).max(axis=1)
    return np.partition(np.ascontiguousarray(maxima), -k, axis=1)[:, -k]


def _true_entries(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.nonzero` in memory order, which is many times faster where few entries are true."""
    if not mask.flags.c_contiguous and mask.flags.f_contiguous:
        return _true_entries(mask.T)[::-1]
    entries = np.flatnonzero(mask)
    rows = entries // max(mask.shape[1], 1)
    return rows, entries - rows * mask.shape[1]


def most_rows(n_cols: int) -> int:
    """How many rows a key can tell apart."""
    return 2 ** (32 - n_cols.bit_length())


def _keys(rows: np.ndarray, cols: np.ndarray, values: np.ndarray, n_cols: int) -> np.ndarray:
    """Row, falling value and column in one integer, so that one fast sort ranks the entries."""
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


def as_matrix(cols: np.ndarray, values: Any, n_cols: int) -> Block:
    """Lists as a sparse matrix."""
    filled = cols >= 0
    starts = blocks.starts(filled.sum(axis=1))
    return blocks.refill(
        sp.csr_array((filled[filled], cols[filled], starts), (len(cols), n_cols)), values[filled]
    )


def without_own(block: Block, own: Positions) -> Block:
    """The block, with each row's entry in the column `own` set to 0; on the host, in place."""
    if is_traced(block):
        return block.at[jnp.arange(len(own)), own].set(0)
    if isinstance(block, np.ndarray):
        block[np.arange(len(own)), own] = 0
    else:
        block.data[own[blocks.row_of(block)] == block.indices] = 0
    return block
