"""The default fit ends at the optimum on raw columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import assert_optimal, least_squares, parameters, rational_least_squares, raw

from gdrs import GDRegressor


@pytest.mark.parametrize("shape", [(3, 1), (200, 5), (5000, 17), (700, 300), (100_000, 3)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_raw_columns_reach_the_optimum_in_a_few_epochs(shape, dtype, store):
    X, y = raw(*shape)
    X = X.astype(dtype)
    model = GDRegressor().fit(store(X), y)
    assert_optimal(model, X, y)
    assert model.n_iter_ <= 15


@pytest.mark.parametrize("unit", [1, 1e3, 1e9], ids=["s", "ms", "ns"])
def test_timestamps_lose_nothing_to_their_offset(unit, store):
    X, y = raw(400, 2)
    seconds = np.arange(400.0)
    X, y = np.column_stack([(1.7e9 + seconds) * unit, X]), y + seconds / 50
    assert_allclose(parameters(GDRegressor().fit(store(X), y)), np.append(*rational_least_squares(X, y)), rtol=1e-6)


@pytest.mark.parametrize(
    ("degree", "low", "high", "rtol"), [(5, 0, 20, 1e-8), (3, 1990, 2020, 1e-5), (10, -9, -3, 1e-5)]
)
def test_polynomials_match_exact_rational_arithmetic(degree, low, high, rtol):
    x = np.linspace(low, high, 80)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(x) + 0.01 * np.random.default_rng(0).normal(size=80)
    model = GDRegressor().fit(X, y)
    assert model.converged_
    assert_allclose(parameters(model), np.append(*rational_least_squares(X, y)), rtol=rtol)


def test_collinear_columns_get_the_least_norm_on_standardised_columns(method, store):
    X, y = raw(300, 3)
    X = np.column_stack([X, 1000 * X[:, 0], np.eye(4)[np.arange(300) % 4]])
    model = GDRegressor(method, tol=1e-14).fit(store(X), y)
    assert_allclose(parameters(model), np.append(*least_squares(X, y)), rtol=1e-4)


@pytest.mark.parametrize("value", [0, 0.1, 1.7e18])
def test_a_constant_column_gets_zero(method, store, value):
    X, y = raw(300, 3)
    model = GDRegressor(method).fit(store(np.insert(X, 1, value, axis=1)), y)
    assert model.coef_[1] == 0
    assert_optimal(model, np.insert(X, 1, value, axis=1), y)


def test_without_an_intercept_a_constant_column_takes_its_place(method):
    X, y = raw(300, 3)
    model = GDRegressor(method, fit_intercept=False, tol=1e-14).fit(np.column_stack([X, np.ones(300)]), y)
    assert_allclose(parameters(model), [*np.append(*least_squares(X, y)), 0], rtol=1e-5)


@pytest.mark.parametrize("shape", [(2, 3), (30, 31), (40, 200), (25, 3000)])
def test_more_columns_than_rows_get_the_exact_fit_of_least_norm(shape, store):
    X, y = raw(*shape)
    model = GDRegressor().fit(store(X), y)
    assert model.converged_
    assert_allclose(model.predict(X), y, atol=1e-7)
    assert_allclose(model.coef_ * X.std(axis=0), least_squares(X, y)[0] * X.std(axis=0), atol=1e-7)


def test_an_exact_fit_converges(method):
    X, y = raw(500, 6)
    coef, intercept = least_squares(X, y)
    model = GDRegressor(method).fit(X, X @ coef + intercept)
    assert model.converged_
    assert_allclose(parameters(model), [*coef, intercept], rtol=1e-8)


@pytest.mark.parametrize("twist", ["plain", "one-row categories", "collinear"])
def test_a_table_large_enough_to_be_sketched_reaches_the_optimum(twist):
    X, y = raw(40_000, 200)
    if twist == "one-row categories":
        X[:, :100] = np.eye(40_000, 100)
        y[:100] += 1000
    if twist == "collinear":
        X[:, 0] = 2 * X[:, 1]
    assert_optimal(GDRegressor().fit(X, y), X, y)


def test_a_far_start_ends_at_the_same_optimum(method):
    X, y = raw(400, 5)
    assert_optimal(GDRegressor(method).fit(X, y, coef_init=np.full(5, 1e3), intercept_init=-1e6), X, y)
