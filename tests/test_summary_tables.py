"""Standard errors on tables, with listed and absorbed categories; on Dask; in the command; and as they are shown."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from command import run, small_chunks  # noqa: F401
from numpy.testing import assert_allclose
from problems import raw
from tables import houses, one_hot
from test_summary import ERRORS, asked, assert_agrees, everything, fitted, peer, targets

from gdrs import GDRegressor, _summary_request


def design(X, names):
    """The columns of a summary's rows."""
    return one_hot(X).assign(intercept=1.0)[list(names)].to_numpy()


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("loss", ["squared_error", "logistic", "gamma"])
def test_levels_are_stated_against_the_most_common(loss, errors):
    (X, signal), groups = houses(600), np.arange(600) % 50
    y = targets(loss, signal)
    model = fitted(loss, X, y, missing="learn")
    ours = model.summary(X[X.columns[::-1]], y, **asked(errors, groups))
    references = {f"{name}={X[name].mode()[0]}" for name in ("town", "agent")}
    assert list(ours.names) == ["intercept", *(name for name in model.coef_names_ if name not in references)]
    assert all(name in ours.notes[-1] for name in references)
    A = design(X, ours.names)
    sizes = abs(A).max(axis=0)
    theirs = peer(loss, A / sizes, y, errors, groups)
    assert_allclose(np.c_[ours.coef, ours.std_error].T * sizes, [theirs.params, theirs.bse], rtol=1e-4)


def test_without_an_intercept_the_first_category_keeps_its_levels():
    X, y = houses(gaps=False)
    X["sold"] = pd.Timestamp(0) + (X.sold - X.sold.min()) / 1e6
    ours = fitted("squared_error", X, y, fit_intercept=False).summary(X, y)
    assert sum(name.startswith("town=") for name in ours.names) == 4
    assert_agrees(ours, peer("squared_error", design(X, ours.names), y))


def test_a_stream_that_met_its_levels_late_has_the_summary_of_a_fit():
    X, y = houses(gaps=False)
    stream = GDRegressor(prior=None).partial_fit(X[:3], y[:3]).partial_fit(X[3:], y[3:])
    ours, expected = stream.summary(X, y), GDRegressor().fit(X, y).summary(X, y)
    assert list(ours.names) == list(expected.names)
    assert_allclose(everything(ours)[:, :3], everything(expected)[:, :3], rtol=1e-6)


def panel(rows=2400, workers=510, firms=6, seed=0):
    rng = np.random.default_rng(seed)
    worker, firm = np.r_[np.arange(rows - 20) % workers, [7] * 20], rng.permutation(rows) % firms
    firm[-30:] = 2
    X = pd.DataFrame({"a": rng.normal(size=rows) + worker % 3 + 50, "b": rng.normal(size=rows) + firm % 2})
    signal = X.a - X.b + np.sin(worker) + np.cos(firm) + rng.normal(size=rows) * (1 + firm % 2)
    return X.assign(worker=pd.Categorical(worker), firm=pd.Categorical(firm)), signal.to_numpy()


def dummies(X):
    hot = pd.get_dummies(X, prefix_sep="=", dtype=float).drop(columns=["worker=7", "firm=2"])
    return hot.copy().assign(intercept=1.0)


def direct_errors(A, residuals, curvatures, errors, groups):
    """The formulas, where statsmodels would take seconds."""
    (rows, rank), inverse = A.shape, np.linalg.inv(A.T @ (A * curvatures[:, None]))
    if errors == "classical":
        return np.sqrt(np.diag(inverse) * (residuals**2 / curvatures).sum() / (rows - rank))
    scores = pd.DataFrame(A * residuals[:, None]).groupby(np.arange(rows) if errors == "robust" else groups).sum()
    factor = len(scores) / (len(scores) - 1) * (rows - 1) / (rows - rank)
    return np.sqrt(factor * ((scores.to_numpy() @ inverse) ** 2).sum(axis=0))


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize("firms", [6, 505])
def test_large_categories_are_absorbed(errors, firms):
    (X, y), groups = panel(firms=firms), np.arange(2400) % 61
    model, A = fitted("squared_error", X, y), dummies(X)
    ours = model.summary(X, y, **asked(errors, groups))
    assert len(ours.names) == (8 if firms == 6 else 3) and "510 levels of 'worker'" in str(ours)
    expected = pd.Series(direct_errors(A.to_numpy(), y - model.predict(X), np.ones(2400), errors, groups), A.columns)
    assert_allclose(ours.std_error, expected[ours.names], rtol=1e-7)
    at_zero = pd.DataFrame({"a": [0.0], "b": 0.0, "worker": 7, "firm": 2})
    assert ours.coef[0] == pytest.approx(model.predict(at_zero)[0])


def test_a_poisson_model_absorbs_too():
    X, signal = panel()
    y = targets("poisson", signal) + 1
    model, A = fitted("poisson", X, y), dummies(X)
    ours, mean = model.summary(X, y, groups=X.worker), model.predict(X)
    expected = pd.Series(direct_errors(A.to_numpy(), y - mean, mean, "clustered", X.worker.to_numpy()), A.columns)
    assert_allclose(ours.std_error, expected[ours.names], rtol=1e-6)


def test_what_is_constant_within_absorbed_levels_is_nan():
    X, y = panel()
    wider = X.assign(age=np.sqrt(X.worker.astype(int)), team=pd.Categorical(X.worker.astype(int) % 3))
    ours, expected = (GDRegressor().fit(rows, y).summary(rows, y) for rows in (wider, X))
    errors = pd.Series(ours.std_error, ours.names).dropna()
    assert list(errors.index) == list(expected.names[1:])
    assert_allclose(errors, expected.std_error[1:], rtol=1e-7)


