"""A made-up film catalog with real structure, for the demo, the tests and the benchmarks."""

import itertools

import numpy as np
import pandas as pd

from jaxemf import limits
from jaxemf.data.dataset import Dataset
from jaxemf.errors import SettingError, check_count

_GENRES = {
    "Science Fiction": "space travel, robots, time loops, first contact, dystopia, clones",
    "Comedy": "slapstick, satire, road trip, odd couple, deadpan, mistaken identity",
    "Crime": "heist, detectives, courtroom, con artists, undercover, double cross",
    "Romance": "slow burn, love letters, second chances, weddings, bittersweet, summer love",
    "Horror": "haunted house, vampires, folk horror, found footage, creepy, curses",
    "Adventure": "treasure hunt, pirates, mountains, survival, lost cities, sea voyage",
    "Drama": "family secrets, coming of age, small town, true story, grief, boxing",
    "Animation": "talking animals, fairy tale, hand drawn, stop motion, dragons, songs",
}
_WORDS = {
    "adjective": "Silent Crimson Last Hidden Golden Broken Distant Midnight Frozen Wandering Paper "
    "Hollow Burning Secret Electric Gentle Forgotten Restless Silver Crooked Endless Velvet Iron "
    "Borrowed Sleeping Northern Painted Stolen Little Wild",
    "noun": "Harbor Orchard Signal Lantern Voyage Garden Witness River Compass Kingdom Letter "
    "Carnival Island Mirror Station Winter Promise Tower Meadow Bridge Comet Alibi Parade Canyon "
    "Violin Lighthouse Frontier Attic Tide Engine",
    "first": "Ada Bruno Cleo Dario Elin Farid Greta Hugo Imani Jonas Keiko Luca Mira Nils Odile "
    "Pavel Rosa Sami Tilda Viktor",
    "last": "Ashgrove Brindlemoor Corvale Dunmarsh Elderwick Fennimere Glenhollow Harrowby "
    "Jessamine Kestrelby Larkmont Marrowick Northam Oakhurst Pellbrook Quillon Rookwell Stavely "
    "Thornmere Ivesdale",
}
_THEMES = 3  # per genre; a theme has two tags, and its own actors and directors


def generate(users: int = 600, items: int = 400, ratings: int = 30_000, seed: int = 0) -> Dataset:
    """Generate a film catalog: ratings from 1 to 5 with times, titles, tags, people and genres.

    Each film has two themes and each person has two favorites. Themes decide what people watch,
    how they rate it, which tags they apply and who is in the cast, so side data and neighbors
    predict. Popularity has a long tail. Ids count from 1, and every name is made up.
    """
    for name, value in (("users", users), ("items", items), ("ratings", ratings)):
        check_count(name, value)
    if ratings > users * items:
        raise SettingError(
            f"{users:,} users and {items:,} items have room for {users * items:,} ratings, not "
            f"{ratings:,}. Ask for fewer ratings."
        )
    needed = 150 * ratings + 500 * users + 2000 * items
    limits.require_memory(needed, "A catalog of this size", "Ask for a smaller one.")
    rng = np.random.default_rng(check_count("seed", seed, 0))
    count = len(_GENRES) * _THEMES
    themes, favorites = rng.integers(count, size=(items, 2)), rng.integers(count, size=(users, 2))
    popularity = (rng.permutation(items) + 2 + items / 100) ** -0.9
    user, item = _pairs(rng, ratings, favorites, themes, popularity)

    # Themes of one genre lie close together, and people lean toward their favorites.
    places = rng.normal(size=(len(_GENRES), 8)).repeat(_THEMES, 0) + rng.normal(size=(count, 8))
    taste = places[favorites].mean(1) + 0.5 * rng.normal(size=(users, 8))
    style = np.einsum("itk,t->ik", places[themes], [0.7, 0.3]) + 0.3 * rng.normal(size=(items, 8))
    quality = 0.3 * rng.normal(size=items) + 0.15 * np.log(popularity / popularity.mean())
    stars = rng.normal(3.1, 0.35, users)[user] + quality[item] + rng.normal(0, 0.5, ratings)
    for leaning, trait in zip(taste.T.copy(), style.T.copy(), strict=True):
        stars += 0.13 * leaning[user] * trait[item]

    ids = np.arange(1, items + 1)
    features = _features(rng, themes)
    frame = {"user": user + 1, "item": item + 1, "rating": stars.round().clip(1, 5)}
    frame["timestamp"] = rng.integers(1_420_000_000, 1_735_000_000, ratings)
    years = pd.Index(rng.integers(1960, 2015, items)).astype(str)
    titles = "The " + _names(rng, "adjective", "noun", items) + " (" + years + ")"
    return Dataset.from_frames(
        pd.DataFrame(frame, copy=False),
        _tags(rng, user, item, themes),
        features,
        pd.DataFrame({"item": ids, "title": titles}),
        scale=(1, 5),
        noun="film",
    )


