"""Each row's nearest rows by cosine: in dense tiles, or by a sparse product where few rows meet."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh

from jaxemf.linalg import blocks, product
from jaxemf.linalg.lookup import Lookup
from jaxemf.linalg.product import Factor
from jaxemf.linalg.tiled import closeness, nearest_in_tiles
from jaxemf.linalg.top import Lists, as_matrix, collect, strongest, without_own

HUB_LENGTH = 512  # a column with more entries than this is worth a shortlist


class Cosine:
    """Finds, for any query, the rows of `vectors` with the largest positive cosine."""

    def __init__(self, vectors: sp.sparray) -> None:
        doubled = 2 * vectors.data
        largest = float(np.abs(doubled).max(initial=0))
        self._exact = bool(
            largest < 64
            and (doubled == np.rint(doubled)).all()
            and vectors.shape[1] * largest**2 < 2**31
        )
        self._vectors = self._rescale(sp.csr_array(vectors))
        self._squared_norms = _squared_norms(self._vectors)
        self._factor = Factor(self._vectors.T, small_integers=self._exact)

    def nearest(self, k: int, mesh: Mesh | None = None) -> Lists:
        """Each row's k nearest other rows and their cosines; ties go to the lower row."""
        vectors, norms, right = self._vectors, self._squared_norms, self._factor
        steps = np.square(right.lengths, dtype=float).sum()
        # Tiles visit each pair once, and a sparse product twice.
        if right.tile_cost(len(norms), vectors.nnz) / 2 < 2 * steps * product.SPARSE_STEP:
            return _cosines(nearest_in_tiles(vectors, norms, k, right.dtype, mesh=mesh), norms)
        return self._search(vectors, np.arange(len(norms)), k)

    def nearest_to(self, queries: sp.csr_array, exclude: np.ndarray, k: int) -> Lists:
        """The same for outside vectors, each of which may not have the row `exclude`."""
        return self._search(self._rescale(queries), exclude, k)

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

    def _search(self, queries: sp.csr_array, own: np.ndarray, k: int) -> Lists:
        columns, norms, hubs = self._factor.matrix, _squared_norms(queries), None
        steps = blocks.pattern(queries) @ self._factor.lengths
        has_hubs = self._factor.lengths.max(initial=0) > max(HUB_LENGTH, k + 1)
        if has_hubs and len(own) > blocks.FEW_ROWS and min(queries.min(), columns.min()) >= 0:
            hubs = _Hubs(queries, columns, self._squared_norms, k)
            steps = steps - hubs.saved

        def find(rows: slice) -> Lists:
            dots = queries[rows] @ columns if hubs is None else hubs.dots(rows)
            dots.data = closeness(dots.data, self._squared_norms[dots.indices])
            return _cosines(strongest(without_own(dots, own[rows]), k), norms[rows])

        return collect(find, blocks.spans(np.minimum(steps, columns.shape[1]) + k), len(own), k)


def _cosines(lists: Lists, squared_norms: np.ndarray) -> Lists:
    """Lists by closeness as lists of the positive cosines."""
    cols, close = lists
    cosines = np.sqrt(np.maximum(close, 0) / squared_norms[:, None])
    return np.where(close > 0, cols, np.int32(-1)), np.minimum(cosines, 1)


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
        self._entries = Lookup(hubs)
        alone = blocks.refill(hubs, closeness(hubs.data, squared_norms[hubs.indices]))
        self._shortlists = np.vstack([strongest(alone, k + 1)[0], np.full(k + 1, -1, np.int32)])

    def dots(self, rows: slice) -> sp.csr_array:
        """The dot products of these queries with every row that can be among their nearest."""
        slots = np.where(self._hub[rows] >= 0, self._slot[self._hub[rows]], -1)
        listed = self._shortlists[slots]
        # The imaginary part marks the shortlist without touching the sums.
        marks = as_matrix(listed, np.full(listed.shape, 1j, np.complex64), self._columns.shape[1])
        dots = self._rest[rows] @ self._columns + marks
        row = blocks.row_of(dots)
        through_hub = self._weight[rows][row] * self._entries.at(slots[row], dots.indices)
        return blocks.refill(dots, dots.data.real + through_hub)


def _squared_norms(vectors: sp.csr_array) -> np.ndarray:
    squares = blocks.row_sums(vectors, np.square(vectors.data))
    return np.where(squares > 0, squares, 1).astype(np.float32)
