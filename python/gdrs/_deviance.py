"""The deviance that a regressor is scored by."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gdrs._rows import Floats


def deviances(y: ArrayLike, mean: ArrayLike, power: float) -> Floats:
    """Each row's, where the variance is in proportion to `mean ** power`: 0 gives the squared error."""
    y, mean = np.asarray(y, dtype=float), np.asarray(mean, dtype=float)
    if power == 0:
        return np.asarray((y - mean) ** 2)
    rise, fall = 2 - power, 1 - power
    with np.errstate(all="ignore"):
        # A mean that has underflowed still has a logarithm.
        error = np.log(np.maximum(mean, np.finfo(float).tiny)) - np.log(y)
        up, down = (np.expm1(rate * error) / rate if rate else error for rate in (rise, fall))
        return np.asarray(2 * np.where(y > 0, y**rise * (up - down), mean**rise / rise))


def is_outside(y: Floats, power: float) -> NDArray[np.bool_]:
    """Whether each target lies where the deviance is not defined."""
    return y <= 0 if power == 2 else y < (0 if power else -np.inf)


def check_targets(y: Floats, weights: Floats, power: float) -> None:
    outside = is_outside(y, power) & (weights > 0)
    if outside.any():
        row, domain = np.argmax(outside), "above 0" if power == 2 else "of 0 or more"
        raise ValueError(f"y contains {y[row]:g} at row {row} (counting from 0), but the loss needs targets {domain}")


def explained(y: Floats, predicted: Floats, weights: Floats, power: float) -> float:
    """The share of the mean's deviance that `predicted` removes. The weights add up to one."""
    check_targets(y, weights, power)
    if not weights.all():
        y, predicted, weights = (values[weights > 0] for values in (y, predicted, weights))
    # Taken about one of the targets, the mean of equal ones is exact.
    typical = y[np.argmax(weights)]
    missed, spread = (
        float(weights @ deviances(y, mean, power)) for mean in (predicted, typical + weights @ (y - typical))
    )
    return 1 - missed / spread if spread else float(missed == 0)
