"""A sparse matrix that JAX can trace."""

from __future__ import annotations

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Links:
    """The stored cells of a sparse graph. `@` and `.sum(axis)` work as on a dense array."""

    rows: jax.Array
    cols: jax.Array
    values: jax.Array
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, matrix: sp.sparray) -> Links:
        """The cells of a SciPy matrix, in row order."""
        cells = sp.csr_array(matrix).tocoo()
        rows, cols = (jnp.asarray(index, np.int32) for index in cells.coords)
        return cls(rows, cols, jnp.asarray(cells.data, float), cells.shape)

    def __matmul__(self, table: jax.Array) -> jax.Array:
        weighted = jnp.einsum("n,n...->n...", self.values, table[self.cols])
        return jax.ops.segment_sum(weighted, self.rows, self.shape[0])

    def sum(self, axis: int) -> jax.Array:
        """Row sums for axis 1, column sums for axis 0."""
        index = self.rows if axis else self.cols
        return jax.ops.segment_sum(self.values, index, self.shape[0 if axis else 1])

    def dots(self, left: jax.Array, right: jax.Array) -> jax.Array:
        """left[row] · right[col] for each stored cell."""
        return jnp.einsum("nk,nk->n", left[self.rows], right[self.cols])
