import csv
import io
import json
import os
import re
import shlex
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import datasets, split
from jaxemf.cli import cache, main, output
from jaxemf.cli.remedies import as_options
from tests.data.test_events import LOG
from tests.serving.models import ROOT, made_up, small

TRAIN, TEST = split.per_user(datasets.generate(users=60, items=50, ratings=1200))
MODEL = made_up(TRAIN)
TITLES = ["=1+1", "\x1b[2Jclear\nline\u202e", "<script>alert(1)</script>", " @SUM(A1), 東京"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    MODEL.save(folder / "model")
    jaxemf.train(jaxemf.losses.mf, TRAIN, rank=4, epochs=3).save(folder / "mf")
    tables = {"ratings": TRAIN.to_frame(), "test": TEST.to_frame(), "items": TRAIN.titles_frame()}
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    (folder / "twice.csv").write_text("user,item,rating\n1,1,5\n1,1,4\n2,2,3\n")
    (folder / "odd.csv").write_text("patron,item,rating\n1,1,5\n2,2,3\n")
    (folder / "strangers.csv").write_text("user,item\n999,1\n")
    ids = ("-5", "007", "+cmd")
    titles = pd.DataFrame({"item": [10, 20, 30, 40], "title": TITLES})
    tags = pd.DataFrame({"item": [10, 20, 30, 40], "tag": "<b>\x07"})
    made_up(small(ids, tags=tags).with_side(items=titles)).save(folder / "hostile")
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    """Run a command line in this process, and expect this exit status."""
    monkeypatch.chdir(folder)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run


@pytest.fixture
def spawn(folder, tmp_path):
    def spawn(*arguments, **variables):
        kept = {name: text for name, text in os.environ.items() if "COMPILATION_CACHE" not in name}
        environment = {**kept, "PYTHONPATH": str(ROOT), "XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    return spawn


def test_recommend_as_csv_equals_the_library(run):
    printed = run("recommend model -n 3 --format csv")
    found, expected = pd.read_csv(io.StringIO(printed.out)), MODEL.recommend(n=3)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    assert not printed.err


def test_recommend_as_json_carries_the_structure(run, monkeypatch):
    monkeypatch.setattr("jaxemf.cli.commands._STRUCTURED_USERS", 1)
    line = "--user 3 --user 2 --deny 7 --explainability 2 --format json"
    rows = json.loads(run(f"recommend model {line}").out)
    expected = MODEL.recommend([3, 2], deny=7, explainability=2)
    assert [row["item"] for row in rows] == expected["item"].tolist()
    assert rows[0]["explanation"] == MODEL.explain(3, rows[0]["item"]).to_dict()
    rows = json.loads(run("recommend model --explainable-only --full --format json").out)
    assert len(rows) == len(MODEL.recommend(explainable_only=True)) > 0
    assert rows[0]["explanation"] == MODEL.explain(rows[0]["user"], rows[0]["item"]).to_dict(True)


@pytest.mark.parametrize(
    "stock",
    [
        "3\n4\n5\n6\n9999\n",
        "sku;left\r\n3;1\r\n4;1\r\n\r\n5;8\r\n6;2\r\n9999;1",
        "\ufeffitem\n3.0\n4.0\n5.0\n6.0\n",
    ],
)
def test_rules_are_read_from_files(run, folder, stock):
    (folder / "stock.csv").write_text(stock, "utf-8")
    (folder / "people.txt").write_text("2\n777\n3\n")
    (folder / "never.csv").write_text("user,item\n2,3\n777,4\n55555,5\n")
    (folder / "boosts.csv").write_text("item,boost\n6,40\n9999,2\n")
    files = "--allow-file stock.csv --user-file people.txt --deny-file never.csv"
    files += " --boost-file boosts.csv"
    line = f"recommend mf {files} --deny 5 --boost 4=0.1 --at-most genre=1 --format json"
    assert "user 777 is not in the model" in run(line, 1).err
    rows = json.loads(run(f"{line} --unknown fallback").out)
    rules = {"deny": {2: 3, 777: 4}, "boost": {6: 40, 4: 0.1}, "at_most": {"genre": 1}}
    expected = jaxemf.load("mf").recommend(
        [2, 777, 3], allow=[3, 4, 6], unknown="fallback", **rules
    )
    assert [[row["user"], row["item"]] for row in rows] == expected[
        ["user", "item"]
    ].values.tolist()
    assert {row["user"] for row in rows} == {2, 3, 777}


@pytest.mark.parametrize("content", ["", "user,item\n"])
def test_an_empty_list_changes_nothing_unless_it_is_the_stock(run, folder, content):
    (folder / "none.csv").write_text(content)
    plain = run("recommend mf --user 2").out
    assert run("recommend mf --user 2 --deny-file none.csv --boost-file none.csv").out == plain
    assert "is empty" in run("recommend mf --allow-file none.csv", 1).err
    assert "60 users" in run("forget mf --user-file none.csv -o same").err
    run("update mf none.csv -o same", status=0 if content else 1)  # a failed export has no header


def test_a_list_of_the_wrong_kind_is_refused(run, folder):
    (folder / "titles.txt").write_text("item\nHeat\n")
    assert "Pass ids of the type" in run("recommend model --deny-file titles.txt", 1).err
    (folder / "users.txt").write_text("user\n2\n")
    assert "no item column" in run("recommend model --deny-file users.txt", 1).err
    assert "should be a list of items" in run("recommend model --allow-file test.csv", 1).err
    assert "unknown kind of feature 'genra'" in run("recommend model --at-most genra=1", 1).err


def test_similar_and_explain_with_templates(run, folder):
    rows = json.loads(run("similar model 3 -n 4 --deny 5 --format json").out)
    expected = MODEL.similar_items(3, 4, deny=5)
    assert [row["explanation"] for row in rows] == expected["explanation"].tolist()
    assert MODEL.explain(2, 9).full_text in run("explain model 2 9").out
    (folder / "de.toml").write_text('no_evidence = "Kein Grund."', "utf-8")
    assert "Kein Grund." in run("recommend model --templates de.toml").out
    assert "is not TOML" in run("recommend model --templates ratings.csv", 1).err


def test_a_table_has_a_header_and_a_line_per_row(run):
    lines = run("recommend model --user 2 -n 4 --no-explain").out.splitlines()
    assert lines[0].split() == ["user", "position", "item", "score", "title"]
    titles = [line[lines[0].index("title") :] for line in lines[1:]]
    assert titles == MODEL.recommend(2, 4)["title"].tolist()


@pytest.mark.parametrize(("form", "text"), [("json", "[\n]"), ("csv", "user,"), ("table", "user")])
def test_an_empty_list_still_prints_its_form(run, form, text):
    assert run(f"recommend model --allow 1 --deny 1 --format {form}").out.startswith(text)


@pytest.mark.parametrize("form", ["table", "csv", "json", "html"])
def test_no_control_character_reaches_the_terminal(run, form):
    printed = run(f"recommend hostile --format {form}").out
    assert "clear" in printed
    assert printed.replace("\n", "").isprintable()


def test_a_spreadsheet_sees_text_as_text_and_numbers_as_numbers(run, folder):
    rows = list(csv.DictReader(io.StringIO(run("recommend hostile --format csv").out)))
    assert {row["user"] for row in rows} == {"-5", "007", "'+cmd"}
    assert {"'=1+1", "'@SUM(A1), 東京"} < {row["title"] for row in rows}
    scores = jaxemf.load(folder / "hostile").recommend()["score"]
    assert scores.min() < 0
    assert [float(row["score"]) for row in rows] == scores.tolist()


@pytest.mark.parametrize("flag", ["--explain", "--no-explain"])
def test_html_escapes_titles_and_tags(run, flag):
    page = run(f"recommend hostile --format html {flag}").out
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert page.count("<h2>") == 3


def test_json_keeps_text_and_ids_exact(run):
    rows = json.loads(run("recommend hostile --user 007 --format json").out)
    assert [(row["user"], row["title"]) for row in rows] == [("007", TITLES[1])]
    frame = pd.DataFrame({"user": [2**62 + 1], "a": np.float32([4.2]), "b": [np.inf]})
    assert json.loads("".join(output.as_json([frame]))) == [
        {"user": 2**62 + 1, "a": 4.2, "b": None}
    ]


def test_predict_reads_a_pipe(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"user,item\n3,4\n999,2\n")))
    rows = json.loads(run("predict model - --unknown fallback --format json").out)
    expected = MODEL.predict([3, 999], [4, 2], unknown="fallback")
    assert [row["prediction"] for row in rows] == pytest.approx(expected)


