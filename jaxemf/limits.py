"""Sizes past which a job is refused at once."""

import psutil

from jaxemf.errors import LimitError

MAX_RANK = 16_384
MAX_PAIRS = 2**31 - 16  # to train on: their positions are int32
MAX_GRID_CELLS = 100_000
MAX_FIELD_LENGTH = 100_000  # characters in one cell of a table
MAX_UNPACKED_BYTES = 64 * 2**30  # of a saved model


def available_memory() -> int:
    """Bytes that this process can still take."""
    return int(psutil.virtual_memory().available)


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse `what` if its `needed` bytes are not free."""
    free = available_memory()
    if needed > free:
        raise LimitError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory and {free / 2**30:,.1f} GiB "
            f"is free. {remedy}"
        )
