"""Table terms as a quadratic bound that treats each row alone, so that SGD can carry them.

Around x₀ the terms are replaced by g·(x − x₀) + (c/2)‖x − x₀‖² per row, with g their gradient and
c their largest curvature there, neighbors' moves included. The bound has the terms' own gradient
at x₀, so SGD settles where the whole loss does; and it lies above them, so rows may move at once.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.start import reach
from jaxemf.solvers.contract import Settings, Solver
from jaxemf.solvers.derivatives import divide, per_row, row_sums


class Bound(NamedTuple):
    """A row's share of the bound's gradient, for one rating, is pull + stiffness * x."""

    value: jax.Array
    params: Params  # with the rows that no rating reaches moved to the bound's minimum
    least: Params  # with all rows moved there
    pull: Params
    stiffness: Params
    probe: Params  # the direction of largest curvature: a power iteration, one step per epoch


def _norms(table: jax.Array) -> jax.Array:
    squares = row_sums(table * table)
    return divide(squares, jnp.sqrt(jnp.maximum(squares, 1e-30)))


def _unit(table: jax.Array) -> jax.Array:
    return divide(table, per_row(_norms(table), table))


def bound(
    solver: Solver, arrays: Arrays, params: Params, settings: Settings, probe: Params
) -> Bound:
    """The bound around `params`, from one gradient and one Hessian product."""
    arrays = arrays.replace(key=settings.key)
    terms = jax.value_and_grad(lambda at: solver.formula.on_tables(at, arrays, settings.hyper))
    (value, gradient), (_, bent) = jax.jvp(terms, (params,), (probe,))
    gradient, bent = solver.trainable(gradient, settings), solver.trainable(bent, settings)
    radius = jnp.sqrt(reach(arrays, params.user_bias is not None))

    def curvature_of(x: jax.Array, g: jax.Array, bent: jax.Array) -> jax.Array:
        """Raised where needed, so that no row is drawn further than the steps were sized for."""
        return jnp.maximum(_norms(bent), _norms(g) / jnp.maximum(_norms(x), radius))

    curvature = jax.tree.map(curvature_of, params, gradient, bent)
    users, items = arrays.user_counts, arrays.item_counts
    counts = Params(users, items, extras=jax.tree.map(jnp.zeros_like, curvature.extras))
    if params.user_bias is not None:
        counts = counts.replace(user_bias=users, item_bias=items)

    def settle(x: jax.Array, g: jax.Array, c: jax.Array, n: jax.Array) -> jax.Array:
        return x - per_row(divide(n == 0, c), x) * g

    def share(x: jax.Array, g: jax.Array, c: jax.Array, n: jax.Array) -> jax.Array:
        return divide(g - per_row(c, x) * x, per_row(n, x))

    def turn(old: jax.Array, new: jax.Array) -> jax.Array:
        return jnp.where(per_row(_norms(new) > 0, old), _unit(new), old)

    return Bound(
        value,
        jax.tree.map(settle, params, gradient, curvature, counts),
        jax.tree.map(lambda x, g, c: settle(x, g, c, 0 * c), params, gradient, curvature),
        jax.tree.map(share, params, gradient, curvature, counts),
        jax.tree.map(divide, curvature, counts),
        jax.tree.map(turn, probe, bent),
    )


def first_probe(solver: Solver, params: Params, settings: Settings) -> Params:
    """Where the power iteration starts."""
    return jax.tree.map(_unit, solver.probe(params, settings))
