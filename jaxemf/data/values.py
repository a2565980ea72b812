"""Numbers and times from a table's cells, however they are spelled."""

import numpy as np
import pandas as pd

from jaxemf.data.table import Table


def numbers(table: Table, role: str) -> np.ndarray:
    """A column as finite float64 numbers."""
    values = pd.to_numeric(table[role], errors="coerce").to_numpy(np.float64, na_value=np.nan)
    if (bad := ~(np.abs(values) < np.finfo(np.float32).max)).any():
        table.refuse(bad, role, ", not a number. Correct it or remove the row.")
    return values


def seconds(table: Table) -> np.ndarray:
    """The timestamp column as float64 seconds since 1970."""
    return numbers(table, "timestamp")
