"""A product of two sparse matrices on devices, each of which takes a share of the inner rows."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.sharding import Mesh, PartitionSpec

from jaxemf import runtime
from jaxemf.linalg import blocks
from jaxemf.linalg.product import Entries, densified, pad


def split_product(left: sp.csr_array, right: sp.csr_array, mesh: Mesh | None) -> np.ndarray:
    """left @ right, dense. Only stored entries are uploaded, and a device gets only its own."""
    devices, shape = 1 if mesh is None else mesh.size, (left.shape[0], right.shape[1])
    height = min(runtime.profile().tile_height, -(-right.shape[0] // devices))
    sides = [shares(matrix, height, devices) for matrix in (sp.csr_array(left.T), right)]
    return np.asarray(_product(*runtime.place(sides, mesh, split=True), shape=shape, mesh=mesh))


def shares(matrix: sp.csr_array, height: int, devices: int, coarse: bool = False) -> Entries:
    """Tiles of so many rows, stacked, in a number that the devices can share equally.

    `coarse` pads to a power of four, so that many such stacks share a few programs.
    """
    tiles = [matrix[span] for span in blocks.slices(matrix.shape[0], height)]
    tiles += [matrix[:0]] * (-len(tiles) % devices)
    most = max(tile.nnz for tile in tiles)
    size = 4 ** ((most.bit_length() + 1) // 2) if coarse else blocks.padded_size(most)
    return Entries(
        np.stack([pad(tile.indptr, height + 1, np.int32, tile.nnz) for tile in tiles]),
        np.stack([pad(tile.indices, size, np.int32) for tile in tiles]),
        np.stack([pad(tile.data, size, np.float32) for tile in tiles]),
    )


@runtime.kernel(static_argnames=("shape", "mesh"))
def _product(left: Entries, right: Entries, *, shape: tuple[int, int], mesh: Mesh | None) -> Any:
    def add(total: jax.Array, tiles: tuple[Entries, Entries]) -> tuple[jax.Array, None]:
        dense = map(densified, tiles, shape)
        return total + jnp.einsum("ri,rj->ij", *dense, precision="highest"), None

    def local(*sides: Entries) -> jax.Array:
        total = jax.lax.scan(add, jnp.zeros(shape, jnp.float32), sides)[0]  # type: ignore[arg-type]
        return total if mesh is None else jax.lax.psum(total, mesh.axis_names)

    if mesh is None:
        return local(left, right)
    specs: dict[str, Any] = {
        "in_specs": PartitionSpec(mesh.axis_names),
        "out_specs": PartitionSpec(),
    }
    return jax.shard_map(local, mesh=mesh, check_vma=False, **specs)(left, right)
