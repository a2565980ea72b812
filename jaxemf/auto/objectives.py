"""Two objectives: a factorization of all pairs, and the mode of the rater of `fit`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from jaxemf.auto.corrected import corrected
from jaxemf.auto.interest import interest, noise_level
from jaxemf.auto.neighborhood import neighborhood
from jaxemf.auto.profiles import item_profiles, user_profiles
from jaxemf.graphs import GraphSet
from jaxemf.objectives import terms
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import EXACT, Pair
from jaxemf.objectives.losses import publish
from jaxemf.objectives.sampling import noise
from jaxemf.objectives.start import reach
from jaxemf.serving.scorers.scorer import Scorer

# These shape the scores once the factors are trained: see `neighborhood` and `corrected`.
SCORING = {"neighbors": 0.9, "content": 0.06, "popularity": -0.05, "baseline": 0.0}
CORRECTION = {"neighbors": 0.0, "content": 0.0}
_PRIORS = {"prior": 8.0, "bias_prior": 14.0}


@terms.pair(graphs={"interest": interest})
def rated_interest(pair: Pair, hyper: Hyper) -> jax.Array:
    """(x − p·q)² at a rated pair, less what `all_pairs` charges there."""
    return (pair.graphs["interest"] - pair.dot) ** 2 - pair.dot**2


@terms.table(defaults={"threshold": 1.0}, separable=True)
def all_pairs(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
    """Σ (p·q)² over every pair, as ⟨PᵀP, QᵀQ⟩, and a ridge in units of the noise level."""
    users, items = (jnp.matmul(t.T, t, precision=EXACT) for t in (params.users, params.items))
    ridge = hyper["threshold"] * noise_level(arrays.user_counts, arrays.item_counts)
    return (users * items).sum() + ridge * (jnp.trace(users) + jnp.trace(items))


def _squares(params: Params, hyper: Hyper) -> jax.Array:
    factors = (params.users**2).sum() + (params.items**2).sum()
    biases = sum((bias**2).sum() for bias in jax.tree.leaves((params.user_bias, params.item_bias)))
    return (hyper["prior"] * factors + hyper["bias_prior"] * biases) / 2


@terms.table(defaults=_PRIORS, separable=True)
def prior(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
    """(prior/2)(‖P‖² + ‖Q‖²) + (bias_prior/2)(‖b_users‖² + ‖b_items‖²)."""
    return _squares(params, hyper)


@terms.table(
    defaults=_PRIORS,
    graphs={"user_profiles": user_profiles, "item_profiles": item_profiles},
    fold_in=False,
)
def expected(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
    """Center `prior` on a ridge regression from the profiles.

    ‖P‖² − ‖XᵀP‖² is the least of ‖P − FA‖² + ridge·‖A‖² over all maps A of the traits F.
    """

    def predicted(profiles: str, factors: jax.Array, bias: jax.Array | None) -> tuple[Any, Any]:
        # One product for both. With X on the left, XLA would copy it to transpose it.
        both = factors if bias is None else jnp.column_stack([factors, bias])
        both = jnp.einsum("nk,nt->kt", both, arrays.graphs[profiles], precision=EXACT)
        return both[: factors.shape[1]], both[factors.shape[1] :]

    users, user_bias = predicted("user_profiles", params.users, params.user_bias)
    items, item_bias = predicted("item_profiles", params.items, params.item_bias)
    return -_squares(Params(users, items, user_bias, item_bias), hyper)


def _start_with_biases(params: Params, arrays: Arrays, rank: Any, seed: Any) -> Params:
    spread, users, items = 0.02 * jnp.sqrt(reach(arrays, True)), params.users, params.items
    return params.replace(
        users=spread * noise(seed, 0, users.shape),
        items=spread * noise(seed, 1, items.shape),
        user_bias=jnp.zeros(len(users)),
        item_bias=jnp.zeros(len(items)),
    )


def _ranks_with_neighbors(_: Scorer, params: Params, hyper: Hyper, graphs: GraphSet) -> Scorer:
    return neighborhood(graphs.data, graphs.get("interest", interest), params, hyper)


def _rates_with_neighbors(factors: Scorer, _: Params, hyper: Hyper, graphs: GraphSet) -> Scorer:
    return corrected(graphs.data, factors, hyper)


ranking = publish(
    "ranking",
    (rated_interest + all_pairs).replace(
        defaults=SCORING, solver="newton", predicts_ratings=False, scorer=_ranks_with_neighbors
    ),
    """Σ_all (x_ui − p_u·q_i)² + τ(‖P‖² + ‖Q‖²), over rated and unrated pairs, x = interest
    and τ = threshold × the noise level. It makes lists, and predicts no ratings.""",
)
rating = publish(
    "rating",
    (terms.squared_error + terms.ridge("beta", 0.01) + prior + expected).replace(
        defaults={"bias_ridge": 0.0, **CORRECTION},
        start=_start_with_biases,
        scorer=_rates_with_neighbors,
        solver="newton",
    ),
    """mf with biases, whose factors and biases are pulled toward a ridge regression on
    user_profiles and item_profiles instead of toward zero. `fit` averages around its minimum.""",
)
