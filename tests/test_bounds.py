"""Bounds under learning_rate="auto": optimal, and met exactly."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import LOSSES, POWERS, assert_optimal, estimator, raw, scattered, tame, targets, uneven_weights
from scipy import optimize

from gdrs import GDRegressor


def problem(loss, rows, columns):
    X, y = raw(rows, columns)
    return X, np.exp(y / y.std()) if loss in POWERS else targets(loss, y)


def mixed_bounds(X):
    """One-sided, narrow, away from zero on each side, held and absent, in the units of the six columns."""
    lower, upper = np.array([[0, -0.05, 0.3, -np.inf, 0.1, -np.inf], [np.inf, 0.05, 0.7, -0.2, 0.1, np.inf]])
    return lower / X.std(axis=0), upper / X.std(axis=0)


def assert_within(model):
    """A coefficient is on a bound, or clear of it."""
    for end, sign in zip(model.bounds, (1, -1), strict=True):
        room = sign * (model.coef_ - end)
        assert np.all((room == 0) | (room > 1e-9 * np.abs(model.coef_)))


def least_by_bvls(X, y, lower, upper):
    Z, spread = X - X.mean(axis=0), X.std(axis=0)
    found = optimize.lsq_linear(Z / spread, y - y.mean(), (lower * spread, upper * spread), method="bvls", tol=1e-14)
    return 2 * found.cost / len(y)


def mse(model, X, y):
    return np.mean((model.predict(X) - y) ** 2)


@pytest.mark.parametrize("loss", [*LOSSES, *POWERS])
@pytest.mark.parametrize("l1", [0, 0.02])
def test_every_loss_and_method_reaches_the_optimum(loss, method, l1):
    (X, y), weights = problem(loss, 300, 6), uneven_weights(300)
    model = estimator(loss, method, l1=l1, bounds=mixed_bounds(X), random_state=0).fit(X, y, weights)
    assert_optimal(model, X, y, weights)
    assert_within(model)


@pytest.mark.parametrize("shape", [(400, 30), (30, 20), (25, 24), (4, 2)], ids=str)
def test_non_negative_least_squares(store, shape):
    X, y = raw(*shape)
    model = GDRegressor(bounds=(0, None), fit_intercept=False).fit(store(X), y)
    theirs = optimize.nnls(X / X.std(axis=0), y)[0] / X.std(axis=0)
    assert_allclose(model.coef_, theirs, rtol=1e-6)


@pytest.mark.parametrize("columns", [100, 700])
@pytest.mark.parametrize("limit", [1e-3, np.inf])
def test_more_columns_than_rows(store, columns, limit):
    X, y = tame(30, columns)
    model = GDRegressor(bounds=(0, limit)).fit(store(X), y)
    assert model.converged_
    assert np.abs(model.coef_).max() < 100
    assert_within(model)
    assert mse(model, X, y) == pytest.approx(least_by_bvls(X, y, 0, limit), rel=1e-8, abs=1e-15)


def test_a_wild_cell():
    X, y = raw(200, 8)
    X[5, 2] = 1e9
    assert mse(GDRegressor(bounds=(0, None)).fit(X, y), X, y) == pytest.approx(least_by_bvls(X, y, 0, np.inf), rel=1e-8)


@pytest.mark.parametrize("width", [8, 2000])
@pytest.mark.parametrize(("bounds", "nearest"), [((0.25, 2), 0.25), ((-3, -0.5), -0.5), ((-1, 1), 0)])
def test_constant_and_empty_columns_are_as_near_zero_as_they_may_be(store, width, bounds, nearest):
    X, y = tame(100, 4)
    wider = np.c_[X, np.full(100, 7.0), np.zeros((100, width - 5))]
    model, plain = (GDRegressor(bounds=bounds, l1=0.01).fit(store(columns), y) for columns in (wider, X))
    assert_array_equal(model.coef_[4:], nearest)
    assert_allclose(model.predict(wider), plain.predict(X), atol=1e-7)


def test_a_start_outside_the_bounds_is_brought_within_them(loss, method):
    X, y = problem(loss, 200, 6)
    start = np.full((3, 6) if loss == "softmax" else 6, -5.0) / X.std(axis=0)
    model = estimator(loss, method, bounds=mixed_bounds(X), random_state=0).fit(X, y, coef_init=start)
    assert_optimal(model, X, y)
    assert_within(model)


def test_bounds_that_do_not_bind_leave_collinear_columns_their_usual_share():
    X, y = raw(300, 4)
    X = np.c_[X, np.eye(3)[np.arange(300) % 3]]
    lower = np.r_[np.full(4, -1e9), np.full(3, -np.inf)]
    assert_allclose(GDRegressor(bounds=(lower, None)).fit(X, y).coef_, GDRegressor().fit(X, y).coef_, rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{"bounds": (np.r_[-np.inf, 0, 0], None)}, {"l1": np.r_[0, 0, 1e9]}], ids=["bounds", "l1"]
)
def test_the_difference_of_two_timestamps_is_still_found(options):
    rng = np.random.default_rng(0)
    start, seconds, other = 1.7e9 + 3e8 * rng.random(500), rng.random(500), rng.normal(size=500)
    X, y = np.c_[start, start + seconds, other], 3 * seconds - other + 0.1 * rng.normal(size=500)
    model = GDRegressor(**options).fit(X, y)
    assert model.converged_
    assert_allclose(model.coef_, np.r_[GDRegressor().fit(X[:, :2], y).coef_, 0], rtol=1e-4)


def test_sparse_rows_with_more_free_coefficients_than_a_model_takes():
    X, y = scattered(8000, 6000)
    model = GDRegressor(bounds=(-1, None), l2=1e-3, tol=1e-12).fit(X, y)
    slopes, is_free = X.T @ (model.predict(X) - y) / 8000 + 1e-3 * model.coef_, model.coef_ > -1
    assert 4096 < is_free.sum() < 6000
    assert np.abs(slopes[is_free]).max() < 1e-6
    assert slopes[~is_free].min() > -1e-6


@pytest.mark.parametrize("levels", [20, 700])
@pytest.mark.parametrize("bounds", [{"x": (None, 0.5)}, (0, None)], ids=["number", "all"])
def test_a_table_gives_the_fit_of_its_one_hot_columns(method, levels, bounds):
    rng = np.random.default_rng(0)
    shop = rng.permutation(3000) % levels
    table = pd.DataFrame({"x": rng.normal(size=3000), "z": rng.normal(size=3000), "shop": pd.Categorical(shop)})
    y = (table.x - table.z).to_numpy() + rng.normal(size=levels)[shop] + rng.normal(size=3000)
    model = GDRegressor(method, bounds=bounds, random_state=0).fit(table, y)
    # The levels can all be raised at the intercept's expense, so only the numbers' bounds bind.
    within = table.assign(y=y).groupby("shop", observed=True).transform(lambda column: column - column.mean())
    limits = (-np.inf, np.r_[0.5, np.inf]) if isinstance(bounds, dict) else (0, np.inf)
    assert model.converged_
    assert mse(model, table, y) == pytest.approx(
        least_by_bvls(within[["x", "z"]].to_numpy(), within.y, *limits), rel=1e-7
    )
    assert model.coef_[0] == 0.5 if isinstance(bounds, dict) else model.coef_.min() == 0


def test_blocks_and_dask_give_the_fit_in_memory(loss):
    X, y = problem(loss, 300, 6)
    in_memory, in_blocks, on_dask = (estimator(loss, l1=0.01, bounds=mixed_bounds(X), tol=1e-12) for _ in range(3))
    in_memory.fit(X, y)
    in_blocks.fit_blocks(lambda: zip(np.array_split(X, 4), np.array_split(y, 4), strict=True))
    with dask.config.set(scheduler="synchronous"):
        on_dask.fit(da.from_array(X, (150, 6)), da.from_array(y, 150))
    for model in (in_blocks, on_dask):
        assert_allclose(model.coef_, in_memory.coef_, rtol=1e-4)
        assert_within(model)
