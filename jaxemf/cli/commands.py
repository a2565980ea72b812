"""The commands: options in, a call to the library, a table out.

The library loads inside them, so that `--help` waits for neither JAX nor pandas.
"""

import contextlib
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import jaxemf
from jaxemf.cli import console, reading, rules
from jaxemf.cli import options as o
from jaxemf.errors import SettingError

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

_STRUCTURED_USERS = 256  # at a time: a structured explanation holds the user's whole history


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Explainable matrix factorization: recommenders that can say why."""
    if version or context.invoked_subcommand is None:
        print(f"jaxemf {jaxemf.__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def demo(
    data: Annotated[str | None, Option(help="A named data set, such as ml-100k.")] = None,
    path: Annotated[Path | None, Option(help="Its folder or zip; else it is downloaded.")] = None,
    model: o.Loss = None,
    users: o.Users = None,
    n: o.Length = 3,
    seed: o.Seed = 0,
    quiet: o.Quiet = False,
) -> None:
    """Train on a catalog, and show explained lists and their accuracy."""
    if path and not data:
        raise SettingError("--path needs --data NAME, to say which data set it holds.")
    loss = _loss(model)
    whole = jaxemf.datasets.load(data, path) if data else jaxemf.datasets.generate()
    ids = o.ids(whole.users, users, "user") if users else whole.users[whole.user_counts > 0][:2]
    source = data or "A generated catalog, in which every title, tag and name is made up"
    console.write([f"{source}.\n{whole!r}\n"])
    train_set, test_set = jaxemf.split.per_user(whole, seed=seed)
    trained = _learn(loss, train_set, seed=seed, progress=console.has_progress(quiet))
    console.write([f"{trained!r}\n\n"])
    _output().show([trained.recommend(ids, n)], "table", wrap=True)
    console.write([f"\nOn {len(test_set):,} held-out {whole.feedback}:\n"])
    _output().show_metrics(jaxemf.evaluate(trained, test_set), "table")


@app.command()
@o.taking(reading.DATASET, o.TRAINING)
def train(
    ratings: o.Ratings,
    output: o.Output,
    model: o.Loss = None,
    quick: Annotated[bool, Option("--quick", help="Have fit make only lists, sooner.")] = False,
    seed: o.Seed = 0,
    quiet: o.Quiet = False,
    **given: Any,
) -> None:
    """Train a model and save it."""
    o.check_output(output, given)
    options = o.training(loss := _loss(model), seed, given) | ({"quick": True} if quick else {})
    if quick and loss:
        raise SettingError("--quick is an option of fit. Leave it out, or leave out --model.")
    data = reading.dataset(ratings, given, quiet)
    if given["validation"]:
        options["validation"] = reading.further(given["validation"], data, given)
        data = data.without_tags_on(options["validation"])
    trained = _learn(loss, data, **options, progress=console.has_progress(quiet))
    _save(trained, output, quiet)


@app.command()
@o.taking(rules.USERS, rules.ITEMS, rules.LISTS, o.TEMPLATES, reading.RATINGS)
def recommend(
    file: o.File,
    users: o.Users = None,
    n: o.Length = 10,
    history: Annotated[Path | None, Option(help="Ratings of new people to serve instead.")] = None,
    unknown: Annotated[
        str, Option(help="For an unknown user, or item in a history: raise, or fallback.")
    ] = "raise",
    explain: o.Explain = True,
    full: Annotated[bool, Option("--full", help="Give every style; in JSON, all shares.")] = False,
    explainable_only: Annotated[
        bool, Option("--explainable-only", help="List only items with evidence for them.")
    ] = False,
    explainability: Annotated[float, Option(help="A bonus for explainable items; try 1.")] = 0.0,
    graph: Annotated[str, Option(help="The graph behind that bonus.")] = "user_neighbors",
    repeat: o.Repeat = False,
    horizon: Annotated[str | None, Option(help="For fit's lists: now, next or any.")] = None,
    form: Annotated[o.ListFormat, Option("--format", help="How to print.")] = o.ListFormat["table"],
    **given: Any,
) -> None:
    """List each user's best unseen items, with reasons. No --user means everyone."""
    if history and (users or given["user_file"]):
        raise SettingError("--user and --history both say whom to serve. Give one of them.")
    model, structured = _worded(jaxemf.load(file), given), explain and form in ("json", "html")
    options = rules.keywords(model.data, given) | {
        "n": n,
        "explain": "structured" if structured else explain and ("full" if full else True),
        "unknown": unknown if history or unknown != "skip" else "fallback",
        "explainable_only": explainable_only,
        "explainability": explainability,
        "graph": graph,
        "repeat": repeat,
        "horizon": horizon,
    }
    if history:
        people = reading.further(history, model.data, given, as_history=True)
        return _output().show([model.recommend_for(people, **options)], form, full=full)
    model.require_people("serving a user")
    ids = rules.users(model.data, users, given["user_file"], given, unknown != "raise")
    step = _STRUCTURED_USERS if structured else len(ids) + 1
    lists = (
        model.recommend(ids[at : at + step], **options) for at in range(0, len(ids) or 1, step)
    )
    _output().show(lists, form, full=full)


