"""Poisson, Gamma and Tweedie, beside statsmodels, scikit-learn and the reference loops."""

import command
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import reference
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import POWERS, amounts, assert_optimal, loss_of, parameters, raw, tame, uneven_weights
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import d2_tweedie_score

import gdrs
from gdrs import GDRegressor

run, small_chunks = command.run, command.small_chunks


@pytest.fixture(params=POWERS)
def family(request):
    return request.param


def problem(family, rows=500, columns=4, make=raw):
    X, signal = make(rows, columns)
    return X, amounts(family, 1 + (signal - signal.mean()) / signal.std())


def statsmodels_means(family, X, y, **options):
    A = sm.add_constant((X - X.mean(axis=0)) / X.std(axis=0))
    with np.errstate(divide="ignore", invalid="ignore"):
        return sm.GLM(y, A, sm.families.Tweedie(var_power=POWERS[family]), **options).fit(tol=1e-13).mu


def test_raw_weighted_columns_give_the_means_of_statsmodels(family, method, store):
    (X, y), weights = problem(family), uneven_weights(500)
    model = GDRegressor(method, loss=family, tol=1e-13).fit(store(X), y, weights)
    assert model.converged_
    assert_allclose(model.predict(store(X)), statsmodels_means(family, X, y, freq_weights=weights), rtol=1e-5)


@pytest.mark.parametrize("power", [1, 1.001, 1.3, 1.999, 2])
def test_a_ridge_and_the_score_are_those_of_scikit_learn(power):
    (X, y), weights = problem("gamma" if power == 2 else "tweedie", make=tame), uneven_weights(500)
    model = GDRegressor(loss="tweedie", tweedie_power=power, l2=0.1, tol=1e-13).fit(X, y, weights)
    theirs = TweedieRegressor(power=power, alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, y, weights)
    assert_allclose(parameters(model), parameters(theirs), atol=1e-6)
    expected = d2_tweedie_score(y, model.predict(X), sample_weight=weights, power=power)
    assert model.score(X, y, weights) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("options", [{"l1": 0.05}, {"l2": "auto"}, {"fit_intercept": False}], ids=str)
def test_other_objectives_reach_their_optimum(family, options):
    X, y = problem(family, make=tame)
    assert_optimal(GDRegressor(loss=family, **options).fit(X, y), X, y)


def test_a_numeric_rate_follows_the_reference(family, method, store):
    (X, y), weights = problem(family, 200, make=tame), uneven_weights(200)
    options = {"learning_rate": 0.004, "max_iter": 3, "batch_size": 16, "l1": 0.01, "l2": 0.1}
    model = GDRegressor(method, loss=family, tol=None, shuffle=False, **options).fit(store(X), y, weights)
    *expected, curve = reference.descend(X, y, method, loss=loss_of(model), sample_weight=weights, **options)
    assert_allclose(parameters(model), np.append(*expected), atol=1e-11)
    assert_allclose(model.loss_curve_, curve, rtol=1e-11)


def test_blocks_dask_and_a_saved_model_agree_with_memory(family, tmp_path):
    X, y = problem(family)
    X[:, 0] = np.random.default_rng(0).normal(size=500)
    new = lambda: GDRegressor(loss=family, tweedie_power=1.2, offset=0)  # noqa: E731
    new().fit(X, y).save(tmp_path / "model.gdrs")
    expected = gdrs.load(tmp_path / "model.gdrs").predict(X)
    assert_allclose(new().fit_blocks(lambda: [(X[:99], y[:99]), (X[99:], y[99:])]).predict(X), expected, rtol=1e-8)
    lazy = da.from_array(X, (200, 4))
    assert_allclose(new().fit(lazy, da.from_array(y, 200)).predict(lazy).compute(), expected, rtol=1e-8)


def levels(family, count, rows=6000, spread=1.0):
    rng = np.random.default_rng(0)
    level, size = np.arange(rows) % count, rng.normal(size=rows)
    y = amounts(family, 1 + spread * rng.normal(size=count)[level] + 0.3 * size)
    return pd.DataFrame({"size": size, "level": pd.Categorical(level)}), y


def test_a_table_and_its_records_give_the_means_of_one_hot_columns(family):
    table, y = levels(family, 12)
    model = GDRegressor(loss=family, tol=1e-13).fit(table, y)
    expected = statsmodels_means(family, pd.get_dummies(table, drop_first=True).to_numpy(float), y)
    assert_allclose(model.predict(table), expected, rtol=1e-5)
    assert model.predict_one(table.to_dict("records")[5]) == pytest.approx(expected[5], rel=1e-5)


def test_the_command_fits_and_scores_as_python_does(family, run, small_chunks):
    table, y = levels(family, 4, rows=60)
    table["level"] = table.level.map("level {}".format)
    run.fit(table.assign(y=y).to_csv(index=False), "--loss", family)
    expected = GDRegressor(loss=family).fit(table, y).score(table, y)
    assert f"D2 {expected:.6f}" in run("predict", "m", "data.csv").err
    assert "D2 undefined" in run("predict", "m", command.saved(table.assign(y=-y).to_csv(index=False))).err


