"""Check a gradient derived by hand against autodiff and finite differences, and name the slip."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax.tree_util import keystr

from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError, check_count
from jaxemf.objectives.arrays import Arrays, Hyper, Params
from jaxemf.objectives.formula import Formula
from jaxemf.objectives.objective import Loss, Objective, as_objective, check_shapes
from jaxemf.objectives.start import initialize
from jaxemf.runtime import kernel
from jaxemf.solvers.prepare import prepare

Tables = dict[str, np.ndarray]
_RANK = 4
_STEPS = 1e-3, 1e-5, 1e-7  # rounding favors the first, and a loss with kinks the last
_STEP_TOLERANCE = 1e-4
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


def check_gradients(
    loss: Loss,
    my_gradient: Callable[[Params, Arrays, Hyper], Params],
    data: Dataset,
    *,
    hyper: Hyper | None = None,
    rank: int | None = None,
    biases: bool = False,
    normalize: bool = True,
    graphs: Mapping[str, Any] | None = None,
    params: Params | None = None,
    seed: int = 0,
    tolerance: float = 1e-6,
) -> GradientReport:
    """Compare `my_gradient(params, arrays, hyper)` with the gradient of `loss`, in float64.

    It is compared at `hyper`, and again with each weight raised in turn, so that neither a tiny
    weight nor two equal ones can hide a slip. It may leave a frozen table out, or at zero.

    Args:
        loss: an objective, one of its `.stages`, or a plain function.
        my_gradient: written with `jax.numpy` or NumPy. It returns `Params`.
        hyper, biases, normalize, graphs: as for `train`.
        rank: 4, unless `params` or the data fix it.
        params: where to compare; by default at a random point, drawn from `seed`.
        tolerance: the largest error of a table, relative to the size of its terms' gradients.
    """
    objective = as_objective(loss)
    if not callable(my_gradient):
        raise SettingError(f"my_gradient is a function that returns Params, not {my_gradient!r}.")
    if not (isinstance(tolerance, float) and 0 < tolerance < 1):
        raise SettingError(f"tolerance is a relative error between 0 and 1, not {tolerance!r}.")
    weights = _weights(objective, hyper)
    random = np.random.default_rng(check_count("seed", seed, 0))
    arrays = prepare(objective, data, normalize=normalize, biases=biases, graphs=graphs)
    point = _point(objective, arrays, rank, params, random)
    # The cells stay, so that my_gradient may call the loss.
    own = objective.own_arrays(arrays).replace(cells=arrays.cells, layout=None)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        point, own = jax.device_put(jax.tree.map(_double, (point, own)))
        return _Check(objective, my_gradient, point, own, tolerance).report(weights, random)


def _weights(objective: Objective, hyper: Hyper | None) -> dict[str, Any]:
    if not isinstance(hyper, Mapping | None):
        raise SettingError(f"hyper maps names to numbers, as in {{'beta': 0.05}}, not {hyper!r}.")
    values = objective.resolve(hyper)[-1]
    for name, value in values.items():
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf" or not np.isfinite(value):
            raise SettingError(f"{name} must be one finite number, not {value!r}.")
    return {name: np.float64(value) for name, value in values.items()}


def _point(
    objective: Objective, arrays: Arrays, rank: int | None, given: Params | None, random: Any
) -> Params:
    """Random tables where none are given: at the usual start, zeros would hide slips."""
    if not isinstance(given, Params | None):
        raise SettingError(f"params takes Params, not a {type(given).__name__}.")
    if given is not None:
        check_shapes(given, arrays)
        if rank not in (None, given.users.shape[1]):
            raise SettingError(f"params has rank {given.users.shape[1]}, not {rank}. Drop rank.")
        rank = given.users.shape[1]
    rank = _RANK if rank is None and not objective.rank else rank
    shapes = jax.eval_shape(lambda seed: initialize(objective, arrays, rank, seed), 0)
    spread = 0.7 * shapes.users.shape[1] ** -0.25
    drawn = jax.tree.map(lambda table: random.normal(0, spread, table.shape), shapes)
    if given is None:
        return drawn
    if given.user_bias is None:
        given = given.replace(user_bias=drawn.user_bias, item_bias=drawn.item_bias)
    given = given.replace(extras=drawn.extras | given.extras)
    return jax.tree.map(lambda table: np.asarray(table, float), given)


def _double(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return values.astype(np.float64) if values.dtype.kind == "f" else values


def _tables(params: Params) -> Tables:
    """The arrays of `params` on the host, under names such as "users" and "extras.features"."""
    leaves = jax.tree.leaves_with_path(params, is_leaf=lambda node: isinstance(node, list))
    return {keystr(at, simple=True, separator="."): np.asarray(t, float) for at, t in leaves}


def _alone(formula: Formula) -> list[Formula]:
    return [dataclasses.replace(formula, terms=(term,)) for term in formula.terms]


@kernel(static_argnums=0)
def _term_values(formula: Formula, params: Params, arrays: Arrays, hyper: Hyper) -> list[Any]:
    return [term(params, arrays, hyper) for term in _alone(formula)]


@kernel(static_argnums=0)
def _term_gradients(formula: Formula, params: Params, arrays: Arrays, hyper: Hyper) -> list[Params]:
    return [jax.grad(term)(params, arrays, hyper) for term in _alone(formula)]


class _Trial(NamedTuple):
    """Both gradients at one setting of the weights; the true one term by term."""

    hyper: dict[str, Any]
    mine: Tables
    terms: dict[str, Tables]

    def true(self, table: str) -> Any:
        return sum(term[table] for term in self.terms.values())

    def size(self, table: str) -> float:
        """What errors are relative to. Near a minimum the terms cancel, so their sum won't do."""
        return float(sum(_norm(term[table]) for term in self.terms.values())) or 1.0

    def acts(self, term: str, name: str, least: float = 1e-13) -> bool:
        """Whether a term gives more than this share of a table's gradient."""
        return term in self.terms and float(_norm(self.terms[term][name])) > least * self.size(name)

    def error(self, table: str) -> float:
        return float(_norm(self.mine[table] - self.true(table))) / self.size(table)


