"""Every graph equals its slow reference, however it is asked."""

import functools

import numpy as np
import pytest

from jaxemf import graphs, runtime
from jaxemf.linalg import product
from tests.graphs.worlds import VALUES, dataset, world
from tests.reference import graphs as slow

WEIGHTS = np.array([0.5] * 6 + [2] * 3)

# The builder, its settings, and the reference as a function of the world and those settings.
CASES = [
    ("user_neighbors", {"k": 10, "theta": 0.3}, lambda w, **s: slow.user_neighbors(w.ratings, **s)),
    ("user_neighbors", {}, lambda w: slow.user_neighbors(w.ratings)),
    ("item_neighbors", {"k": 10, "theta": 0.3}, lambda w, **s: slow.item_neighbors(w.ratings, **s)),
    ("tag_share", {}, lambda w: slow.tag_share(w.counts)),
    ("tag_preference", {}, lambda w: slow.tag_preference(w.ratings, w.counts)),
    (
        "tag_preference",
        {"smoothing": 0},
        lambda w, **s: slow.tag_preference(w.ratings, w.counts, **s),
    ),
    ("tag_relevance", {}, lambda w: slow.tag_relevance(w.ratings, w.counts)),
    (
        "tag_relevance",
        {"preference": {"smoothing": 0}},
        lambda w, **_: slow.tag_relevance(w.ratings, w.counts, 0),
    ),
    ("tag_explainability", {}, lambda w: slow.tag_explainability(w.ratings, w.counts)),
    (
        "tag_explainability",
        {"theta": 0.2},
        lambda w, **s: slow.tag_explainability(w.ratings, w.counts, **s),
    ),
    (
        "user_tag_similarity",
        {"top_k": 10, "common_tags": 12},
        lambda w, **s: slow.user_tag_similarity(w.ratings, w.counts, w.data.liked, w.taggings, **s),
    ),
    (
        "user_tag_similarity",
        {"top_k": None, "center": False},
        lambda w, **s: slow.user_tag_similarity(w.ratings, w.counts, w.data.liked, w.taggings, **s),
    ),
    (
        "item_tag_similarity",
        {"top_k": 10},
        lambda w, **s: slow.item_tag_similarity(w.ratings, w.counts, **s),
    ),
    (
        "item_tag_similarity",
        {"top_k": None, "common_tags": 4},
        lambda w, **s: slow.item_tag_similarity(w.ratings, w.counts, **s),
    ),
    ("semantic", {"theta": 2}, lambda w, **s: slow.semantic(w.ratings, w.features, **s)),
    ("semantic", {"kinds": "director"}, lambda w, **_: slow.semantic(w.ratings, w.features[:, 6:])),
    (
        "semantic",
        {"kinds": {"actor": 0.5, "director": 2}},
        lambda w, **_: slow.semantic(w.ratings, w.features, WEIGHTS),
    ),
    ("item_features", {"kinds": ["actor"]}, lambda w, **_: w.features[:, :6]),
    ("tag_cooccurrence", {}, lambda w: slow.tag_cooccurrence(w.counts)),
    ("tag_transition", {}, lambda w: slow.tag_transition(w.counts)),
    ("extended_tag_similarity", {}, lambda w: slow.extended_tag_similarity(w.counts)),
    (
        "extended_tag_similarity",
        {"top_k": 10},
        lambda w, **s: slow.extended_tag_similarity(w.counts, **s),
    ),
    ("tfidf_similarity", {}, lambda w: slow.tfidf_similarity(w.counts)),
    ("tfidf_similarity", {"top_k": 10}, lambda w, **s: slow.tfidf_similarity(w.counts, **s)),
]
WORLDS = [("stars", False, 0), ("signed", True, 1), ("counts", False, 2)]


@functools.cache
def expected(case, which):
    _, settings, reference = CASES[case]
    return reference(world(*which), **settings)


def assert_same(actual, wanted):
    np.testing.assert_allclose(actual, wanted, atol=2e-5 * max(np.abs(wanted).max(), 1))


def test_every_builder_has_a_case():
    assert {name for name, *_ in CASES} == set(graphs.BUILDERS)


@pytest.mark.parametrize("which", WORLDS, ids=[kind for kind, *_ in WORLDS])
@pytest.mark.parametrize("case", range(len(CASES)), ids=[name for name, *_ in CASES])
def test_equals_the_reference(case, which, path):
    (name, settings, _), data, wanted = CASES[case], world(*which).data, expected(case, which)
    graph = graphs.BUILDERS[name](data, **settings)
    assert np.count_nonzero(wanted) > 3

    assert graph.shape == wanted.shape
    assert graph.dense().dtype == np.float32
    assert_same(graph.dense(), wanted)
    assert_same(graph.rows([7, 2, 7]), wanted[[7, 2, 7]])
    assert graph.rows([]).shape == (0, wanted.shape[1])
    cells = graph.sparse()
    assert cells.data.all()
    assert_same(cells.toarray(), wanted)
    pairs = np.random.default_rng(0).permutation(np.argwhere(np.ones(wanted.shape))).T
    assert_same(graph.at(*pairs), wanted[*pairs])

    if graph.axes[0] == "users":
        for own in (np.arange(40)[::-1], np.array([11])):
            assert_same(graph.for_users(data.matrix[own], exclude=own).dense(), wanted[own])


