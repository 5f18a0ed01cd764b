"""What a fit reports, how it stops, and how the fitted model behaves as a Python object."""

import copy
import os
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import estimator, gap, margins, parameters, raw, squared_objective, tame, targets, uneven_weights
from sklearn.metrics import r2_score

import gdrs
from gdrs import GDClassifier, GDRegressor


@pytest.mark.parametrize("tol", [1e-8, None])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_a_blow_up_names_a_rate_that_is_safe(method, store, tol, reduction):
    X, y = raw(300, 4)
    model = GDRegressor(method, learning_rate=0.1, reduction=reduction, max_iter=30, tol=tol)
    with pytest.raises(gdrs.DivergenceError) as caught:
        model.fit(store(X), y)
    assert not hasattr(model, "coef_")
    error = pickle.loads(pickle.dumps(caught.value))
    named = float(re.search(r"learning_rate=(\S+) is safe", str(error))[1])
    assert named == pytest.approx(error.safe_rate, rel=0.06)
    assert error.loss_curve
    curve = model.set_params(learning_rate=named, tol=None).fit(store(X), y).loss_curve_
    assert curve[-1] < np.mean(y**2) / 2


def test_a_rate_just_past_the_stable_one_is_a_blow_up():
    X, y = tame(100, 3)
    design = np.column_stack([X, np.ones(100)])
    limit = 2 / np.linalg.eigvalsh(design.T @ design / 100).max()
    assert GDRegressor(learning_rate=0.98 * limit).fit(X, y).converged_
    with pytest.raises(gdrs.DivergenceError):
        GDRegressor(learning_rate=1.02 * limit).fit(X, y)


def test_stopping_short_warns_at_the_callers_line_with_the_gap_and_a_cure(method):
    X, y = tame(300, 4)
    with pytest.warns(gdrs.ConvergenceWarning, match="after 3 epochs.*raise max_iter") as caught:
        model = GDRegressor(method, learning_rate=0.002, max_iter=3).fit(X, y)
    assert caught[0].filename == __file__
    assert f"{model.gap_:.2g}" in str(caught[0].message)
    assert model.converged_ is False
    assert model.gap_ == pytest.approx(gap(model, X, y), rel=0.01)


def test_a_fixed_rate_stops_after_ten_epochs_without_a_new_lowest_loss():
    with pytest.warns(gdrs.ConvergenceWarning, match="ten epochs"):
        model = GDRegressor("sgd", learning_rate=0.1).fit(*tame(200, 3))
    assert model.n_iter_ == np.argmin(model.loss_curve_) + 11


@pytest.mark.parametrize("rate", ["auto", 0.01])
def test_without_tol_exactly_max_iter_epochs_run(loss, method, rate):
    X, y = tame(100, 3)
    model = estimator(loss, method, learning_rate=rate, max_iter=40, tol=None).fit(X, targets(loss, y))
    assert (model.n_iter_, len(model.loss_curve_), model.gap_, model.converged_) == (40, 40, None, None)
    assert np.isfinite(parameters(model)).all()


def test_the_loss_curve_falls_to_the_objective(method):
    X, y = raw(300, 4)
    model = GDRegressor(method, l2=0.1, max_iter=40, tol=None).fit(X, y)
    final = squared_objective(model.coef_, model.intercept_, X, y, l2=0.1)
    assert model.loss_curve_[0] > model.loss_curve_[-1] == pytest.approx(final, rel=1e-8)


def test_the_callback_sees_every_epoch(loss, method):
    (X, y), states = raw(300, 4), []
    model = estimator(loss, method).fit(X, targets(loss, y), callback=states.append)
    assert [(state.epoch, state.objective) for state in states] == list(enumerate(model.loss_curve_, 1))
    assert_array_equal(states[-1].coef, model.coef_, strict=True)
    assert_array_equal(states[-1].intercept, model.intercept_, strict=True)
    assert states[-1].gap == model.gap_


@pytest.mark.parametrize(("answer", "epochs"), [(True, 1), (np.True_, 1), (None, 4), (17, 4)])
def test_only_true_from_the_callback_stops_the_fit(method, answer, epochs):
    model = GDRegressor(method, max_iter=4, tol=None).fit(*raw(50, 2), callback=lambda _: answer)
    assert model.n_iter_ == epochs


def test_an_error_in_the_callback_passes_through_and_leaves_the_model(method):
    model = GDRegressor(method).fit(*raw(50, 2))
    before = parameters(model)
    with pytest.raises(ZeroDivisionError):
        model.fit(*raw(50, 3), callback=lambda _: 1 / 0)
    assert_array_equal(parameters(model), before)


@pytest.mark.parametrize("verbose", [True, False])
def test_verbose_prints_a_line_an_epoch(capfd, verbose):
    model = GDRegressor("sgd", verbose=verbose).fit(*raw(50, 2))
    printed = [float(value) for value in re.findall(r"epoch \d+: objective (\S+), gap", capfd.readouterr().out)]
    assert_allclose(printed, model.loss_curve_ if verbose else [], rtol=1e-9)


@pytest.mark.parametrize("weights", [None, uneven_weights(80)])
def test_score_is_r_squared(weights):
    X, y = raw(80, 3)
    model = GDRegressor().fit(X[:40], y[:40])
    assert model.score(X, y, weights) == pytest.approx(r2_score(y, model.predict(X), sample_weight=weights))


