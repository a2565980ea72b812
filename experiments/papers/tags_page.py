"""The page for Seton et al. (2023): its claims, its figures, and ours."""

from collections.abc import Iterator, Sequence

import pandas as pd

from experiments.papers import pull, report
from experiments.papers.report import grid, literal, means, verdict, where
from experiments.papers.study import Case, Row, Study

BASELINES = ("MF", "EMF-user", "EMF-item")
_ORDER = (*BASELINES, "TA-EMF, printed", "PrefTag, printed", "RelTag, printed")
PAPER = {
    "rmse": {
        5: "0.147 0.142 0.146 0.146 0.154 0.152",
        10: "0.134 0.132 0.133 0.133 0.172 0.131",
        20: "0.154 0.141 0.149 0.156 0.165 0.141",
        50: "0.164 0.170 0.168 0.303 0.323 0.163",
    },
    "ndcg": {
        5: "0.857 0.848 0.854 0.855 0.861 0.877",
        10: "0.852 0.860 0.859 0.858 0.847 0.877",
        20: "0.822 0.844 0.852 0.850 0.848 0.848",
        50: "0.847 0.849 0.847 0.849 0.848 0.877",
    },
}
YARDSTICKS = {
    "user_neighbors": "User neighbors (Figs. 2, 5)",
    "item_neighbors": "Item neighbors (Figs. 3, 6)",
    "printed": "Tags, printed (Figs. 4, 7)",
    "tag_explainability": "Tags, our default",
}
STYLES = {
    "MF": "ko-",
    "EMF-user": "C0s-",
    "EMF-item": "C9D-",
    "TA-EMF, printed": "C2^--",
    "TA-EMF": "C2^-",
    "PrefTag, printed": "C1v--",
    "PrefTag": "C1v-",
    "RelTag, printed": "C3P--",
    "RelTag": "C3P-",
    "Popularity": "C7x:",
    "fit": "C4*:",
}
PROTOCOL = """## Protocol

As in the paper: users with at least 50 ratings and 10 distinct tags, and items with as many;
ratings scaled to [0, 1]; a tenth of each user's ratings held out; {runs} runs, each on a split of
its own; one-tailed t-tests. Graphs are built from each training set. Where the paper is silent, or
we depart from it:

- **Tuning.** The paper cross-validates over five folds and gives no values. Here each run tunes on
  {folds} of five folds of its own training rows (`--folds`), by RMSE at K = 10: first `beta`, then
  `lam`, then `gamma`. No grid holds 0, but where the smallest `gamma` wins, a tag model is all but
  its baseline, and a significant difference between them can be tiny.
- **Solver.** All the models of Tables 1 and 2 use jaxemf's `sgd` with its default steps and epochs,
  on the true gradient of each loss. The printed updates of PrefTag and RelTag are not gradients.
- **Graphs.** "Printed" is `graphs.AS_PRINTED`; the other tag models use
  [our defaults](../../../docs/graphs.md). Neighborhoods have 50 members, and links need 3
  common tags. The
  paper's RMSE test asks for 5, so RelTag is also run that way, with the same weights.
- **NDCG.** Eq. 16 as printed never reads a true rating. Table 2 ranks each user's own test items,
  with the rating as gain; the row for random scores shows how little that asks.
- **Figures.** The paper gives no K or range of θ for them; we use K = {rank}. The printed tag graph
  has no fixed range, so its θ is a share of its largest value. We worked from a text without plots
  or subscripts: the curves have no counterpart here, we take the tables' EMF columns as user-based,
  item-based and TA-EMF, and we take the winner of Figure 4 to be TA-EMF.
- **Added.** MF with biases, popularity, random scores, each tag model with the items' tags shuffled
  among the items, and `jaxemf.fit`, which has its own solvers and K and is in {fits} runs."""


def verdicts(rows: pd.DataFrame, rank: int) -> str:
    """Each claim, for the tag models as printed and with our graphs."""
    table, lists = (where(rows, part=part, rank=rank) for part in ("table", "lists"))

    def claims(end: str, tags: str) -> Iterator[tuple[str, str]]:
        ta, pref, rel = (f"{name}{end}" for name in ("TA-EMF", "PrefTag", "RelTag"))
        found = verdict(table, f"RelTag (5 tags){end}", BASELINES[1:], "rmse")
        yield "RelTag has a lower RMSE than both EMFs", found
        yield "RelTag has a higher NDCG@10 than MF and EMF", verdict(table, rel, BASELINES, "ndcg")
        for model, metric, graph, about, highest in (
            (rel, "mep", "user_neighbors", "user graph, at every θ", 1),
            (rel, "mer", "user_neighbors", "user graph, at every θ", 1),
            (pref, "mep", "item_neighbors", "item graph, at every θ", 1),
            (pref, "mer", "item_neighbors", "item graph, at every θ", 1),
            (ta, "mep", tags, "tag graph", 1),
            (rel, "mer", tags, "tag graph, at θ up to 0.2", 0.2),
        ):
            curve = where(rows[rows["theta"] <= highest], part="curve", graph=graph)
            text = f"{model.removesuffix(end)} beats them in {metric.upper()} on the {about}"
            yield text, verdict(curve, model, BASELINES, metric, ["theta"])
        found = verdict(table, rel, ["MF with biases"], "rmse")
        yield "Added: RelTag has a lower RMSE than MF with biases", found
        found = verdict(lists, rel, ["Popularity"], "ndcg")
        yield "Added: RelTag ranks unseen items better than popularity", found

    printed, ours = dict(claims(", printed", "printed")), dict(claims("", "tag_explainability"))
    body = [[text, printed[text], ours[text]] for text in ours]
    for name in ("TA-EMF", "PrefTag", "RelTag"):
        found = verdict(table, name, [f"{name}, shuffled"], "rmse")
        body.append([f"Added: {name} has a lower RMSE with real tags than shuffled", "", found])
    text, found = pull.verdict(rows)
    body.append([text, "", found])
    rivals = [*_ORDER, "TA-EMF", "PrefTag", "RelTag", "MF with biases"]
    found = verdict(table, "fit", rivals, "rmse")
    body.append(["Added: `fit` has the lowest RMSE", "", found])
    found = verdict(lists, "fit", [*rivals, "Popularity"], "ndcg")
    body.append(["Added: `fit` ranks unseen items best", "", found])
    return grid([f"Claim, at K = {rank}", "As printed", "With our graphs"], body)


