"""What every loss has in common, and Huber's scale."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import assert_optimal, estimator, loss_of, parameters, raw, tame, targets, uneven_weights

from gdrs import GDRegressor


def one_step(loss, theta):
    """A batch step at a rate of 1 from theta, which has a row for each output with the intercept last."""
    X, y = tame(50, 3)
    model = estimator(loss, learning_rate=1.0, max_iter=1, tol=None, l2=0.1)
    return model.fit(X, targets(loss, y), uneven_weights(50), coef_init=theta[:, :3], intercept_init=theta[:, 3])


def random_start(loss):
    return np.random.default_rng(0).normal(size=(3 if loss == "softmax" else 1, 4))


def test_the_gradient_matches_finite_differences_of_the_objective(loss):
    theta = random_start(loss)
    after = one_step(loss, theta)
    gradient = theta - np.column_stack([np.atleast_2d(after.coef_), np.atleast_1d(after.intercept_)])
    for nudge in 1e-6 * np.eye(theta.size).reshape(-1, *theta.shape):
        rise = one_step(loss, theta + nudge).loss_curve_[0] - one_step(loss, theta - nudge).loss_curve_[0]
        assert rise / 2e-6 == pytest.approx(np.sum(gradient * nudge) / 1e-6, abs=1e-8)


@pytest.mark.parametrize("scale", [0, 1e-20, 40, 1e3, 1e100])
def test_the_objective_is_right_at_extreme_margins(loss, scale):
    (X, y), theta = tame(50, 3), scale * random_start(loss)
    model = one_step(loss, theta)
    values, _ = loss_of(model)(targets(loss, y), X @ theta[:, :3].T + theta[:, 3])
    expected = np.average(values, weights=uneven_weights(50)) + 0.05 * np.sum(theta[:, :3] ** 2)
    assert model.loss_curve_[0] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("loss", ["huber", "logistic", "softmax"])
@pytest.mark.parametrize(("weights", "l2"), [(None, 0), (uneven_weights(500), 0.01)], ids=["plain", "weighted ridge"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_loss_method_and_storage_reaches_the_optimum(loss, method, store, weights, l2, fit_intercept):
    X, y = raw(500, 5)
    y = targets(loss, y)
    model = estimator(loss, method, l2=l2, fit_intercept=fit_intercept).fit(store(X), y, weights)
    assert_optimal(model, X, y, weights)


def with_outliers():
    X, y = raw(801, 4)
    y[::10] += 80
    return X, y


@pytest.mark.parametrize("unit", [1, 1e-9, 1e9])
def test_huber_agrees_with_statsmodels_in_any_unit(method, store, unit):
    X, y = with_outliers()
    theirs = sm.RLM(y, sm.add_constant(X, prepend=False)).fit(conv="coefs", tol=1e-10, maxiter=200)
    model = GDRegressor(method, loss="huber").fit(store(X), y * unit)
    assert model.converged_
    assert model.huber_delta_ / unit == pytest.approx(1.345 * theirs.scale, rel=1e-3)
    assert_allclose(model.predict(X) / unit, theirs.fittedvalues, atol=2e-3)


@pytest.mark.parametrize("share", [0.5, 0.76, 0.98])
@pytest.mark.parametrize("common", [0, 7.5])
def test_the_huber_scale_survives_mostly_equal_targets(method, share, common):
    X, y = raw(600, 4)
    y[: int(600 * share)] = common
    model = GDRegressor(method, loss="huber").fit(X, y)
    assert model.huber_delta_ > 0.1 * y.std()
    assert_optimal(model, X, y)


def test_huber_finds_a_plane_that_most_rows_lie_on_exactly():
    X, _ = tame(300, 3)
    y = X @ [1, 2, 3] + 4 + 50 * (np.arange(300) % 10 == 0)
    assert_allclose(parameters(GDRegressor(loss="huber").fit(X, y)), [1, 2, 3, 4], atol=1e-5)


def test_a_huge_huber_delta_gives_least_squares():
    X, y = with_outliers()
    model = GDRegressor(loss="huber", huber_delta=1e9).fit(X, y)
    assert model.huber_delta_ == 1e9
    assert_allclose(model.predict(X), GDRegressor().fit(X, y).predict(X), atol=1e-6)


def test_only_huber_has_a_huber_delta():
    assert not hasattr(GDRegressor().fit(*raw(20, 2)), "huber_delta_")
