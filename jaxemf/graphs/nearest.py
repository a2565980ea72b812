"""Each row's nearest rows by cosine, and its largest cells: one similarity and top-k routine."""

from __future__ import annotations

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, PartitionSpec

from jaxemf import runtime
from jaxemf.graphs import blocks, factor
from jaxemf.graphs.blocks import Block, Cells
from jaxemf.graphs.factor import Entries, Factor, multiply, pad

Lists = tuple[np.ndarray, np.ndarray]  # [rows, k] columns, padded with -1, and their values

HUB_LENGTH = 512  # a column with more entries than this is worth a shortlist


def _closeness(dots: Any, squared_norms: Any) -> Any:
    """Ranks one query's candidates as the cosine does. With no root, equal cosines stay equal."""
    return dots * abs(dots) / squared_norms


@runtime.kernel(static_argnames=("k", "mesh"))
def nearest_in_panel(
    queries: jax.Array | Entries,
    own: jax.Array,
    panel: jax.Array,
    squared_norms: jax.Array,
    k: int | None,
    mesh: Mesh | None = None,
) -> Any:
    """Each query's k closest columns of `panel`, leaving out column `own`.

    Returns their closeness and columns; with no k, the closeness of every column.
    """

    def search(queries: Any, own: jax.Array, panel: jax.Array, norms: jax.Array) -> Any:
        closeness = _closeness(multiply.pure(queries, panel), norms)
        is_own = jnp.arange(panel.shape[1])[None] == own[:, None]
        closeness = jnp.where(is_own, 0, closeness)
        found = closeness if k is None else jax.lax.top_k(closeness, k)
        return found if mesh is None else jax.lax.all_gather(found, mesh.axis_names, tiled=True)

    if mesh is not None:
        split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
        search = jax.shard_map(
            search, mesh=mesh, in_specs=(split, split, whole, whole), out_specs=whole,
            check_vma=False,
        )  # fmt: skip
    return search(queries, own, panel, squared_norms[None])


def strongest(block: Block, k: int) -> Lists:
    """Each row's k largest non-zero cells, largest first, ties to the lower column."""
    n_rows, n_cols = block.shape
    cols, values = np.full((n_rows, k), -1, np.int32), np.zeros((n_rows, k), np.float32)
    # Row, falling value and column are packed in one integer, so that one fast sort ranks them.
    cells = _contenders(block, k) if isinstance(block, np.ndarray) else blocks.nonzero(block)
    col_bits = n_cols.bit_length()
    row, ranks = blocks.row_of(cells), np.arange(k)
    keys = (_falling(cells.data.view(np.uint32)).astype(np.int64) << col_bits) | cells.indices
    keys |= (row % 2 ** (31 - col_bits)) << (32 + col_bits)
    for rows in blocks.slices(n_rows, 2 ** (31 - col_bits)):
        keys[cells.indptr[rows.start] : cells.indptr[rows.stop]].sort()
    filled = ranks < blocks.lengths(cells)[:, None]
    keys = keys[(cells.indptr[:-1, None] + ranks)[filled]]
    cols[filled] = keys & (2**col_bits - 1)
    values[filled] = _falling((keys >> col_bits).astype(np.uint32)).view(np.float32)
    return cols, values


def _contenders(block: np.ndarray, k: int) -> sp.csr_array:
    """Little more than each row's k largest cells, found in two passes over a dense block."""
    (n_rows, n_cols), floor = block.shape, np.float32(-np.inf)
    if n_cols >= 4 * k:  # the k-th largest of some groups' maxima is at most the k-th largest cell
        size = n_cols // (4 * k)
        maxima = block[:, : size * 4 * k].reshape(n_rows, size, 4 * k).max(axis=1)
        floor = np.partition(maxima, -k, axis=1)[:, -k, None]
        floor[floor <= 0] = -np.inf
    rows, cols = np.divmod(np.flatnonzero((block >= floor) & (block != 0)), n_cols)
    starts = np.searchsorted(rows, np.arange(n_rows + 1))
    return sp.csr_array((block[rows, cols], cols, starts), block.shape, np.float32)


def _falling(bits: np.ndarray) -> np.ndarray:
    """Map a float32's bits to an integer that falls as the number rises. Its own inverse."""
    return np.where(bits >> 31, bits, bits ^ np.uint32(2**31 - 1))


