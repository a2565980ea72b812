"""The exact minimum of a squared error over all cells of a matrix, with a ridge."""

import numpy as np
import scipy.sparse as sp

from jaxemf.objectives.arrays import Params
from jaxemf.objectives.spectrum import Spectrum, multiply


def shrink(matrix: sp.csr_array, spectrum: Spectrum, ridge: float) -> tuple[Params, float]:
    """The P and Q that minimize ‖matrix − PQᵀ‖² + ridge·(‖P‖² + ‖Q‖²), and that minimum.

    Each value of the matrix's `spectrum` loses `ridge`, and those below it vanish.
    """
    rank = max(int(np.count_nonzero(spectrum.values > ridge)), 1)
    kept = np.maximum(spectrum.values[:rank] - np.float32(ridge), 0)
    items = spectrum.right[:, :rank] * np.sqrt(kept)
    # Solved from the items, so that each user's row is exactly linear in their own cells.
    users = multiply(matrix, items) / (kept + np.float32(ridge))
    least = np.square(matrix.data, dtype=float).sum() - np.square(kept, dtype=float).sum()
    return Params(users, items), float(least)
