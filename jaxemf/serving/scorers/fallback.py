"""Answers for users and items that training could not place: plain facts about the ratings."""

import numpy as np

from jaxemf.data.dataset import Dataset
from jaxemf.serving.scorers.scorer import Factors

_DAMPING = 5.0  # a row's mean counts as if it had this many more ratings, all of them average


def damped_means(data: Dataset) -> Factors:
    """The mean rating plus damped user and item offsets. Row -1 stands for an unknown id."""
    users, items = data.shape[0] + 1, data.shape[1] + 1
    mean = data.ratings.mean(dtype=np.float64)
    rest = data.ratings - mean

    def offsets(rows: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        return np.bincount(rows, values, size) / (np.bincount(rows, minlength=size) + _DAMPING)

    of_items = offsets(data.item_rows, rest, items)
    of_users = offsets(data.user_rows, rest - of_items[data.item_rows], users)
    factors = np.zeros((users, 0), np.float32), np.zeros((items, 0), np.float32)
    known = np.ones(users, bool), np.ones(items, bool)
    return Factors(
        *factors, (of_users + mean).astype(np.float32), of_items.astype(np.float32), *known
    )


def popularity(data: Dataset) -> np.ndarray:
    """The share of users who liked each item."""
    return (data.census.likes / data.census.people).astype(np.float32)