class _Check:
    def __init__(self, loss: Objective, mine: Any, params: Params, arrays: Any, tolerance: float):
        self.loss, self.my_gradient, self.tolerance = loss, mine, tolerance
        self.params, self.arrays = params, arrays
        self.formula = loss.formula.with_biases(params.user_bias is not None)
        self.terms: dict[str, Any] = {}
        for term in self.formula.terms:
            repeats = sum(known.name == term.name for known in self.terms.values())
            self.terms[f"{term.name} #{repeats + 1}" if repeats else term.name] = term
        self.weights = {name: term.weights for name, term in self.terms.items()}

    def report(self, hyper: dict[str, Any], random: Any) -> GradientReport:
        first, findings, errors, differences, sound = self.trial(hyper), [], {}, {}, []
        for name, table in _tables(self.params).items():
            mine = first.mine.get(name)
            if name.partition(".")[0] in self.loss.frozen and not np.any(mine):
                continue
            errors[name] = differences[name] = np.nan
            if fault := _table_fault(name, table, mine):
                findings.append(fault)
                continue
            errors[name] = first.error(name)
            differences[name], faults = self.finite_differences(first, name, random)
            findings += faults
            sound += [] if faults else [name]

        trials = [("", first), *self.raised(first, sound)]
        for name in sound:
            errors[name] = max(trial.error(name) for _, trial in trials)
            by_term: dict[str | None, Finding] = {}
            for note, trial in trials:
                for found in self.diagnose(trial, name):
                    by_term.setdefault(found.term, found._replace(message=found.message + note))
            findings += by_term.values()
        unchecked = {}
        for term in first.terms:
            shows = any(t.acts(term, n, 10 * self.tolerance) for _, t in trials for n in errors)
            split = any(other.startswith(f"{term}[") for other in first.terms)
            if not shows and (not split or any(first.acts(term, name) for name in errors)):
                unchecked[term] = self.excuse(term, hyper)
        return GradientReport(self.loss.name, errors, differences, findings, unchecked)

    def autodiff(self, hyper: Hyper) -> dict[str, Tables]:
        gradients = _term_gradients(self.formula, self.params, self.arrays, hyper)
        return dict(zip(self.terms, map(_tables, gradients), strict=True))

    def slopes(self, hyper: Hyper, weight: str) -> dict[str, Tables]:
        """How much each term's gradient grows per unit of `weight`."""
        step = max(abs(hyper[weight]), 1)
        ends = self.autodiff({**hyper, weight: hyper[weight] + step}), self.autodiff(hyper)
        return jax.tree.map(lambda high, low: np.nan_to_num(high - low, posinf=0) / step, *ends)

    def trial(self, hyper: dict[str, Any]) -> _Trial:
        terms = self.autodiff(hyper)
        # A plain function declares no terms, so what each weight multiplies stands for one.
        for weight in hyper if self.loss.plain else ():
            for name, slope in self.slopes(hyper, weight).items():
                if not self.weights[name] and any(table.any() for table in slope.values()):
                    part = {table: hyper[weight] * slope[table] for table in slope}
                    terms[name] = jax.tree.map(np.subtract, terms[name], part)
                    terms[f"{name}[{weight}]"], self.weights[f"{name}[{weight}]"] = part, (weight,)
        try:
            mine = self.my_gradient(*jax.tree.map(np.array, (self.params, self.arrays)), {**hyper})
        except (AttributeError, jax.errors.TracerArrayConversionError):
            # NumPy code writes into its arrays; JAX code needs `.at` and traced indices.
            mine = self.my_gradient(self.params, self.arrays, {**hyper})
        if not isinstance(mine, Params):
            raise SettingError(
                f"my_gradient returned a {type(mine).__name__}. Return "
                "jaxemf.Params(users=..., items=...), with the shapes of its first argument."
            )
        return _Trial(hyper, _tables(mine), terms)

    def raised(self, first: _Trial, tables: list[str]) -> Iterator[tuple[str, _Trial]]:
        """A trial for each weight, in which it is large enough to show in all of its tables."""
        for weight, value in first.hyper.items():
            slopes = self.slopes(first.hyper, weight).values()
            sizes = {name: _norm(sum(slope[name] for slope in slopes)) for name in tables}
            needed = [0.1 * first.size(name) / size for name, size in sizes.items() if size]
            if value and needed:
                larger = np.copysign(max(1.7 * abs(value), *needed), value)
                trial = self.trial(first.hyper | {weight: larger})
                # An exponent, say, may overflow when raised.
                if all(np.isfinite(trial.error(name)) for name in tables):
                    yield f" Seen at {weight}={larger:.3g}.", trial

    def finite_differences(self, trial: _Trial, name: str, random: Any) -> tuple[float, list[Any]]:
        """The error of my gradient along a random direction, and the terms that fool autodiff."""
        start, structure = _tables(self.params), jax.tree.structure(self.params)
        direction = random.normal(size=start[name].shape)

        def values(step: float) -> np.ndarray:
            tables = start | {name: start[name] + step * direction}
            moved = jax.tree.unflatten(structure, tables.values())
            return np.array(_term_values(self.formula, moved, self.arrays, trial.hyper))

        slopes = np.array([(values(step) - values(-step)) / (2 * step) for step in _STEPS])
        rounding, faults = 1e-14 * np.abs(values(0)) / np.array(_STEPS)[:, None], []
        for index, (term, gradient) in enumerate(self.autodiff(trial.hyper).items()):
            gaps = np.abs(slopes[:, index] - np.vdot(gradient[name], direction))
            if not (gaps <= _STEP_TOLERANCE * _norm(gradient[name]) + rounding[:, index]).any():
                message = (
                    f"autodiff and finite differences disagree on {term}, so the fault is in the "
                    "loss. Look for stop_gradient, a custom derivative, a jump or a NaN."
                )
                faults.append(Finding(name, term, "autodiff", None, message))
        gaps = np.abs(slopes.sum(1) - np.vdot(trial.mine[name], direction))
        return float(gaps.min()) / trial.size(name), faults

    def diagnose(self, trial: _Trial, name: str) -> list[Finding]:
        """Explain my gradient as multiples of the terms; failing that, isolate each weight."""
        if trial.error(name) <= self.tolerance:
            return []
        slack = self.tolerance * trial.size(name)
        if found := _as_multiples(trial, name, slack):
            return found
        for weight in trial.hyper:
            if terms := [term for term in trial.terms if weight in self.weights[term]]:
                off = self.trial(trial.hyper | {weight: np.float64(0)})
                # A term that outlives its weight is isolated only in part.
                owners = " + ".join(t + f"[{weight}]" * off.acts(t, name) for t in terms)
                mine, true = trial.mine[name] - off.mine[name], trial.true(name) - off.true(name)
                found += _compare(name, owners, mine, true, slack)
        bare = self.trial(dict.fromkeys(trial.hyper, np.float64(0)))
        rest = " + ".join(term for term in bare.terms if bare.acts(term, name, self.tolerance))
        multiples = _as_multiples(bare, name, slack)
        found += multiples or _compare(name, rest or None, bare.mine[name], bare.true(name), slack)
        return found or [Finding(name, None, "differs", None, "no single term explains the error.")]

    def excuse(self, term: str, hyper: Hyper) -> str:
        for weight in self.weights[term]:
            if not hyper[weight]:
                return f"{weight} is 0"
        for name, _ in self.terms[term].graphs if term in self.terms else ():
            graph = self.arrays.graphs[name]
            if not np.any(getattr(graph, "values", graph)):
                return f"the graph {name} is zero everywhere on these data"
        return "its gradient is zero, or too small to show beside the others"


