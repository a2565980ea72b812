"""What the EMF term does at convergence: it is a shifted target and more ridge, on rated pairs."""

from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd

import jaxemf
from experiments.papers import report
from experiments.papers.study import Row, scored
from jaxemf import Dataset, graphs, losses, terms

WEIGHTS = (0, 0.05, 0.2)
BETA = 0.05


@terms.pair(defaults={"beta": BETA, "lam": 0}, graphs={"user_neighbors": graphs.user_neighbors})
def shifted_mf(pair: terms.Pair, hyper: Row) -> jax.Array:
    """MF with the target r + lam·W/2 and the ridge beta + lam·W."""
    pull = hyper["lam"] * pair.graphs["user_neighbors"]
    norms = pair.user_norm_squared + pair.item_norm_squared
    return (pair.rating + pull / 2 - pair.prediction) ** 2 + (hyper["beta"] + pull) / 2 * norms


def measure(train: Dataset, test: Dataset, seed: int) -> Iterator[Row]:
    """User-based EMF, solved by Newton steps at each weight."""
    built = {"user_neighbors": graphs.user_neighbors(train)}
    settings: Row = {"rank": 32, "solver": "newton", "epochs": 30, "graphs": built, "seed": seed}
    for lam in WEIGHTS:
        hyper: Row = {"beta": BETA, "lam": lam}
        model = jaxemf.train(losses.emf_user, train, hyper=hyper, progress=False, **settings)
        row: Row = {"part": "pull", "model": f"lam = {lam}"}
        for theta in (0, 0.3):
            scores = scored(model, test, metrics=["rmse", "ndcg", "mep"], theta=theta)
            yield row | {"theta": theta, **scores}
    if seed == 0:
        arrays = jaxemf.prepare(losses.emf_user, train, graphs=built)
        start = jaxemf.initialize(losses.emf_user, arrays, 32)
        ours, theirs = (
            np.concatenate(jax.tree.leaves(jax.jit(jax.grad(loss))(start, arrays, hyper)))
            for loss in (losses.emf_user, shifted_mf)
        )
        yield {"part": "identity", "gap": np.abs(ours - theirs).max() / np.abs(ours).max()}


def verdict(rows: pd.DataFrame) -> list[str]:
    """A row for a table of verdicts."""
    rows, rival = report.where(rows, part="pull", theta=0), f"lam = {WEIGHTS[0]}"
    found = report.verdict(rows, f"lam = {WEIGHTS[1]}", [rival], "mep")
    return [f"Added: at convergence the EMF term (lam = {WEIGHTS[1]}) raises MEP@10", found]


def section(rows: pd.DataFrame) -> list[str]:
    """The check, for a page."""
    columns: Row = {
        "RMSE, raw scale": ("rmse", {"theta": 0}),
        "NDCG@10, unseen items": ("ndcg", {"theta": 0}),
        "MEP@10, θ = 0": ("mep", {"theta": 0}),
        "MEP@10, θ = 0.3": ("mep", {"theta": 0.3}),
    }
    return [
        "### The EMF term at convergence",
        f"User-based EMF after 30 Newton epochs, K = 32, beta = {BETA}; lam = 0 is MF. The term "
        "touches rated pairs only, where it amounts to MF with the target r + lam·W/2 and the "
        f"ridge beta + lam·W: the two gradients differ by {rows['gap'].max():.0e} of their "
        "largest entry.",
        report.means(report.where(rows, part="pull"), columns),
    ]
