"""The public name of `jaxemf.evaluation.plots`."""

from jaxemf.evaluation.plots import *  # noqa: F403
from jaxemf.evaluation.plots import __all__, __doc__  # noqa: F401
