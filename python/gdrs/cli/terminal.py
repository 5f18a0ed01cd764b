"""Everything said to a person goes through here, so that a file's text cannot steer the terminal."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gdrs._printable import printable as printable

ERASE_LINE = "\r\x1b[K"
REDRAW_SECONDS = 0.1


class ManyLinesError(Exception):
    """Each argument is a line of its message."""


def say(line: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def note(line: str) -> None:
    over_progress = ERASE_LINE if sys.stderr.isatty() else ""
    print(over_progress + printable(line), file=sys.stderr)


def quoted(text: str) -> str:
    return f"'{text}'" if len(text) <= 80 else f"'{text[:77]}...'"


def listed(texts: Sequence[str], most: int = 12) -> str:
    return ", ".join(map(quoted, texts[:most])) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress(title: str, unit: str) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps, remark="")`, which draws on a terminal and is quiet in a pipe."""
    if not sys.stderr.isatty():
        yield lambda steps, remark="": None
        return
    done, drawn = 0, time.monotonic()

    def advance(steps: int, remark: str = "") -> None:
        nonlocal done, drawn
        done += steps
        if time.monotonic() > drawn + REDRAW_SECONDS:
            drawn = time.monotonic()
            print(f"{ERASE_LINE}{title}: {done:,} {unit} {remark}", end="", file=sys.stderr, flush=True)

    try:
        yield advance
    finally:
        print(ERASE_LINE, end="", file=sys.stderr, flush=True)
