"""Bad input is refused, and awkward shapes stay within bounded memory and work."""

import tracemalloc
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import jaxemf
from jaxemf import Dataset, graphs, limits, losses, runtime, threads
from jaxemf.errors import DataError, LimitError, SettingError
from jaxemf.linalg import top
from jaxemf.training import job as jobs
from tests.graphs.worlds import dataset, world

DATA = world().data


@pytest.mark.parametrize(
    "name", sorted(set(graphs.BUILDERS) - {"user_neighbors", "item_neighbors"})
)
def test_a_builder_says_which_side_data_it_lacks(name):
    table = "tags" if "tag" in name or "tfidf" in name else "features"
    with pytest.raises(DataError, match=f"{name} needs {table}.*{table}="):
        graphs.BUILDERS[name](dataset(world().ratings))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: graphs.user_neighbors(DATA, k=0), "k must"),
        (lambda: graphs.user_neighbors(DATA, K=5), "unknown user_neighbors setting"),
        (lambda: graphs.user_neighbors(DATA, mesh=4), "Mesh"),
        (lambda: graphs.item_neighbors(DATA, theta=float("nan")), "theta must"),
        (lambda: graphs.tag_explainability(DATA, theta=-1), "theta must"),
        (lambda: graphs.tag_explainability(DATA, center="false"), "True or False"),
        (lambda: graphs.tag_relevance(DATA, over="rater"), "Did you mean 'raters'"),
        (lambda: graphs.tfidf_similarity(DATA, top_k=2.5), "top_k must"),
        (lambda: graphs.semantic(DATA, kinds=["actors"]), "Did you mean 'actor'"),
        (lambda: graphs.semantic(DATA, kinds={"actor": 0}), "leaves no feature"),
        (lambda: graphs.semantic(DATA).at([-1], [0]), "from 0 to 39"),
        (lambda: graphs.semantic(DATA).at([0], [30]), "from 0 to 29"),
        (lambda: graphs.semantic(DATA).at([0, 1], [0, 1, 2]), "one column per row"),
        (lambda: graphs.semantic(DATA).rows(["ann"]), "get_indexer"),
        (lambda: graphs.semantic(DATA).for_users(sp.eye_array(2)), "30 items"),
        (lambda: graphs.semantic(DATA).for_users(DATA.matrix[:2], [0]), "exclude"),
        (lambda: graphs.tag_share(DATA).for_users(DATA.matrix), "no row per user"),
    ],
)
def test_a_bad_argument_is_refused(call, message):
    with pytest.raises(SettingError, match=message):
        call()


def test_relevance_over_taggers_needs_them():
    with pytest.raises(DataError, match="user column"):
        graphs.tag_relevance(DATA, over="taggers")


def test_a_dense_graph_past_memory_names_top_k(monkeypatch):
    graph = graphs.extended_tag_similarity(DATA)
    monkeypatch.setattr(limits, "available_memory", lambda: 1000)
    for whole in (graph.dense, graph.operand):
        with pytest.raises(LimitError, match="top_k"):
            whole()
    assert graph.at(2, 2) == pytest.approx(1)


@pytest.mark.parametrize("typical", [1, 0], ids=["foreseen", "missed by the sample"])
def test_cells_that_fit_alone_but_not_in_a_solver_are_refused(monkeypatch, typical):
    graph = graphs.semantic(DATA)
    room = 20 * graph.sparse().nnz
    monkeypatch.setattr(limits, "available_memory", lambda: room)
    monkeypatch.setattr(jobs.Job, "require_memory", lambda *_: None)
    if typical:
        monkeypatch.setattr(graphs.Graph, "sparse", None)
    else:
        monkeypatch.setattr(graphs.Graph, "rows", lambda _, rows: np.zeros((len(rows), 1)))
    for use in (graph.operand, lambda: jaxemf.train(losses.asemf, DATA)):
        with pytest.raises(LimitError, match=r"Training on about .* entries.*theta"):
            use()


def test_operands():
    table = np.arange(60, dtype=np.float32).reshape(30, 2)
    for top_k, kind in [(None, jax.Array), (3, graphs.Links)]:
        graph = graphs.extended_tag_similarity(DATA, top_k)
        assert isinstance(graph.operand(), kind)
        np.testing.assert_allclose(graph.operand() @ table, graph.dense() @ table, rtol=1e-5)
        np.testing.assert_allclose(graph.operand().sum(1), graph.dense().sum(1), rtol=1e-5)


@pytest.mark.skipif(not runtime.on_cpu(), reason="an accelerator has its own memory")
def test_a_dense_operand_is_held_once():
    graph = graphs.extended_tag_similarity(DATA, None)
    with mock.patch.object(graph, "_filled", wraps=graph._filled) as filled:
        operands = [graph.operand() for _ in range(8)]  # one may be aligned by chance
    tables = [call.args[0].ctypes.data for call in filled.call_args_list]
    assert [operand.unsafe_buffer_pointer() for operand in operands] == tables


@pytest.mark.parametrize("name", graphs.BUILDERS)
def test_the_smallest_data(name, path):
    graph = graphs.BUILDERS[name](dataset(np.zeros((1, 1)), np.ones((1, 1)), np.ones((1, 1))))
    assert graph.dense().tolist() in ([[0]], [[1]])


def test_serving_a_few_people_compiles_nothing(monkeypatch):
    built = [builder(DATA) for builder in graphs.BUILDERS.values()]
    built = [graph.for_users(DATA.matrix[:2]) for graph in built if graph.axes[0] == "users"]
    monkeypatch.delattr(runtime.Kernel, "__call__")
    for graph in built:
        for people in (DATA.matrix[:0], DATA.matrix[:1], DATA.matrix[5:8]):
            assert graph.for_users(people).dense().shape == (people.shape[0], graph.shape[1])


def test_a_heavy_user_and_a_tag_on_every_item(monkeypatch):
    n, random = 12_000, np.random.default_rng(0)
    every = np.arange(n)
    users = np.r_[every, random.integers(0, n, 2 * n), np.zeros(n // 3, int)]
    items = np.r_[every, random.integers(0, n, 2 * n), every[::3]]
    ratings = pd.DataFrame(
        {"user": users, "item": items, "rating": random.integers(1, 6, len(users))}
    )
    labels = np.r_[np.zeros(n, int), random.integers(1, n // 4, 3 * n)].astype(str)
    tags = pd.DataFrame(
        {"item": np.tile(every, 4), "tag": labels, "count": random.integers(1, 4, 4 * n)}
    )
    data = Dataset.from_frames(
        ratings.drop_duplicates(["user", "item"]),
        tags=tags,
        features=tags.rename(columns={"tag": "feature"}),
    )
    ranked, keys = [], top._keys
    monkeypatch.setattr(top, "_keys", lambda *a: ranked.append(len(a[0])) or keys(*a))
    monkeypatch.setattr(threads, "parallel", lambda work, *given: list(map(work, *given)))

    graph_set = graphs.GraphSet(data)
    tracemalloc.start()
    try:
        for name in ("user_neighbors", "item_neighbors", "tag_explainability", "semantic"):
            assert graph_set.get(name).at(data.user_rows, data.item_rows).any()
        graph_set.get("user_tag_similarity"), graph_set.get("item_tag_similarity")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < n * n  # under a byte per pair of items
    assert sum(ranked) < (n // 3) ** 2 / 4  # far from every pair of the heavy user's items
