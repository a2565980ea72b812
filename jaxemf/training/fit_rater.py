"""The rater of `fit`: its settings, its training, and its errors on validation rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxemf import limits
from jaxemf.data.dataset import Dataset
from jaxemf.objectives.tuned import rating
from jaxemf.serving.trained import Trained
from jaxemf.training.climb import Settings
from jaxemf.training.train import train

METRIC = "rmse"
# The best ridges on factors grow with the spread of the ratings, so these are for `_SPREAD`.
_LADDERS = {
    "prior": (2.0, 3.0, 4.2, 5.8, 8.0, 11.0, 15.0, 22.0, 35.0, 70.0),
    "beta": (0.002, 0.005, 0.01, 0.018, 0.03, 0.06),
    "bias_prior": (1.5, 3.0, 7.0, 14.0, 28.0, 56.0),
}
_SPREAD = 0.28
_RANKS = (32, 16, 8, 4)
_BYTES_PER_FACTOR = 100
_TRIAL_EPOCHS = 6


def ladders(data: Dataset) -> tuple[Settings, list[tuple[str, tuple[float, ...]]]]:
    """The first settings, and the ladders to walk in turn."""
    room = limits.available_memory() / (_BYTES_PER_FACTOR * sum(data.shape))
    start = {name: rating.defaults[name] for name in _LADDERS}
    start["rank"] = next((rank for rank in _RANKS if rank <= room), _RANKS[-1])
    return start, [*_LADDERS.items(), ("prior", _LADDERS["prior"])]


def solve(data: Dataset, settings: Settings, seed: int) -> tuple[Trained, Settings]:
    """The rater of `data`, and the keywords with which `train` reaches the same."""
    keywords = _keywords(data, settings, seed)
    return train(rating, data, progress=False, **keywords).ranker, keywords


def judge(
    part: Dataset, held: Dataset, whole: Dataset, seed: int
) -> Callable[[Settings], np.ndarray]:
    """Settings → minus the squared error of each held-out rating."""
    graphs = {name: build(part) for name, build in rating.builders.items()}

    def merits(settings: Settings) -> np.ndarray:
        keywords = _keywords(whole, settings, seed) | {"graphs": graphs, "epochs": _TRIAL_EPOCHS}
        model = train(rating, part, progress=False, **keywords)
        errors = model.predict_rows(held.user_rows, held.item_rows) - held.ratings
        return -np.square(errors, dtype=float)

    return merits


def figure(merit: float) -> float:
    """The RMSE that a mean merit stands for."""
    return abs(merit) ** 0.5


def _keywords(data: Dataset, settings: Settings, seed: int) -> dict[str, Any]:
    low, high = data.scale
    spread = (
        float(data.ratings.std(dtype=float)) / (high - low) if np.ptp(data.ratings) else _SPREAD
    )
    hyper = {name: settings[name] * spread / _SPREAD for name in ("prior", "beta")}
    hyper["bias_prior"] = settings["bias_prior"]
    return {"rank": settings["rank"], "hyper": hyper, "biases": True, "seed": seed}
