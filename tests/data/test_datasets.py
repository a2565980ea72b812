import hashlib
import zipfile

import numpy as np
import pandas as pd
import pooch
import pytest

from jaxemf import Dataset
from jaxemf.data.named import datasets
from jaxemf.data.reading.files import read_file
from jaxemf.data.reading.options import Options
from jaxemf.errors import DataError, SettingError
from tests.data.common import contents, write

ML_10M = {
    "ratings.dat": "1::7::4.5::838985046\n2::8::0.5::838983525\n",
    "movies.dat": "7::Léon: Part 2 (1994)::Crime|Drama\n8::Up (2009)::(no genres listed)\n",
    "tags.dat": '2::7::"Hit" men::1215184630\n3::8:::-)::1215184631\n',
}
ML_20M = {
    "ratings.csv": "userId,movieId,rating,timestamp\n1,7,4.5,838985046\n2,8,0.5,838983525\n",
    "movies.csv": "movieId,title,genres\n7,Léon: Part 2 (1994),Crime|Drama\n"
    "8,Up (2009),(no genres listed)\n",
    "tags.csv": 'userId,movieId,tag,timestamp\n2,7,"""Hit"" men",1\n3,8,:-),2\n3,8,,3\n',
}


def archive(path, files):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in files.items():
            file.writestr(f"release/{name}", content)
    return path


@pytest.mark.parametrize(
    ("name", "files"), [("ml-10m", ML_10M), ("ml-20m", ML_20M), ("ml-25m", ML_20M)]
)
def test_movielens_layouts(tmp_path, name, files):
    for file, content in files.items():
        write(tmp_path, content, file)
    data = datasets.load(name, tmp_path)
    assert data.to_frame().to_numpy().tolist() == [[1, 7, 4.5, 838985046], [2, 8, 0.5, 838983525]]
    assert data.tags_frame().to_numpy().tolist() == [[7, '"hit" men', 2, 1], [8, ":-)", 3, 1]]
    assert data.features.tolist() == ["Crime", "Drama"]
    assert data.titles.tolist() == ["Léon: Part 2 (1994)", "Up (2009)"]
    assert contents(datasets.load(name, archive(tmp_path / "a.zip", files))) == contents(data)


def test_official_movielens_1m(tmp_path):
    files = {
        "ratings.dat": "1::7::4::978300760\n",
        "movies.dat": ML_10M["movies.dat"].encode("latin-1"),
    }
    data = datasets.load("ml-1m", archive(tmp_path / "a.zip", files))
    assert (data.titles[0], data.timestamps[0]) == ("Léon: Part 2 (1994)", 978300760)
    assert (data.tags.tolist(), data.scale) == (["crime", "drama"], (1, 5))


def test_official_hetrec_movielens(tmp_path):
    files = {
        "user_ratedmovies-timestamps.dat": "userID\tmovieID\trating\ttimestamp\n"
        "5\t1\t4.5\t1162160236000\n",
        "user_taggedmovies.dat": "userID\tmovieID\ttagID\n5\t1\t2\n",
        "tags.dat": "id\tvalue\n1\tearth\n2\tToys\n",
        "movies.dat": "id\ttitle\tyear\n1\tToy story\t1995\n",
        "movie_actors.dat": "movieID\tactorID\tactorName\tranking\n1\tann_lee\tAnn Lee\t1\n",
    }
    data = datasets.load("hetrec-movielens", archive(tmp_path / "a.zip", files))
    assert (data.timestamps[0], data.tags[0]) == (1162160236, "toys")
    assert data.features_frame().to_numpy().tolist() == [[1, "Ann Lee", "actor"]]
    assert data.titles.tolist() == ["Toy story (1995)"]


