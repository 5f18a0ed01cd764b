"""A 2-D `y` gives each target's own fit, and least squares shares its passes."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from problems import raw, scattered, tame, uneven_weights
from tables import houses

import gdrs
from gdrs import GDRegressor


def several(X, y):
    """Targets of very different sizes, one of them far from zero and one constant."""
    noise = np.random.default_rng(1).normal(size=len(y))
    return np.c_[1e9 * y, 1e-6 * (y[::-1] + noise), 1.7e9 + y + noise, y**2, np.full(len(y), 3.0)]


def assert_each_is_its_own(model, X, Y, alone, tolerance=1e-4):
    predicted = model.predict(X)
    assert predicted.shape == Y.shape and model.intercept_.shape == Y.shape[1:]
    for k, y in enumerate(Y.T):
        own = alone(y)
        assert model.coef_[k].shape == own.coef_.shape
        expected = own.predict(X)
        assert (
            abs(predicted[:, k] - expected).max()
            <= tolerance * max(y.std(), np.std(y - expected)) + 1e-14 * abs(y).max()
        )


@pytest.mark.parametrize("params", [{}, {"l2": 0.1}, {"l2": "auto"}, {"fit_intercept": False}, {"half_life": 200}])
def test_each_target_reaches_its_optimum(method, store, params):
    X, y = raw(400, 6)
    Y, weights = several(X, y), uneven_weights(400)
    model = GDRegressor(method, **params).fit(store(X), Y, weights)
    assert model.converged_
    assert_each_is_its_own(model, X, Y, lambda y: GDRegressor(**params).fit(X, y, weights), 1e-3)


@pytest.mark.parametrize("kind", ["exact", "single", "sketch", "diagonal"])
def test_any_preconditioner_serves_all(force, kind):
    X, y = raw(6000, 12)
    Y = several(X, y)
    expected = {own.tobytes(): GDRegressor().fit(X, own) for own in Y.T}
    force(kind)
    assert_each_is_its_own(GDRegressor().fit(X, Y), X, Y, lambda y: expected[y.tobytes()], 1e-3)


@pytest.mark.parametrize("data", [raw(20, 50), scattered(300, 2000)], ids=["wide", "mostly empty"])
def test_few_rows(data):
    X, y = data
    Y = several(X, y)
    assert_each_is_its_own(GDRegressor(l2=0.01).fit(X, Y), X, Y, lambda y: GDRegressor(l2=0.01).fit(X, y), 1e-3)


def test_a_faint_direction_that_only_one_target_needs():
    rng = np.random.default_rng(0)
    first, faint = rng.normal(size=(2, 500))
    X, Y = np.c_[first, first + 1e-12 * faint], np.c_[first + rng.normal(size=500), faint]
    with pytest.warns(gdrs.ConvergenceWarning, match="column 1 of y"):
        assert np.std(GDRegressor().fit(X, Y).predict(X)[:, 1] - faint) < 0.01


@pytest.mark.parametrize(
    "params", [{"l1": 0.05}, {"loss": "huber"}, {"loss": "gamma"}, {"learning_rate": 0.1, "max_iter": 5, "tol": None}]
)
def test_other_fits_go_target_by_target(params):
    X, y = tame(200, 4)
    Y = np.c_[abs(y), y**2]
    model = GDRegressor(**params).fit(pd.DataFrame(X, columns=list("abcd")), Y)
    assert_each_is_its_own(model, X, Y, lambda y: GDRegressor(**params).fit(X, y), 1e-9)
    assert model.predict_one(dict(zip("abcd", X[0], strict=True))) == pytest.approx(model.predict(X)[0])


def test_the_passes_do_not_grow_with_the_targets():
    X, y = raw(6000, 10)
    Y, passes = y[:, None] + np.random.default_rng(0).normal(size=(6000, 30)), []

    def open_blocks():
        passes.append(1)
        return zip(np.array_split(X, 3), np.array_split(Y, 3), strict=True)

    model = GDRegressor().fit_blocks(open_blocks)
    assert len(passes) <= 4
    assert_each_is_its_own(model, X, Y, lambda y: GDRegressor().fit(X, y))


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_dask(loss):
    X, y = raw(300, 4)
    Y = np.c_[y, y**2]
    model = GDRegressor(loss=loss).fit(da.from_array(X, chunks=(100, 4)), da.from_array(Y, chunks=(150, 1)))
    assert_each_is_its_own(model, X, Y, lambda y: GDRegressor(loss=loss).fit(X, y), 1e-2)
    np.testing.assert_array_equal(model.predict(da.from_array(X, chunks=(100, 4))).compute(), model.predict(X))


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_a_table_streams_and_resumes(first, tmp_path):
    X, y = houses()
    Y = np.c_[y, np.sqrt(abs(np.asarray(y)))]
    record = X.iloc[0].to_dict() | {"town": "Narvik"}

    def learn(y, reopen=lambda model: model):
        model = getattr(GDRegressor(missing="learn"), first)(X[:100], y[:100])
        return reopen(reopen(model).partial_fit(X[100:], y[100:])).learn_one(record, y[0])

    def reopen(model):
        model.save(tmp_path / "m.gdrs")
        return pickle.loads(pickle.dumps(gdrs.load(tmp_path / "m.gdrs")))

    model = learn(Y)
    assert_each_is_its_own(model, X, Y, learn, 1e-6)
    np.testing.assert_array_equal(learn(Y, reopen).coef_, model.coef_)
    assert model.predict_one(record) == pytest.approx(model.predict([record])[0])
    assert "town=Narvik" in model.coef_names_ and model.n_samples_seen_ == len(y) + 1


def test_penalties_and_starts_by_target():
    X, y = tame(100, 3)
    Y, l2 = np.c_[y, -y], np.array([[0.0, 1, 2], [3, 0, 0]])
    model = GDRegressor(l2=l2).fit(X, Y).partial_fit(X, Y)
    np.testing.assert_array_equal(model.l2_, l2)
    np.testing.assert_allclose(model.coef_[1], GDRegressor(l2=l2[1]).fit(X, -y).coef_, rtol=1e-6)
    still = GDRegressor(learning_rate=1e-300, max_iter=1, tol=None).fit(X, Y, coef_init=l2, intercept_init=[1, 2])
    np.testing.assert_allclose(still.predict(X), X @ l2.T + [1, 2])


def test_assigned_coefficients_and_the_score():
    X, y = tame(100, 3)
    model, Y = GDRegressor(), pd.DataFrame({"a": y, "b": y**2})
    model.coef_, model.intercept_ = [[1, 2, 3], [4, 5, 6]], [7, 8]
    assert model.predict([[1, 0, 0]]).tolist() == [[8, 12]]
    alone = [GDRegressor().fit(X, Y[name]).score(X, Y[name]) for name in Y]
    assert model.fit(X, Y).score(X, Y) == pytest.approx(np.mean(alone))


def test_bad_targets_are_named_and_lose_nothing():
    X, y = tame(50, 3)
    Y = np.c_[y, y, y]
    model, spoiled = GDRegressor().fit(X, Y), Y.copy()
    before, spoiled[7, 2] = model.coef_.copy(), np.nan
    for call, targets, message in [
        (model.fit, spoiled, "column 2 of y.*row 7"),
        (model.partial_fit, spoiled, "row 7, column 2"),
        (model.partial_fit, y, "3 values for each row, not 1"),
        (model.score, y, "shape of the predictions"),
        (GDRegressor().fit(X, y).partial_fit, Y, "1 value for each row, not 3"),
        (gdrs.GDClassifier().fit, Y > 1, "1d array"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(X, targets)
    np.testing.assert_array_equal(model.coef_, before)
    with pytest.raises(ValueError, match="first block's has 3"):
        model.fit_blocks(lambda: [(X, Y), (X, Y[:, :2])])


def test_targets_that_change_places_between_blocks_or_partitions_are_refused():
    X, y = tame(50, 3)
    X, Y = pd.DataFrame(X), pd.DataFrame({"low": y, "high": 100 - y})
    parts = [Y[:25], Y[25:][["high", "low"]]]
    with pytest.raises(ValueError, match=r"^in block 1: y has the columns \['high', 'low'\]"):
        GDRegressor().fit_blocks(lambda: zip([X[:25], X[25:]], parts, strict=True))
    lazy = dd.from_map(lambda number: parts[number], [0, 1], meta=Y[:0], enforce_metadata=False)
    with pytest.raises(ValueError, match=r"a partition of y has the columns \['high', 'low'\]"):
        GDRegressor().fit(dd.from_pandas(X, 2), lazy)
    cut_otherwise = GDRegressor().fit(dd.from_pandas(X, 2), dd.from_pandas(Y, 3))
    np.testing.assert_allclose(cut_otherwise.coef_, GDRegressor().fit(X, Y).coef_)


def test_the_first_target_is_not_blamed_for_other_faults():
    X, y = tame(50, 3)
    Y = pd.DataFrame({"low": y, "high": 100 - y})
    for rows, message in [
        ((np.r_[X[1:], [[0, np.nan, 0]]], Y), "^X contains NaN"),
        ((X, Y, -np.ones(50)), "^sample_weight contains"),
        ((X, Y.assign(high="many")), "^y contains text at row 0, column 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            GDRegressor().fit(*rows)
