import dataclasses

import numpy as np
import pandas as pd
import pytest

from jaxemf import Dataset, datasets, split
from jaxemf.errors import DataError, SettingError
from tests.data.common import pairs

SPLITS = {
    "random": split.random,
    "per_user": split.per_user,
    "latest": split.latest,
    "by_time": split.by_time,
    "k_fold": lambda data: split.k_fold(data)[2],
    "cold_items": split.cold_items,
    "pool": lambda data: split.pool(data, 1),
}


@pytest.fixture(scope="module")
def data():
    return datasets.generate(80, 60, 1500)


def tagged_pairs(data):
    return set(data.tags_frame()[["user", "item"]].itertuples(index=False, name=None))


@pytest.mark.parametrize("name", SPLITS)
def test_parts_share_a_vocabulary_and_leak_nothing(data, name):
    train, test = SPLITS[name](data)
    assert pairs(train) | pairs(test) == pairs(data)
    assert len(train) + len(test) == len(data)
    assert train.users is test.users is data.users
    assert train.items is test.items is data.items
    assert tagged_pairs(data) & pairs(test)
    assert tagged_pairs(train) == tagged_pairs(data) - pairs(test)

    ratings = np.where(np.isin(data.timestamps, test.timestamps), 99, data.ratings)
    changed = dataclasses.replace(data, ratings=ratings, declared_scale=None)
    assert (changed.scale, SPLITS[name](changed)[0].scale) == ((0, 100), (1, 5))
    assert SPLITS[name](changed)[0].liked == 4


@pytest.mark.parametrize("name", SPLITS)
def test_row_order_does_not_change_a_split(data, name):
    shuffled = data.take(np.random.default_rng(0).permutation(len(data)))
    assert pairs(SPLITS[name](shuffled)[1]) == pairs(SPLITS[name](data)[1])


@pytest.mark.parametrize("function", [split.random, split.per_user, split.cold_items])
def test_seeds_differ(data, function):
    assert pairs(function(data, seed=1)[1]) != pairs(function(data, seed=2)[1])


def test_take_keeps_tags_that_are_on_no_rating_unless_their_user_is_gone():
    tags = {"item": [7, 8, 8], "tag": list("abc"), "user": [1, 1, None]}
    data = Dataset.from_frames([(1, 7, 4), (2, 7, 3), (1, 9, 5)], tags)
    part = data.take(np.array([False, True, True]))
    assert part.tags_frame()["tag"].tolist() == ["b", "c"]
    assert data.take([1]).tags_frame()["tag"].tolist() == ["c"]
    with pytest.raises(DataError, match="split afterward"):
        part.with_side(tags)


def test_shares(data):
    assert len(split.random(data, 0.2)[1]) == 300
    test = split.per_user(data, 0.2)[1]
    assert len(test) == 300
    assert np.abs(test.user_counts - 0.2 * data.user_counts).max() < 1
    assert split.per_user(data, 0.99)[0].user_counts.min() == 1


def test_latest(data):
    newest = data.to_frame().sort_values("timestamp").groupby("user").tail(2)
    assert sorted(split.latest(data, 2)[1].timestamps) == sorted(newest["timestamp"])
    counts = split.latest(data, test_fraction=0.25)[1].user_counts
    np.testing.assert_array_equal(counts, np.ceil(data.user_counts / 4))


def test_by_time(data):
    train, test = split.by_time(data, 0.2)
    assert len(test) == 300
    assert train.timestamps.max() < test.timestamps.min()
    train, test = split.by_time(data, at="2020-01-01")
    assert train.timestamps.max() < 1_577_836_800 <= test.timestamps.min()


def test_k_fold(data):
    tests = [test for _, test in split.k_fold(data, 4)]
    assert [len(test) for test in tests] == [375] * 4
    assert set().union(*map(pairs, tests)) == pairs(data)
    assert np.ptp([test.user_counts for test in tests], axis=0).max() == 1


def test_cold_items(data):
    train, test = split.cold_items(data, 0.2)
    assert (test.item_counts > 0).sum() == (train.item_counts == 0).sum() == 12
    assert {item for _, item in pairs(split.cold_items(data, items=[3, 9])[1])} == {3, 9}


def test_pool(data):
    (small, test), (large, same) = (split.pool(data, fraction) for fraction in (0.2, 0.8))
    assert (len(small), len(large), len(test)) == (150, 600, 750)
    assert pairs(small) < pairs(large)
    assert pairs(test) == pairs(same)
    other, same = split.pool(data, 0.2, draw=1)
    assert pairs(test) == pairs(same)
    assert pairs(other) != pairs(small)
    assert not pairs(other) & pairs(test)


def test_filter_counts_equals_the_same_filter_on_frames(data):
    ratings, tags = data.to_frame(), data.tags_frame()

    def enough(counts, least):
        return set(counts.index[counts >= least])

    users = enough(ratings.groupby("user").size(), 12) & enough(
        tags.groupby("user").tag.nunique(), 3
    )
    items = enough(ratings.groupby("item").size(), 15) & enough(
        tags.groupby("item").tag.nunique(), 2
    )
    words = enough(tags.groupby("tag").user.nunique(), 5) & enough(
        tags.groupby("tag").item.nunique(), 3
    )
    kept = split.filter_counts(
        data, user_ratings=12, user_tags=3, item_ratings=15, item_tags=2, tag_users=5, tag_items=3
    )
    assert (kept.users.tolist(), kept.items.tolist()) == (sorted(users), sorted(items))
    allowed = {"user": users, "item": items, "tag": words}
    for name in ("to_frame", "tags_frame", "features_frame", "titles_frame"):
        frame = getattr(data, name)()
        keep = np.all([frame[key].isin(allowed[key]) for key in allowed if key in frame], axis=0)
        pd.testing.assert_frame_equal(getattr(kept, name)(), frame[keep].reset_index(drop=True))
    assert kept.dropped == {"ratings filtered out": len(data) - len(kept)}


def test_repeated_filter_gives_the_core(data):
    once = split.filter_counts(data, user_ratings=10, item_ratings=16)
    core = split.filter_counts(data, user_ratings=10, item_ratings=16, repeat=True)
    assert len(core) < len(once)
    assert core.user_counts.min() >= 10
    assert core.item_counts.min() >= 16


def test_refusals(data):
    with pytest.raises(SettingError, match="between 0 and 1"):
        split.random(data, 20)
    with pytest.raises(SettingError, match="must be a date"):
        split.by_time(data, at="soon")
    with pytest.raises(DataError, match="none to test"):
        split.per_user(Dataset.from_frames([(1, 7, 4), (2, 7, 3)]))
    with pytest.raises(DataError, match="no times"):
        split.latest(dataclasses.replace(data, timestamps=None))
    with pytest.raises(DataError, match="Lower the counts"):
        split.filter_counts(data, user_ratings=1000)
