"""Minimize a model's loss over the rows of new people."""

from __future__ import annotations

import dataclasses
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime
from jaxemf.errors import SettingError
from jaxemf.graphs import GraphSet
from jaxemf.objectives.arrays import Arrays, Hyper, Params, is_biased
from jaxemf.objectives.formula import Formula, Term
from jaxemf.objectives.identity import is_shipped, sealed
from jaxemf.objectives.objective import Objective, as_objective
from jaxemf.objectives.sampling import step_key
from jaxemf.objectives.start import DEFAULT_RANK, rank_of
from jaxemf.serving.fold_in.newcomers import Newcomers, Room
from jaxemf.serving.fold_in.tables import Tables, examine
from jaxemf.serving.scorers.build import factors, predicted
from jaxemf.serving.scorers.predicted import Joined, Predicted, Program
from jaxemf.serving.scorers.scorer import Scorer
from jaxemf.serving.trained import Trained
from jaxemf.solvers.contract import Plan, Settings
from jaxemf.solvers.derivatives import per_row
from jaxemf.solvers.newton import Newton
from jaxemf.solvers.optimize import Stage
from jaxemf.solvers.prepare import rating_scale
from jaxemf.solvers.run import Run

_SWEEPS = 12
_GATHERED = 2**23  # numbers of the item table that one batch of people may read
_DRAWN = 2**15  # a random loss is averaged over keys until it has sampled about so many times
_SAMPLE = 16  # training users on whom a user's own code is examined
_PEOPLE = " people"  # among the hyperparameters, so that a new number compiles nothing
_EXAMINED: weakref.WeakKeyDictionary[Trained, Tables] = weakref.WeakKeyDictionary()


