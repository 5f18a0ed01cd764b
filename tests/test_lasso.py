"""The L1 penalty: optimal, and with exact zeros."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_optimal, estimator, raw, scattered, tame, targets, uneven_weights
from sklearn.linear_model import ElasticNet

from gdrs import GDClassifier, GDRegressor


@pytest.mark.parametrize("weights", [None, uneven_weights(400)], ids=["even", "weighted"])
@pytest.mark.parametrize("l2", [0, 0.05])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_loss_reaches_the_optimum_on_raw_columns(loss, store, weights, l2, fit_intercept):
    X, y = raw(400, 8)
    y = targets(loss, y)
    model = estimator(loss, l1=0.03, l2=l2, fit_intercept=fit_intercept).fit(store(X), y, weights)
    assert_optimal(model, X, y, weights)
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size


@pytest.mark.parametrize("shape", [(300, 30), (40, 200)])
@pytest.mark.parametrize("l2", [0, 0.1])
def test_the_zeros_are_those_of_coordinate_descent(store, shape, l2):
    X, y = tame(*shape)
    theirs = ElasticNet(alpha=0.1 + l2, l1_ratio=0.1 / (0.1 + l2), tol=1e-13, max_iter=100_000).fit(X, y)
    model = GDRegressor(l1=0.1, l2=l2, tol=1e-12).fit(store(X), y)
    assert_array_equal(model.coef_ == 0, theirs.coef_ == 0)
    assert_allclose(model.coef_, theirs.coef_, atol=1e-4)


@pytest.mark.parametrize(("factor", "kept"), [(1.001, 0), (0.999, 1)])
def test_the_first_column_enters_at_the_steepest_gradient(factor, kept):
    X, y = tame(200, 10)
    steepest = np.abs(X.T @ (y - y.mean())).max() / 200
    assert np.count_nonzero(GDRegressor(l1=factor * steepest).fit(X, y).coef_) == kept


def test_a_wide_sparse_lasso_meets_the_conditions_for_an_optimum():
    X, y = scattered(3000, 20_000)
    model = GDRegressor(l1=0.002, tol=1e-12).fit(X, y)
    pull, kept = X.T @ (y - model.predict(X)) / 3000, model.coef_ != 0
    assert_allclose(pull[kept], 0.002 * np.sign(model.coef_[kept]), rtol=1e-3)
    assert np.abs(pull[~kept]).max() <= 0.002 * 1.001


def test_duplicate_columns_reach_the_optimum(loss):
    X, y = tame(200, 5)
    X, y = np.column_stack([X, X, np.ones(200)]), targets(loss, y)
    assert_optimal(estimator(loss, l1=0.01).fit(X, y), X, y)


def test_l1_combines_with_the_automatic_l2():
    X, y = raw(300, 6)
    y = targets("softmax", y)
    assert_optimal(GDClassifier(l1=0.01).fit(X, y), X, y)


def test_batch_descent_at_a_fixed_rate_ends_at_the_same_optimum(loss):
    X, y = tame(200, 6)
    y = targets(loss, y)
    assert_optimal(estimator(loss, l1=0.03, learning_rate=1.0).fit(X, y), X, y)


@pytest.mark.parametrize(("rows", "l2", "seed"), [(300, 0, 2), (300, 1, 4), (40, 0, 8), (40, 1, 4)])
def test_dozens_of_raw_columns_reach_the_optimum(loss, rows, l2, seed):
    X, y = raw(rows, 45, seed)
    y = targets(loss, y)
    assert_optimal(estimator(loss, l1=0.02, l2=l2).fit(X, y), X, y)
