"""Checks a parameter that is a size or a strength."""

import math
from numbers import Real


def number(name: str, value: object, *, above: bool = False, other: str = "") -> float:
    """A finite number that is at least zero, or with `above`, more than zero."""
    wanted = f"{name} must be {other and other + ' or '}a finite number {'above 0' if above else 'of 0 or more'}"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise (ValueError if other and isinstance(value, str) else TypeError)(f"{wanted}, not {value!r}")
    result = math.inf if isinstance(value, int) and value.bit_length() > 1023 else float(value)
    if not math.isfinite(result) or result < 0 or (above and result == 0):
        raise ValueError(f"{wanted}, not {value!r}")
    return result
