"""The public name of `jaxemf.objectives.gradients`."""

from jaxemf.objectives.gradients import *  # noqa: F403
from jaxemf.objectives.gradients import __all__, __doc__  # noqa: F401
