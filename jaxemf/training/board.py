"""The scores of a sweep as they come in: which cells go on, and which one leads."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.evaluation.evaluate import LOWER_IS_BETTER, METRICS
from jaxemf.objectives.arrays import Params
from jaxemf.serving.model import Model
from jaxemf.stderr import progress_bar, stream
from jaxemf.training.checkpoint import Checkpoint
from jaxemf.training.trials import Runner, Trial


class Board:
    """The scores so far, by rung, split and cell. None stands for a run that diverged."""

    def __init__(
        self,
        trials: list[list[Trial]],
        tests: list[Any],
        judges: list[Any],
        select: str,
        metrics: Any,
    ):
        self.trials, self.tests, self.judges, self.select = trials, tests, judges, select
        self.metrics = [name for name in METRICS if name in metrics]
        self.places = {t: (f, c) for f, fold in enumerate(trials) for c, t in enumerate(fold)}
        self.scores: dict[tuple[float, int, int], dict[str, float] | None] = {}
        self.pruned: set[int] = set()
        self.leader: tuple[float, int, Model] | None = None
        self.file: Checkpoint | None = None
        self.lock = threading.Lock()

    def resume(self, file: Checkpoint, mesh: Any) -> None:
        self.file, saved = file, file.load(mesh)
        if saved:
            self.scores = {tuple(key): scores for key, scores in saved[0]}  # type: ignore[misc]

    def fill(self, runner: Runner, rungs: tuple[float, ...], progress: bool | None) -> bool:
        """Train and score; returns whether Ctrl-C cut that short."""
        alive = list(range(len(self.trials[0])))
        total = sum(math.ceil(len(alive) / 2**n) for n in range(len(rungs))) * len(self.trials)
        try:
            with progress_bar(progress, total, "sweep", "run") as bar:
                for share in rungs:
                    runs = [(share, f, cell) for f in range(len(self.trials)) for cell in alive]
                    todo = [
                        self.trials[f][c] for _, f, c in runs if (share, f, c) not in self.scores
                    ]
                    bar.update(len(runs) - len(todo))
                    runner.run(todo, share, lambda *run, share=share: self._score(share, bar, *run))
                    if share < 1:
                        alive = self._halve(alive, share)
        except KeyboardInterrupt:
            stream.write("The sweep was interrupted. Its finished cells are kept.\n")
            return True
        return False

    def _halve(self, alive: list[int], share: float) -> list[int]:
        order, keep = self.ranked(alive, share), math.ceil(len(alive) / 2)
        self.pruned.update(order[keep:])
        for cell in {*alive} - {*order[:keep]}:
            for fold in self.trials:
                fold[cell].paused = None
        return sorted(order[:keep])

    def _score(self, share: float, bar: Any, trial: Trial, params: Params) -> None:
        (fold, cell), model, scores = self.places[trial], trial.model(params), None
        if model is not None:
            names = self.metrics if share == 1 else [self.select]
            found = self.judges[fold](model, self.tests[fold], metrics=names)
            scores = {name: found[name] for name in names}
        with self.lock:
            self.scores[share, fold, cell] = scores
            if model and scores and share == 1:
                entry = self._badness(scores), cell, model
                self.leader = min(entry, self.leader or entry, key=lambda entry: entry[:2])
            if self.file:
                self.file.save(list(self.scores.items()), ())
            bar.update()

    def _badness(self, scores: Mapping[str, float]) -> float:
        return scores[self.select] if self.select in LOWER_IS_BETTER else -scores[self.select]

    def _mean(self, cell: int, share: float) -> dict[str, float] | None:
        folds: Any = [self.scores.get((share, fold, cell)) for fold in range(len(self.trials))]
        if not all(folds):
            return None
        return {name: float(np.mean([scores[name] for scores in folds])) for name in folds[0]}

    def ranked(self, cells: Iterable[int], share: float) -> list[int]:
        """Those of `cells` that reached this rung on every split, best first."""
        means = {cell: mean for cell in cells if (mean := self._mean(cell, share))}
        return sorted(means, key=lambda cell: self._badness(means[cell]))

    def table(self) -> pd.DataFrame:
        with self.lock:
            diverged = {cell for (_, _, cell), scores in self.scores.items() if scores is None}
            means = [self._mean(cell, 1.0) for cell in range(len(self.trials[0]))]
        others = dict.fromkeys(self.pruned, "pruned") | dict.fromkeys(diverged, "diverged")
        status = ["ok" if mean else others.get(c, "interrupted") for c, mean in enumerate(means)]
        rows = [mean or {} for mean in means]
        return pd.DataFrame(rows, range(len(rows)), self.metrics, float).assign(status=status)
