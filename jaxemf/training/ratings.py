"""Whether the scores that would be served are the ratings that a loss fits.

A function does not say what it predicts. Where it is the user's own, its derivatives at a random
point do: a loss that fits p·q to the ratings is content once the ratings are set to p·q.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxemf.objectives import terms
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import EXACT, Formula
from jaxemf.objectives.identity import reads, shapes
from jaxemf.objectives.objective import Predict
from jaxemf.runtime import kernel
from jaxemf.solvers.optimize import Stage

_FITS = {*terms.squared_error.terms, *terms.half_squared_error.terms}
_NUDGE = 1e-3  # of the range of the ratings
_MOST = 0.9  # of the ratings; a loss may clip the predictions of the rest


def predicts_ratings(stage: Stage, params: Any, arrays: Arrays) -> bool:
    """Whether a sealed stage's scores are ratings. Of `params` it reads the shapes."""
    objective, formula = stage.objective, stage.solver.formula
    if not objective.predicts_ratings or _FITS.intersection(formula.terms):
        return objective.predicts_ratings
    arrays, random = arrays.replace(layout=None), np.random.default_rng(0)
    if not reads(formula, params, arrays, stage.hyper)[1].ratings:
        return False

    def draw(low: float, high: float) -> Any:
        return jax.tree.map(
            lambda t: random.uniform(low, high, t.shape).astype("f"), shapes(params)
        )

    if objective.predict:
        return _is_credible(formula, objective.predict, draw(-3, 3), arrays, stage.hyper)
    middle = abs(float(arrays.lowest + arrays.highest)) / 2 or 1.0
    point = draw(0, 2 * (middle / params.users.shape[1]) ** 0.5)
    if point.user_bias is not None:  # μ is already in the middle
        point = jax.tree.map(lambda table: (table - table.mean()) / 2, point)
    return bool(_fits_dot_product(formula, point, arrays, stage.hyper))


def _is_credible(
    formula: Formula, predict: Predict, params: Any, arrays: Arrays, hyper: Hyper
) -> bool:
    """`predict` is believed, unless ratings only select pairs and it keeps to no scale."""
    if np.any(_slopes(formula, params, arrays, hyper, arrays.ratings)):
        return True
    some = slice(None, None, len(arrays.users) // 1000 + 1)
    scores = jax.jit(lambda *at: predict(*at))(
        params, arrays, arrays.users[some], arrays.items[some]
    )
    return bool(scores.min() >= min(arrays.lowest, 0) and scores.max() <= max(arrays.highest, 1))


@kernel(static_argnums=0)
def _slopes(formula: Formula, params: Any, arrays: Arrays, hyper: Hyper, ratings: Any) -> Any:
    """The loss's derivative by each rating."""
    return jax.grad(lambda given: formula(params, arrays.replace(ratings=given), hyper))(ratings)


def _fits_dot_product(formula: Formula, params: Params, arrays: Arrays, hyper: Hyper) -> Any:
    served = np.asarray(_served(Formula((), formula.transform), params, arrays))
    width = float(arrays.highest - arrays.lowest) or 1.0
    below, above, far = (
        np.asarray(_slopes(formula, params, arrays, hyper, served + np.float32(shift * width)))
        for shift in (-_NUDGE, _NUDGE, 0.5)
    )
    if far.any() and np.mean((below <= 0) & (above >= 0)) > _MOST:
        return True
    # A likelihood such as Poisson's is linear in the ratings, and least only along p·q.
    rest, moved = (_torque(formula, params, arrays, hyper, r) for r in (served, served + width / 2))
    return rest < _NUDGE * moved


@kernel(static_argnums=0)
def _served(formula: Formula, params: Params, arrays: Arrays) -> jax.Array:
    return formula.pairs(params, arrays).prediction


@kernel(static_argnums=0)
def _torque(formula: Formula, params: Params, arrays: Arrays, hyper: Hyper, ratings: Any) -> Any:
    """The loss's slope as P turns against Q, which changes p·q and no ridge."""
    slope = jax.grad(formula)(params, arrays.replace(ratings=ratings), hyper).users
    turning = jnp.matmul(params.users.T, slope, precision=EXACT)
    return jnp.linalg.norm(turning - turning.T)
