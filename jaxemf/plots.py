"""The public name of `jaxemf.evaluation.figures.plots`."""

from jaxemf.evaluation.figures.plots import *  # noqa: F403
from jaxemf.evaluation.figures.plots import __all__, __doc__  # noqa: F401
