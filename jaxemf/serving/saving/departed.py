"""A model without the people whose ratings were taken out of its data."""

import dataclasses

import numpy as np
import pandas as pd

from jaxemf.data import side
from jaxemf.data.ids import TEXT
from jaxemf.serving.model import Model
from jaxemf.serving.trained import Trained


def without_departed(model: Model) -> Model:
    """The same model, less the ids and the tags that only `take` or a split left in its data.

    The parts of a split share their vocabularies, so those still name everyone.
    """
    data, taggings = model.data, model.data.taggings
    if not data.is_part:
        return model
    stays = model.ranker.scorer.known_users | (model.rater or model.ranker).scorer.known_users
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
        params = trained.params
        bias = None if params.user_bias is None else params.user_bias[rows]
        params = params.replace(users=params.users[rows], user_bias=bias)
        return dataclasses.replace(trained, scorer=trained.scorer.of_users(rows), params=params)

    ranker = narrowed(model.ranker)
    rater = ranker if model.rater is model.ranker else model.rater and narrowed(model.rater)
    return Model(data, ranker, rater, model.graphs.of_users(data, rows), model.report)
