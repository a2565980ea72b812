"""Named data sets."""

import os

from jaxemf.data.dataset import Dataset
from jaxemf.data.generated import generate
from jaxemf.errors import check_names

__all__ = ["generate", "load"]


def load(name: str, path: str | os.PathLike[str] | None = None) -> Dataset:
    """Load a named data set."""
    check_names("data set", [name], ["generated"])
    return generate()
