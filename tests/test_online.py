"""partial_fit: what a stream learns, and what a call may not change."""

import copy
import pickle
import signal

import numpy as np
import pandas as pd
import problems
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss
from streams import (
    ALL_CASES,
    CLASS_COUNTS,
    Case,
    Textbook,
    cases,
    exact_predictions,
    margins,
    pieces,
    state,
    theta,
)

import gdrs

LEAST_SQUARES = Case("narrow", "squared_error")


def test_two_points_give_the_line_through_them():
    model = gdrs.GDRegressor().partial_fit([[1000.0]], [3.0])
    assert model.predict([[0.0], [5000.0]]) == pytest.approx([3, 3])
    model.partial_fit([[1002.0]], [7.0])
    assert model.predict([[1000.0], [1002.0], [1010.0]]) == pytest.approx([3, 7, 23], rel=2e-3)


@pytest.mark.parametrize("options", [{"prior": None}, {"l2": 0.3}, {"fit_intercept": False, "l2": 1e-3}], ids=str)
@pytest.mark.parametrize("size", [1, 7, 500])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_stream_of_raw_weighted_rows_ends_at_the_exact_fit(options, size, container):
    (X, y), weights = problems.raw(2000, 6), problems.uneven_weights(2000)
    model = LEAST_SQUARES.streamed(container(X), y, weights, range(size, 2000, size), **options)
    assert problems.gap(model, X, y, weights, options.get("l2", 0.0)) < 1e-10
    assert model.n_samples_seen_ == np.count_nonzero(weights)


# A narrow classifier takes a chunk's rows together, which ends nearer the optimum: see test_online_losses.py.
@pytest.mark.parametrize(
    "case", [case for case in ALL_CASES if case.learner != "narrow" or not CLASS_COUNTS[case.loss]], ids=str
)
@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(
    cuts=st.lists(st.integers(0, 300), min_size=1, max_size=30), seed=st.integers(0, 99), l2=st.sampled_from([0, 0.1])
)
def test_any_cut_of_a_stream_equals_the_whole(case, cuts, seed, l2):
    X, y = case.rows(300, seed)
    # The textbook rule divides by the mean weight so far, which does depend on the cut.
    weights = None if case.learner == "textbook" else problems.uneven_weights(300, seed)
    whole, cut = (case.streamed(X, y, weights, at, l2=l2) for at in ((), cuts))
    assert_allclose(margins(cut, X), margins(whole, X), atol=1e-6)
    assert cut.n_samples_seen_ == whole.n_samples_seen_


@pytest.mark.parametrize("options", [{"prior": None}, {"l2": 0.1}], ids=str)
def test_a_weight_of_two_is_a_repeated_row(options):
    (X, y), weights = problems.raw(1000, 4), problems.uneven_weights(1000)
    repeated = LEAST_SQUARES.streamed(*(values.repeat(weights.astype(int), axis=0) for values in (X, y)), **options)
    assert_allclose(LEAST_SQUARES.streamed(X, y, weights, **options).predict(X), repeated.predict(X), atol=1e-8)


@cases("narrow")
def test_units_and_offsets_change_no_prediction(case):
    X, y = case.rows(400)
    # The scale of a column is that of its non-zeros, so an offset may change it only if there are none.
    X += np.random.default_rng(1).normal(size=X.shape)
    moved = X * [1e-6, 1, 1e6, 3600, 1] + [0, 2013, 0, 1.4e9, -5]
    plain, raw = (margins(case.streamed(rows, y, cuts=range(400), l2=0.0), rows) for rows in (X, moved))
    assert_allclose(raw, plain, atol=1e-5)


@pytest.mark.parametrize("level", [0.0, 0.1, 1.4e9])
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_a_long_constant_column_gets_zero_and_may_then_start_to_move(level, start):
    X, y = problems.tame(50_040, 3)
    late = np.append(np.zeros(50_000), np.random.default_rng(1).normal(size=40))
    X, y = np.column_stack([X, level + late]), y + 5 * late
    model = getattr(gdrs.GDRegressor(prior=None), start)(X[:50_000], y[:50_000])
    assert model.coef_[-1] == 0
    LEAST_SQUARES.learn(model, X[50_000:], y[50_000:], cuts=range(40))
    assert_allclose(model.coef_, problems.least_squares(X, y)[0], rtol=1e-6)


