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
        judge: settings → a merit for each validation case, higher being better, and an outcome.

    Attributes:
        best, outcome: the settings reached, and what `judge` made of them.
        trials: all settings that were judged, each with its mean merit, the best last.
    """

    def __init__(
        self, start: Settings, judge: Callable[[Settings], tuple[np.ndarray, Any]]
    ) -> None:
        self.best, self._judge = start, judge
        self._merits, self.outcome = judge(start)
        self.trials = [(start, float(self._merits.mean()))]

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
        merits, outcome = self._judge(settings)
        gains = merits - self._merits
        better = bool(gains.mean() > _DOUBT * gains.std() / np.sqrt(len(gains)))
        self.trials.insert(len(self.trials) if better else -1, (settings, float(merits.mean())))
        if better:
            self.best, self.outcome, self._merits = settings, outcome, merits
        return better
