"""R² or accuracy, gathered block by block."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdrs.cli.rows import Rows
from gdrs.cli.terminal import counted


class Score:
    def __init__(self, classes: NDArray[Any] | None) -> None:
        self.classes = classes  # in the order of their codes
        self.rows = 0
        self.weight = self.error = self.mean = self.spread = 0.0

    def add(self, rows: Rows, predicted: NDArray[Any]) -> None:
        y, weights = rows.y, np.ones(len(rows.y)) if rows.weights is None else rows.weights
        known = ~np.isnan(y) & (weights > 0)
        if not known.all():
            y, weights, predicted = y[known], weights[known], predicted[known]
        if not len(y):
            return
        weight = weights.sum()
        if self.classes is not None:
            self.error += weights[(y < 0) | (self.classes[y.astype(np.intp)] != predicted)].sum()
        else:
            # Chan's merge of variances: raw sums of squares would lose a large target to cancellation.
            mean = (weights * y).sum() / weight
            shift, share = mean - self.mean, weight / (self.weight + weight)
            self.error += (weights * (y - predicted) ** 2).sum()
            self.spread += (weights * (y - mean) ** 2).sum() + self.weight * share * shift * shift
            self.mean += share * shift
        self.rows += len(y)
        self.weight += weight

    def __str__(self) -> str:
        rows = counted(self.rows, "row")
        if self.classes is not None:
            return f"accuracy {1 - self.error / self.weight:.6f} on {rows}"
        r2 = f"{1 - self.error / self.spread:.6f}" if self.spread else "undefined"
        return f"R2 {r2}, RMSE {np.sqrt(self.error / self.weight):.6g} on {rows}"
