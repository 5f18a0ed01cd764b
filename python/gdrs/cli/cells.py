"""What a column holds and how it is written, judged from a sample of its cells."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdrs._core import read
from gdrs.cli.terminal import quoted

Sample = Counter[str]  # the cells that are not missing, without spaces round them

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?")
UNIT = r"%|[A-Z]{0,3}[$\xa2-\xa5\u20a0-\u20c0]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|kr\b|zł|Kč"
NUMERAL = rf"[-+\u2212(]?(?:(?:{UNIT})\s?[-(]?)?[.,]?\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?(?:{UNIT})?\)?|[-+]?(?i:inf)"
DATE = r"\d\d?([-/.])\d\d?\1\d{2,4}\b|\d{4}[-/.]\d\d?[-/.]\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(?:\d\d)?\b"
MEASUREMENT = r"[-+]?\d+([.,]\d+)?\s?([^\W\d_][\w/]{0,7}|°[CF]?)"
# Fewer whole measurements than this, such as `36 months` and `60 months`, are levels.
FEWEST_MEASUREMENTS = 20
CALENDARS = (
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%Y.%m.%d"),
    *("%Y-%m", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%b-%d-%Y", "%b %d %Y"),
)


class AmbiguityError(ValueError):
    """More cells might settle it."""


class Format(NamedTuple):
    form: str = "number"  # or "boolean", "duration", "date" or "time"
    pattern: str = ""  # of a date
    decimal: str = "."
    grouped: bool = False  # whether the other mark separates thousands even in `1,234`
    unit: str = ""

    @property
    def kind(self) -> str:
        return self.form if self.form in ("date", "time") else "number"

    def values(self, cells: Sequence[str], markers: Sequence[str] = ()) -> NDArray[np.float64]:
        """NaN for a gap, and infinity for a cell that it cannot read."""
        return read.values(cells, self, markers)

    def reads(self, cells: Sequence[str]) -> NDArray[np.bool_]:
        return np.isfinite(self.values(cells))


class Decimal(NamedTuple):
    mark: str
    is_given: bool = False
    is_certain: bool = False


def is_numeral(cell: str) -> bool:
    """Whether it looks like a finite number, in any notation."""
    return bool(re.search(r"\d", cell) and re.fullmatch(NUMERAL, cell))


def unit_of(cells: Sequence[str]) -> str:
    """The currency or percent sign that most of the first cells have."""
    first = cells[:9]
    units = Counter(re.findall(UNIT, "\n".join(first)))
    return next((unit for unit, count in units.most_common(1) if 2 * count > len(first)), "")


def find_decimal(samples: Iterable[Sample], given: str | None, usual: str) -> Decimal:
    """A file has one decimal mark."""
    if given:
        return Decimal(given, is_given=True)
    columns = list(map(list, samples))
    if usual == "." and not any("," in "".join(cells) for cells in columns):
        return Decimal(usual)
    votes, doubtful = Counter[str](), None
    for cells in columns:
        unit = unit_of(cells)
        point, comma = (Format(decimal=mark, grouped=True, unit=unit).values(cells) for mark in ".,")
        by_point, by_comma = np.isfinite(point), np.isfinite(comma)
        if 2 * np.count_nonzero(by_point | by_comma) < len(cells):
            continue
        votes += Counter({".": int((by_point & ~by_comma).sum()), ",": int((by_comma & ~by_point).sum())})
        # Money seldom has three decimals, so there the usual mark is the doubtful one.
        is_money = unit not in ("", "%")
        either = (cells[i] for i in np.flatnonzero(by_point & by_comma & (point != comma)))
        doubtful = doubtful or next((cell for cell in either if (usual in cell) == is_money), None)
    if votes:
        return Decimal(votes.most_common(1)[0][0], is_certain=True)
    if doubtful:
        mark, other = ",." if "," in doubtful else ".,"
        raise AmbiguityError(
            f"the '{mark}' in {quoted(doubtful)} may mark decimals or thousands. "
            f"Give --decimal '{mark}' for decimals, or --decimal '{other}' for thousands"
        )
    return Decimal(usual)


def number_format(cells: Sequence[str], decimal: Decimal) -> Format:
    plain = Format(decimal=decimal.mark, unit=unit_of(cells))
    joined, other_mark = "\n".join(cells), "," if decimal.mark == "." else "."
    grouped = (
        decimal.is_given
        or plain.unit not in ("", "%")
        or (decimal.is_certain and decimal.mark not in joined)
        or (other_mark in joined and plain.reads([cell for cell in cells if other_mark in cell]).any())
    )
    return plain._replace(grouped=bool(grouped))


def find_format(sample: Sample, kind: str | None, decimal: Decimal, date_format: str | None) -> Format | None:
    """The format, of `kind` if given, that reads the most cells. None if they are text."""
    cells = list(sample)
    number = number_format(cells, decimal)
    are_numbers = number.reads(cells)
    if date_format and kind in (None, "date"):
        given = Format("date", date_format)
        # A number is a date only if all its digits are asked for, as in 20240131.
        is_packed = re.fullmatch(r"(%\w){3,}", date_format) and all(len(cell) >= 8 for cell in cells)
        if given.reads(cells).any() and (kind or is_packed or not are_numbers.any()):
            return given
    if kind in (None, "number") and are_numbers.all():
        return number

    calendars = [Format("date", pattern) for pattern in CALENDARS[: 1 if date_format else None]]
    every = [number, Format("boolean"), *calendars, Format("time"), Format("duration")]
    formats = [each for each in every if kind in (None, each.kind)]
    if kind is None and not re.search(r"\d|(?i:true|false)", "".join(cells)):
        return None
    values = [each.values(cells) for each in formats]
    counts = [np.count_nonzero(np.isfinite(column)) for column in values]
    best, *rivals = (i for i, count in enumerate(counts) if count == max(counts))
    if kind is None and not is_most(np.isfinite(values[best]), sample):
        return unreadable_format(sample, number, calendars[0])
    for rival in rivals:
        if len(differing := np.flatnonzero(values[best] != values[rival])) and formats[best].kind == "date":
            either = " or ".join(formats[i].pattern or f"a {formats[i].form}" for i in (best, rival))
            raise AmbiguityError(f"{quoted(cells[differing[0]])} may be {either}. Say which with --date-format")
    return formats[best]


def unreadable_format(sample: Sample, number: Format, date: Format) -> Format | None:
    """Text that is meant as quantities must not become levels. It gets a format that fails, and so names a cell."""
    if is_most([re.match(DATE, cell) is not None for cell in sample], sample):
        return date
    if is_most([re.fullmatch(NUMERAL, cell) is not None for cell in sample], sample):
        return number
    measured = [found for cell in sample if (found := re.fullmatch(MEASUREMENT, cell))]
    is_continuous = len(measured) >= FEWEST_MEASUREMENTS or any(found[1] for found in measured)
    has_one_unit = 2 * max(Counter(found[2] for found in measured).values(), default=0) > len(sample)
    return number if is_continuous and has_one_unit else None


def is_most(chosen: Sequence[bool] | NDArray[np.bool_], sample: Sample) -> bool:
    """Whether the chosen cells are half the different ones, or half the rows."""
    rows = np.fromiter(sample.values(), np.intp, len(sample))[np.asarray(chosen, bool)]
    return 2 * len(rows) >= len(sample) or 2 * int(rows.sum()) >= sample.total()
