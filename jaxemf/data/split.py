"""Ways to hold ratings out, and the papers' count filters.

The parts of a split share one vocabulary and keep the ratings' order. A user's tags on a held-out
pair stay out of training. For a given seed, the order of the rows does not change the split.

`latest` and `by_time` cut the events and then merge each part, so a repeat may be in both. The
other splits ignore time, and keep all the events of a pair together.
"""

import dataclasses
import numbers
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf import limits
from jaxemf.data.dataset import Dataset
from jaxemf.data.events import pair_keys
from jaxemf.data.filters import filter_counts
from jaxemf.data.ids import rows_of
from jaxemf.data.timeline import Horizon
from jaxemf.errors import DataError, SettingError, check_count

__all__ = [
    "by_time",
    "cold_items",
    "filter_counts",
    "k_fold",
    "latest",
    "per_user",
    "pool",
    "random",
]

Parts = tuple[Dataset, Dataset]


def random(data: Dataset, test_fraction: float = 0.1, seed: int = 0) -> Parts:
    """Hold out a share of all the ratings. Returns (train, test), as every split does."""
    return _parts(data, _lots(data, seed) < _share(test_fraction, len(data)))


def per_user(data: Dataset, test_fraction: float = 0.1, seed: int = 0) -> Parts:
    """Hold out a share of each user's ratings, and leave everyone at least one to train on.

    A share that is not whole is rounded up or down by lot, so that light users are tested too.
    """
    _check_fraction("test_fraction", test_fraction)
    counts = data.user_counts
    lots = _lots(data, seed)
    # Rounding the running total keeps the overall share exact.
    order = _generator(seed).permutation(len(counts))
    divisible = counts * (counts > 1)
    totals = np.ceil(divisible[order].cumsum() * test_fraction - 1e-6)
    quota = np.empty_like(counts)
    quota[order] = np.diff(totals, prepend=0)
    return _parts(data, _first(data.user_rows, counts, lots, quota))


def latest(data: Dataset, n: int = 1, *, test_fraction: float | None = None) -> Parts:
    """Hold out each user's last `n` ratings, or else the last `test_fraction`, rounded up.

    Everyone keeps at least one rating to train on. Ratings with the same time go by lot. In a log,
    each repeat is one, and a return goes with the purchases of its time.
    """
    check_count("n", n)
    if test_fraction is not None:
        _check_fraction("test_fraction", test_fraction)

    def last(users: np.ndarray, times: np.ndarray, lots: np.ndarray) -> np.ndarray:
        counts = np.bincount(users, minlength=len(data.users))
        quota = n if test_fraction is None else np.ceil(counts * test_fraction - 1e-6)
        return _first(users, counts, _ranks(np.lexsort((lots, -times))), quota)

    events, times = data.events, _times(data)
    if data.log is None:
        return _parts(data, last(data.user_rows, times, _lots(data, 0)), horizon="next")
    # Lines for one pair at one time are one choice.
    chosen = (events.values > 0) | (data.feedback == "ratings")
    choices = pd.DataFrame({"user": events.users, "item": events.items, "time": times})[chosen]
    grouped = choices.groupby(["user", "item", "time"])
    users, _, when = (column.to_numpy() for _, column in grouped.size().index.to_frame().items())
    held, cuts = (
        last(users, when, _generator(0).permutation(len(users))),
        np.full(len(data.users), np.inf),
    )
    np.minimum.at(cuts, users[held], when[held])
    test = times > cuts[events.users]
    test[chosen] = held[grouped.ngroup()]
    return _event_parts(data, test, "next")


def by_time(data: Dataset, test_fraction: float = 0.1, *, at: Any = None) -> Parts:
    """Hold out the newest share of the events, or else all from the moment `at` on.

    `at` is a date (UTC unless it says otherwise) or seconds since 1970. Events with the same
    time stay together.
    """
    times = _times(data)
    if at is None:
        at = np.sort(times)[-_share(test_fraction, len(times))]
    elif not isinstance(at, numbers.Real):
        try:
            at = pd.Timestamp(at).timestamp()
        except (TypeError, ValueError):
            raise SettingError(f"at must be a date such as '2020-01-31', not {at!r}.") from None
    return _event_parts(data, times >= at, "now")


