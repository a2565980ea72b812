"""Score a model on held-out rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxemf.errors import DataError, SettingError, check_count, check_names
from jaxemf.evaluation import explainability, reasons
from jaxemf.evaluation.explainability import EXPLAINABILITY, explainability_curve
from jaxemf.evaluation.held_out import HeldOut, held_out, known
from jaxemf.evaluation.ranking import RANKING, Lists
from jaxemf.evaluation.reasons import FAITHFULNESS, SUPPORT
from jaxemf.evaluation.uncertainty import by_user
from jaxemf.graphs import GraphSet
from jaxemf.linalg.lookup import values_at
from jaxemf.linalg.top import best_of_each
from jaxemf.serving.rules import OPTIONS
from jaxemf.serving.scorers import fallback

if TYPE_CHECKING:
    from jaxemf.serving.model import Model

__all__ = ["LOWER_IS_BETTER", "METRICS", "Scores", "evaluate", "explainability_curve"]

RATING = ("rmse", "mae")
OF_LISTS = (*RATING, *RANKING, *EXPLAINABILITY, "coverage")  # what judges many models by default
METRICS = (*OF_LISTS, *SUPPORT, *FAITHFULNESS)
LOWER_IS_BETTER = frozenset((*RATING, *FAITHFULNESS))
_KEYWORDS = ("n", "metrics", "graph", "theta", "candidates", "gain", "scale")
COUNTS = ("users_scored", "users_skipped", "users_fallback", "repeats_skipped")


class _Applicable(tuple[str, ...]):
    """Names of metrics, of which those that have no value are left out."""


class Scores(dict[str, float]):
    """Metrics by name, and the settings that they were measured under.

    Attributes:
        n, candidates, gain, scale, graph, theta: as given to `evaluate`.
        liked: the lowest rating that was relevant; None if every test pair was.
        by_user: how each metric varies with the users, for a `Comparison`.
        obstacles: for each metric that could not be measured, why not.
    """

    n: int
    candidates: str
    gain: str
    scale: str
    graph: str
    theta: float
    liked: float | None
    by_user: dict[str, np.ndarray]
    obstacles: Mapping[str, str] = MappingProxyType({})

    def __missing__(self, name: str) -> float:
        raise KeyError(self.obstacles.get(name, name))

    def __repr__(self) -> str:
        relevant = "all" if self.liked is None else f"{self.liked:g} or more"
        notes = {
            RATING: f"{self.scale} scale",
            tuple(RANKING): f"top {self.n} of {self.candidates} items, {self.gain} gain, "
            f"relevant: {relevant}",
            EXPLAINABILITY: f"top {self.n}, {self.graph} above {self.theta:g}",
            ("coverage",): f"share of items in anyone's top {self.n}",
            ("supported",): f"share of the top {self.n} that evidence speaks for",
            FAITHFULNESS: "without the items that a reason names; lower is more faithful",
            ("users_skipped",): "no relevant test item",
            ("users_fallback",): "of those scored, not known to the model: they got popular items",
            ("repeats_skipped",): "test pairs that come again after training",
        }
        lines = []
        for name, value in self.items():
            group = next((group for group in notes if name in group), ())
            figure = f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
            lines.append(f"{name:<17}{figure:>7}  {notes.pop(group, '')}".rstrip())
        return "\n".join(lines)


def evaluate(
    model: Model,
    test: Any,
    n: int = 10,
    metrics: str | Iterable[str] | None = None,
    graph: Any = "user_neighbors",
    theta: float = 0.0,
    candidates: Literal["unseen", "test"] = "unseen",
    gain: Literal["binary", "linear", "exponential"] = "binary",
    scale: Literal["raw", "unit"] = "raw",
    **options: Any,
) -> Scores:
    """The accuracy and explainability of a model, as a mapping from names to numbers.

    - "rmse" and "mae" pool all test rows, those with unknown ids too.
    - "ndcg", "precision", "recall", "map" and "hit_rate" are means over the users with a relevant
      test item, one rated `model.data.liked` or more. "users_scored" counts those users and
      "users_skipped" the other test users. If any got popular items, "users_fallback" counts them.
    - "mep", "mer", "xf" (see `explainability_curve`) and "coverage" describe the lists of unseen
      items of all users who have training ratings.
    - "supported" is the share of listed items that evidence speaks for, and "supported_random"
      that of random ones, for up to 1,000 of those users.
    - "score_kept", "still_listed" and "cdcg" say how faithful the reasons are. For up to 256 listed
      items, the user's items that the reason names are removed. They are then the share of the
      score that is left, whether the item stays in the top `n`, and 1 / log2(1 + its place).

    Args:
        test: a Dataset, frame or path. If it has no ratings, every pair is relevant. A pair that
            is in the training rows too is a leak and an error, unless it comes again later: then
            it is left out, since lists hold unseen items, and counted in "repeats_skipped".
        n: the length of a list.
        metrics: the names to compute; by default all that apply to this model and these rows,
            with faithfulness only if scores split over a history, as `fit`'s do.
        graph, theta: an item is explainable if its value in this graph is strictly above theta.
        candidates: rank all "unseen" items, or only the user's own "test" items, where even
            random scores look good.
        gain: for NDCG, 1 for a relevant item, the rating r, or 2^r − 1. Where the scale goes
            below 0, r counts from its low end.
        scale: "unit" divides rating errors by the width of the scale.
        options: as for `Model.recommend`, such as `explainable_only=True`. With `repeat=True`,
            later repeats count as test rows. `horizon` is by default where the test rows lie.
    """
    check_names("candidate set", [candidates], ("unseen", "test"))
    check_names("gain", [gain], ("binary", "linear", "exponential"))
    check_names("scale", [scale], ("raw", "unit"))
    check_names("option", options, {*_KEYWORDS, *OPTIONS})
    if candidates == "test" and (shaping := options.keys() - {"repeat", "horizon"}):
        raise SettingError(
            f"{', '.join(shaping)} shapes lists of unseen items, so it has no meaning with "
            "candidates='test'. Leave out one or the other."
        )
    if np.ndim(theta):
        raise SettingError("evaluate takes one theta. For many, use jaxemf.explainability_curve.")
    n, thetas, data = check_count("n", n), explainability.checked_thetas(theta), model.data
    model.require_people("evaluating")
    rows = held_out(data, test, options.get("repeat", False))
    horizon = options.setdefault("horizon", rows.horizon)
    relevant = (
        np.ones(len(rows.users), bool) if rows.ratings is None else rows.ratings >= data.liked
    )
    wanted = _wanted(metrics, obstacles := _obstacles(model, rows, relevant))
    if metrics is None and not reasons.is_attributed(model):
        wanted -= {*FAITHFULNESS}
    ranked, explained = wanted & RANKING.keys(), wanted & {*EXPLAINABILITY}
    # For each metric: users, and a value for each whose mean is the metric.
    found: dict[str, Any] = _errors(model, rows, scale) if wanted & {*RATING} else {}

    # One call makes the lists for every metric. Unknown users share the list of row -1.
    scored, everyone = np.unique(rows.users[relevant]), np.flatnonzero(data.user_counts)
    served = known(scored, data.shape[0])
    listed = np.union1d(
        served if ranked and candidates == "unseen" else served[:0],
        everyone if explained or "coverage" in wanted else everyone[:0],
    )
    if explained or options.get("explainability"):
        options["graph"] = model.graphs.explaining(graph)
    width = min(n, rows.positions.shape[1])
    lists = model.top_rows(listed, width, **options)[0] if len(listed) else np.zeros((0, width))

    def lists_of(users: np.ndarray) -> np.ndarray:
        return lists[np.searchsorted(listed, users)]

    if ranked:
        if candidates == "unseen":
            items = lists_of(served)
            places = np.where(items >= 0, values_at(rows.positions, scored[:, None], items) - 1, -1)
        else:
            places = _order_test_items(model, rows, width, horizon)[scored]
        judged = _judge(rows, places, scored, relevant, _gains(model, rows, relevant, gain), n)
        found |= {name: (scored, RANKING[name](judged).astype(float)) for name in ranked}
    if explained:
        curve = explainability.measure(
            model, options["graph"], everyone, lists_of(everyone), thetas
        )
        found |= {name: (everyone, values[0]) for name, values in curve.items()}
    if "coverage" in wanted:
        items = lists_of(everyone)
        covered = np.count_nonzero(np.bincount(items[items >= 0])) / len(data.items)
        found["coverage"] = everyone[:1], np.array([covered])
    if wanted & {*SUPPORT, *FAITHFULNESS}:
        found |= reasons.measure(model, everyone, width, options, bool(wanted & {*FAITHFULNESS}))
        why = "cannot be measured: no listed item has such a reason."
        obstacles |= {name: f"{name!r} {why}" for name in wanted - found.keys()}
        wanted &= found.keys()

    scores = Scores({name: float(found[name][1].mean()) for name in METRICS if name in wanted})
    scores.obstacles = obstacles
    scores.by_user = {name: by_user(*found[name]) for name in scores}
    if ranked or metrics is None:
        tested = int(np.count_nonzero(np.diff(rows.positions.indptr)))
        scores.update(users_scored=len(scored), users_skipped=tested - len(scored))
        if cold := int(((served < 0) | ~model.ranker.scorer.known_users[served]).sum()):
            scores["users_fallback"] = cold
    if rows.repeats:
        scores["repeats_skipped"] = rows.repeats
    scores.n, scores.candidates, scores.gain, scores.scale = n, candidates, gain, scale
    scores.graph = graph if isinstance(graph, str) else "the given graph"
    scores.theta, scores.liked = float(theta), None if rows.ratings is None else data.liked
    return scores


def on_one_yardstick(graphs: GraphSet, keywords: Mapping[str, Any]) -> Callable[..., Scores]:
    """`evaluate` under these keywords, for many models of `graphs.data`.

    A graph's name would mean each model's own settings of it. Here it means those of `graphs`.
    """
    check_names("keyword of evaluate", keywords, {*_KEYWORDS, *OPTIONS})
    chosen = keywords.get("graph", "user_neighbors")
    graph = functools.cache(lambda: graphs.explaining(chosen))

    def judge(model: Model, test: Any, **more: Any) -> Scores:
        given = {**keywords, **more}
        wanted = given.get("metrics") or OF_LISTS
        given["metrics"] = given.get("metrics") or _Applicable(OF_LISTS)
        if given.get("explainability") or any(name in wanted for name in EXPLAINABILITY):
            own = model.data is graphs.data
            given["graph"] = graph() if own else GraphSet(model.data).explaining(chosen)
        return evaluate(model, test, **given)

    return judge


def _obstacles(model: Model, rows: HeldOut, relevant: np.ndarray) -> dict[str, str]:
    """Why each metric that has no value has none."""
    obstacles: dict[str, str] = {}
    if why := model.why_no_ratings:
        obstacles |= dict.fromkeys(RATING, f"this model predicts no ratings, since {why}")
    elif rows.ratings is None:
        obstacles |= dict.fromkeys(RATING, "the test rows have no ratings. Add a rating column")
    if not relevant.any():
        remedy = "Hold out more rows, or set liked= on the data set"
        obstacles |= dict.fromkeys(
            RANKING, f"no test rating is {model.data.liked:g} or more. {remedy}"
        )
    return {name: f"{name!r} cannot be measured: {why}." for name, why in obstacles.items()}


def _wanted(metrics: Any, obstacles: dict[str, str]) -> set[str]:
    """The metrics to compute. One that was asked for and has no value is an error."""
    if metrics is None or isinstance(metrics, _Applicable):
        return {*(metrics or METRICS)} - obstacles.keys()
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    check_names("metric", names, METRICS)
    for name in names:
        if name in obstacles:
            raise DataError(obstacles[name])
    return {*names}


def _errors(model: Model, rows: HeldOut, scale: str) -> dict[str, Any]:
    users, items = map(known, (rows.users, rows.items), model.data.shape)
    errors = model.predict_rows(users, items, rows.times).astype(float) - rows.ratings
    low, high = model.data.scale
    if scale == "unit":
        errors /= high - low or 1
    rmse = np.sqrt(np.mean(errors**2))
    tangent = (rmse + errors**2 / (rmse or 1)) / 2  # of the root: its mean is the RMSE
    return {"rmse": (rows.users, tangent), "mae": (rows.users, np.abs(errors))}


def _gains(model: Model, rows: HeldOut, relevant: np.ndarray, gain: str) -> np.ndarray:
    if gain == "binary" or rows.ratings is None:
        return relevant.astype(float)
    grades = np.maximum(rows.ratings.astype(float) - min(model.data.scale[0], 0), 0)
    if gain == "exponential" and grades.max() > 1000:
        raise SettingError(f"2 to the power of {grades.max():,g} overflows. Use gain='linear'.")
    return grades if gain == "linear" else np.exp2(grades) - 1


def _order_test_items(model: Model, rows: HeldOut, width: int, horizon: Any) -> np.ndarray:
    """Each user's best test rows. As in `recommend`, a cold user goes by popularity."""
    scorer = model.ranker.scorer.for_horizon(horizon, False)
    users, items = map(known, rows[:2], model.data.shape)
    placed = (items >= 0) & scorer.known_items[items]
    personal = (users >= 0) & scorer.known_users[users]
    scores = np.full(len(users), -np.inf, np.float32)
    scores[placed & personal] = scorer.at(users[placed & personal], items[placed & personal])
    if not personal.all():
        scores[placed & ~personal] = fallback.popularity(model.data)[items[placed & ~personal]]
    return best_of_each(rows.users, (-scores, rows.items), (rows.positions.shape[0], width))


def _judge(
    rows: HeldOut,
    places: np.ndarray,
    scored: np.ndarray,
    relevant: np.ndarray,
    gains: np.ndarray,
    n: int,
) -> Lists:
    """`places` holds the test row at each place of the `scored` users' lists, or -1."""
    best = best_of_each(rows.users, (-gains,), (rows.positions.shape[0], places.shape[1]))[scored]
    counts = np.bincount(rows.users[relevant])[scored]
    relevant, gains = np.append(relevant, False), np.append(gains, 0)  # for position -1
    return Lists(relevant[places], gains[places], gains[best], counts, n)
