"""Reproduce Alshammari et al. (2018): ASEMF. Writes asemf.md and its figures."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxemf
from experiments.papers import asemf_page, pull
from experiments.papers.study import (
    Case,
    Row,
    Study,
    attempt,
    curve,
    options,
    sample,
    scored,
    shuffled,
)
from jaxemf import Dataset, Params, baselines, datasets, graphs, losses, split
from jaxemf.evaluation.uncertainty import by_user

# The paper's procedure, step size and ridge.
SOLVING: Row = {"solver": "constant_sgd", "learning_rate": 0.01}
BETA: Row = {"beta": 0.1}
EPOCHS = (5, 10, 20, 40, 80)
THETAS = {"semantic": (0, 2, 5, 10, 20, 40), "user_neighbors": (0, 0.1, 0.2, 0.3, 0.4, 0.5)}
MODELS: dict[str, tuple[jaxemf.Objective, Row]] = {
    "MF": (losses.mf, {}),
    "EMF": (losses.emf_user, {"lam": (0.005, 0.02, 0.08)}),
    "AMF": (losses.amf, {"features.beta": (0.1, 1, 10)}),
    "ASEMF": (losses.asemf, {"semantic.beta": (0.001, 0.1), "semantic.epochs": (1, 3)}),
    "MF, tuned beta": (losses.mf, {"beta": (0.005, 0.01, 0.02, 0.04)}),
    "MF with biases": (losses.mf, {"beta": (0.005, 0.01, 0.02, 0.04), "biases": (True,)}),
}


def cases(args: Any) -> Iterator[Case]:
    """The data sets that the options ask for."""
    credit = "MovieLens 100K (Harper and Konstan 2015)"
    if args.quick:
        data = datasets.generate(users=100, items=80, ratings=2400)
        yield Case("generated", "Generated data", "A made-up catalog.", matched(data))
    if args.actors:
        data = datasets.load("ml-100k", args.ml_100k).with_side(features=args.actors)
        yield Case("own", "MovieLens 100K", f"{credit}, with the given actors.", matched(data))
    if args.data:
        people = args.data / "extra" / "ml-100k-people.csv"
        data = datasets.load("ml-100k", args.data / "ml-100k").with_side(features=people)
        about = (
            f"{credit}, with the casts of the ClayRS project's item file in place of DBpedia's. "
            "They are whole casts and cover nearly every film, so we keep a random 60% of the "
            "films, as the paper's matching kept 60% of the ratings."
        )
        data = sample(data, data.item_rows, round(0.6 * len(data.items)))
        yield Case("ml-100k", "Stand-in: MovieLens 100K with ClayRS's casts", about, matched(data))


def matched(data: Dataset) -> Dataset:
    """The films that have actors, with no other side data, on a scale that normalizes to r/5."""
    actors = data.features_frame()
    if (actors["kind"] == "actor").any():
        actors = actors[actors["kind"] == "actor"]
    ratings = data.to_frame()
    ratings = ratings[ratings["item"].isin(actors["item"])]
    actors = actors[actors["item"].isin(ratings["item"])]
    return Dataset.from_frames(ratings, features=actors, scale=(0, 5), liked=4)


def tune(train: Dataset, quick: bool) -> Iterator[Row]:
    """What the paper leaves open, by RMSE at K = 10 on the latest tenth of the training rows."""
    part, held = split.latest(train, test_fraction=0.1)
    for name, (loss, grid) in MODELS.items():
        grid = grid | {"epochs": EPOCHS}
        chosen = {key: values[len(values) // 2] for key, values in grid.items()}
        if name == "MF" or not quick:
            settings: Row = {"hyper": BETA, "rank": 10, "progress": False, **SOLVING}
            chosen = jaxemf.sweep(loss, part, grid, validation=held, **settings).best_settings
        yield {"part": "tuning", "model": name, "chosen": chosen}


def unclipped_rmse(model: jaxemf.Model, test: Dataset) -> tuple[float, np.ndarray]:
    """Eq. 15 on p·q as it is; jaxemf would clip it to the scale. Unrated films answer as usual."""
    users, items, frame = test.user_rows, test.item_rows, test.to_frame()
    dots = (model.params.users[users] * model.params.items[items]).sum(1)
    usual = model.predict(frame["user"], frame["item"], unknown="fallback")
    predicted = np.where(model.data.item_counts[items] > 0, dots, np.asarray(usual) / 5)
    squares = (predicted - test.ratings / 5) ** 2
    rmse = float(np.sqrt(squares.mean()))
    return rmse, by_user(users, squares / (2 * rmse))


def scores(name: str, model: Any, test: Dataset, built: Row, **row: Any) -> Iterator[Row]:
    """Table 1; and at K = 10, Figure 2."""
    row["model"] = name
    if model is None:
        yield row | {"part": "table", "diverged": True}
        return
    metrics = ["rmse"] * bool(model.rater) + ["ndcg", "coverage"] * (row["rank"] == 10)
    found = scored(model, test, metrics=metrics, scale="unit")
    if row["start"] == "uniform":
        rmse, parts = unclipped_rmse(model, test)
        found["by_user"] |= {"clipped": found["by_user"]["rmse"], "rmse": parts}
        found |= {"clipped": found["rmse"], "rmse": rmse}
    yield row | {"part": "table", **found}
    for graph, thetas in THETAS.items() if row["rank"] == 10 else ():
        for point in curve(model, test, thetas, built[graph]):
            yield row | {"part": "curve", "graph": graph, **point}


def run(
    train: Dataset, test: Dataset, chosen: dict[str, Row], ranks: tuple[int, ...], seed: int
) -> Iterator[Row]:
    """One repetition: every model from jaxemf's start, and the paper's four from U(0, 1)."""
    built, rng = yardsticks(train), np.random.default_rng(seed)
    for name, (loss, _) in MODELS.items():
        hyper = BETA | chosen[name]
        settings: Row = {key: hyper.pop(key) for key in ("epochs", "biases") if key in hyper}
        settings |= {"hyper": hyper, "seed": seed, "graphs": built, **SOLVING}
        for rank in ranks:
            model = attempt(loss, train, rank=rank, **settings)
            yield from scores(name, model, test, built, rank=rank, start="mean")
        for rank in ranks if name in asemf_page.PAPER else ():
            start = Params(rng.random((train.shape[0], rank)), rng.random((train.shape[1], rank)))
            model = attempt(loss, train, init=start, **settings | {"epochs": 20})
            yield from scores(name, model, test, built, rank=rank, start="uniform")
        if name == "ASEMF":
            control = {"semantic": graphs.semantic(shuffled(train, seed)).dense()}
            model = attempt(loss, train, rank=10, **settings | {"graphs": control})
            yield from scores("ASEMF, shuffled", model, test, built, rank=10, start="mean")
    yield from scores("Popularity", baselines.popular(train), test, built, rank=10, start="mean")


def run_short(train: Dataset, test: Dataset, seed: int) -> Iterator[Row]:
    """ASEMF is a warm start, so it is also scored before the ratings can erase its first stage."""
    built = yardsticks(train)
    control = {"semantic": graphs.semantic(shuffled(train, seed)).dense()}
    models = {"MF": ("MF", built), "ASEMF": ("ASEMF", built), "ASEMF, shuffled": ("ASEMF", control)}
    for (name, (kind, chosen)), epochs in itertools.product(models.items(), asemf_page.SHORT):
        settings: Row = {"hyper": BETA, "epochs": epochs, "graphs": chosen, "seed": seed, **SOLVING}
        model = attempt(MODELS[kind][0], train, rank=10, **settings)
        yield from scores(name, model, test, built, rank=10, start="short", epochs=epochs)


def run_fit(train: Dataset, test: Dataset, seed: int) -> Iterator[Row]:
    """`fit` chooses its own K, and is listed under 10."""
    model = jaxemf.fit(train, seed=seed, progress=False)
    return scores("fit", model, test, yardsticks(train), rank=10, start="mean")


def yardsticks(train: Dataset) -> dict[str, np.ndarray]:
    """The two graphs that the paper trains with and measures against."""
    return {name: graphs.BUILDERS[name](train).dense() for name in THETAS}


def main(argv: list[str] | None = None) -> list[tuple[Case, pd.DataFrame]]:
    """Run what the options ask for, write the page, and return the rows behind it."""
    parser = options(__doc__)
    own = "the paper's side data: a table of item (MovieLens 100K's id) and feature (an actor)"
    parser.add_argument("--actors", type=Path, help=own)
    parser.add_argument("--ml-100k", type=Path, help="its folder or zip; by default a download")
    study = Study("asemf", parser, argv)
    ranks, results = (10,) if study.quick else (10, 20, 30, 40, 50), []
    for case in study.require(list(cases(study.args))):
        train, test = split.latest(case.data, test_fraction=0.1)
        tuning = study.piece(case, "tuning", tune, train, study.quick)
        chosen = dict(zip(tuning["model"], tuning["chosen"], strict=True))
        parts = [
            study.repeat(case, "run", partial(run, train, test, chosen, ranks)),
            study.repeat(case, "short", partial(run_short, train, test)),
            study.repeat(case, "pull", partial(pull.measure, train, test)),
            study.repeat(case, "fit", partial(run_fit, train, test), study.fit_runs),
        ]
        results.append((case, pd.concat([*parts, tuning], ignore_index=True)))
    asemf_page.write(study, results, ranks)
    return results


if __name__ == "__main__":
    main()
