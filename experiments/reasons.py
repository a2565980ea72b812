"""The reasons behind `fit`'s lists, and its daily upkeep, as Markdown tables.

python -m experiments.reasons FOLDER
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxemf
from experiments import records, sources
from experiments.accuracy import show
from jaxemf import Dataset
from jaxemf.evaluation.reasons import FAITHFULNESS, SUPPORT

DAY, SAMPLE = 86_400, 100


def reasons(name, model, test):
    scores, data = jaxemf.evaluate(model, test, metrics=[*SUPPORT, *FAITHFULNESS]), model.data
    users = np.random.default_rng(0).permutation(data.users[data.user_counts > 0])[:SAMPLE]
    lists = model.recommend(users, explain="structured")
    whys = lists["explanation"]
    sizes = whys.groupby(lists["user"]).agg(lambda top: len(json.dumps([w.to_dict() for w in top])))
    best = lists.query("position == 1")
    sets = [
        model.explain(*pair).counterfactual for pair in zip(best["user"], best["item"], strict=True)
    ]
    sets = [len(found.items) for found in sets if found]
    low = (
        test.take(test.ratings <= 2) if data.feedback == "ratings" and data.scale[1] == 5 else None
    )
    disliked = low and model.people.explainer.speaks(low.user_rows, low.item_rows)
    return {
        "Data": name,
        "Supported": f"{scores['supported']:.1%}",
        "Random items": f"{scores['supported_random']:.1%}",
        "Rated 2 or less": f"{disliked.mean():.1%}" if low else "",
        "Median text": f"{whys.map(str).str.len().median():.0f}",
        "Largest JSON, KB": f"{sizes.max() / 1000:.1f}",
        "Score kept": f"{scores['score_kept']:.2f}",
        "Still listed": f"{scores['still_listed']:.0%}",
        "Counterfactual: found, median size": f"{len(sets) / len(best):.0%}, {np.median(sets):g}",
    }


def upkeep(data, day):
    """A model of the day before, updated, beside a new one and that one without its people."""
    cut, log = pd.Timestamp(day).timestamp(), data.events_frame()
    train, test = records.fortnight(data, cut)
    times, titles = log["timestamp"], data.titles_frame()
    last = times[times < cut].max() // DAY * DAY
    old = jaxemf.fit(Dataset.from_frames(log[times < last], items=titles))
    start = time.perf_counter()
    updated = old.update(log[(last <= times) & (times < cut)])
    seconds = time.perf_counter() - start
    new, fitting = records.fitted(Dataset.from_frames(log[times < cut], items=titles))
    with tempfile.TemporaryDirectory() as folder:
        new.save(Path(folder) / "public", people=False)
        public = jaxemf.load(Path(folder) / "public")
    sessions = train.events_frame()
    lists = [model.recommend_for(sessions, explain=False) for model in (new, public)]
    ndcg = [jaxemf.evaluate(model, test, metrics="ndcg")["ndcg"] for model in (updated, new)]
    same = len(lists[0].merge(lists[1], on=["user", "item"])) / len(lists[0])
    names = "Update, s", "Fit, s", "Updated NDCG", "New NDCG", "Same items without people"
    return dict(zip(names, (seconds, fitting, *ndcg, same), strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="see experiments/sources.py")
    folder = parser.parse_args().folder
    shop = sources.shop(folder)
    splits = {
        name: sources.benchmark(name, folder)
        for name in ("ml-latest-small", "ml-100k", "book-crossing")
    }
    for day in records.CUTS:
        splits[f"Shop to {day}"] = records.fortnight(shop, pd.Timestamp(day).timestamp())
    show(
        "Reasons",
        [reasons(name, jaxemf.fit(train), test) for name, (train, test) in splits.items()],
    )
    table = pd.DataFrame([upkeep(shop, day) for day in records.CUTS], records.CUTS)
    table.loc["Mean"] = table.mean()
    table = table.round(4).round({"Update, s": 1, "Fit, s": 1, "Same items without people": 2})
    show("A day's update of the shop", table.reset_index(names="To").to_dict("records"))


if __name__ == "__main__":
    main()