def test_evaluate_equals_the_library(run):
    expected = dict(jaxemf.evaluate(MODEL, TEST, n=5))
    assert json.loads(run("evaluate model test.csv -n 5 --format json").out) == expected
    assert f"{expected['rmse']:.4f}" in run("evaluate model test.csv").out


def test_a_setting_means_what_it_means_in_a_grid(run, monkeypatch):
    calls = []
    monkeypatch.setitem(vars(jaxemf), "train", lambda *_, **k: calls.append(k) or MODEL)
    run("train ratings.csv -o out --model ranking --set interest.contrast=0.6 --set seed=3")
    run("train ratings.csv -o out --model asemf --set semantic.epochs=2 --set semantic.theta=1")
    assert [(call["hyper"], call["graphs"], call["seed"]) for call in calls] == [
        ({}, {"interest": {"contrast": 0.6}}, 3),
        ({"semantic.epochs": 2}, {"semantic": {"theta": 1}}, 0),
    ]


def test_options_reach_train(run, monkeypatch):
    calls = []
    monkeypatch.setitem(vars(jaxemf), "train", lambda *a, **k: calls.append((a, k)) or MODEL)
    run(
        "train odd.csv -o out --model emf_user --column user=patron --scale 0 10 --liked 6 "
        "--rank 4 --no-biases --set beta=1e-2 --set user_neighbors.k=9 "
    )
    [((loss, data), options)] = calls
    assert (loss, data.scale, data.liked) == (jaxemf.losses.emf_user, (0, 10), 6)
    assert options == {
        "rank": 4,
        "biases": False,
        "hyper": {"beta": 0.01},
        "graphs": {"user_neighbors": {"k": 9}},
        "seed": 0,
        "progress": False,
    }


