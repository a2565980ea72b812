import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from jaxemf import datasets, runtime
from jaxemf.errors import LimitError, SettingError
from jaxemf.serving import top
from jaxemf.serving.scorers import scorer
from jaxemf.serving.scorers.scorer import Factors
from tests.serving.models import ROOT, made_up, slow_list, with_cold

DATA = with_cold(datasets.generate(users=40, items=700, ratings=4000))
MODEL = made_up(DATA)
WARM = np.arange(1, 40)


@pytest.fixture(params=["numpy", "compiled"])
def path(request, monkeypatch):
    small = {"score_block": 2 * 700}  # two blocks, the last one short
    monkeypatch.setattr(runtime, "CPU", runtime.CPU._replace(**small))
    if request.param == "compiled":
        monkeypatch.setattr(runtime, "on_cpu", lambda: False)
        eager = runtime.ACCELERATOR._replace(**small, host_scores=0)
        monkeypatch.setattr(runtime, "ACCELERATOR", eager)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("n", [5, 800])
def test_lists_equal_a_full_sort_with_ties_to_the_lower_row(n):
    items, scores = MODEL.top_rows(WARM, n)
    assert items.shape == scores.shape == (39, n)
    for user, row, found in zip(WARM, items, scores, strict=True):
        expected = slow_list(MODEL, user, n)
        assert row.tolist() == expected + [-1] * (n - len(expected))
        exact = MODEL.ranker.scorer.at(np.full(len(expected), user), np.array(expected))
        np.testing.assert_array_equal(found[row >= 0], exact)
        assert np.isneginf(found[row < 0]).all()


@pytest.mark.usefixtures("path")
def test_a_scorer_without_a_table_gives_the_same_lists():
    class Plain(Factors):
        table = None

        def rows(self, users):
            return MODEL.ranker.scorer.rows(users)

    fields = dataclasses.asdict(MODEL.ranker.scorer)
    candidates = top.Candidates(DATA.matrix, DATA.item_counts > 0)
    items, _ = top.top(Plain(**fields), WARM, 5, candidates)
    assert items.tolist() == [slow_list(MODEL, user, 5) for user in WARM]


@pytest.mark.parametrize("longest", [1, 2, 50])
def test_trying_the_longest_items_first_changes_no_list(longest, monkeypatch):
    monkeypatch.setattr(scorer, "_HEAD", 64)
    lengths = np.where(np.arange(700) % 11, 1, longest).astype(np.float32)
    model = made_up(DATA, items=MODEL.ranker.scorer.items * lengths[:, None])
    items, scores = model.top_rows(WARM, 5, deny=DATA.items[11])
    assert items.tolist() == [slow_list(model, user, 5, set(range(700)) - {11}) for user in WARM]
    sure = (scores[:, -1] > model.ranker.scorer.heads()[0].bound(WARM)).mean()
    assert sure > 0.9 if longest == 50 else sure < 0.9
    assert model.top_rows([1], 70, allow=DATA.items[:3])[0][0, 2:].tolist() == [-1] * 68


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    users=st.lists(st.integers(1, 39), max_size=4),
    n=st.integers(1, 30),
    allow=st.none() | st.sets(st.integers(0, len(DATA.items) - 1), max_size=40),
    deny=st.sets(st.integers(0, len(DATA.items) - 1), max_size=40),
)
def test_filters(users, n, allow, deny):
    deny |= set(sorted(allow or ())[::3])
    ids = DATA.items
    filters = {"allow": None if allow is None else ids[sorted(allow)], "deny": ids[sorted(deny)]}
    found = MODEL.recommend(DATA.users[users], n, explain=False, **filters)
    pool = set(range(len(ids)) if allow is None else allow) - deny
    expected = [
        [DATA.users[user], place, ids[item]]
        for user in users
        for place, item in enumerate(slow_list(MODEL, user, n, pool), 1)
    ]
    assert found[["user", "position", "item"]].to_numpy().tolist() == expected


@pytest.mark.usefixtures("path")
def test_the_bonus_is_the_share_of_the_best_value_times_the_spread():
    values = np.random.default_rng(0).choice([-4, 0, 0, 2, 4, 8], DATA.shape)
    items, scores = MODEL.top_rows(WARM, 5, explainability=0.5, graph=values)
    everything = MODEL.ranker.scorer.rows(np.arange(40))
    for user, row, found in zip(WARM, items, scores, strict=True):
        first, *_, fiftieth = everything[user, slow_list(MODEL, user, 50)]
        bonus = 0.5 * ((first - fiftieth) or 1) * values[user].clip(0) / 8
        assert row.tolist() == slow_list(MODEL, user, 5, bonus=bonus)
        np.testing.assert_array_equal(found, everything[user, row])


def test_the_dial_raises_the_explainable_share_step_by_step():
    values = MODEL.graphs.get("user_neighbors").rows(WARM)
    lists = [MODEL.top_rows(WARM, explainability=dial)[0] for dial in (0, 1, 3, 30)]
    shares = [(np.take_along_axis(values, items, 1) > 0.2).mean() for items in lists]
    assert (np.diff(shares) > 0.05).all()


@pytest.mark.parametrize("dial", [-1, float("nan"), float("inf"), "1"])
def test_a_bad_dial_is_refused(dial):
    with pytest.raises(SettingError, match="explainability must be"):
        MODEL.recommend(2, explainability=dial)


def test_a_cpu_compiles_nothing_and_gets_its_blas_threads_back(monkeypatch):
    monkeypatch.setattr(runtime, "CPU", runtime.CPU._replace(score_block=700))
    monkeypatch.setattr(top, "top_block", None)
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        assert MODEL.top_rows(WARM, 5)[0][2].tolist() == slow_list(MODEL, 3, 5)
        assert threadpool_info() == before


def test_lists_too_large_for_memory_are_refused():
    with pytest.raises(LimitError, match="Lower n"):
        MODEL.top_rows(WARM, 10**13)


def test_a_mesh_gives_the_same_lists():
    script = """
import jax, numpy as np
from jaxemf import datasets
from tests.serving.models import made_up
model = made_up(datasets.generate(users=41, items=700, ratings=4000))
for mesh in jax.make_mesh((2, 2), ("a", "b")), jax.sharding.Mesh(np.array(jax.devices()[:3]), "x"):
    options = {"explain": False, "explainability": 0.5, "graph": np.eye(*model.data.shape)}
    assert model.recommend(mesh=mesh, **options).equals(model.recommend(**options))
    print(mesh.size)
"""
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, cwd=ROOT
    )
    assert done.stdout.split() == ["4", "3"], done.stderr
