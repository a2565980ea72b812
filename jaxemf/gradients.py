"""The public name of `jaxemf.objectives.checking.gradients`."""

from jaxemf.objectives.checking.gradients import *  # noqa: F403
from jaxemf.objectives.checking.gradients import __all__, __doc__  # noqa: F401
