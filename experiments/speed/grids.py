"""The 8 × 8 grids of ridge and step size. Each side imports only what it uses itself."""

import pickle
from pathlib import Path

import numpy as np

RANK = 64
GRID = {"beta": np.geomspace(0.005, 0.08, 8), "learning_rate": np.geomspace(0.04, 0.3, 8)}
CORNAC_GRID = [(r, s) for r in np.geomspace(0.01, 0.16, 8) for s in np.geomspace(0.004, 0.03, 8)]


def ours(parts, _share, _shares, halving):
    import jaxemf

    train, test = pickle.loads(Path(parts).read_bytes())
    options = {"rank": RANK, "biases": True, "epochs": 4, "halving": halving}
    return (
        jaxemf.sweep(jaxemf.losses.mf, train, GRID, validation=test, **options).table["rmse"].min()
    )


def cornac(parts, share, shares):
    train, test = pickle.loads(Path(parts).read_bytes())
    data, cells = cornac_data(train), CORNAC_GRID[share::shares]
    return min(cornac_rmse(cornac_fit(data, 1, *cell, 18), train, test) for cell in cells)


def cornac_data(data):
    from cornac.data import Dataset

    maps = ({row: row for row in range(size)} for size in data.shape)
    rows = data.user_rows.astype(np.int64), data.item_rows.astype(np.int64)
    return Dataset(*data.shape, *maps, (*rows, data.ratings.astype(float)))


def cornac_fit(data, threads, ridge, step, epochs):
    from cornac.models import MF

    model = MF(k=RANK, learning_rate=step, lambda_reg=ridge, max_iter=epochs, seed=0)
    model.num_threads = threads  # a seed would force one
    return model.fit(data)


def cornac_rmse(model, train, test):
    users, items = test.user_rows, test.item_rows
    dots = np.einsum("nk,nk->n", model.u_factors[users], model.i_factors[items])
    predictions = model.global_mean + model.u_biases[users] + model.i_biases[items] + dots
    return np.sqrt(np.mean((predictions.clip(*train.scale) - test.ratings) ** 2))
