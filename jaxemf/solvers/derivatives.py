"""Derivatives of a formula by autodiff, arranged the way that solvers can use them.

Pair terms are differentiated with respect to the scalars of a `Pair`, one tile at a time. The
chain rule from those to the gathered rows is the same for every loss.
"""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxemf import runtime
from jaxemf.linalg.traced import namespace
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import Formula, Pair
from jaxemf.solvers.tiles import Tile

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds"}
_LEARNED = ("dot", "user_norm_squared", "item_norm_squared", "user_bias", "item_bias")


class Side(NamedTuple):
    """Something for each of the two tables of the users, or of the items."""

    factors: Any
    bias: Any


class Curvature(NamedTuple):
    """Second derivatives of the pair terms at some pairs: along p·q, and along a row itself."""

    fit: jax.Array
    ridge: jax.Array


def sides(params: Params) -> tuple[Side, Side]:
    """The users' and the items' tables."""
    return Side(params.users, params.user_bias), Side(params.items, params.item_bias)


def with_sides(params: Params, users: Side, items: Side) -> Params:
    """The inverse of `sides`."""
    return Params(users.factors, items.factors, users.bias, items.bias, params.extras)


def widen(table: jax.Array) -> jax.Array:
    """Pad factors with zero columns to whole vector registers: rank 50 is twice as slow as 64."""
    if table.ndim < 2 or table.shape[1] <= 8:
        return table
    return namespace(table).pad(table, ((0, 0), (0, -table.shape[1] % 16)))


def per_row(values: jax.Array, like: jax.Array) -> jax.Array:
    """`values`, with axes added so that it scales the rows of `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def row_sums(table: jax.Array) -> jax.Array:
    """The sum within each row, for a table of any number of axes."""
    return table.sum(tuple(range(1, table.ndim)))


def divide(top: Any, bottom: Any) -> jax.Array:
    """top / bottom where bottom is positive, else 0, with a gradient that survives both."""
    safe = bottom > 1e-30
    return jnp.where(safe, top / jnp.where(safe, bottom, 1), 0)


def slopes(formula: Formula, pair: Pair, hyper: Hyper) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Each pair's loss, and its derivatives with respect to the scalars that training moves."""
    learned = {name: getattr(pair, name) + jnp.zeros_like(pair.dot) for name in _LEARNED}
    values, pull = jax.vjp(
        lambda moved: formula.at_pairs(dataclasses.replace(pair, **moved), hyper), learned
    )
    return values, pull(jnp.ones_like(values))[0]


def tile_gradients(
    formula: Formula,
    hyper: Hyper,
    tile: Tile,
    rows: tuple[Side, Side],
    counts: tuple[jax.Array, jax.Array],
    mean: Any,
    by_item: bool,
) -> tuple[jax.Array, tuple[Side, Side]]:
    """A tile's loss, and its gradient with respect to the gathered (owners, others) `rows`."""
    (own, own_bias), (other, other_bias) = rows
    near, far = ("item", "user") if by_item else ("user", "item")
    biased = own_bias is not None
    # A CPU is exact anyway, and asking for it there makes these products five times slower.
    precision = runtime.profile().dot_precision
    scalars = {
        f"{near}_norm_squared": (own * own).sum(-1)[:, None],
        f"{far}_norm_squared": jnp.einsum("cwk,cwk->cw", other, other, precision=precision),
        f"{near}_bias": own_bias[:, None] if biased else 0.0,
        f"{far}_bias": other_bias if biased else 0.0,
        f"{near}_count": jnp.maximum(counts[0].at[tile.owners].get(**IN_BOUNDS), 1)[:, None],
        f"{far}_count": jnp.maximum(counts[1].at[tile.others].get(**IN_BOUNDS), 1),
    }
    dot = jnp.einsum("ck,cwk->cw", own, other, precision=precision)
    pair = Pair(tile.ratings, dot, mean=mean if biased else 0.0, graphs=tile.graphs, **scalars)
    values, slope = jax.tree.map(
        lambda value: jnp.where(tile.live, value, 0), slopes(formula, pair, hyper)
    )
    along = slope["dot"][..., None]
    if runtime.profile().threaded:  # a sum of slabs fuses into one loop
        toward = sum(along[:, slot] * other[:, slot] for slot in range(other.shape[1]))
    else:
        toward = (along * other).sum(1)
    return values.sum(), (
        Side(
            toward + 2 * slope[f"{near}_norm_squared"].sum(1)[:, None] * own,
            slope[f"{near}_bias"].sum(1) if biased else None,
        ),
        Side(
            along * own[:, None] + 2 * slope[f"{far}_norm_squared"][..., None] * other,
            slope[f"{far}_bias"] if biased else None,
        ),
    )


def gather(tables: Any, index: jax.Array) -> Any:
    """These rows of every table."""

    def rows(table: jax.Array) -> jax.Array:
        if isinstance(table, np.ndarray):
            return table.take(index, 0)
        if table.shape[1:] == (runtime.profile().unrolled_width,):
            return jax.lax.optimization_barrier(table.at[index].get(mode="fill", fill_value=0))
        return table.at[index].get(**IN_BOUNDS)

    return jax.tree.map(rows, tables)


def sample(arrays: Arrays, graphs: list[str]) -> Arrays:
    """A few thousand ratings spread over all owners, whatever the order of the input's rows."""
    some = arrays.layout.order[:: max(1, len(arrays.ratings) // 2048)]
    return arrays.replace(
        users=arrays.users[some],
        items=arrays.items[some],
        ratings=arrays.ratings[some],
        graphs=arrays.graphs | {name: arrays.graphs[name][some] for name in graphs},
        layout=None,
    )


def curvature(formula: Formula, pair: Pair, hyper: Hyper) -> Curvature:
    """How sharply the pair terms bend at each of these pairs."""
    # The chosen items move alone: with the sampled ones, no margin would change.
    rated = jnp.arange(len(pair.dot)) < len(pair.rating)
    slope, bend = jax.jvp(
        lambda dot: slopes(formula, dataclasses.replace(pair, dot=dot), hyper)[1],
        (pair.dot,),
        (rated.astype(pair.dot.dtype),),
    )
    ridge = 2 * jnp.maximum(slope["user_norm_squared"], slope["item_norm_squared"])
    return Curvature(jnp.abs(bend["dot"]), jnp.maximum(ridge, 0))


def partners(formula: Formula, params: Params, arrays: Arrays) -> tuple[jax.Array, jax.Array]:
    """What the users' rows, and what the items' rows, are dotted with at these ratings."""
    p, q = params.users[arrays.users], params.items[arrays.items]
    vectors, pull = jax.vjp(lambda rows: formula.user_vectors(rows, arrays.graphs), p)
    return pull(q)[0], vectors
