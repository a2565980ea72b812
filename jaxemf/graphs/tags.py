"""What tags say about users and items (Seton et al., Eqs. 4 to 6)."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError, check_names
from jaxemf.graphs import building
from jaxemf.graphs.building import builder, check_amount, check_switch
from jaxemf.graphs.cache import Cache
from jaxemf.graphs.correlation import correlate_with_preference, smoothed
from jaxemf.graphs.given import personal
from jaxemf.graphs.graph import Graph, Matrix, Product
from jaxemf.linalg import blocks
from jaxemf.linalg.blocks import Block
from jaxemf.linalg.product import sums_and_weights
from jaxemf.linalg.shapes import Positions, Scalar, Values
from jaxemf.linalg.traced import is_traced, namespace, narrow, take

Part = Graph | dict | None


@builder("tag_counts")
def tag_share(data: Dataset) -> Graph:
    """Items × tags: how often a tag was applied to an item, over all of that item's taggings."""
    return Matrix(blocks.nonzero(_shares(data)), ("items", "tags"))


@builder("matrix", "tag_counts")
def tag_preference(data: Dataset, smoothing: Scalar = 0.05) -> Graph:
    """Users × tags: the user's mean rating of items with the tag, weighted by the tag's share.

        (Σ_i r_ui share_it + smoothing · r̄_u) / (Σ_i share_it + smoothing)

    The sums run over the items that the user rated, on the raw scale. With no such item the
    preference is the user's mean r̄_u; a user with no ratings has the mean of all ratings.
    """
    smoothing, shares = check_amount("smoothing", smoothing), _shares(data)
    return personal(data, lambda ratings, _: _Preference(data, ratings, shares, smoothing))


@builder("matrix", "tag_counts")
def tag_relevance(
    cache: Cache, data: Dataset, over: str = "raters", preference: Part = None
) -> Graph:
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
    liking = building.part(cache, data, "tag_preference", preference)
    if not isinstance(liking, _Preference):
        raise SettingError(
            "tag_relevance takes apart the sums of the built-in tag_preference, so it cannot use "
            "another. With a tag_preference of your own, give a tag_relevance of your own."
        )
    if over == "taggers" and not (data.taggings.users >= 0).any():
        raise DataError(
            "tag_relevance with over='taggers' needs to know who applied each tag, and no tag "
            "here names a user. Give the tags a user column, or use over='raters'."
        )

    taggings, sums = data.taggings if over == "taggers" else None, liking.deviations

    def correlate() -> dict[str, Any]:
        values = correlate_with_preference(sums.centered, sums.shares, sums.smoothing, taggings)
        return {"values": values}

    values = cache.get(["relevance", over, sums.smoothing], correlate)["values"]
    relevance = blocks.refill(sums.shares, values)
    return Matrix(relevance if is_traced(values) else blocks.nonzero(relevance), ("items", "tags"))


@builder("matrix", "tag_counts")
def tag_explainability(
    cache: Cache,
    data: Dataset,
    theta: Scalar = 0.0,
    center: bool = True,
    preference: Part = None,
    relevance: Part = None,
) -> Graph:
    """Users × items: Σ_t tagPref_ut · tagRel_it.

    Args:
        theta: values that are not strictly above it become 0.
        center: subtract r̄_u from the preference, and divide the sum by its largest value on the
            rated pairs. False is as printed.
        preference, relevance: the two graphs, or their settings.
    """
    theta, center = check_amount("theta", theta), check_switch("center", center)
    liking = building.part(cache, data, "tag_preference", preference)
    relevant = building.part(cache, data, "tag_relevance", relevance, preference=liking)
    by_tag, divisor = Matrix(relevant.sparse(), relevant.axes).T, 1.0

    def liked(ratings: sp.csr_array, own: np.ndarray | None) -> Graph:
        preference = liking if own is None else liking.for_users(ratings, own)
        return deviations(preference, ratings) if center else preference

    sums = _Remembered(liked(data.matrix, None), by_tag)
    if center:
        label = ["largest", liking.recipe or liking, relevant.recipe or relevant]
        rated = lambda: sums.remember(data.user_rows, data.item_rows)  # noqa: E731
        (largest,) = cache.get(label, lambda: {"value": rated().max(keepdims=True)})["value"]
        divisor = namespace(largest).where(largest > 0, largest, np.float32(1))

    def equation(ratings: sp.csr_array, own: np.ndarray | None) -> Graph:
        total = sums if own is None else liked(ratings, own) @ by_tag
        parts = {"preference": liking, "relevance": relevant, "liking": total.left}  # type: ignore[attr-defined]
        graph = total.map(lambda values: values / divisor).above(theta)
        return graph.having(**parts, divisor=divisor, theta=theta)

    return personal(data, equation)


