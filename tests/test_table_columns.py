"""Each type of column is read as the same numbers or levels, and what cannot be used is named."""

import datetime as dt
import enum
import pickle
import re
import uuid
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from tables import FORMS, Stream, houses, towns

from gdrs import GDRegressor, _core, _frames
from gdrs._errors import TooLargeError
from gdrs._table import Request


def table_of(column):
    if isinstance(column, list):
        return [{"x": value} for value in column]
    kind = pa.table if isinstance(column, pa.Array) else pl.DataFrame if isinstance(column, pl.Series) else pd.DataFrame
    return kind({"x": column})


def as_read(column):
    """The numbers that a model sees, with -1 for a gap."""
    table = table_of(column)
    model = GDRegressor(missing="learn").fit(table, np.arange(len(column)))
    assert list(model.coef_names_) == ["x", "x missing"]
    model.coef_, model.intercept_ = [0, 1], 0
    is_gap = model.predict(table)
    model.coef_ = [1, 0]
    return np.where(is_gap, -1, model.predict(table))


MOMENTS = [dt.datetime(2024, 3, 1, 12, 30, 15), None, dt.datetime(1960, 1, 1)]
DAYS = [dt.date(2024, 3, 1), None, dt.date(1960, 1, 1)]
CLOCKS = [dt.time(12, 30, 15), None, dt.time(0, 0, 1)]
SPANS = [dt.timedelta(days=2, seconds=3), None, dt.timedelta(seconds=-5)]
DECIMALS = [Decimal("12.50"), None, Decimal("-0.05")]
UNITS = ["s", "ms", "us", "ns"]
NUMBERS = {
    (1709296215, -1, -315619200): [
        MOMENTS,
        [np.datetime64(moment, "ns") for moment in MOMENTS],
        list(pd.Series(MOMENTS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        pd.Series(MOMENTS).dt.tz_localize("UTC").dt.tz_convert("America/New_York"),
        pl.Series(MOMENTS).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        *(pd.Series(MOMENTS).dt.as_unit(unit) for unit in UNITS),
        *(pa.array(MOMENTS, pa.timestamp(unit)) for unit in UNITS),
    ],
    (1709251200, -1, -315619200): [
        *(DAYS, pd.Series(DAYS), pl.Series(DAYS), pa.array(DAYS), pa.array(DAYS, pa.date64())),
        pd.Series(pd.PeriodIndex(["2024-03", None, "1960-01"], freq="M")),
    ],
    (45015, -1, 1): [CLOCKS, pl.Series(CLOCKS), pa.array(CLOCKS, pa.time32("s")), pa.array(CLOCKS, pa.time64("us"))],
    (172803, -1, -5): [SPANS, pd.Series(SPANS), pl.Series(SPANS), *(pa.array(SPANS, pa.duration(u)) for u in UNITS)],
    (86401.5, -1, -1e-9): [pa.array([(0, 1, 15 * 10**8), None, (0, 0, -1)], pa.month_day_nano_interval())],
    (12.5, -1, -0.05): [
        *(DECIMALS, pl.Series(DECIMALS), pa.array([Decimal(7), *DECIMALS])[1:]),
        *(pa.array(DECIMALS, kind(6, 2)) for kind in (pa.decimal32, pa.decimal64, pa.decimal256)),
    ],
    (1, -1, 0): [
        [True, None, False],
        [np.True_, pd.NA, np.int8(0)],
        [np.float32(1), np.nan, np.float16(0)],
        *(pd.Series([1, None, 0], dtype=dtype) for dtype in ("boolean", "UInt16", "Float32", "int8[pyarrow]")),
        pa.array([False] * 9 + [True, None, False])[9:],
        *(pa.array([1, None, 0]).cast(kind) for kind in (pa.uint64(), pa.int16(), pa.float16())),
        pl.Series([1, None, 0], dtype=pl.Int128),
    ],
}


@pytest.mark.parametrize(("expected", "column"), [(key, column) for key in NUMBERS for column in NUMBERS[key]])
def test_numbers_and_seconds(expected, column):
    assert_allclose(as_read(column), expected, rtol=1e-15)


class Colour(enum.Enum):
    RED = 1
    BLUE = "blue"


BIG = 2**60
LEVELS = {
    ("3", "-1", None): [
        *([3, -1.0, None], [" 3.0", "-1", np.nan], [np.int64(3), Decimal("-1.00"), pd.NA]),
        *(pd.Series([3, -1, None], dtype=dtype) for dtype in ("f8", "f4", "Int8", "category")),
        pa.array([3, -1, None]).dictionary_encode(),
        pa.array(["3", "-1", None]).dictionary_encode(null_encoding="encode"),
        pa.array(["3", "-1", None], pa.large_string()),
        pl.Series(["3", "-1", None], dtype=pl.Enum(["-1", "unused", "3"])),
    ],
    (str(BIG), str(BIG + 1), None): [
        *([BIG, BIG + 1, None], pa.array([BIG, BIG + 1, None]), pl.Series([BIG, BIG + 1, None], dtype=pl.UInt64)),
        pd.Series([BIG, BIG + 1, None], dtype="Int64"),
    ],
    (str(2**63), str(2**63 + 1), None): [[2**63, 2**63 + 1, None], pa.array([2**63, 2**63 + 1, None], pa.uint64())],
    ("2.1", "0", None): [[np.float32(2.1), -0.0, None], pd.Series([2.1, 0, None], dtype="f4")],
    ("0.1", "59.91387", "0.33333334", "0.000244140625", "1234567.25"): [
        kind(np.float32([0.1, 59.91387, 1 / 3, 2**-12, 1234567.25])) for kind in (pd.Series, list, np.ndarray.tolist)
    ],
    ("2024-01", "2024-02"): [kind(pd.period_range("2024", periods=2, freq="M")) for kind in (pd.Series, list)],
    (str(uuid.UUID(int=1)), None): [[uuid.UUID(int=1), None]],
    ("2024-03-01 12:30:00", "2024-03-02", "2024-03-03 01:00:00.5", "2024-03-01T25:00"): [
        ["2024-03-01T13:30+01:00", "2024-03-02T00:00:00.000", "2024-03-03T01:00:00.500Z", "2024-03-01T25:00"]
    ],
    ("true", "false", None): [[True, False, None], ["TRUE", "False", None], pl.Series([True, False, None])],
    ("2024-03-01 12:30:15", "1960-01-01", None): [kind([MOMENTS[0], MOMENTS[2], None]) for kind in (list, pd.Series)],
    ("é", "None", "nan", "", None): [["e\u0301", "None", "nan", " ", None]],
    ("RED", "blue"): [list(Colour)],
    ("(0, 1]", "(1, 2]"): [pd.cut(pd.Series([0.5, 1.5]), [0, 1, 2])],
}


@pytest.mark.parametrize(("expected", "column"), [(key, column) for key in LEVELS for column in LEVELS[key]])
def test_a_level_has_one_spelling(expected, column):
    y = np.arange(len(column))
    model = GDRegressor(categorical=["x"]).fit(table_of(column), y)
    assert list(model.coef_names_) == [f"x={'(missing)' if level is None else level}" for level in expected]
    assert_allclose(model.predict(table_of(list(expected))), y, atol=1e-9)
    cells = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    assert_allclose([model.predict_one({"x": cell}) for cell in cells], y, atol=1e-9)
    stream = GDRegressor(categorical=["x"])
    for cell in cells * 2:
        stream.learn_one({"x": cell}, 1)
    assert list(stream.coef_names_) == list(model.coef_names_)


def test_a_number_finds_the_level_that_has_leading_zeros():
    X = pd.DataFrame({"x": ["02134", "00501", "90210", "007", "7"]})
    model = pickle.loads(pickle.dumps(GDRegressor(categorical=["x"]).fit(X, [1, 2, 3, 4, 10])))
    numbers, expected = [2134, 501, 90210, 7, 11], [1, 2, 3, 10, 4]
    for column in (numbers, pd.Series(numbers, dtype=float), pd.Series(pd.Categorical(numbers)), pa.array(numbers)):
        assert_allclose(model.predict(table_of(column)), expected, atol=1e-9)
    assert_allclose([model.predict_one({"x": number}) for number in numbers], expected, atol=1e-9)
    model._fitted.describe({"missing": ["NA"]})
    assert_allclose(model.predict(table_of(numbers)), expected, atol=1e-9)
    # Text says what it means.
    assert_allclose([model.predict_one({"x": "2134"}), *model.predict([{"x": "2134"}])], 4)
    assert len(model.learn_one({"x": 2134}, 1).partial_fit([{"x": 501}], [2]).coef_) == 5


def test_a_saved_timestamp_is_spelled_anew():
    saved = GDRegressor().fit([{"x": level} for level in "abc"], [1, 2, 3])._fitted.model.schema.save()
    saved["features"][0]["levels"]["names"] = ["2024-01-01T10:00:00", "2024-01-02T00:00", "2024-01-02"]
    assert _core.Schema(saved).coef_names() == ["x=2024-01-01 10:00:00", "x=2024-01-02T00:00", "x=2024-01-02"]


@pytest.mark.parametrize("marker", ["NA", "?", "null", "-", ""])
def test_markers_of_a_gap_do_not_hide_numerals(marker):
    with pytest.raises(ValueError, match="'stars' is nearly all numerals"):
        GDRegressor().fit(pd.DataFrame({"stars": ["1", "2", marker, "3", marker] * 9}), np.arange(45))
    stream = GDRegressor().learn_one({"stars": marker, "region": marker}, 1)
    for later in (3, "3"):
        with pytest.raises(ValueError, match="'stars' began as a category"):
            stream.learn_one({"stars": later}, 1)
    stream.learn_one({"region": "EU"}, 1).set_params(categorical=["stars"]).learn_one({"stars": 3}, 1)
    assert list(stream.coef_names_) == [f"stars={marker}", "stars=3", f"region={marker}", "region=EU"]


def test_categorical_is_never_ignored():
    records = [{"zip": 1234}, {"zip": 5678}]
    with pytest.raises(ValueError, match="categorical names 'zpi', but X has the keys 'zip'"):
        GDRegressor(categorical=["zpi"]).fit(records, [1, 2])
    with pytest.raises(ValueError, match="'zip', which the model has learned as numbers"):
        GDRegressor().fit(records, [1, 2]).set_params(categorical=["zip"]).learn_one(records[0], 1)
    stream = GDRegressor(categorical=["zip"]).learn_one({"size": 1}, 1).learn_one(records[0], 1)
    assert list(stream.coef_names_) == ["size", "zip=1234"]


@pytest.mark.parametrize("record", ['{"x": 1}', pd.DataFrame({"x": [1]}), [{"x": 1}]])
def test_what_is_not_one_record_is_named(record):
    model = GDRegressor().fit([{"x": 1}, {"x": 2}], [1, 2])
    for call in model.predict_one, lambda record: model.learn_one(record, 1):
        with pytest.raises(TypeError, match=f"record must be one row.*not a {type(record).__name__}"):
            call(record)


@pytest.mark.parametrize(("levels", "size"), [(127, 1), (128, 2), (32_767, 2), (32_768, 4)])
def test_codes_take_no_more_bytes_than_they_need(levels, size):
    X = pd.DataFrame({"x": [*map(str, range(levels)), None]})
    (column,) = _frames.frame(X).read(Request()).columns
    assert (column.codes.itemsize, column.codes.tolist()) == (size, [*range(levels), -1])


@pytest.mark.parametrize("form", ["objects", "polars", "arrow", "stream"])
def test_text_of_every_length_is_told_apart(form):
    levels = [start + "x" * length + end for length in range(20) for start, end in ("ab", "ac", "bb", ("a", "\0"))]
    X, y = pd.DataFrame({"town": levels * 2}), np.arange(160) % 80
    model = GDRegressor().fit(FORMS[form](X), y)
    assert list(model.coef_names_) == [f"town={level}" for level in levels]
    assert_allclose(model.predict(X), y, atol=1e-6)


def test_a_few_rows_of_a_large_categorical():
    X = pd.DataFrame({"x": pd.Categorical([*range(300), None])})
    assert_allclose(GDRegressor().fit(X, np.arange(301)).predict(X.iloc[[299, 300, 7]]), [299, 300, 7], atol=1e-4)


def test_dates_may_come_later_as_iso_text():
    X = pd.DataFrame({"x": pd.date_range("2024-01-01", periods=9)})
    model = GDRegressor().fit(X, np.arange(9))
    later = ["2024-01-03", "2024-01-03T12:00:00Z", "2024-01-03 18:00+06:00"]
    assert_allclose(model.predict(table_of(later)), [2, 2.5, 2.5])
    assert_allclose([model.predict_one(record) for record in table_of(later)], [2, 2.5, 2.5])
    with pytest.raises(ValueError, match=r"'x'.*'03/01/2024' at row 1.*ISO 8601"):
        model.predict(table_of(["2024-01-03", "03/01/2024"]))


def test_an_index_that_pyarrow_has_kept_is_not_a_feature():
    X, y = towns()
    assert list(GDRegressor().fit(pa.Table.from_pandas(X.iloc[[3, 1, 2]]), y[:3]).feature_names_in_) == list(X)


AMBIGUOUS = {
    "ticket": [f"t{row}" for row in range(200)],
    "total": [" ", *(f"{row % 90}.5" for row in range(199))],
    "marked": ["?" if row % 4 == 0 else str(row % 50) for row in range(200)],
    "price": [f"${row % 7},000.50" for row in range(200)],
    "day": [f"2024-01-{row % 9 + 1:02} 10:00" for row in range(200)],
    "written": [f"{row % 9 + 1} Jan 2024" for row in range(200)],
}


@pytest.mark.parametrize("source", ["memory", "blocks", "dask", "stream"])
def test_one_message_names_all_ambiguous_text(source):
    X, y = towns()
    X, model = (
        X.assign(
            **AMBIGUOUS, ages=["18-24", "25-34"] * 100, app=["1.2.10", "2.0.1"] * 100, rooms=["1", "2", "3+", "4+"] * 50
        ),
        GDRegressor(),
    )
    learn = {
        "memory": lambda: model.fit(X, y),
        "blocks": lambda: model.fit_blocks(lambda: ((X[i : i + 10], y[i : i + 10]) for i in range(0, 200, 10))),
        "dask": lambda: model.fit(dd.from_pandas(X, 12), y),
        "stream": lambda: model.partial_fit(X, y),
    }[source]
    with pytest.raises(ValueError, match="categorical=") as caught:
        learn()
    assert re.findall(r"^- '(\w+)'", str(caught.value), re.MULTILINE) == list(AMBIGUOUS)


def test_a_listed_or_categorical_column_is_not_ambiguous():
    X, y = towns()
    X = X.assign(**AMBIGUOUS).astype({"ticket": "category"})
    assert "ticket=t7" in GDRegressor(categorical=[3, *list(AMBIGUOUS)[2:]], l2=1).fit(X, y).coef_names_


def spoiled(name, value):
    X = houses(gaps=False)[0]
    X[name] = X[name].astype(object if isinstance(value, list | str | dt.date) else X[name].dtype)
    X.at[250, name] = value
    return X


BAD_CELLS = {
    r"missing value at row 250, column 'size'.*missing=\"learn\"": ("size", np.nan),
    "missing value at row 250, column 'sold'": ("sold", pd.NaT),
    r"infinite value \(-inf\) at row 250, column 'size'": ("size", -np.inf),
    "column 'town' holds a value of type 'list' at row 250": ("town", [1]),
    "column 'size' holds a value of type 'date' at row 250": ("size", dt.date(2024, 1, 1)),
}


@pytest.mark.parametrize("message", BAD_CELLS)
@pytest.mark.parametrize("call", ["fit", "partial_fit", "predict"])
def test_a_bad_cell_is_named_and_nothing_is_learned(message, call):
    (X, y), bad = houses(gaps=False), spoiled(*BAD_CELLS[message]).assign(agent="new")
    model = GDRegressor().fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(model, call)(*(bad, y)[: 1 if call == "predict" else 2])
    assert pickle.dumps(model) == before


def test_a_bad_cell_is_named_in_blocks_and_partitions():
    X, y = spoiled("size", np.nan), houses()[1]
    with pytest.raises(ValueError, match=r"block 1.* row 50, column 'size'"):
        GDRegressor().fit_blocks(lambda: [(X[:200], y[:200]), (X[200:], y[200:])])
    with pytest.raises(ValueError, match="row 250, column 'size'"):
        GDRegressor().fit(dd.from_pandas(X, 3), y)


def test_a_frame_of_numbers_names_its_bad_column():
    good, bad = (pd.DataFrame({"a": [1.0, 2], "b": [3, last]}) for last in (5.0, np.nan))
    model = GDRegressor().fit(good, [1, 2])
    for call in (
        model.fit,
        model.partial_fit,
        lambda X, _: model.predict(X),
        lambda *rows: model.fit_blocks(lambda: [rows]),
    ):
        with pytest.raises(ValueError, match=r"row 1, column .*'b'.*missing=\"learn\""):
            call(bad, [1, 2])
    with pytest.raises(ValueError, match="does not know the column's mean"):
        model.set_params(missing="learn").predict(bad)


def test_a_column_of_wild_numbers_is_named():
    X, y = pd.DataFrame({"town": list("abab"), "size": [1, 2, 3, 1e300]}), [1, 2, 3, 4]
    with pytest.raises(ValueError, match="column 'size' of X varies too much"):
        GDRegressor().fit(X, y)
    with pytest.raises(ValueError, match=r"'size'.*too large to have a mean"):
        GDRegressor(missing="learn").fit(X.assign(size=[1, None, 1e308, 1e308]), y)


BAD_TABLES = {
    "lacks the model's column 'size'": lambda X: X.drop(columns="size"),
    "2 columns are named 'size'": lambda X: pd.concat([X, X[["size"]]], axis=1),
    "'size' holds text .*'big' at row 0, but the model has numbers": lambda X: X.assign(size="big"),
    "'sold' holds numbers here, but held dates": lambda X: X.assign(sold=1.7e18),
    "'size' has the Arrow format '\\+l'": lambda X: Stream(pa.table(X.assign(size=[[1]] * len(X)))),
    "not valid Unicode": lambda X: X.assign(town=pd.Series(["\ud800"] * len(X), dtype=object)),
    "list of dicts, but has a list at row 1": lambda X: [{}, []],
    "X is an iterator": lambda X: iter(X.to_dict("records")),
    "X is a structured array": lambda X: X.to_records(),
    "X is a dict": lambda X: X.to_dict("list"),
    "not of a table's rows": lambda X: pa.chunked_array([[1.0]]),
}


@pytest.mark.parametrize("message", BAD_TABLES)
def test_a_later_table_that_does_not_fit_is_refused(message):
    X, y = houses(gaps=False)
    with pytest.raises((ValueError, TypeError), match=message):
        GDRegressor().fit(X, y).predict(BAD_TABLES[message](X))


def test_a_stream_that_fails_says_why():
    def batches():
        yield pa.record_batch({"x": [1]})
        raise OSError("the disk is gone")

    with pytest.raises(ValueError, match="the disk is gone"):
        GDRegressor().fit(pa.RecordBatchReader.from_batches(pa.schema({"x": pa.int64()}), batches()), [1])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"categorical": ["twon"]}, "categorical names 'twon', but X has the columns 'town', 'size'"),
        ({"categorical": [2]}, "categorical names 2"),
        ({"categorical": [True, False]}, "categorical must be"),
        ({"missing": "drop"}, "missing must be"),
    ],
)
def test_a_bad_parameter_is_named(params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GDRegressor(**params).fit(*towns())


def test_the_limits_on_levels():
    with pytest.raises(TooLargeError, match="'x' has a value of over 1000 characters"):
        GDRegressor().fit(table_of(["a", "é" * 1001]), [1, 2])
    ids = pd.DataFrame({"x": np.arange(_core.MOST_LEVELS + 1, dtype=np.int32)})
    with pytest.raises(TooLargeError, match="'x' has over 5000000 different values"):
        GDRegressor(categorical=["x"], n_jobs=1).fit(ids, ids.x)


def test_a_name_cannot_steer_a_terminal():
    with pytest.raises(ValueError, match="missing value") as caught:
        GDRegressor().fit(pd.DataFrame({"\x1b[2J": [1, None], "town": "a"}), [1, 2])
    assert "\x1b" not in str(caught.value)
