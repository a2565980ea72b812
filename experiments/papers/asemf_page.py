"""The page for Alshammari et al. (2018): its claims, its figures, and ours."""

from collections.abc import Iterator, Sequence

import pandas as pd

from experiments.papers import pull, report
from experiments.papers.report import grid, means, verdict, where
from experiments.papers.study import Case, Row, Study

BASELINES = ("MF", "EMF", "AMF")
PAPER = {  # Table 1, for K = 10, 20, 30, 40 and 50
    "MF": (0.2221, 0.2503, 0.2866, 0.3283, 0.3844),
    "EMF": (0.2188, 0.2461, 0.2771, 0.3176, 0.3639),
    "AMF": (0.2386, 0.2756, "0.3150", 0.3508, 0.3833),
    "ASEMF": (0.2059, 0.2047, "0.2040", 0.2039, 0.2038),
}
SHORT = (2, 5, 20)  # epochs on the ratings
STARTS = {"mean": "from the mean rating", "uniform": "from U(0, 1)"}
GRAPHS = {"semantic": "semantic graph", "user_neighbors": "neighborhood graph"}
STYLES = {
    "MF": "ko-",
    "EMF": "C0s-",
    "AMF": "C2^-",
    "ASEMF": "C3P-",
    "ASEMF, shuffled": "C1P--",
    "Popularity": "C7x:",
    "fit": "C4*:",
}
PROTOCOL = """## Protocol

As in the paper: only films with known actors; the latest tenth held out; SGD with a constant step
of 0.01 (`constant_sgd`) and `beta` 0.1 for every model; θ = 0 in training; {runs} runs; lists
of 10. Where the paper is silent, or we depart from it:

- **Split.** "Latest" is taken for each user, since the latest tenth of all rows is mostly by people
  with no earlier rating. That split is fixed, so runs differ only in their random start and
  shuffle. The intervals cover those, and the test users.
- **Scale.** Eq. 14 rescales each item by its own range, which can be zero. We use r/5.
- **Start.** The paper names none, so there are two. "From the mean rating" is jaxemf's: p·q begins
  near the mean. "From U(0, 1)" draws every factor uniformly, runs 20 epochs and leaves predictions
  unclipped. Those three choices were made because they come near the paper's MF column: they show
  what could have produced it, and are no evidence for the paper's claims.
- **Tuning.** Epochs, `lam` and the first stages' settings are not given. They are chosen by RMSE at
  K = 10 on the latest tenth of the training rows, from the mean rating.
- **Models.** ASEMF's first stage fits the semantic graph divided by its largest value. AMF is
  reconstructed from one sentence; its first stage, over the features, uses Newton steps. A few
  factors of a sparse cast matrix leave most films near zero, and AMF never moves them, so it is a
  weak rival in RMSE. Neighborhoods have 50 members.
- **Figure 2.** The paper gives no K for it; we use 10. We worked from a text without plots, so the
  range of θ is ours and the curves have no counterpart here.
- **Added.** MF with `beta` tuned, MF with biases, popularity, ASEMF with the casts shuffled among
  the films, and `jaxemf.fit`, which has its own solvers and K and is in {fits} of the runs."""


def verdicts(rows: pd.DataFrame) -> str:
    """Each claim, from each start."""

    def claims(rows: pd.DataFrame) -> Iterator[tuple[str, str]]:
        table = where(rows, part="table")
        found = verdict(where(table, rank=10), "ASEMF", BASELINES, "rmse")
        yield "ASEMF has a lower RMSE than MF, EMF and AMF at K = 10", found
        yield "And at every K", verdict(table, "ASEMF", BASELINES, "rmse", ["rank"])
        for graph, about in GRAPHS.items():
            curve = where(rows[rows["theta"] > 0], part="curve", graph=graph)
            for metric, name in (("mep", "MEP"), ("mer", "MER"), ("xf", "xF")):
                found = verdict(curve, "ASEMF", BASELINES, metric, ["theta"])
                yield f"ASEMF beats them in {name} on the {about}, at θ above 0", found
        curve = where(rows[rows["theta"] > 0], part="curve", graph="semantic")
        found = verdict(curve, "ASEMF", BASELINES[:2], "mep", ["theta"])
        yield "Leaving AMF out, ASEMF leads in MEP on the semantic graph", found

    ours, uniform = (dict(claims(where(rows, start=start))) for start in STARTS)
    body = [[text, ours[text], uniform[text]] for text in ours]
    table = where(rows, part="table", start="mean", rank=10)
    curve = where(rows[rows["theta"] > 0], part="curve", start="mean", graph="semantic")
    trained = [*PAPER, "MF, tuned beta", "MF with biases"]
    added: Row = {
        "ASEMF has a lower RMSE than MF with biases": (table, "ASEMF", trained[-1:], "rmse"),
        "real casts give a lower RMSE than shuffled": (table, "ASEMF", ["ASEMF, shuffled"], "rmse"),
        "real casts give a higher semantic MEP": (
            curve,
            "ASEMF",
            ["ASEMF, shuffled"],
            "mep",
            ["theta"],
        ),
        "ASEMF beats popularity in semantic MEP": (
            curve,
            "ASEMF",
            ["Popularity"],
            "mep",
            ["theta"],
        ),
        "ASEMF beats popularity in NDCG@10": (table, "ASEMF", ["Popularity"], "ndcg"),
        "`fit` has the lowest RMSE at K = 10": (table, "fit", trained, "rmse"),
        "`fit` has the highest NDCG@10": (table, "fit", [*trained, "Popularity"], "ndcg"),
    }
    body += [[f"Added: {text}", verdict(*test), ""] for text, test in added.items()]
    for epochs in SHORT:
        short = where(rows[rows["theta"] > 0], start="short", graph="semantic", epochs=epochs)
        found = verdict(short, "ASEMF", ["MF", "ASEMF, shuffled"], "mep", ["theta"])
        text = f"Added: stopped at {epochs} epochs, ASEMF beats MF and shuffled in semantic MEP"
        body.append([text, found, ""])
    body.append([*pull.verdict(rows), ""])
    return grid(["Claim", *(f"Started {text}" for text in STARTS.values())], body)


