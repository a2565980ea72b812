"""The page for the ETIMF paper: its claims, its figures, and ours."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from experiments.papers import report
from experiments.papers.report import grid, means, verdict, where
from experiments.papers.study import Case, Row, Study

SIZES, RANKS, SHARES = (0.2, 0.5, 0.8), (10, 30, 50), (0.8, 0.5, 0.3, 0.1)
COLDS = tuple(itertools.product((50, 100), ("cold", "all")))
STYLES = {"TagiCoFi": "C0s-", "ETIMF": "C3P-"}
# The paper's tables, by its data set and model. "table" runs over RANKS within SIZES.
PAPER = {
    ("ml", "table"): {
        "MF": "0.7535 0.7487 0.7457 0.7380 0.7322 0.7322 0.7312 0.7239 0.7255",
        "TagiCoFi": "0.7480 0.7424 0.7397 0.7345 0.7289 0.7299 0.7280 0.7235 0.7234",
        "TMT": "- - 0.7242 - - 0.7251 - - 0.7198",
        "ETIMF": "0.7269 0.7236 0.7231 0.7231 0.7220 0.7195 0.7215 0.7189 0.7166",
    },
    ("bx", "table"): {
        "MF": "2.1079 2.0600 2.0231 1.9741 1.9605 1.9029 1.9249 1.8717 1.8556",
        "TagiCoFi": "1.9175 1.9095 1.9025 1.8708 1.8508 1.8503 1.8375 1.8038 1.7903",
        "TMT": "- - 1.7710 - - 1.7301 - - 1.6895",
        "ETIMF": "1.7743 1.7636 1.7445 1.7315 1.7261 1.7118 1.6904 1.6884 1.6847",
    },
    ("ml", "seconds"): {
        "MF": "657 971 1108",
        "TagiCoFi": "650 969 1104",
        "TMT": "805 1244 1488",
        "ETIMF": "648 978 1127",
    },
    ("bx", "seconds"): {
        "MF": "199 634 1197",
        "TagiCoFi": "198 632 1189",
        "TMT": "362 893 1588",
        "ETIMF": "198 634 1199",
    },
    ("ml", "sparse"): {
        "TagiCoFi": "0.7402 0.7413 0.7429 0.7445",
        "TMT": "0.7323 0.7307 0.7318 0.7326",
        "ETIMF": "0.7283 0.7286 0.7288 0.7292",
    },
    ("bx", "sparse"): {
        "TagiCoFi": "1.9592 1.9735 1.9893 2.0117",
        "TMT": "1.7962 1.8432 1.8660 1.9060",
        "ETIMF": "1.7885 1.8343 1.8752 1.8973",
    },
    ("ml", "cold"): {
        "TagiCoFi": "1.0373 0.9678 1.1728 1.1335",
        "TMT": "0.8983 0.8123 0.9903 0.8603",
        "ETIMF": "0.8439 0.7729 0.8851 0.8205",
    },
    ("bx", "cold"): {
        "TagiCoFi": "2.1477 1.9137 2.2643 2.1456",
        "TMT": "2.0606 1.7299 2.1953 2.0647",
        "ETIMF": "2.0571 1.7023 2.1552 2.0223",
    },
}
PROTOCOL = """## Protocol

As in the paper: its filters on items, tags and users; raw ratings; one fixed half for testing;
{runs} training sets of each size drawn from the other half; `lam1` = `lam2` = 0.1; its values of
`beta`. The intervals cover those draws and the test users. Where the paper is silent, or we
depart from it:

- **Solver.** Every model takes 15 epochs of jaxemf's `newton`, which has no step size; each section
  says what the paper's step does. The paper gives neither its start nor its number of iterations,
  and with so small a ridge a run that stops earlier overfits less.
- **Selection.** The paper does not say how it picked its 999 films; we draw them by lot. Its counts
  for Book-Crossing cannot all be true (10,000 books with 20 ratings each, yet 12,931 ratings), so
  we follow its filters and not its counts.
- **TMT** is reconstructed from two sentences. Its K is the number of tags and its cost grows with
  K², so it keeps only the {tmt} commonest (`--tmt-tags`). It is listed under the largest K.
- **Table 7.** MF runs as ETIMF at `beta` = 0, so it pays for the Laplacian too. With that and TMT's
  cut, the table cannot test the paper's claim that TMT is slowest.
