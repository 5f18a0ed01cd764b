"""Quantile regression. Each peer runs at the loosest tolerance that reaches a gap of 1e-8."""

from functools import partial

import numpy as np
import pandas as pd
import pyfixest
from sklearn.linear_model import QuantileRegressor

from benches.losses import compare
from benches.problems import Array, Solution, raw, solution, white
from gdrs import GDRegressor


def pinball(X: Array, y: Array, quantile: float, l1: float, found: Solution) -> float:
    errors = y - X @ found[0] - found[1]
    return float(np.maximum(quantile * errors, (quantile - 1) * errors).mean() + l1 * np.abs(found[0]).sum())


def by_pyfixest(table: pd.DataFrame, quantile: float, method: str, tol: float) -> Solution:
    """With its cheapest standard errors, since it cannot leave them out."""
    formula = "y ~ " + " + ".join(table.columns[:-1])
    options = {"vcov": "iid", "copy_data": False, "store_data": False, "seed": 0}
    found = pyfixest.quantreg(formula, table, quantile=quantile, method=method, tol=tol, **options).coef().to_numpy()
    return found[1:], found[0]


def tall(rows: int, quantile: float) -> None:
    X, y = raw(rows, 20)
    table = pd.DataFrame(X).add_prefix("x").assign(y=y)
    solvers = {f"pyfixest `{method}`": partial(by_pyfixest, table, quantile, method) for method in ("fn", "pfn")}
    ours = GDRegressor(loss="quantile", quantile=quantile)
    compare(f"Quantile {quantile}", ours, X, y, partial(pinball, X, y, quantile, 0.0), solvers)


def lasso(rows: int, l1: float = 0.02) -> None:
    X, y = white(rows, 50)
    peer = QuantileRegressor(alpha=l1, solver="highs-ipm")
    solvers = {"`QuantileRegressor`": lambda _: solution(peer.fit(X, y))}
    compare("Median with `l1`", GDRegressor(loss="quantile", l1=l1), X, y, partial(pinball, X, y, 0.5, l1), solvers)


def run(rows: int = 100_000) -> None:
    tall(rows, 0.5)
    tall(rows, 0.9)
    lasso(rows // 20)
