"""Where the table is in a text file: its separator, its header and its columns, judged from the first rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise

from gdrs.cli.cells import DATE, MISSING, is_numeral
from gdrs.cli.terminal import listed, quoted

Row = Sequence[str]

SEPARATORS = (b"\t", b";", b"|", b",")  # the comma loses ties, because it also occurs inside numbers
QUOTED_CELL = rb'"(?<![^\s,;|]")[^"]*(?:""[^"]*)*"(?![^\s,;|])'  # which may span lines, unlike the quote of `5" pipe`
SPACES = ""  # as a separator: any run of spaces and tabs
BLANK = " \t\xa0,"  # a spreadsheet that took semicolons for text pads rows with commas
VALUE = re.compile(r"[-+.,]*\d[-+.,:/\d\sTZe]*|true|false", re.IGNORECASE)
INFINITIES = ("inf", "+inf", "-inf")  # tell nothing of a row, since inflation is called so too
YEAR = r"(1[89]|2[01])\d\d"
TYPICAL_ROWS = 30  # are enough to tell a column of words from one of values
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
    return VALUE.fullmatch(cell) is not None or is_numeral(cell)


def is_text(cell: str) -> bool:
    return not (is_blank(cell) or is_value(cell) or cell in MISSING or cell.lower() in INFINITIES)


def find_separator(lines: Sequence[bytes]) -> str:
    """The separator that cuts the most lines into the same number of cells. No line is blank."""
    lines = re.sub(QUOTED_CELL, b"_", b"\n".join(lines)).split(b"\n")
    lines = [re.sub(rb'"[^"]*"', b"_", line) if b'"' in line else line for line in lines]

    def agreeing_lines(separator: bytes) -> int:
        return max(Counter(line.count(separator) for line in lines if separator in line).values(), default=0)

    best = max(SEPARATORS, key=agreeing_lines)
    body = lines[len(lines) // 2 :]
    spaced = [line.split() for line in body]
    if not all(len(cells) > 1 for cells in spaced):
        return best.decode()
    widths = set(map(len, spaced))
    if 2 * agreeing_lines(best) > len(lines):
        # A tab among the spaces that line columns up, or decimal commas under a header that has none.
        is_lined_up = best == b"\t" and all(re.search(rb"\S  +\S", line) for line in body)
        has_spaced_header = best not in lines[0] and {len(line.split()) for line in lines} == {len(lines[0].split())}
        has_spaced_header &= not any(re.search(rb"[^\d\s][,;|]|[,;|][^\d]", line) for line in lines)
        return SPACES if len(widths) == 1 and (is_lined_up or has_spaced_header) else best.decode()
    # One name over cells that have spaces in them, unless it is a title or R's header for one column.
    has_digits = [re.search(rb"\d", line) is not None for line in [*lines[1:2], *body]]
    is_one_column = len(lines[0].split()) == 1 and lines[0] != b"_" and (has_digits[0] or not any(has_digits))
    if is_one_column or all(b":" in cells[1] for cells in spaced):  # or a date and its time
        return best.decode()
    # Two spaces round an empty cell, as pandas writes a gap.
    return " " if len({len(line.split()) for line in lines}) > 1 and agreeing_lines(b" ") == len(lines) else SPACES


def find_layout(rows: Sequence[Row], has_header: bool | None) -> Layout:
    """Lay out non-empty `rows`; `has_header` is the user's word on it, if any."""
    body = rows[len(rows) // 2 :]  # well below any title
    length = Counter(map(len, body)).most_common(1)[0][0]
    if has_header is not False:
        rows = with_name_for_row_names(rows, length)
    padded = [row if len(row) >= length else [*row, *[""] * (length - len(row))] for row in rows]
    typical = padded[len(rows) // 2 :: 1 + len(body) // TYPICAL_ROWS]
    columns = list(zip(*typical, strict=False))[:length]
    filled = [i for i, cells in enumerate(columns) if 2 * sum(map(is_blank, cells)) <= len(cells)]
    numeric = [
        i
        for i, cells in enumerate(columns)
        if is_numeric(cells) and any(is_value(row[i]) for row in padded[1:] or padded)
    ]

    if has_header is None:
        at = find_header(padded, filled, numeric)
    elif has_header:
        at = next((i for i, row in enumerate(padded) if 2 * sum(map(bool, row)) > len(filled)), 0)
    else:
        at = None
    data = padded if at is None else padded[at + 1 :]
    used = {i for i in range(length) if not all(is_blank(row[i]) for row in data)}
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
        if INDEX_NAME.fullmatch(name) and (name or (i == min(names) and not any(is_fraction(row[i]) for row in data)))
    ]
    names = {i: f"column {i + 1}" if is_blank(name) else name for i, name in names.items() if i not in indexes}
    if not names:
        raise ValueError("it has no column but a row index")
    return Layout(names, True, rows[:at], indexes)


def is_numeric(cells: Sequence[str]) -> bool:
    values = sum(map(is_value, cells))
    return 2 * values >= len(cells) or values >= sum(map(is_text, cells))


def is_fraction(cell: str) -> bool:
    return re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", cell) is not None


def with_name_for_row_names(rows: Sequence[Row], length: int) -> Sequence[Row]:
    """R's `write.table` starts each row with its name, and the header with the first column's."""
    header, *data = rows
    is_from_r = (
        len(header) == length - 1
        and all(map(is_text, header))
        and all(len(row) == length and not is_fraction(row[0]) for row in data)
        and len({row[0] for row in data}) == len(data)
        and any(row[-1] for row in data)
        # Under a title, the next row is the header.
        and not (len(data) > 1 and all(map(is_text, data[0][1:])) and any(map(is_value, data[1][1:])))
    )
    return [["", *header], *data] if is_from_r else rows


def find_header(rows: Sequence[Row], filled: Sequence[int], numeric: Sequence[int]) -> int | None:
    """Which row is the header: the first with a name for each column, and words or labels where numbers follow."""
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
        valued = [i for i in numeric if is_value(row[i])]
        words_seen |= has_words
        if any(is_blank(row[i]) for i in named):
            continue
        if valued and are_labels(row, valued, rows[at + 1 :]):
            if any(map(is_text, row)) and (has_words or len(valued) > 2):
                return at
            raise ValueError(f"the row {listed([cell for cell in row if cell])} may be data or a header. {ASK}")
        if valued and not has_words:
            break
        if has_words and not valued:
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


def are_labels(row: Row, valued: Sequence[int], below: Sequence[Row]) -> bool:
    """Whether the values in `row` name their columns: years, dates or a count, of a sort that no row below has."""
    words = [i for i, cell in enumerate(row) if is_text(cell)]

    def sort_of(cells: Sequence[str]) -> str | None:
        if len(set(cells)) < len(cells):
            return None
        if all(re.fullmatch(YEAR, cell) for cell in cells):
            return "years" if words or len(cells) > 2 else None
        if all(re.match(DATE, cell) or re.fullmatch(r"\d{4}-\d\d", cell) for cell in cells):
            return "dates"
        if words and len(cells) > 2 and all(re.fullmatch(r"\d{1,9}", cell) for cell in cells):
            return "count" if len({int(b) - int(a) for a, b in pairwise(cells)}) == 1 else None
        return None

    sort = sort_of([row[i] for i in valued])
    return (
        sort is not None
        and len(below) > 0
        and not any(sort_of([other[i] for i in valued]) == sort for other in below)
        and not any(other[i] == row[i] for other in below for i in words if i < len(other))
    )
