"""How much of a list can be explained: MEP, MER and xF."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxemf import threads
from jaxemf.errors import SettingError, check_count
from jaxemf.graphs import Graph, above
from jaxemf.linalg import blocks
from jaxemf.linalg.lookup import Lookup

if TYPE_CHECKING:
    from jaxemf.serving.model import Model

EXPLAINABILITY = ("mep", "mer", "xf")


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
    found = measure(model, graph, users, lists, thetas)
    return pd.DataFrame({"theta": thetas, **{name: found[name].mean(1) for name in found}})


def checked_thetas(thetas: Any) -> np.ndarray:
    """One or more finite thresholds, as a vector."""
    values = np.ravel(thetas)
    if not len(values) or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise SettingError(f"theta must be a finite number, such as 0 or 0.3, not {thetas!r}.")
    return values.astype(float)


def measure(
    model: Model, graph: Graph, users: np.ndarray, lists: np.ndarray, thetas: np.ndarray
) -> dict[str, np.ndarray]:
    """[thetas, users] tables whose row means are MEP, MER and xF. `lists` are padded with -1."""
    ratings, levels = model.data.matrix, thetas[:, None]

    def shares(span: slice) -> np.ndarray:
        rows, listed = users[span], lists[span]
        entries, seen = Lookup(graph.block(rows)), ratings[rows]
        in_list = entries.at(np.arange(len(rows))[:, None], np.maximum(listed, 0))
        hits = (above(in_list, levels[..., None]) & (listed >= 0)).sum(2)
        of_seen = above(entries.at(blocks.row_of(seen), seen.indices), levels)
        sizes = _count_above(entries, thetas) - [blocks.row_sums(seen, each) for each in of_seen]
        return np.array([hits / np.maximum(of, 1) for of in ((listed >= 0).sum(1), sizes)])

    mep, mer = np.concatenate(threads.parallel(shares, graph.spans(users)), axis=2)
    # xF = 2PR / (P + R) is linear in P and R under these weights, which are also its slopes.
    p, r = mep.mean(1, keepdims=True), mer.mean(1, keepdims=True)
    return {
        "mep": mep,
        "mer": mer,
        "xf": 2 * (r**2 * mep + p**2 * mer) / np.where(p + r > 0, p + r, 1) ** 2,
    }


def _count_above(entries: Lookup, thetas: np.ndarray) -> np.ndarray:
    """[thetas, rows]: the entries above each theta, in time that follows the stored ones."""
    if (
        entries.table is not None
    ):  # counting packed bits is several times as fast as summing booleans
        marks = (np.packbits(above(entries.table, theta), 1) for theta in thetas)
        return np.array([np.bitwise_count(bits).sum(1, int) for bits in marks])
    block = entries.matrix
    zeros = block.shape[1] - blocks.lengths(block)
    return np.array(
        [blocks.row_sums(block, above(block.data, t)) + zeros * (t < 0) for t in thetas]
    )
