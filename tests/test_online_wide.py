"""partial_fit with columns that are unused, late, or too many for one matrix."""

import pickle

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from streams import WIDEST_MATRIX, Case, cases, rms, state, theta

import gdrs


def in_matrix(model):
    return model._fitted.export()[1]["matrix_columns"].astype(int).tolist()


def test_all_columns_in_use_share_the_matrix_up_to_its_documented_width():
    X, y = problems.raw(3, WIDEST_MATRIX + 1)
    model = gdrs.GDRegressor().partial_fit(X * (np.arange(WIDEST_MATRIX + 1) > 0), y)
    assert in_matrix(model) == list(range(1, WIDEST_MATRIX + 1))
    assert len(in_matrix(model.partial_fit(X[:1], y[:1]))) == 31


def test_many_classes_end_the_matrices_sooner():
    model = gdrs.GDClassifier().partial_fit(np.ones((1, 200)), [0], classes=range(500))
    assert len(in_matrix(model)) == 31


@pytest.mark.parametrize("size", [1, 100])
def test_unused_columns_change_neither_the_model_nor_its_size(size):
    X, y = problems.raw(600, 20)
    spread = sparse.csr_array((X.ravel(), np.tile(50_000 * np.arange(20), 600), 20 * np.arange(601)), (600, 2**20))
    narrow, wide = (Case("narrow", "squared_error").streamed(rows, y, cuts=range(0, 600, size)) for rows in (X, spread))
    assert len(pickle.dumps(wide)) < len(pickle.dumps(narrow)) + 20
    assert rms(wide.predict(spread) - narrow.predict(X)) < 1e-6


@pytest.mark.parametrize("half_life", [None, 300])
def test_it_does_not_matter_in_which_call_a_column_comes_or_the_stream_grows_wide(half_life):
    X, y = problems.scattered(700, 560)
    streams = [
        Case("narrow", "squared_error").streamed(X, y, cuts=cuts, half_life=half_life) for cuts in ((), [90, 91])
    ]
    assert len(in_matrix(streams[0])) == 31
    assert_allclose(streams[0].predict(X), streams[1].predict(X), atol=1e-6)


@pytest.mark.parametrize("rows", [1, 300])
def test_without_a_prior_a_stream_refuses_to_grow_wide_and_loses_nothing(rows):
    X, y = problems.raw(300, WIDEST_MATRIX + 1)
    model = gdrs.GDRegressor(prior=None).partial_fit(X * (np.arange(WIDEST_MATRIX + 1) < 5), y)
    before = state(model)
    with pytest.raises(ValueError, match=r"prior=None .* 512 columns in use"):
        model.partial_fit(X[:rows], y[:rows])
    assert state(model) == before


@pytest.mark.parametrize("first_row", [0, 4000])
def test_correlated_numbers_join_the_matrix_whenever_they_begin(first_row):
    X, y = problems.scattered(20_000, 1500)
    rng = np.random.default_rng(1)
    numbers = (rng.normal(size=(20_000, 1)) + 0.03 * rng.normal(size=(20_000, 40))) * (np.arange(20_000) >= first_row)[
        :, None
    ]
    X, y = sparse.hstack([X, numbers], format="csr"), y + (numbers[:, 0] - numbers[:, 1]) / 0.03
    model = gdrs.GDRegressor().partial_fit(X[:19_000], y[:19_000])
    assert set(in_matrix(model)) >= set(range(1500, 1540))
    assert rms(model.predict(X[19_000:]) - y[19_000:]) < 1.2


def test_a_wide_stream_with_l1_has_exact_zeros():
    X = np.random.default_rng(0).normal(size=(6000, 601))
    X, y = X[:, 1:], X[:, 0] + X[:, [1, 100, 599]].sum(axis=1)
    assert np.flatnonzero(gdrs.GDRegressor(l1=0.1).partial_fit(X, y).coef_).tolist() == [0, 99, 598]


@cases("wide")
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


def test_a_row_changes_only_the_matrix_and_the_coefficients_of_its_nonzeros():
    X, y = problems.scattered(3001, 100_000)
    model = gdrs.GDRegressor().partial_fit(X[:-1], y[:-1])
    before = model.coef_.copy()
    changed = np.flatnonzero(model.partial_fit(X[-1:], y[-1:]).coef_ != before)
    assert_array_equal(changed, np.union1d(X[-1:].indices, in_matrix(model)))


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_one_pass_over_sparse_rows_in_any_units_comes_near_the_noise(loss, unit):
    X, y = problems.scattered(42_000, 1000)
    X = X @ sparse.diags_array(unit * 10 ** np.random.default_rng(1).uniform(-1, 1, 1000))
    model = Case("wide", loss).streamed(X[:40_000], y[:40_000])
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


@cases("wide", losses=["logistic", "softmax"])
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
