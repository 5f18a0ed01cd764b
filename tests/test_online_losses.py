"""Streams under other losses and penalties: wild cells, sorted labels, Huber's scale and exact zeros."""

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import balanced_accuracy_score, log_loss
from streams import Case, cases, exact_predictions, rms, state

import gdrs

CLASSIFIERS = cases("narrow", losses=["logistic", "softmax"])


def excess_log_loss(model, X, y):
    return log_loss(y, model.predict_proba(X)) / log_loss(y, gdrs.GDClassifier().fit(X, y).predict_proba(X)) - 1


@CLASSIFIERS
@pytest.mark.parametrize(("size", "most"), [(1, 3e-3), (100, 1e-3), (3000, 1e-3)])
def test_a_classifier_ends_near_the_fit(case, size, most):
    X, y = problems.raw(3000, 12)
    y = case.targets(y)
    assert abs(excess_log_loss(case.streamed(X, y, cuts=range(0, 3000, size)), X, y)) < most


@CLASSIFIERS
def test_a_chunk_is_learned_by_newtons_method_and_scored_before_it(case):
    X, y = case.rows(900)
    model = case.model().fit(X[:600], y[:600])
    expected = log_loss(y[600:], model.predict_proba(X[600:]))
    assert model.partial_fit(X[600:], y[600:]).online_loss_ == pytest.approx(expected)


@CLASSIFIERS
@pytest.mark.parametrize("size", [1, 200])
@pytest.mark.parametrize("row", [0, 50, 1000])
@pytest.mark.parametrize("fill", [-9999, 2**31 - 1])
def test_a_fill_value_costs_a_classifier_little(case, size, row, fill):
    X, y = case.rows(4000)
    clean = X.copy()
    X[row, np.abs(case.model().fit(X, y).coef_[0]).argmax()] = fill
    for label in 0, y.max():
        y[row] = label
        assert excess_log_loss(case.streamed(X, y, cuts=range(0, 4000, size)), clean, y) < 0.01


@cases("narrow", "wide", losses=["logistic", "softmax"])
def test_one_call_sorted_by_label_is_as_good_as_a_shuffled_one(case):
    X, y = case.rows(3000)
    order = np.argsort(y, kind="stable")
    by_label, mixed = (log_loss(y, case.streamed(X[rows], y[rows]).predict_proba(X)) for rows in (order, slice(None)))
    assert by_label < 1.03 * mixed


@CLASSIFIERS
@pytest.mark.parametrize("size", [1, 100, 1000])
def test_calls_sorted_by_label_still_beat_a_constant(case, size):
    X, y = case.rows(6000)
    order = np.argsort(y, kind="stable")
    model = case.streamed(X[order], y[order], cuts=range(0, 6000, size))
    assert log_loss(y, model.predict_proba(X)) < np.log(len(model.classes_))


@pytest.mark.parametrize("size", [1, 200])
def test_a_rare_class_is_not_taken_for_sorted_labels(size):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 3))
    y = (rng.logistic(size=30_000) < X @ [1.5, -1, 0] - 7).astype(int)
    y[:2000] = 0
    assert excess_log_loss(Case("narrow", "logistic").streamed(X, y, cuts=range(0, 30_000, size)), X, y) < 0.03


@pytest.mark.parametrize("learner", ["narrow", "textbook"])
@pytest.mark.parametrize("size", [1, 100])
def test_a_stream_balances_its_classes(learner, size):
    X, y = problems.tame(5000, 3)
    y = (problems.labels(y, 20) == 0).astype(int)
    model = Case(learner, "logistic").streamed(X, y, cuts=range(0, 5000, size), class_weight="balanced")
    fitted = gdrs.GDClassifier(class_weight="balanced").fit(X, y)
    assert balanced_accuracy_score(y, model.predict(X)) > balanced_accuracy_score(y, fitted.predict(X)) - 0.02


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1]], ids=str)
def test_one_labelled_row_is_learned_without_the_general_conversion(labels, monkeypatch):
    X, y = problems.tame(20, 2)
    y = np.array(labels)[problems.labels(y, 2)]
    quick, general = (gdrs.GDClassifier().fit(X, y).partial_fit(X, y) for _ in range(2))
    general.partial_fit(X[:1].tolist(), y[:1].tolist())
    monkeypatch.delattr(gdrs._estimator.Estimator, "_partial_fit")
    assert state(quick.partial_fit(X[:1], y[:1], classes=labels)) == state(general)


