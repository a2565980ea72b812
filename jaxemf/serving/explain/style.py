"""What the styles of evidence share: the test against the base rate, and the form of a finding."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from jaxemf.serving.explain.tables import Ratings

FEWEST_PEOPLE = 5  # in any group that is described: a smaller one gives away its members
NAMED = 3  # titles or tags in a sentence of the full text
SHORT = 160  # characters, past which the default text leaves out a second title or reason


def surprise(seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """How far a count exceeds its base rate; 0 if it does not.

    Chance reaches it with a probability under exp(−surprise), by Chernoff's bound for a Poisson.
    """
    expected = np.maximum(expected, 1e-9)
    ratio = np.maximum(seen / expected, 1)
    return seen * (np.log(ratio) - 1 + 1 / ratio)


def mostly(liked: np.ndarray, rated: np.ndarray, usual: Any) -> np.ndarray:
    """Whether the share liked is over half, and no lower than the `usual` one."""
    return (2 * liked > rated) & (liked >= usual * rated - 1e-6)


class Findings(NamedTuple):
    """What one style found for a block of pairs.

    Attributes:
        strengths: the `surprise` of the evidence; 0 where it does not speak for the item.
        briefs, detail: for some of the others, their short sentences; for one, its record.
        named: [pairs, 2], the user's own items that a short sentence is about; -1 pads.
    """

    strengths: np.ndarray
    briefs: Callable[[np.ndarray], list[str]]
    detail: Callable[[int], Any]
    named: np.ndarray | None = None


class Style(Protocol):
    """One kind of evidence."""

    def find(
        self, own: Ratings, users: np.ndarray, items: np.ndarray, shares: sp.csr_array | None
    ) -> Findings:
        """For pairs. `shares` [pairs, items] is what the user's items added to each score."""

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        """[users, items]: where `find` would give a strength."""


def each(say: Callable[..., str], *columns: np.ndarray) -> Callable[[np.ndarray], list[str]]:
    """`Findings.briefs`, from a function of one pair's values in these columns."""
    return lambda pairs: list(map(say, *(column[pairs].tolist() for column in columns)))


def as_mask(table: sp.csr_array, is_true: np.ndarray) -> np.ndarray:
    """A dense mask, from one over the stored entries of a table."""
    return sp.csr_array((is_true, table.indices, table.indptr), table.shape).toarray()
