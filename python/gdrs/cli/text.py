"""Text files: what they share, CSV and its relatives, and LIBSVM. The parsing is in Rust."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gdrs._core import read
from gdrs.cli.chunks import Bytes, Chunks, ahead
from gdrs.cli.inputs import Input
from gdrs.cli.layout import SPACES, Layout, find_layout, find_separator, is_blank
from gdrs.cli.source import (
    ALL_ROWS,
    FEWEST_SAMPLE_ROWS,
    MOST_COLUMNS,
    SAMPLE_CELLS,
    SAMPLE_ROWS,
    Batch,
    FileOptions,
    Formats,
    Oddity,
    Quantities,
    Source,
    Texts,
    check_width,
)
from gdrs.cli.terminal import listed, note

MOST_THREADS = 8  # each holds a chunk and its batch, and one thread reads for them all
TOTAL = r"(?i)\s*(grand )?(totals?|sum):?\s*"


class Text(Source):
    syntax: str | list[str] | None  # as `read.Parser` takes it
    separator: str | None = None  # if quotes can hold line breaks

    def __init__(self, origin: Input, options: FileOptions, chunks: Chunks) -> None:
        super().__init__(origin, options)
        self._chunks = chunks
        self._line = 1  # where the next chunk starts
        self._text = chunks.held[:0]  # of the rows that were parsed last

    @contextmanager
    def _naming_lines(self) -> Iterator[None]:
        try:
            yield
        except read.LineError as error:
            cause, line = error.args
            raise ValueError(f"line {self._line + line}: {cause}") from None

    def _parser(self, formats: Formats, markers: Sequence[str] = ()) -> read.Parser:
        taken = {*self.layout.names, *self.layout.indexes}
        uses = [formats[i] or "text" if i in formats else "skip" if i in taken else "spare" for i in range(self.width)]
        return read.Parser(self.syntax, uses, markers)

    def _first_texts(self, places: Sequence[int], rows: int) -> dict[int, Texts]:
        with self._naming_lines():
            parsed = self._parser(dict.fromkeys(places)).parse(self._chunks.head(self.separator), rows)
        return texts_of(parsed, sorted(places))

    def _batches(self, formats: Formats, markers: Sequence[str]) -> Iterator[Batch]:
        for parsed in self._parsed(self._parser(formats, markers)):
            yield self._batch(parsed, formats)

    def _parsed(self, parser: read.Parser) -> Iterator[read.Parsed]:
        def parse(chunk: Bytes) -> tuple[read.Parsed, Bytes]:
            return parser.parse(chunk, ALL_ROWS), chunk

        threads = 1 if self._chunks.has_ended else min(self.options.threads, MOST_THREADS)
        with self._naming_lines():
            for parsed, chunk in ahead(parse, self._chunks.rest(self.separator), threads):
                while True:  # A chunk of short lines and many columns makes several batches.
                    self._text, rest = chunk[: parsed.bytes], chunk[parsed.bytes :]
                    yield parsed
                    self._line += parsed.line_count
                    if not len(rest):
                        break
                    parsed, chunk = parse(rest)

    def _batch(self, parsed: read.Parsed, formats: Formats, rows: int | None = None) -> Batch:
        """The first `rows` rows."""
        quantities = sorted(place for place, form in formats.items() if form)
        numbers = parsed.numbers.reshape(len(quantities), len(parsed.lines))[:, :rows]
        cells: dict[int, Quantities | Texts] = {
            place: Quantities(values, oddities and list(map(Oddity._make, oddities)))  # type: ignore[arg-type]
            for place, values, oddities in zip(quantities, numbers, parsed.oddities, strict=True)
        }
        cells |= texts_of(parsed, sorted(formats.keys() - quantities), rows)
        lines = parsed.lines[:rows] + np.int64(self._line)
        return Batch(len(lines), cells, parsed.empty_rows[parsed.empty_rows < len(lines)], lines, parsed.sparse)


def texts_of(parsed: read.Parsed, places: Sequence[int], rows: int | None = None) -> dict[int, Texts]:
    codes = parsed.codes.reshape(len(places), len(parsed.lines))[:, :rows]
    return dict(zip(places, map(Texts, codes, parsed.spellings), strict=True))


class Delimited(Text):
    def __init__(self, origin: Input, options: FileOptions, chunks: Chunks, lines: Sequence[bytes]) -> None:
        super().__init__(origin, options, chunks)
        separator = find_separator(lines) if options.separator is None else options.separator
        self.syntax = self.separator = separator
        self.usual_decimal = "," if separator == ";" else "."
        self.header_is_guessed = options.header is None
        widest = max(len(line.split(separator.encode() or None)) for line in lines[:FEWEST_SAMPLE_ROWS])
        most_cells = max(SAMPLE_CELLS, FEWEST_SAMPLE_ROWS * min(widest, MOST_COLUMNS + 1))
        with self._naming_lines():
            first = read.first_rows(chunks.head(separator), separator, SAMPLE_ROWS, most_cells)
        for cells, _, _ in first:  # NumPy starts its header with a `#`, which spaces make a cell of its own.
            if not separator.strip() and cells[:1] == ["#"] and len(cells) == len(first[-1][0]) + 1:
                del cells[0]
        self.width = check_width(max(len(cells) for cells, _, _ in first))
        filled = [row for row in first if not all(map(is_blank, row[0]))]
        if not filled:
            raise ValueError("it is empty" if len(first) < SAMPLE_ROWS else "it starts with blank lines only")
        self.layout = layout = find_layout([cells for cells, _, _ in filled], options.header)
        self.width = max(self.width, max(layout.names) + 1)
        self._first_labels = [cells[0] for cells, _, _ in filled[layout.rows_above_data :]]

        # Blank lines above the first row are no rows, even in a table of one column.
        above = [row for row in first[: first.index(filled[0])] if row[0] == [""]][-1:]
        for _, size, line_count in filled[: layout.rows_above_data][-1:] or (above if self.width == 1 else []):
            chunks.held, self._line = chunks.held[size:], 1 + line_count
        if layout.titles:
            titles = [" ".join(row).strip() for row in layout.titles]
            note(f"{self}: left out the text above the header: {listed(titles)}")
        if not layout.has_header and self.width > len(layout.names) and separator != SPACES:
            note(f"{self}: left out the empty cells after column {len(layout.names)}")

    def _batches(self, formats: Formats, markers: Sequence[str]) -> Iterator[Batch]:
        """Spreadsheets leave empty rows at the end, so such a row is held back until one with cells follows."""
        parser, held_back, label = self._parser(formats, markers), 0, ""
        for parsed in self._parsed(parser):
            rows, empty_rows = len(parsed.lines), parsed.empty_rows
            last_empty = int(np.count_nonzero(empty_rows == np.arange(rows - len(empty_rows), rows)))
            if rows > last_empty:
                yield from self._empty_batches(parser, formats, held_back)
                yield self._batch(parsed, formats, rows - last_empty)
                held_back, label = 0, parsed.last_label
            held_back += last_empty
        if self.width == 1 and self._chunks.last[-4:].tobytes().rstrip().endswith(b'""'):  # as pandas writes a gap
            yield from self._empty_batches(parser, formats, held_back)
        elif self.width > 1:
            self.last_empty_rows = held_back
        is_total = re.fullmatch(TOTAL, label) is not None
        self.ends_in_total = is_total and label.strip() not in self._first_labels[:-1]

    def _empty_batches(self, parser: read.Parser, formats: Formats, rows: int) -> Iterator[Batch]:
        while rows:
            parsed = parser.parse(np.frombuffer(b'""\n' * min(rows, SAMPLE_ROWS), np.uint8), ALL_ROWS)
            rows -= len(parsed.lines)
            yield self._batch(parsed, formats)


class Libsvm(Text):
    """A table of one column, the label, with sparse features beside it."""

    is_sparse = True

    def __init__(self, origin: Input, options: FileOptions, chunks: Chunks) -> None:
        super().__init__(origin, options, chunks)
        self.syntax, self.width = None, 1
        self.layout = Layout({0: "label"}, has_header=False)
