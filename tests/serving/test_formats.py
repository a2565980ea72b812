"""Files that released versions wrote must keep opening, whole. They hold generated data."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxemf
from jaxemf.serving.saving.archive import VERSION

FIXTURES = Path(__file__).parent.parent / "fixtures"


EVERY = itertools.product(range(1, VERSION + 1), ["fit", "ta_emf"])


# Version 1 took ratings of 2 to 5 for the whole scale.
@pytest.mark.parametrize(("version", "kind"), [*EVERY, (1, "no_ones")])
def test_a_file_of_each_format_version_serves_what_it_did(version, kind):
    model = jaxemf.load(FIXTURES / f"{kind}-v{version}.jaxemf")
    then = json.loads((FIXTURES / f"{kind}-v{version}.json").read_text("utf-8"))
    lists = model.recommend(then["user"], n=3)
    assert lists["item"].tolist() == then["items"]
    assert lists["title"].tolist() == then["titles"]
    np.testing.assert_allclose(lists["score"], then["scores"], rtol=1e-4)
    np.testing.assert_allclose(model.predict(then["user"], then["items"]), then["ratings"], 1e-4)
    crowd = model.explain(then["user"], then["items"][0]).neighbors
    assert (crowd and crowd.rated) == (then["neighbors"] if then["neighbors"] >= 5 else None)
    assert model.recommend_for({then["items"][0]: 5}, n=3)["item"].tolist() == then["newcomer"]
    assert (model.hyper, len(model.history)) == (then["hyper"], then["epochs"])


def test_loading_alone_knows_every_kind_of_scorer():
    script = """
import jaxemf.loading
from jaxemf.serving.scorers.scorer import SCORERS
known = set(SCORERS)
import jaxemf.auto.fit
print(set(SCORERS) - known)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
