"""Tiles and rows spread over a mesh. Owners stay on their device, and the others go round."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxemf.objectives.arrays import Arrays
from jaxemf.solvers.layout import Tile, partner, tiles

AXIS = "blocks"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()


def flatten(mesh: Mesh | None) -> Mesh | None:
    """All the devices of a mesh of any shape, along one axis."""
    return None if mesh is None else Mesh(mesh.devices.ravel(), (AXIS,))


def shard_tiles(arrays: Arrays, graphs: list[str], mesh: Mesh) -> Tile:
    """Tiles indexed [device, turn]. A process builds only those of its own devices."""
    shares = []
    for group, device in enumerate(mesh.devices):
        if device.process_index == jax.process_index():
            turns = [tiles(arrays, graphs, mesh.size, group, turn) for turn in range(mesh.size)]
            stacked = jax.tree.map(lambda *parts: np.stack(parts)[None], *turns)
            shares.append(jax.device_put(stacked, device))

    def assemble(*parts: jax.Array) -> jax.Array:
        shape, sharding = (mesh.size, *parts[0].shape[1:]), NamedSharding(mesh, SPLIT)
        return jax.make_array_from_single_device_arrays(shape, sharding, list(parts))

    return jax.tree.map(assemble, *shares)


def shard_rows(tables: Any, mesh: Mesh) -> Any:
    """Give each device its group of the rows of every table."""
    return jax.lax.with_sharding_constraint(tables, NamedSharding(mesh, SPLIT))


def replicate(tables: Any, mesh: Mesh | None) -> Any:
    """Give every device, and so every process, the whole of every table."""
    return jax.lax.with_sharding_constraint(tables, NamedSharding(mesh, WHOLE)) if mesh else tables


def rotate(visit: Callable[..., Any], mesh: Mesh, rows: Any, tiles: Tile, shared: Any) -> Any:
    """One epoch: each device does `visit(rows, tiles, shared)` with each group of others."""
    devices = range(mesh.size)

    def hand_on(turn: int) -> Callable[[Any], Any]:
        wants = {partner(device, (turn + 1) % mesh.size, mesh.size): device for device in devices}
        route = [(device, wants[partner(device, turn, mesh.size)]) for device in devices]
        return lambda others: jax.lax.ppermute(others, AXIS, route)

    def on_device(rows: Any, tiles: Tile, shared: Any) -> Any:
        loss = 0.0
        for turn in devices:
            own_tiles = jax.tree.map(lambda table, turn=turn: table[0, turn], tiles)
            (owners, others), part = visit(rows, own_tiles, shared)
            rows, loss = (owners, hand_on(turn)(others)), loss + part
        return rows, jax.lax.psum(loss, AXIS)

    specs: dict[str, Any] = {"in_specs": (SPLIT, SPLIT, WHOLE), "out_specs": (SPLIT, WHOLE)}
    return jax.shard_map(on_device, mesh=mesh, check_vma=False, **specs)(rows, tiles, shared)


def total(work: Callable[..., Any], mesh: Mesh, tiles: Tile, shared: Any) -> Any:
    """The sum of `work(tiles, shared)` over the devices, each with its share of the tiles."""

    def on_device(tiles: Tile, shared: Any) -> Any:
        return jax.lax.psum(work(tiles, shared), AXIS)

    return jax.shard_map(
        on_device, mesh=mesh, in_specs=(SPLIT, WHOLE), out_specs=WHOLE, check_vma=False
    )(tiles, shared)