def test_as_printed(path):
    w = world("stars", taggers=True)
    printed = graphs.GraphSet(w.data, graphs.AS_PRINTED)
    relevance = slow.tag_relevance(w.ratings, w.counts, taggings=w.taggings)
    scores = slow.tag_explainability(w.ratings, w.counts, center=False, taggings=w.taggings)
    assert np.count_nonzero(relevance) > 20
    assert_same(printed.get("tag_relevance").dense(), relevance)
    assert_same(printed.get("tag_explainability").dense(), scores)
    assert_same(printed.get("tag_explainability").at(*np.indices(scores.shape)), scores)


@pytest.mark.parametrize("kind", VALUES)
def test_neighbors_come_nearest_first_with_ties_to_the_lower_row(kind, path):
    w = world(kind)
    graph = graphs.user_neighbors(w.data, k=10)
    lists, cosines = slow.nearest(w.ratings, 10), slow.cosines(np.nan_to_num(w.ratings))
    assert (graph.k, graph.neighbors.dtype) == (10, np.int32)
    wanted = np.array([row + [-1] * (10 - len(row)) for row in lists])
    assert_same(graph.similarities, np.take_along_axis(cosines, wanted, 1) * (wanted >= 0))
    if kind != "counts":  # whose cosines can differ by less than float32 tells apart
        np.testing.assert_array_equal(graph.neighbors, wanted)


def test_proportional_play_counts_tie(path):
    plays = np.full((40, 2), np.nan)
    plays[:, 0] = np.random.default_rng(0).integers(1, 350_000, 40)
    graph = graphs.user_neighbors(dataset(plays, feedback="counts"), k=10)
    assert (graph.neighbors[10:] == np.arange(10)).all()


def test_search_across_panels_and_tiles(monkeypatch):
    random = np.random.default_rng(0)
    data = dataset(np.where(random.random((700, 12)) < 0.4, 1.0, np.nan))  # full of ties
    stars = np.where(random.random((700, 30)) < 0.4, random.normal(size=(700, 30)), np.nan)
    tagged = dataset(stars, world().counts)
    monkeypatch.setattr(runtime, "CPU", runtime.CPU._replace(panel_bytes=12 * 128))
    monkeypatch.setattr("jaxemf.linalg.tiled.LITTLE", 0)
    found = []
    for step in (0, 1e9):  # by SciPy, then in tiles
        monkeypatch.setattr(product, "SPARSE_STEP", step)
        links = graphs.user_tag_similarity(tagged, common_tags=5, top_k=5).dense()
        found.append((graphs.user_neighbors(data, k=5).neighbors, links))
    np.testing.assert_array_equal(found[0][0], found[1][0])
    assert_same(found[0][1], found[1][1])
    assert (links < 0).any()


def test_worked_example_of_the_extended_similarity():
    counts = np.array([[1.0, 1, 0], [0, 1, 1], [0, 0, 1]])
    graph = graphs.extended_tag_similarity(dataset(np.ones((2, 3)), counts))
    values = graph.at([0, 0, 1], [1, 2, 2])
    np.testing.assert_allclose(values, [0.765962, 0.467099, 0.948683], atol=1e-6)


@pytest.mark.parametrize("k", [3, 10, 50, 100])
def test_a_share_is_not_above_itself(k):
    shares = np.arange(k + 1, dtype=np.float32) / np.float32(k)
    thetas = np.arange(k + 1) / k
    wanted = np.tri(k + 1, k=-1, dtype=bool)
    np.testing.assert_array_equal(graphs.above(shares[:, None], thetas), wanted)
    np.testing.assert_array_equal(graphs.above(shares.astype(float)[:, None], thetas), wanted)


def test_ratings_that_cancel_link_nobody():
    """With one tag on every item, each centered preference is 0 but for rounding."""
    data = dataset(world().ratings, np.ones((30, 1)))
    assert graphs.user_tag_similarity(data, common_tags=1).sparse().nnz == 0


def test_a_new_user_is_measured_against_the_training_users():
    w = world()
    others = dataset(w.ratings[:-1], w.counts, w.features)
    for name, settings in [("user_neighbors", {"k": 10}), ("user_tag_similarity", {"top_k": 3})]:
        served = graphs.BUILDERS[name](others, **settings).for_users(w.data.matrix[[39]])
        together = graphs.BUILDERS[name](w.data, **settings).rows([39])
        assert_same(served.dense(), together[:, : served.shape[1]])
