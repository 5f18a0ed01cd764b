"""The text reader agrees with Python's own parsers, and survives any bytes."""

import contextlib
import csv
import io
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gdrs._core import read
from gdrs.cli.cells import Format

FINITE = st.floats(allow_nan=False, allow_infinity=False) | st.decimals(-(10**9), 10**9, places=4).map(float)
CELLS = st.text('ab1é ",;\r\n', max_size=5).map(lambda text: f"x{text}")


def as_bytes(text):
    return np.frombuffer(text.encode(), np.uint8)


@given(
    st.lists(st.tuples(CELLS, FINITE, CELLS), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_what_python_writes_is_read_back_however_it_is_cut(rows, separator, quoting, line_end):
    lines = []
    for row in rows:
        csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        lines.append(file.getvalue()[:-2] + line_end)
    text = as_bytes("".join(lines))
    parsed = read.Parser(separator, ["text", Format(), "text"], []).parse(text, 99)
    codes = parsed.codes.reshape(2, -1)
    first, last = ([texts[code] for code in column] for texts, column in zip(parsed.spellings, codes, strict=True))
    assert list(zip(first, parsed.numbers, last, strict=True)) == rows
    ends = np.cumsum([0, *(len(line.encode()) for line in lines)])
    for cut in range(len(text)):
        whole = ends[ends <= cut - (text[cut - 1] == ord("\r"))]
        assert read.whole_rows(text[:cut], separator) == whole.max(initial=0)


@given(st.text('1.e-,; \t"\\\r\n{}:é$%', max_size=30), st.sampled_from([",", "", " ", "é", "::", None, ["1", "e"]]))
def test_any_text_is_read_or_refused_with_its_line(text, layout):
    uses = [Format(), "text"][: 1 if layout is None else 2]
    with contextlib.suppress(read.LineError):
        assert read.Parser(layout, uses, ["-1"]).parse(as_bytes(text), 99).bytes == len(text.encode())
    for form in Format(decimal=",", grouped=True, unit="$"), Format("date", "%Y-%m-%d"), Format("duration"):
        assert len(form.values([text])) == 1


@given(st.decimals(-(10**12), 10**12, places=2))
def test_amounts(amount):
    cell = f"{amount:,}"
    european = cell.translate(str.maketrans(",.", ".,"))
    assert Format().values([cell]) == Format(unit="$").values([f"${cell}"]) == float(amount)
    assert Format(decimal=",", unit="€").values([f"{european}\xa0€"]) == float(amount)
    assert Format(unit="%").values([f"{cell}%"]) == float(amount / 100)


@pytest.mark.parametrize(
    "cell", ["1_0", "0x10", "1,23", "1,234", "0,123.5", "1,2345.0", "--1", "1e", ".", "1e999", "1 2"]
)
def test_what_is_not_a_number(cell):
    assert Format().values([cell]) == np.inf
    parsed = read.Parser(";", [Format()], []).parse(as_bytes(cell), 1)
    assert parsed.oddities == [[(False, cell, 1, 0)]]


@given(st.datetimes(datetime(1000, 1, 2), datetime(9999, 12, 30)), st.integers(-14 * 60, 14 * 60))
def test_dates(moment, minutes_ahead):
    zoned, seconds = moment.replace(tzinfo=timezone(timedelta(minutes=minutes_ahead))), moment.replace(tzinfo=UTC)
    cases = [
        ("%Y-%m-%d", zoned.isoformat(), zoned),
        ("%Y-%m-%d", f"{moment} UTC", seconds),
        ("%b %d, %Y", f"{moment:%b %d, %Y %I:%M:%S.%f %p}", seconds),
        ("%d.%m.%Y %H-%M-%S.%f%z", f"{zoned:%d.%m.%Y %H-%M-%S.%f%z}", zoned),
        ("%Y-%m", f"{moment:%Y-%m}", datetime(moment.year, moment.month, 1, tzinfo=UTC)),
    ]
    for pattern, cell, expected in cases:
        assert Format("date", pattern).values([cell])[0] == pytest.approx(expected.timestamp(), abs=1e-4, rel=0), cell


def test_short_lines_of_a_wide_table_make_small_batches():
    names = [f"x{i}" for i in range(1000)]
    parsed = read.Parser(names, [Format()] * len(names), []).parse(as_bytes("{}\n" * 100_000), 1 << 31)
    assert parsed.numbers.nbytes <= 32 << 20
    assert parsed.bytes == 3 * len(parsed.lines) == 3 * len(parsed.empty_rows)
