"""Every container is read rightly, and bad input gets an error that names its cause and place."""

import itertools
import pickle
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from problems import assert_optimal, estimator, margins, raw, tame, targets

from gdrs import GDClassifier, GDRegressor

NAMES = ["a", "b", "c"]


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


def by_name(X):
    return dict(zip(NAMES, X.T.copy(), strict=True))


FRAMES = {
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "pandas by column": lambda X: pd.DataFrame(by_name(X), copy=False),
    "pandas over rows": lambda X: pd.DataFrame(X, columns=NAMES, copy=False),
    "pandas mixed": lambda X: pd.DataFrame(by_name(X)).astype({"a": "int8", "b": "float32"}),
    "pandas nullable": lambda X: pd.DataFrame(by_name(X)).astype(
        {"a": "Int64", "b": "Float64", "c": "double[pyarrow]"}
    ),
    "polars": lambda X: pl.DataFrame(by_name(X)),
    "polars mixed": lambda X: pl.DataFrame(by_name(X)).cast({"a": pl.UInt8, "b": pl.Float32}),
    "arrow": lambda X: pa.table(by_name(X)),
}
ARRAYS = {
    "lists": np.ndarray.tolist,
    "tuples": lambda X: tuple(map(tuple, X)),
    "list of arrays": list,
    "decimals": lambda X: [[Decimal(value) for value in row] for row in X],
    "unaligned": unaligned,
    "nothing masked": np.ma.masked_invalid,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "reversed columns": lambda X: X[:, ::-1].copy()[:, ::-1],
    "some columns": lambda X: np.hstack([X, X])[:, :3],
    "some Fortran rows": lambda X: np.asfortranarray(np.vstack([X, X]))[: len(X)],
} | {dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in ["u1", "i8", "f2", ">f8", "longdouble", "object"]}


@pytest.mark.parametrize(
    ("container", "rows"), [*itertools.product(ARRAYS | FRAMES, [40, 2500]), *itertools.product(FRAMES, [90_000])]
)
def test_every_container_gives_the_same_model(container, rows):
    X, y = tame(rows, 3)
    X = np.round(10 * X + 10)
    given = (ARRAYS | FRAMES)[container](X)
    model = GDRegressor().fit(given, y)
    assert_optimal(model, X, y)
    assert_allclose(model.predict(given), X @ model.coef_ + model.intercept_, atol=1e-12)
    assert list(getattr(model, "feature_names_in_", [])) == (NAMES if container in FRAMES else [])


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, unaligned, np.float32, np.int8])
def test_targets_and_weights_come_in_any_container(container):
    X, y = raw(40, 3)
    y, weights = y.round(), np.arange(40.0)
    assert_optimal(GDRegressor().fit(X, container(y), container(weights)), X, y, weights)


def test_a_column_of_targets_is_read_with_a_warning():
    X, y = raw(40, 3)
    with pytest.warns(UserWarning, match="column-vector"):
        assert_optimal(GDRegressor().fit(X, y[:, None]), X, y)


@pytest.mark.parametrize("frame", ["pandas", "polars"])
@pytest.mark.parametrize("names", ["abd", "ab"])
def test_a_frame_that_lacks_a_column_is_refused(loss, frame, names):
    X, y = raw(40, 3)
    model = estimator(loss, l2=0.1).fit(FRAMES[frame](X), targets(loss, y))
    other = dict.fromkeys(names, X[:, 0])
    for given in (pd.DataFrame(other), pl.DataFrame(other)):
        with pytest.raises(ValueError, match="lacks the model's column 'c'"):
            model.predict(given)


def test_numbered_columns_are_matched_by_their_numbers():
    X, y = raw(40, 3)
    model = GDRegressor().fit(pd.DataFrame(X), y)
    assert np.array_equal(model.predict(pd.DataFrame(X)[[2, 1, 0]]), model.predict(X))


def test_a_new_fit_forgets_the_column_names():
    X, y = raw(40, 3)
    assert not hasattr(GDRegressor().fit(FRAMES["pandas"](X), y).fit(X, y), "feature_names_in_")


def test_predict_accepts_zero_rows(loss, store):
    X, y = raw(40, 3)
    model = estimator(loss, l2=0.1).fit(X, targets(loss, y))
    assert model.predict(store(X[:0])).shape == (0,)
    assert margins(model, store(X[:0])).shape == margins(model, X)[:0].shape


def assert_refused(message, X, y, params=None, **arguments):
    model = GDRegressor().fit(*raw(20, 2)).set_params(**params or {})
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(X, y, **arguments)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
@pytest.mark.parametrize("params", [{}, {"l1": 0.1, "method": "batch"}, {"learning_rate": 0.01, "tol": None}], ids=str)
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_a_value_that_is_not_finite_is_named_with_its_place(method, store, params, name, value, word):
    X, y = tame(3000, 4)
    weights = np.ones(3000)
    {"X": X[:, 2], "y": y, "sample_weight": weights}[name][2718] = value
    message = f"{name} contains .*{word}.* row 2718" + ", column 2" * (name == "X")
    assert_refused(message, store(X), y, {"method": method, **params}, sample_weight=weights)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_predict_names_a_bad_cell_even_under_a_zero_coefficient(loss, store, value):
    X, y = tame(50, 3)
    model = estimator(loss, l1=100).fit(X, targets(loss, y))
    X[41, 1] = value
    with pytest.raises(ValueError, match="row 41, column 1"):
        model.predict(store(X))


