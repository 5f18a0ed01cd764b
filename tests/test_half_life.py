"""half_life: rows count less as they age, and forgetting stays stable."""

import runpy
from pathlib import Path

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from streams import Case, aged, cases, exact_predictions, margins, predict_then_learn, rms, state, theta

import gdrs

LEAST_SQUARES = Case("narrow", "squared_error")


@pytest.fixture(scope="module")
def weather():
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / "weather.py"))["load"]()


@cases("narrow")
@pytest.mark.parametrize("method", ["batch", "sgd", "minibatch"])
def test_fit_weights_rows_by_their_age(case, method):
    (X, y), weights = case.rows(600), problems.uneven_weights(600)
    model = case.model(method=method, half_life=100, tol=1e-12).fit(X, y, weights)
    assert_allclose(theta(model), theta(case.model(tol=1e-12).fit(X, y, aged(weights, 100))), atol=1e-4)
    assert model.n_samples_seen_ == np.count_nonzero(weights)


@pytest.mark.parametrize("size", [1, 13, 700])
@pytest.mark.parametrize("fitted_rows", [0, 1400])
@pytest.mark.parametrize("l2", [0.0, 0.1])
def test_a_stream_equals_the_exact_fit_to_aged_rows(size, fitted_rows, l2):
    (X, y), weights = problems.raw(1500, 4), problems.uneven_weights(1500)
    model = gdrs.GDRegressor(half_life=200, l2=l2, prior=None)
    if fitted_rows:
        model.fit(X[:fitted_rows], y[:fitted_rows], weights[:fitted_rows])
    LEAST_SQUARES.learn(model, X[fitted_rows:], y[fitted_rows:], weights[fitted_rows:], range(size, 1500, size))
    assert_allclose(model.predict(X), exact_predictions(X, y, aged(weights, 200), l2=l2), atol=1e-6)


@cases("narrow", "wide", losses=["squared_error", "huber"])
@pytest.mark.parametrize("half_life", [5, 50, "auto"])
def test_forgetting_does_not_depend_on_the_cut(case, half_life):
    X, y = case.rows(500)
    whole, cut = (margins(case.streamed(X, y, cuts=cuts, half_life=half_life), X) for cuts in ((), range(0, 500, 3)))
    assert_allclose(cut, whole, atol=1e-6)


@cases("narrow", "wide")
def test_a_model_that_forgets_follows_a_reversal(case):
    X, y = case.rows(16_000)
    reversed_y = -y if case.loss in ("squared_error", "huber") else y.max() - y
    y[10_000:] = reversed_y[10_000:]
    forgetful, steady = (case.streamed(X[:15_000], y[:15_000], half_life=rows) for rows in (500, None))
    best = case.model(l2=1e-4).fit(X[:15_000], reversed_y[:15_000])
    lags = [best.score(X[15_000:], y[15_000:]) - model.score(X[15_000:], y[15_000:]) for model in (forgetful, steady)]
    assert lags[0] < min(0.2, lags[1])


def test_half_life_may_be_set_mid_stream_and_ages_the_earlier_rows_from_then_on():
    X, y = problems.raw(1000, 3)
    model = gdrs.GDRegressor(prior=None).partial_fit(X[:600], y[:600])
    model.set_params(half_life=100).partial_fit(X[600:], y[600:])
    weights = np.maximum(aged(np.ones(1000), 100), 0.5**4)
    assert_allclose(model.predict(X), exact_predictions(X, y, weights), atol=1e-7)


def test_weightless_rows_age_nothing():
    X, y = problems.raw(100, 3)
    model = gdrs.GDRegressor(half_life=5).partial_fit(X, y)
    before = state(model)
    assert state(model.partial_fit(X, y, np.zeros(100))) == before


def test_online_loss_forgets_too():
    X, y = problems.tame(400, 3)
    model = gdrs.GDRegressor(half_life=30).fit(X[:100], y[:100])
    losses = predict_then_learn(model, X[100:], y[100:]) ** 2 / 2
    assert model.online_loss_ == pytest.approx(np.average(losses, weights=aged(np.ones(300), 30)))


def test_ten_million_rows_stay_stable_while_columns_fall_silent_and_wake():
    size, rng = 100_000, np.random.default_rng(0)
    signal, noise = rng.normal(size=(size, 3)), 0.1 * rng.normal(size=size)
    model, errors = gdrs.GDRegressor(half_life=1000), []
    for chunk in range(100):
        X = np.column_stack([signal, 1.4e9 + chunk * size + np.arange(size)])
        if 0 < chunk < 99:
            X[:, 1:3] = 0.0, 7.3
        y = X[:, :3] @ [1 + chunk / 1000, 2, 3] + noise
        model.partial_fit(X[:-200], y[:-200])
        errors.append(rms(predict_then_learn(model, X[-200:], y[-200:])))
    assert max(errors) < 0.12
    assert model.n_samples_seen_ == 10_000_000
    assert_allclose(model.coef_, [1.099, 2, 3, 0], atol=0.01)


