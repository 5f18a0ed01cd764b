"""A fit with its standard errors. The error is the greatest relative difference from errors worked out in NumPy."""

from typing import Any

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.api as sm

from benches.problems import Array, raw, shape
from benches.race import race
from gdrs import GDClassifier, GDRegressor


def sandwich(A: Array, residuals: Array, curvatures: Any, groups: Array | None = None) -> Array:
    """The errors of the columns of `A`, but for a factor that every library has its own rule for."""
    scale = np.linalg.norm(A, axis=0)
    A = A / scale
    scores = A * residuals[:, None]
    scores = scores if groups is None else pd.DataFrame(scores).groupby(groups).sum().to_numpy()
    inverse = np.linalg.inv((A.T * curvatures) @ A)
    return np.sqrt(np.diag(inverse @ (scores.T @ scores) @ inverse)) / scale


def miss(expected: Array) -> Any:
    def of(errors: Array) -> float:
        ratios = np.asarray(errors)[-len(expected) :] / expected
        return float(np.abs(ratios / np.median(ratios) - 1).max())

    return of


def run(rows: int = 500_000, columns: int = 50) -> None:
    (X, y), rng = raw(rows, columns), np.random.default_rng(0)
    centred, size, firm = X - X.mean(axis=0), shape(rows, columns), rng.integers(0, rows // 100, rows)
    residuals = y - GDRegressor().fit(X, y).predict(X)
    race(
        f"Robust errors, {size}",
        lambda: GDRegressor().fit(X, y).summary(X, y, errors="robust").std_error,
        {"statsmodels": lambda: sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC1").bse},
        miss(sandwich(centred, residuals, 1.0)),
    )

    names = [f"x{j}" for j in range(columns)]
    frame = pd.DataFrame(X, columns=names)
    table = frame.assign(firm=pd.Categorical(firm))
    whole = table.assign(y=y)

    def fixest(effects: str) -> Any:
        formula = f"y ~ {' + '.join(names)}{effects}"
        return lambda: pyfixest.feols(formula, whole, {"CRV1": "firm"}, copy_data=False).se()

    race(
        f"Clustered errors, {size}",
        lambda: GDRegressor().fit(frame, y).summary(frame, y, groups=firm).std_error,
        {"pyfixest": fixest("")},
        miss(sandwich(centred, residuals, 1.0, firm)),
    )
    within = (frame - frame.groupby(firm).transform("mean")).to_numpy()
    race(
        f"Clustered errors with {rows // 100:,} levels absorbed, {size}",
        lambda: GDRegressor().fit(table, y).summary(table, y, groups=table.firm).std_error[: columns + 1],
        {"pyfixest": fixest(" | firm")},
        miss(sandwich(within, y - GDRegressor().fit(table, y).predict(table), 1.0, firm)),
    )

    labels = (y + y.std() * rng.normal(size=rows) > y.mean()).astype(float)
    chance = GDClassifier(l2=0).fit(X, labels).predict_proba(X)[:, 1]
    race(
        f"Logistic regression with robust errors, {size}",
        lambda: GDClassifier(l2=0).fit(X, labels).summary(X, labels, errors="robust").std_error,
        {"statsmodels": lambda: sm.Logit(labels, sm.add_constant(X)).fit(cov_type="HC1", disp=False).bse},
        miss(sandwich(np.c_[np.ones(rows), centred], labels - chance, chance * (1 - chance))[1:]),
    )
