import pytest

from jaxemf.graphs import correlation, graph
from jaxemf.linalg import blocks, lookup, nearest, product, tiled


@pytest.fixture(params=["at once", "tiles", "entries", "sparse"])
def path(request, monkeypatch):
    """Send small data down the paths that large dense data and large sparse data take."""
    if request.param != "sparse":
        monkeypatch.setattr(product, "THIN", 1 if request.param == "entries" else 10**9)
        monkeypatch.setattr(product, "SPARSE_STEP", 1e9)
        monkeypatch.setattr(tiled, "LITTLE", tiled.LITTLE * (request.param == "at once"))
        monkeypatch.setattr(lookup, "PAIRS_PER_STEP", 512)
    else:
        monkeypatch.setattr(product, "SPARSE_STEP", 0)
        monkeypatch.setattr(blocks, "BLOCK_ENTRIES", 300)
        monkeypatch.setattr(graph, "ENTRIES_PER_STEP", 0)
        monkeypatch.setattr(nearest, "HUB_LENGTH", 0)
        monkeypatch.setattr(correlation, "TRIPLES_PER_STEP", 1)
    return request.param
