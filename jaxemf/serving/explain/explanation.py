"""An explanation as data, which prints as text, JSON or an HTML card."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jinja2

# The fields of the parts that a brief dict omits.
_BULKY = {"text", "title", "histogram", "shares", "rating", "similarity"}


@dataclasses.dataclass(frozen=True)
class Bar:
    """How many people gave a rating. On a fine scale, `rating` is the lower edge of a bin."""

    rating: float
    label: str
    count: int
    liked: bool


@dataclasses.dataclass(frozen=True)
class CrowdEvidence:
    """Of so many `people`, how many `rated` the item and how many `liked` it."""

    text: str
    people: int
    rated: int
    liked: int
    histogram: list[Bar]


@dataclasses.dataclass(frozen=True)
class SimilarItem:
    """An item that the user liked, and its cosine with the recommended one."""

    item: Any
    title: str
    rating: float
    similarity: float


@dataclasses.dataclass(frozen=True)
class InfluenceEvidence:
    """The user `rated` so many of the item's nearest items; `items` are the liked ones."""

    text: str
    rated: int
    items: list[SimilarItem]


@dataclasses.dataclass(frozen=True)
class SequelEvidence:
    """So many `people` went on to the recommended item soon after this one of the user's."""

    text: str
    item: Any
    title: str
    people: int


@dataclasses.dataclass(frozen=True)
class RepeatEvidence:
    """The user chose the item on so many `visits`."""

    text: str
    visits: int


@dataclasses.dataclass(frozen=True)
class Label:
    """A tag, feature or phrase of the item; of the others with it, the user `rated` so many."""

    name: str
    kind: str
    rated: int
    liked: int


@dataclasses.dataclass(frozen=True)
class LabelEvidence:
    """The item's labels that the user likes, the most telling first."""

    text: str
    labels: list[Label]


@dataclasses.dataclass(frozen=True)
class Share:
    """What one of the user's ratings added to a score."""

    item: Any
    title: str
    rating: float
    share: float
    liked: bool


@dataclasses.dataclass(frozen=True)
class Attribution:
    """How the model made a score: `score` = `baseline` + the sum of all `shares`.

    Attributes:
        baseline: the part of the score that none of the user's ratings accounts for.
        shares: every rating's share, largest first, be it negative or from a disliked item.
        reasons: the shares that `text` names: the largest positive ones from liked items.
    """

    text: str
    score: float
    baseline: float
    shares: list[Share] = dataclasses.field(repr=False)
    reasons: list[Share]


@dataclasses.dataclass(frozen=True)
class Counterfactual:
    """Without these `items` of the user's, the item was scored again and fell to this `place`."""

    text: str
    items: list[Any]
    place: int


@dataclasses.dataclass(frozen=True)
class Explanation:
    """Why an item suits a user. A style that does not speak for the item is None.

    Attributes:
        user, item: raw ids; `user` is None for someone outside the training data.
        supported: whether any evidence speaks for this item to this user, beyond the base rate.
            Neither popularity nor attribution counts.
        text, full_text: the best one or two reasons; and every style, with the attribution.
        named: the ids of the user's own items that `text` names.
        repeat, sequel, influence, neighbors, tags, semantic, phrases: *evidence*, each a true
            statement about the data.
        popularity: everyone's ratings, for a list that is not personal.
        attribution, counterfactual: statements about the model instead. Only `Model.explain` looks
            for the second.
    """

    user: Any
    item: Any
    title: str
    supported: bool
    text: str
    full_text: str
    named: list[Any]
    _card: Mapping[str, str] = dataclasses.field(compare=False)
    repeat: RepeatEvidence | None = None
    sequel: SequelEvidence | None = None
    influence: InfluenceEvidence | None = None
    neighbors: CrowdEvidence | None = None
    tags: LabelEvidence | None = None
    semantic: LabelEvidence | None = None
    phrases: LabelEvidence | None = None
    popularity: CrowdEvidence | None = None
    attribution: Attribution | None = None
    counterfactual: Counterfactual | None = None

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Explanation({self.title!r}: {self.text})"

    def to_dict(self, full: bool = False) -> dict[str, Any]:
        """Plain values for `json.dumps`; an id that JSON lacks becomes text.

        Unless `full`, it is brief: the parts have no texts, titles, ratings, cosines, histograms
        or `shares`, their numbers are rounded, and they list two items at most.
        """
        names = [field.name for field in dataclasses.fields(self) if field.name != "_card"]
        kept = [name for name in names if full or name != "full_text"]
        return {name: _for_json(getattr(self, name), full) for name in kept}

    def to_html(self) -> str:
        """A self-contained card with the rating histogram. All text from the data is escaped."""

        def say(name: str, **fields: Any) -> str:
            return self._card[f"card_{name}"].format(**self._card, **fields)

        return _card().render(why=self, say=say)

    _repr_html_ = to_html


def _for_json(value: Any, full: bool) -> Any:
    if isinstance(value, list):
        is_cut = not full and value and isinstance(value[0], SimilarItem | Share)
        return [_for_json(one, full) for one in (value[:2] if is_cut else value)]
    if dataclasses.is_dataclass(value):
        names = [name for name in vars(value) if full or name not in _BULKY]
        record = {name: _for_json(getattr(value, name), full) for name in names}
        short = [n for n in ("score", "baseline", "share") if n in record and not full]
        return record | {name: float(f"{record[name]:.5g}") for name in short}
    return value if isinstance(value, str | int | float | tuple | None) else str(value)


@functools.cache
def _card() -> jinja2.Template:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template("card.html")
