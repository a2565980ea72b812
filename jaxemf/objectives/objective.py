"""An objective: a pure loss function that also says how it is to be trained."""

from __future__ import annotations

import dataclasses
import pickle
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxemf.errors import DataError, SettingError, check_names
from jaxemf.objectives.arrays import Arrays, Hyper, Params, is_biased
from jaxemf.objectives.formula import Formula, Term
from jaxemf.objectives.identity import Seal, is_shipped

DEFAULT_BIAS_RIDGE = 10.0
Loss = Callable[[Any, Arrays, Hyper], jax.Array]
Predict = Callable[[Any, Arrays, jax.Array, jax.Array], jax.Array]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Objective:
    """A loss `(params, arrays, hyper) -> scalar` made of terms. Add with `+`, chain with `then`.

    Attributes:
        name: for messages and saved models. An earlier stage's hyperparameters and epochs are
            set as "name.beta" and "name.epochs".
        terms: the summands, made with `terms.pair`, `terms.triple` and `terms.table`.
        defaults: a value for each hyperparameter.
        solver, epochs: used unless `train` is told otherwise.
        rank: K, if the data fix it: a function of the `Arrays`.
        start: adjusts the usual starting values: `(params, arrays, rank, seed) -> params`.
        transform: see `Formula`; for scores other than p·q.
        frozen: fields of `Params` that this stage does not train.
        pairs: the name of a users × items graph whose non-zero cells, divided by their maximum,
            this stage fits instead of the ratings.
        graphs: builders of the graphs that `pairs`, `start` or `transform` read, by name.
        predicts_ratings: False if scores only order the items.
        scorer: makes the `Scorer` that serves a model, from the one of its bare factors:
            `(factors, params, hyper, graphs) -> scorer`. The data are `graphs.data`.
        earlier: the stages that run before this one.
        predict, init: used unless `train` is given others.
    """

    name: str
    terms: tuple[Term, ...]
    defaults: Mapping[str, float] = dataclasses.field(default_factory=dict)
    solver: str = "sgd"
    epochs: int | None = None
    rank: Callable[[Arrays], int] | None = None
    start: Callable[..., Params] | None = None
    transform: Callable[[Any, Mapping[str, Any]], Any] | None = None
    frozen: tuple[str, ...] = ()
    pairs: str | None = None
    graphs: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    predicts_ratings: bool = True
    scorer: Callable[..., Any] | None = None
    earlier: tuple[Objective, ...] = ()
    predict: Predict | None = None
    init: Any = None
    plain: bool = False  # wraps a plain function, whose hyperparameters are unknown
    doc: str | None = None
    seal: Seal | None = None  # on a model's loss: what the user's code computed in training

    def __post_init__(self) -> None:
        check_names("table to freeze", self.frozen, (f.name for f in dataclasses.fields(Params)))
        if self.rank is not None and not callable(self.rank):
            raise SettingError(f"rank={self.rank!r} is a setting of train, not of an objective.")
        if self.predict is not None and not callable(self.predict):
            raise SettingError(
                f"predict is a function of (params, arrays, users, items), not {self.predict!r}."
            )
        names = [stage.name for stage in self.earlier]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise SettingError(
                f"two earlier stages are named {repeated[0]!r}, so their settings would clash. "
                "Rename one with .replace(name=...)."
            )
        object.__setattr__(self, "defaults", types.MappingProxyType(dict(self.defaults)))
        object.__setattr__(self, "__doc__", self.doc)

    def __call__(self, params: Any, arrays: Arrays, hyper: Hyper | None = None) -> jax.Array:
        params, arrays = jax.tree.map(jnp.asarray, (params, self.own_arrays(arrays)))
        self.require_suited(params, arrays)
        formula = self.formula.with_biases(is_biased(params))
        return formula(params, arrays, self.resolve(hyper)[-1])

    def __repr__(self) -> str:
        weights = ", ".join(f"{name}={value:g}" for name, value in self.hyperparameters.items())
        return f"<Objective {self.name}: {' + '.join(t.name for t in self.terms)}; {weights}>"

    def __reduce__(self) -> Any:
        """A published loss by its name. Any other by value, since its terms are closures."""
        if "__qualname__" in vars(self):
            return vars(self)["__qualname__"]
        import cloudpickle

        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return _unpickled, (cloudpickle.dumps(fields | {"defaults": dict(self.defaults)}),)

    def __deepcopy__(self, memo: Any) -> Objective:
        return self  # it cannot change

    def __add__(self, other: Loss) -> Objective:
        other = as_objective(other)
        if other.earlier or other.pairs or other.frozen:
            raise SettingError(
                f"{other.name} has stages, frozen tables or pairs of its own, so it must stand on "
                "the left of +."
            )
        for name in self.builders.keys() & other.builders.keys():
            if self.builders[name] != other.builders[name]:
                raise SettingError(
                    f"{self.name} and {other.name} both read a graph {name!r}, from different "
                    "builders. Rename one, or give both the same builder to share it."
                )
        for name in self.defaults.keys() & other.defaults.keys():
            if self.defaults[name] != other.defaults[name]:
                raise SettingError(
                    f"{self.name} and {other.name} both have a hyperparameter {name!r}, with "
                    "different defaults. Rename one, or give both the same default to share it."
                )
        return dataclasses.replace(
            self,
            name=f"{self.name} + {other.name}",
            terms=self.terms + other.terms,
            defaults={**self.defaults, **other.defaults},
            graphs={**self.graphs, **other.graphs},
            rank=self.rank or other.rank,
            start=self.start or other.start,
            transform=self.transform or other.transform,
            scorer=self.scorer or other.scorer,
            predict=self.predict or other.predict,
            init=other.init if self.init is None else self.init,
            plain=self.plain or other.plain,
            solver="newton" if (self.solver, other.solver) == ("sgd", "newton") else self.solver,
            predicts_ratings=self.predicts_ratings and other.predicts_ratings,
            doc=None,
        )

    def replace(self, **changes: Any) -> Objective:
        """A copy with other attributes or default hyperparameters: `mf.replace(beta=0.1)`."""
        fields = {field.name for field in dataclasses.fields(self)}
        weights = {name: changes.pop(name) for name in list(changes) if name not in fields}
        *earlier, own = self.resolve(weights)
        stages = (s.replace(defaults=h) for s, h in zip(self.earlier, earlier, strict=True))
        if weights:
            changes.setdefault("earlier", tuple(stages))
        changes["defaults"] = {
            **{name: own[name] for name in own if name in self.defaults or name in weights},
            **changes.get("defaults", {}),
        }
        return dataclasses.replace(self, **changes)

    def then(self, later: Loss) -> Objective:
        """Train this objective first, and `later` from where it ends."""
        later = as_objective(later)
        init = later.init if self.init is None else self.init
        return dataclasses.replace(later, earlier=self.stages + later.earlier, init=init)

    @property
    def stages(self) -> tuple[Objective, ...]:
        """Each stage as a pure loss of its own, in the order of training."""
        return (*self.earlier, dataclasses.replace(self, earlier=()) if self.earlier else self)

    @property
    def formula(self) -> Formula:
        """The last stage's terms, as solvers compile them."""
        return Formula(self.terms, self.transform, self.frozen)

    @property
    def builders(self) -> dict[str, Callable[..., Any]]:
        """The default builder of every graph that the last stage reads, by name."""
        return {name: build for term in self.terms for name, build in term.graphs} | {**self.graphs}

    @property
    def hyperparameters(self) -> dict[str, float]:
        """Every hyperparameter that can be set, with its default."""
        staged = {f"{s.name}.{k}": v for s in self.earlier for k, v in s.defaults.items()}
        return {"bias_ridge": DEFAULT_BIAS_RIDGE, **staged, **self.defaults}

    def resolve(self, hyper: Hyper | None) -> list[dict[str, Any]]:
        """Each stage's hyperparameters: those given, and the defaults for the rest."""
        values = self.hyperparameters
        if not self.plain:
            check_names(f"hyperparameter of {self.name}", hyper or (), values)
        values.update(hyper or {})
        shared = {"bias_ridge": values["bias_ridge"]}
        earlier = [
            shared | {name: values.pop(f"{stage.name}.{name}") for name in stage.defaults}
            for stage in self.earlier
        ]
        return [*earlier, values]

    def own_arrays(self, arrays: Arrays) -> Arrays:
        """The part of `arrays` that the last stage fits, checked for the graphs that it reads."""
        if not isinstance(arrays, Arrays):
            raise SettingError(
                f"a loss takes the arrays from jaxemf.prepare(loss, data), not a "
                f"{type(arrays).__name__}."
            )
        own = arrays.cells.get(self.pairs, arrays) if self.pairs else arrays
        missing = self.builders.keys() - own.graphs.keys() - arrays.cells.keys()
        if missing:
            raise DataError(
                f"{self.name} reads the graph {min(missing)!r}, which these arrays lack. Prepare "
                f"them for this loss, or pass graphs={{{min(missing)!r}: {{}}}}."
            )
        if own.unrated is None and self.formula.has_triples:
            raise DataError(f"these arrays were not prepared for {self.name}. Do so first.")
        return own.replace(cells={}, key=arrays.key)

    def require_suited(self, params: Any, arrays: Arrays) -> None:
        """Refuse parameters that this loss cannot read."""
        if isinstance(params, Params):
            return check_shapes(params, arrays)
        for stage in self.stages:
            ours = [t.name for t in stage.terms if t.per_pair or is_shipped(t.function)]
            ours = ours if self.init is None or stage.formula.pair_terms else []
            if needs := ours + ["frozen"] * bool(stage.frozen):
                raise SettingError(
                    f"{needs[0]} in {stage.name} needs Params, such as model.params, not a "
                    f"{type(params).__name__}. Params(users, items, extras={{...}}) holds further "
                    "arrays; any other pytree needs a plain function."
                )


