import ast
import csv
import gzip
import io
import re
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
    "JSON lines": lambda frame: frame.to_json(orient="records", lines=True, date_unit="s"),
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
        ("user,item,rating\nNULL,1,4\n,2,3\n", r"empty user column"),
        ("3:\n71,4,2005-03-01\n72,2,2005-03-09\n", r"in blocks.*'3:'"),
        ("71,4,2005-03-01\n72,2,2005-03-09\n73,2,2005-03-09\n74,5,2005-03-09", r"stars, not items"),
        ("0 4 7 9\n1 2\n2 7 9\n", r"adjacency list"),
        ("name,Heat,Up,Jaws\nAnn,4,,2\nBo,,3,3\n", r"wide table.*melt"),
        ("userId,101,102,103\n7,4,,2\n8,1,3,3\n", r"wide table"),
        ("3.5,-9.1,99\n99,2.25,4\n", r"fractions, not ids"),
        ("0,1,2\n10,11,5\n", r"numbers of its columns"),
        ("who,what\nann,tea\nann,jam\nbo,tea\n", r"first row may be one"),
        ("1,8,17,5\n1,9,17,4\n2,40,1,3\n", r"several ways.*2: '17'"),
        ('[{"user": 1, "item": 2}]', r"not JSON lines"),
        ("<!DOCTYPE html><html>", r"web page"),
        ("%%MatrixMarket matrix array real general\n1 1\n5\n", r"wide table"),
        ("%%MatrixMarket matrix coordinate real general\n9 9 999999999999\n", r"file is whole"),
        ("user,item,rating\n1,1,4\n2,1,3\n1,1,5\n", r"line 4: .* already on line 2.*duplicates="),
        ("user;item;plays\n1;1;4\n1;2;1,200\n", r"line 3: .*decimals or thousands"),
        ("user;item;plays\n1;1;4\n1;2;1.200\n", r"line 3: .*decimals or thousands"),
        ("user,item,rating,date\n1,1,4,01/02/2020\n", r"line 2: .*whether the day comes first"),
        ("user,item,rating,date\n1,1,4,2020-01-02\n1,2,4,soon\n", r"line 3: .*not a time"),
        ("user,item,rating\n1,1,\n", r"has an empty rating column"),
        ("user,item,rating,Rating\n1,1,4,3\n", r"two columns named"),
        ("who,what,how\n1,1,4\n", r"no user column among 'who', 'what', 'how'"),
        ("0,7,1,4\n1,7,2,3\n2,9,1,5\n", r"several ways"),
        ("5,3,1,4,2\n4,4,2,3,1\n", r"wide table"),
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


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    items = write(tmp_path, text(TABLES["items"]).encode(encoding))
    with pytest.raises(DataError, match=r"line 2: .*not UTF-8.*encoding=\{'items': 'cp1252'\}"):
        Dataset.from_frames(RATINGS, items=items)
    ratings = write(tmp_path, text(RATINGS), "ratings.csv")
    data = Dataset.from_files(ratings, items=items, encoding={"items": encoding})
    assert contents(data) == contents(Dataset.from_frames(RATINGS, items=TABLES["items"]))


def test_no_encoding_is_advised_for_a_file_that_mixes_two(tmp_path):
    items = write(tmp_path, "item,title\nNA,Léon\n".encode() + b"114709,Am\xe9lie\n")
    with pytest.raises(DataError, match=r"line 3: .*Retype") as refusal:
        Dataset.from_frames(RATINGS, items=items)
    assert "encoding=" not in str(refusal.value)


@pytest.mark.parametrize("mark", ["~", "<->", "¦"])
def test_any_separator_can_be_named(tmp_path, mark):
    path = write(tmp_path, joined(RATINGS, mark))
    with pytest.raises(DataError, match="separator="):
        Dataset.from_files(path)
    assert contents(Dataset.from_files(path, separator=mark)) == contents(
        Dataset.from_frames(RATINGS)
    )


