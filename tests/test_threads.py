"""One model shared by several threads."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from streams import Case, cases, exact_predictions, margins, pickled, pieces, state

import gdrs


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def together(*jobs):
    """Starts the jobs at the same moment, each on a thread of its own, and returns their results."""
    barrier = threading.Barrier(len(jobs))

    def run(job):
        barrier.wait(30)
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def watch(look, change):
    """All that `look` returns on two threads while a third runs `change`."""
    done = threading.Event()

    def read():
        seen = {look()}
        while not done.wait(1e-4):
            seen.add(look())
        return seen | {look()}

    def write():
        try:
            change()
        finally:
            done.set()

    first, second, _ = together(read, read, write)
    return first | second


@cases(losses=["squared_error", "softmax"])
@pytest.mark.parametrize("size", [3, 4000])
def test_readers_see_the_model_before_or_after_a_call_and_never_between(case, size):
    calls = 200 if size == 3 else 4
    X, y = case.rows(calls * size)
    chunks = list(pieces(sparse.csr_array(X), y, cuts=range(size, len(y), size)))
    model = case.streamed(X[:10], y[:10])
    twin = copy.copy(model)

    def views(model):
        return margins(model, X[:2]).tobytes(), model.coef_.tobytes(), pickled(model).coef_.tobytes()

    allowed = {*views(twin), *(view for chunk in chunks for view in views(case.learn(twin, *chunk)))}
    seen = watch(lambda: views(model), lambda: [case.learn(model, *chunk) for chunk in chunks])
    assert {view for several in seen for view in several} <= allowed
    assert views(twin) in seen
    assert state(model) == state(twin)


@cases(losses=["squared_error", "logistic"])
@pytest.mark.parametrize("size", [1, 4000])
def test_concurrent_updates_lose_no_rows(case, size):
    rows = 300 if size == 1 else 2 * size
    X, y = case.rows(rows)
    model = case.model()
    together(*[lambda: case.learn(model, X, y, cuts=range(size, rows, size))] * 4)
    assert model.n_samples_seen_ == 4 * rows


def test_concurrent_updates_of_mixed_sizes_end_at_the_fit_of_all_rows():
    X, y = problems.raw(24_000, 8)
    model, case = gdrs.GDRegressor(prior=None), Case("narrow", "squared_error")
    jobs = [
        lambda part=part, size=size: case.learn(model, *part, cuts=range(size, 6000, size))
        for part, size in zip(pieces(X, y, cuts=[6000, 12_000, 18_000]), [1, 7, 100, 3000], strict=True)
    ]
    together(*jobs)
    assert_allclose(model.predict(X), exact_predictions(X, y), atol=1e-4)


def test_racing_first_calls_all_count():
    X, y = problems.tame(20, 3)
    for _ in range(100):
        model = gdrs.GDRegressor()
        together(*[lambda model=model: model.partial_fit(X, y)] * 3)
        assert model.n_samples_seen_ == 60


def test_a_failing_update_does_not_disturb_the_others():
    X, y = problems.tame(500, 3)
    model, case = gdrs.GDRegressor(), Case("narrow", "squared_error")

    def fail():
        for _ in range(200):
            with pytest.raises(ValueError, match="row 499"):
                model.partial_fit(X, np.append(y[1:], np.nan))

    together(fail, lambda: case.learn(model, X, y, cuts=range(500)))
    assert state(model) == state(case.streamed(X, y, cuts=range(500)))


def test_readers_see_the_old_or_the_new_model_during_a_fit():
    X, y = problems.raw(50_000, 10)
    model = gdrs.GDRegressor("sgd").fit(X[:100], -y[:100])
    old = model.predict(X[:1])[0]
    seen = watch(lambda: model.predict(X[:1])[0], lambda: model.fit(X, y))
    assert seen <= {old, model.predict(X[:1])[0]}


def test_a_file_saved_during_updates_holds_the_model_of_one_moment(tmp_path):
    case = Case("narrow", "squared_error")
    X, y = case.rows(3000)
    model = case.streamed(X[:1], y[:1])

    def save_and_load():
        model.save(tmp_path / "model.gdrs")
        return gdrs.load(tmp_path / "model.gdrs")

    for loaded in watch(save_and_load, lambda: case.learn(model, X[1:], y[1:], cuts=range(3000))):
        rows = loaded.n_samples_seen_
        assert state(loaded) == state(case.streamed(X[:rows], y[:rows], cuts=range(rows)))


@cases(losses=["squared_error", "softmax"])
def test_a_stream_gives_the_same_bits_on_any_number_of_threads(case):
    X, y = case.rows(20_000 if case.learner != "wide" else 3000)
    assert state(case.streamed(X, y, n_jobs=1)) == state(case.streamed(X, y, n_jobs=3))
