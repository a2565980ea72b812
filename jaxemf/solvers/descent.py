"""Full-batch descent: any optax optimizer, and plain gradient descent."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from jaxemf.objectives.arrays import Arrays, Hyper, Params, is_biased
from jaxemf.objectives.identity import fingerprint
from jaxemf.objectives.start import reach
from jaxemf.runtime import kernel
from jaxemf.solvers.contract import Plan, Settings, Solver
from jaxemf.solvers.derivatives import divide
from jaxemf.solvers.full_batch import FullBatch


class State(NamedTuple):
    params: Params
    optimizer: Any
    rate: jax.Array  # scales the optimizer's updates


@dataclasses.dataclass(frozen=True)
class Optax(FullBatch):
    """One epoch is one update of the user's optimizer, which brings its own step size."""

    optimizer: Any = None
    name: ClassVar[str] = "optax"
    epochs: ClassVar[int] = 300

    def transformation(self) -> Any:
        """The optax optimizer."""
        return self.optimizer

    def sealed(self, params: Params, arrays: Arrays, hyper: Hyper) -> Solver:
        solver = super().sealed(params, arrays, hyper)
        if self.optimizer is None:
            return solver
        import optax

        def update(at: Params) -> Any:
            optimizer = optax.with_extra_args_support(self.optimizer)
            extra = {"value": optax.tree.norm(at), "grad": at, "value_fn": optax.tree.norm}
            return optimizer.update(at, optimizer.init(at), at, **extra)

        return dataclasses.replace(solver, seal=fingerprint(update, params))

    def default_rate(self, plan: Plan, params: Params, settings: Settings) -> Any:
        """What scales the updates when no `learning_rate` is given."""
        return 1.0

    def init(self, plan: Plan, params: Params, settings: Settings) -> State:
        return _init(self, plan, params, settings)

    def step(
        self, plan: Plan, state: State, settings: Settings, remaining: Any
    ) -> tuple[State, Any]:
        return _step(self, plan, state, settings, remaining)

    def params(self, plan: Plan, state: State) -> Params:
        return state.params


@dataclasses.dataclass(frozen=True)
class Adam(Optax):
    """Adam with a step that decays linearly: the default for a plain function."""

    name: ClassVar[str] = "adam"
    has_rate: ClassVar[bool] = True
    decays: ClassVar[bool] = True

    def transformation(self) -> Any:
        import optax

        return optax.adam(1.0, eps_root=1e-16)  # the root's derivative must survive zero

    def default_rate(self, plan: Plan, params: Params, settings: Settings) -> Any:
        return 0.02 * jnp.sqrt(reach(plan.arrays, is_biased(params)))


@dataclasses.dataclass(frozen=True)
class GradientDescent(Optax):
    """x ← x − learning_rate · ∇loss, the ETIMF paper's procedure."""

    name: ClassVar[str] = "gradient_descent"
    has_rate: ClassVar[bool] = True
    epochs: ClassVar[int] = 500

    def transformation(self) -> Any:
        import optax

        return optax.sgd(1.0)

    def default_rate(self, plan: Plan, params: Params, settings: Settings) -> Any:
        """Half the stability bound at the start, 2 / (the Hessian's largest eigenvalue)."""
        import optax

        def iterate(direction: Params, _: None) -> tuple[Params, jax.Array]:
            bent = jax.jvp(
                lambda at: self.evaluate(plan, at, settings)[1], (params,), (direction,)
            )[1]
            size = optax.tree.norm(bent)
            return optax.tree.scale(divide(1, size), bent), size

        return divide(1, jax.lax.scan(iterate, self.probe(params, settings), length=20)[1][-1])


@kernel(static_argnums=0)
def _init(solver: Optax, plan: Plan, params: Params, settings: Settings) -> State:
    rate = settings.learning_rate
    rate = solver.default_rate(plan, params, settings) if rate is None else rate
    state = State(params, solver.transformation().init(params), rate)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state)


@kernel(static_argnums=0)
def _step(solver: Optax, plan: Plan, state: State, settings: Settings, remaining: Any) -> Any:
    import optax

    # A line search differentiates the loss itself, and so gets the gradient that the tiles give.
    value = jax.custom_vjp(lambda at: solver.evaluate(plan, at, settings)[0])
    value.defvjp(
        lambda at: solver.evaluate(plan, at, settings),
        lambda slope, t: (optax.tree.scale(t, slope),),
    )
    loss, gradient = solver.evaluate(plan, state.params, settings)
    updates, optimizer = optax.with_extra_args_support(solver.transformation()).update(
        gradient, state.optimizer, state.params, value=loss, grad=gradient, value_fn=value
    )
    rate = state.rate * (remaining if solver.decays else 1)
    params = optax.tree.add_scale(state.params, rate, solver.trainable(updates, settings))
    return State(params, optimizer, state.rate), loss
