"""Sizes past which a job is refused at once."""

from jaxemf.errors import LimitError
from jaxemf.machine import available_memory

MAX_RANK = 16_384
MAX_PAIRS = 2**31 - 16  # to train on: their positions are int32
MAX_GRID_CELLS = 100_000  # and as many folds or seeds
MAX_FIELD_LENGTH = 100_000  # characters in one field of a table
MAX_EXPANSION = 200  # times its own size that a table's file may unpack to, beyond 256 MiB
MAX_UNPACKED_BYTES = 64 * 2**30  # of a saved model


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse `what` if its `needed` bytes are not free."""
    if needed > (free := available_memory()):
        raise LimitError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory and {free / 2**30:,.1f} GiB "
            f"is free. {remedy}"
        )
