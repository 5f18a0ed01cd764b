"""Draws the paths of gradient descent over the contours of the loss. Needs the `plot` extra.

python examples/paths.py [PICTURE]
"""

import argparse
import functools

import numpy as np
from matplotlib import pyplot

import gdrs

textbook = functools.partial(gdrs.GDRegressor, max_iter=25, tol=None)
PANELS = {
    "Batch descent zig-zags": textbook("batch", learning_rate=0.38),
    "Momentum damps the zig-zag": textbook("batch", learning_rate=0.38, optimizer="momentum", momentum=0.4),
    "SGD jitters": textbook("sgd", learning_rate=0.05),
    '"auto" goes straight there': gdrs.GDRegressor(),
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the paths of gradient descent over the contours of the loss.")
    parser.add_argument("picture", nargs="?", default="paths.png", help="the file to write (default: %(default)s)")
    picture = parser.parse_args().picture

    # A noisy line. The column is not centred, which makes the contours a narrow valley.
    random = np.random.default_rng(3)
    X = random.uniform(0, 3.5, (60, 1))
    y = 5 + 0.5 * X[:, 0] + random.normal(0, 1, len(X))

    first, second, third, fourth = PANELS
    layout = [[first, second, "loss"], [third, fourth, "loss"]]
    figure, axes = pyplot.subplot_mosaic(layout, figsize=(11, 5.6), width_ratios=[1, 1, 1.15], layout="constrained")
    for number, (title, model) in enumerate(PANELS.items()):
        ax = axes[title]
        ax.set_prop_cycle(color=[pyplot.get_cmap("tab10")(number)])
        ax.set(xlim=(-0.6, 6.2), ylim=(-0.6, 5))
        gdrs.plot_path(X, y, model, ax=ax).set(title=title, ylabel="slope")
        ax.get_legend().remove()
        ax.label_outer()
    axes[fourth].annotate("start", (0, 0), (8, -11), textcoords="offset points")
    gdrs.plot_loss(*(model.fit(X, y) for model in PANELS.values()), ax=axes["loss"]).set_title("The loss of each")
    axes["loss"].legend(["batch, rate 0.38", "the same with momentum 0.4", "sgd, rate 0.05", '"auto"'])
    figure.savefig(picture, dpi=120)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
