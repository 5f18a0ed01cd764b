"""Where results go, and predictions as a table."""

import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gdrs._atomic import replacing
from gdrs._core import read
from gdrs.cli.inputs import COMPRESSIONS, JSON_LINES, PARQUET, STANDARD_INPUT, UNREAD, Input, suffix
from gdrs.cli.terminal import printable

NUMBER = r"[-+]?(\d+|\d*[.,]\d+)([eE][-+]?\d+)?"


class Writer(Protocol):
    def write(self, rows: int, classes: NDArray[np.int32] | None, numbers: NDArray[np.float64]) -> None:
        """Each row's class, as its place among the model's or -1, and its `numbers`, with NaN for an empty cell."""


def check_output(path: Path, inputs: Iterable[Input]) -> None:
    """Refuse, before any work, a path that cannot be written or that would cost the user an input."""
    if path.exists():
        if not path.is_file():
            raise ValueError(f"the output {path} is not a regular file")
        if any(is_same_file(path, each.path) for each in inputs):
            raise ValueError(f"the output {path} is also an input. Choose another name")
    if not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"cannot write {path}: its folder does not exist or is read-only")


def is_same_file(path: Path, other: Path) -> bool:
    if other != STANDARD_INPUT:
        return path.samefile(other)
    try:
        return os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    except OSError:
        return False


@contextmanager
def writing(
    path: Path | None, targets: Sequence[str], classes: NDArray[Any] | None, probabilities: bool
) -> Iterator[Writer]:
    """In the format that the name says."""
    labels = [] if classes is None else classes.tolist()
    names = ["prediction", *(f"probability_{label}" for label in labels if probabilities)]
    if len(targets) > 1:
        names = [f"prediction_{name or number}" for number, name in enumerate(targets, 1)]
    ending = ".csv" if path is None else suffix(path)
    if ending in (*UNREAD, *JSON_LINES, ".json") or (path and ending in PARQUET and ending != path.suffix.lower()):
        raise ValueError(f"cannot write {path}: predictions are CSV, TSV or Parquet")
    with ExitStack() as closing:
        file: Any = sys.stdout.buffer if path is None else closing.enter_context(replacing(path))
        if path and path.suffix.lower() in COMPRESSIONS:
            module = importlib.import_module(COMPRESSIONS[path.suffix.lower()])
            # Or gzip would record the name of the draft.
            packed = module.GzipFile("", "wb", 6, file) if module.__name__ == "gzip" else module.open(file, "wb")
            file = closing.enter_context(packed)
        if ending in PARQUET:
            from gdrs.cli.parquet import ParquetWriter

            yield ParquetWriter(file, names, labels, closing)
        else:
            writer = TextWriter(file, names, labels, "\t" if ending in (".tsv", ".tab") else ",")
            yield writer
            writer.write(0, None, np.empty(0))
            file.flush()


def csv_cell(text: str, for_terminal: bool) -> str:
    if for_terminal:
        text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(NUMBER, text):
        text = "'" + text  # or a spreadsheet would run it as a formula
    # Semicolons and tabs too: they are the separator of some spreadsheets.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


class TextWriter:
    def __init__(self, file: IO[bytes], names: Sequence[str], labels: Sequence[object], separator: str) -> None:
        self._file, self._separator = file, separator
        self._labels = [csv_cell(str(label), file.isatty()) for label in labels]
        # Held back, so that an early error prints nothing.
        self._header = separator.join(csv_cell(name, file.isatty()) for name in names) + "\n"

    def write(self, rows: int, classes: NDArray[np.int32] | None, numbers: NDArray[np.float64]) -> None:
        self._file.write(self._header.encode())
        self._header = ""
        labels = None if classes is None else (self._labels, classes)
        self._file.write(read.lines(rows, labels, numbers.ravel(), self._separator))
