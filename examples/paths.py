"""Draws the paths of the three textbook loops and of "auto" over the contours of the loss. Needs the `plot` extra.

python examples/paths.py [PICTURE]
"""

import argparse
import functools

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from numpy.typing import NDArray

import gdrs

Floats = NDArray[np.float64]

START = (-2.0, 0.0)  # intercept, slope
EPOCHS = 25
BATCH_SIZE = 10
ROWS_PER_STEP = {"sgd": 1, "minibatch": BATCH_SIZE}
TITLES = {
    "batch": "batch: all rows a step",
    "sgd": "sgd: one row a step",
    "minibatch": f"minibatch: {BATCH_SIZE} rows a step",
    "auto": '"auto": preconditioned',
}


def make_rows() -> tuple[Floats, Floats]:
    """A noisy line. The column is not centred, which makes the contours a narrow valley."""
    random = np.random.default_rng(3)
    x = random.uniform(0, 3.5, 60)
    return x[:, None], 3 + 1.5 * x + random.normal(0, 1, len(x))


def fit_by_epochs(model: gdrs.GDRegressor, X: Floats, y: Floats) -> Floats:
    """Fits the model, and returns (intercept, slope) at the start and after each epoch."""
    path = [START]
    model.fit(
        X,
        y,
        intercept_init=START[0],
        coef_init=[START[1]],
        callback=lambda state: path.append((state.intercept, state.coef[0])),
    )
    return np.array(path)


def replay_by_steps(model: gdrs.GDRegressor, X: Floats, y: Floats, rows_per_step: int) -> Floats:
    """The same path with every step in it. A callback sees only epochs, but `partial_fit` can take one step."""
    replay = gdrs.GDRegressor(**model.get_params())
    replay.coef_, replay.intercept_ = [START[1]], START[0]
    path = [START]
    for _ in range(model.n_iter_):
        for first in range(0, len(y), rows_per_step):
            replay.partial_fit(X[first : first + rows_per_step], y[first : first + rows_per_step])
            path.append((replay.intercept_, replay.coef_[0]))
    return np.array(path)


def draw_contours(ax: Axes, X: Floats, y: Floats) -> None:
    intercepts, slopes = np.meshgrid(np.linspace(-2.6, 4.4, 200), np.linspace(-0.6, 6.1, 200))
    loss = np.mean((intercepts[..., None] + slopes[..., None] * X[:, 0] - y) ** 2, axis=-1) / 2
    ax.contour(intercepts, slopes, loss - loss.min(), np.geomspace(0.03, 60, 10), colors="0.8", linewidths=0.8)
    ax.plot(*START, "ko", markersize=5, zorder=3)
    ax.plot(*np.polyfit(X[:, 0], y, 1)[::-1], "k*", markersize=10, markerfacecolor="white", zorder=3)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the paths of gradient descent over the contours of the loss.")
    parser.add_argument("picture", nargs="?", default="paths.png", help="the file to write (default: %(default)s)")
    picture = parser.parse_args().picture

    X, y = make_rows()
    textbook = functools.partial(gdrs.GDRegressor, max_iter=EPOCHS, tol=None, shuffle=False)
    models = {
        "batch": textbook("batch", learning_rate=0.38),
        "sgd": textbook("sgd", learning_rate=0.05),
        "minibatch": textbook("minibatch", learning_rate=0.2, batch_size=BATCH_SIZE),
        "auto": gdrs.GDRegressor(),
    }

    layout = [["batch", "sgd", "loss"], ["minibatch", "auto", "loss"]]
    figure, axes = pyplot.subplot_mosaic(layout, figsize=(11, 5.6), width_ratios=[1, 1, 1.15], layout="constrained")
    for number, (name, model) in enumerate(models.items()):
        path = fit_by_epochs(model, X, y)
        if name in ROWS_PER_STEP:
            path = replay_by_steps(model, X, y, ROWS_PER_STEP[name])
        ax = axes[name]
        draw_contours(ax, X, y)
        ax.plot(*path.T, ".-", color=f"C{number}", linewidth=1, markersize=3)
        ax.set(title=TITLES[name], xlabel="intercept", ylabel="slope")
        ax.label_outer()
    axes["auto"].annotate("start", START, (8, -8), textcoords="offset points")
    axes["auto"].annotate("optimum", path[-1], (-14, 10), textcoords="offset points")
    gdrs.plot_loss(*models.values(), ax=axes["loss"]).set_title("gdrs.plot_loss")
    figure.savefig(picture, dpi=120)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