def join(parts: list[Lists]) -> Lists:
    """Stack the lists of consecutive blocks of rows."""
    return np.concatenate([cols for cols, _ in parts]), np.concatenate([best for _, best in parts])


def as_matrix(cols: np.ndarray, values: np.ndarray, n_cols: int) -> sp.csr_array:
    """Lists as a sparse matrix."""
    filled = cols >= 0
    starts = np.concatenate([[0], np.cumsum(filled.sum(axis=1))])
    starts = starts.astype(sp.get_index_dtype(maxval=starts[-1]))
    return sp.csr_array((values[filled], cols[filled], starts), shape=(len(cols), n_cols))


class Cosine:
    """Finds, for any query, the rows of `vectors` with the largest positive cosine."""

    def __init__(self, vectors: sp.sparray) -> None:
        doubled = 2 * vectors.data
        self._exact = bool(
            np.abs(doubled).max(initial=0) < 64
            and (doubled == np.rint(doubled)).all()
            and vectors.shape[1] * float(np.abs(doubled).max(initial=0)) ** 2 < 2**31
        )
        self.vectors = self._rescale(sp.csr_array(vectors))
        self._squared_norms = _squared_norms(self.vectors)
        self._factor = Factor(self.vectors.T, small_integers=self._exact)

    def nearest(self, k: int, mesh: Mesh | None = None) -> Lists:
        """Each row's k nearest other rows and their cosines; ties go to the lower row."""
        own = np.arange(self.vectors.shape[0])
        return self._search(self.vectors, self._squared_norms, own, k, mesh)

    def nearest_to(self, queries: sp.csr_array, exclude: np.ndarray, k: int) -> Lists:
        """The same for outside vectors, each of which may not have the row `exclude`."""
        queries = self._rescale(queries)
        return self._search(queries, _squared_norms(queries), exclude, k, None)

    def _rescale(self, vectors: sp.csr_array) -> sp.csr_array:
        """A cosine ignores length, so pick lengths under which rounding breaks no tie.

        Stars and half stars become integers, whose products are exact. Other rows are divided by
        their largest entry, which makes proportional rows equal.
        """
        if self._exact:
            return blocks.refill(vectors, 2 * vectors.data)
        largest = np.zeros(vectors.shape[0], vectors.dtype)
        np.maximum.at(largest, blocks.row_of(vectors), np.abs(vectors.data))
        scaled = vectors.data / np.where(largest > 0, largest, 1)[blocks.row_of(vectors)]
        return blocks.refill(vectors, scaled.astype(np.float32))

    def _search(
        self,
        queries: sp.csr_array,
        norms: np.ndarray,
        own: np.ndarray,
        k: int,
        mesh: Mesh | None,
    ) -> Lists:
        steps = blocks.pattern(queries) @ self._factor.lengths
        fits = queries is self.vectors or not self._exact  # an outsider's ratings may not be int8
        if (
            fits
            and self._factor.tile_cost(len(own), queries.nnz) < 2 * steps.sum() * factor.SPARSE_STEP
        ):
            cols, closeness = self._search_tiles(queries, own, k, mesh)
        else:
            cols, closeness = self._search_sparse(queries, own, k, steps)
        cosines = np.sqrt(np.maximum(closeness, 0) / norms[:, None])
        return np.where(closeness > 0, cols, np.int32(-1)), np.minimum(cosines, 1)

    def _search_tiles(
        self, queries: sp.csr_array, own: np.ndarray, k: int, mesh: Mesh | None
    ) -> Lists:
        right, n_rows = self._factor, len(own)
        height = blocks.tile_height() * (mesh.size if mesh else 1)
        # On a CPU, `strongest` selects several times faster than XLA's top-k.
        on_device = None if mesh is None and runtime.on_cpu() else min(k, right.width)
        cols, best = np.full((n_rows, k), -1, np.int32), np.zeros((n_rows, k), np.float32)

        def place(array: Any, split: bool = False) -> Any:
            return array if mesh is None else runtime.place(array, mesh, split)

        def search(first: int, panel: jax.Array, norms: np.ndarray, rows: slice) -> None:
            size = rows.stop - rows.start
            tile = place(right.tile(queries[rows], height, thin=mesh is None), split=True)
            skipped = place(pad(own[rows] - first, height, np.int32), split=True)
            found = nearest_in_panel(tile, skipped, panel, norms, on_device, mesh)
            if on_device:
                new_best, new_cols = (np.asarray(array)[:size] for array in found)
            else:
                new_cols, new_best = strongest(np.asarray(found)[:size], k)
            # Earlier panels hold lower columns, so a stable sort keeps the rule for ties.
            all_cols, all_best = (
                np.hstack([cols[rows], new_cols + first]),
                np.hstack([best[rows], new_best]),
            )
            order = np.argsort(-all_best, axis=1, kind="stable")[:, :k]
            cols[rows] = np.take_along_axis(all_cols, order, axis=1)
            best[rows] = np.take_along_axis(all_best, order, axis=1)

        for span, panel in right.panels():
            norms = pad(self._squared_norms[span], right.width, np.float32, fill=1)
            work = partial(search, span.start, place(panel), place(norms))
            if mesh is None:
                runtime.parallel(work, blocks.slices(n_rows, height))
            else:  # the devices must meet their collectives in one order
                list(map(work, blocks.slices(n_rows, height)))
        return cols, best

    def _search_sparse(
        self, queries: sp.csr_array, own: np.ndarray, k: int, steps: np.ndarray
    ) -> Lists:
        hubs = None
        if len(own) > blocks.FEW_ROWS and min(queries.min(), self.vectors.min()) >= 0:
            hubs = _Hubs(queries, self._factor.matrix, self._squared_norms, k)
            steps = steps - hubs.saved

        def search(rows: slice) -> Lists:
            dots = queries[rows] @ self._factor.matrix if hubs is None else hubs.dots(rows)
            closeness = _closeness(dots.data, self._squared_norms[dots.indices])
            closeness[dots.indices == own[rows][blocks.row_of(dots)]] = 0
            return strongest(blocks.refill(dots, closeness), k)

        runs = blocks.spans(np.minimum(steps, self.vectors.shape[0]) + k) or [slice(0, 0)]
        return join(runtime.parallel(search, runs))


