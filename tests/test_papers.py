"""The reproductions of the papers, in their quick modes and on files in the published formats."""

import re
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest

from experiments.papers import asemf, etimf, etimf_data, report, study, tags
from experiments.papers.report import where
from jaxemf import datasets

pytestmark = pytest.mark.exhaustive


def quick(script, folder):
    """The rows behind a quick run, and its page, whose figures must exist and be small."""
    ((_, rows),) = script.main(["--quick", "--out", str(folder), "--cache", str(folder / "cache")])
    name = script.__name__.rpartition(".")[2]
    page = (folder / f"{name}.md").read_text(encoding="utf-8")
    figures = re.findall(r"!\[.*?\]\((.*?)\)", page)
    assert figures
    assert all(1_000 < (folder / file).stat().st_size < 100_000 for file in figures)
    assert f"python -m experiments.papers.{name} --quick\n" in page
    assert not re.search(r"\bnan\b", page)
    assert not (folder / "cache").exists()
    return rows, page


def mean_of(rows, metric, **values):
    return where(rows, **values).groupby("model")[metric].mean()


def test_tags_quick(tmp_path):
    rows, page = quick(tags, tmp_path)
    rmse, ndcg = (mean_of(rows, metric, part="table") for metric in ("rmse", "ndcg"))
    assert rmse[list(tags.MODELS)].between(0.1, 0.25).all()
    assert ndcg["MF"] > ndcg["Random"]
    assert rmse["TA-EMF"] not in (rmse["TA-EMF, printed"], rmse["TA-EMF, shuffled"], rmse["MF"])
    curves = where(rows, part="curve").groupby(["model", "graph", "seed"])["mep"]
    assert curves.is_monotonic_decreasing.all()
    assert rows["gap"].max() < 1e-5
    assert f"| MF | {rmse['MF']:.4f} ±" in page
    assert "*0.134*" in page
    assert where(rows, part="example")["texts"].iloc[0][0] in page


def test_asemf_quick(tmp_path):
    rows, page = quick(asemf, tmp_path)
    rmse = mean_of(rows, "rmse", part="table", start="mean")
    assert rmse[["MF", "EMF", "ASEMF", "fit"]].between(0.08, 0.25).all()
    uniform = where(rows, part="table", start="uniform")
    assert (uniform["clipped"] <= uniform["rmse"] + 1e-6).all()
    assert where(uniform, model="MF")["rmse"].mean() > rmse["MF"]
    assert f"| ASEMF | {rmse['ASEMF']:.4f} ±" in page
    assert "*0.2059*" in page


def test_etimf_quick(tmp_path):
    rows, page = quick(etimf, tmp_path)
    mae = mean_of(rows, "mae", part="table")
    curve = where(rows, part="beta").groupby("beta")["mae"].mean()
    assert (curve[0], curve[1.3]) == pytest.approx((mae["MF"], mae["ETIMF"]))
    assert mae["ETIMF"] < mae["MF"]
    assert mean_of(rows, "mae", part="sparse")["TagiCoFi"] != mae["TagiCoFi"]
    assert mean_of(rows, "mae", part="cold", items="cold")["ETIMF"] < 1.2
    assert f"| ETIMF | {mae['ETIMF']:.4f} ±" in page
    assert "*0.7269*" in page


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ([[0.7, 0.8, 0.75]] * 2, "**held**: -0.1500 [-0.2742, -0.0258] against b, p = 0.018"),
        ([[0.5, 0.6, 0.55], [0.95] * 3], "**held on average**"),
        ([[0.8, 1.0, 0.9]] * 2, "**not shown**"),
        ([[0.94, 0.96, 0.95]] * 2, "**reversed**: +0.0500"),
        ([[0.900002, 0.900003, 0.900002]] * 2, "**tie** with b"),
    ],
)
def test_a_verdict_faces_the_hardest_rival(ours, expected):
    errors = {"ours": ours, "a": [[1.0] * 3] * 2, "b": [[0.9] * 3] * 2}
    rows = pd.DataFrame(
        {"model": model, "rank": rank, "seed": seed, "rmse": error}
        for model, table in errors.items()
        for (rank, seed), error in np.ndenumerate(table)
    )
    assert report.verdict(rows, "ours", ["a", "b"], "rmse", ["rank"]).startswith(expected)


