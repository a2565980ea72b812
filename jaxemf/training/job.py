"""A loss bound to a data set: what `train` and every cell of a sweep have in common."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax.sharding import Mesh

from jaxemf import limits
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError
from jaxemf.graphs import GraphSet
from jaxemf.graphs.cache import Once
from jaxemf.objectives import losses
from jaxemf.objectives.arrays import Arrays, Params, is_biased
from jaxemf.objectives.identity import is_shipped, shapes
from jaxemf.objectives.objective import Objective
from jaxemf.objectives.start import choose_rank, initialize, is_function, rank_of
from jaxemf.serving.model import Model
from jaxemf.serving.scorers.build import factors, predicted
from jaxemf.serving.scorers.predicted import Program
from jaxemf.serving.scorers.scorer import Scorer
from jaxemf.serving.trained import Trained
from jaxemf.solvers import ring
from jaxemf.solvers.optimize import Stage
from jaxemf.solvers.prepare import host_arrays, rating_scale
from jaxemf.training.preconditions import require_predict, require_read, require_signal
from jaxemf.training.ratings import predicts_ratings

_TABLE_COPIES = 10  # that a solver may hold: gradients, directions, the best so far


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A loss, its data and its graphs.

    Attributes:
        plain_graphs: the names of the graphs that a plain function gets.
        sharded: whether the ratings are split over `mesh`. A sweep splits its trials instead.
        init: the starting values, or their function, if they are not the objective's own.
        plans: the data as each solver arranges them, for a sweep's trials to share.
    """

    objective: Objective
    data: Dataset
    graphs: GraphSet
    normalize: bool
    biases: bool
    plain_graphs: list[str]
    mesh: Mesh | None = None
    sharded: bool = True
    init: Any = None
    plans: Once = dataclasses.field(default_factory=Once)
    _programs: Once = dataclasses.field(default_factory=Once)

    @cached_property
    def arrays(self) -> Arrays:
        """Built on first use, after the cheap checks have passed."""
        devices = self.mesh.size if self.mesh and self.sharded else 1
        options = self.normalize, self.biases, self.plain_graphs, devices, self.mesh
        return host_arrays(self.objective, self.data, self.graphs, *options)

    @property
    def pads(self) -> bool:
        """Whether runs of several ranks can share one padded shape."""
        objective = self.objective
        return self.init is None and objective.init is None and not objective.rank

    def rank(self, asked: int | None) -> int | None:
        """The rank to start from, if there is memory for it. Given tables bring their own."""
        init = self.objective.init if self.init is None else self.init
        if init is not None and not is_function(init):
            return asked
        rank = choose_rank(self.objective, self.arrays if self.objective.rank else None, asked)
        self.require_memory(rank)
        return rank

    def start(self, rank: int | None, seed: int, width: int | None = None) -> Any:
        """The starting values, padded to `width` columns."""
        return initialize(self.objective, self.arrays, rank, seed, max_rank=width, init=self.init)

    def bytes_per_run(self, rank: int) -> int:
        """About what one run's tables take."""
        return 4 * _TABLE_COPIES * sum(self.data.shape) * (rank + 16)

    def require_memory(self, rank: int) -> None:
        """Refuse a run that cannot fit."""
        users, items = self.data.shape
        limits.require_memory(
            self.bytes_per_run(rank) + 40 * len(self.data),
            f"Training {users:,} users and {items:,} items at rank {rank:,}",
            "Choose a lower rank, or filter out rare users and items.",
        )

    def require_agreement(self, settings: Any) -> None:
        """Refuse a mesh whose processes differ in their ratings or in this pytree of numbers."""
        ratings = self.data.shape, self.data.user_rows, self.data.item_rows, self.data.ratings
        remedy = "Give each the whole data set and the same arguments: they share out the work"
        ring.require_same(self.mesh, "ratings or settings", remedy, (ratings, settings))

    def admit(self, stages: list[Stage], params: Any, swept: Iterable[str] = ()) -> list[Stage]:
        """`stages`, sealed, if they have something to learn. Of `params` it reads the shapes.

        The last one's objective then tells truly whether it `predicts_ratings`.
        """
        require_predict(self.objective, params)
        *earlier, last = (stage.sealed(params, self.arrays) for stage in stages)
        own = last.objective.own_arrays(self.arrays)
        require_read(last, params, own, swept)
        require_signal(last, self.data, params, own)
        if self.objective.predict:
            self._program(params)  # now, so that a mistake in it costs no training
        rates = self.data.feedback == "ratings" and predicts_ratings(last, params, own)
        objective = dataclasses.replace(last.objective, predicts_ratings=rates)
        return [*earlier, last._replace(objective=objective)]

    def inputs(self, stages: list[Stage], start: Any) -> Any:
        """All that training, scoring and validating read, as a pytree."""
        data, scores = self.data, None
        if not is_shipped(self.objective.scorer, self.objective.predict):  # known by their scores
            scorer = self.model(jax.device_get(start), stages).ranker.scorer
            scores = scorer.rows(np.unique(data.user_rows)[:8])
        side = data.taggings, data.item_features.indptr, data.item_features.indices
        return self.arrays, start, scores, data.ratings, side, data.scale, data.liked, data.feedback

    def is_sound(self, params: Any) -> bool:
        """Whether host `params` are finite, and nowhere near a size that only blowing up gives."""
        bound = 1e4 * (1 + max(abs(self.arrays.lowest), abs(self.arrays.highest)))
        tables = [table for table in jax.tree.leaves(params) if table.size]
        return all(-bound < table.min() and table.max() < bound for table in tables)

    def model(
        self, params: Any, stages: list[Stage], history: Any = None, **settings: Any
    ) -> Model:
        """The model of host `params`, which these stages reached."""
        last = stages[-1]
        hyper = dict(last.hyper)
        for stage in stages[:-1]:
            name = stage.objective.name
            hyper |= {f"{name}.{key}": stage.hyper[key] for key in stage.objective.defaults}
            settings[f"{name}.epochs"] = stage.epochs
        own, builtin = self.objective, losses.BUILTIN.get(self.objective.name)
        code = "formula", "scorer", "predict"
        is_builtin = builtin and all(getattr(builtin, c) == getattr(own, c) for c in code)
        settings |= {
            "solver": last.solver.name,
            "epochs": last.epochs,
            "learning_rate": last.learning_rate,
            "rank": rank_of(params),
            "normalize": self.normalize,
            "biases": is_biased(params),
            "builtin": bool(is_builtin),
            "plain_graphs": self.plain_graphs if self.objective.plain else [],
        }
        if own.predict:
            settings["predict"] = getattr(own.predict, "__name__", type(own.predict).__name__)
        scale = rating_scale(self.data, self.normalize)
        scorer: Any = None  # a pytree without `predict` has only the objective's own scorer
        if own.predict:
            scorer = predicted(self._program(params), params, self.arrays, scale)
        elif isinstance(params, Params):
            scorer = factors(last.solver.formula, params, self.arrays, scale)
        if self.objective.scorer:
            scorer = self.objective.scorer(scorer, params, hyper, self.graphs)
            if not (isinstance(scorer, Scorer) and Scorer.fits(scorer, *self.data.shape)):
                raise SettingError(
                    f"the scorer of {own.name} must return a jaxemf.Scorer whose known_users and "
                    f"known_items are masks over the users and the items, not {scorer!r:.80}."
                )
        history = pd.DataFrame(history)
        seal = last.solver.formula.seal
        loss = dataclasses.replace(self.objective, seal=seal) if seal else self.objective
        trained = Trained(scorer, params, loss, loss.name, hyper, settings, history)
        rater = trained if last.objective.predicts_ratings else None
        return Model(self.data, trained, rater, self.graphs)

    def _program(self, params: Any) -> Program:
        predict: Any = self.objective.predict
        key = tuple(jax.tree.leaves(shapes(params)))
        return self._programs.get(key, lambda: Program.of(predict, params, self.arrays))


def check_hyper(hyper: Mapping[str, Any] | None) -> dict[str, Any]:
    """Hyperparameters as Python floats, so that 1 and 1.0 share a compiled program."""
    if not isinstance(hyper, Mapping | None):
        raise SettingError(f"hyper maps names to numbers, as in {{'beta': 0.05}}, not {hyper!r}.")
    return {
        name: value if str(name).endswith(".epochs") else check_number(name, value)
        for name, value in (hyper or {}).items()
    }


def check_number(name: str, value: Any, positive: bool = False) -> float:
    """`value` as a float, refusing anything but one finite number."""
    if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf" or not math.isfinite(value):
        many = " To try several values, use jaxemf.sweep." if np.ndim(value) else ""
        raise SettingError(f"{name} must be one finite number, not {value!r}.{many}")
    if positive and value <= 0:
        raise SettingError(f"{name} must be above 0, not {value!r}.")
    return float(value)
