"""Starting values, keyed by seed, row and column so that padding never changes them."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxemf.errors import LimitError, SettingError, check_count
from jaxemf.limits import MAX_RANK
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.formula import Formula
from jaxemf.objectives.identity import is_shipped
from jaxemf.objectives.objective import Loss, Objective, as_objective, check_shapes
from jaxemf.runtime import kernel

DEFAULT_RANK = 32


def _mix(bits: jax.Array) -> jax.Array:
    """MurmurHash3's finalizer. `jax.random` keys by position, and takes longer to compile."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits ^ (bits >> 16)


def noise(seed: Any, stream: int, shape: tuple[int, ...]) -> jax.Array:
    """Uniform noise of mean 0 and variance 1 in which an entry depends on its indices alone."""
    bits = _mix(_mix(jnp.asarray(seed).astype(np.uint32) + 1) + np.uint32(stream))
    for size in shape:
        bits = _mix(bits[..., None] + jnp.arange(size, dtype=np.uint32))
    return ((bits >> 8).astype(float) / 2**23 - 1) * 3**0.5


def reach(arrays: Arrays, biased: bool) -> jax.Array:
    """The largest value that p·q has to reach: the scale of starts and of steps."""
    center = biased * arrays.mean
    largest = jnp.maximum(arrays.highest - center, center - arrays.lowest)
    return jnp.where(largest > 0, largest, 1.0)


def mask_rank(params: Params, rank: Any) -> Params:
    """Zero the factor columns from `rank` on."""
    live = (jnp.arange(params.users.shape[1]) < rank)[None]
    return params.replace(users=params.users * live, items=params.items * live)


def summarize(stage: Objective, arrays: Arrays) -> Arrays:
    """What starting a stage takes: its scale, and counts that are 0 only for unreached rows."""
    own = stage.own_arrays(arrays)
    # A rated row counts even if this stage misses it: from p = q = 0 it could never leave.
    users, items = own.user_counts + arrays.user_counts, own.item_counts + arrays.item_counts
    return Arrays(
        None, None, None, users, items, own.mean, own.lowest, own.highest, biases=own.biases
    )


def clear_unrated(formula: Formula, params: Params, arrays: Arrays) -> Params:
    """Zero the rows that no rating reaches, so that only a term can place them."""
    counts = {"user": arrays.user_counts, "item": arrays.item_counts}
    cleared = {
        name: table * (counts[name[:4]] > 0).reshape(-1, *[1] * (table.ndim - 1))
        for name in ("users", "items", "user_bias", "item_bias")
        if (table := getattr(params, name)) is not None and name not in formula.frozen
    }
    return params.replace(**cleared) if formula.fits_ratings else params


@kernel(static_argnames=("formula", "starts", "width"))
def _start(
    formula: Formula, starts: tuple[Any, ...], width: int, arrays: Arrays, rank: Any, seed: Any
) -> Params:
    users, items = len(arrays.user_counts), len(arrays.item_counts)
    spread = 0.01 * jnp.sqrt(reach(arrays, arrays.biases) * jnp.minimum(1, 64 / rank))
    # Without biases the factors have to carry the mean rating.
    level = 0.0 if arrays.biases else jnp.sqrt(jnp.abs(arrays.mean) / rank)
    params = Params(
        users=level + spread * noise(seed, 0, (users, width)),
        items=level * jnp.sign(arrays.mean) + spread * noise(seed, 1, (items, width)),
        user_bias=jnp.zeros(users) if arrays.biases else None,
        item_bias=jnp.zeros(items) if arrays.biases else None,
    )
    for start in starts:
        params = start(params, arrays, rank, seed)
    return clear_unrated(formula, mask_rank(params, rank), arrays)


def choose_rank(objective: Objective, arrays: Any, rank: int | None) -> int:
    """The rank to train with: the one that the data fix, the one asked for, or the default."""
    fixed = objective.rank(arrays) if objective.rank else None
    if fixed is not None and rank not in (None, fixed):
        raise SettingError(f"the data fix the rank of {objective.name} at {fixed}; leave rank out.")
    chosen = check_count("rank", (fixed or DEFAULT_RANK) if rank is None else rank)
    if chosen > MAX_RANK:
        remedy = "Keep fewer tags." if fixed else "Choose a lower rank."
        raise LimitError(f"rank {chosen:,} is above the limit of {MAX_RANK:,}. {remedy}")
    return chosen


def given_rank(name: str, given: Any, arrays: Arrays, rank: int | None) -> int:
    """Check the tables in a caller's argument `name`, and return their rank."""
    if not isinstance(given, Params):
        raise SettingError(
            f"{name} takes Params, such as model.params, not {type(given).__name__}."
        )
    check_shapes(given, arrays)
    if rank not in (None, given.users.shape[1]):
        raise SettingError(f"{name} has rank {given.users.shape[1]}, not {rank}. Leave rank out.")
    return given.users.shape[1]


def complete(given: Params | None, fresh: Params) -> Params:
    """The `given` tables in the type of `fresh`, which supplies those that are missing."""
    if given is None:
        return fresh
    if given.user_bias is None:
        given = given.replace(user_bias=fresh.user_bias, item_bias=fresh.item_bias)
    given = given.replace(extras=fresh.extras | given.extras)
    return jax.tree.map(lambda table: np.asarray(table, fresh.users.dtype), given)


def initialize(
    loss: Loss, arrays: Arrays, rank: Any = None, seed: Any = 0, *, max_rank: int | None = None
) -> Params:
    """The parameters that `train` starts from. Pure, so `seed` and `rank` may be vmapped.

    Args:
        rank: K. A traced rank needs `max_rank`.
        max_rank: the width of the tables. Columns from `rank` on are zero, and the others are
            what they would be without padding.
    """
    objective = as_objective(loss)
    if max_rank is None and isinstance(rank, jax.core.Tracer):
        raise SettingError("rank sets a shape, so tracing it needs max_rank, the largest rank.")
    width = choose_rank(objective, arrays, rank if max_rank is None else max_rank)
    starts = tuple(stage.start for stage in objective.stages if stage.start)
    first = objective.stages[0]
    summary = summarize(first, arrays).replace(graphs=arrays.graphs if starts else {})
    seed = seed % 2**31 if isinstance(seed, int) else seed
    start = _start if is_shipped(*starts) else _start.pure  # a compiled one would miss an edit
    return start(first.formula, starts, width, summary, width if rank is None else rank, seed)
