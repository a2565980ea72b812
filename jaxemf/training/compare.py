"""Several models over several seeds, on the same splits, so that their runs can be paired."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pandas as pd

from jaxemf.data import split as splits
from jaxemf.data.dataset import Dataset
from jaxemf.errors import LimitError, SettingError, check_count
from jaxemf.evaluation.evaluate import on_one_yardstick
from jaxemf.evaluation.held_out import held_out
from jaxemf.evaluation.significance import Comparison
from jaxemf.graphs import GraphSet
from jaxemf.limits import MAX_GRID_CELLS
from jaxemf.objectives.identity import digest
from jaxemf.objectives.objective import Objective
from jaxemf.serving.model import Model
from jaxemf.stderr import progress_bar
from jaxemf.training.cross_validation import refuse_built_graphs
from jaxemf.training.train import train


def compare(
    models: Mapping[str, Any],
    data: Dataset,
    test: Any = None,
    *,
    seeds: int | Iterable[int] = 5,
    split: Callable[..., tuple[Dataset, Dataset]] = splits.per_user,
    progress: bool | None = None,
    **evaluation: Any,
) -> Comparison:
    """Train and score every model for every seed: means, intervals and paired tests.

    Args:
        models: by name: an objective; a dict of `train`'s arguments, "loss" among them; or a
            function from a training set, and `seed=` if it takes one, to a Model, such as
            `jaxemf.fit` or `baselines.popular`.
        test: fixed test rows, so that seeds vary only the training. Intervals always cover
            the choice of users.
        split: without `test`, each seed draws its own `split(data, seed=seed)`, and intervals allow
            for the overlap of those. One that takes no seed, such as `split.by_time`, gives a fixed
            test set.
        seeds: how many, or which.
        evaluation: for `evaluate`, such as `metrics` or `n`. Every model's MEP is measured against
            the same graph: for a name, that of the default settings.
    """
    if not isinstance(models, Mapping) or not models:
        raise SettingError(f"models maps names to models, as in {{'MF': losses.mf}}: {models!r}.")
    trainers = {name: _trainer(name, model, test is None) for name, model in models.items()}
    seeds = seeds if isinstance(seeds, Iterable) else range(check_count("seeds", seeds))
    if len(seeds := list(itertools.islice(seeds, MAX_GRID_CELLS + 1))) > MAX_GRID_CELLS:
        raise LimitError(f"compare takes at most {MAX_GRID_CELLS:,} seeds. Try 10.")
    if not seeds:
        raise SettingError("seeds is empty. Give at least one.")
    is_drawn = test is None and _takes_seed(split)
    part, held = (data, test) if test is not None or is_drawn else split(data)
    runs, tests, judge = [], set(), on_one_yardstick(GraphSet(part), evaluation)
    with progress_bar(progress, len(seeds) * len(models), "compare", "run") as bar:
        for seed in seeds:
            if is_drawn:
                part, held = split(data, seed=seed)
                judge = on_one_yardstick(GraphSet(part), evaluation)
            rows = held_out(part, held)
            tests.add(digest(rows[:2]))
            fraction = len(rows.users) / (len(rows.users) + len(part))
            for name, trainer in trainers.items():
                scores = judge(trainer(part, seed), held)
                shared = {"test_fraction": fraction, "by_user": scores.by_user}
                runs.append({"model": name, "seed": seed, **scores, **shared})
                bar.update()
    table = pd.DataFrame(runs)
    return Comparison(table if len(tests) > 1 else table.drop(columns="test_fraction"))


def _takes_seed(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters)


def _trainer(name: str, model: Any, splitting: bool) -> Callable[[Dataset, int], Model]:
    if isinstance(model, Objective):
        model = {"loss": model}
    if isinstance(model, Mapping) and "loss" in model:
        if splitting:
            refuse_built_graphs(model["loss"], model.get("graphs"))
        options: dict[str, Any] = {"progress": False, **model}
        trainer = functools.partial(train, **options)
        return lambda data, seed: trainer(data=data, seed=seed)
    takes = inspect.signature(model).parameters if callable(model) else {}
    needs = [
        p for p in takes.values() if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    if not takes or len(needs) > 2:
        raise SettingError(
            f"model {name!r} is not an objective, a dict with a 'loss', or a function of a "
            "training set. Write a plain loss function as {'loss': function}."
        )
    return lambda data, seed: model(data, seed=seed) if "seed" in takes else model(data)
