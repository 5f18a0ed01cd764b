"""Equalities that hold for any problem, loss and method."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from problems import (
    LOSSES,
    METHODS,
    assert_honest,
    estimator,
    margins,
    parameters,
    raw,
    tame,
    targets,
    true_gap,
    uneven_weights,
)
from scipy import sparse


@st.composite
def cases(draw, make=raw):
    """A loss, a method, X and y, with enough rows for the classes to overlap."""
    loss, method = draw(st.sampled_from(LOSSES)), draw(st.sampled_from(METHODS))
    X, y = make(draw(st.integers(150, 400)), draw(st.integers(1, 10)), draw(st.integers(0, 1000)))
    return loss, method, X, targets(loss, y)


penalties = st.sampled_from([0.0, 1e-4, 1.0])


def fitted_margins(loss, method, X, y, weights=None, *, at=None, l2=0.0):
    return margins(estimator(loss, method, l2=l2, tol=1e-12).fit(X, y, weights), X if at is None else at)


def assert_same(first, second):
    assert_allclose(first, second, atol=1e-4 * max(1, np.std(second)))


@given(cases(), penalties)
def test_sparse_equals_dense(case, l2):
    loss, method, X, y = case
    X[::2, ::2] = 0
    assert_same(fitted_margins(loss, method, sparse.csr_array(X), y, l2=l2), fitted_margins(*case, l2=l2))


@given(cases(), penalties)
def test_weights_equal_repeats(case, l2):
    loss, method, X, y = case
    weights = uneven_weights(len(y))
    rows = np.repeat(np.arange(len(y)), weights.astype(int))
    assert_same(fitted_margins(*case, weights, l2=l2), fitted_margins(loss, method, X[rows], y[rows], at=X, l2=l2))


@given(cases(tame), st.booleans())
def test_at_a_fixed_rate_a_weightless_row_is_a_dropped_row(case, shuffle):
    loss, method, X, y = case
    kept = uneven_weights(len(y)) > 0
    model = estimator(loss, method, learning_rate=0.05, max_iter=2, tol=None, batch_size=9, shuffle=shuffle)
    assert_allclose(parameters(model.fit(X, y, kept)), parameters(model.fit(X[kept], y[kept])), atol=1e-12)


@given(cases(), st.integers(-40, 40), st.floats(-1e6, 1e6))
def test_a_columns_unit_and_offset_change_no_prediction(case, exponent, offset):
    loss, method, X, y = case
    moved = X.copy()
    moved[:, 0] = (X[:, 0] + offset * X[:, 0].std()) * 10.0**exponent
    assert_same(fitted_margins(loss, method, moved, y), fitted_margins(*case))


@given(cases())
def test_the_order_of_the_rows_changes_no_prediction(case):
    loss, method, X, y = case
    order = np.argsort(y)
    assert_same(fitted_margins(loss, method, X[order], y[order], at=X), fitted_margins(*case))


@pytest.mark.filterwarnings("ignore::gdrs.ConvergenceWarning")
@given(cases(), penalties, st.integers(1, 12), st.sampled_from([1e-2, 1e-5, 1e-8]), st.booleans())
def test_converged_implies_a_small_true_gap(case, l2, max_iter, tol, fixed_rate):
    loss, method, X, y = case
    rate = 0.5 / (1 + l2 + (X**2).sum(axis=1).max()) if fixed_rate else "auto"
    model = estimator(loss, method, learning_rate=rate, l2=l2, max_iter=max_iter, tol=tol).fit(X, y)
    assert model.converged_ == (model.gap_ <= tol)
    assert_honest(model, true_gap(model, X, y))
