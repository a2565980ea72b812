"""Which of its own rows `fit` learns to predict: those that lie as its lists' use will."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf.auto.blended import REPEATS
from jaxemf.data import split, timeline
from jaxemf.data.contents import fields_of
from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError
from jaxemf.linalg import blocks
from jaxemf.linalg.nearest import Cosine

_AT_RANDOM, _NEWEST = 0.12, 0.08  # shares of the rows
_FEWEST = 500  # ratings by people who have several; below it validation is noise
_MOST, _QUICKLY = 1_500_000, 150_000  # ratings to learn from
_RETURNING = 100  # users with rows on both sides of a cut in time
_COPY, _LONG = 0.8, 8  # a cosine and a length of history that two people do not reach by chance


class Holdout(NamedTuple):
    """Rows to score from, and rows to predict. `held` is None where there are too few.

    Attributes:
        targets: users × items, 1 for each held-out item that a known user liked.
        now: whether the held-out rows come after all the others.
    """

    known: Dataset
    held: Dataset | None
    targets: sp.csr_array
    now: bool = False


def holdouts(data: Dataset, seed: int, quick: bool = False) -> dict[str, Holdout]:
    """By horizon, and `REPEATS` if items are chosen again. The first is what `recommend` is for."""
    data = _sample(data, _QUICKLY if quick else _MOST, seed)
    known, found = without_copies(data), dict[str, Holdout]()
    if known.user_counts[known.user_counts > 1].sum() < _FEWEST:
        return {"any": Holdout(data, None, sp.csr_array(data.shape, dtype=np.float32))}
    repeats = not quick and data.log is not None and timeline.visits(data).items.nnz > len(data)
    is_ordered = not quick and data.horizon != "any" and timeline.has_order(known)
    horizons = timeline.HORIZONS if data.horizon is None else [data.horizon]
    for horizon in horizons if is_ordered else ["any"]:
        if horizon != "now" or timeline.visits(data).has_calendar:
            holdout = _holdout(known, horizon, seed)
            if horizon != "now" or np.count_nonzero(blocks.lengths(holdout.targets)) >= _RETURNING:
                found[horizon], known = holdout, holdout.known
    found = found or {"next": _holdout(known, "next", seed)}
    if repeats:
        first = next(iter(found.values())) if is_ordered else _holdout(known, "next", seed)
        found[REPEATS] = first._replace(targets=_targets(first.known, first.held, repeat=True))
    return found


def _sample(data: Dataset, most: int, seed: int) -> Dataset:
    """The rows of as many users as it takes to learn a few dozen weights."""
    if len(data) <= 1.5 * most:
        return data
    stays = np.random.default_rng(seed).random(len(data.users)) < most / len(data)
    events = data.log and data.log.where(stays[data.log.users])
    return dataclasses.replace(data, **fields_of(data.rated.where(stays[data.user_rows]), events))


def without_copies(data: Dataset) -> Dataset:
    """One of each group of users with nearly the same history, as from a double import.

    A copy holds the other's held-out ratings, and validation would reward memorizing them.
    """
    users = np.flatnonzero(data.user_counts >= _LONG)
    if len(users) < 2:
        return data
    histories = data.matrix[users]
    # Liked or not, so that those who rated the same items differently are no copies.
    signs = np.where(histories.data >= np.float32(data.liked), np.float32(1), np.float32(-1))
    nearest, cosines = Cosine(blocks.refill(histories, signs)).nearest(4)
    copies = users[((cosines > _COPY) & (nearest < np.arange(len(users))[:, None])).any(axis=1)]
    return data.take(~np.isin(data.user_rows, copies)) if len(copies) else data


def _holdout(data: Dataset, horizon: str, seed: int) -> Holdout:
    try:
        if horizon == "any":
            known, held = split.per_user(data, _AT_RANDOM, seed)
        else:
            known, held = split.by_time(data, _NEWEST) if horizon == "now" else split.latest(data)
    except DataError:  # nothing is left on one side
        known, held = data, None
    return Holdout(known, held, _targets(known, held, repeat=False), horizon == "now")


def _targets(known: Dataset, held: Dataset | None, repeat: bool) -> sp.csr_array:
    if held is None:
        return sp.csr_array(known.shape, dtype=np.float32)
    counted = (held.matrix.data >= known.liked) & (known.user_counts > 0)[
        blocks.row_of(held.matrix)
    ]
    targets = blocks.refill(held.matrix, counted.astype(np.float32))
    return blocks.nonzero(targets if repeat else targets - targets * blocks.pattern(known.matrix))
