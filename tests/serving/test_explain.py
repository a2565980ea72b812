"""Every count in an explanation, recomputed from the raw tables."""

import json
import re

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from jaxemf import Dataset
from jaxemf.graphs import GraphSet
from jaxemf.serving.explain import Explainer

USERS, ITEMS, K, PEOPLE = 40, 30, 4, 10
CHOICES = {"user_neighbors": {"k": PEOPLE}, "item_neighbors": {"k": K}}


class World:
    """Ratings from 0 to 10 with a lone user, an unrated item and a tag on every item."""

    def __init__(self):
        rng = np.random.default_rng(1)
        grid = np.where(
            rng.random((USERS, ITEMS)) < 0.3, rng.integers(0, 11, (USERS, ITEMS)), np.nan
        )
        grid[0], grid[:, :2] = np.nan, np.nan
        grid[0, 1], grid[1, 2] = 9, 0
        self.users, self.items = [f"person{u:02}" for u in range(USERS)], range(100, 100 + ITEMS)
        self.table = pd.DataFrame(grid, self.users, self.items)
        self.tags = {i: {"all", *(f"t{t}" for t in rng.integers(8, size=3))} for i in self.items}
        self.cast = {i: {f"A{a}" for a in rng.integers(25, size=i % 4)} for i in self.items}
        self.data = Dataset.from_frames(
            self.table.stack().dropna().rename_axis(["user", "item"]).reset_index(name="rating"),
            pd.DataFrame(
                [(i, t) for i in self.items for t in self.tags[i]], columns=["item", "tag"]
            ),
            pd.DataFrame(
                [(i, a, "actor") for i in self.items for a in self.cast[i]],
                columns=["item", "feature", "kind"],
            ),
            liked=7,
            noun="film",
        )
        self.explainer = Explainer(self.data, GraphSet(self.data, CHOICES))
        self.pairs = np.divmod(np.arange(USERS * ITEMS), ITEMS)
        self.found = self.explainer.explain(*self.pairs)
        self.near_users, self.near_items = nearest(self.table, PEOPLE), nearest(self.table.T, K)


def nearest(table, k):
    """For each row, its k nearest others and their cosines."""
    vectors = table.fillna(0).to_numpy()
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    cosines = pd.DataFrame(vectors @ vectors.T * (1 - np.eye(len(table))), table.index, table.index)
    return {name: row[row > 0].nlargest(k) for name, row in cosines.iterrows()}


@pytest.fixture(scope="module")
def world():
    return World()


def test_neighbor_counts_are_true(world):
    for why in world.found:
        near = world.near_users[why.user].index
        ratings = world.table[why.item][near].dropna()
        if len(ratings) < 5:
            assert why.neighbors is None
            continue
        crowd, liked = why.neighbors, (ratings >= 7).sum()
        assert (crowd.people, crowd.rated, crowd.liked) == (len(near), len(ratings), liked)
        bars = {bar.rating: bar.count for bar in crowd.histogram if bar.count}
        assert bars == ratings.value_counts().to_dict()
        assert sum(bar.count for bar in crowd.histogram if bar.liked) == liked
        assert f"{len(ratings)} of the {len(near)} people most like you rated this" in why.text
        if 0 < liked < len(ratings):
            assert f"; {liked} gave it 7/10 or more." in why.text


def test_influence_names_the_nearest_liked_items_only(world):
    for why in world.found:
        near = world.near_items[why.item]
        ratings = world.table.loc[why.user][near.index].dropna()
        liked = ratings[ratings >= 7]
        named = re.findall(r"film (\d+) \((\d+)/10\)", why.text)
        assert [(int(i), int(r)) for i, r in named] == list(liked.items())[:3]
        if liked.empty:
            assert why.influence is None
            continue
        assert why.influence.rated == len(ratings)
        assert [(one.item, one.rating) for one in why.influence.items] == list(liked.items())
        cosines = [one.similarity for one in why.influence.items]
        np.testing.assert_allclose(cosines, near[liked.index], atol=1e-6)
        assert f"You rated {len(ratings)} similar film" in why.text
        assert (f" and liked {len(liked)}" in why.text) == (len(liked) < len(ratings))


@pytest.mark.parametrize(("style", "least", "most"), [("tags", 2, 3), ("semantic", 1, 2)])
def test_tags_and_features_are_borne_out_by_other_ratings(world, style, least, most):
    labels = world.tags if style == "tags" else world.cast
    histories = {user: row.dropna().to_dict() for user, row in world.table.iterrows()}
    for why in world.found:
        true = {}
        for name in labels[why.item]:
            others = [
                r for i, r in histories[why.user].items() if name in labels[i] and i != why.item
            ]
            liked = sum(rating >= 7 for rating in others)
            if liked >= least and liked > len(others) / 2:
                true[name] = len(others), liked
        given = getattr(why, style).labels if getattr(why, style) else []
        assert len(given) == min(len(true), most)
        for label in given:
            assert (label.rated, label.liked) == true[label.name]
            said = f"stars {label.name}, as do{'es' * (label.liked == 1)} {label.liked} film"
            assert (f'"{label.name}"' if style == "tags" else said) in why.text
    assert 30 < sum(getattr(why, style) is not None for why in world.found) < len(world.found) - 30