def test_repr_shows_what_differs_from_the_defaults():
    assert repr(GDClassifier()) == "GDClassifier()"
    assert repr(GDRegressor("sgd", l2=0.5)) == "GDRegressor(method='sgd', l2=0.5)"


def test_an_unfitted_model_says_so():
    with pytest.raises(gdrs.NotFittedError, match="call fit"):
        GDRegressor().predict([[1]])


@pytest.mark.parametrize("duplicate", [lambda model: pickle.loads(pickle.dumps(model)), copy.copy, copy.deepcopy])
def test_a_copy_is_equal_and_independent(loss, duplicate):
    X, y = raw(200, 3)
    model = estimator(loss).fit(X, targets(loss, y))
    twin, before = duplicate(model), margins(model, X)
    model.coef_[...] = 0
    assert_array_equal(margins(twin, X), before)
    assert (twin.get_params(), twin.loss_curve_, twin.converged_) == (model.get_params(), model.loss_curve_, True)


def test_assigned_and_edited_coefficients_are_used(loss):
    X, y = tame(200, 3)
    model = estimator(loss).fit(X, targets(loss, y))
    model.coef_, model.intercept_ = np.ones_like(model.coef_), np.full_like(model.intercept_, 2)
    model.coef_[..., 0] = 5
    for used in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(margins(used, [[1, 10, 100]]), 117)
    assert model.converged_ is None


@pytest.mark.parametrize("value", [[1, 2], [1, 2, np.nan]])
def test_unusable_coefficients_cannot_be_assigned(value):
    with pytest.raises(ValueError, match="coef_"):
        GDRegressor().fit(*raw(9, 3)).coef_ = value


def test_a_new_fit_starts_afresh_and_leaves_earlier_coefficients_alone(method):
    model = GDRegressor(method).fit(*raw(90, 3))
    held, before = model.coef_, model.coef_.copy()
    model.fit(*raw(90, 3, seed=1))
    assert_array_equal(held, before)
    assert_array_equal(model.fit(*raw(90, 3)).coef_, before)


@pytest.mark.parametrize("rate", ["auto", 0.01])
def test_any_number_of_threads_gives_the_same_bits(loss, method, store, rate):
    X, y = tame(30_000, 24)
    X, y = store(X), targets(loss, y)
    one, many = (estimator(loss, method, learning_rate=rate, max_iter=2, tol=None, n_jobs=n).fit(X, y) for n in (1, 3))
    assert one.loss_curve_ == many.loss_curve_
    assert_array_equal(parameters(one), parameters(many))
    assert_array_equal(margins(one, X), margins(many, X))


def test_fits_in_several_python_threads_do_not_disturb_each_other(method):
    X, y = raw(20_000, 10)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: GDRegressor(method).fit(X, y).coef_.tobytes(), range(4)))) == 1


def test_ctrl_c_from_another_thread_ends_an_endless_fit_and_leaves_the_model(run_python):
    """The timer's thread can only run because the fit has released the GIL."""
    code = """
        import signal, threading, numpy as np, gdrs
        signal.signal(signal.SIGINT, signal.default_int_handler)
        X = np.random.default_rng(0).random((50_000, 20))
        for method in ["batch", "sgd", "minibatch"]:
            for rate in ["auto", 0.01]:
                model = gdrs.GDRegressor().fit([[0], [1]], [0, 2])
                model.set_params(method=method, learning_rate=rate, max_iter=10**12, tol=None)
                try:
                    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
                    model.fit(X, X[:, 0] ** 2)
                except KeyboardInterrupt:
                    print(model.coef_.round(6))
    """
    assert run_python(code).split() == ["[2.]"] * 6


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="lists threads as Linux does")
def test_calls_in_a_loop_share_their_threads_and_leave_none(run_python):
    code = """
        import os, time, numpy as np, gdrs
        X = np.random.default_rng(0).normal(size=(3000, 250))
        model = gdrs.GDRegressor(n_jobs=1).fit(X, X[:, 0]).set_params(n_jobs=2)
        before = set(os.listdir("/proc/self/task"))
        seen = [(model.predict(X), frozenset(os.listdir("/proc/self/task")) - before)[1] for _ in range(300)]
        while set(os.listdir("/proc/self/task")) - before:
            time.sleep(0.01)
        print(any(first & third for first, third in zip(seen, seen[2:])))
    """
    assert run_python(code) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_fit_on_threads(run_python):
    code = """
        import os, signal, numpy as np, gdrs
        X = np.random.default_rng(0).random((100_000, 20))
        fit = lambda: gdrs.GDRegressor(n_jobs=2).fit(X, X[:, 0] ** 2).predict(X).tobytes()
        before = fit()
        if os.fork() == 0:
            signal.alarm(30)
            os._exit(int(fit() != before))
        print(os.wait()[1])
    """
    assert run_python(code) == "0"


def test_no_optional_package_is_imported(run_python):
    code = """
        import sys, numpy
        before = set(sys.modules)
        import gdrs
        for model in gdrs.GDRegressor(), gdrs.GDClassifier():
            model.fit([[0], [1], [2]], [0, 1, 1]).score([[0], [1]], [0, 1])
        print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - {"numpy"})
    """
    assert run_python(code) == "gdrs"