BAD_X = {
    "text at row 1, column 0": [[1, 2], ["3", 4], [5, 6]],
    "missing value at row 2, column 1": [[1, 2], [3, 4], [5, None]],
    "masked value at row 1, column 1": np.ma.masked_equal([[1, 2], [3, 4], [5, 6]], 4),
    "complex number at row 2, column 0": np.array([[1], [2], [3j]]),
    "row 1 has 1 values": [[1, 2], [3], [5, 6]],
    "dates or times": np.zeros((3, 1), "datetime64[s]"),
    "Reshape your data": [1, 2, 3],
    "2-dimensional": np.zeros((3, 2, 2)),
    "0 feature": np.zeros((3, 0)),
    "X has 4 rows, but y has 3": np.eye(4),
    "dict at row 0, column 0": [[{}], [1], [2]],
    "missing value at row 1, column 0": pd.DataFrame({"n": pd.array([1, None, 3], "Int64")}),
    "missing value at row 2, column 0": pl.DataFrame({"n": [1, 2, None]}),
    "collect it first": pl.LazyFrame({"n": [1, 2, 3]}),
}


@pytest.mark.parametrize("message", BAD_X)
def test_a_bad_x_is_refused(message):
    assert_refused(message, BAD_X[message], [1, 2, 3])


BAD_ARGUMENTS = {
    "y is None": {"y": None},
    "y contains text at row 1": {"y": [1, "b", 3]},
    "y must be a 1d array": {"y": np.ones((3, 1, 1))},
    "X has 0 rows": {"X": np.zeros((0, 3)), "y": []},
    "sample_weight contains a negative value .* row 1": {"sample_weight": [1, -1, 1]},
    "every sample_weight is zero": {"sample_weight": [0, 0, 0]},
    "sample_weight has 2": {"sample_weight": [1, 1]},
    "coef_init must have the shape": {"coef_init": [1, 2]},
    "coef_init contains NaN": {"coef_init": [1, 2, np.nan]},
    "intercept_init needs fit_intercept": {"intercept_init": 1, "params": {"fit_intercept": False}},
    "callback must be a function": {"callback": 3},
}


@pytest.mark.parametrize("message", BAD_ARGUMENTS)
def test_a_bad_argument_is_refused(message):
    assert_refused(message, **{"X": np.eye(3), "y": [1, 2, 3], **BAD_ARGUMENTS[message]})


BAD_PARAMETERS = {
    "method": ["adam", None],
    "learning_rate": [0, -1, np.nan, np.inf, "fast", None, True],
    "learning_rate_decay": [-1],
    "reduction": ["median"],
    "batch_size": [0, 2.5],
    "max_iter": [0, None],
    "tol": [-1, "small"],
    "loss": ["hinge"],
    "huber_delta": [0],
    "l1": [-1, 10**400],
    "l2": [-1, "best", [1]],
    "fit_intercept": ["yes"],
    "shuffle": [None],
    "half_life": [0, 0.5, "long"],
    "prior": [1.0, "none"],
    "random_state": [-1, 0.5],
    "n_jobs": [0, 1.5],
    "verbose": ["loud"],
}


@pytest.mark.parametrize("name", BAD_PARAMETERS)
def test_a_bad_parameter_is_named(name):
    for value in BAD_PARAMETERS[name]:
        assert_refused(f"^{name} ", *raw(9, 2), {name: value})


@pytest.mark.parametrize(
    ("params", "advice"),
    [
        ({"learning_rate": "invscaling"}, "learning_rate_decay"),
        ({"learning_rate": "constant"}, "learning_rate=0.01"),
        ({"learning_rate": "optimal"}, '"auto"'),
        ({"loss": "huber", "learning_rate": 0.1}, "numeric huber_delta"),
    ],
)
def test_a_refused_option_says_what_to_use(params, advice):
    assert_refused(advice, *raw(9, 2), params)


def test_a_failed_first_fit_leaves_the_model_unfitted():
    model = GDClassifier()
    with pytest.raises(ValueError, match="NaN"):
        model.fit([[0], [np.nan]], [0, 1])
    assert not hasattr(model, "classes_")


def test_predict_refuses_another_number_of_columns(store):
    with pytest.raises(ValueError, match=r"X has 4 features.* expecting 3"):
        GDRegressor().fit(*raw(9, 3)).predict(store(np.eye(4)))


def peak_of_fit(X, y):
    tracemalloc.start()
    try:
        GDRegressor().fit(X, y)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("frame", "types"), [("pandas", {}), ("pandas by column", {}), ("pandas over rows", {}), ("pandas", {"c": "f4"})]
)
def test_a_large_frame_is_not_copied(frame, types):
    X, y = tame(200_000, 3)
    given = FRAMES[frame](X).astype(types) if types else FRAMES[frame](X)
    assert peak_of_fit(given, y) < X.nbytes / 10


def test_a_large_frame_of_reversed_columns_is_not_copied():
    X, y = tame(200_000, 3)
    assert peak_of_fit(pd.DataFrame(X).iloc[:, ::-1], y) < X.nbytes / 10


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 16, 43])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_row_gets_the_same_prediction_in_any_layout_and_any_batch(columns, dtype):
    X, y = raw(4203, columns)
    X = X.astype(dtype)
    model = GDRegressor().fit(X, y)
    by_column = model.predict(np.asfortranarray(X))
    assert np.array_equal(by_column, model.predict(X))
    assert np.array_equal(by_column[-20:], [model.predict(row[None])[0] for row in X[-20:]])
