"""Train one loss: a Python loop over compiled epochs, so that it can be watched and stopped."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxemf import runtime
from jaxemf.data.dataset import Dataset
from jaxemf.errors import DivergenceError, check_count
from jaxemf.evaluation.evaluate import LOWER_IS_BETTER, evaluate
from jaxemf.evaluation.held_out import held_out
from jaxemf.objectives.arrays import Params
from jaxemf.objectives.objective import Loss, as_objective
from jaxemf.objectives.start import choose_rank, complete, given_rank, initialize
from jaxemf.runtime import kernel
from jaxemf.serving.model import Model
from jaxemf.solvers import ring
from jaxemf.solvers.contract import Solver
from jaxemf.solvers.optimize import Stage, choose_stages
from jaxemf.solvers.prepare import choose_graphs
from jaxemf.stderr import progress_bar
from jaxemf.training.checkpoint import Checkpoint
from jaxemf.training.job import Job, check_hyper, check_number

_COOLING = 5  # epochs in which a decaying step goes to zero once validation stops improving


@runtime.own_mesh()
def train(
    loss: Loss,
    data: Dataset,
    *,
    rank: int | None = None,
    hyper: Mapping[str, Any] | None = None,
    biases: bool = False,
    normalize: bool = True,
    solver: Any = None,
    learning_rate: float | None = None,
    epochs: int | None = None,
    validation: Any = None,
    patience: int = 5,
    init: Params | None = None,
    seed: int = 0,
    progress: bool | None = None,
    mesh: Mesh | None = None,
    graphs: Mapping[str, Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int = 1,
) -> Model:
    """Minimize `loss(params, arrays, hyper)` on `data`. The same seed gives the same model.

    Args:
        loss: one of `jaxemf.losses`, a sum of terms, or any plain function.
        rank: K, the number of factors; 32 by default.
        hyper: hyperparameters; the rest take the loss's defaults. "stage.epochs" sets the length
            of an earlier stage.
        biases: add μ + b_u + b_i to the prediction, with the ridge `hyper["bias_ridge"]`.
        normalize: let the loss see ratings in [0, 1]. Results are on the raw scale either way.
        solver: "sgd", "newton", "adam", the papers' "constant_sgd" or "gradient_descent",
            "spectral" for an all-pairs loss, or an optax optimizer. By default the loss's own;
            "adam" for a plain function.
        learning_rate: the step size; by default derived from the loss's curvature.
        epochs: of the last stage.
        validation: held-out rows. The best epoch on them is returned, and training winds down
            after `patience` epochs without a gain.
        init: starting values; they set the rank.
        progress: show a bar on stderr; by default only in a terminal or a notebook.
        mesh: devices over which to shard the ratings and the factors, and to find neighbors.
        graphs: by name: a dict of settings, a builder, or a built graph.
        checkpoint: a file that is written every `checkpoint_every` epochs. The same call resumes
            from it, to the same result.

    Raises:
        DivergenceError: if the settings make the numbers blow up.
    """
    objective, given = as_objective(loss), check_hyper(hyper)
    chosen = choose_graphs(objective, data, graphs)
    job = Job(objective, data, chosen, normalize, biases, list(graphs or ()), ring.flatten(mesh))
    if learning_rate is not None:
        learning_rate = check_number("learning_rate", learning_rate, positive=True)
    biased = biases or getattr(init, "user_bias", None) is not None
    stages = choose_stages(objective, biased, given, solver, epochs, learning_rate)
    seed, every = check_count("seed", seed, 0), check_count("checkpoint_every", checkpoint_every)
    job.require_agreement((rank, seed, normalize, [stage[2:] for stage in stages]))
    params = _start(job, rank, init, seed)
    stages = job.admit(stages, params)
    if init is not None:
        params = job.enter(stages[0], params)

    validation = None if validation is None else held_out(data, validation)
    run = _Run(job, stages, validation, check_count("patience", patience), every)
    if checkpoint is not None:
        about = [stage.identity for stage in stages], patience
        inputs = job.inputs, params, validation and validation[:3]
        run.file = Checkpoint(checkpoint, "checkpoint", about, inputs)
    suspects = {"learning_rate": learning_rate, **given}
    run.suspects = [f"{name}={value:g}" for name, value in suspects.items() if value is not None]
    run.suspects += ["init"] * (init is not None) + ["the optimizer's step"] * hasattr(
        solver, "init"
    )
    with progress_bar(progress, sum(s.epochs for s in stages), objective.name, "epoch") as bar:
        params = run.finish(params, bar)
    return job.model(params, stages, run.notes.history, seed=seed)


def _start(job: Job, rank: int | None, init: Params | None, seed: int) -> Params:
    objective = job.objective
    if init is not None:
        rank = given_rank("init", init, job.arrays, rank)
    width = choose_rank(objective, job.arrays if objective.rank else None, rank)
    job.require_memory(width)
    return complete(init, jax.device_get(initialize(objective, job.arrays, width, seed)))


@dataclasses.dataclass
class _Notes:
    """Where a run stands. With the solver's state and the best parameters, it is a checkpoint."""

    stage: int = 0
    epoch: int = 0
    cooling: list[float] | None = None  # `remaining` for the last epochs, once validation stalls
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best: float = math.inf
    best_epoch: int = 0


