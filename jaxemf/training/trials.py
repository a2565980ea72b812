"""The runs of a sweep: grouped by shape, trained in batches, and paused for halving."""

from __future__ import annotations

import collections
import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxemf import machine, runtime, threads
from jaxemf.objectives.arrays import Params
from jaxemf.objectives.start import initialize
from jaxemf.serving.model import Model
from jaxemf.solvers import ring
from jaxemf.solvers.batch import Batch
from jaxemf.solvers.contract import Plan
from jaxemf.solvers.optimize import Stage
from jaxemf.training.job import Job


@dataclasses.dataclass(eq=False)
class Trial:
    """One cell on one split."""

    job: Job
    stages: list[Stage]
    rank: int
    seed: int
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    paused: Any = None  # the last stage's epochs done and its state, if it is to go on

    def model(self, padded: Params) -> Model | None:
        """The model of the tables that this trial trained, or None if they diverged."""
        if not self.job.is_sound(padded):
            return None
        params = padded.replace(
            users=padded.users[:, : self.rank], items=padded.items[:, : self.rank]
        )
        if padded.extras:
            shapes = jax.eval_shape(
                lambda seed: initialize(self.job.objective, self.job.arrays, self.rank, seed), 0
            )
            params = jax.tree.map(lambda t, s: t[tuple(map(slice, s.shape))], padded, shapes)
        return self.job.model(params, self.stages, self.history, seed=self.seed)


class Runner:
    """Trains trials on all cores, or all devices, within `memory` bytes.

    Args:
        batch: runs under one `vmap` on each device. By default 1 on a CPU, where wider batches
            fall out of cache, and as many as fit elsewhere.
    """

    def __init__(self, trials: list[Trial], memory: float, batch: int | None, mesh: Mesh | None):
        if mesh:  # memory sets the shapes, on which all processes must agree
            memory = 1024.0 * ring.poll(int(min(memory / 1024, 2**32 - 1)), mesh).min()
        self.memory, self.batch, self.mesh = memory, batch, mesh
        self.widest = max(trial.rank for trial in trials)
        self.room_to_pause = sum(t.job.bytes_per_run(self._width(t)) for t in trials) / 2 < memory
        self.sizes: dict[Any, int] = {}  # a shape keeps its batch size, and so its programs
        self.plans: dict[Any, Plan] = {}
        self.stop = threading.Event()

    def run(self, trials: list[Trial], share: float, done: Callable[[Trial, Params], None]) -> None:
        """Train up to this share of each last stage's epochs, and hand each result to `done`."""
        try:
            for job, batches in self._batches(trials):
                self.plans = {key: plan for key, plan in self.plans.items() if key[0] is job}
                for stage in {
                    s.solver: s for group, _ in batches for s in group[0].stages
                }.values():
                    if (job, stage.solver) not in self.plans:
                        arrays = stage.objective.own_arrays(job.arrays)
                        self.plans[job, stage.solver] = ring.share(
                            stage.solver.plan(arrays), self.mesh
                        )

                def work(batch: tuple[list[Trial], int]) -> None:
                    for trial, params in self._train(*batch, share):
                        done(trial, params)

                each = max(job.bytes_per_run(self._width(g[0])) * size for g, size in batches)
                alone = self.mesh is not None or not runtime.profile().threaded
                crowded = each * machine.core_count() > self.memory
                list(map(work, batches)) if alone or crowded else threads.parallel(work, batches)
        except BaseException:
            self.stop.set()  # other threads end with their current epoch
            raise

    def _width(self, trial: Trial) -> int:
        """K is a shape, so ranks share a padded one. A CPU pays for padding, so it pads little."""
        if trial.job.objective.rank:
            return trial.rank
        return -(-(trial.rank if runtime.profile().threaded else self.widest) // 16) * 16

    def _batches(self, trials: list[Trial]) -> Iterator[tuple[Job, list[tuple[list[Trial], int]]]]:
        groups: Any = collections.defaultdict(lambda: collections.defaultdict(list))
        for trial in trials:
            static = [(s.solver, s.epochs, s.learning_rate is None, *s.hyper) for s in trial.stages]
            groups[trial.job][(self._width(trial), *static)].append(trial)
        devices = self.mesh.size if self.mesh else 1
        for job, shapes in groups.items():
            batches = []
            for shape, alike in shapes.items():
                fitting = max(1, int(self.memory // job.bytes_per_run(shape[0])))
                wanted = self.batch or (1 if runtime.profile().threaded else fitting)
                size = devices * min(wanted, fitting, -(-len(alike) // devices))
                size = self.sizes.setdefault(shape, size)
                batches += [(alike[at : at + size], size) for at in range(0, len(alike), size)]
            yield job, batches

    def _train(self, trials: list[Trial], size: int, share: float) -> list[tuple[Trial, Params]]:
        first, width = trials[0], self._width(trials[0])
        job, filled = first.job, trials + trials[-1:] * (size - len(trials))
        last, paused, first.paused = len(first.stages) - 1, first.paused, None
        if paused is None:
            each = [
                initialize(job.objective, job.arrays, t.rank, t.seed, max_rank=width)
                for t in filled
            ]
            for trial in trials:
                trial.history = []
        for index in range(last if paused else 0, last + 1):
            stage = first.stages[index]
            batch, plan = Batch(stage.solver, self.mesh), self.plans[job, stage.solver]
            cells = _stack([t.stages[index].cell(t.rank) for t in filled])
            if paused is None:
                each = [job.enter(stage, params) for params in each] if index else each
            begin, state = paused or (0, batch.init(plan, _stack(each), cells))
            end = max(1, round(share * stage.epochs)) if index == last else stage.epochs
            for epoch in range(begin, end):
                if self.stop.is_set():
                    return []
                remaining = np.full(size, 1 - epoch / stage.epochs)
                state, losses = batch.step(plan, state, cells, remaining)
                losses = np.asarray(losses).tolist()
                for trial, loss in zip(trials, losses, strict=False):
                    row = {"epoch": epoch + 1, "stage": stage.objective.name, "loss": loss}
                    trial.history.append(row)
                if not np.isfinite(losses).any():
                    break
            tables = jax.device_get(batch.params(plan, state))
            each = [jax.tree.map(lambda t, at=at: t[at].copy(), tables) for at in range(size)]
        if share < 1 and size == 1 and self.room_to_pause:  # else a survivor starts again
            first.paused = end, state
        return list(zip(trials, each, strict=False))


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