@pytest.mark.parametrize(("family", "target"), [("poisson", -1), ("tweedie", -1e-9), ("gamma", 0), ("gamma", -2)])
@pytest.mark.parametrize("rate", ["auto", 0.01])
def test_a_target_outside_the_domain_is_named(family, target, rate):
    X, y = problem(family, make=tame)
    model, bad = GDRegressor(loss=family, learning_rate=rate, tol=None, max_iter=2), y.copy()
    bad[[300, 400]] = target
    model.fit(X, bad, sample_weight=bad == y)
    before = parameters(model)
    in_blocks = lambda X, y: model.fit_blocks(lambda: [(X[:250], y[:250]), (X[250:], y[250:])])  # noqa: E731
    on_dask = lambda X, y: model.fit(da.from_array(X, (250, 4)), da.from_array(y, 250))  # noqa: E731
    for call in [model.fit, model.partial_fit, model.score, in_blocks, on_dask]:
        with pytest.raises(ValueError, match=r"y contains .* at row 300 .* needs targets"):
            call(X, bad)
    assert_allclose(parameters(model), before, rtol=0)


@pytest.mark.parametrize("family", ["poisson", "tweedie"])
def test_targets_that_are_all_zero_are_refused(family):
    with pytest.raises(ValueError, match="every y is 0"):
        GDRegressor(loss=family).fit([[0], [1], [2]], [0, 0, 5], sample_weight=[1, 1, 0])


@pytest.mark.parametrize("unit", [1e-120, 1e-9, 1e12, 1e120])
def test_the_unit_of_the_targets_only_moves_the_intercept(family, unit):
    X, y = problem(family)
    model = GDRegressor(loss=family).fit(X, y * unit)
    assert_allclose(model.predict(X) / unit, GDRegressor(loss=family).fit(X, y).predict(X), rtol=1e-8)


@pytest.mark.parametrize("slope", [0, 1, 8])
def test_an_exact_fit_converges(family, slope, method):
    X, _ = tame(200, 2)
    model = GDRegressor(method, loss=family).fit(X, np.exp(3 + slope * X[:, 0]))
    assert model.converged_
    assert_allclose(parameters(model), [slope, 0, 3], atol=1e-7)


@pytest.mark.parametrize("start", [-1e6, -800, 300, 1e6])
def test_a_start_whose_means_overflow_does_no_harm(family, start):
    X, y = problem(family, make=tame)
    assert_optimal(GDRegressor(loss=family).fit(X, y, coef_init=np.full(4, start), intercept_init=start), X, y)


def test_a_mean_that_is_too_large_is_an_error(family):
    model = GDRegressor(loss=family).fit(pd.DataFrame({"x": [0, 1, 2]}), [1, 3, 9])
    with pytest.raises(ValueError, match="row 1 of X is too large"):
        model.predict(pd.DataFrame({"x": [1, 1e3]}))
    with pytest.raises(ValueError, match="too large"):
        model.predict_one({"x": 1e3})


@pytest.mark.parametrize("cell", [1e3, 1e9, 9.97e36])
@pytest.mark.parametrize("family", ["poisson", "tweedie"])
def test_a_huge_cell_that_explains_a_zero_hides_no_column(family, cell, method):
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = amounts(family, X @ [-0.7, 0.3, 0.2])
    X[0, 0], y[0] = cell, 0
    model = GDRegressor(method, loss=family).fit(X, y)
    assert model.converged_
    assert_allclose(parameters(model), parameters(GDRegressor(loss=family).fit(X[1:], y[1:])), atol=1e-3)


@pytest.mark.parametrize("cell", [1e9, -1e9, 9.97e36])
def test_a_huge_cell_beside_a_positive_target_rightly_holds_its_coefficient(family, cell):
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = amounts(family, X @ [-0.7, 0.3, 0.2])
    X[0, 0], y[0] = cell, 2
    model, without = GDRegressor(loss=family).fit(X, y), GDRegressor(loss=family).fit(X[1:, 1:], y[1:])
    assert model.converged_
    assert_allclose(parameters(model), [0, *parameters(without)], atol=1e-3)


@pytest.mark.parametrize("count", [10, 600])
@pytest.mark.parametrize("family", ["poisson", "tweedie"])
def test_levels_of_only_zeros_neither_hang_the_fit_nor_spoil_the_others(family, count, method):
    table, y = levels(family, count)
    y[table.level.isin([3, 7])] = 0
    others = pd.Series(y).groupby(table.level).transform("sum").to_numpy() > 0
    model = GDRegressor(method, loss=family).fit(table, y)
    assert model.converged_
    assert model.n_iter_ < (12 if method == "batch" else 60)
    expected = GDRegressor(loss=family).fit(table[others], y[others]).predict(table[others])
    assert_allclose(model.predict(table[others]), expected, rtol=2e-3)
    assert model.predict(table[~others]).max() < 1e-4


@pytest.mark.parametrize("seed", [17, 43, 46, 47, 51])
def test_zeros_that_have_lost_their_curvature_are_not_thrown_back(seed, method):
    rng = np.random.default_rng(seed)
    X = np.c_[rng.lognormal(size=(60, 8)), np.eye(11)[rng.zipf(1.7, 60).clip(0, 10)]]
    y = np.r_[1, 1, 2, 7, 1e7, np.zeros(55)]
    model = GDRegressor(method, loss="poisson").fit(X, y)
    assert model.converged_
    assert np.diff(model.loss_curve_).max() < 1e-3
    assert_allclose(model.predict(X), y, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("count", [30, 600])
def test_levels_whose_means_are_far_apart_take_few_epochs(family, count):
    table, y = levels(family, count, spread=4)
    model = GDRegressor(loss=family).fit(table[["level"]], y)
    means = pd.Series(y).groupby(table.level).transform("mean")
    assert model.converged_
    assert model.n_iter_ < 25
    assert model.score(table, y) == pytest.approx(d2_tweedie_score(y, means + 1e-300, power=POWERS[family]), abs=1e-8)
