"""Set up the comparison of a hand-derived gradient with autodiff, on a data set."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError, check_count
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.checking.check import Check
from jaxemf.objectives.checking.findings import GradientReport
from jaxemf.objectives.objective import Loss, Objective, Predict, as_objective
from jaxemf.objectives.start import checked, complete, initialize, is_function, rank_of
from jaxemf.solvers.prepare import prepare
from jaxemf.training.job import check_hyper

_RANK = 4


def check_gradients(
    loss: Loss,
    my_gradient: Callable[[Any, Arrays, Hyper], Any],
    data: Dataset,
    *,
    hyper: Hyper | None = None,
    rank: int | None = None,
    biases: bool = False,
    normalize: bool = True,
    graphs: Mapping[str, Any] | None = None,
    params: Any = None,
    init: Any = None,
    predict: Predict | None = None,
    seed: int = 0,
    tolerance: float = 1e-6,
) -> GradientReport:
    """Compare `my_gradient(params, arrays, hyper)` with the gradient of `loss`, in float64.

    It is compared at `hyper`, and again with each weight raised in turn, so that neither a tiny
    weight nor two equal ones can hide a slip. It may leave a frozen table out, or at zero.

    Args:
        loss: an objective, one of its `.stages`, or a plain function.
        my_gradient: written with `jax.numpy` or NumPy. It returns a pytree like its `params`.
        hyper, biases, normalize, graphs, init, predict: as for `train`. Of `init` only the shapes
            count. Both gradients get one `arrays.key`.
        rank: 4, unless `params` or the data fix it.
        params: where to compare; by default at a random point, drawn from `seed`.
        tolerance: the largest error of a table, relative to the size of its terms' gradients.
    """
    objective = as_objective(loss, predict)
    if not callable(my_gradient):
        raise SettingError(f"my_gradient is a function that returns Params, not {my_gradient!r}.")
    if not (isinstance(tolerance, float) and 0 < tolerance < 1):
        raise SettingError(f"tolerance is a relative error between 0 and 1, not {tolerance!r}.")
    values = objective.resolve(check_hyper(hyper))[-1]
    weights = {name: np.float64(value) for name, value in values.items()}
    random = np.random.default_rng(check_count("seed", seed, 0))
    arrays = prepare(objective, data, normalize=normalize, biases=biases, graphs=graphs)
    point = _point(objective, arrays, rank, params, init, random)
    # The cells stay, so that my_gradient may call the loss.
    own = objective.own_arrays(arrays).replace(cells=arrays.cells, layout=None)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        point, own = jax.device_put(jax.tree.map(_double, (point, own)))
        return Check(objective, my_gradient, (point, own, weights), tolerance).report(random)


def _point(
    objective: Objective, arrays: Arrays, rank: int | None, given: Any, init: Any, random: Any
) -> Any:
    """Random tables where none are given: at the usual start, zeros would hide slips."""
    init = objective.init if init is None else init
    if given is not None:
        init = given = checked("params", objective, given, arrays, rank)
        if not isinstance(given, Params):
            return given
    elif rank is None and not objective.rank and (init is None or is_function(init)):
        rank = _RANK
    shapes = jax.eval_shape(lambda: initialize(objective, arrays, rank, init=init))
    spread = 0.7 * (rank_of(shapes) or _RANK) ** -0.25
    drawn = jax.tree.map(lambda table: random.normal(0, spread, table.shape), shapes)
    return drawn if given is None else complete(given, drawn)


def _double(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return values.astype(np.float64) if values.dtype.kind == "f" else values
