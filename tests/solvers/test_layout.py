import jax
import numpy as np
import pytest

import jaxemf
from jaxemf import datasets, losses, runtime
from jaxemf.errors import LimitError
from jaxemf.solvers import layout, tiles
from tests.training.common import dataset


def visited(arrays, groups):
    """(user, item, rating) of every live slot, and the rows that each worker touches by turn."""
    plan, cells, touched = arrays.layout, [], {}
    own, other = plan.orient(plan.users, plan.items)
    for group, turn in np.ndindex(groups, groups):
        stack = tiles.stack(arrays, [], groups, group, turn)
        tile = jax.tree.map(lambda table, count=stack.count: table[:count], stack.tiles)
        far = tiles.partner(group, turn, groups)
        live = np.arange(plan.width) < tile.sizes[..., None]
        owners = np.broadcast_to(tile.owners[..., None], live.shape)[live]
        owners = own.rows[owners + group * len(own.rows) // groups]
        others = other.rows[tile.others[live] + far * len(other.rows) // groups]
        cells += zip(*plan.orient(owners, others), tile.ratings[live], strict=True)
        touched[group, turn] = set(others)
    return cells, touched


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize("groups", [1, 2, 3, 4])
def test_an_epoch_visits_each_rating_once_and_workers_share_no_row(groups, on_cpu, monkeypatch):
    monkeypatch.setattr(runtime, "on_cpu", lambda: on_cpu)
    data = datasets.generate(users=61, items=47, ratings=900)
    arrays = jax.device_get(jaxemf.prepare(losses.mf, data))
    arrays = arrays.replace(layout=layout.lay_out(arrays, 3 if groups == 3 else 4))
    cells, touched = visited(arrays, groups)
    assert sorted(cells) == sorted(zip(arrays.users, arrays.items, arrays.ratings, strict=True))
    for turn in range(groups):
        each = [touched[group, turn] for group in range(groups)]
        assert len(set().union(*each)) == sum(map(len, each))


@pytest.mark.parametrize(("users", "items"), [(30_000, 200), (200, 30_000), (30_000, 30_000)])
def test_padding_stays_small_when_most_rows_have_one_rating(users, items):
    random = np.random.default_rng(0)
    data = dataset(random.integers(users, size=30_000), random.integers(items, size=30_000), 1.0)
    plan = jaxemf.prepare(losses.mf, data).layout
    assert plan.sizes.size * plan.width < 1.3 * len(data)


def test_more_pairs_than_positions_can_number_are_refused(monkeypatch):
    monkeypatch.setattr("jaxemf.solvers.layout.MAX_PAIRS", 99)
    with pytest.raises(LimitError, match="100 pairs are above the limit of 99"):
        jaxemf.prepare(losses.mf, datasets.generate(20, 20, 100))
