"""What tags say about users and items (Seton et al., Eqs. 4 to 6)."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError, check_names
from jaxemf.graphs import building
from jaxemf.graphs.algebra import blocks
from jaxemf.graphs.algebra.blocks import Block
from jaxemf.graphs.algebra.factor import Factor
from jaxemf.graphs.building import builder, check_amount, check_switch, costly
from jaxemf.graphs.correlation import correlate_with_preference
from jaxemf.graphs.graph import Graph, Stored, read_histories
from jaxemf.graphs.product import Product

Part = Graph | dict | None


@builder("tag_counts")
def tag_share(data: Dataset) -> Graph:
    """Items × tags: how often a tag was applied to an item, over all of that item's taggings."""
    return Stored(blocks.nonzero(_shares(data)), ("items", "tags"))


@builder("matrix", "tag_counts")
def tag_preference(data: Dataset, smoothing: float = 0.05) -> TagPreference:
    """Users × tags: the user's mean rating of items with the tag, weighted by the tag's share.

        (Σ_i r_ui share_it + smoothing · r̄_u) / (Σ_i share_it + smoothing)

    The sums run over the items that the user rated, on the raw scale. With no such item the
    preference is the user's mean r̄_u; a user with no ratings has the mean of all ratings.
    """
    return TagPreference(data, data.matrix, _shares(data), check_amount("smoothing", smoothing))


@builder("matrix", "tag_counts")
def tag_relevance(data: Dataset, over: str = "raters", preference: Part = None) -> Graph:
    """Items × tags: how well a preference for the tag predicts a rating of the item.

    Where the item has the tag, the Pearson correlation of r_ui − r̄_u and tagPref_ut − r̄_u over
    users; 0 with fewer than three users or with no variance.

    Args:
        over: "raters" takes the users who rated the item and another one with the tag, and leaves
            the item out of their preference. "taggers", as printed, takes those who rated the
            item and gave it the tag.
        preference: the `tag_preference` graph, or its settings.
    """
    check_names("value of over", [over], ["raters", "taggers"])
    liking = building.part(data, "tag_preference", preference)
    if not isinstance(liking, TagPreference):
        raise SettingError(
            "tag_relevance takes apart the sums of the built-in tag_preference, so it cannot use "
            "another. With a tag_preference of your own, give a tag_relevance of your own."
        )
    if over == "taggers" and not (data.taggings.users >= 0).any():
        raise DataError(
            "tag_relevance with over='taggers' needs to know who applied each tag, and no tag "
            "here names a user. Give the tags a user column, or use over='raters'."
        )

    def correlate() -> dict[str, np.ndarray]:
        taggings = data.taggings if over == "taggers" else None
        return {
            "values": correlate_with_preference(
                liking.centered, liking.shares, liking.smoothing, taggings
            )
        }

    values = costly(data, ["relevance", over, liking.smoothing], correlate)["values"]
    return Stored(blocks.nonzero(blocks.refill(liking.shares, values)), ("items", "tags"))


@builder("matrix", "tag_counts")
def tag_explainability(
    data: Dataset,
    theta: float = 0.0,
    center: bool = True,
    preference: Part = None,
    relevance: Part = None,
) -> TagExplainability:
    """Users × items: Σ_t tagPref_ut · tagRel_it.

    Args:
        theta: values that are not strictly above it become 0.
        center: subtract r̄_u from the preference, and divide the sum by its largest value on the
            rated pairs. False is as printed.
        preference, relevance: the two graphs, or their settings.
    """
    theta, center = check_amount("theta", theta), check_switch("center", center)
    liking = building.part(data, "tag_preference", preference)
    relevant = building.part(data, "tag_relevance", relevance, preference=liking)
    factor = Factor(relevant.sparse().T)

    rated = []  # the sums at the rated pairs, if they had to be found

    def largest() -> dict[str, np.ndarray]:
        sums = Product(deviations(liking, data.matrix), factor, "items")
        rated.append(sums.at(data.user_rows, data.item_rows))
        return {"value": rated[0].max(initial=0, keepdims=True)}

    divisor = None
    if center:
        label = ["largest", liking.recipe, relevant.recipe]
        state = costly(data, label, largest) if liking.recipe and relevant.recipe else largest()
        divisor = float(state["value"][0]) or 1.0
    return TagExplainability(data, data.matrix, liking, relevant, factor, theta, divisor, *rated)