def test_train_then_serve_a_newcomer(run, folder):
    run("train ratings.csv --items items.csv -o trained --model mf --rank 4 --epochs 3 --seed 2")
    expected = jaxemf.train(jaxemf.losses.mf, TRAIN, rank=4, epochs=3, seed=2)
    np.testing.assert_allclose(jaxemf.load("trained").params.items, expected.params.items, 1e-5)
    (folder / "mine.csv").write_text("movieId;stars\n3;5\n4;1\n")
    rows = json.loads(run("recommend trained --history mine.csv --format json").out)
    assert [row["item"] for row in rows] == expected.recommend_for({3: 5, 4: 1})["item"].tolist()


@pytest.mark.parametrize(
    ("content", "history"),
    [
        ("Book Id,Title,Shelf,My Rating\n3,A,read,5\n4,B,to-read,0\n5,C,read,2\n", {3: 5, 5: 2}),
        ("Date,Name,Year,Rating\n2024-01-02,{},{},4.5\n2024-01-03,Unseen,1999,\n", {3: 4.5}),
    ],
)
def test_a_sites_export_is_one_persons_history(run, folder, content, history):
    title = TRAIN.titles[TRAIN.items.get_loc(3)]
    (folder / "export.csv").write_text(content.format(title[:-7], title[-5:-1]))
    printed = run("recommend mf --history export.csv --format json")
    model = jaxemf.load(folder / "mf")
    expected = model.recommend_for(history)
    assert [row["item"] for row in json.loads(printed.out)] == expected["item"].tolist()
    assert '1 rows that say "not rated"' in printed.err
    assert model.recommend_for(folder / "export.csv").equals(expected)


def test_a_shops_log_is_read_as_it_is_and_a_basket_is_served(run, folder):
    LOG.to_csv(folder / "log.csv", index=False)
    assert "count = 'Quantity'" in run("train log.csv -o shop").err
    expected = jaxemf.load("shop").recommend_for([103, 105])
    assert expected["explanation"].str.contains("bought").all()
    for basket in ("item\n103\n105\n", "103\n105\n", "StockCode\n103\n105"):
        (folder / "basket.csv").write_text(basket)
        rows = json.loads(run("recommend shop --history basket.csv --format json").out)
        assert [row["title"] for row in rows] == expected["title"].tolist()


COMMANDS = ["train {} -o out", "evaluate model {}", "recommend mf --history {}"]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (b"user,item,rating\n900,1,4\n900,1,5\n", "--duplicates latest"),
        (b"user,item,rating\n900,1,4\n900,2,5\n900,3,-1\n", "--not-rated -1"),
        (b"user,item,rating\n900,1,4\n900,2,\n", "--not-rated ''"),
        (b"user,item,rating\nZo\xeb,1,4\n", "--encoding ratings=cp1252"),
    ],
)
def test_an_errors_advice_can_be_typed_into_the_same_command(
    run, folder, monkeypatch, command, content, advice
):
    monkeypatch.setitem(vars(jaxemf), "fit", lambda data, seed, progress: MODEL)
    (folder / "hard.csv").write_bytes(content)
    refusal, usage = run(command.format("hard.csv"), 1).err, run(f"{command} --help").out
    assert advice in refusal
    assert all(option in usage for option in re.findall(r"--[a-z-]+", refusal))
    run(f"{command.format('hard.csv')} {advice}")


