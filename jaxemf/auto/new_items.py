"""Items that nobody has chosen yet get the share of lists that such items had of choices.

Each alone is an unlikely choice, so a ranker that only predicts would never list one.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from jaxemf.auto.blended import Blended
from jaxemf.auto.holdouts import Holdout
from jaxemf.data.dataset import Dataset
from jaxemf.linalg import blocks

_USERS, _LIST = 128, 10


class NewItems(NamedTuple):
    """The `share` of the held-out choices that went to new items, and how many those were."""

    share: float = 0.0
    items: int = 1

    @classmethod
    def of(cls, holdout: Holdout) -> NewItems:
        known, chosen = holdout.known, holdout.targets.indices
        is_new = known.item_counts == 0
        return cls(float(is_new[chosen].sum() / max(len(chosen), 1)), max(int(is_new.sum()), 1))

    def lifted(self, scorer: Blended, data: Dataset) -> Blended:
        """`scorer`, with its first mix's scores of new items scaled up as far as that takes."""
        is_new = scorer.known_items & (data.item_counts == 0)
        share = self.share * min(is_new.sum() / self.items, 1)
        return (
            _lifted(scorer, data, is_new, share) if share and (~is_new).sum() >= _LIST else scorer
        )


def _lifted(scorer: Blended, data: Dataset, is_new: np.ndarray, share: float) -> Blended:
    users = np.flatnonzero(data.user_counts)
    users = users[:: len(users) // _USERS + 1]
    scores, seen = scorer.rows(users), data.matrix[users]
    scores[blocks.row_of(seen), seen.indices] = 0
    old, new = (-np.sort(-scores[:, among])[:, :_LIST] for among in (~is_new, is_new))
    # The nth best new item enters a list when it passes the nth last old one.
    needed = np.sort((old[:, ::-1][:, : new.shape[1]] / np.maximum(new, 1e-30))[new > 0])
    slots = min(round(share * _LIST * len(users)), len(needed))
    lift = np.where(is_new, max(needed[slots - 1], 1) if slots else 1, 1).astype(np.float32)
    name, mix = next(iter(scorer.mixes.items()))
    lifted = mix._replace(boost=mix.boost * lift, baseline=mix.baseline * lift)
    return dataclasses.replace(scorer, mixes=scorer.mixes | {name: lifted})
