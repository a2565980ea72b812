"""The saved model: what goes into the file, and what a file must satisfy to be loaded."""

import dataclasses
import os
from typing import Any

import jax
import numpy as np

from jaxemf.data.contents import Census
from jaxemf.data.dataset import Dataset, Taggings
from jaxemf.data.events import Events
from jaxemf.errors import ModelFileError
from jaxemf.graphs import GraphSet
from jaxemf.objectives.arrays import Params
from jaxemf.objectives.losses import BUILTIN
from jaxemf.serving.explain.sequels import sequels
from jaxemf.serving.explain.templates import read_templates
from jaxemf.serving.saving import archive
from jaxemf.serving.saving.code import with_code, without_code
from jaxemf.serving.saving.departed import without_departed
from jaxemf.serving.saving.encoding import Codec
from jaxemf.serving.scorers.predicted import Predicted
from jaxemf.serving.scorers.scorer import SCORERS
from jaxemf.serving.trained import Parts, Trained

# With `SCORERS`, all that a file may ask to have built, by its name there.
RECORDS: dict[str, type] = {
    "dataset": Dataset,
    "census": Census,
    "events": Events,
    "taggings": Taggings,
    "trained": Trained,
    "params": Params,
}
_MISFIT = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


def save(model: Parts, path: str | os.PathLike[str], people: bool) -> None:
    """Write `model` to one file. A kill or a full disk leaves an earlier file there whole."""
    if jax.process_index() != 0:  # every process holds the same model
        return
    from jaxemf.serving.saving.anonymous import without_people  # it loads the solvers

    archive.check_destination(path)
    data, ranker, rater, graphs, report, templates = (
        without_departed(model) if people else without_people(model)
    )
    for name in ("user_neighbors", "item_neighbors") if len(data) else ():
        graphs.get(name)  # found once now, rather than by every process that explains
    sequels(graphs)
    codec = Codec(SCORERS | RECORDS)
    parts = {
        "data": data,
        "ranker": without_code(ranker),
        "rater": "ranker" if rater is ranker else rater and without_code(rater),
        "graph_settings": graphs.settings,
        "graphs": graphs.export(),
        "report": report,
        "templates": templates,
    }
    header = {name: codec.encode(part, name) for name, part in parts.items()}
    archive.write(path, "model", header, codec.arrays)


def read(path: str | os.PathLike[str], loss: Any, predict: Any, init: Any) -> Parts:
    """The parts of the model in a file, checked against each other; see `jaxemf.load`."""
    header, arrays = archive.read(path, "model")
    unbound: list[Predicted] = []

    def predicted(**fields: Any) -> Predicted:
        unbound.append(Predicted(**fields))
        return unbound[-1]

    try:
        codec = Codec(SCORERS | RECORDS | {Predicted.kind: predicted}, arrays)
        parts = {name: codec.decode(part) for name, part in header.items()}
        data, ranker, rater = parts["data"], parts["ranker"], parts["rater"]
        data = data if "log" in header["data"]["dataset"] else _from_version_1(data)
        is_rater, builtin = rater == "ranker", ranker.settings.get("builtin")
        loss = loss or (BUILTIN.get(ranker.loss_name) if builtin else None)
        _check_data(data)
        for trained in filter(None, (ranker, None if is_rater else rater)):
            _require(trained.scorer.fits(*data.shape), "its scores do not suit its ids")
        for name, lists in parts["graphs"].items():
            if name.endswith(".neighbors"):
                _require(len(lists) in data.shape, "its neighbors do not suit its ids")
                _require(-1 <= lists.min() <= lists.max() < len(lists), "a neighbor is unknown")
        graphs = GraphSet.restore(data, parts["graph_settings"], parts["graphs"])
        report, templates = dict(parts["report"]), read_templates(parts.get("templates", {}))
    except ModelFileError:
        raise
    except _MISFIT as error:
        raise ModelFileError(
            f"{path} is not a consistent model ({type(error).__name__}: {error}). Save it again "
            "from the model, or train again."
        ) from error
    ranker = with_code(ranker, unbound, loss, predict, init)
    return Parts(data, ranker, ranker if is_rater else rater, graphs, report, templates)


def _from_version_1(data: Dataset) -> Dataset:
    """Its undeclared scale ran from the lowest rating seen to the highest, and was trained on."""
    seen = float(data.ratings.min()), float(data.ratings.max())
    return (
        data
        if data.declared_scale or data.scale == seen
        else dataclasses.replace(data, declared_scale=seen)
    )


def _require(holds: Any, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _check_data(data: Dataset) -> None:
    """A bad row would not fail later: NumPy wraps it and JAX clamps it, to a wrong answer."""
    (users, items), taggings, events = data.shape, data.taggings, data.events
    for rows, values, low, size in (
        (data.user_rows, data.ratings, 0, users),
        (data.item_rows, data.ratings, 0, items),
        (events.users, events.values, 0, users),
        (events.items, events.values, 0, items),
        (taggings.items, taggings.counts, 0, items),
        (taggings.tags, taggings.counts, 0, len(data.tags)),
        (taggings.users, taggings.counts, -1, users),
    ):
        _require(rows.dtype.kind == "i" and rows.shape == (len(values),), "its columns differ")
        _require(not len(rows) or low <= rows.min() <= rows.max() < size, "a row is out of range")
    _require(data.census.people and np.isfinite(data.ratings).all(), "a rating is not a number")
    _require(data.census.likes.shape == data.item_counts.shape == (items,), "its totals differ")
    _require(data.users.is_unique and data.items.is_unique, "an id comes twice")
    for texts in (data.titles, data.descriptions):
        _require(texts is None or texts.shape == (items,), "titles and items differ")
    width = len(data.features)
    _require(
        data.item_features.shape == (items, width) and len(data.feature_kinds) == width,
        "features and items differ",
    )
