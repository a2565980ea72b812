"""Reproduce Seton et al. (2023): TA-EMF, PrefTag and RelTag. Writes tags.md and its figures."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxemf
from experiments import sources
from experiments.papers import pull, tags_page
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
from jaxemf import Dataset, baselines, datasets, graphs, losses, split

FILTERS: Row = {"user_ratings": 50, "user_tags": 10, "item_ratings": 50, "item_tags": 10}
HELD_OUT = 0.1
THETAS = (0, 0.1, 0.2, 0.3, 0.4, 0.5)
BETAS, LAMS, LINKS = (0.02, 0.04, 0.06, 0.1, 0.16), (0.005, 0.02, 0.08), (1e-6, 1e-5, 1e-4, 1e-3)
TAG_GRAPHS = ("tag_explainability", "user_tag_similarity", "item_tag_similarity")


class Entry(NamedTuple):
    """A model: it starts from its `parent`'s settings, and tunes `grid`."""

    loss: jaxemf.Objective
    style: str
    parent: str | None
    grid: dict[str, tuple[float, ...]]
    biases: bool = False


MODELS = {
    "MF": Entry(losses.mf, "ours", None, {"beta": BETAS}),
    "EMF-user": Entry(losses.emf_user, "ours", "MF", {"lam": LAMS}),
    "EMF-item": Entry(losses.emf_item, "ours", "MF", {"lam": LAMS}),
    "TA-EMF, printed": Entry(losses.ta_emf, "printed", "MF", {"gamma": (1e-4, 1e-3, 0.01)}),
    "PrefTag, printed": Entry(losses.pref_tag, "printed", "EMF-item", {"gamma": LINKS[:3]}),
    "RelTag, printed": Entry(losses.rel_tag, "printed", "EMF-user", {"gamma": LINKS[:3]}),
    "TA-EMF": Entry(losses.ta_emf, "ours", "MF", {"gamma": (0.01, 0.1, 1)}),
    "PrefTag": Entry(losses.pref_tag, "ours", "EMF-item", {"gamma": LINKS[1:]}),
    "RelTag": Entry(losses.rel_tag, "ours", "EMF-user", {"gamma": LINKS[1:]}),
    "MF with biases": Entry(
        losses.mf, "ours", None, {"beta": BETAS[:4], "bias_ridge": (3, 10, 30)}, True
    ),
    # With no grid a model is a variant of its parent, run at the largest K only.
    "RelTag (5 tags), printed": Entry(losses.rel_tag, "printed, 5", "RelTag, printed", {}),
    "RelTag (5 tags)": Entry(losses.rel_tag, "ours, 5", "RelTag", {}),
    "TA-EMF, shuffled": Entry(losses.ta_emf, "shuffled", "TA-EMF", {}),
    "PrefTag, shuffled": Entry(losses.pref_tag, "shuffled", "PrefTag", {}),
    "RelTag, shuffled": Entry(losses.rel_tag, "shuffled", "RelTag", {}),
}


def cases(args: Any) -> Iterator[Case]:
    """The data sets that the options ask for, filtered as in the paper."""
    if args.quick:
        data = datasets.generate(users=100, items=80, ratings=2400)
        yield Case("generated", "Generated data", "A made-up catalog.", data)
    if args.hetrec:
        data = datasets.load("hetrec-movielens", None if args.hetrec is True else args.hetrec)
        about = "HetRec 2011 MovieLens (Cantador, Brusilovsky and Kuflik 2011; GroupLens)."
        yield Case("hetrec", "HetRec MovieLens", about, split.filter_counts(data, **FILTERS))
    if args.data:
        data = sources.ml_1m_with_hetrec(args.data)
        data = split.filter_counts(data, **{k: FILTERS[k] for k in FILTERS if k != "user_tags"})
        about = (
            "MovieLens 1M (Harper and Konstan 2015) with the tag counts of HetRec 2011 (Cantador, "
            "Brusilovsky and Kuflik 2011), cut to 264 random users, the paper's number. These tags "
            "name no user, so the filter on users' tags is left out, a user's tags are those of "
            'the films that they liked, and even "printed" takes tag relevance over raters.'
        )
        label = "Stand-in: MovieLens 1M with HetRec's tags"
        yield Case("ml-1m", label, about, sample(data, data.user_rows, 264))

        plays = datasets.load("hetrec-lastfm", args.data / "hetrec2011-lastfm-2k")
        frame = plays.to_frame()
        frame["rating"] = np.ceil(5 * frame.pop("count").groupby(frame["user"]).rank(pct=True))
        side: Row = {"tags": plays.tags_frame(), "items": plays.titles_frame(), "noun": "artist"}
        data = split.filter_counts(
            Dataset.from_frames(frame, scale=(1, 5), list_separator="", **side), **FILTERS
        )
        about = (
            "HetRec 2011 Last.fm (Cantador, Brusilovsky and Kuflik 2011; Last.fm), whose tags "
            "name their users. A rating from 1 to 5 is the fifth of the user's own play counts "
            "that an artist falls in."
        )
        yield Case("lastfm", "Stand-in: Last.fm", about, data)


