"""Items that nobody has chosen yet get the share of lists that such items had of choices.

Each alone is an unlikely choice, so a ranker that only predicts would never list one.
"""

import dataclasses

import numpy as np

from jaxemf.auto.blended import Blended
from jaxemf.auto.holdouts import Holdout
from jaxemf.data.dataset import Dataset
from jaxemf.linalg import blocks

_USERS, _LIST = 128, 10


def with_fair_share(scorer: Blended, data: Dataset, holdout: Holdout) -> Blended:
    """`scorer`, with its first mix's scores of new items scaled up as far as that takes."""
    is_new, was_new = (scorer.known_items & (d.item_counts == 0) for d in (data, holdout.known))
    if not (is_new.any() and holdout.targets.nnz) or (~is_new).sum() < _LIST:
        return scorer
    share = was_new[holdout.targets.indices].mean() * min(is_new.sum() / max(was_new.sum(), 1), 1)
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