def fold_in(trained: Trained, graphs: GraphSet, histories: sp.csr_array, exclude: Any) -> Scorer:
    """A scorer whose users are the rows of `histories`, which holds raw ratings."""
    runtime.require_jax()
    objective, params, data = _objective(trained), trained.params, graphs.data
    formula = objective.formula.with_biases(is_biased(params))
    hyper, scale = (
        objective.resolve(trained.hyper)[-1],
        rating_scale(data, trained.settings["normalize"]),
    )
    if trained not in _EXAMINED:
        _EXAMINED[trained] = _tables(trained, objective, formula, hyper, graphs)
    tables = _EXAMINED[trained]
    everyone = Newcomers.of(objective, trained.settings, graphs, histories, exclude)
    known, parts = everyone.arrays.user_counts > 0, []
    most = _GATHERED // (rank_of(params) or DEFAULT_RANK), len(known)
    if tables.room:
        most = max(tables.room.ratings // 2, 1), max(tables.room.users - 1, 1)
    for people in everyone.batches(*most):
        count, room = people.stop - people.start, tables.room or everyone.room(people)
        arrays, start = everyone.batch(people, room), tables.start(params, count, room.users)
        solved = _solve(objective, formula, tables, start, arrays, hyper | {_PEOPLE: count})
        parts.append((solved, arrays, count))

    if objective.predict:
        program: Any = objective.predict
        scorers = [predicted(Program.of(program, p, a), p, a, scale) for p, a, _ in parts]
        sizes = [count for *_, count in parts]
        return Joined(scorers, np.cumsum([0, *sizes]), known, trained.scorer.known_items)
    rows = {
        name: np.concatenate([getattr(solved, name)[:count] for solved, _, count in parts])
        for name in ("users", "user_bias")
        if getattr(params, name) is not None
    }
    scorer = factors(formula, params.replace(**rows), everyone.arrays, scale)
    return dataclasses.replace(scorer, known_users=known)


def _objective(trained: Trained) -> Objective:
    """The terms of the model's last stage that place a user, with all but the users frozen."""
    if trained.loss is None:
        raise SettingError(
            f"serving new people takes the loss {trained.loss_name!r}, and a model file holds no "
            "code. Pass it when you load the model: jaxemf.load(path, loss=...)."
        )
    objective = as_objective(trained.loss)
    if objective.seal:
        formula = objective.formula.with_biases(is_biased(trained.params))
        objective.seal.require_unbroken(formula, objective.name)
    if isinstance(trained.scorer, Predicted):
        trained.scorer.require_unedited()
    # With all other rows fixed, each person's row is a problem of its own.
    terms = tuple(dataclasses.replace(t, separable=True) for t in objective.terms if t.fold_in)
    if "targets" in trained.settings:  # it was saved without the people, whom the graphs come from
        terms = tuple(term for term in terms if not term.graphs)
    if not any(term.per_pair or term.graphs or not is_shipped(term.function) for term in terms):
        raise SettingError(
            f"{objective.name} cannot serve new people, since no term of it ties a user to their "
            "ratings. Train again with them."
        )
    return dataclasses.replace(objective, terms=terms, frozen=("items", "item_bias", "extras"))


def _tables(
    trained: Trained, objective: Objective, formula: Formula, hyper: Hyper, graphs: GraphSet
) -> Tables:
    if is_shipped(objective.predict, *(term.function for term in formula.table_terms)):
        return Tables.of_params(trained.params)
    data, scorer = graphs.data, trained.scorer
    users = len(scorer.arrays.user_counts) if isinstance(scorer, Predicted) else len(data.users)
    rated = np.flatnonzero(data.user_counts)
    some = rated[:: len(rated) // min(_SAMPLE, max(len(rated) // 2, 1))][:_SAMPLE][: users - 1]
    sample = Newcomers.of(objective, trained.settings, graphs, data.matrix[some], some)
    return examine(
        formula, objective.predict, trained.params, hyper, sample, Room(users, len(data))
    )


def _solve(
    objective: Objective, formula: Formula, tables: Tables, start: Any, arrays: Arrays, hyper: Any
) -> Any:
    if not any(tables.by_user):  # the model predicts from the history alone
        return start
    formula = sealed(formula, start, arrays, hyper)
    packs = not isinstance(start, Params) or tables.by_user != Tables.of_params(start).by_user
    if packs:
        term = Term(objective.name, _Unpacking(formula, tables), per_pair=False, separable=True)
        formula, start = Formula((term,), None, formula.frozen, formula.seal), tables.pack(start)
    # Without pair terms, Newton has only a diagonal to precondition by.
    stage = Stage(
        objective, _Untiled(formula), _SWEEPS * (1 if formula.pair_terms else 3), hyper, None
    )
    run = Run(arrays, [[stage]], [rank_of(start)], [start], [0])
    list(run.epochs())
    return tables.unpack(*run.params()) if packs else run.params()[0]


@dataclasses.dataclass(frozen=True)
class _Unpacking:
    """A loss, as a function of what `Tables.pack` gives."""

    formula: Formula
    tables: Tables

    def __call__(self, packed: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        return self.formula(self.tables.unpack(packed), arrays, hyper)


@dataclasses.dataclass(frozen=True)
class _Untiled(Newton):
    """Tiles would take a new shape, and so a new program, for every history."""

    def threads_for(self, arrays: Arrays) -> int:
        return 1

    def plan(self, arrays: Arrays) -> Plan:
        return jax.device_put(Plan(arrays, arrays if self.formula.pair_terms else None, None))

    def evaluate(self, plan: Plan, params: Params, settings: Settings) -> tuple[jax.Array, Params]:
        def under(step: jax.Array) -> Any:
            arrays = plan.arrays.replace(key=step_key(0, step))
            return jax.value_and_grad(self.formula)(params, arrays, settings.hyper)

        keys = (
            int(np.clip(_DRAWN // len(plan.arrays.ratings), 2, 64)) if self.formula.is_random else 1
        )
        each = jax.vmap(under)(jnp.arange(keys)) if keys > 1 else None
        value, slope = jax.tree.map(lambda v: v.mean(0), each) if each else under(jnp.int32(0))
        is_new = jnp.arange(len(params.users)) < settings.hyper[_PEOPLE]
        own = {"users": slope.users, "user_bias": slope.user_bias}
        own = jax.tree.map(lambda table: jnp.where(per_row(is_new, table), table, 0), own)
        return value, self.trainable(slope.replace(**own), settings)
