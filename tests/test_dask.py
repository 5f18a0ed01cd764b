"""Dask arrays and frames: the passes run where the partitions are, and only sums travel."""

import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import problems
import pytest
from distributed import Client, LocalCluster, futures_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from streams import Case, cases, margins, state, theta

import gdrs
from gdrs import _core

# Empty and one-row partitions, and enough for the sums to be added in two levels.
CHUNKS = (0, 1, 299, 0, 50, 50, 50, 50, 200, 290, 10)


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def lazy(values):
    return da.from_array(values, (CHUNKS, *values.shape[1:]), asarray=False)


def table(X, y):
    return dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y, w=problems.uneven_weights(len(y))), npartitions=4)


def check_same_fit(model, X, y, weights=None):
    expected = type(model)(**model.get_params()).fit(X, y, weights)
    assert_allclose(margins(model, X), margins(expected, X), atol=1e-4)
    assert (model.converged_, model.n_samples_seen_) == (expected.converged_, expected.n_samples_seen_)


@cases("narrow")
@pytest.mark.parametrize("options", [{}, {"half_life": 200}, {"l1": 0.01, "l2": 0.01}], ids=str)
def test_sorted_weighted_arrays_give_the_fit_in_memory(case, options):
    (X, y), weights = problems.raw(1000, 4), problems.uneven_weights(1000)
    y = case.targets(y)
    X, y = X[np.argsort(y)], np.sort(y)
    check_same_fit(case.model(tol=1e-12, **options).fit(lazy(X), lazy(y), lazy(weights)), X, y, weights)


@cases("narrow")
def test_a_filtered_frame_gives_the_fit_in_memory_and_its_names(case):
    X, y = case.rows(1000)
    frame = table(X, y)
    frame = frame[(frame.x0 > -0.5) & (frame.index >= 250)]
    model = case.model(tol=1e-12, half_life=300).fit(frame.drop(columns=["y", "w"]), frame.y, frame.w)
    rows = frame.compute()
    check_same_fit(model, rows.drop(columns=["y", "w"]), rows.y, rows.w)
    assert list(model.feature_names_in_) == ["x0", "x1", "x2", "x3", "x4"]


def test_text_labels_and_balanced_classes_are_gathered_from_all_partitions():
    X, y = problems.tame(1000, 3)
    X, y = X[np.argsort(y)], np.repeat(["low", "middle", "high"], [600, 300, 100])
    frame = table(X, y)
    model = gdrs.GDClassifier(class_weight="balanced", tol=1e-12).fit(frame[["x0", "x1", "x2"]], frame.y)
    assert list(model.classes_) == ["high", "low", "middle"]
    check_same_fit(model, X, y)


def test_huber_delta_is_estimated_from_all_partitions():
    X, y = problems.raw(1000, 3)
    y[-50:] += 100
    model, expected = (gdrs.GDRegressor(loss="huber").fit(*rows) for rows in [(lazy(X), lazy(y)), (X, y)])
    assert model.huber_delta_ == pytest.approx(expected.huber_delta_, rel=1e-4)


@cases("textbook")
def test_a_numeric_rate_takes_the_steps_of_the_fit_in_memory(case):
    X, y = case.rows(1000)
    models = [case.model(method="batch", max_iter=5, tol=None).fit(*rows) for rows in [(lazy(X), lazy(y)), (X, y)]]
    assert_allclose(*map(theta, models), atol=1e-12)


@pytest.mark.parametrize(
    "arrange",
    [
        pytest.param(lambda X, y: (da.from_array(X, (300, 2)), da.from_array(y, 170)), id="cut differently"),
        pytest.param(lambda X, y: (lazy(X), y), id="y in memory"),
        pytest.param(lambda X, y: (lazy(X), lazy(y), 2.0), id="one weight"),
        pytest.param(lambda X, y: (lazy(X)[lazy(y) < 1e9], lazy(y)[lazy(y) < 1e9]), id="unknown sizes"),
        pytest.param(lambda X, y: (lazy(X).map_blocks(sparse.csr_array), lazy(y)), id="sparse"),
        pytest.param(lambda X, y: (table(X, y).iloc[:, :5], lazy(y)), id="frame and array"),
        pytest.param(lambda X, y: (lazy(X), table(X, y).y), id="array and series"),
        pytest.param(lambda X, y: (X, lazy(y)), id="X in memory"),
    ],
)
def test_x_and_y_need_not_be_alike(arrange):
    X, y = problems.raw(1000, 5)
    assert problems.gap(gdrs.GDRegressor().fit(*arrange(X, y)), X, y) < 1e-8


@pytest.mark.parametrize("columns", [1500, 100_000])
def test_more_columns_than_rows_give_the_fit_in_memory(columns):
    X, y = problems.scattered(1000, columns)
    check_same_fit(gdrs.GDRegressor(l2=0.01, tol=1e-12).fit(lazy(X), y), X, y)


def test_a_stream_carries_on_from_a_dask_fit():
    X, y = problems.raw(1100, 3)
    model = gdrs.GDRegressor(prior=None).fit(lazy(X[:1000]), lazy(y[:1000])).partial_fit(X[1000:], y[1000:])
    assert problems.gap(model, X, y) < 1e-7


def counting(X, computed):
    return lazy(X).map_blocks(lambda block: computed.append(len(block)) or block, meta=X[:0])


