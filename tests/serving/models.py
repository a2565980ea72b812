"""Models with made-up factors, so that serving is tested apart from training."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from jaxemf import Dataset, Model, Params
from jaxemf.graphs import GraphSet
from jaxemf.serving.scorers.scorer import Factors
from jaxemf.serving.trained import Trained

ROOT = Path(__file__).parents[2]


def trained(scorer):
    return Trained(
        scorer,
        Params(
            np.ones((len(scorer.known_users), 3), np.float32),
            np.zeros((4, 3), np.float32),
            extras={"c": np.eye(2)},
        ),
        loss=None,
        loss_name="made_up",
        hyper={"beta": 0.1},
        settings={"solver": "none", "rank": 3},
        history=pd.DataFrame({"epoch": [1, 2], "loss": [2.0, np.nan], "stage": ["a", "b"]}),
    )


def made_up(data, seed=0, **changes):
    """Small whole numbers as factors: every sum is exact, and ties are common."""
    rng, (users, items) = np.random.default_rng(seed), data.shape
    shapes = (users, 3), (items, 3), users, items
    tables = (rng.integers(-2, 3, shape).astype(np.float32) for shape in shapes)
    scorer = Factors(*tables, data.user_counts > 0, data.item_counts > 0)
    part = trained(dataclasses.replace(scorer, **changes))
    return Model(data, part, part, GraphSet(data, {}))


def small(users=("ann", "bob", "cy"), items=(10, 20, 30, 40), **options):
    pairs = [(0, 0, 5), (0, 1, 4), (1, 0, 5), (1, 2, 4), (1, 3, 1), (2, 1, 2), (2, 2, 5)]
    frame = pd.DataFrame(
        [(users[user], items[item], rating) for user, item, rating in pairs],
        columns=["user", "item", "rating"],
        dtype=object,
    )
    return Dataset.from_frames(frame, **options)


def with_cold(data):
    """The data without the ratings of its first user and its first item."""
    return data.take((data.user_rows > 0) & (data.item_rows > 0))


def slow_list(model, user, n, allowed=None, bonus=0):
    """One user's item rows, by sorting everything."""
    scorer, data = model.ranker.scorer, model.data
    scores = scorer.items @ scorer.users[user] + scorer.item_offsets + bonus
    seen = set(data.item_rows[data.user_rows == user].tolist())
    pool = range(len(scores)) if allowed is None else allowed
    left = [item for item in pool if item not in seen and data.item_counts[item]]
    return sorted(left, key=lambda item: (-scores[item], item))[:n]
