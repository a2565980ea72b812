"""The recommender that needs no choices: it tunes itself, refits, and says what it chose."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.data import split
from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.objectives import losses
from jaxemf.serving.model import Model
from jaxemf.solvers.prepare import choose_graphs
from jaxemf.training import fit_ranker, fit_rater
from jaxemf.training.climb import Climb, Settings
from jaxemf.training.job import progress_bar

_HELD_OUT = 0.12
_FEWEST = 500  # ratings by people who have several; below it validation is noise


def fit(
    data: Dataset,
    *,
    seed: int = 0,
    progress: bool | None = None,
    graphs: Mapping[str, Any] | None = None,
) -> Model:
    """The most accurate model that jaxemf can make of `data`, with nothing to choose.

    Lists come from `losses.ranking` and ratings from `losses.rating`; clicks and counts get the
    first alone. Each is tuned on a part of every user's ratings, and then trained on all of them.
    Tags and features are used where there are any. The same seed gives the same model.

    `model.report` holds, under "ranker" and "rater", the keywords with which `train` gives that
    part; under "validation", the NDCG@10 and RMSE that they reached; and under "trials", a table
    of every setting that was tried. Data too small to validate on get the defaults.

    Args:
        progress: show a bar on stderr; by default only in a terminal or a notebook.
        graphs: by name, settings of the graphs behind explanations, as for `train`.
    """
    chosen, seed = choose_graphs(losses.mf, data, graphs), check_count("seed", seed, 0)
    parts: dict[str, Any] = {"ranker": fit_ranker}
    if data.feedback == "ratings":
        parts["rater"] = fit_rater
    plans = {name: part.ladders(data) for name, part in parts.items()}
    enough = data.user_counts[data.user_counts > 1].sum() >= _FEWEST
    halves = split.per_user(data, _HELD_OUT, seed) if enough else None

    trained, report, reached, trials = {}, {}, {}, []
    steps = sum(len(ladders) + 1 for _, ladders in plans.values())
    with progress_bar(progress, steps, "fit", "step") as bar:
        for name, part in parts.items():
            settings, ladders = plans[name]
            judge = halves and part.judge(*halves, data, seed)
            if judge:
                climb = _tune(settings, ladders, judge, bar)
                settings, reached[part.METRIC] = climb.best, part.figure(climb.merit)
                trials += [
                    {"part": name, part.METRIC: part.figure(merit), **tried}
                    for tried, merit in climb.trials
                ]
            trained[name], report[name] = part.solve(data, settings, seed)
            bar.update(1 if judge else len(ladders) + 1)
    report |= {"validation": reached, "trials": pd.DataFrame(trials)}
    return Model(data, trained["ranker"], trained.get("rater"), chosen, report)


def _tune(
    start: Settings, ladders: list[Any], judge: Callable[[Settings], np.ndarray], bar: Any
) -> Climb:
    climb = Climb(start, judge)
    for name, rungs in ladders:
        climb.walk(name, rungs)
        bar.update()
    return climb
