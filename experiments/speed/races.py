"""jaxemf beside its peers. An entrant takes an `Input`, and returns the call to be timed and how to
judge its result. The peers are no dependency; docs/speed.md says how to install them.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import jaxemf
from experiments.speed import rating
from experiments.speed.grids import RANK
from experiments.speed.rating import CORES
from jaxemf import baselines, graphs, losses

QUICK = 0.013, 0.23, 4  # ridge, step, epochs
IMPLICIT_BPR = 64, 0.005, 0.001, 35  # rank, step, ridge, epochs: its best NDCG on validation rows


class Race(NamedTuple):
    """One job. Of entrants named "Library, variant", each library's fastest counts."""

    input: str
    compared: str  # "cold" or "warm" times
    entrants: dict


def _with(setup, *settings):
    return lambda source: setup(source, *settings)


def _ndcg(model, source):
    return f"NDCG@10 {jaxemf.evaluate(model, source.test, metrics='ndcg')['ndcg']:.4f}"


def epochs(name):
    """Sixty more epochs of one objective, graphs and layout aside."""

    def setup(source):
        loss, data = losses.named(name), source.train
        built = {graph: build(data) for graph, build in loss.builders.items()}

        def seconds(count):
            start = time.perf_counter()
            jaxemf.train(loss, data, rank=RANK, epochs=count, graphs=built)
            return time.perf_counter() - start

        seconds(1)
        return lambda: Elapsed((seconds(62) - seconds(2)) / 60), None

    return setup


class Elapsed(float):
    """Seconds that a call measured itself."""


def _confidences(source):
    matrix = sp.csr_matrix(source.train.matrix, copy=True)
    matrix.data = 1 + matrix.data / 4
    return matrix


def _als(matrix):
    from implicit.cpu.als import AlternatingLeastSquares

    model = AlternatingLeastSquares(factors=RANK, regularization=60, iterations=15, random_state=0)
    model.fit(matrix, show_progress=False)
    return model


def implicit_ranking(source):
    matrix = _confidences(source)

    def judge(model):
        factors = model.user_factors, model.item_factors
        return _ndcg(baselines.from_factors(source.train, *factors), source)

    return lambda: _als(matrix), judge


def ours_ranking(source):
    return lambda: jaxemf.train(
        losses.ranking, source.train, rank=RANK, solver="spectral", epochs=1
    ), lambda model: _ndcg(model, source)


def implicit_bpr(source):
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    matrix = sp.csr_matrix(source.train.matrix).sign()

    def fit():
        model = BayesianPersonalizedRanking(*IMPLICIT_BPR[:3], iterations=IMPLICIT_BPR[3])
        model.fit(matrix, show_progress=False)
        return model.user_factors, model.item_factors

    return fit, lambda factors: _ndcg(baselines.from_factors(source.train, *factors), source)


def ours_bpr(source):
    return lambda: jaxemf.train(losses.bpr, source.train, epochs=10), lambda m: _ndcg(m, source)


def _ndcg_20(model, source):
    return f"NDCG@20 {jaxemf.evaluate(model, source.test, n=20, metrics='ndcg')['ndcg']:.4f}"


def fitted_lists(source, quick):
    def run():
        model = jaxemf.fit(source.train, quick=quick)
        model.recommend(n=20, explain=False)
        return model

    return run, lambda model: _ndcg_20(model, source)


def implicit_lists(source):
    from implicit.cpu.als import AlternatingLeastSquares

    matrix = sp.csr_matrix(source.train.matrix)

    def run():
        model = AlternatingLeastSquares(factors=256, regularization=150, alpha=60, random_state=0)
        model.fit(matrix, show_progress=False)
        model.recommend(np.arange(matrix.shape[0]), matrix, N=20)
        return model.user_factors, model.item_factors

    return run, lambda factors: _ndcg_20(baselines.from_factors(source.train, *factors), source)


def neighbors(side, peer):
    def setup(source):
        data = source.train
        matrix = sp.csr_matrix(data.matrix if side == "item" else data.matrix.T, dtype=float)
        if not peer:
            return lambda: graphs.BUILDERS[f"{side}_neighbors"](data, k=50).neighbors, None
        from implicit.nearest_neighbours import CosineRecommender

        return lambda: CosineRecommender(K=51).fit(matrix, show_progress=False), None

    return setup