class Matrices:
    """A training set's graphs in each style. Dense, they keep one shape and so one program."""

    def __init__(self, train: Dataset, seed: int) -> None:
        printed = dict(graphs.AS_PRINTED)
        if not (train.taggings.users >= 0).any():
            del printed["tag_relevance"]
        ours, five = graphs.GraphSet(train), {"item_tag_similarity": {"common_tags": 5}}
        self.sets = {
            "ours": ours,
            "ours, 5": ours.with_choices(five),
            "printed": ours.with_choices(printed),
            "printed, 5": ours.with_choices(printed).with_choices(five),
            "shuffled": graphs.GraphSet(shuffled(train, seed)),
        }
        self.built: dict[tuple[str, str], np.ndarray] = {}

    def get(self, style: str, name: str) -> np.ndarray:
        if (style, name) not in self.built:
            self.built[style, name] = self.sets[style].get(name).dense()
        return self.built[style, name]

    def of(self, entry: Entry) -> dict[str, Any]:
        """The keywords that train this entry."""
        chosen = {name: self.get(entry.style, name) for name in entry.loss.builders}
        return {"graphs": chosen, "biases": entry.biases}

    def yardsticks(self) -> dict[str, np.ndarray]:
        """The graphs that MEP and MER are measured against."""
        names = "user_neighbors", "item_neighbors", "tag_explainability"
        found = {name: self.get("ours", name) for name in names}
        printed = self.get("printed", "tag_explainability")
        return found | {"printed": printed / (printed.max() or 1)}


def tune(train: Dataset, seed: int, folds: int, quick: bool) -> dict[str, Row]:
    """Each model's weights, by RMSE at K = 10 on the first `folds` of five folds."""
    parts = [(*part, Matrices(part[0], seed)) for part in split.k_fold(train, 5, seed)[:folds]]
    chosen: dict[Any, Row] = {None: {}}
    for name, entry in MODELS.items():
        chosen[name] = chosen[entry.parent] | {key: grid[1] for key, grid in entry.grid.items()}
        if entry.grid and (name == "MF" or not quick):
            settings: Row = {"hyper": chosen[entry.parent], "rank": 10, "progress": False}
            tables = [
                jaxemf.sweep(
                    entry.loss, part, entry.grid, validation=held, **settings, **built.of(entry)
                ).table
                for part, held, built in parts
            ]
            best = pd.concat(tables).groupby(list(entry.grid), as_index=False)["rmse"].mean()
            chosen[name] |= best.loc[best["rmse"].idxmin(), list(entry.grid)].to_dict()
    return chosen


def scores(
    name: str, model: Any, test: Dataset, rank: int, built: Matrices | None
) -> Iterator[Row]:
    """Tables 1 and 2; and, given graphs, the lists of unseen items too."""
    row: Row = {"model": name, "rank": rank}
    if model is None:
        yield row | {"part": "table", "diverged": True}
        return
    metrics = ["rmse", "ndcg"] if model.rater else ["ndcg"]
    own: Row = {"candidates": "test", "gain": "linear", "scale": "unit"}
    yield row | {"part": "table", **scored(model, test, metrics=metrics, **own)}
    if built:
        yield row | {"part": "lists", **scored(model, test, metrics=["ndcg", "coverage"])}
        for graph, matrix in built.yardsticks().items():
            for point in curve(model, test, THETAS, matrix):
                yield row | {"part": "curve", "graph": graph, **point}


