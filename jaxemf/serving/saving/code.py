"""A file holds no code: no loss, no `predict`, and no class of the user's parameters."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import jax

from jaxemf.errors import SettingError
from jaxemf.objectives.arrays import Params
from jaxemf.objectives.objective import as_objective
from jaxemf.objectives.start import initialize
from jaxemf.serving.scorers.predicted import Predicted
from jaxemf.serving.trained import Trained


def without_code(trained: Trained) -> Trained:
    """What can be saved. Parameters in a class of the user's become a list of their arrays."""
    leaves, structure = jax.tree.flatten(trained.params)
    if _is_plain(structure):
        return dataclasses.replace(trained, loss=None)
    settings = trained.settings | {"params_class": type(trained.params).__name__}
    return dataclasses.replace(trained, loss=None, params=leaves, settings=settings)


def with_code(
    trained: Trained, scorers: list[Predicted], loss: Any, predict: Any, init: Any
) -> Trained:
    """The inverse of `without_code`, as far as the caller gave the code. It binds the `scorers`."""
    objective, params, settings = loss and as_objective(loss), trained.params, {**trained.settings}
    if predict and not scorers:
        raise SettingError("this model was trained without predict=, so leave that out.")
    predict = predict or (objective and objective.predict)
    if not (predict and scorers):
        return dataclasses.replace(trained, loss=loss)
    if kind := settings.pop("params_class", None):
        if init is None and (objective is None or objective.init is None):
            raise SettingError(
                f"this model's parameters were a {kind}, and a model file holds no class. Pass the "
                "init= that it was trained from; only its structure is used."
            )
        start = functools.partial(initialize, objective or predict, init=init)
        structure: Any = jax.tree.structure(jax.eval_shape(start, scorers[0].arrays))
    else:
        structure = jax.tree.structure(params)
    for scorer in scorers:
        scorer.bind(predict, structure)
    params, loss = (
        structure.unflatten(jax.tree.leaves(params)),
        loss and as_objective(loss, predict),
    )
    return dataclasses.replace(trained, loss=loss, params=params, settings=settings)


def _is_plain(structure: Any) -> bool:
    keys: Any
    kind, keys = structure.node_data() or (list, ())
    is_text = kind is dict and all(isinstance(key, str) for key in keys)
    known = is_text or kind in (list, tuple, type(None), Params)
    return known and all(map(_is_plain, structure.children()))
