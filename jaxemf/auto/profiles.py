"""What is known of a user or an item before any rating's value is read.

A profile says who rated what and, for an item, which tags and features it has. Each builder
returns a table X such that X Xᵀ is the ridge regression of any column on the profiles.
"""

from __future__ import annotations

import weakref

import numpy as np
import scipy.sparse as sp

from jaxemf.auto.interest import interest
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError, check_count
from jaxemf.graphs.building import check_amount
from jaxemf.graphs.graph import Graph, Matrix
from jaxemf.linalg import blocks
from jaxemf.linalg.blocks import unit_rows
from jaxemf.linalg.svd import Spectrum, condense, spectrum, whiten

_ENTRIES = 2**22  # of the table of descriptions, which every epoch reads
_NARROWEST = 32
_COUNT_WEIGHT = 0.3
_FOUND: weakref.WeakKeyDictionary[Dataset, dict[int, Spectrum]] = weakref.WeakKeyDictionary()


def user_profiles(data: Dataset, rank: int = 64, ridge: float = 3.0) -> Graph:
    """Users × traits: which items a user rated, in `rank` dimensions, and how many."""
    left, values, _ = _who_rated_what(data, rank)
    return _regression(_traits(left * values, data.user_counts), ridge, "users")


def item_profiles(data: Dataset, rank: int = 64, ridge: float = 3.0) -> Graph:
    """Items × traits: who rated an item, in `rank` dimensions, how many, and its description.

    For an item that nobody rated, the first two are estimated from the description.
    """
    _, values, right = _who_rated_what(data, rank)
    traits, described = _traits(right * values, data.item_counts), descriptions(data)
    if not described.nnz:
        return _regression(traits, ridge, "items")
    condensed = condense(described, max(_NARROWEST, _ENTRIES // len(traits)), passes=2)
    rated, labeled = data.item_counts > 0, blocks.lengths(described) > 0
    taggings = _amounts(data.tag_counts.sum(axis=1))
    content = np.column_stack([condensed, taggings, labeled | (taggings != 0)])
    if (new := ~rated & content.any(axis=1)).any():
        known, targets = content[rated], traits[rated]
        weights = np.linalg.solve(known.T @ known + np.eye(content.shape[1]), known.T @ targets)
        traits[new] = content[new] @ weights
    return _regression(np.hstack([traits, content]), ridge, "items")


def descriptions(data: Dataset) -> sp.csr_array:
    """Items × the tags and features that two or more items share; each part has length 1."""
    parts = []
    for table in map(blocks.nonzero, (data.tag_counts.sqrt(), data.item_features)):
        shared = np.bincount(table.indices, minlength=table.shape[1]) > 1
        parts.append(unit_rows(table[:, shared]))
    return sp.hstack(parts, format="csr", dtype=np.float32)


def _who_rated_what(data: Dataset, rank: int) -> Spectrum:
    """Both profiles need it, so the first to ask leaves it for the second."""
    found = _FOUND.setdefault(data, {})
    if (rank := check_count("rank", rank)) in found:
        return found.pop(rank)
    rated = interest(data, contrast=0, user_damping=0.4, item_damping=0.4)
    return found.setdefault(rank, spectrum(rated.matrix, rank))


def _traits(vectors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    # A row that the leading components miss has no direction, only rounding errors.
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    directions = vectors / np.maximum(lengths, 1e-3 * lengths.max())
    return np.column_stack([directions, _amounts(counts), counts > 0]) * (counts > 0)[:, None]


def _amounts(counts: np.ndarray) -> np.ndarray:
    """Standardized logarithms. A count of 0 is taken as average: the row may just be new."""
    amounts, logs = np.zeros(len(counts), np.float32), np.log1p(counts[counts > 0])
    if len(logs):
        amounts[counts > 0] = _COUNT_WEIGHT * (logs - logs.mean()) / max(logs.std(), 0.1)
    return amounts


def _regression(traits: np.ndarray, ridge: float, rows: str) -> Graph:
    if not check_amount("ridge", ridge):
        raise SettingError("the ridge of a profile must be above 0. Try 3.")
    # The floor keeps X Xᵀ below the identity in float32, and so the loss above zero.
    return Matrix(whiten(traits, ridge, floor=1e-5), (rows, "traits"))