- **Cold items.** Each run picks its own, and draws the expected number of training rows from the
  rest. Our TMT cannot place a cold item and answers from the biases, so the paper's claim against
  it is not tested there.
- **Figures.** We worked from a text without plots, so the curves have no counterpart here.
- **Added.** "Tuned" models choose their weights for each training size, at the largest K only, by
  MAE on the rest of the pool in the first draw. So does MF with biases. "Shuffled" is tuned ETIMF
  with the tags shuffled among the items. `jaxemf.fit` has its own solvers and K, and is in {fits}
  runs at the smallest size. Popularity predicts no ratings, so it appears under NDCG only."""


def verdicts(rows: pd.DataFrame, setup: Any) -> str:
    """Each claim, with the paper's weights and with tuned ones."""
    table, sparse = where(rows, part="table"), where(rows, part="sparse")
    top, cold = where(table, rank=table["rank"].max()), where(rows, part="cold", items="cold")
    body = []

    def both(text: str, rows: pd.DataFrame, rivals: list[str], over: list[str]) -> None:
        tuned = [f"{name}, tuned" if name in ("MF", "TagiCoFi") else name for name in rivals]
        tests = {"ETIMF": rivals, "ETIMF, tuned": tuned}.items()
        body.append([text, *(verdict(rows, one, rest, "mae", over) for one, rest in tests)])

    both("ETIMF beats MF at every size and K", table, ["MF"], ["size", "rank"])
    both("ETIMF beats TagiCoFi at every size and K", table, ["TagiCoFi"], ["size", "rank"])
    body.append(
        ["ETIMF beats TMT at every size", verdict(top, "ETIMF", ["TMT"], "mae", ["size"]), ""]
    )
    curve = where(rows, part="beta")
    curve = curve.assign(model="beta = " + curve["beta"].map("{:g}".format))
    best, ends = f"beta = {setup.beta:g}", [f"beta = {setup.curve[at]:g}" for at in (1, -1)]
    body.append([f"{best} beats smaller and larger values", verdict(curve, best, ends, "mae"), ""])
    by_rank = where(table, model="ETIMF", size=SIZES[0])
    by_rank = by_rank.assign(model="K = " + by_rank["rank"].map("{:g}".format))
    body.append(["K = 50 beats K = 10", verdict(by_rank, "K = 50", ["K = 10"], "mae"), ""])
    both("With sparse tags ETIMF beats TagiCoFi and TMT", sparse, ["TagiCoFi", "TMT"], ["share"])
    both("On cold items ETIMF beats TagiCoFi", cold, ["TagiCoFi"], ["count"])
    both("Added: on cold items ETIMF beats biases alone", cold, ["Biases only"], ["count"])
    both("Added: ETIMF beats MF with biases", top, ["MF with biases"], ["size"])
    others = [name for name in top["model"].unique() if name not in ("fit", "Popularity")]
    first = where(top, size=SIZES[0])
    added: Row = {
        "real tags beat shuffled ones": (top, "ETIMF, tuned", ["ETIMF, shuffled"], "mae", ["size"]),
        "ETIMF beats popularity in NDCG@10": (first, "ETIMF, tuned", ["Popularity"], "ndcg"),
        "`fit` has the lowest MAE at 20%": (first, "fit", others, "mae"),
        "`fit` has the highest NDCG@10 at 20%": (first, "fit", [*others, "Popularity"], "ndcg"),
    }
    body += [[f"Added: {text}", "", verdict(*test)] for text, test in added.items()]
    return grid(["Claim, in MAE", "With the paper's weights", "With tuned weights"], body)


def versus(rows: pd.DataFrame, theirs: Mapping[str, str], keys: Any, columns: Any) -> str:
    """`means` of MAE, beside the paper's figures where it has that column.

    Args:
        keys: the columns of `theirs`.
        columns: for each key to show, a heading and the values that pick its rows.
    """
    paper = {}
    for model, text in theirs.items():
        figures = {key: one for key, one in zip(keys, text.split(), strict=True) if one != "-"}
        paper[model] = [figures.get(key) for key in columns]
    return means(rows, {head: ("mae", values) for head, values in columns.values()}, paper)


