"""Each user's best items. One rule runs in NumPy on a CPU, and compiled on other devices."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, PartitionSpec

from jaxemf import limits, runtime, threads
from jaxemf.linalg import blocks
from jaxemf.linalg.top import largest
from jaxemf.serving.scorers.scorer import Scorer

_SPREAD = 50  # the dial's unit is the gap between a user's best score and the one at this place
_BOUNDED = 1024  # users at a time

Rows = Callable[[np.ndarray], np.ndarray]
Found = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Candidates:
    """What may enter a list, and what gets a bonus.

    Attributes:
        seen: users × items; a stored entry is left out.
        allowed: a mask over items, for everyone.
        supported: user rows → a [users, items] mask of what may be listed.
        evidence: user rows → [users, items] graph values, which earn `weight` times a bonus.
        places: each item's place in `allowed`, or -1, if that covers only some of the items.
    """

    seen: sp.csr_array
    allowed: np.ndarray
    supported: Rows | None = None
    evidence: Rows | None = None
    weight: float = 0.0
    places: np.ndarray | None = None

    def hide(self, users: np.ndarray, table: np.ndarray, mark: Any) -> np.ndarray:
        """`table` [users, items], with `mark` written on what stays out of these users' lists."""
        at, sizes = blocks.positions(self.seen, users)
        rows, columns = np.arange(len(users)).repeat(sizes), self.seen.indices.take(at)
        if self.places is not None:
            columns = self.places[columns]
            rows, columns = rows[columns >= 0], columns[columns >= 0]
        table[rows, columns] = table[:, self._barred] = mark
        if self.supported is not None:
            np.putmask(table, ~self.supported(users), mark)
        return table

    @functools.cached_property
    def _barred(self) -> np.ndarray:
        return np.flatnonzero(~self.allowed)

    def values(self, users: np.ndarray) -> np.ndarray | None:
        """The graph's values for these users."""
        return None if self.evidence is None else self.evidence(users)


def top(
    scorer: Scorer, users: np.ndarray, n: int, candidates: Candidates, mesh: Mesh | None = None
) -> Found:
    """The `n` best items of each user and their scores; -1 and -inf fill a short list."""
    (items, scores), left = empty_lists(len(users), n), np.arange(len(users))
    for head in () if candidates.supported or candidates.evidence else scorer.heads():
        runs = [users[left[span]] for span in blocks.slices(len(left), _BOUNDED)]
        bounds = np.concatenate(threads.parallel(head.bound, runs))
        if len(tried := left[bounds < np.inf]):
            few = Candidates(candidates.seen, candidates.allowed[head.items], places=head.places)
            places, scores[tried] = _search(head.scorer, users[tried], n, few, mesh)
            items[tried] = head.items[places]
        if not len(left := left[scores[left, -1] <= bounds]):
            return items, scores
    whole = scorer.for_many(len(left))
    items[left], scores[left] = _search(whole, users[left], n, candidates, mesh)
    return items, scores


def empty_lists(users: int, n: int) -> Found:
    """Items and scores of `users` lists with nothing in them."""
    if users * n > runtime.CPU.score_block:
        what = f"a list of {n:,} items for each of {users:,} users"
        limits.require_memory(32 * users * n, what, "Lower n, or ask for fewer users at a time.")
    return np.full((users, n), -1, np.int32), np.full((users, n), -np.inf, np.float32)


def _search(
    scorer: Scorer, users: np.ndarray, n: int, candidates: Candidates, mesh: Mesh | None
) -> Found:
    """`top`, by scoring every item of `scorer`."""
    (items, scores), width = empty_lists(len(users), n), len(candidates.allowed)
    n, device = min(n, width), runtime.profile()
    # Scores that are made on the host are cheaper to select there than to upload.
    on_host = mesh is None and (
        scorer.table is None
        or len(users) * width <= device.host_scores
        or not runtime.can_compute()
    )
    entries = (runtime.CPU if on_host else device).score_block
    # Every block reads the whole item table, so a wide catalog gets larger blocks.
    height = max(1, min(max(entries, 64 * width), 16 * entries) // width)
    height = 1 << min(height.bit_length() - 1, (len(users) - 1).bit_length())  # few shapes

    def on_cores(span: slice) -> None:
        part = users[span]
        left = candidates.hide(part, scorer.rows(part), -np.inf)
        found = _select(np, left, candidates.values(part), candidates.weight, n)
        items[span, :n], scores[span, :n] = found

    if on_host:
        with threads.one_blas_thread() if len(users) > height else contextlib.nullcontext():
            threads.parallel(on_cores, blocks.slices(len(users), height))
        return items, scores
    height = blocks.round_up(height, 1 if mesh is None else mesh.size)
    table = runtime.place(scorer.table, mesh)
    for span in blocks.slices(len(users), height):
        part = np.resize(users[span], height)  # one shape, one compilation
        vectors = scorer.rows(part) if table is None else scorer.vectors(part)
        hidden = candidates.hide(part, np.zeros((height, width), bool), True)
        block = runtime.place((vectors, hidden, candidates.values(part)), mesh, split=True)
        found = top_block(*block, table, candidates.weight, n=n, mesh=mesh)
        items[span, :n], scores[span, :n] = (np.asarray(side)[: len(users[span])] for side in found)
    return items, scores


@runtime.kernel(static_argnames=("n", "mesh"))
def top_block(
    vectors: jax.Array,
    hidden: jax.Array,
    values: jax.Array | None,
    table: jax.Array | None,
    weight: float,
    *,
    n: int,
    mesh: Mesh | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Score a block of users and select. On a mesh, each device takes its share of the users."""

    def local(vectors: Any, hidden: Any, values: Any, table: Any, weight: Any) -> Any:
        if table is not None:
            vectors = jnp.einsum("uk,ik->ui", vectors, table, precision="highest")
        found = _select(jnp, jnp.where(hidden, -jnp.inf, vectors), values, weight, n)
        # Every process gets every list.
        return found if mesh is None else jax.lax.all_gather(found, mesh.axis_names, tiled=True)

    if mesh is not None:
        split, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
        specs = split, split, split, whole, whole
        local = jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=whole, check_vma=False)
    return local(vectors, hidden, values, table, weight)


def _select(xp: Any, scores: Any, values: Any, weight: Any, n: int) -> Any:
    """The rule itself, for `xp` = NumPy or jax.numpy. Scores come back without their bonus."""
    rows = xp.arange(len(scores))[:, None]

    def best(keys: Any, n: int) -> Any:
        items = largest(keys, n)
        found = xp.where(items >= 0, scores[rows, items], -xp.inf)
        return xp.where(found > -xp.inf, items, -1), found

    if values is None:
        return best(scores, n)
    listed, found = best(scores, min(_SPREAD, scores.shape[1]))
    first = xp.where(listed[:, :1] >= 0, found[:, :1], 0)
    spread = first - xp.where(listed >= 0, found, first).min(axis=1, keepdims=True)
    values = xp.where(scores > -xp.inf, xp.maximum(values, 0), 0)
    share = values / xp.maximum(values.max(axis=1, keepdims=True), 1e-30)
    return best(scores + weight * xp.where(spread > 0, spread, 1) * share, n)
