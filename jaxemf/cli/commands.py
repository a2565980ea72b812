"""The commands: options in, a call to the library, a table out.

The library loads inside them, so that `--help` waits for neither JAX nor pandas.
"""

from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import jaxemf
from jaxemf.cli import console, reading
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
    output: Annotated[Path, Option("--output", "-o", help="Where to save the model.")],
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
    trained.save(output)
    console.note(f"Saved {trained!r} to {output}.", quiet)


@app.command()
@o.taking(reading.RATINGS)
def recommend(
    file: o.File,
    users: o.Users = None,
    n: o.Length = 10,
    history: Annotated[Path | None, Option(help="Ratings of new people to serve instead.")] = None,
    unknown: Annotated[str, Option(help="For an unknown item in it: raise, or skip.")] = "raise",
    explain: Annotated[bool, Option(help="Give the reasons for each item.")] = True,
    allow: Annotated[list[str] | None, Option(metavar="ID", help="List only these items.")] = None,
    deny: Annotated[list[str] | None, Option(metavar="ID", help="Never list these items.")] = None,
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
    if users and history:
        raise SettingError("--user and --history both say whom to serve. Give one of them.")
    model, structured = jaxemf.load(file), explain and form in ("json", "html")
    options = {
        "n": n,
        "explain": "structured" if structured else explain,
        "allow": o.ids(model.data.items, allow, "item"),
        "deny": o.ids(model.data.items, deny, "item"),
        "explainable_only": explainable_only,
        "explainability": explainability,
        "graph": graph,
        "repeat": repeat,
        "horizon": horizon,
    }
    if history:
        people = reading.further(history, model.data, given, as_history=True)
        return _output().show(
            [model.recommend_for(people, unknown=cast(Any, unknown), **options)], form
        )
    ids = o.ids(model.data.users, users, "user") if users else model.data.users
    step = _STRUCTURED_USERS if structured else len(ids)
    _output().show(
        (model.recommend(ids[at : at + step], **options) for at in range(0, len(ids), step)), form
    )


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


def _output() -> ModuleType:
    from jaxemf.cli import output

    return output
