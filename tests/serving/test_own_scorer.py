"""An objective carries its scorer, so a user can add one."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import jaxemf
from jaxemf import losses
from jaxemf.errors import ModelFileError, SettingError
from jaxemf.serving.scorers import scorer

DATA, HELD = jaxemf.split.per_user(jaxemf.datasets.generate(60, 50, 1000), 0.2)


@dataclasses.dataclass(frozen=True, eq=False)
class Boosted(jaxemf.Scorer):
    kind = "lifted"
    base: jaxemf.Scorer
    bonus: np.ndarray
    known_users: np.ndarray
    known_items: np.ndarray

    def at(self, users, items):
        return self.base.at(users, items) + self.bonus[items]

    def rows(self, users):
        return self.base.rows(users) + self.bonus

    def for_histories(self, histories, graphs, fold_in):
        base = fold_in()
        return dataclasses.replace(self, base=base, known_users=base.known_users)


def boosted(factors, params, hyper, graphs):
    bonus = (hyper["boost"] * np.log1p(graphs.data.item_counts)).astype(np.float32)
    return Boosted(factors, bonus, factors.known_users, factors.known_items)


LOSS = losses.mf.replace(scorer=boosted, defaults={"boost": 0.5})


def scores(lists):
    return lists.set_index("item")["score"].sort_index()


def test_it_serves_users_and_new_people():
    plain, own = (jaxemf.train(loss, DATA, rank=4) for loss in (losses.mf, LOSS))
    bonus = pd.Series(0.5 * np.log1p(DATA.item_counts), DATA.items)
    for ask in (
        lambda model: model.recommend(DATA.users[0], 50, False),
        lambda model: model.recommend_for({DATA.items[0]: 5}, 50, False),
    ):
        added = scores(ask(own)) - scores(ask(plain))
        np.testing.assert_allclose(added, bonus[added.index], atol=1e-4)


def test_a_sweep_reaches_its_weights():
    found = jaxemf.sweep(LOSS, DATA, {"boost": [0, 1]}, validation=HELD, select="ndcg", rank=4)
    assert found.table["ndcg"].nunique() == 2


def test_it_is_saved_and_loads_where_its_class_is_known(tmp_path, monkeypatch):
    model = jaxemf.train(LOSS, DATA, rank=4)
    model.save(tmp_path / "model")
    loaded = jaxemf.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.recommend(), model.recommend())
    with pytest.raises(SettingError, match="holds no code"):
        loaded.recommend_for({DATA.items[0]: 5})
    monkeypatch.delitem(scorer.SCORERS, "lifted")
    with pytest.raises(ModelFileError, match="import its class"):
        jaxemf.load(tmp_path / "model")


def test_a_checkpoint_does_not_outlive_an_edited_scorer(tmp_path):
    def doubled(factors, params, hyper, graphs):
        return boosted(factors, params, {"boost": 2 * hyper["boost"]}, graphs)

    options = {"validation": HELD, "rank": 4, "checkpoint": tmp_path / "sweep"}
    for _ in range(2):
        jaxemf.sweep(LOSS, DATA, {"boost": [1]}, **options)
    with pytest.raises(SettingError, match="another loss"):
        jaxemf.sweep(LOSS.replace(scorer=doubled), DATA, {"boost": [1]}, **options)


def test_a_kind_cannot_take_anothers_place(tmp_path, monkeypatch):
    for name, kind in (("Factors", "factors"), ("Mine", "lifted")):
        with pytest.raises(SettingError, match="is taken"):
            type(name, (Boosted,), {"kind": kind})

    plain, own = (jaxemf.train(loss, DATA, rank=4) for loss in (losses.mf, LOSS))
    monkeypatch.delitem(scorer.SCORERS, "lifted")
    monkeypatch.setitem(scorer.SCORERS, "csr", Boosted)
    with pytest.raises(SettingError, match="is taken"):
        own.save(tmp_path / "model")
    plain.save(tmp_path / "model")
    pd.testing.assert_frame_equal(jaxemf.load(tmp_path / "model").recommend(), plain.recommend())


def test_what_is_no_scorer_is_named():
    with pytest.raises(SettingError, match="must return a jaxemf"):
        jaxemf.train(losses.mf.replace(scorer=lambda factors, *_: factors.items), DATA, rank=4)