def test_duplicate_columns_share_their_coefficient():
    X, y = problems.raw(3000, 3)
    model = LEAST_SQUARES.streamed(X[:, [0, 1, 2, 0]], y, cuts=range(3000), prior=None)
    assert model.coef_[0] == pytest.approx(model.coef_[3], rel=1e-3)
    assert_allclose(model.predict(X[:, [0, 1, 2, 0]]), exact_predictions(X, y), atol=1e-7)


@pytest.mark.parametrize("method", ["batch", "sgd", "minibatch"])
@pytest.mark.parametrize("l2", [0.0, 0.1])
def test_a_stream_carries_on_from_fit_to_the_optimum_of_all_rows(method, l2):
    (X, y), weights = problems.raw(3000, 5), problems.uneven_weights(3000)
    y[2000:] += 3 * X[2000:, 0] / X[:, 0].std()
    model = gdrs.GDRegressor(method, l2=l2, prior=None).fit(X[:2000], y[:2000], weights[:2000])
    LEAST_SQUARES.learn(model, X[2000:], y[2000:], weights[2000:], [1, 2, 3, 500])
    assert problems.gap(model, X, y, weights, l2) < 1e-9
    assert (model.gap_, model.converged_, model.n_samples_seen_) == (None, None, np.count_nonzero(weights))


def test_ten_new_rows_nudge_a_model_of_a_million():
    X, y = problems.tame(1_000_010, 3)
    y[-10:] += 100
    model = gdrs.GDRegressor().fit(X[:-10], y[:-10])
    before = theta(model)[0]
    exact_move = np.append(*problems.least_squares(X, y)) - before
    assert_allclose(theta(model.partial_fit(X[-10:], y[-10:]))[0] - before, exact_move, atol=1e-5)
    assert 5e-4 < exact_move[-1] < 2e-3


def test_fit_forgets_the_stream():
    X, y = problems.raw(200, 3)
    assert state(gdrs.GDRegressor().partial_fit(X, -y).fit(X, y)) == state(gdrs.GDRegressor().fit(X, y))


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("fitted_rows", [0, 1000])
def test_a_classifier_streams_raw_rows_to_nearly_the_loss_of_a_fit(classes, fitted_rows):
    X, y = problems.raw(6000, 5)
    y = np.array(list("dcba"))[problems.labels(y, classes)]
    model = gdrs.GDClassifier().fit(X[:fitted_rows], y[:fitted_rows]) if fitted_rows else gdrs.GDClassifier()
    model.partial_fit(X[fitted_rows:], y[fitted_rows:], classes=np.unique(y))
    assert log_loss(y, model.predict_proba(X)) < 1.005 * log_loss(y, gdrs.GDClassifier().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("l2", ["auto", 0.0])
def test_a_separable_stream_is_classified_with_finite_probabilities(l2):
    X, _ = problems.raw(5000, 3)
    y = X[:, 0] > np.median(X[:, 0])
    model = gdrs.GDClassifier(l2=l2).partial_fit(X, y, classes=[False, True])
    assert model.score(X, y) > 0.98
    assert np.isfinite(model.predict_log_proba(1e6 * X)).all()


def test_a_classifier_needs_its_classes_first_and_keeps_to_them():
    X, y = np.array([[0.0], [1.0], [2.0]]), ["no", "yes", "maybe"]
    with pytest.raises(ValueError, match="classes must be passed"):
        gdrs.GDClassifier().partial_fit(X, y)
    model = gdrs.GDClassifier().partial_fit(X[:1], y[:1], classes=["yes", "no"])
    before = state(model)
    with pytest.raises(ValueError, match="unknown class 'maybe' at row 2"):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match="not the same"):
        model.partial_fit(X, y, classes=y)
    assert state(model) == before


@pytest.mark.parametrize("class_weight", ["balanced", {0: 4.0, 1: 0.5}], ids=str)
def test_class_weight_multiplies_the_weights_of_a_stream(class_weight):
    X, y = problems.tame(600, 3)
    y = (problems.labels(y, 4) > 0).astype(int)
    factors = 300 / np.bincount(y) if class_weight == "balanced" else np.array([4.0, 0.5])
    model = gdrs.GDClassifier(class_weight=class_weight).fit(X[:300], y[:300])
    plain = copy.copy(model).set_params(class_weight=None)
    if class_weight == "balanced":  # The intercept follows the change of the weights.
        plain.intercept_ = plain.intercept_ + np.diff(np.log(np.bincount(y[:300]) / np.bincount(y)))
    plain.partial_fit(X[300:], y[300:], sample_weight=factors[y[300:]])
    assert_allclose(theta(model.partial_fit(X[300:], y[300:])), theta(plain), rtol=1e-10)


