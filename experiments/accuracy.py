"""`fit` against the best peers, and the checks of its explanations, as Markdown tables.

    python -m experiments.accuracy FOLDER [DATA_SET ...]

The peers' figures are on the same splits, from ratings alone, each tuned on a validation tenth:
cmfrec with implicit features for RMSE, and EASE for NDCG@10 (implicit's ALS on Book-Crossing).
Each fit runs in a new process, so its time includes importing JAX and compiling.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import jaxemf
from experiments import sources
from jaxemf import Dataset, datasets, split

PEERS = {  # RMSE, NDCG@10
    "ml-100k": (0.9175, 0.468),
    "ml-latest-small": (0.8243, 0.256),
    "ml-1m": (0.8384, 0.297),
    "book-crossing": (1.4641, 0.057),
}
COLD = "cold-items"
COLD_PEER = 0.915  # ridge regression from tf-idf tags to the biases and factors
DIAL = (0, 0.25, 0.5, 1, 2, 4, 16)
SAMPLE = 300  # users whose attributions are checked


def timed_fit(data, path):
    start = time.perf_counter()
    model = jaxemf.fit(data, progress=False)
    seconds = time.perf_counter() - start
    model.save(path)
    return seconds


def cold_fit(data):
    """The model that a new process fits and saves, and the seconds that fitting took."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as pool:
        path = Path(folder) / "model.jaxemf"
        seconds = pool.submit(timed_fit, data, path).result()
        return jaxemf.load(path), seconds


def against(figure, peer):
    return f"{figure:.4f} ({figure / peer - 1:+.1%})"


def accuracy(name, model, test, seconds):
    scores = jaxemf.evaluate(model, test, metrics=["rmse", "ndcg"])
    rmse, ndcg = PEERS[name]
    return {
        "Uses": "ratings, tags, features" if len(model.data.tags) else "ratings alone",
        "RMSE": against(scores["rmse"], rmse),
        "Best peer's RMSE": rmse,
        "NDCG@10": against(scores["ndcg"], ndcg),
        "Best peer's NDCG@10": ndcg,
        "Cold fit, s": f"{seconds:.1f}",
    }


def ndcg_of(lists, test):
    """NDCG@10 of a table of lists; `evaluate` takes only a model."""
    liked = test.to_frame().query(f"rating >= {test.liked}")
    hits = lists.merge(liked, on=["user", "item"])
    gains = (1 / np.log2(hits["position"] + 1)).groupby(hits["user"]).sum()
    best = np.cumsum(1 / np.log2(np.arange(2, 12)))
    ideal = liked.groupby("user").size().clip(upper=10).map(lambda count: best[count - 1])
    return (gains / ideal).fillna(0).mean()


def explanations(model, test):
    data, random = model.data, np.random.default_rng(0)
    users = random.permutation(data.users[data.user_counts > 3])[:SAMPLE]
    sample = model.recommend(users, explain="structured")
    sums = [
        why.attribution.baseline + sum(share.share for share in why.attribution.shares)
        for why in sample["explanation"]
    ]
    lists = model.recommend(explain=False)
    anew = model.recommend_for(data.to_frame(), explain=False)
    return {
        "Largest error of a sum": f"{np.abs(sums - sample['score']).max():.1e}",
        "NDCG, recommend": f"{ndcg_of(lists, test):.4f}",
        "NDCG, recommend_for": f"{ndcg_of(anew, test):.4f}",
    }


def dial(model, test):
    for weight in DIAL:
        metrics = ["mep", "ndcg", "coverage"]
        scores = jaxemf.evaluate(model, test, metrics=metrics, theta=0.1, explainability=weight)
        yield {"explainability": weight, **{name: f"{scores[name]:.4f}" for name in metrics}}


def cold_items(folder):
    """MovieLens 1M films with HetRec tags; every rating of one film in ten is held out."""
    ratings = datasets.load("ml-1m", folder / "ml-1m").to_frame()
    tags = sources.hetrec_table("movie_tags.dat", folder).set_axis(["item", "tag", "count"], axis=1)
    tagged = ratings[ratings["item"].isin(tags["item"])]
    data = Dataset.from_frames(tagged, tags[tags["item"].isin(ratings["item"])])
    train, test = split.cold_items(data, items=data.items[data.items % 10 == 0])
    model, seconds = cold_fit(train)
    rmse = jaxemf.evaluate(model, test, metrics="rmse")["rmse"]
    return {"RMSE": against(rmse, COLD_PEER), "To beat": COLD_PEER, "Cold fit, s": f"{seconds:.1f}"}


def show(title, rows):
    if rows:
        lines = [rows[0].keys(), ["---"] * len(rows[0]), *(row.values() for row in rows)]
        print(f"### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n")
        print()


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="DATA_SET", help=", ".join([*PEERS, COLD]))
    arguments = parser.parse_args(words)
    names = arguments.names or [*PEERS, COLD]
    if unknown := set(names) - {*PEERS, COLD}:
        parser.error(f"unknown data set {min(unknown)!r}; choose from {', '.join([*PEERS, COLD])}")

    accuracies, explained, curve = [], [], []
    for name in filter(PEERS.__contains__, names):
        train, test = sources.benchmark(name, arguments.folder)
        bare = [Dataset.from_frames(train.to_frame())] if len(train.tags) else []
        for data in (*bare, train):
            model, seconds = cold_fit(data)
            accuracies.append({"Data": name, **accuracy(name, model, test, seconds)})
        explained.append({"Data": name, **explanations(model, test)})
        if name == "book-crossing":
            curve = list(dial(model, test))
    show("Accuracy", accuracies)
    show(f"Attributions of {SAMPLE} users, and everyone served as a newcomer", explained)
    show("The dial on Book-Crossing (MEP against user_neighbors above 0.1)", curve)
    show("Cold items", [cold_items(arguments.folder)] if COLD in names else [])


if __name__ == "__main__":
    main()
