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
from collections.abc import Sequence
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

    # Unwinding, unlike dying on the spot, removes a half-written output.
    handlers = {
        number: signal.signal(number, lambda received, _: sys.exit(128 + received))
        for number in signal.Signals
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", gdrs.ConvergenceWarning)
            warnings.showwarning = lambda message, *_, **__: note(f"gdrs: warning: {message}")
            getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (ValueError, TypeError, OSError, MemoryError, gdrs.DivergenceError) as error:
        note(f"gdrs: error: {str(error) or 'out of memory'}")
        return 1
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return 0
