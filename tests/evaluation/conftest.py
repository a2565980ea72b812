import numpy as np
import pytest

from jaxemf import baselines, datasets, split


@pytest.fixture(scope="session")
def parts():
    data = datasets.generate(users=80, items=60, ratings=1500)
    return split.per_user(data, test_fraction=0.25, seed=0)


@pytest.fixture(scope="session")
def factors(parts):
    rng = np.random.default_rng(0)
    return [rng.normal(0, 0.6, (rows, 4)).astype(np.float32) for rows in parts[0].shape]


@pytest.fixture(scope="session")
def model(parts, factors):
    graphs = {"user_neighbors": {"k": 10}}
    return baselines.from_factors(parts[0], *factors, mean=3.5, graphs=graphs)
