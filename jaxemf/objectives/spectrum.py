"""The leading singular values and vectors of a sparse matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from jaxemf import runtime
from jaxemf.graphs import blocks

_SPARE = 16  # more columns than asked for, so that the last ones converge too
_COLUMNS = 48  # multiplied at a time


class Spectrum(NamedTuple):
    """matrix ≈ (left * values) @ right.T, with the values in falling order."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray


def multiply(matrix: sp.sparray, table: np.ndarray) -> np.ndarray:
    """matrix @ table on all cores."""
    runs = blocks.slices(table.shape[1], _COLUMNS)
    return np.hstack(runtime.parallel(lambda run: matrix @ table[:, run], runs))


def spectrum(
    matrix: sp.sparray, rank: int, passes: int = 3, seed: int = 0, guess: Any = None
) -> Spectrum:
    """Up to `rank` components by subspace iteration, in time that follows the stored entries.

    Those that are zero to working precision are left out. `guess` is a pair of tables near the left
    and the right vectors, to start from.
    """
    if matrix.shape[0] > matrix.shape[1]:  # only the short side has to be made orthogonal
        return Spectrum(*spectrum(matrix.T, rank, passes, seed, guess and guess[::-1])[::-1])
    rows, columns = sp.csr_array(matrix), sp.csr_array(matrix.T)
    shape = rows.shape[0], min(rank + _SPARE, rows.shape[0])
    if shape[1] == shape[0]:
        basis = np.eye(shape[0], dtype=np.float32)
    else:
        basis = np.random.default_rng(seed).standard_normal(shape, np.float32)
        if guess:
            known = np.flatnonzero(guess[0].any(axis=0))
            basis[:, known] = guess[0][:, known]
        for _ in range(passes):
            basis = scipy.linalg.qr(multiply(rows, multiply(columns, basis)), mode="economic")[0]
    image = multiply(columns, basis)
    squares, turn = np.linalg.eigh((image.T @ image).astype(np.float64))
    kept = np.flatnonzero(squares > 1e-6 * squares[-1])[::-1][:rank]
    values, turn = np.sqrt(squares[kept]).astype(np.float32), turn[:, kept].astype(np.float32)
    return Spectrum(basis @ turn, values, image @ (turn / values))
