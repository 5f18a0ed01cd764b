"""Parsed rows, kept so that text is parsed once: the first in memory, the rest on disk."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from gdrs.cli.rows import Rows

MEMORY_BYTES = 400 << 20
ALIGNMENT = 8


class Spool:
    def __init__(self, closing: ExitStack) -> None:
        self._closing = closing
        self._file: Any = None
        self._held: list[Rows] = []
        self._written: list[list[int]] = []  # for each block, the sizes of its arrays and then of its pickle
        self._bytes = 0
        self.rows = 0

    def append(self, rows: Rows) -> None:
        if not len(rows.y):
            return
        self.rows += len(rows.y)
        self._bytes += rows.nbytes
        if self._bytes <= MEMORY_BYTES:
            self._held.append(rows)
            return
        import tempfile

        arrays: list[pickle.PickleBuffer] = []
        frame = pickle.dumps(rows, protocol=5, buffer_callback=arrays.append)
        pieces = [*(array.raw() for array in arrays), memoryview(frame)]
        try:
            # The file has no name, so nobody else can write to it, and it goes away however the process ends.
            self._file = self._file or self._closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for piece in pieces:
                self._file.write(piece)
                self._file.write(bytes(-len(piece) % ALIGNMENT))
            self._file.flush()
        except OSError as error:
            raise OSError(f"cannot keep rows in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR") from None
        self._written.append(list(map(len, pieces)))

    def __len__(self) -> int:
        return len(self._held) + len(self._written)

    def __iter__(self) -> Iterator[Rows]:
        """A block may overwrite the one before. Reading, unlike mapping, keeps the file out of resident memory."""
        yield from self._held
        starts = [np.cumsum([0, *(size + -size % ALIGNMENT for size in sizes)]).tolist() for sizes in self._written]
        buffer, offset = np.empty(max((each[-1] for each in starts), default=0), np.uint8).data, 0
        for sizes, each in zip(self._written, starts, strict=True):
            self._file.seek(offset)
            offset += self._file.readinto(buffer[: each[-1]])
            *arrays, frame = (buffer[start : start + size] for start, size in zip(each, sizes, strict=False))
            yield pickle.loads(frame, buffers=arrays)
