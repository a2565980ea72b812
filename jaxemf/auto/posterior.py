"""The factors of `losses.rating`, averaged over their posterior by Gibbs sampling.

A row, with its bias, is normal around a regression on its profile. The covariance of the rows and
the noise of the ratings are sampled too (Salakhutdinov and Mnih 2008), so nothing is tuned.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.data.dataset import Dataset
from jaxemf.linalg import blocks
from jaxemf.serving.scorers.scorer import Factors

_ENTRIES = 2**14  # ratings at a time, which stay in cache
_NOISE_SAMPLE = 2**16  # ratings that suffice to estimate the noise
# The variances of a factor and of a bias that the prior expects, with ratings of variance 1, and
# how many rows that belief is worth.
_FACTOR, _BIAS, _BELIEF = 0.025, 0.08, 300
_MODE = 0.35  # its share of the average, which steadies a short chain


class Batch(NamedTuple):
    """Some rows, and [rows, length] of whom they met, padded with -1, and of their ratings."""

    rows: np.ndarray
    others: np.ndarray
    ratings: np.ndarray


def averaged(
    mode: Factors, data: Dataset, profiles: list[np.ndarray], sweeps: int, seed: int
) -> Factors:
    """The mean of a chain that starts at the `mode`, less its first sixth.

    Args:
        profiles: of the users and of the items, as their builders give them.
    """
    mean, unit = (
        np.float32(data.ratings.mean(dtype=float)),
        np.float32(data.ratings.std(dtype=float)),
    )
    ratings = blocks.refill(data.matrix, (data.matrix.data - mean) / unit)
    balance = np.sqrt(np.ptp(data.scale) / unit)  # a scorer has the width of the scale in its users
    start = [
        np.column_stack([mode.users / (unit * balance), (mode.user_offsets - mean) / unit]),
        np.column_stack([mode.items * balance, mode.item_offsets / unit]),
    ]
    tables, skipped = [table.astype(np.float32) for table in start], sweeps // 6
    totals, random = [_MODE * table for table in tables], np.random.default_rng(seed)
    matrices, some = (
        threads.parallel(_batches, (ratings, sp.csr_array(ratings.T))),
        slice(None, None, ratings.nnz // _NOISE_SAMPLE + 1),
    )
    pairs = blocks.row_of(ratings)[some], ratings.indices[some]
    for sweep in range(sweeps):
        p, q = (table[rows] for table, rows in zip(tables, pairs, strict=True))
        errors = ratings.data[some] - (p[:, :-1] * q[:, :-1]).sum(1) - p[:, -1] - q[:, -1]
        noise = np.float32(random.gamma(1 + len(errors) / 2, 1 / (1 + errors @ errors / 2)))
        for side in (0, 1):
            prior = _prior(profiles[side], tables[side], random)
            expected, tables[side] = _rows(matrices[side], tables[1 - side], noise, *prior, random)
            totals[side] += expected * ((1 - _MODE) / (sweeps - skipped) * (sweep >= skipped))
    (p, q), known = totals, (mode.known_users, mode.known_items)
    return Factors(
        unit * p[:, :-1], q[:, :-1].copy(), mean + unit * p[:, -1], unit * q[:, -1], *known
    )


def _prior(
    profiles: np.ndarray, rows: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A sample of the rows' precision, and of where the profiles put each of them."""
    explained, width = (profiles.T @ rows).astype(float), rows.shape[1]
    scatter = rows.T.astype(float) @ rows - explained.T @ explained
    scatter += _BELIEF * np.diag([_FACTOR] * (width - 1) + [_BIAS])
    # Bartlett's decomposition of a Wishart sample.
    lower = np.tril(random.standard_normal((width, width)), -1)
    lower += np.diag(random.chisquare(len(rows) + _BELIEF - np.arange(width)) ** 0.5)
    root = np.linalg.cholesky(np.linalg.inv(scatter)) @ lower
    slopes = explained + random.standard_normal(explained.shape) @ np.linalg.inv(root)
    return (root @ root.T).astype(np.float32), profiles @ slopes.astype(np.float32)


def _batches(ratings: sp.csr_array) -> list[Batch]:
    """The rows in groups of about one length."""
    lengths = blocks.lengths(ratings)
    order = np.argsort(lengths, kind="stable")
    steps = np.log(lengths[order] + 8) // np.log(1.25)
    batches = []
    for alike in np.split(order, np.flatnonzero(np.diff(steps)) + 1):
        width = max(lengths[alike[-1]], 1)
        for rows in (
            alike[span] for span in blocks.slices(len(alike), _ENTRIES // (width + 16) + 1)
        ):
            is_real = np.arange(width) < lengths[rows, None]
            at = (ratings.indptr[rows, None] + np.arange(width)) * is_real
            batches.append(
                Batch(rows, np.where(is_real, ratings.indices[at], -1), ratings.data[at] * is_real)
            )
    return batches


def _rows(
    batches: list[Batch],
    others: np.ndarray,
    noise: np.float32,
    precision: np.ndarray,
    centers: np.ndarray,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of one side's rows given all else, and a sample of them.

    A sample is the mean under ratings and a prior that are each moved by their own noise.
    """
    (count, width), seed = centers.shape, int(random.integers(2**32))
    # What a rating meets, then room for the rating and for its noise. The last row is for padding.
    meets = np.zeros((len(others) + 1, width + 2), np.float32)
    meets[:-1, : width - 1], meets[:-1, width - 1], meets[:-1, width] = (
        others[:, :-1],
        1,
        -others[:, -1],
    )
    precision = precision / noise
    root, spread = np.linalg.cholesky(precision / noise).T, noise**-0.5
    found = np.empty((2, count, width), np.float32)

    def solve(number: int, batch: Batch) -> None:
        draw = np.random.default_rng([seed, number]).standard_normal
        met = meets.take(batch.others, 0)
        met[..., -2] += batch.ratings
        met[..., -1] = spread * draw(batch.ratings.shape, np.float32)
        sums = (met.swapaxes(1, 2) @ met)[:, :width]
        sums[..., -2] += centers[batch.rows] @ precision
        sums[..., -1] += draw((len(met), width), np.float32) @ root
        solved = np.linalg.solve(sums[..., :width] + precision, sums[..., width:])
        found[:, batch.rows] = np.moveaxis(solved, 2, 0)

    threads.parallel(solve, range(len(batches)), batches)
    return found[0], found[0] + found[1]
