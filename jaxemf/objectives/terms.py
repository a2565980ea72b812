"""The two kinds of term, and the terms of the three papers.

Each term is an `Objective` of its own, so `losses.mf + terms.laplacian("tau", 0.01)` is a loss.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxemf import graphs as builtin
from jaxemf.errors import check_names
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import EXACT, Pair, Term
from jaxemf.objectives.objective import Objective

__all__ = [
    "Pair",
    "explainability",
    "feature_error",
    "half_squared_error",
    "laplacian",
    "pair",
    "ridge",
    "similarity_error",
    "squared_error",
    "table",
    "table_ridge",
]
Builders = Mapping[str, Callable[..., Any]]


def _decorator(
    per_pair: bool,
    defaults: Mapping[str, float] | None,
    graphs: Builders | None,
    name: str | None,
    separable: bool,
) -> Callable[[Callable[..., Any]], Objective]:
    def decorate(function: Callable[..., Any]) -> Objective:
        label, weights = name or function.__name__, dict(defaults or {})
        reads = tuple((graphs or {}).items())
        term = Term(label, function, per_pair, tuple(weights), reads, separable)
        return Objective(label, (term,), weights, doc=function.__doc__)

    return decorate


def pair(
    function: Callable[[Pair, Hyper], jax.Array] | None = None,
    *,
    defaults: Mapping[str, float] | None = None,
    graphs: Builders | None = None,
    name: str | None = None,
) -> Any:
    """Make `function(pair, hyper)`, a formula of one `Pair`, a term summed over the ratings.

    Args:
        defaults: the term's hyperparameters and their default values.
        graphs: users × items graph builders, by the name under which `pair.graphs` has them.
        name: for reports; the function's own by default.
    """
    decorate = _decorator(True, defaults, graphs, name, separable=True)
    return decorate if function is None else decorate(function)


def table(
    function: Callable[[Params, Arrays, Hyper], jax.Array] | None = None,
    *,
    defaults: Mapping[str, float] | None = None,
    graphs: Builders | None = None,
    name: str | None = None,
    separable: bool = False,
) -> Any:
    """Make `function(params, arrays, hyper)`, any scalar function of whole tables, a term.

    Takes the arguments of `pair`; `arrays.graphs` has each graph whole. Set `separable` if the
    term never ties two rows of one table together: Newton steps are then taken row by row.
    """
    decorate = _decorator(False, defaults, graphs, name, separable)
    return decorate if function is None else decorate(function)


def _builder(graph: str) -> Builders:
    check_names("graph", [graph], builtin.BUILDERS)
    return {graph: builtin.BUILDERS[graph]}


@pair
def squared_error(pair: Pair, hyper: Hyper) -> jax.Array:
    """Σ_Ω e²."""
    return pair.error**2


@pair
def half_squared_error(pair: Pair, hyper: Hyper) -> jax.Array:
    """½ Σ_Ω e²."""
    return pair.error**2 / 2


def ridge(weight: str, default: float) -> Objective:
    """(weight/2) Σ_Ω (‖p_u‖² + ‖q_i‖²): a row is shrunk once for each of its ratings."""

    @pair(defaults={weight: default})
    def ridge(pair: Pair, hyper: Hyper) -> jax.Array:
        return hyper[weight] / 2 * (pair.user_norm_squared + pair.item_norm_squared)

    return ridge


def table_ridge(weight: str, default: float, rows: str) -> Objective:
    """(weight/2) ‖P‖² for `rows="users"`, or ‖Q‖² for "items" (ETIMF, Eq. 11)."""
    check_names("table", [rows], ["users", "items"])

    @table(defaults={weight: default}, name=f"{rows[:-1]}_ridge", separable=True)
    def term(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        return hyper[weight] / 2 * (getattr(params, rows) ** 2).sum()

    return term


def explainability(weight: str, default: float, graph: str = "user_neighbors") -> Objective:
    """(weight/2) Σ_Ω W_ui ‖p_u − q_i‖² (Seton et al., Eq. 1 and 7).

    Pulls a user toward the rated items that `graph` can explain to them.
    """

    @pair(defaults={weight: default}, graphs=_builder(graph))
    def explainability(pair: Pair, hyper: Hyper) -> jax.Array:
        return hyper[weight] / 2 * pair.graphs[graph] * pair.distance_squared

    return explainability


def similarity_error(weight: str, default: float, graph: str, rows: str) -> Objective:
    """(weight/2) Σ_a n_a Σ_{b∈N(a)} (S_ab − x_a·x_b)² (Seton et al., Eq. 11 and 13).

    Makes the dot products within one table, "users" or "items", match the links of `graph`.
    """
    check_names("table", [rows], ["users", "items"])

    @table(defaults={weight: default}, graphs=_builder(graph))
    def similarity_error(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        similarity, factors = arrays.graphs[graph], getattr(params, rows)
        counts = arrays.user_counts if rows == "users" else arrays.item_counts
        if isinstance(similarity, builtin.Links):
            errors = (similarity.values != 0) * (
                similarity.values - similarity.dots(factors, factors)
            )
            return hyper[weight] / 2 * (counts[similarity.rows] * errors**2).sum()
        errors = similarity - jnp.matmul(factors, factors.T, precision=EXACT)
        return hyper[weight] / 2 * (counts[:, None] * (similarity != 0) * errors**2).sum()

    return similarity_error


def laplacian(weight: str, default: float, graph: str = "extended_tag_similarity") -> Objective:
    """(weight/2) tr(QᵀLQ), L = diag(S1) − S (ETIMF, Eq. 11): similar items get similar factors."""

    @table(defaults={weight: default}, graphs=_builder(graph))
    def laplacian(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        similarity = arrays.graphs[graph]
        # L ignores a shift of all rows. Removing the mean keeps float32 from cancelling.
        q = params.items - jax.lax.stop_gradient(params.items.mean(0))
        with jax.default_matmul_precision("highest"):
            # A link that runs one way counts half in each direction, or L could go negative.
            degrees = (similarity.sum(0) + similarity.sum(1)) / 2
            spread = degrees[:, None] * q - similarity @ q
        return hyper[weight] / 2 * (q * spread).sum()

    return laplacian


def feature_error(weight: str, default: float) -> Objective:
    """‖F − QVᵀ‖² over all cells + (weight/2)(‖Q‖² + ‖V‖²), V = `params.extras["features"]`."""

    @table(defaults={weight: default}, graphs=_builder("item_features"), separable=True)
    def feature_error(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        features, q, v = arrays.graphs["item_features"], params.items, params.extras["features"]
        with jax.default_matmul_precision("highest"):
            # Σ (q·v)² over all cells is ⟨QᵀQ, VᵀV⟩, and F² = F, so the zeros are never visited.
            error = features.sum(1).sum() - 2 * (q * (features @ v)).sum()
            error += ((q.T @ q) * (v.T @ v)).sum()
        return error + hyper[weight] / 2 * ((q**2).sum() + (v**2).sum())

    return feature_error
