"""The rater of `fit`: `losses.rating` averaged over its posterior, with two corrections."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from jaxemf.auto.corrected import corrected
from jaxemf.auto.holdouts import Holdout
from jaxemf.auto.moods import Moody
from jaxemf.auto.objectives import CORRECTION, rating
from jaxemf.auto.posterior import averaged
from jaxemf.data.dataset import Dataset
from jaxemf.evaluation import baselines
from jaxemf.graphs import GraphSet
from jaxemf.serving.model import Model
from jaxemf.serving.trained import Trained
from jaxemf.threads import one_blas_thread
from jaxemf.training.train import train

_SPREAD = 0.28  # of the ratings, for which the ridges of `losses.rating` are set
_RANKS = (32, 16, 8, 4)
_BYTES_PER_FACTOR, _BUDGET = 200, 2**32  # free memory would give one seed two models
_FACTORS_PER_RATING = 6  # more would only cost time
_PROFILE = 128  # dimensions of who rated what
_SWEEPS, _WORK, _ROW_COST = (6, 48), 8e7, 80  # the work of a sweep is in ratings
_WORTHWHILE = 0.001  # of the RMSE: a correction makes `predict` slower


def rater(data: Dataset, holdouts: list[Holdout], seed: int) -> tuple[Trained, dict[str, Any]]:
    """The rater of `data`, and its report: "rater", the keywords of its mode, and any "rmse"."""
    if not np.ptp(data.ratings):
        return baselines.biases(data).ranker, {"rater": {}}
    room = min(_BUDGET / _BYTES_PER_FACTOR, _FACTORS_PER_RATING * len(data)) / sum(data.shape)
    spread = float(data.ratings.std(dtype=float) / np.ptp(data.scale)) / _SPREAD
    keywords: dict[str, Any] = {
        "rank": next((rank for rank in _RANKS if rank <= room), _RANKS[-1]),
        "hyper": {name: rating.defaults[name] * spread for name in ("prior", "beta")},
        "graphs": {name: {"rank": _PROFILE} for name in rating.builders},
        "seed": seed,
    }
    held, known = [h.held for h in holdouts if h.held], min((h.known for h in holdouts), key=len)
    weights, moods, report = CORRECTION, None, {"rater": keywords | {"epochs": 8}}
    if held and np.ptp(known.ratings):
        trial = _averaged(known, keywords | {"epochs": 6}, _sweeps(data) // 6)
        weights, moods, report["rmse"] = _corrections(known, trial, held)
    return _finished(data, report["rater"], weights, moods), report


def rater_like(trained: Trained, keywords: dict[str, Any], data: Dataset) -> Trained:
    """The rater of `data` under the keywords and the corrections of another."""
    if not (keywords and np.ptp(data.ratings)):
        return baselines.biases(data).ranker
    moods = trained.scorer.weights if isinstance(trained.scorer, Moody) else None
    with one_blas_thread():
        return _finished(data, keywords, {name: trained.hyper[name] for name in CORRECTION}, moods)


def _finished(data: Dataset, keywords: dict[str, Any], weights: Any, moods: Any) -> Trained:
    trained = _averaged(data, keywords, _sweeps(data))
    scorer = corrected(data, trained.scorer, weights)
    scorer = scorer if moods is None else Moody.of(data, scorer, moods)
    return dataclasses.replace(trained, scorer=scorer, hyper=trained.hyper | weights)


def _sweeps(data: Dataset) -> int:
    return int(np.clip(_WORK / (len(data) + _ROW_COST * sum(data.shape)), *_SWEEPS))


def _averaged(data: Dataset, keywords: dict[str, Any], sweeps: int) -> Trained:
    model: Any = train(rating, data, progress=False, **keywords)
    profiles = [model.graphs.get(*named).matrix for named in rating.builders.items()]
    mode = getattr(model.ranker.scorer, "base", model.ranker.scorer)  # without any correction
    scorer = averaged(mode, data, profiles, sweeps, keywords.get("seed", 0))
    return dataclasses.replace(model.ranker, scorer=scorer)


def _corrections(known: Dataset, trial: Trained, held: list[Dataset]) -> tuple[Any, Any, Any]:
    """The weights of the neighbors' correction and of the moods, and the first `held`'s RMSE."""
    from scipy.optimize import nnls

    users, items, ratings = (
        np.concatenate([getattr(part, name) for part in held])
        for name in ("user_rows", "item_rows", "ratings")
    )
    base, bare = trial.scorer, trial.scorer.at(users, items)
    predicted = Model(known, trial, trial, GraphSet(known)).predict_rows(users, items).astype(float)

    def weigh(shifts: np.ndarray) -> np.ndarray | None:
        """The shifts' weights by least squares, if they are worth their cost. They are applied."""
        weights = nnls(shifts.astype(float), ratings - predicted)[0].round(3)
        moved = (predicted + shifts @ weights).clip(*known.scale)
        if np.linalg.norm(ratings - moved) > (1 - _WORTHWHILE) * np.linalg.norm(
            ratings - predicted
        ):
            return None
        predicted[:] = moved
        return weights

    alone = (corrected(known, base, CORRECTION | {name: 1}) for name in CORRECTION)
    found = weigh(np.column_stack([scorer.at(users, items) - bare for scorer in alone]))
    weights = CORRECTION if found is None else dict(zip(CORRECTION, found.tolist(), strict=True))
    moods = None
    if known.timestamps is not None:
        times = np.concatenate([part.timestamps for part in held])  # type: ignore[misc]
        moods = weigh(Moody.of(known, corrected(known, base, weights)).moods(users, times))
    return weights, moods, float(np.sqrt(np.mean((ratings - predicted)[: len(held[0])] ** 2)))
