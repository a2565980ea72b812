"""The factors of `losses.rating`, averaged over their posterior by Gibbs sampling.

A row, with its bias, is normal around a regression on its profile. The covariance of the rows and
the noise of the ratings are sampled too (Salakhutdinov and Mnih 2008), so nothing is tuned.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from jaxemf import threads
from jaxemf.data.dataset import Dataset
from jaxemf.linalg import blocks
from jaxemf.linalg.route import Route
from jaxemf.serving.scorers.scorer import Factors

_ROWS = 512  # solved at a time
_NOISE_SAMPLE = 2**16  # ratings that suffice to estimate the noise
# The variances of a factor and of a bias that the prior expects, with ratings of variance 1, and
# how many rows that belief is worth.
_FACTOR, _BIAS, _BELIEF = 0.025, 0.08, 300
_MODE = 0.35  # its share of the average, which steadies a short chain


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
        (ratings, sp.csr_array(ratings.T)),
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


def _rows(
    ratings: sp.csr_array,
    others: np.ndarray,
    noise: np.float32,
    precision: np.ndarray,
    centers: np.ndarray,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of one side's rows given all else, and a sample of them."""
    meets = np.column_stack([others[:, :-1], np.ones(len(others), np.float32), others[:, -1]])
    # One sparse product sums the outer products of all that each row meets.
    upper, places = np.triu_indices(meets.shape[1]), np.zeros((meets.shape[1],) * 2, int)
    places[upper] = places[upper[::-1]] = np.arange(len(upper[0]))
    outer = Route(meets.take(upper[0], 1) * meets.take(upper[1], 1))
    draws = random.standard_normal((*centers.shape, 1), np.float32)
    found = np.empty((2, *centers.shape), np.float32)

    def solve(rows: slice) -> None:
        part = ratings[rows]
        sums = noise * outer.rows(blocks.pattern(part))
        gram = sums.take(places[:-1, :-1], 1) + precision
        pull = noise * (part @ meets)[:, :-1] - sums[:, places[-1, :-1]] + centers[rows] @ precision
        both = np.concatenate([pull[..., None], np.linalg.cholesky(gram) @ draws[rows]], axis=2)
        found[:, rows] = np.moveaxis(np.linalg.solve(gram, both), 2, 0)

    threads.parallel(solve, blocks.slices(len(centers), _ROWS))
    return found[0], found[0] + found[1]
