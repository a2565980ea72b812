"""The rows of a log, and the one rating or count that each pair of user and item comes to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

POLICIES = ("error", "latest", "mean", "sum")


class Events(NamedTuple):
    """What happened, in the order of the log. A pair may come again, and a return is negative.

    Attributes:
        users, items: rows of the vocabularies.
        timestamps: float64 seconds since 1970, or None.
        policy: what a repeated pair means: "latest", "mean" or "sum".
    """

    users: np.ndarray
    items: np.ndarray
    values: np.ndarray
    timestamps: np.ndarray | None
    policy: str = "sum"

    def where(self, keep: np.ndarray) -> Events:
        """The events under a mask, or at these positions."""
        times = None if self.timestamps is None else self.timestamps[keep]
        return Events(self.users[keep], self.items[keep], self.values[keep], times, self.policy)

    @property
    def pairs(self) -> np.ndarray:
        """Each event's `pair_keys`."""
        return pair_keys(self.users, self.items)

    def has_repeats(self) -> bool:
        """Whether any pair comes twice."""
        return bool((np.diff(np.sort(self.pairs)) == 0).any())

    def among(self, others: Events) -> np.ndarray:
        """Whether each event's pair is a pair of `others`."""
        codes, distinct = pd.factorize(self.pairs)
        found = pd.Index(distinct).get_indexer(others.pairs)
        return np.bincount(found + 1, minlength=len(distinct) + 1)[1:][codes] > 0

    def settle(self, counts: bool) -> tuple[Events, Events | None]:
        """The events `merged`; and as they are, if a cut in time could merge them otherwise."""
        events = self.where(self.values != 0) if counts and self.policy == "sum" else self
        rated = events.merged(counts)
        differ = events.timestamps is not None and len(rated.values) < len(events.values)
        return rated, events if differ else None

    def merged(self, counts: bool) -> Events:
        """An event for each pair, at its last time. Of `counts`, only those above 0 are choices."""
        merged = self
        if self.has_repeats():
            codes = pd.factorize(self.pairs)[0]
            order = np.arange(len(codes))
            if self.timestamps is not None:
                order = np.argsort(self.timestamps, kind="stable")
            if counts and self.policy != "latest":  # a return does not date a purchase
                order = order[self.values[order] > 0]
            last = np.sort(order[~pd.Index(codes[order]).duplicated(keep="last")])
            merged = self.where(last)
            if self.policy != "latest":
                totals: np.ndarray = np.bincount(codes, self.values)
                # 0.1 + 0.2 − 0.3 is nothing, whatever floats say.
                totals[np.abs(totals) < 1e-6 * np.bincount(codes, np.abs(self.values))] = 0
                totals /= np.bincount(codes) if self.policy == "mean" else 1
                merged = merged._replace(values=totals[codes[last]].astype(np.float32))
        return merged.where(merged.values > 0) if counts else merged

    def tally(self, ratings: int, counts: bool) -> dict[str, int]:
        """Why these events came to only so many `ratings`. The reasons add up to the difference."""
        zeros, returns = ((self.values == 0).sum(), (self.values < 0).sum()) if counts else (0, 0)
        choices = self.where(self.values > 0) if zeros or returns else self
        pairs = len(pd.unique(choices.pairs)) if len(choices.values) > ratings else ratings
        reasons = {
            "rows with a count of 0": zeros,
            "returns netted": returns,
            f"repeated pairs merged ({self.policy})": len(choices.values) - pairs,
            "pairs that net to nothing": pairs - ratings,
        }
        return {reason: int(count) for reason, count in reasons.items() if count}


def pair_keys(user_rows: np.ndarray, item_rows: np.ndarray) -> np.ndarray:
    """One int64 per pair, which sorts by user and then by item."""
    return user_rows.astype(np.int64) << 32 | item_rows
