"""The L1 penalty: optimal, and with exact zeros."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_optimal, estimator, raw, scattered, tame, targets, uneven_weights
from scipy import sparse
from sklearn.linear_model import ElasticNet, LassoLars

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


def spectra(rows, columns, seed=0):
    """Smooth curves of a few broad peaks each, whose neighbouring columns all but coincide."""
    rng = np.random.default_rng(seed)
    peaks = np.exp(-(((np.linspace(0, 1, columns) - rng.random((25, 1))) / 0.12) ** 2))
    amounts = rng.lognormal(size=(rows, 25))
    return amounts @ peaks + 1e-5 * rng.normal(size=(rows, columns)), amounts[:, 0] + 0.1 * rng.normal(size=rows)


def noisy_signal(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :5] @ (1 + rng.random(5)) + rng.normal(size=rows)


def assert_as_low_as_the_homotopy(model, X, y):
    theirs = LassoLars(model.l1, max_iter=10_000, eps=1e-30).fit(X, y)
    ours, least = (
        np.mean((fit.predict(X) - y) ** 2) / 2 + model.l1 * np.abs(fit.coef_).sum() for fit in (model, theirs)
    )
    assert model.converged_
    assert ours <= least * (1 + 1e-8)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("make", [spectra, noisy_signal])
@pytest.mark.parametrize("shape", [(200, 100), (60, 120), (40, 700)], ids=str)
@pytest.mark.parametrize("l1", [1e-2, 1e-5, 1e-7])
def test_a_tiny_l1_takes_hardly_more_epochs_than_a_large_one(make, shape, l1):
    X, y = make(*shape)
    model = GDRegressor(l1=l1).fit(X, y)
    assert model.n_iter_ <= 6
    assert np.count_nonzero(model.coef_) < len(y)
    assert_as_low_as_the_homotopy(model, X, y)


@pytest.mark.parametrize("l1", [1e-8, 1e-12])
def test_a_tiny_l1_recovers_a_sparse_signal_from_few_rows(store, l1):
    X, truth = noisy_signal(50, 100)[0], np.r_[1, -2, 3, -4, 5, np.zeros(95)]
    assert_allclose(GDRegressor(l1=l1, max_iter=10).fit(store(X), X @ truth).coef_, truth, atol=1e-6)


@pytest.mark.parametrize("difference", [1e-4, 1e-7, 1e-10, 0])
def test_a_near_duplicate_column_costs_few_epochs(loss, difference):
    X, y = raw(260, 12)
    X, y = np.c_[X, X[:, 0] + difference * X[:, 0].std() * np.random.default_rng(1).normal(size=260)], targets(loss, y)
    model, without = (estimator(loss, l1=0.001).fit(columns, y) for columns in (X, X[:, :-1]))
    assert_optimal(model, X, y)
    assert model.n_iter_ <= 3 * without.n_iter_ + 2


@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, np.float32], ids=["C", "Fortran", "float32"]
)
@pytest.mark.parametrize("options", [{}, {"l2": 0.1}, {"fit_intercept": False}, {"bounds": (-0.01, 0.5)}], ids=str)
def test_wide_dense_rows_take_one_epoch_and_agree_with_sparse_ones(layout, options):
    """Only the screened solver can: a working set that is measured by passes starts too small."""
    X, y = noisy_signal(300, 1500)
    X[:, 7], X[:, 8], X[3, 9], X[:, 10] = 2.5, X[:, 0], 1e6, 0
    X, weights = np.float32(X * 10 ** np.linspace(0, -1, 1500)).astype(float), uneven_weights(300)
    model, by_passes = (
        GDRegressor(l1=0.004, **options).fit(form, y, weights) for form in (layout(X), sparse.csr_array(X))
    )
    assert (model.n_iter_, model.converged_, by_passes.converged_) == (1, True, True)
    assert by_passes.n_iter_ > 1
    assert_allclose(model.predict(X)[weights > 0], by_passes.predict(X)[weights > 0], atol=1e-4)


def test_wide_rows_among_empty_columns_keep_their_places():
    X, y = noisy_signal(40, 600)
    spread = np.zeros((40, 1800))
    spread[:, 1::3] = X
    assert_allclose(GDRegressor(l1=0.05).fit(spread, y).coef_[1::3], GDRegressor(l1=0.05).fit(X, y).coef_, atol=1e-9)


def test_strengths_by_column_spare_some_and_remove_others(loss, method):
    X, y = raw(400, 8)
    y, l1 = targets(loss, y), np.r_[0, 0, 1e9, np.full(5, 0.02)] * X.std(axis=0)
    model = estimator(loss, method, l1=l1, l2=np.r_[0, np.full(7, 0.01)] * X.var(axis=0)).fit(X, y)
    assert_optimal(model, X, y)
    assert not model.coef_[..., 2].any()


@pytest.mark.parametrize("method", ["sgd", "minibatch"])
@pytest.mark.parametrize("shape", [(500, 12), (40, 90)], ids=str)
def test_small_steps_reach_the_zeros_of_the_batch_method(loss, method, shape):
    X, y = raw(*shape)
    y, l1 = targets(loss, y), 0.04 * X.std(axis=0)
    model, batch = (estimator(loss, name, l1=l1, random_state=0).fit(X, y) for name in (method, "batch"))
    assert_optimal(model, X, y)
    assert_array_equal(model.coef_ == 0, batch.coef_ == 0)


@pytest.mark.parametrize("method", ["sgd", "minibatch"])
def test_small_steps_under_l1_depend_on_the_order_of_the_rows(method):
    X, y = tame(1000, 10)
    first, second = (GDRegressor(method, l1=0.05, max_iter=1, tol=None, random_state=seed).fit(X, y) for seed in (0, 1))
    assert np.abs(first.coef_ - second.coef_).max() > 1e-3
