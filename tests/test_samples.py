"""Tall fits start on samples: few passes remain, and nothing that a sample misses changes the answer."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import CLASSES, POWERS, amounts, labels, loss_of, parameters
from scipy import sparse

from gdrs import GDClassifier, GDRegressor

ROWS, COLUMNS = 120_000, 24
EXACT = [*POWERS, "logistic"]


@pytest.fixture(scope="module")
def X():
    X = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    X.flags.writeable = False
    return X


def signal(X):
    return 0.5 * X[:, 0] - 0.3 * X[:, 1] + 0.2 * X[:, 2]


def targets(loss, margins):
    if loss in CLASSES:
        return labels(margins, CLASSES[loss], seed=1)
    return amounts(loss, margins, 1) if loss in POWERS else margins + np.random.default_rng(1).standard_t(3, ROWS)


def new(loss, **params):
    return GDClassifier(**params) if loss in CLASSES else GDRegressor(loss=loss, **params)


def from_zero(loss, X, y, weights=None, **params):
    """A given start takes no sample."""
    width = (CLASSES[loss], X.shape[1]) if loss == "softmax" else X.shape[1]
    return new(loss, tol=1e-11, **params).fit(X, y, weights, coef_init=np.zeros(width))


def objective(model, X, y, weights=None):
    coef = np.atleast_2d(model.coef_)
    values, _ = loss_of(model)(y, X @ coef.T + model.intercept_)
    return np.average(values, weights=weights) + np.sum(model.l2_ * coef**2 / 2 + model.l1_ * abs(coef))


def assert_as_from_zero(model, loss, X, y, weights=None, **params):
    best = from_zero(loss, X, y, weights, **params)
    assert model.converged_
    assert -1e-10 < objective(model, X, y, weights) / objective(best, X, y, weights) - 1 < model.gap_ + 1e-13


def full_passes(model, X, y):
    """Less those for the shape, the sample and a classifier's labels."""
    reads = []
    model.fit_blocks(lambda: reads.append(1) or [(X, y)])
    return len(reads) - 2 - isinstance(model, GDClassifier)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("loss", EXACT)
def test_three_full_passes_remain(loss, is_sorted, X):
    y = targets(loss, signal(X))
    order = np.lexsort([X[:, 0], y]) if is_sorted else slice(None)
    model = new(loss)
    assert full_passes(model, X[order], y[order]) <= 3 + is_sorted
    assert_as_from_zero(model, loss, X, y)


@pytest.mark.parametrize("loss", ["softmax", "huber"])
def test_the_other_losses_start_near_their_optimum(loss, X):
    y = targets(loss, signal(X))
    model = new(loss).fit(X, y)
    assert model.loss_curve_[0] == pytest.approx(model.loss_curve_[-1], rel=0.02)
    assert_allclose(parameters(model), parameters(from_zero(loss, X, y)), atol=1e-4)


def test_hubers_scale_still_leaves_out_a_target_that_half_the_rows_have(X):
    y = np.where(np.arange(ROWS) % 1000 < 501, 7.0, targets("huber", signal(X)))
    assert new("huber").fit(X, y).huber_delta_ == pytest.approx(from_zero("huber", X, y).huber_delta_, rel=1e-3)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_a_rare_class_in_one_run_of_rows_is_drawn(loss, X):
    y = np.minimum(amounts("poisson", signal(X) - 6.5), 1).astype(int)
    order, model = np.argsort(y), new(loss)
    assert full_passes(model, X[order], y[order]) <= 5
    assert model.loss_curve_[0] == pytest.approx(model.loss_curve_[-1], rel=0.01)
    assert_as_from_zero(model, loss, X, y)


@pytest.mark.parametrize("loss", EXACT)
def test_rare_levels_and_gaps_of_a_table_are_drawn(loss, X):
    level = np.minimum(np.arange(ROWS) // 25, 20)
    y = targets(loss, signal(X) + 2 * np.sin(level) * (level < 20))
    table = pd.DataFrame({"a": X[:, 0], "level": pd.Categorical(level), "b": np.where(X[:, 3] > 1, np.nan, X[:, 1])})
    model = new(loss, missing="learn", l2=1e-6).fit(table, y)
    encoded = np.column_stack([table.a, table.b.fillna(table.b.mean()), np.eye(21)[level], table.b.isna()])
    assert model.loss_curve_[0] == pytest.approx(model.loss_curve_[-1], rel=0.01)
    assert_as_from_zero(model, loss, encoded, y, l2=1e-6)


@pytest.mark.parametrize("loss", EXACT)
def test_a_rare_column_and_a_wild_cell_that_the_sample_misses(loss, X):
    X = X.copy()
    X[:, 5] = np.isin(np.arange(ROWS), [70_001, 70_002, 70_003])
    y = targets(loss, signal(X))
    X[90_001, 0], y[70_001:70_004], y[90_001] = 1e9, [1, 1, 0] if loss == "logistic" else 50, loss != "logistic"
    assert_as_from_zero(new(loss).fit(X, y), loss, X, y)


@pytest.mark.parametrize(
    "params", [{"l1": 1e-3}, {"offset": 0}, {"bounds": (0, 0.4)}, {"fit_intercept": False}], ids=str
)
def test_weighted_sparse_rows_under_any_penalty(params, X):
    X, weights = X * (abs(X) > 1), np.arange(ROWS) % 7 * np.linspace(0, 3, ROWS)
    y = targets("poisson", signal(X))
    model = new("poisson", **params).fit(sparse.csr_array(X), y, weights)
    assert model.loss_curve_[0] == pytest.approx(model.loss_curve_[-1], rel=0.02)
    assert_as_from_zero(model, "poisson", X, y, weights, **params)


def test_threads_and_dask_give_the_same_fit(X):
    y = targets("poisson", signal(X))
    alone = parameters(new("poisson", n_jobs=1).fit(X, y))
    assert_array_equal(parameters(new("poisson", n_jobs=3).fit(X, y)), alone)
    lazy = new("poisson").fit(da.from_array(X, (50_000, COLUMNS)), da.from_array(y, 50_000))
    assert lazy.n_iter_ <= 3
    assert_allclose(parameters(lazy), alone, atol=1e-4)


def test_a_bad_cell_is_named_by_its_own_row(X):
    X = X.copy()
    X[50_000:60_000, 3] = np.nan
    with pytest.raises(ValueError, match="row 50000, column 3"):
        new("logistic").fit(X, X[:, 0] > 0)


@pytest.mark.parametrize(("shape", "classes"), [((150, 1500), 5), ((1500, 520), 5)])
@pytest.mark.parametrize("correlation", [0, 1], ids=["white", "correlated"])
def test_wide_classes_get_a_matrix_only_if_the_diagonal_is_slow(shape, classes, correlation):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape).cumsum(axis=1) if correlation else rng.normal(size=shape)
    # In memory, so few rows would be restated with one column each.
    model = GDClassifier().fit_blocks(lambda: [(X, labels(X[:, -1], classes))])
    assert model.converged_
    assert (model._fitted.model.preconditioner == "diagonal") == (not correlation)


def test_many_classes_on_white_columns_still_leave_a_stream_its_matrix():
    X = np.random.default_rng(0).normal(size=(4000, 20))
    y = labels(X[:, 0], 100)
    model = GDClassifier().fit(X, y)
    assert model._fitted.model.preconditioner == "exact"
    best = GDClassifier(tol=1e-11).fit(X, y)
    assert objective(model, X, y) == pytest.approx(objective(best, X, y), rel=1e-8)
