"""The data sets of the ETIMF paper and their stand-ins, filtered as in its Section 3.1."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from experiments.papers.study import Case, sample
from jaxemf import Dataset, datasets, split

MOVIELENS = "(Harper and Konstan 2015)"
BOOKS = "Book-Crossing (Ziegler, McNee, Konstan and Lausen 2005)"


def cases(args: Any) -> Iterator[Case]:
    """The data sets that the options ask for. A key begins with "ml" or "bx", as its tables do."""
    if args.quick:
        data = datasets.generate(users=100, items=80, ratings=4000)
        yield Case("ml-generated", "Generated data", "A made-up catalog.", films(data))
    if args.ml_20m:
        data = datasets.load("ml-20m", None if args.ml_20m is True else args.ml_20m)
        yield Case("ml-20m", "MovieLens 20M", f"MovieLens 20M {MOVIELENS}.", films(data))
    if args.book_crossing:
        data = books(datasets.load("book-crossing", args.book_crossing), 20)
        yield Case("bx", "Book-Crossing", f"{BOOKS}, without its zeros for unrated.", data)
    if args.data:
        file, names = args.data / "extra" / "ml-10m-tags.dat.gz", ["user", "item", "tag", "time"]
        tags = pd.read_csv(file, sep="::", engine="python", names=names, dtype={"tag": str})
        tags["tag"] = tags["tag"].str.strip().str.lower()
        about = (
            f"MovieLens 1M with the tags of MovieLens 10M {MOVIELENS}. Its raters are not the "
            "taggers, so the filter on users drops taggers' tags and keeps every rater."
        )
        data = films(datasets.load("ml-1m", args.data / "ml-1m"), tags)
        yield Case("ml-1m", "Stand-in: MovieLens 1M with the 10M tags", about, data)


def films(data: Dataset, others_tags: pd.DataFrame | None = None) -> Dataset:
    """Usual films, distinct tags and distinct users; then 999 of the films, by lot."""
    tags = data.tags_frame() if others_tags is None else others_tags
    tags = tags[tags["item"].isin(data.items[data.item_counts >= 20])]
    spread = tags.groupby("tag")[["user", "item"]].transform("nunique")
    tags = tags[spread.min(axis=1) >= 5]
    tags = tags[tags.groupby("user")["tag"].transform("nunique") >= 3]
    if others_tags is None:
        data = data.take(data.users.isin(tags["user"])[data.user_rows])
    data = _tagged(data, tags)
    return sample(data, data.item_rows, 999)


def books(data: Dataset, ratings: int) -> Dataset:
    """Usual books, tagged with authors of 3 and publishers of 15 of them; at most 10,000."""
    makers = split.filter_counts(data, item_ratings=ratings).features_frame()
    made = makers.groupby(["kind", "feature"])["item"].transform("size")
    makers = makers[made >= makers["kind"].map({"author": 3, "publisher": 15})]
    data = _tagged(data, makers.rename(columns={"feature": "tag"}))
    return sample(data, data.item_rows, 10_000)


def _tagged(data: Dataset, tags: pd.DataFrame) -> Dataset:
    """The ratings of tagged items. Tags lose their users: the paper treats them as content."""
    ratings = data.take(data.items.isin(tags["item"])[data.item_rows]).to_frame()
    tags = tags[tags["item"].isin(ratings["item"])].filter(["item", "tag", "count"])
    return Dataset.from_frames(ratings, tags, scale=data.scale)
