"""A cheap search for settings: one at a time, a rung at a time, while validation improves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Settings = dict[str, Any]
_DOUBT = 0.5  # standard errors that a gain must exceed, so that small data keep the defaults


class Climb:
    """The search so far.

    Args:
        start: a value for each setting, which must be a rung of its ladder.
        judge: settings → a merit for each validation case; higher is better.

    Attributes:
        best: the settings reached.
        trials: each setting that was judged, with its mean merit.
    """

    def __init__(self, start: Settings, judge: Callable[[Settings], np.ndarray]) -> None:
        self.best, self._judge = dict(start), judge
        self._merits = judge(start)
        self.trials = [(self.best, self.merit)]

    @property
    def merit(self) -> float:
        """The mean merit of the best settings."""
        return float(self._merits.mean())

    def walk(self, name: str, rungs: Sequence[Any]) -> None:
        """Move one setting up its ladder while that pays, or else down."""
        place = rungs.index(self.best[name])
        for ahead in (rungs[place + 1 :], rungs[:place][::-1]):
            for rung in ahead:
                if not self._improves(self.best | {name: rung}):
                    break
            if self.best[name] != rungs[place]:
                return

    def _improves(self, settings: Settings) -> bool:
        if any(settings == tried for tried, _ in self.trials):
            return False
        merits = self._judge(settings)
        self.trials.append((settings, float(merits.mean())))
        gains = merits - self._merits
        if not gains.mean() > _DOUBT * gains.std() / np.sqrt(len(gains)):
            return False
        self.best, self._merits = settings, merits
        return True
