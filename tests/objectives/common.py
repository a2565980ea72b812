"""One small data set, and models trained on it once: compiling is most of these tests' time."""

import functools

import jax
import numpy as np

import jaxemf
from jaxemf import losses
from tests.graphs.worlds import world
from tests.reference import losses as reference

# It has ratings of 0, users with one rating, untagged items and unused tags.
WORLD = world()
DATA = WORLD.data
COLD_USER = COLD_ITEM = 0
GRAPHS = {"user_neighbors": {"k": 5}, "item_neighbors": {"k": 5}}
PAPERS = list(reference.STAGES)
SOLVERS = ["sgd", "newton"]
STAGES = [(name, index) for name in PAPERS for index in range(len(reference.STAGES[name]))]


def rank_of(name):
    return None if losses.named(name).rank else 3


@functools.cache
def arrays_of(name, biases=False):
    return jaxemf.prepare(losses.named(name), DATA, biases=biases, graphs=GRAPHS)


def random_params(name, biases=False, seed=0):
    random, rank = np.random.default_rng(seed), rank_of(name) or len(DATA.tags)
    users, items = DATA.shape

    def draw(*shape):
        return random.normal(0, 0.4, shape).astype(np.float32)

    return jaxemf.Params(
        draw(users, rank),
        draw(items, rank),
        *((draw(users), draw(items)) if biases else ()),
        extras={"features": draw(len(DATA.features), rank)} if name == "amf" else {},
    )


def train(name, solver, **options):
    options = {"rank": rank_of(name), "graphs": GRAPHS} | options
    return jaxemf.train(losses.named(name), DATA, solver=solver, **options)


trained = functools.cache(train)


def assert_close(found, expected, atol=1e-5):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, atol), found, expected)
