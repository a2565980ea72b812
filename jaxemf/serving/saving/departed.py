"""A model without the people whose ratings were taken out of its data."""

import dataclasses

import numpy as np
import pandas as pd

from jaxemf.data import side
from jaxemf.data.ids import TEXT
from jaxemf.objectives.arrays import Params
from jaxemf.serving.trained import Parts, Trained


def without_departed(model: Parts) -> Parts:
    """The same model, less the ids and the tags that only `take` or a split left in its data.

    The parts of a split share their vocabularies, so those still name everyone.
    """
    data, ranker, rater, graphs, *rest = model
    taggings = data.taggings
    if not data.is_part:
        return model
    stays = ranker.scorer.known_users | (rater or ranker).scorer.known_users
    stays[data.events.users] = stays[taggings.users[taggings.users >= 0]] = True
    unused = np.bincount(taggings.tags, minlength=len(data.tags)) == 0
    if stays.all() and not unused.any():
        return model

    # A tag keeps its column, which a loss may have given parameters.
    blanks = "(unused " + pd.RangeIndex(len(unused)).astype(TEXT) + ")"
    data = dataclasses.replace(data, tags=data.tags.where(~unused, blanks))
    rows = np.flatnonzero(stays)
    data = side.with_users(data, data.users[rows], (np.cumsum(stays) - 1).astype(np.int32))

    def narrowed(trained: Trained) -> Trained:
        if stays.all():
            return trained
        params = trained.params
        # Under a `predict`, rows must stay where it looks for them.
        if isinstance(params, Params) and not trained.settings.get("predict"):
            bias = None if params.user_bias is None else params.user_bias[rows]
            params = params.replace(users=params.users[rows], user_bias=bias)
        return dataclasses.replace(trained, scorer=trained.scorer.of_users(rows), params=params)

    lists = narrowed(ranker)
    ratings = lists if rater is ranker else rater and narrowed(rater)
    return Parts(data, lists, ratings, graphs.of_users(data, rows), *rest)
