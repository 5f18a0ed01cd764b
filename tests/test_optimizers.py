"""Momentum, Nesterov, AdaGrad, RMSProp and Adam follow their formulas, in fits and in streams."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from problems import dense, estimator, parameters, scattered, tame, targets, uneven_weights
from scipy import sparse
from streams import state
from test_textbook import assert_follows_the_reference

import gdrs


@pytest.fixture(params=["momentum", "nesterov", "adagrad", "rmsprop", "adam"])
def optimizer(request):
    return request.param


@pytest.mark.parametrize(
    ("optimizer", "coef"),
    [("momentum", 0.28), ("nesterov", 0.4249), ("adagrad", 0.1 + 0.09 / 1.81**0.5), ("rmsprop", 1), ("adam", 0.199588)],
)
def test_two_steps_give_the_numbers_of_a_worked_example(optimizer, coef):
    model = gdrs.GDRegressor(optimizer=optimizer, learning_rate=0.1, fit_intercept=False, max_iter=2, tol=None)
    assert model.fit([[1]], [1]).coef_[0] == pytest.approx(coef, abs=1e-6)


@pytest.mark.parametrize(
    "params",
    [
        {"momentum": 0.5},
        {"reduction": "sum", "learning_rate": 0.002, "l1": 0.01, "l2": 0.1},
        {"learning_rate_decay": 0.1, "fit_intercept": False},
        {"bounds": (-0.02, 0.05)},
        {"l1": np.arange(6) / 100, "l2": np.arange(6)[::-1] / 5, "bounds": (0.01, np.inf)},
    ],
    ids=str,
)
@pytest.mark.parametrize("loss", ["squared_error", "softmax"])
def test_each_option_follows_the_reference(optimizer, loss, method, params):
    X, y = tame(45, 6)
    arguments = {"sample_weight": np.random.default_rng(0).uniform(-0.3, 2, 45).clip(0)}
    for rows in (X, sparse.csr_array(X)):
        assert_follows_the_reference(loss, method, rows, y, arguments, optimizer=optimizer, batch_size=8, **params)


@pytest.mark.parametrize("params", [{}, {"learning_rate_decay": 0.01, "bounds": (-0.05, 0.1)}, {"l2": 0.1}], ids=str)
def test_a_column_that_sits_out_thousands_of_steps_ends_as_a_dense_one(optimizer, params):
    X, y = scattered(5000, 400, per_row=1)
    params = {"optimizer": optimizer, "learning_rate": 0.003, "max_iter": 2, "tol": None, **params}
    lazy, eager = (gdrs.GDRegressor("sgd", **params).fit(rows, y) for rows in (X, dense(X)))
    assert_allclose(parameters(lazy), parameters(eager), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("optimizer", ["momentum", "nesterov", "adagrad", "adam"])
@pytest.mark.parametrize("params", [{}, {"l1": 0.05, "l2": 0.1}], ids=str)
def test_batch_descent_ends_at_the_optimum_of_the_same_objective(optimizer, params):
    X, y = tame(100, 6)
    model = gdrs.GDRegressor(optimizer=optimizer, learning_rate=0.3, max_iter=5000, **params).fit(X, y)
    assert model.converged_
    assert_allclose(parameters(model), parameters(gdrs.GDRegressor(**params).fit(X, y)), atol=1e-3)


def test_momentum_that_swings_slowly_is_not_taken_to_have_stalled():
    X, y = tame(100, 1)
    assert gdrs.GDRegressor(optimizer="momentum", momentum=0.99, learning_rate=0.01, max_iter=9000).fit(X, y).converged_


@pytest.mark.parametrize("loss", ["huber", "softmax"])
def test_a_stream_carries_on_from_a_fit_and_from_a_file(optimizer, loss, store, tmp_path):
    (X, y), params = tame(60, 5), {"optimizer": optimizer, "learning_rate": 0.02, "batch_size": 5, "tol": None}
    X, y = store(X), targets(loss, y)
    whole = estimator(loss, "minibatch", max_iter=1, shuffle=False, **params).fit(X, y)
    unbroken = estimator(loss, "minibatch", max_iter=1, shuffle=False, **params).fit(X[:30], y[:30])
    unbroken.save(tmp_path / "model.gdrs")
    for rows in (slice(30, 45), slice(45, 60)):
        resumed = gdrs.load(tmp_path / "model.gdrs").partial_fit(X[rows], y[rows])
        resumed.save(tmp_path / "model.gdrs")
        assert state(resumed) == state(unbroken.partial_fit(X[rows], y[rows]))
    assert_allclose(parameters(unbroken), parameters(whole), rtol=1e-10)


def test_a_key_that_comes_late_is_a_column_that_was_zero(optimizer):
    X, y = tame(60, 12)
    X[np.arange(60)[:, None] < 4 * np.arange(12)] = 0
    model = gdrs.GDRegressor("sgd", optimizer=optimizer, learning_rate=0.02)
    for row, target in zip(X, y, strict=True):
        model.learn_one({f"x{j}": value for j, value in enumerate(row) if value}, target)
    coef, intercept, _ = reference.descend(X, y, "sgd", optimizer=optimizer, learning_rate=0.02, max_iter=1)
    order = [int(name[1:]) for name in model.coef_names_]
    assert_allclose(parameters(model), np.append(coef[0, order], intercept), rtol=1e-9)


def test_another_optimizer_starts_its_moments_afresh():
    X, y = tame(40, 3)
    model = gdrs.GDRegressor("sgd", optimizer="momentum", learning_rate=0.02).partial_fit(X, y)
    start = {"coef_init": model.coef_.copy(), "intercept_init": model.intercept_}
    coef, intercept, _ = reference.descend(X, y, "sgd", optimizer="adam", learning_rate=0.02, max_iter=1, **start)
    assert_allclose(parameters(model.set_params(optimizer="adam").partial_fit(X, y)), np.append(coef, intercept))


def test_a_blow_up_names_a_rate_that_is_safe_and_loses_nothing(optimizer, method):
    X, y = tame(60, 4)
    model = gdrs.GDRegressor(method, optimizer=optimizer, learning_rate=1e5, batch_size=8, max_iter=30, tol=None)
    with pytest.raises(gdrs.DivergenceError) as caught:
        model.fit(X, y, uneven_weights(60))
    curve = model.set_params(learning_rate=caught.value.safe_rate).fit(X, y, uneven_weights(60)).loss_curve_
    assert curve[-1] < np.mean(y**2) / 2
    before = state(model)
    with pytest.raises(gdrs.DivergenceError):
        model.set_params(method="sgd", learning_rate=1e9).partial_fit(X, y)
    assert state(model) == before


def test_the_result_does_not_depend_on_the_threads(optimizer):
    X, y = tame(20_000, 8)
    params = {"optimizer": optimizer, "learning_rate": 0.01, "max_iter": 1, "tol": None}
    assert_array_equal(*(gdrs.GDRegressor("minibatch", n_jobs=jobs, **params).fit(X, y).coef_ for jobs in (1, 3)))


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
def test_an_optimizer_needs_a_numeric_rate(call):
    with pytest.raises(ValueError, match='optimizer="adam" needs a numeric learning_rate'):
        getattr(gdrs.GDRegressor(optimizer="adam"), call)(*tame(5, 2))
