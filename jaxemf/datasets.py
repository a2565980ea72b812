"""The public name of `jaxemf.data.named.datasets`."""

from jaxemf.data.named.datasets import *  # noqa: F403
from jaxemf.data.named.datasets import __all__, __doc__  # noqa: F401
