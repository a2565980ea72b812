"""The recommender that needs no choices: it learns its own weights, and says what it found."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxemf import runtime, threads
from jaxemf.auto.blend import blend, earnings, kept_weights
from jaxemf.auto.blended import REPEATS
from jaxemf.auto.cases import Cases, cases
from jaxemf.auto.holdouts import Holdout
from jaxemf.auto.rater import Corrections, keywords_for, uncorrected
from jaxemf.data.dataset import Dataset
from jaxemf.errors import check_count
from jaxemf.evaluation.evaluate import evaluate
from jaxemf.graphs import GraphSet
from jaxemf.graphs.building import check_switch
from jaxemf.objectives import losses
from jaxemf.serving.model import Model
from jaxemf.serving.trained import Trained
from jaxemf.solvers.prepare import choose_graphs
from jaxemf.stderr import progress_bar
from jaxemf.training.train import train

_JUDGED = 2**25, 500, 2500  # scores, and the fewest and the most users, behind a reported NDCG
_SIDE_BY_SIDE, _PER_ROW = 3_000_000, 20  # ratings, past which two jobs at once take much memory


@runtime.own_mesh()
def fit(
    data: Dataset,
    *,
    quick: bool = False,
    seed: int = 0,
    progress: bool | None = None,
    graphs: Mapping[str, Any] | None = None,
    mesh: Mesh | None = None,
) -> Model:
    """The most accurate model that jaxemf can make of `data`, with nothing to choose.

    Lists come from `losses.blend` and ratings from `losses.rating`; clicks and counts get the
    first alone. Times, order, repeats, tags, features and titles are used where there are any.
    The same seed gives the same model.

    `model.report` holds, under "ranker" and "rater", the keywords with which `train` gives the
    ranker and the rater's mode; under "validation", the NDCG@10 and RMSE on held-out rows; and
    under "graphs", what each graph earned. Data too small to validate on get the defaults.

    Args:
        quick: make only lists, from a few graphs and without times.
        progress: show a bar on stderr; by default only in a terminal or a notebook.
        graphs: by name, settings of the graphs behind explanations, as for `train`.
        mesh: devices over which to split the ratings, for the products and for training.
    """
    runtime.check_mesh(mesh)
    chosen, seed = choose_graphs(losses.mf, data, graphs), check_count("seed", seed, 0)
    rates = not check_switch("quick", quick) and data.feedback == "ratings"
    keywords, ratings = keywords_for(data, seed) if rates else {}, None
    on_mesh = keywords and keywords | {"mesh": mesh}
    # The devices of a mesh must meet their collectives in one order.
    overlaps = rates and mesh is None
    is_small = len(data) + _PER_ROW * sum(data.shape) < _SIDE_BY_SIDE
    with (
        threads.one_blas_thread(),
        progress_bar(progress, 0, "fit", " steps") as bar,
        threads.beside(lambda: uncorrected(data, on_mesh), overlaps and is_small) as first,
    ):
        ranker, report, holdouts = _ranker(data, quick, seed, mesh)
        bar.update()
        if rates:
            # Training on very sparse data takes one core, so the trial has the other.
            with threads.beside(first, overlaps and len(data) < _SIDE_BY_SIDE) as average:
                corrections = Corrections.learned(holdouts, on_mesh, data)
                bar.update()
                ratings, report["rater"] = corrections.applied(average(), data), keywords
            report["validation"] |= {} if corrections.rmse is None else {"rmse": corrections.rmse}
    return Model(data, ranker, ratings, chosen, report)


def _ranker(
    data: Dataset, quick: bool, seed: int, mesh: Mesh | None
) -> tuple[Trained, dict[str, Any], list[Holdout]]:
    """The ranker, its report, and the rows that it held out."""
    found = cases(data, quick, seed, mesh)
    ranker = train(blend, data, graphs={"cases": found}, progress=False).ranker
    report = {
        "ranker": {"graphs": {"cases": {"quick": quick, "seed": seed}}} if quick or seed else {},
        "graphs": earnings(ranker.params, found),
        "horizon": next(iter(found.holdouts)),
        "validation": _validation(ranker, found),
    }
    return ranker, report, [each for name, each in found.holdouts.items() if name != REPEATS]


def _validation(ranker: Trained, found: Cases) -> dict[str, float]:
    """The NDCG@10 of the lists that `recommend` makes, from graphs that never saw the test rows."""
    weights, reached = kept_weights(ranker.params, found), {}
    for name in filter(found.holdouts.__contains__, [next(iter(found.holdouts)), REPEATS]):
        known, held, targets, _ = found.holdouts[name]
        if held is None or not targets.nnz:
            continue
        users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(targets.indptr)))
        users = users[: np.clip(_JUDGED[0] // len(known.items), *_JUDGED[1:])]
        scorer = found.learned({name: weights[name]}).blended(known, found.candidates)
        model = Model(known, dataclasses.replace(ranker, scorer=scorer), None, GraphSet(known))
        test = held.take(np.isin(held.user_rows, users))
        scores = evaluate(model, test, metrics="ndcg", repeat=name == REPEATS)
        reached["ndcg" if name != REPEATS else "ndcg with repeats"] = scores["ndcg"]
    return reached
