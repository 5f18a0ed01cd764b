"""The `gdrs` command.

A file becomes a model in these steps, one module each:

    source     opens it with DuckDB, and `layout` finds its separator and header
    schema     says what each column is for, and finds those columns in later files
    cells      turns text into numbers, in SQL
    query      checks each row, in SQL
    reader     streams the rows as blocks, which `spool` keeps for further passes
    features   makes a block into the estimator's X, y and weights
"""

import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

import gdrs
from gdrs.cli.arguments import parser
from gdrs.cli.terminal import note

EXTRA = ("duckdb", "nanoarrow", "tqdm")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = parser().parse_args(argv)
    if not all(map(find_spec, EXTRA)):
        note(f"gdrs: the command needs three more packages: pip install {' '.join(EXTRA)}")
        return 1
    from gdrs.cli import commands

    try:
        with _unwinding_on_signals() as received, warnings.catch_warnings():
            warnings.simplefilter("always", gdrs.ConvergenceWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"gdrs: warning: {message}")
            getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 128 + (received[0] if received else signal.SIGINT)
    except (ValueError, TypeError, OSError, MemoryError, gdrs.DivergenceError) as error:
        note(f"gdrs: error: {str(error) or 'out of memory'}")
        return 1
    return 0


@contextmanager
def _unwinding_on_signals() -> Iterator[list[int]]:
    """Turn the signals that end a program into KeyboardInterrupt, which removes a half-written output on its way."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    handlers = {
        number: signal.signal(number, interrupt)
        for number in signal.Signals
        if number.name in ("SIGINT", "SIGTERM", "SIGHUP")
        and signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield received
    except Exception:
        if received:  # DuckDB replaces the exception with one of its own.
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
