"""Starting values, keyed by seed, row and column so that padding never changes them."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from jaxemf.errors import LimitError, SettingError, check_count
from jaxemf.limits import MAX_RANK
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.formula import Formula
from jaxemf.objectives.identity import is_shipped
from jaxemf.objectives.objective import Loss, Objective, as_objective
from jaxemf.objectives.sampling import noise, step_key
from jaxemf.runtime import kernel

DEFAULT_RANK = 32


def reach(arrays: Arrays, biased: bool) -> jax.Array:
    """The largest value that p·q has to reach: the scale of starts and of steps."""
    center = biased * arrays.mean
    largest = jnp.maximum(arrays.highest - center, center - arrays.lowest)
    return jnp.where(largest > 0, largest, 1.0)


def mask_rank(params: Any, rank: Any) -> Any:
    """Zero the factor columns from `rank` on. A pytree of the user's own is never padded."""
    if not isinstance(params, Params):
        return params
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


def clear_unrated(formula: Formula, params: Any, arrays: Arrays) -> Any:
    """Zero the rows that no rating reaches, so that only a term can place them."""
    if not isinstance(params, Params):
        return params
    counts = {"user": arrays.user_counts, "item": arrays.item_counts}
    cleared = {
        name: table * (counts[name[:4]] > 0).reshape(-1, *[1] * (table.ndim - 1))
        for name in ("users", "items", "user_bias", "item_bias")
        if (table := getattr(params, name)) is not None and name not in formula.frozen
    }
    return params.replace(**cleared) if formula.fits_ratings else params


enter = kernel(static_argnums=0)(clear_unrated)


@kernel(static_argnames=("formula", "starts", "width"))
def _start(
    formula: Formula, starts: tuple[Any, ...], width: int, arrays: Arrays, rank: Any, seed: Any
) -> Params:
    users, items = len(arrays.user_counts), len(arrays.item_counts)
    spread = 0.01 * jnp.sqrt(reach(arrays, arrays.biases) * jnp.minimum(1, 64 / rank))
    # Without biases the factors have to carry the mean rating. A margin has none.
    level = 0.0 if arrays.biases or formula.has_triples else jnp.sqrt(jnp.abs(arrays.mean) / rank)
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


def rank_of(params: Any) -> int | None:
    """The width of the factor tables; None for a pytree of the user's own."""
    return params.users.shape[1] if isinstance(params, Params) else None


def is_function(init: Any) -> bool:
    """Whether `init` makes starting values. A pytree with a `__call__` of its own is one."""
    return callable(init) and jax.tree_util.all_leaves([init])


def initialize(
    loss: Loss,
    arrays: Arrays,
    rank: Any = None,
    seed: Any = 0,
    *,
    max_rank: int | None = None,
    init: Any = None,
) -> Any:
    """The parameters that `train` starts from. Pure, so `seed` and `rank` may be vmapped.

    Args:
        rank: K. A traced rank needs `max_rank`.
        max_rank: the width of the tables. Columns from `rank` on are zero, and the others are
            what they would be without padding.
        init: as for `train`. Its tables are not padded.
    """
    objective, seed = as_objective(loss), seed % 2**31 if isinstance(seed, int) else seed
    init = objective.init if init is None else init
    if init is None:
        return _usual(objective, arrays, rank, seed, max_rank)
    if is_function(init):
        key = jax.random.wrap_key_data(step_key(seed, 0), impl="threefry2x32")
        init, rank = init(arrays, choose_rank(objective, arrays, rank), key), None
    given = checked("init", objective, init, arrays, rank)
    if not isinstance(given, Params):
        return given
    given = complete(given, _usual(objective, arrays, rank_of(given), seed, None))
    first = objective.stages[0]
    return enter(first.formula, given, summarize(first, arrays))


def checked(name: str, objective: Objective, given: Any, arrays: Arrays, rank: int | None) -> Any:
    """The caller's argument `name` as float arrays, if it suits the loss, the data and `rank`."""
    leaves = jax.tree.leaves_with_path(given)
    for path, leaf in leaves or [((), given)]:
        if not (isinstance(leaf, float | int) or hasattr(leaf, "dtype")):
            raise SettingError(
                f"{name}{jax.tree_util.keystr(path)} is a {type(leaf).__name__}. It takes Params, "
                "such as model.params, or any pytree of arrays."
            )
    given = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), given)
    objective.require_suited(given, arrays)
    if rank not in (None, rank_of(given)):
        found = f"has rank {rank_of(given)}, not {rank}" if rank_of(given) else "sets the shapes"
        raise SettingError(
            f"{name} {found}. Leave rank out, or give init as a function of (arrays, rank, key)."
        )
    if arrays.biases and not isinstance(given, Params):
        raise SettingError(f"biases=True adds to Params alone. Put your own biases in {name}.")
    return given


def complete(given: Params, fresh: Params) -> Params:
    """The `given` tables, and those of `fresh` that they lack."""
    if given.user_bias is None:
        given = given.replace(user_bias=fresh.user_bias, item_bias=fresh.item_bias)
    return given.replace(extras=fresh.extras | given.extras)


def _usual(objective: Objective, arrays: Arrays, rank: Any, seed: Any, max_rank: Any) -> Params:
    if max_rank is None and isinstance(rank, jax.core.Tracer):
        raise SettingError("rank sets a shape, so tracing it needs max_rank, the largest rank.")
    width = choose_rank(objective, arrays, rank if max_rank is None else max_rank)
    starts = tuple(stage.start for stage in objective.stages if stage.start)
    first = objective.stages[0]
    summary = summarize(first, arrays).replace(graphs=arrays.graphs if starts else {})
    start = _start if is_shipped(*starts) else _start.pure  # a compiled one would miss an edit
    return start(first.formula, starts, width, summary, width if rank is None else rank, seed)