def test_original_book_crossing(tmp_path):
    ratings = '"User-ID";"ISBN";"Book-Rating"\n"1";"0195";"0"\n"1";"034X";"8"\n"2";"0195";"5"\n'
    books = (
        '"ISBN";"Book-Title";"Book-Author";"Year-Of-Publication";"Publisher";"Image-URL-S"\r\n'
        '"034X";"Salt &amp; \\"Sea\\"";"Zoë Lee";"2002";"Oak; Sons";"x"\r\n'
        '"0195";"Garbled\\";Al Ray"";"2000";"Elm";"x"\r\n'
    )
    write(tmp_path, ratings, "BX-Book-Ratings.csv")
    write(tmp_path, books.encode("latin-1"), "BX-Books.csv")
    data = datasets.load("book-crossing", tmp_path)
    assert data.to_frame().to_numpy().tolist() == [[1, "034X", 8], [2, "0195", 5]]
    assert data.titles[1] == 'Salt & "Sea"'
    assert data.features.tolist() == ["Zoë Lee", "Oak; Sons"]
    assert list(data.dropped.values()) == [1, 1]


def test_the_book_crossing_subset_has_no_side_data(tmp_path):
    write(tmp_path, "user\titem\trating\n1\t1\t8\n2\t2\t5\n", "book_ratings.dat")
    write(tmp_path, "Book_ID\tISBN\tBook-Title\n1\t0195\tAnother Book\n", "items_info.dat")
    data = datasets.load("book-crossing", tmp_path)
    assert (len(data), data.titles, len(data.tags), len(data.features)) == (2, None, 0, 0)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Stand in for the network: each download takes the next of the returned replies."""
    good = archive(tmp_path / "good.zip", ML_20M).read_bytes()
    release = datasets._RELEASES["ml-20m"]._replace(checksum=hashlib.sha256(good).hexdigest())
    replies = []

    def download(url, output, _):
        content, cut = replies.pop(0)
        write(tmp_path, content, output)
        if cut:
            raise ConnectionError

    monkeypatch.setitem(datasets._RELEASES, "ml-20m", release)
    monkeypatch.setattr(pooch.core, "choose_downloader", lambda *_, **__: download)
    monkeypatch.setenv("JAXEMF_CACHE", str(tmp_path / "cache"))
    return good, replies


def test_downloads_are_verified_and_only_a_good_one_is_kept(tmp_path, served):
    good, replies = served
    replies += [(good[:50], True), (good + b"x", False), (good, False)]
    for cause in ("ConnectionError", "checksum is wrong"):
        with pytest.raises(DataError, match=cause):
            datasets.load("ml-20m")
        assert not list((tmp_path / "cache").iterdir())
    assert len(datasets.load("ml-20m")) == len(datasets.load("ml-20m")) == 2


def test_refusals(tmp_path):
    with pytest.raises(SettingError, match="Did you mean 'ml-100k'"):
        datasets.load("ml100k", tmp_path)
    with pytest.raises(DataError, match=r"has no ratings\.csv"):
        datasets.load("ml-1m", tmp_path)
    with pytest.raises(DataError, match="not a folder or a whole zip"):
        datasets.load("ml-1m", tmp_path / "absent")
    with pytest.raises(DataError, match="no download"):
        datasets.load("book-crossing")
    with pytest.raises(SettingError, match="fewer ratings"):
        datasets.generate(3, 3, 10)


@pytest.mark.parametrize("size", [(600, 400, 30_000), (5, 4, 20), (3000, 3000, 9000), (1, 1, 1)])
def test_generated_sizes(size):
    data = datasets.generate(*size)
    assert (*data.shape, data.matrix.nnz) == size
    assert len(set(data.titles)) == size[1]


def test_generated_catalog_follows_its_seed():
    first, again, other = (contents(datasets.generate(20, 20, 99, seed)) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("side", ["tag_counts", "item_features"])
def test_generated_side_data_predicts_what_is_rated_and_how(side):
    data = datasets.load("generated")
    stars = data.matrix.toarray()
    rated = stars > 0
    rest = rated * (stars - stars.sum(0) / rated.sum(0))
    rest -= rated * (rest.sum(1) / rated.sum(1))[:, None]
    described = getattr(data, side).toarray()
    described /= np.linalg.norm(described, axis=1, keepdims=True) + 1e-9
    alike = described @ described.T * (1 - np.eye(len(described)))
    assert np.corrcoef((rest @ alike)[rated], rest[rated])[0, 1] > 0.2
    interest = (rated @ alike) / rated.sum(1, keepdims=True)
    assert interest[rated].mean() > 1.2 * interest[~rated].mean()


@pytest.mark.parametrize(
    ("name", "path", "ratings", "tagged"),
    [
        ("ml-100k", "ml-100k", 100_000, 2891),
        ("ml-1m", "ml-1m", 1_000_209, 6408),
        ("ml-latest-small", "ml-latest-small", 100_836, 3683),
        ("ml-latest-small", "ml-latest-small.zip", 100_836, 3683),
        ("hetrec-movielens", "hetrec2011-movielens-2k", 9091, 47_957),
        ("hetrec-lastfm", "hetrec2011-lastfm-2k", 92_834, 186_479),
        ("book-crossing", "book-crossing", 39_268 - 24_157, 0),
        ("book-crossing", "book-crossing/book_crossing.zip", 62_656, 0),
    ],
)
def test_real_data_by_name(real_data, name, path, ratings, tagged):
    data = datasets.load(name, real_data / path)
    assert (len(data), data.taggings.counts.sum()) == (ratings, tagged)


def test_published_split_keeps_file_order(real_data):
    train, test = datasets.load_split("ml-100k", real_data / "ml-100k")
    assert train.items is test.items
    assert train.titles[542] == "Misérables, Les (1995)"
    for part, file in ((train, "u1.base"), (test, "u1.test")):
        expected = pd.read_csv(real_data / "ml-100k" / file, sep="\t", header=None)
        np.testing.assert_array_equal(part.to_frame(), expected)


def test_every_real_table_has_a_row_per_line(real_data):
    paths = [path for path in real_data.glob("*/*") if path.suffix != ".zip"]
    paths = [path for path in paths if "readme" not in path.name.lower()]
    assert paths
    for path in paths:
        with pd.io.common.get_handle(path, "rb", compression="infer", is_text=False) as file:
            lines = file.handle.read().strip().count(b"\n") + 1
        frame = read_file(path, "ratings", Options(encoding="latin-1")).frame
        assert len(frame) + isinstance(frame.columns[0], str) == lines, path


def test_real_tables_through_from_files(real_data):
    small, hetrec = real_data / "ml-latest-small", real_data / "hetrec2011-movielens-2k"
    films = small / "movies.csv"
    data = Dataset.from_files(small / "ratings.csv", small / "tags.csv", films, films)
    assert (len(data), data.taggings.counts.sum(), len(data.titles_frame())) == (
        100_836,
        3683,
        9742,
    )
    actors = data.with_side(
        features=real_data / "extra/hetrec-movie-actors.tsv.gz", encoding="latin-1"
    )
    assert actors.item_features.nnz == 231_742
    directors = data.with_side(features=hetrec / "movie_directors.dat", encoding="latin-1")
    assert directors.item_features.nnz == 10_155
    assert len(data.with_side(hetrec / "movie_tags.dat").taggings.tags) == 51_795
    tagged = data.with_side(real_data / "extra/ml-10m-tags.dat.gz")
    assert tagged.taggings.counts.sum() + sum(tagged.dropped.values()) == 95_580
    books = real_data / "book-crossing/BX-Book-Ratings.csv"
    with pytest.raises(DataError, match=r"not_rated=0.*scale=\(0, 10\)"):
        Dataset.from_files(books, encoding="latin-1")
    assert len(Dataset.from_files(books, encoding="latin-1", not_rated=0)) == 39_268 - 24_157
    assert (
        Dataset.from_files(real_data / "hetrec2011-lastfm-2k/user_artists.dat").feedback == "counts"
    )