@cases("textbook")
@pytest.mark.parametrize("method", ["batch", "sgd", "minibatch"])
@pytest.mark.parametrize("options", [{"l2": 0.0}, {"l2": 0.05, "l1": 0.01}, {"l2": 0.05, "reduction": "sum"}], ids=str)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_numeric_rate_takes_textbook_steps_with_decay_and_weights_across_calls(case, method, options, container):
    (X, y), weights, cuts = case.rows(90), problems.uneven_weights(90), [1, 2, 3, 4, 30, 30, 31, 60]
    model = case.streamed(container(X), y, weights, cuts, method=method, batch_size=7, **options)
    expected = Textbook(model, case.loss, np.zeros_like(theta(model)))
    for piece in pieces(X, y, weights, cuts):
        expected.learn(*piece)
    assert_allclose(theta(model), expected.theta, atol=1e-12)


@pytest.mark.parametrize(("method", "updates"), [("batch", 3), ("sgd", 150), ("minibatch", 24)])
def test_decay_counts_on_from_fit(method, updates):
    case = Case("textbook", "squared_error")
    X, y = case.rows(70)
    model = case.model(method=method, batch_size=7, max_iter=3, tol=None).fit(X[:50], y[:50])
    expected = Textbook(model, case.loss, theta(model), updates, rows=50, weight=50)
    expected.learn(X[50:], y[50:])
    assert_allclose(theta(model.partial_fit(X[50:], y[50:])), expected.theta, atol=1e-12)


def test_a_one_row_call_keeps_its_weight():
    model = gdrs.GDRegressor("sgd", learning_rate=0.1, fit_intercept=False).partial_fit([[0.0]] * 9, [0.0] * 9)
    # The mean weight is now 2, so this row counts 5.5 times.
    assert model.partial_fit([[1.0]], [1.0], [11.0]).coef_ == pytest.approx([0.55])


def test_a_rate_that_blows_up_leaves_the_model_and_names_one_that_does_not():
    X, y = problems.tame(300, 4)
    model = gdrs.GDRegressor("sgd", learning_rate=0.1).partial_fit(X, y)
    before = state(model)
    with pytest.raises(gdrs.DivergenceError, match="learning_rate"):
        model.partial_fit(100 * X, y)
    assert state(model) == before


@cases()
@pytest.mark.parametrize("rows", [1, 2000])
@pytest.mark.parametrize(("argument", "value"), [(0, np.nan), (0, np.inf), (1, np.nan), (2, np.nan), (2, -1.0)])
def test_a_bad_last_row_is_named_and_leaves_the_model_untouched(case, rows, argument, value):
    X, y = case.rows(rows)
    model, chunk = case.streamed(*case.rows(30)), [X, y.astype(float), np.ones(rows)]
    before = state(model)
    chunk[argument].flat[-1] = value
    with pytest.raises(ValueError, match=rf"row {rows - 1}\b"):
        case.learn(model, *chunk)
    assert state(model) == before


@cases("narrow", "wide", losses=["squared_error"])
def test_a_value_too_large_to_square_is_refused(case):
    X, y = case.rows(20)
    model = case.streamed(X, y)
    before, X[-1, 0] = state(model), 1e160
    with pytest.raises(ValueError, match="row 19 is too large"):
        model.partial_fit(X, y)
    assert state(model) == before


def test_a_failed_first_call_leaves_the_model_unfitted():
    model = gdrs.GDRegressor()
    with pytest.raises(ValueError, match="row 1"):
        model.partial_fit([[1.0], [np.nan]], [1.0, 2.0])
    with pytest.raises(gdrs.NotFittedError):
        model.predict([[1.0]])


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@cases(losses=["squared_error", "softmax"])
def test_ctrl_c_leaves_the_model_untouched(case):
    X, y = case.rows(1000)
    model, repeats = case.streamed(X, y), np.arange(2_000_000) % 1000
    before, chunk = state(model), (sparse.csr_array(X)[repeats], y[repeats])

    def interrupt_the_core(number, frame):
        # Only when the core runs the handler is it sure that learning has begun.
        if frame.f_code.co_name in ("_learn_as_it_is", "_learn_block") and signal.setitimer(signal.ITIMER_REAL, 0)[1]:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt_the_core)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        with pytest.raises(KeyboardInterrupt):
            model.partial_fit(*chunk)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert state(model) == before


