"""What a loss computes, as opposed to which function it is.

`jit` knows a function by its identity, so it misses an edit to a helper or a global that the
function reads. The lowered program does not.
"""

from __future__ import annotations

import dataclasses
import hashlib
import secrets
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxemf.errors import SettingError
from jaxemf.objectives.arrays import Arrays, Hyper
from jaxemf.objectives.formula import Formula


def is_shipped(*functions: Callable[..., Any] | None) -> bool:
    """Whether these are all jaxemf's own, which read nothing that can change."""
    return all(f is None or getattr(f, "__module__", "").startswith("jaxemf.") for f in functions)


def fingerprint(function: Callable[..., Any], *arguments: Any) -> str:
    """A digest of the program that `function` is now, for arguments of these shapes."""
    traced = jax.jit(lambda *given: function(*given)).trace(*shapes(arguments))
    constants = jax.tree.leaves(traced.jaxpr.consts)
    if any(isinstance(constant, jax.core.Tracer) for constant in constants):
        return secrets.token_hex()  # it closes over a traced value, and so is like no other
    return digest((traced.lower().as_text(), constants))


def reads(function: Callable[..., Any], *arguments: Any) -> Any:
    """The arguments, with whether `function` reads it in place of each array."""
    program = jax.make_jaxpr(lambda *given: function(*given))(*shapes(arguments)).jaxpr
    used = {id(value) for step in program.eqns for value in step.invars}
    return jax.tree.unflatten(
        jax.tree.structure(arguments), [id(v) in used for v in program.invars]
    )


def digest(values: Any) -> str:
    """A digest of a pytree of arrays, numbers and text."""
    found = hashlib.sha256()
    for leaf in jax.tree.leaves(values):
        if isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        found.update(leaf.encode() if isinstance(leaf, str) else np.asarray(leaf).tobytes())
    return found.hexdigest()


def shapes(tree: Any) -> Any:
    """A pytree of arrays, with a shape and a type in place of each."""
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(np.shape(leaf), jax.dtypes.result_type(leaf)), tree
    )


@dataclasses.dataclass(frozen=True)
class Seal:
    """The fingerprint of a loss's value and gradient, and the shapes that it was taken at.

    Attributes:
        reads_key: whether the loss draws random numbers.
    """

    digest: str
    shapes: Any = dataclasses.field(compare=False, repr=False)
    reads_key: bool = False

    @classmethod
    def of(cls, formula: Formula, params: Any, arrays: Arrays, hyper: Hyper) -> Seal:
        at = shapes((params, arrays.replace(layout=None), dict(hyper)))
        found = fingerprint(jax.value_and_grad(formula), *at)
        return cls(found, at, bool(reads(formula, *at)[1].key))

    def require_unbroken(self, formula: Formula, name: str) -> None:
        """Refuse a loss that has changed since it was sealed."""
        if Seal.of(formula, *self.shapes) != self:
            raise SettingError(
                f"the loss {name!r} has changed since this model was trained, as when a helper or "
                "a global that it reads is redefined. Restore that, or train again."
            )


def sealed(formula: Formula, params: Any, arrays: Arrays, hyper: Hyper) -> Formula:
    """`formula`, so marked that it shares compiled programs only while it computes the same."""
    if is_shipped(formula.transform, *(term.function for term in formula.terms)):
        return formula
    return dataclasses.replace(formula, seal=Seal.of(formula, params, arrays, hyper))