@pytest.mark.parametrize(
    ("keyword", "typed"),
    [
        ("columns={'item': 0, 'rating': None}", "--column item=0 --column rating=none"),
        (
            "columns={'tags': {'item': N, 'tag': 'My Tag'}}",
            "--column tags.item=N --column 'tags.tag=My Tag'",
        ),
        ("scale=(-1, 10).", "--scale -1 10."),
        ("event_weights={'view': N, 'buy': N},", "--event-weight view=N --event-weight buy=N,"),
        ("not_rated=0.5; separator={'items': ';'}", "--not-rated 0.5; --separator 'items=;'"),
    ],
)
def test_keywords_become_options(keyword, typed):
    assert as_options(keyword) == typed


@pytest.mark.slow
def test_the_default_model_is_saved_whole(run, monkeypatch):
    fit, fitted = jaxemf.fit, []
    monkeypatch.setattr(jaxemf, "fit", lambda *a, **k: fitted.append(fit(*a, **k)) or fitted[0])
    run("train ratings.csv -o fitted")
    loaded, [expected] = jaxemf.load("fitted"), fitted
    pd.testing.assert_frame_equal(loaded.recommend(), expected.recommend())
    assert loaded.recommend_for({3: 5}).equals(expected.recommend_for({3: 5}))
    assert loaded.predict(2, 3) == expected.predict(2, 3)
    assert repr(loaded.report) == repr(expected.report)
    [row] = json.loads(run("recommend fitted --user 2 -n 1 --format json").out)
    assert row["explanation"]["attribution"]["score"] == pytest.approx(row["score"], abs=1e-4)


def test_the_demo_says_that_its_catalog_is_generated(run):
    printed = run("demo --model mf --user 5 -n 2").out
    assert printed.startswith("A generated catalog")
    assert len(re.findall(r"^ +5 +[12] .*\n {6}\w", printed, re.MULTILINE)) == 2
    assert 0.3 < float(printed.split("rmse")[1].split()[0]) < 1


def test_a_mistake_in_a_pipe_is_placed_there(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"user,item,rating\n1,1,a\n")))
    assert run("train - -o out", 1).err.startswith("jaxemf: error: stdin, line 2")


def test_no_model_means_fit_and_merged_rows_are_counted(run, monkeypatch):
    monkeypatch.setitem(vars(jaxemf), "fit", lambda data, seed, progress: made_up(data))
    printed = run("train twice.csv -o out --duplicates mean -q")
    assert jaxemf.load("out").data.ratings.tolist() == [4.5, 3]
    assert (printed.out, "1 repeated" in printed.err) == ("", True)


def test_a_sweep_prints_every_cell_and_saves_the_best(run):
    grid = "--grid beta=1e-2,.5 --grid seed=0,1 --rank 4 --epochs 3"
    line = f"sweep ratings.csv --validation test.csv --model mf {grid} -o best --format json"
    rows = json.loads(run(line).out)
    assert [(row["beta"], row["seed"]) for row in rows] == [
        (0.01, 0),
        (0.01, 1),
        (0.5, 0),
        (0.5, 1),
    ]
    saved = json.loads(run("evaluate best test.csv --format json").out)
    assert saved["rmse"] == pytest.approx(min(row["rmse"] for row in rows), abs=5e-4)


