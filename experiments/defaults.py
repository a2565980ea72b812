"""The rule behind each default weight, on validation rows; then the defaults on test rows.

    python -m experiments.defaults FOLDER

A weight that regularizes is the one whose validation RMSE, or NDCG, is nearest the best on its
worst data set; under SGD, in a three times longer run too, so that it holds at convergence. A
weight that buys explainability is the largest that costs at most 1% of validation RMSE on every
data set.
"""

import argparse
from pathlib import Path

import numpy as np

import jaxemf
from experiments import sources
from jaxemf import losses, split

REGULARIZING = {
    "mf": ("beta", [0.025, 0.03, 0.04, 0.05]),
    "etimf": ("beta", [0.01, 0.03, 0.1]),
    "tagicofi": ("beta", [0.03, 0.1, 0.3]),
    "bpr": ("beta", [0.003, 0.01, 0.03]),
    "ebpr": ("beta", [0.001, 0.003, 0.01]),
}
EXPLAINING = {
    "emf_user": ("lam", [0.005, 0.01, 0.02, 0.05]),
    "emf_item": ("lam", [0.005, 0.01, 0.02, 0.05]),
    "ta_emf": ("gamma", [0.03, 0.1, 0.3, 1.0]),
    "pref_tag": ("gamma", [1e-4, 3e-4, 1e-3]),
    "rel_tag": ("gamma", [1e-4, 3e-4, 1e-3]),
}


def scores(loss, parts, grid):
    """Validation RMSE, or 1 / NDCG for a ranker: a row per cell, a column per data set."""
    tables = [jaxemf.sweep(loss, part, grid, validation=valid).table for part, valid in parts]
    return np.stack([t["rmse"] if "rmse" in t else 1 / t["ndcg"] for t in tables], axis=1)


def pick(name, parts):
    """The value that the rule chooses for this objective's weight."""
    loss = losses.named(name)
    if name in EXPLAINING:
        weight, values = EXPLAINING[name]
        errors = scores(loss, parts, {weight: [0, *values]})
        return max(np.array(values)[(errors[1:] <= 1.01 * errors[0]).all(1)], default=0)
    weight, values = REGULARIZING[name]
    lengths = [30, 90] if loss.solver == "sgd" else [None]
    errors = scores(loss, parts, {weight: values, "epochs": lengths})
    regret = (errors / errors.min(0)).reshape(len(values), -1).max(1)
    return values[regret.argmin()]


def choose(parts):
    """Print what the rule picks beside each default."""
    print("| Objective | Weight | Tried | Rule picks | Default | Top 10 changed (100K, 1M) |")
    print("|---|---|---|---|---|---|")
    for name, (weight, values) in (REGULARIZING | EXPLAINING).items():
        loss, tried = losses.named(name), ", ".join(f"{value:g}" for value in values)
        changed = ", ".join(f"{change(loss, weight, part):.0%}" for part, _ in parts)
        chosen = f"{pick(name, parts):g} | {loss.defaults[weight]:g}"
        print(f"| `{name}` | {weight} | {tried} | {chosen} | {changed} |", flush=True)


def change(loss, weight, data):
    """The share of top-10 items that the default weight replaces."""
    users = np.flatnonzero(data.user_counts)
    models = (jaxemf.train(loss, data, hyper=hyper) for hyper in ({}, {weight: 0}))
    with_it, without = (model.top_rows(users, 10)[0] for model in models)
    return 1 - (with_it[:, :, None] == without[:, None]).any(2).mean()


def report(sets):
    """Print every objective's test figures under its defaults."""
    metrics = ["rmse", "ndcg", "mep"]
    print("\n| Model |", *(f"{name} {metric} |" for name in sets for metric in metrics))
    print("|---" * (1 + len(sets) * len(metrics)) + "|")
    models = {"popular": jaxemf.baselines.popular, "biases only": jaxemf.baselines.biases}
    for name in [*REGULARIZING, *EXPLAINING, "asemf", "amf"]:
        models[f"`{name}`"] = lambda data, name=name: jaxemf.train(losses.named(name), data)
    models["`fit`"] = jaxemf.fit
    for name, trainer in models.items():
        found = [jaxemf.evaluate(trainer(train), test) for train, test in sets.values()]
        cells = [f"{row[m]:.4f} |" if m in row else "|" for row in found for m in metrics]
        print(f"| {name} |", *cells, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="see experiments/sources.py")
    parser.add_argument("--only", choices=["choose", "report"])
    options = parser.parse_args()
    sets = {
        "100K": sources.ml_100k_with_people(options.folder),
        "1M": sources.tenth(sources.ml_1m_with_hetrec(options.folder)),
    }
    if options.only != "report":
        choose([split.random(train, 0.1, seed=1) for train, _ in sets.values()])
    if options.only != "choose":
        report(sets)


if __name__ == "__main__":
    main()
