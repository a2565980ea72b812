"""What the objectives sample or prune on large data, against the exact result on small data."""

import numpy as np
import pytest

import jaxemf
from jaxemf import datasets, graphs, losses, split

TRAIN, TEST = split.per_user(datasets.generate())


def rmse(loss, **options):
    return jaxemf.evaluate(jaxemf.train(loss, TRAIN, rank=8, **options), TEST, metrics="rmse")[
        "rmse"
    ]


@pytest.mark.parametrize("build", [graphs.tfidf_similarity, graphs.extended_tag_similarity])
def test_a_shortlist_has_exact_values_and_nearly_the_strongest(build, monkeypatch):
    exact = build(TRAIN).dense() * (1 - np.eye(len(TRAIN.items)))
    monkeypatch.setattr("jaxemf.graphs.pruning.WHOLE", 10)
    monkeypatch.setattr("jaxemf.graphs.tag_content._PAIR_COST", 0)
    found = build(TRAIN).dense()
    np.testing.assert_allclose(found, exact * (found != 0), atol=1e-5)
    np.testing.assert_array_equal(found, found.T)
    assert np.count_nonzero(found) <= 20 * len(found)
    assert np.sort(found)[:, -10:].mean() > 0.8 * np.sort(exact)[:, -10:].mean()


@pytest.mark.slow
def test_a_sample_of_the_semantic_cells_starts_asemf_as_all_of_them_do(monkeypatch):
    whole, exact = graphs.semantic(TRAIN).dense(), rmse(losses.asemf, epochs=150)
    monkeypatch.setattr("jaxemf.solvers.prepare.MOST_CELLS", 100_000)
    cells = jaxemf.prepare(losses.asemf, TRAIN).cells["semantic"]
    values = whole[cells.users, cells.items]
    assert 0.1 < len(values) / np.count_nonzero(whole) < 0.3
    np.testing.assert_allclose(cells.ratings, values / values.max(), rtol=1e-6)
    assert values.mean() == pytest.approx(whole[whole > 0].mean(), rel=0.03)
    assert rmse(losses.asemf, epochs=150) == pytest.approx(exact, rel=0.01)


@pytest.mark.slow
def test_the_commonest_tags_keep_their_transitions():
    commonest = np.sort(np.argsort(-(TRAIN.tag_counts > 0).sum(0), kind="stable")[:20])
    expected = graphs.tag_transition(TRAIN, None).dense()[np.ix_(commonest, commonest)]
    np.testing.assert_array_equal(graphs.tag_transition(TRAIN, 20).dense(), expected)
    few = jaxemf.train(losses.tag_transfer, TRAIN, graphs={"tag_transition": {"max_tags": 20}})
    assert few.params.items.shape[1] == 20
