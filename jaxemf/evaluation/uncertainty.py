"""How far a mean over runs could be from what other users, splits and seeds would give."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

GROUPS = 128  # of users, whose parts of a metric are kept together: enough for a t-test


def by_user(users: np.ndarray, parts: np.ndarray) -> np.ndarray:
    """What each group of users adds to a mean, given each row's user and part. It sums to 0."""
    return np.bincount(users % GROUPS, parts - parts.mean(), GROUPS) / len(parts)


class Estimate(NamedTuple):
    """A mean, its standard error, and the degrees of freedom of that."""

    mean: float
    error: float
    freedom: float
    runs: int


def estimate(values: np.ndarray, test_fraction: float, parts: np.ndarray | None) -> Estimate:
    """The mean of a metric, or of a difference in it, over runs.

    Args:
        test_fraction: of each run's own split of the same data; 0 if the runs do not redraw it.
        parts: [runs, GROUPS], `by_user` of each run, if that is known.
    """
    runs = len(values)
    if not runs:
        return Estimate(np.nan, np.nan, np.nan, 0)
    spread = values.var(ddof=1) if runs > 1 else np.nan
    # Splits of the same data overlap, so more of them tell ever less (Nadeau and Bengio 2003).
    of_splits = spread * (1 / runs + test_fraction / (1 - test_fraction))
    by_splits = Estimate(values.mean(), np.sqrt(of_splits), runs - 1, runs)
    if parts is None or (groups := np.count_nonzero(parts.any(axis=0))) < 2:
        return by_splits

    # Users and runs are crossed random effects. Their interaction is in both, and counts once.
    unbiased = groups / (groups - 1)
    of_users, of_runs = unbiased * np.square(parts.mean(axis=0)).sum(), 0.0
    if runs > 1:
        of_runs = max(spread - unbiased * parts.var(axis=0, ddof=1).sum(), 0) / runs
    variance = of_users + of_runs
    # The splits cannot show that every run has the same users, nor the users how training varies.
    if not variance or (test_fraction and of_splits > variance):
        return by_splits
    freedom = variance**2 / (of_users**2 / (groups - 1) + of_runs**2 / max(runs - 1, 1))
    return Estimate(values.mean(), np.sqrt(variance), freedom, runs)


def margin(parts: np.ndarray) -> float:
    """Half the 95% interval of one run's metric over the choice of users, from its `by_user`."""
    from scipy.special import stdtrit

    found = estimate(np.zeros(1), 0.0, parts[None])
    return float(found.error * stdtrit(found.freedom, 0.975))
