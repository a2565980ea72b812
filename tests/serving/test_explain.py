"""Every count in an explanation, recomputed from the raw tables."""

import json
import math
import re

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from jaxemf import Dataset
from jaxemf.graphs import GraphSet
from jaxemf.serving.explain import Explainer

USERS, ITEMS, K, PEOPLE = 60, 60, 5, 12
CHOICES = {"user_neighbors": {"k": PEOPLE}, "item_neighbors": {"k": K}}


class World:
    """Six tastes, rated from 0 to 10, with a lone user, an unrated item and a tag on every item."""

    def __init__(self):
        rng = np.random.default_rng(1)
        suits = np.arange(USERS)[:, None] % 6 == np.arange(ITEMS) % 6
        stars = rng.integers(6 * suits, 11)
        grid = np.where(rng.random((USERS, ITEMS)) < 0.08 + 0.6 * suits, stars, np.nan)
        grid[0], grid[:, :2] = np.nan, np.nan
        grid[0, 1], grid[1, 2] = 9, 0
        self.users, self.items = [f"person{u:02}" for u in range(USERS)], range(100, 100 + ITEMS)
        self.table = pd.DataFrame(grid, self.users, self.items)
        self.tags = {i: {"all", f"t{i % 6}", f"t{rng.integers(12)}"} for i in self.items}
        self.cast = {i: {f"A{a}" for a in rng.integers(45, size=i % 4)} for i in self.items}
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
        self.explainer = Explainer(GraphSet(self.data, CHOICES))
        self.pairs = np.divmod(np.arange(USERS * ITEMS), ITEMS)
        self.found = self.explainer.explain(*self.pairs)
        self.near_users, self.near_items = nearest(self.table, PEOPLE), nearest(self.table.T, K)
        self.likes = self.table >= 7
        self.usual = self.likes.sum(axis=1) / self.table.count(axis=1)


def nearest(table, k):
    """For each row, its k nearest others and their cosines."""
    vectors = table.fillna(0).to_numpy()
    vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    cosines = pd.DataFrame(vectors @ vectors.T * (1 - np.eye(len(table))), table.index, table.index)
    return {name: row[row > 0].nlargest(k) for name, row in cosines.iterrows()}


def surprise(seen, expected):
    return seen * math.log(seen / expected) - seen + expected if seen > expected else 0


def mostly(liked, rated, usual):
    return liked > rated / 2 and liked / rated >= usual - 1e-9


@pytest.fixture(scope="module")
def world():
    return World()


def test_neighbors_speak_only_beyond_everyones_rate_and_their_counts_are_true(world):
    usual, everyone = world.likes.values.sum() / world.table.count().sum(), world.likes.mean()
    for why in world.found:
        near = world.near_users[why.user].index
        ratings = world.table[why.item][near].dropna()
        liked = (ratings >= 7).sum()
        speaks = liked >= 5 and mostly(liked, len(ratings), usual)
        speaks = speaks and surprise(liked, len(near) * everyone[why.item]) >= 0.25
        assert bool(why.neighbors) == speaks
        if crowd := why.neighbors:
            assert (crowd.people, crowd.rated, crowd.liked) == (len(near), len(ratings), liked)
            bars = {bar.rating: bar.count for bar in crowd.histogram if bar.count}
            assert bars == ratings.value_counts().to_dict()
            assert sum(bar.count for bar in crowd.histogram if bar.liked) == liked
            said = (
                f"{len(ratings)} of the {len(near)} people most like you rated this; {liked} gave"
            )
            assert f"{said} it 7/10 or more." in why.full_text
    assert sum(bool(why.neighbors) for why in world.found) > 100


def test_influence_speaks_beyond_the_usual_item_and_names_only_liked_ones(world):
    listed = pd.concat(world.near_items.values()).index.value_counts()
    base = (world.likes * listed / world.table.count().gt(0).sum()).sum(axis=1)
    histories = {user: row.dropna().to_dict() for user, row in world.table.iterrows()}
    for why in world.found:
        near, own = world.near_items[why.item], histories[why.user]
        ratings = {item: own[item] for item in near.index if item in own}
        liked = [(item, rating) for item, rating in ratings.items() if rating >= 7]
        speaks = mostly(len(liked), len(ratings), world.usual[why.user])
        assert bool(why.influence) == (speaks and surprise(len(liked), base[why.user]) >= 2.5)
        if why.influence:
            assert [(one.item, one.rating) for one in why.influence.items] == liked
            cosines = [one.similarity for one in why.influence.items]
            np.testing.assert_allclose(cosines, near[list(dict(liked))], atol=1e-6)
            named = re.findall(r"film (\d+) \((\d+)/10\)", why.full_text)
            assert [(int(i), int(r)) for i, r in named] == liked[:3]
            assert re.search(
                f"rated {len(ratings)} films? like this and liked {len(liked)}:", why.full_text
            )
            assert why.named == [item for item, _ in liked[:2]]
            assert why.text.startswith(f"Similar to film {liked[0][0]}")
    assert sum(bool(why.influence) for why in world.found) > 100


