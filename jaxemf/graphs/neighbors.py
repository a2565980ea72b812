"""The neighborhood graphs of explainable matrix factorization (Seton et al., Eqs. 2 and 3)."""

from __future__ import annotations

from functools import cached_property

import jax
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxemf import limits, runtime, threads
from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.graphs.algebra import blocks
from jaxemf.graphs.algebra.factor import DENSE_BYTES_PER_ENTRY, Factor
from jaxemf.graphs.algebra.nearest import Cosine
from jaxemf.graphs.algebra.strongest import Lists, members
from jaxemf.graphs.building import builder, check_amount, costly
from jaxemf.graphs.graph import Stored, read_histories
from jaxemf.graphs.product import Product

PAIRS_PER_STEP = 2**14

Marks = tuple[sp.sparray, np.ndarray, np.ndarray]


@builder("matrix")
def user_neighbors(
    data: Dataset, k: int = 50, theta: float = 0.0, mesh: Mesh | None = None
) -> UserNeighbors:
    """Users × items: the share of a user's k nearest users who rated the item.

    Nearness is the cosine of zero-filled raw ratings. Nobody is their own neighbor, ties go to
    the lower row, and a neighbor has a positive cosine. The divisor is k even where there are
    fewer neighbors.

    Args:
        k: the size of a neighborhood.
        theta: shares that are not strictly above it become 0.
        mesh: devices to spread the search over; the result is the same.
    """
    theta, ratings = check_amount("theta", theta), _Ratings(data)
    return UserNeighbors(ratings, _find(data, "users", data.matrix, k, mesh), theta)


@builder("matrix")
def item_neighbors(
    data: Dataset, k: int = 50, theta: float = 0.0, mesh: Mesh | None = None
) -> ItemNeighbors:
    """Users × items: the share of an item's k nearest items that the user rated.

    The rules and arguments are those of `user_neighbors`.
    """
    theta = check_amount("theta", theta)
    lists = _find(data, "items", data.matrix.T, k, mesh)
    return ItemNeighbors(
        data, data.matrix, lists, Factor(members(lists[0], data.shape[1]).T, True), theta
    )


def _find(data: Dataset, axis: str, vectors: sp.sparray, k: int, mesh: Mesh | None) -> Lists:
    k = check_count("k", k)
    runtime.check_mesh(mesh)
    limits.require_memory(32 * vectors.shape[0] * k, f"Finding {k:,} nearest {axis}", "Lower k.")

    def search() -> dict[str, np.ndarray]:
        neighbors, similarities = Cosine(vectors).nearest(k, mesh)
        return {"neighbors": neighbors, "similarities": similarities}

    state = costly(data, ["nearest", axis, k], search)
    return state["neighbors"], state["similarities"]


class _Ratings:
    """The training users in the forms that new users are measured against, each made once."""

    def __init__(self, data: Dataset) -> None:
        self.data, self.rated = data, Factor(blocks.pattern(data.matrix), small_integers=True)

    @cached_property
    def cosine(self) -> Cosine:
        return Cosine(self.data.matrix)


@runtime.kernel()
def count_marked(
    bits: jax.Array, neighbors: jax.Array, owners: jax.Array, centers: jax.Array
) -> jax.Array:
    """Per pair, how many of the center's neighbors are set in the owner's row of `bits`."""
    listed = neighbors.at[centers].get(mode="promise_in_bounds")
    places = owners[:, None] * bits.shape[1] + (listed >> 5)
    words = bits.ravel().at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return ((words >> (listed & 31)) & 1).sum(axis=1)


class Neighborhood(Product):
    """A graph of shares of neighbors.

    Attributes:
        neighbors: int32 [n, k], nearest first, padded with -1.
        similarities: their cosines, 0 in the padding.
        k: the size of a neighborhood.
    """

    is_sparse = True

    def __init__(self, left: sp.csr_array, right: Factor, lists: Lists, theta: float) -> None:
        self.neighbors, self.similarities = lists
        self.k: int = self.neighbors.shape[1]
        super().__init__(Stored(left, ("users", "neighbors")), right, "items", theta, self.k)

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        marks, owners, centers = self._marks(rows, cols)
        size = marks.shape[0] * (marks.shape[1] + 32) // 8
        affordable = size <= min(DENSE_BYTES_PER_ENTRY * marks.nnz, 2**32)
        if affordable and len(rows) >= PAIRS_PER_STEP and self.k <= 256:
            return self._count(marks, owners, centers)
        return super()._at(rows, cols)

    def _marks(self, rows: np.ndarray, cols: np.ndarray) -> Marks:
        """The ratings with possible neighbors as columns, and each pair's row and center."""
        raise NotImplementedError

    def _count(self, marks: sp.sparray, owners: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """The shares by testing k bits a pair, which is far less work than whole rows."""
        n_words = marks.shape[1] // 32 + 1  # with a spare bit, never set, for the padding
        bits, cells = np.zeros((marks.shape[0], n_words), np.int32), marks.tocoo(copy=False)
        np.add.at(
            bits.ravel(),
            cells.row * n_words + (cells.col >> 5),
            1 << (cells.col & 31).astype(np.int32),
        )
        tables = jax.device_put((bits, self.neighbors % np.int32(marks.shape[1] + 1)))
        step = PAIRS_PER_STEP * blocks.tile_height() // 256

        def count(span: slice) -> np.ndarray:
            pairs = (np.resize(side[span], step).astype(np.int32) for side in (owners, centers))
            return np.asarray(count_marked(*tables, *pairs))[: span.stop - span.start]

        return self._finish(
            np.concatenate(threads.parallel(count, blocks.slices(len(owners), step)))
        )


class UserNeighbors(Neighborhood):
    """The result of `user_neighbors`; `neighbors` holds training users, a row per user."""

    def __init__(self, ratings: _Ratings, lists: Lists, theta: float) -> None:
        super().__init__(members(lists[0], ratings.data.shape[0]), ratings.rated, lists, theta)
        self._ratings = ratings

    def for_users(self, histories: sp.sparray, exclude: ArrayLike | None = None) -> UserNeighbors:
        queries, own = read_histories(histories, exclude, self._ratings.data)
        lists = self._ratings.cosine.nearest_to(queries, own, self.k)
        return UserNeighbors(self._ratings, lists, self.theta or 0.0)

    def _marks(self, rows: np.ndarray, cols: np.ndarray) -> Marks:
        return self._ratings.data.matrix.T, cols, rows


class ItemNeighbors(Neighborhood):
    """The result of `item_neighbors`; `neighbors` holds items, a row per item."""

    def __init__(
        self, data: Dataset, histories: sp.csr_array, lists: Lists, right: Factor, theta: float
    ) -> None:
        super().__init__(blocks.pattern(histories), right, lists, theta)
        self._data, self._histories = data, histories

    def for_users(self, histories: sp.sparray, exclude: ArrayLike | None = None) -> ItemNeighbors:
        ratings, _ = read_histories(histories, exclude, self._data)
        lists = self.neighbors, self.similarities
        return ItemNeighbors(self._data, ratings, lists, self.right, self.theta or 0.0)

    def _marks(self, rows: np.ndarray, cols: np.ndarray) -> Marks:
        return self._histories, rows, cols