def test_finished_pieces_are_kept_for_the_same_data_only(tmp_path):
    def calls(seed, *flags):
        made, data = [], datasets.generate(20, 20, 100, seed)
        run = study.Study("any", study.options(""), ["--cache", str(tmp_path), *flags])
        rows = run.repeat(
            study.Case("a", "", "", data), "b", lambda s: made.append(s) or [{"x": s}]
        )
        assert rows["x"].tolist() == list(range(run.runs))
        return made

    assert calls(0, "--runs", "2") == [0, 1]
    assert calls(0, "--runs", "3") == [2]
    assert calls(1, "--runs", "2") == calls(0, "--runs", "2", "--fresh") == [0, 1]


def write(file, header, rows, separator):
    file.write_text("\n".join(separator.join(map(str, row)) for row in [header.split(), *rows]))


def test_hetrec_files_get_the_papers_filters(tmp_path):
    # User 52 rates too little and user 51 tags too little; film 52 has too few tags.
    ratings = [(u, i, 1 + (u + i) % 5) for u in range(1, 53) for i in range(1, 53 - 9 * (u == 52))]
    applied = [(u, i, (u + i) % 12) for u in [*range(1, 51), 52] for i in range(1, 52)]
    write(tmp_path / "user_ratedmovies.dat", "userID movieID rating", ratings, "\t")
    write(tmp_path / "user_taggedmovies.dat", "userID movieID tagID", applied, "\t")
    write(tmp_path / "tags.dat", "id value", [(t, f"tag{t}") for t in range(12)], "\t")
    write(tmp_path / "movies.dat", "id title year", [(i, "Film", 1990) for i in range(1, 53)], "\t")
    (case,) = tags.cases(Namespace(quick=False, data=None, hetrec=tmp_path))
    assert (case.data.shape, len(case.data)) == ((50, 51), 50 * 51)


def test_movielens_20m_files_get_the_papers_filters(tmp_path):
    # Users from 22 on apply no tags; film 7 has too few ratings; one user alone applies "rare".
    ratings = [(u, i, 3.5, 1) for u in range(1, 25) for i in range(1, 7 + (u < 9))]
    applied = [(u, i, tag, 1) for u in range(1, 22) for i in range(1, 8) for tag in "abc"]
    applied += [(1, i, "rare", 1) for i in range(1, 8)]
    films = [(i, f"Film {i}", "Drama") for i in range(1, 8)]
    write(tmp_path / "ratings.csv", "userId movieId rating timestamp", ratings, ",")
    write(tmp_path / "tags.csv", "userId movieId tag timestamp", applied, ",")
    write(tmp_path / "movies.csv", "movieId title genres", films, ",")
    args = Namespace(quick=False, data=None, ml_20m=tmp_path, book_crossing=None)
    (case,) = etimf_data.cases(args)
    assert (case.data.shape, sorted(case.data.tags)) == ((21, 6), ["a", "b", "c"])


def test_book_crossing_files_get_the_papers_filters(tmp_path):
    # Books 1 to 3 share an author and book 4 has its own; book 5 is mostly unrated zeros.
    ratings = [(u, f"X{i}", 7 * (i < 5 or u < 3)) for u in range(1, 21) for i in range(1, 6)]
    books = [(f"X{i}", "Book", "Bo" if i == 4 else "Al", 1990, "Press") for i in range(1, 6)]
    write(tmp_path / "BX-Book-Ratings.csv", "User-ID ISBN Book-Rating", ratings, ";")
    header = "ISBN Book-Title Book-Author Year-Of-Publication Publisher"
    write(tmp_path / "BX-Books.csv", header, books, '";"')
    args = Namespace(quick=False, data=None, ml_20m=None, book_crossing=tmp_path)
    (case,) = etimf_data.cases(args)
    assert (list(case.data.items), len(case.data.tags)) == (["X1", "X2", "X3"], 1)


def test_only_films_with_given_actors_stay(real_data, tmp_path):
    write(tmp_path / "actors.csv", "item feature", [(1, "Al"), (2, "Al"), (2, "Bo")], ",")
    given = {"actors": tmp_path / "actors.csv", "ml_100k": real_data / "ml-100k"}
    (case,) = asemf.cases(Namespace(quick=False, data=None, **given))
    assert (sorted(case.data.items), sorted(case.data.features)) == ([1, 2], ["Al", "Bo"])
