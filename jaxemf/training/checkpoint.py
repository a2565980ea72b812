"""Unfinished work on disk, which only the very same job may pick up."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxemf import __version__
from jaxemf.errors import SettingError
from jaxemf.objectives.identity import digest
from jaxemf.serving.saving import archive
from jaxemf.solvers import ring


class Checkpoint:
    """A file of notes (JSON values) and arrays. Under `jax.distributed`, process 0 writes it.

    Args:
        settings, arrays: what makes this job itself: JSON values, and a pytree of arrays.
    """

    def __init__(self, path: str | os.PathLike[str], kind: str, settings: Any, arrays: Any) -> None:
        self.path, self.kind = archive.check_destination(path, kind), kind
        self.job = digest(
            (json.dumps([__version__, settings], sort_keys=True, default=str), arrays)
        )

    def save(self, notes: Any, tables: Any) -> None:
        """Replace the file with these notes and the leaves of the pytree `tables`."""
        if jax.process_index() == 0:
            leaves = {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(tables))}
            archive.write(self.path, self.kind, {"job": self.job, "notes": notes}, leaves)

    def load(self, mesh: Mesh | None = None) -> tuple[Any, list[np.ndarray]] | None:
        """The notes and leaves that were last saved, or None if there is no file yet."""
        found = Path(self.path).exists()
        header, leaves = archive.read(self.path, self.kind) if found else ({}, {})
        remedy = f"Put {self.path} in a folder that they all share, or copy it from process 0"
        ring.require_same(mesh, "checkpoints", remedy, json.dumps(header).encode())
        if not found:
            return None
        if header["job"] != self.job:
            raise SettingError(
                f"{self.path} was written for other data, other settings or another loss, or by "
                "another release of jaxemf. Repeat the call that wrote it, or delete it, or name "
                "another file."
            )
        return header["notes"], [leaves[str(index)] for index in range(len(leaves))]
