"""Opening a saved model."""

import os
from typing import Any

import jaxemf.auto.moods
import jaxemf.losses  # noqa: F401  A file may name the scorers of both.
from jaxemf.errors import SettingError
from jaxemf.serving.model import Model
from jaxemf.serving.saving import storage


def load(
    path: str | os.PathLike[str], loss: Any = None, *, predict: Any = None, init: Any = None
) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is run as code.

    Args:
        loss: the loss that the model was trained with, if it was your own. Only
            `recommend_for` needs it.
        predict: the one that it was trained with, unless `loss` carries it. It is checked against
            predictions in the file.
        init: likewise, if the parameters were of a class of your own.
    """
    for name, code in {"loss": loss, "predict": predict}.items():
        if code is not None and not callable(code):
            raise SettingError(f"{name} must be the function that trained the model, not {code!r}.")
    return Model(*storage.read(path, loss, predict, init))
