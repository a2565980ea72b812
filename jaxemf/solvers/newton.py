"""Block Newton: the users, the items and the extras take turns, and the loss never rises.

Each block takes a few steps of preconditioned conjugate gradients on Hessian products from
autodiff, and then backtracks. There is no step size.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxemf.objectives.arrays import Params
from jaxemf.objectives.formula import EXACT
from jaxemf.runtime import kernel
from jaxemf.solvers import derivatives as d
from jaxemf.solvers.contract import Cell, Plan
from jaxemf.solvers.full_batch import FullBatch

Block = dict[str, Any]  # some fields of Params
_BLOCKS: tuple[tuple[str, ...], ...] = (("users", "user_bias"), ("items", "item_bias"), ("extras",))
_CG_STEPS = 3
_HALVINGS = 12
_FLAT = 1e-4  # of the expected curvature; with less, a step would only magnify rounding errors
_LARGEST_GRAM = 1024  # past this rank, diagonalizing costs more than it saves


class State(NamedTuple):
    params: Params
    loss: jax.Array


@dataclasses.dataclass(frozen=True)
class Newton(FullBatch):
    """One epoch is one step for each block."""

    name: ClassVar[str] = "newton"
    epochs: ClassVar[int] = 15

    def init(self, plan: Plan, params: Params, cell: Cell) -> State:
        return _init(self, plan, params, cell)

    def step(self, plan: Plan, state: State, cell: Cell, remaining: Any) -> tuple[State, Any]:
        state = _sweep(self, plan, state, cell)
        return state, state.loss

    def params(self, plan: Plan, state: State) -> Params:
        return state.params


@kernel(static_argnums=0)
def _init(solver: Newton, plan: Plan, params: Params, cell: Cell) -> State:
    return State(params, solver.evaluate(plan, params, cell)[0])


@kernel(static_argnums=0)
def _sweep(solver: Newton, plan: Plan, state: State, cell: Cell) -> State:
    for block in _BLOCKS:
        names = [
            name
            for name in block
            if name not in solver.formula.frozen and jax.tree.leaves(getattr(state.params, name))
        ]
        if names:
            state = _step_block(solver, plan, state, cell, names)
    return state


def _pick(params: Params, names: list[str]) -> Block:
    return {name: getattr(params, name) for name in names}


def _step_block(solver: Newton, plan: Plan, state: State, cell: Cell, names: list[str]) -> State:
    params, start = state.params, _pick(state.params, names)

    def gradient(block: Block) -> Block:
        return _pick(solver.evaluate(plan, params.replace(**block), cell)[1], names)

    by_row = "extras" not in names and all(t.separable for t in solver.formula.table_terms)
    way = _conjugate_gradients(
        lambda direction: jax.jvp(gradient, (start,), (direction,))[1],
        _preconditioner(solver, plan, params, cell, names),
        jax.tree.map(jnp.negative, gradient(start)),
        by_row,
    )

    def moved(params: Params, way: Block, length: Any) -> Params:
        ahead = jax.tree.map(
            lambda x, dx: jnp.where(length > 0, x + length * dx, x), _pick(params, names), way
        )
        return params.replace(**ahead)

    # The search only picks a number, so it need not be differentiable.
    fixed_plan, fixed, fixed_way, fixed_cell = jax.lax.stop_gradient((plan, state, way, cell))

    def halve(search: tuple[Any, Any]) -> tuple[Any, Any]:
        length = search[0] / 2
        ahead = moved(fixed.params, fixed_way, length)
        return length, solver.evaluate(fixed_plan, ahead, fixed_cell)[0]

    length, loss = jax.lax.while_loop(
        lambda search: ~(search[1] <= fixed.loss) & (search[0] > 2.0**-_HALVINGS),
        halve,
        (jnp.full_like(fixed.loss, 2), jnp.full_like(fixed.loss, jnp.nan)),
    )
    better = loss <= fixed.loss
    return State(moved(params, way, better * length), jnp.where(better, loss, fixed.loss))


def _conjugate_gradients(
    bend: Callable[[Block], Block], ease: Callable[[Block], Block], target: Block, by_row: bool
) -> Block:
    """Roughly solve bend(way) = target: one system per row if `by_row`, else one in all."""

    def inner(left: Block, right: Block) -> Any:
        reduce = d.row_sums if by_row else jnp.sum
        return sum(
            reduce(part) for part in jax.tree.leaves(jax.tree.map(jnp.multiply, left, right))
        )

    def add(base: Block, scale: jax.Array, other: Block) -> Block:
        return jax.tree.map(lambda x, y: x + d.per_row(scale, y) * y, base, other)

    def iterate(carry: Any, first: jax.Array) -> tuple[Any, None]:
        way, residual, direction, size = carry
        eased = ease(residual)
        new_size = inner(residual, eased)
        direction = add(eased, d.divide(new_size, size), direction)
        bent = bend(direction)
        curvature = inner(direction, bent)
        # Where the loss is flat or curves down, fall back on the preconditioned gradient.
        bends = curvature > _FLAT * new_size
        length = jnp.where(bends, d.divide(new_size, curvature), first)
        residual = add(residual, jnp.where(bends, -length, 0), bent)
        return (add(way, length, direction), residual, direction, new_size), None

    zero = jax.tree.map(jnp.zeros_like, target)
    start = zero, target, zero, inner(zero, zero)
    return jax.lax.scan(iterate, start, jnp.arange(_CG_STEPS) == 0)[0][0]


def _preconditioner(
    solver: Newton, plan: Plan, params: Params, cell: Cell, names: list[str]
) -> Callable[[Block], Block]:
    """Invert each row's likely Hessian: count × (Gram + ridge) + the table terms' diagonal."""
    formula, arrays = solver.formula, plan.arrays

    def table_gradient(block: Block) -> Block:
        return _pick(
            jax.grad(formula.on_tables)(params.replace(**block), arrays, cell.hyper), names
        )

    def diagonal(probe: jax.Array, bent: jax.Array) -> jax.Array:
        estimate = jnp.abs(d.divide(d.row_sums(probe * bent), d.row_sums(probe * probe)))
        return d.per_row(estimate, probe)

    probe = jax.tree.map(jnp.sign, _pick(solver.probe(params, cell), names))
    scale = jax.tree.map(
        diagonal, probe, jax.jvp(table_gradient, (_pick(params, names),), (probe,))[1]
    )
    side, basis = int(names[0].startswith("item")), None
    factors, bias = _BLOCKS[side]
    if plan.sample is not None and "extras" not in names:
        pair = formula.pairs(params, plan.sample)
        fit, ridge = (part.mean() for part in d.curvature(formula, pair, cell.hyper))
        counts = (arrays.user_counts, arrays.item_counts)[side]
        if bias in names:
            scale[bias] += counts * fit + cell.hyper["bias_ridge"]
        if factors in names:
            spectrum, basis = _gram(d.partners(formula, params, plan.sample)[side])
            scale[factors] += counts[:, None] * (fit * spectrum + ridge)[None]
    # A row that nothing bends still needs some scale.
    scale = jax.tree.map(lambda s: jnp.where(s > 0, s, 1), scale)

    def ease(residual: Block) -> Block:
        eased = jax.tree.map(jnp.divide, residual, scale)
        if basis is not None:
            turned = jnp.matmul(residual[factors], basis, precision=EXACT) / scale[factors]
            live = (jnp.arange(len(basis)) < cell.rank)[None]
            eased[factors] = jnp.matmul(turned, basis.T, precision=EXACT) * live
        return eased

    return ease


def _gram(vectors: jax.Array) -> tuple[jax.Array, jax.Array | None]:
    """The eigenvalues and eigenvectors of the mean outer product, or only its diagonal."""
    vectors = jax.lax.stop_gradient(vectors)  # eigh has no derivative at repeated eigenvalues
    if vectors.shape[1] > _LARGEST_GRAM:
        return (vectors**2).mean(0), None
    spectrum, basis = jnp.linalg.eigh(
        jnp.matmul(vectors.T, vectors, precision=EXACT) / len(vectors)
    )
    return jnp.maximum(spectrum, 1e-6 * spectrum.max()), basis
