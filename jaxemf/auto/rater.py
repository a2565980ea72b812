"""The rater of `fit`: `losses.rating` averaged over its posterior, with two corrections."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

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
from jaxemf.training.train import train

_SPREAD = 0.28  # of the ratings, for which the ridges of `losses.rating` are set
_RANKS = (32, 16, 8, 4)
_BYTES_PER_FACTOR, _BUDGET = 200, 2**32  # free memory would give one seed two models
_FACTORS_PER_RATING = 6  # more would only cost time
_PROFILE, _TRAITS = (8, 128), 2**23  # dimensions of who rated what, and entries in all
_SWEEPS, _WORK, _ROW_COST = (6, 48), 8e7, 80  # the work of a sweep is in ratings
_RARE = 50  # ratings of an item
_WORTHWHILE = 0.001  # of the RMSE: a correction makes `predict` slower


def keywords_for(data: Dataset, seed: int) -> dict[str, Any]:
    """Those with which `train` gives the mode; none if the ratings are all alike."""
    if not np.ptp(data.ratings):
        return {}
    room = min(_BUDGET / _BYTES_PER_FACTOR, _FACTORS_PER_RATING * len(data)) / sum(data.shape)
    spread = float(data.ratings.std(dtype=float) / np.ptp(data.scale)) / _SPREAD
    profile = int(np.clip(_TRAITS // sum(data.shape), *_PROFILE))
    return {
        "rank": next((rank for rank in _RANKS if rank <= room), _RANKS[-1]),
        "hyper": {name: rating.defaults[name] * spread for name in ("prior", "beta")},
        "graphs": {name: {"rank": profile} for name in rating.builders},
        "seed": seed,
        "epochs": 8,
    }


def uncorrected(data: Dataset, keywords: dict[str, Any], share: float = 1) -> Trained:
    """The mode, and the average around it over this share of the usual sweeps."""
    if not (keywords and np.ptp(data.ratings)):
        return baselines.biases(data).ranker
    model: Any = train(rating, data, progress=False, **keywords)
    profiles = [model.graphs.get(*named).matrix for named in rating.builders.items()]
    mode = getattr(model.ranker.scorer, "base", model.ranker.scorer)  # without any correction
    sweeps = np.clip(_WORK / (len(data) + _ROW_COST * sum(data.shape)), *_SWEEPS)
    scorer = averaged(mode, data, profiles, max(int(share * sweeps), 1), keywords.get("seed", 0))
    return dataclasses.replace(model.ranker, scorer=scorer)


class Corrections(NamedTuple):
    """The weights of the neighbors' correction and of the moods, and the RMSE that they gave."""

    weights: dict[str, float] = CORRECTION
    moods: np.ndarray | None = None
    rmse: float | None = None

    @classmethod
    def of(cls, trained: Trained) -> Corrections:
        """Those of a rater."""
        weights = {name: trained.hyper.get(name, 0.0) for name in CORRECTION}
        return cls(weights, trained.scorer.weights if isinstance(trained.scorer, Moody) else None)

    @classmethod
    def learned(
        cls, holdouts: list[Holdout], keywords: dict[str, Any], data: Dataset
    ) -> Corrections:
        """From a short trial on holdouts of `data`."""
        held, known = (
            [h.held for h in holdouts if h.held],
            min((h.known for h in holdouts), key=len),
        )
        if not (held and np.ptp(known.ratings)):
            return cls()
        # Neighbors help in any sample, but in the whole only if its items are rare there too.
        by_neighbors = len(data) < 2 * len(known) or bool(np.median(data.item_counts) < _RARE)
        trial = uncorrected(known, keywords | {"epochs": 6}, 1 / 6)
        return cls(*_corrections(known, trial, held, by_neighbors))

    def applied(self, trained: Trained, data: Dataset) -> Trained:
        """An `uncorrected` rater of `data`, corrected."""
        scorer = corrected(data, trained.scorer, self.weights)
        scorer = scorer if self.moods is None else Moody.of(data, scorer, self.moods)
        return dataclasses.replace(trained, scorer=scorer, hyper=trained.hyper | self.weights)


def _corrections(
    known: Dataset, trial: Trained, held: list[Dataset], by_neighbors: bool
) -> tuple[Any, Any, Any]:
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
    shifts = (scorer.at(users, items) - bare for scorer in alone)
    found = weigh(np.column_stack(list(shifts))) if by_neighbors else None
    weights = CORRECTION if found is None else dict(zip(CORRECTION, found.tolist(), strict=True))
    moods = None
    if known.timestamps is not None:
        times = np.concatenate([part.timestamps for part in held])  # type: ignore[misc]
        moods = weigh(Moody.of(known, corrected(known, base, weights)).moods(users, times))
    return weights, moods, float(np.sqrt(np.mean((ratings - predicted)[: len(held[0])] ** 2)))
