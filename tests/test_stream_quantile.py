"""Streams of a quantile."""

import numpy as np
import pytest
from problems import raw, scattered
from sklearn.metrics import mean_pinball_loss
from streams import pickled, pieces, state

import gdrs


def regressor(quantile=0.9, **params):
    return gdrs.GDRegressor(loss="quantile", quantile=quantile, **params)


def feed(model, X, y, size=30):
    for piece in pieces(X, y, cuts=range(size, len(y), size)):
        model.partial_fit(*piece)
    return model


def loss(model, X, y):
    return mean_pinball_loss(y, model.predict(X), alpha=model.quantile)


def excess(model, X, y):
    """Over the loss of a fit, as a share of that."""
    return loss(model, X, y) / loss(regressor(model.quantile).fit(X, y), X, y) - 1


@pytest.mark.parametrize("quantile", [0.02, 0.5, 0.9])
@pytest.mark.parametrize("noise", ["normal", "lognormal", "standard_cauchy"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_stream_covers_its_share_and_comes_near_the_fit(quantile, noise, unit):
    X, y = raw(5000, 5)
    y = unit * (y + 3 * getattr(np.random.default_rng(1), noise)(size=5000))
    model = feed(regressor(quantile), X, y)
    assert np.mean(y <= model.predict(X)) == pytest.approx(quantile, abs=0.015)
    assert excess(model, X, y) < 0.02


@pytest.mark.parametrize("wild", [0, 1e9])
def test_a_few_rows_nudge_a_fit_even_if_that_had_a_wild_target(wild):
    X, y = raw(3000, 5)
    model = regressor().fit(X[:2000], y[:2000] + wild * (np.arange(2000) == 5))
    assert excess(feed(model, X[2000:2020], y[2000:2020]), X, y) < 0.02
    assert excess(feed(model, X[2020:], y[2020:]), X, y) < 0.005


@pytest.mark.parametrize("row", [0, 2, 500])
@pytest.mark.parametrize("value", [1e9, -1e100])
@pytest.mark.parametrize("place", ["cell", "target"])
def test_a_wild_value_leaves_no_trace(place, value, row):
    X, y = raw(3000, 5)
    wild = X.copy(), y.copy()
    (wild[0][:, 1] if place == "cell" else wild[1])[row] = value
    assert excess(pickled(feed(regressor(), *wild)), X, y) < 0.02


@pytest.mark.parametrize("first", [0, 7.5])
def test_equal_first_targets_do_not_hold_the_model(first):
    X, y = raw(4000, 5)
    y[:200] = first
    assert excess(feed(regressor(0.5), X, y), X, y) < 0.01


@pytest.mark.parametrize("step", [1, -1])
def test_one_call_sorted_by_target_is_as_good_as_a_mixed_one(step):
    X, y = raw(3000, 5)
    order = np.argsort(y)[::step]
    assert excess(regressor().partial_fit(X[order], y[order]), X, y) < 0.01


@pytest.mark.parametrize("half_life", [200, "auto"])
def test_forgetting_follows_a_change_of_spread(half_life):
    X, y = raw(5000, 5)
    y[2000:] += 10 * np.random.default_rng(1).normal(size=3000)
    model = feed(regressor(half_life=half_life), X, y)
    assert np.mean(y[2000:] <= model.predict(X[2000:])) == pytest.approx(0.9, abs=0.04)


def test_a_wide_stream_nears_the_true_median():
    X, y = scattered(20_000, 600)
    true_loss = 1 / np.sqrt(2 * np.pi)  # Of the median of normal noise.
    assert loss(regressor(0.5).partial_fit(X[:15_000], y[:15_000]), X[15_000:], y[15_000:]) < 1.1 * true_loss


def test_a_wide_stream_covers_its_share_of_new_rows():
    X, y = scattered(20_000, 600)
    model = regressor().partial_fit(X[:15_000], y[:15_000])
    assert np.mean(y[15_000:] <= model.predict(X[15_000:])) == pytest.approx(0.9, abs=0.04)
    assert loss(model, X[15_000:], y[15_000:]) < 1.5 * 0.1755  # The loss of the true quantile of normal noise.


@pytest.mark.parametrize("quantile", [0.1, 0.9, 0.98])
@pytest.mark.parametrize("first", [250, 15_000])
def test_a_wide_stream_predicts_new_rows_about_as_well_as_the_fit(quantile, first):
    X, y = scattered(20_000, 600)
    model = regressor(quantile)
    for start in range(0, 15_000, first):
        model.partial_fit(X[start : start + first], y[start : start + first])
    fitted = regressor(quantile).fit(X[:15_000], y[:15_000])
    assert loss(model, X[15_000:], y[15_000:]) < 1.2 * loss(fitted, X[15_000:], y[15_000:])


@pytest.mark.parametrize(("quantile", "step"), [(0.02, 1), (0.98, -1)])
def test_small_calls_that_lead_away_from_the_quantile_do_not_take_the_model_with_them(quantile, step):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 10, (4000, 3))
    y = X @ [2, 1, -1] + (0.1 + X[:, 0]) * rng.normal(size=4000)
    order = np.argsort(y)[::step]
    assert excess(feed(regressor(quantile), X[order], y[order]), X, y) < 0.6


@pytest.mark.parametrize("fitted", [0, 50])
def test_a_resumed_stream_is_the_unbroken_one(fitted):
    X, y = raw(200, 4)
    unbroken = regressor().fit(X[-fitted:], y[-fitted:]) if fitted else regressor()
    resumed = pickled(unbroken)
    for piece in pieces(X, y, cuts=[*range(1, 20), 100]):
        resumed = pickled(resumed.partial_fit(*piece))
        assert state(unbroken.partial_fit(*piece)) == state(resumed)
