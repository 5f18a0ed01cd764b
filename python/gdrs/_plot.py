"""Pictures. They need the `plot` extra."""

from typing import Any

from gdrs._estimator import Estimator


def plot_loss(*models: Estimator, ax: Any = None) -> Any:
    """Draws each fitted model's `loss_curve_` on `ax`, or on new Matplotlib axes, and returns the axes."""
    if not models or not all(isinstance(model, Estimator) for model in models):
        raise TypeError("plot_loss takes at least one fitted model, not a list: write plot_loss(*models)")
    curves = [model.loss_curve_ for model in models]
    if not all(curves):
        raise ValueError("a model that has only had partial_fit has no epochs to plot: watch its online_loss_")
    try:
        from matplotlib import pyplot, ticker
    except ImportError as error:
        raise ImportError("plot_loss needs Matplotlib, the `plot` extra: pip install matplotlib") from error
    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    for model, curve in zip(models, curves, strict=True):
        label = f"{model.method}, learning_rate={model.learning_rate}"
        ax.plot(range(1, len(curve) + 1), curve, marker="." if len(curve) <= 50 else None, label=label)
    ax.set(xlabel="epoch", ylabel="objective", yscale="log" if min(map(min, curves)) > 0 else "linear")
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.legend()
    return ax
