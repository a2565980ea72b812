"""What explainable lists cost: the loss over all pairs, the papers' terms, the dial, popularity.

    python -m experiments.frontier FOLDER [--plot docs/frontier.png]

The data are MovieLens 100K's u1 split, with genres as tags and casts as features. Nothing is chosen
here: every row that is run is shown.
"""

import argparse
from pathlib import Path

import jaxemf
from experiments import sources
from experiments.accuracy import show
from jaxemf import baselines, graphs, losses, terms

METRICS = ["rmse", "ndcg", "mep", "coverage"]
YARDSTICK = {"graph": "user_neighbors", "theta": 0.3}
WEIGHTS = [0, 0.001, 0.003, 0.01, 0.03, 0.1]
GRID = {"solver": ["sgd", "newton"], "nu": [0, 0.01, 0.1, 1]}


def saturated(data):
    """The semantic graph's counts, brought into [0, 1)."""
    return graphs.semantic(data).map(lambda count: count / (count + 10))


def row(name, scores):
    return {"Model": name, **{m: f"{scores[m]:.3f}" if m in scores else "" for m in METRICS}}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="see experiments/sources.py")
    parser.add_argument("--plot", type=Path, help="where to draw the frontier")
    options = parser.parse_args()
    train, test = sources.ml_100k_with_people(options.folder)

    def sweep(train, test, graph, theta, grid):
        loss = losses.mf + terms.explainable_lists("nu", 0.01, graph)
        evaluation = {"graph": graph, "theta": theta, "metrics": METRICS}
        return jaxemf.sweep(loss, train, grid, validation=test, evaluation=evaluation)

    result = sweep(train, test, *YARDSTICK.values(), {"nu": WEIGHTS, "explainability": [0, 1, 4]})
    models = {
        "popular": baselines.popular(train),
        "emf_user": jaxemf.train(losses.emf_user, train),
        "emf_user, lam 0.1": jaxemf.train(losses.emf_user, train, hyper={"lam": 0.1}),
        **{
            n: jaxemf.train(losses.named(n), train)
            for n in ("ta_emf", "asemf", "etimf", "bpr", "ebpr")
        },
        "fit": jaxemf.fit(train),
    }
    others = {name: jaxemf.evaluate(model, test, **YARDSTICK) for name, model in models.items()}
    shown = result.table.query("explainability == 0 or nu in [0, 0.01]").to_dict("records")
    rows = [row(f"`mf`, nu {at['nu']:g}, dial {at['explainability']:g}", at) for at in shown]
    show("Against `user_neighbors` above 0.3", rows + [row(*other) for other in others.items()])

    rows, small = [], sources.benchmark("ml-latest-small", options.folder)
    for name, parts, graph, theta in [
        ("`item_neighbors` above 0.3", (train, test), "item_neighbors", 0.3),
        ("`tag_explainability` above 0, from genres", (train, test), "tag_explainability", 0),
        ("The same, from latest-small's tags", small, "tag_explainability", 0),
        ("`semantic` above 10", (train, test), "semantic", 10),
        ("The same, as count / (count + 10)", (train, test), saturated, 0.5),
    ]:
        for solver, table in sweep(*parts, graph, theta, GRID).table.groupby("solver", sort=False):
            found = table.set_index("nu")[["mep", "ndcg", "rmse"]].map("{:.2f}".format)
            fields = {f"nu {nu:g}": " / ".join(scores) for nu, scores in found.iterrows()}
            rows.append({"Graph": name, "Solver": solver, **fields})
    show("Each graph against itself: MEP / NDCG@10 / RMSE", rows)
    if options.plot:
        drawn = {name: others[name] for name in ("popular", "emf_user, lam 0.1", "fit")}
        result.frontier(others=drawn).savefig(options.plot, dpi=110)


if __name__ == "__main__":
    main()
