"""Parsed blocks, kept so that text is parsed once: the first in memory, the rest on disk."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

MEMORY_BYTES = 256 << 20
WIDE = 200  # columns, past which DuckDB needs that memory itself


class Spool:
    def __init__(self, file: Any) -> None:
        self._file = file
        self._held: list[NDArray[np.float64]] = []
        self._written: list[tuple[int, ...]] = []  # shapes
        self._bytes = 0
        self.rows = 0

    def append(self, values: NDArray[np.float64]) -> None:
        self.rows += values.shape[1]
        self._bytes += values.nbytes
        if self._bytes <= MEMORY_BYTES and len(values) <= WIDE:
            self._held.append(values)
        elif values.size:
            try:
                self._file.write(values.data)
                self._file.flush()
            except OSError as error:
                raise OSError(f"cannot keep rows in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR") from None
            self._written.append(values.shape)

    def __iter__(self) -> Iterator[NDArray[np.float64]]:
        """A block may overwrite the one before. Reading, unlike mapping, keeps the file out of resident memory."""
        yield from self._held
        buffer = np.empty(max((columns * rows for columns, rows in self._written), default=0))
        offset = 0
        for columns, rows in self._written:
            values = buffer[: columns * rows]
            self._file.seek(offset)
            offset += self._file.readinto(values.data)
            yield values.reshape(columns, rows)
