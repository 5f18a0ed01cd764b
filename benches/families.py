"""Poisson, Gamma and Tweedie. Each peer runs at the loosest tolerance that reaches a gap of 1e-8."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from glum import GeneralizedLinearRegressor, TweedieDistribution
from sklearn.metrics import mean_tweedie_deviance

from benches.problems import Array, raw_classes, raw_signals, shape
from benches.race import ONLY, loosest, race
from gdrs import GDClassifier, GDRegressor

ROWS = 500_000
POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}
LEVELS = [5, 12, 30, 100, 250]

# A fit returns a function for its means, so that predicting is not timed.
Means = Callable[[], Array]


def amounts(loss: str, margins: Array) -> Array:
    rng, mean = np.random.default_rng(0), np.exp(margins)
    if loss == "poisson":
        return rng.poisson(mean).astype(float)
    return rng.gamma(2, mean / 2) if loss == "gamma" else rng.gamma(2 * rng.poisson(mean**0.5), mean**0.5 / 2)


def policies(rows: int) -> tuple[pd.DataFrame, Array]:
    """Five numbers and five categories, whose levels range from common to rare; and a linear function of them."""
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.standard_normal((rows, 5)), columns=list("abcde"))
    margins = 0.1 * table.to_numpy().sum(axis=1) - 1
    for count in LEVELS:
        codes = (count * rng.random(rows) ** 2).astype(int)
        table[f"of_{count}"] = pd.Categorical.from_codes(codes, [f"level {code}" for code in range(count)])
        margins += 0.3 * rng.standard_normal(count)[codes]
    return table, margins


def with_means(model: Any, X: Any) -> Means:
    return lambda: model.predict(X)


def by_rustystats(loss: str, X: Array, y: Array) -> Callable[[float], Means]:
    import rustystats

    table = pl.DataFrame(X)
    terms, table = {name: {"type": "linear"} for name in table.columns}, table.with_columns(y=y)

    def solve(tol: float) -> Means:
        model = rustystats.glm_dict("y", terms, table, family=loss, link="log", var_power=POWERS[loss])
        return with_means(model.fit(tol=tol, compute_covariance=False), table)

    return solve


def compare(title: str, loss: str, X: Any, margins: Array) -> None:
    if ONLY not in title:
        return
    y, power = amounts(loss, margins), POWERS[loss]
    least = mean_tweedie_deviance(y, GDRegressor(loss=loss, tol=1e-13).fit(X, y).predict(X), power=power)

    def gap(means: Means) -> float:
        """Signed, so that a peer which beat our tight answer would show."""
        return float(mean_tweedie_deviance(y, means(), power=power) / least - 1)

    def by_glum(tol: float) -> Means:
        family = TweedieDistribution(power)
        model = GeneralizedLinearRegressor(family=family, link="log", alpha=0, drop_first=True, gradient_tol=tol)
        return with_means(model.fit(X, y), X)

    solvers: dict[str, Callable[[float], Means]] = {"glum": by_glum}
    # On the table it is several times slower than glum, and is left out.
    if importlib.util.find_spec("rustystats") and isinstance(X, np.ndarray):
        solvers["rustystats"] = by_rustystats(loss, X, y)
    peers = {name: loosest(solver, gap) for name, solver in solvers.items()}
    race(title, lambda: with_means(GDRegressor(loss=loss).fit(X, y), X), peers, gap, within=1e-8)


def run() -> None:
    (X, signals), (table, margins) = raw_signals(ROWS, 50, 1), policies(ROWS)
    for loss in POWERS:
        compare(f"{loss.title()}, {shape(*X.shape)}", loss, X, 0.5 + 0.5 * signals[:, 0])
        compare(f"{loss.title()}, {ROWS:,} rows of 5 numbers and {sum(LEVELS)} levels", loss, table, margins)
    X, y = raw_classes(ROWS, 50, 2)
    least_squares = {"gdrs's least squares": lambda: GDRegressor().fit(X, y)}
    race(f"Logistic, {shape(*X.shape)}", lambda: GDClassifier().fit(X, y), least_squares)
