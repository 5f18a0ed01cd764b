"""converged_ is never wrong: seeded fuzzing against an independent optimum, and the cases that once fooled it.

`FUZZ=5000 pytest tests/test_verdict.py` tries that many problems.
"""

import os
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import (
    CLASSES,
    LOSSES,
    METHODS,
    assert_optimal,
    estimator,
    labels,
    loss_of,
    margins,
    parameters,
    tame,
    targets,
)
from scipy import optimize, sparse

from gdrs import ConvergenceWarning, GDClassifier, GDRegressor, SeparationWarning


def objective_of(model, X, y):
    """The objective and its gradient, in the positive and negative parts of the parameters, in which L1 is smooth."""
    loss, A = loss_of(model), np.column_stack([X, np.full(len(y), float(model.fit_intercept))])
    l1, l2 = np.append(np.full(X.shape[1], model.l1), 0), np.append(model.l2_, 0)

    def objective(parts):
        positive, negative = parts.reshape(2, -1, A.shape[1])
        theta = positive - negative
        values, slopes = loss(y, A @ theta.T)
        gradient = slopes.T @ A / len(y) + l2 * theta
        value = values.mean() + (l1 * (positive + negative)).sum() + (l2 * theta**2).sum() / 2
        return value, np.ravel([l1 + gradient, l1 - gradient])

    return objective


def excess(model, X, y, is_tame=None):
    """How far the objective lies above the lowest that SciPy finds, from the model and from the tame rows' optimum."""

    def descend(objective, start):
        options = {"ftol": 1e-15, "gtol": 1e-13, "maxiter": 400}
        return optimize.minimize(objective, start, jac=True, bounds=optimize.Bounds(0, np.inf), options=options).x

    theta = np.column_stack([np.atleast_2d(model.coef_), model.intercept_])
    own, objective = np.maximum(np.ravel([theta, -theta]), 0), objective_of(model, X, y)
    is_tame = np.ones(len(y), bool) if is_tame is None else is_tame
    rival = descend(objective_of(model, X[is_tame], y[is_tame]), 0 * own)
    lowest = min(objective(descend(objective, start))[0] for start in (own, rival))
    return (objective(own)[0] - lowest) / max(lowest, 1e-12)


def hard_problem(rng):
    """Rows with some of: wild cells, a rare level of one class, a repeated column, and classes in far-apart groups."""
    loss, kind = rng.choice(LOSSES), rng.choice([None, None, "diagonal", "exact", "by entry", "single", "sketch"])
    rows, columns = 4200 if kind == "sketch" else rng.choice([12, 60, 400]), rng.integers(2, 6)
    X = rng.normal(size=(rows, columns)) + rng.choice([0, 1]) * rng.normal(size=(rows, 1))
    signal = X @ rng.normal(size=columns)
    y = labels(signal, CLASSES[loss], rng.integers(99)) if loss in CLASSES else signal + rng.standard_t(2, rows)
    if loss == "softmax" and rng.random() < 0.4:
        y = np.unique(y % 2 + 2 * (X[:, 0] > 0), return_inverse=True)[1]
        X[:, 0] += rng.choice([0.1, 3]) * np.sign(X[:, 0])
    if rng.random() < 0.3:
        X[:, -1] = np.arange(rows) < rng.integers(1, 4)
    elif rng.random() < 0.2:
        X[:, -1] = X[:, 0]
    is_tame = np.ones(rows, bool)
    for row in rng.choice(rows, rng.choice([0, 1, 1, 3]), replace=False):
        X[row, rng.integers(columns)], is_tame[row] = (
            rng.choice([-1, 1]) * 10 ** rng.choice([3.0, 4, 6, 9, 15, 30]),
            False,
        )
    penalty = rng.choice([{}, {"l2": 1e-3}, {"l2": 1e-9}, {"l2": "auto"}, {"l1": 1e-3}, {"l1": 1e-2, "l2": 1e-2}])
    method = "batch" if "l1" in penalty else rng.choice([*METHODS, "batch"])
    model = estimator(str(loss), str(method), fit_intercept=rng.random() < 0.8, max_iter=300, **penalty)
    return model, kind and str(kind), X, y, is_tame


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ", 150))))
def test_a_fit_that_says_it_has_converged_has(seed, force):
    assert_verdict_holds(seed, force, hard_problem, excess)


