"""Write api.md from the public docstrings: `python docs/make_api.py`."""

import functools
import inspect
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


def summary(value):
    """The first paragraph of a docstring, on one line."""
    return " ".join(inspect.cleandoc(value.__doc__ or "").split("\n\n")[0].split())


def entry(name, value):
    if isinstance(value, jaxemf.Objective):
        weights = ", ".join(f"{key}={default:g}" for key, default in value.defaults.items())
        yield f"- `{name}`" + f": `{weights}`" * bool(weights)
    elif inspect.isclass(value) or isinstance(value, property | functools.cached_property):
        yield f"- `{name}`: {summary(value)}"
        bases = [base for base in getattr(value, "__mro__", ()) if base in (value, Contents)]
        fields = {field for base in bases for field in inspect.get_annotations(base)}
        for member in dict.fromkeys(member for base in bases for member in vars(base)):
            if not member.startswith("_") and member not in fields:
                yield from (f"  {line}" for line in entry(member, getattr(value, member)))
    elif inspect.isroutine(value):
        yield f"- `{name}{signature(value)}`: {summary(value)}"


def page():
    lines = [
        "# API index",
        "",
        "`help(name)` has each one's arguments. A loss is shown with its defaults.",
    ]
    public = {name: getattr(jaxemf, name) for name in jaxemf.__all__}
    lines += ["", "## `jaxemf`", ""]
    for name, value in (public | {"Explanation": Explanation, "SweepResult": SweepResult}).items():
        lines += entry(name, value)
    for name, module in public.items():
        if inspect.ismodule(module):
            lines += ["", f"## `jaxemf.{name}`", "", summary(module), ""]
            own = [
                k
                for k, v in vars(module).items()
                if getattr(v, "__module__", "") == module.__name__
            ]
            for member in getattr(module, "__all__", own if name == "errors" else ()):
                if not member.startswith(("check_", "require_")):
                    lines += entry(member, getattr(module, member))
    return "\n".join(lines).replace("\n\n\n", "\n\n") + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
