"""Names for arrays in signatures, with their shapes. Each is NumPy's on the host, or JAX's."""

from typing import Annotated, TypeAlias

import jax
import numpy as np

Array: TypeAlias = np.ndarray | jax.Array
Scalar: TypeAlias = Annotated[float | Array, "[]"]
Positions: TypeAlias = Annotated[Array, "int[n]"]
Values: TypeAlias = Annotated[Array, "float[n]"]
