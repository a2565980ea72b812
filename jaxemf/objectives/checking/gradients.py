"""Gradients derived by hand: the correct ones, and those that the papers print.

Each is `gradient(params, arrays, hyper) -> Params` and bears the name of its loss. Training never
calls them; they are here to be read, and to be verified with `jaxemf.check_gradients`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxemf.graphs import Links
from jaxemf.objectives import losses
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.objective import Objective, check_shapes

__all__ = [
    "amf",
    "asemf",
    "emf",
    "emf_item",
    "emf_user",
    "etimf",
    "etimf_equation_10",
    "etimf_printed",
    "feature_stage",
    "mf",
    "pref_tag",
    "pref_tag_printed",
    "pref_tag_update",
    "rel_tag",
    "rel_tag_printed",
    "rel_tag_update",
    "semantic_stage",
    "ta_emf",
    "ta_emf_printed",
    "ta_emf_update",
    "tag_transfer",
    "tagicofi",
]
Gradient = Callable[..., Params]
Parts = list[dict[str, Any]]  # each summand's gradient, by field of Params


def _gradient_of(loss: Objective) -> Callable[[Callable[..., Parts]], Gradient]:
    """Take the arguments that `loss` takes, and add up the parts."""

    def decorate(parts: Callable[..., Parts]) -> Gradient:
        @functools.wraps(parts, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def gradient(params: Params, arrays: Arrays, hyper: Hyper | None = None) -> Params:
            params, arrays = jax.tree.map(jnp.asarray, (params, loss.own_arrays(arrays)))
            check_shapes(params, arrays)
            total = zero = jax.tree.map(jnp.zeros_like, params)
            with jax.default_matmul_precision("highest"):
                for part in parts(params, arrays, loss.resolve(hyper)[-1]):
                    total = jax.tree.map(jnp.add, total, zero.replace(**part))
            return total

        del gradient.__wrapped__  # so that help() shows the signature above
        return gradient

    return decorate


def _per_row(arrays: Arrays, for_user: jax.Array, for_item: jax.Array) -> tuple[Any, Any]:
    """Sum a value of each rating over each user's ratings, and another over each item's."""
    return (
        jax.ops.segment_sum(for_user, arrays.users, len(arrays.user_counts)),
        jax.ops.segment_sum(for_item, arrays.items, len(arrays.item_counts)),
    )


def _fit(params: Params, arrays: Arrays, hyper: Hyper, weight: float) -> Parts:
    """weight · Σ e²: ∂p_u = −2 weight Σ_i e q_i, and ∂b_u = −2 weight Σ_i e + bias_ridge b_u."""
    p, q = params.users[arrays.users], params.items[arrays.items]
    error, parts = arrays.ratings - (p * q).sum(1), []
    if params.user_bias is not None:
        error -= arrays.mean + params.user_bias[arrays.users] + params.item_bias[arrays.items]
        users, items = _per_row(arrays, -2 * weight * error, -2 * weight * error)
        users += hyper["bias_ridge"] * params.user_bias * (arrays.user_counts > 0)
        items += hyper["bias_ridge"] * params.item_bias * (arrays.item_counts > 0)
        parts.append({"user_bias": users, "item_bias": items})
    slope = -2 * weight * error[:, None]
    users, items = _per_row(arrays, slope * q, slope * p)
    return [*parts, {"users": users, "items": items}]


def _mf(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    users = hyper["beta"] * arrays.user_counts[:, None] * params.users
    items = hyper["beta"] * arrays.item_counts[:, None] * params.items
    return [*_fit(params, arrays, hyper, 1), {"users": users, "items": items}]


def _pull(params: Params, arrays: Arrays, weight: Any, graph: str) -> Parts:
    """∂p_u = weight Σ_i W_ui (p_u − q_i), and the opposite for q_i."""
    gap = params.users[arrays.users] - params.items[arrays.items]
    force = weight * arrays.graphs[graph][:, None] * gap
    users, items = _per_row(arrays, force, -force)
    return [{"users": users, "items": items}]


def _misfit(similarity: Any, table: jax.Array, counts: jax.Array) -> Any:
    """The matrix of n_a (S_ab − x_a·x_b) over the links."""
    if isinstance(similarity, Links):
        values = counts[similarity.rows] * (similarity.values - similarity.dots(table, table))
        return Links(similarity.rows, similarity.cols, values, similarity.shape)
    return counts[:, None] * (similarity != 0) * (similarity - table @ table.T)


def _pref_tag(params: Params, arrays: Arrays, hyper: Hyper, own: int, others: int) -> Parts:
    """`own` scales a user's sum over their neighbors; `others`, the sums that they appear in."""
    p = params.users
    misfit = _misfit(arrays.graphs["user_tag_similarity"], p, arrays.user_counts)
    tags = hyper["gamma"] * (own * (misfit @ p) + others * (misfit.T @ p))
    pull = _pull(params, arrays, hyper["lam"], "item_neighbors")
    return [*_mf(params, arrays, hyper), *pull, {"users": tags}]


