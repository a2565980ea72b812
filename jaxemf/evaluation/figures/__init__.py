"""The plots, which alone import matplotlib."""

from jaxemf.errors import require_extra

require_extra("matplotlib", "plots", "plotting")
