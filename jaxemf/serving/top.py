"""Each user's best items. One rule runs in NumPy for a few users, and compiled for many."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, PartitionSpec

from jaxemf import limits, runtime
from jaxemf.serving.scorers.scorer import Scorer

_GROUP = 32  # columns whose maximum is taken first
_SPREAD = 50  # the dial's unit is the gap between a user's best score and the one at this place
_HOST_CELLS = 2**22  # NumPy is done with this many scores before a kernel would have compiled
_CPU_CELLS, _DEVICE_CELLS = 2**20, 2**28  # scores in a block

Rows = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Candidates:
    """What may enter a list, and what gets a bonus.

    Attributes:
        seen: users × items; a stored entry is left out.
        allowed: a mask over items, for everyone.
        supported: user rows → a [users, items] mask of what may be listed.
        evidence: user rows → [users, items] graph values, which earn `weight` times a bonus.
    """

    seen: sp.csr_array
    allowed: np.ndarray
    supported: Rows | None = None
    evidence: Rows | None = None
    weight: float = 0.0

    def hidden(self, users: np.ndarray, width: int) -> np.ndarray:
        """True for what stays out of these users' lists, padded to `width` columns."""
        items = len(self.allowed)
        hidden = np.empty((len(users), width), bool)
        hidden[:] = _pad(~self.allowed, (width,), True)
        starts, ends = self.seen.indptr[users].tolist(), self.seen.indptr[users + 1].tolist()
        columns = [self.seen.indices[start:end] for start, end in zip(starts, ends, strict=True)]
        offsets = np.repeat(np.arange(len(users)) * width, np.subtract(ends, starts))
        hidden.ravel()[offsets + np.concatenate(columns)] = True
        if self.supported is not None:
            hidden[:, :items] |= ~np.asarray(self.supported(users))
        return hidden

    def values(self, users: np.ndarray, width: int) -> np.ndarray | None:
        """The graph's values for these users, padded to `width` columns."""
        if self.evidence is None:
            return None
        return _pad(np.asarray(self.evidence(users), np.float32), (len(users), width))


