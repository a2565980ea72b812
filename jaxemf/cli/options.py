"""The options that commands share, and the library's arguments that they stand for."""

import enum
import inspect
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import jaxemf
from jaxemf.cli import console
from jaxemf.errors import SettingError

Format = enum.StrEnum("Format", "table csv json")
ListFormat = enum.StrEnum("ListFormat", "table csv json html")

Ratings = Annotated[Path, Argument(help="A table of user, item[, rating]; - for stdin.")]
File = Annotated[Path, Argument(help="A model that `jaxemf train` saved.")]
Tags = Annotated[Path | None, Option(help="A table of item, tag[, user][, count].")]
Features = Annotated[Path | None, Option(help="A table of item, feature[, kind].")]
Items = Annotated[Path | None, Option(help="A table of item, title.")]
Scale = Annotated[tuple[float, float] | None, Option(metavar="LOW HIGH", help="The rating scale.")]
Liked = Annotated[float | None, Option(help="The lowest rating that means liking an item.")]
Feedback = Annotated[str | None, Option(help="ratings, or counts for plays and clicks.")]
Duplicates = Annotated[str | None, Option(help="A repeated pair: error, latest, mean or sum.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=NAME", help="As in user=patron or tags.item=1. Repeatable."),
]
Noun = Annotated[str, Option(help="What explanations call an item, such as film.")]
Loss = Annotated[str | None, Option(help="A loss, such as emf_user; by default fit chooses.")]
Rank = Annotated[int | None, Option(help="The number of factors.")]
Epochs = Annotated[int | None, Option(help="Passes over the ratings.")]
Rate = Annotated[float | None, Option(help="The step size.")]
Solver = Annotated[str | None, Option(help="The solver's name, such as sgd or newton.")]
Biases = Annotated[bool | None, Option("--biases/--no-biases", help="User and item biases.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="As in beta=0.05 or user_neighbors.k=20."),
]
Validation = Annotated[Path | None, Option(help="Held-out ratings to judge training by.")]
Checkpoint = Annotated[Path | None, Option(help="A file to keep progress in, and resume from.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Write no progress to stderr.")]
Form = Annotated[Format, Option("--format", help="How to print the result.")]
Users = Annotated[list[str] | None, Option("--user", metavar="ID", help="Repeatable.")]
Length = Annotated[int, Option("-n", help="The length of a list.")]


def ids(index: Any, texts: Iterable[str] | None, what: str) -> Any:
    """Typed ids as the vocabulary has them. An unknown one is refused before any output."""
    from jaxemf.data.ids import parse_ids, rows_of

    return index[rows_of(index, parse_ids(index, texts), what)] if texts else None


def columns(texts: Iterable[str] | None) -> dict[str, Any]:
    """`columns=` from ROLE=NAME texts. A number is a position, and `none` says there is none."""
    found: dict[str, Any] = {}
    for key, text in _pairs("--column", texts).items():
        table, _, role = key.rpartition(".")
        name = int(text) if text.isdecimal() else None if text.lower() == "none" else text
        (found.setdefault(table, {}) if table else found)[role] = name
    return found


def grid(texts: Iterable[str]) -> dict[str, list[Any]]:
    """A sweep's grid from NAME=A,B texts."""
    axes = _pairs("--grid", texts)
    return {name: [_value(one) for one in text.split(",")] for name, text in axes.items()}


def training(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `train` that were given, so that the rest keep the library's defaults."""
    names = "rank", "epochs", "learning_rate", "solver", "biases", "checkpoint"
    options = {name: given[name] for name in names if given[name] is not None}
    for name, text in _pairs("--set", given["settings"]).items():
        graph, _, setting = name.partition(".")
        builder = jaxemf.graphs.BUILDERS.get(graph)
        if builder and setting in inspect.signature(builder).parameters:
            options.setdefault("graphs", {}).setdefault(graph, {})[setting] = _value(text)
        elif name == "normalize":
            options[name] = _value(text)
        else:
            options.setdefault("hyper", {})[name] = _value(text)
    return options


def check_output(given: Mapping[str, Any]) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    from jaxemf.serving.saving.archive import check_destination

    if given["output"] is None:
        return
    target = check_destination(given["output"])
    if given["checkpoint"] and Path(given["checkpoint"]).resolve() == target:
        raise SettingError("-o and --checkpoint name the same file. Give each its own.")
    for name in ("ratings", "tags", "features", "items", "validation"):
        source = Path(given[name] or "")
        if source.is_file() and target.exists() and target.samefile(source):
            raise SettingError(f"-o {source} would overwrite the {name} table. Name another file.")


def dataset(given: Mapping[str, Any]) -> Any:
    """The data set that a command's tables and reader options describe."""
    names = "tags", "features", "items", "scale", "liked", "feedback", "duplicates", "noun"
    options = {name: given[name] or None if name == "scale" else given[name] for name in names}
    with console.table(given["ratings"]) as ratings:
        data = jaxemf.Dataset.from_files(ratings, columns=columns(given["columns"]), **options)
    console.note(f"Read {data!r}.", given["quiet"] and not data.dropped)
    return data


def held_out(path: str | Path, data: Any, given: Mapping[str, Any]) -> Any:
    """Test or validation ratings, read as the same kind of feedback as `data`."""
    with console.table(path) as ratings:
        return jaxemf.Dataset.from_files(
            ratings,
            scale=data.declared_scale,
            feedback=data.feedback,
            duplicates=given["duplicates"],
            columns=columns(given["columns"]),
        )


def _pairs(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise SettingError(f"{flag} takes NAME=VALUE, not {text!r}.")
        if name in pairs:
            raise SettingError(f"{flag} names {name!r} twice. Give it once.")
        pairs[name] = value
    return pairs


def _value(text: str) -> Any:
    """A number, true, false, none or a JSON list; anything else is text."""
    text = text.strip()
    for parse in (int, float, json.loads):
        try:
            return parse(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)