def assert_verdict_holds(seed, force, hard_problem, excess):
    rng = np.random.default_rng(seed)
    model, kind, X, y, is_tame = hard_problem(rng)
    force(kind)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(sparse.csr_array(X) if kind != "by entry" and rng.random() < 0.3 else X, y)
    assert sum(each.category is not SeparationWarning for each in caught) == (not model.converged_)
    assert not model.converged_ or excess(model, X, y, is_tame) < 3 * model.tol


@pytest.mark.parametrize("penalty", [{}, {"l2": 1e-3}, {"l2": "auto"}, {"l1": 1e-3}], ids=str)
@pytest.mark.parametrize("cells", [[1e9], [1e4, 1e9, 1e15], [9.97e36], [1e130]], ids=str)
@pytest.mark.parametrize("classes", [2, 3])
def test_huge_cells_on_their_labels_side_hide_no_column(classes, cells, penalty, method, store):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y, is_tame = labels(X @ [3, 1, -1], classes), np.arange(600) >= len(cells)
    X[~is_tame, 0], y[~is_tame] = cells, classes - 1
    model = GDClassifier("batch" if "l1" in penalty else method, **{"l2": 0.0, **penalty}).fit(store(X), y)
    assert model.converged_
    assert excess(model, X, y, is_tame) < 3 * model.tol


@pytest.mark.parametrize("cell", [1e9, 1e20, 9.97e36])
def test_a_huge_cell_on_the_other_side_rightly_holds_its_coefficient_near_zero(cell):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = labels(X @ [3, 1, -1], 2)
    X[0, 0], y[0] = cell, 0
    model, without = GDClassifier(l2=0).fit(X, y), GDClassifier(l2=0).fit(X[1:, 1:], y[1:])
    assert model.converged_
    assert_allclose(parameters(model), [0, *parameters(without)], atol=1e-3)


@pytest.mark.filterwarnings("ignore::gdrs.SeparationWarning")
@pytest.mark.parametrize("l2", [0, 1e-9])
@pytest.mark.parametrize("seed", range(6))
def test_two_groups_of_classes_that_could_move_further_apart_are_not_at_their_optimum(seed, l2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 2))
    y = labels(X[:, 1], 2) + 2 * (X[:, 0] > 0)
    model = GDClassifier(l2=l2, tol=1e-7).fit(X, y)
    assert excess(model, X, y) < model.tol


def test_a_fixed_rate_is_not_fooled_by_a_huge_cell():
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = labels(X @ [3, 1, -1], 2)
    X[0, 0], y[0] = 1e9, 1
    start = GDClassifier(l2=0).fit(X[:, 1:], y)
    with pytest.warns(ConvergenceWarning):
        GDClassifier(l2=0, learning_rate=1e-30, max_iter=2, tol=1e-5).fit(
            X, y, coef_init=[2e-8, *start.coef_[0]], intercept_init=start.intercept_
        )


@pytest.mark.parametrize("penalty", [{"l1": 1e-4}, {"l2": 1e-7}], ids=str)
def test_a_fixed_rate_counts_the_penalty_on_a_column_of_ones(penalty):
    X, y = tame(200, 2)
    X, y = np.column_stack([np.ones(200), X]), y + 1000
    with pytest.warns(ConvergenceWarning):
        model = GDRegressor(learning_rate=0.3, **penalty).fit(X, y)
    assert model.gap_ == pytest.approx(excess(model, X, y), rel=0.01)


@pytest.mark.parametrize("penalty", [{"l1": 1e-6}, {"l2": 1e-7}], ids=str)
def test_a_fixed_rate_counts_the_penalty_on_the_classes_common_shift(penalty):
    X, y = tame(200, 2)
    y, model = targets("softmax", y), estimator("softmax", learning_rate=1.0, **penalty)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y, coef_init=np.full((3, 2), 50))
    assert model.gap_ >= excess(model, X, y) > 1e-4


