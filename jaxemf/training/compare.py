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
from jaxemf.evaluation.evaluate import evaluate
from jaxemf.evaluation.significance import Comparison
from jaxemf.limits import MAX_GRID_CELLS
from jaxemf.objectives.objective import Objective
from jaxemf.serving.model import Model
from jaxemf.training.cross_validation import refuse_built_graphs
from jaxemf.training.job import progress_bar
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
        test: fixed test rows, so that seeds vary only the training. Without them each seed
            draws its own `split(data, seed=seed)`, and intervals cover the split too.
        seeds: how many, or which.
        evaluation: for `evaluate`, such as `metrics` or `n`.
    """
    if not isinstance(models, Mapping) or not models:
        raise SettingError(f"models maps names to models, as in {{'MF': losses.mf}}: {models!r}.")
    trainers = {name: _trainer(name, model, test is None) for name, model in models.items()}
    seeds = seeds if isinstance(seeds, Iterable) else range(check_count("seeds", seeds))
    if len(seeds := list(itertools.islice(seeds, MAX_GRID_CELLS + 1))) > MAX_GRID_CELLS:
        raise LimitError(f"compare takes at most {MAX_GRID_CELLS:,} seeds. Try 10.")
    runs = []
    with progress_bar(progress, len(seeds) * len(models), "compare", "run") as bar:
        for seed in seeds:
            part, held_out = split(data, seed=seed) if test is None else (data, test)
            for name, trainer in trainers.items():
                scores = evaluate(trainer(part, seed), held_out, **evaluation)
                runs.append({"model": name, "seed": seed, **scores})
                bar.update()
    return Comparison(pd.DataFrame(runs))


def _trainer(name: str, model: Any, splitting: bool) -> Callable[[Dataset, int], Model]:
    if isinstance(model, Objective):
        model = {"loss": model}
    if isinstance(model, Mapping) and "loss" in model:
        if splitting:
            refuse_built_graphs(model.get("graphs"))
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
