"""What pandas, Arrow and sparse containers say beside their numbers is not lost on the way in."""

import collections
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sparse as pydata
from numpy.testing import assert_allclose, assert_array_equal
from problems import tame
from scipy import sparse

from gdrs import GDClassifier, GDRegressor

X = pd.DataFrame(tame(60, 2)[0], columns=["a", "b"])
Y, WEIGHTS = 3 * X.a - X.b, X.a.abs()
ORDER = np.random.default_rng(0).permutation(60)

INDEXES = {
    "numbers": pd.RangeIndex(60),
    "repeated": pd.Index(np.arange(60) // 2),
    "text": pd.Index([f"row {i}" for i in range(60)]),
    "dates": pd.date_range("2020-01-01", periods=60),
    "two levels": pd.MultiIndex.from_product([range(30), ["x", "y"]]),
}


def in_blocks(*rows):
    blocks = [[part[start : start + 20] for part in rows if part is not None] for start in (0, 20, 40)]
    return GDRegressor().fit_blocks(lambda: blocks)


CALLS = {
    "fit": lambda *rows: GDRegressor().fit(*rows),
    "partial_fit": lambda *rows: GDRegressor().partial_fit(X, Y).partial_fit(*rows),
    "score": lambda *rows: GDRegressor().fit(X, Y).score(*rows),
    "one block": lambda *rows: GDRegressor().fit_blocks(lambda: [rows]),
    "blocks": in_blocks,
    "classifier": lambda X, y, weights: GDClassifier().fit(X, y > 0, weights),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("index", INDEXES)
def test_one_index_in_two_orders_is_refused(call, index):
    x, y, weights = (part.set_axis(INDEXES[index]) for part in (X, Y, WEIGHTS))
    for names, rows in [
        ("X and y", (x.iloc[ORDER], y, None)),
        ("X and sample_weight", (x, y, weights.iloc[ORDER])),
        ("y and sample_weight", (x.to_numpy(), y, weights.iloc[ORDER])),
    ]:
        with pytest.raises(ValueError, match=rf"{names} have the same pandas index in different orders.*\.loc\["):
            CALLS[call](*rows)


@pytest.mark.parametrize("call", ["fit", "partial_fit", "blocks"])
@pytest.mark.parametrize("index", [*list(INDEXES.values())[1:], pd.RangeIndex(1, 61), pd.Index([0, *[7] * 58, 59])])
def test_another_index_goes_by_position(call, index):
    assert_allclose(CALLS[call](X, Y.set_axis(index), WEIGHTS).coef_, [3, -1], atol=1e-4)


def test_the_advice_mends_the_order():
    shuffled = X.iloc[ORDER]
    assert_allclose(GDRegressor().fit(shuffled, Y.loc[shuffled.index]).coef_, [3, -1])


@pytest.mark.parametrize("named", [pd.Series, lambda row: collections.namedtuple("Row", row)(**row)])
def test_a_named_row_is_matched_by_name(named):
    model, right, turned = GDRegressor().fit(X, Y), named({"a": 1.0, "b": 10.0}), named({"b": 10.0, "a": 1.0})
    with pytest.raises(ValueError, match="order"):
        model.predict([right, turned])
    assert_allclose(model.partial_fit(turned, -7.0).predict([right]), [-7], atol=1e-4)
    assert_allclose(model.predict([turned]), [-7], atol=1e-4)
    assert model.n_samples_seen_ == 61


def test_named_coefficients_are_matched_by_name():
    model, turned = GDRegressor().fit(X, Y), pd.Series({"b": 2.0, "a": 1.0})
    model.coef_ = turned
    assert model.coef_.tolist() == [1, 2]
    unmoved = GDRegressor(learning_rate=1e-12, max_iter=1, tol=None).fit(X, Y, coef_init=turned)
    assert_allclose(unmoved.coef_, [1, 2])
    model.coef_ = pd.Series([4.0, 5.0])
    with pytest.raises(ValueError, match="differ from coef_names_ in 'a', 'const'"):
        model.coef_ = turned.rename({"a": "const"})
    assert model.coef_.tolist() == [4, 5]


def test_rows_without_real_names_go_by_position():
    spaced = X.add_prefix("column ")
    model = GDRegressor().fit(spaced, Y)
    assert_allclose(model.predict(list(spaced.itertuples(index=False))), Y)
    assert_allclose(model.predict([pd.Series([1.0, 10.0])]), [-7])


@pytest.mark.parametrize(
    "container",
    [
        lambda column: column,
        lambda column: pa.chunked_array([column[:2], column[2:]]),
        lambda column: pa.table({"y": column}),
        lambda column: pa.record_batch({"y": column}),
        lambda column: pd.Series(pd.arrays.ArrowExtensionArray(column)),
        lambda column: column.to_pandas(),
        pl.from_arrow,
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector")
def test_a_null_in_a_dictionary_column_is_missing(container):
    def encoded(*values):
        return container(pa.array(values).dictionary_encode())

    x, y = np.arange(4.0)[:, None], [1, 2, 3, 4]
    assert list(GDClassifier().fit(x, encoded("b", "a", "b", "a")).classes_) == ["a", "b"]
    for mistake in [
        lambda: GDClassifier().fit(x, encoded("b", "a", None, "a")),
        lambda: GDClassifier().fit(x, encoded(1, 2, None, 1)),
        lambda: GDRegressor().fit(x, encoded(1.0, 2.0, None, 1.0)),
        lambda: GDRegressor().fit(x, y).score(x, encoded(1.0, 2.0, None, 1.0)),
    ]:
        with pytest.raises(ValueError, match=r"y contains .*(NaN|missing).* row 2"):
            mistake()


@pytest.mark.parametrize("value", [1.0, 1])
def test_a_null_in_a_dictionary_column_of_x_or_of_weights_is_missing(value):
    column = pa.chunked_array([pa.array([value, 2 * value, None]).dictionary_encode()])
    with pytest.raises(ValueError, match=r"sample_weight contains .* row 2"):
        GDRegressor().fit(np.eye(3), [1, 2, 3], column)
    assert list(GDRegressor().fit(pa.table({"x": column}), [1, 2, 3]).coef_names_) == ["x=1", "x=2", "x=(missing)"]


def with_any_byte(flags):
    return (flags * np.random.default_rng(0).choice([1, 2, 255], flags.shape)).astype("u1").view(bool)


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, pd.DataFrame, sparse.csr_array])
def test_true_is_one_whatever_its_byte(container, method):
    flags = np.random.default_rng(0).random((100, 19)) < 0.5
    y, given = flags @ np.arange(19.0), container(with_any_byte(flags))
    model, expected = (GDRegressor(method).fit(x, y).partial_fit(x, y) for x in (given, container(flags)))
    assert_array_equal(model.coef_, expected.coef_)
    assert_allclose(model.predict(given), y, atol=0.01)


@pytest.mark.parametrize("estimator", [GDRegressor, GDClassifier])
def test_true_is_one_in_targets_and_weights(estimator):
    plain = np.array(Y > 0), np.arange(60) % 7 > 0
    model, expected = estimator().fit(X, *map(with_any_byte, plain)), estimator().fit(X, *plain)
    assert_array_equal(model.coef_, expected.coef_)
    assert model.score(X, *map(with_any_byte, plain)) == expected.score(X, *plain)


def dummies(rows, levels, **options):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=rows), "level": rng.integers(0, levels, rows)})
    return pd.get_dummies(table, columns=["level"], sparse=True, **options), rng.normal(size=rows)


