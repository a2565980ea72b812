"""The public name of `jaxemf.objectives.terms`."""

from jaxemf.objectives.terms import *  # noqa: F403
from jaxemf.objectives.terms import __all__, __doc__  # noqa: F401
