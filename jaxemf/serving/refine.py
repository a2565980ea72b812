"""The step from trained factors to the scores of `losses.ranking` and `losses.rating`."""

from __future__ import annotations

import dataclasses

from jaxemf.data.dataset import Dataset
from jaxemf.graphs import GraphSet
from jaxemf.objectives import tuned
from jaxemf.objectives.interest import Interest, interest
from jaxemf.serving.corrected import corrected
from jaxemf.serving.neighborhood import neighborhood
from jaxemf.serving.scorer import Factors
from jaxemf.serving.trained import Trained


def refine(trained: Trained, data: Dataset, graphs: GraphSet) -> Trained:
    """`trained`, with neighbors added to its bare factors if its loss asks for them."""
    terms = getattr(trained.loss, "terms", ())
    if not isinstance(trained.scorer, Factors):
        return trained
    if tuned.expected.terms[0] in terms:
        return dataclasses.replace(trained, scorer=corrected(data, trained.scorer, trained.hyper))
    if tuned.rated_interest.terms[0] in terms:
        graph = graphs.get("interest", interest)
        if isinstance(graph, Interest):  # a graph of the user's own has no rule for new people
            scorer = neighborhood(data, graph, trained.params, trained.hyper)
            return dataclasses.replace(trained, scorer=scorer)
    return trained
