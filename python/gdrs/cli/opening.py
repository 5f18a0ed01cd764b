"""Opens a file as the format that its name or its first lines say."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from gdrs._core import read
from gdrs.cli.chunks import Chunks
from gdrs.cli.inputs import JSON_LINES, PARQUET, UNREAD, Input, suffix
from gdrs.cli.json_lines import JsonLines
from gdrs.cli.source import FileOptions, Source
from gdrs.cli.terminal import note
from gdrs.cli.text import Delimited, Libsvm, Text

# What the format and the separator are judged from.
FIRST_BYTES = 1 << 20
FIRST_LINES = 200
LIBSVM_ROW = rb"\s*([^\s:,;|]+\s+)?(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:|\s*$|\s*#)"


def file_options(arguments: Namespace, threads: int | None) -> FileOptions:
    given = (arguments.separator, arguments.header, arguments.decimal, arguments.date_format, arguments.encoding)
    return FileOptions(*given, threads or read.default_threads())


@contextmanager
def opened(origin: Input, options: FileOptions) -> Iterator[Source]:
    """An error inside gets the file's name."""
    try:
        with ExitStack() as closing:
            if suffix(origin.path) in UNREAD:
                raise ValueError("gdrs reads CSV, TSV, JSON Lines, LIBSVM and Parquet. Save the table as one of those")
            if origin.path.suffix.lower() in PARQUET:
                from gdrs.cli.parquet import Parquet

                source: Source = Parquet(origin, options, closing)
            else:
                source = open_text(origin, options, closing)
            if indexes := source.layout.indexes:
                note(f"{source}: left out a saved row index (column {', '.join(str(i + 1) for i in indexes)})")
            yield source
    except ValueError as error:
        raise ValueError(f"{origin}: {error}") from None


def open_text(origin: Input, options: FileOptions, closing: ExitStack) -> Text:
    chunks = Chunks(origin.path, options.encoding, closing)
    start = chunks.held[:FIRST_BYTES].tobytes()
    lines = [line for line in start.split(b"\n", FIRST_LINES)[:FIRST_LINES] for line in line.splitlines()]
    if len(lines) > 1 and not (chunks.has_ended and len(start) == len(chunks.held)):
        lines.pop()  # It may be cut short.
    lines = [line for line in lines[:FIRST_LINES] if line.strip()]
    if start[:100].count(0) > 2:
        raise ValueError(f"it is not text in {options.encoding}. Give --encoding, such as utf-16, or check its name")
    if not lines:
        raise ValueError("it is empty" if chunks.has_ended and not start.strip() else "it starts with blank lines only")
    if options.separator is None:
        if suffix(origin.path) in (*JSON_LINES, ".json") or re.match(rb'\s*\{\s*["}]', lines[0]):
            return JsonLines(origin, options, chunks)
        if suffix(origin.path) in (".svm", ".libsvm") or is_libsvm(lines):
            return Libsvm(origin, options, chunks)
    return Delimited(origin, options, chunks, lines)


def is_libsvm(lines: Sequence[bytes]) -> bool:
    rows = [line for line in lines if not line.startswith(b"#") and (b":" in line or len(line.split()) > 1)]
    # A column of times of day would pass, as would `5 12:30`, unless something else is there.
    times = rb"\s*(\S+\s+)?\d\d?:[0-5]\d\s*"
    return all(re.match(LIBSVM_ROW, row) for row in rows) and not all(re.fullmatch(times, row) for row in rows)
