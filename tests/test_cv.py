"""`l1="cv"` and `l2="cv"`: the held-out losses are those of real refits, by every way of fitting the folds."""

import numpy as np
import pandas as pd
import pytest
from problems import labels, raw, scattered, tame
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold, ShuffleSplit, TimeSeriesSplit

from gdrs import ConvergenceWarning, GDClassifier, GDRegressor

LOSSES = ["squared_error", "huber", "poisson", "gamma", "tweedie", "quantile", "logistic", "softmax"]


def problem(loss, rows=240, columns=8):
    """An estimator's class and parameters, and noisy rows on which half the columns matter."""
    rng = np.random.default_rng(1)
    X = raw(rows, columns)[0]
    signal = ((X - X.mean(0)) / X.std(0))[:, ::2] @ rng.normal(size=(columns + 1) // 2) / columns**0.5
    noisy = signal + 0.7 * rng.normal(size=rows)
    if loss in ("logistic", "softmax"):
        return GDClassifier(l2=0.0), X, labels(noisy, 2 if loss == "logistic" else 3)
    y = np.exp(noisy) if loss == "gamma" else rng.poisson(np.exp(noisy)) if loss in ("poisson", "tweedie") else noisy
    return GDRegressor(loss=loss, huber_delta=0.8, quantile=0.7), X, y


def mean_loss(model, X, y, weights=None):
    if isinstance(model, GDClassifier):
        return metrics.log_loss(y, model.predict_proba(X), sample_weight=weights, labels=model.classes_)
    predicted = model.predict(X)
    if model.loss == "quantile":
        return metrics.mean_pinball_loss(y, predicted, sample_weight=weights, alpha=model.quantile)
    if model.loss == "huber":
        size = abs(y - predicted)
        return np.average(np.where(size < 0.8, size**2 / 2, 0.8 * (size - 0.4)), weights=weights)
    power = {"squared_error": 0, "poisson": 1, "tweedie": 1.5, "gamma": 2}[model.loss]
    return metrics.mean_tweedie_deviance(y, predicted, sample_weight=weights, power=power) / 2


def plain_at(model, place):
    """An estimator with the penalty of one place on the path, and no "cv"."""
    factor = model.path_.strength[place] / model.path_.strength[model.path_.cv_loss.argmin()]
    l1, l2 = (getattr(model, f"{name}_") * (factor if getattr(model, name) == "cv" else 1) for name in ("l1", "l2"))
    return clone(model).set_params(l1=l1, l2=l2, cv=5, tol=1e-11)


def assert_is_real(model, X, y, weights=None, rel=2e-4):
    """Checks the lowest held-out loss and one before it against refits, and the coefficients against plain fits."""
    path, weights = model.path_, np.ones(len(y)) if weights is None else weights
    splits = list(model.cv.split(X, y)) if hasattr(model.cv, "split") else model.cv
    assert model.converged_ and path.gap.max() <= 1e-8 and np.all(np.diff(path.strength) < 0)
    rows, best = X.iloc if isinstance(X, pd.DataFrame) else X, path.cv_loss.argmin()
    for place in {best, best // 2}:
        plain, shares = plain_at(model, place), np.array([weights[b].sum() for _, b in splits])
        fits = ((plain.fit(rows[a], y[a], weights[a]), b) for a, b in splits)
        losses = np.array([mean_loss(fit, rows[b], y[b], weights[b]) for fit, b in fits])
        assert path.cv_loss[place] == pytest.approx(np.average(losses, weights=shares), rel=rel)
        variance = np.average((losses - path.cv_loss[place]) ** 2, weights=shares) / max(len(splits) - 1, 1)
        assert path.cv_error[place] == pytest.approx(variance**0.5, abs=10 * rel * path.cv_loss[place])
        whole = mean_loss(plain.fit(X, y, weights), X, y, weights)
        plain.coef_, plain.intercept_ = path.coef[place], path.intercept[place]
        assert mean_loss(plain, X, y, weights) == pytest.approx(whole, rel=rel)
        assert place != best or mean_loss(model, X, y, weights) == pytest.approx(whole, rel=rel)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("chosen", [["l1"], ["l2"], ["l1", "l2"]], ids="+".join)
def test_every_loss_with_weights(loss, chosen):
    model, X, y = problem(loss)
    weights = np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
    model.set_params(cv=KFold(3), **dict.fromkeys(chosen, "cv")).fit(X, y, weights)
    assert_is_real(model, X, y, weights)
    assert (model.l1_.all(), model.l2_.all()) == ("l1" in chosen, "l2" in chosen)
    assert model.path_.coef.shape[1:] == model.coef_.shape and model.path_.cv_loss.argmin() > 0
    if "l1" in chosen:
        assert not model.path_.coef[0].any() and model.path_.coef[1].any()


def bootstraps():
    draws = np.random.default_rng(0).integers(0, 60, (3, 60))
    return [(drawn, np.setdiff1d(np.arange(60), drawn)) for drawn in draws]


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "huber"])
@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3, gap=4, max_train_size=25),
        ShuffleSplit(1, train_size=0.5, test_size=0.3, random_state=0),
        RepeatedKFold(n_splits=2, n_repeats=5, random_state=0),
        bootstraps(),
    ],
    ids=["time", "one", "repeated", "bootstrap"],
)
def test_splits_whose_training_rows_are_not_the_rest(loss, cv):
    model, X, y = problem(loss, 60, 4)
    assert_is_real(model.set_params(l2="cv", cv=cv).fit(X, y), X, y)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "huber"])
