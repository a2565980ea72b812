"""Test rows, lined up with a model's training data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.data.events import pair_keys
from jaxemf.data.ids import locate
from jaxemf.data.timeline import Horizon, horizon_of
from jaxemf.errors import DataError


class HeldOut(NamedTuple):
    """One entry per test pair. Ids that the model lacks get rows past its last, to stay apart.

    Attributes:
        ratings: None if the test rows are bare pairs.
        positions: users × items, each pair's position counted from 1.
        repeats: how many pairs were left out, as later repeats of training pairs.
        horizon: where the pairs lie in time, if that is known.
    """

    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None
    positions: sp.csr_array
    repeats: int = 0
    horizon: Horizon | None = None
    times: np.ndarray | None = None


def held_out(data: Dataset, test: Any, repeat: bool = False) -> HeldOut:
    """Read a Dataset, frame or path. Refuses rows of which `data` knows something already.

    Later repeats of training pairs are kept only under `repeat`.
    """
    if isinstance(test, HeldOut):  # read once, for many models of the same data
        return test
    test = data.further(test)
    if data.feedback == "counts":
        test = test.take(test.ratings > 0)
    if not len(test):
        raise DataError("the test set has no rows. Hold out more ratings when you split.")
    users, items = _rows(data.users, test.users), _rows(data.items, test.items)
    pairs, (n_users, n_items) = pair_keys(users[test.user_rows], items[test.item_rows]), data.shape

    def example(rows: np.ndarray) -> str:
        user, item = test.take(np.flatnonzero(rows)[:1]).to_frame().astype(object).iloc[0, :2]
        return f"such as user {user!r} and item {item!r}"

    if users[test.user_rows].min() >= n_users and items[test.item_rows].min() >= n_items:
        raise DataError(
            f"the model knows no user and no item of the test set, {example(pairs >= 0)}. Test on "
            "rows held out from the same data, with the same ids."
        )
    index = pd.Index(pairs)
    trained = index.get_indexer(pair_keys(data.user_rows, data.item_rows))
    repeats = np.bincount(trained + 1, minlength=len(test) + 1)[1:] > 0
    leaked = repeats.copy()
    if repeats.any() and data.timestamps is not None and test.timestamps is not None:
        events, first = test.events, np.full(len(test) + 1, np.inf)
        at = index.get_indexer(pair_keys(users[events.users], items[events.items]))
        np.minimum.at(first, at, events.timestamps)
        again = trained >= 0
        leaked[trained[again]] = first[trained[again]] <= data.timestamps[again]
    if leaked.any():
        raise DataError(
            f"the model was trained on {leaked.sum():,} of the {len(test):,} test rows, "
            f"{example(leaked)}. That leak would flatter it: split first, train on one part and "
            "test on the other. A repeat is no leak only if timestamps show that it came later."
        )
    tagged = index.get_indexer(data.taggings.events.pairs)
    if (leaked := (np.bincount(tagged + 1, minlength=len(test) + 1)[1:] > 0) & ~repeats).any():
        raise DataError(
            f"the training data have users' tags on {leaked.sum():,} of the test pairs, "
            f"{example(leaked)}. That leak would flatter the model. Remove those rows from the "
            "tags table and train again; in Python, train on data.without_tags_on(test)."
        )
    horizon = horizon_of(data, users[test.user_rows], test.timestamps)
    repeats &= not repeat
    if repeats.all():
        raise DataError(
            "every test row repeats a training pair, and lists hold only new items. To list those "
            "too, pass repeat=True."
        )

    users, items = users[test.user_rows[~repeats]], items[test.item_rows[~repeats]]
    shape = max(n_users, users.max() + 1), max(n_items, items.max() + 1)
    positions = sp.csr_array((np.arange(1, len(users) + 1, dtype=np.int32), (users, items)), shape)
    rated = (test.feedback, data.feedback) != ("counts", "ratings")
    ratings = test.ratings[~repeats] if rated else None
    times = None if test.timestamps is None else test.timestamps[~repeats]
    return HeldOut(users, items, ratings, positions, int(repeats.sum()), horizon, times)


def known(rows: np.ndarray, size: int) -> np.ndarray:
    """Rows as a model takes them: -1 for an id that it lacks."""
    return np.where(rows < size, rows, -1)


def _rows(ours: pd.Index, theirs: pd.Index) -> np.ndarray:
    if theirs is ours:
        return np.arange(len(ours), dtype=np.int32)
    rows = locate(ours, theirs)
    rows[rows < 0] = len(ours) + np.arange((rows < 0).sum())
    return rows
