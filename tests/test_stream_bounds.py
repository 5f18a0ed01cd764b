"""Penalties by column, bounds and an offset in the automatic stream."""

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from streams import Case, cases, pickled, rms, state, theta

import gdrs

LEAST_SQUARES = Case("narrow", "squared_error")


def bounded_least_squares(X, y, lower, upper):
    Z, _, spread = problems.standardise(X, problems.shares(len(y)))
    return optimize.lsq_linear(Z, y - y.mean(), (lower * spread, upper * spread), "bvls", tol=1e-14).x / spread


@pytest.mark.parametrize("size", [1, 7, 300])
@pytest.mark.parametrize("fitted", [0, 100])
@pytest.mark.parametrize("bounds", [(0, np.inf), (-0.01, 0.02), (0.003, 5)], ids=str)
def test_least_squares_within_bounds_is_exact(bounds, fitted, size):
    X, y = problems.raw(300, 12)
    model = gdrs.GDRegressor(prior=None)
    if fitted:
        model.fit(X[:fitted], y[:fitted])
    LEAST_SQUARES.learn(model.set_params(bounds=bounds), X[fitted:], y[fitted:], cuts=range(0, 300, size))
    assert_allclose(model.coef_, bounded_least_squares(X, y, *bounds), rtol=1e-6, atol=1e-12)
    assert np.isin(model.coef_, bounds).any()


@pytest.mark.parametrize("size", [1, 300])
def test_each_column_has_its_own_penalty(size):
    X, y = problems.tame(300, 6)
    l1, l2 = np.array([0, 0, 0.02, 0.005, 5, 0.01]), np.array([0, 3, 0, 0.1, 0, 1])
    model = LEAST_SQUARES.streamed(X, y, cuts=range(0, 300, size), l1=l1, l2=l2, bounds={5: (0.5, None)})
    downhill = X.T @ (y - model.predict(X)) / 300 - l2 * model.coef_
    assert_allclose(downhill[:4], l1[:4] * np.sign(model.coef_[:4]), atol=1e-7)
    assert model.coef_[4:].tolist() == [0, 0.5]


@pytest.mark.parametrize("size", [1, 300])
@pytest.mark.parametrize("params", [{}, {"l2": 0.1}, {"l1": 0.01}, {"half_life": "auto"}, {"loss": "huber"}], ids=str)
def test_an_offset_is_a_shift_of_the_targets(params, size):
    X, y = problems.raw(300, 5)
    offset, cuts = np.random.default_rng(1).normal(size=300), range(0, 300, size)
    held = LEAST_SQUARES.learn(gdrs.GDRegressor(offset=5, **params), np.c_[X, offset], y + offset, cuts=cuts)
    shifted = LEAST_SQUARES.learn(gdrs.GDRegressor(**params), X, y, cuts=cuts)
    assert held.coef_[5] == 1
    assert rms(held.predict(np.c_[X, offset]) - offset - shifted.predict(X)) < (0.05 if "loss" in params else 1e-6)


@cases()
def test_every_stream_keeps_to_its_bounds_and_resumes(case):
    X, y = case.rows(240)
    X = np.c_[X, np.zeros(240)]
    params = {"bounds": (np.r_[np.zeros(X.shape[1] - 1), 0.25], 0.5), "offset": 1}
    unbroken, resumed = case.model(**params), case.model(**params)
    for rows in np.split(np.arange(240), [1, 2, 3, 100, 101, 180]):
        resumed = pickled(case.learn(resumed, X[rows], y[rows]))
        assert state(case.learn(unbroken, X[rows], y[rows])) == state(resumed)
        coef = theta(unbroken)[:, :-1]
        assert (coef[:, 1] == 1).all() and (coef[:, -1] == 0.25).all()
        assert np.delete(coef, 1, axis=1).min() >= 0 and np.delete(coef, 1, axis=1).max() <= 0.5


@cases()
def test_bounds_that_come_mid_stream_and_assigned_coefficients_take_effect_at_once(case):
    X, y = case.rows(200)
    model = case.learn(case.streamed(X, y).set_params(bounds=(-0.01, 0.01)), X[:1], y[:1])
    assert np.abs(model.coef_).max() == 0.01
    model.coef_ = model.coef_ + 3
    assert np.abs(case.learn(model, X[:1], y[:1]).coef_).max() <= 0.01


@pytest.mark.parametrize("fitted", [0, 2000])
def test_a_wide_stream_gains_by_bounds_that_are_true(fitted):
    X, _ = problems.scattered(5000, 700)
    rng = np.random.default_rng(1)
    offset = 5 * rng.normal(size=5000) * (rng.random(5000) < 0.01)
    X, clean = sparse.hstack([X, offset[:, None]], "csr"), X @ np.maximum(rng.normal(size=700), 0) + offset
    y = clean + rng.normal(size=5000)

    def error(**params):
        model = gdrs.GDRegressor().fit(X[:fitted], y[:fitted]) if fitted else gdrs.GDRegressor()
        return rms(model.set_params(**params).partial_fit(X[fitted:], y[fitted:]).predict(X) - clean)

    assert error(bounds=(0, None), offset=700) < 0.95 * error()
    assert error(offset=700) < 1.01 * error()


def test_a_new_level_is_held_back_like_the_others_of_its_category():
    model = gdrs.GDRegressor(l1={"town": 100}, bounds={"size": (None, 1)})
    for row in range(60):
        model.learn_one({"size": row % 7, "town": f"town {row // 5}"}, 2 * (row % 7) + row // 5)
    assert model.coef_.tolist() == [1] + [0] * 12


@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("columns", [8, 600])
def test_after_cv_a_column_that_was_empty_is_penalised_whatever_its_unit(penalty, columns):
    X, y = problems.scattered(1500, columns)
    late = np.random.default_rng(1).normal(size=1500) * (np.arange(1500) >= 1000) * (np.arange(1500) % 3 == 0)
    fitted = gdrs.GDRegressor(**{penalty: "cv"}, cv=2).fit(sparse.hstack([X, late[:, None]], "csr")[:1000], y[:1000])
    found = []
    for unit in (1e-6, 1e6):
        rows, model = sparse.hstack([X, unit * late[:, None]], "csr"), pickled(fitted)
        model = pickled(model.partial_fit(rows[1000:1200], (y + late)[1000:1200]))
        found.append(model.partial_fit(rows[1200:], (y + late)[1200:]).coef_[-1] * unit)
    assert found[0] == pytest.approx(found[1], rel=0.01)
    assert 0.3 < found[0] < 1.2
    scale = 1e6 * np.sqrt(np.mean(late[late != 0] ** 2))
    strength = fitted.path_.strength[fitted.path_.cv_loss.argmin()]
    assert getattr(model, f"{penalty}_")[-1] == pytest.approx(strength * scale ** int(penalty[1]), rel=0.02)
