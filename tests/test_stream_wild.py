"""Regression streams that meet a wild cell or target, sorted targets, or an overfitted start."""

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from streams import Case, exact_predictions, pickled, rms, state

import gdrs

LEAST_SQUARES = Case("narrow", "squared_error")


def with_indicators(rows, seed=0):
    """Rows, and their targets with and without a noise of 1."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(3, 1, (rows, 8)), rng.random((rows, 5)) < 0.15])
    clean = 20 + X @ rng.normal(size=13)
    return X, clean + rng.normal(size=rows), clean


def rare_levels(rows):
    """900 levels whose effects are small beside the noise."""
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 900, rows)
    clean = 3 + 0.5 * rng.normal(size=900)[levels]
    return sparse.eye_array(900, format="csr")[levels], clean + rng.normal(size=rows), clean


@pytest.mark.parametrize("options", [{}, {"prior": None}, {"l1": 0.01}, {"half_life": 300}], ids=str)
@pytest.mark.parametrize("size", [1, 10, 100, 400])
@pytest.mark.parametrize("row", [330, 399])
def test_the_size_of_a_late_wild_cell_does_not_matter_to_least_squares(options, size, row):
    def predictions(cell):
        (X, y, _), clean_rows = with_indicators(400), with_indicators(400)[0]
        X[row, 0] = cell
        return LEAST_SQUARES.streamed(X, y, cuts=range(0, 400, size), **options).predict(clean_rows)

    for cell in (1e20, 1e100):
        assert_allclose(predictions(cell), predictions(1e9), atol=1e-3)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_two_wild_cells_in_a_row_cost_no_more_than_their_columns(fit_intercept):
    X, y, clean = with_indicators(400)
    wild = X.copy()
    wild[350, :2] = 1e20
    model = LEAST_SQUARES.streamed(wild, y, cuts=range(400), fit_intercept=fit_intercept)
    without = gdrs.GDRegressor(fit_intercept=fit_intercept).fit(X[:, 2:], y)
    assert rms(model.predict(X) - clean) < 1.1 * rms(without.predict(X[:, 2:]) - clean)


@pytest.mark.parametrize("column", [0, 599])
def test_a_late_wild_cell_does_not_wreck_a_wide_stream(column):
    X, y = problems.scattered(6000, 600)
    wild = X.tolil()
    wild[4900, column] = 1e20
    plain, model = (gdrs.GDRegressor().partial_fit(rows[:5000], y[:5000]) for rows in (X, wild.tocsr()))
    others = 5000 + np.flatnonzero(X[5000:].toarray()[:, column] == 0)
    assert rms(model.predict(X[others]) - y[others]) < 1.1 * rms(plain.predict(X[others]) - y[others])
    assert abs(model.coef_[column]) < 1e-6


@pytest.mark.parametrize("options", [{}, {"huber_delta": 1.5}, {"half_life": "auto"}], ids=str)
@pytest.mark.parametrize("rows", [[0], [1], [2], [5], [10], [0, 1], [1, 4]], ids=str)
@pytest.mark.parametrize("target", [1e4, 1e9, -1e20])
def test_huber_is_soon_right_after_an_early_wild_target(options, rows, target):
    for seed in range(3):
        X, y, clean = with_indicators(150, seed)
        y[rows] = target
        model = gdrs.GDRegressor(loss="huber", **options).partial_fit(X[:20], y[:20])
        assert rms(model.predict(X) - clean) < 2 * clean.std()
        assert rms(model.partial_fit(X[20:], y[20:]).predict(X) - clean) < 0.7


def test_huber_learns_an_effect_that_dwarfs_the_noise():
    X, y, clean = with_indicators(600)
    effect = 1e5 * X[:, -1]
    assert rms(gdrs.GDRegressor(loss="huber").partial_fit(X, y + effect).predict(X) - clean - effect) < 1


def test_a_huber_stream_saved_among_its_first_rows_carries_on_and_then_drops_their_targets():
    X, y, _ = with_indicators(40)
    y[[0, 8]] = 1e9
    whole = gdrs.GDRegressor(loss="huber").partial_fit(X, y)
    resumed = gdrs.GDRegressor(loss="huber")
    for row in range(40):
        resumed = pickled(resumed.partial_fit(X[row : row + 1], y[row : row + 1]))
    assert state(resumed) == state(whole)
    assert_array_equal(whole._fitted.export()[1]["first_targets"], [])


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("sign", [1, -1])
def test_one_wide_call_sorted_by_target_is_as_good_as_a_mixed_one(loss, sign):
    X, y, clean = rare_levels(4000)
    order = np.argsort(sign * y)
    mixed, ordered = (gdrs.GDRegressor(loss=loss).partial_fit(X[rows], y[rows]) for rows in (slice(None), order))
    assert rms(ordered.predict(X) - clean) < 1.05 * rms(mixed.predict(X) - clean)


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_a_wide_stream_sheds_the_noise_that_a_fit_to_few_rows_has_learned(loss):
    X, y, clean = rare_levels(4000)
    streamed = gdrs.GDRegressor(loss=loss).partial_fit(X, y)
    continued = gdrs.GDRegressor(loss=loss).fit(X[:2000], y[:2000]).partial_fit(X[2000:], y[2000:])
    assert rms(continued.predict(X) - clean) < 1.05 * rms(streamed.predict(X) - clean) < clean.std()


@pytest.mark.parametrize("size", [1, 50, 400])
@pytest.mark.parametrize("rows", [[0], [1], [4], [200], [399], [30, 31, 250]], ids=str)
@pytest.mark.parametrize("cell", [1e9, 1e20, -1e100])
def test_a_row_of_fill_values_costs_least_squares_one_direction_at_most(cell, rows, size):
    X, y, clean = with_indicators(400)
    wild = X.copy()
    wild[rows] = cell
    # To fit such a row exactly, the coefficients must add up to zero.
    others = np.delete(np.arange(400), rows)
    differences = X[:, 1:] - X[:, :1]
    best = exact_predictions(differences[others], y[others], at=differences)
    assert rms(LEAST_SQUARES.streamed(wild, y, cuts=range(0, 400, size)).predict(X) - clean) < 1.1 * rms(best - clean)


def test_a_stream_keeps_what_a_fit_has_learned_beside_a_row_of_fill_values():
    X, y, clean = with_indicators(1000)
    wild = X.copy()
    wild[100] = 1e9
    model = gdrs.GDRegressor().fit(wild[:500], y[:500])
    fitted = rms(model.predict(X) - clean)
    assert rms(model.partial_fit(X[500:], y[500:]).predict(X) - clean) < fitted
