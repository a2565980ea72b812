"""Runs that would finish, and mean nothing."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.identity import reads, shapes
from jaxemf.objectives.objective import Objective
from jaxemf.solvers.optimize import Stage

_ALIKE = 0.9  # of counts: a few repeated clicks tell a loss on rated pairs no more than none do


def require_predict(objective: Objective, params: Any) -> None:
    """Refuse parameters from which nobody has said how to predict."""
    if not (isinstance(params, Params) or objective.predict or objective.scorer):
        raise SettingError(
            f"init is a {type(params).__name__}, so nothing says what {objective.name} predicts. "
            "Pass predict=, a function of (params, arrays, users, items)."
        )


def require_signal(stage: Stage, data: Dataset, params: Any, arrays: Arrays) -> None:
    """Refuse equal values, unless the loss also looks at the pairs that have none."""
    some = data.ratings[:: len(data) // 2**12 + 1]
    alike = (some == np.median(some)).mean() >= _ALIKE
    if not (stage.objective.predicts_ratings and alike and isinstance(params, Params)):
        return
    if data.feedback == "ratings" and np.ptp(data.ratings):
        return
    if not _sees_unrated_pairs(stage, data, params, arrays):
        raise DataError(
            f"{stage.objective.name} looks only at the pairs in the data, and nearly all their "
            f"values are {np.median(some):g}, so it has nothing to learn from. For clicks, use "
            "jaxemf.fit (on the command line, name no model), or a loss over all pairs such as "
            "losses.ranking."
        )


def _sees_unrated_pairs(stage: Stage, data: Dataset, params: Params, arrays: Arrays) -> bool:
    """Whether moving one user changes the gradient of an item that they did not rate."""
    user = np.where(data.user_counts > 0, data.user_counts, np.inf).argmin()
    unrated = ~np.isin(np.arange(len(data.items)), data.item_rows[data.user_rows == user])
    random = np.random.default_rng(0)
    here = jax.tree.map(lambda t: random.uniform(0, 0.3, t.shape).astype(t.dtype), shapes(params))
    there = here.replace(users=here.users + (np.arange(len(here.users)) == user)[:, None] / 2)
    slope = jax.jit(lambda *at: jax.grad(stage.solver.formula)(*at, stage.hyper).items)
    before, after = (np.asarray(slope(at, arrays.replace(layout=None))) for at in (here, there))
    return not np.allclose(before[unrated], after[unrated], rtol=1e-6, atol=0)


def require_read(stage: Stage, params: Any, arrays: Arrays, graphs: Iterable[str] = ()) -> None:
    """Refuse a hyperparameter that a plain function never reads, or one of these `graphs`.

    It declares none, so a misspelled name would otherwise change nothing, in silence.
    """
    if not stage.objective.plain:
        return
    _, read, hyper = reads(stage.solver.formula, params, arrays.replace(layout=None), stage.hyper)
    undeclared = stage.hyper.keys() - stage.objective.hyperparameters.keys()
    unread = [name for name in undeclared if not hyper[name]]
    unread += [
        name
        for name in graphs
        if not any(jax.tree.leaves((read.graphs.get(name), read.whole.get(name))))
    ]
    if unread:
        raise SettingError(
            f"{stage.objective.name} never reads {min(unread)!r}, so setting it would change "
            "nothing. Check its spelling, or leave it out."
        )
