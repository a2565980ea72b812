"""The metrics by their definitions, one user at a time, on lists and dicts."""

import math


def rmse(truths, guesses):
    return math.sqrt(mean((t - g) ** 2 for t, g in zip(truths, guesses, strict=True)))


def mae(truths, guesses):
    return mean(abs(t - g) for t, g in zip(truths, guesses, strict=True))


def mean(values):
    values = list(values)
    return sum(values) / len(values)


def dcg(gains):
    return sum(gain / math.log2(place + 1) for place, gain in enumerate(gains, 1))


def ranking(lists, tests, n, liked, gain):
    """`lists` is {user: items} and `tests` is {user: {item: rating}}."""
    users = []
    for user, ratings in tests.items():
        relevant = {item for item, rating in ratings.items() if rating >= liked}
        if not relevant:
            continue
        top, gains = lists[user][:n], {item: gain(rating) for item, rating in ratings.items()}
        hits = [place for place, item in enumerate(top, 1) if item in relevant]
        ideal = sorted(gains.values(), reverse=True)[:n]
        precisions = [found / place for found, place in enumerate(hits, 1)]
        users.append(
            {
                "ndcg": dcg(gains.get(item, 0) for item in top) / dcg(ideal),
                "precision": len(hits) / n,
                "recall": len(hits) / len(relevant),
                "map": sum(precisions) / len(relevant),
                "hit_rate": bool(hits),
            }
        )
    counts = {"users_scored": len(users), "users_skipped": len(tests) - len(users)}
    return {name: mean(user[name] for user in users) for name in users[0]} | counts


def explainability(lists, explainable):
    """`explainable` is {user: the set E of their unseen items above the threshold}."""
    both = {user: len(set(top) & explainable[user]) for user, top in lists.items()}
    mep = mean(both[user] / len(top) if top else 0 for user, top in lists.items())
    mer = mean(both[user] / len(explainable[user]) if explainable[user] else 0 for user in lists)
    return {"mep": mep, "mer": mer, "xf": 2 * mep * mer / (mep + mer) if mep + mer else 0}


def coverage(lists, items):
    return len({item for top in lists.values() for item in top}) / items
