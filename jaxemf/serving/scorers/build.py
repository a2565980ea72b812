"""From the parameters that a loss sees to a scorer on the raw scale."""

from __future__ import annotations

import numpy as np

from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.formula import Formula
from jaxemf.serving.scorers.scorer import Factors


def factors(
    formula: Formula, params: Params, arrays: Arrays, scale: tuple[float, float]
) -> Factors:
    """The scorer of host `params`; `scale` is (offset, span), as from `prepare.rating_scale`."""
    offset, span = scale
    users = np.asarray(formula.user_vectors(params.users, arrays.graphs), np.float32)
    items = np.asarray(params.items, np.float32)
    user_offsets = np.full(len(users), offset, np.float32)
    item_offsets = np.zeros(len(items), np.float32)
    if params.user_bias is not None:
        user_offsets += span * (float(arrays.mean) + params.user_bias)
        item_offsets += span * params.item_bias
    known = _placed(users, arrays.user_counts), _placed(items, arrays.item_counts)
    return Factors(users * np.float32(span), items, user_offsets, item_offsets, *known)


def _placed(table: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Rated rows, and unrated ones that a term has moved: those start at zero."""
    placed = np.asarray(counts) > 0
    placed[~placed] = table[~placed].any(axis=1)
    return placed
