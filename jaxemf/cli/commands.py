"""The commands: options in, a call to the library, a table out.

The library loads inside them, so that `--help` waits for neither JAX nor pandas.
"""

from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import jaxemf
from jaxemf.cli import console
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
def train(
    context: typer.Context,
    ratings: o.Ratings,
    output: Annotated[Path, Option("--output", "-o", help="Where to save the model.")],
    tags: o.Tags = None, features: o.Features = None, items: o.Items = None,
    model: o.Loss = None, rank: o.Rank = None, epochs: o.Epochs = None,
    learning_rate: o.Rate = None, solver: o.Solver = None, biases: o.Biases = None,
    settings: o.Settings = None, validation: o.Validation = None,
    checkpoint: o.Checkpoint = None,
    scale: o.Scale = None, liked: o.Liked = None, feedback: o.Feedback = None,
    duplicates: o.Duplicates = None, columns: o.Columns = None, noun: o.Noun = "item",
    seed: o.Seed = 0, quiet: o.Quiet = False,
) -> None:  # fmt: skip
    """Train a model and save it."""
    o.check_output(context.params)
    loss, options = _loss(model), o.training(context.params)
    if (options or validation) and loss is None:
        raise SettingError(
            "without --model, fit chooses the rank, the solver and every other setting itself. "
            "Add --model NAME, such as emf_user, or leave those options out."
        )
    data = o.dataset(context.params)
    if validation:
        options["validation"] = o.held_out(validation, data, context.params)
    trained = _learn(loss, data, **options, seed=seed, progress=console.has_progress(quiet))
    trained.save(output)
    console.note(f"Saved {trained!r} to {output}.", quiet)


@app.command()
def recommend(
    file: o.File,
    users: o.Users = None,
    n: o.Length = 10,
    history: Annotated[Path | None, Option(help="Ratings of new people to serve instead.")] = None,
    explain: Annotated[bool, Option(help="Give the reasons for each item.")] = True,
    allow: Annotated[list[str] | None, Option(metavar="ID", help="List only these items.")] = None,
    deny: Annotated[list[str] | None, Option(metavar="ID", help="Never list these items.")] = None,
    explainable_only: Annotated[
        bool, Option("--explainable-only", help="List only items with evidence for them.")
    ] = False,
    explainability: Annotated[float, Option(help="A bonus for explainable items; try 1.")] = 0.0,
    graph: Annotated[str, Option(help="The graph behind that bonus.")] = "user_neighbors",
    form: Annotated[o.ListFormat, Option("--format", help="How to print.")] = o.ListFormat["table"],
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
    }
    if history:
        with console.table(history) as source:
            return _output().show([model.recommend_for(source, **options)], form)
    ids = o.ids(model.data.users, users, "user") if users else model.data.users
    step = _STRUCTURED_USERS if structured else len(ids)
    _output().show(
        (model.recommend(ids[at : at + step], **options) for at in range(0, len(ids), step)), form
    )


@app.command()
def predict(
    file: o.File,
    pairs: Annotated[Path, Argument(help="A table of user, item; - for stdin.")],
    unknown: Annotated[str, Option(help="For an unknown id: raise, or fallback.")] = "raise",
    columns: o.Columns = None,
    form: o.Form = o.Format["table"],
) -> None:
    """Predict the rating of each pair."""
    from jaxemf.data.ratings import read_pairs

    model = jaxemf.load(file)
    with console.table(pairs) as source:
        frame = read_pairs(source, model.data.users, model.data.items, o.columns(columns))
    predictions = model.predict(frame["user"], frame["item"], cast(Any, unknown))
    _output().show([frame.assign(prediction=predictions)], form)


@app.command()
def evaluate(
    context: typer.Context,
    file: o.File,
    test: Annotated[Path, Argument(help="Held-out ratings; - for stdin.")],
    n: o.Length = 10,
    duplicates: o.Duplicates = None,
    columns: o.Columns = None,
    form: o.Form = o.Format["table"],
) -> None:
    """Measure a model's accuracy and explainability on held-out ratings."""
    model = jaxemf.load(file)
    _output().show_metrics(
        jaxemf.evaluate(model, o.held_out(test, model.data, context.params), n=n), form
    )


@app.command()
def sweep(
    context: typer.Context,
    ratings: o.Ratings,
    model: Annotated[str, Option(help="A loss, such as emf_user.")],
    grid: Annotated[list[str], Option(metavar="NAME=A,B", help="Values to try. Repeatable.")],
    output: Annotated[Path | None, Option("--output", "-o", help="Save the best model.")] = None,
    select: Annotated[str | None, Option(help="The metric to pick by, such as rmse.")] = None,
    folds: Annotated[int | None, Option(help="Cross-validate over this many folds.")] = None,
    halving: Annotated[bool, Option("--halving", help="Drop poor cells early.")] = False,
    tags: o.Tags = None, features: o.Features = None, items: o.Items = None,
    rank: o.Rank = None, epochs: o.Epochs = None,
    learning_rate: o.Rate = None, solver: o.Solver = None, biases: o.Biases = None,
    settings: o.Settings = None, validation: o.Validation = None,
    checkpoint: o.Checkpoint = None,
    scale: o.Scale = None, liked: o.Liked = None, feedback: o.Feedback = None,
    duplicates: o.Duplicates = None, columns: o.Columns = None, noun: o.Noun = "item",
    seed: o.Seed = 0, quiet: o.Quiet = False, form: o.Form = o.Format["table"],
) -> None:  # fmt: skip
    """Train every combination of the values, and print a row for each."""
    o.check_output(context.params)
    axes = o.grid(grid)
    loss, options = jaxemf.losses.named(model), o.training(context.params)
    data = o.dataset(context.params)
    if validation:
        options["validation"] = o.held_out(validation, data, context.params)
    if "seed" not in axes:
        options["seed"] = seed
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
