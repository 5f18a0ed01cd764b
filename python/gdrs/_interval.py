"""The way from a call of `predict_interval` to the core."""

from numbers import Real
from typing import Any

from gdrs import _core, _schema
from gdrs._rows import Floats
from gdrs._table import Table


def checked_level(level: object) -> float:
    wanted = f"level must be a number between 0 and 1, such as 0.95, not {level!r}"
    if isinstance(level, bool) or not isinstance(level, Real):
        raise TypeError(wanted)
    if not (level < 1 and float(level) > 0):
        raise ValueError(wanted)
    return float(level)


def limits(estimator: Any, X: Any, level: object) -> Floats:
    """For rows in memory."""
    fitted = estimator._learned()
    options = estimator._options(fitted)
    request = fitted.fit_intercept, checked_level(level), options.threads
    try:
        x = estimator._later(fitted, X, options, learning=False)
        if isinstance(x, Table):
            return _core.table_intervals(fitted.model, x, options.learns_gaps, *request).reshape(-1, 2)
        flat = _core.intervals(fitted.model, x, *request)
    except ValueError as error:
        _schema.name_the_column(error, fitted.model.schema)
        raise
    if flat is None:
        raise estimator._wrong_width(fitted, x)
    return flat.reshape(-1, 2)
