"""The two objectives that `fit` tunes: one for lists, one for ratings."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from jaxemf.objectives import terms
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import EXACT, Pair
from jaxemf.objectives.interest import interest
from jaxemf.objectives.profiles import item_profiles, user_profiles

# These shape the ranker's scores once its factors are trained; see `serving.neighborhood`.
SCORING = {"neighbors": 0.9, "content": 0.06, "popularity": 0.15}


def noise_level(user_counts: Any, item_counts: Any) -> Any:
    """About the largest singular value that chance alone gives to such sparse data."""
    return sum(((n * (n / n.sum())).sum()) ** 0.5 for n in (user_counts, item_counts))


@terms.pair(graphs={"interest": interest})
def rated_interest(pair: Pair, hyper: Hyper) -> jax.Array:
    """(x − p·q)² at a rated pair, less what `all_pairs` charges there."""
    return (pair.graphs["interest"] - pair.dot) ** 2 - pair.dot**2


@terms.table(defaults={"threshold": 0.7}, separable=True)
def all_pairs(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
    """Σ (p·q)² over every pair, as ⟨PᵀP, QᵀQ⟩, and a ridge in units of the noise level."""
    users, items = (jnp.matmul(t.T, t, precision=EXACT) for t in (params.users, params.items))
    ridge = hyper["threshold"] * noise_level(arrays.user_counts, arrays.item_counts)
    return (users * items).sum() + ridge * (jnp.trace(users) + jnp.trace(items))


def _surprise(rows: jax.Array, profiles: jax.Array) -> jax.Array:
    """min over A of ‖rows − F A‖² + ridge·‖A‖², for the traits F behind `profiles`."""
    return (rows**2).sum() - (jnp.matmul(profiles.T, rows, precision=EXACT) ** 2).sum()


@terms.table(
    defaults={"prior": 8.0, "bias_prior": 14.0},
    graphs={"user_profiles": user_profiles, "item_profiles": item_profiles},
)
def profile_prior(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
    """Pull each row's factors and bias toward what its profile predicts for them."""
    total = jnp.zeros((), params.users.dtype)
    for side, factors, bias in (
        ("user_profiles", params.users, params.user_bias),
        ("item_profiles", params.items, params.item_bias),
    ):
        total += hyper["prior"] / 2 * _surprise(factors, arrays.graphs[side])
        if bias is not None:
            total += hyper["bias_prior"] / 2 * _surprise(bias, arrays.graphs[side])
    return total


ranking = (rated_interest + all_pairs).replace(
    name="ranking",
    defaults=SCORING,
    solver="newton",
    doc="""Σ_all (x_ui − p_u·q_i)² + τ(‖P‖² + ‖Q‖²), over rated and unrated pairs, x = interest
    and τ = threshold × the noise level. It makes the lists of `fit`, and predicts no ratings.""",
)
rating = (terms.squared_error + terms.ridge("beta", 0.01) + profile_prior).replace(
    name="rating",
    defaults={"bias_ridge": 0.0},
    epochs=60,
    doc="""mf with biases, whose factors and biases are pulled toward a ridge regression on
    user_profiles and item_profiles instead of toward zero. It makes the ratings of `fit`.""",
)
