"""The leading singular values and vectors of a sparse matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.linalg import blocks
from jaxemf.linalg.product import chain

_SPARE = 16  # more columns than asked for, so that the last ones converge too
_ROWS = 2**14  # multiplied at a time


class Spectrum(NamedTuple):
    """matrix ≈ (left * values) @ right.T, with the values in falling order."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray


def spectrum(
    matrix: sp.sparray, rank: int, passes: int = 3, seed: int = 0, guess: Any = None
) -> Spectrum:
    """Up to `rank` components by subspace iteration, in time that follows the stored entries.

    Those that are zero to working precision are left out. `guess` is a pair of tables near the left
    and the right vectors, to start from.
    """
    if matrix.shape[0] > matrix.shape[1]:  # only the short side has to be made orthogonal
        return Spectrum(*spectrum(matrix.T, rank, passes, seed, guess and guess[::-1])[::-1])
    basis = _subspace(matrix, rank, passes, seed, guess and guess[0])
    image = chain(matrix.T, basis)
    values, turn = _principal(image.T @ image, rank)
    return Spectrum(basis @ turn, values, image @ (turn / values))


def condense(matrix: sp.sparray, rank: int, passes: int) -> np.ndarray:
    """left * values of the `spectrum`, without the cost of a wide matrix's right vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        left, values, _ = spectrum(matrix, rank, passes)
        return left * values
    basis = _subspace(matrix, rank, passes, 0, None)
    values, turn = _principal(basis.T @ chain(matrix, matrix.T, basis), rank)
    return basis @ (turn * values)


def _subspace(matrix: sp.sparray, rank: int, passes: int, seed: int, guess: Any) -> np.ndarray:
    """Orthonormal columns that about span the leading left vectors."""
    size = matrix.shape[0]
    if rank + _SPARE >= size:
        return np.eye(size, dtype=np.float32)
    basis = np.random.default_rng(seed).standard_normal((size, rank + _SPARE), np.float32)
    if guess is not None:
        known = np.flatnonzero(guess.any(axis=0))
        basis[:, known] = guess[:, known]
    for _ in range(passes):
        basis = whiten(chain(matrix, matrix.T, basis))
    return whiten(basis)  # once more, for what float32 lost


def whiten(table: np.ndarray, ridge: float = 0.0, floor: float = 1e-12) -> np.ndarray:
    """X with X Xᵀ = F (FᵀF + ridge·I)⁻¹ Fᵀ, for a `table` F. Without a ridge it is orthonormal.

    The ridge is at least `floor` times the size of FᵀF. On a tall table this is several times
    faster than a QR decomposition.
    """

    def gram_of(run: slice) -> np.ndarray:
        rows = table[run].astype(np.float64)
        return rows.T @ rows

    gram = sum(threads.parallel(gram_of, blocks.slices(len(table), _ROWS)), np.zeros(()))
    ridge = max(ridge, floor * float(np.linalg.norm(gram))) or 1.0
    root = scipy.linalg.cholesky(gram + ridge * np.eye(len(gram)))
    return table @ scipy.linalg.lapack.dtrtri(root)[0].astype(np.float32)


def _principal(gram: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The roots of the largest eigenvalues, and their vectors."""
    squares, turn = np.linalg.eigh(gram.astype(np.float64))
    kept = np.flatnonzero(squares > 1e-6 * squares[-1])[::-1][:rank]
    return np.sqrt(squares[kept]).astype(np.float32), turn[:, kept].astype(np.float32)
