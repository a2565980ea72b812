"""How often `compare` finds p < 0.05 between two models that are equally good.

    python -m experiments.false_positives [TRIALS]

Each trial draws new ratings from known factors, and two models that see those factors through
noise of one size. Part of a model's noise is its own for good, and part comes with each seed.
"""

import sys
from typing import Any

import numpy as np
import pandas as pd

import jaxemf
from jaxemf import Dataset, baselines, split

USERS, ITEMS, RANK = 300, 60, 4
DESIGNS: dict[str, Any] = {
    "5 splits": {"seeds": 5},
    "10 splits": {"seeds": 10},
    "30 splits": {"seeds": 30},
    "one test set, 1 seed": {"seeds": 1, "split": split.by_time},
    "one test set, 3 seeds": {"seeds": 3, "split": split.by_time},
    "one test set, 10 seeds": {"seeds": 10, "split": split.by_time},
}


def trial(design: str, number: int, metrics: list[str], handicap: float) -> pd.Series:
    """The p-value of each metric."""
    rng = np.random.default_rng(number)
    p, q = (rng.normal(0, 0.7, (rows, RANK)) for rows in (USERS, ITEMS))
    user, item = np.nonzero(rng.random((USERS, ITEMS)) < 0.4)
    stars = np.round(3 + (p[user] * q[item]).sum(1) + rng.normal(0, 0.5, len(user))).clip(1, 5)
    frame = {"user": user, "item": item, "rating": stars, "time": rng.random(len(user))}
    data = Dataset.from_frames(frame, scale=(1, 5))

    def model(name: int, size: float) -> Any:
        lasting = rng.normal(0, size, p.shape)

        def learn(part: Dataset, seed: int) -> jaxemf.Model:
            passing = np.random.default_rng([number, name, seed]).normal(0, 0.1, p.shape)
            return baselines.from_factors(part, p + lasting + passing, q, mean=3.0)

        return learn

    models = {"a": model(1, 0.3), "b": model(2, 0.3 * handicap)}
    found = jaxemf.compare(models, data, metrics=metrics, progress=False, **DESIGNS[design])
    return found.tests("a").set_index("metric")["p_value"]


def rates(design: str, trials: int, metrics: list[str], handicap: float = 1.0) -> pd.Series:
    """The share of trials with p < 0.05. A `handicap` multiplies the second model's noise."""
    return (pd.DataFrame(trial(design, n, metrics, handicap) for n in range(trials)) < 0.05).mean()


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    print("| Design | RMSE | NDCG@10 |\n|---|---|---|")
    for name in DESIGNS:
        print(
            f"| {name} | "
            + " | ".join(map("{:.1%}".format, rates(name, count, ["rmse", "ndcg"])))
            + " |"
        )
