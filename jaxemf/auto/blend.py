"""The ranker of `fit`: a loss whose parameters blend items × items graphs."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxemf.auto.blended import Blended
from jaxemf.auto.cases import Batch, Cases, cases
from jaxemf.graphs import GraphSet
from jaxemf.objectives import terms
from jaxemf.objectives.arrays import Arrays, Hyper
from jaxemf.objectives.formula import EXACT
from jaxemf.objectives.losses import publish
from jaxemf.runtime import kernel

Weights = dict[str, Any]  # of one mix; as parameters, with its "sharpness"
_SLACK = 5  # odds against an item, that are worth one place in a list
# How far a weight moves with its parameter, so that Adam's steps get there.
_REACH = {"features": 6, "boost": 2, "baseline": 2}
_NOTHING = 1e-3  # of the gain: a graph that earns less is not served


def weights_of(params: Weights, batch: Batch) -> Weights:
    """The weights of the features, and of the traits in the boost and in the baseline."""
    weights = {key: start + _REACH[key] * params[key] for key, start in batch.start.items()}
    # The last trait is 1, and the features already set the size of a score.
    return weights | {"boost": jnp.append(weights["boost"][:-1], 0)}


def gain(weights: Weights, sharpness: Any, batch: Batch) -> jax.Array:
    """A smooth DCG: Σ 1 / log2(2 + odds / 5), with a softmax's odds against each held-out item."""
    blend = jnp.einsum("uif,f->ui", batch.features, weights["features"], precision=EXACT)
    boost, baseline = (
        jnp.exp(jnp.matmul(batch.traits, weights[name], precision=EXACT))[batch.items]
        for name in ("boost", "baseline")
    )
    logits = 2 * jnp.exp(2 * sharpness) * jnp.arcsinh(blend * boost + baseline)
    is_rival = (batch.items >= 0) & (batch.targets == 0)
    rivals = jax.nn.logsumexp(jnp.where(is_rival, logits, -1e4), axis=1, keepdims=True)
    places = jnp.logaddexp(np.log(2), rivals - logits - np.log(_SLACK)) / np.log(2)
    return (batch.targets / places).sum()


@terms.table(defaults={"ridge": 2.0}, graphs={"cases": cases})
def held_out_gain(params: dict[str, Weights], arrays: Arrays, hyper: Hyper) -> jax.Array:
    """Over the mixes: ridge · ‖weights − those at the start‖², less the `gain`."""
    total = jnp.zeros(())
    for name, batch in arrays.graphs["cases"].items():
        weights, start = weights_of(params[name], batch), batch.start
        moved = sum(((weights[key] - start[key]) ** 2).sum() for key in ("features", "boost"))
        moved += (params[name]["baseline"] ** 2).sum()
        total += hyper["ridge"] * batch.caution * moved - gain(
            weights, params[name]["sharpness"], batch
        )
    return total


def earnings(params: dict[str, Weights], found: Cases) -> pd.DataFrame:
    """A row per mix and graph: its weight, and the share of the gain that is lost without it."""
    rows = []
    for name, batch in found.batches.items():
        owners = np.array([graph for graph, _ in found.features[name].pairs])
        graphs, weights = pd.unique(owners), jax.device_get(weights_of(params[name], batch))
        masks = np.array([owners != graph for graph in [None, *graphs]])
        whole, *without = _gains(weights, params[name]["sharpness"], batch, masks).tolist()
        for graph, left in zip(graphs, without, strict=True):
            weight, earned = (
                weights["features"][owners == graph].sum(),
                1 - left / (whole or np.nan),
            )
            # Those of the start stay: only descriptions can place an item that nobody has chosen.
            is_needed = bool(batch.start["features"][owners == graph].any()) or earned > _NOTHING
            rows.append((name, graph, float(weight), earned, is_needed))
    return pd.DataFrame(rows, columns=["mix", "graph", "weight", "earned", "kept"])


def kept_weights(params: dict[str, Weights], found: Cases) -> dict[str, Weights]:
    """Each mix's weights on the host, with 0 for the graphs that earn nothing."""
    kept, chosen = earnings(params, found).set_index(["mix", "graph"])["kept"], {}
    for name, features in found.features.items():
        chosen[name] = jax.device_get(weights_of(params[name], found.batches[name]))
        mask = [kept[name, graph] for graph, _ in features.pairs]
        chosen[name]["features"] = chosen[name]["features"] * mask
    return chosen


@kernel()
def _gains(weights: Weights, sharpness: Any, batch: Batch, masks: jax.Array) -> jax.Array:
    def under(mask: jax.Array) -> jax.Array:
        return gain(weights | {"features": weights["features"] * mask}, sharpness, batch)

    return jax.vmap(under)(masks)


def _start(arrays: Arrays, rank: int, key: jax.Array) -> dict[str, Weights]:
    batches = arrays.graphs["cases"]
    zeros = {name: jax.tree.map(jnp.zeros_like, batches[name].start) for name in batches}
    return {name: weights | {"sharpness": 0.0} for name, weights in zeros.items()}


def _serves(_: None, params: dict[str, Weights], hyper: Hyper, graphs: GraphSet) -> Blended:
    found: Any = graphs.get("cases", cases)
    recipe = found.learned(kept_weights(params, found))
    return recipe.blended(graphs.data, found.candidates.of(graphs.data))


blend = publish(
    "blend",
    held_out_gain.replace(init=_start, scorer=_serves, epochs=100, predicts_ratings=False),
    """A smooth DCG of held-out choices among likely items, scored by a blend of items × items
    graphs under several memories of a history. It makes the lists of `fit`, and predicts no
    ratings.""",
)