@pytest.mark.parametrize("dtype", [bool, float, np.int8])
@pytest.mark.parametrize("levels", [2, 20])
def test_a_sparse_frame_gives_the_model_of_the_dense_one(dtype, levels):
    frame, y = dummies(200, levels, dtype=dtype)
    frame["mostly ones"] = pd.arrays.SparseArray(np.where(y > 1, 0.0, 1.0), fill_value=1.0)
    frame["in blocks"] = pd.arrays.SparseArray(np.where(y > 0.5, y, 0.0), fill_value=0.0, kind="block")
    dense = np.column_stack([np.asarray(column, float) for _, column in frame.items()])
    model, expected = (GDRegressor(l2=0.01, tol=1e-14).fit(x, y) for x in (frame, dense))
    assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert_allclose(model.predict(frame), model.predict(dense), atol=1e-12)
    assert list(model.feature_names_in_) == list(frame.columns)


def test_a_sparse_frame_is_not_made_dense():
    frame, y = dummies(20_000, 400, dtype=float)
    tracemalloc.start()
    GDRegressor(l2=0.01).fit(frame, y).predict(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.size


def test_values_that_a_sparse_frame_leaves_out_may_be_missing():
    frame, y = dummies(50, 20)
    frame["gaps"] = pd.arrays.SparseArray([1.0, 2.0, *[np.nan] * 48])
    with pytest.raises(ValueError, match=r"missing value at row 2, .*'gaps'.*fillna"):
        GDRegressor().fit(frame, y)
    assert GDRegressor(l2=0.1).fit(frame.fillna(0), y).converged_


@pytest.mark.parametrize("kind", ["coo", "gcxs", "dok"])
def test_arrays_of_the_sparse_package_are_read(kind):
    dense = np.maximum(tame(60, 5)[0], 0)
    dense[-3:] = 0
    y, given = dense @ np.arange(5.0), pydata.COO.from_numpy(dense).asformat(kind)
    model = GDRegressor().fit(given, pydata.COO.from_numpy(y))
    assert_allclose(model.coef_, np.arange(5), atol=1e-6)
    assert_allclose(model.predict(given), y, atol=1e-6)


def test_a_sparse_array_that_leaves_out_another_value_than_zero_is_refused():
    with pytest.raises(ValueError, match=r"fill_value 1\.0"):
        GDRegressor().fit(pydata.COO.from_numpy(np.eye(3), fill_value=1.0), [1, 2, 3])


@pytest.mark.parametrize("container", [sparse.csr_array, sparse.coo_array, sparse.dok_array, pydata.COO.from_numpy])
def test_a_sparse_row_of_one_dimension_is_learned_like_a_dense_one(container):
    dense, y = np.maximum(tame(20, 5)[0], 0), np.arange(20.0)
    rows, (model, expected) = list(map(container, dense)), (GDRegressor("sgd", learning_rate=0.1) for _ in range(2))
    for row, target in zip(rows, y, strict=True):
        model.partial_fit(row, target)
    assert_allclose(model.predict(rows), expected.set_params(shuffle=False).partial_fit(dense, y).predict(dense))
    with pytest.raises(ValueError, match=r"X.reshape\(\(1, -1\)\) for one row"):
        model.predict(rows[0])
    with pytest.raises(ValueError, match="item 1 is not one sparse row of 5 values"):
        model.predict([rows[0], container(np.ones(4))])
