"""One setting, trained and scored on every fold."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from jaxemf.data import split
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError
from jaxemf.evaluation.evaluate import evaluate
from jaxemf.graphs.given import Built
from jaxemf.objectives.objective import Loss, as_objective
from jaxemf.training.train import train


def refuse_built_graphs(loss: Loss, graphs: Mapping[str, Any] | None) -> None:
    """Where jaxemf does the splitting, a graph built beforehand has seen the held-out rows."""
    stages = as_objective(loss).stages
    built = {n: b for stage in stages for n, b in stage.builders.items() if isinstance(b, Built)}
    for name, choice in (built | dict(graphs or {})).items():
        if isinstance(choice, Built) or not (isinstance(choice, Mapping) or callable(choice)):
            raise SettingError(
                f"graph {name!r} is already built, so the held-out rows would leak through it. "
                "Give its settings or its builder, and it is rebuilt from each training part. "
                "For a matrix that owes nothing to the ratings, that is lambda data: matrix."
            )


def cross_validate(
    loss: Loss,
    data: Dataset,
    folds: int = 5,
    *,
    seed: int = 0,
    metrics: Iterable[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """A row of `evaluate`'s metrics for each fold. Graphs are rebuilt from each training part.

    `options` go to `train`. To cross-validate a grid, use `sweep(..., folds=)`.
    """
    refuse_built_graphs(loss, options.get("graphs"))
    rows = [
        {"fold": fold, **evaluate(train(loss, part, seed=seed, **options), test, metrics=metrics)}
        for fold, (part, test) in enumerate(split.k_fold(data, folds, seed))
    ]
    return pd.DataFrame(rows)
