"""Every kind of preconditioner, forced whatever it costs, leads to the optimum and says so."""

import numpy as np
import pytest
from problems import assert_optimal, estimator, raw, targets, uneven_weights
from scipy import sparse

from gdrs import GDClassifier, GDRegressor

OF_COLUMNS = ["diagonal", "exact", "by entry", "single", "sketch", "single sketch"]


def kind_of(model):
    return model._fitted.model.preconditioner


def rows_for(kind):
    """A sketch needs thousands of rows, and the row space fewer rows than columns."""
    return raw(*((40, 60) if kind == "row space" else (5600 if "sketch" in kind else 500, 5)))


@pytest.mark.parametrize("kind", [*OF_COLUMNS, "row space"])
def test_every_loss_method_and_storage_reaches_the_optimum(force, kind, loss, method, store):
    X, y = rows_for(kind)
    X, y, weights = store(X), targets(loss, y), uneven_weights(len(y))
    kind = "exact" if kind == "by entry" and sparse.issparse(X) else kind  # which adds sparse rows by entry
    force(kind)
    model = estimator(loss, method, l2=0.01).fit(X, y, weights)
    assert_optimal(model, X, y, weights)
    assert kind_of(model) == kind


@pytest.mark.parametrize("kind", OF_COLUMNS)
@pytest.mark.parametrize("penalty", [{}, {"l1": 0.01}, {"l1": 0.01, "l2": 0.01}], ids=str)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_penalty_reaches_the_optimum(force, kind, loss, penalty, fit_intercept):
    X, y = rows_for(kind)
    force(kind)
    model = estimator(loss, fit_intercept=fit_intercept, **penalty).fit(X, targets(loss, y))
    assert_optimal(model, X, targets(loss, y))
    assert kind_of(model) == kind


@pytest.mark.parametrize("kind", ["single", "sketch", "single sketch"])
@pytest.mark.parametrize("distance", [1e-4, 1e-7, 0])
def test_a_rough_matrix_hides_no_weak_direction(force, kind, distance):
    X, y = raw(6000, 6)
    hidden = np.random.default_rng(1).normal(size=len(y))
    X[:, 1] = X[:, 0] + distance * X[:, 0].std() * hidden
    force(kind)
    assert_optimal(GDRegressor().fit(X, y + 10 * hidden), X, y + 10 * hidden)


@pytest.mark.parametrize("kind", ["sketch", "single sketch"])
def test_a_sketch_sees_every_one_row_category(force, kind, store):
    X, y = raw(9000, 40)
    X[:, :30] = np.eye(9000, 30)
    force(kind)
    assert_optimal(GDRegressor().fit(store(X), y), X, y)


@pytest.mark.parametrize(
    ("model", "shape", "kind"),
    [
        (GDRegressor(), (2000, 10), "exact"),
        (GDRegressor(), (3000, 600), "single"),
        (GDRegressor(), (50, 600), "row space"),
        (GDClassifier(), (100_000, 200), "single sketch"),
    ],
)
def test_the_cost_rules_choose_each_kind_where_it_pays(model, shape, kind):
    X, y = raw(*shape)
    assert kind_of(model.fit(X, targets("logistic", y))) == kind
