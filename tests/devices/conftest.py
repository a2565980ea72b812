import pytest

from tests.devices import work


@pytest.fixture(scope="session")
def alone():
    """What one CPU device gives."""
    return work.results(work.JOBS, None)
