"""Every public call. An entry does its setup on an `Input` and returns the call to be timed."""

import jax
import numpy as np

import jaxemf
from jaxemf import Dataset, baselines, gradients, graphs, losses, split

OBJECTIVES = [name for name, loss in losses.BUILTIN.items() if name == loss.name != "blend"]


def _graph(name):
    """The graph as training gets it, or else all its cells."""

    def build(data):
        graph = graphs.BUILDERS[name](data)
        if graph.axes == ("users", "items"):
            return graph.at(data.user_rows, data.item_rows)
        return graph.operand() if graph.axes[0] == graph.axes[1] else graph.sparse()

    return lambda source: lambda: build(source.train)


def _objective(name):
    return lambda source: lambda: jaxemf.train(losses.named(name), source.train)


def _from_frames(source):
    frame = source.train.to_frame()
    return lambda: Dataset.from_frames(frame)


def _sweep(source):
    grid = {"beta": [0.02, 0.04, 0.08, 0.16], "rank": [16, 32]}
    return lambda: jaxemf.sweep(losses.mf, source.train, grid, validation=source.test)


def _on_train(call):
    return lambda source: lambda: call(source.train)


def _optimize(data):
    arrays = jaxemf.prepare(losses.mf, data)
    return jax.block_until_ready(
        jaxemf.optimize(losses.mf, jaxemf.initialize(losses.mf, arrays), arrays)
    )


def _compare(data):
    return jaxemf.compare(
        {"mf": losses.mf, "biases": baselines.biases}, data, seeds=2, metrics="rmse"
    )


def _first_save(source):
    """A model's first save finds the two neighbor graphs that explanations need."""
    model = jaxemf.load(saved(source, "mf"))
    parts, path = (model.data, model.ranker, model.rater), source.folder / "copy.jaxemf"
    return lambda: jaxemf.Model(*parts, graphs.GraphSet(model.data)).save(path)


def trainer(kind):
    return jaxemf.fit if kind == "fit" else lambda data: jaxemf.train(losses.mf, data)


def saved(source, kind):
    """The path of this input's model of one kind, "mf" or "fit", trained if it is not there."""
    path = source.folder / f"{kind}.jaxemf"
    if not path.exists():
        trainer(kind)(source.train).save(path)
    return path


def _serving(kind):
    """Calls on a model that was loaded from its file, as a server would hold it."""

    def on_model(call):
        def setup(source):
            model = jaxemf.load(saved(source, kind))
            data = model.data
            busy = np.flatnonzero(data.user_counts)
            user = busy[np.argsort(data.user_counts[busy])[len(busy) // 2]]  # the median one
            history = data.take(data.user_rows == user).to_frame()[["item", "rating"]]
            context = {
                "source": source,
                "user": data.users[user],
                "many": data.users[busy[:: -(-len(busy) // 10_000)]],
                "history": history,
                "item": history["item"].iloc[0],
                "today": source.test.to_frame()[::30],
                "pairs": [source.test.to_frame()[role] for role in ("user", "item")],
            }
            return lambda: call(model, **context)

        return setup

    calls = {
        "save": lambda model, source, **_: model.save(source.folder / "copy.jaxemf"),
        "load": lambda model, source, **_: jaxemf.load(saved(source, kind)),
        "predict the test rows": lambda model, pairs, **_: model.predict(*pairs, "fallback"),
        "top 10, one user": lambda model, user, **_: model.recommend(user, explain=False),
        "the same, explained": lambda model, user, **_: model.recommend(user),
        "top 10, up to 10,000 users": lambda model, many, **_: model.recommend(many, explain=False),
        "those, explained": lambda model, many, **_: model.recommend(many),
        "explain one pair": lambda model, user, item, **_: model.explain(user, item),
        "similar_items": lambda model, item, **_: model.similar_items(item),
        "recommend_for": lambda model, history, **_: model.recommend_for(history),
        "one user, under rules": lambda model, user, item, **_: model.recommend(
            user, explain=False, boost={item: 2}, deny={user: item}, at_most={"tag": 2}
        ),
        "evaluate": lambda model, source, **_: jaxemf.evaluate(model, source.test),
        "explainability_curve": lambda model, **_: jaxemf.explainability_curve(model, [0, 0.1]),
        "update": lambda model, today, **_: model.update(today),
        "forget": lambda model, user, **_: model.forget(user),
        "save without people": lambda model, source, **_: model.save(
            source.folder / "copy.jaxemf", people=False
        ),
    }
    if kind == "fit":  # the rest do what they do for factors, or what `update` does
        del calls["explainability_curve"], calls["forget"]
    return {f"{kind}: {name}": on_model(call) for name, call in calls.items()}


CALLS = {
    "from_files": lambda source: lambda: Dataset.from_files(source.folder / "train.csv"),
    "from_frames": _from_frames,
    "split.per_user": _on_train(split.per_user),
    "split.random": _on_train(split.random),
    "split.filter_counts": _on_train(lambda data: split.filter_counts(data, user_ratings=3)),
    **{f"graphs.{name}": _graph(name) for name in graphs.BUILDERS},
    **{f"train {name}": _objective(name) for name in OBJECTIVES},
    "fit": _on_train(jaxemf.fit),
    "fit, quick": _on_train(lambda data: jaxemf.fit(data, quick=True)),
    "baselines.biases": _on_train(baselines.biases),
    "prepare and optimize": _on_train(_optimize),
    "check_gradients": _on_train(
        lambda data: jaxemf.check_gradients(losses.mf, gradients.mf, data)
    ),
    "cross_validate, 2 folds": _on_train(
        lambda data: jaxemf.cross_validate(losses.mf, data, folds=2, metrics="rmse")
    ),
    "compare, 2 models, 2 seeds": _on_train(_compare),
    "sweep of 8 cells": _sweep,
    "mf: first save": _first_save,
    **_serving("mf"),
    **_serving("fit"),
}

# Arguments of Python, run in the input's folder.
COMMANDS = {
    "import": ["-c", "from jaxemf import train"],
    "jaxemf --help": ["--help"],
    "jaxemf demo": ["demo"],
    "jaxemf train --model mf": ["train", "train.csv", "--model", "mf", "-o", "copy.jaxemf"],
    "jaxemf train": ["train", "train.csv", "-o", "copy.jaxemf"],
    "jaxemf recommend --user": ["recommend", "fit.jaxemf", "--user", "1"],
    "jaxemf recommend": ["recommend", "fit.jaxemf", "--format", "csv"],
    "jaxemf similar": ["similar", "fit.jaxemf", "1"],
    "jaxemf update": ["update", "fit.jaxemf", "today.csv", "-o", "copy.jaxemf"],
    "jaxemf export": ["export", "fit.jaxemf", "-o", "copy.jaxemf"],
    "jaxemf predict": ["predict", "fit.jaxemf", "test.csv", "--format", "csv"],
    "jaxemf evaluate": ["evaluate", "fit.jaxemf", "test.csv"],
    "jaxemf sweep": ["sweep", "train.csv", "--model", "mf", "--grid", "beta=.02,.04,.08,.16"],
}
