"""The inputs of the benchmark, by name. Each is built once and kept for the measuring processes."""

import dataclasses
import functools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from experiments import sources
from jaxemf import Dataset, datasets


def _generated(users, items, ratings):
    return sources.tenth(datasets.generate(users=users, items=items, ratings=ratings, seed=7))


def _awkward(size):
    """One user has rated a third of the catalog, and one tag is on every item."""
    data = datasets.generate(users=size * 3 // 10, items=size * 3 // 10, ratings=size, seed=7)
    third = data.items[::3]
    stars = np.random.default_rng(0).integers(1, 6, len(third))
    heavy = pd.DataFrame({"user": data.users[0], "item": third, "rating": stars})
    ratings = pd.concat([data.to_frame()[["user", "item", "rating"]], heavy])
    tags = data.tags_frame()[["item", "tag"]]
    tags = pd.concat([tags, pd.DataFrame({"item": data.items, "tag": "film"})])
    ratings = ratings.drop_duplicates(["user", "item"])
    return sources.tenth(Dataset.from_frames(ratings, tags, data.features_frame()))


BUILDERS = {
    "100K": sources.ml_100k_with_people,
    "1M": lambda folder: sources.tenth(sources.ml_1m_with_hetrec(folder)),
    "10M": lambda _: _generated(70_000, 10_000, 10_000_000),
    "sparse 100K": lambda _: _generated(30_000, 30_000, 100_000),
    "sparse 1M": lambda _: _generated(300_000, 300_000, 1_000_000),
    "awkward 100K": lambda _: _awkward(100_000),
    "awkward 1M": lambda _: _awkward(1_000_000),
    "ml-1m": functools.partial(sources.benchmark, "ml-1m"),
    "gowalla": sources.gowalla,
    "tiny": lambda _: _generated(150, 120, 6000),
}


def fresh(data):
    """The same data with nothing cached, so that a warm call still lays them out."""
    return dataclasses.replace(data)


class Input:
    """One input's files in the benchmark's own scratch folder."""

    def __init__(self, name, scratch):
        self.name, self.folder = name, Path(scratch) / name.replace(" ", "-")

    def build(self, data_folder):
        if not (self.folder / "parts").exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            parts = BUILDERS[self.name](data_folder)
            for label, part in zip(("train", "test"), parts, strict=True):
                frame = part.to_frame().filter(["user", "item", "rating", "count"])
                frame.to_csv(self.folder / f"{label}.csv", index=False)
            parts[1].to_frame()[::30].to_csv(self.folder / "today.csv", index=False)
            (self.folder / "parts").write_bytes(pickle.dumps([fresh(part) for part in parts]))

    @functools.cached_property
    def parts(self):
        return pickle.loads((self.folder / "parts").read_bytes())

    @property
    def train(self):
        return fresh(self.parts[0])

    @property
    def test(self):
        return self.parts[1]
