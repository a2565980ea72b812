"""The trials of a sweep: trained in batches, scored as they finish, and halved between rungs."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.sharding import Mesh

from jaxemf import machine, runtime, threads
from jaxemf.evaluation.evaluate import LOWER_IS_BETTER
from jaxemf.evaluation.uncertainty import margin
from jaxemf.graphs.cache import Once
from jaxemf.objectives.start import DEFAULT_RANK, rank_of
from jaxemf.serving.model import Model
from jaxemf.solvers import ring
from jaxemf.solvers.optimize import Stage
from jaxemf.solvers.run import Run
from jaxemf.stderr import progress_bar, stream
from jaxemf.training.checkpoint import Checkpoint
from jaxemf.training.job import Job

Scores = dict[str, float]


@dataclasses.dataclass(eq=False)
class Trial:
    """The grid's row number `row`, on the split number `fold`.

    Attributes:
        serving: keywords of `evaluate` that shape its lists, and not its training.
        twin: the first row whose training is the same.
    """

    job: Job
    stages: list[Stage]
    rank: int | None
    seed: int
    fold: int
    row: int
    serving: dict[str, Any]
    twin: int
    paused: Run | None = None

    def start(self, width: int | None = None) -> Any:
        """The starting values, padded to `width` columns."""
        return self.job.start(self.rank, self.seed, width)

    def model(self, padded: Any, history: list[dict[str, Any]]) -> Model | None:
        """The model of the tables that this trial trained, or None if they diverged."""
        if not self.job.is_sound(padded):
            return None
        params, rank = padded, self.rank
        if self.job.pads and padded.extras:
            shapes = jax.eval_shape(self.start)
            params = jax.tree.map(lambda t, s: t[tuple(map(slice, s.shape))], padded, shapes)
        elif self.job.pads:
            params = padded.replace(users=padded.users[:, :rank], items=padded.items[:, :rank])
        return self.job.model(params, self.stages, history, seed=self.seed)


@dataclasses.dataclass(eq=False)
class Search:
    """Trains and scores trials on all cores, or all devices, within `memory` bytes.

    Attributes:
        judges: for each split, `(model, metrics=names) -> scores`.
        select: the one of `metrics` that ranks the rows.
        batch: trials under one `vmap` on each device. By default 1 on a CPU, where wider batches
            fall out of cache, and as many as fit elsewhere.
        scores: by rung, split and row. None stands for a trial that diverged.
        leader: the badness, the row and the model of the best finished trial.
    """

    trials: list[Trial]
    judges: list[Callable[..., Any]]
    metrics: list[str]
    select: str
    memory: float
    batch: int | None
    mesh: Mesh | None
    file: Checkpoint | None

    def __post_init__(self) -> None:
        if self.mesh:  # memory sets the shapes, on which all processes must agree
            own = int(min(self.memory / 1024, 2**32 - 1))
            self.memory = 1024.0 * ring.poll(own, self.mesh).min()
        saved = self.file and self.file.load(self.mesh)
        self.scores: dict[Any, Scores | None] = {tuple(k): s for k, s in saved[0]} if saved else {}
        self.leader: tuple[float, int, Model] | None = None
        self.rows, self._pruned = range(len(self.trials) // len(self.judges)), set[int]()
        self._widest = max(trial.rank or 0 for trial in self.trials)
        self._can_pause = sum(map(self._bytes, self.trials)) / 2 < self.memory
        self._sizes: dict[Any, int] = {}  # a shape keeps its batch size, and so its programs
        self._lock, self._stop = threading.Lock(), threading.Event()

    def run(self, rungs: tuple[float, ...], progress: bool | None) -> bool:
        """Train up to each share of the epochs in turn; returns whether Ctrl-C cut that short."""
        alive, folds = set(self.rows), len(self.judges)
        total = folds * sum(math.ceil(len(alive) / 2**n) for n in range(len(rungs)))
        try:
            with progress_bar(progress, total, "sweep", "run") as self._bar:
                for share in rungs:
                    due = [t for t in self.trials if t.row in alive]
                    due = [t for t in due if (share, t.fold, t.row) not in self.scores]
                    self._bar.update(folds * len(alive) - len(due))
                    self._train_all(due, share)
                    alive = self._halve(alive, share) if share < 1 else alive
        except KeyboardInterrupt:
            stream.write("The sweep was interrupted. Its finished cells are kept.\n")
            return True
        finally:
            self._stop.set()  # other threads end with their current epoch
        return False

    def ranked(self, rows: Iterable[int], share: float) -> list[int]:
        """Those of `rows` that reached this rung on every split, best first."""
        means = {row: mean for row in sorted(rows) if (mean := self._mean(row, share))}
        return sorted(means, key=lambda row: self._badness(means[row]))

    def table(self) -> pd.DataFrame:
        """Each row's mean scores, their "_margin"s and its "status"."""
        with self._lock:
            diverged = {row for (_, _, row), scores in self.scores.items() if scores is None}
            means = [self._mean(row, 1.0) or {} for row in self.rows]
        others = dict.fromkeys(self._pruned, "pruned") | dict.fromkeys(diverged, "diverged")
        status = ["ok" if means[row] else others.get(row, "interrupted") for row in self.rows]
        columns = [*self.metrics, *(f"{name}_margin" for name in self.metrics)]
        return pd.DataFrame(means, self.rows, columns, float).assign(status=status)

    def _train_all(self, trials: list[Trial], share: float) -> None:
        jobs: Any = collections.defaultdict(lambda: collections.defaultdict(list))
        self._twins: dict[Any, list[Trial]] = collections.defaultdict(list)
        for trial in trials:
            self._twins[trial.fold, trial.twin].append(trial)
        for trial, *_ in self._twins.values():
            static = [(s.solver, s.epochs, s.learning_rate is None, *s.hyper) for s in trial.stages]
            jobs[trial.job][(self._width(trial), *static)].append(trial)
        devices, threaded = self.mesh.size if self.mesh else 1, runtime.profile().threaded
        for job, shapes in jobs.items():
            batches = []
            for shape, alike in shapes.items():
                needed = self._bytes(alike[0])
                if (self.batch or 2 - threaded) > 1 and len(alike) > devices:
                    needed = max(needed, self._begun(alike[:1], None, Once()).step_bytes())
                fitting = max(1, int(self.memory // needed))
                wanted = min(self.batch or (1 if threaded else fitting), fitting)
                size = devices * min(wanted, math.ceil(len(alike) / devices))
                size = self._sizes.setdefault(shape, size)
                batches += [(alike[at : at + size], size) for at in range(0, len(alike), size)]
            each = max(self._bytes(alike[0]) * size for alike, size in batches)
            side_by_side = threaded and not self.mesh and each * machine.core_count() <= self.memory
            work = functools.partial(self._train, share)
            list((threads.parallel if side_by_side else map)(work, *zip(*batches, strict=True)))
            if len(jobs) > 1:
                job.plans.values.clear()

    def _begun(self, trials: list[Trial], mesh: Mesh | None, plans: Once) -> Run:
        job, tables = trials[0].job, [t.start(self._width(t)) for t in trials]
        ranks = [t.rank for t in trials] if job.pads else list(map(rank_of, tables))
        stages, seeds = [t.stages for t in trials], [t.seed for t in trials]
        return Run(job.arrays, stages, ranks, tables, seeds, mesh, True, plans)

    def _train(self, share: float, trials: list[Trial], size: int) -> None:
        first, filled = trials[0], trials + trials[-1:] * (size - len(trials))
        run, first.paused = first.paused, None
        run = run or self._begun(filled, self.mesh, first.job.plans)
        if any(self._stop.is_set() for _ in run.epochs(share)):
            return
        if share < 1 and size == 1 and self._can_pause:  # else a survivor starts again
            first.paused = run
        for trial, params, history in zip(trials, run.params(), run.histories, strict=False):
            model = trial.model(params, history)
            for twin in self._twins[trial.fold, trial.twin]:
                self._score(share, twin, model)

    def _score(self, share: float, trial: Trial, model: Model | None) -> None:
        names = self.metrics if share == 1 else [self.select]
        found = model and self.judges[trial.fold](model, metrics=names, **trial.serving)
        scores = None
        if found:
            scores = {name: found[name] for name in names}
            scores |= {f"{name}_margin": margin(found.by_user[name]) for name in names}
        with self._lock:
            self.scores[share, trial.fold, trial.row] = scores
            if model and scores and share == 1:
                entry = self._badness(scores), trial.row, model
                self.leader = min(entry, self.leader or entry, key=lambda entry: entry[:2])
            if self.file:
                self.file.save(list(self.scores.items()), ())
            self._bar.update()

    def _halve(self, alive: set[int], share: float) -> set[int]:
        order, keep = self.ranked(alive, share), math.ceil(len(alive) / 2)
        self._pruned.update(order[keep:])
        kept = set(order[:keep])
        for trial in self.trials:
            trial.paused = trial.paused if trial.row in kept else None
        return kept

    def _width(self, trial: Trial) -> int | None:
        """K is a shape, so ranks share a padded one. A CPU pays for padding, so it pads little."""
        if not trial.job.pads or trial.rank is None:
            return trial.rank
        return 16 * math.ceil((trial.rank if runtime.profile().threaded else self._widest) / 16)

    def _bytes(self, trial: Trial) -> int:
        return trial.job.bytes_per_run(self._width(trial) or DEFAULT_RANK)

    def _badness(self, scores: Scores) -> float:
        return scores[self.select] if self.select in LOWER_IS_BETTER else -scores[self.select]

    def _mean(self, row: int, share: float) -> Scores | None:
        folds: Any = [self.scores.get((share, fold, row)) for fold in range(len(self.judges))]
        if not all(folds):
            return None
        return {name: float(np.mean([scores[name] for scores in folds])) for name in folds[0]}
