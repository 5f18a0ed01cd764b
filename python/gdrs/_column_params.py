"""Checks the parameters that can speak of single columns, as far as that is possible without the columns."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdrs import _rows
from gdrs._numbers import number
from gdrs._rows import Floats

# A name, or a position in X.
Key = str | int
End = float | Floats


def strength(name: str, value: Any) -> str | float | Floats | dict[Key, float]:
    """`l1` or `l2`. An array may have a row for each target."""
    words = ("auto", "cv") if name == "l2" else ("cv",)
    if isinstance(value, str) and value in words:
        return value
    if _has_names(value):
        return {_key(name, key): number(f"{name}[{key!r}]", each) for key, each in value.items()}
    if _is_list(value):
        array = (
            np.array([_flat(name, row) for row in value])
            if np.ndim(value) == 2 and len(value) > 1
            else _flat(name, value)
        )
        for place in np.argwhere(~(np.isfinite(array) & (array >= 0)))[:1]:
            number(f"{name}{place.tolist()}", array[tuple(place)].item())
        return array
    return number(name, value, other=", ".join([*(f'"{word}"' for word in words), "an array, a dict"]))


def bounds(value: Any) -> tuple[End, End] | dict[Key, tuple[End, End]]:
    """An end that is None becomes infinite."""
    if _has_names(value):
        return {_key("bounds", key): _pair(f"bounds[{key!r}]", each, lists=False) for key, each in value.items()}
    return _pair("bounds", value, lists=True)


def offset(value: Any) -> Key | None:
    if _is_list(value):
        raise TypeError(
            "offset must be the name or position of a column of X, not its values: add them to X as a column"
        )
    return None if value is None else _key("offset", value)


def _pair(name: str, value: Any, *, lists: bool) -> tuple[End, End]:
    if value is None:
        return -math.inf, math.inf
    if not _is_list(value) or len(value) != 2:
        raise TypeError(
            f"{name} must be a pair (lower, upper){', or a dict of such pairs' * lists}, not {value!r:.200}"
        )
    lower, upper = (_end(name, end, absent, lists) for end, absent in zip(value, (-math.inf, math.inf), strict=True))
    if np.ndim(lower) and np.ndim(upper) and np.size(lower) != np.size(upper):
        raise ValueError(f"{name} has {np.size(lower)} lower values, but {np.size(upper)} upper ones")
    least, most = np.broadcast_arrays(np.atleast_1d(lower), upper)
    for place in np.flatnonzero(~(least <= most) | (least == math.inf) | (most == -math.inf))[:1]:
        where = f" at place {place}" * (len(least) > 1)
        raise ValueError(f"{name} is impossible{where}: no number is at least {least[place]} and at most {most[place]}")
    return lower, upper


def _end(name: str, value: Any, absent: float, lists: bool) -> End:
    if _has_names(value):
        raise TypeError(f"to give {name} by name, make it a dict from each name to a pair (lower, upper)")
    if lists and _is_list(value):
        return _flat(
            name, value if isinstance(value, np.ndarray) else [absent if end is None else end for end in value]
        )
    if value is None:
        return absent
    if isinstance(value, bool) or not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"each end of {name} must be None{', an array' * lists} or a number, not {value!r:.200}")
    return float(value)


def _flat(name: str, value: Any) -> Floats:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold numbers, not {value!r:.200}")
    # A classifier of two classes has one row of coefficients.
    if array.ndim != 1 and array.shape[:-1] != (1,):
        raise ValueError(f"{name} needs one value for each column, but its shape is {array.shape}")
    return array.astype(np.float64).ravel()


def _key(name: str, key: Any) -> Key:
    if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
        raise TypeError(f"{name} takes the name or position of a column, not {key!r:.200}")
    return str(key) if isinstance(key, str) else int(key)


def _has_names(value: Any) -> bool:
    """Whether it is a dict, or a pandas Series that is indexed by text."""
    if isinstance(value, Mapping):
        return True
    return _rows.is_pandas(value) and value.ndim == 1 and any(isinstance(label, str) for label in value.index)


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0
