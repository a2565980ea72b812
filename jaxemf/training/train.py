"""Train one loss, with validation, checkpoints and a progress bar."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

import jax
from jax.sharding import Mesh

from jaxemf import runtime
from jaxemf.data.dataset import Dataset
from jaxemf.errors import DivergenceError, check_count
from jaxemf.evaluation.evaluate import LOWER_IS_BETTER, evaluate
from jaxemf.evaluation.held_out import held_out
from jaxemf.objectives.objective import Loss, Predict, as_objective
from jaxemf.objectives.start import rank_of
from jaxemf.serving.model import Model
from jaxemf.solvers import ring
from jaxemf.solvers.optimize import choose_stages
from jaxemf.solvers.prepare import choose_graphs
from jaxemf.solvers.run import Run
from jaxemf.stderr import progress_bar
from jaxemf.training.checkpoint import Checkpoint
from jaxemf.training.job import Job, check_hyper, check_number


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
    init: Any = None,
    predict: Predict | None = None,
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
        init: starting values: `Params`, which set the rank, or any pytree of arrays. Or a function
            of `(arrays, rank, key)` that returns either.
        predict: `(params, arrays, users, items) -> scores`, from row numbers to the loss's scale,
            if the model is not p·q and any biases. Ratings, lists and evaluation all follow it.
        progress: show a bar on stderr; by default only in a terminal or a notebook.
        mesh: devices over which to shard the ratings and the factors, and to find neighbors.
        graphs: by name: a dict of settings, a builder, or a built graph.
        checkpoint: a file that is written every `checkpoint_every` epochs. The same call resumes
            from it, to the same result.

    Raises:
        DivergenceError: if the settings make the numbers blow up.
    """
    objective, given = as_objective(loss, predict), check_hyper(hyper)
    chosen, names = choose_graphs(objective, data, graphs), list(graphs or ())
    job = Job(objective, data, chosen, normalize, biases, names, ring.flatten(mesh), init=init)
    if learning_rate is not None:
        learning_rate = check_number("learning_rate", learning_rate, positive=True)
    solving = given, solver, epochs, learning_rate
    stages = choose_stages(
        objective, init, *solving
    )  # so that a slip shows before graphs are built
    seed, every = check_count("seed", seed, 0), check_count("checkpoint_every", checkpoint_every)
    patience = check_count("patience", patience)
    job.require_agreement((rank, seed, normalize, [stage[2:] for stage in stages]))
    start = jax.device_get(job.start(job.rank(rank), seed))
    stages = job.admit(choose_stages(objective, start, *solving), start)
    validation = None if validation is None else held_out(data, validation)

    file = saved = best = None
    if checkpoint is not None:
        about = [stage.identity for stage in stages], patience
        inputs = job.inputs(stages, start), validation and validation[:3]
        file = Checkpoint(checkpoint, "checkpoint", about, inputs)
        saved = file.load(job.mesh)
    run = Run(job.arrays, [stages], [rank_of(start)], [start], [seed], job.mesh)
    if saved and (rest := run.restore(*saved)):
        best = jax.tree.unflatten(jax.tree.structure(start), rest)

    numbers = {"learning_rate": learning_rate, **given}
    suspects = [f"{name}={value:g}" for name, value in numbers.items() if value is not None]
    suspects += ["init"] * (init is not None) + ["the optimizer's step"] * hasattr(solver, "init")
    (history,) = run.histories
    with progress_bar(progress, sum(s.epochs for s in stages), objective.name, "epoch") as bar:
        bar.update(len(history))
        for (value,) in run.epochs():
            validated = validation is not None and run.in_last_stage
            params = run.params()[0] if validated or run.epoch == run.current.epochs else None
            if not math.isfinite(value) or (params is not None and not job.is_sound(params)):
                raise _diverged(run, suspects)
            if validated:
                stale = _validate(job.model(params, stages), validation, history)
                best = best if stale else params
                if stale >= patience:
                    run.wind_down()
            if file and run.epoch % every == 0:
                notes, state = run.snapshot()
                file.save(notes, (state, best))
            bar.set_postfix(loss=value, refresh=False)
            bar.update()
    params = run.params()[0] if best is None else best
    if not job.is_sound(params):
        raise _diverged(run, suspects)
    return job.model(params, stages, history, seed=seed)


def _validate(model: Model, validation: Any, history: list[dict[str, Any]]) -> int:
    """Add the model's score to the last row of `history`; returns the epochs since the best."""
    metric = "rmse" if model.rater else "ndcg"
    column = f"validation_{metric}"
    history[-1][column] = evaluate(model, validation, metrics=[metric])[metric]
    scores = [row[column] for row in history if column in row]
    return len(scores) - 1 - scores.index((min if metric in LOWER_IS_BETTER else max)(scores))


def _diverged(run: Run, suspects: list[str]) -> DivergenceError:
    cause = (
        f"Suspect {', '.join(suspects)}: lower the step, and keep weights from 0 up."
        if suspects
        else "Check that the loss is finite and bounded below, or set a small learning_rate."
    )
    return DivergenceError(
        f"{run.current.objective.name} diverged by epoch {run.epoch} under the "
        f"{run.current.solver.name} solver. {cause}"
    )
