"""An explanation as data, which prints as text, JSON or an HTML card."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jinja2

NO_EVIDENCE = "No evidence in the data speaks for this."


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
class Label:
    """A tag or feature of the item, and how many others with it the user `rated` and `liked`."""

    name: str
    kind: str
    rated: int
    liked: int


@dataclasses.dataclass(frozen=True)
class LabelEvidence:
    """The item's tags or features that the user likes, the most telling first."""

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
class Explanation:
    """Why an item suits a user. A style with nothing to say is None.

    Attributes:
        user, item: raw ids; `user` is None for someone outside the training data.
        supported: whether evidence speaks for the item: similar people liked it, or the user liked
            similar items, its tags or its features. Neither popularity nor attribution counts.
        neighbors, influence, tags, semantic: *evidence*, each a true statement about the data.
        popularity: everyone's ratings, for a list that is not personal.
        attribution: a statement about the model instead: what each rating added to the score.
    """

    user: Any
    item: Any
    title: str
    supported: bool
    text: str
    neighbors: CrowdEvidence | None = None
    influence: InfluenceEvidence | None = None
    tags: LabelEvidence | None = None
    semantic: LabelEvidence | None = None
    popularity: CrowdEvidence | None = None
    attribution: Attribution | None = None

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Explanation({self.title!r}: {self.text})"

    def to_dict(self) -> dict[str, Any]:
        """Every field as plain values for `json.dumps`; an id that JSON lacks becomes text."""
        return dataclasses.asdict(self, dict_factory=_for_json)

    def to_html(self) -> str:
        """A self-contained card with the rating histogram. All text from the data is escaped."""
        return _card().render(why=self, no_evidence=NO_EVIDENCE)

    _repr_html_ = to_html


def _for_json(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    native = str | int | float | list | tuple | dict | None
    return {name: value if isinstance(value, native) else str(value) for name, value in fields}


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
