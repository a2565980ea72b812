"""Each library's way to a target RMSE: the call to be timed, and how to judge its result.

Every setting was chosen on a validation tenth of the training rows, as the quickest found that
reaches the target. Each peer gets its own input format built beforehand, while jaxemf's time
includes laying out the ratings.
"""

import ctypes
import os

import numpy as np
import scipy.sparse as sp

import jaxemf
from experiments.speed import grids
from experiments.speed.grids import RANK
from jaxemf import losses

CORES = os.cpu_count()


def _rmse(source, predictions):
    errors = np.clip(predictions, *source.train.scale) - source.test.ratings
    return f"RMSE {np.sqrt(np.mean(errors**2)):.4f}"


def _pairs(data):
    return data.user_rows, data.item_rows


def ours(source, ridge, step, epochs):
    options = {"rank": RANK, "biases": True, "epochs": epochs, "learning_rate": step}
    hyper = {"beta": ridge, "bias_ridge": 3}
    return (
        lambda: jaxemf.train(losses.mf, source.train, hyper=hyper, **options),
        lambda model: _rmse(source, model.predict_rows(*_pairs(source.test))),
    )


def defaults(source):
    return (
        lambda: jaxemf.train(losses.mf, source.train, rank=RANK, biases=True),
        lambda model: _rmse(source, model.predict_rows(*_pairs(source.test))),
    )


def fitted(source):
    return (
        lambda: jaxemf.fit(source.train),
        lambda model: _rmse(source, model.predict_rows(*_pairs(source.test))),
    )


def myfm(source, rank, sweeps):
    """Gibbs sampling, with each user's items and each item's users as further features."""
    from myfm import MyFMRegressor, RelationBlock

    data = source.train
    rated = sp.csr_matrix((np.ones(len(data)), _pairs(data)), data.shape)

    def features(links):
        weights = sp.diags(np.maximum(links.getnnz(1), 1) ** -0.5)
        return sp.hstack([sp.identity(links.shape[0]), weights @ links], "csr")

    tables = features(rated), features(rated.T)
    known, held = (list(map(RelationBlock, _pairs(part), tables)) for part in (data, source.test))
    options = {"n_iter": sweeps, "group_shapes": [*data.shape, *data.shape[::-1]]}
    return (
        lambda: MyFMRegressor(rank).fit(None, data.ratings.astype(float), known, **options),
        lambda model: _rmse(source, model.predict(None, held)),
    )


def cornac(source, ridge, step, epochs, threads):
    data = grids.cornac_data(source.train)
    return (
        lambda: grids.cornac_fit(data, threads, ridge, step, epochs),
        lambda model: f"RMSE {grids.cornac_rmse(model, source.train, source.test):.4f}",
    )


def libmf(source, ridge, step, epochs):
    """Its own `mf_train`, on its own array of nodes: the Python wrapper would convert those."""
    from libmf import mf

    data, (users, items) = source.train, _pairs(source.test)
    nodes = np.rec.fromarrays([*_pairs(data), data.ratings], formats="i4,i4,f4")
    problem = np.array([(*data.shape, len(data), nodes.ctypes.data)], "i4,i4,i8,u8")
    options = {"k": RANK, "nr_threads": CORES, "nr_bins": 4 * CORES, "nr_iters": epochs}
    options |= {"lambda_p1": 0, "lambda_q1": 0, "lambda_p2": ridge, "lambda_q2": ridge}
    settings, train = mf.MF(eta=step, quiet=True, **options)._options, mf.mf.mf_train
    train.argtypes, train.restype = (ctypes.c_void_p, mf.MFParam), ctypes.POINTER(mf.MFModel)

    def judge(model):  # an item with no rating has NaN for factors
        p, q = (
            np.ctypeslib.as_array(table, (rows, RANK))
            for table, rows in zip((model.P, model.Q), data.shape, strict=True)
        )
        dots = np.einsum("nk,nk->n", p[users], q[items])
        return _rmse(source, np.nan_to_num(dots, nan=data.ratings.mean()))

    # The default argument keeps the nodes alive.
    return lambda _=nodes: train(problem.ctypes.data, settings).contents, judge


def cmfrec(source, ridge, epochs):
    from cmfrec import CMF

    data = source.train
    ratings = sp.coo_matrix((data.ratings, _pairs(data)), data.shape)
    options = {"k": RANK, "lambda_": ridge, "scale_lam": True, "niter": epochs, "use_float": True}
    options |= {"finalize_chol": False, "precompute_for_predictions": False, "verbose": False}
    return (
        lambda: CMF(nthreads=CORES, **options).fit(ratings),
        lambda model: _rmse(source, model.predict(*_pairs(source.test))),
    )


def surprise(source, ridge, step, epochs):
    from surprise import SVD, Dataset, Reader

    frame = source.train.to_frame()[["user", "item", "rating"]]
    data = Dataset.load_from_df(frame, Reader(rating_scale=source.train.scale))
    data, test = data.build_full_trainset(), source.test.to_frame()
    options = {"n_epochs": epochs, "lr_all": step, "reg_all": ridge, "init_std_dev": 0.01}

    def judge(model):
        pairs = zip(test["user"], test["item"], strict=True)
        return _rmse(source, np.array([model.predict(*pair).est for pair in pairs]))

    return lambda: SVD(RANK, random_state=0, **options).fit(data), judge
