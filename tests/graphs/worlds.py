"""Small random data, both as a Dataset and as the dense arrays that the reference takes."""

import dataclasses
import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset, Taggings

KINDS = ["actor"] * 6 + ["director"] * 3
VALUES = {
    "stars": [0, 1, 2, 3, 4, 5],
    "binary": [1],
    "signed": [-2, -0.5, 0, 1.5, 2],
    "counts": [1, 3, 7, 40, 1234, 352698],
}


def dataset(ratings, counts=None, features=None, taggings=None, **fields):
    """A Dataset with exactly these rows and columns, the empty ones included."""
    users, items = np.nonzero(~np.isnan(ratings))
    counts = np.zeros((ratings.shape[1], 0)) if counts is None else counts
    features = np.zeros((ratings.shape[1], 0)) if features is None else features
    if taggings:
        taggers, tagged, tags = np.array(sorted(taggings), np.int32).T
        applied = Taggings(tagged, tags, taggers, np.ones(len(tags), np.float32))
    else:
        tagged, tags = np.nonzero(counts)
        applied = Taggings(tagged, tags, np.full(len(tags), -1), counts[tagged, tags].astype("f"))
    return dataclasses.replace(
        Dataset.from_frames(pd.DataFrame({"user": [0, 1], "item": [0, 1], "rating": [1, 5]})),
        users=pd.RangeIndex(ratings.shape[0]),
        items=pd.RangeIndex(ratings.shape[1]),
        user_rows=users.astype(np.int32),
        item_rows=items.astype(np.int32),
        ratings=ratings[users, items].astype(np.float32),
        tags=pd.RangeIndex(counts.shape[1]),
        taggings=applied,
        features=pd.RangeIndex(features.shape[1]),
        feature_kinds=pd.Index(KINDS[: features.shape[1]]),
        item_features=sp.csr_array(features, dtype=np.float32),
        **fields,
    )


@functools.cache
def world(kind="stars", taggers=False, seed=0):
    random = np.random.default_rng(seed)
    ratings = random.choice(VALUES[kind], (40, 30)).astype(float)
    ratings[random.random(ratings.shape) > 0.4] = np.nan
    ratings[:5] = np.nan  # user 0 has no ratings, and users 1 to 4 have one each
    ratings[1:5, 3] = random.choice(VALUES[kind], 4)
    ratings[[9, 20]] = ratings[7]  # ties
    ratings[:, 8] = ratings[:, 6]
    ratings[:, 0] = np.nan  # a cold item

    counts = random.integers(1, 9, (30, 20)) * (random.random((30, 20)) < 0.3).astype(float)
    counts[:, 5] += 1
    counts[[1, 12]] = counts[:, [0, 7]] = 0  # untagged items and unused tags
    taggings = None
    if taggers:
        cells = list(zip(*counts.nonzero(), strict=True))
        taggings = {(u, i, t) for i, t in cells for u in range(30) if random.random() < 0.4}
        counts = np.zeros_like(counts)
        for _, item, tag in taggings:
            counts[item, tag] += 1
    features = (random.random((30, len(KINDS))) < 0.25).astype(float)
    feedback = "counts" if kind == "counts" else "ratings"
    data = dataset(ratings, counts, features, taggings, feedback=feedback)
    return SimpleNamespace(
        data=data, ratings=ratings, counts=counts, features=features, taggings=taggings
    )
