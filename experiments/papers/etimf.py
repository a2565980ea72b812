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
from experiments.papers.study import (
    Case,
    Row,
    Study,
    attempt,
    options,
    scored,
    shuffled,
    side_by_side,
)
from jaxemf import Dataset, baselines, graphs, losses, split

RIDGES, BETAS = (0.01, 0.1, 0.3, 1, 3, 10), (0.001, 0.01, 0.1, 1, 10, 100)
_RIDGES = [{"lam1": ridge, "lam2": ridge} for ridge in RIDGES]
# A small and a large ridge each have a best beta of their own, so the search begins at both.
_LINKED: Any = ({}, [{"lam1": r, "lam2": r, "beta": b} for r in (0.01, 1) for b in BETAS], _RIDGES)
# For each model: the weights to start from, and then lists of changes, searched in turn.
SEARCHES: dict[str, tuple[Any, ...]] = {
    "MF, tuned": ({"beta": 0}, _RIDGES),
    "TagiCoFi, tuned": _LINKED,
    "ETIMF, tuned": _LINKED,
    "MF with biases": (
        {},
        [{"beta": beta} for beta in (0.1, 0.2, 0.3, 0.5, 1)],
        [{"bias_ridge": ridge} for ridge in (3, 10, 30)],
    ),
}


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
            return attempt(
                losses.tag_transfer, part, graphs={"tag_transition": {"max_tags": None}}, **settings
            )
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

        def error(name: str, hyper: Row) -> float:
            return mae(self.tags.train(name, part, hyper, self.rank), held)

        for name, (best, *rounds) in SEARCHES.items():
            for changes in rounds:
                cells = [best | change for change in changes[:: 2 if quick else 1]]
                best = cells[np.argmin(side_by_side(partial(error, name), cells))]
            yield {"part": "tuning", "model": name, "size": size, "chosen": best}

    def compare(self, size: float, seed: int) -> Iterator[Row]:
        """Tables 5 and 6."""
        part, row = self.draw(size, seed), {"part": "table", "size": size}
        control = Tags(shuffled(self.data, seed), self.tags.kept)
        weights = self.printed | self.tuned[size]
        weights["ETIMF, shuffled"] = weights["ETIMF, tuned"]

        def score(name: str, rank: int) -> Row:
            tags = control if "shuffled" in name else self.tags
            model = tags.train(name, part, weights[name], rank, seed=seed)
            return row | {"model": name, "rank": rank} | self._scores(model, size, rank)

        ranks = dict.fromkeys(("MF", "TagiCoFi", "ETIMF"), self.scope.ranks)
        runs = [(name, rank) for name in weights for rank in ranks.get(name, [self.rank])]
        yield from side_by_side(lambda run: score(*run), runs)
        for name, make in (("Biases only", baselines.biases), ("Popularity", baselines.popular)):
            found = self._scores(make(part), size, self.rank)
            yield row | {"model": name, "rank": self.rank} | found

    def clock(self, size: float) -> Iterator[Row]:
        """Table 7: one training, with its graph built and its program compiled."""
        part = self.draw(size, 0)
        for name, hyper in self.printed.items():
            self.tags.train(name, part, hyper, self.rank, epochs=1)
            began = time.process_time()
            self.tags.train(name, part, hyper, self.rank)
            seconds = time.process_time() - began
            yield {"part": "clock", "model": name, "size": size, "seconds": seconds}

    def fit(self, size: float, seed: int) -> Iterator[Row]:
        """`fit` chooses its own K, and is listed under the largest."""
        model = jaxemf.fit(self.draw(size, seed), seed=seed, progress=False)
        row = {"part": "table", "model": "fit", "size": size, "rank": self.rank}
        yield row | self._scores(model, size, self.rank)

    def _scores(self, model: jaxemf.Model, size: float, rank: int) -> Row:
        lists = (size, rank) == (self.smallest, self.rank)
        metrics = ["mae"] * bool(model.rater) + ["ndcg"] * lists
        return scored(model, self.test, metrics=metrics) if metrics else {}

    def curves(self, seed: int) -> list[Row]:
        """Figures 3 and 4, and Tables 8 and 9."""
        part, runs = self.draw(self.smallest, seed), []

        def score(row: Row, tags: Tags, name: str, hyper: Row, rank: int) -> Row:
            model = tags.train(name, part, hyper, rank, seed=seed)
            return row | {"model": name, "rank": rank} | scored(model, self.test, metrics="mae")

        for beta in self.setup.curve:
            row = {"part": "beta", "beta": beta}
            runs.append((row, self.tags, "ETIMF", ridged(0.1, beta=beta), 10))
        for name, rank in itertools.product(("TagiCoFi", "ETIMF"), self.scope.curve_ranks):
            if rank not in self.scope.ranks:  # `compare` has the others
                runs.append(({"part": "rank"}, self.tags, name, self.printed[name], rank))
        for share in self.scope.shares:
            row, tags = {"part": "sparse", "share": share}, self.tags.thinned(share, seed)
            runs += [(row, tags, *model, self.rank) for model in self._later().items()]
        return side_by_side(lambda run: score(*run), runs)

    def cold(self, count: int, seed: int) -> Iterator[Row]:
        """Tables 10 and 11."""
        rng, items = np.random.default_rng(seed), len(self.data.items)
        cold = rng.permutation(items)[:count]
        # Every run trains on the expected number of rows: a new number is a new compilation.
        size = round(self.smallest * len(self.pool) * (1 - count / items))
        warm = np.flatnonzero(~np.isin(self.pool.item_rows, cold))
        part = self.pool.take(np.sort(rng.permutation(warm)[:size]))
        tests = {"cold": self.test.take(np.isin(self.test.item_rows, cold)), "all": self.test}
        weights = self._later()
        models = side_by_side(
            lambda name: self.tags.train(name, part, weights[name], self.rank, seed=seed), weights
        )
        named = dict(zip(weights, models, strict=True)) | {"Biases only": baselines.biases(part)}
        for name, model in named.items():
            row = {"part": "cold", "model": name, "count": count}
            yield from (
                row | {"items": key} | scored(model, t, metrics="mae") for key, t in tests.items()
            )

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
        yield study.piece(case, f"clock-{size}-tmt{tmt}", work.clock, size)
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
