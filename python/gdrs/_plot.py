"""Pictures of a descent. They need the `plot` extra."""

import math
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from gdrs import _paths
from gdrs._errors import DivergenceError
from gdrs._estimator import Estimator

# More markers than this would hide their line.
_MOST_MARKERS = 50
_CONTOURS = 10
# Under a log link most of the mesh's rim is far above the view, so the contours reach only a low part of it.
_OF_THE_RIM = 0.25


def plot_loss(*models: Estimator | DivergenceError, ax: Any = None) -> Any:
    """Draws the loss curve of each fitted model or `DivergenceError` on `ax`, or on new axes, and returns the axes."""
    if not models or not all(isinstance(model, Estimator | DivergenceError) for model in models):
        raise TypeError(
            "plot_loss takes at least one fitted model or DivergenceError, not a list: write plot_loss(*models)"
        )
    curves = [model.loss_curve if isinstance(model, DivergenceError) else model.loss_curve_ for model in models]
    if not all(curves):
        raise ValueError("a model that has only had partial_fit has no epochs to plot: watch its online_loss_")
    ax = axes(ax, "plot_loss")
    labels = iter(_labels([model for model in models if isinstance(model, Estimator)]))
    for model, curve in zip(models, curves, strict=True):
        label = "diverged" if isinstance(model, DivergenceError) else next(labels)
        shown = [loss if loss < _paths.LARGEST else math.nan for loss in curve]
        if math.isnan(shown[-1]):
            label += f", off the scale in epoch {len(curve)}"
        ax.plot(range(1, len(curve) + 1), shown, marker="." if len(curve) <= _MOST_MARKERS else None, label=label)
    losses = np.concatenate([line.get_ydata() for line in ax.lines[-len(curves) :]])
    is_positive = np.any(losses > 0) and not np.any(losses <= 0)
    ax.set(xlabel="epoch", ylabel="objective", yscale="log" if is_positive else "linear")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def plot_path(X: Any, y: Any, *models: Estimator, ax: Any = None) -> Any:
    """Fits a copy of each model, and draws its start and every update on the contours of the first one's objective.

    The models have two parameters: an intercept and one coefficient, or two coefficients. One that diverges is drawn
    as far as it got. The first line of "auto" includes its move to the best intercept. A star marks the optimum, if
    there is one. Returns the axes, which are `ax` or new ones. Limits that were set on `ax` are kept.
    """
    if not models or not all(isinstance(model, Estimator) for model in models):
        raise TypeError("plot_path takes X, y and at least one model, not a list: write plot_path(X, y, *models)")
    if len({bool(model.fit_intercept) for model in models}) > 1:
        raise ValueError("the models of one picture must have the same fit_intercept")
    surface = _paths.Surface(models[0], X, y)
    paths = [_paths.trace(model, X, y) for model in models]
    # A path that blows up would shrink the others to a dot.
    shown = [path.points[: 4 if path.has_diverged else None] for path in paths]
    shown += [surface.optimum] * surface.has_optimum
    ax = axes(ax, "plot_path")
    low, high = _frame(np.vstack(shown)) if ax.get_autoscale_on() else np.transpose([ax.get_xlim(), ax.get_ylim()])
    first, second, heights = surface.contours(low, high)
    if (highest := np.quantile(np.fmin(heights[-1], np.nanmax(heights)), _OF_THE_RIM)) > 0:
        levels = highest * np.geomspace(0.02, 0.8, _CONTOURS)
        ax.contour(first, second, heights, levels, colors="0.8", linewidths=0.8)
    for label, (points, has_diverged) in zip(_labels(models), paths, strict=True):
        ax.plot(*points.T, ".-", linewidth=1, markersize=3, label=label + ", diverged" * has_diverged)
    ax.scatter(*np.transpose([path.points[0] for path in paths]), 25, "black", zorder=3)
    if surface.has_optimum:
        ax.scatter(*surface.optimum, 110, "white", marker="*", edgecolors="black", zorder=3)
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    ax.set_xlabel(surface.names[0], parse_math=False)
    ax.set_ylabel(surface.names[1], parse_math=False)
    ax.legend()
    return ax


def axes(ax: Any, caller: str) -> Any:
    """`ax`, or if that is None, the axes of a new figure."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(f"{caller} needs Matplotlib, the `plot` extra: pip install matplotlib") from error
    return pyplot.subplots(layout="constrained")[1] if ax is None else ax


def _labels(models: Sequence[Estimator]) -> list[str]:
    """Where two would read the same, each adds the parameters in which they differ."""
    labels = [_label(model) for model in models]
    params = [{name: reprlib.repr(value) for name, value in model._own_params().items()} for model in models]

    def differences(label: str, own: dict[str, str]) -> str:
        alike = [other for same, other in zip(labels, params, strict=True) if same == label]
        differing = (name for name in own if any(other.get(name, own[name]) != own[name] for other in alike))
        # Matplotlib reads the text between two dollar signs as a formula.
        return "".join(f", {name}={own[name]}" for name in differing).replace("$", r"\$")

    return [label + differences(label, own) for label, own in zip(labels, params, strict=True)]


def _label(model: Estimator) -> str:
    optimizer = "" if model.optimizer == "plain" else f" with {model.optimizer}"
    return f"{model.method}{optimizer}, learning_rate={model.learning_rate}"


def _frame(points: Any) -> tuple[Any, Any]:
    """The corners of a view of the points, with room around them."""
    low, high = points.min(axis=0), points.max(axis=0)
    room = 0.15 * np.where(high > low, high - low, np.ptp(points) or 1.0)
    return low - room, high + room