def examples(name: str, model: jaxemf.Model) -> Iterator[Row]:
    """Tables 3 to 5, for the user with the median number of ratings."""
    data = model.data
    user = data.users[np.argsort(data.user_counts, kind="stable")[len(data.users) // 2]]
    rated = data.to_frame().merge(data.titles_frame(), on="item")
    favorites = rated[rated["user"] == user].nlargest(3, "rating")["title"].tolist()
    for why in model.recommend(user, n=3, explain="structured")["explanation"]:
        evidence = why.neighbors if name == "RelTag" else why.influence
        tags = ", ".join(label.name for label in why.tags.labels) if why.tags else ""
        texts = [why.title, evidence.text if evidence else "", tags]
        yield {"part": "example", "model": name, "texts": texts, "favorites": favorites}


def run(study: Study, data: Dataset, ranks: tuple[int, ...], seed: int) -> Iterator[Row]:
    """One repetition: split, tune, train and score."""
    train, test = split.per_user(data, HELD_OUT, seed)
    chosen, built = tune(train, seed, study.args.folds, study.quick), Matrices(train, seed)
    for name, entry in MODELS.items():
        if entry.grid:
            yield {"part": "tuning", "model": name, "chosen": chosen[name]}
        for rank in ranks if entry.grid else ranks[-1:]:
            settings: Row = {"rank": rank, "hyper": chosen[name], "seed": seed, **built.of(entry)}
            model = attempt(entry.loss, train, **settings)
            yield from scores(name, model, test, rank, built if rank == ranks[-1] else None)
        if model and seed == 0 and name in ("RelTag", "PrefTag"):
            yield from examples(name, model)
    yield from scores("Popularity", baselines.popular(train), test, ranks[-1], built)
    yield from scores("Random", baselines.random(train, seed), test, ranks[-1], built)


def run_fit(data: Dataset, rank: int, seed: int) -> Iterator[Row]:
    """`fit` on one repetition's split. It chooses its own K, and is listed under `rank`."""
    train, test = split.per_user(data, HELD_OUT, seed)
    model = jaxemf.fit(train, seed=seed, progress=False)
    return scores("fit", model, test, rank, Matrices(train, seed))


def fullness(data: Dataset) -> Iterator[Row]:
    """The share of each tag graph's cells that are not zero, in the first repetition."""
    built = Matrices(split.per_user(data, HELD_OUT, 0)[0], 0)
    for graph, style in itertools.product(TAG_GRAPHS, ("printed", "ours")):
        share = np.mean(built.get(style, graph) != 0)
        yield {"part": "cells", "graph": graph, "style": style, "share": share}


def run_pull(data: Dataset, seed: int) -> Iterator[Row]:
    return pull.measure(*split.per_user(data, HELD_OUT, seed), seed)


def main(argv: list[str] | None = None) -> list[tuple[Case, pd.DataFrame]]:
    """Run what the options ask for, write the page, and return the rows behind it."""
    parser = options(__doc__)
    own = "the paper's data: a folder or zip; with no path, a download"
    parser.add_argument("--hetrec", nargs="?", const=True, type=Path, help=own)
    folds = "how many of the five folds each run tunes on"
    parser.add_argument("--folds", type=int, choices=range(1, 6), default=1, help=folds)
    study = Study("tags", parser, argv)
    ranks, results = (10,) if study.quick else (5, 10, 20, 50), []
    for case in study.require(list(cases(study.args))):
        parts = [
            study.repeat(case, f"folds{study.args.folds}", partial(run, study, case.data, ranks)),
            study.piece(case, "cells", fullness, case.data),
            study.repeat(case, "pull", partial(run_pull, case.data)),
            study.repeat(case, "fit", partial(run_fit, case.data, ranks[-1]), study.fit_runs),
        ]
        rows = pd.concat(parts, ignore_index=True)
        results.append((case, rows.assign(test_fraction=HELD_OUT)))
    tags_page.write(study, results, ranks)
    return results


if __name__ == "__main__":
    main()
