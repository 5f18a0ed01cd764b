"""Trains on January to March, then predicts and learns the rest of the year hour by hour. Needs the `plot` extra.

python examples/online.py [PICTURE]
"""

import argparse

import numpy as np
import weather
from matplotlib.figure import Figure
from numpy.typing import NDArray

import gdrs

Floats = NDArray[np.float64]

TRAINING_MONTHS = 3
WEEK = 7 * 24  # rows
WINDOW = 2 * WEEK


def predict_then_learn(model: gdrs.GDRegressor, X: Floats, y: Floats) -> Floats:
    """Each row's prediction, made before the model has seen its target."""
    predictions = np.empty(len(y))
    for i in range(len(y)):
        predictions[i] = model.predict(X[i : i + 1])[0]
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    return predictions


def plot(timestamps: Floats, errors: dict[str, Floats], path: str) -> None:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    dates = timestamps[WINDOW - 1 :].astype(np.int64).astype("datetime64[s]")
    for label, error in errors.items():
        axes.plot(dates, np.sqrt(np.convolve(error**2, np.full(WINDOW, 1 / WINDOW), "valid")), label=label)
    axes.set_title(f"Hourly temperature at {weather.STATION}, each row predicted before it is learned")
    axes.set_ylabel("RMSE over the last two weeks (°F)")
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description="Plots the running error of models that keep learning.")
    parser.add_argument("picture", nargs="?", default="online.png", help="the file to write (default: %(default)s)")
    picture = parser.parse_args().picture

    X, y, names = weather.load()
    is_past = X[:, names.index("month")] <= TRAINING_MONTHS
    past, coming = (X[is_past], y[is_past]), (X[~is_past], y[~is_past])

    predictions = {
        "fit only": gdrs.GDRegressor().fit(*past).predict(coming[0]),
        "partial_fit": predict_then_learn(gdrs.GDRegressor().fit(*past), *coming),
        f"partial_fit, half_life={WEEK}": predict_then_learn(gdrs.GDRegressor(half_life=WEEK).fit(*past), *coming),
    }
    errors = {label: predicted - coming[1] for label, predicted in predictions.items()}
    print(f"Trained on {is_past.sum():,} rows. RMSE (F) on the next {len(coming[1]):,}:")
    for label, error in errors.items():
        print(f"  {label:<28}{np.sqrt(np.mean(error**2)):6.2f}")
    plot(coming[0][:, names.index("timestamp")], errors, picture)
    print(f"The running error is in {picture}.")


if __name__ == "__main__":
    main()
