"""SciPy's sparse formats give the dense result, and broken ones an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_optimal, estimator, parameters, scattered, tame, targets
from scipy import sparse

from gdrs import GDRegressor

RATES = [{"tol": 1e-14}, {"learning_rate": 0.02, "max_iter": 3, "tol": None}]


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64, bool])
def test_every_format_gives_the_dense_result(form, kind, dtype):
    X, y = tame(60, 5)
    X = (4 * X).astype(dtype)
    stored = getattr(sparse, f"{form}_{kind}")(X)
    model = GDRegressor().fit(stored, y)
    assert_optimal(model, X, y)
    assert_allclose(model.predict(stored), model.predict(X), rtol=1e-12)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("params", [*RATES, {**RATES[1], "l1": 0.02}], ids=["auto", "fixed", "fixed l1"])
def test_unsorted_duplicate_read_only_entries_are_added_up_and_left_alone(loss, method, index, params):
    if "l1" not in params:
        params = {**params, "l2": 0.01}
    rng = np.random.default_rng(0)
    X = sparse.csr_array((rng.normal(size=1200), rng.integers(0, 9, 1200), np.arange(0, 1201, 6)), shape=(200, 9))
    X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
    table = X.copy().toarray()
    y, before = targets(loss, table[:, 0] + rng.normal(size=200)), X.indices.copy()
    for array in (X.data, X.indices, X.indptr):
        array.flags.writeable = False
    fits = [parameters(estimator(loss, method, **params).fit(rows, y)) for rows in (X, table)]
    assert_allclose(*fits, atol=1e-6 if params["tol"] else 1e-12)
    assert_array_equal(X.indices, before)


def test_a_matrix_without_entries_gives_the_mean(method):
    model = GDRegressor(method).fit(sparse.csr_array((5, 3)), np.arange(5))
    assert_allclose(parameters(model), [0, 0, 0, 2], atol=1e-4)


def test_millions_of_columns_work(method):
    X, y = scattered(500, 40)
    wide = sparse.csr_array((X.data, X.indices * 50_000, X.indptr), shape=(500, 2_000_000))
    model = GDRegressor(method, l2=0.1).fit(wide, y)
    assert np.count_nonzero(model.coef_) == 40
    assert_allclose(model.predict(wide), GDRegressor(l2=0.1).fit(X.toarray(), y).predict(X), atol=2e-3)


BREAKAGES = [
    ("indices", 7, -1),
    ("indices", 7, 10**9),
    ("indices", -1, 40),
    ("indptr", 0, 1),
    ("indptr", 3, -5),
    ("indptr", 3, 0),
    ("indptr", 3, 10**9),
    ("indptr", -1, 10**9),
]


@pytest.mark.parametrize(("array", "place", "value"), BREAKAGES)
@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_broken_index_is_a_value_error(method, form, array, place, value):
    X, y = tame(40, 40)
    model, X = GDRegressor().fit(X, y), sparse.csr_array(X).asformat(form)
    getattr(X, array)[place] = value
    with pytest.raises(ValueError, match="broken sparse matrix"):
        model.predict(X)
    for params in RATES:
        with pytest.raises(ValueError, match="broken sparse matrix"):
            GDRegressor(method, **params).fit(X, y)


@pytest.mark.parametrize("array", ["data", "indices", "indptr"])
def test_a_truncated_array_is_a_value_error(array):
    X, y = scattered(30, 6)
    setattr(X, array, getattr(X, array)[:-2])
    with pytest.raises(ValueError, match="broken sparse matrix"):
        GDRegressor().fit(X, y)
