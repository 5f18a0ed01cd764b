"""Everything said to a person goes through here, so that a file's text cannot steer the terminal."""

import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def note(line: str) -> None:
    over_progress_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(over_progress_bar + printable(line), file=sys.stderr)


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
    from tqdm import tqdm  # type: ignore[import-untyped]

    with tqdm(desc=title, unit=f" {unit}", unit_scale=unit == "rows", leave=False) as bar:

        def advance(steps: int, remark: str = "") -> None:
            bar.set_postfix_str(remark, refresh=False)
            bar.update(steps)

        yield advance
