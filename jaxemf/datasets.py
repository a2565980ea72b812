"""The public name of `jaxemf.data.datasets`."""

from jaxemf.data.datasets import *  # noqa: F403
from jaxemf.data.datasets import __all__, __doc__  # noqa: F401
