"""R², D², the pinball loss or accuracy, gathered block by block."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdrs import _pinball
from gdrs._deviance import deviances, is_outside
from gdrs.cli.columns import Column
from gdrs.cli.rows import Rows
from gdrs.cli.terminal import counted, quoted


class Scores:
    """One for each target."""

    def __init__(self, model: Any, targets: Sequence[Column], classes: NDArray[Any] | None) -> None:
        core = model._learned().model
        self._each = [(target.name, Score(classes, core.variance_power, core.quantile)) for target in targets]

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
    def __init__(self, classes: NDArray[Any] | None, power: float, quantile: float | None) -> None:
        self.classes = classes  # in the order of their codes
        self.power = power  # of the deviance: 0 for the squared error
        self.quantile = quantile
        self.rows = 0
        self.weight = self.error = self.missed = self.mean = self.spread = 0.0

    def add(self, y: NDArray[Any], weights: NDArray[Any], predicted: NDArray[Any]) -> None:
        known = ~np.isnan(y) & (weights > 0)
        if not known.all():
            y, weights, predicted = y[known], weights[known], predicted[known]
        if not len(y):
            return
        weight = weights.sum()
        if self.classes is not None:
            self.error += weights[(y < 0) | (self.classes[y.astype(np.intp)] != predicted)].sum()
        elif self.quantile is not None:
            self.error += (weights * _pinball.losses(y - predicted, self.quantile)).sum()
            self.missed += weights[y > predicted].sum()
        else:
            # Chan's merge of variances holds for any deviance. Raw sums would lose a large target to cancellation.
            mean = (weights * y).sum() / weight
            merged = self.mean + weight / (self.weight + weight) * (mean - self.mean)
            self.error += (weights * (y - predicted) ** 2).sum()
            self.missed += self._deviance(y, predicted, weights)
            self.spread += self._deviance(y, mean, weights)
            if self.weight:
                self.spread += self._deviance(np.array([self.mean, mean]), merged, np.array([self.weight, weight]))
            self.mean = merged
        self.rows += len(y)
        self.weight += weight

    def _deviance(self, y: NDArray[Any], mean: Any, weights: NDArray[Any]) -> float:
        return np.nan if is_outside(y, self.power).any() else float((weights * deviances(y, mean, self.power)).sum())

    def __str__(self) -> str:
        rows = counted(self.rows, "row")
        if self.classes is not None:
            return f"accuracy {1 - self.error / self.weight:.6f} on {rows}"
        if self.quantile is not None:
            covered = 1 - self.missed / self.weight
            return f"pinball loss {self.error / self.weight:.6g}, covering {covered:.1%} of {rows}"
        explained = f"{1 - self.missed / self.spread:.6f}" if self.spread > 0 else "undefined"
        return f"{'D2' if self.power else 'R2'} {explained}, RMSE {np.sqrt(self.error / self.weight):.6g} on {rows}"
