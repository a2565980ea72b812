"""Opening a saved model."""

import os
from typing import Any

import jaxemf.losses  # noqa: F401  A file may name their scorers.
from jaxemf.errors import SettingError
from jaxemf.serving.model import Model
from jaxemf.serving.saving import storage


def load(path: str | os.PathLike[str], loss: Any = None) -> Model:
    """Read a model that `Model.save` wrote. Nothing in the file is run as code.

    Args:
        loss: the loss that the model was trained with, if it was your own. Only
            `recommend_for` needs it.
    """
    if loss is not None and not callable(loss):
        raise SettingError(f"loss must be the function that trained the model, not {loss!r}.")
    return Model(*storage.read(path, loss))