def test_an_interrupted_sweep_prints_its_cells_and_saves_nothing(run, monkeypatch):
    def sweep(loss, data, grid, **options):
        return types.SimpleNamespace(table=pd.DataFrame(grid), best=MODEL, interrupted=True)

    monkeypatch.setitem(vars(jaxemf), "sweep", sweep)
    printed = run("sweep ratings.csv --model mf --grid rank=8,16 -o partial", 130)
    assert (printed.out.split(), os.path.exists("partial")) == (["rank", "8", "16"], False)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("recomend", 2, "No such command"),
        ("recommend", 2, "jaxemf recommend --help"),
        ("recommend model --format xml", 2, "xml"),
        ("recommend model -n 0 --format json", 1, "n must be"),
        ("recommend gone", 1, "gone: No such file"),
        ("recommend ratings.csv", 1, "not a jaxemf model"),
        ("recommend model --user 2 --user 02 --format json", 1, "'02' is not in the model"),
        ("recommend model --user \x1b[31m", 1, "\\x1b"),
        ("predict model strangers.csv", 1, "--unknown fallback"),
        ("train gone.csv -o out", 1, "gone.csv"),
        ("train twice.csv -o out", 1, "--duplicates latest"),
        ("train odd.csv -o out", 1, "--column user=NAME"),
        ("train ratings.csv -o ratings.csv", 1, "not a jaxemf model"),
        ("train ratings.csv -o gone/out", 1, "no folder"),
        ("train ratings.csv -o out --rank 8", 1, "Add --model"),
        ("train ratings.csv -o out --model emf_usr", 1, "Did you mean 'emf_user'"),
        ("train ratings.csv -o out --model mf --set beta", 1, "NAME=VALUE"),
        ("sweep ratings.csv --model mf --grid rank=1 --grid rank=2", 1, "twice"),
        ("demo --path here", 1, "--data"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(run, line, status, words):
    printed = run(line, status)
    assert printed.err.startswith("jaxemf: error: ")
    assert words in printed.err
    assert (printed.err.count("\n"), printed.out) == (1, "")


def test_ctrl_c_exits_quietly(run, monkeypatch):
    def interrupted(path):
        raise KeyboardInterrupt

    monkeypatch.setitem(vars(jaxemf), "load", interrupted)
    assert not run("recommend model", 130).err.strip()


def test_help_loads_no_heavy_library(spawn):
    out, imports = spawn("-X", "importtime", "-m", "jaxemf", "train", "--help").communicate()
    assert b"--duplicates" in out
    loaded = {line.split()[-1] for line in imports.decode().splitlines()}
    assert "typer" in loaded
    assert not loaded & {"jax", "numpy", "pandas"}


def test_a_closed_pipe_is_no_error(spawn):
    with spawn("-m", "jaxemf", "recommend", "model", "-n", "40") as process:
        assert b"position" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_terminal_without_unicode(spawn):
    out, err = spawn("-m", "jaxemf", "recommend", "hostile", PYTHONIOENCODING="ascii").communicate()
    assert (b"\\u6771" in out, err) == (True, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder as Linux does")
def test_compiled_code_is_kept_in_the_cache_folder(spawn, tmp_path):
    line = "-m jaxemf train twice.csv --duplicates mean -o cached --model mf --epochs 1"
    process = spawn(*line.split())
    _, err = process.communicate()
    assert (process.returncode, len(err.splitlines())) == (0, 5), err
    assert list((tmp_path / "jaxemf" / "compiled").iterdir())


def trained_with_cache(spawn, **variables):
    line = "-m jaxemf train ratings.csv -o cached --model mf --epochs 1 -q"
    process = spawn(*line.split(), **variables)
    return process.communicate()[1].decode(), process.returncode


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache folder as Linux does")
@pytest.mark.exhaustive
def test_compiled_code_that_is_cut_off_is_replaced(spawn, tmp_path):
    trained_with_cache(spawn)
    entries = list((tmp_path / "jaxemf" / "compiled").glob("*-cache"))
    for at, entry in enumerate(entries):
        entry.write_bytes(entry.read_bytes()[: 20 * at])
    assert trained_with_cache(spawn) == ("", 0)
    assert min(entry.stat().st_size for entry in entries) > 20 * len(entries)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("part", ["", "compiled", "compiled/entry"])
@pytest.mark.parametrize("fault", ["writable", "owned"])
def test_a_cache_that_others_can_change_is_not_used(tmp_path, monkeypatch, capsys, part, fault):
    (tmp_path / "compiled").mkdir(0o755)
    (tmp_path / "compiled" / "entry").touch(0o644)
    if fault == "writable":
        (tmp_path / part).chmod(0o777)
    elif os.geteuid() == 0:
        os.chown(tmp_path / part, 4242, -1)
    else:
        pytest.skip("only root can give a file away")
    monkeypatch.setattr(os, "environ", {"JAXEMF_CACHE": str(tmp_path)})
    cache.keep_compilations()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
    assert f"others can change {tmp_path / part}." in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
@pytest.mark.exhaustive
def test_a_broken_stderr_does_not_lose_the_model(folder, tmp_path, redirection):
    line = f"{sys.executable} -m jaxemf train - -o {tmp_path}/m --model mf < {folder}/ratings.csv"
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAXEMF_CACHE": str(tmp_path)}
    done = subprocess.run(f"{line} {redirection}", shell=True, env=environment, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"")
    assert len(jaxemf.load(tmp_path / "m").data) == len(TRAIN)


def test_tags_on_validation_pairs_stay_out_of_training(run, folder):
    datasets.generate(users=60, items=50, ratings=1200).tags_frame().to_csv(folder / "tags.csv")
    line = "train ratings.csv --tags tags.csv -o tagged --model mf --epochs 1"
    run(line)
    assert "tags on" in run("evaluate tagged test.csv", 1).err
    run(f"{line} --validation test.csv")
    run("evaluate tagged test.csv")
