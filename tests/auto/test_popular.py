"""Trying a blend's popular items first must change no list."""

import dataclasses
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from jaxemf.auto import blended
from jaxemf.auto.blended import Blended, Mix
from jaxemf.linalg.route import Route
from jaxemf.serving import top

USERS, ITEMS = np.arange(300), 640


def made_up(popularity):
    """Every kind of route, with gains and weights of both signs."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    def links(*shape, density):
        options = {"format": "csr", "dtype": "f", "rng": random}
        return sp.random_array(
            shape, density=density, data_sampler=lambda size: normal(size), **options
        )

    routes = {
        "low rank": Route(normal(ITEMS, 4) / 8, normal(4, ITEMS) / 8),
        "direct": Route(links(ITEMS, ITEMS, density=0.02) * 3),
        "labels": Route(links(ITEMS, 30, density=0.1) / 4, links(30, ITEMS, density=0.1) / 4),
        "table": Route(normal(ITEMS, ITEMS) / 20),
    }
    gains = {name: normal(2, 4 if route.is_low_rank else 1) for name, route in routes.items()}
    baseline = popularity * random.permutation(1 / np.arange(5, ITEMS + 5, dtype="f") ** 0.5)
    mixes = {
        name: Mix(gains, np.exp(normal(ITEMS) / 4), each)
        for name, each in (("next", baseline), ("any", baseline[::-1]))
    }
    histories = links(len(USERS), ITEMS, density=0.005)
    known = np.ones(len(USERS), bool), np.ones(ITEMS, bool)
    return Blended(routes, mixes, histories, normal(2, histories.nnz) / 2, None, *known)


@pytest.fixture(autouse=True)
def _small_heads(monkeypatch):
    monkeypatch.setattr(blended, "_HEADS", (10, 40))


@pytest.mark.parametrize("popularity", [0, 10, 40, 200])
def test_no_other_item_passes_the_bound(popularity):
    scorer = made_up(popularity)
    scores, heads = scorer.rows(USERS), list(scorer.heads())
    assert len(heads) == 2
    for head in heads:
        np.testing.assert_allclose(head.scorer.rows(USERS), scores[:, head.items], atol=1e-4)
        assert (scores[:, head.places < 0].max(1) <= head.bound(USERS)).all()


@pytest.mark.parametrize(("popularity", "sure"), [(0, (0, 0)), (20, (0.1, 0.9)), (200, (0.9, 1))])
def test_lists_are_those_of_the_whole_catalog(popularity, sure):
    scorer = made_up(popularity)
    candidates = top.Candidates(scorer.histories, np.arange(ITEMS) % 7 > 0)
    for each in scorer, scorer.for_horizon("any", False), pickle.loads(pickle.dumps(scorer)):
        scores = candidates.hide(USERS, each.rows(USERS), -np.inf)
        items, found = top.top(each, USERS, 4, candidates)
        np.testing.assert_array_equal(items, np.argsort(-scores, kind="stable")[:, :4])
        assert sure[0] <= (found[:, -1] > list(each.heads())[-1].bound(USERS)).mean() <= sure[1]
        for user in USERS[:20, None]:
            np.testing.assert_array_equal(top.top(each, user, 4, candidates)[0], items[user])


def test_other_routes_do_not_inherit_the_bound():
    scorer = made_up(200)
    before = next(scorer.heads()).bound(USERS)
    routes = scorer.routes | {"table": Route(scorer.routes["table"].first * 9)}
    after = next(dataclasses.replace(scorer, routes=routes).heads()).bound(USERS)
    assert (after > before).any()
