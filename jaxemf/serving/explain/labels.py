"""Evidence from an item's tags and features, which the user's own ratings must bear out."""

import functools

import numpy as np
import scipy.sparse as sp

from jaxemf.serving.explain.explanation import Label, LabelEvidence
from jaxemf.serving.explain.neighbors import NAMED, Findings
from jaxemf.serving.explain.tables import Ratings, cells, pick, strongest
from jaxemf.serving.explain.wording import Wording, listing, plain

# One product counts rated and liked items at once, in the two halves of an integer.
_ONE_LIKED = 1 << 32
_VERBS = {
    "actor": "stars",
    "actress": "stars",
    "cast": "stars",
    "director": "is directed by",
    "author": "is written by",
    "writer": "is written by",
    "publisher": "is published by",
    "artist": "is by",
    "country": "is from",
}


def _likes(rated: np.ndarray, liked: np.ndarray) -> np.ndarray:
    """A user likes a tag or feature if they liked most of the items with it that they rated."""
    return 2 * liked > rated


class LabelStyle:
    """The counting that tags and features share; `weights` is items × labels."""

    named = NAMED

    def __init__(self, weights: sp.csr_array, words: Wording) -> None:
        self.words, self.label = words, functools.cache(self._label)
        self.weights = sp.csr_array(weights, dtype=np.float32, copy=True)
        carriers = np.bincount(weights.indices[weights.data > 0], minlength=weights.shape[1])
        carriers = carriers[weights.indices]
        # A label tells more if it is rare, and if it was applied often. On one item it links none.
        rarity = np.log1p(weights.shape[0] / np.maximum(carriers, 1)) * (carriers > 1)
        self.weights.data[:] = rarity * np.log1p(np.maximum(weights.data, 0))
        self.weights.eliminate_zeros()
        self.carries = (self.weights > 0).astype(np.int64)

    def _label(self, column: int) -> tuple[str, str]:
        """The name and kind of a column."""
        raise NotImplementedError

    def _sentence(self, columns: list[int], liked: list[int]) -> str:
        raise NotImplementedError

    def shared(self, columns: list[int]) -> str:
        """A sentence on what two items have in common."""
        raise NotImplementedError

    def _tallies(self, own: Ratings, users: np.ndarray) -> sp.csr_array:
        """Users × labels: rated items + liked items × `_ONE_LIKED`."""
        history = own.matrix[users]
        history.data = 1 + _ONE_LIKED * (history.data >= own.threshold)
        return history @ self.carries

    def find(self, own: Ratings, users: np.ndarray, items: np.ndarray) -> Findings:
        people, person = np.unique(users, return_inverse=True)
        offered = self.weights[items]
        pairs = np.repeat(np.arange(len(items)), np.diff(offered.indptr))
        tallies = cells(self._tallies(own, people).tocsc(), person[pairs], offered.indices)
        # An item is no evidence for itself.
        itself = own.at(users, items)
        tallies -= (~np.isnan(itself) + _ONE_LIKED * (itself >= own.threshold))[pairs]
        liked, rated = tallies >> 32, tallies & (_ONE_LIKED - 1)
        # The share liked, shrunk by two imagined misses, so that 9 of 10 outranks 1 of 1.
        strengths = _likes(rated, liked) * offered.data * (liked / (rated + 2)) ** 2
        best = strongest(offered.indptr, strengths, self.named)
        texts = list(map(self._sentence, pick(offered.indices, best), pick(liked, best)))

        def detail(pair: int) -> LabelEvidence:
            labels = [
                Label(*self.label(int(offered.indices[at])), int(rated[at]), int(liked[at]))
                for at in best[pair]
                if at >= 0
            ]
            return LabelEvidence(texts[pair], labels)

        return Findings(texts, best[:, 0] >= 0, detail)

    @functools.cached_property
    def _carriers(self) -> sp.csr_array:
        return self.carries.T.tocsr().astype(bool)

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        tallies = self._tallies(own, users)
        liked, rated = tallies.data >> 32, tallies.data & (_ONE_LIKED - 1)

        def reach(likes: np.ndarray) -> np.ndarray:
            chosen = sp.csr_array(
                (likes, tallies.indices, tallies.indptr), tallies.shape, copy=True
            )
            chosen.eliminate_zeros()
            return (chosen @ self._carriers).toarray()

        found, history = reach(_likes(rated, liked)), own.matrix[users].tocoo()
        for own_like in (False, True):  # a rated item is judged without its own rating
            at = tuple(c[(history.data >= own.threshold) == own_like] for c in history.coords)
            found[at] = reach(_likes(rated - 1, liked - own_like))[at]
        return found

    def in_common(self, item: int, others: np.ndarray) -> list[str]:
        """For each other item, a sentence on the most telling labels that it shares with `item`."""
        both = self.weights[others].multiply(self.weights[np.full(len(others), item)])
        best = pick(both.indices, strongest(both.indptr, both.data, NAMED))
        return [self.shared(columns) if columns else "" for columns in best]


class TagStyle(LabelStyle):
    """The item's tags that the user likes."""

    def _label(self, column: int) -> tuple[str, str]:
        return plain(self.words.data.tags[column]), "tag"

    def _quoted(self, columns: list[int]) -> str:
        return listing([f'"{self.label(column)[0]}"' for column in columns])

    def _sentence(self, columns: list[int], liked: list[int]) -> str:
        if not columns:
            return ""
        how_many = ("one", "two", "three")[len(columns) - 1]
        return f"You like {self._quoted(columns)}, {how_many} of its tags."

    def shared(self, columns: list[int]) -> str:
        return f"Both are tagged {self._quoted(columns)}."


class SemanticStyle(LabelStyle):
    """The item's actors, authors or other features that it shares with items the user liked."""

    named = 2

    def __init__(self, weights: sp.csr_array, words: Wording) -> None:
        super().__init__(weights, words)
        self.clause = functools.cache(self._clause)

    def _label(self, column: int) -> tuple[str, str]:
        data = self.words.data
        return plain(data.features[column]), plain(data.feature_kinds[column])

    def _clause(self, column: int, liked: int) -> str:
        name, kind = self.label(column)
        verb = _VERBS.get(kind.lower(), f"has the {kind}")
        one, many = ("is", "are") if verb.startswith("is ") else ("does", "do")
        verdict = "like" if self.words.counts else "rated highly"
        others = f"{one if liked == 1 else many} {self.words.some(liked)}"
        return f"{verb} {name}, as {others} that you {verdict}"

    def _sentence(self, columns: list[int], liked: list[int]) -> str:
        return f"It {', and '.join(map(self.clause, columns, liked))}." if columns else ""

    def shared(self, columns: list[int]) -> str:
        named = [f"the {kind} {name}" for name, kind in map(self.label, columns)]
        return f"They share {listing(named)}."
