"""A trained recommender: raw ids in, ratings, lists and reasons out."""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

import jaxemf
from jaxemf.data.dataset import Dataset
from jaxemf.data.ids import TEXT, as_index, locate, rows_of
from jaxemf.data.timeline import Horizon
from jaxemf.errors import DataError, SettingError, UnknownIdError, check_count, check_names
from jaxemf.graphs import GraphSet
from jaxemf.graphs.building import check_switch
from jaxemf.serving.histories import read_histories
from jaxemf.serving.people import People
from jaxemf.serving.rules import OPTIONS, Rules
from jaxemf.serving.scorers import fallback
from jaxemf.serving.scorers.scorer import Factors
from jaxemf.serving.similar import Likeness
from jaxemf.serving.trained import Parts, Trained

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxemf.serving.explain import Explanation

Explain = bool | Literal["full", "structured"]
# A sweep scores many models of one data set.
_MEANS: weakref.WeakKeyDictionary[Dataset, Factors] = weakref.WeakKeyDictionary()


class Model:
    """What `train`, `fit` and `load` return.

    Attributes:
        data: the training data, which explanations quote and lists leave out.
        ranker: the trained loss behind `recommend`.
        rater: the trained loss behind `predict`; None if there is no rating to predict.
        graphs: the graphs of `data`, built on first use.
        report: what `fit` chose.
        templates: the sentences of explanations that `with_templates` replaced.
    """

    def __init__(
        self,
        data: Dataset,
        ranker: Trained,
        rater: Trained | None,
        graphs: GraphSet,
        report: Mapping[str, Any] | None = None,
        templates: Mapping[str, str] | None = None,
    ) -> None:
        self.data, self.ranker, self.rater, self.graphs = data, ranker, rater, graphs
        self.report, self.templates = dict(report or {}), dict(templates or {})

    def __repr__(self) -> str:
        same = self.rater is self.ranker
        parts = repr(self.ranker) if same else f"ranker={self.ranker!r}, rater={self.rater!r}"
        users, items = self.data.shape
        sizes = f"{len(self.data):,} {self.data.feedback}, {users:,} users, {items:,} items"
        return f"Model({parts}; {sizes})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy leaves out what serving has cached."""
        return Model, tuple(self._parts)

    @property
    def params(self) -> Any:
        """The ranker's parameters."""
        return self.ranker.params

    @property
    def history(self) -> pd.DataFrame:
        """The ranker's training, a row per epoch."""
        return self.ranker.history

    @property
    def hyper(self) -> dict[str, Any]:
        """The ranker's hyperparameters."""
        return self.ranker.hyper

    @property
    def solver(self) -> str:
        """The name of the solver that trained the ranker."""
        return self.ranker.settings["solver"]

    @property
    def why_no_ratings(self) -> str | None:
        """Why `predict` and RMSE are refused, and what to do; None if they are not."""
        ranker = self.ranker
        if self.data.feedback == "counts":
            return "this model learned from clicks or counts. Use recommend, or train on ratings"
        if self.rater:
            return None
        if self.data.kept_census:
            return "this model was saved without people. Use recommend_for"
        if ranker.loss_name == "blend" and self.report:
            return "fit(quick=True) makes only lists. Use recommend, or fit without it"
        if ranker.settings.get("builtin", True):
            return f"{ranker.loss_name} only orders the items. Use recommend, and measure 'ndcg'"
        return (
            f"the scores of {ranker.loss_name} are not what it fits to the ratings. If it predicts "
            "them, say how with predict=. If it only orders items, use recommend and 'ndcg'"
        )

    def predict(
        self,
        users: Any,
        items: Any,
        unknown: Literal["raise", "fallback"] = "raise",
        *,
        times: Any = None,
    ) -> Any:
        """Ratings of (user, item) pairs, clipped to the scale: an array, or a float for one pair.

        One user or one item may stand against many. A cold user or item is answered from damped
        means, and so is an unknown id under `unknown="fallback"`. `times`, as dates or in seconds,
        are when the ratings are given; by default at the end of the training data.
        """
        check_names("choice for unknown ids", [unknown], ("raise", "fallback"))
        policy: Any = "any" if unknown == "fallback" else "raise"
        try:
            user_rows = rows_of(self.data.users, users, "user", policy)
            item_rows = rows_of(self.data.items, items, "item", policy)
        except UnknownIdError as error:
            raise error.or_else("Or answer from means: unknown='fallback'.") from None
        one_user, one_item = _is_one(self.data.users, users), _is_one(self.data.items, items)
        if len(user_rows) != len(item_rows) and 1 not in (len(user_rows), len(item_rows)):
            raise SettingError(
                f"predict got {len(user_rows):,} users and {len(item_rows):,} items. It rates "
                "pairs: give as many of each, or one user or one item."
            )
        user_rows, item_rows = np.broadcast_arrays(user_rows, item_rows)
        seconds = None if times is None else _seconds(times, len(user_rows))
        ratings = self.predict_rows(user_rows, item_rows, seconds)
        return float(ratings[0]) if one_user and one_item else ratings

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        explain: Explain = True,
        *,
        unknown: Literal["raise", "fallback"] = "raise",
        allow: Any = None,
        deny: Any = None,
        boost: Mapping[Any, float] | None = None,
        at_most: Mapping[str, int] | None = None,
        explainable_only: bool = False,
        explainability: float = 0.0,
        graph: Any = "user_neighbors",
        mesh: Mesh | None = None,
        repeat: bool = False,
        horizon: Horizon | None = None,
    ) -> pd.DataFrame:
        """Each user's best unseen items: user, position, item, score[, title][, explanation].

        Scores are unclipped, and ties go to the item that comes first in `data.items`. Cold items
        stay out, and a list is shorter than `n` if too few items are left. A cold user gets
        popular items, scored by the share of users who liked them.

        Args:
            users: one id or many; None for everyone.
            explain: True for the best one or two reasons, "full" for every style, "structured"
                for `Explanation` objects, False for none.
            unknown: "raise" for a user whom the model lacks, or "fallback" to popular items.
            allow, deny: ids of the only items to list, and of items never to list. `deny` may also
                be personal: `{user: items}`, or a table of user and item. Here and in `boost`, an
                item that the model lacks is passed over, unless its id is of another type.
            boost: `{item: factor}`, by which its score counts for more, or below 1 for less.
            at_most: `{kind of feature: count}`, the most items that may share one such feature.
            explainable_only: list only items with evidence that speaks for them.
            explainability: ranks by the score plus a bonus in proportion to the item's value in
                `graph`. At 1, a user's most explainable item gains the gap between their best
                and 50th best score. The `score` column leaves out the bonus and any boost.
            graph: the name of any users × items graph, or a built one.
            mesh: devices to spread the users over.
            repeat: let items that the user has already chosen be listed too.
            horizon: for a model that `fit` made from times: what people choose "now", what comes
                "next" after their last choice, or what they like at "any" time. By default, and if
                that one was not learned, it is `report["horizon"]`.
        """
        options = {name: value for name, value in locals().items() if name in OPTIONS}
        check_names("choice for unknown ids", [unknown], ("raise", "fallback"))
        known = self.data.users
        if users is None:
            self.require_people("everyone's lists")
            return self._lists(self.people, known, np.arange(len(known)), n, explain, options)
        ids = [users] if _is_one(known, users) else users if hasattr(users, "__len__") else [*users]
        try:
            rows = rows_of(known, ids, "user", "new" if unknown == "fallback" else "raise")
        except UnknownIdError as error:
            raise error.or_else("Or list popular items: unknown='fallback'.") from None
        ids = as_index(ids) if -1 in rows else known.take(rows)
        return self._lists(self.people, ids, rows, n, explain, options)

    def recommend_for(
        self,
        ratings: Any,
        n: int = 10,
        explain: Explain = True,
        *,
        unknown: Literal["raise", "skip", "fallback"] = "raise",
        **options: Any,
    ) -> pd.DataFrame:
        """`recommend` for new people, or for edited histories, with no retraining.

        Args:
            ratings: a table of [user,] item, rating[, timestamp], or one person's `{item: rating}`.
                A model of counts also takes a list of items, oldest first. Under a training user's
                id, the history takes the place of theirs. An empty history gets popular items.
            unknown: "raise" for an item that the model lacks; either of the others skips it.
            options: those of `recommend`.
        """
        check_names("choice for unknown ids", [unknown], ("raise", "skip", "fallback"))
        people, histories, events = read_histories(self.data, ratings, unknown != "raise")
        group = self.people.others(histories, events, locate(self.data.users, people))
        return self._lists(group, people, np.arange(len(people)), n, explain, options)

    def explain(
        self,
        user: Any,
        item: Any,
        *,
        n: int = 10,
        repeat: bool = False,
        horizon: Horizon | None = None,
    ) -> Explanation:
        """The evidence for one item and one user. It prints as text and displays as HTML.

        If the item is in the user's top `n`, and its score splits over their history as `fit`'s
        does, `counterfactual` holds a few of their items without which it would leave that list.
        `repeat` and `horizon` say which of `recommend`'s lists is meant.
        """
        from jaxemf.serving.removal import counterfactual

        pair = _one_row(self.data.users, user, "user"), _one_row(self.data.items, item, "item")
        rules, n = (
            Rules.read(self.data, {"repeat": repeat, "horizon": horizon}),
            check_count("n", n),
        )
        why = self.people.explain(*pair, "structured", rules)[0]
        found = why.attribution and counterfactual(self.people, pair[0][0], pair[1][0], n, rules)
        return dataclasses.replace(why, counterfactual=found)

    def similar_items(
        self, item: Any, n: int = 10, explain: bool = True, *, allow: Any = None, deny: Any = None
    ) -> pd.DataFrame:
        """The items most like this one: position, item, score[, title][, explanation].

        The score is the cosine of the ranker's item factors. Where it has none, it is that of the
        items' ratings, or of who chose them; for an item that nobody rated, of their tags and
        features.
        """
        row = int(_one_row(self.data.items, item, "item")[0])
        allowed = Rules.read(self.data, {"allow": allow, "deny": deny}).allowed
        rows, scores = self._likeness.nearest(row, check_count("n", n), allowed)
        columns = self._item_columns(np.arange(len(rows)), rows, scores)
        if explain:
            columns["explanation"] = pd.array(self.people.explainer.similar(row, rows), TEXT)
        return pd.DataFrame(columns, copy=False)

    def with_templates(self, templates: Mapping[str, str] | str | os.PathLike[str]) -> Model:
        """The same model, whose explanations use these sentences: a mapping, or a TOML file."""
        from jaxemf.serving.explain.templates import read_templates

        return Model(*self._parts[:-1], self.templates | read_templates(templates))

    def update(
        self,
        ratings: Any = None,
        *,
        tags: Any = None,
        features: Any = None,
        items: Any = None,
        **reading: Any,
    ) -> Model:
        """A new model that knows these rows too, with this one's settings and no tuning.

        `Dataset.extended` says how the rows join, and has the options for `reading` them.
        """
        self.require_people("an update")
        return jaxemf.retrain(self, self.data.extended(ratings, tags, features, items, **reading))

    def forget(self, users: Any, unknown: Literal["raise", "skip"] = "raise") -> Model:
        """A new model that was trained without these people's ids, rows and tags.

        Save it over the old file. An id that the model lacks is an error, unless it is to "skip".
        """
        self.require_people("forgetting some")
        return jaxemf.retrain(self, self.data.without_users(users, unknown))

    def save(self, path: str | os.PathLike[str], *, people: bool = True) -> None:
        """Write one file for `jaxemf.load`, atomically. It holds the training ratings.

        Only a model is overwritten. People whose ratings were all taken out are not saved. Under
        `jax.distributed`, only process 0 writes.

        Args:
            people: if False, the file holds no user id and nobody's row. It then serves only
                `recommend_for` and `similar_items`.
        """
        from jaxemf.serving.saving.storage import save

        save(self._parts, path, check_switch("people", people))

    def predict_rows(
        self, user_rows: np.ndarray, item_rows: np.ndarray, times: np.ndarray | None = None
    ) -> np.ndarray:
        """`predict` over rows of the vocabularies, where -1 is an unknown id."""
        if self.rater is None:
            raise DataError(f"there is no rating to predict: {self.why_no_ratings}.")
        scorer, users, items = self.rater.scorer, np.asarray(user_rows), np.asarray(item_rows)
        known = (users >= 0) & (items >= 0) & scorer.known_users[users] & scorer.known_items[items]
        chosen = slice(None) if known.all() else known
        ratings = np.empty(len(users), np.float32) if known.all() else self._means.at(users, items)
        pairs = users[chosen], items[chosen]
        ratings[chosen] = (
            scorer.at(*pairs) if times is None else scorer.at_times(*pairs, times[chosen])
        )
        return ratings.clip(*self.data.scale)

    def top_rows(
        self, user_rows: np.ndarray, n: int = 10, **options: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """`recommend` over rows: [users, n] item rows and scores, padded with -1 and -inf.

        User row -1 gets popular items. The `options` hold raw ids here too.
        """
        rows = np.asarray(user_rows, np.intp)
        return self.people.top(rows, check_count("n", n), self.rules(rows, options))

    def rules(self, user_rows: np.ndarray, options: Mapping[str, Any]) -> Rules:
        """The options of `recommend`, over rows."""
        return Rules.read(self.data, options, self.data.users, user_rows)

    def _lists(
        self,
        group: People,
        ids: pd.Index,
        people: np.ndarray,
        n: int,
        explain: Explain,
        options: Mapping[str, Any],
    ) -> pd.DataFrame:
        if explain not in (True, False, "full", "structured"):
            raise SettingError(
                f"explain must be True, False, 'full' or 'structured', not {explain!r}."
            )
        rules = Rules.read(self.data, options, ids)
        items, scores = group.top(people, min(check_count("n", n), len(self.data.items)), rules)
        at = np.nonzero(items >= 0)
        columns = {"user": ids.take(at[0]), **self._item_columns(at[1], items[at], scores[at])}
        if explain:
            reasons = group.explain(people[at[0]], items[at], explain, rules)
            columns["explanation"] = reasons if explain == "structured" else pd.array(reasons, TEXT)
        return pd.DataFrame(columns, copy=False)

    def _item_columns(
        self, places: np.ndarray, items: np.ndarray, scores: np.ndarray
    ) -> dict[str, Any]:
        columns = {"position": places + 1, "item": self.data.items.take(items), "score": scores}
        if self.data.titles is not None:
            columns["title"] = self._titles.take(items)
        return columns

    def require_people(self, job: str) -> None:
        """Refuse a job for which the training users are needed, if they were not saved."""
        if self.data.kept_census:
            raise DataError(
                f"{job} takes the people, and this model was saved without them. Use the model "
                "that it was saved from; this one serves recommend_for and similar_items."
            )

    @property
    def _parts(self) -> Parts:
        return Parts(self.data, self.ranker, self.rater, self.graphs, self.report, self.templates)

    @cached_property
    def people(self) -> People:
        """The training users, over rows."""
        serving = self.ranker, self.graphs, self.templates, self.ranker.scorer
        return People(*serving, self.data.matrix, self.data.events)

    @cached_property
    def _means(self) -> Factors:
        if self.data not in _MEANS:
            _MEANS[self.data] = fallback.damped_means(self.data)
        return _MEANS[self.data]

    @cached_property
    def _likeness(self) -> Likeness:
        return Likeness(self.graphs, self.ranker.scorer)

    @cached_property
    def _titles(self) -> Any:
        return pd.array(self.data.titles, TEXT)


def _seconds(times: Any, count: int) -> np.ndarray:
    given = pd.Series(times if pd.api.types.is_list_like(times) else [times])
    if given.dtype.kind not in "iuf":
        dates = pd.to_datetime(given, utc=True, errors="coerce")
        given = (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    if len(given) not in (1, count) or not np.isfinite(given).all():
        raise SettingError(f"times must be one date, or one for each pair, not {times!r:.80}.")
    return np.broadcast_to(given.to_numpy(float), count)


def _is_one(index: pd.Index, ids: Any) -> bool:
    return not pd.api.types.is_list_like(ids) or (isinstance(ids, tuple) and ids in index)


def _one_row(index: pd.Index, one: Any, what: str) -> np.ndarray:
    if not _is_one(index, one):
        raise SettingError(f"this takes one {what} id, not a {type(one).__name__} of them.")
    return rows_of(index, [one], what)
