"""Factors for new people: the model's own loss, minimized over their rows with the items fixed.

Table terms that read a graph are left out. Those on items are constant here, and those that tie
users together have no links for a newcomer.
"""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from jaxemf import runtime
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError
from jaxemf.graphs import GraphSet
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.objective import as_objective
from jaxemf.serving.scorers.build import factors
from jaxemf.serving.scorers.scorer import Scorer
from jaxemf.serving.trained import Trained
from jaxemf.solvers.contract import Plan, Settings
from jaxemf.solvers.newton import Newton
from jaxemf.solvers.optimize import Stage
from jaxemf.solvers.prepare import rated_pairs, rating_scale, targets
from jaxemf.solvers.run import Run

_SWEEPS = 12
_GATHERED = 2**23  # numbers of the item table that one batch of people may read


@dataclasses.dataclass(frozen=True)
class _Untiled(Newton):
    """Tiles would take a new shape, and so a new program, for every history."""

    def threads_for(self, arrays: Arrays) -> int:
        return 1

    def plan(self, arrays: Arrays) -> Plan:
        return jax.device_put(Plan(arrays, arrays, None))

    def evaluate(self, plan: Plan, params: Params, settings: Settings) -> tuple[jax.Array, Params]:
        value, gradient = jax.value_and_grad(self.formula)(params, plan.arrays, settings.hyper)
        return value, self.trainable(gradient, settings)


def fold_in(
    trained: Trained, data: Dataset, graphs: GraphSet, histories: sp.csr_array, exclude: Any
) -> Scorer:
    """A scorer whose users are the rows of `histories`, which holds raw ratings."""
    runtime.require_jax()
    if trained.loss is None:
        raise SettingError(
            f"serving new people takes the loss {trained.loss_name!r}, and a model file holds no "
            "code. Pass it when you load the model: jaxemf.load(path, loss=...)."
        )
    objective, params = as_objective(trained.loss), trained.params
    terms = tuple(term for term in objective.terms if term.per_pair or not term.graphs)
    own = dataclasses.replace(objective, terms=terms, frozen=("items", "item_bias", "extras"))
    formula = own.formula.with_biases(biased := params.user_bias is not None)
    if objective.seal:
        objective.seal.require_unbroken(objective.formula.with_biases(biased), objective.name)

    counts = np.diff(histories.indptr)
    users, items = np.repeat(np.arange(len(counts)), counts), histories.indices
    per_rating, whole = {}, {}
    for name in {*formula.pair_graphs, *objective.graphs, *trained.settings["plain_graphs"]}:
        graph = graphs.get(name, objective.builders.get(name))
        if name in formula.pair_graphs or graph.axes == ("users", "items"):
            per_rating[name] = graph.for_users(histories, exclude).at(users, items)
        else:
            whole[name] = graph.operand()
    normalize = trained.settings["normalize"]
    known = rated_pairs(
        data.user_rows[:0],
        data.item_rows[:0],
        targets(data.ratings, data, normalize),
        (counts, data.item_counts),
    ).replace(graphs=whole)
    everyone = known.replace(
        users=users, items=items, ratings=targets(histories.data, data, normalize)
    )

    stage = Stage(own, _Untiled(formula), _SWEEPS, objective.resolve(trained.hyper)[-1], None)
    batch = np.cumsum(counts) * params.users.shape[1] // _GATHERED
    bounds = np.flatnonzero(np.diff(batch, prepend=-1, append=-1)).tolist()
    solved = [
        _solve(stage, params, *_padded(everyone, per_rating, first, last))
        for first, last in itertools.pairwise(bounds)
    ]
    rows = jax.tree.map(lambda *parts: np.concatenate(parts), *solved)
    scorer = factors(formula, params.replace(**rows), known, rating_scale(data, normalize))
    return dataclasses.replace(scorer, known_users=counts > 0)


def _padded(
    everyone: Arrays, per_rating: dict[str, np.ndarray], first: int, last: int
) -> tuple[Arrays, int]:
    """These people's ratings, padded by a spare user to one of a few sizes, and their number."""
    span = slice(*np.searchsorted(everyone.users, [first, last]))
    people, size = last - first, span.stop - span.start
    rows, spare = _roomy(people, 4), _roomy(size, 512) - size
    counts = np.zeros(rows, everyone.user_counts.dtype)
    counts[:people], counts[-1] = everyone.user_counts[first:last], spare
    filler = np.resize(np.flatnonzero(everyone.item_counts), spare)

    def pad(values: np.ndarray, fill: Any) -> np.ndarray:
        return np.pad(values[span], (0, spare), constant_values=fill)

    padded = everyone.replace(
        users=pad(everyone.users - first, rows - 1).astype(np.int32),
        items=np.append(everyone.items[span], filler).astype(np.int32),
        ratings=pad(everyone.ratings, everyone.mean),
        user_counts=counts,
        item_counts=np.maximum(everyone.item_counts, 1),
        graphs=everyone.graphs | {name: pad(values, 0) for name, values in per_rating.items()},
    )
    return padded, people


def _roomy(size: int, least: int) -> int:
    """The first of least, 4 × least, 16 × least, ... above `size`."""
    return least if least > size else _roomy(size, 4 * least)


def _solve(stage: Stage, trained: Params, arrays: Arrays, people: int) -> dict[str, Any]:
    own = {"users": trained.users, "user_bias": trained.user_bias}
    rows = len(arrays.user_counts)
    typical = jax.tree.map(lambda table: np.repeat(table.mean(0)[None], rows, axis=0), own)
    start = trained.replace(**typical)
    run = Run(arrays, [[stage.sealed(start, arrays)]], [start.users.shape[1]], [start])
    list(run.epochs())
    (solved,) = run.params()
    return jax.tree.map(lambda table: table[:people], {name: getattr(solved, name) for name in own})
