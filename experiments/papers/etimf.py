"""Reproduce the ETIMF paper: Tables 5 to 11 and its curves. Writes etimf.md and its figures."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxemf
from experiments.papers import etimf_data, etimf_page
from experiments.papers.study import Case, Row, Study, attempt, options, shuffled
from jaxemf import Dataset, baselines, graphs, losses, split

RIDGES, BETAS = (0.1, 0.3, 1, 3, 10), (0.01, 0.1, 1, 10)
BIASED = {"beta": (0.1, 0.3, 1, 3), "bias_ridge": (1, 3, 10)}


class Setup(NamedTuple):
    """The paper's settings for one of its two data sets."""

    beta: float
    later_beta: float  # TagiCoFi's, in Tables 8 to 11
    step: float
    curve: tuple[float, ...]


SETUPS = {
    "ml": Setup(1.3, 0.1, 0.05, (0, 0.1, 0.5, 0.9, 1.3, 2.1, 2.9)),
    "bx": Setup(4.5, 0.9, 0.01, (0, 1, 3, 3.75, 4.5, 5.25, 6)),
}


class Scope(NamedTuple):
    """The settings that the tables range over."""

    sizes: tuple[float, ...] = (0.2, 0.5, 0.8)
    ranks: tuple[int, ...] = (10, 30, 50)
    curve_ranks: tuple[int, ...] = (10, 20, 30, 40, 50)
    shares: tuple[float, ...] = (0.8, 0.5, 0.3, 0.1)
    colds: tuple[int, ...] = (50, 100)


@dataclasses.dataclass
class Tags:
    """The models that one set of tags gives. MF is ETIMF at beta = 0, as in the paper."""

    data: Dataset
    kept: np.ndarray  # the tags that TMT keeps: its rank is their number

    @cached_property
    def similarity(self) -> dict[str, np.ndarray]:
        extended = graphs.extended_tag_similarity(self.data).dense()
        tfidf = graphs.tfidf_similarity(self.data).dense()
        return {"MF": extended, "TagiCoFi": tfidf, "ETIMF": extended}

    def train(self, name: str, part: Dataset, hyper: Row, rank: int, **settings: Any) -> Any:
        settings = {"normalize": False, "solver": "newton", "hyper": hyper} | settings
        if name == "MF with biases":
            return attempt(losses.mf, part, rank=rank, biases=True, **settings)
        if name == "TMT":
            taggings = self.data.taggings
            taggings = taggings.where(np.isin(taggings.tags, self.kept))
            taggings = taggings._replace(tags=np.searchsorted(self.kept, taggings.tags))
            part = dataclasses.replace(part, tags=part.tags[self.kept], taggings=taggings)
            return attempt(losses.tag_transfer, part, **settings)
        # One loss for the three, so that they share a compiled program.
        chosen = {"extended_tag_similarity": self.similarity[name.split(",")[0]]}
        return attempt(losses.etimf, part, rank=rank, graphs=chosen, **settings)

    def thinned(self, share: float, seed: int) -> "Tags":
        """With each tag application kept by lot."""
        taggings = self.data.taggings
        counts = np.random.default_rng(seed).binomial(taggings.counts.astype(int), share)
        taggings = taggings._replace(counts=counts.astype(taggings.counts.dtype)).where(counts > 0)
        return Tags(dataclasses.replace(self.data, taggings=taggings), self.kept)


def ridged(ridge: float, **beta: float) -> Row:
    return {"lam1": ridge, "lam2": ridge, **beta}


def mae(model: jaxemf.Model, test: Dataset) -> float:
    return jaxemf.evaluate(model, test, metrics="mae")["mae"]


