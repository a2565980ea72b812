import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from jaxemf import Dataset
from jaxemf.data.reading.options import Options
from jaxemf.data.reading.reader import read_pairs
from jaxemf.errors import DataError, SettingError
from tests.data.common import FEATURES, ITEMS, RATINGS, TABLES, TAGS, contents, write


@pytest.fixture(scope="module")
def data():
    return Dataset.from_frames(**TABLES)


def test_vocabularies_are_sorted_and_ratings_keep_their_order(data):
    assert data.users.tolist() == [1, 2, 3]
    assert data.items.tolist() == ["0114709", "114709", "NA", "new", "é1"]
    assert data.user_rows.tolist() == [2, 0, 1, 0, 2, 1]
    assert data.item_rows.tolist() == [0, 2, 1, 0, 4, 2]
    assert data.ratings.tolist() == RATINGS["rating"].tolist()
    assert (data.matrix.nnz, data.scale, data.liked) == (6, (0, 5), 3.75)


def test_side_tables(data):
    assert data.tags.tolist() == ["café noir", "dark, funny", "time"]
    assert data.tag_counts.toarray()[2:].tolist() == [[1, 2, 0], [0, 0, 1], [1, 0, 0]]
    assert data.feature_kinds.tolist() == ["actor", "director", "genre", "genre"]
    assert data.item_features.toarray()[2:].tolist() == [[1, 1, 0, 0], [0] * 4, [0, 0, 1, 1]]
    assert data.titles.tolist() == [None, None, ITEMS["title"][0], None, ITEMS["title"][1]]


def test_side_tables_attach_in_any_order_and_come_back_out(data):
    bare = Dataset.from_frames(RATINGS, features=FEATURES, items=ITEMS)
    assert contents(bare.with_side(tags=TAGS)) == contents(data)
    frames = data.to_frame(), data.tags_frame(), data.features_frame(), data.titles_frame()
    assert contents(Dataset.from_frames(*frames)) == contents(data)


def test_a_column_per_kind_of_feature(data):
    wide = pd.DataFrame(
        {
            "id": ["NA", "é1"],
            "title": "x",
            "Genres": ["Crime|drama", "Drama"],
            "director": ["Al", None],
        }
    )
    assert data.with_side(features=wide).features_frame().to_numpy().tolist() == [
        ["NA", "Al", "director"],
        ["NA", "Crime", "genre"],
        ["NA", "Drama", "genre"],
        ["é1", "Drama", "genre"],
    ]


def test_dropped_rows_are_counted(data):
    tags = pd.DataFrame({"item": "NA", "tag": ["a", " ", None], "user": [1, None, 9]})
    titles = pd.DataFrame({"item": ["NA", "absent"], "title": "x"})
    changed = data.with_side(tags, items=titles)
    assert sorted(changed.dropped.values()) == [1, 2]
    assert "2 rows with no tag (tags)" in repr(changed)


@pytest.mark.parametrize("kind", ["tags", "features", "items"])
def test_a_side_table_that_matches_nothing_is_refused(kind):
    with pytest.raises(DataError, match=f"the {kind} table matches none of the items"):
        Dataset.from_frames(RATINGS, **{kind: TABLES[kind].assign(item=77)})


def test_two_titles_for_one_item_are_refused():
    with pytest.raises(DataError, match=r"row 1.*another title"):
        Dataset.from_frames(RATINGS, items=ITEMS.assign(item="NA"))


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda frame: frame.to_dict("list"),
        lambda frame: frame.astype("category"),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype(object),
        lambda frame: frame.set_index("item"),
        lambda frame: list(frame.itertuples(index=False, name=None)),
    ],
)
def test_other_tables(data, convert):
    tables = {kind: convert(frame) for kind, frame in TABLES.items()}
    assert contents(Dataset.from_frames(**tables)) == contents(data)


def test_sparse_matrices_keep_their_shape_and_stored_zeros():
    matrix = sp.csr_array(([4.0, 0.0], ([0, 2], [3, 1])), shape=(4, 5))
    data = Dataset.from_frames(matrix, features=sp.eye_array(5, 2))
    assert data.shape == (4, 5)
    assert data.to_frame().to_numpy().tolist() == [[0, 3, 4], [2, 1, 0]]
    np.testing.assert_array_equal(data.item_features.toarray(), np.eye(5, 2))


