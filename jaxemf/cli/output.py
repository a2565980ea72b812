"""Result tables as text, CSV, JSON or HTML, in which a title or a tag stays plain text."""

import html
import itertools
import json
import re
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxemf.cli.console import write
from jaxemf.text import visible

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>Recommendations</title>
<body style="font-family:system-ui,sans-serif;max-width:48em;margin:2em auto;padding:0 1em">
"""


def show(frames: Iterable[pd.DataFrame], form: str, wrap: bool = False, full: bool = False) -> None:
    """Print the rows of `frames` as one table. JSON and HTML go out a frame at a time."""
    if form in ("json", "html"):
        frames = iter(frames)
        frames = itertools.chain([next(frames)], frames)  # a mistake shows before any output
        write(as_json(frames, full) if form == "json" else as_html(frames), for_people=False)
    elif form == "csv":
        write(as_csv(pd.concat(frames)), for_people=False)
    else:
        width = min(shutil.get_terminal_size().columns, 100)
        write(as_table(pd.concat(frames), width if wrap or sys.stdout.isatty() else None))


def show_metrics(metrics: Mapping[str, Any], form: str) -> None:
    """Print a row per metric, or one JSON object."""
    if form == "json":
        write([to_json(dict(metrics)), "\n"])
    else:
        values = pd.Series(list(metrics.values()), dtype=object)
        show([pd.DataFrame({"metric": list(metrics), "value": values})], form)


def as_table(frame: pd.DataFrame, wrap: int | None = None) -> Iterator[str]:
    """Aligned lines, one per row. With `wrap`, explanations go beneath, that many columns wide."""
    beneath = [""] * len(frame)
    if wrap and "explanation" in frame:
        indent = " " * 6
        beneath = [
            textwrap.fill(text, wrap, initial_indent=indent, subsequent_indent=indent) + "\n"
            for text in _fields(frame["explanation"])
        ]
        frame = frame.drop(columns="explanation")
    columns = [[visible(str(name)), *_fields(frame[name])] for name in frame]
    for name, fields in zip(frame, columns, strict=True):
        numeric = frame[name].dtype.kind in "iuf"
        if numeric or fields is not columns[-1]:
            widths = list(map(_width, fields))
            gaps = (" " * gap for gap in (max(widths) - np.array(widths)).tolist())
            fields[:] = [g + c if numeric else c + g for g, c in zip(gaps, fields, strict=True)]
    for *fields, below in zip(*columns, ["", *beneath], strict=True):
        yield "  ".join(fields).rstrip() + "\n" + below


def as_csv(frame: pd.DataFrame) -> Iterator[str]:
    """CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    words = [name for name in frame if frame[name].dtype.kind not in "biuf"]
    safe = frame.assign(**{name: list(map(_inert, _fields(frame[name], None))) for name in words})
    header = [_inert(visible(str(name))) for name in frame]
    yield safe.to_csv(index=False, header=header, lineterminator="\n")


def as_json(frames: Iterable[pd.DataFrame], full: bool = False) -> Iterator[str]:
    """One JSON array, an object per row and line. Values are exact; what is missing is null."""
    separator = "\n"
    yield "["
    for frame in frames:
        for row in zip(*(_values(frame[name]) for name in frame), strict=True):
            yield separator + to_json(dict(zip(frame, row, strict=True)), full)
            separator = ",\n"
    yield "\n]\n"


def to_json(record: dict[str, Any], full: bool = False) -> str:
    """One JSON object. JSON has no NaN or infinity, so those become null."""

    def plain(value: Any) -> Any:
        if hasattr(value, "to_dict"):
            return value.to_dict(full)
        return value.tolist() if hasattr(value, "tolist") else str(value)

    def finite(value: Any) -> Any:
        return None if isinstance(value, float | np.floating) and not np.isfinite(value) else value

    record = {name: finite(value) for name, value in record.items()}
    return json.dumps(record, default=plain, separators=(",", ":"))


def as_html(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    """A page of recommendations: a heading for each user, and a card for each item."""
    yield _PAGE
    for frame in frames:
        for row in frame.to_dict("records"):
            if row["position"] == 1:
                yield f"<h2>User {html.escape(visible(str(row['user'])))}</h2>\n"
            if "explanation" in row:
                yield "\n".join(map(visible, row["explanation"].to_html().split("\n"))) + "\n"
            else:
                name = row["item"] if pd.isna(row.get("title")) else row["title"]
                yield f"<p>{row['position']}. {html.escape(visible(str(name)))}</p>\n"


def _values(column: pd.Series) -> list[Any]:
    if column.dtype == np.float32:  # 4.2, not 4.199999809265137
        return column.to_numpy().astype(str).astype(float).tolist()
    return column.tolist()


def _fields(column: pd.Series, digits: int | None = 4) -> list[str]:
    def spell(value: Any) -> str:
        if digits and isinstance(value, float) and column.name not in ("user", "item"):
            small = 0 < abs(value) < 0.001
            return f"{value:.{digits - 1}g}" if small else f"{value:.{digits}f}"
        return visible(str(value))

    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return ["" if missing else spell(value) for value, missing in pairs]


def _inert(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))
