"""The pinball loss reaches the optimum of its linear program, and `gap_` never says less than is left."""

import os
import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from problems import parameters, raw, tame, uneven_weights
from quantiles import awkward, objective, optimum
from scipy import sparse
from sklearn.metrics import d2_pinball_score

import gdrs
from gdrs import ConvergenceWarning, GDRegressor

Quantile = partial(GDRegressor, loss="quantile", random_state=0)


def true_gap(model, X, y, weights=None, **penalty):
    """An exact fit is judged against the rounding in its margins."""
    value = partial(objective, X, y, quantile=model.quantile, weights=weights, l1=model.l1_, l2=model.l2_)
    given = {"l1": model.l1_, "l2": model.l2_, "fit_intercept": model.fit_intercept, "near": model.coef_, **penalty}
    least = value(*optimum(X, y, model.quantile, weights, **given))
    floor = 1e-6 * np.mean(abs(X) @ np.abs(model.coef_) + np.abs(y))
    return (value(model.coef_, model.intercept_) - least) / max(least + floor, 1e-300)


def assert_optimal(model, X, y, weights=None, **penalty):
    assert model.converged_
    assert true_gap(model, X, y, weights, **penalty) <= model.gap_ + 1e-9


def fit_quietly(model, *rows):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(*rows)


@pytest.mark.parametrize("quantile", [0.001, 0.5, 0.9])
def test_raw_columns_reach_the_optimum(method, store, quantile):
    X, y = raw(300, 6)
    weights = uneven_weights(300)
    assert_optimal(Quantile(method, quantile=quantile).fit(store(X), y, weights), X, y, weights)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ", 60))))
def test_awkward_problems_reach_the_optimum_and_no_early_gap_is_too_low(seed):
    X, y, weights, params, _ = awkward(seed)
    bounds = {"bounds": params["bounds"]} if "bounds" in params else {}
    model = Quantile(["batch", "sgd", "minibatch"][seed % 3], **params)
    assert_optimal(model.fit(X, y, weights), X, y, weights, **bounds)
    lower, upper = params.get("bounds", (-np.inf, np.inf))
    early = fit_quietly(model.set_params(max_iter=1 + seed % 16), X, y, weights)
    assert true_gap(early, X, y, weights, **bounds) <= early.gap_ + 1e-9
    assert np.all((lower <= early.coef_) & (early.coef_ <= upper))


@pytest.mark.parametrize("shape", [(200, 12), (20, 60)])
@pytest.mark.parametrize("l1", [1e-4, 0.05])
def test_zeros_and_bounds_are_exact(shape, l1):
    X, y = tame(*shape)
    model, (coef, _) = Quantile(l1=l1, bounds=(-0.5, 0.5)).fit(X, y), optimum(X, y, 0.5, l1=l1, bounds=(-0.5, 0.5))
    on_kink = np.isin(coef.round(9), [-0.5, 0, 0.5])
    assert on_kink.any()
    assert_array_equal(model.coef_[on_kink], coef[on_kink].round(9))
    assert_allclose(model.coef_, coef, atol=1e-5)


@pytest.mark.parametrize("lower", [0, -1e9])
def test_bounds_do_not_drive_collinear_coefficients_away(lower):
    y, level = np.random.default_rng(0).normal(size=155), np.arange(155) // 31
    model = Quantile(bounds=(lower, None)).fit(np.eye(5)[level], y)
    assert model.converged_ and np.abs(model.coef_).max() < 10
    assert_allclose(model.predict(np.eye(5)), np.median(y.reshape(5, 31), axis=1), atol=1e-6)


def test_a_huge_penalty_leaves_the_plain_quantile():
    X, y = raw(101, 3)
    for penalty in [{"l1": 1e100}, {"l2": 1e100}]:
        assert_allclose(Quantile(quantile=0.25, **penalty).fit(X, y).predict(X), np.quantile(y, 0.25), rtol=1e-6)


