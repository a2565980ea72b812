"""From the parameters that a loss sees to a scorer on the raw scale."""

from __future__ import annotations

import numpy as np

from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_names
from jaxemf.graphs import GraphSet
from jaxemf.graphs.interest import interest
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import Formula
from jaxemf.serving.scorers.corrected import Corrected, corrected
from jaxemf.serving.scorers.neighborhood import Neighborhood, neighborhood
from jaxemf.serving.scorers.scorer import Factors, Scorer


def factors(
    formula: Formula, params: Params, arrays: Arrays, scale: tuple[float, float]
) -> Factors:
    """The scorer of host `params`; `scale` is (offset, span), as from `prepare.rating_scale`."""
    offset, span = scale
    users = np.asarray(formula.user_vectors(params.users, arrays.graphs), np.float32)
    items = np.asarray(params.items, np.float32)
    user_offsets = np.full(len(users), offset, np.float32)
    item_offsets = np.zeros(len(items), np.float32)
    if params.user_bias is not None:
        user_offsets += span * (float(arrays.mean) + params.user_bias)
        item_offsets += span * params.item_bias
    known = _placed(users, arrays.user_counts), _placed(items, arrays.item_counts)
    return Factors(users * np.float32(span), items, user_offsets, item_offsets, *known)


def refine(
    scoring: str | None,
    bare: Factors,
    params: Params,
    hyper: Hyper,
    data: Dataset,
    graphs: GraphSet,
) -> Scorer:
    """The scorer of this name over the `bare` factors."""
    check_names("scoring", filter(None, [scoring]), [Corrected.kind, Neighborhood.kind])
    if scoring == Corrected.kind:
        return corrected(data, bare, hyper)
    if scoring == Neighborhood.kind:
        graph = graphs.get("interest", interest)
        if hasattr(graph, "weighting"):  # a graph of the user's own has no rule for new people
            return neighborhood(data, graph, params, hyper)
    return bare


def _placed(table: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Rated rows, and unrated ones that a term has moved: those start at zero."""
    placed = np.asarray(counts) > 0
    placed[~placed] = table[~placed].any(axis=1)
    return placed