def _rel_tag(params: Params, arrays: Arrays, hyper: Hyper, own: int, others: int) -> Parts:
    q = params.items
    misfit = _misfit(arrays.graphs["item_tag_similarity"], q, arrays.item_counts)
    tags = hyper["gamma"] * (own * (misfit @ q) + others * (misfit.T @ q))
    pull = _pull(params, arrays, hyper["lam"], "user_neighbors")
    return [*_mf(params, arrays, hyper), *pull, {"items": tags}]


def _ridges(params: Params, hyper: Hyper) -> Parts:
    return [{"users": hyper["lam1"] * params.users, "items": hyper["lam2"] * params.items}]


def _smoothed(params: Params, arrays: Arrays, hyper: Hyper, weight: Any, graph: str) -> Parts:
    """Global ridges, and weight · LQ. A link that runs one way counts half in each direction."""
    q, both_ways = params.items, (arrays.graphs[graph], arrays.graphs[graph].T)
    spread = sum(links.sum(1)[:, None] * q - links @ q for links in both_ways) / 2
    return [*_fit(params, arrays, hyper, 0.5), *_ridges(params, hyper), {"items": weight * spread}]


@_gradient_of(losses.mf)
def mf(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """∂p_u = Σ_i (−2e q_i + beta p_u) and ∂q_i = Σ_u (−2e p_u + beta q_i)."""
    return _mf(params, arrays, hyper)


@_gradient_of(losses.emf_user)
def emf_user(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """mf, plus lam Σ_i W_ui (p_u − q_i) for p_u and minus lam Σ_u W_ui (p_u − q_i) for q_i."""
    return _mf(params, arrays, hyper) + _pull(params, arrays, hyper["lam"], "user_neighbors")


@_gradient_of(losses.emf_item)
def emf_item(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """As emf_user, with W = item_neighbors."""
    return _mf(params, arrays, hyper) + _pull(params, arrays, hyper["lam"], "item_neighbors")


@_gradient_of(losses.ta_emf)
def ta_emf(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """As emf_user, with gamma and T = tag_explainability."""
    return _mf(params, arrays, hyper) + _pull(params, arrays, hyper["gamma"], "tag_explainability")


@_gradient_of(losses.pref_tag)
def pref_tag(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """emf_item, minus gamma Σ_v (n_u + n_v)(S_uv − p_u·p_v) p_v for p_u."""
    return _pref_tag(params, arrays, hyper, own=-1, others=-1)


@_gradient_of(losses.rel_tag)
def rel_tag(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """emf_user, minus gamma Σ_j (n_i + n_j)(S_ij − q_i·q_j) q_j for q_i."""
    return _rel_tag(params, arrays, hyper, own=-1, others=-1)


@_gradient_of(losses.asemf.stages[0])
def semantic_stage(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """The first stage of asemf: mf on the semantic graph (Alshammari et al., Eq. 6 and 7)."""
    return _mf(params, arrays, hyper)


@_gradient_of(losses.asemf)
def asemf(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """The last stage, which is mf (Alshammari et al., Eq. 12 and 13)."""
    return _mf(params, arrays, hyper)


@_gradient_of(losses.amf.stages[0])
def feature_stage(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """The first stage of amf: ∂Q = 2(QVᵀ − F)V + beta Q and ∂V = 2(QVᵀ − F)ᵀQ + beta V."""
    has, q, v = arrays.graphs["item_features"], params.items, params.extras["features"]
    items = 2 * (q @ (v.T @ v) - has @ v) + hyper["beta"] * q
    features = 2 * (v @ (q.T @ q) - has.T @ q) + hyper["beta"] * v
    return [{"items": items, "extras": {"features": features}}]


@_gradient_of(losses.amf)
def amf(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """The last stage, which is mf. Training leaves the part for Q unused."""
    return _mf(params, arrays, hyper)


@_gradient_of(losses.etimf)
def etimf(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """∂p_u = −Σ_i e q_i + lam1 p_u and ∂q_i = −Σ_u e p_u + lam2 q_i + beta (LQ)_i."""
    return _smoothed(params, arrays, hyper, hyper["beta"], "extended_tag_similarity")


@_gradient_of(losses.tagicofi)
def tagicofi(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """As etimf, with the Laplacian of tfidf_similarity."""
    return _smoothed(params, arrays, hyper, hyper["beta"], "tfidf_similarity")


@_gradient_of(losses.tag_transfer)
def tag_transfer(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """∂p_u = −Σ_i e C q_i + lam1 p_u and ∂q_i = −Σ_u e Cᵀp_u + lam2 q_i."""
    transition = arrays.graphs["tag_transition"]
    *biases, fit = _fit(params.replace(users=params.users @ transition), arrays, hyper, 0.5)
    return [*biases, fit | {"users": fit["users"] @ transition.T}, *_ridges(params, hyper)]


emf = emf_user

# As the papers print them, summed over the ratings. An update x ← x + α·d stands for −d.


@_gradient_of(losses.ta_emf)
def ta_emf_printed(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """Seton et al., Eq. 8 and 9. Wrong: the sign of gamma pushes explainable pairs apart."""
    return _mf(params, arrays, hyper) + _pull(params, arrays, -hyper["gamma"], "tag_explainability")


@_gradient_of(losses.pref_tag)
def pref_tag_printed(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """The gradient after Seton et al.'s Eq. 11. Wrong: gamma's sign, and n_u for n_u + n_v."""
    return _pref_tag(params, arrays, hyper, own=1, others=0)


@_gradient_of(losses.pref_tag)
def pref_tag_update(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """Seton et al., Eq. 12. The sign is right, but the neighbor never moves: n_u for n_u + n_v."""
    return _pref_tag(params, arrays, hyper, own=-1, others=0)


@_gradient_of(losses.rel_tag)
def rel_tag_printed(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """The gradient after Seton et al.'s Eq. 13. Wrong: gamma's sign, and n_i for n_i + n_j."""
    return _rel_tag(params, arrays, hyper, own=1, others=0)


@_gradient_of(losses.rel_tag)
def rel_tag_update(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """Seton et al., Eq. 14. The sign is right, but the neighbor never moves: n_i for n_i + n_j."""
    return _rel_tag(params, arrays, hyper, own=-1, others=0)


@_gradient_of(losses.etimf)
def etimf_equation_10(params: Params, arrays: Arrays, hyper: Hyper) -> Parts:
    """The gradient of ETIMF's Eq. 10, whose Σ S_ij ‖q_i − q_j‖² is twice the trace in Eq. 11."""
    return _smoothed(params, arrays, hyper, 2 * hyper["beta"], "extended_tag_similarity")


ta_emf_update = ta_emf  # Seton et al., Eq. 10, is correct
etimf_printed = etimf  # and so are ETIMF's Eq. 12 and 13
