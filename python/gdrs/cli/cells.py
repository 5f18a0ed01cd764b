"""How a column's text becomes a number: an SQL expression that is NULL for a cell it cannot read."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gdrs.cli.source import Source, literal
from gdrs.cli.terminal import quoted

NUMBER = re.compile(r"[-+]?(\d+|\d*([.,])\d+)(e[-+]?\d+)?", re.IGNORECASE)
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
CALENDARS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%d.%m.%y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)


class Format(NamedTuple):
    kind: str  # "number", "date" or "time"
    name: str
    sql: str  # with CELL for the column

    def of(self, cell: str) -> str:
        return self.sql.replace("CELL", cell)


def strptime(kind: str, *patterns: str) -> Format:
    moment = f"try_strptime(trim(CELL), [{', '.join(map(literal, patterns))}])"
    # %Y takes the 24 of 01/02/24 for a year in antiquity.
    seconds = f"CASE WHEN year({moment}) > 999 THEN epoch({moment}) END" if kind == "date" else f"epoch({moment}::TIME)"
    return Format(kind, patterns[0], seconds)


DECIMALS = {
    ".": Format("number", ".", "try_cast(CELL AS DOUBLE)"),
    ",": Format("number", ",", "CASE WHEN '.' NOT IN CELL THEN try_cast(replace(CELL, ',', '.') AS DOUBLE) END"),
}
BOOLEAN = Format("number", "true or false", "CASE lower(trim(CELL)) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END")
ISO = Format(
    "date",
    "%Y-%m-%d",
    r"CASE WHEN regexp_matches(CELL, '^\s*\d{4}-\d\d?-\d') THEN epoch(try_cast(trim(CELL) AS TIMESTAMPTZ)) END",
)
TIMES = (strptime("time", *CLOCKS), strptime("time", "%H.%M.%S"))


def calendar(pattern: str) -> Format:
    if re.search("%[HI]", pattern):
        return strptime("date", pattern)
    return strptime("date", pattern, *(f"{pattern} {clock}" for clock in CLOCKS))


def find_decimal(source: Source, places: Iterable[int]) -> str:
    """The file's decimal mark, judged from the columns at `places`."""
    if source.options.decimal:
        return source.options.decimal
    usual = "," if source.separator == ";" else "."
    numbers = (NUMBER.fullmatch(cell) for place in places for cell in source.cells(place)[:200])
    marked = [number for number in numbers if number and number[2]]
    if certain := Counter(number[2] for number in marked if not MAYBE_THOUSANDS.fullmatch(number[0])):
        return certain.most_common(1)[0][0]
    if doubtful := next((number for number in marked if number[2] != usual), None):
        raise ValueError(
            f"the '{doubtful[2]}' in {quoted(doubtful[0])} may mark decimals or thousands. "
            f"Give --decimal '{doubtful[2]}' for decimals, or save the file without thousands separators"
        )
    return usual


def find_format(source: Source, place: int, decimal: str, kind: str | None = None) -> Format:
    """The format, of `kind` if given, that reads most of a column's sample."""
    if place in source.typed and kind in (None, "number"):
        return DECIMALS["."]
    cells = source.cells(place)
    if kind in (None, "number") and 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells[:20]) >= len(cells[:20]):
        chosen_date = kind is None and re.fullmatch(r"(%\w){3,}", source.options.date_format or "")
        if not (chosen_date and all(len(cell) >= 8 and cell.isdigit() for cell in cells)):  # such as 20240131
            return DECIMALS[decimal]

    calendars = [source.options.date_format] if source.options.date_format else CALENDARS
    every = (ISO, *map(calendar, calendars), *TIMES, DECIMALS[decimal], BOOLEAN)
    formats = [each for each in every if kind in (None, each.kind)]
    rows = ", ".join(f"({literal(cell)})" for cell in cells if len(cell) < 50 and cell.isprintable()) or "('')"
    readings = source.fetch(
        f"SELECT cell, {', '.join(each.of('cell') for each in formats)} FROM (VALUES {rows}) t(cell)"
    )
    texts, *values = zip(*readings, strict=True)
    failures = [column.count(None) for column in values]
    if min(failures) == len(texts):
        return DECIMALS[decimal] if kind in (None, "number") else formats[0]
    best, *rivals = (i for i, failed in enumerate(failures) if failed == min(failures))
    for rival in () if source.options.date_format else rivals:
        for text, one, other in zip(texts, values[best], values[rival], strict=True):
            if one != other:
                raise ValueError(
                    f"{quoted(text)} in {source.layout.label(place)} may be {formats[best].name} "
                    f"or {formats[rival].name}. Say which with --date-format"
                )
    return formats[best]
