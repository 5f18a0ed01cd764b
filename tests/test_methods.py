"""With learning_rate="auto" the method changes the road, never the answer."""

import numpy as np
import pytest
from problems import assert_optimal, parameters, raw, uneven_weights

from gdrs import GDRegressor


@pytest.mark.parametrize("weights", [None, uneven_weights(600), np.logspace(-6, 6, 600)], ids=["even", "some", "wild"])
@pytest.mark.parametrize("l2", [0, 1e-3, 50])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_method_storage_weighting_and_penalty_is_optimal(method, store, weights, l2, fit_intercept):
    X, y = raw(600, 8)
    X[::3, ::2] = 0
    model = GDRegressor(method, l2=l2, fit_intercept=fit_intercept).fit(store(X), y, weights)
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("twist", ["sorted", "heavy tails", "one-row categories"])
def test_awkward_rows_upset_no_method(method, store, shuffle, twist):
    X, y = raw(3000, 12)
    if twist == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif twist == "heavy tails":
        X = np.random.default_rng(0).standard_cauchy(X.shape) ** 2
    else:
        X[:, :6] = np.eye(3000, 6)
    assert_optimal(GDRegressor(method, shuffle=shuffle).fit(store(X), y), X, y)


@pytest.mark.parametrize("batch_size", [1, 2, 31, 32, 499, 500, 10**12])
def test_any_batch_size_reaches_the_optimum(batch_size, store):
    X, y = raw(500, 7)
    assert_optimal(GDRegressor("minibatch", batch_size=batch_size).fit(store(X), y), X, y)


@pytest.mark.parametrize("method", ["sgd", "minibatch"])
def test_the_stochastic_methods_take_steps_of_their_own(method):
    first, second = (GDRegressor(method, max_iter=1, tol=None, random_state=seed).fit(*raw(900, 7)) for seed in (1, 2))
    assert not np.allclose(parameters(first), parameters(second), rtol=1e-6)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_the_scale_of_the_weights_does_not_matter(method, scale):
    (X, y), weights = raw(300, 4), uneven_weights(300)
    assert_optimal(GDRegressor(method, l2=0.1).fit(X, y, weights * scale), X, y, weights)


def test_a_wild_weightless_row_is_dropped(method, store):
    (X, y), weights = raw(300, 4), np.ones(300)
    X[0], y[0], weights[0] = 1e30, -1e30, 0
    model = GDRegressor(method).fit(store(X), y, weights)
    assert_optimal(model, X[1:], y[1:])
    assert model.n_samples_seen_ == 299
