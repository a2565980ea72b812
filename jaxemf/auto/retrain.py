"""A model of other rows, under the settings of one that exists."""

from __future__ import annotations

import dataclasses
from typing import Any

from jaxemf import runtime
from jaxemf.auto.blended import Blended
from jaxemf.auto.rater import Corrections, uncorrected
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError
from jaxemf.graphs import GraphSet
from jaxemf.objectives import losses
from jaxemf.objectives.arrays import Params, is_biased
from jaxemf.objectives.objective import as_objective
from jaxemf.serving.model import Model
from jaxemf.serving.trained import Trained
from jaxemf.solvers.optimize import SOLVERS
from jaxemf.solvers.prepare import choose_graphs
from jaxemf.threads import one_blas_thread
from jaxemf.training.train import train

_REMEDY = "Train again on model.data.extended(...) or model.data.without_users(...)."


@runtime.own_mesh()
def retrain(model: Model, data: Dataset) -> Model:
    """A model of `data` with all that `model` was given or has chosen, and with no tuning.

    `fit`'s blend keeps its weights, and gets new graphs. Any other loss trains again from its own
    start, so nothing is left of rows that `data` lacks. `report` stays that of `model`.
    """
    graphs, ranker, rater = _graphs(model, data), model.ranker, model.rater
    if isinstance(ranker.scorer, Blended) and ranker.scorer.recipe:
        ranker = dataclasses.replace(ranker, scorer=ranker.scorer.recipe.blended(data))
    elif model.report:  # from the `fit` of format 1
        ranker = _again(ranker, data, model.report["ranker"].get("graphs")).ranker
    else:
        return _again(ranker, data, graphs.choices).with_templates(model.templates)
    if rater:
        with one_blas_thread():
            rater = Corrections.of(rater).applied(uncorrected(data, model.report["rater"]), data)
    return Model(data, ranker, rater, graphs, model.report, model.templates)


def _graphs(model: Model, data: Dataset) -> GraphSet:
    """The model's choices, for `data`. A built graph gives way to its recipe."""
    choices: dict[str, Any] = {}
    for name, choice in model.graphs.choices.items():
        if name == "cases":  # the blend has learned from them
            continue
        choices[name] = choice if callable(choice) else model.graphs.settings[name]
        if not callable(choice) and "stored" in choices[name]:
            raise SettingError(
                f"the graph {name!r} is your own, and cannot be built from other rows. {_REMEDY}"
            )
    choose_graphs(losses.mf, data, None)
    return GraphSet(data, choices)


def _again(trained: Trained, data: Dataset, graphs: Any) -> Model:
    settings, name = trained.settings, trained.loss_name
    if trained.loss is None:
        raise SettingError(
            f"this model does not hold the code of {name!r}. If that is a loss of your own, load "
            f"the model with jaxemf.load(path, loss=...). Else: {_REMEDY}"
        )
    objective = as_objective(trained.loss)
    has_start = isinstance(trained.params, Params) and (
        settings["builtin"] or not trained.params.extras
    )
    if settings["solver"] not in SOLVERS or not (has_start or callable(objective.init)):
        raise SettingError(f"a model keeps no optimizer and no init= of your own. {_REMEDY}")
    stages = {key: value for key, value in settings.items() if key.endswith(".epochs")}
    keywords: dict[str, Any] = {
        key: settings[key]
        for key in settings.keys() & {"solver", "learning_rate", "normalize", "seed"}
    }
    epochs = int(trained.history["epoch"].iloc[-1]) if len(trained.history) else settings["epochs"]
    return train(
        objective,
        data,
        rank=None if objective.rank else settings["rank"],
        hyper=trained.hyper | stages,
        biases=is_biased(trained.params),
        epochs=epochs,
        graphs=graphs,
        progress=False,
        **keywords,
    )