@pytest.mark.parametrize("level", [0.0, 7.3, 1.4e9])
@pytest.mark.parametrize("size", [1, 1000])
def test_a_column_that_wakes_after_a_long_silence_costs_no_more_than_its_own_effect(level, size):
    X, _ = problems.tame(30_300, 3)
    X[1000:30_000, 0] = 0
    y = X @ [3, 2, 1] + 0.1 * np.random.default_rng(1).normal(size=len(X))
    X[:, 0] += level
    model = LEAST_SQUARES.streamed(X[:30_000], y[:30_000], cuts=range(0, 30_000, size), half_life=20)
    errors = predict_then_learn(model, X[30_000:], y[30_000:])
    assert abs(errors).max() < 3.5
    assert rms(errors[20:]) < 0.13


@cases("narrow", "wide")
def test_the_shortest_half_life_stays_finite(case):
    X, y = case.rows(3000)
    assert abs(margins(case.streamed(X, y, half_life=1), X)).max() < 1e3


@pytest.mark.parametrize("half_life", [12, 24, 168, 720])
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_real_calendar_columns_stay_tame_across_month_ends_and_clock_changes(weather, half_life, start):
    X, y, names = weather
    hours, timestamps = X[:, names.index("hour")], X[:, names.index("timestamp")]
    clock_changes = 1 + np.flatnonzero(np.diff((hours - timestamps / 3600) % 24))
    assert len(clock_changes) == 2
    first = 1000
    X = X[:, [names.index(name) for name in ("month", "day", "hour", "timestamp", "dewp", "wind_speed")]]
    model = getattr(gdrs.GDRegressor(half_life=half_life), start)(X[:first], y[:first])
    errors = predict_then_learn(model, X[first:], y[first:])
    # Against the best fixed model, which has seen the whole year.
    assert rms(errors) < rms(exact_predictions(X, y) - y)
    assert abs(errors).max() < np.ptp(y)
    assert max(abs(errors[row - first :][:24]).max() for row in clock_changes) < 5 * rms(errors)


@pytest.mark.parametrize("half_life", [12, 24])
def test_sudden_rain_or_fog_after_a_dry_spell_gives_no_wild_prediction(weather, half_life):
    X, y, _ = weather
    errors = predict_then_learn(gdrs.GDRegressor(half_life=half_life).fit(X[:1000], y[:1000]), X[1000:], y[1000:])
    fixed_errors = exact_predictions(X, y) - y
    assert abs(errors).max() < abs(fixed_errors).max()
    assert rms(errors) < rms(fixed_errors)


def test_a_wild_cell_is_forgotten_wherever_it_comes():
    for row in 0, 1, 100:
        X, y = problems.tame(8000, 2)
        clean = LEAST_SQUARES.streamed(X, y, half_life=100)
        X[row, 0] = 999_999
        assert_allclose(
            theta(LEAST_SQUARES.streamed(X, y, cuts=range(0, 8000, 50), half_life=100)), theta(clean), atol=1e-3
        )


@cases("narrow", "wide", losses=["squared_error", "logistic"])
def test_an_automatic_half_life_is_short_after_a_change_and_long_without_one(case):
    X, y = case.rows(6000)
    model = case.streamed(X, y, half_life="auto")
    assert (model.half_life_ or np.inf) > 4000
    reversed_y = -y if case.loss == "squared_error" else 1 - y
    steady = case.learn(case.streamed(X, y), X[1:1500], reversed_y[1:1500])
    assert case.learn(model, X[1:1500], reversed_y[1:1500]).half_life_ < 1000
    assert model.score(X[1500:], reversed_y[1500:]) > steady.score(X[1500:], reversed_y[1500:]) + 0.1


@cases("narrow", "wide", losses=["squared_error"])
def test_the_model_under_an_automatic_half_life_is_that_of_the_one_chosen(case):
    X, y = case.rows(3000)
    y[2000:] += 3
    model = case.streamed(X, y, half_life="auto")
    alone = case.streamed(X, y, half_life=model.half_life_)
    # A wide stream's matrix takes its columns on the longest half-life's schedule.
    assert rms(model.predict(X) - alone.predict(X)) < (1e-8 if case.learner == "narrow" else 0.05 * y.std())


def test_half_life_may_become_automatic_and_a_number_again():
    X, y = problems.raw(900, 3)
    model = gdrs.GDRegressor(half_life="auto", prior=None).fit(X[:300], y[:300])
    assert model.half_life_ is None
    model.partial_fit(X[300:600], y[300:600]).set_params(half_life=5000).partial_fit(X[600:], y[600:])
    assert model.half_life_ == 5000
    assert problems.gap(model, X, y) < 1e-3
