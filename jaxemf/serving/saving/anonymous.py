"""A model without its people: no user id, nobody's row, and no link that one person made."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.data import changes
from jaxemf.data.contents import fields_of
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError
from jaxemf.graphs import GraphSet
from jaxemf.graphs.cache import digest
from jaxemf.linalg import blocks
from jaxemf.linalg.pruned import shared_links
from jaxemf.linalg.top import as_matrix, strongest
from jaxemf.objectives.arrays import Params
from jaxemf.objectives.identity import is_shipped
from jaxemf.objectives.objective import Objective
from jaxemf.serving.explain.explainer import neighbor_graph
from jaxemf.serving.explain.sequels import sequels
from jaxemf.serving.explain.style import FEWEST_PEOPLE
from jaxemf.serving.scorers.scorer import Factors
from jaxemf.serving.trained import Parts, Trained
from jaxemf.solvers.prepare import targets


def without_people(model: Parts) -> Parts:
    """What `Model.save` writes under `people=False`."""
    data, chosen = model.data, blocks.pattern(model.data.matrix)
    if data.kept_census:
        return model
    ranker, nobody = _ranker(model.ranker, data), _data(data)
    near = neighbor_graph(model.graphs, "item_neighbors")
    links = shared_links(as_matrix(near.neighbors, near.similarities, len(data.items)), chosen)
    k, pairs = near.neighbors.shape[1], sequels(model.graphs).tocoo()
    lists = dict(zip(("neighbors", "similarities"), strongest(links, k), strict=True))
    kept = {f"{digest(['nearest', 'items', k])}.{name}": table for name, table in lists.items()}
    graphs = GraphSet.restore(nobody, {"item_neighbors": {"k": k}}, kept)
    graphs.remembered(
        "sequels", lambda: {"before": pairs.row, "after": pairs.col, "people": pairs.data}
    )
    return Parts(nobody, ranker, None, graphs, model.report, model.templates)


def _ranker(trained: Trained, data: Dataset) -> Trained:
    scorer, params = trained.scorer.without_people(blocks.pattern(data.matrix)), trained.params
    settings = trained.settings
    if isinstance(scorer, Factors) and not (settings.get("builtin") or _is_of_terms(trained.loss)):
        raise SettingError(
            f"people=False cannot tell which numbers of {trained.loss_name} belong to people. Save "
            "this model whole, or use fit or the built-in terms."
        )
    if isinstance(params, Params):
        bias = None if params.user_bias is None else params.user_bias.mean(keepdims=True)
        items = params.items * (data.item_counts != 1)[:, None]
        usual = params.users.mean(0, keepdims=True)  # where a newcomer starts
        params = params.replace(users=usual, user_bias=bias, items=items, extras={})
    seen = targets(data.ratings, data, settings.get("normalize", True))
    settings = settings | {"targets": [float(f(seen)) for f in (np.min, np.mean, np.max)]}
    return dataclasses.replace(trained, scorer=scorer, params=params, settings=settings)


def _is_of_terms(loss: Any) -> bool:
    """Whether it keeps nothing of people but their factors."""
    return isinstance(loss, Objective) and is_shipped(
        *(t.function for t in loss.formula.table_terms)
    )


def _data(data: Dataset) -> Dataset:
    """The catalog and the totals. A tag stays if enough people used it, or if no one is named."""
    tagged = data.taggings
    taggers = pd.Series(tagged.users).groupby(tagged.tags).transform("nunique").to_numpy()
    tagged = tagged.where((taggers >= FEWEST_PEOPLE) | (tagged.users < 0))
    catalog = changes.with_taggings(data, tagged._replace(users=np.full_like(tagged.users, -1)))
    return dataclasses.replace(
        catalog,
        **fields_of(data.rated.where(np.zeros(0, int)), None),
        users=data.users[:0],
        declared_scale=data.scale,
        kept_census=data.census,
    )
