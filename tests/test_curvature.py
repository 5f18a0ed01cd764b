"""Each way of measuring the curvature ends at the optimum, on data that suits it and on data made to mislead it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_optimal, labels, least_squares, parameters, raw, uneven_weights

from gdrs import GDClassifier, GDRegressor


def one_hot(rows, categories, levels=12):
    """Categories with all their levels, so that each adds up to one, beside a timestamp and a quantity."""
    rng = np.random.default_rng(0)
    indicators = [np.eye(levels)[(levels * rng.random(rows) ** 3).astype(int)] for _ in range(categories)]
    X = np.column_stack([*indicators, rng.normal(size=rows), 1.7e9 + 60 * np.arange(rows)])
    return X, X[:, :-1] @ rng.normal(size=X.shape[1] - 1) + rng.normal(size=rows)


@pytest.mark.parametrize("distance", [1, 1e-2, 3e-3, 1e-3, 1e-4, 1e-7, 0])
@pytest.mark.parametrize("rows", [900, 6000])
def test_single_precision_hides_no_weak_direction(distance, rows):
    X, y = raw(rows, 250)
    hidden = np.random.default_rng(1).normal(size=rows)
    X[:, 1] = X[:, 0] + distance * X[:, 0].std() * hidden
    model = GDRegressor().fit(X, y + 10 * hidden)
    assert_optimal(model, X, y + 10 * hidden)
    assert model.n_iter_ <= 5


def test_units_far_outside_single_precision_change_no_prediction():
    X, y = raw(900, 250)
    units = 10.0 ** np.random.default_rng(1).integers(-120, 120, 250)
    model = GDRegressor().fit(X * units, y)
    assert_allclose(model.predict(X * units), GDRegressor().fit(X, y).predict(X), atol=1e-6)
    assert model.n_iter_ <= 3


@pytest.mark.parametrize("categories", [5, 14])
@pytest.mark.parametrize("weighted", [False, True])
def test_one_hot_tables_get_the_solution_of_least_norm(categories, weighted, store):
    X, y = one_hot(4000, categories)
    weights = uneven_weights(len(y)) if weighted else None
    model = GDRegressor().fit(store(X), y, weights)
    assert_allclose(model.coef_, least_squares(X, y, weights)[0], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("categories", [5, 14])
def test_indicators_that_nearly_add_up_to_one_are_not_taken_for_collinear(categories):
    X, y = one_hot(4000, categories)
    hidden = np.random.default_rng(1).normal(size=len(y)) * X[:, 3]
    X[:, 3] += 1e-8 * hidden
    model = GDRegressor().fit(X, y + 10 * hidden)
    assert np.std(model.predict(X) - y - 10 * hidden) < 1.05


def test_rows_that_are_fuller_than_the_sample_suggests_are_all_counted():
    X, y = one_hot(3000, 14)
    X[:90] = np.random.default_rng(1).normal(size=(90, X.shape[1])) + X[0]  # the first sampled row is the 100th
    assert_optimal(GDRegressor().fit(X, y), X, y)


def test_a_classifier_reaches_the_optimum_on_a_one_hot_table():
    X, y = one_hot(1500, 8)
    assert_optimal(GDClassifier().fit(X, labels(y, 3)), X, labels(y, 3))


@pytest.mark.parametrize("l2", [0, 1e-3, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("repeats", [0, 3], ids=["independent", "repeated"])
@pytest.mark.parametrize("shape", [(12, 40), (90, 400), (220, 500)])
def test_few_rows_take_few_epochs(shape, repeats, fit_intercept, l2):
    X, y = raw(*shape)
    X[:repeats] = X[-1]
    weights = uneven_weights(len(y)) + 1
    model = GDRegressor(l2=l2, fit_intercept=fit_intercept).fit(X, y, weights)
    coef, intercept = least_squares(X, y, weights, l2, fit_intercept)
    other_rows = X[::-1] + X.std(axis=0) * np.random.default_rng(1).normal(size=shape)
    assert_allclose(model.predict(other_rows), other_rows @ coef + intercept, atol=1e-5 * y.std())
    assert model.converged_
    assert model.n_iter_ <= 4


@pytest.mark.parametrize("shape", [(1500, 700), (400, 900)])
def test_a_factor_that_threads_share_has_the_same_bits(shape):
    X, y = raw(*shape)
    assert_array_equal(*(parameters(GDRegressor(n_jobs=n_jobs).fit(X, y)) for n_jobs in (1, 3)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("table", [raw(3000, 7), one_hot(3000, 14), raw(3000, 250)], ids=["narrow", "one-hot", "wide"])
def test_a_bad_cell_is_named_even_in_a_weightless_row(table, value):
    X, weights = table[0].copy(), np.ones(3000)
    X[2345, 5], weights[2345] = value, 0
    with pytest.raises(ValueError, match="row 2345, column 5"):
        GDRegressor().fit(X, table[1], weights)
