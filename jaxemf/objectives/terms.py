"""The three kinds of term, and the terms of the built-in losses.

Each term is an `Objective` of its own, so `losses.mf + terms.laplacian("tau", 0.01)` is a loss.
Where a term takes a `graph`, that is a built-in graph's name, a name that `train` gets in
`graphs=`, a builder, or a built graph or matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxemf.errors import SettingError, check_names
from jaxemf.graphs import BUILDERS, Links
from jaxemf.graphs.given import Built
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import EXACT, Pair, Term, Triple
from jaxemf.objectives.objective import Objective

__all__ = [
    "Pair", "Triple", "explainability", "explainable_lists", "explainable_preference",
    "feature_error", "half_squared_error", "laplacian", "pair", "preference", "ridge",
    "similarity_error", "squared_error", "table", "table_ridge", "triple", "triple_ridge",
]  # fmt: skip
Builders = Mapping[str, Any]
Defaults = Mapping[str, float]


def _term(
    function: Callable[..., Any] | None,
    defaults: Defaults | None,
    graphs: Builders | None,
    name: str | None,
    **kind: bool,
) -> Any:
    def decorate(function: Callable[..., Any]) -> Objective:
        label, weights = name or function.__name__, dict(defaults or {})
        reads = tuple((key, _builder(graph)) for key, graph in (graphs or {}).items())
        term = Term(label, function, weights=tuple(weights), graphs=reads, **kind)
        rates = not term.sampled
        return Objective(label, (term,), weights, predicts_ratings=rates, doc=function.__doc__)

    return decorate if function is None else decorate(function)


def pair(
    function: Callable[[Pair, Hyper], jax.Array] | None = None,
    *,
    defaults: Defaults | None = None,
    graphs: Builders | None = None,
    name: str | None = None,
) -> Any:
    """Make `function(pair, hyper)`, a formula of one `Pair`, a term summed over the ratings.

    Args:
        defaults: the term's hyperparameters and their default values.
        graphs: users × items graph builders, by the name under which `pair.graphs` has them.
        name: for reports; the function's own by default.
    """
    return _term(function, defaults, graphs, name, per_pair=True, separable=True)


def triple(
    function: Callable[[Triple, Hyper], jax.Array] | None = None,
    *,
    defaults: Defaults | None = None,
    graphs: Builders | None = None,
    name: str | None = None,
) -> Any:
    """Make `function(triple, hyper)`, a formula of one `Triple`, a term summed over the ratings.

    Takes the arguments of `pair`; both pairs have the graphs' values. Every epoch samples anew.
    A loss with such a term orders items, and predicts no ratings.
    """
    return _term(function, defaults, graphs, name, per_pair=True, sampled=True)


def table(
    function: Callable[[Any, Arrays, Hyper], jax.Array] | None = None,
    *,
    defaults: Defaults | None = None,
    graphs: Builders | None = None,
    name: str | None = None,
    separable: bool = False,
    fold_in: bool = True,
) -> Any:
    """Make `function(params, arrays, hyper)`, any scalar function of whole tables, a term.

    Takes the arguments of `pair`; `arrays.graphs` has each graph whole.

    Args:
        separable: whether the term never ties two rows of one table together. Newton steps are
            then taken row by row.
        fold_in: False leaves the term out when `recommend_for` places new people.
    """
    kind = {"per_pair": False, "separable": separable, "fold_in": fold_in}
    return _term(function, defaults, graphs, name, **kind)


def _builder(graph: Any) -> Any:
    """What builds a term's graph; None if only `graphs=` can."""
    if graph is None or isinstance(graph, str):
        return BUILDERS.get(graph or "")
    return graph if callable(graph) else Built(graph)


def _name(graph: Any, weight: str) -> str:
    """The name under which `graphs=` and a grid reach a term's graph."""
    name = graph if isinstance(graph, str) else getattr(graph, "__name__", "")
    return name if isinstance(graph, str) or name.isidentifier() else f"{weight}_graph"


def _between(arrays: Arrays, graph: str, rows: str, cols: str) -> Any:
    """A table term's graph, which must link these two tables."""
    sizes = {"users": len(arrays.user_counts), "items": len(arrays.item_counts)}
    if (shape := arrays.graphs[graph].shape) != (sizes[rows], sizes[cols]):
        raise SettingError(
            f"the term needs a graph of {sizes[rows]:,} {rows} × {sizes[cols]:,} {cols}, and "
            f"{graph!r} has shape {shape}." + " Set rows= to its side." * (rows == cols)
        )
    return arrays.graphs[graph]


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


def explainability(weight: str, default: float, graph: Any = "user_neighbors") -> Objective:
    """(weight/2) Σ_Ω W_ui ‖p_u − q_i‖² (Seton et al., Eq. 1 and 7).

    Pulls a user toward the rated items that `graph` can explain to them.
    """
    name = _name(graph, weight)

    @pair(defaults={weight: default}, graphs={name: graph})
    def explainability(pair: Pair, hyper: Hyper) -> jax.Array:
        return hyper[weight] / 2 * pair.graphs[name] * pair.distance_squared

    return explainability


