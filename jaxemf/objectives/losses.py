"""The objectives of the papers, each a pure `loss_fn(params, arrays, hyper)`.

P is users × K and Q is items × K, Ω the rated pairs, e = r − p_u·q_i, and n_u and n_i count
ratings. Hyperparameters keep each paper's symbols: `beta` is the ridge in Seton et al. (2023) and
Alshammari et al. (2018), and the weight of the Laplacian in the ETIMF paper.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxemf import graphs
from jaxemf.errors import check_names
from jaxemf.objectives import terms
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.formula import EXACT
from jaxemf.objectives.objective import Objective
from jaxemf.objectives.sampling import noise

__all__ = [
    "BUILTIN", "amf", "asemf", "bpr", "ebpr", "emf", "emf_item", "emf_user", "etimf", "mf", "named",
    "pref_tag", "rel_tag", "ta_emf", "tag_transfer", "tagicofi",
]  # fmt: skip
BUILTIN: dict[str, Objective] = {}


def named(name: str) -> Objective:
    """The built-in objective of this name."""
    check_names("model", [name], BUILTIN)
    return BUILTIN[name]


def publish(name: str, objective: Objective, doc: str) -> Objective:
    """Make this objective a built-in one."""
    BUILTIN[name] = objective.replace(name=name, doc=doc)
    vars(BUILTIN[name]).update(__module__="jaxemf.losses", __qualname__=name)  # for pickle
    return BUILTIN[name]


mf = publish(
    "mf",
    terms.squared_error + terms.ridge("beta", 0.04),
    "Σ_Ω [e² + (beta/2)(‖p_u‖² + ‖q_i‖²)] (Alshammari et al., Eq. 11).",
)
emf_user = emf = BUILTIN["emf"] = publish(
    "emf_user",
    mf + terms.explainability("lam", 0.01, "user_neighbors"),
    "mf + (lam/2) Σ_Ω W_ui ‖p_u − q_i‖², W = user_neighbors (Seton et al., Eq. 1 and 2).",
)
emf_item = publish(
    "emf_item",
    mf + terms.explainability("lam", 0.01, "item_neighbors"),
    "mf + (lam/2) Σ_Ω W_ui ‖p_u − q_i‖², W = item_neighbors (Seton et al., Eq. 1 and 3).",
)
ta_emf = publish(
    "ta_emf",
    mf + terms.explainability("gamma", 0.1, "tag_explainability"),
    "mf + (gamma/2) Σ_Ω T_ui ‖p_u − q_i‖², T = tag_explainability (Seton et al., Eq. 7).",
)
pref_tag = publish(
    "pref_tag",
    emf_item + terms.similarity_error("gamma", 3e-4, "user_tag_similarity", "users"),
    """emf_item + (gamma/2) Σ_u n_u Σ_{v∈N(u)} (S_uv − p_u·p_v)², S = user_tag_similarity
    (Seton et al., Eq. 11).""",
)
rel_tag = publish(
    "rel_tag",
    emf_user + terms.similarity_error("gamma", 3e-4, "item_tag_similarity", "items"),
    """emf_user + (gamma/2) Σ_i n_i Σ_{j∈N(i)} (S_ij − q_i·q_j)², S = item_tag_similarity
    (Seton et al., Eq. 13).""",
)

_semantic_stage = mf.replace(
    name="semantic",
    pairs="semantic",
    graphs={"semantic": graphs.semantic},
    frozen=("user_bias", "item_bias"),
    epochs=3,
    beta=0.001,
)
asemf = publish(
    "asemf",
    _semantic_stage.then(mf),
    """mf on the non-zero cells of the semantic graph, then mf on the ratings from there
    (Alshammari et al., Eq. 5 and 11). It is a warm start: converging stage 2 erases stage 1.""",
)


def _start_features(params: Params, arrays: Arrays, rank: Any, seed: Any) -> Params:
    """Random V, and each item at the sum of its features, so one without any stays at zero."""
    features, width = arrays.graphs["item_features"], params.items.shape[1]
    v = 0.1 * (jnp.arange(width) < rank)[None] * noise(seed, 2, (features.shape[1], width))
    return params.replace(items=features @ v, extras={"features": v})


_feature_stage = terms.feature_error("beta", 1.0).replace(
    name="features", start=_start_features, frozen=("users", "user_bias", "item_bias"), epochs=10
)
amf = publish(
    "amf",
    _feature_stage.then(mf.replace(frozen=("items", "extras"), solver="newton")),
    """Factor the 0/1 item × feature matrix, zeros included, then mf with Q frozen. A
    reconstruction of the baseline that Alshammari et al. describe in one sentence.""",
)

_global_mf = (
    terms.half_squared_error
    + terms.table_ridge("lam1", 1.0, "users")
    + terms.table_ridge("lam2", 1.0, "items")
).replace(solver="newton")
etimf = publish(
    "etimf",
    _global_mf + terms.laplacian("beta", 0.03, "extended_tag_similarity"),
    """½ Σ_Ω e² + (lam1/2)‖P‖² + (lam2/2)‖Q‖² + (beta/2) tr(QᵀLQ), L the Laplacian of
    extended_tag_similarity (ETIMF, Eq. 11).""",
)
tagicofi = publish(
    "tagicofi",
    _global_mf + terms.laplacian("beta", 0.1, "tfidf_similarity"),
    "etimf with the Laplacian of tfidf_similarity: the TagiCoFi baseline of the ETIMF paper.",
)


def _through_tags(users: jax.Array, graphs: Mapping[str, Any]) -> jax.Array:
    return jnp.matmul(users, graphs["tag_transition"], precision=EXACT)


def _start_tags(params: Params, arrays: Arrays, rank: Any, seed: Any) -> Params:
    """Scale the usual start, made for p·q, so that pᵀCq is as large."""
    shrink = jnp.sqrt(rank / arrays.graphs["tag_transition"].sum())
    return params.replace(users=shrink * params.users, items=shrink * params.items)


tag_transfer = publish(
    "tag_transfer",
    _global_mf.replace(
        graphs={"tag_transition": graphs.tag_transition},
        rank=lambda arrays: arrays.graphs["tag_transition"].shape[0],
        start=_start_tags,
        transform=_through_tags,
    ),
    """½ Σ_Ω (r − p_uᵀ C q_i)² + (lam1/2)‖P‖² + (lam2/2)‖Q‖², with C[t, z] = P(z given t) fixed
    and K the number of tags, or of the 256 commonest. A reconstruction of the
    ETIMF paper's TMT baseline.""",
)

bpr = publish(
    "bpr",
    terms.preference + terms.triple_ridge("beta", 0.01),
    """Σ [−log σ(p_u·q_i − p_u·q_j) + (beta/2)(‖p_u‖² + ‖q_i‖² + ‖q_j‖²)], over each rated item i
    and a sampled unrated one, j (Rendle et al. 2009). It predicts no ratings.""",
)
ebpr = publish(
    "ebpr",
    terms.explainable_preference("item_neighbors") + terms.triple_ridge("beta", 0.001),
    """bpr with each log σ weighted by W_ui (1 − W_uj), W = item_neighbors (Damak, Khenissi and
    Nasraoui 2021).""",
)
