"""Evidence from an item's tags and features, which the user's own ratings must bear out."""

import functools

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg.lookup import values_at
from jaxemf.linalg.top import largest_entries
from jaxemf.serving.explain.explanation import Label, LabelEvidence
from jaxemf.serving.explain.neighbors import NAMED, Findings
from jaxemf.serving.explain.tables import Ratings
from jaxemf.serving.explain.wording import REMEMBERED, Wording, listings
from jaxemf.text import plain

# One product counts rated and liked items at once, in the two halves of an integer.
_ONE_LIKED = 1 << 32
_PART = 21  # bits in a third of an integer
_FEW = 32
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


def _votes(own: Ratings, users: np.ndarray) -> sp.csr_array:
    """Users × items: 1 for a rating, plus `_ONE_LIKED` if it was a liking one."""
    votes = own.matrix[users]
    votes.data = 1 + _ONE_LIKED * (votes.data >= own.threshold)
    return votes


class LabelStyle:
    """The counting that tags and features share; `weights` is items × labels."""

    named: int  # labels in a sentence
    least: int  # liked items that it takes to like a label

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

    def _sentences(self, columns: list[int], liked: list[int], counts: np.ndarray) -> list[str]:
        """What users like about items, each in `counts` of the labels."""
        raise NotImplementedError

    def _shared(self, columns: list[int], counts: np.ndarray) -> list[str]:
        """What pairs of items have in common, each in `counts` of the labels."""
        raise NotImplementedError

    def _likes(self, rated: np.ndarray, liked: np.ndarray) -> np.ndarray:
        """A user likes a label if they liked most of the items with it that they rated."""
        return (2 * liked > rated) & (liked >= self.least)

    def find(self, own: Ratings, users: np.ndarray, items: np.ndarray) -> Findings:
        people, person = np.unique(users, return_inverse=True)
        offered, carries = self.weights[items], self.carries
        pairs, columns = np.repeat(np.arange(len(items)), np.diff(offered.indptr)), offered.indices
        if len(people) > _FEW:  # it then pays to drop the labels that no pair asks about
            asked = np.bincount(columns, minlength=carries.shape[1]) > 0
            carries, columns = carries[:, asked], (asked.cumsum() - 1)[columns]
        tallies = values_at((_votes(own, people) @ carries).tocsc(), person[pairs], columns)
        # An item is no evidence for itself.
        itself = own.at(users, items)
        tallies -= (~np.isnan(itself) + _ONE_LIKED * (itself >= own.threshold))[pairs]
        liked, rated = np.divmod(tallies, _ONE_LIKED)
        # The share liked, shrunk by two imagined misses, so that 9 of 10 outranks 1 of 1.
        strengths = self._likes(rated, liked) * offered.data * (liked / (rated + 2)) ** 2
        best = largest_entries(offered.indptr, strengths, self.named)
        named, counts = best[best >= 0], (best >= 0).sum(1)
        texts = self._sentences(offered.indices[named].tolist(), liked[named].tolist(), counts)

        def detail(pair: int) -> LabelEvidence:
            labels = [
                Label(*self.label(int(offered.indices[at])), int(rated[at]), int(liked[at]))
                for at in best[pair]
                if at >= 0
            ]
            return LabelEvidence(texts[pair], labels)

        return Findings(texts, counts > 0, detail)

    @functools.cached_property
    def _carriers(self) -> sp.csr_array:
        return self.carries.T.tocsr()

    def support(self, own: Ratings, users: np.ndarray) -> np.ndarray:
        votes = _votes(own, users)
        tallies = votes @ self.carries
        liked, rated = np.divmod(tallies.data, _ONE_LIKED)
        # A rated item is judged without its own rating. One product counts the liked labels for
        # an unrated, a disliked and a liked item, in three parts of an integer.
        cases = (
            self._likes(rated, liked),
            self._likes(rated - 1, liked),
            self._likes(rated - 1, liked - 1),
        )
        tallies.data = cases[0] + (cases[1] << _PART) + (cases[2] << 2 * _PART)
        tallies.eliminate_zeros()
        counts, seen = (tallies @ self._carriers).toarray(), votes.tocoo()
        counts[seen.coords] >>= np.where(seen.data > _ONE_LIKED, 2 * _PART, _PART)
        return counts & ((1 << _PART) - 1) > 0

    def in_common(self, item: int, others: np.ndarray) -> list[str]:
        """For each other item, a sentence on the most telling labels that it shares with `item`."""
        both = self.weights[others].multiply(self.weights[np.full(len(others), item)])
        best = largest_entries(both.indptr, both.data, NAMED)
        return self._shared(both.indices[best[best >= 0]].tolist(), (best >= 0).sum(1))


class TagStyle(LabelStyle):
    """The item's tags that the user likes. One liked item does not make a taste."""

    named, least = NAMED, 2

    def __init__(self, weights: sp.csr_array, words: Wording) -> None:
        super().__init__(weights, words)
        self.quoted = functools.cache(lambda column: f'"{self.label(column)[0]}"')

    def _label(self, column: int) -> tuple[str, str]:
        return plain(self.words.data.tags[column]), "tag"

    def _sentences(self, columns: list[int], liked: list[int], counts: np.ndarray) -> list[str]:
        closings = np.array([f", {n} of its tags." for n in ("one", "two", "three")], object)
        return listings("You like ", map(self.quoted, columns), counts, closings[counts - 1])

    def _shared(self, columns: list[int], counts: np.ndarray) -> list[str]:
        return listings("Both are tagged ", map(self.quoted, columns), counts, ".")


class SemanticStyle(LabelStyle):
    """The item's actors, authors or other features that it shares with items the user liked."""

    named, least = 2, 1

    def __init__(self, weights: sp.csr_array, words: Wording) -> None:
        super().__init__(weights, words)
        self.clause = functools.lru_cache(REMEMBERED)(self._clause)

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

    def _sentences(self, columns: list[int], liked: list[int], counts: np.ndarray) -> list[str]:
        return listings("It ", map(self.clause, columns, liked), counts, ".", last=", and ")

    def _shared(self, columns: list[int], counts: np.ndarray) -> list[str]:
        named = (f"the {kind} {name}" for name, kind in map(self.label, columns))
        return listings("They share ", named, counts, ".")
