"""The layouts in which the named data sets are published."""

import csv
import dataclasses
import html
import io
import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from jaxemf.data.dataset import Dataset
from jaxemf.data.reading.archives import reading, unpack, visible_members
from jaxemf.data.reading.delimited import parse
from jaxemf.data.reading.files import decode
from jaxemf.data.reading.table import Table
from jaxemf.errors import DataError


class Source:
    """The files of a data set, in a folder or anywhere in a zip."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.is_dir():
            names = sorted(file.name for file in path.iterdir())
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = visible_members(archive)
        else:
            raise DataError(f"{path} is not a folder or a whole zip file. Give the path of one.")
        self.members = names

    def find(self, *names: str) -> str | None:
        """The first of these files that is there, gzipped or not."""
        for name in names:
            found = [one for one in self.members if PurePosixPath(one).name in (name, f"{name}.gz")]
            if found:
                return found[0]
        return None

    def text(self, *names: str, encoding: str) -> tuple[str, str]:
        """The text of the first of these files, and its name for messages."""
        member = self.find(*names)
        if member is None:
            raise DataError(f"{self.path} has no {names[0]}. Give the data set's folder or zip.")
        name, file = (
            str(self.path / member),
            self.path / member if self.path.is_dir() else self.path,
        )
        with reading(name), file.open("rb") as opened:
            stream = zipfile.ZipFile(opened).open(member) if file == self.path else opened  # noqa: SIM115
            content = unpack(stream, name, file.stat().st_size)
        return decode(content, name, "ratings", encoding), name

    def table(self, *names: str, encoding: str = "latin-1", separator: str | None = None) -> Table:
        """The first of these files, through the table reader."""
        return parse(*self.text(*names, encoding=encoding), {}, separator)


def movielens_100k(source: Source, ratings: Table | None = None) -> Dataset:
    """u.data, with titles and genre flags in u.item."""
    films, names = (
        source.table("u.item", separator="|"),
        source.table("u.genre", separator="|").frame[0],
    )
    flags = films.frame.set_index(0).iloc[:, 4:].set_axis(names, axis=1).stack()
    genres = flags[flags == "1"].index.to_frame(index=False, name=["item", "genre"])
    genres = _like(films, genres[genres["genre"] != "unknown"])
    return _films(ratings or source.table("u.data"), (1, 5), None, genres, films)


def movielens_100k_split(source: Source, name: str) -> tuple[Dataset, int]:
    """The rows of a published split, training rows first, and the number of those."""
    base, test = source.table(f"{name}.base"), source.table(f"{name}.test")
    return movielens_100k(source, _like(base, pd.concat([base.frame, test.frame]))), len(base)


def movielens(source: Source, lowest: float, encoding: str) -> Dataset:
    """The .dat files of 1M and 10M, or the .csv files of later releases."""
    ratings = source.table("ratings.csv", "ratings.dat", "ratings.tsv")
    layout: Any = {"encoding": encoding, "separator": "," if source.find("movies.csv") else "::"}
    films = source.table("movies.csv", "movies.dat", **layout)
    films = _like(films, films.frame.set_axis(["item", "title", "genres"], axis=1))
    genres = films.frame.assign(genre=films.frame["genres"].str.split("|")).explode("genre")
    genres = genres.loc[genres["genre"] != "(no genres listed)", ["item", "genre"]]
    tags = (
        source.table("tags.csv", "tags.dat", **layout)
        if source.find("tags.csv", "tags.dat")
        else None
    )
    return _films(ratings, (lowest, 5), tags, _like(films, genres), films)


def hetrec_movielens(source: Source) -> Dataset:
    """Ratings, each user's tags, and genres, directors and actors where present."""
    ratings = source.table("user_ratedmovies-timestamps.dat", "user_ratedmovies.dat")
    if "date_year" in ratings.frame:
        parts = ratings.frame.filter(like="date_").rename(columns=lambda name: name[5:])
        ratings = _like(ratings, ratings.frame.assign(date=pd.to_datetime(parts.astype(int))))
    tags = _named_tags(source, "user_taggedmovies-timestamps.dat", "user_taggedmovies.dat")
    films = source.table("movies.dat")
    years = (" (" + films.frame["year"] + ")").where(films.frame["year"].str.isdigit(), "")
    films = _like(films, films.frame.assign(title=films.frame["title"] + years))
    features = [
        source.table(file).frame.rename(columns={column: "feature"}).assign(kind=kind)
        for file, column, kind in (
            ("movie_genres.dat", "genre", "genre"),
            ("movie_directors.dat", "directorName", "director"),
            ("movie_actors.dat", "actorName", "actor"),
        )
        if source.find(file)
    ]
    people = _like(films, pd.concat(features)) if features else None
    return _films(ratings, (0.5, 5), tags, people, films)


def hetrec_lastfm(source: Source) -> Dataset:
    """Play counts, each user's tags, and the artists' names."""
    plays, artists = source.table("user_artists.dat"), source.table("artists.dat", encoding="utf-8")
    tags = _named_tags(source, "user_taggedartists.dat", "user_taggedartists-timestamps.dat")
    return Dataset.from_frames(
        plays, tags, items=artists, feedback="counts", list_separator="", noun="artist"
    )


def book_crossing(source: Source) -> Dataset:
    """The original files, where 0 means "not rated", or the cleaned subset's ratings.

    The subset's items_info.dat is not read: its titles and authors belong to other books.
    """
    ratings = source.table("BX-Book-Ratings.csv", "book_ratings.dat")
    data = Dataset.from_frames(
        ratings, scale=(1, 10), not_rated=0, duplicates="latest", noun="book"
    )
    if not (source.find("BX-Book-Ratings.csv") and source.find("BX-Books.csv")):
        return data

    text, name = source.text("BX-Books.csv", encoding="latin-1")
    # A few rows have stray quotes, so split on the whole of ";".
    text = re.sub(r'(?m)^"', "", text.replace("\t", " ").replace('";"', "\t").replace('\\"', '"'))
    books = pd.read_csv(
        io.StringIO(text), sep="\t", dtype=str, na_filter=False, quoting=csv.QUOTE_NONE,
        usecols=range(5), index_col=False,
    )  # fmt: skip
    books = books.set_axis(["item", *books.columns[1:]], axis=1).drop_duplicates("item")
    rated = books["item"].str.strip().isin(data.items.astype(str)).to_numpy()
    data, books = data.noting("books with no rating", ~rated), books[rated].map(html.unescape)
    aligned = books["Year-Of-Publication"].str.isdigit().to_numpy()
    makers = books.loc[aligned, ["item", "Book-Author", "Publisher"]]
    data = data.noting("books whose author and publisher are garbled", ~aligned)
    table = Table(name, books[["item", "Book-Title"]], untyped=True)
    tags = makers.melt("item", value_name="tag")
    return data.with_side(_like(table, tags), _like(table, makers), table, list_separator="")


def _films(ratings: Table, scale: Any, tags: Table | None, features: Any, films: Table) -> Dataset:
    if tags is None:  # a release without tags: its genres serve
        tags = _like(features, features.frame.rename(columns={"genre": "tag"}))
    return Dataset.from_frames(
        ratings, tags, features, films, scale, list_separator="", noun="film"
    )


def _named_tags(source: Source, *files: str) -> Table:
    applied, words = source.table(*files), source.table("tags.dat").frame
    names = applied.frame["tagID"].map(words.set_index(words.columns[0]).iloc[:, 0])
    return _like(applied, applied.frame.assign(tag=names))


def _like(table: Table, frame: pd.DataFrame) -> Table:
    return dataclasses.replace(table, frame=frame)
