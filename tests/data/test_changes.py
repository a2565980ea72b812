"""Further rows give the data set that all the rows would have; and people can leave."""

import pandas as pd
import pytest

from jaxemf import Dataset, datasets
from jaxemf.errors import DataError, UnknownIdError
from tests.data.test_events import LOG

WHOLE = datasets.generate(users=30, items=25, ratings=300)
TABLES = "to_frame", "tags_frame", "features_frame", "titles_frame"


def assert_same(found, expected):
    assert (found.users.tolist(), found.items.tolist()) == (
        expected.users.tolist(),
        expected.items.tolist(),
    )
    for name in (*TABLES, "events_frame"):
        left, right = (getattr(data, name)() for data in (found, expected))
        assert sorted(map(str, left.values.tolist())) == sorted(map(str, right.values.tolist()))


@pytest.mark.parametrize("timed", [True, False])
def test_a_log_in_two_parts_is_the_whole_log_with_its_returns(timed):
    log = LOG.sort_values("InvoiceDate") if timed else LOG.drop(columns="InvoiceDate")
    log = pd.concat([log[:40].query("Quantity > 0"), log[40:]])
    cut = len(log) - len(LOG) + 40
    assert_same(Dataset.from_frames(log[:cut]).extended(log[cut:]), Dataset.from_frames(log))


def test_rows_that_come_again_count_once():
    data = Dataset.from_frames(LOG)
    again = data.extended(LOG[-500:])
    assert_same(again, data)
    assert again.dropped["rows that were there already"] > 300


def test_side_tables_join_with_their_new_items_and_may_come_again():
    tables = [getattr(WHOLE, name)() for name in TABLES]
    data = Dataset.from_frames(*(table.query("item > 10") for table in tables))
    new = [table.query("item <= 12") for table in tables]
    assert_same(data.extended(*new), WHOLE)
    assert_same(data.extended(WHOLE), WHOLE)
    assert data.extended(items={"item": [99], "title": ["New"]}).titles[-1] == "New"


def test_a_new_rating_feature_or_title_replaces_the_old_one():
    row = WHOLE.to_frame()[:1].assign(rating=1.5, timestamp=2e9)
    features = {"item": [3], "feature": ["Noir"], "kind": ["genre"]}
    data = WHOLE.extended(row, features=features, items={"item": [3], "title": ["Renamed"]})
    assert len(data) == len(WHOLE)
    assert data.to_frame().merge(row[["user", "item"]])["rating"].tolist() == [1.5]
    own, before = (each.features_frame().query("item == 3") for each in (data, WHOLE))
    assert own.query("kind == 'genre'")["feature"].tolist() == ["Noir"]
    assert len(own) == len(before.query("kind != 'genre'")) + 1 > 1
    assert data.titles[2:4].tolist() == ["Renamed", WHOLE.titles[3]]


@pytest.mark.parametrize(
    ("rows", "error", "message"),
    [
        ({"user": [1], "item": [2], "rating": [4]}, DataError, "Add a timestamp"),
        ({"user": [1], "item": [2], "timestamp": [9]}, DataError, "Add a rating"),
        ({"user": [1], "item": [2], "rating": [40], "timestamp": [9]}, DataError, "outside"),
        ({"user": ["x"], "item": [2], "rating": [4], "timestamp": [9]}, UnknownIdError, "type"),
    ],
)
def test_rows_that_do_not_suit_are_refused(rows, error, message):
    with pytest.raises(error, match=message):
        WHOLE.extended(rows)


def test_without_users_is_the_data_that_they_never_were_in():
    tables = [getattr(WHOLE, name)() for name in TABLES]
    left = [table.query("user not in (2, 7)") if "user" in table else table for table in tables]
    assert_same(WHOLE.without_users([2, 7, 999], "skip"), Dataset.from_frames(*left))
    with pytest.raises(UnknownIdError, match="unknown='skip'"):
        WHOLE.without_users([2, 999])
    with pytest.raises(DataError, match="no rows"):
        WHOLE.without_users(WHOLE.users)