def explainable_lists(weight: str, default: float, graph: Any = "user_neighbors") -> Objective:
    """weight · Σ_all (W_ui − p_u·q_i)², over rated and unrated pairs, for a users × items W.

    Lifts the items that `graph` can explain to a user above those that it cannot. Its cost follows
    the non-zero entries of W, since Σ_all (p·q)² = ⟨PᵀP, QᵀQ⟩.
    """
    name = _name(graph, weight)

    def explainable_lists(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        w, p, q = _between(arrays, name, "users", "items"), params.users, params.items
        with jax.default_matmul_precision("highest"):
            error = (w**2).sum() - 2 * (p * (w @ q)).sum() + ((p.T @ p) * (q.T @ q)).sum()
        return hyper[weight] * error

    kind = {"per_pair": False, "separable": True, "scored": True}
    return _term(explainable_lists, {weight: default}, {name: graph}, None, **kind)


def similarity_error(weight: str, default: float, graph: Any, rows: str) -> Objective:
    """(weight/2) Σ_a n_a Σ_{b∈N(a)} (S_ab − x_a·x_b)² (Seton et al., Eq. 11 and 13).

    Makes the dot products within one table, "users" or "items", match the links of `graph`.
    """
    check_names("table", [rows], ["users", "items"])
    name = _name(graph, weight)

    @table(defaults={weight: default}, graphs={name: graph}, fold_in=False)
    def similarity_error(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        similarity, factors = _between(arrays, name, rows, rows), getattr(params, rows)
        counts = arrays.user_counts if rows == "users" else arrays.item_counts
        if isinstance(similarity, Links):
            errors = (similarity.values != 0) * (
                similarity.values - similarity.dots(factors, factors)
            )
            return hyper[weight] / 2 * (counts[similarity.rows] * errors**2).sum()
        errors = similarity - jnp.matmul(factors, factors.T, precision=EXACT)
        return hyper[weight] / 2 * (counts[:, None] * (similarity != 0) * errors**2).sum()

    return similarity_error


def laplacian(
    weight: str, default: float, graph: Any = "extended_tag_similarity", rows: str = "items"
) -> Objective:
    """(weight/2) tr(QᵀLQ), L = diag(S1) − S (ETIMF, Eq. 11): similar items get similar factors.

    With `rows="users"` it is tr(PᵀLP), which for a graph of friends is social regularization.
    """
    check_names("table", [rows], ["users", "items"])
    name = _name(graph, weight)

    @table(defaults={weight: default}, graphs={name: graph}, fold_in=False)
    def laplacian(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        similarity, factors = _between(arrays, name, rows, rows), getattr(params, rows)
        # L ignores a shift of all rows. Removing the mean keeps float32 from cancelling.
        q = factors - jax.lax.stop_gradient(factors.mean(0))
        with jax.default_matmul_precision("highest"):
            # A link that runs one way counts half in each direction, or L could go negative.
            degrees = (similarity.sum(0) + similarity.sum(1)) / 2
            spread = degrees[:, None] * q - similarity @ q
        return hyper[weight] / 2 * (q * spread).sum()

    return laplacian


def feature_error(weight: str, default: float) -> Objective:
    """‖F − QVᵀ‖² over all cells + (weight/2)(‖Q‖² + ‖V‖²), V = `params.extras["features"]`."""
    reads = {"item_features": "item_features"}

    @table(defaults={weight: default}, graphs=reads, separable=True, fold_in=False)
    def feature_error(params: Params, arrays: Arrays, hyper: Hyper) -> jax.Array:
        features, q, v = arrays.graphs["item_features"], params.items, params.extras["features"]
        with jax.default_matmul_precision("highest"):
            # Σ (q·v)² over all cells is ⟨QᵀQ, VᵀV⟩, and F² = F, so the zeros are never visited.
            error = features.sum(1).sum() - 2 * (q * (features @ v)).sum()
            error += ((q.T @ q) * (v.T @ v)).sum()
        return error + hyper[weight] / 2 * ((q**2).sum() + (v**2).sum())

    return feature_error


@triple
def preference(triple: Triple, hyper: Hyper) -> jax.Array:
    """−Σ log σ(p_u·q_i − p_u·q_j), i chosen and j sampled (Rendle et al. 2009)."""
    return -jax.nn.log_sigmoid(triple.margin)


def explainable_preference(graph: Any = "item_neighbors") -> Objective:
    """−Σ W_ui (1 − W_uj) log σ(p_u·q_i − p_u·q_j) (Damak, Khenissi and Nasraoui 2021).

    A choice counts if `graph`, whose values lie in [0, 1], explains it and not the sampled item.
    """
    name = _name(graph, "preference")

    @triple(graphs={name: graph})
    def explainable_preference(triple: Triple, hyper: Hyper) -> jax.Array:
        weight = triple.chosen.graphs[name] * (1 - triple.sampled.graphs[name])
        return -weight * jax.nn.log_sigmoid(triple.margin)

    return explainable_preference


def triple_ridge(weight: str, default: float) -> Objective:
    """(weight/2) Σ (‖p_u‖² + ‖q_i‖² + ‖q_j‖²), i chosen and j sampled."""

    @triple(defaults={weight: default})
    def triple_ridge(triple: Triple, hyper: Hyper) -> jax.Array:
        chosen, sampled = triple
        norms = chosen.user_norm_squared + chosen.item_norm_squared + sampled.item_norm_squared
        return hyper[weight] / 2 * norms

    return triple_ridge