def section(study: Study, case: Case, rows: pd.DataFrame) -> Iterator[str]:
    """The tables and figures of one data set."""
    kind, table, step = case.key[:2], where(rows, part="table"), where(rows, part="step").iloc[0]
    later, rank = int(kind == "bx"), int(table["rank"].max())
    sizes, ranks = table["size"].unique(), sorted(table["rank"].unique())
    outcome = "diverges" if pd.isna(step["mae"]) else f"ends at an MAE of {step['mae']:.4f}"
    yield f"## {case.label}"
    yield (
        f"{report.describe(case)} and {len(case.data.tags):,} tags. With the paper's step of "
        f"{step['step']:g}, gradient descent on ETIMF (20%, K = 10) {outcome}."
    )
    keys = list(itertools.product(SIZES, RANKS))
    yield f"### Table {5 + later}: MAE at K = {rank}, by training size"
    columns = {(s, rank): (f"{s:.0%}", {"size": s, "rank": rank}) for s in sizes}
    yield versus(table, PAPER[kind, "table"], keys, columns)
    for smaller in ranks[:-1]:
        yield f"At K = {smaller:g}:"
        columns = {(s, smaller): (f"{s:.0%}", {"size": s}) for s in sizes}
        yield versus(where(table, rank=smaller), PAPER[kind, "table"], keys, columns)

    yield "### Figures 3 and 4: beta and K, on 20%"
    figure, ((left, right),) = report.panels(1, 2)
    report.lines(left, where(rows, part="beta"), "beta", "mae", STYLES)
    by_rank = pd.concat([where(table, size=SIZES[0]), where(rows, part="rank")])
    report.lines(right, by_rank, "rank", "mae", STYLES)
    left.set_xlabel("beta, at K = 10")
    right.set_xlabel("K")
    yield report.picture(study, figure, case.key, "MAE against beta and against K")

    yield f"### Table 7: processor seconds for one training at K = {rank}, once compiled"
    seconds = where(rows, part="clock").set_index(["model", "size"])["seconds"]
    body = [
        [name, *(f"{a:.2f} *{b}*" for a, b in zip(seconds[name], text.split(), strict=False))]
        for name, text in PAPER[kind, "seconds"].items()
    ]
    yield grid(["Model", *(f"{size:.0%}" for size in sizes)], body, "--:")

    yield f"### Table {8 + later}: MAE on 20%, by the share of tags kept"
    sparse, cold = where(rows, part="sparse"), where(rows, part="cold")
    columns = {share: (f"{share:.0%}", {"share": share}) for share in sparse["share"].unique()}
    yield versus(sparse, PAPER[kind, "sparse"], SHARES, columns)
    yield f"### Table {10 + later}: MAE on 20%, with cold items"
    columns = {
        (count, items): (f"{count:g} cold: {items} items", {"count": count, "items": items})
        for count, items in itertools.product(cold["count"].unique(), ("cold", "all"))
    }
    yield versus(cold, PAPER[kind, "cold"], COLDS, columns)

    yield f"### Lists on 20%, at K = {rank}"
    yield means(where(table, size=SIZES[0], rank=rank), {"NDCG@10, unseen items": ("ndcg", {})})
    yield "### Weights"
    tuning = where(rows, part="tuning")
    yield report.choices(
        tuning.assign(model=tuning["model"] + tuning["size"].map(", {:.0%}".format))
    )


def write(study: Study, results: list[tuple[Case, pd.DataFrame]], setups: Any) -> None:
    """Write etimf.md."""
    blocks = [
        "# Reproducing ETIMF",
        "*An Extended-Tag-Induced Matrix Factorization Technique for Recommender Systems*. The "
        "paper reports on 375,873 ratings of 999 films from MovieLens 20M, and on 12,931 ratings "
        "from Book-Crossing. Tables give our mean ± half its 95% interval, then *the paper's "
        "figure*. On other data, compare orders and not levels.",
        "## Verdicts",
        report.READING,
    ]
    for case, rows in results:
        blocks += [f"### {case.label}", verdicts(rows, setups[case.key[:2]])]
    for case, rows in results:
        blocks += section(study, case, rows)
    counts = {"runs": study.runs, "fits": study.fit_runs, "tmt": study.args.tmt_tags}
    report.write(study, [*blocks, PROTOCOL.format(**counts)])