@dataclasses.dataclass
class _Run:
    job: Job
    stages: list[Stage]
    validation: Any
    patience: int
    every: int
    file: Checkpoint | None = None
    suspects: list[str] = dataclasses.field(default_factory=list)
    notes: _Notes = dataclasses.field(default_factory=_Notes)
    best: Params | None = None

    def finish(self, params: Params, bar: Any) -> Params:
        """Run, or resume, every stage."""
        saved = self.file.load(self.job.mesh) if self.file else None
        if saved:
            self.notes = _Notes(**saved[0])
            bar.update(len(self.notes.history))
        for index in range(self.notes.stage, len(self.stages)):
            stage = self.stages[index]
            if not saved:
                self.notes = _Notes(index, history=self.notes.history)
                params = self.job.enter(stage, params) if index else params
            params, saved = self._stage(stage, params, saved and saved[1], bar), None
        return params

    def _stage(self, stage: Stage, params: Params, saved: Any, bar: Any) -> Params:
        notes, arrays = self.notes, stage.objective.own_arrays(self.job.arrays)
        solver = stage.solver.spread(arrays, self.job.mesh)
        plan = solver.plan(arrays)
        cell = stage.cell(params.users.shape[1])
        state = solver.init(plan, params, cell)
        validated = self.validation is not None and notes.stage == len(self.stages) - 1
        if saved:
            shape = jax.tree.structure((_pack(solver, state), params if validated else None))
            packed, self.best = jax.tree.unflatten(shape, saved)
            state = _unpack(solver, packed)
        while notes.epoch < stage.epochs and notes.cooling != []:
            remaining = notes.cooling.pop(0) if notes.cooling else 1 - notes.epoch / stage.epochs
            state, loss = solver.step(plan, state, cell, remaining)
            notes.epoch += 1
            row = {"epoch": notes.epoch, "stage": stage.objective.name, "loss": float(loss)}
            self._require(math.isfinite(loss))
            if validated:
                row |= self._validate(jax.device_get(solver.params(plan, state)), solver)
            notes.history.append(row)
            if self.file and notes.epoch % self.every == 0:
                tables = jax.device_get(_pack(solver, state)), self.best
                self.file.save(dataclasses.asdict(notes), tables)
            bar.set_postfix(loss=row["loss"], refresh=False)
            bar.update()
        params = self.best or jax.device_get(solver.params(plan, state))
        self._require(self.job.is_sound(params))
        return params

    def _validate(self, params: Params, solver: Solver) -> dict[str, float]:
        self._require(self.job.is_sound(params))
        notes, metric = self.notes, "rmse" if self.job.predicts_ratings else "ndcg"
        model = self.job.model(params, self.stages)
        value = evaluate(model, self.validation, metrics=[metric])[metric]
        badness = value if metric in LOWER_IS_BETTER else -value
        if badness < notes.best:
            notes.best, notes.best_epoch, self.best = badness, notes.epoch, params
        elif notes.cooling is None and notes.epoch - notes.best_epoch >= self.patience:
            # Stopping at a large step would return its noise, so let the step die away first.
            epochs = self.stages[-1].epochs
            last = min(_COOLING * solver.decays, epochs - notes.epoch)
            notes.cooling = np.linspace(1 - notes.epoch / epochs, 0, last + 1)[:-1].tolist()
        return {f"validation_{metric}": value}

    def _require(self, sound: bool) -> None:
        if sound:
            return
        stage = self.stages[self.notes.stage]
        cause = (
            f"Suspect {', '.join(self.suspects)}: lower the step, and keep weights from 0 up."
            if self.suspects
            else "Check that the loss is finite and bounded below, or set a small learning_rate."
        )
        raise DivergenceError(
            f"{stage.objective.name} diverged by epoch {self.notes.epoch} under the "
            f"{stage.solver.name} solver. {cause}"
        )


@kernel(static_argnums=0)
def _pack(solver: Solver, state: Any) -> Any:
    return ring.replicate(solver.pack(state), solver.mesh)


@kernel(static_argnums=0)
def _unpack(solver: Solver, state: Any) -> Any:
    return solver.unpack(state)
