"""Standard errors on arrays, against statsmodels, NIST and exact arithmetic; and what is refused."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from problems import amounts, labels, raw, tame
from scipy import sparse, stats

import gdrs
from gdrs import GDClassifier, GDRegressor

LOG = sm.families.links.Log()
FAMILIES = {
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, 1.5),
}
LOSSES = ["squared_error", *FAMILIES]
ERRORS = ["classical", "robust", "clustered"]


def fitted(loss, X, y, weights=None, **params):
    params = {"tol": 1e-15} | params
    model = GDClassifier(l2=0, **params) if loss == "logistic" else GDRegressor(loss=loss, **params)
    return model.fit(X, y, weights)


def targets(loss, signal):
    if loss == "squared_error":
        return signal
    return labels(signal, 2) if loss == "logistic" else amounts(loss, (signal - signal.mean()) / signal.std() / 2)


def asked(errors, groups):
    return {"groups": groups} if errors == "clustered" else {"errors": errors}


def peer(loss, A, y, errors="classical", groups=None, **given):
    kind = {"classical": "nonrobust", "robust": "HC1", "clustered": "cluster"}[errors]
    options = {"cov_type": kind, "cov_kwds": {"groups": groups} if errors == "clustered" else None}
    if loss == "squared_error":
        return sm.OLS(y - given.get("offset", 0), A).fit(**options)
    return sm.GLM(y, A, FAMILIES[loss], **given).fit(tol=1e-13, **options)


def everything(summary):
    return np.c_[summary.coef, summary.std_error, summary.statistic, summary.p_value, summary.lower, summary.upper]


def assert_agrees(ours, theirs, level=0.95):
    expected = np.c_[theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int(1 - level)]
    assert_allclose(ours.std_error, theirs.bse, rtol=1e-6)
    assert_allclose(everything(ours), expected, rtol=2e-4)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("loss", LOSSES)
def test_errors_are_those_of_statsmodels(loss, errors, store):
    (X, signal), groups = raw(400, 4), np.arange(400) % 37
    y = targets(loss, signal)
    ours = fitted(loss, store(X), y).summary(store(X), y, level=0.9, **asked(errors, groups))
    assert list(ours.names) == ["intercept", "x0", "x1", "x2", "x3"]
    assert_agrees(ours, peer(loss, sm.add_constant(X), y, errors, groups), 0.9)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("loss", LOSSES)
def test_weights_are_repeats(loss, errors):
    (X, signal), groups = raw(200, 3), np.arange(200) % 20
    y, weights = targets(loss, signal), np.arange(200) % 7 // 2 * (groups != 3)
    rows = np.repeat(np.arange(200), weights)
    ours = fitted(loss, X, y, weights).summary(X, y, weights, **asked(errors, groups))
    assert_agrees(ours, peer(loss, sm.add_constant(X[rows]), y[rows], errors, groups[rows]))


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "logistic"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_an_offset_has_no_row_and_costs_no_freedom(loss, fit_intercept):
    X, signal = tame(100, 3)
    y, A = targets(loss, signal), X[:, [0, 2]]
    ours = fitted(loss, X, y, offset=1, fit_intercept=fit_intercept).summary(X, y)
    assert_agrees(ours, peer(loss, sm.add_constant(A) if fit_intercept else A, y, offset=X[:, 1]))
    assert "'x1' is held at 1" in str(ours)


def test_longley_has_nists_certified_errors():
    rows = sm.datasets.longley.load()
    ours = GDRegressor().fit(rows.exog, rows.endog).summary(rows.exog, rows.endog)
    certified = [890420.383607373, 84.9149257747669, 0.334910077722432e-1, 0.488399681651699, 0.214274163161675]
    assert_allclose(ours.std_error, [*certified, 0.226073200069370, 455.478499142212], rtol=1e-10)


def exact_errors(X, y):
    """Classical and robust, in rational arithmetic."""
    exact = np.vectorize(Fraction, [object])
    A, y = exact(np.c_[np.ones(len(y)), X]), exact(y)
    system = np.c_[A.T @ A, A.T]
    for j in range(A.shape[1]):
        system[j] /= system[j, j]
        system -= np.outer(system[:, j] * (np.arange(len(system)) != j), system[j])
    influence, freedom = system[:, A.shape[1] :], len(y) - A.shape[1]
    squares = (y - A @ (influence @ y)) ** 2
    variances = (influence**2).sum(axis=1) * squares.sum() / freedom, influence**2 @ squares * len(y) / freedom
    return np.sqrt(np.array(variances, float))


@pytest.mark.parametrize("kind", ["polynomial", "timestamps"])
def test_nearly_collinear_columns_keep_their_digits(kind, store):
    rng = np.random.default_rng(0)
    x, noise = np.linspace(3, 9, 40), rng.normal(size=40)
    start = 1.7e9 + rng.integers(0, 10**8, 40)
    X = x[:, None] ** np.arange(1, 10) if kind == "polynomial" else np.c_[start, start + rng.integers(0, 9, 40), x]
    model = GDRegressor().fit(store(X), x + noise)
    ours = [model.summary(store(X), x + noise, errors=errors).std_error for errors in ("classical", "robust")]
    assert_allclose(ours, exact_errors(X, x + noise), rtol=1e-4)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_what_the_rows_cannot_pin_down_is_nan_and_spoils_nothing_else(errors, dtype, store):
    (X, y), groups = tame(300, 4), np.arange(300) % 40
    wider = np.c_[X, X[:, 0] - X[:, 1] / 3, np.zeros(300)].astype(dtype)
    ours = GDRegressor().fit(store(wider), y).summary(store(wider), y, **asked(errors, groups))
    assert np.isnan(everything(ours)[[1, 2, 5, 6], 1:]).all() and np.isfinite(ours.coef).all()
    expected = peer("squared_error", sm.add_constant(X), y, errors, groups).bse
    assert_allclose(ours.std_error[[0, 3, 4]], expected[[0, 3, 4]], rtol=1e-5)


def test_a_constant_column_cannot_be_told_from_the_intercept(store):
    X, y = raw(50, 2)
    X = store(np.c_[X, np.full(50, 0.1)])
    assert np.isnan(GDRegressor().fit(X, y).summary(X, y).std_error).tolist() == [True, False, False, True]


@pytest.mark.filterwarnings("ignore::gdrs.SeparationWarning")
@pytest.mark.parametrize("errors", ["classical", "robust"])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_coefficient_that_runs_away_is_nan(loss, errors):
    X, signal = tame(300, 2)
    y, is_rare = targets(loss, signal) * (np.arange(300) >= 9), np.arange(300) < 9
    ours = fitted(loss, np.c_[X, is_rare], y, tol=1e-10).summary(np.c_[X, is_rare], y, errors=errors)
    assert_allclose(ours.std_error, [*peer(loss, sm.add_constant(X[9:]), y[9:], errors).bse, np.nan], rtol=1e-4)
    assert "Separation: 9 of the rows" in str(ours)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_do_not_matter(unit):
    X, y = raw(100, 3)
    plain, scaled = (
        GDRegressor().fit(*rows).summary(*rows, errors="robust") for rows in ((X, y), (X * unit, y / unit))
    )
    assert_allclose(scaled.statistic, plain.statistic, rtol=1e-8)


def test_an_exact_fit_has_no_errors_and_too_few_rows_have_nan():
    X = raw(30, 3)[0]
    y = X @ [1, 2, 3] + 4
    assert (GDRegressor().fit(X, y).summary(X, y).std_error < 1e-8).all()
    ours = GDRegressor().fit(X[:4], y[:4] ** 2).summary(X[:4], y[:4] ** 2)
    assert np.isnan(everything(ours)[:, 1:]).all() and "nothing measures the noise" in str(ours)


@pytest.mark.parametrize("freedom", [0.3, 1, 2.5, 30, 1e3, 1e5, 1e6, 9e6, 9e7, 1e9, 1e15])
@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 1 - 1e-9])
def test_students_distribution_at_any_freedom(freedom, level):
    X, y = tame(10, 2)
    y, weights = (
        X @ [1e-3, 9] / np.sqrt(freedom) + peer("squared_error", sm.add_constant(X), y).resid,
        (freedom + 3) / 10,
    )
    ours = GDRegressor().fit(X, y, weights).summary(X, y, weights, level=level)
    assert_allclose(
        (ours.upper - ours.lower) / ours.std_error / 2, stats.t.isf((1 - level) / 2, freedom), rtol=2e-6, atol=1e-6
    )
    assert_allclose(np.log(ours.p_value), np.log(2 * stats.t.sf(abs(ours.statistic), freedom)), rtol=1e-5, atol=1e-5)


def test_the_default_classifiers_penalty_is_allowed_and_stated():
    X, signal = raw(2000, 3)
    y = labels(signal, 2)
    ours = GDClassifier().fit(X, y).summary(X, y)
    theirs = peer("logistic", sm.add_constant(X), y)
    assert_allclose(ours.std_error, theirs.bse, rtol=0.01)
    stated = float(ours.notes[0].split("up to ")[1].split()[0])
    assert stated == pytest.approx(np.max(abs(ours.coef - theirs.params) / theirs.bse), rel=0.1)


@pytest.mark.parametrize(
    "model, reason",
    [
        (GDRegressor(l1=0.01), "l1 chooses"),
        (GDRegressor(l2=0.01), "l2 shrinks"),
        (GDRegressor(l2={0: 0.01}), "l2 shrinks"),
        (GDRegressor(l2="cv"), 'l2="cv" chooses'),
        (GDClassifier(l2=0.01), "l2 shrinks"),
        (GDRegressor(loss="huber"), "huber loss"),
        (GDRegressor(half_life=50), "half_life"),
        (GDClassifier(class_weight="balanced"), "class_weight"),
        (GDRegressor(learning_rate=0.1, max_iter=5, tol=None), "not at the optimum"),
    ],
)
def test_errors_that_would_mislead_are_refused(model, reason):
    X, signal = tame(200, 3)
    y = labels(signal, 2)
    with pytest.raises(ValueError, match=reason):
        model.fit(X, y).summary(X, y)


def test_bounds_are_refused_only_where_they_bind():
    X, y = tame(200, 3)
    free = GDRegressor().fit(X, y)
    assert_allclose(
        everything(GDRegressor(bounds=(-9, 9)).fit(X, y).summary(X, y)), everything(free.summary(X, y)), rtol=1e-5
    )
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    with pytest.raises(ValueError, match="'b' is at one of its bounds"):
        GDRegressor(bounds={"b": (free.coef_[1] + 0.1, None)}).fit(frame, y).summary(frame, y)


def test_several_classes_or_targets_are_refused():
    X, y = tame(200, 3)
    with pytest.raises(ValueError, match="two classes"):
        GDClassifier().fit(X, labels(y, 3)).summary(X, labels(y, 3))
    with pytest.raises(ValueError, match="one target"):
        GDRegressor().fit(X, np.c_[y, y]).summary(X, np.c_[y, y])
    with pytest.raises(gdrs.NotFittedError):
        GDRegressor().summary(X, y)


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "poisson"])
def test_other_rows_are_refused(loss):
    X, signal = raw(600, 4)
    y = targets(loss, signal)
    model = fitted(loss, X[:300], y[:300], tol=1e-8)
    for rows, reason in [
        ((X, y), "count as 600, and those counted as 300"),
        ((X[:300], y[:300], 2), "count as 600"),
        ((X[300:], y[300:]), "not at the optimum"),
        ((X[:300, ::-1], y[:300]), "not at the optimum|too large"),
        ((X[:300, :3], y[:300]), "3 columns"),
        ((X[:0], y[:0]), "0 rows"),
        ((np.where(X[:300] == X[7, 2], np.nan, X[:300]), y[:300]), "NaN .* row 7, column 2"),
    ]:
        with pytest.raises(ValueError, match=reason):
            model.summary(*rows)


@pytest.mark.parametrize(
    "given, reason",
    [
        ({"errors": "HC3"}, "errors must be"),
        ({"level": 95}, "between 0 and 1"),
        ({"level": np.nan}, "between 0 and 1"),
        ({"groups": "firm"}, "one value for each row"),
        ({"groups": [1, 2]}, "each of the 20 rows"),
        ({"groups": np.ones((20, 2))}, "each of the 20 rows"),
        ({"groups": np.ones(20)}, "at least 2 groups"),
        ({"groups": ["a", "b", None, "c"] * 5}, "missing value at row 2"),
        ({"groups": pd.Series(np.arange(20) % 4)[::-1]}, "groups"),
    ],
)
def test_bad_arguments_are_named(given, reason):
    X, y = raw(20, 2)
    with pytest.raises(ValueError, match=reason):
        GDRegressor().fit(X, y).summary(pd.DataFrame(X), y, **given)


def test_too_many_columns_are_refused():
    model = GDRegressor()
    model.coef_ = np.ones(5000)
    with pytest.raises(MemoryError, match="up to 4096"):
        model.summary(sparse.eye(5000, format="csr"), np.ones(5000))


def test_threads_and_a_file_change_nothing(tmp_path):
    (X, y), groups = raw(30_000, 12), np.arange(30_000) % 500
    model = GDRegressor(n_jobs=1).fit(X, y)
    model.save(tmp_path / "m")
    loaded = gdrs.load(tmp_path / "m").set_params(n_jobs=3)
    assert_array_equal(*(everything(each.summary(X, y, groups=groups)) for each in (model, loaded)))


def test_the_weak_penaltys_move_is_not_stated_as_a_bound_where_it_is_large():
    X = np.arange(200.0)[:, None]
    note = GDClassifier().fit(X, X[:, 0] > 99).summary(X, X[:, 0] > 99).notes[0]
    assert "maybe far more: fit with l2=0" in note and "up to" not in note