@cases()
def test_empty_chunks_and_weightless_rows_change_nothing(case):
    X, y = case.rows(40)
    model = case.learn(case.model(), X[:0], y[:0])
    case.learn(model, X, y)
    case.learn(model, X[:0], y[:0])
    case.learn(model, 1e9 * X, y, np.zeros(40))
    assert state(model) == state(case.streamed(X, y))


@cases()
def test_weightless_rows_inside_a_chunk_are_dropped_rows(case):
    (X, y), weights = case.rows(200), problems.uneven_weights(200)
    kept = weights > 0
    X[~kept] = 1e9
    full, dropped = case.streamed(X, y, weights), case.streamed(X[kept], y[kept], weights[kept])
    assert_allclose(theta(full), theta(dropped), atol=1e-10)
    assert (full.n_samples_seen_, full.online_loss_) == (kept.sum(), pytest.approx(dropped.online_loss_))


@cases()
def test_online_loss_is_the_mean_loss_of_rows_before_they_were_learned(case):
    (X, y), weights = case.rows(160), problems.uneven_weights(60)
    model, losses = case.model(l2=0.1, max_iter=5, tol=None).fit(X[:100], y[:100]), []
    assert model.online_loss_ is None
    for row, target, weight in pieces(X[100:], y[100:], weights, range(1, 60)):
        if case.loss in ("logistic", "softmax"):
            losses.append(-model.predict_log_proba(row)[0, target[0]])
        else:
            miss = abs(model.predict(row)[0] - target[0])
            bend = min(miss, getattr(model, "huber_delta_", np.inf))
            losses.append(bend * (miss - bend / 2))
        case.learn(model, row, target, weight)
    assert model.online_loss_ == pytest.approx(np.average(losses, weights=weights))


def test_a_least_squares_chunk_is_scored_by_the_model_from_before_the_call():
    X, y = problems.raw(300, 3)
    model = gdrs.GDRegressor().fit(X[:200], y[:200])
    expected = np.mean((model.predict(X[200:]) - y[200:]) ** 2) / 2
    assert model.partial_fit(X[200:], y[200:]).online_loss_ == pytest.approx(expected)


@cases()
def test_the_state_does_not_grow_with_the_stream(case):
    model = case.streamed(*case.rows(1000))
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(case.learn(model, *case.rows(3000)))) == size


@pytest.mark.parametrize(
    ("start", "change", "message"),
    [
        ({}, {"fit_intercept": False}, "fit_intercept cannot change"),
        ({}, {"loss": "huber", "huber_delta": 1.0}, "loss cannot change"),
        ({}, {"learning_rate": 0.01}, "cannot become a number"),
        ({}, {"prior": 0.1}, "prior must be"),
        ({}, {"l2": -1}, "l2 must be"),
        ({"learning_rate": 0.01}, {"learning_rate": "auto"}, "cannot carry on from a fixed rate"),
        ({"learning_rate": 0.01}, {"half_life": 10}, 'needs learning_rate="auto"'),
    ],
    ids=str,
)
def test_a_change_that_cannot_apply_mid_stream_is_an_error_until_it_is_undone(start, change, message):
    X, y = problems.tame(50, 3)
    model, unbroken = (LEAST_SQUARES.streamed(X, y, cuts=[20], **start) for _ in range(2))
    params = model.get_params()
    model.set_params(**change)
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            model.partial_fit(X, y)
    assert state(model.set_params(**params).partial_fit(X, y)) == state(unbroken.partial_fit(X, y))


def test_l2_cannot_become_auto_at_a_numeric_rate():
    case = Case("textbook", "logistic")
    with pytest.raises(ValueError, match='l2 cannot become "auto"'):
        case.streamed(*case.rows(50), l2=0.1).set_params(l2="auto").partial_fit(*case.rows(50))


@pytest.mark.parametrize(("first", "then"), [(0.0, 0.5), (0.5, 0.0), (0.5, "auto")])
def test_a_new_l2_applies_to_all_the_rows_learned(first, then):
    X, y = problems.raw(1024, 4)  # A count at which "auto" takes the columns' scales afresh.
    model = LEAST_SQUARES.streamed(X[:-1], y[:-1], l2=first, prior=None).set_params(l2=then).partial_fit(X[-1:], y[-1:])
    assert_allclose(model.predict(X), gdrs.GDRegressor(l2=then, tol=1e-14).fit(X, y).predict(X), atol=1e-5)