def shares_of_one(rows, dtype):
    rng = np.random.default_rng(0)
    X = rng.dirichlet([2, 3, 4], rows).astype(dtype)
    return X, X @ [1, 2, 3] + 0.3 * rng.normal(size=rows)


@pytest.mark.parametrize("widen", [np.float32, np.float64], ids=["as it is", "widened"])
@pytest.mark.parametrize("rows", [40, 30_000])
def test_float32_shares_that_add_up_to_one_are_collinear(rows, widen, loss, method, store):
    (X, y), exact = shares_of_one(rows, np.float32), shares_of_one(rows, np.float64)[0]
    y = targets(loss, y)
    model = estimator(loss, method).fit(store(X.astype(widen)), y)
    assert_allclose(margins(model, exact.round(3)), margins(estimator(loss).fit(exact, y), exact.round(3)), atol=0.01)


def test_a_float32_column_at_the_end_of_its_digits_is_used_if_it_explains_the_target():
    rng = np.random.default_rng(0)
    X = (1000.1 + 6.1e-5 * rng.integers(0, 4, (500, 1))).astype(np.float32)
    y = (X[:, 0].astype(float) - 1000.1) / 6.1e-5 + 0.1 * rng.normal(size=500)
    assert GDRegressor().fit(X, y).score(X, y) > 0.98


@pytest.mark.parametrize("rows", [300, 50_000])
@pytest.mark.parametrize("kind", ["exact", "single"])
def test_two_nanosecond_timestamps_are_told_apart(rows, kind, force, method):
    rng = np.random.default_rng(0)
    sent, latency = (1.7e18 + rng.uniform(0, 3e16, rows)).astype(np.int64), rng.exponential(50e3, rows)
    X, y = np.c_[sent, sent + latency.astype(np.int64)], latency / 50e3 + 0.1 * rng.normal(size=rows)
    force(kind)
    with pytest.warns(ConvergenceWarning, match="rounding"):
        assert GDRegressor(method).fit(X, y).score(X, y) > 0.98
    assert GDRegressor(method, tol=1e-4).fit(X, y).score(X, y) > 0.98
    assert GDClassifier(method, l2=0, tol=1e-3).fit(X, y > 0.7).score(X, y > 0.7) > 0.9


def test_a_quintic_in_the_year_is_fitted():
    rng = np.random.default_rng(0)
    year = rng.uniform(2000, 2024, 2000)
    X, y = year[:, None] ** np.arange(1, 6), np.polynomial.legendre.legval((year - 2012) / 12, [0, 0, 0, 0, 0, 1])
    assert GDRegressor(tol=1e-3).fit(X, y + 0.01 * rng.normal(size=2000)).score(X, y) > 0.999


def test_float32_spectra_keep_the_weak_directions_that_are_above_their_rounding():
    rng = np.random.default_rng(0)
    X = (3 + rng.normal(size=(300, 3)) @ rng.normal(size=(3, 100)) / 4 + 5e-6 * rng.normal(size=(300, 100))).astype(
        "f4"
    )
    y = rng.normal(size=300)
    assert_optimal(GDRegressor().fit(X, y), X, y)


def test_whole_numbers_that_happen_to_fit_float32_are_not_taken_for_rounded():
    rng = np.random.default_rng(0)
    count = rng.choice([4, 6, 8, 3, 5], 400, p=[0.5, 0.2, 0.28, 0.01, 0.01])
    X, y = (count[:, None] + 100.0) ** np.arange(1, 5), rng.normal(size=400)
    expected = [y[count == own].mean() for own in count]
    assert_allclose(GDRegressor().fit(X, y).predict(X), expected, atol=1e-3)


