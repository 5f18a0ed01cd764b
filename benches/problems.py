"""Synthetic data with the awkward traits of real tables, and the peers that solve least squares exactly."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from sklearn.linear_model import LinearRegression, Ridge

from benches.race import Contender

Array = np.ndarray
Solution = tuple[Array, Any]


def shape(rows: int, columns: int) -> str:
    return f"{rows:,} x {columns:,}"


def white(rows: int, columns: int) -> tuple[Array, Array]:
    """Independent standard columns, on which a fixed rate works."""
    rng = np.random.default_rng(1)
    X = rng.standard_normal((rows, columns))
    return X, X @ rng.standard_normal(columns) / columns**0.5 + 0.5 * rng.standard_normal(rows)


def raw_signals(rows: int, columns: int, signals: int) -> tuple[Array, Array]:
    """Columns whose correlations have a condition number of 1e4, in units from 0.01 to 10,000 and up to five
    deviations off centre; and `signals` linear functions of them with unit variance."""
    rng = np.random.default_rng(columns)
    # Mixing within groups of 1,000 keeps very wide problems cheap to make.
    X = rng.standard_normal((rows, columns))
    for group in np.array_split(np.arange(columns), -(-columns // 1000)):
        axes = scipy.linalg.qr(rng.standard_normal((len(group), len(group))))[0]
        mixing = np.geomspace(1, 0.01, len(group))[:, None] * axes
        X[:, group[0] : group[-1] + 1] = X[:, group[0] : group[-1] + 1] @ (mixing / np.linalg.norm(mixing, axis=0))
    margins = X @ rng.standard_normal((columns, signals))
    X += rng.uniform(-5, 5, columns)
    X *= np.exp(rng.uniform(np.log(1e-2), np.log(1e4), columns))
    return X, margins / margins.std(axis=0)


def raw(rows: int, columns: int) -> tuple[Array, Array]:
    X, signal = raw_signals(rows, columns, 1)
    return X, 10 + signal[:, 0] + 0.5 * np.random.default_rng(0).standard_normal(rows)


def raw_classes(rows: int, columns: int, classes: int) -> tuple[Array, Array]:
    X, signals = raw_signals(rows, columns, classes)
    return X, np.argmax(1.5 * signals + np.random.default_rng(0).gumbel(size=signals.shape), axis=1)


def zipf(rows: int, columns: int, draws: int = 52) -> tuple[sp.csr_array, Array]:
    """Indicators whose frequency falls with their rank, like words; and a linear function of them of unit variance."""
    rng = np.random.default_rng(2)
    drawn = rng.permutation(columns)[np.exp(rng.uniform(0, np.log(columns), rows * draws)).astype(int) - 1]
    starts = np.arange(rows + 1, dtype=np.int32) * draws
    X = sp.csr_array((np.ones(rows * draws), drawn.astype(np.int32), starts), shape=(rows, columns))
    X.sum_duplicates()
    X.data[:] = 1.0
    signal = X @ rng.standard_normal(columns)
    return X, (signal - signal.mean()) / signal.std()


def solution(model: Any) -> Solution:
    return model.coef_, model.intercept_


def normal_equations(X: Any, y: Array, weights: Array | None = None) -> Solution:
    """The fastest way that NumPy offers, with no copy of X unless there are weights."""
    X = np.asarray(X)
    weighted = X if weights is None else X * np.sqrt(weights)[:, None]
    share = (np.ones(len(y)) if weights is None else weights).astype(X.dtype)
    total = share.sum()
    means, mean_y = share @ X / total, share @ y / total
    gram = weighted.T @ weighted - total * np.outer(means, means)
    coef = np.linalg.solve(gram, (share * (y - mean_y)).astype(X.dtype) @ X)
    return coef, mean_y - means @ coef


def standardised_lstsq(X: Any, y: Array, weights: Array | None) -> Solution:
    """For tables that are too nearly collinear for the others."""
    X, roots = np.asarray(X), np.ones(len(y)) if weights is None else np.sqrt(weights)
    means, mean_y = np.average(X, 0, weights), np.average(y, 0, weights)
    centred = (X - means) * roots[:, None]
    lengths = np.linalg.norm(centred, axis=0).clip(1e-30)
    coef = np.linalg.lstsq(centred / lengths, (y - mean_y) * roots)[0] / lengths
    return coef, mean_y - means @ coef


def exact_solvers(X: Any, y: Array, weights: Array | None = None, threads: int | None = None) -> dict[str, Contender]:
    solvers: dict[str, Contender] = {
        "NumPy normal equations": lambda: normal_equations(X, y, weights),
        '`Ridge(solver="cholesky")`': lambda: solution(Ridge(1e-10, solver="cholesky").fit(X, y, weights)),
    }
    if getattr(X, "dtype", None) == np.float32:
        solvers["NumPy normal equations in float64"] = lambda: normal_equations(X.astype(np.float64), y, weights)
    if importlib.util.find_spec("sklearnex"):
        from sklearnex.linear_model import LinearRegression as IntelRegression

        if weights is None:  # With weights it hands over to scikit-learn.
            solvers["scikit-learn-intelex"] = lambda: solution(IntelRegression(n_jobs=threads).fit(X, y))
    if X.shape[0] * X.shape[1] * min(X.shape) < 2e10:
        solvers["NumPy `lstsq`"] = lambda: standardised_lstsq(X, y, weights)
        solvers["`LinearRegression`"] = lambda: solution(LinearRegression().fit(X, y, weights))
    return solvers


def least_squares_gap(X: Any, y: Array, weights: Array | None = None) -> Callable[[Solution], float]:
    """A function for `(f - f*) / f*`, with the optimum from the eigenvectors of the standardised columns."""
    X = np.asarray(X, dtype=np.float64)
    share = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    least = 0.0
    if X.shape[0] > X.shape[1]:
        Z = (X - share @ X) * np.sqrt(share)[:, None]
        Z /= np.where(np.ptp(X, axis=0) > 0, np.sqrt(np.einsum("ij,ij->j", Z, Z)), np.inf)
        residual = (y - share @ y) * np.sqrt(share)
        inverse = np.linalg.pinv(Z.T @ Z, 1e-14, hermitian=True)
        for _ in range(3):
            residual = residual - Z @ (inverse @ (residual @ Z))
        least = residual @ residual
    floor = least + 1e-9 * y.var()
    return lambda found: max(0.0, float((share @ (X @ found[0] + found[1] - y) ** 2 - least) / floor))
