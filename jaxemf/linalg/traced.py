"""One formula for NumPy and for JAX: the arrays that it is given choose the namespace.

Settings and rows on the host keep a request of a few rows from waiting for the compiler. Under
`jit`, `vmap` or `grad` the same formula is traced.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxemf.linalg.shapes import Positions, Values

_RUN_ENTRIES = 2**24  # of a dense block of rows


def is_traced(*values: Any) -> bool:
    """Whether any of these pytrees holds a value that JAX is tracing."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any value is traced, and otherwise NumPy."""
    return jnp if is_traced(*values) else np


def narrow(values: Any) -> Any:
    """Values in the type that graphs keep: float32 on the host, and JAX's own if traced."""
    return values if is_traced(values) else np.asarray(values, np.float32)


def take(array: Any, positions: Positions) -> Any:
    """`array[positions]`, where either may be traced."""
    return namespace(array, positions).asarray(array)[positions]


def in_runs(positions: Positions, width: int) -> jax.Array:
    """`positions` as equal runs that each make a bounded block, padded with 0."""
    height = int(np.clip(_RUN_ENTRIES // max(width, 1), 1, min(len(positions), 512)))
    return jnp.pad(jnp.asarray(positions), (0, -len(positions) % height)).reshape(-1, height)


def map_rows(work: Callable[[jax.Array], Any], rows: Positions, width: int) -> Any:
    """`work(rows)`, traced a run at a time. A gradient computes each run again."""
    found = jax.lax.map(jax.checkpoint(work), in_runs(rows, width))
    return jax.tree.map(lambda table: table.reshape(-1, *table.shape[2:])[: len(rows)], found)


def sum_runs(
    work: Callable[[Any, Any], Any], positions: np.ndarray, width: int, traced: bool
) -> Any:
    """The sum of `work(run, which of it is no padding)` over bounded runs of `positions`."""
    if not traced:
        runs = np.array_split(positions, 8 * len(positions) * width // _RUN_ENTRIES + 1)
        add = functools.partial(jax.tree.map, operator.iadd)
        return functools.reduce(add, (work(run, None) for run in runs))
    padded = in_runs(positions, width)
    real = jnp.arange(padded.size).reshape(padded.shape) < len(positions)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(work, padded[0], real[0]))
    step = jax.checkpoint(lambda total, run: (jax.tree.map(jnp.add, total, work(*run)), None))
    return jax.lax.scan(step, zeros, (padded, real))[0]


def pick(
    block: Callable[[jax.Array], jax.Array],
    shape: tuple[int, int],
    rows: Positions,
    cols: Positions,
) -> Values:
    """The entries at (rows, cols) of a matrix that gives a `block` of rows."""
    distinct: Positions
    places: Positions
    if not is_traced(rows):
        distinct, places = np.unique(rows, return_inverse=True)
    elif len(rows) > shape[0]:
        distinct, places = np.arange(shape[0]), rows
    else:
        distinct, places = rows, np.arange(len(rows))
    runs = in_runs(distinct, max(shape))
    run_of, place = jnp.divmod(jnp.asarray(places), runs.shape[1])

    @jax.checkpoint
    def fill(values: jax.Array, run: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        return jnp.where(run_of == run[0], block(run[1])[place, cols], values), None

    return jax.lax.scan(fill, jnp.zeros(len(places)), (jnp.arange(len(runs)), runs))[0]
