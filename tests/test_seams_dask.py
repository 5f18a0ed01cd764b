"""A row of a Dask frame stays beside its target, however Dask plans the frame."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from test_dask import client as client

from gdrs import GDClassifier, GDRegressor

# Enough of a Parquet file's columns that Dask cuts them differently from one column.
COLUMNS, COEF = list("abcde"), [3, -1, 0, 0, 0]
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(1200, 8)), columns=list("abcdefgh"))
TABLE = TABLE.assign(y=3 * TABLE.a - TABLE.b, w=TABLE.h.abs(), key=np.arange(1200) * 7 % 50)


def keys(partitions):
    return dd.from_pandas(pd.DataFrame({"key": np.arange(50)[::-1], "z": 1.0}), partitions)


IN_ORDER = {
    "as read": lambda frame: frame,
    "filtered": lambda frame: frame[frame.h > 0],
    "mixed without a seed": lambda frame: frame.map_partitions(lambda part: part.sample(frac=1, ignore_index=True)),
    "merged and persisted": lambda frame: frame.merge(keys(3), broadcast=False).persist(),
}
REORDERED = {
    "shuffled": lambda frame: frame.shuffle("key", ignore_index=True),
    "shuffled by tasks": lambda frame: frame.shuffle("key", shuffle_method="tasks", max_branch=3),
    "merged": lambda frame: frame.merge(keys(3), broadcast=False),
    "merged by broadcast": lambda frame: frame.merge(keys(2), broadcast=True),
    "merged into one partition": lambda frame: keys(1).merge(frame),
    "sorted": lambda frame: frame.sort_values("key"),
    "scaled by a shuffled count": lambda frame: frame.assign(c=frame.c / frame.key.nunique()),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for part in range(8):
        TABLE[part::8].to_parquet(folder / f"{part}.parquet", index=False)
    return folder


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    settings = {"scheduler": "threads", "dataframe.shuffle.method": "disk"}
    if request.param == "cluster":
        settings = {"scheduler": request.getfixturevalue("client"), "dataframe.shuffle.method": "p2p"}
    with dask.config.set(settings):
        yield


def assert_exact(X, y, weights=None):
    model = GDRegressor().fit(X, y, weights)
    assert_allclose(model.coef_, COEF, atol=1e-6)
    assert model.score(X, y, weights) == pytest.approx(1)


@pytest.mark.parametrize("plan", IN_ORDER | REORDERED)
def test_columns_of_one_frame_stay_together(plan, folder, scheduler):
    frame = (IN_ORDER | REORDERED)[plan](dd.read_parquet(folder))
    # The weights hide spoiled targets, so they count only if they too are beside their rows.
    assert_exact(frame[COLUMNS], frame.y.where(frame.w > 0.5, 100), frame.w.where(frame.w > 0.5, 0))


@pytest.mark.parametrize("plan", REORDERED)
def test_a_whole_frame_is_scored_against_its_own_column(plan, folder):
    frame = REORDERED[plan](dd.read_parquet(folder))
    assert GDRegressor().fit(TABLE[COLUMNS], TABLE.y).score(frame, frame.y) == pytest.approx(1)


@pytest.mark.parametrize("plan", IN_ORDER)
def test_arrays_of_a_frame_stay_together(plan, folder, scheduler):
    frame = IN_ORDER[plan](dd.read_parquet(folder))
    assert_exact(frame[COLUMNS].values, frame.y.values)
    assert_exact(frame[COLUMNS], frame.y.values)


def test_arrays_of_a_frame_that_is_shuffled_repeatably_stay_together():
    frame = dd.from_pandas(TABLE, 4).shuffle("key", shuffle_method="tasks")
    assert_exact(frame[COLUMNS].values, frame.y.values)


def test_slices_of_one_shuffled_array_stay_together(folder, scheduler):
    array = dd.read_parquet(folder).shuffle("key")[[*COLUMNS, "y"]].values
    assert_exact(array[:, :-1], array[:, -1])


@pytest.mark.parametrize("plan", REORDERED)
def test_arrays_that_are_reordered_apart_are_refused(plan, folder):
    frame, model = REORDERED[plan](dd.read_parquet(folder)), GDRegressor().fit(TABLE[COLUMNS].to_numpy(), TABLE.y)
    for call in model.fit, model.score:
        with pytest.raises(ValueError, match=r"X and y may come out in different orders.*persist"):
            call(frame[COLUMNS].values, frame.y.values)


def test_a_merged_collection_beside_rows_from_elsewhere_is_refused(folder, scheduler):
    unmerged = dd.read_parquet(folder)
    frame, rows = REORDERED["merged"](unmerged), TABLE[COLUMNS].to_numpy()
    for name, arguments in [
        ("y", (frame[COLUMNS], TABLE.y.to_numpy())),
        ("y", (rows, frame.y)),
        ("y", (frame[COLUMNS], unmerged.y)),
        ("sample_weight", (frame[COLUMNS], frame.y, TABLE.w.to_numpy())),
    ]:
        with pytest.raises(ValueError, match=f"X and {name} may come out in different orders"):
            GDRegressor().fit(*arguments)


def test_a_persisted_frame_takes_targets_in_memory(folder, scheduler):
    frame = dd.read_parquet(folder).shuffle("key").persist()
    assert_exact(frame[COLUMNS], frame.y.compute())


def test_a_classifier_scores_a_merged_frame_as_in_memory(folder):
    frame = REORDERED["merged"](dd.read_parquet(folder))
    labels = (frame.y > 0).map({True: "high", False: "low"}, meta=("y", object))
    model = GDClassifier().fit(frame[COLUMNS], labels)
    expected = model.score(TABLE[COLUMNS], np.where(TABLE.y > 0, "high", "low"))
    assert model.score(frame[COLUMNS], labels) == pytest.approx(expected)
    assert expected > 0.98


def test_unused_parquet_columns_are_not_read(folder, monkeypatch):
    from dask.dataframe.io.parquet.arrow import ArrowDatasetEngine

    read, read_partition = set(), ArrowDatasetEngine.read_partition

    def spy(files, pieces, columns, *arguments, **options):
        read.update(columns)
        return read_partition(files, pieces, columns, *arguments, **options)

    monkeypatch.setattr(ArrowDatasetEngine, "read_partition", spy)
    frame = dd.read_parquet(folder)
    assert_exact(frame[COLUMNS], frame.y)
    assert read == {*COLUMNS, "y"}


@pytest.mark.parametrize("container", [lambda y: y, lambda y: dd.from_pandas(y, 3)], ids=["in memory", "lazy"])
def test_one_index_in_two_orders_is_refused_across_partitions(container):
    model = GDRegressor().fit(TABLE[COLUMNS], TABLE.y)
    X = dd.from_pandas(TABLE.sort_values("a")[COLUMNS], 4, sort=False)
    for call in model.fit, model.score:
        with pytest.raises(ValueError, match="X and y have the same pandas index in different orders"):
            call(X, container(TABLE.y))


def test_an_unrelated_index_goes_by_position():
    assert_exact(dd.from_pandas(TABLE[COLUMNS], 4), dd.from_pandas(TABLE.y.set_axis(TABLE.index + 1), 3))


@pytest.mark.parametrize("columns", [["b", "a"], ["a", "c"], [0, 1]], ids=str)
def test_a_partition_with_other_columns_is_refused(columns):
    parts = TABLE[:600][["a", "b"]], TABLE[600:][["a", "b"]].set_axis(columns, axis=1)
    X = dd.from_map(parts.__getitem__, [0, 1], meta=parts[0], enforce_metadata=False)
    model = GDRegressor().fit(TABLE[["a", "b"]].to_numpy(), TABLE.y)
    for call in model.fit, model.score, lambda X, _: model.predict(X).compute():
        with pytest.raises(ValueError, match=r"a partition of X has the columns .* declares \['a', 'b'\]"):
            call(X, TABLE.y.to_numpy())
