"""`fit` with its defaults on the public benchmarks of lists, beside the best published figures.

    python -m experiments.records FOLDER [JOB ...]

Then it runs `experiments.accuracy`, unless jobs are named. Published figures were read in the work
that is named, and not rerun. The simple rules for the shop are run here.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import jaxemf
from experiments import accuracy, sources
from jaxemf import baselines, split

CUTS = "2011-06-01", "2011-09-01", "2011-10-15", "2011-11-15"
FORTNIGHT = 14 * 86_400


def fitted(train, **options):
    start = time.perf_counter()
    return jaxemf.fit(train, progress=False, **options), time.perf_counter() - start


def row(job, figure, validation, seconds, elsewhere):
    times = {"Validation": validation and f"{validation:.3f}", "Fit, s": f"{seconds:.0f}"}
    return {"Job": job, "`fit`": figure, **times, "Elsewhere": elsewhere}


def next_item(job, data, elsewhere):
    train, test = split.latest(data)
    model, seconds = fitted(train)
    ndcg = jaxemf.evaluate(model, test, metrics="ndcg")["ndcg"]
    return row(
        f"Next item, {job}", f"{ndcg:.4f}", model.report["validation"]["ndcg"], seconds, elsewhere
    )


def movielens(folder):
    published = "Read: SASRec 0.134, BERT4Rec 0.154, SASRec+ 0.186 (Klenitskiy and Vasilev 2023)"
    yield next_item("MovieLens 1M", sources.ordered_ml_1m(folder), published)


def beauty(folder):
    published = "Read: tuned SASRec 0.053, TALE 0.055; neither reads titles"
    yield next_item("Amazon Beauty", sources.beauty(folder), published)
    yield next_item("Beauty, each day's events shuffled", sources.beauty(folder, shuffled=True), "")


def gowalla(folder):
    train, test = sources.gowalla(folder)
    published = "Read: EASE 0.177 / 0.147, LightGCN 0.182 / 0.155, ChebyCF 0.194 / 0.162"
    for job, quick in ("Gowalla, recall / NDCG at 20", False), ("The same, `quick=True`", True):
        model, seconds = fitted(train, quick=quick)
        found = jaxemf.evaluate(model, test, n=20, metrics=["recall", "ndcg"])
        figure = f"{found['recall']:.4f} / {found['ndcg']:.4f}"
        yield row(job, figure, "", seconds, published * (not quick))


def fortnight(data, cut):
    """All before a time, and the next 14 days of the customers who were seen by then."""
    train, times = split.by_time(data, at=cut)[0], data.events.timestamps
    is_known = train.user_counts[data.events.users] > 0
    return train, data.take_events((cut <= times) & (times < cut + FORTNIGHT) & is_known)


def shop(folder):
    data, rows = sources.shop(folder), []
    times = data.events.timestamps
    for cut in (pd.Timestamp(day).timestamp() for day in CUTS):
        train, test = fortnight(data, cut)
        model, seconds = fitted(train)
        sellers = data.take_events((cut - FORTNIGHT <= times) & (times < cut)).item_counts
        recent = baselines.from_factors(
            train, np.ones((len(data.users), 1)), sellers[:, None] * 1.0
        )
        first = test.take(~test.events.merged(True).among(train.events))
        listed = model.top_rows(np.flatnonzero(first.user_counts))[0]
        rows.append({
            "first": jaxemf.evaluate(model, test, metrics="ndcg")["ndcg"],
            "all": jaxemf.evaluate(model, test, metrics="ndcg", repeat=True)["ndcg"],
            "recent": jaxemf.evaluate(recent, test, metrics="ndcg")["ndcg"],
            "new slots": np.mean(train.item_counts[listed] == 0),
            "new purchases": np.mean(train.item_counts[first.item_rows] == 0),
            "seconds": seconds,
            **model.report["validation"],
        })  # fmt: skip
    mean = pd.DataFrame(rows).mean()
    recent = f"Run: the last fortnight's best sellers {mean['recent']:.3f}"
    yield row(
        "Shop, first purchases", f"{mean['first']:.4f}", mean["ndcg"], mean["seconds"], recent
    )
    validation = mean["ndcg with repeats"]
    yield row("Shop, all purchases", f"{mean['all']:.4f}", validation, mean["seconds"], "")
    shares = (
        f"{mean['new slots']:.1%}",
        "",
        mean["seconds"],
        f"{mean['new purchases']:.1%} of first purchases",
    )
    yield row("Shop, slots of items that were never sold", *shares)


JOBS = {"movielens": movielens, "beauty": beauty, "gowalla": gowalla, "shop": shop}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="see experiments/sources.py")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    options = parser.parse_args()
    if unknown := set(options.jobs) - JOBS.keys():
        parser.error(f"unknown job {min(unknown)!r}; choose from {', '.join(JOBS)}")
    rows = [row for job in options.jobs or JOBS for row in JOBS[job](options.folder)]
    accuracy.show("The public benchmarks", rows)
    if not options.jobs:
        accuracy.main([str(options.folder)])


if __name__ == "__main__":
    main()
