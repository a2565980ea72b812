"""The recommender that needs no choices: it tunes itself, refits, and says what it chose."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from jaxemf.data import split
from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.objectives import losses
from jaxemf.serving.model import Model
from jaxemf.solvers.prepare import choose_graphs
from jaxemf.training import fit_ranker, fit_rater
from jaxemf.training.job import progress_bar

_METRICS = "ndcg", "rmse"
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
    parts = {"ranker": fit_ranker} | ({"rater": fit_rater} if data.feedback == "ratings" else {})
    enough = data.user_counts[data.user_counts > 1].sum() >= _FEWEST
    halves = split.per_user(data, _HELD_OUT, seed) if enough else None

    trained, report, table = {}, {}, []
    reached: dict[str, float] = {}
    # The cores already have a thread each, and those of BLAS would only spin against them.
    with threadpool_limits(1, "blas"), progress_bar(progress, 0, "fit", " models") as bar:
        for name, part in parts.items():
            trials = part.tune(data, *halves, seed, bar) if halves else []
            settings = trials[-1] if trials else part.first_settings(data)
            trained[name], report[name] = part.solve(data, settings, seed)
            bar.update()
            reached |= {metric: settings[metric] for metric in _METRICS if metric in settings}
            table += [{"part": name, "chosen": trial is settings, **trial} for trial in trials]
    report |= {"validation": reached, "trials": pd.DataFrame(table)}
    return Model(data, trained["ranker"], trained.get("rater"), chosen, report)
