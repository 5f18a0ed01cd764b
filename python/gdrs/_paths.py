"""The plane of a model with two parameters: the path of its descent, and the objective around its optimum."""

import itertools
import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from gdrs._errors import DivergenceError
from gdrs._estimator import Estimator
from gdrs._progress import EpochState
from gdrs._rows import Floats
from gdrs._sources import InMemory

# Matplotlib's scales overflow on numbers near the largest float.
LARGEST = 1e150
# More would take minutes to draw, and show nothing new.
MOST_UPDATES = 1_000_000
# The objective is sampled on so many rays from the optimum, at so many distances.
RAYS, DISTANCES = 120, 10


class Path(NamedTuple):
    points: Floats
    has_diverged: bool


def trace(model: Estimator, X: Any, y: Any) -> Path:
    """The parameters of a copy of `model` at the start of its fit, and after each update."""
    copy, points = _copy(model), []

    def record(state: EpochState) -> None:
        points.append(_point(model, state.coef, state.intercept))
        if len(points) > MOST_UPDATES:
            raise ValueError(f"the fit takes over {MOST_UPDATES:,} updates, too many to draw: lower max_iter")

    try:
        copy._fit(InMemory(X, y, None, copy._options()), copy._checked()._replace(shows_steps=True), record)
        has_diverged = False
    except DivergenceError:
        has_diverged = True
    # The start is zero, or the nearest point within the bounds.
    start = _parameters(_resting(model, X, y, l1=0, l2=0, loss_scale=1.0)).round(100)
    return Path(np.array([start, *itertools.takewhile(lambda point: max(abs(point)) < LARGEST, points)]), has_diverged)


class Surface:
    """The objective of a model, as its own fits measure it."""

    def __init__(self, model: Estimator, X: Any, y: Any) -> None:
        automatic = {"learning_rate": "auto", "optimizer": "plain", "max_iter": 1000, "tol": 1e-8, "verbose": False}
        with warnings.catch_warnings(action="ignore"):  # The fit that is drawn gives its own.
            self.best = _copy(model, method="batch", **automatic).fit(X, y)
        self.rows, self.optimum = (X, y), _parameters(self.best)
        self.has_optimum = not self.best._learned().model.separating_columns
        self.names = ["intercept"] * bool(model.fit_intercept) + list(self.best.coef_names_)
        self.penalties = {"l1": self.best.l1_, "l2": self.best.l2_, "bounds": None, "offset": None}

    def at(self, point: Floats) -> float:
        start = (
            {"intercept_init": point[0], "coef_init": point[1:]} if self.best.fit_intercept else {"coef_init": point}
        )
        scale = getattr(self.best, "huber_delta_", None)
        try:
            return _resting(self.best, *self.rows, start, loss_scale=scale, **self.penalties).loss_curve_[0]
        except ValueError:  # The loss overflows there.
            return math.nan

    def contours(self, low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
        """A mesh that covers a view, and the root of the objective's height above its least value.

        The mesh has the shape of the valley, and the root grows about in proportion, so few points draw smooth lines.
        """
        stretch = self._valley((high - low) / 4)
        corners = np.array(list(itertools.product(*zip(low, high, strict=True)))) - self.optimum
        furthest = np.linalg.norm(np.linalg.solve(stretch, corners.T), axis=0).max()
        angles = np.linspace(0, 2 * np.pi, RAYS + 1)
        rays = (stretch @ [np.cos(angles), np.sin(angles)]).T
        mesh = self.optimum + 1.01 * furthest * np.linspace(0, 1, DISTANCES)[:, None, None] ** 2 * rays
        values = np.apply_along_axis(self.at, -1, mesh)
        return mesh[..., 0], mesh[..., 1], np.sqrt(values - np.nanmin(values))

    def _valley(self, steps: Floats) -> Floats:
        """A matrix that turns a circle into about a contour, from second differences over such `steps`."""

        def curvature(move: list[int]) -> float:
            ahead, here, behind = (self.at(self.optimum + sign * steps * move) for sign in (1, 0, -1))
            return ahead - 2 * here + behind

        across = (curvature([1, 1]) - curvature([1, -1])) / 4
        matrix = np.array([[curvature([1, 0]), across], [across, curvature([0, 1])]])
        if not (np.isfinite(matrix).all() and matrix.trace() > 0):
            return np.diag(steps)
        sizes, directions = np.linalg.eigh(matrix)
        # A valley that is level along its floor is drawn as a long one.
        return np.asarray(np.diag(steps) @ directions / np.sqrt(np.maximum(abs(sizes), 1e-4 * sizes.max())))


def _copy(model: Estimator, **changes: Any) -> Estimator:
    return type(model)(**model._own_params() | changes)


def _resting(
    model: Estimator, X: Any, y: Any, start: dict[str, Any] | None = None, *, loss_scale: float | None, **changes: Any
) -> Estimator:
    """A copy after one step that is too short to move it. Its loss curve has the objective at the `start`."""
    one_step = {"method": "batch", "learning_rate": 1e-300, "optimizer": "plain", "max_iter": 1, "tol": None}
    scale = {"huber_delta": loss_scale} if hasattr(model, "huber_delta") else {}
    return _copy(model, verbose=False, **one_step, **scale, **changes).fit(X, y, **start or {})


def _parameters(model: Estimator) -> Floats:
    return _point(model, model.coef_, model.intercept_)


def _point(model: Estimator, coef: Floats, intercept: Any) -> Floats:
    point = np.append(intercept if model.fit_intercept else [], coef)
    if point.size != 2:
        raise ValueError(
            f"plot_path draws a model with two parameters, and this one has {point.size}: give it one column, "
            "or two with fit_intercept=False"
        )
    return point
