"""The picture of a cross-validation. It needs the `plot` extra."""

from typing import Any

import numpy as np

from gdrs._estimator import Estimator
from gdrs._plot import axes
from gdrs._tuning import PenaltyPath

# Losses that differ by more than this factor get a logarithmic axis.
_WIDE_RANGE = 10
# A wild held-out row can take a loss to the end of float64, so the picture stops at this many times the first.
_TALLEST = 10
_COUNTS_SHOWN = 8


def plot_penalty(model: Estimator, ax: Any = None) -> Any:
    """Draws the held-out loss of `model.path_` against the strength, on `ax` or new axes, and returns the axes.

    The band is one standard error, and the dashed line the chosen strength. Under a lasso, the top edge counts the
    coefficients that are not zero.
    """
    if not isinstance(model, Estimator):
        raise TypeError(f"plot_penalty takes a fitted model, not a {type(model).__name__}")
    model._learned()
    if not hasattr(model, "path_"):
        raise ValueError('plot_penalty needs a model that was fitted with l1="cv" or l2="cv"')
    paths = [model.path_] if isinstance(model.path_, PenaltyPath) else model.path_
    ax = axes(ax, "plot_penalty")
    for target, path in enumerate(paths):
        _draw(ax, path, f"column {target} of y, " * (len(paths) > 1))
    least, first = min(path.cv_loss.min() for path in paths), max(path.cv_loss[0] for path in paths)
    is_wide = 0 < _WIDE_RANGE * least < first
    ax.set(xlabel="strength", ylabel="held-out loss", xscale="log", yscale="log" if is_wide else "linear")
    ax.xaxis.set_inverted(True)
    if len(paths) == 1 and model.l1_.any():
        _count_coefficients(ax, paths[0])
    ax.legend()
    return ax


def _draw(ax: Any, path: PenaltyPath, prefix: str) -> None:
    ceiling, chosen = _TALLEST * float(path.cv_loss[0]), path.strength[path.cv_loss.argmin()]
    loss = np.where(path.cv_loss <= ceiling, path.cv_loss, np.nan)
    (line,) = ax.plot(path.strength, loss, marker=".", markersize=4)
    ax.fill_between(path.strength, loss - path.cv_error, loss + path.cv_error, color=line.get_color(), alpha=0.2, lw=0)
    ax.axvline(chosen, color=line.get_color(), linestyle="--", label=f"{prefix}chosen: {chosen:.3g}")


def _count_coefficients(ax: Any, path: PenaltyPath) -> None:
    shown = np.unique(np.linspace(0, len(path.strength) - 1, _COUNTS_SHOWN).round().astype(int))
    top = ax.secondary_xaxis("top", xlabel="coefficients in use")
    top.set_xticks(path.strength[shown], [str(np.count_nonzero(path.coef[place])) for place in shown])
    top.minorticks_off()
