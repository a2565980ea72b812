"""Explainable matrix factorization in JAX: recommenders that can say why."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `jaxemf --help` does not wait for JAX and pandas.
_MODULES = {
    "datasets": "data.datasets",
    "errors": "errors",
    "gradients": "objectives.gradients",
    "graphs": "graphs",
    "losses": "objectives.losses",
    "plots": "evaluation.plots",
    "baselines": "evaluation.baselines",
    "split": "data.split",
    "terms": "objectives.terms",
}
_NAMES = {
    "Arrays": "objectives.arrays",
    "Comparison": "evaluation.significance",
    "Dataset": "data.dataset",
    "Explanation": "serving.explain",
    "Model": "serving.model",
    "Objective": "objectives.objective",
    "Params": "objectives.arrays",
    "check_gradients": "objectives.check",
    "compare": "training.compare",
    "cross_validate": "training.cross_validation",
    "evaluate": "evaluation.evaluate",
    "explainability_curve": "evaluation.explainability",
    "fit": "training.fit",
    "initialize": "objectives.start",
    "load": "serving.storage",
    "optimize": "solvers.optimize",
    "prepare": "solvers.prepare",
    "sweep": "training.sweep",
    "train": "training.train",
}
__all__ = sorted([*_MODULES, *_NAMES])  # noqa: PLE0605

if TYPE_CHECKING:
    pass


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    elif name in _NAMES:
        value = getattr(importlib.import_module(f"{__name__}.{_NAMES[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