def _pairs(
    rng: np.random.Generator,
    count: int,
    favorites: np.ndarray,
    themes: np.ndarray,
    popularity: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Distinct pairs, sorted: mostly films of a favorite theme or its genre, by popularity."""
    users, items = len(favorites), len(themes)
    activity = rng.lognormal(0, 0.7, users)
    # Drawing from a shelf, where each film has copies by its popularity, needs no search.
    shelf = np.argsort(themes[:, 0], kind="stable")
    shelf = shelf.repeat(np.ceil(8 * popularity / popularity.mean()).astype(int)[shelf])
    starts = np.searchsorted(themes[shelf, 0], np.arange(len(_GENRES) * _THEMES + 1))
    genres = favorites - favorites % _THEMES
    anywhere = np.zeros((users, 1), int)
    low = starts[np.hstack([favorites, genres, anywhere])]
    high = starts[np.hstack([favorites + 1, genres + _THEMES, anywhere - 1])]

    # Everyone rates something and everything is rated, if there are enough ratings.
    cover = np.arange(min(max(users, items), count))
    cover = rng.permutation(users)[cover % users] * items + rng.permutation(items)[cover % items]
    keys = np.sort(cover)
    for attempt in itertools.count():
        missing = count - len(keys)
        if not missing:
            break
        draws = int(1.3 * missing) + count // 10 + 100
        user = np.arange(users).repeat(rng.multinomial(draws, activity / activity.sum()))
        section = user * 5 + rng.integers(5, size=draws)
        spot = low.ravel()[section] + rng.random(draws) * (high - low).ravel()[section]
        new = user * items + shelf[np.minimum(spot.astype(int), len(shelf) - 1)]
        if attempt > 12:  # a nearly full table: the favorites are used up
            new = rng.integers(users * items, size=draws * attempt)
        new.sort()
        taken = keys[np.minimum(np.searchsorted(keys, new), len(keys) - 1)] == new
        new = new[~taken & (np.diff(new, prepend=-1) > 0)]
        new = np.delete(new, rng.choice(len(new), max(len(new) - missing, 0), replace=False))
        keys = np.sort(np.concatenate([keys, new]), kind="stable")
    return keys // items, keys % items


def _tags(
    rng: np.random.Generator, user: np.ndarray, item: np.ndarray, themes: np.ndarray
) -> pd.DataFrame:
    """People tag some of the films that they rated: mostly by theme, now and then at random."""
    words = ", ".join(_GENRES.values()).split(", ")
    count = min(len(user) // 4 + 1, 50_000 + len(user) // 50)
    rated = rng.integers(len(user), size=count)
    theme = themes[item[rated], (rng.random(count) < 0.3).astype(int)]
    tag = 2 * theme + rng.integers(2, size=count)
    tag = np.where(rng.random(count) < 0.04, rng.integers(len(words), size=count), tag)
    frame = pd.DataFrame({"user": user[rated] + 1, "item": item[rated] + 1, "tag": tag})
    return frame.drop_duplicates().assign(tag=lambda rows: pd.Index(words)[rows["tag"]])


def _features(rng: np.random.Generator, themes: np.ndarray) -> pd.DataFrame:
    """A film's genres, and three actors and a director from the troupes of its themes."""
    items, count = len(themes), len(_GENRES) * _THEMES
    directors = 2 + items // 1000
    troupe = 4 * directors
    people = _names(rng, "first", "last", count * troupe)
    cast = themes[:, [0, 0, 1]] * troupe + rng.integers(directors, troupe, size=(items, 3))
    named = {
        "genre": pd.Index(list(_GENRES))[themes.ravel() // _THEMES],
        "actor": people[cast.ravel()],
        "director": people[themes[:, 0] * troupe + rng.integers(directors, size=items)],
    }
    ids = np.arange(1, items + 1)
    return pd.concat(
        pd.DataFrame({"item": ids.repeat(len(names) // items), "feature": names, "kind": kind})
        for kind, names in named.items()
    )


def _names(rng: np.random.Generator, left: str, right: str, count: int) -> pd.Index:
    """Distinct two-word names, numbered once the pairs of words run out."""
    pairs = itertools.product(_WORDS[left].split(), _WORDS[right].split())
    names = pd.Index(rng.permutation([" ".join(pair) for pair in pairs]))
    sequel, at = np.divmod(np.arange(count), len(names))
    return names[at] + (" " + pd.Index(sequel + 1).astype(str)).where(sequel > 0, "")