def test_a_fit_computes_each_partition_once():
    (X, y), computed = problems.raw(1000, 3), []
    gdrs.GDRegressor(loss="huber").fit(counting(X, computed), lazy(y))
    assert sum(computed) == 1000


@cases("narrow", losses=["squared_error", "logistic", "softmax"])
def test_predictions_are_lazy_and_come_from_the_model_as_it_was(case):
    (X, y), computed = case.rows(1000), []
    model, frame = case.model().fit(X, y), table(X, y).iloc[:, :5]
    methods = ["predict", "predict_proba", "predict_log_proba", "decision_function"]
    results = [
        (method(X), method(counting(X, computed)), method(frame))
        for method in (getattr(model, name) for name in methods if hasattr(model, name))
    ]
    assert not computed
    model.partial_fit(X, y[::-1])
    for expected, of_array, of_frame in results:
        assert (of_array.shape, of_array.dtype) == (expected.shape, expected.dtype)
        assert_allclose(of_array.compute(), expected, atol=1e-12)
        assert_allclose(of_frame.compute(), expected, atol=1e-12)
        assert_array_equal(of_frame.compute().index, np.arange(1000))


@cases("narrow", losses=["squared_error", "softmax"])
def test_score_takes_dask_collections(case):
    X, y = case.rows(1000)
    model, frame = case.model().fit(X, y), table(X, y)
    assert model.score(lazy(X), lazy(y)) == pytest.approx(model.score(X, y))
    assert model.score(frame.iloc[:, :5], frame.y) == pytest.approx(model.score(X, y))


def test_mistakes_are_refused_and_leave_the_model():
    X, y = problems.tame(1000, 3)
    model = gdrs.GDRegressor().fit(pd.DataFrame(X).add_prefix("x"), y)
    before, holed = state(model), X.copy()
    holed[777, 2] = np.nan
    for mistake, error, message in [
        (lambda: model.fit(lazy(holed), y), ValueError, "row 777, column 2"),
        (lambda: model.fit(lazy(X), holed[:, 2]), ValueError, r"y .* row 777\b"),
        (lambda: model.fit(lazy(X), y, holed[:, 2] ** 2), ValueError, r"sample_weight .* row 777\b"),
        (lambda: model.fit(lazy(X), y[1:]), ValueError, "X has 1000 rows"),
        (lambda: model.fit(lazy(X), 1.0), ValueError, "one value for each row"),
        (lambda: model.fit(lazy(y), y), ValueError, "2-dimensional"),
        (lambda: gdrs.GDRegressor("sgd").fit(lazy(X), y), ValueError, 'use method="batch"'),
        (lambda: model.partial_fit(lazy(X), y), TypeError, "rows in memory"),
        (lambda: model.predict(lazy(X[:, :2])), ValueError, "X has 2 features"),
        (lambda: model.predict(table(X, y)[["x2", "x1"]]), ValueError, "lacks the model's column 'x0'"),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    assert state(model) == before


@pytest.mark.parametrize("argument", ["y", "sample_weight"])
def test_a_classifier_numbers_a_bad_row_from_the_start_of_the_collection(argument):
    X, y = Case("narrow", "logistic").rows(1000)
    arguments = {"y": y.astype(float), "sample_weight": np.ones(1000)}
    arguments[argument][777] = np.nan
    with pytest.raises(ValueError, match=rf"{argument} .* row 777\b"):
        gdrs.GDClassifier().fit(lazy(X), **arguments)


@pytest.mark.parametrize("rows", [2000, 50_000])
def test_only_sums_travel_and_they_are_added_as_a_tree(rows, monkeypatch):
    added, add_answers = [], _core.add_answers
    monkeypatch.setattr(_core, "add_answers", lambda tag, answers: added.append(answers) or add_answers(tag, answers))
    X, y = problems.raw(rows, 10)
    gdrs.GDRegressor().fit(da.from_array(X, (rows // 20, 10)), y)
    assert max(map(len, added)) == 8
    assert max(len(answer) for answers in added for answer in answers) < 8 * 14**2


@pytest.fixture(scope="module")
def client():
    # Ports that the system picks, on loopback only.
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@cases("narrow", losses=["huber", "softmax"])
def test_a_real_cluster_gives_the_same_bits_as_one_thread(case, client):
    X, y = case.rows(1000)
    frame = table(X, y)
    rows = frame.iloc[:, :5], frame.y, frame.w
    expected = case.model(half_life=300).fit(*rows)
    with dask.config.set(scheduler=client):
        model = case.model(half_life=300).fit(*rows)
        assert_allclose(margins(model, lazy(X)).compute(), margins(expected, X), atol=1e-12)
    assert state(model) == state(expected)


def test_a_worker_killed_during_a_fit_changes_nothing(client):
    case = Case("narrow", "logistic")
    X, y = case.rows(1000)
    expected, killed = case.model().fit(lazy(X), lazy(y)), []

    def kill_a_worker(_):
        if not killed:
            holders = {worker for workers in client.who_has(futures_of(persisted)).values() for worker in workers}
            worker, process = min(client.run(os.getpid, workers=list(holders)).items())
            os.kill(process, 9)
            killed.append(worker)

    with dask.config.set(scheduler=client):
        # Computed on the workers, so that the lost partitions have to be computed again.
        persisted = (lazy(X / 2) * 2).persist()
        model = case.model().fit(persisted, lazy(y), callback=kill_a_worker)
    assert model.n_iter_ > 2
    assert killed[0] not in client.nthreads()
    assert state(model) == state(expected)
