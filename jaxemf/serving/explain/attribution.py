"""Attribution: what each of the user's own ratings added to a score."""

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg.top import largest_entries
from jaxemf.serving.explain.explanation import Attribution, Share
from jaxemf.serving.explain.neighbors import NAMED, Findings
from jaxemf.serving.explain.tables import Ratings
from jaxemf.serving.explain.wording import Wording, listings, number


def attribute(
    own: Ratings, words: Wording, users: np.ndarray, shares: sp.csr_array, baselines: np.ndarray
) -> Findings:
    """Word the `shares` [pairs × items] of each pair's score. They are never evidence."""
    from_liked = shares.multiply(own.likes[users])
    best = largest_entries(from_liked.indptr, from_liked.data, NAMED)
    named = best[best >= 0]
    titles = map(words.title, from_liked.indices[named].tolist())
    parts = map("{} (+{:.2g})".format, titles, from_liked.data[named].tolist())
    opening, closing = f"Of the {words.nouns} that you liked, ", " added most to the score."
    nothing = f"No {words.noun} that you liked added to the score."
    texts = [text or nothing for text in listings(opening, parts, (best >= 0).sum(1), closing)]

    def detail(pair: int) -> Attribution:
        span = slice(*shares.indptr[pair : pair + 2])
        order = np.argsort(-shares.data[span], kind="stable")
        items, amounts = shares.indices[span][order], shares.data[span][order].tolist()
        ratings = own.at(users[pair], items)
        likes = (ratings >= own.threshold).tolist()
        found = zip(items.tolist(), ratings.tolist(), amounts, likes, strict=True)
        parts = {
            item: Share(words.item(item), words.title(item), number(rating), amount, liked)
            for item, rating, amount, liked in found
        }
        reasons = [parts[from_liked.indices[at]] for at in best[pair] if at >= 0]
        baseline = float(baselines[pair])
        score = baseline + sum(amounts)
        return Attribution(texts[pair], score, baseline, list(parts.values()), reasons)

    return Findings(texts, np.zeros(len(users), bool), detail)