class _Hubs:
    """Spares each query the walk down its longest column, such as a user who rated everything.

    Rows that share only that column with the query rank in the same order for every query, so a
    shortlist of k + 1 holds all that can matter. This is exact as long as no value is negative.
    """

    def __init__(
        self, queries: sp.csr_array, columns: sp.csr_array, squared_norms: np.ndarray, k: int
    ) -> None:
        sizes = blocks.lengths(columns)
        is_hub = sizes > max(HUB_LENGTH, k + 1)
        hub_sizes = ((sizes * is_hub)[queries.indices] * (queries.data > 0)).astype(np.float32)
        self._hub = strongest(blocks.refill(queries, hub_sizes), 1)[0][:, 0]
        self.saved = np.where(self._hub >= 0, sizes[self._hub] - k - 1, 0)

        rows = blocks.row_of(queries)
        taken = queries.indices == self._hub[rows]
        self._weight = np.zeros(queries.shape[0], np.float32)
        self._weight[rows[taken]] = queries.data[taken]
        self._rest = blocks.nonzero(blocks.refill(queries, queries.data * ~taken))

        self._columns, self._slot, hubs = columns, np.cumsum(is_hub) - 1, columns[is_hub]
        self._cells = Cells(hubs)
        alone = blocks.refill(hubs, _closeness(hubs.data, squared_norms[hubs.indices]))
        self._shortlists = np.vstack([strongest(alone, k + 1)[0], np.full(k + 1, -1, np.int32)])

    def dots(self, rows: slice) -> sp.csr_array:
        """The dot products of these queries with every row that can be among their nearest."""
        slots = np.where(self._hub[rows] >= 0, self._slot[self._hub[rows]], -1)
        listed = self._shortlists[slots]
        # The imaginary part marks the shortlist without touching the sums.
        marks = as_matrix(listed, np.full(listed.shape, 1j, np.complex64), self._columns.shape[1])
        dots = self._rest[rows] @ self._columns + marks
        row = blocks.row_of(dots)
        through_hub = self._weight[rows][row] * self._cells.at(slots[row], dots.indices)
        return blocks.refill(dots, dots.data.real + through_hub)


def _squared_norms(vectors: sp.csr_array) -> np.ndarray:
    squares = blocks.row_sums(vectors, np.square(vectors.data))
    return np.where(squares > 0, squares, 1).astype(np.float32)
