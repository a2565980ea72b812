"""Many runs of one solver under `jax.vmap`, spread over a mesh if there is one."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from jaxemf.runtime import kernel
from jaxemf.solvers import ring
from jaxemf.solvers.contract import Plan, Solver


class Batch(NamedTuple):
    """`solver`'s methods, for states, parameters and cells with a leading axis of runs."""

    solver: Solver
    mesh: Mesh | None

    def init(self, plan: Plan, params: Any, cells: Any) -> Any:
        return _mapped(self, "init", plan, (params, cells))

    def step(self, plan: Plan, states: Any, cells: Any, remaining: Any) -> Any:
        return _mapped(self, "step", plan, (states, cells, remaining))

    def params(self, plan: Plan, states: Any) -> Any:
        return _mapped(self, "params", plan, (states,))


@kernel(static_argnums=(0, 1))
def _mapped(batch: Batch, method: str, plan: Plan, each: tuple[Any, ...]) -> Any:
    def run(plan: Plan, each: tuple[Any, ...]) -> Any:
        one = functools.partial(getattr(batch.solver, method), plan)
        if len(jax.tree.leaves(each)[0]) > 1:
            return jax.vmap(one)(*each)
        # A batch of one skips the batched forms of gather and scatter, which are slower.
        only = one(*jax.tree.map(lambda leaf: leaf[0], each))
        return jax.tree.map(lambda leaf: leaf[None], only)

    if batch.mesh is None:
        return run(plan, each)
    specs: dict[str, Any] = {"in_specs": (ring.WHOLE, ring.SPLIT), "out_specs": ring.SPLIT}
    result = jax.shard_map(run, mesh=batch.mesh, check_vma=False, **specs)(plan, each)
    if method == "step":  # what the host reads must reach every process
        return result[0], ring.replicate(result[1], batch.mesh)
    return ring.replicate(result, batch.mesh) if method == "params" else result
