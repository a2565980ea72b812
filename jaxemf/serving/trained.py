"""The outcome of training one loss, and the parts of a model."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

    from jaxemf.data.dataset import Dataset
    from jaxemf.graphs import GraphSet
    from jaxemf.serving.scorers.scorer import Scorer


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """One trained loss: a model's `ranker` or `rater`.

    Attributes:
        scorer: what serves the scores, on the raw scale.
        params: the parameters, as the loss sees them.
        loss: the objective. One of your own is None after loading, unless `jaxemf.load` got it.
        hyper: the hyperparameters that were used.
        settings: "solver", "rank", "normalize", "biases" and the like; "builtin" tells whether
            `loss_name` names one of `jaxemf.losses`.
        history: a row per epoch.
    """

    scorer: Scorer
    params: Any
    loss: Any
    loss_name: str
    hyper: dict[str, Any]
    settings: dict[str, Any]
    history: pd.DataFrame

    def __repr__(self) -> str:
        shown = {name: value for name in ("rank", "solver") if (value := self.settings.get(name))}
        return f"{self.loss_name}({', '.join(f'{k}={v}' for k, v in shown.items())})"


class Parts(NamedTuple):
    """The arguments of a `Model`."""

    data: Dataset
    ranker: Trained
    rater: Trained | None
    graphs: GraphSet
    report: dict[str, Any]
    templates: dict[str, str]
