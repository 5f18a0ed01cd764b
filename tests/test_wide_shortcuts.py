"""Wide rows in memory have two ways round a matrix for each epoch. Blocks have neither, and so check both."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import amounts, labels, loss_of, parameters, raw, scattered, uneven_weights
from scipy import sparse

from gdrs import GDClassifier, GDRegressor


def problem(loss, y, **params):
    if loss in (2, 3):
        return GDClassifier(**params), labels(y, loss)
    return GDRegressor(loss=loss, **params), amounts(loss, y / y.std())


def few_rows():
    X, y = raw(100, 1200)
    X[-1], X[:, 7] = X[0], 3.0
    return X, y - y.mean()


@pytest.mark.parametrize("loss", [2, 3, "poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_ridge_on_few_rows_takes_one_step(loss, fit_intercept):
    (X, y), weights = few_rows(), uneven_weights(100) + 0.1
    weights[5] = 0
    model, y = problem(loss, y, l2=0.01 * X.var(axis=0) + 1e-12, fit_intercept=fit_intercept)
    X = X - X.mean(axis=0)
    model.fit(X, y, weights)
    assert (model.n_iter_, model.converged_) == (1, True)
    coef, share = np.atleast_2d(model.coef_), weights / weights.sum()
    values, slopes = loss_of(model)(y, X @ coef.T + model.intercept_)
    gradient = (slopes.T * share) @ X + model.l2 * coef
    # No direction curves less than the ridge, which bounds what is left to gain.
    assert (gradient**2 / model.l2).sum() < 1e-8 * (2 * share @ values + (model.l2 * coef**2).sum())
    assert not fit_intercept or np.abs(share @ slopes).max() < 1e-7


def test_the_default_classifier_on_few_rows_agrees_with_blocks():
    X, y = few_rows()
    y = labels(y, 2)
    model, by_blocks = GDClassifier().fit(X, y), GDClassifier(tol=1e-13).fit_blocks(lambda: [(X, y)])
    assert model.n_iter_ == 1 < by_blocks.n_iter_
    assert_allclose(model.decision_function(X), by_blocks.decision_function(X), atol=1e-4)


def test_an_offset_on_few_rows_stays_at_one():
    X, y = few_rows()
    X = (X - X.mean(axis=0)) / np.maximum(X.std(axis=0), 1e-9)
    y = amounts("poisson", y / y.std() + X[:, 3])
    model, by_blocks = (GDRegressor(loss="poisson", l2=0.1, offset=3, tol=1e-12) for _ in range(2))
    model.fit(X, y)
    assert (model.n_iter_, model.coef_[3]) == (1, 1)
    assert_allclose(parameters(model), parameters(by_blocks.fit_blocks(lambda: [(X, y)])), atol=1e-5)


def test_sweeps_take_newton_steps_with_more_coefficients_than_a_matrix_can_have():
    X, y = scattered(1500, 9000, per_row=30)
    y = labels(y, 2)
    model, by_blocks = (GDClassifier(l1=2e-5, l2=1e-4, tol=1e-12) for _ in range(2))
    model.fit(X, y)
    by_blocks.fit_blocks(lambda: [(X, y)])
    assert np.count_nonzero(model.coef_) > 4096
    assert model.converged_
    assert model.n_iter_ <= 15 < by_blocks.n_iter_
    assert_allclose(parameters(model), parameters(by_blocks), atol=1e-4)


@pytest.mark.parametrize("loss", [2, "poisson"])
@pytest.mark.parametrize("params", [{}, {"fit_intercept": False}, {"bounds": (-0.05, 0.5)}], ids=str)
def test_sweeps_find_the_zeros_of_the_exact_model(loss, params):
    (X, y), weights = scattered(600, 1500, per_row=30), uneven_weights(600)
    X = sparse.hstack([X, 1e6 + y[:, None] % 1], format="csr") if not params else X
    (model, y), (by_blocks, _) = (problem(loss, y, l1=1e-3, l2=1e-5, tol=1e-11, **params) for _ in range(2))
    model.fit(X, y, weights)
    by_blocks.fit_blocks(lambda: [(X, y, weights)])
    assert model.converged_
    assert_array_equal(model.coef_ == 0, by_blocks.coef_ == 0)
    assert_allclose(model.coef_, by_blocks.coef_, atol=1e-4)


def test_near_copies_of_sparse_columns_still_reach_the_optimum():
    X, y = scattered(400, 500, per_row=20)
    copies = X.copy()
    copies.data *= 1 + 1e-4 * np.random.default_rng(0).normal(size=X.nnz)
    X, y = sparse.hstack([X, copies], format="csr"), labels(y, 2)
    model, by_blocks = (GDClassifier(l1=3e-4, l2=0) for _ in range(2))
    model.fit(X, y)
    assert model.converged_
    assert_allclose(model.decision_function(X), by_blocks.fit_blocks(lambda: [(X, y)]).decision_function(X), atol=1e-3)
