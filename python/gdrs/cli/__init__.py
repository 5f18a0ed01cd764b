"""The `gdrs` command.

A file becomes a model in these steps, one module each:

    inputs     finds the files, and `chunks` reads their bytes
    opening    makes each a `source` with a `layout`: `text` (CSV and LIBSVM), `json_lines` or `parquet`
    columns    says what each column is for, and finds those columns in later files; `keys` finds late ones
    reader     streams those columns as blocks, once `cells` has found how they are written; `records` streams dicts
    problems   gathers all that is wrong with them into one message, as does `fit_problems`
    rows       makes a block into the estimator's table, which `spool` keeps for further passes
"""

import gc
import importlib
import os
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import gdrs
from gdrs.cli.arguments import parser
from gdrs.cli.terminal import ManyLinesError, note


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if argv is None:
        # This is a process of its own. Tracing what it has imported, and again at exit, is a tenth of a small fit.
        gc.freeze()
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = parser(words).parse_args(words, Namespace(words=words))
    module = importlib.import_module("gdrs.cli.training" if arguments.command == "fit" else "gdrs.cli.commands")

    try:
        with _unwinding_on_signals() as received, warnings.catch_warnings():
            warnings.simplefilter("always", gdrs.ConvergenceWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"gdrs: warning: {message}")
            getattr(module, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 128 + (received[0] if received else signal.SIGINT)
    except ManyLinesError as error:
        for line in f"gdrs: error: {error.args[0]}", *error.args[1:]:
            note(line)
        return 1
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
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
