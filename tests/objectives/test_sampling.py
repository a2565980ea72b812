"""Random keys, triple terms, and the two rankers that are made of them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.ops import segment_sum

import jaxemf
from jaxemf import baselines, graphs, losses, terms
from jaxemf.errors import DataError
from tests.objectives.common import COLD_ITEM, DATA, GRAPHS, assert_close, random_params
from tests.training.common import assert_same, dataset, parts

pytestmark = pytest.mark.exhaustive
each_ranker = pytest.mark.parametrize("name", ["bpr", "ebpr"])


def ndcg(model):
    return jaxemf.evaluate(model, parts()[1], metrics="ndcg")["ndcg"]


def test_items_are_sampled_evenly_from_those_that_only_others_rated():
    arrays, rated = jaxemf.prepare(losses.bpr, DATA), DATA.matrix.copy()
    rated.data[:] = 1
    keys = jax.random.split(jax.random.key(0), 4000)
    drawn = jax.vmap(lambda key: arrays.replace(key=key).sampled_items)(keys)
    counts = np.zeros(DATA.shape)
    np.add.at(counts, (np.broadcast_to(arrays.users, drawn.shape), drawn), 1)
    allowed = (rated.toarray() == 0) & (DATA.item_counts > 0)
    expected = allowed * counts.sum(1, keepdims=True) / allowed.sum(1, keepdims=True)
    assert not counts[~allowed].any()
    assert (abs(counts - expected) <= 5 * np.sqrt(expected)).all()


def test_someone_who_rated_everything_is_set_against_their_own_item():
    arrays = jaxemf.prepare(losses.bpr, dataset([0, 0, 1], [0, 1, 0], [5, 4, 3]))
    assert arrays.sampled_items.tolist() == [0, 1, 1]


@each_ranker
@pytest.mark.parametrize("biases", [False, True])
def test_the_loss_is_its_equation(name, biases):
    loss, params = losses.named(name), random_params(name, biases)
    arrays = jaxemf.prepare(loss, DATA, biases=biases, graphs=GRAPHS)
    w, total = graphs.item_neighbors(DATA, k=5).dense(), 0.0
    for u, i, j in np.column_stack([arrays.users, arrays.items, arrays.sampled_items]):
        p, q = params.users[u], params.items
        margin = p @ (q[i] - q[j]) + (params.item_bias[i] - params.item_bias[j] if biases else 0)
        weight = w[u, i] * (1 - w[u, j]) if name == "ebpr" else 1
        total += weight * np.log1p(np.exp(-margin)) + 0.15 * (p @ p + q[i] @ q[i] + q[j] @ q[j])
    assert loss(params, arrays, {"beta": 0.3, "bias_ridge": 0}) == pytest.approx(total, rel=1e-5)


def test_the_tiles_give_the_gradient_of_pair_and_triple_terms():
    loss, params = losses.emf_item + losses.ebpr.replace(beta=0.04), random_params("ebpr", True)
    arrays = jaxemf.prepare(loss, DATA, biases=True, graphs=GRAPHS)
    stepped = jaxemf.optimize(loss, params, arrays, epochs=1, solver=optax.sgd(1.0))
    slope = jax.grad(loss)(params, arrays.replace(key=np.array([1, 0], np.uint32)))
    assert_close(jax.tree.map(np.subtract, params, stepped), slope, atol=1e-4)


def test_a_gradient_by_hand_gets_the_same_sample():
    def by_hand(w, arrays, hyper):
        u, i, j = arrays.users, arrays.items, arrays.sampled_items
        p, gap = w.users[u], w.items[i] - w.items[j]
        pull, beta = -jax.nn.sigmoid(-(p * gap).sum(1))[:, None], hyper["beta"]
        items = segment_sum(pull * p + beta * w.items[i], i, len(w.items))
        items += segment_sum(beta * w.items[j] - pull * p, j, len(w.items))
        return jaxemf.Params(segment_sum(pull * gap + beta * p, u, len(w.users)), items)

    assert jaxemf.check_gradients(losses.bpr, by_hand, DATA)


@pytest.mark.parametrize(
    ("name", "solver"), [("bpr", "sgd"), ("ebpr", "sgd"), ("bpr", "adam"), ("bpr", "newton")]
)
def test_it_ranks_better_than_popularity(name, solver):
    train, _ = parts()
    hyper, chosen = {"beta": 0.03 if name == "bpr" else 0.01}, {"item_neighbors": {"k": 20}}
    model = jaxemf.train(
        losses.named(name), train, rank=4, solver=solver, hyper=hyper, graphs=chosen
    )
    assert ndcg(model) > ndcg(baselines.popular(train))


@each_ranker
def test_it_predicts_no_ratings_and_serves_new_people_once_saved(name, tmp_path):
    train, test = parts()
    model = jaxemf.train(losses.named(name), train, rank=4, validation=test, patience=30)
    assert model.history["validation_ndcg"].max() == ndcg(model)
    with pytest.raises(DataError, match="only orders the items"):
        model.predict(1, 1)
    model.save(tmp_path / "model")
    history = train.to_frame().query("user < 9")
    own = model.recommend(history["user"].unique(), 120, False)
    anew = jaxemf.load(tmp_path / "model").recommend_for(history, 120, False)
    both = pd.merge(own, anew, on=["user", "item"])
    assert len(both) == len(own)
    assert both["score_x"].corr(both["score_y"]) > 0.9


def test_it_learns_from_clicks_and_leaves_cold_items_out():
    clicks = jaxemf.Dataset.from_frames(parts()[0].to_frame()[["user", "item"]])
    assert jaxemf.train(losses.bpr, clicks, rank=4).history["loss"].iloc[-1] < 0.6 * len(clicks)
    listed = jaxemf.train(losses.bpr, DATA, rank=3).recommend(n=30, explain=False)["item"]
    assert COLD_ITEM not in set(listed)


def test_train_sweep_and_optimize_sample_alike_for_one_seed():
    train, test = parts()
    model = jaxemf.train(losses.bpr, train, rank=4, seed=3, epochs=5)
    arrays = jaxemf.prepare(losses.bpr, train)
    start, keyed = (
        jaxemf.initialize(losses.bpr, arrays, 4, 3),
        arrays.replace(key=jax.random.key(3)),
    )
    assert_same(jaxemf.optimize(losses.bpr, start, keyed, epochs=5), model.params, atol=1e-4)
    other = jaxemf.optimize(losses.bpr, start, arrays, epochs=5)
    assert abs(other.users - model.params.users).max() > 1e-3
    how = {"validation": test, "rank": 4, "epochs": 5, "batch": 2}
    swept = jaxemf.sweep(losses.bpr, train, {"seed": [3, 4]}, **how)
    assert swept.table["ndcg"][0] == pytest.approx(ndcg(model), abs=1e-3)


@pytest.mark.parametrize("solver", ["sgd", "newton", "adam"])
def test_every_epoch_has_a_key_of_its_own(solver):
    @terms.table
    def noisy(params, arrays, hyper):
        return 1e6 * jax.random.uniform(arrays.key)

    def drawn(seed):
        model = jaxemf.train(losses.mf + noisy, DATA, rank=3, solver=solver, epochs=6, seed=seed)
        return model.history["loss"].to_numpy()

    first = drawn(0)
    assert (abs(np.diff(first)) > 1e3).all()
    assert np.diff(first).max() > 0
    np.testing.assert_allclose(drawn(0), first, rtol=1e-6)
    assert abs(drawn(1) - first).min() > 1e3
    assert jnp.array_equal(*(jaxemf.prepare(noisy, DATA).key for _ in range(2)))


def test_arrays_without_unrated_items_are_refused():
    with pytest.raises(DataError, match="not prepared for bpr"):
        losses.bpr(random_params("bpr"), jaxemf.prepare(losses.mf, DATA))
