"""Explainable matrix factorization in JAX: recommenders that can say why."""

import importlib.util
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Names load on first use, so that `jaxemf --help` does not wait for JAX and pandas.
_MODULES = (
    "baselines", "datasets", "errors", "gradients", "graphs", "limits", "losses", "plots", "split",
    "terms",
)  # fmt: skip
_NAMES = {
    "Arrays": "objectives.arrays",
    "Comparison": "evaluation.significance",
    "Dataset": "data.dataset",
    "Explanation": "serving.explain",
    "Model": "serving.model",
    "Objective": "objectives.objective",
    "Params": "objectives.arrays",
    "Scorer": "serving.scorers.scorer",
    "check_gradients": "training.check_gradients",
    "compare": "training.compare",
    "cross_validate": "training.cross_validation",
    "evaluate": "evaluation.evaluate",
    "explainability_curve": "evaluation.explainability",
    "fit": "auto.fit",
    "initialize": "objectives.start",
    "load": "loading",
    "optimize": "solvers.optimize",
    "prepare": "solvers.prepare",
    "retrain": "auto.retrain",
    "sweep": "training.sweep",
    "train": "training.train",
}
__all__ = sorted([*_MODULES, *_NAMES])
if not importlib.util.find_spec("matplotlib"):  # `import *` must work without the extra
    __all__.remove("plots")

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from jaxemf import (
        baselines,
        datasets,
        errors,
        gradients,
        graphs,
        limits,
        losses,
        plots,
        split,
        terms,
    )
    from jaxemf.auto.fit import fit
    from jaxemf.auto.retrain import retrain
    from jaxemf.data.dataset import Dataset
    from jaxemf.evaluation.evaluate import evaluate
    from jaxemf.evaluation.explainability import explainability_curve
    from jaxemf.evaluation.significance import Comparison
    from jaxemf.loading import load
    from jaxemf.objectives.arrays import Arrays, Params
    from jaxemf.objectives.objective import Objective
    from jaxemf.objectives.start import initialize
    from jaxemf.serving.explain import Explanation
    from jaxemf.serving.model import Model
    from jaxemf.serving.scorers.scorer import Scorer
    from jaxemf.solvers.optimize import optimize
    from jaxemf.solvers.prepare import prepare
    from jaxemf.training.check_gradients import check_gradients
    from jaxemf.training.compare import compare
    from jaxemf.training.cross_validation import cross_validate
    from jaxemf.training.sweep import sweep
    from jaxemf.training.train import train


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value = importlib.import_module(f"{__name__}.{name}")
    elif name in _NAMES:
        value = getattr(importlib.import_module(f"{__name__}.{_NAMES[name]}"), name)
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
