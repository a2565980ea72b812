"""The public name of `jaxemf.objectives.losses`, and of the losses of `fit`."""

from jaxemf.auto.blend import blend  # noqa: F401
from jaxemf.auto.objectives import ranking, rating  # noqa: F401
from jaxemf.objectives import losses as _papers
from jaxemf.objectives.losses import *  # noqa: F403

__all__, __doc__ = sorted([*_papers.__all__, "blend", "ranking", "rating"]), _papers.__doc__