def section(study: Study, case: Case, rows: pd.DataFrame, ranks: Sequence[int]) -> Iterator[str]:
    """The tables and figures of one data set."""
    spread = case.data.to_frame().groupby("item")["rating"].nunique()
    yield f"## {case.label}"
    yield (
        f"{report.describe(case)} and {len(case.data.features):,} actors. Read per item, the "
        f"paper's Eq. 14 would divide by zero for {(spread == 1).sum():,} of the films."
    )
    columns: Row = {f"K = {rank}": ("rmse", {"rank": rank}) for rank in ranks}
    theirs = {name: figures[: len(ranks)] for name, figures in PAPER.items()}
    for start, text in STARTS.items():
        yield f"### Table 1: RMSE on r/5, started {text}"
        yield means(where(rows, part="table", start=start), columns, theirs)
    yield "The same models, with predictions clipped to the scale as in the first table:"
    columns = {heading: ("clipped", values) for heading, (_, values) in columns.items()}
    yield means(where(rows, part="table", start="uniform"), columns)
    for start, text in STARTS.items():
        yield f"### Figure 2: explainability at K = 10, started {text}"
        figure, axes = report.panels(2, 3)
        for (graph, about), row in zip(GRAPHS.items(), axes, strict=True):
            curves = where(rows, part="curve", start=start, graph=graph)
            for ax, metric in zip(row, ("mep", "mer", "xf"), strict=True):
                report.lines(ax, curves, "theta", metric, STYLES)
                ax.set_xlabel(f"θ on the {about}")
        yield report.picture(study, figure, f"{case.key}-{start}", "MEP, MER and xF against θ")
    columns = {
        "NDCG@10, unseen items": ("ndcg", {"part": "table"}),
        "Coverage": ("coverage", {"part": "table"}),
        "MEP, semantic, θ = 10": ("mep", {"graph": "semantic", "theta": 10}),
        "MEP, neighbors, θ = 0.1": ("mep", {"graph": "user_neighbors", "theta": 0.1}),
    }
    yield "### The lists at K = 10, started from the mean rating"
    yield means(where(rows, start="mean", rank=10), columns, digits=3)
    yield "### Stopping early"
    yield (
        "Tuning by RMSE favors long runs, which erase ASEMF's first stage. Here that stage has its "
        "default settings, K is 10, and MEP is on the semantic graph at θ = 10."
    )
    measures: Row = {"RMSE": ("rmse", {"part": "table"}), "MEP": columns["MEP, semantic, θ = 10"]}
    columns = {
        f"{name}, {epochs} epochs": (metric, values | {"epochs": epochs})
        for name, (metric, values) in measures.items()
        for epochs in SHORT
    }
    yield means(where(rows, start="short"), columns, digits=3)
    yield from pull.section(rows)
    yield "### Settings"
    yield report.choices(where(rows, part="tuning"))


def write(study: Study, results: list[tuple[Case, pd.DataFrame]], ranks: Sequence[int]) -> None:
    """Write asemf.md."""
    blocks = [
        "# Reproducing ASEMF",
        "Alshammari, Nasraoui and Abdollahi, *A Semantically Aware Explainable Recommender System "
        "using Asymmetric Matrix Factorization*, KDIR 2018. The paper reports on the 60,000 "
        "ratings of MovieLens 100K whose films it found in DBpedia. Tables give our mean ± half "
        "its 95% interval, then *the paper's figure*.",
        "## Verdicts",
        report.READING,
    ]
    for case, rows in results:
        blocks += [f"### {case.label}", verdicts(rows)]
    for case, rows in results:
        blocks += section(study, case, rows, ranks)
    report.write(study, [*blocks, PROTOCOL.format(runs=study.runs, fits=study.fit_runs)])
