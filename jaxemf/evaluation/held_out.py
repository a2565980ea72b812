"""Test rows, lined up with a model's training data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.data.ids import locate
from jaxemf.data.ratings import pair_keys, read_pairs
from jaxemf.errors import DataError


class HeldOut(NamedTuple):
    """One entry per test pair. Ids that the model lacks get rows past its last, to stay apart.

    Attributes:
        ratings: None if the test rows are bare pairs.
        positions: users × items, each pair's position counted from 1.
    """

    users: np.ndarray
    items: np.ndarray
    ratings: np.ndarray | None
    positions: sp.csr_array


def held_out(data: Dataset, test: Any) -> HeldOut:
    """Read a Dataset, frame or path. Refuses repeated pairs, and pairs that `data` holds too."""
    if isinstance(test, HeldOut):  # read once, for many models of the same data
        return test
    if isinstance(test, Dataset):
        columns = (test.user_rows, test.users), (test.item_rows, test.items)
        ratings = None if (test.feedback, data.feedback) == ("counts", "ratings") else test.ratings
    else:
        frame = read_pairs(test, data.users, data.items)
        columns = pd.factorize(frame["user"]), pd.factorize(frame["item"])
        ratings = frame["rating"].to_numpy() if "rating" in frame else None
    users, items = _rows(data.users, *columns[0]), _rows(data.items, *columns[1])
    if not len(users):
        raise DataError("the test set has no rows. Hold out more ratings when you split.")

    def pair(at: Any) -> str:
        user, item = (ids[codes[[at]]].tolist()[0] for codes, ids in columns)
        return f"user {user!r} and item {item!r}"

    n_users, n_items = data.shape
    if users.min() >= n_users and items.min() >= n_items:
        raise DataError(
            f"the model knows no user and no item of the test set, such as {pair(0)}. Test on rows "
            "held out from the same data, with the same ids."
        )
    shape = max(n_users, users.max() + 1), max(n_items, items.max() + 1)
    positions = sp.csr_array((np.arange(1, len(users) + 1, dtype=np.int32), (users, items)), shape)
    if positions.nnz < len(users):
        again = pd.Index(pair_keys(users, items)).duplicated().argmax()
        raise DataError(
            f"the test set has more than one row for {pair(again)}. Keep one row per pair, as "
            "Dataset.from_frames(..., duplicates='latest') does."
        )
    trained = data.matrix
    seen = sp.csr_array((np.ones(trained.nnz, bool), trained.indices, trained.indptr), data.shape)
    leaked = positions[:n_users, :n_items].multiply(seen).data
    if len(leaked):
        raise DataError(
            f"the model was trained on {len(leaked):,} of the {len(users):,} test rows, such as "
            f"{pair(leaked.min() - 1)}. That leak would flatter it: split first, train on one "
            "part and test on the other."
        )
    return HeldOut(users, items, ratings, positions)


def known(rows: np.ndarray, size: int) -> np.ndarray:
    """Rows as a model takes them: -1 for an id that it lacks."""
    return np.where(rows < size, rows, -1)


def _rows(ours: pd.Index, codes: np.ndarray, theirs: pd.Index) -> np.ndarray:
    if theirs is ours:
        return codes
    rows = locate(ours, theirs)
    rows[rows < 0] = len(ours) + np.arange((rows < 0).sum())
    return rows[codes]