def section(study: Study, case: Case, rows: pd.DataFrame, ranks: Sequence[int]) -> Iterator[str]:
    """The tables and figures of one data set."""
    yield f"## {case.label}"
    yield f"{report.describe(case)} and {len(case.data.tags):,} tags."
    yield "The share of each tag graph's cells that are not zero, in the first run:"
    cells = where(rows, part="cells").pivot(index="graph", columns="style", values="share")
    body = [
        [f"`{g}`", *(f"{cells.at[g, s]:.1%}" for s in ("printed", "ours"))] for g in cells.index
    ]
    yield grid(["Graph", "As printed", "Our default"], body, "--:")
    titles = {"rmse": "Table 1: RMSE on [0, 1]", "ndcg": "Table 2: NDCG@10 over own test items"}
    for metric, title in titles.items():
        columns: Row = {f"K = {rank}": (metric, {"rank": rank}) for rank in ranks}
        theirs = zip(*(PAPER[metric][rank].split() for rank in ranks), strict=True)
        yield f"### {title}"
        yield means(where(rows, part="table"), columns, dict(zip(_ORDER, theirs, strict=True)))

    yield "### Figures 2 to 7: MEP@10 and MER@10"
    figure, axes = report.panels(2, len(YARDSTICKS))
    for (graph, title), pair in zip(YARDSTICKS.items(), axes.T, strict=True):
        for ax, metric in zip(pair, ("mep", "mer"), strict=True):
            report.lines(ax, where(rows, part="curve", graph=graph), "theta", metric, STYLES)
        pair[0].set_title(title, size=10)
        pair[1].set_xlabel("θ")
    yield report.picture(study, figure, case.key, "MEP and MER against θ, on four graphs")
    columns = {
        "NDCG@10, unseen items": ("ndcg", {"part": "lists"}),
        "Coverage": ("coverage", {"part": "lists"}),
        "MEP, users": ("mep", {"graph": "user_neighbors", "theta": 0.1}),
        "MEP, items": ("mep", {"graph": "item_neighbors", "theta": 0.1}),
        "MEP, our tag graph": ("mep", {"graph": "tag_explainability", "theta": 0.1}),
    }
    yield f"The same lists, at K = {ranks[-1]} and θ = 0.1:"
    yield means(where(rows, part=["lists", "curve"]), columns, digits=3)

    shown = where(rows, part="example")
    yield "### Tables 3 to 5: examples"
    favorites = "; ".join(map(literal, shown["favorites"].iloc[0]))
    yield f"The user with the median number of ratings rates these highest: {favorites}."
    for name, style in (("RelTag", "Similar users"), ("PrefTag", "Similar items")):
        body = [[literal(t) or "–" for t in texts] for texts in where(shown, model=name)["texts"]]
        yield grid([f"{name} recommends", style, "Tags"], body)
    yield from pull.section(rows)
    yield "### Weights"
    yield report.choices(where(rows, part="tuning"))


def write(study: Study, results: list[tuple[Case, pd.DataFrame]], ranks: Sequence[int]) -> None:
    """Write tags.md."""
    blocks = [
        "# Reproducing TA-EMF, PrefTag and RelTag",
        "Seton, Haghighi, Alshammari and Nasraoui, *Enhancing Explainable Matrix Factorization "
        "with Tags for Multi-Style Explanations*, KDIR 2023. The paper reports on 21,214 ratings "
        "by 264 users of 1,239 films, from HetRec MovieLens. Tables give our mean ± half its 95% "
        "interval, then *the paper's figure*. On other data, compare orders and not levels.",
        "## Verdicts",
        report.READING,
    ]
    for case, rows in results:
        blocks += [f"### {case.label}", verdicts(rows, ranks[-1])]
    for case, rows in results:
        blocks += section(study, case, rows, ranks)
    counts = {"runs": study.runs, "folds": study.args.folds, "fits": study.fit_runs}
    report.write(study, [*blocks, PROTOCOL.format(rank=ranks[-1], **counts)])
