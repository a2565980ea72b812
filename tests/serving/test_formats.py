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
    pair = model.data.users.get_loc(then["user"]), model.data.items.get_loc(then["items"][0])
    graph = model.graphs.get("user_neighbors")
    assert round(graph.k * float(graph.at(*pair))) == then["neighbors"]
    assert model.explain(then["user"], then["items"][0]).title == then["titles"][0]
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


@pytest.mark.parametrize("kind", ["fit", "ta_emf"])
@pytest.mark.slow
def test_a_model_of_version_1_updates_forgets_and_is_saved_without_people(kind, tmp_path):
    model = jaxemf.load(FIXTURES / f"{kind}-v1.jaxemf")
    anew = model.update({"user": [999], "item": [3], "rating": [5], "timestamp": [2e9]}).forget(2)
    assert (999 in anew.data.users, 2 in anew.data.users) == (True, False)
    assert anew.hyper.items() >= model.hyper.items()
    assert 1 <= anew.predict(999, 4) <= 5
    model.save(tmp_path / "public", people=False)
    history = {3: 5, 7: 5, 9: 1}
    public, whole = (m.recommend_for(history, 5) for m in (jaxemf.load(tmp_path / "public"), model))
    assert len({*public["item"]} & {*whole["item"]}) >= 4
