"""Where the table is in a text file: its separator, its header and its columns, judged from the first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from gdrs.cli.terminal import listed, quoted

Row = Sequence[str]

SEPARATORS = "\t;|,"  # the comma loses ties, because it also occurs inside numbers
BLANK = " \t\xa0,"  # a spreadsheet that took semicolons for text pads rows with commas
MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N", "?")
VALUE = re.compile(r"[-+.,]*\d[-+.,:/\d\sTZe]*|[-+]?inf|true|false", re.IGNORECASE)
INDEX_NAME = re.compile(r"|Unnamed: 0(\.\d+)?|rownames|__index_level_\d+__")
ASK = "Give --header if it holds the columns' names, or --no-header if it is data"


@dataclass(frozen=True)
class Layout:
    names: dict[int, str]  # of the table's columns, by their place in a row
    has_header: bool
    titles: Sequence[Row] = ()  # the rows above the header
    indexes: Collection[int] = ()  # where a saved row index is

    @property
    def rows_above_data(self) -> int:
        return len(self.titles) + self.has_header

    def label(self, place: int) -> str:
        return f"column {quoted(self.names[place]) if self.has_header else place + 1}"


def is_blank(cell: str) -> bool:
    return not cell.strip(BLANK)


def is_value(cell: str) -> bool:
    return VALUE.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    return not (is_blank(cell) or is_value(cell) or cell in MISSING)


def find_separator(lines: Sequence[str]) -> str:
    """The separator that cuts the most lines into the same number of cells."""
    lines = [re.sub(r'"[^"]*"', "_", line) for line in lines if line.strip()]

    def agreeing_lines(separator: str) -> int:
        return max(Counter(line.count(separator) for line in lines if separator in line).values(), default=0)

    best = max(SEPARATORS, key=agreeing_lines)
    spaced = [line.split() for line in lines[len(lines) // 2 :]]
    if 2 * agreeing_lines(best) > len(lines) or not all(len(cells) > 1 for cells in spaced):
        return best
    if agreeing_lines(best) >= agreeing_lines(" ") or all(":" in cells[1] for cells in spaced):  # a date and its time
        return best
    if any("  " in line.rstrip() for line in lines):
        raise ValueError("its columns are lined up with runs of spaces. Save it with commas or tabs between cells")
    return " "


def find_layout(rows: Sequence[Row], has_header: bool | None) -> Layout:
    """Lay out non-empty `rows`; `has_header` is the user's word on it, if any."""
    body = rows[len(rows) // 2 :]  # well below any title
    length = Counter(map(len, body)).most_common(1)[0][0]
    padded = [[*row, *[""] * (length - len(row))] for row in rows]
    columns = list(zip(*padded[len(rows) // 2 :], strict=False))[:length]
    filled = [i for i, cells in enumerate(columns) if 2 * sum(map(is_blank, cells)) <= len(cells)]
    numeric = [
        i
        for i, cells in enumerate(columns)
        if sum(map(is_value, cells)) >= sum(map(is_text, cells)) and any(is_value(row[i]) for row in padded)
    ]

    if has_header is None:
        at = find_header(padded, filled, numeric)
    elif has_header:
        at = next((i for i, row in enumerate(padded) if 2 * sum(map(bool, row)) > len(filled)), 0)
    else:
        at = None
    data = padded if at is None else padded[at + 1 :]
    used = [i for i in range(length) if not all(is_blank(row[i]) for row in data)]
    if at is None:
        return Layout({i: f"column {i + 1}" for i in range(max(used, default=0) + 1)}, has_header=False)

    header = rows[at]
    names = {i: name for i, name in enumerate(header) if not is_blank(name) or i in used}
    # A spreadsheet widens every row for one stray cell, which must not become the target.
    while len(names) > 1 and is_blank(names[max(names)]) and max(names) not in filled:
        names.popitem()
    indexes = [
        i
        for i, name in names.items()
        if INDEX_NAME.fullmatch(name)
        and (name or (i == min(names) and not any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", row[i]) for row in data)))
    ]
    names = {i: f"column {i + 1}" if is_blank(name) else name for i, name in names.items() if i not in indexes}
    return Layout(names, True, rows[:at], indexes)


def find_header(rows: Sequence[Row], filled: Sequence[int], numeric: Sequence[int]) -> int | None:
    """Which row is the header: the first with a name for each column, and words where numbers follow."""
    first = [cell for cell in rows[0] if cell]
    if len(first) > 1 and all(cell == str(i) for i, cell in enumerate(first)):  # pandas' names for an array
        if not rows[0][0]:
            return 0
        if len(first) > 2 or not all(cell.isdigit() for row in rows for cell in row):
            raise ValueError(f"the first row ({listed(first)}) may be data or column numbers. {ASK}")

    named = filled[1:] or filled  # a row index has no name
    words_seen = False
    for at, row in enumerate(rows):
        has_words = any(is_text(row[i]) for i in numeric)
        has_values = any(is_value(row[i]) for i in numeric)
        words_seen |= has_words
        if any(is_blank(row[i]) for i in named):
            continue
        if has_values and not has_words:
            break
        if has_words and not has_values:
            return at
        if not numeric:  # among words alone, a name is what does not occur again
            if any(row[i] == below[i] for below in rows[at + 1 :] for i in named):
                break
            return at
    if numeric and not words_seen:
        return None
    raise ValueError(
        f"the first row ({listed(first)}) is neither a full header nor like the rows below. {ASK}; remove it if neither"
    )
