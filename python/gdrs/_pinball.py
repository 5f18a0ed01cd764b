"""The score of a quantile."""

import numpy as np

from gdrs._rows import Floats


def losses(errors: Floats, quantile: float) -> Floats:
    return np.maximum(quantile * errors, (quantile - 1) * errors)


def explained(y: Floats, predicted: Floats, weights: Floats, quantile: float) -> float:
    """The share of the best constant's pinball loss that `predicted` removes."""
    y, predicted, weights = (values[weights > 0] for values in (y, predicted, weights))
    order = np.argsort(y)
    below = np.cumsum(weights[order])
    constant = y[order[np.searchsorted(below, quantile * below[-1])]]
    missed, spread = (float(weights @ losses(y - guess, quantile)) for guess in (predicted, constant))
    return 1 - missed / spread if spread else float(missed == 0)
