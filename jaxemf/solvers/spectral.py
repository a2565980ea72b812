"""The exact minimum of a squared error over all entries of a matrix, with a ridge."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf.errors import SettingError
from jaxemf.linalg.product import chain
from jaxemf.linalg.svd import Spectrum, spectrum
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.objectives.formula import EXACT
from jaxemf.runtime import kernel
from jaxemf.solvers.contract import Plan, Settings, Solver
from jaxemf.solvers.derivatives import sample, slopes
from jaxemf.threads import one_blas_thread

PASSES = 4  # of the subspace iteration, in an epoch


@dataclasses.dataclass(frozen=True)
class Spectral(Solver):
    """For any loss that equals ‖X − PQᵀ‖² + ridge·(‖P‖² + ‖Q‖²), however its terms spell that.

    X and the ridge are read off the loss by autodiff. It runs on the host, so it cannot be traced.
    """

    name: ClassVar[str] = "spectral"
    epochs: ClassVar[int] = 3

    def plan(self, arrays: Arrays) -> Plan:
        if self.mesh or self.formula.frozen or self.formula.transform or arrays.layout is None:
            raise _unsuitable()
        return Plan(arrays.replace(layout=None), sample(arrays, self.formula.pair_graphs), None)

    def init(self, plan: Plan, params: Params, settings: Settings) -> Params:
        if isinstance(params.users, jax.core.Tracer):
            raise SettingError(
                "the spectral solver works only under train. For sweep and optimize, "
                "solver='newton' reaches the same minimum."
            )
        return params

    def step(
        self, plan: Plan, state: Params, settings: Settings, remaining: Any
    ) -> tuple[Params, Any]:
        entries, ridge, constant, fits = jax.device_get(_measure(self, plan, state, settings))
        if not fits or state.user_bias is not None or state.extras:
            raise _unsuitable()
        arrays, shape = plan.arrays, (len(state.users), len(state.items))
        matrix = sp.csr_array((entries, (arrays.users, arrays.items)), shape)
        guess = None if remaining == 1 else (state.users, state.items)  # a start has one direction
        with one_blas_thread():
            found = spectrum(matrix, settings.rank, PASSES, guess=guess)
            params, least = shrink(matrix, found, float(ridge))
        spare = (0, 0), (0, settings.rank - params.users.shape[1])
        params = jax.tree.map(lambda table: np.pad(table, spare), params)
        return params, least + constant - np.square(entries, dtype=float).sum()

    def params(self, plan: Plan, state: Params) -> Params:
        return state


def _unsuitable() -> SettingError:
    return SettingError(
        "the spectral solver needs a squared error over all pairs and a ridge, as losses.ranking "
        "is, with no other term, no biases and no mesh. Use solver='newton'."
    )


@kernel(static_argnums=0)
def _measure(solver: Spectral, plan: Plan, params: Params, settings: Settings) -> Any:
    """X at the rated pairs, the ridge, the loss at zero, and whether that is all the loss."""
    formula, arrays, hyper = solver.formula, plan.arrays, settings.hyper
    zero = jax.tree.map(jnp.zeros_like, params)
    origin = formula.on_tables(zero, arrays, hyper)
    ridge = (
        formula.on_tables(zero.replace(users=zero.users.at[0, 0].set(1)), arrays, hyper) - origin
    )
    thin = zero.replace(users=zero.users[:, :1], items=zero.items[:, :1])
    values, slope = slopes(formula, formula.pairs(thin, arrays), hyper)

    probe = jax.tree.map(lambda table: 0.01 * table, solver.probe(params, settings))
    users, items = (jnp.matmul(t.T, t, precision=EXACT) for t in (probe.users, probe.items))
    tables = origin + (users * items).sum() + ridge * (jnp.trace(users) + jnp.trace(items))
    fits = jnp.allclose(formula.on_tables(probe, arrays, hyper), tables, rtol=1e-5)
    # The pair terms must be linear in p·q, and read nothing else that training moves.
    here, there = (
        slopes(formula, formula.pairs(at, plan.sample), hyper)[1] for at in (thin, probe)
    )
    for name, values_there in there.items():
        fits &= jnp.allclose(values_there, here[name] * (name == "dot"), atol=1e-8, rtol=1e-5)
    return -slope["dot"] / 2, ridge, origin + values.sum(), fits


def shrink(matrix: sp.csr_array, spectrum: Spectrum, ridge: float) -> tuple[Params, float]:
    """The P and Q that minimize ‖matrix − PQᵀ‖² + ridge·(‖P‖² + ‖Q‖²), and that minimum.

    Each value of the matrix's `spectrum` loses `ridge`, and those below it vanish.
    """
    rank = max(int(np.count_nonzero(spectrum.values > ridge)), 1)
    kept = np.maximum(spectrum.values[:rank] - np.float32(ridge), 0)
    items = spectrum.right[:, :rank] * np.sqrt(kept)
    # Solved from the items, so that each user's row is exactly linear in their own entries.
    users = chain(matrix, items) / (kept + np.float32(ridge))
    least = np.square(matrix.data, dtype=float).sum() - np.square(kept, dtype=float).sum()
    return Params(users, items), float(least)
