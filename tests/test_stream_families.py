"""Streams of counts and amounts."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from problems import amounts, loss_of, parameters, raw, scattered, tame
from sklearn.metrics import mean_tweedie_deviance
from streams import pickled, pieces, state

import gdrs

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


@pytest.fixture(params=POWERS)
def family(request):
    return request.param


def drawn(family, means, seed=1):
    rng = np.random.default_rng(seed)
    if family == "gamma":
        return rng.gamma(2, means / 2)
    counts = rng.poisson(means).astype(float)
    return counts if family == "poisson" else rng.gamma(counts)


def table(family, rows=2000, level=0.0):
    """Raw columns, targets and their true means."""
    rng = np.random.default_rng(0)
    standard = rng.normal(size=(rows, 6))
    means = np.exp(level + standard @ rng.normal(0, 0.4, 6))
    return (standard + 30) * 10 ** rng.uniform(-2, 4, 6), drawn(family, means), means


def feed(model, X, y, size, weights=None):
    for piece in pieces(X, y, weights, range(size, len(y), size)):
        model.partial_fit(*piece)
    return model


def deviance(model, X, y):
    return mean_tweedie_deviance(y, model.predict(X), power=POWERS[model.loss])


def excess(model, X, y):
    """Over the deviance of a fit, as a share of that."""
    return deviance(model, X, y) / deviance(gdrs.GDRegressor(loss=model.loss).fit(X, y), X, y) - 1


@pytest.mark.parametrize("size", [1, 100, 2000])
@pytest.mark.parametrize(("level", "unit"), [(0, 1), (-3, 1e-30), (-3, 1e30), (4, 1)])
def test_a_stream_comes_near_the_fit_in_any_unit(family, level, unit, size):
    X, y, _ = table(family, level=level)
    assert excess(feed(gdrs.GDRegressor(loss=family), X, unit * y, size), X, unit * y) < 0.01


@pytest.mark.parametrize("size", [1, 100])
def test_a_stream_carries_on_from_a_fit(family, size):
    X, y, _ = table(family)
    model = gdrs.GDRegressor(loss=family).fit(X[:1000], y[:1000])
    assert_allclose(model.predict(X), feed(model, X[1000:1003], y[1000:1003], 1).predict(X), rtol=0.15)
    assert excess(feed(model, X[1003:], y[1003:], size), X, y) < 0.002


@pytest.mark.parametrize("size", [10, 200, 2000])
@pytest.mark.parametrize("level", [-3, 2])
@pytest.mark.parametrize("step", [1, -1])
def test_rows_sorted_by_target_are_learned(family, step, level, size):
    X, y, _ = table(family, level=level)
    order = np.argsort(y, kind="stable")[::step]
    assert excess(feed(gdrs.GDRegressor(loss=family), X[order], y[order], size), X, y) < (0.01 if size == 2000 else 0.2)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.parametrize(("spread", "level"), [(1, -2), (2, -2), (3, -3)])
def test_a_strong_signal_is_learned_though_all_the_zeros_come_first(loss, spread, level):
    X, y = raw(4000, 5)
    y = amounts("poisson", spread * (y - y.mean()) / y.std() + level)
    order = np.argsort(y, kind="stable")
    assert excess(feed(gdrs.GDRegressor(loss=loss), X[order], y[order], 20), X, y) < 0.15


def test_leading_zeros_are_predicted_and_then_outgrown():
    X, y, _ = table("poisson")
    y[:300] = 0
    model = feed(gdrs.GDRegressor(loss="poisson"), X[:300], y[:300], 100)
    assert model.predict(X).max() < 0.01
    assert excess(feed(model, X[300:], y[300:], 100), X, y) < 0.03


@pytest.mark.parametrize("size", [1, 500])
@pytest.mark.parametrize("row", [0, 3, 700])
@pytest.mark.parametrize("cell", [1e9, -1e9, 1e100])
def test_a_wild_cell_neither_overflows_nor_pins_its_column(family, cell, row, size):
    X, y, _ = table(family)
    wild = X.copy()
    wild[row, 2] = cell
    model = pickled(feed(gdrs.GDRegressor(loss=family), wild, y, size))
    assert np.isfinite(model.online_loss_)
    assert excess(model, X, y) < 0.02


@pytest.mark.parametrize("size", [1, 500])
@pytest.mark.parametrize("row", [0, 700])
@pytest.mark.parametrize("target", [1e-100, 1e9, 1e100])
def test_a_wild_target_leaves_a_finite_model_and_a_first_one_no_trace(family, target, row, size):
    X, y, _ = table(family)
    y[row] = target
    model = pickled(feed(gdrs.GDRegressor(loss=family), X, y, size))
    assert np.isfinite([*parameters(model), model.online_loss_]).all()
    assert model.predict(X).max() < 1e3 * y.max()
    if row == 0:
        assert excess(model, X[1:], y[1:]) < 0.02


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("half_life", [200, "auto"])
def test_forgetting_follows_a_change_of_level(family, half_life, size):
    X, y, means = table(family, 4000, level=2)
    y[2000:] = drawn(family, means[2000:] / 3)
    model = feed(gdrs.GDRegressor(loss=family, half_life=half_life), X, y, size)
    assert np.median(np.abs(np.log(model.predict(X) * 3 / means))) < 0.15


@pytest.mark.parametrize("size", [1, 100])
def test_an_exposure_is_an_offset_or_a_weight(size):
    X, _, rates = table("poisson")
    exposure = np.random.default_rng(2).lognormal(size=2000)
    counts, rows = drawn("poisson", exposure * rates), np.c_[X, np.log(exposure)]
    best = gdrs.GDRegressor(loss="poisson").fit(X, counts / exposure, exposure).predict(X)
    with_offset = feed(gdrs.GDRegressor(loss="poisson", offset=6), rows, counts, size).predict(rows) / exposure
    with_weights = feed(gdrs.GDRegressor(loss="poisson"), X, counts / exposure, size, exposure).predict(X)
    for found in (with_offset, with_weights):
        assert np.abs(np.log(found / best)).mean() < 0.02


def test_a_wide_stream_beats_a_fit_with_no_penalty_on_new_rows(family):
    X, signal = scattered(8000, 700)
    y = drawn(family, np.exp((signal - signal.mean()) / 5))
    streamed = gdrs.GDRegressor(loss=family).partial_fit(X[:5000], y[:5000])
    fitted = gdrs.GDRegressor(loss=family).fit(X[:5000], y[:5000])
    assert deviance(streamed, X[5000:], y[5000:]) < deviance(fitted, X[5000:], y[5000:])


@pytest.mark.parametrize("params", [{}, {"half_life": "auto"}, {"l1": 0.01, "fit_intercept": False}], ids=str)
def test_a_resumed_stream_is_the_unbroken_one(family, params):
    X, y, _ = table(family, 400, level=-2)
    unbroken, resumed = (gdrs.GDRegressor(loss=family, **params) for _ in range(2))
    for piece in pieces(X, y, cuts=[*range(1, 20), 100, 101, 300]):
        resumed = pickled(resumed.partial_fit(*piece))
        assert state(unbroken.partial_fit(*piece)) == state(resumed)


@pytest.mark.parametrize("rate", ["auto", 0.01])
def test_a_target_outside_the_domain_is_named_and_loses_nothing(family, rate):
    model = gdrs.GDRegressor(loss=family, learning_rate=rate).learn_one({"x": 1}, 2)
    before, bad = state(model), 0 if family == "gamma" else -1
    with pytest.raises(ValueError, match=r"row 2\b"):
        model.partial_fit([{"x": 1}, {"new": 1}, {"x": 2}], [1, 2, bad])
    with pytest.raises(ValueError, match=family):
        model.learn_one({"x": 1, "new": 2}, bad)
    assert state(model) == before


def test_a_numeric_rate_is_the_rule_and_a_blow_up_names_a_safe_one(family, method):
    X, signal = tame(60, 3)
    y, params = 1e7 * drawn(family, np.exp(signal)), {"batch_size": 7, "max_iter": 1}
    with pytest.raises(gdrs.DivergenceError) as caught:
        gdrs.GDRegressor(method, loss=family, learning_rate=1e9, batch_size=7).fit(X, y)
    params["learning_rate"] = caught.value.safe_rate
    model = gdrs.GDRegressor(method, loss=family, **params).partial_fit(X, y)
    coef, intercept, _ = reference.descend(X, y, method, loss=loss_of(model), **params)
    assert_allclose(parameters(model), np.append(coef, intercept), rtol=1e-10)
    curve = model.set_params(max_iter=20, tol=None).fit(X, y).loss_curve_
    assert curve[-1] < curve[0]
