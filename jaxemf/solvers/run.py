"""The one loop over stages and epochs, for a single training or for a batch under `vmap`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxemf.graphs.cache import Once
from jaxemf.objectives.arrays import Arrays
from jaxemf.objectives.sampling import step_key
from jaxemf.objectives.start import enter, summarize
from jaxemf.runtime import kernel
from jaxemf.solvers import ring
from jaxemf.solvers.contract import Plan, Solver
from jaxemf.solvers.optimize import Stage

_COOLING = 5  # epochs in which a decaying step goes to zero when a run is wound down


@dataclasses.dataclass(eq=False)
class Run:
    """Trainings of one shape, in a Python loop over compiled epochs that can be watched and paused.

    Attributes:
        stages, ranks, tables, seeds: for each training, its stages, its K, its starting values and
            the seed of its random keys.
        mesh: devices over which to split the trainings if `batched`, and otherwise the ratings.
        plans: by solver, shared with other runs on the same arrays.
        histories: for each training, a row per epoch.
        stage, epoch: the stage that it is in, and how many of its epochs are done.
        cooling: the share still to go at each of the last epochs, once it is wound down.
    """

    arrays: Arrays
    stages: list[list[Stage]]
    ranks: list[int | None]
    tables: list[Any]
    seeds: list[int]
    mesh: Mesh | None = None
    batched: bool = False
    plans: Once = dataclasses.field(default_factory=Once)

    def __post_init__(self) -> None:
        self.histories: list[list[dict[str, Any]]] = [[] for _ in self.stages]
        self._begin(0)

    def _begin(self, stage: int) -> None:
        self.stage, self.epoch, self.current = stage, 0, self.stages[0][stage]
        self.cooling: list[float] | None = None
        self._own, solver = self.current.objective.own_arrays(self.arrays), self.current.solver
        self._solver = solver if self.batched else solver.spread(self._own, self.mesh)
        each = [
            stages[stage].settings(k) for stages, k in zip(self.stages, self.ranks, strict=True)
        ]
        self._settings = self._stacked(each)._replace(key=self._keys(0))
        self._state = self._call("init", self._stacked(self.tables), self._settings)

    @property
    def in_last_stage(self) -> bool:
        return self.stage == len(self.stages[0]) - 1

    def epochs(self, share: float = 1.0) -> Iterator[list[float]]:
        """Train up to this share of the last stage, and give the losses after each epoch."""
        while True:
            length, name = self.current.epochs, self.current.objective.name
            end = max(1, round(share * length)) if self.in_last_stage else length
            while self.epoch < end and self.cooling != []:
                left = self.cooling.pop(0) if self.cooling else 1 - self.epoch / length
                remaining = self._stacked([left] * len(self.stages))
                settings = self._settings._replace(key=self._keys(self.epoch + 1))
                self._state, found = self._call("step", self._state, settings, remaining)
                self.epoch, losses = self.epoch + 1, np.ravel(np.asarray(found)).tolist()
                for history, loss in zip(self.histories, losses, strict=True):
                    history.append({"epoch": self.epoch, "stage": name, "loss": loss})
                yield losses
                if not np.isfinite(losses).any():
                    break
            if self.in_last_stage:
                return
            following = self.stages[0][self.stage + 1]
            summary = summarize(following.objective, self.arrays)
            self.tables = [enter(following.solver.formula, p, summary) for p in self.params()]
            if not self.batched:
                self.plans.values.clear()
            self._begin(self.stage + 1)

    def params(self) -> list[Any]:
        """Each training's parameters, on the host."""
        tables = jax.device_get(self._call("params", self._state))
        if not self.batched:
            return [tables]
        return [jax.tree.map(lambda t, n=n: t[n].copy(), tables) for n in range(len(self.stages))]

    def step_bytes(self) -> int:
        """What the compiler needs for an epoch of these trainings, beside the shared data."""
        each = self._state, self._settings, self._stacked([1.0] * len(self.stages))
        plan = self._solver.plan(self._own)
        found = (
            _mapped.compiled.lower(self._solver, None, "step", plan, each)
            .compile()
            .memory_analysis()
        )
        return found.temp_size_in_bytes + 2 * found.output_size_in_bytes if found else 0

    def wind_down(self) -> None:
        """End soon. Stopping at a large step would return its noise, so let the step die away."""
        if self.cooling is None:
            last = min(_COOLING * self._solver.decays, self.current.epochs - self.epoch)
            left = 1 - self.epoch / self.current.epochs
            self.cooling = np.linspace(left, 0, last + 1)[:-1].tolist()

    def snapshot(self) -> tuple[dict[str, Any], Any]:
        """Where the run stands: JSON values, and a pytree that is the same for any core count."""
        notes = {name: getattr(self, name) for name in ("stage", "epoch", "cooling", "histories")}
        return notes, jax.device_get(_pack(self._solver, self._state))

    def restore(self, notes: dict[str, Any], leaves: list[np.ndarray]) -> list[np.ndarray]:
        """Go on from a `snapshot`, whose pytree `leaves` starts with. Returns the other leaves."""
        if notes["stage"] != self.stage:
            self._begin(notes["stage"])
        self.epoch, self.cooling = notes["epoch"], notes["cooling"]
        self.histories = notes["histories"]
        shape: Any = jax.tree.structure(_pack(self._solver, self._state))
        self._state = _unpack(self._solver, shape.unflatten(leaves[: shape.num_leaves]))
        return leaves[shape.num_leaves :]

    def _keys(self, step: int) -> Any:
        return self._stacked([step_key(seed % 2**31, step) for seed in self.seeds])

    def _stacked(self, each: list[Any]) -> Any:
        return jax.tree.map(lambda *leaves: np.stack(leaves), *each) if self.batched else each[0]

    def _call(self, method: str, *arguments: Any) -> Any:
        solver, shared = self._solver, self.mesh if self.batched else None
        key = solver, self.current.objective.pairs
        plan = self.plans.get(key, lambda: ring.share(solver.plan(self._own), shared))
        if self.batched:
            return _mapped(solver, self.mesh, method, plan, arguments)
        return getattr(solver, method)(plan, *arguments)


@kernel(static_argnums=(0, 1, 2))
def _mapped(solver: Solver, mesh: Mesh | None, method: str, plan: Plan, each: Any) -> Any:
    def run(plan: Plan, each: tuple[Any, ...]) -> Any:
        one = functools.partial(getattr(solver, method), plan)
        if len(jax.tree.leaves(each)[0]) > 1:
            return jax.vmap(one)(*each)
        # A batch of one skips the batched forms of gather and scatter, which are slower.
        only = one(*jax.tree.map(lambda leaf: leaf[0], each))
        return jax.tree.map(lambda leaf: leaf[None], only)

    if mesh is None:
        return run(plan, each)
    specs: dict[str, Any] = {"in_specs": (ring.WHOLE, ring.SPLIT), "out_specs": ring.SPLIT}
    result = jax.shard_map(run, mesh=mesh, check_vma=False, **specs)(plan, each)
    if method == "step":  # what the host reads must reach every process
        return result[0], ring.replicate(result[1], mesh)
    return ring.replicate(result, mesh) if method == "params" else result


@kernel(static_argnums=0)
def _pack(solver: Solver, state: Any) -> Any:
    return ring.replicate(solver.pack(state), solver.mesh)


@kernel(static_argnums=0)
def _unpack(solver: Solver, state: Any) -> Any:
    return solver.unpack(state)