@app.command()
@o.taking(rules.ITEMS, o.TEMPLATES, reading.TABLE)
def similar(
    file: o.File,
    item: Annotated[str, Argument(help="An item's id.")],
    n: o.Length = 10,
    explain: o.Explain = True,
    form: o.Form = o.Format["table"],
    **given: Any,
) -> None:
    """List the items most like one."""
    model = _worded(jaxemf.load(file), given)
    (one,), options = o.ids(model.data.items, [item], "item"), rules.keywords(model.data, given)
    _output().show([model.similar_items(one, n, explain, **options)], form)


@app.command("explain")
@o.taking(o.TEMPLATES)
def explain_pair(
    file: o.File,
    user: Annotated[str, Argument(help="A user's id.")],
    item: Annotated[str, Argument(help="An item's id.")],
    n: o.Length = 10,
    repeat: o.Repeat = False,
    as_json: Annotated[bool, Option("--json", help="Print every field.")] = False,
    **given: Any,
) -> None:
    """Say all that speaks for one item, and without what it would leave the user's list."""
    model = _worded(jaxemf.load(file), given)
    pair = *o.ids(model.data.users, [user], "user"), *o.ids(model.data.items, [item], "item")
    why = model.explain(*pair, n=n, repeat=repeat)
    lines = [why.title, why.full_text, *([why.counterfactual.text] if why.counterfactual else [])]
    console.write([_output().to_json(why.to_dict(True)) if as_json else "\n".join(lines), "\n"])


@app.command()
@o.taking(reading.FURTHER)
def update(
    file: o.File,
    ratings: Annotated[Path | None, Argument(help="A table of new rows; - for stdin.")] = None,
    output: o.Replacement = None,
    quiet: o.Quiet = False,
    **given: Any,
) -> None:
    """Add new rows, users and items to a model, with no tuning."""
    if not (ratings or given["tags"] or given["features"] or given["items"]):
        raise SettingError(
            "there is nothing to add. Give a table of rows, --tags, --features or --items."
        )
    o.check_output(output or file, given)
    model = jaxemf.load(file)
    with console.table(ratings) if ratings else contextlib.nullcontext() as table:
        updated = model.update(table, **reading.keywords(given, reading.FURTHER))
    console.note(f"Now {updated.data!r}", quiet and updated.data.dropped == model.data.dropped)
    _save(updated, output or file, quiet)


@app.command()
@o.taking(rules.USERS, reading.TABLE)
def forget(
    file: o.File,
    users: o.Users = None,
    unknown: Annotated[str, Option(help="For an unknown user: raise, or skip.")] = "raise",
    output: o.Replacement = None,
    quiet: o.Quiet = False,
    **given: Any,
) -> None:
    """Remove people from a model: their ids, rows and tags, and all that was learned from them."""
    if not (users or given["user_file"]):
        raise SettingError("say whom to forget, with --user or --user-file.")
    o.check_output(output or file, given)
    model = jaxemf.load(file)
    ids = rules.users(model.data, users, given["user_file"], given, True)
    _save(model.forget(ids, cast(Any, unknown)), output or file, quiet)


