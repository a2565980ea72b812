import pytest

from jaxemf.graphs import correlation, neighbors, product
from jaxemf.graphs.algebra import blocks, factor, nearest


@pytest.fixture(params=["tiles", "entries", "sparse"])
def path(request, monkeypatch):
    """Send small data down the paths that large dense data and large sparse data take."""
    if request.param != "sparse":
        monkeypatch.setattr(factor, "THIN", 1 if request.param == "entries" else 10**9)
        monkeypatch.setattr(factor, "SPARSE_STEP", 1e9)
        monkeypatch.setattr(neighbors, "PAIRS_PER_STEP", 512)
    else:
        monkeypatch.setattr(factor, "SPARSE_STEP", 0)
        monkeypatch.setattr(blocks, "BLOCK_CELLS", 300)
        monkeypatch.setattr(product, "CELLS_PER_STEP", 0)
        monkeypatch.setattr(nearest, "HUB_LENGTH", 0)
        monkeypatch.setattr(correlation, "TRIPLES_PER_STEP", 1)
    return request.param