@pytest.mark.parametrize("classes", [3, 40, 300])
def test_float32_probabilities_are_collinear_however_many(classes):
    rng = np.random.default_rng(0)
    odds = np.exp(rng.normal(size=(2000, classes)).astype("f4"))
    assert abs(GDRegressor().fit(odds / odds.sum(axis=1, keepdims=True), rng.normal(size=2000)).coef_).max() < classes


def test_a_sum_of_columns_that_were_centred_afterwards_is_still_collinear():
    X, y = tame(500, 2)
    X = np.column_stack([X + 1e4, (X + 1e4).sum(axis=1)])
    assert abs(GDRegressor().fit(X - X.mean(axis=0), y).coef_).max() < 3


def with_fill_values(zeros, share, fill):
    """Two columns that are missing in the same rows, a third, the target, and which rows are whole."""
    rng = np.random.default_rng(0)
    X = rng.exponential(5, (3000, 3)) * (rng.random((3000, 3)) >= [zeros, zeros, 0])
    is_whole = rng.random(3000) >= share
    y = np.where(is_whole, X[:, 0] - X[:, 1], 0) + X[:, 2] + 0.3 * rng.normal(size=3000)
    X[~is_whole, :2] = fill
    return X, y, is_whole


@pytest.mark.parametrize(("zeros", "share"), [(0, 0.01), (0.99, 0.01), (0, 0.7), (0.9, 0.001)])
@pytest.mark.parametrize("kind", [None, "diagonal"])
@pytest.mark.parametrize("model", [GDRegressor(), GDRegressor(l2="auto"), GDRegressor(loss="huber")], ids=repr)
def test_shared_fill_values_that_hide_a_direction_are_refused(zeros, share, kind, model, store, force):
    X, y, _ = with_fill_values(zeros, share, 1e20)
    force(kind)
    with pytest.raises(ValueError, match=r"columns 0, 1 of X .* fill values"):
        model.fit(store(X), y)


def test_a_fill_value_beside_its_own_indicator_is_refused():
    X, y, is_whole = with_fill_values(0, 0.05, 9.97e36)
    with pytest.raises(ValueError, match="column 0 of X"):
        GDRegressor().fit(np.column_stack([X[:, 0], ~is_whole]), y)


@pytest.mark.parametrize("fill", [1e6, 1e9, 1e12])
def test_fill_values_that_hide_nothing_are_fitted(fill):
    X, y, is_whole = with_fill_values(0, 0.01, fill)
    assert GDRegressor().fit(X, y).score(X[is_whole], y[is_whole]) > 0.99
    X[~is_whole, :2] = 1e20
    twice = GDRegressor().fit(X[:, [0, 0, 2]], y)
    assert_allclose(twice.predict(X[:, [0, 0, 2]]), GDRegressor().fit(X[:, [0, 2]], y).predict(X[:, [0, 2]]), atol=1e-6)


@pytest.mark.parametrize("height", [1, 100])
@pytest.mark.parametrize(("rows", "centres", "width"), [(500, 60, 0.3), (50, 100, 0.2), (1500, 600, 0.02)])
def test_gaussian_basis_functions_are_ordinary_data(rows, centres, width, height):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, rows)
    X, y = height * np.exp(-((x[:, None] - np.linspace(0, 10, centres)) ** 2) / (2 * width**2)), np.sin(x)
    assert GDClassifier().fit(X, y > 0).score(X, y > 0) > 0.9
    assert GDRegressor(l2=1e-6 if centres > 100 else 0).fit(X, y + 0.1 * rng.normal(size=rows)).score(X, y) > 0.95


@pytest.mark.parametrize("sharpness", [5, 40, 100])
@pytest.mark.parametrize("unit", [1, 100])
def test_class_probabilities_are_ordinary_data(sharpness, unit):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 5, 1000)
    odds = np.exp(sharpness * (np.eye(5)[y] - 1 + 0.25 * rng.normal(size=(1000, 5))))
    X = unit * odds / odds.sum(axis=1, keepdims=True)
    assert GDClassifier().fit(X, y).score(X, y) > 0.95
    assert GDRegressor().fit(X, y).score(X, y) > 0.9
