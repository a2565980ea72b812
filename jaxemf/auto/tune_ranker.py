"""The ranker of `fit`: `losses.ranking`, solved exactly and tuned for NDCG@10."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd

from jaxemf import limits
from jaxemf.auto.coordinates import BUDGET, Settings, coordinate_search
from jaxemf.auto.interest import interest, noise_level
from jaxemf.auto.neighborhood import neighborhood
from jaxemf.auto.objectives import SCORING, ranking
from jaxemf.auto.profiles import descriptions
from jaxemf.data.dataset import Dataset
from jaxemf.evaluation.ranking import Lists, ndcg
from jaxemf.linalg.svd import Spectrum, spectrum
from jaxemf.serving import top
from jaxemf.serving.scorers.scorer import Scorer
from jaxemf.serving.trained import Trained
from jaxemf.solvers.spectral import shrink

_LADDERS: dict[str, tuple[float, ...]] = {
    "baseline": (0.0, 0.1, 0.3, 1.0),
    "rank": (1, 3, 6, 12, 24, 48, 96, 192),
    "neighbors": (0.4, 0.6, 0.9, 1.3, 2.0),
    "item_damping": (0.0, 0.1, 0.2, 0.3, 0.4),
    "popularity": (-0.35, -0.25, -0.15, -0.05, 0.05, 0.15, 0.25),
    "contrast": (0.0, 0.15, 0.35, 0.6, 1.0),
    "content": (0.005, 0.02, 0.06, 0.15, 0.4, 1.0),
}
_GRAPH = {"contrast": 0.35, "item_damping": 0.2}
_FIRST_RANKS = 6, 48
_BYTES_PER_FACTOR = 64  # for each user and item: the solver's tables, the scorer's and the file's
_SCORES, _USERS = 2**25, (500, 2500)  # judged in one trial
_TRIAL_PASSES, _PASSES = 4, 12
_LIST = 10


def first_settings(data: Dataset) -> Settings:
    """The defaults, with about as many factors as stand out from the noise."""
    values = spectrum(interest(data).matrix, _FIRST_RANKS[1]).values
    clear = np.count_nonzero(values > noise_level(data.user_counts, data.item_counts))
    wanted = np.clip(clear, *_FIRST_RANKS)
    rank = min(_ranks(data), key=lambda rank: abs(np.log(rank / wanted)))
    # Short histories say less than popularity does.
    length = len(data) / np.count_nonzero(data.user_counts)
    baseline = 0.3 if length < 12 else 0.1 if length < 25 else 0.0
    return {"rank": rank, **_GRAPH, **SCORING, "baseline": baseline}


def tune(data: Dataset, part: Dataset, held: Dataset, seed: int, bar: Any) -> list[Settings]:
    """Every trial with its "ndcg" on `held`, the chosen one last; none if nothing was liked."""
    liked = held.take(held.ratings >= data.liked)
    if not len(liked):
        return []
    count = np.clip(_SCORES // data.shape[1], *_USERS)
    users = np.sort(np.random.default_rng(seed).permutation(np.unique(liked.user_rows))[:count])
    decompose = functools.lru_cache(2)(functools.partial(_decompose, part, seed, _TRIAL_PASSES))

    def judge(settings: Settings) -> tuple[np.ndarray, None]:
        found = decompose(settings["rank"], **{name: settings[name] for name in _GRAPH})
        bar.update()
        return _ndcg(_trained(part, *found, settings).scorer, part, liked, users), None

    ladders = _LADDERS | {"rank": _ranks(data)}
    matters = {"contrast": np.ptp(data.ratings), "content": descriptions(data).nnz}
    order = [(name, ladders[name]) for name in (*ladders, "rank") if matters.get(name, True)]
    trials, _ = coordinate_search(first_settings(data), order, judge)
    return [settings | {"ndcg": merit} for settings, merit in trials]


def solve(data: Dataset, settings: Settings, seed: int) -> tuple[Trained, Settings]:
    """The ranker of `data`, and the keywords with which `train` converges to it."""
    graph = {name: settings[name] for name in _GRAPH}
    trained = _trained(data, *_decompose(data, seed, _PASSES, settings["rank"], **graph), settings)
    keywords = {"rank": trained.settings["rank"], "hyper": trained.hyper}
    return trained, keywords | {"graphs": {"interest": graph}}


def _ranks(data: Dataset) -> tuple[float, ...]:
    room = BUDGET / (_BYTES_PER_FACTOR * sum(data.shape))
    most = max(min(room, min(data.shape) / 3), 1)
    return tuple(rank for rank in _LADDERS["rank"] if rank <= most)


def _decompose(
    data: Dataset, seed: int, passes: int, rank: int, **settings: float
) -> tuple[Any, Spectrum]:
    needed = _BYTES_PER_FACTOR * sum(data.shape) * rank
    limits.require_memory(needed, f"A ranker of rank {rank}", "Filter out rare users and items.")
    graph = interest(data, **settings)
    return graph, spectrum(graph.matrix, rank + 1, passes, seed)


def _trained(data: Dataset, graph: Any, found: Spectrum, settings: Settings) -> Trained:
    # The ridge that leaves exactly `rank` factors. Far below the first value, float32 would fail.
    ridge = float(max(found.values[-1], 0.02 * found.values[0]))
    hyper = {name: settings[name] for name in SCORING}
    hyper["threshold"] = ridge / float(noise_level(data.user_counts, data.item_counts))
    params, loss = shrink(graph.matrix, found, ridge)
    about = {"solver": "spectral", "rank": params.users.shape[1], "builtin": True}
    history = pd.DataFrame({"epoch": [1], "stage": [ranking.name], "loss": [loss]})
    scorer = neighborhood(data, graph, params, hyper)
    return Trained(scorer, params, ranking, ranking.name, hyper, about, history)


def _ndcg(scorer: Scorer, part: Dataset, liked: Dataset, users: np.ndarray) -> np.ndarray:
    items, _ = top.top(scorer, users, _LIST, top.Candidates(part.matrix, scorer.known_items))
    width, counts = np.int64(part.shape[1]), liked.user_counts[users]
    wanted = liked.user_rows * width + liked.item_rows
    hits = (items >= 0) & np.isin(users[:, None] * width + items, wanted)
    return ndcg(Lists(hits, hits, np.arange(_LIST) < counts[:, None], counts, _LIST))
