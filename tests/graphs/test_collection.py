import functools
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

from jaxemf import graphs
from jaxemf.errors import DataError, ModelFileError, SettingError
from jaxemf.graphs import GraphSet, tags
from jaxemf.linalg import nearest
from tests.graphs.worlds import dataset, world

DATA = world().data


def popularity(data, power=1):
    return np.tile(data.item_counts**power, (data.shape[0], 1))


def reload(graph_set):
    settings = json.loads(json.dumps(graph_set.settings))
    return GraphSet.restore(DATA, settings, graph_set.export())


def test_a_choice_beats_the_given_builder_which_beats_the_built_in():
    chosen = GraphSet(DATA, {"w": {"k": 4}, "v": graphs.user_neighbors, "p": {"power": 2}})
    assert chosen.get("w", graphs.item_neighbors).neighbors.shape == (30, 4)
    assert chosen.get("v", graphs.item_neighbors) is chosen.get("user_neighbors")
    assert chosen.get("user_neighbors", graphs.item_neighbors) is chosen.get("item_neighbors")
    np.testing.assert_array_equal(chosen.get("p", popularity).dense(), popularity(DATA, 2))


def test_threads_share_one_build():
    calls, start = [], threading.Barrier(4)
    graph_set = GraphSet(DATA, {"p": lambda data: calls.append(1) or popularity(data)})

    def get(_):
        start.wait()
        return graph_set.get("p")

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(get, range(4)))) == 1
    assert calls == [1]


def test_more_choices_rebuild_only_what_they_change():
    base = GraphSet(DATA, {"user_neighbors": {"k": 5}})
    scores, near = base.get("tag_explainability"), base.get("user_neighbors")
    assert scores.relevance is base.get("tag_relevance")
    assert scores.preference is base.get("tag_preference")

    cut = base.with_choices(
        {"tag_explainability": {"theta": 0.5}, "user_neighbors": {"theta": 0.4}}
    )
    assert cut.get("tag_explainability").relevance is scores.relevance
    assert cut.get("user_neighbors").neighbors is near.neighbors
    assert cut.get("user_neighbors").sparse().data.min() == np.float32(3 / 5)

    smoother = base.with_choices({"tag_preference": {"smoothing": 2}})
    assert smoother.get("user_neighbors") is near
    wanted = graphs.tag_explainability(DATA, preference={"smoothing": 2}).dense()
    np.testing.assert_array_equal(smoother.get("tag_explainability").dense(), wanted)
    assert np.abs(wanted - scores.dense()).max() > 0.01


@pytest.mark.parametrize(
    "choice",
    [
        {"k": np.int64(7), "theta": np.float32(0.3)},
        functools.partial(graphs.item_neighbors, k=7),
        graphs.user_neighbors(DATA, 7),
        graphs.tag_explainability(DATA, preference=graphs.tag_preference(DATA, 1.0)),
        graphs.tag_explainability(DATA, relevance=world().counts),
        popularity,
        lambda data: graphs.user_neighbors(data.take(data.ratings >= 4)),
        sp.eye_array(40, 30),
    ],
)
def test_a_restored_set_gives_the_same_graph_without_the_costly_work(choice, monkeypatch):
    original = GraphSet(DATA, {"user_neighbors": choice})
    wanted = [original.get(name).dense() for name in ("user_neighbors", "tag_explainability")]
    monkeypatch.delattr(nearest.Cosine, "nearest")
    monkeypatch.delattr(tags, "correlate_with_preference")
    restored = reload(reload(original))
    np.testing.assert_array_equal(restored.get("user_neighbors").dense(), wanted[0])
    np.testing.assert_array_equal(restored.get("tag_explainability").dense(), wanted[1])


def test_a_set_exports_only_the_state_that_it_uses():
    base = GraphSet(DATA)
    base.get("user_neighbors")
    other = base.with_choices({"user_neighbors": {"k": 3}})
    other.get("user_neighbors")
    assert [array.shape for array in other.export().values()] == [(40, 3), (40, 3)]


def test_a_damaged_export_is_refused():
    original = GraphSet(DATA, {"p": popularity})
    with pytest.raises(ModelFileError, match="damaged"):
        GraphSet.restore(DATA, original.settings, {})


@pytest.mark.parametrize("form", [np.asarray, jnp.asarray, sp.coo_array, sp.csr_matrix])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((40, 30), ("users", "items")), ((30, 30), ("items", "items")), ((40, 20), ("users", "tags"))],
)
def test_a_plain_matrix_is_wrapped(form, shape, axes):
    matrix = np.tri(*shape, dtype=np.float32)
    graph = GraphSet(DATA, {"w": form(matrix)}).get("w")
    assert graph.axes == axes
    assert graph.at([0, 1], [1, 0]).tolist() == [0, 1]
    assert isinstance(graph.operand(), graphs.Links) == sp.issparse(form(matrix))


def test_users_by_items_wins_a_tie():
    square = GraphSet(dataset(np.ones((3, 3))), {"w": np.eye(3)})
    assert square.get("w").axes == ("users", "items")


def test_a_graph_built_from_other_ratings_is_refused():
    rows = np.arange(len(DATA))
    train = DATA.take(rows[10:])
    with pytest.raises(SettingError, match="leak"):
        GraphSet(train, {"w": graphs.user_neighbors(DATA)}).get("w")
    with pytest.raises(SettingError, match="leak"):
        graphs.tag_explainability(train, relevance=graphs.tag_relevance(DATA))
    with pytest.raises(SettingError, match="leak"):
        GraphSet(train, {"w": lambda _: graphs.user_neighbors(DATA)}).get("w")
    same_rows, no_ratings = graphs.user_neighbors(DATA.take(rows[10:])), graphs.tag_share(DATA)
    for harmless in (same_rows, no_ratings):
        assert GraphSet(train, {"w": harmless}).get("w") is harmless


@pytest.mark.parametrize(
    ("choices", "error", "message"),
    [
        ({"user_neighbors": {"thta": 1}}, SettingError, "Did you mean 'theta'"),
        ({"user_neighbours": {}}, SettingError, "Did you mean 'user_neighbors'"),
        ({"w": np.ones((7, 30))}, SettingError, "40 users"),
        ({"w": 50}, SettingError, "dict of settings"),
        ({"w": np.full((40, 30), np.nan)}, DataError, "NaN"),
        ({"w": graphs.user_neighbors(dataset(np.ones((3, 3))))}, SettingError, "shape"),
    ],
)
def test_a_bad_choice_is_refused(choices, error, message):
    with pytest.raises(error, match=message):
        GraphSet(DATA, choices).get(next(iter(choices)))


def test_a_preference_of_ones_own_reaches_the_graphs_made_from_it():
    own = {"tag_preference": graphs.tag_preference(DATA).dense()}
    with pytest.raises(SettingError, match="tag_relevance of your own"):
        GraphSet(DATA, own).get("tag_explainability")
    both = GraphSet(DATA, own | {"tag_relevance": graphs.tag_relevance(DATA).dense()})
    wanted = graphs.tag_explainability(DATA).dense()
    np.testing.assert_allclose(both.get("tag_explainability").dense(), wanted, atol=1e-5)
