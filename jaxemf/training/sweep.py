"""Train a grid of settings, score each on held-out rows, and keep the best."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import jax
import pandas as pd
from jax.sharding import Mesh

from jaxemf import runtime
from jaxemf.data import split
from jaxemf.data.dataset import Dataset
from jaxemf.errors import DivergenceError, SettingError, check_count, check_names
from jaxemf.evaluation.evaluate import METRICS, on_one_yardstick
from jaxemf.evaluation.held_out import held_out
from jaxemf.graphs import GraphSet
from jaxemf.graphs.building import PARTS
from jaxemf.objectives.objective import Loss, Predict, as_objective
from jaxemf.serving.model import Model
from jaxemf.solvers import ring
from jaxemf.solvers.optimize import choose_stages
from jaxemf.solvers.prepare import choose_graphs
from jaxemf.training.checkpoint import Checkpoint
from jaxemf.training.cross_validation import refuse_built_graphs
from jaxemf.training.grid import OPTIONS, Grid, expand, interpret, require_effect, serving
from jaxemf.training.job import Job, check_hyper, check_number
from jaxemf.training.search import Search, Trial
from jaxemf.training.train import train

_RUNGS = (0.25, 0.5, 1.0)  # shares of the epochs, between which halving drops the worse half


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """What `sweep` found.

    Attributes:
        table: a row per cell, in the grid's order: its values, its metrics and its "status":
            "ok", "diverged", "pruned" by halving, or "interrupted". Only "ok" rows have metrics.
        margins: for each row and metric, half the 95% interval over the choice of users.
        select: the metric that picks the best cell.
        interrupted: whether Ctrl-C ended the sweep early.
    """

    table: pd.DataFrame
    margins: pd.DataFrame
    select: str
    interrupted: bool
    _cells: list[dict[str, Any]]
    _order: list[int]  # the finished cells, best first
    _model: Callable[[int], Model]

    @property
    def _best(self) -> int:
        if not self._order:
            error = SettingError if self.interrupted else DivergenceError
            remedy = "Run it again" if self.interrupted else "Try a smaller learning_rate"
            raise error(f"no cell of the sweep finished, so there is no best. {remedy}.")
        return self._order[0]

    @property
    def best_settings(self) -> dict[str, Any]:
        """The best cell's values."""
        return self._cells[self._best]

    @cached_property
    def best(self) -> Model:
        """The best cell's model. If the sweep held rows out itself, it is refit on all of them."""
        return self._model(self._best)

    def plot(self, x: str | None = None, y: str | None = None, metric: str | None = None) -> Any:
        """A heat map over two settings, or a curve over one; by default the first that vary."""
        from jaxemf.evaluation.figures.plots import heat_map

        names = [name for name in self.table if name not in (*METRICS, "status", y)]
        varied = [name for name in names if self.table[name].astype(str).nunique() > 1] or names
        if x is None and varied:
            x, y = varied[0], y or next(iter(varied[1:]), None)
        return heat_map(self.table, str(x), y, metric or self.select)

    def frontier(self, accuracy: str = "ndcg", explainability: str = "mep", **options: Any) -> Any:
        """Accuracy against explainability along the settings that vary; see `plots.frontier`."""
        from jaxemf.evaluation.figures.plots import frontier

        return frontier(self.table, accuracy, explainability, margins=self.margins, **options)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str:
        return self.table._repr_html_()


