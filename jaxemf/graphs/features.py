"""Graphs over item features such as actors, directors and authors (Alshammari et al.)."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError, check_names
from jaxemf.graphs.building import builder, check_amount
from jaxemf.graphs.given import personal, rated
from jaxemf.graphs.graph import Graph, Matrix
from jaxemf.linalg import blocks
from jaxemf.linalg.shapes import Scalar
from jaxemf.linalg.traced import is_traced, namespace, narrow

Kinds = str | Iterable[str] | Mapping[str, Scalar] | None
_AXES = "items", "features"


@builder("item_features")
def item_features(data: Dataset, kinds: Kinds = None) -> Graph:
    """Items × features: 1 where the item has the feature.

    Args:
        kinds: a kind or a list of kinds; None takes all. The columns are the features of those
            kinds, in the order of `data.features`.
    """
    return Matrix(_chosen(data, kinds)[0], _AXES, is_binary=True)


@builder("matrix", "item_features")
def semantic(data: Dataset, theta: Scalar = 0.0, kinds: Kinds = None) -> Graph:
    """Users × items: M F Fᵀ (Eqs. 1 to 3), for the mask M of ratings and the 0/1 features F.

    For each feature of the item, it counts the items with that feature that the user rated.

    Args:
        theta: counts that are not strictly above it become 0.
        kinds: a kind, a list of kinds, or a weight per kind; None takes all with weight 1.
    """
    theta, (has, weights) = check_amount("theta", theta), _chosen(data, kinds)
    features = Matrix(has, _AXES, is_binary=True)
    weighted = Matrix(blocks.refill(has, weights[has.indices]), _AXES)

    def equation(ratings: Any, _: Any) -> Graph:
        mine = rated(ratings) @ features
        # With no threshold, the weights do not change which pairs are linked.
        support = None if is_traced(theta) or theta else mine @ features.T
        return (mine @ weighted.T).above(theta).having(is_sparse=True, support=support)

    return personal(data, equation)


def _chosen(data: Dataset, kinds: Kinds) -> tuple[Any, Any]:
    """The columns of F that `kinds` keeps, and the weight of each."""
    codes, known = data.feature_kinds.factorize()
    if isinstance(kinds, str) or not isinstance(kinds, Iterable | None):
        kinds = [kinds]
    given = (
        kinds if isinstance(kinds, Mapping) else dict.fromkeys(known if kinds is None else kinds, 1)
    )
    check_names("kind of feature", given, known)
    weights = {kind: check_amount(f"the weight of {kind!r}", given[kind]) for kind in given}
    weights = {kind: weight for kind, weight in weights.items() if is_traced(weight) or weight}
    if not weights:
        raise SettingError(
            f"kinds={kinds!r} leaves no feature. Name a kind, with a weight above 0."
        )
    kept = known.isin(list(weights))[codes]
    each = namespace(weights).asarray([weights.get(kind, 0.0) for kind in known])[codes[kept]]
    return blocks.nonzero(data.item_features[:, kept]), narrow(each)