@pytest.mark.parametrize("chosen", ["l1", "l2"])
@pytest.mark.parametrize(
    "params",
    [{"bounds": (0, None)}, {"bounds": {0: (0.1, 0.2)}}, {"offset": 1}, {"fit_intercept": False}],
    ids=["signs", "away from zero", "offset", "origin"],
)
def test_constraints_hold_in_every_fold(loss, chosen, params):
    model, X, y = problem(loss, 120, 4)
    X = X / X.std(0) - (X / X.std(0)).mean(0) + 0.3
    assert_is_real(model.set_params(cv=KFold(3), **{chosen: "cv"}, **params).fit(X, y), X, y)


@pytest.mark.parametrize("params", [{"l1": "cv", "l2": "auto"}, {"l1": "cv", "l2": 0.3}, {"l1": 0.02, "l2": "cv"}])
def test_the_other_penalty_stays_as_given(params):
    X, y = tame(100, 6)
    model = GDRegressor(**params, cv=KFold(3)).fit(X, y)
    assert_is_real(model, X, y)
    name = "l2" if params["l1"] == "cv" else "l1"
    assert getattr(model, f"{name}_") == pytest.approx(
        getattr(GDRegressor(**{name: params[name]}).fit(X, y), f"{name}_")
    )


@pytest.mark.parametrize("chosen", ["l1", "l2"])
@pytest.mark.parametrize("kind", ["wide", "sparse", "levels"])
def test_data_too_wide_for_sums(kind, chosen):
    rng = np.random.default_rng(0)
    if kind == "wide":
        X = rng.normal(size=(40, 1100))
        y = X[:, :2] @ [3, -2] + rng.normal(size=40)
    elif kind == "sparse":
        X, y = scattered(300, 5000)
    else:
        towns = np.r_[np.arange(1030), rng.integers(0, 20, 400)]
        X = pd.DataFrame({"size": rng.normal(size=len(towns)), "town": pd.Categorical(towns)})
        y = X["size"].to_numpy() + np.sin(towns) + rng.normal(size=len(towns))
    model = GDRegressor(**{chosen: "cv"}, cv=KFold(2, shuffle=True, random_state=0)).fit(X, y)
    assert_is_real(model, sparse.csr_array(np.c_[X["size"], np.eye(1030)[towns]]) if kind == "levels" else X, y)


@pytest.mark.parametrize("loss", ["logistic", "softmax", "gamma"])
def test_a_wide_ridge_for_other_losses(loss):
    model, X, y = problem(loss, 45, 200)
    weights = np.arange(45.0) % 4
    assert_is_real(model.set_params(l2="cv", cv=KFold(3)).fit(X, y, weights), X, y, weights)


def test_a_wild_cell_does_not_drown_a_wide_ridge():
    model, X, y = problem("squared_error", 30, 200)
    X[0, 0] += 1e9 * X[:, 0].std()
    assert_is_real(model.set_params(l2="cv", cv=TimeSeriesSplit(2)).fit(X, y), X, y)


