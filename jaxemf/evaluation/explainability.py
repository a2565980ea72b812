"""How much of a list can be explained: MEP, MER and xF."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxemf import runtime
from jaxemf.errors import SettingError, check_count
from jaxemf.graphs import Graph, above

if TYPE_CHECKING:
    from jaxemf.serving.model import Model

EXPLAINABILITY = ("mep", "mer", "xf")
_BLOCK_CELLS = 2**21


def explainability_curve(
    model: Model, thetas: Any, graph: Any = "user_neighbors", n: int = 10, **options: Any
) -> pd.DataFrame:
    """MEP, MER and xF of the top-`n` lists at each threshold: columns theta, mep, mer, xf.

    With E a user's unseen items whose value in `graph` is strictly above theta,
    MEP = mean |Top ∩ E| / |Top| and MER = mean |Top ∩ E| / |E| over the users who have ratings,
    where 0 / 0 is 0. xF is the harmonic mean of those two means. The graph is read once.

    Args:
        graph: any users × items graph: a name in `model.graphs`, a builder, a graph or a matrix.
        options: as for `Model.recommend`, such as `explainability=1`.
    """
    thetas, graph = checked_thetas(thetas), model.graphs.explaining(graph)
    users = np.flatnonzero(model.data.user_counts)
    n = min(check_count("n", n), len(model.data.items))
    lists = model.top_rows(users, n, graph=graph, **options)[0]
    return pd.DataFrame({"theta": thetas, **measure(model, graph, users, lists, thetas)})


def checked_thetas(thetas: Any) -> np.ndarray:
    """One or more finite thresholds, as a vector."""
    values = np.ravel(thetas)
    if not len(values) or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise SettingError(f"theta must be a finite number, such as 0 or 0.3, not {thetas!r}.")
    return values.astype(float)


def measure(
    model: Model, graph: Graph, users: np.ndarray, lists: np.ndarray, thetas: np.ndarray
) -> dict[str, np.ndarray]:
    """MEP, MER and xF at each theta, of these users' `lists` (item rows, padded with -1)."""
    ratings, height = model.data.matrix, max(1, _BLOCK_CELLS // graph.shape[1])

    def block(start: int) -> np.ndarray:
        rows, listed = users[start : start + height], lists[start : start + height]
        values = graph.rows(rows)
        values[ratings[rows].tocoo().coords] = -np.inf
        in_list = np.where(listed >= 0, np.take_along_axis(values, listed, 1), -np.inf)
        hits = above(in_list, thetas[:, None, None]).sum(2)
        # Counting packed bits is several times as fast as summing booleans.
        sizes = [np.bitwise_count(np.packbits(above(values, t), 1)).sum(1) for t in thetas]
        lengths = (listed >= 0).sum(1)
        return np.array([(hits / np.maximum(of, 1)).sum(1) for of in (lengths, sizes)])

    mep, mer = np.sum(runtime.parallel(block, range(0, len(users), height)), 0) / len(users)
    return {"mep": mep, "mer": mer, "xf": 2 * mep * mer / np.where(mep + mer > 0, mep + mer, 1)}
