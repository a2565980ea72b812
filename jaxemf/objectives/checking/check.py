"""Check a gradient derived by hand against autodiff and finite differences, and name the slip."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import keystr

from jaxemf.errors import SettingError
from jaxemf.objectives.arrays import Arrays, Hyper, Params, is_biased
from jaxemf.objectives.checking.findings import Finding, GradientReport, compare, table_fault
from jaxemf.objectives.formula import Formula
from jaxemf.objectives.identity import sealed
from jaxemf.objectives.objective import Objective
from jaxemf.runtime import kernel

Tables = dict[str, np.ndarray]
_STEPS = 1e-3, 1e-5, 1e-7  # rounding favors the first, and a loss with kinks the last
_STEP_TOLERANCE = 1e-4
_norm = np.linalg.norm


def _tables(params: Any) -> Tables:
    """The arrays of `params` on the host, under names such as "users" and "extras.features"."""
    as_one = isinstance(params, Params)  # whose tables NumPy code may give as lists
    leaves = jax.tree.leaves_with_path(params, lambda node: as_one and isinstance(node, list))
    named = ((keystr(at, simple=True, separator="."), table) for at, table in leaves)
    return {name or "params": np.asarray(table, float) for name, table in named}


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


class Check:
    """One comparison of two gradients, at one point."""

    def __init__(self, loss: Objective, mine: Any, point: tuple[Any, Any, Any], tolerance: float):
        params, arrays, hyper = point
        self.loss, self.my_gradient, self.tolerance = loss, mine, tolerance
        self.params, self.arrays = params, arrays
        formula = loss.formula.with_biases(is_biased(params))
        self.formula, self.hyper = sealed(formula, params, arrays, hyper), hyper
        self.terms: dict[str, Any] = {}
        for term in self.formula.terms:
            repeats = sum(known.name == term.name for known in self.terms.values())
            self.terms[f"{term.name} #{repeats + 1}" if repeats else term.name] = term
        self.weights = {name: term.weights for name, term in self.terms.items()}
        # A threshold or an exponent multiplies nothing, so setting it to 0 isolates no term.
        self.multipliers = list(filter(self.is_linear_in, hyper))

    def report(self, random: Any) -> GradientReport:
        hyper = self.hyper
        first, findings, errors, differences, sound = self.trial(hyper), [], {}, {}, []
        for name, table in _tables(self.params).items():
            mine = first.mine.get(name)
            if name.partition(".")[0] in self.loss.frozen and (mine is None or not mine.any()):
                continue
            errors[name] = differences[name] = np.nan
            if fault := table_fault(name, table, mine):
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

    def is_linear_in(self, weight: str) -> bool:
        """Whether the gradient changes in proportion to `weight`, from 0 to past its value."""
        sizes = max(abs(self.hyper[weight]), 1) * np.array([0, 0.01, 2])
        gradients = (self.autodiff(self.hyper | {weight: size}) for size in sizes)
        none, little, much = (np.concatenate(jax.tree.leaves(each), None) for each in gradients)
        return bool(_norm(200 * (little - none) - (much - none)) <= 1e-6 * _norm(much))

    def slopes(self, hyper: Hyper, weight: str) -> dict[str, Tables]:
        """How much each term's gradient grows per unit of `weight`."""
        step = max(abs(hyper[weight]), 1)
        ends = self.autodiff({**hyper, weight: hyper[weight] + step}), self.autodiff(hyper)
        return jax.tree.map(lambda high, low: np.nan_to_num(high - low, posinf=0) / step, *ends)

    def trial(self, hyper: dict[str, Any]) -> _Trial:
        terms = self.autodiff(hyper)
        # A plain function declares no terms, so what each weight multiplies stands for one.
        for weight in self.multipliers if self.loss.plain else ():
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
        if not (type(mine) is type(self.params) or hasattr(self.params, "shape")):
            kind = f"a {type(self.params).__name__}"
            kind = "jaxemf.Params(users=..., items=...)" if type(self.params) is Params else kind
            raise SettingError(
                f"my_gradient returned a {type(mine).__name__}. Return {kind}, with the shapes "
                "of its first argument."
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
            if value and weight not in self.multipliers:  # a threshold may have to fall to show
                trial = self.trial(first.hyper | {weight: value / 30})
                if all(np.isfinite(trial.error(name)) for name in tables):
                    yield f" Seen at {weight}={value / 30:.3g}.", trial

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
        for weight in self.multipliers:
            if terms := [term for term in trial.terms if weight in self.weights[term]]:
                off = self.trial(trial.hyper | {weight: np.float64(0)})
                # A term that outlives its weight is isolated only in part.
                owners = " + ".join(t + f"[{weight}]" * off.acts(t, name) for t in terms)
                mine, true = trial.mine[name] - off.mine[name], trial.true(name) - off.true(name)
                found += compare(name, owners, mine, true, slack)
        bare = self.trial(trial.hyper | dict.fromkeys(self.multipliers, np.float64(0)))
        rest = " + ".join(term for term in bare.terms if bare.acts(term, name, self.tolerance))
        multiples = _as_multiples(bare, name, slack)
        found += multiples or compare(name, rest or None, bare.mine[name], bare.true(name), slack)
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
        for found in compare(name, term, (1 + amount / _norm(true)) * true, true, slack)
    ]
