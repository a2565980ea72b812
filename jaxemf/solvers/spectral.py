"""The exact minimum of a squared error over all cells of a matrix, with a ridge."""

import numpy as np

from jaxemf.objectives.arrays import Params
from jaxemf.objectives.spectrum import Spectrum


def shrink(spectrum: Spectrum, ridge: float) -> Params:
    """The P and Q that minimize ‖X − PQᵀ‖² + ridge·(‖P‖² + ‖Q‖²), given the spectrum of X.

    Every singular value loses `ridge`, and those below it vanish, so one spectrum serves every
    ridge above its last value.
    """
    rank = max(np.count_nonzero(spectrum.values > ridge), 1)
    sizes = np.sqrt(np.maximum(spectrum.values[:rank] - np.float32(ridge), 0))
    return Params(spectrum.left[:, :rank] * sizes, spectrum.right[:, :rank] * sizes)