def k_fold(data: Dataset, folds: int = 5, seed: int = 0) -> list[Parts]:
    """A (train, test) pair per fold. Each rating is tested once, and each user's are spread."""
    if check_count("folds", folds, 2) > min(len(data), limits.MAX_GRID_CELLS):
        raise SettingError(f"{len(data):,} ratings cannot fill {folds:,} folds. Try 5 or 10.")
    needed = 32 * folds * (len(data.events.values) + len(data.taggings.tags))
    limits.require_memory(needed, f"Keeping {folds:,} training sets", "Use fewer folds.")
    fold = _ranks(np.argsort(pair_keys(data.user_rows, _lots(data, seed)))) % folds
    return [_parts(data, fold == number) for number in range(folds)]


def cold_items(
    data: Dataset, test_fraction: float = 0.1, seed: int = 0, *, items: Any = None
) -> Parts:
    """Hold out every rating of a share of the rated items, or else of the given raw `items`."""
    if items is None:
        rated = np.flatnonzero(data.item_counts)
        cold = _generator(seed).permutation(rated)[: _share(test_fraction, len(rated))]
    else:
        cold = rows_of(data.items, items, "item")
    return _parts(data, np.isin(data.item_rows, cold))


def pool(
    data: Dataset, fraction: float, test_fraction: float = 0.5, seed: int = 0, *, draw: int = 0
) -> Parts:
    """Hold out a test set, and train on a `fraction` of the pool that remains.

    `seed` fixes the test set, and `draw` picks one of many training sets from its pool. Within a
    draw, each fraction contains the smaller ones.
    """
    if fraction != 1:
        _check_fraction("fraction", fraction)
    lots, tested = _lots(data, seed), _share(test_fraction, len(data))
    trained = max(1, round(fraction * (len(data) - tested)))
    drawn = _generator(check_count("draw", draw, 0)).permutation(len(data) - tested) < trained
    return _parts(data, lots < tested, np.append(np.zeros(tested, bool), drawn)[lots])


def _parts(data: Dataset, test: np.ndarray, train: Any = None, horizon: Horizon = "any") -> Parts:
    return _checked(data, data.take(~test if train is None else train), data.take(test), horizon)


def _event_parts(data: Dataset, test: np.ndarray, horizon: Horizon) -> Parts:
    return _checked(data, data.take_events(~test), data.take_events(test), horizon)


def _checked(data: Dataset, train: Dataset, test: Dataset, horizon: Horizon) -> Parts:
    if not (len(train) and len(test)):
        raise DataError(
            f"this split of {len(data):,} ratings leaves none to "
            f"{'test' if len(train) else 'train'} on. Use more ratings or another split."
        )
    return dataclasses.replace(train, horizon=horizon), test


def _first(users: np.ndarray, counts: np.ndarray, ranks: np.ndarray, quota: Any) -> np.ndarray:
    """A mask of each user's `quota` of rows with the lowest ranks, but never all `counts`."""
    keys = pair_keys(users, ranks)
    first_kept = np.cumsum(counts) - counts + np.minimum(quota, counts - 1).astype(int)
    return keys < np.sort(keys)[first_kept][users]


def _lots(data: Dataset, seed: int) -> np.ndarray:
    """A random rank for each rating, which follows its pair and not its position."""
    positions = np.arange(len(data), dtype=np.int32)
    by_pair = sp.csr_array((positions, (data.user_rows, data.item_rows)), data.shape).data
    lots = np.empty_like(positions)
    lots[by_pair] = _generator(seed).permutation(positions)
    return lots


def _ranks(order: np.ndarray) -> np.ndarray:
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return ranks


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(check_count("seed", seed, 0))


def _times(data: Dataset) -> np.ndarray:
    if data.events.timestamps is None:
        raise DataError(
            "these ratings have no times. Give them a timestamp column, or use split.per_user."
        )
    return data.events.timestamps


def _check_fraction(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise SettingError(f"{name} must be between 0 and 1, such as 0.1, not {value!r}.")


def _share(test_fraction: float, total: int) -> int:
    _check_fraction("test_fraction", test_fraction)
    return max(1, round(test_fraction * total))
