"""A cheap search for settings: one at a time, a step at a time, while validation improves."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Settings = dict[str, Any]
BUDGET = 2**32  # bytes that bound a rank. Free memory would give one seed two models.
_DOUBT = 0.5  # standard errors that a gain must exceed, so that small data keep the defaults


def coordinate_search(
    best: Settings,
    order: Sequence[tuple[str, Sequence[Any]]],
    judge: Callable[[Settings], tuple[np.ndarray, Any]],
) -> tuple[list[tuple[Settings, float]], Any]:
    """Move each setting up through its values while that pays, or else down.

    Args:
        best: where to start.
        judge: settings → a merit for each validation case, higher being better, and an outcome.

    Returns:
        All settings that were judged with their mean merits, the best last, and its outcome.
    """
    merits, outcome = judge(best)
    trials = [(best, float(merits.mean()))]
    for name, values in order:
        place = values.index(best[name])
        for ahead in (values[place + 1 :], values[:place][::-1]):
            for settings in (best | {name: value} for value in ahead):
                if any(settings == tried for tried, _ in trials):
                    break
                found = judge(settings)
                gains, trial = found[0] - merits, (settings, float(found[0].mean()))
                if not gains.mean() > _DOUBT * gains.std() / np.sqrt(len(gains)):
                    trials.insert(-1, trial)
                    break
                trials.append(trial)
                best, (merits, outcome) = settings, found
            if best[name] != values[place]:
                break
    return trials, outcome
