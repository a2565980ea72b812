import pandas as pd

RATINGS = pd.DataFrame(
    {
        "user": [3, 1, 2, 1, 3, 2],
        "item": ["0114709", "NA", "114709", "0114709", "é1", "NA"],
        "rating": [4.5, 3.0, 0.0, 2.5, 5.0, 1.0],
        "timestamp": [1_600_000_000 + 4 * 86_400 * day for day in range(6)],
    }
)
TAGS = pd.DataFrame(
    {
        "item": ["NA", "NA", "é1", "new"],
        "tag": ["Café noir", "dark, funny", " café NOIR", "time"],
        "user": [1, 2, 3, 1],
        "count": [1, 2, 1, 1],
    }
)
FEATURES = pd.DataFrame(
    {
        "item": ["NA", "NA", "é1", "é1"],
        "feature": ["Zoë O'Neil", "Zoë O'Neil", "Crime", "Drama"],
        "kind": ["actor", "director", "genre", "genre"],
    }
)
ITEMS = pd.DataFrame({"item": ["NA", "é1"], "title": ['Good, the "Bad" – 2', "Amélie (2001)"]})
TABLES = {"ratings": RATINGS, "tags": TAGS, "features": FEATURES, "items": ITEMS}


def contents(data):
    frames = data.to_frame(), data.tags_frame(), data.features_frame(), data.titles_frame()
    return data.feedback, data.users.tolist(), data.items.tolist(), [f.to_dict() for f in frames]


def pairs(data):
    return set(data.to_frame()[["user", "item"]].itertuples(index=False, name=None))


def write(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
