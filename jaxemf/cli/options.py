"""The options that commands share, and the library's arguments that they stand for."""

import enum
import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxemf.errors import SettingError

Shared = dict[str, Any]  # options that several commands take: each one's annotation, by name
Format = enum.StrEnum("Format", "table csv json")
ListFormat = enum.StrEnum("ListFormat", "table csv json html")

Ratings = Annotated[Path, Argument(help="A table of user, item[, rating]; - for stdin.")]
File = Annotated[Path, Argument(help="A model that `jaxemf train` saved.")]
Loss = Annotated[str | None, Option(help="A loss, such as emf_user; by default fit chooses.")]
TRAINING: Shared = {
    "rank": Annotated[int | None, Option(help="The number of factors.")],
    "epochs": Annotated[int | None, Option(help="Passes over the ratings.")],
    "learning_rate": Annotated[float | None, Option(help="The step size.")],
    "solver": Annotated[str | None, Option(help="The solver's name, such as sgd or newton.")],
    "biases": Annotated[bool | None, Option("--biases/--no-biases", help="User and item biases.")],
    "settings": Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="As in beta=0.05 or user_neighbors.k=20."),
    ],
    "validation": Annotated[Path | None, Option(help="Held-out ratings to judge training by.")],
    "checkpoint": Annotated[Path | None, Option(help="A file to keep progress in, and resume.")],
}
TEMPLATES: Shared = {
    "templates": Annotated[Path | None, Option(help="A TOML file of sentences for the reasons.")]
}
Output = Annotated[Path, Option("--output", "-o", help="Where to save the model.")]
Replacement = Annotated[Path | None, Option("--output", "-o", help="By default, FILE itself.")]
Explain = Annotated[bool, Option(help="Give the reasons for each item.")]
Seed = Annotated[int, Option(help="The same seed gives the same result.")]
Repeat = Annotated[bool, Option("--repeat", help="List items that were chosen before, too.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Write no progress to stderr.")]
Form = Annotated[Format, Option("--format", help="How to print the result.")]
Users = Annotated[list[str] | None, Option("--user", metavar="ID", help="Repeatable.")]
Length = Annotated[int, Option("-n", help="The length of a list.")]


def taking(*groups: Shared) -> Callable[[Any], Any]:
    """Give a command these options too. They come in its `**given`, and default to None."""

    def extend(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for group in groups
            for name, kind in group.items()
        ]
        command.__signature__ = inspect.Signature([*own, *more])
        return command

    return extend


def ids(index: Any, texts: Iterable[str] | None, what: str) -> Any:
    """Typed ids as the vocabulary has them. An unknown one is refused before any output."""
    from jaxemf.data.ids import parse_ids, rows_of

    return index[rows_of(index, parse_ids(index, texts), what)] if texts else None


def grid(texts: Iterable[str]) -> dict[str, list[Any]]:
    """A sweep's grid from NAME=A,B texts."""
    axes = pairs("--grid", texts)
    return {name: [value(one) for one in text.split(",")] for name, text in axes.items()}


def training(loss: Any, seed: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `train` that were given, so that the rest keep the library's defaults."""
    from jaxemf.training.grid import interpret

    names = "rank", "epochs", "learning_rate", "solver", "biases", "checkpoint"
    options = {name: given[name] for name in names if given[name] is not None}
    values = {name: value(text) for name, text in pairs("--set", given["settings"]).items()}
    if loss is None and (options or values or given["validation"]):
        raise SettingError(
            "without --model, fit chooses the rank, the solver and every other setting itself. "
            "Add --model NAME, such as emf_user, or leave those options out."
        )
    return {"seed": seed} | options | (interpret(loss, values) if values else {})


def check_output(output: Path | None, given: Mapping[str, Any]) -> None:
    """Refuse, before any work, an output that cannot be written or that holds other data."""
    from jaxemf.serving.saving.archive import check_destination

    if output is None:
        return
    target = check_destination(output)
    if given.get("checkpoint") and Path(given["checkpoint"]).resolve() == target:
        raise SettingError("-o and --checkpoint name the same file. Give each its own.")


def pairs(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    """NAME=VALUE texts by name."""
    found = {}
    for text in texts or ():
        name, _, given = (part.strip() for part in text.partition("="))
        if not name or not given:
            raise SettingError(f"{flag} takes NAME=VALUE, not {text!r}.")
        if name in found:
            raise SettingError(f"{flag} names {name!r} twice. Give it once.")
        found[name] = given
    return found


def repeatable(flag: str, metavar: str, about: str) -> Any:
    """The annotation of an option that takes a text, any number of times."""
    return Annotated[list[str] | None, Option(flag, metavar=metavar, help=f"{about} Repeatable.")]


def value(text: str) -> Any:
    """A number, true, false, none or a JSON list; anything else is text."""
    text = text.strip()
    for parse in (int, float, json.loads):
        try:
            return parse(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)