@pytest.mark.parametrize(("policy", "rating"), [("latest", 1), ("mean", 3), ("sum", 9)])
def test_duplicates(policy, rating):
    frame = pd.DataFrame(
        {"user": 1, "item": list("abaa"), "rating": [1, 2, 5, 3], "time": [9, 1, 2, 3]}
    )
    data = Dataset.from_frames(frame, duplicates=policy)
    assert data.to_frame().to_numpy().tolist() == [[1, "a", rating, 9], [1, "b", 2, 1]]
    assert data.dropped == {f"repeated pairs merged ({policy})": 2}


@pytest.mark.parametrize("column", [[4, 2], ["good", "bad"]])
def test_an_unusual_rating_column_does_not_become_clicks(column):
    frame = pd.DataFrame({"user": [1, 2], "item": 7, "verdict": column})
    with pytest.raises(DataError, match=r"\('verdict'\).*'rating': NAME"):
        Dataset.from_frames(frame)
    assert Dataset.from_frames(frame, columns={"rating": None}).feedback == "counts"


def test_plays_are_counts():
    data = Dataset.from_frames({"user": [1, 1], "artist": [7, 7], "plays": [30, 12]})
    assert (data.feedback, data.ratings.tolist(), data.liked) == ("counts", [42], 0)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": (5, 0)},
        {"scale": 5},
        {"liked": "4"},
        {"scale": (0, 5), "liked": 8},
        {"feedback": "implicit"},
        {"duplicates": "first"},
        {"columns": {"usr": "user"}},
    ],
)
def test_bad_settings(options):
    with pytest.raises(SettingError):
        Dataset.from_frames(RATINGS, **options)


def test_align(data, tmp_path):
    path = write(tmp_path, "item,user,rating\n114709,3,2\n5,1,4\n114709,x,1\n")
    for other in (path, pd.read_csv(path), Dataset.from_files(path)):
        aligned = [column.tolist() for column in data.align(other)]
        assert aligned == [[2, 0, -1], [1, -1, 1], [2, 4, 1]]
    part = data.take([0, 1])
    assert data.align(part)[0] is part.user_rows
    assert data.align(RATINGS[["user", "item"]])[2] is None


def test_pairs_keep_their_order_and_repeats(data, tmp_path):
    frame = read_pairs(
        write(tmp_path, "user,item,rating\n2,114709,\n1,5,\n2,114709,\n"),
        data.users,
        data.items,
        Options(),
    )
    assert frame.to_numpy().tolist() == [[2, "114709"], [1, "5"], [2, "114709"]]
    assert read_pairs(RATINGS[:0], data.users, data.items, Options()).shape == (0, 3)


def test_an_id_written_as_a_number_and_as_text_is_one():
    frame = pd.DataFrame({"user": [1, "1", 2.0, "2", "NULL"], "item": list("abcde")})
    data = Dataset.from_frames(frame)
    assert (data.users.tolist(), data.user_counts.tolist()) == ([1, 2], [2, 2])


@pytest.mark.parametrize(
    "matrix", [np.array([[5, 3, 0], [4, 0, 1], [1, 2, 5]]), np.full((5, 4), 3.5), np.eye(3)]
)
def test_a_dense_matrix_is_not_rows_of_ids(data, matrix):
    with pytest.raises(DataError, match="matrix of users × items"):
        Dataset.from_frames(matrix)
    with pytest.raises(DataError, match="matrix of items × features"):
        data.with_side(features=matrix)


def test_an_array_of_ids_and_ratings_is_read():
    assert Dataset.from_frames(np.array([[1, 70, 4], [2, 71, 5]])).items.tolist() == [70, 71]


@pytest.mark.parametrize("rows", [[1, 0, 1, 1, 0, 0], [0, -6], [6], [True, False], [0.0]])
def test_take_refuses_what_is_neither_a_mask_nor_distinct_positions(data, rows):
    with pytest.raises(SettingError, match="mask"):
        data.take(rows)


def test_editing_a_frame_afterwards_changes_nothing():
    frame = RATINGS.astype({"timestamp": float, "rating": np.float32})
    data = Dataset.from_frames(frame)
    before = contents(data)
    for table in (frame, data.to_frame()):
        table.iloc[0, 2:] = 1
    assert contents(data) == before


def test_an_unused_list_column_is_ignored():
    frame = pl.DataFrame({"user": [1, 2], "item": 7, "rating": [4, 5], "seen": [["a"], ["b", "c"]]})
    assert Dataset.from_frames(frame).columns["ratings"]["unused"] == ["seen"]
