"""A file's bytes as UTF-8, in chunks of whole rows, and the threads that work ahead on them."""

import codecs
import importlib
import io
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gdrs._core import read
from gdrs.cli.inputs import COMPRESSIONS, STANDARD_INPUT

Bytes = NDArray[np.uint8]
Item = TypeVar("Item")
Result = TypeVar("Result")

CHUNK_BYTES = 8 << 20  # and so the longest row


class Chunks:
    """Reads the file once, so a pipe will do."""

    def __init__(self, path: Path, encoding: str, closing: ExitStack) -> None:
        self._encoding = encoding
        self._file: Any = sys.stdin.buffer if path == STANDARD_INPUT else closing.enter_context(path.open("rb"))
        self._damage: tuple[type[Exception], ...] = ()
        if name := COMPRESSIONS.get(path.suffix.lower()):
            module = importlib.import_module(name)
            self._file = module.open(self._file)
            self._damage = (OSError, EOFError, getattr(module, "LZMAError", zlib.error))
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            self._file = _AsUtf8(self._file, encoding)
        self.held: Bytes = np.empty(0, np.uint8)  # read, and not yet given out
        self.last = self.held  # the chunk that was given out last
        self.has_ended = False
        self._fill()
        if self.held[:3].tobytes() == codecs.BOM_UTF8:
            self.held = self.held[3:]

    def head(self, separator: str | None) -> Bytes:
        """The whole rows that are held. `separator` is None if quotes cannot hold line breaks."""
        end = len(self.held) if self.has_ended else read.whole_rows(self.held, separator)
        if not (end or self.has_ended):
            if len(self.held) < CHUNK_BYTES:
                self._fill()
                return self.head(separator)
            raise read.LineError(f"the row is longer than {CHUNK_BYTES >> 20} MB, or a quote in it is never closed", 0)
        return self.held[:end]

    def rest(self, separator: str | None) -> Iterator[Bytes]:
        while len(self.held) or not self.has_ended:
            self.last = self.head(separator)
            self.held = self.held[len(self.last) :]
            yield self.last
            self._fill()

    def _fill(self) -> None:
        if self.has_ended:
            return
        buffer, size = np.empty(CHUNK_BYTES, np.uint8), len(self.held)
        buffer[:size] = self.held
        try:
            while size < len(buffer) and not self.has_ended:
                count = self._file.readinto(buffer[size:].data)
                size, self.has_ended = size + count, not count
        except UnicodeError as error:
            reason = getattr(error, "reason", error)
            raise ValueError(f"it is not in {self._encoding} ({reason}). Check --encoding") from None
        except self._damage as error:
            raise ValueError(f"it is damaged, or not compressed as its name says ({error})") from None
        self.held = buffer[:size]


class _AsUtf8:
    """A file in another encoding."""

    def __init__(self, file: Any, encoding: str) -> None:
        self._texts = codecs.iterdecode(iter(lambda: file.read(1 << 20), b""), encoding)
        self._piece = io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if count := self._piece.readinto(buffer):
            return count
        self._piece = io.BytesIO(next(self._texts, "").encode())
        return self._piece.readinto(buffer)


def ahead(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, with the next few results under way on other threads. Errors keep their place in the order."""
    if threads == 1:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    under_way: deque[Future[Result]] = deque()

    def submitted(pool: ThreadPoolExecutor) -> Iterator[Future[Result]]:
        try:
            yield from (pool.submit(work, item) for item in items)
        except ValueError as error:
            failure: Future[Result] = Future()
            failure.set_exception(error)
            yield failure

    with ThreadPoolExecutor(threads) as pool:
        for future in submitted(pool):
            under_way.append(future)
            if len(under_way) > threads + 1:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