def test_supported_means_that_someone_liked_something(world):
    for why in world.found:
        speaks = (
            (why.neighbors and why.neighbors.liked) or why.influence or why.tags or why.semantic
        )
        assert why.supported == bool(speaks) != why.text.startswith("No evidence")
    expected = np.reshape([why.supported for why in world.found], (USERS, ITEMS))
    np.testing.assert_array_equal(world.explainer.supported(np.arange(USERS)[::-1]), expected[::-1])
    assert 0.2 < expected.mean() < 0.9


def test_bulk_texts_are_the_same_in_any_order_and_compile_nothing(world, monkeypatch, caplog):
    monkeypatch.setattr("jaxemf.serving.explain.explainer._BLOCK", 7)
    order = np.random.default_rng(0).integers(USERS * ITEMS, size=300)
    with jax.log_compiles():
        texts = world.explainer.texts(*(rows[order] for rows in world.pairs))
    assert texts == [str(world.found[at]) for at in order]
    assert not caplog.records
    assert world.explainer.texts([], []) == []


def test_no_form_names_another_user(world):
    for why in world.found[::7]:
        forms = json.dumps(why.to_dict(), allow_nan=False) + why.to_html() + str(why)
        assert set(re.findall(r"person\d+", forms)) == {why.user}


def test_a_newcomer_with_a_users_history_gets_their_explanations(world):
    rows = np.array([5, 9])
    histories = sp.vstack([world.data.matrix[rows], sp.csr_array((1, ITEMS))], format="csr")
    newcomers = world.explainer.for_histories(histories, np.array([5, 9, -1]))
    found = newcomers.explain(*np.divmod(np.arange(3 * ITEMS), ITEMS))
    expected = world.explainer.texts(rows.repeat(ITEMS), np.tile(np.arange(ITEMS), 2))
    assert list(map(str, found)) == expected + ["No evidence in the data speaks for this."] * ITEMS
    assert {why.user for why in found} == {None}
    assert newcomers.supported(np.arange(3)).ravel().tolist() == [why.supported for why in found]


def test_attribution_sums_to_the_score_and_names_only_liked_items(world):
    rng, (users, items) = np.random.default_rng(0), (rows[::11] for rows in world.pairs)
    shares, baselines = world.data.matrix[users], rng.normal(size=len(users))
    shares.data = rng.normal(size=shares.nnz).astype(np.float32)
    found = world.explainer.explain(users, items, (shares, baselines))
    assert world.explainer.texts(users, items, (shares, baselines)) == list(map(str, found))
    for why, bare, row, base in zip(
        found, world.found[::11], shares.toarray(), baselines, strict=True
    ):
        made, row, own = why.attribution, pd.Series(row, world.items), world.table.loc[why.user]
        assert made.baseline == base
        assert made.score == pytest.approx(base + row.sum(), abs=1e-5)
        assert {one.item: one.share for one in made.shares} == row[own.notna()].to_dict()
        reasons = list(row[(own >= 7) & (row > 0)].nlargest(3).index)
        assert [one.item for one in made.reasons] == reasons
        assert list(map(int, re.findall(r"film (\d+)", made.text))) == reasons
        assert why.text == f"Evidence: {bare.text} Attribution: {made.text}"
        assert why.supported == bare.supported


def test_popular_items_are_labeled_and_counted(world):
    for why in world.explainer.popular(np.arange(ITEMS)):
        ratings, crowd = world.table[why.item].dropna(), why.popularity
        if len(ratings) < 5:
            assert (crowd, re.search(r"\d", why.text)) == (None, None)
            continue
        assert (crowd.people, crowd.rated, crowd.liked) == (USERS, len(ratings), sum(ratings >= 7))
        assert not why.supported
        assert f"ot personal: {len(ratings)} p" in why.text
        assert why.text.startswith("Popular") == ("POPULAR" in why.to_html()) == (crowd.liked > 0)


def test_similar_items_say_what_they_share(world):
    for other, text in zip(world.items, world.explainer.similar(7, np.arange(ITEMS)), strict=True):
        both = pd.concat([world.table[107], world.table[other]], axis=1).dropna()
        liked = (both >= 7).all(axis=1).sum()
        assert bool(re.match(rf"{len(both)} p\w+ rated both", text)) == (len(both) >= 5)
        assert ("liked both" in text) == (liked > 0 and len(both) >= 5)
        if liked and len(both) >= 5:
            assert f", and {liked} liked both" in text
        if other != 107:
            tags, common = set(re.findall('"(.+?)"', text)), world.tags[107] & world.tags[other]
            assert tags <= common
            assert len(tags) == min(3, len(common))
            assert set(re.findall(r"the actor (\w+)", text)) == world.cast[107] & world.cast[other]