@runtime.own_mesh()
def sweep(
    loss: Loss,
    data: Dataset,
    grid: Grid,
    *,
    validation: Any = None,
    folds: int | None = None,
    select: str | None = None,
    metrics: Iterable[str] = (),
    evaluation: Mapping[str, Any] | None = None,
    halving: bool = False,
    hyper: Mapping[str, Any] | None = None,
    graphs: Mapping[str, Any] | None = None,
    init: Any = None,
    predict: Predict | None = None,
    batch: int | None = None,
    memory: float | None = None,
    mesh: Mesh | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> SweepResult:
    """Train and score every cell of `grid`. Each cell gives what its own `train` would.

    Ctrl-C returns the cells that have finished.

    Args:
        grid: lists of values by name, or a list of cells. A name is a hyperparameter, one of
            `options`, "stage.epochs", or "graph.setting" such as "user_neighbors.k". Or it is
            "explainability" or "explainable_only", as for `recommend`: those train nothing anew,
            and bring "ndcg" and "mep" into the table.
        validation: the rows to score on. By default a tenth of each user's ratings is held out.
        folds: score by k-fold cross-validation instead, with the graphs rebuilt in each fold.
        select: the metric that picks the best; "rmse", or "ndcg" where there are no ratings to
            predict or the grid shapes the lists.
        metrics: further metrics for the table, as named by `evaluate`.
        evaluation: keywords of `evaluate`, such as `{"theta": 0.3, "n": 5}`. Every cell's MEP is
            measured against one graph, which the grid's values do not change.
        halving: drop the worse half of the cells after a quarter of the epochs, and again after
            half. That takes half the time, and may lose a cell that starts slowly.
        hyper, graphs, init, predict: as for `train`, for every cell.
        batch: cells under one `vmap` on each device; by default what suits the device.
        memory: bytes for the cells' tables; by default half of what is free.
        mesh: devices over which to spread the cells, and on which `best` is refit.
        checkpoint: a file that keeps finished cells. The same call resumes from it.
        options: rank, seed, learning_rate, epochs, solver, biases and normalize, as for `train`.
    """
    check_names("option", options, OPTIONS)
    objective, cells, mesh = as_objective(loss, predict), expand(grid), ring.flatten(mesh)
    choose_graphs(objective, data, graphs)
    if validation is not None and folds is not None:
        raise SettingError("give either validation or folds, not both.")
    if validation is None:
        refuse_built_graphs(objective, graphs)
    seed = check_count("seed", options.get("seed", 0), 0)
    if folds is not None:
        splits = split.k_fold(data, folds, seed)
    else:
        splits = [split.per_user(data, 0.1, seed) if validation is None else (data, validation)]

    shared = options | check_hyper(hyper)
    settings = [shared | cell for cell in cells]
    bases = [choose_graphs(objective, part, graphs) for part, _ in splits]
    trials = [_trials(objective, init, base, settings, n, mesh) for n, base in enumerate(bases)]
    trials[0][0].job.require_agreement([(t.rank, t.seed, t.stages[-1][2:]) for t in trials[0]])
    rated = all(trial.stages[-1].objective.predicts_ratings for fold in trials for trial in fold)
    shaped = ["ndcg", "mep"] * any(trial.serving for trial in trials[0])
    select = select or ("rmse" if rated and not shaped else "ndcg")
    evaluation = dict(evaluation or {})
    metrics = evaluation.pop("metrics", None) or metrics
    wanted = [select, *shaped, *([metrics] if isinstance(metrics, str) else metrics)]
    check_names("metric", wanted, METRICS)
    wanted = [name for name in METRICS if name in wanted or (rated and name in ("rmse", "mae"))]
    tests, file = [held_out(*parts, evaluation.get("repeat", False)) for parts in splits], None
    judges: list[Any] = [
        functools.partial(on_one_yardstick(base, evaluation), test=test)
        for base, test in zip(bases, tests, strict=True)
    ]
    every = [trial for fold in trials for trial in fold]
    if checkpoint is not None:
        runs = [(t.rank, t.seed, t.serving, [stage.identity for stage in t.stages]) for t in every]
        firsts = {t.job: t for t in reversed(every)}.values()
        inputs = [t.job.inputs(t.stages, t.start()) for t in firsts], [test[:3] for test in tests]
        about = runs, select, wanted, halving, bases[0].settings, repr(evaluation)
        file = Checkpoint(checkpoint, "sweep", about, inputs)

    budget = runtime.free_memory() / 2 if memory is None else check_number("memory", memory, True)
    batch = batch if batch is None else check_count("batch", batch)
    search = Search(every, judges, wanted, select, budget, batch, mesh, file)
    interrupted = search.run(_RUNGS if halving else (1.0,), progress)

    leader = search.leader if validation is not None else None
    choices = [trial.job.graphs.choices for trial in trials[0]]

    def model(cell: int) -> Model:
        if leader and leader[1] == cell:
            return leader[2]
        chosen: Any = interpret(objective, settings[cell]) | {"graphs": choices[cell]}
        return train(objective, data, init=init, mesh=mesh, progress=progress, **chosen)

    found, order = search.table(), search.ranked(search.rows, 1)
    table = pd.concat([pd.DataFrame(cells, found.index), found[[*wanted, "status"]]], axis=1)
    margins = pd.DataFrame({name: found[f"{name}_margin"] for name in wanted})
    return SweepResult(table, margins, select, interrupted, cells, order, model)


def _trials(
    objective: Any, init: Any, base: GraphSet, cells: list[Any], fold: int, mesh: Mesh | None
) -> list[Trial]:
    """A trial for each cell. Those with the same graphs and scale share a job, so one build."""
    jobs, shapes, admitted, twins, trials = {}, {}, {}, {}, []  # type: ignore[var-annotated]
    for row, cell in enumerate(cells):
        options = interpret(objective, cell)
        require_effect(objective, changed := options["graphs"])
        normalize, biases = options.get("normalize", True), options.get("biases", False)
        key = json.dumps([changed, normalize, biases], sort_keys=True, default=repr)
        if key not in jobs:
            chosen = base.with_choices(changed)
            given = objective, base.data, chosen, normalize, biases, list(chosen.choices), mesh
            jobs[key] = Job(*given, sharded=False, init=init)
        job, rate = jobs[key], options.get("learning_rate")
        rate = rate if rate is None else check_number("learning_rate", rate, positive=True)
        solving = check_hyper(options["hyper"]), options.get("solver"), options.get("epochs"), rate
        rank, seed = job.rank(options.get("rank")), check_count("seed", options.get("seed", 0), 0)
        if (shape := (job, job.pads or rank)) not in shapes:
            choose_stages(objective, init, *solving)  # so that a slip shows before graphs are built
            job.arrays  # noqa: B018  Built here, and not under the trace below.
            shapes[shape] = jax.eval_shape(functools.partial(job.start, rank, 0))
        stages = choose_stages(objective, shapes[shape], *solving)
        if (kind := (shape, *((stage.solver, *stage.hyper) for stage in stages))) not in admitted:
            admitted[kind] = job.admit(stages, shapes[shape], changed.keys() - PARTS.values())
        stages = [
            stage._replace(objective=known.objective, solver=known.solver)
            for stage, known in zip(stages, admitted[kind], strict=True)
        ]
        twin = twins.setdefault((kind, rank, seed, repr([stage[2:] for stage in stages])), row)
        trials.append(Trial(job, stages, rank, seed, fold, row, serving(objective, cell), twin))
    return trials
