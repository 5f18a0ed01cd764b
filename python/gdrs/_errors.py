"""The exceptions and warnings of gdrs."""

import functools
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

Problem = TypeVar("Problem", bound=Exception)


class DivergenceError(ValueError):
    """A fixed `learning_rate` blew up. Has the `loss_curve` so far, and a `safe_rate` for the same data."""

    def __init__(self, message: str, loss_curve: Sequence[float] = (), safe_rate: float | None = None) -> None:
        super().__init__(message)
        self.loss_curve = list(loss_curve)
        self.safe_rate = safe_rate


class TooLargeError(ValueError, MemoryError):
    """A size is past a stated limit, or past the memory that is available."""


class NotFittedError(ValueError, AttributeError):
    """The estimator has learned nothing yet."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before its gap to the optimum was within `tol`."""


class SeparationWarning(UserWarning):
    """Some columns separate the classes, so that with no penalty their coefficients have no optimum."""


class DataConversionWarning(UserWarning):
    """An input had another shape than expected, with one plain meaning."""


def problem(kind: type[Problem], message: str) -> Problem:
    """A `kind` that scikit-learn's class of the same name catches too, if the program uses scikit-learn."""
    theirs = getattr(sys.modules.get("sklearn.exceptions"), kind.__name__, None)
    ours: Any = kind
    made: Problem = (_both(ours, theirs) if theirs else ours)(message)
    return made


@functools.cache
def _both(ours: type, theirs: type) -> Any:
    def reduce(self: Exception) -> tuple[Any, ...]:
        return problem, (ours, str(self))

    return type(ours.__name__, (ours, theirs), {"__module__": "gdrs", "__reduce__": reduce})


def warn(kind: type[Warning], message: str) -> None:
    """Warns at the line of the user's code that called gdrs."""
    package, frame, level = str(Path(__file__).parent), sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(problem(kind, message), stacklevel=level)
