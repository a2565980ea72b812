"""The step from trained factors to scores, for an objective that names a `scoring`."""

from __future__ import annotations

from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_names
from jaxemf.graphs import GraphSet
from jaxemf.objectives.arrays import Hyper, Params
from jaxemf.objectives.interest import Interest, interest
from jaxemf.serving.corrected import Corrected, corrected
from jaxemf.serving.neighborhood import Neighborhood, neighborhood
from jaxemf.serving.scorer import Factors, Scorer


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
        if isinstance(graph, Interest):  # a graph of the user's own has no rule for new people
            return neighborhood(data, graph, params, hyper)
    return bare
