"""The stream's prior: cautious where there are few rows, and out of the way where there are many."""

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from streams import Case, exact_predictions, predict_then_learn, rms

import gdrs

LEAST_SQUARES = Case("narrow", "squared_error")


def likeliest_ridge(X, y):
    """The documented choice, from an eigendecomposition: the strength, and the coefficients under it."""
    (rows, columns), scales, centred = X.shape, X.std(axis=0), y - y.mean()
    Z = (X - X.mean(axis=0)) / scales
    e, vectors = np.linalg.eigh(Z.T @ Z)
    b, doublings = vectors.T @ Z.T @ centred, np.arange(-30, 5)
    t = columns * 2.0 ** doublings[:, None]
    misfit = (rows - 1) * np.log(centred @ centred - (b**2 / (e + t)).sum(axis=1))
    best = t[np.argmin(misfit + np.log1p(e / t).sum(axis=1) + 0.5 * abs(doublings))]
    return best, vectors @ (b / (e + best)) / scales


@pytest.mark.parametrize(("rows", "columns"), [(16, 3), (20, 50), (160, 17), (1024, 40)])
@pytest.mark.parametrize("noise", [0.01, 30])
@pytest.mark.parametrize("size", [1, 2000])
def test_at_a_review_the_prior_is_the_likeliest_ridge(rows, columns, noise, size):
    X, y = problems.raw(rows, columns)
    y = exact_predictions(X, y) + noise * np.random.default_rng(1).normal(size=rows)
    model, (strength, coef) = LEAST_SQUARES.streamed(X, y, cuts=range(0, rows, size)), likeliest_ridge(X, y)
    assert_allclose(model._fitted.export()[1]["strength"], strength)
    assert_allclose(model.coef_, coef, rtol=1e-6)


def test_the_first_predictions_beat_a_running_mean_where_least_squares_is_wild():
    X, y = problems.raw(200, 60)
    y += 0.5 * y.std() * np.random.default_rng(1).normal(size=200)
    cautious, exact = (
        rms(predict_then_learn(gdrs.GDRegressor(prior=prior).partial_fit(X[:1], y[:1]), X[1:], y[1:]))
        for prior in ("auto", None)
    )
    running_mean = rms(np.cumsum(y)[:-1] / np.arange(1, 200) - y[1:])
    assert cautious < running_mean < exact


@pytest.mark.parametrize("size", [1, 1000])
def test_the_difference_of_two_timestamps_is_learned(size):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + np.sort(rng.uniform(0, 3e7, 5000)), rng.exponential(600, 5000)
    X, y = np.column_stack([start, start + duration]), duration / 600 + 0.1 * rng.normal(size=5000)
    assert_allclose(600 * LEAST_SQUARES.streamed(X, y, cuts=range(0, 5000, size)).coef_, [-1, 1], atol=0.01)


def test_with_many_rows_the_stream_is_the_fit():
    X, y = problems.raw(20_000, 10)
    assert problems.gap(gdrs.GDRegressor().partial_fit(X, y), X, y) < 1e-6


@pytest.mark.parametrize("method", problems.METHODS)
@pytest.mark.parametrize("options", [{}, {"l1": 0.05}, {"max_iter": 1, "tol": None}, {"fit_intercept": False}], ids=str)
def test_a_fit_and_then_a_stream_is_a_stream_of_all_the_rows(method, options):
    X, y = problems.raw(400, 12)
    X = np.column_stack([X, np.eye(30)[np.arange(400) ** 2 % 29], X[:, 0] * (np.arange(400) % 5 == 0)])
    model = gdrs.GDRegressor("batch" if "l1" in options else method, **options).fit(X[:150], y[:150])
    expected = LEAST_SQUARES.streamed(X, y, **options).predict(X)
    assert_allclose(model.partial_fit(X[150:], y[150:]).predict(X), expected, atol=1e-5)


@pytest.mark.parametrize("factor", [1e-20, 1e20])
def test_the_unit_of_the_weights_does_not_matter(factor):
    (X, y), weights = problems.raw(100, 20), problems.uneven_weights(100)
    plain, scaled = (LEAST_SQUARES.streamed(X, y, weights * own, range(100)).predict(X) for own in (1, factor))
    assert_allclose(scaled, plain, atol=1e-7)


def test_a_column_that_is_constant_but_for_rounding_gets_zero():
    (X, y), amount = problems.tame(200, 1), np.random.default_rng(1).uniform(1, 1000, 200)
    X = np.column_stack([X, amount * 0.1 / amount])
    assert np.ptp(X[:, 1]) > 0
    assert [LEAST_SQUARES.streamed(X, y, cuts=cuts).coef_[1] for cuts in ((), range(200))] == [0, 0]


@pytest.mark.parametrize("columns", [3, 600])
def test_a_column_keeps_an_assigned_coefficient_until_rows_speak_against_it(columns):
    X, y = problems.raw(2000, columns)
    late = np.arange(2000) == 1999
    model = gdrs.GDRegressor().partial_fit(np.column_stack([X, late])[:-1], y[:-1])
    model.coef_[-1] = 7.0
    row = np.append(X[-1], 1.0)[None]
    assert model.partial_fit(row, model.predict(row)).coef_[-1] == pytest.approx(7, abs=0.05)
