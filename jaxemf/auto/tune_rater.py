"""The rater of `fit`: `losses.rating`, tuned for RMSE."""

from __future__ import annotations

from typing import Any

import numpy as np

from jaxemf.auto.coordinates import BUDGET, Settings, coordinate_search
from jaxemf.auto.corrected import corrected
from jaxemf.auto.objectives import CORRECTION, rating
from jaxemf.data.dataset import Dataset
from jaxemf.evaluation import baselines
from jaxemf.serving.model import Model
from jaxemf.serving.trained import Trained
from jaxemf.training.train import train

# The best ridges on factors grow with the spread of the ratings; these are for `_SPREAD`.
_LADDERS = {
    "prior": (2.0, 3.0, 4.2, 5.8, 8.0, 11.0, 15.0, 22.0, 35.0, 70.0),
    "beta": (0.002, 0.005, 0.01, 0.018, 0.03, 0.06),
    "bias_prior": (1.5, 3.0, 7.0, 14.0, 28.0, 56.0),
}
_SPREAD = 0.28
_RANKS = (32, 16, 8, 4)
_BYTES_PER_FACTOR = 100  # for each user and item
_FACTORS_PER_RATING = 6  # more would only cost time
_TRIAL_EPOCHS, _EPOCHS = 6, 10
_WORTHWHILE = 0.005  # of the RMSE: a correction makes `predict` far slower


def first_settings(data: Dataset) -> Settings:
    """The defaults, at the highest rank that fits the budget and that the ratings can inform."""
    room = BUDGET / (_BYTES_PER_FACTOR * sum(data.shape))
    room = min(room, _FACTORS_PER_RATING * len(data) / sum(data.shape))
    rank = next((rank for rank in _RANKS if rank <= room), _RANKS[-1])
    return {"rank": rank, **{name: rating.defaults[name] for name in (*_LADDERS, *CORRECTION)}}


def tune(data: Dataset, part: Dataset, held: Dataset, seed: int, bar: Any) -> list[Settings]:
    """Every trial with its "rmse" on `held`, the chosen one last; none if all ratings are equal."""
    if not np.ptp(part.ratings):
        return []
    graphs = {name: build(part) for name, build in rating.builders.items()}

    def judge(settings: Settings) -> tuple[np.ndarray, Model]:
        keywords = _keywords(data, settings, seed)
        model = train(rating, part, graphs=graphs, epochs=_TRIAL_EPOCHS, progress=False, **keywords)
        bar.update()
        errors = held.ratings - model.predict_rows(held.user_rows, held.item_rows)
        return -np.square(errors, dtype=float), model

    order = [(name, _LADDERS[name]) for name in (*_LADDERS, "prior")]
    tried, model = coordinate_search(first_settings(data), order, judge)
    trials = [settings | {"rmse": abs(merit) ** 0.5} for settings, merit in tried]
    correction = _correction(model, held)
    worthwhile = correction["rmse"] < (1 - _WORTHWHILE) * trials[-1]["rmse"]
    trials.insert(len(trials) if worthwhile else -1, tried[-1][0] | correction)
    return trials


def solve(data: Dataset, settings: Settings, seed: int) -> tuple[Trained, Settings]:
    """The rater of `data`, and the keywords with which `train` gives it."""
    if not np.ptp(data.ratings):
        return baselines.biases(data).ranker, {}
    keywords: Settings = {**_keywords(data, settings, seed), "epochs": _EPOCHS}
    return train(rating, data, progress=False, **keywords).ranker, keywords


def _correction(model: Model, held: Dataset) -> Settings:
    """The weights of the correction, by least squares on the errors, and their "rmse"."""
    from scipy.optimize import nnls

    base, pairs = model.ranker.scorer, (held.user_rows, held.item_rows)
    predicted, bare = model.predict_rows(*pairs), base.at(*pairs)
    alone = (corrected(model.data, base, CORRECTION | {name: 1}) for name in CORRECTION)
    shifts = np.column_stack([scorer.at(*pairs) - bare for scorer in alone]).astype(float)
    weights, _ = nnls(shifts, held.ratings - predicted)
    errors = held.ratings - (predicted + shifts @ weights).clip(*model.data.scale)
    found = dict(zip(CORRECTION, weights.round(3).tolist(), strict=True))
    return found | {"rmse": float(np.sqrt(np.mean(errors**2)))}


def _keywords(data: Dataset, settings: Settings, seed: int) -> dict[str, Any]:
    hyper = {name: settings[name] for name in (*_LADDERS, *CORRECTION)}
    spread = float(data.ratings.std(dtype=float) / np.ptp(data.scale))
    hyper |= {name: hyper[name] * spread / _SPREAD for name in ("prior", "beta")}
    return {"rank": settings["rank"], "hyper": hyper, "seed": seed}
