"""The public name of `jaxemf.data.split`."""

from jaxemf.data.split import *  # noqa: F403
from jaxemf.data.split import __all__, __doc__  # noqa: F401
