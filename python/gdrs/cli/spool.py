"""Parsed blocks, kept on disk so that text is parsed once and memory stays flat."""

import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np
from numpy.typing import NDArray


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._shapes: list[tuple[int, ...]] = []
        self._largest = 0
        self.rows = 0

    def append(self, values: NDArray[np.float64]) -> None:
        if not values.size:
            return
        try:
            self._file.write(values.data)
            self._file.flush()
        except OSError as error:
            folder = tempfile.gettempdir()
            raise OSError(f"cannot keep the parsed rows in {folder}: {error.strerror}. Set TMPDIR elsewhere") from None
        self._shapes.append(values.shape)
        self._largest = max(self._largest, values.size)
        self.rows += values.shape[1]

    def __iter__(self) -> Iterator[NDArray[np.float64]]:
        """Each block overwrites the one before. Reading, unlike mapping, keeps the file out of resident memory."""
        buffer = np.empty(self._largest)
        offset = 0
        for columns, rows in self._shapes:
            values = buffer[: columns * rows]
            self._file.seek(offset)
            offset += self._file.readinto(values.data)  # type: ignore[attr-defined]
            yield values.reshape(columns, rows)
