"""Every objective by plain loops over its equation, and its slopes by the complex step.

A loss takes `tables`, `ratings`, `graphs` and `hyper`. `tables` maps "users", "items" and
optionally "user_bias", "item_bias" and "features" to arrays. `ratings` is users × items, on the
scale that the loss sees, with NaN where there is no rating. `graphs` maps names to dense arrays.
"""

import numpy as np


def rated(ratings):
    return list(zip(*np.nonzero(~np.isnan(ratings)), strict=True))


def square(vector):
    return vector @ vector  # Not abs, which would break the complex step.


def squared_error(tables, ratings, between=None):
    total, mean = 0, np.nanmean(ratings)
    for u, i in rated(ratings):
        p, q = tables["users"][u], tables["items"][i]
        prediction = p @ q if between is None else p @ between @ q
        if "user_bias" in tables:
            prediction += mean + tables["user_bias"][u] + tables["item_bias"][i]
        total += (ratings[u, i] - prediction) ** 2
    return total


def bias_ridge(tables, ratings, hyper):
    if "user_bias" not in tables:
        return 0
    users = sum(tables["user_bias"][u] ** 2 for u in {u for u, _ in rated(ratings)})
    items = sum(tables["item_bias"][i] ** 2 for i in {i for _, i in rated(ratings)})
    return hyper["bias_ridge"] / 2 * (users + items)


def pull(tables, ratings, weights):
    users, items = tables["users"], tables["items"]
    return sum(weights[u, i] * square(users[u] - items[i]) for u, i in rated(ratings))


def agreement(table, rows, similarity):
    """The inner sum of Seton et al.'s Eq. 11 and 13, once for each rating of a row."""
    return sum(
        (similarity[a, b] - table[a] @ table[b]) ** 2
        for a in rows
        for b in np.flatnonzero(similarity[a])
    )


def mf(tables, ratings, graphs, hyper):
    norms = sum(square(tables["users"][u]) + square(tables["items"][i]) for u, i in rated(ratings))
    ridges = hyper["beta"] / 2 * norms + bias_ridge(tables, ratings, hyper)
    return squared_error(tables, ratings) + ridges


def emf_user(tables, ratings, graphs, hyper):
    penalty = pull(tables, ratings, graphs["user_neighbors"])
    return mf(tables, ratings, graphs, hyper) + hyper["lam"] / 2 * penalty


def emf_item(tables, ratings, graphs, hyper):
    penalty = pull(tables, ratings, graphs["item_neighbors"])
    return mf(tables, ratings, graphs, hyper) + hyper["lam"] / 2 * penalty


def ta_emf(tables, ratings, graphs, hyper):
    penalty = pull(tables, ratings, graphs["tag_explainability"])
    return mf(tables, ratings, graphs, hyper) + hyper["gamma"] / 2 * penalty


def pref_tag(tables, ratings, graphs, hyper):
    users = [u for u, _ in rated(ratings)]
    penalty = agreement(tables["users"], users, graphs["user_tag_similarity"])
    return emf_item(tables, ratings, graphs, hyper) + hyper["gamma"] / 2 * penalty


def rel_tag(tables, ratings, graphs, hyper):
    items = [i for _, i in rated(ratings)]
    penalty = agreement(tables["items"], items, graphs["item_tag_similarity"])
    return emf_user(tables, ratings, graphs, hyper) + hyper["gamma"] / 2 * penalty


def semantic_stage(tables, ratings, graphs, hyper):
    """The cells stand in for the ratings, so with biases μ is their mean."""
    cells = np.where(graphs["semantic"] > 0, graphs["semantic"] / graphs["semantic"].max(), np.nan)
    return mf(tables, cells, graphs, hyper)


def feature_stage(tables, ratings, graphs, hyper):
    has, items, features = graphs["features"], tables["items"], tables["features"]
    errors = sum((has[i, f] - items[i] @ features[f]) ** 2 for i, f in np.ndindex(has.shape))
    return errors + hyper["beta"] / 2 * (sum(map(square, items)) + sum(map(square, features)))


def _global_ridges(tables, ratings, hyper):
    users, items = sum(map(square, tables["users"])), sum(map(square, tables["items"]))
    factors = hyper["lam1"] / 2 * users + hyper["lam2"] / 2 * items
    return factors + bias_ridge(tables, ratings, hyper)


def _smoothed(tables, ratings, similarity, hyper):
    laplacian, items = np.diag(similarity.sum(axis=1)) - similarity, tables["items"]
    trace = sum(column @ laplacian @ column for column in items.T)
    penalties = _global_ridges(tables, ratings, hyper) + hyper["beta"] / 2 * trace
    return squared_error(tables, ratings) / 2 + penalties


def etimf(tables, ratings, graphs, hyper):
    return _smoothed(tables, ratings, graphs["extended_tag_similarity"], hyper)


def tagicofi(tables, ratings, graphs, hyper):
    return _smoothed(tables, ratings, graphs["tfidf_similarity"], hyper)


def tag_transfer(tables, ratings, graphs, hyper):
    errors = squared_error(tables, ratings, between=graphs["tag_transition"])
    return errors / 2 + _global_ridges(tables, ratings, hyper)


STAGES = {
    "mf": [mf],
    "emf_user": [emf_user],
    "emf_item": [emf_item],
    "ta_emf": [ta_emf],
    "pref_tag": [pref_tag],
    "rel_tag": [rel_tag],
    "asemf": [semantic_stage, mf],
    "amf": [feature_stage, mf],
    "etimf": [etimf],
    "tagicofi": [tagicofi],
    "tag_transfer": [tag_transfer],
}


def slope(loss, tables, name, direction, *arguments):
    """The derivative as one table moves. Im loss(x + ihd) / h subtracts nothing, so is exact."""
    moved = tables | {name: tables[name] + 1e-30j * direction}
    return np.imag(loss(moved, *arguments)) / 1e-30
