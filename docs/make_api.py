"""Write api.md from the public docstrings: `python docs/make_api.py`."""

import functools
import inspect
import re
from pathlib import Path

import jaxemf
from jaxemf.data.contents import Contents
from jaxemf.serving.explain import Explanation
from jaxemf.training.sweep import SweepResult

PAGE = Path(__file__).with_name("api.md")


class _Shown(str):
    __repr__ = str.__str__


def signature(function):
    """The parameters and their defaults, without annotations."""
    parameters = [
        each.replace(
            annotation=each.empty,
            default=_Shown(each.default.__name__)
            if inspect.isfunction(each.default)
            else each.default,
        )
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(parameters))


def prose(value):
    """A docstring as Markdown: its sections of arguments become lists."""
    text = inspect.cleandoc(value.__doc__ or "")
    head, *sections = re.split(r"\n\n(Args|Attributes|Raises):\n", text)
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.sub(r"^ {4}(\S[^:\n]*):", r"- **\1**:", body, flags=re.MULTILINE)
        head += f"\n\n{title}:\n\n" + re.sub(r"^ {8}", "  ", entries, flags=re.MULTILINE)
    return head


def entry(name, value, level):
    if isinstance(value, jaxemf.Objective):
        weights = ", ".join(f"{key}={default:g}" for key, default in value.defaults.items())
        yield f"{'#' * level} `{name}`\n\n{prose(value)}" + f"\n\nDefaults: `{weights}`." * bool(
            weights
        )
    elif isinstance(value, property | functools.cached_property):
        yield f"{'#' * level} `{name}`\n\n{prose(value)}"
    elif inspect.isclass(value):
        yield f"{'#' * level} `{name}`\n\n{prose(value)}"
        bases = [base for base in value.__mro__ if base is value or base is Contents]
        fields = {field for base in bases for field in inspect.get_annotations(base)}
        for member in dict.fromkeys(member for base in bases for member in vars(base)):
            if not member.startswith("_") and member not in fields:
                yield from entry(f"{name}.{member}", getattr(value, member), level + 1)
    elif inspect.isroutine(value):
        yield f"{'#' * level} `{name}{signature(value)}`\n\n{prose(value)}"


def page():
    parts = ["# API reference", "Generated from the docstrings by `python docs/make_api.py`."]
    public = {name: getattr(jaxemf, name) for name in jaxemf.__all__}
    parts.append("## `jaxemf`")
    for name, value in (public | {"Explanation": Explanation, "SweepResult": SweepResult}).items():
        parts += entry(name, value, 3)
    for name, module in public.items():
        if inspect.ismodule(module):
            parts.append(f"## `jaxemf.{name}`\n\n{prose(module)}")
            own = [
                k
                for k, v in vars(module).items()
                if getattr(v, "__module__", "") == module.__name__
            ]
            for member in getattr(module, "__all__", own if name == "errors" else ()):
                if not member.startswith(("check_", "require_")):
                    parts += entry(f"{name}.{member}", getattr(module, member), 3)
    return "\n\n".join(part.rstrip() for part in parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