def test_an_offset_is_taken_from_the_targets():
    X, y = tame(200, 4)
    model, plain = Quantile(quantile=0.8, offset=0).fit(X, y), Quantile(quantile=0.8).fit(X[:, 1:], y - X[:, 0])
    assert model.coef_[0] == 1
    assert_allclose(parameters(model)[1:], parameters(plain), atol=1e-5)


def test_how_wild_a_target_is_changes_nothing():
    X, y = raw(300, 4)
    fits = [Quantile().fit(X, np.r_[wild, -wild, wild, y[3:]]).predict(X) for wild in (100 * np.ptp(y), 1e12, 1e30)]
    assert_allclose(fits[1:], [fits[0]] * 2, atol=1e-5 * y.std())


def test_a_duration_is_found_between_two_timestamps():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 3e7, 300), rng.exponential(10, 300)
    X, y = np.c_[start, start + duration], duration + rng.normal(size=300)
    model, plain = Quantile().fit(X, y), np.c_[start, X[:, 1] - start]
    assert model.converged_
    assert_allclose(model.predict(X), Quantile().fit(plain, y).predict(plain), atol=1e-4)


@pytest.mark.parametrize("kind", ["diagonal", "by entry", "single"])
@pytest.mark.parametrize("penalty", [{}, {"l1": 0.01}, {"l2": 0.01}], ids=str)
def test_each_preconditioner_reaches_the_optimum(kind, penalty, force):
    X, y = tame(200, 5)
    force(kind)
    model = Quantile(quantile=0.7, **penalty).fit(X, y)
    assert model._fitted.model.preconditioner == kind
    assert_optimal(model, X, y)


@pytest.mark.parametrize("kind", ["tabulated", "levels"])
@pytest.mark.parametrize("penalty", [{}, {"l1": 0.003}, {"l2": "auto"}], ids=str)
def test_a_table_is_its_one_hot_columns(kind, penalty, force):
    rng = np.random.default_rng(0)
    x, town, shop = rng.normal(size=300), np.arange(300) % 70, rng.integers(0, 6, 300)
    table = pd.DataFrame({"x": x, "town": pd.Categorical(town), "shop": pd.Categorical(shop)})
    y = x + rng.normal(size=70)[town] + shop + rng.normal(size=300)
    force(kind)
    model = Quantile(**penalty).fit(table, y)
    assert_optimal(model, pd.get_dummies(table, prefix_sep="=", dtype=float)[model.coef_names_].to_numpy(), y)


def tall(kind):
    rng = np.random.default_rng(0)
    X, y = tame(20_000, 3)
    if kind == "rare levels":
        level = np.minimum(rng.geometric(0.7, len(y)), 9)
        X, y = np.c_[X, np.eye(10)[level]], y + 5 * rng.normal(size=10)[level]
    if kind == "ties":
        y = np.maximum(y - np.quantile(y, 0.9), 0)
    order = np.argsort(y) if kind == "sorted" else np.arange(len(y))
    return X[order], y[order]


@pytest.mark.parametrize("kind", ["plain", "sorted", "rare levels", "ties"])
def test_a_tall_fit_ends_on_the_rows_near_it(kind):
    X, y = tall(kind)
    passes = []
    model = Quantile(quantile=0.75).fit_blocks(lambda: passes.append(1) or [(X[:7000], y[:7000]), (X[7000:], y[7000:])])
    # Without a `tol` every step is on all the rows.
    whole = Quantile(quantile=0.75, tol=None, max_iter=40).fit(X, y)
    found, least = (objective(X, y, fit.coef_, fit.intercept_, 0.75) for fit in (model, whole))
    assert model.converged_ and found / least - 1 <= model.gap_ + 1e-12
    assert len(passes) <= {"ties": 60, "rare levels": 32}.get(kind, 20)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_a_tall_fit_tries_the_near_rows_again_when_they_have_misled_it(seed):
    rng = np.random.default_rng(seed)
    size = rng.lognormal(0, 0.5, 20_000)
    X = np.c_[size, size ** (1 / 3) + 0.02 * rng.normal(size=20_000), rng.normal(size=20_000)]
    y = np.minimum(size**2 * rng.lognormal(0, 0.3, 20_000), 6 + rng.random(20_000))
    model = Quantile(quantile=0.99, bounds=(0, None)).fit(X, y)
    whole = Quantile(quantile=0.99, bounds=(0, None), tol=None, max_iter=90).fit(X, y)
    found, least = (objective(X, y, fit.coef_, fit.intercept_, 0.99) for fit in (model, whole))
    assert model.converged_ and found == pytest.approx(least, rel=1e-8)
    assert model.n_iter_ <= 15