def _shares(data: Dataset) -> sp.csr_array:
    counts = blocks.nonzero(data.tag_counts)
    totals = blocks.row_sums(counts, counts.data)
    return blocks.refill(counts, counts.data / totals[blocks.row_of(counts)])


def _means(histories: sp.csr_array, fallback: float = 0.0) -> np.ndarray:
    counts = blocks.lengths(histories)
    means = blocks.row_sums(histories, histories.data) / np.maximum(counts, 1)
    return np.where(counts > 0, means, fallback)


def deviations(preference: Graph, ratings: sp.csr_array) -> Graph:
    """tagPref_ut − r̄_u, for the built-in preference or any other."""
    if isinstance(preference, _Preference):
        return preference.deviations
    centered = preference.dense() - _means(ratings)[:, None]
    return Matrix(narrow(centered * (blocks.lengths(ratings) > 0)[:, None]), preference.axes)


class _Preference(Graph):
    """tagPref_ut: the user's mean, in `means`, plus their `deviations` from it."""

    axes = ("users", "tags")

    def __init__(
        self, data: Dataset, ratings: sp.csr_array, shares: sp.csr_array, smoothing: Scalar
    ):
        cold = (blocks.lengths(ratings) == 0).any() and len(data)
        self.means = _means(ratings, data.ratings.mean(dtype=np.float64) if cold else 0.0)
        centered = blocks.refill(ratings, ratings.data - self.means[blocks.row_of(ratings)])
        self.deviations = _Deviations(centered, shares, smoothing)
        self.shape = self.deviations.shape

    def block(self, rows: Positions) -> Block:
        return blocks.densify(self.deviations.block(rows)) + narrow(take(self.means, rows))[:, None]

    def _values(self, rows: Positions, cols: Positions) -> Values:
        return self.deviations._values(rows, cols) + narrow(take(self.means, rows))


class _Deviations(Graph):
    """The preference less the user's mean, which is sparse: 0 for a tag that they never met."""

    axes = ("users", "tags")

    def __init__(self, centered: sp.csr_array, shares: sp.csr_array, smoothing: Scalar) -> None:
        self.centered, self.shares, self.smoothing = centered, shares, smoothing
        self.shape = centered.shape[0], shares.shape[1]

    @property
    def is_traced(self) -> bool:
        return is_traced(self.smoothing)

    def block(self, rows: Positions) -> Block:
        sums = sums_and_weights(self.centered, self.shares, rows)
        return blocks.apply(lambda top, low: narrow(smoothed(top, low, self.smoothing)), *sums)

    def _links(self) -> Any:
        return self.block(np.arange(self.shape[0]))

    def _reach(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return blocks.reach(self.centered, rows, blocks.pattern(self.shares) @ weights)


class _Remembered(Product):
    """A product whose values at the rated pairs are found once: training asks for them again."""

    _known: tuple[Any, ...] = ()

    def remember(self, rows: np.ndarray, cols: np.ndarray) -> Values:
        self._known = rows, cols, self._values(rows, cols)
        return self._known[2]

    def _values(self, rows: Positions, cols: Positions) -> Values:
        pairs = zip((rows, cols), self._known, strict=False)
        if self._known and not is_traced(rows, cols) and all(np.array_equal(*p) for p in pairs):
            return self._known[2]
        return super()._values(rows, cols)
