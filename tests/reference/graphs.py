"""Every graph by plain loops over its definition, in float64 or exact fractions.

`ratings` is users × items with NaN where there is no rating; `counts` is items × tags.
"""

from fractions import Fraction

import numpy as np


def keep_above(values, theta):
    return np.where(values > theta + 1e-12, values, 0)


def cosine(a, b):
    size = np.sqrt((a @ a) * (b @ b))
    return a @ b / size if size > 1e-20 else 0.0


def cosines(vectors):
    return np.array([[cosine(a, b) for b in vectors] for a in vectors])


def nearest(vectors, k):
    """Each row's list of nearest rows. Fractions make ties exact."""
    rows = [{j: Fraction(x) for j, x in enumerate(row) if x} for row in np.nan_to_num(vectors)]
    squares = [sum(x * x for x in row.values()) for row in rows]
    lists = []
    for u, a in enumerate(rows):
        dots = [sum(x * b[j] for j, x in a.items() if j in b) for b in rows]
        ranked = sorted((-d * d / squares[v], v) for v, d in enumerate(dots) if v != u and d > 0)
        lists.append([v for _, v in ranked[:k]])
    return lists


def user_neighbors(ratings, k=50, theta=0):
    shares = np.zeros(ratings.shape)
    for u, neighbors in enumerate(nearest(ratings, k)):
        for i in range(ratings.shape[1]):
            shares[u, i] = sum(not np.isnan(ratings[v, i]) for v in neighbors) / k
    return keep_above(shares, theta)


def item_neighbors(ratings, k=50, theta=0):
    return user_neighbors(ratings.T, k, theta).T


def tag_share(counts):
    return np.array([row / row.sum() if row.any() else row for row in counts])


def user_means(ratings):
    return np.array([np.nanmean(ratings if np.isnan(row).all() else row) for row in ratings])


def _preference(row, mean, shares, smoothing, without=None):
    rated = [i for i in range(len(row)) if not np.isnan(row[i]) and i != without]
    weight = sum(shares[i] for i in rated) + smoothing
    return (sum(row[i] * shares[i] for i in rated) + smoothing * mean) / weight if weight else mean


def tag_preference(ratings, counts, smoothing=0.05):
    by_tag, users = tag_share(counts).T, zip(ratings, user_means(ratings), strict=True)
    return np.array([[_preference(r, mean, s, smoothing) for s in by_tag] for r, mean in users])


def tag_relevance(ratings, counts, smoothing=0.05, taggings=None):
    """Over raters; or over taggers, given a set of (user, item, tag)."""
    shares, means, rated = tag_share(counts), user_means(ratings), ~np.isnan(ratings)
    relevance = np.zeros(counts.shape)
    for i, t in zip(*counts.nonzero(), strict=True):
        x, y = [], []
        for u in np.flatnonzero(rated[:, i]):
            if taggings is None:
                counted, without = (rated[u] & (counts[:, t] > 0)).sum() >= 2, i
            else:
                counted, without = (u, i, t) in taggings, None
            if counted:
                x.append(ratings[u, i] - means[u])
                y.append(
                    _preference(ratings[u], means[u], shares[:, t], smoothing, without) - means[u]
                )
        if len(x) >= 3 and min(np.std(x), np.std(y)) > 1e-9:
            relevance[i, t] = np.corrcoef(x, y)[0, 1]
    return relevance


def tag_explainability(ratings, counts, theta=0, center=True, smoothing=0.05, taggings=None):
    preference = tag_preference(ratings, counts, smoothing) - center * user_means(ratings)[:, None]
    relevance = tag_relevance(ratings, counts, smoothing, taggings)
    scores = np.array([[p @ r for r in relevance] for p in preference])
    largest = scores[~np.isnan(ratings)].max()
    return keep_above(scores / largest if center and largest > 1e-12 else scores, theta)


def cut(similarity, top_k):
    """Keep the links that are among either end's strongest."""
    if top_k is None:
        return similarity
    kept = np.zeros(similarity.shape)
    for a, row in enumerate(similarity.round(12)):
        for _, b in sorted((-s, b) for b, s in enumerate(row) if b != a and s)[:top_k]:
            kept[a, b] = kept[b, a] = similarity[a, b]
    return kept


def _linked(vectors, tag_sets, common_tags, top_k):
    similarity = cosines(vectors)
    for a, b in np.ndindex(similarity.shape):
        if a == b or len(tag_sets[a] & tag_sets[b]) < common_tags:
            similarity[a, b] = 0
    return cut(similarity, top_k)


def user_tag_similarity(
    ratings, counts, liked, taggings=None, common_tags=3, center=True, top_k=50
):
    vectors = tag_preference(ratings, counts) - center * user_means(ratings)[:, None]
    if taggings:
        tag_sets = [{t for v, _, t in taggings if v == u} for u in range(len(ratings))]
    else:
        tag_sets = [set(counts[row >= liked].nonzero()[1]) for row in ratings]
    return _linked(vectors.round(12), tag_sets, common_tags, top_k)


def item_tag_similarity(ratings, counts, common_tags=3, top_k=50):
    tag_sets = [set(np.flatnonzero(row)) for row in counts]
    return _linked(tag_relevance(ratings, counts).round(12), tag_sets, common_tags, top_k)


def semantic(ratings, features, weights=1.0, theta=0):
    scores = np.zeros(ratings.shape)
    for u, i in np.ndindex(ratings.shape):
        for j in np.flatnonzero(~np.isnan(ratings[u])):
            scores[u, i] += (weights * features[i] * features[j]).sum()
    return keep_above(scores, theta)


def tag_cooccurrence(counts):
    return cosines(counts.T)


def tag_transition(counts):
    items = [set(np.flatnonzero(column)) for column in counts.T]
    return np.array([[len(t & z) / len(t) if t else 0 for z in items] for t in items])


def extended_tag_similarity(counts, top_k=None):
    """Pair by pair, as the paper describes it: each item is extended to the other's tags."""
    together = tag_cooccurrence(counts)

    def extend(own, other):
        tags, extended = np.flatnonzero(own), own.copy()
        for z in np.flatnonzero((other > 0) & (own == 0)):
            extended[z] = sum(own[t] * together[t, z] for t in tags) / max(len(tags), 1)
        return extended

    return cut(
        np.array([[cosine(extend(a, b), extend(b, a)) for b in counts] for a in counts]), top_k
    )


def tfidf_similarity(counts, top_k=None):
    tagged = sum(row.any() for row in counts)
    weights = [np.log(tagged / np.count_nonzero(c)) if c.any() else 0 for c in counts.T]
    return cut(cosines(counts * weights), top_k)
