"""jaxemf beside its peers. An entry returns the call to be timed, and how to judge its result.

The peers are no dependency: pip install cornac implicit cmfrec scikit-surprise. Each gets its own
input format built beforehand, while jaxemf's time includes laying out the ratings.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.sparse as sp

import jaxemf
from experiments.speed import grids
from jaxemf import baselines, graphs, losses

RANK = grids.RANK
CORES = os.cpu_count()
# Chosen on a validation tenth of the training rows, as the fewest epochs that reach the target.
QUICK = {"rank": RANK, "biases": True, "epochs": 5, "learning_rate": 0.2, "hyper": {"beta": 0.016}}
CORNAC_QUICK = 0.03, 0.011, 20  # ridge, step, epochs


def _rmse(source, predictions):
    errors = np.clip(predictions, *source.train.scale) - source.test.ratings
    return f"RMSE {np.sqrt(np.mean(errors**2)):.4f}"


def _ours_rmse(source):
    return lambda model: _rmse(source, model.predict_rows(*_pairs(source.test)))


def _ndcg(model, source):
    return f"NDCG@10 {jaxemf.evaluate(model, source.test, metrics='ndcg')['ndcg']:.4f}"


def _pairs(data):
    return data.user_rows, data.item_rows


def ours_rating(source):
    return lambda: jaxemf.train(losses.mf, source.train, **QUICK), _ours_rmse(source)


def cornac_rating(threads):
    def setup(source):
        data = grids.cornac_data(source.train)
        return (
            lambda: grids.cornac_fit(data, threads, *CORNAC_QUICK),
            lambda model: f"RMSE {grids.cornac_rmse(model, source.train, source.test):.4f}",
        )

    return setup


def cmfrec_rating(source):
    from cmfrec import CMF

    data = source.train
    ratings = sp.coo_matrix((data.ratings, _pairs(data)), data.shape)
    options = {"k": RANK, "lambda_": 0.05, "scale_lam": True, "niter": 10, "use_float": True}
    options |= {"finalize_chol": False, "precompute_for_predictions": False, "verbose": False}
    return (
        lambda: CMF(nthreads=CORES, **options).fit(ratings),
        lambda model: _rmse(source, model.predict(*_pairs(source.test))),
    )


def surprise_rating(source):
    from surprise import SVD, Dataset, Reader

    frame = source.train.to_frame()[["user", "item", "rating"]]
    data = Dataset.load_from_df(frame, Reader(rating_scale=source.train.scale))
    data, test = data.build_full_trainset(), source.test.to_frame()
    options = {"n_epochs": 20, "lr_all": 0.011, "reg_all": 0.03, "init_std_dev": 0.01}

    def judge(model):
        pairs = zip(test["user"], test["item"], strict=True)
        return _rmse(source, np.array([model.predict(*pair).est for pair in pairs]))

    return lambda: SVD(RANK, random_state=0, **options).fit(data), judge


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
            model = jaxemf.train(losses.mf, source.train, **QUICK)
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


# Job: the input, whether cold or warm times are compared, the target ratio, and the entrants.
RACES = {
    "Ratings to RMSE ≤ 0.845": (
        "ml-1m",
        "warm",
        4,
        {
            "jaxemf": ours_rating,
            "Cornac, 1 thread": cornac_rating(1),
            "Cornac, all cores": cornac_rating(CORES),
            "cmfrec": cmfrec_rating,
            "Surprise": surprise_rating,
        },
    ),
    "An epoch of emf_user": (
        "1M",
        "warm",
        1 / 1.3,
        {"jaxemf": epochs("emf_user"), "mf": epochs("mf")},
    ),
    "An epoch of ta_emf": ("1M", "warm", 1 / 1.3, {"jaxemf": epochs("ta_emf"), "mf": epochs("mf")}),
    "Ranking to NDCG@10 ≥ 0.27": (
        "ml-1m",
        "warm",
        4,
        {"jaxemf": ours_ranking, "implicit": implicit_ranking},
    ),
    **{
        f"50 nearest {side}s": (
            "ml-1m",
            "warm",
            2,
            {"jaxemf": neighbors(side, False), "implicit": neighbors(side, True)},
        )
        for side in ("item", "user")
    },
    **{
        title: (
            "ml-1m",
            "warm",
            target,
            {"jaxemf": serving(job, False), "implicit": serving(job, True)},
        )
        for title, job, target in [
            ("Top 10 for every user", "all", 3),
            ("The same, explained", "explained", 50),
            ("One user's top 10", "one", None),
        ]
    },
    "64-cell sweep": (
        "ml-1m",
        "cold",
        2.5,
        {"jaxemf": sweep("ours", 1, False), "Cornac": sweep("cornac", CORES)},
    ),
    "The same, with halving": (
        "ml-1m",
        "cold",
        4,
        {"jaxemf": sweep("ours", 1, True), "Cornac": sweep("cornac", CORES)},
    ),
    "10 million ratings": (
        "10M",
        "cold",
        5,
        {"jaxemf": ours_rating, "cmfrec": cmfrec_rating, "Cornac, all cores": cornac_rating(CORES)},
    ),
}
