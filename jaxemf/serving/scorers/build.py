"""From the parameters that a loss sees to a scorer on the raw scale."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.formula import Formula
from jaxemf.serving.scorers.predicted import Predicted, Program
from jaxemf.serving.scorers.scorer import Factors

Scale = tuple[float, float]  # (offset, span), as from `prepare.rating_scale`


def factors(formula: Formula, params: Params, arrays: Arrays, scale: Scale) -> Factors:
    """The scorer of host `params` that predict by p·q and any biases."""
    offset, span = scale
    users = np.asarray(formula.user_vectors(params.users, arrays.graphs), np.float32)
    items = np.asarray(params.items, np.float32)
    user_offsets = np.full(len(users), offset, np.float32)
    item_offsets = np.zeros(len(items), np.float32)
    if params.user_bias is not None:
        user_offsets += span * (float(arrays.mean) + params.user_bias)
        item_offsets += span * params.item_bias
    known = _known(params, arrays)
    return Factors(users * np.float32(span), items, user_offsets, item_offsets, *known)


def predicted(program: Program, params: Any, arrays: Arrays, scale: Scale) -> Predicted:
    """The scorer of host `params` that have a `predict` of their own."""
    places, known = np.arange(len(arrays.user_counts)), _known(params, arrays)
    return Predicted(jax.tree.leaves(params), arrays, scale, places, *known, program=program)


def _known(params: Any, arrays: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Rated rows, and those unrated ones of `Params` that a term has moved: they start at zero."""
    users, items = np.asarray(arrays.user_counts) > 0, np.asarray(arrays.item_counts) > 0
    if isinstance(params, Params):
        users[~users] = params.users[~users].any(axis=1)
        items[~items] = params.items[~items].any(axis=1)
    return users, items
