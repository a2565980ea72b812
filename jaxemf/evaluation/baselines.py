"""Models to measure against. Each serves, explains, saves and is evaluated like a trained one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from jaxemf.data.dataset import Dataset
from jaxemf.errors import DataError, SettingError, check_count
from jaxemf.graphs import GraphSet
from jaxemf.linalg import blocks
from jaxemf.objectives.arrays import Params
from jaxemf.serving.model import Model
from jaxemf.serving.scorers import fallback
from jaxemf.serving.scorers.scorer import Factors
from jaxemf.serving.trained import Trained

__all__ = ["biases", "from_factors", "popular", "random"]

_RANDOM_RANK = 64


def random(data: Dataset, seed: int = 0, graphs: Mapping[str, Any] | None = None) -> Model:
    """A random order of the items for each user. It predicts no ratings."""
    rng = np.random.default_rng(check_count("seed", seed, 0))
    users, items = (rng.standard_normal((rows, _RANDOM_RANK), np.float32) for rows in data.shape)
    items /= np.linalg.norm(items, axis=1, keepdims=True)  # or long vectors would lead every list
    return _model("random", data, _scorer(data, users, items), False, graphs)


def popular(data: Dataset, graphs: Mapping[str, Any] | None = None) -> Model:
    """The items that the most people liked, for everyone. It predicts no ratings."""
    scorer = _scorer(data, item_offsets=fallback.popularity(data))
    return _model("popular", data, scorer, False, graphs)


def biases(data: Dataset, ridge: float = 5.0, graphs: Mapping[str, Any] | None = None) -> Model:
    """μ + b_u + b_i, minimizing Σ (r − μ − b_u − b_i)² + ridge · (Σ b_u² + Σ b_i²)."""
    from scipy.sparse.linalg import LinearOperator, cg

    if not isinstance(ridge, int | float | np.number) or not 0 < ridge < np.inf:
        raise SettingError(f"ridge must be a positive number, such as 5, not {ridge!r}.")
    mean, n_users = data.ratings.mean(dtype=float), len(data.users)
    rated, rest = blocks.pattern(data.matrix).astype(float), data.ratings - mean
    diagonal = np.concatenate([data.user_counts, data.item_counts]) + float(ridge)
    sums = map(np.bincount, (data.user_rows, data.item_rows), (rest, rest), data.shape)

    def normal_equations(b: np.ndarray) -> np.ndarray:
        return diagonal * b + np.concatenate([rated @ b[n_users:], b[:n_users] @ rated])

    system = LinearOperator((len(diagonal),) * 2, normal_equations, dtype=float)
    offsets = cg(system, np.concatenate([*sums]), rtol=1e-7, M=sp.diags_array(1 / diagonal))[0]
    scorer = _scorer(data, user_offsets=mean + offsets[:n_users], item_offsets=offsets[n_users:])
    return _model("biases", data, scorer, True, graphs)


def from_factors(
    data: Dataset,
    user_factors: Any,
    item_factors: Any,
    *,
    user_bias: Any = None,
    item_bias: Any = None,
    mean: float = 0.0,
    predicts_ratings: bool = True,
    graphs: Mapping[str, Any] | None = None,
) -> Model:
    """Factors trained elsewhere: score = mean + user_bias[u] + item_bias[i] + p_u·q_i.

    Args:
        data: the rows that the factors were trained on.
        user_factors, item_factors, user_bias, item_bias: arrays with rows in the order of
            `data.users` and `data.items`, or pandas objects indexed by raw id in any order.
        predicts_ratings: whether a score is a rating on the raw scale, or only ranks.
        graphs: as for `train`.
    """
    users = _table("user_factors", user_factors, data.users, 2)
    items = _table("item_factors", item_factors, data.items, 2)
    if users.shape[1] != items.shape[1]:
        raise SettingError(
            f"user_factors has {users.shape[1]} columns and item_factors has {items.shape[1]}. "
            "Both need one column per factor."
        )
    if not np.isfinite(mean):
        raise SettingError(f"mean must be a finite number, not {mean!r}.")
    of_users = 0 if user_bias is None else _table("user_bias", user_bias, data.users, 1)
    of_items = 0 if item_bias is None else _table("item_bias", item_bias, data.items, 1)
    scorer = _scorer(data, users, items, mean + of_users, of_items)
    return _model("factors", data, scorer, predicts_ratings, graphs)


def _table(name: str, given: Any, ids: pd.Index, dimensions: int) -> np.ndarray:
    if isinstance(given, pd.DataFrame | pd.Series):
        missing = ids[~ids.isin(given.index)]
        if len(missing) or not given.index.is_unique:
            problem = f"no row for {missing.tolist()[0]!r}" if len(missing) else "a repeated id"
            raise DataError(f"the index of {name} has {problem}. Give one row per raw id.")
        given = given.loc[ids]
    table = np.array(given, np.float32)
    if table.ndim != dimensions or len(table) != len(ids):
        needed = f"({len(ids)}, rank)" if dimensions == 2 else f"({len(ids)},)"
        raise SettingError(
            f"{name} has shape {table.shape}, but this data needs {needed}, in the order of "
            f"data.{name[:4]}s."
        )
    if not np.isfinite(table).all():
        raise DataError(f"{name} holds NaN or infinity. Its training may have diverged.")
    return table


def _scorer(
    data: Dataset,
    users: np.ndarray | None = None,
    items: np.ndarray | None = None,
    user_offsets: Any = 0,
    item_offsets: Any = 0,
) -> Factors:
    n_users, n_items = data.shape
    return Factors(
        np.zeros((n_users, 0), np.float32) if users is None else users,
        np.zeros((n_items, 0), np.float32) if items is None else items,
        np.full(n_users, user_offsets, np.float32),
        np.full(n_items, item_offsets, np.float32),
        data.user_counts > 0,
        data.item_counts > 0,
    )


def _model(name: str, data: Dataset, scorer: Factors, rates: bool, graphs: Any) -> Model:
    params = Params(scorer.users, scorer.items, scorer.user_offsets, scorer.item_offsets)
    settings = {"rank": scorer.users.shape[1], "solver": "none", "builtin": False}
    history = pd.DataFrame({"epoch": [], "stage": [], "loss": []})
    trained = Trained(scorer, params, None, name, {}, settings, history)
    rater = trained if rates and data.feedback == "ratings" else None
    return Model(data, trained, rater, GraphSet(data, graphs))