class Experiment:
    """The paper's five groups of experiments on one data set. A seed picks a training set."""

    def __init__(self, case: Case, scope: Scope, tmt_tags: int) -> None:
        self.data, self.scope, self.setup = case.data, scope, SETUPS[case.key[:2]]
        commonest = np.argsort(-(self.data.tag_counts > 0).sum(0), kind="stable")[:tmt_tags]
        self.tags = Tags(self.data, np.sort(commonest))
        self.rank, self.smallest = scope.ranks[-1], scope.sizes[0]
        self.pool, self.test = split.pool(self.data, 1)
        self.printed = {
            "MF": ridged(0.1, beta=0),
            "TagiCoFi": ridged(0.1, beta=0.1),
            "TMT": ridged(0.1),
            "ETIMF": ridged(0.1, beta=self.setup.beta),
        }
        self.tuned: dict[float, dict[str, Row]] = {}

    def draw(self, size: float, seed: int) -> Dataset:
        return split.pool(self.data, size, draw=seed)[0]

    def tune(self, size: float, quick: bool) -> Iterator[Row]:
        """Weights by MAE on the rest of the pool, at the largest K."""
        part = self.draw(size, 0)
        held = self.pool.take(
            part.matrix.astype(bool)[self.pool.user_rows, self.pool.item_rows] == 0
        )
        linked = [ridged(ridge, beta=beta) for ridge in RIDGES[:4] for beta in BETAS]
        cells = itertools.product(*BIASED.values())
        grids = {
            "MF, tuned": [ridged(ridge, beta=0) for ridge in RIDGES],
            "TagiCoFi, tuned": linked,
            "ETIMF, tuned": linked,
            "MF with biases": [dict(zip(BIASED, cell, strict=True)) for cell in cells],
        }
        for name, grid in grids.items():
            grid = grid[::5] if quick else grid
            errors = [mae(self.tags.train(name, part, hyper, self.rank), held) for hyper in grid]
            yield {"part": "tuning", "model": name, "size": size, "chosen": grid[np.argmin(errors)]}

    def compare(self, size: float, seed: int) -> Iterator[Row]:
        """Tables 5 to 7."""
        part, tuned = self.draw(size, seed), self.tuned[size]
        control = Tags(shuffled(self.data, seed), self.tags.kept)
        row = {"part": "table", "size": size, "rank": self.rank}
        for name, hyper in (
            self.printed | tuned | {"ETIMF, shuffled": tuned["ETIMF, tuned"]}
        ).items():
            tags = control if "shuffled" in name else self.tags
            every = name in ("MF", "TagiCoFi", "ETIMF")
            for rank in self.scope.ranks if every else [self.rank]:
                began = time.process_time()
                model = tags.train(name, part, hyper, rank, seed=seed)
                found = {"model": name, "rank": rank, "seconds": time.process_time() - began}
                yield row | found | self._scores(model, size, rank)
        for name, make in (("Biases only", baselines.biases), ("Popularity", baselines.popular)):
            yield row | {"model": name} | self._scores(make(part), size, self.rank)

    def fit(self, size: float, seed: int) -> Iterator[Row]:
        """`fit` chooses its own K, and is listed under the largest."""
        model = jaxemf.fit(self.draw(size, seed), seed=seed, progress=False)
        row = {"part": "table", "model": "fit", "size": size, "rank": self.rank}
        yield row | self._scores(model, size, self.rank)

    def _scores(self, model: jaxemf.Model, size: float, rank: int) -> Row:
        lists = (size, rank) == (self.smallest, self.rank)
        metrics = ["mae"] * bool(model.rater) + ["ndcg"] * lists
        return dict(jaxemf.evaluate(model, self.test, metrics=metrics)) if metrics else {}

    def curves(self, seed: int) -> Iterator[Row]:
        """Figures 3 and 4, and Tables 8 and 9."""
        part = self.draw(self.smallest, seed)

        def error(tags: Tags, name: str, hyper: Row, rank: int) -> Row:
            model = tags.train(name, part, hyper, rank, seed=seed)
            return {"model": name, "rank": rank, "mae": mae(model, self.test)}

        for beta in self.setup.curve:
            found = error(self.tags, "ETIMF", ridged(0.1, beta=beta), 10)
            yield {"part": "beta", "beta": beta} | found
        for name, rank in itertools.product(("TagiCoFi", "ETIMF"), self.scope.curve_ranks):
            if rank not in self.scope.ranks:  # `compare` has the others
                yield {"part": "rank"} | error(self.tags, name, self.printed[name], rank)
        for share in self.scope.shares:
            tags = self.tags.thinned(share, seed)
            for name, hyper in self._later().items():
                yield {"part": "sparse", "share": share} | error(tags, name, hyper, self.rank)

    def cold(self, count: int, seed: int) -> Iterator[Row]:
        """Tables 10 and 11."""
        rng, items = np.random.default_rng(seed), len(self.data.items)
        cold = rng.permutation(items)[:count]
        # Every run trains on the expected number of rows: a new number is a new compilation.
        size = round(self.smallest * len(self.pool) * (1 - count / items))
        warm = np.flatnonzero(~np.isin(self.pool.item_rows, cold))
        part = self.pool.take(np.sort(rng.permutation(warm)[:size]))
        tests = {"cold": self.test.take(np.isin(self.test.item_rows, cold)), "all": self.test}
        models = {
            n: self.tags.train(n, part, h, self.rank, seed=seed) for n, h in self._later().items()
        }
        for name, model in (models | {"Biases only": baselines.biases(part)}).items():
            row = {"part": "cold", "model": name, "count": count}
            yield from (row | {"items": key, "mae": mae(model, t)} for key, t in tests.items())

    def step(self) -> Iterator[Row]:
        """Whether gradient descent survives the paper's step size."""
        part, hyper = self.draw(self.smallest, 0), self.printed["ETIMF"]
        descent = {"solver": "gradient_descent", "learning_rate": self.setup.step}
        model = self.tags.train("ETIMF", part, hyper, 10, **descent)
        error = mae(model, self.test) if model else np.nan
        yield {"part": "step", "step": self.setup.step, "mae": error}

    def _later(self) -> dict[str, Row]:
        """The models of Tables 8 to 11."""
        return {
            "TagiCoFi": ridged(0.1, beta=self.setup.later_beta),
            "TMT": self.printed["TMT"],
            "ETIMF": self.printed["ETIMF"],
            **{
                name: self.tuned[self.smallest][name]
                for name in ("TagiCoFi, tuned", "ETIMF, tuned")
            },
        }