def test_a_numeric_rate_may_follow_an_automatic_fit_and_change_later():
    X, y = problems.tame(100, 3)
    model = gdrs.GDRegressor().fit(X, y)
    expected = Textbook(model, "squared_error", theta(model), rows=100, weight=100)
    for change in [{"learning_rate": 0.1}, {"learning_rate": 0.02, "method": "sgd", "l1": 0.01}]:
        model.set_params(**change).partial_fit(X, -y)
        expected.learn(X, -y)
    assert_allclose(theta(model), expected.theta, atol=1e-12)


def test_assigned_coefficients_inherit_the_weight_of_the_rows_learned():
    X, y = problems.tame(10_000, 3)
    model = gdrs.GDRegressor().partial_fit(X, y)
    model.coef_, model.intercept_ = [1.0, 2.0, 3.0], 4.0
    assert_allclose(theta(model.partial_fit(X[:1], y[:1])), [[1, 2, 3, 4]], atol=0.01)


def test_a_stream_keeps_to_its_columns():
    X, y = problems.tame(20, 2)
    model = gdrs.GDRegressor().partial_fit(pd.DataFrame(X, columns=["a", "b"]), y).partial_fit(X, y)
    before = state(model)
    with pytest.raises(ValueError, match="lacks the model's column 'a'"):
        model.partial_fit(pd.DataFrame(X, columns=["b", "c"]), y)
    with pytest.raises(ValueError, match="X has 1 features"):
        model.partial_fit(X[:, :1], y)
    assert state(model) == before


def test_one_row_may_come_flat_with_a_scalar_target():
    flat = gdrs.GDRegressor().partial_fit([1.0, 2.0], 3.0).partial_fit(np.array([2.0, 0.0]), 1.0)
    assert_array_equal(theta(flat), theta(LEAST_SQUARES.streamed([[1.0, 2.0], [2.0, 0.0]], [3.0, 1.0], cuts=[1])))


def test_a_copy_does_not_learn_what_its_original_does():
    X, y = problems.tame(20, 2)
    model = gdrs.GDRegressor().partial_fit(X, y)
    before, twin = state(model), copy.copy(model)
    model.partial_fit(X, -y)
    assert state(twin) == before != state(model)


@pytest.mark.parametrize("columns", [3, 600])
def test_coefficients_that_would_overflow_the_update_are_refused(columns):
    X, y = problems.raw(20, columns)
    model = gdrs.GDRegressor().partial_fit(X, y)
    model.coef_ = np.full(columns, 1e300)
    with pytest.raises(ValueError, match="row 0 is too large"):
        model.partial_fit(X, y)
    assert_array_equal(model.coef_, 1e300)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_large_calls_keep_the_digits_that_single_rows_do(fit_intercept, store):
    X, y = problems.raw(3000, 4)
    weights = problems.uneven_weights(3000) ** 8
    weights[700:1100] = 0
    if fit_intercept:
        X[:, 0], y = 1.7e9 + np.arange(3000), y + 1e9
    by_rows, by_passes = (gdrs.GDRegressor(fit_intercept=fit_intercept) for _ in range(2))
    for rows in np.split(np.arange(3000), 300):
        by_rows.partial_fit(X[rows], y[rows], weights[rows])
    for rows in np.split(np.arange(3000), [1500, 1503, 2200]):
        by_passes.partial_fit(store(X[rows]), y[rows], weights[rows])
    assert_allclose(by_passes.coef_, by_rows.coef_, rtol=1e-4)
    assert_allclose(by_passes.predict(X), by_rows.predict(X), atol=1e-5, rtol=0)
    assert by_passes.n_samples_seen_ == by_rows.n_samples_seen_


def test_weightless_rows_do_not_change_how_a_large_call_is_scored():
    X, y = problems.raw(5000, 30)
    kept = np.arange(5000) % 7 == 3
    weighted, dropped = gdrs.GDRegressor().partial_fit(X, y, kept), gdrs.GDRegressor().partial_fit(X[kept], y[kept])
    assert weighted.online_loss_ == pytest.approx(dropped.online_loss_, rel=1e-9)


@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize("between", [lambda model: model, copy.copy], ids=["at once", "copied"])
def test_a_stream_carries_on_from_a_fit_to_fewer_rows_than_columns(l2, between):
    X, y = problems.raw(200, 40)
    model = between(gdrs.GDRegressor(l2=l2, prior=None).fit(X[:15], y[:15])).partial_fit(X[15:], y[15:])
    assert problems.gap(model, X, y, l2=l2) < 1e-6
