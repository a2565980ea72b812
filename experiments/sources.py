"""The real data sets and splits that the experiments share.

`folder` holds one subfolder per data set, as published: ml-100k, ml-latest-small, ml-1m,
hetrec2011-movielens-2k, hetrec2011-lastfm-2k and book-crossing; and in `extra`, the actors and
directors of MovieLens 100K (ml-100k-people.csv: item, feature, kind) and HetRec's movie-actor
pairs (hetrec-movie-actors.tsv.gz: movieID, actorID). For the public benchmarks of lists it also
holds ml-1m/ordered.tsv.gz (user, item, position), amazon-beauty/events.tsv.gz (the same, and
timestamp) and titles.tsv, gowalla/train.tsv.gz and test.tsv.gz (user, item), and
online-retail/online-retail.csv.gz.
"""

import csv
import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from jaxemf import Dataset, datasets

BENCHMARKS = ("ml-100k", "ml-latest-small", "ml-1m", "book-crossing")
HETREC = "hetrec2011-movielens-2k"


def tenth(data: Dataset) -> tuple[Dataset, Dataset]:
    """The split behind the peers' figures: a seeded tenth of the rows, in file order."""
    test = np.random.RandomState(0).rand(len(data)) < 0.1
    return dataclasses.replace(data.take(~test), horizon="any"), data.take(test)


def benchmark(name: str, folder: Path) -> tuple[Dataset, Dataset]:
    """(train, test) of one of `BENCHMARKS`."""
    if name == "ml-100k":
        return datasets.load_split(name, folder / name)
    path = folder / name / "book_crossing.zip" if name == "book-crossing" else folder / name
    return tenth(datasets.load(name, path))


def ml_100k_with_people(folder: Path) -> tuple[Dataset, Dataset]:
    """The u1 split, with genres as tags, and actors and directors as features."""
    people = folder / "extra" / "ml-100k-people.csv"
    train, test = benchmark("ml-100k", folder)
    return train.with_side(features=people), test.with_side(features=people)


def hetrec_table(name: str, folder: Path) -> pd.DataFrame:
    """One of HetRec MovieLens's tables."""
    path = folder / HETREC / name
    return pd.read_csv(path, sep="\t", encoding="latin-1", quoting=csv.QUOTE_NONE, na_filter=False)


def ml_1m_with_hetrec(folder: Path) -> Dataset:
    """MovieLens 1M, with HetRec's tags and actors for the films that it rates.

    HetRec links some ids to the wrong film, so actors count only where the years agree.
    """
    data = datasets.load("ml-1m", folder / "ml-1m")
    rated = data.items[data.item_counts > 0]
    names = hetrec_table("tags.dat", folder).set_index("id")["value"]
    tags = hetrec_table("movie_tags.dat", folder).set_axis(["item", "tag", "count"], axis=1)
    tags = tags[tags["item"].isin(rated)].assign(tag=lambda table: table["tag"].map(names))

    years = pd.Series(data.titles, data.items).str.extract(r"\((\d{4})\)\s*$")[0].astype(float)
    theirs = hetrec_table("movies.dat", folder).set_index("id")["year"].reindex(rated)
    same = rated[(theirs - years[rated]).abs() <= 1]
    actors = pd.read_csv(
        folder / "extra" / "hetrec-movie-actors.tsv.gz",
        sep="\t",
        encoding="latin-1",
        quoting=csv.QUOTE_NONE,
        na_filter=False,
    ).set_axis(["item", "feature"], axis=1)
    actors = actors[actors["item"].isin(same)].assign(
        feature=lambda table: table["feature"].str.replace("_", " ").str.title(), kind="actor"
    )
    return data.with_side(tags=tags, features=actors)


def ordered_ml_1m(folder: Path) -> Dataset:
    """SASRec's file: each user's films in order, with no dates. The stars are left out."""
    events = pd.read_csv(folder / "ml-1m" / "ordered.tsv.gz", sep="\t")
    return Dataset.from_frames(events[["user", "item"]].assign(timestamp=events["position"]))


def beauty(folder: Path, shuffled: bool = False) -> Dataset:
    """Amazon Beauty in order, with titles. Within a day the file goes by product id."""
    events = pd.read_csv(folder / "amazon-beauty" / "events.tsv.gz", sep="\t")
    if shuffled:
        events = events.sample(frac=1, random_state=0).sort_values("timestamp", kind="stable")
        events["position"] = events.groupby("user").cumcount()
    events = events[["user", "item"]].assign(timestamp=events["position"])
    return Dataset.from_frames(events, items=folder / "amazon-beauty" / "titles.tsv")


def gowalla(folder: Path) -> tuple[Dataset, Dataset]:
    """LightGCN's fixed split."""
    parts = [pd.read_csv(folder / "gowalla" / f"{p}.tsv.gz", sep="\t") for p in ("train", "test")]
    data = Dataset.from_frames(pd.concat(parts))
    in_training = np.arange(len(data)) < len(parts[0])
    return data.take(in_training), data.take(~in_training)


def shop(folder: Path) -> Dataset:
    """Online Retail: known customers and positive quantities."""
    lines = pd.read_csv(folder / "online-retail" / "online-retail.csv.gz")
    return Dataset.from_frames(lines[lines["CustomerID"].notna() & (lines["Quantity"] > 0)])
