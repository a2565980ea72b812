import datetime
import re
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxemf import Dataset
from jaxemf.data.ids import parse_ids, rows_of
from jaxemf.errors import DataError, UnknownIdError
from tests.data.common import TABLES, contents, write

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)
WORDS = st.text(st.sampled_from("0123456789-+.eENAulé ,;|:'\""), min_size=1, max_size=21)
TEXTS = WORDS.filter(lambda text: text == text.strip()) | st.integers(-(2**64), 2**64).map(str)


@seeded
@given(st.lists(TEXTS, min_size=1, max_size=12, unique=True))
@example(["0.0"])
@example(["-7,0", "12,0"])
@example(["1.0", "1,0"])
@example(["07.0", "-0.0"])
@example(["7.0", "7.5"])
def test_ids_in_a_file_are_written_back_as_they_came_unless_saved_from_floats(texts):
    floats = any(
        all(re.fullmatch(rf"(0|-?[1-9]\d{{0,14}}){point}0", text) for text in texts)
        for point in (r"\.", ",")
    )
    expected = [text[:-2] for text in texts] if floats else texts
    frame = pd.DataFrame({"user": 1, "item": texts, "rating": 3})
    with tempfile.TemporaryDirectory() as folder:
        data = Dataset.from_files(write(Path(folder), frame.to_csv(index=False)))
    assert [str(item) for item in data.to_frame()["item"]] == expected
    assert rows_of(data.items, parse_ids(data.items, texts), "item").tolist() == [*data.item_rows]


@seeded
@given(
    st.one_of(
        st.lists(ids, min_size=1, max_size=12, unique=True)
        for ids in (
            st.integers(),
            WORDS,
            st.uuids(),
            st.dates(),
            st.tuples(st.integers(), WORDS),
            st.integers() | WORDS.map("x{}".format),
        )
    )
)
def test_ids_of_any_type_round_trip(ids):
    column = pd.Series(ids, dtype=object)
    data = Dataset.from_frames(pd.DataFrame({"user": column, "item": 1, "rating": 3}))
    assert data.users[data.user_rows].tolist() == ids
    assert rows_of(data.users, ids, "user").tolist() == data.user_rows.tolist()
    assert rows_of(data.users, ids[0], "user").tolist() == [data.user_rows[0]]


@seeded
@given(st.integers(0, 10**6))
def test_row_order_changes_nothing_but_the_order_of_ratings(seed):
    tables = {kind: frame.sample(frac=1, random_state=seed) for kind, frame in TABLES.items()}
    data = Dataset.from_frames(**tables)
    restored = data.take(np.argsort(tables["ratings"].index))
    assert contents(restored) == contents(Dataset.from_frames(**TABLES))


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["10", "9"], [9, 10]),
        (["1234567890123456789", "1"], [1, 1234567890123456789]),
        (["9999999999999999999", "1"], ["1", "9999999999999999999"]),
        (["0114709", "114709"], ["0114709", "114709"]),
        (["NA", "1"], ["1", "NA"]),
        (["1.0", "1"], ["1", "1.0"]),
    ],
)
def test_integers_only_if_exact(tmp_path, texts, expected):
    path = write(tmp_path, "".join(f"1,{text},4\n" for text in texts))
    assert Dataset.from_files(path).items.tolist() == expected


def test_an_id_is_the_same_in_every_table(tmp_path):
    tags = write(tmp_path, "item,tag\n10,a\n007,b\n", "tags.csv")
    titles = pd.DataFrame({"item": [10.0, 7.0], "title": ["Ten", "Seven"]})
    data = Dataset.from_files(write(tmp_path, "1,7,4\n1,10,2\n"), tags=tags, items=titles)
    assert data.items.tolist() == ["007", "10", "7"]
    assert data.to_frame()["item"].tolist() == ["7", "10"]
    assert data.tag_counts.toarray().tolist() == [[0, 1], [1, 0], [0, 0]]
    assert data.titles.tolist() == [None, "Ten", "Seven"]


def test_ids_that_a_float_has_rounded_are_refused():
    with pytest.raises(DataError, match="too large to be an exact id"):
        Dataset.from_frames({"user": [1.2345678901234567e18], "item": [1], "rating": [3]})


@pytest.mark.parametrize("copies", [1, 20])
def test_unknown_ids(copies):
    index = pd.Index([7, 42])
    assert rows_of(index, [42, 5, "7"] * copies, "user", "mark").tolist() == [1, -1, -1] * copies
    with pytest.raises(UnknownIdError, match=r"user '42' is not in the model, but 42 \(an integer"):
        rows_of(index, ["42"] * copies, "user")
    with pytest.raises(UnknownIdError, match=r"item 5 is not in the model.*such as 7, 42"):
        rows_of(index, np.array([7, 5] * copies), "item")


def test_parse_ids():
    assert parse_ids(pd.Index([7, 42]), ["42", "042", "5"]).tolist() == [42, "042", 5]
    assert parse_ids(pd.Index(["42"]), [42]).tolist() == ["42"]
    for one in (uuid.UUID(int=5), datetime.date(2020, 1, 31), 2**70):
        assert parse_ids(pd.Index([one], dtype=object), [str(one), "x"]).tolist() == [one, "x"]


def test_ids_saved_from_floats_are_integers_unless_some_are_not(tmp_path):
    ratings, titles = tmp_path / "ratings.csv", tmp_path / "titles.csv"
    ratings.write_text("user,item,rating\n1.0,7.0,4\n1.5,8.0,2\n")
    titles.write_text("item,title\n8.0,Eight\n7.0,Seven\n")
    data = Dataset.from_files(ratings, items=titles)
    assert data.users.tolist() == ["1.0", "1.5"]
    assert (data.items.tolist(), data.titles.tolist()) == ([7, 8], ["Seven", "Eight"])
