"""Attribution: what each of the user's own ratings added to a score."""

import numpy as np
import scipy.sparse as sp

from jaxemf.linalg import blocks
from jaxemf.linalg.top import largest_entries
from jaxemf.serving.explain.explanation import Attribution, Share
from jaxemf.serving.explain.history import fitting, picked
from jaxemf.serving.explain.style import NAMED, Findings, each
from jaxemf.serving.explain.tables import Ratings
from jaxemf.serving.explain.wording import Wording, number


def attribute(
    own: Ratings, words: Wording, users: np.ndarray, shares: sp.csr_array, baselines: np.ndarray
) -> Findings:
    """Word the `shares` [pairs × items] of each pair's score. They are never evidence."""
    from_liked = blocks.nonzero(shares.multiply(own.likes[users]))
    best = picked(from_liked.indices, largest_entries(from_liked.indptr, from_liked.data, NAMED))
    named = fitting(best, words)

    def detail(pair: int) -> Attribution:
        span, first = slice(*shares.indptr[pair : pair + 2]), best[pair][best[pair] >= 0].tolist()
        order = np.argsort(-shares.data[span], kind="stable")
        items, amounts = shares.indices[span][order], shares.data[span][order].tolist()
        ratings = own.at(users[pair], items)
        likes = (ratings >= own.threshold).tolist()
        found = zip(items.tolist(), ratings.tolist(), amounts, likes, strict=True)
        parts = {
            item: Share(words.item(item), words.title(item), number(rating), amount, liked)
            for item, rating, amount, liked in found
        }
        text = words.say(
            "attribution" if first else "no_attribution", titles=first and words.titles(first)
        )
        baseline, reasons = float(baselines[pair]), [parts[item] for item in first]
        return Attribution(text, baseline + sum(amounts), baseline, list(parts.values()), reasons)

    briefs = each(lambda rows: words.say("guess", titles=words.titles(rows)), named)
    return Findings(1.0 * (best[:, 0] >= 0), briefs, detail, named)
