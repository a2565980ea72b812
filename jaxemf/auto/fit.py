"""The recommender that needs no choices: it tunes itself, refits, and says what it chose."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxemf import runtime
from jaxemf.auto import tune_ranker, tune_rater
from jaxemf.data import split
from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.linalg import blocks
from jaxemf.linalg.nearest import Cosine
from jaxemf.objectives import losses
from jaxemf.serving.model import Model
from jaxemf.solvers.prepare import choose_graphs
from jaxemf.stderr import progress_bar
from jaxemf.threads import one_blas_thread

_METRICS = "ndcg", "rmse"
_HELD_OUT = 0.12
_COPY, _LONG = 0.8, 8  # a cosine and a length of history that two people do not reach by chance
_FEWEST = 500  # ratings by people who have several; below it validation is noise


@runtime.own_mesh()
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
    parts = {"ranker": tune_ranker} | ({"rater": tune_rater} if data.feedback == "ratings" else {})
    distinct = _without_copies(data)
    enough = distinct.user_counts[distinct.user_counts > 1].sum() >= _FEWEST
    halves = split.per_user(distinct, _HELD_OUT, seed) if enough else None

    trained, report, table = {}, {}, []
    reached: dict[str, float] = {}
    with one_blas_thread(), progress_bar(progress, 0, "fit", " models") as bar:
        for name, part in parts.items():
            trials = part.tune(data, *halves, seed, bar) if halves else []
            settings = trials[-1] if trials else part.first_settings(data)
            trained[name], report[name] = part.solve(data, settings, seed)
            bar.update()
            reached |= {metric: settings[metric] for metric in _METRICS if metric in settings}
            table += [{"part": name, "chosen": trial is settings, **trial} for trial in trials]
    report |= {"validation": reached, "trials": pd.DataFrame(table)}
    return Model(data, trained["ranker"], trained.get("rater"), chosen, report)


def _without_copies(data: Dataset) -> Dataset:
    """One of each group of users with nearly the same history, as from a double import.

    A copy holds the other's held-out ratings, and validation would reward memorizing them.
    """
    users = np.flatnonzero(data.user_counts >= _LONG)
    if len(users) < 2:
        return data
    histories = data.matrix[users]
    # Liked or not, so that those who rated the same items differently are no copies.
    signs = np.where(histories.data >= np.float32(data.liked), np.float32(1), np.float32(-1))
    nearest, cosines = Cosine(blocks.refill(histories, signs)).nearest(4)
    copies = users[((cosines > _COPY) & (nearest < np.arange(len(users))[:, None])).any(axis=1)]
    return data.take(~np.isin(data.user_rows, copies)) if len(copies) else data