def test_the_lasso_path_is_scikit_learns():
    X, y = raw(200, 12)
    model = GDRegressor(l1="cv", cv=KFold(4)).fit(X, y)
    peer = LassoCV(alphas=model.path_.strength, cv=KFold(4), tol=1e-12, max_iter=10**5).fit(X / X.std(0), y)
    assert len(model.path_.strength) >= 100
    assert model.path_.cv_loss == pytest.approx(peer.mse_path_.mean(1) / 2, rel=1e-6)
    assert model.l1_ == pytest.approx(peer.alpha_ * X.std(0))


def test_the_ridge_paths_are_scikit_learns():
    _, X, y = problem("logistic")
    Z, numbers, classes = (X - X.mean(0)) / X.std(0), GDRegressor(l2="cv").fit(X, y), GDClassifier(l2="cv").fit(X, y)
    for strength, coef in zip(numbers.path_.strength[::9], numbers.path_.coef[::9], strict=True):
        assert coef * X.std(0) == pytest.approx(Ridge(strength * len(y)).fit(Z, y).coef_, abs=1e-9)
    for strength, coef in zip(classes.path_.strength[::4], classes.path_.coef[::4], strict=True):
        peer = LogisticRegression(C=1 / strength / len(y), solver="newton-cholesky", tol=1e-12).fit(Z, y)
        assert coef * X.std(0) == pytest.approx(peer.coef_, abs=1e-3)


@pytest.mark.parametrize("params", [{"l1": "cv"}, {"l2": "cv"}, {"l1": "cv", "l2": "cv"}])
def test_units_do_not_matter(params):
    _, X, y = problem("squared_error")
    units = 10.0 ** np.arange(-12, 12, 3)
    model, other = GDRegressor(**params).fit(X, y), GDRegressor(**params).fit(X * units, 1e9 * y + 1e12)
    assert other.coef_ * units / 1e9 == pytest.approx(model.coef_, rel=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "huber"])
@pytest.mark.parametrize("chosen", ["l1", "l2"])
def test_a_path_crosses_a_level_stretch_to_the_difference_of_two_timestamps(loss, chosen):
    rng = np.random.default_rng(0)
    start, length, other = 1.7e9 + 1e7 * rng.normal(size=400), rng.normal(size=400), rng.normal(size=400)
    X, y = np.c_[start, start + 200 * length, other], 3 * length + other + 0.5 * rng.normal(size=400)
    plain, y = problem(loss)[0], y > 0 if loss == "logistic" else y
    model = clone(plain).set_params(**{chosen: "cv"}).fit(X, y)
    assert mean_loss(model, X, y) < 1.05 * mean_loss(plain.fit(X, y), X, y)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_an_indicator_that_is_mostly_ones_keeps_its_scale(store):
    rng = np.random.default_rng(0)
    X, y = 1.0 * (rng.random((300, 30)) < 0.9), rng.normal(size=300)
    scales = np.sqrt(1 - X.mean(0))
    assert GDRegressor(l2="auto").fit(store(X), y).l2_ == pytest.approx(scales**2 / 300)
    model = GDRegressor(l1="cv").fit(store(X), y)
    assert model.l1_ == pytest.approx(model.path_.strength[model.path_.cv_loss.argmin()] * scales)


def test_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 30)), rng.normal(size=60)
    for params in {"l1": "cv"}, {"l2": "cv"}:
        assert GDRegressor(**params).fit(X, y).score(X, y) < 0.3 < GDRegressor().fit(X, y).score(X, y)


def test_an_estimated_huber_delta_is_that_of_a_plain_fit():
    _, X, y = problem("huber")
    y[::20] += 1e4
    model = GDRegressor(loss="huber", l2="cv").fit(X, y)
    again = GDRegressor(loss="huber", l2=model.l2_).fit(X, y)
    assert model.huber_delta_ == pytest.approx(again.huber_delta_, rel=1e-2)
    assert np.median(abs(model.predict(X) - y)) < 0.6


@pytest.mark.parametrize("chosen", ["l1", "l2"])
@pytest.mark.parametrize("rows", [2, 3, 5, 7])
def test_fewer_rows_than_folds_are_left_out_one_at_a_time(rows, chosen):
    X, y = tame(rows, 3)
    model, peer = (GDRegressor(**{chosen: "cv"}, cv=cv).fit(X, y) for cv in (7, LeaveOneOut()))
    assert model.path_.cv_loss[:20] == pytest.approx(peer.path_.cv_loss[:20])