@pytest.mark.parametrize("fitted_rows", [0, 500])
@pytest.mark.parametrize("delta", [None, 1.5, 1e-3])
def test_a_huber_stream_resists_outliers(fitted_rows, delta):
    X, clean = problems.raw(8000, 4)
    y = clean + 500 * (np.random.default_rng(1).random(8000) < 0.05)
    model = gdrs.GDRegressor(loss="huber", huber_delta=delta)
    if fitted_rows:
        model.fit(X[:fitted_rows], y[:fitted_rows])
    model.partial_fit(X[fitted_rows:], y[fitted_rows:])
    assert rms(model.predict(X) - exact_predictions(X, clean)) < 0.3
    assert model.huber_delta_ == (delta or pytest.approx(1.4, rel=0.4))


@pytest.mark.parametrize("delta", [None, 0.5])
@pytest.mark.parametrize("row", [0, 1, 2, 500])
@pytest.mark.parametrize("place", ["target", "cell"])
def test_huber_survives_one_wild_value_wherever_it_comes(delta, row, place):
    X, y = problems.tame(4000, 4)
    clean, expected = X.copy(), exact_predictions(X, y)
    (y if place == "target" else X[:, 0])[row] = 1e9
    model = gdrs.GDRegressor(loss="huber", huber_delta=delta).partial_fit(X, y)
    assert rms(model.predict(clean) - expected) < 0.05


def test_hubers_scale_follows_the_noise_up_from_an_exact_fit():
    rng = np.random.default_rng(0)
    x, later = np.arange(20.0)[:, None], rng.uniform(0, 20, (5000, 1))
    model = gdrs.GDRegressor(loss="huber").fit(x, 3 * x[:, 0] - 1)
    model.partial_fit(later, 5 * later[:, 0] + rng.normal(size=5000))
    assert (model.coef_[0], model.huber_delta_) == (pytest.approx(5, abs=0.05), pytest.approx(1.345, rel=0.4))


def test_a_target_that_most_rows_share_does_not_take_hubers_scale_to_zero():
    X, y = problems.tame(5000, 3)
    y *= np.random.default_rng(1).random(5000) < 0.3
    expected = gdrs.GDRegressor(loss="huber").fit(X, y).huber_delta_
    assert gdrs.GDRegressor(loss="huber").partial_fit(X, y).huber_delta_ == pytest.approx(expected, rel=0.4)


@pytest.mark.parametrize("size", [1, 17, 600])
@pytest.mark.parametrize("options", [{"prior": None}, {"l2": 0.05}, {"prior": None, "half_life": 100}], ids=str)
def test_a_least_squares_stream_with_l1_is_the_lasso(size, options):
    X, y = problems.raw(600, 20)
    X /= X.std(axis=0)
    model = Case("narrow", "squared_error").streamed(X, y, cuts=range(0, 600, size), l1=0.3, **options)
    expected = gdrs.GDRegressor(l1=0.3, tol=1e-14, **options).fit(X, y).coef_
    assert 3 < np.count_nonzero(expected) < 18
    assert_array_equal(model.coef_ == 0, expected == 0)
    assert_allclose(model.coef_, expected, atol=1e-5)


@cases("narrow", losses=["huber", "logistic"])
@pytest.mark.parametrize("size", [1, 200])
def test_other_losses_with_l1_find_the_support(case, size):
    X = np.random.default_rng(0).normal(size=(5000, 21))
    X, y = X[:, 1:], case.targets(X[:, :4].sum(axis=1))
    model, fitted = case.streamed(X, y, cuts=range(0, 5000, size), l1=0.04), case.model(l1=0.04).fit(X, y)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1, 2]
    assert_allclose(model.coef_, fitted.coef_, atol=0.03)


@pytest.mark.parametrize("delta", [None, 0.5])
def test_a_wide_huber_stream_survives_a_wild_first_target(delta):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10_000, 520))
    clean = X @ rng.normal(size=520) / 25
    y = np.append(1e20, clean[1:] + 0.3 * rng.normal(size=9999))
    assert rms(gdrs.GDRegressor(loss="huber", huber_delta=delta).partial_fit(X, y).predict(X) - clean) < 0.15


@pytest.mark.parametrize("row", [0, 1500])
def test_a_fill_value_does_not_pin_a_coefficient_in_the_tail(row):
    X = np.random.default_rng(0).normal(size=(4000, 521))
    X, y = X[:, 1:], X[:, 0] + 2 * X[:, -1]
    X[row, -1] = -99_999
    assert gdrs.GDRegressor(loss="huber").partial_fit(X, y).coef_[-1] == pytest.approx(2, abs=0.3)
