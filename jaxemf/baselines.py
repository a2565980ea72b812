"""The public name of `jaxemf.evaluation.baselines`."""

from jaxemf.evaluation.baselines import *  # noqa: F403
from jaxemf.evaluation.baselines import __all__, __doc__  # noqa: F401
