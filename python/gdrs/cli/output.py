"""Where results go, and predictions as CSV."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gdrs._atomic import replacing
from gdrs.cli.cells import NUMBER
from gdrs.cli.terminal import printable

TABLE_SUFFIXES = (".csv", ".tsv", ".gz", ".parquet")


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse, before any work, a path that cannot be written or that would cost the user an input."""
    if path.exists():
        if not path.is_file():
            raise ValueError(f"the output {path} is not a regular file")
        if any(map(path.samefile, inputs)):
            raise ValueError(f"the output {path} is also an input. Choose another name")
    if not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"cannot write {path}: its folder does not exist or is read-only")


@contextmanager
def opened(path: Path | None) -> Iterator[IO[bytes]]:
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.flush()
    else:
        with replacing(path) as file:
            yield file


def csv_cell(text: str, for_terminal: bool) -> str:
    if for_terminal:
        text = printable(text)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(text):
        text = "'" + text  # or a spreadsheet would run it as a formula
    # Semicolons and tabs too: they are the separator of some spreadsheets.
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


class PredictionWriter:
    def __init__(self, file: IO[bytes], classes: Sequence[object], probabilities: bool) -> None:
        self.file = file
        self.labels = {label: csv_cell(str(label), file.isatty()) for label in classes}
        names = ["prediction", *(f"probability_{label}" for label in classes if probabilities)]
        self.header = ",".join(csv_cell(name, file.isatty()) for name in names)
        self.empty = "," * (len(names) - 1) or '""'  # readers skip a blank line, which would shift later rows
        self.written = 0

    def write(self, predicted: NDArray[Any], probabilities: NDArray[Any] | None, places: NDArray[np.intp]) -> None:
        """Write the rows at `places`, after empty lines for the rows that these pass over."""
        lines = list(map(self.labels.__getitem__ if self.labels else repr, predicted.tolist()))
        if probabilities is not None:
            lines = [",".join([line, *map(repr, row)]) for line, row in zip(lines, probabilities.tolist(), strict=True)]
        if places[-1] + 1 - self.written > len(lines):
            spread = np.full(places[-1] + 1 - self.written, self.empty, object)
            spread[places - self.written] = np.array(lines, object)
            lines = spread.tolist()
        self._put(lines)

    def fill_to(self, rows: int) -> None:
        self._put([self.empty] * (rows - self.written))

    def _put(self, lines: list[str]) -> None:
        self.written += len(lines)
        heading, self.header = [self.header] if self.header else [], ""  # held back, so an early error prints nothing
        self.file.write("\n".join([*heading, *lines, ""]).encode())