@pytest.mark.parametrize("chosen", ["l1", "l2"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_of_one_row(classes, chosen):
    _, X, y = problem("logistic", 80, 3)
    y = y * (classes - 2)
    y[17] = 2
    model = GDClassifier(**{chosen: "cv"}).fit(X, y)
    assert model.converged_ and len(model.classes_) == classes and model.path_.cv_loss.max() < 1


def test_counts_that_are_all_in_one_fold():
    X, y = tame(40, 2)[0], np.eye(40)[3]
    assert GDRegressor(loss="poisson", l2="cv").fit(X, y).predict(X).sum() == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize("chosen", ["l1", "l2"])
def test_constant_targets_and_columns(chosen):
    X, y = tame(30, 2)
    assert GDRegressor(**{chosen: "cv"}).fit(X, np.full(30, 4.0)).predict(X) == pytest.approx(4)
    assert GDRegressor(**{chosen: "cv"}).fit(0 * X + [0, 3], y).predict(X) == pytest.approx(y.mean())
    assert GDRegressor(**{chosen: "cv"}).fit(X, X @ [1, 2]).coef_ == pytest.approx([1, 2], rel=1e-4)


@pytest.mark.parametrize("side", [1, -1])
def test_a_wild_cell_does_not_pass_for_convergence(side):
    """Its curvature is gone after a tiny move, and the old matrix hides all that is left to gain."""
    model, X, y = problem("logistic", 120, 1)
    X[5, 0] = side * 1e9 * X[:, 0].std()
    assert_is_real(model.set_params(l2="cv", cv=TimeSeriesSplit(2)).fit(X, y), X, y)


def test_a_path_that_falls_short_warns():
    model, X, y = problem("softmax")
    with pytest.warns(ConvergenceWarning) as caught:
        model.set_params(l2="cv", max_iter=1).fit(X, y)
    assert "cross-validated" in str(caught[-1].message) and model.path_.gap.max() > 1e-8


@pytest.mark.parametrize("loss", ["squared_error", "huber", "poisson", "logistic", "softmax"])
@pytest.mark.parametrize("chosen", ["l1", "l2"])
@pytest.mark.parametrize("wild", [999, -1e9])
def test_a_held_out_wild_cell_does_not_erase_the_other_columns(loss, chosen, wild):
    model, X, y = problem(loss)
    X = (X - X.mean(0)) / X.std(0)
    without = clone(model).set_params(**{chosen: "cv"}).fit(X[:, 1:], y)
    spoilt = X.copy()
    spoilt[7, 0] = wild
    model.set_params(**{chosen: "cv"}).fit(spoilt, y)
    null, attainable = without.path_.cv_loss[0], mean_loss(without, X[:, 1:], y)
    assert model.converged_ and mean_loss(model, X, y) < attainable + 0.25 * (null - attainable)


def test_a_wild_cell_that_does_no_harm_stays_out_of_the_scale():
    model, X, y = problem("logistic")
    slopes = clone(model).fit(X, y).coef_[0] * X.std(0)
    j = abs(slopes).argmax()
    X[7, j] = 1e6 * abs(X[:, j]).max() * np.sign(slopes[j]) * (1 if y[7] == y.max() else -1)
    ratios = model.set_params(l2="cv").fit(X, y).l2_ / GDClassifier().fit(X, y).l2_
    assert ratios == pytest.approx(ratios[-1])


@pytest.mark.parametrize("columns", [50, 200])
def test_a_wide_ridge_ends_before_rounding_moves_its_held_out_loss(columns):
    X, y = tame(30, columns)
    path, Z = GDRegressor(l2="cv", cv=KFold(3)).fit(X, y).path_, X / X.std(0) * (X != 0).mean(0) ** 0.5
    fits = ((Ridge(path.strength[-1] * len(a), solver="svd").fit(Z[a], y[a]), b) for a, b in KFold(3).split(X))
    errors = np.concatenate([fit.predict(Z[b]) - y[b] for fit, b in fits])
    assert path.cv_loss[-1] == pytest.approx(np.mean(errors**2) / 2, rel=1e-6)
