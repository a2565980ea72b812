"""Graphs over item features such as actors, directors and authors (Alshammari et al.)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError, check_names
from jaxemf.graphs.algebra import blocks
from jaxemf.graphs.algebra.factor import Factor
from jaxemf.graphs.building import builder, check_amount
from jaxemf.graphs.graph import Graph, Stored, read_histories
from jaxemf.graphs.product import Product

Kinds = str | Iterable[str] | Mapping[str, float] | None


@builder("item_features")
def item_features(data: Dataset, kinds: Kinds = None) -> Graph:
    """Items × features: 1 where the item has the feature.

    Args:
        kinds: a kind or a list of kinds; None takes all. The columns are the features of those
            kinds, in the order of `data.features`.
    """
    chosen = feature_weights(data, kinds) > 0
    return Stored(blocks.nonzero(data.item_features[:, chosen]), ("items", "features"))


@builder("matrix", "item_features")
def semantic(data: Dataset, theta: float = 0.0, kinds: Kinds = None) -> Semantic:
    """Users × items: M F Fᵀ (Eqs. 1 to 3), for the mask M of ratings and the 0/1 features F.

    For each feature of the item, it counts the items with that feature that the user rated.

    Args:
        theta: counts that are not strictly above it become 0.
        kinds: a kind, a list of kinds, or a weight per kind; None takes all with weight 1.
    """
    theta, weights = check_amount("theta", theta), feature_weights(data, kinds)
    features = blocks.nonzero(data.item_features[:, weights > 0])
    weighted = blocks.refill(features, weights[weights > 0][features.indices])
    return Semantic(data, data.matrix, Factor(features, True), Factor(weighted.T), theta)


def feature_weights(data: Dataset, kinds: Kinds) -> np.ndarray:
    """The weight of each of `data.features` under `kinds`; 0 for a kind that is left out."""
    if kinds is None:
        return np.ones(len(data.features), np.float32)
    if isinstance(kinds, str) or not isinstance(kinds, Iterable):
        kinds = [kinds]
    by_kind = kinds if isinstance(kinds, Mapping) else dict.fromkeys(kinds, 1.0)
    check_names("kind of feature", by_kind, data.feature_kinds.unique().dropna())
    weights = np.zeros(len(data.features), np.float32)
    for kind, weight in by_kind.items():
        weights[data.feature_kinds == kind] = check_amount(f"the weight of {kind!r}", weight)
    if not weights.any():
        raise SettingError(
            f"kinds={kinds!r} leaves no feature. Name a kind, with a weight above 0."
        )
    return weights


class Semantic(Product):
    """The result of `semantic`."""

    is_sparse = True

    def __init__(
        self, data: Dataset, histories: sp.csr_array, has: Factor, weighted: Factor, theta: float
    ) -> None:
        self._data, self._has = data, has
        met = Product(Stored(blocks.pattern(histories), ("users", "items")), has, "features")
        super().__init__(met, weighted, "items", theta)

    def for_users(self, histories: sp.sparray, exclude: ArrayLike | None = None) -> Semantic:
        ratings, _ = read_histories(histories, exclude, self._data)
        return Semantic(self._data, ratings, self._has, self.right, self.theta or 0.0)