def _table_fault(name: str, table: np.ndarray, mine: np.ndarray | None) -> Finding | None:
    if mine is None:
        return Finding(name, None, "absent", None, "your gradient leaves this table out.")
    if mine.shape != table.shape:
        return Finding(name, None, "shape", None, f"yours is {mine.shape}, not {table.shape}.")
    if bad := np.argwhere(~np.isfinite(mine)).tolist():
        message = f"yours is NaN or infinite in {len(bad):,} cells, first at {bad[0]}."
        return Finding(name, None, "not finite", None, message)
    return None


def _as_multiples(trial: _Trial, name: str, slack: float) -> list[Finding]:
    """The terms that my gradient scales wrongly, if least squares shows that to be all."""
    terms = {term: at[name].ravel() for term, at in trial.terms.items() if _norm(at[name]) > 0}
    excess = (trial.mine[name] - trial.true(name)).ravel()
    if not terms or not np.isfinite(excess).all():
        return []
    basis = np.column_stack([true / _norm(true) for true in terms.values()])
    amounts, _, rank, _ = np.linalg.lstsq(basis, excess, rcond=1e-9)
    if rank < len(terms) or _norm(basis @ amounts - excess) > min(slack, 0.01 * _norm(excess)):
        return []
    return [
        found
        for (term, true), amount in zip(terms.items(), amounts, strict=True)
        for found in _compare(name, term, (1 + amount / _norm(true)) * true, true, slack)
    ]


def _compare(name: str, term: str | None, mine: Any, true: Any, slack: float) -> list[Finding]:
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
