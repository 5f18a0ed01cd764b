"""partial_fit past the width where it keeps a matrix."""

import pickle

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from streams import WIDEST_MATRIX, Case, cases, rms, theta

import gdrs


def test_the_matrix_is_kept_up_to_its_documented_width():
    narrow, wide = (
        len(pickle.dumps(gdrs.GDRegressor().partial_fit(*problems.tame(3, columns))))
        for columns in (WIDEST_MATRIX, WIDEST_MATRIX + 1)
    )
    assert narrow > 8 * WIDEST_MATRIX**2 > 20 * wide


def test_many_classes_end_the_matrices_sooner():
    model = gdrs.GDClassifier().partial_fit(np.ones((1, 200)), [0], classes=range(500))
    assert len(pickle.dumps(model)) < 8 * 10 * 200 * 500


@cases("adaptive")
@pytest.mark.parametrize("container", [sparse.csr_array, sparse.csc_matrix, np.asfortranarray])
@pytest.mark.parametrize("options", [{}, {"l2": 0.01, "half_life": 100}], ids=str)
def test_wide_dense_equals_sparse(case, container, options):
    (X, y), weights = case.rows(400), problems.uneven_weights(400)
    expected, model = (case.streamed(rows, y, weights, [1, 150], **options) for rows in (X, container(X)))
    assert_array_equal(theta(model), theta(expected))


def test_duplicate_unsorted_and_zero_entries_mean_their_sum():
    rng = np.random.default_rng(0)
    values, columns = rng.integers(-2, 3, 2000).astype(float), rng.integers(0, 30, 2000)
    X, y = sparse.csr_array((values, columns, np.arange(0, 2001, 10)), shape=(200, 600)), rng.normal(size=200)
    assert_allclose(*(theta(gdrs.GDRegressor().partial_fit(rows, y)) for rows in (X, X.toarray())), atol=1e-9)


def test_a_row_changes_only_the_coefficients_of_its_nonzeros():
    X, y = problems.scattered(3001, 100_000)
    model = gdrs.GDRegressor().partial_fit(X[:-1], y[:-1])
    before = model.coef_.copy()
    assert_array_equal(np.flatnonzero(model.partial_fit(X[-1:], y[-1:]).coef_ != before), X[-1:].indices)


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_one_pass_over_sparse_rows_in_any_units_comes_near_the_noise(loss, unit):
    X, y = problems.scattered(42_000, 1000)
    X = X @ sparse.diags_array(unit * 10 ** np.random.default_rng(1).uniform(-1, 1, 1000))
    model = Case("adaptive", loss).streamed(X[:40_000], y[:40_000])
    assert y.std() > 3
    assert rms(model.predict(X[40_000:]) - y[40_000:]) < 1.1


def test_a_timestamp_beside_sparse_columns_does_no_harm():
    X, y = problems.scattered(30_000, 1000)
    X = sparse.hstack([X, 1.4e9 + 60.0 * np.arange(30_000)[:, None]], format="csr")
    model = gdrs.GDRegressor().partial_fit(X[:29_000], y[:29_000])
    assert rms(model.predict(X[29_000:]) - y[29_000:]) < 1.15


def test_one_pass_over_raw_dense_columns_explains_nearly_all_of_the_target():
    X, y = problems.raw(6500, 600)
    assert gdrs.GDRegressor().partial_fit(X[:6000], y[:6000]).score(X[6000:], y[6000:]) > 0.95


@cases("adaptive", losses=["logistic", "softmax"])
def test_a_wide_classifier_predicts_new_rows_nearly_as_well_as_a_fit(case):
    X, y = problems.scattered(25_000, 1000)
    y = case.targets(y)
    streamed, fitted = (
        log_loss(y[20_000:], model.predict_proba(X[20_000:]))
        for model in (case.streamed(X[:20_000], y[:20_000]), case.model().fit(X[:20_000], y[:20_000]))
    )
    assert streamed < 1.03 * fitted


def test_a_wide_stream_carries_on_with_the_weight_of_the_fit():
    X, y = problems.scattered(42_000, 1000)
    model = gdrs.GDRegressor(l2=1e-5).fit(X[:20_000], y[:20_000])
    before = model.predict(X[40_000:])
    model.partial_fit(X[20_000:20_010], y[20_000:20_010])
    assert 0 < rms(model.predict(X[40_000:]) - before) < 0.05
    model.partial_fit(X[20_010:40_000], y[20_010:40_000])
    assert rms(model.predict(X[40_000:]) - y[40_000:]) < 1.02 * rms(before - y[40_000:])


def test_a_wide_stream_with_l2_comes_near_the_penalised_optimum():
    X, y = problems.scattered(20_000, 600)
    model = gdrs.GDRegressor(l2=0.02).partial_fit(X, y)
    best = gdrs.GDRegressor(l2=0.02).fit(X, y)
    streamed, fitted = (problems.squared_objective(m.coef_, m.intercept_, X, y, l2=0.02) for m in (model, best))
    assert streamed < 1.1 * fitted


def test_a_sparse_chunk_that_declares_too_many_columns_is_refused():
    with pytest.raises(ValueError, match="the limit is"):
        gdrs.GDRegressor().partial_fit(sparse.csr_array((1, 1 << 40)), [1.0])


@pytest.mark.parametrize("options", [{}, {"half_life": 50, "l2": 0.01}])
def test_full_and_nearly_empty_dense_rows_are_learned_like_their_sparse_copies(options):
    X, y = problems.raw(300, 523)
    rng = np.random.default_rng(1)
    X *= rng.random(X.shape) < rng.choice([0, 0.02, 0.5, 1], size=(300, 1))
    dense, stored = (gdrs.GDRegressor(**options).partial_fit(rows, y) for rows in (X, sparse.csr_array(X)))
    assert_allclose(dense.predict(X), stored.predict(X), rtol=1e-8)