def top(
    scorer: Scorer,
    users: np.ndarray,
    n: int,
    candidates: Candidates,
    mesh: Mesh | None = None,
    scored_as: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The `n` best items of each user and their scores; -1 and -inf fill a short list.

    `scored_as` gives the users' rows in `scorer`, where those differ from `users`.
    """
    scored_as = users if scored_as is None else scored_as
    width = -(-len(candidates.allowed) // _GROUP) * _GROUP
    on_host = mesh is None and (len(users) == 1 or len(users) * width <= _HOST_CELLS)
    on_cores = on_host or (mesh is None and runtime.on_cpu())
    cells = _CPU_CELLS if on_host or runtime.on_cpu() else _DEVICE_CELLS
    # Every block reads the whole item table, so a wide catalog gets larger blocks.
    height = max(1, min(max(cells, 32 * width), 32 * cells) // width)
    height = min(height, 1 << (len(users) - 1).bit_length())  # few shapes, few compilations
    if mesh is not None:
        height = -(-height // mesh.size) * mesh.size
    table = None if on_host else scorer.table
    if table is not None:
        table = runtime.place(_pad(table, (width, table.shape[1])), mesh)

    def block(start: int) -> tuple[np.ndarray, np.ndarray]:
        part = np.arange(start, min(start + height, len(users)))
        count = len(part)
        if not on_host:
            part = np.resize(part, height)
        hidden = candidates.hidden(users[part], width)
        values = candidates.values(users[part], width)
        if on_host:
            scores = _pad(scorer.rows(scored_as[part]), hidden.shape)
            return _select(np, scores, hidden, values, candidates.weight, n)
        vectors = scorer.vectors(scored_as[part])
        vectors = _pad(vectors, hidden.shape) if table is None else vectors
        if mesh is not None:
            vectors, hidden, values = runtime.place((vectors, hidden, values), mesh, split=True)
        found = top_block(vectors, table, hidden, values, candidates.weight, n=n, mesh=mesh)
        return np.asarray(found[0])[:count], np.asarray(found[1])[:count]

    starts = range(0, len(users), height)
    blocks = runtime.parallel(block, starts) if on_cores else [block(start) for start in starts]
    items, scores = empty_lists(len(users), n)
    for start, (chosen, found) in zip(starts, blocks, strict=True):
        place = slice(start, start + len(chosen)), slice(chosen.shape[1])
        items[place], scores[place] = chosen, found
    return items, scores


def empty_lists(users: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Items and scores of `users` lists with nothing in them."""
    if users * n > _HOST_CELLS:
        what = f"a list of {n:,} items for each of {users:,} users"
        limits.require_memory(32 * users * n, what, "Lower n, or ask for fewer users at a time.")
    return np.full((users, n), -1, np.int32), np.full((users, n), -np.inf, np.float32)


@runtime.kernel(static_argnames=("n", "mesh"))
def top_block(
    vectors: jax.Array,
    table: jax.Array | None,
    hidden: jax.Array,
    values: jax.Array | None,
    weight: float,
    *,
    n: int,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Score a block of users and select. On a mesh, each device takes its share of the users."""

    def local(vectors: Any, table: Any, hidden: Any, values: Any, weight: Any) -> Any:
        if table is not None:
            vectors = jnp.einsum("uk,ik->ui", vectors, table, precision="highest")
        return _select(jnp, vectors, hidden, values, weight, n)

    if mesh is None:
        return local(vectors, table, hidden, values, weight)
    split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()

    def gathered(*arguments: Any) -> Any:  # every process gets every list
        return jax.lax.all_gather(local(*arguments), mesh.axis_names, tiled=True)

    specs = split, whole, split, split, whole
    spread = jax.shard_map(gathered, mesh=mesh, in_specs=specs, out_specs=whole, check_vma=False)
    return spread(vectors, table, hidden, values, weight)


def _select(xp: Any, scores: Any, hidden: Any, values: Any, weight: Any, n: int) -> Any:
    """The rule itself, for `xp` = NumPy or jax.numpy. Scores come back without their bonus."""
    keys = scores = xp.where(hidden, -xp.inf, scores)
    if values is not None:
        best = xp.take_along_axis(scores, _best(xp, scores, _SPREAD), axis=1)
        there = best > -xp.inf
        best = xp.where(there, best, xp.where(there[:, :1], best[:, :1], 0))
        spread = best[:, :1] - best.min(axis=1, keepdims=True)
        values = xp.where(hidden, 0, xp.maximum(values, 0))
        share = values / xp.maximum(values.max(axis=1, keepdims=True), 1e-30)
        keys = scores + weight * xp.where(spread > 0, spread, 1) * share
    items = _best(xp, keys, n)
    scores = xp.take_along_axis(scores, items, axis=1)
    return xp.where(scores > -xp.inf, items, -1), scores


def _best(xp: Any, keys: Any, n: int) -> Any:
    """Columns of each row's `n` largest keys, ties to the lower: all in its `n` best groups."""

    def largest(keys: Any) -> Any:
        if xp is np:
            return np.argsort(-keys, axis=1, kind="stable")[:, :n]
        return jax.lax.top_k(keys, min(n, keys.shape[1]))[1]

    users, width = keys.shape
    if 2 * n * _GROUP > width:
        return largest(keys)
    groups = keys.reshape(users, -1, _GROUP)
    chosen = xp.sort(largest(groups.max(axis=2)), axis=1)
    rows = xp.arange(users)[:, None]
    within = largest(groups[rows, chosen].reshape(users, -1))
    return chosen[rows, within // _GROUP] * _GROUP + within % _GROUP


def _pad(array: np.ndarray, shape: tuple[int, ...], fill: float = 0) -> np.ndarray:
    padded = np.full(shape, fill, array.dtype)  # np.pad costs more than one user's whole list
    padded[tuple(map(slice, array.shape))] = array
    return padded
