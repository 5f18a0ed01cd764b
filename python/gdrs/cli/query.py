"""The one query that parses a file and passes a verdict on each of its rows."""

from collections.abc import Sequence
from enum import IntEnum

from gdrs.cli.cells import NUMBER, find_decimal, find_format
from gdrs.cli.layout import BLANK
from gdrs.cli.schema import Places
from gdrs.cli.source import Source, literal

# The query's columns. A verdict is state * source.width + the place of the cell at fault.
VERDICT, CELL_AT_FAULT, IS_TOTAL, FIRST_COLUMN = range(4)

TOTAL = literal(r"(?i)^\s*(grand )?(totals?|sum):?\s*$")
SPACES = literal(" \t\xa0")


class State(IntEnum):
    WHOLE = 0
    EMPTY = 1
    MISSING = 2
    UNREADABLE = 3
    SHORT = 4
    LONG = 5


def checked_rows(source: Source, places: Places, missing: Sequence[str], learning: bool) -> str:
    """Unless `learning`, only features are judged, and another cell that cannot be read is NaN or ''."""
    quantities = [place for column, place in places.items() if column.kind != "category"]
    decimal = find_decimal(source, quantities)
    markers = ", ".join(map(literal, ["", *missing]))
    sentinels = ", ".join(f"'{each.replace(',', '.')}'::DOUBLE" for each in missing if NUMBER.fullmatch(each))

    def text(place: int) -> str:
        return f"coalesce(c{place}::VARCHAR, '')" if place in source.typed else f"c{place}"

    def blank(place: int) -> str:
        return f"trim(coalesce({text(place)}, ''), {literal(BLANK)}) = ''"

    def marked(place: int) -> str:
        by_value = f" OR (n{place} IN ({sentinels})) IS TRUE" if sentinels and place in quantities else ""
        return f"(trim({text(place)}, {SPACES}) IN ({markers}){by_value})"

    parsed, outputs, usable = ["*"], [], {}
    for column, place in places.items():
        if column.kind == "category":
            value, test, otherwise = text(place), f"NOT {marked(place)}", "''"
        else:
            form = find_format(source, place, decimal, column.kind)
            parsed.append(f"({form.of(f'c{place}' if form.kind == 'number' else text(place))})::DOUBLE AS n{place}")
            value, test, otherwise = f"n{place}", f"isfinite(n{place})", "'nan'::DOUBLE"
            test += f" AND {value} >= 0" if column.role == "weight" else ""
            test += f" AND {value} NOT IN ({sentinels})" if sentinels else ""
        if learning or column.role == "feature":
            usable[place] = test
            outputs.append(value)
        else:
            outputs.append(f"CASE WHEN {test} THEN {value} ELSE {otherwise} END")

    width, layout = source.width, source.layout
    last = max(layout.names)
    spare = [i for i in range(width) if i not in layout.names and i not in layout.indexes]
    long_enough = f"{text(last)} IS NOT NULL"
    cases = [  # a sound row pays only for the first
        (" AND ".join([*usable.values(), long_enough, *map(blank, spare)]), State.WHOLE, 0),
        (" AND ".join(map(blank, range(width))), State.EMPTY, 0),
        (f"NOT {long_enough}", State.SHORT, last),
        *((f"NOT {blank(i)}", State.LONG, i) for i in spare),
        *((f"({test}) IS NOT TRUE AND NOT {marked(i)}", State.UNREADABLE, i) for i, test in usable.items()),
        *((f"({test}) IS NOT TRUE", State.MISSING, i) for i, test in usable.items()),
    ]
    verdict = " ".join(f"WHEN {test} THEN {state * width + place}" for test, state, place in cases)
    cell = f"CASE WHEN verdict > 0 THEN [{', '.join(map(text, range(width)))}][verdict % {width} + 1] END"
    is_total = f"regexp_matches({text(0)}, {TOTAL})" if learning and 0 not in quantities else "false"
    return f"""
        WITH parsed AS (SELECT {", ".join(parsed)} FROM ({source.query})),
             judged AS (SELECT *, CASE {verdict} END AS verdict FROM parsed)
        SELECT verdict::INTEGER, {cell}, coalesce({is_total}, false)::TINYINT, {", ".join(outputs)} FROM judged
    """
