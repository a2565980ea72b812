"""Block Newton: the users, the items and the extras take turns, and the loss never rises.

Each block takes a few steps of preconditioned conjugate gradients on Hessian products from
autodiff, and then backtracks. There is no step size. An epoch is one compiled program, or on large
data the same code run from Python, so that threads can share each pass over the ratings.
"""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxemf import runtime, threads
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.runtime import kernel
from jaxemf.solvers import conjugate
from jaxemf.solvers.conjugate import BLOCKS, Block, Names, pick
from jaxemf.solvers.contract import Plan, Settings
from jaxemf.solvers.full_batch import FullBatch

_CG_STEPS = 3
_HALVINGS = 12
_SHARED_FROM = 400_000  # ratings; with fewer, compiling more programs costs more than threads gain
_RATINGS_PER_ROW = 8  # in a share; each fills tables of its own, which must then be added up


class State(NamedTuple):
    params: Params
    loss: jax.Array


@dataclasses.dataclass(frozen=True)
class Newton(FullBatch):
    """One epoch is one step for each block."""

    name: ClassVar[str] = "newton"
    epochs: ClassVar[int] = 15

    def threads_for(self, arrays: Arrays) -> int:
        # Not by the cores, since the shares set the order in which rounding errors add up.
        if not self.formula.pair_terms or len(arrays.ratings) < _SHARED_FROM:
            return 1
        rows = max(len(arrays.user_counts), len(arrays.item_counts))
        most = max(1, len(arrays.ratings) // (rows * _RATINGS_PER_ROW))
        return min(len(arrays.layout.starts), 2 ** (most.bit_length() - 1))

    def init(self, plan: Plan, params: Params, settings: Settings) -> State:
        params = runtime.place(params, self.mesh)
        return State(params, self.measure(plan, params, settings))

    def step(
        self, plan: Plan, state: State, settings: Settings, remaining: Any
    ) -> tuple[State, Any]:
        if self.formula.is_random:  # steps are judged against the loss of this epoch's sample
            state = self.init(plan, state.params, settings)
        state = (_sweep if self.threads == 1 else _sweep.pure)(self, plan, state, settings)
        return state, state.loss

    def params(self, plan: Plan, state: State) -> Params:
        return state.params

    def measure(
        self,
        plan: Plan,
        params: Params,
        settings: Settings,
        names: Names = (),
        direction: Any = None,
    ) -> Any:
        """The loss; or its gradient for the tables `names`; or their Hessian times `direction`."""
        if self.threads == 1:
            return _measure(self, names, plan, params, settings, direction)

        def share(terms: Any, tiles: Any) -> Any:
            solver = Newton(dataclasses.replace(self.formula, terms=terms))
            own = plan._replace(tiles=tiles)
            return jax.block_until_ready(_measure(solver, names, own, params, settings, direction))

        terms = [self.formula.table_terms, *[self.formula.pair_terms] * self.threads]
        return _total(threads.parallel(share, terms, [None, *plan.tiles]))


# Inlined, or on JAX 0.10 the line search would hold, and so upload, columns that it never reads.
@kernel(static_argnums=(0, 1), inline=True)
def _measure(
    solver: Newton,
    names: Names,
    plan: Plan,
    params: Params,
    settings: Settings,
    direction: Block | None,
) -> Any:
    def at(block: Block) -> Any:
        loss, gradient = solver.evaluate(plan, params.replace(**block), settings)
        return pick(gradient, names) if names else loss

    start = pick(params, names)
    return at(start) if direction is None else jax.jvp(at, (start,), (direction,))[1]


@kernel()
def _total(shares: list[Any]) -> Any:
    return jax.tree.map(lambda *parts: sum(parts[1:], parts[0]), *shares)


@kernel(static_argnums=0)
def _sweep(solver: Newton, plan: Plan, state: State, settings: Settings) -> State:
    for block in BLOCKS:
        present = (name for name in block if jax.tree.leaves(getattr(state.params, name)))
        if names := tuple(name for name in present if name not in solver.formula.frozen):
            step = _newton_step(solver, names, plan, state.params, settings)
            state = _backtrack(solver, plan, state, settings, step)
    return state


def _newton_step(
    solver: Newton, names: Names, plan: Plan, params: Params, settings: Settings
) -> Block:
    by_row = "extras" not in names and all(t.separable for t in solver.formula.table_terms)
    gradient = solver.measure(plan, params, settings, names)
    precondition, search = conjugate.begin(solver, names, by_row, plan, params, settings, gradient)

    def advance(search: conjugate.Search) -> conjugate.Search:
        curved = solver.measure(plan, params, settings, names, search.direction)
        return conjugate.advance(by_row, precondition, search, curved)

    return runtime.repeat(advance, search, _CG_STEPS).step


@kernel()
def _moved(block: Block, step: Block, length: Any) -> Block:
    return jax.tree.map(lambda x, dx: jnp.where(length > 0, x + length * dx, x), block, step)


def _backtrack(solver: Newton, plan: Plan, state: State, settings: Settings, step: Block) -> State:
    """Go the whole `step`, or half, or a quarter: the first at which the loss is no higher."""

    def moved(params: Params, step: Block, length: Any) -> Params:
        return params.replace(**_moved(pick(params, tuple(step)), step, length))

    # The search only picks a number, so it need not be differentiable.
    hold = jax.lax.stop_gradient if runtime.tracing() else lambda values: values
    fixed_plan, fixed, fixed_step, fixed_settings = hold((plan, state, step, settings))

    def halve(search: tuple[Any, Any]) -> tuple[Any, Any]:
        ahead = moved(fixed.params, fixed_step, search[0] / 2)
        return search[0] / 2, solver.measure(fixed_plan, ahead, fixed_settings)

    length, loss = runtime.repeat_while(
        lambda search: ~(search[1] <= fixed.loss) & (search[0] > 2.0**-_HALVINGS),
        halve,
        (jnp.full_like(fixed.loss, 2), jnp.full_like(fixed.loss, jnp.nan)),
    )
    better = loss <= fixed.loss
    return State(moved(state.params, step, better * length), jnp.where(better, loss, fixed.loss))
