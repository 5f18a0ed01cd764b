"""A coefficient that is held under learning_rate="auto", for every loss and preconditioner."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from problems import POWERS, amounts, parameters, raw

from gdrs import GDClassifier, GDRegressor


def problem(loss, rows=400, columns=4):
    """The offset is the last column."""
    X, signal = raw(rows, columns)
    offset = np.random.default_rng(1).normal(size=rows)
    margins = offset + (signal - signal.mean()) / signal.std()
    y = amounts(loss, margins) if loss in POWERS else margins + np.random.default_rng(2).normal(size=rows)
    return np.column_stack([X, offset]), y


@pytest.mark.parametrize("kind", ["exact", "single", "by entry", "sketch", "diagonal", "row space"])
@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_a_residual_loss_fits_the_targets_less_the_offset(loss, kind, method, force):
    X, y = problem(loss, *{"sketch": (4200, 3), "row space": (20, 50)}.get(kind, (400, 4)))
    options = {"loss": loss, "huber_delta": 1.0, "l2": 1e-3, "tol": 1e-12}
    plain = GDRegressor(method, **options).fit(X[:, :-1], y - X[:, -1])
    force(kind)
    model = GDRegressor(method, offset=X.shape[1] - 1, **options).fit(X, y)
    assert model.converged_
    assert model.coef_[-1] == 1
    assert_allclose(model.predict(X), plain.predict(X[:, :-1]) + X[:, -1], atol=1e-4)


def test_least_squares_with_an_offset_is_still_one_newton_step():
    X, y = problem("squared_error", 20_000)
    assert GDRegressor(offset=4).fit(X, y).n_iter_ == 1


@pytest.mark.parametrize("kind", ["own", "collinear", "constant", "zero", "far"])
@pytest.mark.parametrize("loss", [*POWERS, "logistic"])
def test_a_link_gives_the_means_of_statsmodels(loss, kind, method, store):
    X, y = problem(loss)
    Z = (X[:, :4] - X[:, :4].mean(axis=0)) / X[:, :4].std(axis=0)
    offset = {"own": X[:, 4], "far": X[:, 4]}.get(kind)
    X[:, 4] = {"collinear": 3 * Z[:, 0] - Z[:, 1], "constant": 7, "zero": 0, "far": X[:, 4] + 1e4}.get(kind, X[:, 4])
    offset = None if offset is None else offset - offset.mean()
    if loss == "logistic":
        y, family = y > 0, sm.families.Binomial()
        model = GDClassifier(method, offset=4, l2=0, tol=1e-12).fit(store(X), y)
        found = model.predict_proba(X)[:, 1]
    else:
        family = sm.families.Tweedie(var_power=POWERS[loss])
        model = GDRegressor(method, loss=loss, offset=4, tol=1e-12).fit(store(X), y)
        found = model.predict(X)
    assert model.converged_
    assert np.ravel(model.coef_)[4] == 1
    with np.errstate(divide="ignore", invalid="ignore"):
        assert_allclose(found, sm.GLM(y, sm.add_constant(Z), family, offset=offset).fit(tol=1e-13).mu, rtol=1e-4)


@pytest.mark.parametrize("loss", POWERS)
def test_an_offset_whose_exponential_overflows_is_undone_by_the_other_columns(loss):
    X, y = problem(loss)
    expected = GDRegressor(loss=loss, offset=4).fit(X, y).predict(X)
    X = np.column_stack([X[:, :4], X[:, 4] + 2000, np.ones(400)])
    model = GDRegressor(loss=loss, offset=4, fit_intercept=False).fit(X, y)
    assert model.converged_
    assert_allclose(model.predict(X), expected, rtol=1e-3)


def test_a_start_cannot_move_the_offset():
    X, y = problem("poisson")
    model = GDRegressor(loss="poisson", offset=4, tol=1e-13)
    assert_allclose(parameters(model.fit(X, y, coef_init=np.zeros(5))), parameters(model.fit(X, y)), rtol=1e-5)


@pytest.mark.parametrize("count", [5, 600])
def test_exposure_in_a_table_gives_each_level_its_rate(count, method):
    rng, level = np.random.default_rng(0), np.arange(6000) % count
    exposure = rng.uniform(1, 20, 6000)
    y = rng.poisson(exposure * (1 + level % 3))
    table = pd.DataFrame({"level": pd.Categorical(level), "log_exposure": np.log(exposure)})
    model = GDRegressor(method, loss="poisson", offset="log_exposure", tol=1e-12).fit(table, y)
    rates = np.bincount(level, y) / np.bincount(level, exposure)
    assert_allclose(model.predict(table), exposure * rates[level], rtol=1e-4)


@pytest.mark.parametrize("count", [5, 600])
def test_a_level_that_is_held_at_zero_is_the_reference_for_the_others(count):
    level, y = np.arange(6000) % count, np.random.default_rng(0).normal(size=6000)
    upper = np.where(np.arange(count) == 2, 0, np.inf)
    model = GDRegressor(bounds=(-upper, upper)).fit(pd.DataFrame({"level": pd.Categorical(level)}), y)
    means = np.bincount(level, y) / np.bincount(level)
    assert_allclose(parameters(model), [*(means - means[2]), means[2]], atol=1e-7)
