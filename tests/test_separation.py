"""The warning for separated classes, against a linear program."""

import os
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from problems import labels, raw
from scipy import sparse
from scipy.optimize import linprog

from gdrs import GDClassifier, SeparationWarning

pytestmark = pytest.mark.filterwarnings("ignore::gdrs.ConvergenceWarning")


def warning(X, y, weights=None, **params):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        GDClassifier(**{"l2": 0} | params).fit(X, y, weights)
    return next((str(each.message) for each in caught if each.category is SeparationWarning), None)


def is_separable(X, y, fit_intercept):
    A = np.c_[(X - X.mean(axis=0)) / (X.std(axis=0) + 1e-300), np.ones(len(y))] if fit_intercept else X
    eye = np.eye(y.max() + 1)
    leads = np.array([np.kron(eye[own] - other, row) for row, own in zip(A, y, strict=True) for other in eye])
    return -linprog(-leads.sum(axis=0), -leads, np.zeros(len(leads)), bounds=(-1, 1)).fun > 1e-6


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ", 120))))
def test_it_warns_just_when_there_is_no_optimum(seed):
    rng = np.random.default_rng(seed)
    rows, columns, classes = rng.choice([12, 30, 100]), rng.integers(1, 6), rng.choice([2, 2, 3, 5])
    X = rng.normal(size=(rows, columns)) if seed % 2 else rng.integers(-1, 2, (rows, columns)).astype(float)
    margins = X @ rng.integers(-1, 2, (columns, classes)) * rng.choice([1, 3, 30]) + rng.gumbel(size=(rows, classes))
    y, fit_intercept = np.unique(margins.argmax(axis=1), return_inverse=True)[1], seed % 5 > 0
    y[0] = y[0] if y.any() else 1
    shown = (X + fit_intercept * rng.integers(0, 100, columns)) * 2.0 ** rng.integers(-9, 9, columns)
    found = warning(sparse.csr_array(shown) if seed % 3 == 0 else shown, y, fit_intercept=fit_intercept)
    assert (found is not None) == is_separable(X, y, fit_intercept)


def mixed(rows=400):
    X, signal = raw(rows, 3)
    return pd.DataFrame(X, columns=["a", "b", "c"]), labels(signal, 2)


@pytest.mark.parametrize(
    "params", [{}, {"tol": 1e-3}, {"tol": 1e-14}, {"tol": None, "max_iter": 60}, {"method": "sgd"}]
)
def test_the_columns_are_named(params):
    X, y = mixed()
    assert "the column 'leak'." in warning(X.assign(leak=y * 2 + np.arange(400) % 3), y, **params)
    town = np.where((y == 1) & (np.arange(400) < 9), "Bodø", np.array(["Oslo", "Bergen"])[np.arange(400) % 2])
    assert "the column 'town=Bodø'." in warning(X.assign(town=town), y, **params)
    assert warning(X, y, **params) is None


def test_columns_that_separate_only_together_are_named():
    X, y = mixed()
    base, is_sure = np.arange(400) % 17, np.arange(400) < 40
    for difference in (2 * y - 1), (2 * y - 1) * is_sure:
        message = warning(X.assign(start=base, end=base + difference), y)
        assert "columns 'end', 'start'." in message or "columns 'start', 'end'." in message


def test_two_groups_of_classes_that_are_mixed_within():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = 2 * (X.sum(axis=1) > 0) + rng.integers(0, 2, 400)
    assert "x0" in warning(X, y)


def test_one_row_that_counts_ends_it():
    X, y = np.arange(200.0)[:, None], np.arange(200) > 70
    y[72] = False
    assert warning(X, y) is None
    assert "x0" in warning(X, y, np.arange(200) != 72)


def test_a_wild_cell_is_no_separation():
    X, y = mixed()
    X.loc[0, "a"] = 1e9
    assert warning(X, y) is None and warning(X, 1 - y) is None


def test_only_columns_without_a_penalty_can_separate():
    X, y = mixed()
    X["leak"] = y
    assert [warning(X, y, l2=l2) is None for l2 in ("auto", 1e-9, {"leak": 0.1}, {"a": 0.1})] == [True] * 3 + [False]
    assert warning(X, y, l1=1e-3) is None


def test_wide_rows_and_dask():
    rng = np.random.default_rng(0)
    assert "more" in warning(rng.normal(size=(60, 2500)), np.arange(60) % 2)
    X = np.c_[np.zeros((40, 2)), np.arange(40.0)]
    assert "the column x2." in warning(da.from_array(X, (15, 3)), X[:, 2] > 7)


def test_an_ordinary_fit_takes_no_pass_for_it():
    (X, signal), passes = raw(3000, 10), {0: [], 1e-300: []}
    for l2, calls in passes.items():
        GDClassifier(l2=l2).fit_blocks(lambda calls=calls: calls.append(1) or [(X, labels(signal, 2))])
    assert passes[0] == passes[1e-300]
