"""The options by which commands read tables, and the data sets that they describe."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxemf
from jaxemf.cli import console
from jaxemf.cli.options import Shared, pairs, repeatable, value

Given = Mapping[str, Any]


# For any table; for further ratings too; with side tables; and for the ratings to train on.
TABLE: Shared = {
    "columns": repeatable(
        "--column", "ROLE=NAME", "As in user=patron, tags.item=1 or rating=none."
    ),
    "encoding": repeatable("--encoding", "[TABLE=]NAME", "As in cp1252 or items=latin-1."),
    "separator": repeatable("--separator", "[TABLE=]MARK", "Between columns, as in ';' or tab."),
}
RATINGS: Shared = TABLE | {
    "duplicates": Annotated[str | None, Option(help="A repeated pair: latest, mean or sum.")],
    "not_rated": repeatable("--not-rated", "VALUE", "A value that means no rating, such as 0."),
    "event_weights": repeatable("--event-weight", "TYPE=N", "What an event counts for: buy=10."),
}
FURTHER: Shared = {
    "tags": Annotated[Path | None, Option(help="A table of item, tag[, user][, count].")],
    "features": Annotated[Path | None, Option(help="A table of item, feature[, kind].")],
    "items": Annotated[Path | None, Option(help="A table of item, title[, description].")],
    **RATINGS,
    "list_separator": repeatable("--list-separator", "[TABLE=]MARK", "Between a field's values."),
}
DATASET: Shared = FURTHER | {
    "scale": Annotated[
        tuple[float, float] | None, Option(metavar="LOW HIGH", help="The rating scale.")
    ],
    "liked": Annotated[float | None, Option(help="The lowest rating that means liking an item.")],
    "feedback": Annotated[str | None, Option(help="ratings, or counts for plays and clicks.")],
    "verb": Annotated[str | None, Option(help="What they say that people did, such as bought.")],
    "noun": Annotated[str | None, Option(help="What explanations call an item, such as film.")],
}


def keywords(given: Given, shared: Shared) -> dict[str, Any]:
    """The library's keywords for those of the `shared` options that were given."""
    parsers: dict[str, Any] = {"columns": _columns, "event_weights": _weights}
    parsers |= dict.fromkeys(("encoding", "separator", "list_separator"), _per_table)
    found = {name: given[name] for name in shared if given[name] not in (None, (), [])}
    return {name: parsers.get(name, lambda text: text)(text) for name, text in found.items()}


def dataset(ratings: Path, given: Given, quiet: bool) -> Any:
    """The data set to train on. How it was read goes to stderr."""
    with console.table(ratings) as path:
        data = jaxemf.Dataset.from_files(path, **keywords(given, DATASET))
    console.note(f"Read {data!r}", quiet and not data.dropped)
    return data


def further(source: Path, data: Any, given: Given, as_history: bool = False) -> Any:
    """Test ratings or histories, read as `data` was."""
    from jaxemf.data.histories import history_table
    from jaxemf.data.reading.options import Options

    with console.table(source) as table:
        if as_history:
            table = history_table(data, table, Options(**keywords(given, TABLE)))  # type: ignore[assignment]
            if not len(table):  # type: ignore[arg-type]
                return table
        found = data.read(table, **keywords(given, RATINGS))
    console.note(f"Read {found!r}", not found.dropped)
    return found


def _columns(texts: Iterable[str]) -> dict[str, Any]:
    """A number is a position, and `none` says that there is no such column."""
    found: dict[str, Any] = {}
    for key, text in pairs("--column", texts).items():
        table, _, role = key.rpartition(".")
        names = [
            int(name) if name.isdecimal() else None if name.lower() == "none" else name
            for name in (text.split(",") if role == "feature" else [text])
        ]
        (found.setdefault(table, {}) if table else found)[role] = (
            names[0] if len(names) == 1 else names
        )
    return found


def _weights(texts: Iterable[str]) -> dict[str, Any]:
    return {name: value(text) for name, text in pairs("--event-weight", texts).items()}


def _per_table(texts: Iterable[str]) -> dict[str, str]:
    from jaxemf.data.reading.options import TABLES

    found: dict[str, str] = {}
    for text in texts:
        table, _, rest = text.partition("=")
        found = found | {table: rest} if table in TABLES else dict.fromkeys(TABLES, text) | found
    return {table: {"tab": "\t", "\\t": "\t"}.get(text, text) for table, text in found.items()}
