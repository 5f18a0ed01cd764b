"""A file opened with DuckDB, as a query whose columns are c0, c1, ..."""

import glob
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import nanoarrow  # type: ignore[import-untyped]
from nanoarrow._utils import NanoarrowException  # type: ignore[import-untyped]

from gdrs.cli.layout import INDEX_NAME, Layout, Row, find_layout, find_separator, is_blank, is_text
from gdrs.cli.terminal import listed, note, quoted

SAMPLE_ROWS = 1000
SAMPLE_CELLS = 100_000
MAX_COLUMNS = 2000  # the time to plan a query grows faster than its columns
UNUSED = "\x1f"  # as a separator it keeps lines whole; as the null marker it tells an empty cell from an absent one
NUMERIC_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d,]+\)")
ADVICE = {
    "Invalid unicode": "it is not in the expected encoding. Save it as UTF-8, or give --encoding latin-1 or utf-16",
    "unterminated quote": "a quoted cell does not end at a separator. Mend the quotes, or check --separator",
    "quoted new lines": "a cell holds a line break, in a column that began with numbers",
    "invalid state": "it mixes Windows and Unix line ends, or has a stray quote. Save it again with one kind",
    "Expected Number of Columns": "the row has more or fewer cells than the others. Mend it, or check --separator",
}


