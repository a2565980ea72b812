"""Tiles and rows spread over a mesh. Owners stay on their device, and the others go round."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxemf import runtime
from jaxemf.errors import SettingError
from jaxemf.objectives.arrays import Arrays
from jaxemf.solvers.tiles import Stack, partner, stack

AXIS = "blocks"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()


def flatten(mesh: Mesh | None) -> Mesh | None:
    """All the devices of a mesh of any shape, along one axis."""
    runtime.check_mesh(mesh)
    return None if mesh is None else Mesh(mesh.devices.ravel(), (AXIS,))


def poll(number: int, mesh: Mesh | None) -> np.ndarray:
    """The `number`, below 2³², that each process of the mesh brings."""
    if mesh is None:
        return np.array([number])
    own = runtime.place(np.full(mesh.size, number, np.uint32), mesh, split=True)
    return np.asarray(_everywhere(own, mesh))


@runtime.kernel(static_argnums=1)
def _everywhere(table: jax.Array, mesh: Mesh) -> jax.Array:
    return replicate(table, mesh)


def require_same(mesh: Mesh | None, what: str, remedy: str, values: Any) -> None:
    """Refuse to go on if processes differ in a pytree: they would mix their jobs, unnoticed."""
    if mesh is None or not mesh.is_multi_process:
        return
    checksum = 0
    for leaf in jax.tree.leaves(values):
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    if np.ptp(poll(checksum, mesh)):
        raise SettingError(f"the processes of the mesh have different {what}. {remedy}.")


def shard_tiles(arrays: Arrays, graphs: list[str], mesh: Mesh) -> Stack:
    """Tiles indexed [device, turn]. A process builds only those of its own devices."""
    shares = []
    for group, device in enumerate(mesh.devices):
        if device.process_index == jax.process_index():
            # A mesh has many short stacks, which spare tiles could double.
            turns = [stack(arrays, graphs, mesh.size, group, t, False) for t in range(mesh.size)]
            stacked = jax.tree.map(lambda *parts: np.stack(parts)[None], *turns)
            shares.append(jax.device_put(stacked, device))

    def assemble(*parts: jax.Array) -> jax.Array:
        shape, sharding = (mesh.size, *parts[0].shape[1:]), NamedSharding(mesh, SPLIT)
        return jax.make_array_from_single_device_arrays(shape, sharding, list(parts))

    return jax.tree.map(assemble, *shares)


def share(tables: Any, mesh: Mesh | None) -> Any:
    """Copy the tables that lie on one device to all of the mesh, and leave those on the host."""
    if mesh is None:
        return tables
    return jax.tree.map(lambda t: runtime.place(t, mesh) if isinstance(t, jax.Array) else t, tables)


def shard_rows(tables: Any, mesh: Mesh) -> Any:
    """Give each device its group of the rows of every table."""
    return jax.lax.with_sharding_constraint(tables, NamedSharding(mesh, SPLIT))


def replicate(tables: Any, mesh: Mesh | None) -> Any:
    """Give every device, and so every process, the whole of every table."""
    return jax.lax.with_sharding_constraint(tables, NamedSharding(mesh, WHOLE)) if mesh else tables


def rotate(visit: Callable[..., Any], mesh: Mesh, rows: Any, tiles: Stack, shared: Any) -> Any:
    """One epoch: each device does `visit(rows, tiles, shared)` with each group of others."""
    devices = range(mesh.size)

    def route(turn: int) -> tuple[tuple[int, int], ...]:
        wants = {partner(device, (turn + 1) % mesh.size, mesh.size): device for device in devices}
        return tuple((device, wants[partner(device, turn, mesh.size)]) for device in devices)

    # The turns share a few routes, so the program does not grow with the mesh.
    by_turn = [route(turn) for turn in devices]
    routes = sorted(set(by_turn))
    hand_on = [functools.partial(jax.lax.ppermute, axis_name=AXIS, perm=r) for r in routes]
    choices = np.array([routes.index(each) for each in by_turn], np.int32)

    def on_device(rows: Any, tiles: Stack, shared: Any) -> Any:
        def turn(rows: Any, work: tuple[Stack, Any]) -> Any:
            (owners, others), loss = visit(rows, work[0], shared)
            return (owners, jax.lax.switch(work[1], hand_on, others)), loss

        rows, losses = jax.lax.scan(turn, rows, (jax.tree.map(lambda t: t[0], tiles), choices))
        return rows, jax.lax.psum(losses.sum(), AXIS)

    specs: dict[str, Any] = {"in_specs": (SPLIT, SPLIT, WHOLE), "out_specs": (SPLIT, WHOLE)}
    return jax.shard_map(on_device, mesh=mesh, check_vma=False, **specs)(rows, tiles, shared)


def total(work: Callable[..., Any], mesh: Mesh, tiles: Stack, shared: Any) -> Any:
    """The sum of `work(tiles, shared)` over the devices, each with its share of the tiles."""

    def on_device(tiles: Stack, shared: Any) -> Any:
        return jax.lax.psum(work(jax.tree.map(lambda t: t[0], tiles), shared), AXIS)

    return jax.shard_map(
        on_device, mesh=mesh, in_specs=(SPLIT, WHOLE), out_specs=WHOLE, check_vma=False
    )(tiles, shared)
