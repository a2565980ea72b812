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
from jaxemf.objectives.objective import Loss, Objective, as_objective
from jaxemf.objectives.start import complete, given_rank, initialize
from jaxemf.solvers.prepare import prepare
from jaxemf.training.job import check_hyper

_RANK = 4


def check_gradients(
    loss: Loss,
    my_gradient: Callable[[Params, Arrays, Hyper], Params],
    data: Dataset,
    *,
    hyper: Hyper | None = None,
    rank: int | None = None,
    biases: bool = False,
    normalize: bool = True,
    graphs: Mapping[str, Any] | None = None,
    params: Params | None = None,
    seed: int = 0,
    tolerance: float = 1e-6,
) -> GradientReport:
    """Compare `my_gradient(params, arrays, hyper)` with the gradient of `loss`, in float64.

    It is compared at `hyper`, and again with each weight raised in turn, so that neither a tiny
    weight nor two equal ones can hide a slip. It may leave a frozen table out, or at zero.

    Args:
        loss: an objective, one of its `.stages`, or a plain function.
        my_gradient: written with `jax.numpy` or NumPy. It returns `Params`.
        hyper, biases, normalize, graphs: as for `train`.
        rank: 4, unless `params` or the data fix it.
        params: where to compare; by default at a random point, drawn from `seed`.
        tolerance: the largest error of a table, relative to the size of its terms' gradients.
    """
    objective = as_objective(loss)
    if not callable(my_gradient):
        raise SettingError(f"my_gradient is a function that returns Params, not {my_gradient!r}.")
    if not (isinstance(tolerance, float) and 0 < tolerance < 1):
        raise SettingError(f"tolerance is a relative error between 0 and 1, not {tolerance!r}.")
    values = objective.resolve(check_hyper(hyper))[-1]
    weights = {name: np.float64(value) for name, value in values.items()}
    random = np.random.default_rng(check_count("seed", seed, 0))
    arrays = prepare(objective, data, normalize=normalize, biases=biases, graphs=graphs)
    point = _point(objective, arrays, rank, params, random)
    # The cells stay, so that my_gradient may call the loss.
    own = objective.own_arrays(arrays).replace(cells=arrays.cells, layout=None)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        point, own = jax.device_put(jax.tree.map(_double, (point, own)))
        return Check(objective, my_gradient, (point, own, weights), tolerance).report(random)


def _point(
    objective: Objective, arrays: Arrays, rank: int | None, given: Params | None, random: Any
) -> Params:
    """Random tables where none are given: at the usual start, zeros would hide slips."""
    if given is not None:
        rank = given_rank("params", given, arrays, rank)
    rank = _RANK if rank is None and not objective.rank else rank
    shapes = jax.eval_shape(lambda seed: initialize(objective, arrays, rank, seed), 0)
    spread = 0.7 * shapes.users.shape[1] ** -0.25
    drawn = jax.tree.map(lambda table: random.normal(0, spread, table.shape), shapes)
    return complete(given, drawn)


def _double(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return values.astype(np.float64) if values.dtype.kind == "f" else values
