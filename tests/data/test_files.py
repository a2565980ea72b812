import csv
import gzip
import io
import zipfile

import pandas as pd
import pytest

from jaxemf import Dataset, limits
from jaxemf.errors import DataError, LimitError
from tests.data.common import RATINGS, TABLES, contents, write


def text(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n", **options})


def packed(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def joined(frame, separator):
    rows = [frame.columns, *frame.astype(str).to_numpy()]
    return "".join(separator.join(row) + "\n" for row in rows)


FORMS = {
    "comma": text,
    "tab": lambda frame: text(frame, sep="\t"),
    "tab with bare quotes": lambda frame: joined(frame, "\t"),
    "semicolon": lambda frame: text(frame, sep=";"),
    "pipe": lambda frame: text(frame, sep="|"),
    "space": lambda frame: text(frame, sep=" "),
    "colons": lambda frame: joined(frame, "::"),
    "no header": lambda frame: text(frame, header=False),
    "no header, decimal commas": lambda frame: text(frame, header=False, sep=";", decimal=","),
    "spaces, decimal commas": lambda frame: text(frame, sep=" ", decimal=","),
    "quoted decimal commas": lambda frame: text(frame, decimal=","),
    "all quoted": lambda frame: text(frame, quoting=csv.QUOTE_ALL),
    "backslash quotes": lambda frame: text(frame).replace('""', '\\"'),
    "capitals, reversed": lambda frame: text(frame.iloc[:, ::-1].rename(columns=str.upper)),
    "usual names": lambda frame: text(frame.rename(columns={"user": "User-ID", "item": "ISBN"})),
    "extra columns": lambda frame: text(frame.assign(note="a;b"), index=True),
    "last separator": lambda frame: text(frame).replace("\n", ",\n").replace(",\n", "\n", 1),
    "no last newline": lambda frame: text(frame).rstrip(),
    "BOM and CRLF": lambda frame: text(frame, lineterminator="\r\n").encode("utf-8-sig"),
    "CR": lambda frame: text(frame, lineterminator="\r"),
    "Windows": lambda frame: text(frame).encode("cp1252"),
    "UTF-16": lambda frame: text(frame, sep="\t").encode("utf-16"),
    "blank rows": lambda frame: "\n" + text(frame).replace("\n", "\n\n  \n,,\n"),
    "title": lambda frame: "Ratings by user, 2024\n\nExported;today\n" + text(frame, sep=";"),
    "title, no header": lambda frame: "My table\n" + text(frame, header=False),
    "padded": lambda frame: text(frame, sep="\t", quoting=csv.QUOTE_ALL).replace("\t", " , "),
    "gzip": lambda frame: gzip.compress(text(frame).encode()),
    "zip": lambda frame: zipped({"a/t.csv": text(frame), "__MACOSX/a/._t.csv": "x"}),
    "parquet": lambda frame: packed(frame.to_parquet),
    "xlsx": lambda frame: packed(lambda to: frame.to_excel(to, index=False, startrow=2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_equals_the_clean_tables(tmp_path, form):
    paths = {kind: write(tmp_path, FORMS[form](frame), kind) for kind, frame in TABLES.items()}
    assert contents(Dataset.from_files(**paths)) == contents(Dataset.from_frames(**TABLES))


def test_aligned_columns(tmp_path):
    data = Dataset.from_files(write(tmp_path, RATINGS.to_string(index=False)))
    assert contents(data) == contents(Dataset.from_frames(RATINGS))


MOMENTS = pd.to_datetime(RATINGS["timestamp"], unit="s")
DAYS = MOMENTS.dt.floor("D")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (RATINGS["timestamp"] * 1000, MOMENTS),
        (RATINGS["timestamp"] * 10**9, MOMENTS),
        (MOMENTS, MOMENTS),
        (MOMENTS.dt.tz_localize("UTC").dt.tz_convert("+02:00"), MOMENTS),
        (MOMENTS.dt.strftime("%d/%m/%Y %H:%M:%S"), MOMENTS),
        (MOMENTS.dt.strftime("%m/%d/%Y %I:%M:%S %p"), MOMENTS),
        (DAYS.dt.strftime("%d.%m.%y"), DAYS),
        (DAYS.dt.strftime("%b %d, %Y"), DAYS),
        (DAYS.dt.strftime("%Y%m%d"), DAYS),
        ((DAYS - pd.Timestamp("1899-12-30")).dt.days, DAYS),
    ],
)
def test_times(tmp_path, column, expected):
    frame = RATINGS.drop(columns="timestamp").assign(date=column)
    seconds = [moment.timestamp() for moment in expected]
    assert Dataset.from_files(write(tmp_path, text(frame))).timestamps.tolist() == seconds
    assert Dataset.from_frames(frame).timestamps.tolist() == seconds


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,item,rating\n1,1,4\n\n \n1,2,good\n", r"line 5: the rating is 'good', not a number"),
        ('user,item,rating,note\n1,1,4,"a\nb"\n1,2,,c\n', r"line 4: the rating is empty"),
        ("user,item,rating\n1,1,4\n1,2,nan\n", r"line 3: the rating is 'nan'"),
        ("Title\nuser,item,rating\n1,1,4\n1,2,9\n", r"line 4: .*'9', outside the scale 1 to 5"),
        ("user,item,rating\n1,1,4\n1,2,3\n2,1", r"line 4: '2,1' has 2 .*cut off"),
        ("1,1\n1,2,3\n2,1,4\n", r"line 1: '1,1' has 2 .*cut off"),
        ("user,item,rating\n1,1,4,5\n1,2,3,5\n", r"line 2: '1,1,4,5' has 4 .*quotes"),
        ('user,item,rating\n1,1,4\n1,"2,3\n2,1,4\n', r"line 3: a quote opens"),
        ("user,item,rating\n1,1,4\n,2,3\n", r"line 3: the user is empty"),
        ("user,item,rating\n1,1,4\n2,1,3\n1,1,5\n", r"line 4: .* already on line 2.*duplicates="),
        ("user;item;plays\n1;1;4\n1;2;1,200\n", r"line 3: .*decimals or thousands"),
        ("user;item;plays\n1;1;4\n1;2;1.200\n", r"line 3: .*decimals or thousands"),
        ("user,item,rating,date\n1,1,4,01/02/2020\n", r"line 2: .*whether the day comes first"),
        ("user,item,rating,date\n1,1,4,2020-01-02\n1,2,4,soon\n", r"line 3: .*not a time"),
        ("user,item,rating\n1,1,\n", r"has an empty rating column"),
        ("user,item,rating,Rating\n1,1,4,3\n", r"two columns named"),
        ("who,what,how\n1,1,4\n", r"no user column among 'who', 'what', 'how'"),
        ("0,7,1,4\n1,7,2,3\n2,9,1,5\n", r"several ways"),
        ("5,3,1,4,2\n4,4,2,3,1\n", r"several ways"),
        ("user,item,views,verdict\n1,1,3,4\n", r"in 'views' or in 'verdict'"),
        ("user,item,rating\n", r"has no rows"),
        ("", r"has no rows"),
        (b"\x89PNG\0\0\0", r"binary"),
        (gzip.compress(b"1,1,4\n" * 99)[:-9], r"the file is whole"),
        (b"PAR1 and no more", r"the file is whole"),
        (zipped({"a.csv": "", "b.csv": ""}), r"holds a.csv, b.csv"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_faults_name_the_file_the_line_and_the_cause(tmp_path, content, message):
    with pytest.raises(DataError, match=rf"table\.csv.*{message}"):
        Dataset.from_files(write(tmp_path, content), scale=(1, 5))


def test_a_repeated_header_is_not_a_click(tmp_path):
    with pytest.raises(DataError, match=r"line 3: .*the header comes again"):
        Dataset.from_files(write(tmp_path, "user,item\n1,2\nuser,item\n3,4\n"))


def test_spaces_with_some_decimal_commas(tmp_path):
    data = Dataset.from_files(write(tmp_path, "1 2 3,5\n2 3 4\n3 3 1,5\n"))
    assert data.ratings.tolist() == [3.5, 4, 1.5]


def test_missing_file(tmp_path):
    with pytest.raises(DataError, match=r"cannot read .*absent\.csv"):
        Dataset.from_files(tmp_path / "absent.csv")


@pytest.mark.parametrize("rows_before", [1, 300])
@pytest.mark.parametrize("times", [1, 2, 100])
def test_field_length_limit(tmp_path, rows_before, times):
    start = "".join(f"{user},a,4\n" for user in range(rows_before))
    longest = "x" * limits.MAX_FIELD_LENGTH
    assert longest in Dataset.from_files(write(tmp_path, f"{start}1,{longest},4\n")).items
    with pytest.raises(LimitError, match="limit of 100,000 characters"):
        Dataset.from_files(write(tmp_path, f"{start}1,{longest * times}x,4\n"))


def test_a_file_that_unpacks_past_free_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 60_000)
    with pytest.raises(LimitError, match="too large"):
        Dataset.from_files(write(tmp_path, gzip.compress(b"1,1,4\n" * 10_000)))


def test_mappings_by_name_and_position(tmp_path):
    ratings = write(tmp_path, "Verdict,thing,patron\n4,7,ann\n2,8,bob\n")
    tags = write(tmp_path, "x,funny,7\ny,sad,8\n", "tags.csv")
    columns = {"user": "patron", "item": "thing", "rating": "verdict"}
    data = Dataset.from_files(ratings, tags, columns={**columns, "tags": {"item": 2, "tag": 1}})
    assert data.to_frame().to_numpy().tolist() == [["ann", 7, 4], ["bob", 8, 2]]
    assert data.tags_frame().to_numpy().tolist() == [[7, "funny", 1], [8, "sad", 1]]


def test_headerless_side_tables_are_read_only_when_clear(tmp_path):
    data = Dataset.from_files(write(tmp_path, "5,7,4\n6,8,2\n"))
    tagged = data.with_side(write(tmp_path, "5::7::funny::1215184630\n6::8::2001::1215184631\n"))
    assert tagged.tags_frame().to_numpy().tolist() == [[7, "funny", 5, 1], [8, "2001", 6, 1]]
    with pytest.raises(DataError, match="several ways"):
        data.with_side(write(tmp_path, "7,funny,5\n8,sad,6\n"))
    films = write(tmp_path, "7::Heat, The (1995)::Crime|Drama\n8::Up, Up (2009)::Comedy|Drama\n")
    with pytest.raises(DataError, match="several ways"):
        data.with_side(features=films)
    data = data.with_side(
        features=films, items=films, columns={"feature": 2, "features": {"item": 0}}
    )
    assert data.features.tolist() == ["Comedy", "Crime", "Drama"]
    assert data.titles.tolist() == ["Heat, The (1995)", "Up, Up (2009)"]


@pytest.mark.parametrize(
    "content",
    [
        "1,7\n1,7\n2,8\n",
        "user,item,\n1,7,\n1,7,\n2,8,\n",
        "1,7,1600000000\n" * 2 + "2,8,1600000001",
    ],
)
def test_rows_without_ratings_are_clicks(tmp_path, content):
    data = Dataset.from_files(write(tmp_path, content))
    assert (data.feedback, data.ratings.tolist()) == ("counts", [2, 1])


def test_lines_above_the_header_are_counted(tmp_path):
    data = Dataset.from_files(write(tmp_path, "Survey\n\n# by hand\nuser,item,rating\n1,1,4\n"))
    assert data.dropped == {"lines above the ratings": 2}


def test_a_workbook_with_several_sheets_needs_their_names(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        for kind in ("tags", "ratings"):
            TABLES[kind].to_excel(book, sheet_name=kind.title(), index=False)
    expected = Dataset.from_frames(RATINGS, TABLES["tags"])
    assert contents(Dataset.from_files(path, tags=path)) == contents(expected)
    with pytest.raises(DataError, match="several sheets"):
        Dataset.from_files(path, items=path)
