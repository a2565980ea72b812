"""Preconditioned conjugate gradients for one block of tables, a step at a time.

They roughly solve Hessian × step = −gradient: one system per row if `by_row`, else one in all.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxemf.objectives.arrays import Params
from jaxemf.objectives.formula import EXACT
from jaxemf.runtime import kernel
from jaxemf.solvers import derivatives as d
from jaxemf.solvers.contract import Plan, Settings, Solver

Names = tuple[str, ...]  # of fields of Params
Block = dict[str, Any]  # those fields
BLOCKS: tuple[Names, ...] = (("users", "user_bias"), ("items", "item_bias"), ("extras",))
_FLAT = 1e-4  # of the expected curvature; with less, a step would only magnify rounding errors
_LARGEST_GRAM = 1024  # past this rank, diagonalizing costs more than it saves


class Preconditioner(NamedTuple):
    """The preconditioner: each table is divided by its scale, in its basis if it has one."""

    scale: Block
    basis: Block

    def __call__(self, residual: Block) -> Block:
        preconditioned = jax.tree.map(jnp.divide, residual, self.scale)
        for name, (into, back) in self.basis.items():
            turned = jnp.matmul(residual[name], into, precision=EXACT) / self.scale[name]
            preconditioned[name] = jnp.matmul(turned, back, precision=EXACT)
        return preconditioned


class Search(NamedTuple):
    step: Block
    residual: Block
    direction: Block
    size: jax.Array  # of the residual, as the preconditioner measures it
    first: jax.Array


def pick(params: Params, names: Names) -> Block:
    """These fields."""
    return {name: getattr(params, name) for name in names}


@kernel(static_argnums=(0, 1, 2))
def begin(
    solver: Solver,
    names: Names,
    by_row: bool,
    plan: Plan,
    params: Params,
    settings: Settings,
    slope: Block,
) -> tuple[Preconditioner, Search]:
    """The preconditioner at `params`, and a search that looks down their gradient, `slope`."""
    precondition, residual = (
        _preconditioner(solver, plan, params, settings, names),
        jax.tree.map(jnp.negative, slope),
    )
    step, direction = jax.tree.map(jnp.zeros_like, slope), precondition(residual)
    return precondition, Search(
        step, residual, direction, _inner(by_row, residual, direction), jnp.bool(1)
    )


@kernel(static_argnums=0, donate_argnums=2)
def advance(by_row: bool, precondition: Preconditioner, search: Search, curved: Block) -> Search:
    """Go along the direction, whose product with the Hessian is `curved`, and choose the next."""
    curvature = _inner(by_row, search.direction, curved)
    # Where the loss is flat or curves down, fall back on the preconditioned gradient.
    bends = curvature > _FLAT * search.size
    length = jnp.where(bends, d.divide(search.size, curvature), search.first)
    residual = _add(search.residual, jnp.where(bends, -length, 0), curved)
    preconditioned = precondition(residual)
    size = _inner(by_row, residual, preconditioned)
    direction = _add(preconditioned, d.divide(size, search.size), search.direction)
    return Search(
        _add(search.step, length, search.direction), residual, direction, size, jnp.bool(0)
    )


def _inner(by_row: bool, left: Block, right: Block) -> Any:
    products = jax.tree.leaves(jax.tree.map(jnp.multiply, left, right))
    return sum(d.row_sums(part) if by_row else part.sum() for part in products)


def _add(base: Block, scale: jax.Array, other: Block) -> Block:
    return jax.tree.map(lambda x, y: x + d.per_row(scale, y) * y, base, other)


def _preconditioner(
    solver: Solver, plan: Plan, params: Params, settings: Settings, names: Names
) -> Preconditioner:
    """Invert each row's likely Hessian: count × (Gram + ridge) + the table terms' diagonal."""
    formula, arrays = solver.formula, plan.arrays

    def table_gradient(block: Block) -> Block:
        return pick(
            jax.grad(formula.on_tables)(params.replace(**block), arrays, settings.hyper), names
        )

    def diagonal(probe: jax.Array, curved: jax.Array) -> jax.Array:
        estimate = jnp.abs(d.divide(d.row_sums(probe * curved), d.row_sums(probe * probe)))
        return d.per_row(estimate, probe)

    probe = jax.tree.map(jnp.sign, pick(solver.probe(params, settings), names))
    curved = jax.jvp(table_gradient, (pick(params, names),), (probe,))[1]
    scale, bases = jax.tree.map(diagonal, probe, curved), {}
    side = int(names[0].startswith("item"))
    factors, bias = BLOCKS[side]
    if plan.sample is not None and "extras" not in names:
        pair = formula.pairs(params, plan.sample)
        fit, ridge = (part.mean() for part in d.curvature(formula, pair, settings.hyper))
        counts = (arrays.user_counts, arrays.item_counts)[side]
        if bias in names:
            scale[bias] += counts * fit + settings.hyper["bias_ridge"]
        if factors in names:
            spectrum, basis = _gram(d.partners(formula, params, plan.sample)[side])
            scale[factors] += counts[:, None] * (fit * spectrum + ridge)[None]
            if basis is not None:
                bases[factors] = basis, basis.T * (jnp.arange(len(basis)) < settings.rank)[None]
    # A row that nothing bends still needs some scale.
    return Preconditioner(jax.tree.map(lambda s: jnp.where(s > 0, s, 1), scale), bases)


def _gram(vectors: jax.Array) -> tuple[jax.Array, jax.Array | None]:
    """The eigenvalues and eigenvectors of the mean outer product, or only its diagonal."""
    vectors = jax.lax.stop_gradient(vectors)  # eigh has no derivative at repeated eigenvalues
    if vectors.shape[1] > _LARGEST_GRAM:
        return (vectors**2).mean(0), None
    spectrum, basis = jnp.linalg.eigh(
        jnp.matmul(vectors.T, vectors, precision=EXACT) / len(vectors)
    )
    return jnp.maximum(spectrum, 1e-6 * spectrum.max()), basis
