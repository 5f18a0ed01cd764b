"""A fit pays only for the columns in use, and the empty ones change nothing."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import estimator, raw, targets, uneven_weights
from scipy import sparse

from gdrs import GDRegressor


def spread_out(X, declared):
    """CSR with the columns of X far apart among empty ones, and where they are."""
    places, cells = np.linspace(3, declared - 1, X.shape[1]).astype(int), sparse.coo_array(X)
    return sparse.csr_array((cells.data, (cells.row, places[cells.col])), shape=(len(X), declared)), places


@pytest.mark.parametrize("form", ["CSR", "C", "F", "float32"])
@pytest.mark.parametrize("l2", [0.0, "auto"])
def test_a_wide_fit_is_the_narrow_fit(loss, method, form, l2):
    (X, y), weights = raw(400, 5), uneven_weights(400)
    X, y = X.astype(np.float32).astype(float), targets(loss, y)
    wide, places = spread_out(X, 1 << 18 if form == "CSR" else 513)
    wide = wide if form == "CSR" else wide.toarray().astype(np.float32) if form == "float32" else wide.toarray(form)
    model, narrow = (estimator(loss, method, l2=l2, tol=1e-12).fit(rows, y, weights) for rows in (wide, X))
    assert model._fitted.model.preconditioner == "exact"
    assert_allclose(model.coef_[..., places], narrow.coef_, rtol=1e-4)
    assert np.count_nonzero(model.coef_) == narrow.coef_.size
    assert_allclose(model.l2_[places], narrow.l2_)


def test_blocks_dask_a_start_and_a_callback_count_the_declared_columns():
    X, y = raw(600, 6)
    X[:300, 0] = X[300:, 5] = 0
    (wide, places), seen = spread_out(X, 5000), []
    expected = GDRegressor().fit(wide, y, coef_init=np.ones(5000), callback=lambda state: seen.append(state.coef))
    assert_array_equal(seen[-1], expected.coef_)
    assert_allclose(expected.coef_[places], GDRegressor().fit(X, y).coef_)
    blocks = GDRegressor().fit_blocks(lambda: [(wide[:300], y[:300]), (wide[300:].toarray(), y[300:])])
    with dask.config.set(scheduler="synchronous"):
        lazy = GDRegressor().fit(da.from_array(wide.toarray(), (200, 5000)), y)
    for model in blocks, lazy:
        assert_allclose(model.coef_, expected.coef_, rtol=1e-8)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "row 7, column {}"), (1e200, "column {} of X varies")])
def test_an_error_names_the_declared_column(value, message, store):
    X, y = raw(50, 4)
    X[7, 2] = value
    wide, places = spread_out(X, 2000)
    with pytest.raises(ValueError, match=message.format(places[2])):
        GDRegressor().fit(store(wide.toarray()), y)


@pytest.mark.parametrize("declared", [513, 1 << 20])
def test_a_stream_carries_on_exactly_from_a_fit_and_its_file_is_small(declared, tmp_path):
    X, y = raw(900, 20)
    X[:500, 7] = 0
    wide, places = spread_out(X, declared)
    model = GDRegressor(prior=None).fit(wide[:500], y[:500])
    model.save(tmp_path / "model.gdrs")
    assert (tmp_path / "model.gdrs").stat().st_size < 10_000
    assert_allclose(model.partial_fit(wide[500:], y[500:]).coef_[places], GDRegressor().fit(X, y).coef_, rtol=1e-6)


def test_rows_with_no_value_at_all_give_the_mean():
    model = GDRegressor().fit(sparse.csr_array((3, 1000)), [1, 2, 6])
    assert (model.intercept_, model.coef_.any()) == (pytest.approx(3), False)
