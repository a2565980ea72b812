"""Choosing a solver for each stage, and the pure trainer."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxemf.errors import SettingError, check_count, check_names
from jaxemf.objectives.arrays import Arrays, Hyper, Params, is_biased
from jaxemf.objectives.objective import Loss, Objective, as_objective
from jaxemf.objectives.sampling import step_key
from jaxemf.objectives.start import clear_unrated, is_function, mask_rank, rank_of, summarize
from jaxemf.runtime import kernel
from jaxemf.solvers.contract import Settings, Solver
from jaxemf.solvers.descent import Adam, GradientDescent, Optax
from jaxemf.solvers.newton import Newton
from jaxemf.solvers.sgd import SGD, ConstantSGD
from jaxemf.solvers.spectral import Spectral

SOLVERS: dict[str, Any] = {
    solver.name: solver for solver in (SGD, Newton, Adam, ConstantSGD, GradientDescent, Spectral)
}


class Stage(NamedTuple):
    """One stage of a run, with every choice made."""

    objective: Objective
    solver: Solver
    epochs: int
    hyper: dict[str, Any]
    learning_rate: Any

    def sealed(self, params: Any, arrays: Arrays) -> Stage:
        """This stage, bound to what the user's code computes now. It reads only shapes."""
        own = self.objective.own_arrays(arrays)
        return self._replace(solver=self.solver.sealed(params, own, self.hyper))

    @property
    def identity(self) -> Any:
        """What a sealed stage does, as JSON values that are the same in every process."""
        formula = self.solver.formula
        code = formula.seal and formula.seal.digest, self.solver.seal
        terms = [(term.name, term.weights, term.separable) for term in formula.terms]
        return self.objective.pairs, terms, formula.frozen, self.solver.name, code, *self[2:]

    def settings(self, rank: Any) -> Settings:
        """The numbers that its solver is given."""
        return Settings(self.hyper, rank, self.learning_rate, 1 / max(self.epochs, 1))


def choose_stages(
    objective: Objective,
    params: Any,
    hyper: Hyper | None,
    solver: Any,
    epochs: int | None,
    learning_rate: Any,
) -> list[Stage]:
    """Fill in the defaults for parameters of this kind; None stands for `Params` without biases.

    `epochs` is the last stage's, and "name.epochs" in `hyper` an earlier one's.
    """
    hyper = dict(hyper or {})
    lengths = [hyper.pop(f"{stage.name}.epochs", None) for stage in objective.earlier] + [epochs]
    stages: list[Stage] = []
    for stage, length, values in zip(
        objective.stages, lengths, objective.resolve(hyper), strict=True
    ):
        last = len(stages) == len(objective.earlier)
        yours = last or bool(stage.formula.pair_terms)  # a fit of side data keeps its own solver
        chosen = _solver(stage, params, solver if yours else None)
        if length is None:
            length = chosen.epochs if stage.epochs is None else stage.epochs
        name = "epochs" if last else f"{stage.name}.epochs"
        length = check_count(name, length, least=int(last))
        stages.append(Stage(stage, chosen, length, values, learning_rate if yours else None))
    if learning_rate is not None and not stages[-1].solver.has_rate:
        raise SettingError(
            f"the {stages[-1].solver.name} solver takes no learning_rate. Leave it out, pass "
            "solver='sgd', or set it in your optax optimizer."
        )
    return stages


def _solver(stage: Objective, params: Any, solver: Any) -> Solver:
    formula = stage.formula.with_biases(is_biased(params))
    if hasattr(solver, "init") and hasattr(solver, "update"):
        return Optax(formula, optimizer=solver)
    check_names("solver", [solver or stage.solver], SOLVERS)
    kind = SOLVERS[solver or stage.solver]
    params = stage.init if params is None else params
    is_own = not (isinstance(params, Params | None) or is_function(params))
    if is_own and not issubclass(kind, Optax):
        if solver:
            raise SettingError(
                f"solver {solver!r} takes Params, not a {type(params).__name__}. Pass "
                "solver='adam', or an optax optimizer such as optax.lbfgs()."
            )
        kind = Adam
    if issubclass(kind, SGD) and not formula.pair_terms:
        if solver:
            raise SettingError(
                f"solver {solver!r} samples pair terms, and {stage.name} has none. Write it with "
                "terms.pair, or pass solver='adam', 'newton' or an optax optimizer."
            )
        kind = Newton
    return kind(formula)


@kernel(static_argnums=0)
def _run(
    solver: Solver,
    summary: Arrays | None,
    arrays: Arrays,
    params: Params,
    settings: Settings,
    epochs: jax.Array,
) -> Params:
    params = mask_rank(params, settings.rank)
    if summary is not None:
        params = clear_unrated(solver.formula, params, summary)
    plan = solver.plan(arrays)
    settings = settings._replace(key=arrays.key)

    @jax.checkpoint  # under jax.grad, keep one state per epoch rather than one per tile
    def epoch(state: Any, done: jax.Array) -> Any:
        keyed = settings._replace(key=arrays.key + step_key(0, done + 1))
        return solver.step(plan, state, keyed, 1 - done * settings.pace)

    start = solver.init(plan, params, settings)
    return solver.params(plan, jax.lax.scan(epoch, start, epochs)[0])


def optimize(
    loss: Loss,
    params: Any,
    arrays: Arrays,
    hyper: Hyper | None = None,
    *,
    epochs: int | None = None,
    solver: Any = None,
    learning_rate: Any = None,
    rank: Any = None,
) -> Any:
    """Minimize `loss` from `params`, through all its stages. Pure: jit, vmap or differentiate it.

    `params`, `hyper`, `learning_rate` and `rank` may be traced. Nothing is checked for
    divergence, and the run cannot be interrupted; `train` adds both.

    Args:
        arrays: from `prepare`. Each step's random key comes from `arrays.key`.
        epochs, solver, learning_rate: as for `train`.
        rank: use only this many columns of the tables, and keep the others at zero.
    """
    objective = as_objective(loss)
    stages = choose_stages(objective, params, hyper, solver, epochs, learning_rate)
    for index, stage in enumerate(stages):
        own = stage.objective.own_arrays(arrays)
        stage.objective.require_suited(params, own)
        if stage.solver.formula.pair_terms and own.layout is None:
            raise SettingError(f"these arrays were not prepared for {objective.name}. Do so first.")
        settings = stage.settings(rank_of(params) if rank is None else rank)
        summary = summarize(stage.objective, arrays) if index else None
        sealed = stage.sealed(params, arrays).solver
        params = _run(sealed, summary, own, params, settings, jnp.arange(stage.epochs))
    return params
