"""The untuned stochastic methods, and sparse rows."""

import functools

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.preprocessing import StandardScaler

from benches.problems import Array, Solution, least_squares_gap, raw, shape, solution, zipf
from benches.race import loosest, race
from gdrs import GDRegressor

L2 = 1e-4


def stochastic() -> None:
    X, y = raw(1_000_000, 100)
    gap = least_squares_gap(X, y)

    def theirs() -> Solution:
        scaler = StandardScaler()
        model = SGDRegressor(max_iter=30, random_state=0).fit(scaler.fit_transform(X), y)
        coef = model.coef_ / scaler.scale_
        return coef, model.intercept_[0] - scaler.mean_ @ coef

    def ours(method: str) -> Solution:
        return solution(GDRegressor().set_params(method=method).fit(X, y))

    for method in ["sgd", "minibatch"]:
        peer = {"`StandardScaler` + `SGDRegressor(max_iter=30)`": theirs}
        race(f'`"{method}"` untuned, {shape(*X.shape)}', functools.partial(ours, method), peer, gap)


def scipy_cg(X: sp.csr_array, y: Array, tol: float) -> Solution:
    rows, columns = X.shape
    means = X.T @ np.full(rows, 1 / rows)
    diagonal = np.bincount(X.indices, X.data**2, columns) / rows - means**2 + L2
    hessian = LinearOperator((columns, columns), lambda w: X.T @ (X @ w - means @ w) / rows + L2 * w, dtype=float)
    coef, _ = cg(hessian, X.T @ (y - y.mean()) / rows, rtol=tol, M=sp.diags(1 / diagonal))
    return coef, y.mean() - means @ coef


def sparse() -> None:
    X, signal = zipf(400_000, 100_000)
    y, size = 3 + signal + 0.5 * np.random.default_rng(0).standard_normal(len(signal)), shape(*X.shape)

    def objective(found: Solution) -> float:
        return float(np.mean((X @ found[0] + found[1] - y) ** 2) + L2 * found[0] @ found[0])

    least = objective(scipy_cg(X, y, 1e-12))

    def gap(found: Solution) -> float:
        return max(0.0, objective(found) / least - 1)

    solvers = {
        '`Ridge(solver="sparse_cg")`': lambda tol: solution(Ridge(L2 * len(y), solver="sparse_cg", tol=tol).fit(X, y)),
        "SciPy `cg`, diagonal preconditioner": lambda tol: scipy_cg(X, y, tol),
    }
    for name, solver in solvers.items():
        race(f"Sparse ridge, {size}", lambda: solution(GDRegressor(l2=L2).fit(X, y)), {name: loosest(solver, gap)}, gap)
    for shuffle in [False, True]:
        ours = GDRegressor("sgd", learning_rate=0.005, l2=L2, max_iter=5, tol=None, shuffle=shuffle)
        theirs = SGDRegressor(alpha=L2, learning_rate="constant", eta0=0.005, max_iter=5, tol=None, shuffle=shuffle)
        fit_ours, fit_theirs = (lambda model=model: solution(model.fit(X, y)) for model in (ours, theirs))
        race(
            f"Sparse SGD {'shuffled' if shuffle else 'in order'}, {size}", fit_ours, {"`SGDRegressor`": fit_theirs}, gap
        )


def run() -> None:
    stochastic()
    sparse()
