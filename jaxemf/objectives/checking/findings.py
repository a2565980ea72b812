"""What a gradient check reports, and the words for each kind of slip."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

_norm = np.linalg.norm


class Finding(NamedTuple):
    """One slip in the gradient of one table.

    Attributes:
        slip: of a term: "sign", "factor", "missing", or "differs" if yours is no multiple of it.
            Of a table: "absent", "shape" or "not finite". "autodiff" blames the loss itself.
        factor: the multiple of the term's gradient that comes closest to yours.
    """

    parameter: str
    term: str | None
    slip: str
    factor: float | None
    message: str


@dataclasses.dataclass(frozen=True, repr=False)
class GradientReport:
    """What `check_gradients` found. It prints as text, and is true if `ok`.

    Attributes:
        errors: each table's relative error against autodiff, the worst over the weights tried.
        difference_errors: the same against finite differences, along a random direction.
        unchecked: by term, why a slip in it could not have shown. These leave `ok` true.
    """

    loss: str
    errors: dict[str, float]
    difference_errors: dict[str, float]
    findings: list[Finding]
    unchecked: dict[str, str]

    @property
    def ok(self) -> bool:
        """Whether no slip was found."""
        return not self.findings

    def to_frame(self) -> pd.DataFrame:
        """A row per table: parameter, ok, autodiff_error, difference_error, findings."""
        rows = []
        for name, error in self.errors.items():
            found = [finding.message for finding in self.findings if finding.parameter == name]
            rows.append((name, not found, error, self.difference_errors[name], " ".join(found)))
        columns = ["parameter", "ok", "autodiff_error", "difference_error", "findings"]
        return pd.DataFrame(rows, columns=columns)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "ok" if self.ok else "FAILED"
        verdict += f", with {', '.join(self.unchecked)} unchecked" * bool(self.unchecked)
        table = self.to_frame().iloc[:, :-1].to_string(index=False, float_format="{:.1e}".format)
        lines = [f"Gradient of {self.loss}: {verdict}", table]
        lines += [f"{finding.parameter}: {finding.message}" for finding in self.findings]
        lines += [f"{term} is unchecked: {reason}." for term, reason in self.unchecked.items()]
        return "\n".join(lines)


def table_fault(name: str, table: np.ndarray, mine: np.ndarray | None) -> Finding | None:
    if mine is None:
        return Finding(name, None, "absent", None, "your gradient leaves this table out.")
    if mine.shape != table.shape:
        return Finding(name, None, "shape", None, f"yours is {mine.shape}, not {table.shape}.")
    if bad := np.argwhere(~np.isfinite(mine)).tolist():
        message = f"yours is NaN or infinite in {len(bad):,} cells, first at {bad[0]}."
        return Finding(name, None, "not finite", None, message)
    return None


def compare(name: str, term: str | None, mine: Any, true: Any, slack: float) -> list[Finding]:
    """The slip, if any, between two versions of one term's gradient."""
    gap = _norm(mine - true)
    if not slack < gap < np.inf:
        return []
    if not _norm(true):
        message = f"yours has a part that {term or 'the loss'} does not give to this table."
        return [Finding(name, term, "differs", None, message)]
    factor = float(np.vdot(mine, true) / np.vdot(true, true))
    if _norm(mine - factor * true) > min(slack, 0.01 * gap):
        slip, message = "differs", f"{term} differs, and not by a constant factor."
        message += " It also points the wrong way: check its sign." * (factor < 0)
    elif abs(factor) * _norm(true) <= min(slack, 0.01 * gap):
        slip, message = "missing", f"{term} is missing."
    elif abs(factor + 1) < 1e-4:
        slip, message = "sign", f"{term} has the wrong sign."
    else:
        slip, message = "factor", f"{term} is off by a constant factor of {factor:.6g}."
    return [Finding(name, term, slip, factor, message)]
