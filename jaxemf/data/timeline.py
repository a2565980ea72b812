"""What the times of a log say: its visits, whether their order means anything, and what is next."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf.data.contents import Contents
from jaxemf.data.events import Events, pair_keys

Horizon = Literal["any", "next", "now"]
HORIZONS: tuple[Horizon, ...] = ("now", "next", "any")
_MOST = 0.9
_ENOUGH = 2**20  # ratings to look for order in


class Visits(NamedTuple):
    """Each user's choices at one time, in the order of users and then of times.

    Attributes:
        items: visits × items, 1 for a choice.
    """

    items: sp.csr_array
    users: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, events: Events, items: int, counts: bool) -> Visits:
        """Without times, each user makes one visit. Among `counts`, a return is no choice."""
        events = events.where(events.values > 0) if counts else events
        times = np.zeros(len(events.users)) if events.timestamps is None else events.timestamps
        order = np.lexsort((times, events.users))
        users, times = events.users[order], times[order]
        is_new = (np.diff(users, prepend=-1) != 0) | (np.diff(times, prepend=np.nan) != 0)
        entries = np.ones(len(order), np.float32), (np.cumsum(is_new) - 1, events.items[order])
        return cls(
            sp.csr_array(entries, (is_new.sum(), items)).sign(), users[is_new], times[is_new]
        )

    @property
    def last(self) -> np.ndarray:
        """For each visit, its user's last one."""
        return np.searchsorted(self.users, self.users, "right") - 1

    @property
    def has_calendar(self) -> bool:
        """Whether all users share one clock. Under positions, everyone starts at the same time."""
        firsts = self.times[np.diff(self.users, prepend=-1) != 0]
        return bool(np.mean(firsts <= np.quantile(firsts, 0.1) + 1) < 0.5)


def visits(data: Contents) -> Visits:
    """The visits of a data set."""
    return Visits.of(data.events, len(data.items), data.feedback == "counts")


def has_order(data: Contents) -> bool:
    """Whether items have times of their own, or follow one another more often than by chance.

    The times of a bulk import are all one, or follow the ids, and say nothing.
    """
    if data.timestamps is None:
        return False
    random, ranks = np.random.default_rng(0), _ranks_of_ids(data)
    timed = sp.csr_array((data.timestamps, (data.user_rows, data.item_rows)), data.shape)
    timed = timed[:: len(data) // _ENOUGH + 1].tocoo()  # the rows' own order does not change this
    pairs, times = timed.coords, timed.data
    counts = np.bincount(pairs[1])
    lots, within = random.random(len(times)), np.diff(pairs[0]) == 0

    def coincidences(order: np.ndarray) -> float:
        items = pairs[1][order]
        counts = np.unique(pair_keys(items[:-1], items[1:])[within], return_counts=True)[1]
        return (counts * (counts - 1)).sum() / 2

    order = np.lexsort((lots, times, pairs[0]))
    later = within & (np.diff(times[order]) > 0)
    if not later.any() or abs(np.sign(np.diff(ranks[pairs[1][order]]))[later].mean()) > _MOST:
        return False
    # By chance, each rated item's mean time explains as much of their variance as any one time.
    spread, rated = times - times.mean(), counts[counts > 0]
    sums = np.bincount(pairs[1], spread)[counts > 0]
    if np.mean(sums**2 / rated) > spread.var() * (1.1 + 7 / np.sqrt(len(rated))):
        return True
    by_chance = coincidences(np.lexsort((lots, pairs[0])))
    return bool(coincidences(order) > 1.05 * by_chance + 5 * np.sqrt(by_chance + 1))


def horizon_of(data: Contents, users: np.ndarray, times: np.ndarray | None) -> Horizon | None:
    """When test rows lie: after all of `data`, after their own user's rows, or among those."""
    if times is None or data.timestamps is None:
        return None
    lasts = np.full(max(len(data.users), users.max() + 1), -np.inf)
    np.maximum.at(lasts, data.user_rows, data.timestamps)
    if np.mean(times >= lasts.max()) > _MOST:
        return "now"
    return "next" if np.mean(times >= lasts[users]) > _MOST else "any"


def _ranks_of_ids(data: Contents) -> np.ndarray:
    ids = data.items.astype(str) if data.items.dtype == object else data.items
    return np.argsort(ids.argsort())
