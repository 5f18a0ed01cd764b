"""Turns the less common Python values into those that the core reads. `src/python/cells.rs` calls this."""

import datetime
import enum
import math
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

_NAIVE_EPOCH = datetime.datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=datetime.UTC)
_DAY = 86_400


def plain(value: Any, as_level: bool | None) -> Any:
    """None for a gap; a bool, a number or text; `(kind, number)`; or NotImplemented if no column can hold it.

    If `as_level` is not known, that is also the answer for a value whose level is not that of its number.
    """
    if isinstance(value, datetime.datetime):
        # pandas's NaT is a datetime that differs from itself.
        if value != value:
            return None
        return "date", (value - (_NAIVE_EPOCH if value.utcoffset() is None else _EPOCH)).total_seconds()
    if isinstance(value, datetime.date):
        return "date", (value.toordinal() - _EPOCH.toordinal()) * _DAY
    if isinstance(value, datetime.time):
        return "time", value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return None if np.isnat(value) else ("date" if value.dtype.kind == "M" else "number", float(seconds(value)))
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, np.floating):
        return float(value)
    if isinstance(value, enum.Enum) and not isinstance(value, int):
        return value.value if isinstance(value.value, str) else value.name
    if isinstance(value, numbers.Number):
        return _number(value, as_level)
    if type(value).__name__ in ("NAType", "MaskedConstant"):
        return None
    if type(value).__name__ == "UUID" or (as_level and (isinstance(value, tuple) or not isinstance(value, Iterable))):
        return str(value)
    is_period = hasattr(type(value), "start_time")
    return plain(value.start_time, False) if is_period and as_level is False else NotImplemented


def _number(value: Any, as_level: bool | None) -> Any:
    if isinstance(value, complex | np.complexfloating):
        return NotImplemented
    try:
        number = float(value)
    except OverflowError:
        number = math.inf if value > 0 else -math.inf
    if not (number.is_integer() and value == int(value)):
        return number
    if abs(number) < 2**63:
        return int(value)
    return NotImplemented if as_level is None else str(int(value)) if as_level else number


def seconds(moments: Any) -> Any:
    """NumPy's dates as seconds since 1970, or its durations as seconds. NaT gives NaN."""
    durations = moments - np.datetime64(0, "s") if moments.dtype.kind == "M" else moments
    return durations / np.timedelta64(1, "s")
