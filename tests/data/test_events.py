"""Logs: zeros, repeats, returns and types of event, and the splits of them."""

import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import Dataset, baselines, split
from jaxemf.errors import DataError

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "InvoiceNo": np.arange(3000),
        "StockCode": (items := RNG.integers(100, 160, 3000)),
        "Description": [f"Product {item}" for item in items],
        "Quantity": RNG.choice([-6, -1, 0, 1, 2, 6, 48], 3000),
        "InvoiceDate": pd.Timestamp("2024-01-01")
        + pd.to_timedelta(RNG.integers(0, 300, 3000), "D"),
        "CustomerID": np.where(RNG.random(3000) < 0.2, np.nan, RNG.integers(1, 40, 3000)),
    }
)


def by_hand(rows):
    totals = rows.groupby(["CustomerID", "StockCode"])["Quantity"].sum()
    return totals[totals > 0].to_dict()


def counts(data):
    return data.to_frame().set_index(["user", "item"])["count"].to_dict()


@pytest.fixture(scope="module")
def shop():
    return Dataset.from_frames(LOG)


def test_a_log_is_netted_and_every_row_is_accounted_for(shop):
    assert counts(shop) == by_hand(LOG)
    assert len(shop) + sum(shop.dropped.values()) == len(LOG)
    known = LOG.dropna()
    assert shop.dropped["rows with no user"] == len(LOG) - len(known)
    assert shop.dropped["returns netted"] == (known["Quantity"] < 0).sum()
    assert shop.titles.tolist() == [f"Product {item}" for item in shop.items]
    for words in ("counts", "liked: any", "user = 'CustomerID'", "unused = 'InvoiceNo'"):
        assert words in str(shop)


def test_a_split_by_time_cuts_first_and_merges_afterwards(shop, tmp_path):
    baselines.popular(shop).save(tmp_path / "model")
    early = LOG["InvoiceDate"] < "2024-07-01"
    copies = jaxemf.load(tmp_path / "model").data, Dataset.from_frames(shop.events_frame())
    for data in (shop, split.filter_counts(shop), *copies):
        train, test = split.by_time(data, at="2024-07-01")
        assert (counts(train), counts(test)) == (by_hand(LOG[early]), by_hand(LOG[~early]))
    spring = LOG["InvoiceDate"] < "2024-04-01"
    assert counts(split.by_time(train, at="2024-04-01")[0]) == by_hand(LOG[spring])


def test_the_real_shop_splits_as_by_hand(real_data):
    path = real_data / "online-retail" / "online-retail.csv.gz"
    rows, data = pd.read_csv(path), Dataset.from_files(path)
    early = rows["InvoiceDate"] < "2011-09-01"
    train, test = split.by_time(data, at="2011-09-01")
    assert (counts(train), counts(test)) == (by_hand(rows[early]), by_hand(rows[~early]))
    assert data.titles[data.items.get_loc("71053")] == "WHITE METAL LANTERN"


def test_the_latest_event_may_be_a_repeat():
    rows = [("milk", 1, 2), ("tea", 2, 1), ("milk", 3, 1), ("milk", 3, 4), ("tea", 4, -1)]
    data = Dataset.from_frames(pd.DataFrame(rows, columns=["item", "time", "qty"]).assign(user=1))
    train, test = split.latest(data)
    assert (counts(train), counts(test)) == ({(1, "milk"): 2, (1, "tea"): 1}, {(1, "milk"): 5})


def test_a_random_split_keeps_the_events_of_a_pair_together(shop):
    train, test = map(counts, split.random(shop, 0.3))
    assert (train | test, train.keys() & test.keys()) == (counts(shop), set())


def test_an_earlier_rating_trains_though_a_later_one_replaced_it():
    frame = pd.DataFrame({"user": 1, "item": [7, 7, 8], "rating": [2, 5, 3], "time": [1, 9, 8]})
    train, test = split.by_time(Dataset.from_frames(frame, duplicates="mean"), at=5)
    assert (train.ratings.tolist(), test.ratings.tolist()) == ([2], [5, 3])


def test_a_later_repeat_is_no_leak_but_an_earlier_one_is(shop):
    train, test = split.by_time(shop, at="2024-07-01")
    model, again = baselines.popular(train), counts(train).keys() & counts(test).keys()
    firsts = test.take([pair not in again for pair in counts(test)])
    expected = {**jaxemf.evaluate(model, firsts), "repeats_skipped": len(again)}
    assert jaxemf.evaluate(model, test) == expected
    assert jaxemf.evaluate(model, LOG[LOG["InvoiceDate"] >= "2024-07-01"]) == expected
    for leak in (train, shop, test.to_frame().drop(columns="timestamp")):
        with pytest.raises(DataError, match="leak"):
            jaxemf.evaluate(model, leak)


def test_a_count_of_0_is_no_choice():
    rows = [(user, item, int(item == "mug")) for user in "abc" for item in ("mug", "spam")]
    rows += [("d", "mug", 1), ("d", "jar", 1), ("e", "mug", 1)]
    data = Dataset.from_frames(pd.DataFrame(rows, columns=["user", "item", "clicks"]))
    model = jaxemf.fit(data)
    assert model.recommend("e")["item"].tolist() == ["jar"]
    assert model.recommend_for({"mug": 1, "jar": 0})["item"].tolist() == ["jar"]
    with pytest.raises(DataError, match="no rows"):
        jaxemf.evaluate(model, pd.DataFrame({"user": ["e"], "item": "jar", "clicks": 0}))


@pytest.mark.parametrize("name", ["event", "what"])
def test_types_of_event_are_weighted(name):
    types = ["view", "Cart", "buy", "cart", "remove", "hover"]
    frame = pd.DataFrame({"user": 1, "item": list("aaabbc"), name: types})
    weights = {"view": 1, "cart": 3, "buy": 10, "remove": -3, "hover": 0}
    assert counts(Dataset.from_frames(frame, event_weights=weights)) == {(1, "a"): 14}
    with pytest.raises(DataError, match=r"row 5: the event is 'hover', which has no weight"):
        Dataset.from_frames(frame, event_weights=dict(list(weights.items())[:-1]))
    with pytest.raises(DataError, match="event_weights=" if name == "event" else "'rating': None"):
        Dataset.from_frames(frame)


def test_the_titles_of_reviews_and_the_names_of_people_are_not_the_items():
    for name in ("title", "name"):
        frame = pd.DataFrame({"user": [1, 2, 3], "item": 7, "rating": 4, name: list("abc")})
        assert Dataset.from_frames(frame).titles is None
