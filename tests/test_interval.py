"""Prediction intervals: after a fit, from a file and in a stream."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from problems import raw, scattered, tame
from scipy import sparse
from tables import houses, one_hot
from test_model_file_v1 import FIXTURES, OLD, rows
from test_model_file_v2 import NARROW, RECORDS, Y

import gdrs
from gdrs import GDRegressor


def expected(X, y, new, level=0.95, fit_intercept=True):
    A, new = (np.c_[np.ones((len(each), int(fit_intercept))), each] for each in (X, new))
    return sm.OLS(y, A).fit(method="qr").get_prediction(new).conf_int(obs=True, alpha=1 - level)


def widths(model, X):
    return np.diff(model.predict_interval(X))[:, 0]


def coverage(model, X, y):
    lower, upper = model.predict_interval(X, 0.9).T
    return np.mean((lower < y) & (y < upper))


def streamed(X, y, step=7, **params):
    model = GDRegressor(**params)
    for start in range(0, len(y), step):
        model.partial_fit(X[start : start + step], y[start : start + step])
    return model


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_fit_a_stream_and_their_files_give_the_textbook_limits(store, fit_intercept, tmp_path):
    X, y = raw(60, 5)
    params = {"prior": None, "fit_intercept": fit_intercept}
    for model in (
        GDRegressor(**params).fit(store(X[:40]), y[:40]),
        GDRegressor(**params).fit(X[:20], y[:20]).partial_fit(store(X[20:40]), y[20:40]),
        streamed(store(X[:40]), y[:40], 3, **params),
    ):
        ours = model.predict_interval(store(X[40:]), 0.8)
        assert_allclose(ours, expected(X[:40], y[:40], X[40:], 0.8, fit_intercept), rtol=1e-6)
        model.save(tmp_path / "m")
        assert_array_equal(gdrs.load(tmp_path / "m").predict_interval(store(X[40:]), 0.8), ours)


@pytest.mark.parametrize("method", ["batch", "sgd", "minibatch"])
@pytest.mark.parametrize("shape", [(20_000, 3), (1500, 250)])
def test_every_way_to_fit_keeps_enough(method, shape):
    X, y = tame(*shape)
    assert_allclose(GDRegressor(method).fit(X, y).predict_interval(X[:9] * 3), expected(X, y, X[:9] * 3), atol=2e-3)


def test_weights_are_repeats_and_an_offset_is_known():
    (X, y), weights = tame(30, 3), np.arange(30) % 3
    repeated = np.repeat(np.arange(30), weights)
    ours = GDRegressor(offset=2).fit(X, y, weights).predict_interval(X) - X[:, 2:]
    assert_allclose(ours, expected(X[repeated, :2], (y - X[:, 2])[repeated], X[:, :2]), rtol=1e-6)


def test_a_table_has_the_limits_of_its_columns():
    X, y = houses()
    hot = one_hot(X).drop(columns=["town=Oslo", "agent=agent 0"]).to_numpy()
    limits = expected(hot / hot.max(axis=0), y, hot[:20] / hot.max(axis=0))
    model = GDRegressor(missing="learn").fit(X, y)
    for new in (
        X[:20],
        X[:20][X.columns[::-1]],
        X[:20].to_dict("records"),
        one_hot(X)[model.coef_names_][:20].to_numpy(),
    ):
        assert_allclose(model.predict_interval(new), limits, rtol=1e-6)
    lazy = model.predict_interval(dd.from_pandas(X[:20], 2), 0.5).compute()
    assert_allclose(lazy[["lower", "upper"]], model.predict_interval(X[:20], 0.5))
    assert model.predict_interval(X[:0]).shape == (0, 2)


def test_a_dask_array_gives_a_lazy_one():
    X, y = raw(50, 3)
    model = GDRegressor().fit(X, y)
    assert_allclose(model.predict_interval(da.from_array(X, 20), 0.5).compute(), model.predict_interval(X, 0.5))


@pytest.mark.parametrize("params", [{}, {"l2": 0.3}, {"l1": 0.05}, {"half_life": 300}, {"half_life": "auto"}])
def test_limits_hold_their_share_under_a_prior_a_penalty_or_forgetting(params):
    X, y = tame(6000, 10)
    for model in streamed(X[:1000], y[:1000], 50, **params), GDRegressor(**params).fit(X[:1000], y[:1000]):
        assert 0.88 < coverage(model, X[1000:], y[1000:]) < (0.995 if {"l1", "l2"} & set(params) else 0.93)


@pytest.mark.parametrize("learn", [GDRegressor().fit, streamed])
def test_next_month_from_calendar_columns_is_wild(learn):
    when = pd.date_range("2024-01-01", "2024-02-03", freq="h")
    X = pd.DataFrame({"when": when, "day": when.day, "hour": when.hour})
    model = learn(X[:744], np.sin(np.arange(744)))
    assert (widths(model, X[:744]) < 3).all() and np.isinf(widths(model, X[744:])).all()


@pytest.mark.parametrize("learn", [GDRegressor().fit, streamed])
def test_a_column_that_never_moved_says_nothing_of_a_move(learn, store):
    X, y = tame(100, 2)
    X = np.c_[X, np.zeros((100, 20)), np.full(100, 0.1), np.full(100, 1.7e9)]
    limits = learn(X[:, :2], y).predict_interval(X[:, :2])
    model, new = learn(store(X), y), X[:5].copy()
    new[1, 5], new[2, 22], new[3, 23], new[4, 2:4] = 1e-9, 0.2, 1.7e9 + 1, [1, -1]
    assert np.isinf(widths(model, store(new))).tolist() == [False, True, True, True, True]
    assert_allclose(model.predict_interval(store(X)), limits, atol=1e-6)


def test_hashed_columns_cost_only_those_in_use():
    X, y = scattered(400, 30)
    wide = sparse.csr_array((X.data, X.indices * 30_000, X.indptr), shape=(400, 1 << 20))
    assert_allclose(GDRegressor().fit(wide, y).predict_interval(wide), expected(X.toarray(), y, X.toarray()), rtol=1e-6)


@pytest.mark.parametrize("learn", [GDRegressor().fit, lambda X, y: streamed(X, y, 100)])
def test_an_unseen_level_is_one_more_draw_from_the_levels(learn):
    rng = np.random.default_rng(0)
    shop, x = np.r_[rng.integers(0, 150, 2000), 150 + np.arange(2000)], rng.normal(size=4000)
    X, y = (
        pd.DataFrame({"shop": pd.Categorical(shop), "x": x}),
        5 * rng.normal(size=2150)[shop] + x + rng.normal(size=4000),
    )
    model = learn(X[:2000], y[:2000])
    assert coverage(model, X[2000:], y[2000:]) == pytest.approx(0.9, abs=0.04)
    assert widths(model, X[:2000]).max() < 6


def test_one_level_says_nothing_of_another():
    X = pd.DataFrame({"shop": "a", "x": np.arange(9.0)})
    model = GDRegressor().fit(X, np.sin(X.x))
    assert np.isinf(widths(model, X[:2].assign(shop=["a", "b"]))).tolist() == [False, True]


def test_a_gap_that_training_never_had_could_be_any_value():
    X, y = tame(3000, 2)
    X = pd.DataFrame(X, columns=["a", "b"])
    model = GDRegressor(missing="learn").fit(X, y + 5 * X.a)
    assert coverage(model, X.assign(a=np.nan), y + 5 * X.a) > 0.85


def test_old_files_give_limits_where_they_kept_enough():
    def load(name):
        return gdrs.load(FIXTURES / f"{name}.gdrs")

    assert_allclose(load("v2-fit").predict_interval(NARROW), expected(NARROW[:OLD], Y[:OLD], NARROW), rtol=1e-6)
    X, y, _ = rows("newton-squared_error")
    for name, rows_of, target in [
        ("v1-newton-squared_error", X, y),
        ("v2-ridge", NARROW, Y),
        ("v2-drift", NARROW, Y),
        ("v2-table", RECORDS, Y),
    ]:
        assert coverage(load(name), rows_of[:OLD], target[:OLD]) > 0.88
        assert np.median(widths(load(name), rows_of[:OLD])) < 1.2 * 4 * np.std(
            load(name).predict(rows_of[:OLD]) - target[:OLD]
        )
    with pytest.raises(ValueError, match="up to 512 columns"):
        load("v1-adaptive-squared_error").predict_interval(rows("adaptive-squared_error")[0])
    with pytest.raises(ValueError, match="numeric learning_rate"):
        load("v2-textbook").predict_interval(NARROW)


def test_a_version_1_fit_of_one_epoch_has_not_kept_its_residuals():
    model = gdrs.load(FIXTURES / "v1-command.gdrs")
    values, arrays = model._fitted.export()
    arrays["loss_curve"] = arrays["loss_curve"][:1]
    arrays["squares"][-1:] = 2 * arrays["loss_curve"] * arrays["mass"]  # as the migration has it
    model._fitted = model._fitted.restore(values, arrays)
    with pytest.raises(ValueError, match="version 1"):
        model.predict_interval(np.zeros((1, 5)))


def test_what_has_not_kept_enough_is_refused():
    (X, y), (wide, wide_y) = tame(50, 3), scattered(3000, 600)
    for model, rows_of, reason in [
        (GDRegressor(loss="huber").fit(X, y), X, "huber loss"),
        (GDRegressor(loss="poisson").fit(X, y**2), X, "poisson loss"),
        (GDRegressor().fit(X, np.c_[y, y]), X, "one target"),
        (GDRegressor().fit(X[:3], y[:3]), X, "more rows than coefficients"),
        (GDRegressor().fit(X, y, 0.02), X, "count as 1.0"),
        (GDRegressor().fit(wide, wide_y), wide, "up to 512 columns"),
        (GDRegressor().partial_fit(wide, wide_y), wide, "up to 512 columns"),
        (GDRegressor().fit(X, y), X[:, :2], "2 features"),
        (GDRegressor().fit(X, y), X * [1, np.nan, 1], "row 0, column 1"),
        (GDRegressor(), X, "not fitted"),
    ]:
        with pytest.raises(ValueError, match=reason):
            model.predict_interval(rows_of)
    with pytest.raises(ValueError, match="between 0 and 1"):
        GDRegressor().fit(X, y).predict_interval(X, 95)


def test_a_new_town_in_a_known_country_has_no_limits():
    towns = np.arange(120) % 12
    X = pd.DataFrame({"town": [f"t{town}" for town in towns], "country": [f"c{town % 3}" for town in towns]})
    model = GDRegressor().fit(X, towns + np.random.default_rng(0).normal(size=120))
    known, new = model.predict_interval(X[:2].assign(town=["t0", "new"]))
    assert np.isfinite(known).all() and new.tolist() == [-np.inf, np.inf]