def _unpickled(fields: bytes) -> Objective:
    return Objective(**pickle.loads(fields))


def check_shapes(params: Params, arrays: Arrays) -> None:
    """Refuse tables of the wrong size: JAX would clamp their indices in silence."""
    users, items = len(arrays.user_counts), len(arrays.item_counts)
    rank = jnp.shape(params.users)[-1:]
    expected = {"users": (users, *rank), "items": (items, *rank)}
    if params.user_bias is not None or params.item_bias is not None:
        expected |= {"user_bias": (users,), "item_bias": (items,)}
    for name, shape in expected.items():
        found = getattr(getattr(params, name), "shape", None)
        if found != shape:
            raise SettingError(
                f"params.{name} has shape {found}, but these data need {shape}: one row for each "
                "id in data.users or data.items."
            )


def as_objective(loss: Loss, predict: Predict | None = None) -> Objective:
    """An objective as it is; a plain function as one table term, trained through optax."""
    if predict is not None:
        return dataclasses.replace(as_objective(loss), predict=predict)
    if isinstance(loss, Objective):
        return loss
    if not callable(loss):
        raise SettingError(
            f"a loss is a function of (params, arrays, hyper), such as jaxemf.losses.emf_user, "
            f"not {loss!r}. To look one up by name, use jaxemf.losses.named."
        )
    name = getattr(loss, "__name__", type(loss).__name__)
    return Objective(name, (Term(name, loss, per_pair=False),), solver="adam", plain=True)