def test_dask_and_threads_give_the_same_fit():
    X, y = tall("rare levels")
    model = Quantile(l1=1e-3, n_jobs=1).fit(sparse.csr_array(X), y)
    assert_array_equal(parameters(Quantile(l1=1e-3, n_jobs=3).fit(sparse.csr_array(X), y)), parameters(model))
    with dask.config.set(scheduler="synchronous"):
        lazy = Quantile(l1=1e-3).fit(da.from_array(X, (7000, -1)), da.from_array(y, 7000))
    assert lazy.converged_
    assert_allclose(lazy.predict(X), model.predict(X), atol=1e-3)


@pytest.mark.parametrize("start", [0.0, 1e6])
def test_any_start_leads_to_the_optimum(start):
    X, y = tame(200, 4)
    cold = Quantile().fit(X, y)
    warm = Quantile().fit(X, y, coef_init=cold.coef_ + start, intercept_init=cold.intercept_)
    assert warm.loss_curve_[0] == pytest.approx(objective(X, y, cold.coef_ + start, cold.intercept_, 0.5))
    assert_optimal(warm, X, y)


@pytest.mark.parametrize("params", [{}, {"l1": 0.01, "l2": 0.1, "learning_rate_decay": 0.1}], ids=str)
def test_a_numeric_rate_follows_the_subgradient(method, store, params):
    X, y = tame(60, 4)
    y[:5], weights, params = 0, uneven_weights(60), {"learning_rate": 0.05, "max_iter": 4, "batch_size": 7, **params}
    model = Quantile(method, quantile=0.8, shuffle=False, tol=None, **params).fit(store(X), y, weights)
    loss = partial(reference.pinball, quantile=0.8)
    coef, intercept, curve = reference.descend(X, y, method, loss=loss, sample_weight=weights, **params)
    assert_allclose(parameters(model), np.append(coef, intercept), rtol=1e-10, atol=1e-12)
    assert_allclose(model.loss_curve_, curve, rtol=1e-10)


def test_a_numeric_rate_knows_its_gap(method):
    X, y = tame(200, 3)
    model = Quantile(method, learning_rate=0.01 if method == "sgd" else 0.3, tol=0.01).fit(X, y)
    assert model.converged_ and model.gap_ - 2e-3 <= true_gap(model, X, y) <= model.gap_
    with pytest.warns(ConvergenceWarning):
        model.set_params(tol=1e-8).fit(X, y)


@pytest.mark.parametrize("weights", [None, uneven_weights(101)])
def test_the_score_is_d_squared_and_the_model_file_keeps_the_quantile(weights, tmp_path):
    X, y = raw(101, 3)
    Quantile(quantile=0.9).fit(X, y).save(tmp_path / "model.gdrs")
    model, repeats = gdrs.load(tmp_path / "model.gdrs"), 1 if weights is None else weights.astype(int)
    expected = d2_pinball_score(np.repeat(y, repeats), np.repeat(model.predict(X), repeats), alpha=0.9)
    assert model.score(X, y, weights) == pytest.approx(expected, rel=1e-12)
    assert not hasattr(model, "huber_delta_")


def test_a_level_whose_rows_weigh_next_to_nothing_is_fitted_like_any_other():
    y, level = np.random.default_rng(0).normal(size=620), np.arange(620) // 31
    model = Quantile().fit(np.eye(20)[level], y, 0.2**level)
    assert model.converged_ and model.n_iter_ < 50
    assert_allclose(model.predict(np.eye(20)), np.median(y.reshape(20, 31), axis=1), atol=1e-4)
