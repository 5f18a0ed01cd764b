"""Problems past the width at which a full preconditioner pays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import assert_honest, assert_optimal, dense, estimator, gap, raw, scattered, targets, uneven_weights
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from gdrs import GDRegressor

may_stop_short = pytest.mark.filterwarnings("ignore::gdrs.ConvergenceWarning")


def specks(rows, columns):
    """Columns that store one zero each: too many for a matrix, and not empty, so a fit cannot leave them out."""
    return sparse.csr_array((np.zeros(columns), (np.arange(columns) % rows, np.arange(columns))), shape=(rows, columns))


def ridge_gap(model, X, y):
    """The true gap, from LSQR on columns that are centred without being made dense."""
    mean = X.mean(axis=0)
    centred = LinearOperator(X.shape, lambda w: X @ w - mean @ w, lambda r: X.T @ r - mean * r.sum(), dtype=float)
    best = lsqr(centred, y - y.mean(), damp=np.sqrt(model.l2 * len(y)), atol=1e-13, btol=1e-13)[0]
    reached = np.mean((y - model.predict(X)) ** 2) + model.l2 * model.coef_ @ model.coef_
    return reached / (np.var(y - X @ best) + model.l2 * best @ best) - 1


@pytest.mark.parametrize("shape", [(12_000, 9000), (1500, 30_000)])
def test_wide_sparse_ridge_reaches_the_optimum(method, shape):
    X, y = scattered(*shape)
    model = GDRegressor(method, l2=1e-3).fit(X, y)
    assert model.converged_
    assert abs(ridge_gap(model, X, y)) < 1e-7


@pytest.mark.parametrize(("shape", "l2"), [((1200, 530), 0), ((100, 600), 0.1)])
def test_wide_raw_weighted_dense_columns_reach_the_optimum(method, shape, l2):
    (X, y), weights = raw(*shape), uneven_weights(shape[0])
    assert_optimal(GDRegressor(method, l2=l2).fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("loss", ["huber", "logistic", "softmax"])
def test_other_losses_reach_the_optimum_on_wide_sparse_rows(loss, method):
    X, y = scattered(400, 700)
    y = targets(loss, y)
    assert_optimal(estimator(loss, method, l2=0.01).fit(X, y), X, y)


@may_stop_short
@pytest.mark.parametrize("distance", [1e-3, 1e-7])
@pytest.mark.parametrize("l2", [0, 1e-14])
def test_near_duplicate_columns_never_give_a_false_converged(method, distance, l2):
    """The target depends on the difference between two columns, among too many for a matrix."""
    X, y = scattered(9000, 30)
    hidden = np.random.default_rng(1).normal(size=9000)
    used = np.column_stack([dense(X), dense(X)[:, 0] + distance * hidden])
    wide = sparse.hstack([sparse.csr_array(used), specks(9000, 9000)], format="csr")
    model = GDRegressor(method, l2=l2, max_iter=60).fit(wide, y + hidden)
    narrow = GDRegressor()
    narrow.coef_, narrow.intercept_ = model.coef_[:31], model.intercept_
    assert_honest(model, gap(narrow, used, y + hidden, l2=l2))


@may_stop_short
@pytest.mark.parametrize("max_iter", [1, 4, 12])
def test_a_wide_fit_that_is_cut_short_does_not_understate_its_gap(method, max_iter):
    X, y = scattered(12_000, 9000)
    model = GDRegressor(method, l2=1e-4, max_iter=max_iter).fit(X, y)
    assert model.gap_ >= ridge_gap(model, X, y) / 2


@pytest.mark.parametrize("method", ["sgd", "minibatch"])
def test_a_classifier_on_wide_raw_columns_ends_where_the_batch_method_does(method):
    X, y = raw(60, 800)
    y = targets("logistic", y)
    model, best = (estimator("logistic", name, l2=1e-3).fit(X, y) for name in (method, "batch"))
    assert model.converged_
    assert_allclose(model.decision_function(X), best.decision_function(X), atol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_a_diagonal_that_comes_down_to_rounding_is_checked_with_a_matrix(seed):
    """Three strong directions, and a thousand that are 1e-8 of them and explain the rest of y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(900, 3)) @ rng.normal(size=(3, 1100)) + 1e-8 * rng.normal(size=(900, 1100))
    y = rng.normal(size=900)
    # Coefficients of 1e7 leave too much rounding in the residuals to vouch for the default tol.
    model = GDRegressor(tol=1e-3).fit(X, y)
    assert model.converged_
    assert np.mean((model.predict(X) - y) ** 2) < 1e-9


@pytest.mark.filterwarnings("ignore::gdrs.ConvergenceWarning")
def test_with_no_room_for_a_matrix_a_diagonal_that_comes_down_to_rounding_is_not_believed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3)) @ rng.normal(size=(3, 1100)) + 1e-8 * rng.normal(size=(900, 1100))
    X, y = sparse.hstack([sparse.csr_array(X), specks(900, 80_000)], "csr"), rng.normal(size=900)
    model = GDRegressor(max_iter=30).fit(X, y)
    assert not model.converged_ or np.mean((model.predict(X) - y) ** 2) < 1e-9