@app.command()
def export(file: o.File, output: o.Output, quiet: o.Quiet = False) -> None:
    """Save a model without its people. It serves `recommend --history` and `similar`."""
    if output.exists() and output.samefile(file):
        raise SettingError(
            "-o names the model itself, whose people would be lost. Name another file."
        )
    jaxemf.load(file).save(output, people=False)
    console.note(f"Saved the model without its people to {output}.", quiet)


@app.command()
@o.taking(reading.TABLE)
def predict(
    file: o.File,
    pairs: Annotated[Path, Argument(help="A table of user, item; - for stdin.")],
    unknown: Annotated[str, Option(help="For an unknown id: raise, or fallback.")] = "raise",
    form: o.Form = o.Format["table"],
    **given: Any,
) -> None:
    """Predict the rating of each pair."""
    from jaxemf.data.reading.options import Options
    from jaxemf.data.reading.reader import read_pairs

    model, options = jaxemf.load(file), Options(**reading.keywords(given, reading.TABLE))
    with console.table(pairs) as source:
        frame = read_pairs(source, model.data.users, model.data.items, options)
    predictions = model.predict(frame["user"], frame["item"], cast(Any, unknown))
    _output().show([frame.assign(prediction=predictions)], form)


@app.command()
@o.taking(reading.RATINGS)
def evaluate(
    file: o.File,
    test: Annotated[Path, Argument(help="Held-out ratings; - for stdin.")],
    n: o.Length = 10,
    repeat: o.Repeat = False,
    form: o.Form = o.Format["table"],
    **given: Any,
) -> None:
    """Measure a model's accuracy and explainability on held-out ratings."""
    model = jaxemf.load(file)
    _output().show_metrics(
        jaxemf.evaluate(model, reading.further(test, model.data, given), n=n, repeat=repeat), form
    )


@app.command()
@o.taking(reading.DATASET, o.TRAINING)
def sweep(
    ratings: o.Ratings,
    model: Annotated[str, Option(help="A loss, such as emf_user.")],
    grid: Annotated[list[str], Option(metavar="NAME=A,B", help="Values to try. Repeatable.")],
    output: Annotated[Path | None, Option("--output", "-o", help="Save the best model.")] = None,
    select: Annotated[str | None, Option(help="The metric to pick by, such as rmse.")] = None,
    folds: Annotated[int | None, Option(help="Cross-validate over this many folds.")] = None,
    halving: Annotated[bool, Option("--halving", help="Drop poor cells early.")] = False,
    seed: o.Seed = 0,
    quiet: o.Quiet = False,
    form: o.Form = o.Format["table"],
    **given: Any,
) -> None:
    """Train every combination of the values, and print a row for each."""
    o.check_output(output, given)
    axes = o.grid(grid)
    options = o.training(loss := jaxemf.losses.named(model), seed, given)
    data = reading.dataset(ratings, given, quiet)
    if given["validation"]:
        options["validation"] = reading.further(given["validation"], data, given)
        data = data.without_tags_on(options["validation"])
    options |= {"select": select, "folds": folds, "halving": halving}
    result = jaxemf.sweep(loss, data, axes, **options, progress=console.has_progress(quiet))
    if output and not result.interrupted:  # the best of a few cells must not replace a model
        result.best.save(output)
        console.note(f"Saved the best model to {output}.", quiet)
    _output().show([result.table], form)
    if result.interrupted:
        raise typer.Exit(130)


def _loss(name: str | None) -> Any:
    return None if name in (None, "fit") else jaxemf.losses.named(name)


def _learn(loss: Any, data: Any, **options: Any) -> Any:
    return jaxemf.fit(data, **options) if loss is None else jaxemf.train(loss, data, **options)


def _worded(model: Any, given: dict[str, Any]) -> Any:
    return model.with_templates(given["templates"]) if given["templates"] else model


def _save(model: Any, path: Path, quiet: bool) -> None:
    model.save(path)
    console.note(f"Saved {model!r} to {path}.", quiet)


def _output() -> ModuleType:
    from jaxemf.cli import output

    return output
