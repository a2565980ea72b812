"""The term over all pairs, the built-in terms on graphs of one's own, and the frontier."""

import io

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jaxemf
from jaxemf import baselines, graphs, losses, terms
from jaxemf.errors import SettingError
from jaxemf.solvers.run import Run
from tests.objectives.common import DATA, GRAPHS, arrays_of, random_params
from tests.training.common import dataset, parts

PARAMS = random_params("mf")
THIN = sp.random_array(DATA.shape, density=0.02, rng=0)
FRIENDS = sp.random_array((DATA.shape[0],) * 2, density=0.05, rng=0)


def value(loss, params=PARAMS, **chosen):
    return float(loss(params, jaxemf.prepare(loss, DATA, graphs=GRAPHS | chosen)))


@pytest.mark.parametrize(
    "graph", ["user_neighbors", graphs.tag_explainability, graphs.semantic(DATA), THIN]
)
def test_it_is_the_sum_over_all_pairs(graph):
    w = graphs.GraphSet(DATA, GRAPHS).explaining(graph).dense()
    expected = 0.3 * ((w - PARAMS.users @ PARAMS.items.T) ** 2).sum()
    assert value(terms.explainable_lists("nu", 0.3, graph)) == pytest.approx(expected, rel=1e-5)


def test_it_shares_a_graph_with_a_pair_term():
    term = terms.explainable_lists("nu", 0.01, "user_neighbors")
    assert value(losses.emf_user + term) == pytest.approx(value(losses.emf_user) + value(term))
    model = jaxemf.train(losses.emf_user + term, DATA, rank=3, solver="newton", graphs=GRAPHS)
    own = model.recommend(10, explain=False)["score"]
    anew = model.recommend_for(DATA.to_frame().query("user == 10"), explain=False)["score"]
    np.testing.assert_allclose(anew, own, atol=0.05)


def test_it_reads_the_scores_of_a_transformed_model():
    params, arrays = random_params("tag_transfer"), arrays_of("tag_transfer")
    scores = params.users @ np.asarray(arrays.graphs["tag_transition"]) @ params.items.T
    both = losses.tag_transfer + terms.explainable_lists("nu", 1.0, THIN)
    added = value(both, params) - value(losses.tag_transfer, params)
    assert added == pytest.approx(((THIN.toarray() - scores) ** 2).sum(), rel=1e-4)


def test_its_memory_follows_the_entries_of_the_graph():
    rows = np.arange(20_000)
    data = dataset(rows, rows, 1 + rows % 5)
    loss = terms.explainable_lists("nu", 1.0, lambda data: data.matrix)
    arrays = jaxemf.prepare(loss, data)
    program = jax.jit(jax.grad(loss)).lower(jaxemf.initialize(loss, arrays, 4), arrays).compile()
    memory = program.memory_analysis()
    assert memory.temp_size_in_bytes + memory.argument_size_in_bytes < 200 * len(rows)


@pytest.mark.parametrize(
    ("graph", "theta"), [("user_neighbors", 0.4), ("tag_explainability", 0.1), ("semantic", 30)]
)
@pytest.mark.slow
def test_raising_nu_raises_mep(graph, theta):
    train, test = parts()
    loss = losses.mf + terms.explainable_lists("nu", 0.01, graph)
    how = {"metrics": "mep", "evaluation": {"graph": graph, "theta": theta}, "rank": 8}
    mep = jaxemf.sweep(
        loss,
        train,
        {"nu": [0, 1, 3] if graph.startswith("tag") else [0, 0.1, 1]},
        validation=test,
        **how,
    ).table["mep"]
    assert (np.diff(mep) > 0.005).all()


def test_the_laplacian_takes_a_graph_of_users_in_any_form():
    s, p = FRIENDS.toarray(), PARAMS.users
    expected = 0.5 / 4 * (s * ((p[:, None] - p) ** 2).sum(2)).sum()
    for given in FRIENDS, s, lambda data: FRIENDS:
        assert value(terms.laplacian("tau", 0.5, given, "users")) == pytest.approx(expected, 1e-5)
    named = terms.laplacian("tau", 0.5, "friends", "users")
    assert value(named, friends=FRIENDS) == pytest.approx(expected, 1e-5)
    with pytest.raises(SettingError, match=r"graphs=\{'friends'"):
        value(named)
    with pytest.raises(SettingError, match="Set rows="):
        value(terms.laplacian("tau", 0.5, FRIENDS))


def test_a_built_graph_in_a_term_cannot_leak_into_a_sweeps_own_split():
    loss = losses.mf + terms.explainability("lam", 0.1, DATA.matrix)
    with pytest.raises(SettingError, match="would leak"):
        jaxemf.sweep(loss, DATA, {"lam": [0, 1]})


@pytest.mark.slow
def test_one_sweep_gives_the_frontier_and_trains_once_for_each_weight(monkeypatch):
    train, test = parts()
    loss, runs = losses.mf + terms.explainable_lists("nu", 0.01), []
    monkeypatch.setattr("jaxemf.training.search.Run", lambda *a: runs.append(a[1]) or Run(*a))
    grid = {"nu": [0, 0.1], "explainability": [0, 0.5, 1, 2, 4]}
    options = {"evaluation": {"theta": 0.4}, "rank": 8, "batch": 1}  # no run to size a batch
    result = jaxemf.sweep(loss, train, grid, validation=test, **options)
    assert (sum(map(len, runs)), result.select) == (2, "ndcg")

    model = jaxemf.train(loss, train, hyper={"nu": 0.1}, rank=8)
    alone = jaxemf.evaluate(model, test, theta=0.4, explainability=1)
    for name in "ndcg", "mep":
        assert result.table[name][7] == pytest.approx(alone[name], abs=2e-3)
    explainable = model.graphs.get("user_neighbors").dense() > 0.4
    lists = model.top_rows(np.arange(150), explainability=1)[0]
    each = np.take_along_axis(explainable, lists, 1).mean(1)
    assert result.margins["mep"][7] == pytest.approx(1.98 * each.std() / 150**0.5, rel=0.2)

    figure = result.frontier(others={"popular": jaxemf.evaluate(baselines.popular(train), test)})
    assert [len(panel.get_legend().get_texts()) for panel in figure.axes] == [3, 2]
    first = figure.axes[0].containers[0]
    assert first.has_xerr
    np.testing.assert_array_equal(first.lines[0].get_xdata(), result.table["mep"][[0, 5]])
    for drawn in figure, result.plot():
        drawn.savefig(pdf := io.BytesIO(), format="pdf")
        assert b"/Type3" not in pdf.getvalue()
        assert b"/Subtype /Image" not in pdf.getvalue()
