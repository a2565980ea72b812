"""The whole loss and its gradient, tile by tile, for solvers that step once per pass."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxemf import runtime
from jaxemf.objectives.arrays import Arrays, Params
from jaxemf.solvers import derivatives as d
from jaxemf.solvers import ring
from jaxemf.solvers.contract import Plan, Settings, Solver
from jaxemf.solvers.tiles import Stack, Tile, stack


@dataclasses.dataclass(frozen=True)
class FullBatch(Solver):
    """Unlike `jax.grad` of the loss, this never holds a vector per rating."""

    def plan(self, arrays: Arrays) -> Plan:
        if not self.formula.pair_terms:
            return Plan(*self.upload(arrays), None)
        layout, (tiles, count) = arrays.layout, stack(arrays, self.formula.pair_graphs, 1, 0, 0)
        own, other = (s.rows.astype(np.uint32) for s in layout.orient(layout.users, layout.items))
        tiles = tiles._replace(owners=own.take(tiles.owners), others=other.take(tiles.others))
        shares: Any = Stack(tiles, count)
        if self.mesh:
            shares = jax.tree.map(lambda *parts: np.stack(parts), *shares.deal(self.mesh.size))
        elif self.threads > 1:
            shares = shares.deal(self.threads)
        return Plan(*self.upload(arrays), runtime.place(shares, self.mesh, split=True))

    def evaluate(self, plan: Plan, params: Params, settings: Settings) -> tuple[jax.Array, Params]:
        """The loss and its gradient. Whatever a caller leaves unused is compiled away."""
        formula, arrays = self.formula, plan.arrays.replace(key=settings.key)
        value, gradient = jax.value_and_grad(formula.on_tables)(params, arrays, settings.hyper)
        if formula.pair_terms:
            scored, pull = jax.vjp(
                lambda at: at.replace(users=formula.user_vectors(at.users, arrays.graphs)), params
            )
            # Whatever enters `ring.total` may be copied whole to every device.
            small = arrays.replace(users=None, items=None, ratings=None, graphs={}, cells={})
            small = small.replace(whole={})
            shared = d.sides(scored), small, settings.hyper
            if self.mesh:
                pairs, slopes = ring.total(self._over_tiles, self.mesh, plan.tiles, shared)
            elif formula.has_triples:
                tiles = plan.tiles.with_sampled(formula, arrays, dealt=False)
                pairs, slopes = self._over_tiles(tiles, shared)
            else:
                pairs, slopes = self._over_tiles(plan.tiles, shared)
            still = jax.tree.map(jnp.zeros_like, params)
            value += pairs
            gradient = jax.tree.map(jnp.add, gradient, *pull(d.with_sides(still, *slopes)))
        return value, self.trainable(gradient, settings)

    def _over_tiles(self, tiles: Stack, shared: Any) -> tuple[jax.Array, Any]:
        sides, arrays, hyper = shared
        layout = arrays.layout
        tables, trim = jax.vjp(lambda s: layout.orient(*jax.tree.map(d.widen, s)), sides)
        counts = layout.orient(arrays.user_counts, arrays.item_counts)

        def add(totals: Any, tile: Tile) -> tuple[Any, jax.Array]:
            index = tile.owners, tile.others
            rows: Any = tuple(map(d.gather, tables, index))
            loss, slopes = d.tile_gradients(
                self.formula, hyper, tile, rows, counts, arrays.mean, layout.by_item
            )
            return tuple(map(_scatter, totals, index, slopes)), loss

        totals, loss = tiles.fold(add, jax.tree.map(jnp.zeros_like, tables))
        return loss, trim(totals)[0]


def _scatter(totals: d.Side, index: jax.Array, parts: d.Side) -> d.Side:
    return jax.tree.map(lambda total, part: total.at[index].add(part, **d.IN_BOUNDS), totals, parts)
