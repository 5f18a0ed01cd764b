"""GDClassifier: its default penalty, labels, class weights and outputs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_optimal, labels, parameters, raw, tame, uneven_weights
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gdrs import GDClassifier


@pytest.fixture(params=[2, 4], ids=["logistic", "softmax"])
def table(request):
    X, y = raw(400, 5)
    return X, labels(y, request.param)


def test_the_default_is_a_scaler_and_logistic_regression(table, method):
    X, y = table
    theirs = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12)).fit(X, y)
    model = GDClassifier(method, tol=1e-13).fit(X, y)
    assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-5)
    assert (model.coef_.shape, model.intercept_.shape) == (theirs[-1].coef_.shape, theirs[-1].intercept_.shape)


def test_the_default_penalty_leaves_rare_indicators_unscaled(table, method, store):
    (X, y), weights = table, uneven_weights(400)
    X = np.column_stack([X, np.arange(400) % 50 == 0, (y == 1) & (np.arange(400) < 30)])
    assert_optimal(GDClassifier(method).fit(store(X), y, weights), X, y, weights)


def test_the_default_penalty_does_not_depend_on_units(table):
    (X, y), units = table, np.logspace(-30, 30, 5)
    assert_allclose(GDClassifier().fit(X * units, y).coef_ * units, GDClassifier().fit(X, y).coef_, rtol=1e-5)


def test_separable_classes_get_an_answer(method):
    X, _ = tame(200, 3)
    y = (X[:, 0] > 0).astype(int)
    X[:, 0] += y
    model = GDClassifier(method).fit(X, y)
    assert_optimal(model, X, y)
    assert model.score(X, y) == 1


def test_many_classes_reach_the_optimum():
    X, y = raw(900, 4)
    assert_optimal(GDClassifier().fit(X, labels(y, 60)), X, labels(y, 60))


@pytest.mark.parametrize("names", [["no", "yes"], [b"a", b"b", b"c"], [False, True], [-7, 3, 2**62], [1.0, 2.0, 5.0]])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_labels_of_any_type_come_back_as_they_went_in(names, container):
    X, y = raw(90, 3)
    codes = labels(y, len(names))
    model = GDClassifier().fit(X, container([names[code] for code in codes]))
    assert model.classes_.tolist() == names
    assert model.predict(X).tolist() == [names[code] for code in GDClassifier().fit(X, codes).predict(X)]


@pytest.mark.parametrize(
    ("y", "error", "message"),
    [
        ([1, 1, 1, 1], ValueError, "1 class"),
        ([0.5, 1, 0, 1], ValueError, "continuous"),
        ([0, 1, np.nan, 1], ValueError, "row 2"),
        (["a", "b", "a", None], ValueError, "row 3"),
        (["a", 1, "a", 1], TypeError, "mixes int and str"),
        (np.eye(4), ValueError, "1d"),
    ],
)
def test_unusable_labels_are_refused(y, error, message):
    with pytest.raises(error, match=message):
        GDClassifier().fit(np.eye(4), y)


def test_class_weight_multiplies_the_sample_weights(table, method):
    (X, y), weights = table, uneven_weights(400)
    assert_optimal(GDClassifier(method, class_weight={1: 5}).fit(X, y, weights), X, y, weights * np.where(y == 1, 5, 1))


def test_balanced_gives_every_class_the_same_total_weight(table):
    X, y = table
    weights = uneven_weights(400) * (1 + y)
    totals = np.bincount(y, weights)
    model = GDClassifier(class_weight="balanced").fit(X, y, weights)
    assert_optimal(model, X, y, weights * totals.mean() / totals[y])


@pytest.mark.parametrize("class_weight", ["even", {9: 1}, {0: -1}, {0: np.nan}, [1, 2]], ids=str)
def test_a_bad_class_weight_is_refused(table, class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        GDClassifier(class_weight=class_weight).fit(*table)


def test_a_class_without_weight_does_not_exist():
    X, y = raw(90, 3)
    y = labels(y, 3)
    model = GDClassifier().fit(X, y, y != 1)
    assert model.classes_.tolist() == [0, 2]
    assert_allclose(parameters(model), parameters(GDClassifier().fit(X[y != 1], y[y != 1])), rtol=1e-6)


@pytest.mark.parametrize("scale", [1, 1e3, -1e150])
def test_all_outputs_follow_from_the_margins(table, store, scale):
    model, X = GDClassifier().fit(*table), table[0] * scale
    h = X @ model.coef_.T + model.intercept_
    logs = log_softmax(np.column_stack([np.zeros(400), h]) if h.shape[1] == 1 else h, axis=1)
    assert_allclose(model.decision_function(store(X)), h.squeeze(), rtol=1e-9)
    assert_allclose(model.predict_log_proba(store(X)), logs, rtol=1e-9, atol=1e-14)
    assert_allclose(model.predict_proba(store(X)), np.exp(logs), atol=1e-11)
    assert_array_equal(model.predict(store(X)), logs.argmax(axis=1))


def test_probabilities_stay_finite_where_the_margins_overflow(table, store):
    model = GDClassifier().fit(*table)
    X = store(np.random.default_rng(0).choice([-1.7e308, 1.7e308], (30, 5)))
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert not np.isnan(model.predict_log_proba(X)).any()


def test_score_is_the_weighted_accuracy(table):
    (X, y), weights = table, uneven_weights(400)
    model = GDClassifier().fit(X, y)
    assert model.score(X, y, weights) == pytest.approx(np.average(model.predict(X) == y, weights=weights))