def measure(study: Study, case: Case, scope: Scope) -> Iterator[pd.DataFrame]:
    """Every piece for one data set."""
    tmt = study.args.tmt_tags
    work = Experiment(case, scope, tmt)
    for size in scope.sizes:
        yield (tuning := study.piece(case, f"tuning-{size}", work.tune, size, study.quick))
        work.tuned[size] = dict(zip(tuning["model"], tuning["chosen"], strict=True))
        yield study.repeat(case, f"table-{size}-tmt{tmt}", partial(work.compare, size))
    yield study.repeat(case, f"curves-tmt{tmt}", work.curves)
    for count in scope.colds:
        if count < len(case.data.items):
            yield study.repeat(case, f"cold-{count}-tmt{tmt}", partial(work.cold, count))
    yield study.piece(case, "step", work.step)
    yield study.repeat(case, "fit", partial(work.fit, scope.sizes[0]), study.fit_runs)


def main(argv: list[str] | None = None) -> list[tuple[Case, pd.DataFrame]]:
    """Run what the options ask for, write the page, and return the rows behind it."""
    parser, own = options(__doc__), "the paper's data: a folder or zip"
    download = f"{own}; with no path, a download"
    parser.add_argument("--ml-20m", nargs="?", const=True, type=Path, help=download)
    parser.add_argument("--book-crossing", type=Path, help=own)
    parser.add_argument(
        "--tmt-tags", type=int, default=50, help="the commonest tags that TMT keeps"
    )
    study = Study("etimf", parser, argv)
    scope = Scope((0.2,), (10,), (10,), (0.5,), (10,)) if study.quick else Scope()
    results = [
        (case, pd.concat(measure(study, case, scope), ignore_index=True))
        for case in study.require(list(etimf_data.cases(study.args)))
    ]
    etimf_page.write(study, results, SETUPS)
    return results


if __name__ == "__main__":
    main()
