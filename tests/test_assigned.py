"""Coefficients that the user reads, edits or assigns, and a model that is shared with a forked process."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import estimator, labels, scattered, tame, targets
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import gdrs


@pytest.mark.parametrize("attribute", ["coef_", "intercept_"])
def test_an_edit_in_place_withdraws_the_verdict(attribute):
    X, y = tame(100, 3)
    model = gdrs.GDClassifier().fit(X, labels(y, 2))
    values = getattr(model, attribute)
    assert model.converged_
    values[:] = 0
    assert (model.converged_, model.gap_) == (None, None)


def test_a_sparse_row_sees_edits_to_its_columns_and_looks_at_no_others():
    X, y = scattered(200, 100_000)
    model, row = gdrs.GDRegressor(l2=0.1).fit(X, y), sparse.csr_array(([2.0], [7], [0, 1]), shape=(1, 100_000))
    coef, before = model.coef_, model.predict(row)
    coef[8] = np.nan  # which a look at every column would refuse
    assert model.predict(row) == before
    coef[7:9] = coef[7] + 1, 0
    assert model.predict(row) == pytest.approx(before + 2)


@pytest.mark.parametrize("classes", [["no", "yes"], ["a", "b", "c"]])
@pytest.mark.parametrize("order", [("classes_", "coef_", "intercept_"), ("coef_", "intercept_", "classes_")])
def test_a_classifier_is_built_from_known_coefficients(classes, order, tmp_path):
    X, y = tame(100, 3)
    y = np.array(classes)[labels(y, len(classes))]
    theirs, ours = LogisticRegression().fit(X, y), gdrs.GDClassifier()
    for name in order:
        setattr(ours, name, getattr(theirs, name))
    ours.save(tmp_path / "model.gdrs")
    for model in ours, gdrs.load(tmp_path / "model.gdrs"):
        assert_allclose(model.predict_proba(X), theirs.predict_proba(X))
        assert_array_equal(model.predict(X), theirs.predict(X))
    assert ours.partial_fit(X, y).n_samples_seen_ == 100


def test_classes_and_coefficients_that_do_not_agree_are_refused():
    model = gdrs.GDClassifier()
    with pytest.raises(ValueError, match="sorted"):
        model.classes_ = ["yes", "no"]
    with pytest.raises(ValueError, match="one row for two classes"):
        model.coef_ = np.ones((2, 4))
    model.coef_ = [1, 2]
    assert list(model.classes_) == [0, 1]
    with pytest.raises(ValueError, match="needs 2 labels"):
        model.classes_ = [1, 2, 3]


def test_a_huber_model_with_assigned_coefficients_is_saved(tmp_path):
    model = gdrs.GDRegressor(loss="huber")
    model.coef_ = [1.0, 2.0]
    model.save(tmp_path / "model.gdrs")
    assert gdrs.load(tmp_path / "model.gdrs").predict([[1, 1]]) == [3]
    assert not hasattr(model, "huber_delta_")


def test_a_fixed_rate_stream_refuses_a_target_that_it_could_not_save(method, tmp_path):
    X, y = tame(20, 2)
    model = estimator("huber", method, learning_rate=0.1).partial_fit(X, targets("huber", y))
    with pytest.raises(ValueError, match="row 19 is too large"):
        model.partial_fit(X, np.append(y[1:], 1e200))
    model.save(tmp_path / "model.gdrs")
    assert gdrs.load(tmp_path / "model.gdrs").n_samples_seen_ == 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_is_forked_during_another_threads_update_can_learn(run_python):
    code = """
        import os, signal, threading, time, numpy as np, gdrs
        X = np.random.default_rng(0).normal(size=(50_000, 50))
        model, y = gdrs.GDRegressor(n_jobs=1).fit(X, X[:, 0]), X[:, 0].copy()
        def learn():
            while True:
                model.partial_fit(X, y)
        threading.Thread(target=learn, daemon=True).start()
        statuses = []
        for _ in range(3):
            time.sleep(0.03)
            if not os.fork():
                signal.alarm(10)
                before = model.n_samples_seen_
                os._exit(model.partial_fit(X[:1], y[:1]).partial_fit(X, y).n_samples_seen_ != before + 50_001)
            statuses.append(os.wait()[1])
        print(statuses, flush=True)
        os._exit(0)
    """
    assert run_python(code) == "[0, 0, 0]"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_negative_n_jobs_counts_back_from_the_cores_that_may_be_used(run_python):
    code = """
        import os
        os.cpu_count = lambda: 64
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from gdrs import _core, _params
        print(_core.cores(), _params.threads(-2))
    """
    assert run_python(code) == "1 1"
