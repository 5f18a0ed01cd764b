"""R² or accuracy, gathered block by block."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdrs.cli.columns import Column
from gdrs.cli.rows import Rows
from gdrs.cli.terminal import counted, quoted


class Scores:
    """One for each target."""

    def __init__(self, targets: Sequence[Column], classes: NDArray[Any] | None) -> None:
        self._each = [(target.name, Score(classes)) for target in targets]

    def add(self, rows: Rows, predicted: NDArray[Any]) -> None:
        weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
        for (_, score), y, own in zip(self._each, np.atleast_2d(rows.y.T), np.atleast_2d(predicted.T), strict=True):
            score.add(y, weights, own)

    def lines(self) -> list[str]:
        """None for a target that no row had."""
        is_named = len(self._each) > 1
        named = ((quoted(name) if name else number, score) for number, (name, score) in enumerate(self._each, 1))
        return [f"{score}{f' for {name}' * is_named}" for name, score in named if score.rows]


class Score:
    def __init__(self, classes: NDArray[Any] | None) -> None:
        self.classes = classes  # in the order of their codes
        self.rows = 0
        self.weight = self.error = self.mean = self.spread = 0.0

    def add(self, y: NDArray[Any], weights: NDArray[Any], predicted: NDArray[Any]) -> None:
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