def serving(job, peer):
    def setup(source):
        if not peer:
            model = rating.ours(source, *QUICK)[0]()
            users = model.data.users[100] if job == "one" else None
            return lambda: model.recommend(users, explain=job == "explained"), None
        matrix = _confidences(source)
        model, everyone = _als(matrix), np.arange(matrix.shape[0])
        if job == "explained":
            return lambda: _implicit_explanations(model, matrix), None
        users = 100 if job == "one" else everyone
        seen = matrix[users]
        return lambda: model.recommend(users, seen, N=10), None

    return setup


def _implicit_explanations(model, matrix, sample=50):
    """The time for every user's ten, scaled up from a sample, with each user's solve reused."""
    start = time.perf_counter()
    for user in np.linspace(0, matrix.shape[0] - 1, sample).astype(int):
        weights = None
        for item in model.recommend(user, matrix[user], N=10)[0]:
            *_, weights = model.explain(user, matrix, item, user_weights=weights, N=3)
    return Elapsed((time.perf_counter() - start) * matrix.shape[0] / sample)


def sweep(side, processes, *options):
    """A grid in new processes, so that starting Python, importing and reading all count."""

    def setup(source):
        def share(index):
            call = f"grids.{side}{(str(source.folder / 'parts'), index, processes, *options)}"
            script = f"from experiments.speed import grids; print({call})"
            return float(subprocess.check_output([sys.executable, "-c", script]))

        def run():
            with ThreadPoolExecutor(processes) as pool:
                return min(pool.map(share, range(processes)))

        return run, lambda best: f"best RMSE {best:.4f}"

    return setup


def _duel(name, compared, peer, ours, theirs):
    return Race(name, compared, {"jaxemf": ours, peer: theirs})


def _cornac(*settings):
    threads = {"Cornac, 1 thread": 1, "Cornac, all cores": CORES}
    return {name: _with(rating.cornac, *settings, count) for name, count in threads.items()}


_TEN_MILLION = {
    "jaxemf": _with(rating.ours, 0.006, 0.36, 2),
    "LIBMF": _with(rating.libmf, 0.017, 0.093, 4),
    "Cornac, all cores": _with(rating.cornac, 0.015, 0.025, 9, CORES),
    "cmfrec": _with(rating.cmfrec, 0.035, 4),
}
_CORNAC_SWEEP = sweep("cornac", CORES)

RACES = {
    "Ratings to RMSE ≤ 0.845": Race(
        "ml-1m",
        "warm",
        {
            "jaxemf": _with(rating.ours, *QUICK),
            "LIBMF": _with(rating.libmf, 0.045, 0.085, 8),
            **_cornac(0.03, 0.011, 20),
            "cmfrec": _with(rating.cmfrec, 0.05, 10),
            "Surprise": _with(rating.surprise, 0.03, 0.011, 20),
        },
    ),
    "The same, with jaxemf's defaults": Race(
        "ml-1m", "warm", {"jaxemf": rating.defaults, **_cornac(0.03, 0.011, 20)}
    ),
    "`fit`, ranker and rater": _duel(
        "ml-1m", "cold", "myfm", rating.fitted, _with(rating.myfm, 32, 200)
    ),
    **{
        f"`{job}` and 20 items for everyone, Gowalla": _duel(
            "gowalla", "cold", "implicit", _with(fitted_lists, quick), implicit_lists
        )
        for job, quick in (("fit(quick=True)", True), ("fit", False))
    },
    **{
        f"An epoch of {name}": _duel("1M", "warm", "mf", epochs(name), epochs("mf"))
        for name in ("emf_user", "ta_emf")
    },
    "Ranking to NDCG@10 ≥ 0.27": _duel("ml-1m", "warm", "implicit", ours_ranking, implicit_ranking),
    "BPR to implicit's best NDCG@10": _duel("ml-1m", "warm", "implicit", ours_bpr, implicit_bpr),
    **{
        f"50 nearest {side}s": _duel(
            "ml-1m", "warm", "implicit", neighbors(side, False), neighbors(side, True)
        )
        for side in ("item", "user")
    },
    **{
        title: _duel("ml-1m", "warm", "implicit", serving(job, False), serving(job, True))
        for title, job in [
            ("Top 10 for every user", "all"),
            ("The same, explained", "explained"),
            ("One user's top 10", "one"),
        ]
    },
    "64-cell sweep": _duel("ml-1m", "cold", "Cornac", sweep("ours", 1, False), _CORNAC_SWEEP),
    "The same, with halving": _duel(
        "ml-1m", "cold", "Cornac", sweep("ours", 1, True), _CORNAC_SWEEP
    ),
    "10 million ratings to RMSE ≤ 0.59": Race("10M", "cold", _TEN_MILLION),
    "The same, called again": Race("10M", "warm", _TEN_MILLION),
}