def _shares(data: Dataset) -> sp.csr_array:
    counts = blocks.nonzero(data.tag_counts)
    totals = blocks.row_sums(counts, counts.data)
    return blocks.refill(counts, counts.data / totals[blocks.row_of(counts)])


def _means(histories: sp.csr_array, fallback: float = 0.0) -> np.ndarray:
    counts = blocks.lengths(histories)
    means = blocks.row_sums(histories, histories.data) / np.maximum(counts, 1)
    return np.where(counts > 0, means, fallback)


def deviations(preference: Graph, histories: sp.csr_array) -> Graph:
    """tagPref_ut − r̄_u, for the built-in preference or any other."""
    if isinstance(preference, TagPreference):
        return _Deviations(preference)
    centered = preference.dense() - _means(histories)[:, None]
    centered[blocks.lengths(histories) == 0] = 0
    return Stored(centered.astype(np.float32), preference.axes)


class TagPreference(Graph):
    """The result of `tag_preference`. `means` holds each user's r̄_u."""

    axes = ("users", "tags")

    def __init__(
        self, data: Dataset, histories: sp.csr_array, shares: sp.csr_array, smoothing: float
    ) -> None:
        self._data, self.histories, self.shares, self.smoothing = data, histories, shares, smoothing
        self.shape = histories.shape[0], shares.shape[1]
        cold = (blocks.lengths(histories) == 0).any() and len(data)
        self.means = _means(histories, data.ratings.mean(dtype=np.float64) if cold else 0.0)

    @cached_property
    def centered(self) -> sp.csr_array:
        """r_ui − r̄_u for each rating, in float64."""
        ratings = self.histories
        return blocks.refill(ratings, ratings.data - self.means[blocks.row_of(ratings)])

    def block(self, rows: np.ndarray) -> Block:
        return _Deviations(self).block(rows).toarray() + self.means[rows, None].astype(np.float32)

    def for_users(self, histories: sp.sparray, exclude: ArrayLike | None = None) -> TagPreference:
        ratings, _ = read_histories(histories, exclude, self._data)
        return TagPreference(self._data, ratings, self.shares, self.smoothing)

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        return _Deviations(self)._at(rows, cols) + self.means[rows].astype(np.float32)


class _Deviations(Graph):
    """The preference less the user's mean, which is sparse: 0 for a tag that they never met."""

    def __init__(self, preference: TagPreference) -> None:
        self._preference, self.shape, self.axes = preference, preference.shape, preference.axes

    def block(self, rows: np.ndarray) -> sp.csr_array:
        preference = self._preference
        ratings = preference.histories[rows]
        centered = ratings.data - preference.means[rows][blocks.row_of(ratings)]
        # One complex product gives both sums on the same cells: ratings real, weights imaginary.
        sums = blocks.refill(ratings, centered + 1j) @ preference.shares
        values = sums.data.real / (sums.data.imag + preference.smoothing)
        # Ratings that cancel must leave 0, since a cosine would blow rounding errors up.
        values[np.abs(values) < 1e-12 * np.abs(ratings.data).max(initial=0)] = 0
        return blocks.refill(sums, values.astype(np.float32))

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        per_item = blocks.pattern(self._preference.shares) @ weights
        return blocks.reach(self._preference.histories, rows, per_item)


class TagExplainability(Product):
    """The result of `tag_explainability`; `preference` and `relevance` are its two graphs."""

    def __init__(
        self,
        data: Dataset,
        histories: sp.csr_array,
        preference: Graph,
        relevance: Graph,
        factor: Factor,
        theta: float,
        divisor: float | None,
        rated_sums: np.ndarray | None = None,
    ) -> None:
        self._data, self._center, self._rated_sums = data, divisor is not None, rated_sums
        self.preference, self.relevance = preference, relevance
        left = deviations(preference, histories) if self._center else preference
        super().__init__(left, factor, "items", theta, divisor or 1.0)

    def for_users(self, histories: sp.sparray, exclude: ArrayLike | None = None) -> Graph:
        ratings, own = read_histories(histories, exclude, self._data)
        return TagExplainability(
            self._data, ratings, self.preference.for_users(ratings, own), self.relevance,
            self.right, self.theta or 0.0, self.divisor if self._center else None,
        )  # fmt: skip

    def _at(self, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
        rated = (rows, self._data.user_rows), (cols, self._data.item_rows)
        if self._rated_sums is not None and all(np.array_equal(*sides) for sides in rated):
            return self._finish(self._rated_sums.copy())  # what training asks for
        return super()._at(rows, cols)
