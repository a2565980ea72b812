"""One small data set for all training tests, so that they share compiled programs."""

import contextlib
import functools

import jax
import numpy as np
import pandas as pd

import jaxemf
from jaxemf import Dataset, datasets, split

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _compilations.append(event) if "backend_compile" in event else None
)


@contextlib.contextmanager
def compilations():
    """Yields a list that, on leaving, has an entry for each program compiled within."""
    before, seen = len(_compilations), []
    yield seen
    seen += _compilations[before:]


@functools.cache
def parts():
    return split.per_user(datasets.generate(users=150, items=120, ratings=6000), 0.2)


def rmse(model, test=None):
    return jaxemf.evaluate(model, parts()[1] if test is None else test, metrics=["rmse"])["rmse"]


def dataset(users, items, ratings, **options):
    frame = pd.DataFrame({"user": users, "item": items, "rating": ratings})
    return Dataset.from_frames(frame.drop_duplicates(["user", "item"]), **options)


def assert_same(left, right, atol=0.0):
    for one, other in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=atol)
