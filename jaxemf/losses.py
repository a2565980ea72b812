"""The public name of `jaxemf.objectives.losses`, and of the two losses of `fit`."""

from jaxemf.auto.objectives import ranking, rating  # noqa: F401
from jaxemf.objectives import losses as _papers
from jaxemf.objectives.losses import *  # noqa: F403

__all__, __doc__ = sorted([*_papers.__all__, "ranking", "rating"]), _papers.__doc__
