"""JSON Lines, whose columns are known only once every record has been seen."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gdrs._core import read
from gdrs.cli.chunks import Chunks
from gdrs.cli.inputs import Input
from gdrs.cli.layout import Layout
from gdrs.cli.source import MOST_COLUMNS, Batch, FileOptions, Formats, check_width
from gdrs.cli.terminal import listed, note
from gdrs.cli.text import Text

ONE_DOCUMENT = (
    "it is one JSON document, and gdrs reads JSON Lines: an object for each row, each on one line. "
    'In pandas, save it with to_json(orient="records", lines=True)'
)


def parsed_record(line: bytes) -> Any:
    """Of a line that the core has found sound."""
    try:
        return json.loads(line)
    except RecursionError:
        raise ValueError("a record is nested too deeply") from None


class JsonLines(Text):
    """Its columns are the keys in the first chunk, and those in the options."""

    syntax: list[str]

    def __init__(self, origin: Input, options: FileOptions, chunks: Chunks) -> None:
        super().__init__(origin, options, chunks)
        with self._naming_lines():
            head = chunks.head(None)
            first_line, *others = re.split(rb"[\r\n]", head.tobytes().strip(), maxsplit=1)
            if first_line.startswith(b"[") or first_line.rstrip() == b"{":
                raise ValueError(ONE_DOCUMENT)
            keys = list(dict.fromkeys([*read.json_keys(head, MOST_COLUMNS + 1), *options.keys]))
            first = read.json_keys(np.frombuffer(first_line, np.uint8), len(keys))
        if first and not others and all(isinstance(cell, dict | list) for cell in parsed_record(first_line).values()):
            raise ValueError(ONE_DOCUMENT)
        if not keys:
            raise ValueError("its records have no keys")
        # The first record's last key stays last, as the default target.
        keys.append(keys.pop(len(first) - 1))
        self._set_keys(keys)
        self._gives_records = False
        self.late_keys: dict[str, None] = {}  # met so far, and not among the columns

    def _set_keys(self, keys: list[str]) -> None:
        self.syntax, self.width = keys, check_width(len(keys))
        self.layout = Layout(dict(enumerate(keys)), has_header=True)

    def expect(self, keys: Sequence[str]) -> None:
        """A record may lack a key, and so may all of a file's first records."""
        self._set_keys([*self.syntax, *keys])

    def give_records(self, keys: list[str]) -> None:
        """Only `keys` stay columns. Each batch has the rest as dicts."""
        self._set_keys(keys)
        self._gives_records = True

    @property
    def keys_so_far(self) -> list[str]:
        return [*self.syntax, *self.late_keys]

    def skim(self) -> None:
        """Reads to the end, for the keys alone."""
        for parsed in self._parsed(self._parser({})):
            self._watch_keys(parsed)
            check_width(self.width + len(self.late_keys))

    def _watch_keys(self, parsed: read.Parsed) -> None:
        if len(self.late_keys) <= MOST_COLUMNS:
            self.late_keys |= dict.fromkeys(parsed.other_keys)

    def _batches(self, formats: Formats, markers: Sequence[str]) -> Iterator[Batch]:
        for parsed in self._parsed(self._parser(formats, markers)):
            batch = self._batch(parsed, formats)
            if self._gives_records:
                lines = self._text.tobytes().splitlines()
                batch = batch._replace(records=[parsed_record(lines[line]) for line in parsed.lines.tolist()])
            else:
                self._watch_keys(parsed)
            yield batch
        if self.late_keys:
            note(f"{self}: left out keys that the model does not use: {listed(list(self.late_keys))}")
