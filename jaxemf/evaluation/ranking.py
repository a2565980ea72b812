"""The accuracy of lists. Every metric maps `Lists` to one value per user."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Lists(NamedTuple):
    """What is known of each user's list. The tables are [users, places]; padding is 0.

    Attributes:
        hits: whether the item at each place is relevant.
        gains: the gain of the item at each place.
        best_gains: the gains of the user's best possible list.
        relevant: how many relevant test items each user has, at least 1.
        n: the length that was asked for.
    """

    hits: np.ndarray
    gains: np.ndarray
    best_gains: np.ndarray
    relevant: np.ndarray
    n: int

    @property
    def places(self) -> np.ndarray:
        return np.arange(1, self.hits.shape[1] + 1)


def ndcg(lists: Lists) -> np.ndarray:
    """Σ gain / log2(place + 1), over the same sum for the best possible list."""
    discounts = 1 / np.log2(lists.places + 1)
    best = lists.best_gains @ discounts
    return lists.gains @ discounts / np.where(best > 0, best, 1)


def precision(lists: Lists) -> np.ndarray:
    """Hits / n. The empty places of a short list are misses."""
    return lists.hits.sum(1) / lists.n


def recall(lists: Lists) -> np.ndarray:
    """Hits / relevant items."""
    return lists.hits.sum(1) / lists.relevant


def average_precision(lists: Lists) -> np.ndarray:
    """The sum of the precision at each hit, over the relevant items: trec_eval's map_cut."""
    at_hits = lists.hits * lists.hits.cumsum(1) / lists.places
    return at_hits.sum(1) / lists.relevant


def hit_rate(lists: Lists) -> np.ndarray:
    """Whether the list has a hit."""
    return lists.hits.any(1)


RANKING: dict[str, Callable[[Lists], np.ndarray]] = {
    "ndcg": ndcg,
    "precision": precision,
    "recall": recall,
    "map": average_precision,
    "hit_rate": hit_rate,
}