@pytest.mark.parametrize(("style", "least", "most"), [("tags", 2, 3), ("semantic", 1, 2)])
def test_a_label_speaks_if_the_user_likes_it_far_more_than_people_do(world, style, least, most):
    labels, likes = world.tags if style == "tags" else world.cast, world.likes.sum() + 1
    carriers = {
        name: [i for i in labels if name in labels[i]] for i in labels for name in labels[i]
    }
    rates = {name: likes[items].sum() / likes.sum() for name, items in carriers.items()}
    histories = {user: row.dropna().to_dict() for user, row in world.table.iterrows()}
    for why in world.found:
        true, own = {}, histories[why.user]
        for name in labels[why.item] - {"all"}:
            others = [own[i] for i in carriers[name] if i in own and i != why.item]
            liked = sum(rating >= 7 for rating in others)
            expected = sum(rating >= 7 for rating in own.values()) * rates[name]
            speaks = liked >= max(least, 2 * expected) and surprise(liked, expected) >= 2.5
            if speaks and mostly(liked, len(others), world.usual[why.user]):
                true[name] = len(others), liked
        given = getattr(why, style).labels if getattr(why, style) else []
        assert len(given) == min(len(true), most)
        for label in given:
            assert (label.rated, label.liked) == true[label.name]
            said = f'tagged "{label.name}"' if style == "tags" else f"stars {label.name}"
            assert f"{said}, like {label.liked} film" in why.full_text
    assert sum(getattr(why, style) is not None for why in world.found) > 5


def test_supported_means_that_a_style_speaks_and_is_rare_outside_ones_taste(world):
    for why in world.found:
        speaks = why.neighbors or why.influence or why.tags or why.semantic
        assert why.supported == bool(speaks) != why.text.startswith("No evidence")
        assert len(why.text) <= 160
    expected = np.reshape([why.supported for why in world.found], (USERS, ITEMS))
    np.testing.assert_array_equal(world.explainer.supported(np.arange(USERS)[::-1]), expected[::-1])
    suits = np.arange(USERS)[:, None] % 6 == np.arange(ITEMS) % 6
    assert expected[suits].mean() > 0.7
    assert expected[~suits].mean() < 0.1


def test_bulk_texts_are_the_same_in_any_order_and_compile_nothing(world, caplog):
    order = np.random.default_rng(0).integers(USERS * ITEMS, size=300)
    with jax.log_compiles():
        texts = world.explainer.summarize(*(rows[order] for rows in world.pairs)).texts
    assert texts == [str(world.found[at]) for at in order]
    assert not caplog.records


def test_no_form_names_another_user(world):
    for why in world.found[::7]:
        forms = json.dumps(why.to_dict(full=True), allow_nan=False) + why.to_html() + str(why)
        assert set(re.findall(r"person\d+", forms)) == {why.user}


def test_a_newcomer_with_a_users_history_gets_their_explanations(world):
    rows = np.array([5, 9])
    histories = sp.vstack([world.data.matrix[rows], sp.csr_array((1, ITEMS))], format="csr")
    newcomers = world.explainer.for_histories(histories, np.array([5, 9, -1]))
    found = newcomers.explain(*np.divmod(np.arange(3 * ITEMS), ITEMS))
    expected = world.explainer.summarize(rows.repeat(ITEMS), np.tile(np.arange(ITEMS), 2)).texts
    assert list(map(str, found)) == expected + ["No evidence in the data speaks for this."] * ITEMS
    assert {why.user for why in found} == {None}
    assert newcomers.supported(np.arange(3)).ravel().tolist() == [why.supported for why in found]


def test_attribution_sums_to_the_score_and_names_only_liked_items(world):
    rng, (users, items) = np.random.default_rng(0), (rows[::11] for rows in world.pairs)
    shares, baselines = world.data.matrix[users], rng.normal(size=len(users))
    shares.data = rng.normal(size=shares.nnz).astype(np.float32)
    found = world.explainer.explain(users, items, (shares, baselines))
    assert world.explainer.summarize(users, items, (shares, baselines)).texts == list(
        map(str, found)
    )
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
        assert why.full_text == f"Evidence: {bare.full_text} Attribution: {made.text}"
        assert why.supported == bare.supported
        if why.influence:  # of the similar items, it names those that added most
            added = row[[one.item for one in why.influence.items]]
            assert why.named[: (added > 0).sum()] == list(added[added > 0].nlargest(2).index)
        elif not why.supported:
            assert why.named == reasons[:2]
            assert why.text.startswith("Suggested mostly" if reasons else "No evidence")


def test_popular_items_are_labeled_and_counted(world):
    for why in map(world.explainer.popular, range(ITEMS)):
        ratings, crowd = world.table[why.item].dropna(), why.popularity
        liked = sum(ratings >= 7)
        assert not why.supported
        said = f"Popular, not personal: {liked} people liked this."
        assert why.text == (
            said if liked >= 5 else "Not personal: too few people liked this to say more."
        )
        counts = crowd and (crowd.people, crowd.rated, crowd.liked)
        assert counts == ((USERS, len(ratings), liked) if len(ratings) >= 5 else None)


def test_similar_items_say_what_they_share(world):
    for other, text in zip(world.items, world.explainer.similar(7, np.arange(ITEMS)), strict=True):
        liked = (world.likes[107] & world.likes[other]).sum()
        assert text.startswith(f"{liked} people liked both.") == (liked >= 5)
        if other != 107:
            assert set(re.findall('"(.+?)"', text)) == world.tags[107] & world.tags[other] - {"all"}
            assert set(re.findall(r"the actor (\w+)", text)) == world.cast[107] & world.cast[other]