def test_categories_that_fall_apart_are_counted_by_their_parts():
    X, y = panel()
    X["firm"] = pd.Categorical((X.worker.astype(int) + 1) * 2 + (X.index // 510 % 2) * (X.worker.astype(int) < 90))
    ours = GDRegressor().fit(X, y).summary(X, y)
    assert ours.degrees_of_freedom == 2400 - 2 - 600


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pd.Categorical, pl.Series, pd.DataFrame])
def test_groups_may_be_labels_of_any_kind(kind):
    (X, y), groups = raw(100, 2), np.arange(100) % 9
    model = GDRegressor().fit(X, y)
    ours = model.summary(X, y, groups=kind([f"firm {number}" for number in groups]))
    assert_allclose(ours.std_error, model.summary(X, y, groups=groups).std_error, rtol=1e-12)


@pytest.mark.parametrize("errors", ERRORS)
def test_dask_gives_the_summary_of_rows_in_memory(errors):
    X, y = panel()
    X = X.astype({"worker": str, "firm": str}).assign(worker=lambda X: "w" + X.worker, firm=lambda X: "f" + X.firm)
    frame, model = dd.from_pandas(X.assign(y=y), 3), GDRegressor().fit(X, y)
    ours = model.summary(frame[list(X)], frame.y, **asked(errors, frame.worker))
    assert_allclose(everything(ours), everything(model.summary(X, y, **asked(errors, X.worker))), rtol=1e-6)

    (X, signal), groups, weights = raw(300, 3), np.arange(300) % 31, 1.0 + np.arange(300) % 2
    y = np.array(["no", "yes"])[targets("logistic", signal)]
    model = fitted("logistic", X, y, weights)
    ours = model.summary(da.from_array(X, (70, 2)), da.from_array(y, 90), weights, **asked(errors, groups))
    assert_allclose(everything(ours), everything(model.summary(X, y, weights, **asked(errors, groups))), rtol=1e-8)


def test_well_conditioned_rows_take_one_pass_after_their_shape():
    (X, y), passes = raw(500, 20), []
    _summary_request.of_blocks(GDRegressor().fit(X, y), lambda: passes.append(1) or [(X, y)])
    assert len(passes) == 2


def test_names_stay_text():
    name = "<script>\x1b[2J\n$x$"
    X = pd.DataFrame({name: [1.0, 2, 3, 5, 8, 9], "kind": [name, name, name, name, "b", "b"]})
    summary = GDRegressor().fit(X, [1, 3, 2, 5, 4, 7]).summary(X, [1, 3, 2, 5, 4, 7])
    assert summary.names[1] == name and repr(summary) == str(summary)
    assert "\x1b" not in str(summary) and "<script>\\x1b[2J\\n$x$  " in str(summary)
    assert "<script" not in summary._repr_html_() and summary._repr_html_().count("&lt;script&gt;") == 2


@pytest.mark.usefixtures("small_chunks")
def test_the_command_prints_it(run):  # noqa: F811
    X, y = houses(gaps=False)
    X = X[["town", "size"]]
    out = run.fit(X.assign(y=y).to_csv(index=False), "--summary").out
    assert set(str(GDRegressor().fit(X, y).summary(X, y)).splitlines()) <= set(out.splitlines())
    done = run.fit(X.assign(y=y).to_csv(index=False), "--summary", "--l1", "0.1", status=1)
    assert "l1 chooses" in done.err and "Saved" in done.out


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
@pytest.mark.parametrize("errors", ERRORS)
def test_a_note_names_a_sandwich_error_that_rests_on_one_row(loss, errors):
    random, groups = np.random.default_rng(0), np.arange(200) % 50
    X = pd.DataFrame({"x": random.normal(size=200), "town": ["a"] * 120 + ["b"] * 79 + ["c"]})
    y = random.gamma(9, size=200)
    ours = fitted(loss, X, y).summary(X, y, **asked(errors, groups))
    assert_agrees(ours, peer(loss, np.c_[np.ones(200), X.x, X.town == "b", X.town == "c"], y, errors, groups))
    assert ("The errors of 'town=c' come out far below" in str(ours)) == (errors != "classical")


def test_a_groups_own_level_has_no_clustered_error_and_is_not_significant():
    X, y = pd.DataFrame({"firm": list("abcde") * 20}), np.random.default_rng(0).normal(size=100)
    ours = GDRegressor().fit(X, y).summary(X, y, groups=X.firm)
    assert np.isnan(everything(ours)[:, 1:]).all()
    assert "rests on one or two groups" in str(ours)


def test_counts_that_vary_little_have_small_errors_and_no_note():
    x = np.linspace(0, 1, 200)[:, None]
    y = np.exp(5 + x[:, 0]) + np.random.default_rng(0).normal(size=200)
    assert GDRegressor(loss="poisson").fit(x, y).summary(x, y, errors="robust").notes == ()


def test_the_statistics_of_an_exact_fit_are_printed_short():
    X, noise = np.arange(20.0)[:, None], 1e-12 * np.cos(np.arange(20))
    ours = GDRegressor().fit(X, X[:, 0] + noise).summary(X, X[:, 0] + noise)
    assert f" {ours.statistic[1]:.3g} " in str(ours) and ours.statistic[1] > 1e12
