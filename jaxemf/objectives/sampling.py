"""Random numbers that depend on what they are for, and not on where it stands in an array."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxemf.linalg import blocks
from jaxemf.linalg.links import bisect
from jaxemf.linalg.shapes import Array, Positions


def _hash(*numbers: Any) -> jax.Array:
    """MurmurHash3's finalizer. `jax.random` keys by position, and takes longer to compile."""
    bits = jnp.uint32(0)
    for number in numbers:
        bits = bits + jnp.asarray(number).astype(np.uint32)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = (bits ^ (bits >> shift)) * np.uint32(factor)
        bits = bits ^ (bits >> 16)
    return bits


def noise(seed: Any, stream: int, shape: tuple[int, ...]) -> jax.Array:
    """Uniform noise of mean 0 and variance 1 in which an entry depends on its indices alone."""
    indices = jnp.indices(shape, np.uint32, sparse=True)
    bits = _hash(jnp.asarray(seed).astype(np.uint32) + 1, stream, *indices)
    return ((bits >> 8).astype(float) / 2**23 - 1) * 3**0.5


def step_key(seed: Any, step: Any) -> Any:
    """The random key of one step of training. That of step 0 is `jax.random.PRNGKey(seed)`."""
    xp: Any = jnp if isinstance(seed, jax.Array) or isinstance(step, jax.Array) else np
    return xp.stack([xp.asarray(part).astype(np.uint32) for part in (step, seed)])


class Unrated(NamedTuple):
    """The items that each user has not rated, in memory that follows those that they have.

    Attributes:
        items: those that anyone rated. The others stay cold.
        gaps, starts: by user, how many unrated `items` precede each rated one.
    """

    items: Positions
    gaps: Positions
    starts: Positions

    @classmethod
    def of(cls, users: np.ndarray, items: np.ndarray, people: int, is_rated: np.ndarray) -> Unrated:
        """From the rated pairs of so many `people`, and a mask over the items."""
        rated = sp.csr_array((np.ones(len(users), bool), (users, items)), (people, len(is_rated)))
        rated = rated[:, np.flatnonzero(is_rated)]
        gaps = rated.indices - (np.arange(rated.nnz) - rated.indptr[blocks.row_of(rated)])
        parts = np.flatnonzero(is_rated), np.pad(gaps, (0, 1)), rated.indptr
        return cls(*(part.astype(np.int32) for part in parts))

    def draw(self, key: Array, users: Array, items: Array) -> jax.Array:
        """For each rated pair, an item that its user did not rate; its own, if there is none."""
        starts = jnp.asarray(self.starts)
        left = (len(self.items) - jnp.diff(starts))[users]
        nth = (_hash(*key, users, items) >> 1).astype(np.int32) % jnp.maximum(left, 1)
        rated_before = bisect(self.gaps, starts, users, nth) - starts[users]
        return jnp.where(left > 0, jnp.asarray(self.items)[nth + rated_before], items)
