"""The sentences of explanations, and a user's replacements for them."""

import functools
import importlib.resources
import os
import string
import tomllib
from collections.abc import Mapping
from pathlib import Path

from jaxemf.errors import SettingError, check_names

Templates = Mapping[str, str]
EVERYWHERE = "noun", "nouns", "verb"  # the fields that any template may use


@functools.cache
def english() -> Templates:
    """The default of every template."""
    file = importlib.resources.files("jaxemf.serving.explain") / "english.toml"
    return tomllib.loads(file.read_text("utf-8"))


def read_templates(given: Templates | str | os.PathLike[str]) -> dict[str, str]:
    """Replacements from a mapping or a TOML file. Each may hold only its own plain fields."""
    if isinstance(given, str | os.PathLike):
        try:
            given = tomllib.loads(Path(given).read_text("utf-8-sig"))
        except ValueError as error:
            raise SettingError(
                f'{given} is not TOML in UTF-8 ({error}). Write lines such as verb = "bought".'
            ) from None
    if not isinstance(given, Mapping):
        raise SettingError(
            f"templates map names to texts, as in {{'verb': 'read'}}, not {given!r}."
        )
    for name, text in given.items():
        default = "feature" if str(name).startswith("feature_") else name
        check_names("template", [default], english())
        if not isinstance(text, str):
            raise SettingError(f"the template {name!r} must be text, not {text!r}.")
        known = {*_fields(default, english()[default]), *EVERYWHERE}
        check_names(f"field of the template {name!r},", _fields(name, text), known)
    if len(given.get("months", english()["months"]).split()) != 12:
        raise SettingError("the template 'months' must be twelve names with spaces between them.")
    return dict(given)


def _fields(name: str, text: str) -> list[str]:
    """With any conversion or format attached, so that no name matches those."""
    try:
        parts = list(string.Formatter().parse(text))
    except ValueError as error:
        raise SettingError(
            f"the template {name!r} has a stray brace ({error}). Double it."
        ) from None
    return [
        field + f"!{conversion}" * bool(conversion) + f":{spec}" * bool(spec)
        for _, field, spec, conversion in parts
        if field is not None
    ]
