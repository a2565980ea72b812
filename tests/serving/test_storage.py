import dataclasses
import datetime
import enum
import errno
import functools
import io
import json
import os
import signal
import subprocess
import sys
import zipfile

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxemf
from jaxemf import Model, datasets, limits
from jaxemf.data.ids import as_index
from jaxemf.errors import LimitError, ModelFileError, SettingError
from jaxemf.graphs import GraphSet
from jaxemf.linalg import nearest
from jaxemf.serving.saving import archive
from tests.serving.models import ROOT, made_up, small, with_cold

COLD = with_cold(datasets.generate(users=40, items=60, ratings=700))
MODEL = made_up(dataclasses.replace(COLD, is_part=False))
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and signals")


@pytest.fixture
def path(tmp_path):
    MODEL.save(tmp_path / "model")
    return tmp_path / "model"


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT)


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as packed:
        members = {one: packed.read(one) for one in packed.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as packed:
        for one, content in members.items():
            packed.writestr(one, content)


@pytest.mark.parametrize(
    "learn", [jaxemf.fit, functools.partial(jaxemf.train, jaxemf.losses.ta_emf)]
)
@pytest.mark.slow
def test_someone_who_was_taken_out_is_not_in_the_file(tmp_path, learn):
    whole = datasets.generate(users=40, items=60, ratings=700)
    ratings, tags = (
        table.assign(user="id" + table["user"].astype(str)).replace({"id7": "private-id"})
        for table in (whole.to_frame(), whole.tags_frame())
    )
    tags.loc[len(tags)] = 1000, "private-tag", "private-id", 1  # on an item that they did not rate
    data = jaxemf.Dataset.from_frames(ratings, tags)
    own = {"item_neighbors": np.ones(data.shape)}
    model = learn(data.take(ratings["user"] != "private-id"), graphs=own)
    model.save(tmp_path / "model")
    assert b"private" not in (tmp_path / "model").read_bytes()
    loaded = jaxemf.load(tmp_path / "model")
    assert len(loaded.data.users) == 39
    pd.testing.assert_frame_equal(loaded.recommend(), model.recommend(loaded.data.users))
    newcomer = (one.recommend_for({3: 5}) for one in (loaded, model))
    pd.testing.assert_frame_equal(*newcomer, rtol=1e-3)
    assert loaded.predict("id9", 3) == model.predict("id9", 3)


def test_only_a_model_is_overwritten(path):
    path.write_bytes(path.read_bytes()[:200])
    MODEL.save(path)
    archive.write(path.with_name("run"), "checkpoint", {}, {})
    path.with_name("ratings.csv").write_text("1,2,5\n")
    np.savez(path.with_name("arrays.npz"), a=1)
    for other in map(path.with_name, ("run", "ratings.csv", "arrays.npz")):
        before = other.read_bytes()
        with pytest.raises(SettingError, match="not a jaxemf model"):
            MODEL.save(other)
        assert other.read_bytes() == before
    assert jaxemf.load(path).recommend().equals(MODEL.recommend())


@posix
def test_a_folder_that_cannot_be_synced_is_no_error(tmp_path, monkeypatch):
    def fsync(descriptor):
        if os.path.isdir(descriptor):
            raise OSError(22, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    MODEL.save(tmp_path / "model")
    assert repr(jaxemf.load(tmp_path / "model")) == repr(MODEL)


def test_everything_survives(path):
    loaded = jaxemf.load(path)
    pd.testing.assert_frame_equal(loaded.recommend(), MODEL.recommend())
    pd.testing.assert_frame_equal(loaded.history, MODEL.history)
    for table in ("to_frame", "tags_frame", "features_frame", "titles_frame"):
        pd.testing.assert_frame_equal(getattr(loaded.data, table)(), getattr(MODEL.data, table)())
    jax.tree.map(np.testing.assert_array_equal, loaded.params, MODEL.params)
    assert (loaded.hyper, loaded.solver, repr(loaded)) == ({"beta": 0.1}, "none", repr(MODEL))
    assert loaded.rater is loaded.ranker
    assert loaded.ranker.loss is None
    assert jaxemf.load(path, loss=abs).ranker.loss is abs


@pytest.mark.parametrize("rater", [None, made_up(MODEL.data, seed=1).rater])
def test_the_rater_the_report_and_graph_settings_survive(tmp_path, rater):
    graphs = GraphSet(MODEL.data, {"user_neighbors": {"k": 7}})
    model = Model(MODEL.data, MODEL.ranker, rater, graphs, {"tried": [{"ndcg": np.float32(0.5)}]})
    model.save(tmp_path / "model")
    loaded = jaxemf.load(tmp_path / "model")
    assert loaded.report == {"tried": [{"ndcg": 0.5}]}
    assert loaded.graphs.get("user_neighbors").k == 7
    if rater is None:
        assert loaded.rater is None
    else:
        ids = MODEL.data.items
        np.testing.assert_array_equal(loaded.predict(2, ids), model.predict(2, ids))


def test_a_loaded_model_explains_without_searching_for_neighbors(tmp_path, monkeypatch):
    made_up(MODEL.data).save(tmp_path / "model")
    expected = MODEL.explain(2, 3)
    monkeypatch.setattr(nearest.Cosine, "nearest", None)
    assert jaxemf.load(tmp_path / "model").explain(2, 3) == expected


def test_another_process_gives_the_same_lists_without_the_solvers(path):
    done = python(
        "import sys, jaxemf; print(jaxemf.load(sys.argv[1]).recommend(n=2).to_json());"
        "print([name for name in sys.modules if 'optax' in name or 'jaxemf.solvers' in name])",
        path,
    )
    assert done.stdout.splitlines() == [MODEL.recommend(n=2).to_json(), "[]"], done.stderr


words = st.text(min_size=1, max_size=5)
kinds_of_id = st.sampled_from(
    [
        st.integers(-(2**63), 2**63 - 1),
        st.integers(2**63, 2**70),
        words,
        st.sampled_from(["007", "7", "NA", "nan", " 7", "7.0"]),
        st.floats(0.1, 0.9),
        st.uuids().map(lambda one: one.bytes),
        st.uuids(),
        st.dates(),
        st.datetimes(datetime.datetime(1980, 1, 1), datetime.datetime(2100, 1, 1)),
        st.decimals(0, 9, places=2),
        st.tuples(words, st.integers()),
        st.integers() | words,
    ]
)
ids = kinds_of_id.flatmap(lambda one: st.lists(one, min_size=4, max_size=4, unique=True))


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(users=ids, items=ids)
def test_ids_of_any_type_come_back_exactly(tmp_path_factory, users, items):
    data = dataclasses.replace(small(), users=as_index(users[:3]), items=as_index(items))
    model, path = made_up(data), tmp_path_factory.getbasetemp() / "ids"
    model.save(path)
    loaded = jaxemf.load(path)
    for ours, theirs in (
        (model.data.users, loaded.data.users),
        (model.data.items, loaded.data.items),
    ):
        assert theirs.dtype == ours.dtype
        assert [(type(x), x, str(x)) for x in theirs] == [(type(x), x, str(x)) for x in ours]
    assert loaded.predict(users[0], items[3]) == model.predict(users[0], items[3])
    pd.testing.assert_frame_equal(loaded.recommend(users[0]), model.recommend(users[0]))


def test_ids_that_need_code_are_refused_and_the_earlier_file_stays(path):
    before = path.read_bytes()
    with pytest.raises(SettingError, match=r"data/users.*a Who cannot be stored"):
        made_up(small(list(enum.Enum("Who", "a b c")))).save(path)
    assert path.read_bytes() == before


def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space") as caught:
        made_up(small()).save(path)
    assert caught.value.filename == str(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@posix
def test_a_kill_while_writing_leaves_the_earlier_file(path):
    before = path.read_bytes()
    done = python(
        "import signal, sys, numpy; from jaxemf.serving.saving import archive;"
        "numpy.lib.format.write_array = lambda *_, **__: signal.raise_signal(signal.SIGKILL);"
        "archive.write(sys.argv[1], 'model', {}, {'a': [1]})",
        path,
    )
    assert (done.returncode, path.read_bytes()) == (-signal.SIGKILL, before)


@posix
def test_permissions_and_links_are_kept(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("link")
    ordinary.touch()
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    made_up(small()).save(link)
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, len(jaxemf.load(path).data)) == (0o600, 7)


@pytest.mark.parametrize(("name", "words"), [(".", "a folder"), ("gone/model", "no folder")])
def test_a_place_that_cannot_take_a_file(tmp_path, name, words):
    with pytest.raises(SettingError, match=words):
        MODEL.save(tmp_path / name)


def test_a_cut_or_flipped_file_is_refused_or_loads_unchanged(tmp_path):
    path, model = tmp_path / "model", made_up(small())
    model.save(path)
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 41):
        path.write_bytes(whole[:at])
        with pytest.raises(ModelFileError, match="cut off"):
            jaxemf.load(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            loaded = jaxemf.load(path)
        except (ModelFileError, LimitError):
            refused += 1
        else:  # zip has bytes that mean nothing
            assert loaded.recommend().equals(model.recommend())
    assert refused > len(whole) / 41 / 2


def test_foreign_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", a=[1])
    (tmp_path / "text").write_text("user,item\n")
    for name in ("arrays.npz", "text"):
        with pytest.raises(ModelFileError, match="not a jaxemf model"):
            jaxemf.load(tmp_path / name)
    archive.write(tmp_path / "other", "checkpoint", {"epoch": np.int32(3)}, {"a/b": np.arange(2)})
    header, arrays = archive.read(tmp_path / "other", "checkpoint")
    assert (header, arrays["a/b"].tolist()) == ({"epoch": 3}, [0, 1])
    with pytest.raises(ModelFileError, match="checkpoint file, not a model"):
        jaxemf.load(tmp_path / "other")


def test_a_newer_file_asks_for_an_upgrade(path):
    rewrite(path, "jaxemf.json", lambda text: json.dumps({**json.loads(text), "version": 99}))
    with pytest.raises(ModelFileError, match=r"version 99.*Upgrade"):
        jaxemf.load(path)


def test_an_oversized_file_is_neither_read_nor_written(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    for call in (jaxemf.load, MODEL.save):
        with pytest.raises(LimitError, match="past the limit"):
            call(path)


def test_a_shape_that_claims_more_than_the_file_holds(path):
    claim = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**14,)}
    np.lib.format.write_array_header_1_0(claim, header)
    rewrite(path, "data/ratings.npy", lambda _: claim.getvalue())
    with pytest.raises(ModelFileError, match="shape"):
        jaxemf.load(path)


def test_a_pickle_is_not_run(path):
    class Marks:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("ran")),)

    pickled = io.BytesIO()
    np.save(pickled, np.array([Marks()]))
    rewrite(path, "data/ratings.npy", lambda _: pickled.getvalue())
    with pytest.raises(ModelFileError):
        jaxemf.load(path)
    assert not path.with_name("ran").exists()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("data/item_rows", lambda rows: rows - 5),
        ("data/ratings", lambda ratings: ratings[1:]),
        ("data/users", np.zeros_like),
        ("data/taggings/tags", lambda rows: rows + 10_000),
        ("data/item_features/1", lambda indices: indices + 10_000),
        ("ranker/scorer/items", lambda table: table[1:]),
        ("ranker/scorer/users", lambda table: table * np.nan),
        ("ranker/scorer/known_items", lambda mask: mask.astype(int)),
        (".neighbors", lambda rows: rows + 10_000),
    ],
)
def test_parts_that_do_not_agree(path, name, change):
    header, arrays = archive.read(path, "model")
    name = next(one for one in arrays if one.endswith(name))
    archive.write(path, "model", header, {**arrays, name: change(arrays[name])})
    with pytest.raises(ModelFileError, match="not a consistent model"):
        jaxemf.load(path)


def test_a_scorer_that_loading_would_not_know_is_not_saved(tmp_path):
    class Own(type(MODEL.ranker.scorer)):
        pass

    ranker = dataclasses.replace(
        MODEL.ranker, scorer=Own(**dataclasses.asdict(MODEL.ranker.scorer))
    )
    with pytest.raises(SettingError, match="ranker/scorer"):
        Model(MODEL.data, ranker, None, MODEL.graphs).save(tmp_path / "model")
