"""The ranker of `fit`: its settings, its exact solution, and its NDCG on validation rows."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd

from jaxemf import limits
from jaxemf.data.dataset import Dataset
from jaxemf.evaluation.ranking import Lists, ndcg
from jaxemf.objectives.interest import Interest, interest
from jaxemf.objectives.profiles import descriptions
from jaxemf.objectives.spectrum import Spectrum, spectrum
from jaxemf.objectives.tuned import SCORING, noise_level, ranking
from jaxemf.serving import top
from jaxemf.serving.neighborhood import neighborhood
from jaxemf.serving.trained import Trained
from jaxemf.solvers.spectral import shrink
from jaxemf.training.climb import Settings

METRIC = "ndcg"
_LADDERS = {
    "rank": (3, 6, 12, 24, 48, 96, 192),
    "neighbors": (0.4, 0.6, 0.9, 1.3, 2.0),
    "item_damping": (0.0, 0.1, 0.2, 0.3, 0.4),
    "popularity": (-0.35, -0.25, -0.15, -0.05, 0.05, 0.15, 0.25),
    "contrast": (0.0, 0.15, 0.35, 0.6, 1.0),
    "content": (0.005, 0.02, 0.06, 0.15, 0.4, 1.0),
}
_START = {"rank": 24, "item_damping": 0.2, "contrast": 0.35, **SCORING}
_BYTES_PER_FACTOR = 64  # for each user and item: the solver's tables, the scorer's and the file's
_SCORES, _USERS = 2**25, (500, 2500)  # judged in one trial
_LIST = 10


def ladders(data: Dataset) -> tuple[Settings, list[tuple[str, tuple[float, ...]]]]:
    """The first settings, and the ladders to walk in turn: those that matter for these data."""
    room = limits.available_memory() / (_BYTES_PER_FACTOR * sum(data.shape))
    ranks = tuple(r for r in _LADDERS["rank"] if r <= max(min(room, min(data.shape) / 2), 3))
    chosen = _LADDERS | {"rank": ranks}
    if not np.ptp(data.ratings):
        del chosen["contrast"]
    if not descriptions(data).nnz:
        del chosen["content"]
    return _START | {"rank": min(_START["rank"], ranks[-1])}, [*chosen.items(), ("rank", ranks)]


def solve(data: Dataset, settings: Settings, seed: int) -> tuple[Trained, Settings]:
    """The ranker of `data`, and the keywords with which `train` reaches the same."""
    graph = {name: settings[name] for name in ("contrast", "item_damping")}
    trained = _trained(data, *_decompose(data, seed, 10, settings["rank"], **graph), settings)
    keywords = {"rank": trained.settings["rank"], "hyper": trained.hyper}
    return trained, keywords | {"graphs": {"interest": graph}}


def judge(
    part: Dataset, held: Dataset, whole: Dataset, seed: int
) -> Callable[[Settings], np.ndarray] | None:
    """Settings → the NDCG@10 of some users; None if nobody liked a held-out item."""
    relevant = held.take(held.ratings >= whole.liked)
    if not len(relevant):
        return None
    count = np.clip(_SCORES // part.shape[1], *_USERS)
    users = np.sort(np.random.default_rng(seed).permutation(np.unique(relevant.user_rows))[:count])
    counts = relevant.user_counts[users]
    wanted = relevant.user_rows.astype(np.int64) * part.shape[1] + relevant.item_rows
    ideal = np.arange(_LIST) < counts[:, None]
    decompose = functools.lru_cache(2)(functools.partial(_decompose, part, seed, 4))

    def merits(settings: Settings) -> np.ndarray:
        found = decompose(settings["rank"], settings["contrast"], settings["item_damping"])
        scorer = _trained(part, *found, settings).scorer
        items, _ = top.top(scorer, users, _LIST, top.Candidates(part.matrix, scorer.known_items))
        hits = (items >= 0) & np.isin(users[:, None] * np.int64(part.shape[1]) + items, wanted)
        return ndcg(Lists(hits, hits, ideal, counts, _LIST))

    return merits


def figure(merit: float) -> float:
    """The NDCG@10 that a mean merit stands for."""
    return merit


def _decompose(
    data: Dataset, seed: int, passes: int, rank: int, contrast: float, item_damping: float
) -> tuple[Interest, Spectrum]:
    graph = interest(data, contrast=contrast, item_damping=item_damping)
    return graph, spectrum(graph.matrix, rank + 1, passes, seed)


def _trained(data: Dataset, graph: Interest, found: Spectrum, settings: Settings) -> Trained:
    # The ridge that leaves exactly `rank` factors. Far below the first value, float32 would fail.
    ridge = float(max(found.values[-1], 0.02 * found.values[0]))
    hyper = {name: settings[name] for name in SCORING}
    hyper["threshold"] = ridge / float(noise_level(data.user_counts, data.item_counts))
    params = shrink(found, ridge)
    least = (
        np.square(graph.matrix.data, dtype=float).sum()
        - np.square(params.users.T @ params.users).sum()
    )
    return Trained(
        neighborhood(data, graph, params, hyper),
        params,
        ranking,
        ranking.name,
        hyper,
        {"solver": "spectral", "rank": params.users.shape[1], "builtin": True},
        pd.DataFrame({"epoch": [1], "stage": [ranking.name], "loss": [least]}),
    )