@pytest.mark.parametrize(
    ("content", "users", "items"),
    [
        (
            "user,item,rating\nus::1,7,5\nus::2,7,4\nuk::1,9,2\n",
            ["uk::1", "us::1", "us::2"],
            [7, 9],
        ),
        ("user,item\n1,1\nNULL,2\n\\N,3\n#N/A,4\n,5\n2,\n", [1], [1]),
        ('"user"\t"item"\n"a"\t"b""c"\n', ["a"], ['b"c']),
        ('user\titem\n1\t"Odd\n2\tMid\n3\t12"\n', [1, 2, 3], ['"Odd', '12"', "Mid"]),
        ("user_id:token\titem_id:token\trating:float\n1\t7\t4\n", [1], [7]),
        ("user_id,parent_asin,rating\nA1,B01,4\n", ["A1"], ["B01"]),
        ("%%MatrixMarket matrix coordinate pattern general\n5 9 2\n1 7\n3 9\n", [1, 3], [7, 9]),
    ],
)
def test_ids_are_read_as_written(tmp_path, content, users, items):
    data = Dataset.from_files(write(tmp_path, content))
    assert (data.users.tolist(), data.items.tolist()) == (users, items)


def test_an_unknown_header_is_not_a_row(tmp_path):
    path = write(tmp_path, "patron,barcode\nP1,B1\nP2,B2\n")
    with pytest.raises(DataError, match="no user column among 'patron', 'barcode'"):
        Dataset.from_files(path)
    assert Dataset.from_files(path, columns={"user": 0, "item": 1}).users.tolist() == ["P1", "P2"]


def test_items_before_users_are_refused_with_a_remedy_that_works(tmp_path):
    path = write(tmp_path, "B00000000A,A1XY,5,1500000000\nB00000000B,A1XY,3,1500000001\n")
    with pytest.raises(DataError, match="items seem to come before") as refusal:
        Dataset.from_files(path)
    advised = ast.literal_eval(re.search(r"columns=(\{.*?\})", str(refusal.value))[1])
    for columns in (advised, {"user": 1, "item": 0}):
        row = Dataset.from_files(path, columns=columns).to_frame().iloc[1].tolist()
        assert row == ["A1XY", "B00000000B", 3, 1500000001]


def test_in_an_unusual_layout_only_what_is_mapped_is_read(tmp_path):
    path = write(tmp_path, "1,8,17,1,5,2003-05-01\n2,9,11,2,3,2003-05-02\n")
    with pytest.raises(DataError, match=r"no rating column.*4: '5'.*'rating': NAME"):
        Dataset.from_files(path, columns={"user": 0, "item": 1})
    data = Dataset.from_files(path, columns={"user": 0, "item": 1, "rating": 4})
    assert (data.ratings.tolist(), data.timestamps) == ([5, 3], None)
    assert "rating = column 4; unused = column 2, column 3, column 5" in repr(data)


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
    films = write(tmp_path, "7::Heat, The (1995)::Crime|Drama\n8::Up (2009)::Comedy|Drama\n")
    with pytest.raises(DataError, match="several ways"):
        data.with_side(features=films)
    data = data.with_side(
        features=films, items=films, columns={"feature": 2, "features": {"item": 0}}
    )
    assert data.features.tolist() == ["Comedy", "Crime", "Drama"]
    assert data.titles.tolist() == ["Heat, The (1995)", "Up (2009)"]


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
    assert data.dropped == {"lines above the table": 2}


def test_a_workbook_with_several_sheets_needs_their_names(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        for kind in ("tags", "ratings"):
            TABLES[kind].to_excel(book, sheet_name=kind.title(), index=False)
    expected = Dataset.from_frames(RATINGS, TABLES["tags"])
    assert contents(Dataset.from_files(path, tags=path)) == contents(expected)
    with pytest.raises(DataError, match="several sheets"):
        Dataset.from_files(path, items=path)