@dataclass(frozen=True)
class FileOptions:
    """What the user said about the format; None leaves it to be found."""

    separator: str | None
    header: bool | None
    decimal: str | None
    date_format: str | None
    encoding: str


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def sample_rows(width: int) -> int:
    return min(SAMPLE_ROWS, SAMPLE_CELLS // width)


class Source:
    """In `query`, an empty cell of text is '' and a cell that a short row lacks is NULL."""

    query: str
    width: int
    layout: Layout
    sample: Sequence[Row]  # the first rows of data

    def __init__(self, path: Path, options: FileOptions, threads: int | None = None) -> None:
        self.path, self.options = path, options
        self.separator: str | None = None
        self.typed: set[int] = set()  # columns that Parquet stores as numbers
        path.stat()
        if not path.is_file():
            raise ValueError(f"{path} is not a regular file. Save a pipe's output first; name a folder's files")
        self._parameters = {"path": glob.escape(str(path.absolute()))}
        self._database = duckdb.connect(
            config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": ""}
        )
        self._database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        if threads and threads > 0:
            self._database.execute(f"SET threads = {threads}")
        with self.naming_errors():
            if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip"):
                raise ValueError("gdrs reads CSV, TSV, gzip and Parquet. Save the table as one of those")
            if path.suffix.lower() in (".parquet", ".parq", ".pq"):
                self._open_parquet()
            else:
                self._open_text()
        if self.layout.titles:
            titles = [" ".join(row).strip() for row in self.layout.titles]
            note(f"{path}: left out the text above the header: {listed(titles)}")
        if not self.layout.has_header and self.width > len(self.layout.names):
            note(f"{path}: left out the empty cells after column {len(self.layout.names)}")
        if self.layout.indexes:
            note(f"{path}: left out a saved row index (column {', '.join(str(i + 1) for i in self.layout.indexes)})")

    def fetch(self, query: str) -> list[tuple[Any, ...]]:
        return self._database.execute(query, self._parameters if "$path" in query else None).fetchall()

    def stream(self, query: str) -> Iterator[Any]:
        """The result as Arrow batches, in the file's order."""
        yield from nanoarrow.c_array_stream(self._database.sql(query, params=self._parameters))

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put the file's name on an error, and our flags in place of DuckDB's options."""
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None
        except (duckdb.Error, NanoarrowException) as error:
            message = str(error)
            if "interrupted" in message.partition("\n")[0].lower():
                raise KeyboardInterrupt from None
            cause = next((advice for sign, advice in ADVICE.items() if sign in message), None)
            line = re.search(r"Error on Line: (\d+)(?:\nOriginal Line: (.*))?", message)
            where = f", line {line[1]}" + (f" ({quoted(line[2].strip())})" if line[2] else "") if line else ""
            cause = cause or message.partition("\n")[0].split("Error: ", 1)[-1]
            raise ValueError(f"{self.path}{where}: {cause}") from None

    def _open_text(self) -> None:
        whole_lines = self._read_csv(UNUSED, 1, quote="")
        lines = [line or "" for (line,) in self.fetch(f"{whole_lines} LIMIT {SAMPLE_ROWS}")]
        if any("\0" in line for line in lines[:2]):
            raise ValueError(ADVICE["Invalid unicode"])
        self.separator = separator = self.options.separator or find_separator(lines)
        widest = self._within_limit(max((line.count(separator) for line in lines), default=0) + 1)
        records = self.fetch(f"{self._read_csv(separator, widest)} LIMIT {sample_rows(widest)}")
        ragged = [[cell.strip() for cell in record if cell is not None] for record in records]
        rows = [row for row in ragged if not all(map(is_blank, row))]
        if not rows:
            raise ValueError("it is empty")
        self.layout = find_layout(rows, self.options.header)
        self.width = max(map(len, ragged))
        self.sample = rows[self.layout.rows_above_data :]

        # Padding lets titles and lines of spaces through, but DuckDB cannot pad in parallel if cells hold line breaks.
        may_break = any(is_text(cell) for row in self.sample for cell in row) or any(
            "\n" in cell for record in records for cell in record if cell
        )
        pad = not may_break or any(len(row) < self.width for row in ragged)
        self.query = self._read_csv(separator, self.width, pad=pad, parallel=not (pad and may_break))

    def _read_csv(self, separator: str, width: int, quote: str = '"', pad: bool = True, parallel: bool = False) -> str:
        columns = ", ".join(f"c{i}: 'VARCHAR'" for i in range(width))
        return f"""FROM read_csv(
            $path, auto_detect = false, header = false, columns = {{{columns}}}, delim = {literal(separator)},
            quote = '{quote}', escape = '{quote}', comment = '', nullstr = '{UNUSED if quote else ""}',
            strict_mode = true, null_padding = {pad}, parallel = {parallel}, hive_partitioning = false,
            encoding = {literal(self.options.encoding)}, buffer_size = {8 << 20},
            compression = '{"gzip" if self.path.suffix.lower() == ".gz" else "none"}')"""

    def _open_parquet(self) -> None:
        table = "read_parquet($path, hive_partitioning = false)"
        described = self.fetch(f"DESCRIBE FROM {table}")
        self.width = self._within_limit(len(described))
        self.typed = {i for i, column in enumerate(described) if NUMERIC_TYPE.fullmatch(column[1])}
        cells = (f"#{i + 1}" if i in self.typed else f"coalesce(#{i + 1}::VARCHAR, '')" for i in range(self.width))
        self.query = f"SELECT {', '.join(f'{cell} AS c{i}' for i, cell in enumerate(cells))} FROM {table}"
        self.sample = self.fetch(
            f"SELECT trim(coalesce(COLUMNS(*)::VARCHAR, '')) FROM ({self.query}) LIMIT {sample_rows(self.width)}"
        )

        # pandas stores its index last, where it would become the target.
        metadata = self.fetch("SELECT value FROM parquet_kv_metadata($path) WHERE key = 'pandas'")
        index_names = json.loads(metadata[0][0]).get("index_columns", []) if metadata else []
        names = {i: column[0] for i, column in enumerate(described)}
        indexes = [i for i, name in names.items() if name in index_names or INDEX_NAME.fullmatch(name)]
        self.layout = Layout({i: name for i, name in names.items() if i not in indexes}, True, indexes=indexes)

    @staticmethod
    def _within_limit(width: int) -> int:
        if width > MAX_COLUMNS:
            raise ValueError(f"it has {width:,} columns, and the command reads at most {MAX_COLUMNS:,}")
        return width

    def cells(self, place: int) -> list[str]:
        """The sample of one column, without its empty cells."""
        return [row[place] for row in self.sample if place < len(row) and row[place]]
