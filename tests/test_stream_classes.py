"""A classifier's stream on classes that are easy to tell apart, without an intercept, and with a wild cell."""

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import log_loss

from gdrs import GDClassifier, GDRegressor


def clusters(rows, distance, classes=2):
    rng = np.random.default_rng(0)
    y = rng.permutation(rows) % classes
    return rng.normal(size=(rows, 4)) + distance * np.eye(4)[y] + 10, y


def streamed(model, X, y, chunk):
    for start in range(0, len(y), chunk):
        model.partial_fit(X[start : start + chunk], y[start : start + chunk], classes=np.unique(y))
    return model


@pytest.mark.parametrize("rows", [32, 33, 64, 300, 513, 1100])
@pytest.mark.parametrize("distance", [5, 50])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l2", ["auto", 0])
def test_a_first_call_learns_classes_that_lie_far_apart(rows, distance, classes, l2):
    X, y = clusters(rows, distance, classes)
    model = streamed(GDClassifier(l2=l2), X, y, rows)
    assert model.score(X, y) > 0.99
    assert log_loss(y, model.predict_proba(X)) < 0.25


@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("chunk", [40, 100, 200])
def test_easy_tables_sorted_by_label_are_learned(load, step, chunk):
    X, y = load(return_X_y=True)
    assert log_loss(y, streamed(GDClassifier(), X[::step], y[::step], chunk).predict_proba(X)) < 0.55


@pytest.mark.parametrize("chunk", [1, 2, 50])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_stream_needs_no_intercept(chunk, classes):
    X, y = clusters(300, 3, classes)
    without, usual = (streamed(GDClassifier(fit_intercept=has), X, y, chunk) for has in (False, True))
    assert log_loss(y, without.predict_proba(X)) < 1.25 * log_loss(y, usual.predict_proba(X))


@pytest.mark.parametrize("row", [200, 375, 749])
@pytest.mark.parametrize("cell", [9999, -9999])
def test_one_wild_cell_does_not_choose_the_half_life(row, cell):
    X, y = clusters(750, 1.5)
    wild, target = X.copy(), X @ [1, 2, 0, 0] + np.random.default_rng(1).normal(size=750)
    wild[row, 0] = cell
    assert (streamed(GDClassifier(half_life="auto"), wild, y, 750).half_life_ or np.inf) > 100
    if row == 749:
        assert GDRegressor(half_life="auto").partial_fit(wild, target).half_life_ != 8


@pytest.mark.parametrize("chunk", [1, 100])
@pytest.mark.parametrize("edges", [[3], [-3, 3]], ids=str)
@pytest.mark.parametrize("sign", [1, -1])
def test_balanced_classes_agree_with_the_fit_though_their_shares_drift(sign, edges, chunk):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    X = X[np.argsort(sign * X[:, 0])]
    y = np.digitize(3 * X[:, 0] + X[:, 1] + rng.logistic(size=2000), edges)
    model, fitted = streamed(GDClassifier(class_weight="balanced"), X, y, chunk), GDClassifier(class_weight="balanced")
    assert np.mean(model.predict(X) == fitted.fit(X, y).predict(X)) > 0.9
