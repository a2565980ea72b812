"""The public name of `jaxemf.objectives.losses`."""

from jaxemf.objectives.losses import *  # noqa: F403
from jaxemf.objectives.losses import __all__, __doc__  # noqa: F401
