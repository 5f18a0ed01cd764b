"""Extreme values get a right answer or a clear error, never NaN or a false converged_."""

import re
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import assert_honest, estimator, loss_of, margins, parameters, rational_least_squares, raw, tame, targets

from gdrs import GDRegressor


def is_refused(model, X, y):
    """Fits the model. An error has to say what to do."""
    try:
        model.fit(X, y)
    except ValueError as error:
        assert re.search("rescale|sample_weight of 0", str(error))
        return True
    return False


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_very_large_and_small_columns_give_the_same_predictions(loss, method, store, scale):
    X, y = tame(200, 3)
    y = targets(loss, y)
    model = estimator(loss, method).fit(store(X * scale), y)
    assert_allclose(margins(model, X * scale), margins(estimator(loss).fit(X, y), X), atol=2e-3)


@pytest.mark.parametrize("x_scale", [1e-320, 1e-170, 1e-150, 1, 1e150, 1e170, 1e308])
@pytest.mark.parametrize("y_scale", [1e-170, 1e-150, 1, 1e150, 1e170])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_values_at_the_ends_of_float64_are_right_or_refused(loss, method, x_scale, y_scale):
    X, y = tame(200, 3)
    model = GDRegressor(method, loss=loss)
    if not is_refused(model, X * x_scale, y * y_scale):
        assert_allclose(model.predict(X * x_scale) / y_scale, GDRegressor(loss=loss).fit(X, y).predict(X), atol=2e-3)


def exact_error(coef, intercept, X, y):
    exact = np.vectorize(Fraction, otypes=[object])
    return np.sum((exact(X) @ exact(coef) + Fraction(intercept) - exact(y)) ** 2)


@pytest.mark.filterwarnings("ignore::gdrs.ConvergenceWarning")
@pytest.mark.parametrize("value", [1e6, 1e9, 1e13, 1e20, 9.97e36])
@pytest.mark.parametrize("place", [(0, 1), (37, 1), 0, 37], ids=["first cell", "cell", "first row", "row"])
def test_wild_cells_and_rows_of_fill_values_are_right_or_refused(method, store, place, value):
    X, y = tame(60, 3)
    X[place] = value
    model = GDRegressor(method)
    if is_refused(model, store(X), y):
        assert isinstance(place, int), "one wild cell can be fitted"
    else:
        best = exact_error(*rational_least_squares(X, y), X, y)
        assert_honest(model, float(exact_error(model.coef_, model.intercept_, X, y) / best - 1))


@pytest.mark.filterwarnings("ignore::gdrs.ConvergenceWarning")
@pytest.mark.parametrize("value", [1e6, 1e12, 1e20])
@pytest.mark.parametrize("place", [(37, 1), 37], ids=["cell", "row"])
def test_no_loss_claims_an_optimum_that_ignoring_a_wild_row_beats(loss, method, place, value):
    X, y = tame(200, 3)
    X[place], y = value, targets(loss, y)
    model, rival = estimator(loss, method), estimator(loss).fit(X, y, np.arange(200) != 37)
    if not is_refused(model, X, y):
        ours, theirs = (loss_of(fit)(y, margins(fit, X).reshape(200, -1))[0].sum() for fit in (model, rival))
        assert_honest(model, ours / theirs - 1)


@pytest.mark.parametrize("value", [1e6, 1e12, 1e20])
def test_huber_ignores_the_size_of_one_wild_target(method, value):
    X, y = tame(200, 3)
    y[5] = 100
    expected = parameters(GDRegressor(loss="huber").fit(X, y))
    y[5] = value
    assert_allclose(parameters(GDRegressor(method, loss="huber").fit(X, y)), expected, atol=0.05)


@pytest.mark.parametrize("value", [0, 0.1, -1e100])
@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("params", [{}, {"l2": 1}, {"loss": "huber"}, {"l1": 1, "method": "batch"}], ids=str)
def test_a_constant_target_or_one_row_gives_a_constant(method, store, params, rows, value):
    model = GDRegressor(**{"method": method, **params}).fit(store(raw(rows, 3)[0]), np.full(rows, value))
    assert model.converged_
    assert_allclose(parameters(model), [0, 0, 0, value], rtol=1e-12)


def test_a_target_far_from_zero_keeps_its_slopes(method):
    X, y = tame(200, 3)
    y = y + 1e12
    assert_allclose(GDRegressor(method).fit(X, y).coef_, rational_least_squares(X, y)[0], atol=1e-3)


def test_a_prediction_that_overflows_is_an_error():
    with pytest.raises(ValueError, match=r"row 1 .* too large"):
        GDRegressor().fit([[0], [1]], [0, 100]).predict([[1], [1e308]])
