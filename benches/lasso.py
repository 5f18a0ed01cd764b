"""The lasso where it is hard, and non-negative least squares. Peers run at the loosest tolerance that reaches 1e-8."""

from collections.abc import Callable

import numpy as np
from celer import Lasso as CelerLasso
from scipy.optimize import nnls
from skglm import Lasso as SkglmLasso
from skglm import SparseLogisticRegression
from sklearn.linear_model import Lasso, LassoLars, LogisticRegression

from benches.losses import compare, log_loss
from benches.problems import Array, Solution, raw, solution, zipf
from gdrs import GDClassifier, GDRegressor

# Where coordinate descent cannot reach the gap, it stops after some seconds and is ranked by how near it came.
MOST_SWEEPS = 20_000


def half_mse(X: Array, y: Array, l1: float) -> Callable[[Solution], float]:
    return lambda found: float(np.mean((X @ found[0] + found[1] - y) ** 2) / 2 + l1 * np.abs(found[0]).sum())


def correlated(title: str, X: Array, y: Array, l1: float) -> None:
    def by_sweeps(tol: float) -> Solution:
        return solution(Lasso(l1, precompute=len(y) > X.shape[1], tol=tol, max_iter=MOST_SWEEPS).fit(X, y))

    solvers = {"`LassoLars`": lambda _: solution(LassoLars(l1, max_iter=10_000).fit(X, y)), "`Lasso`": by_sweeps}
    compare(title, GDRegressor(l1=l1), X, y, half_mse(X, y, l1), solvers)


def spectra() -> None:
    for rows, columns in [(215, 100), (50, 600)]:
        rng = np.random.default_rng(0)
        peaks = np.exp(-(((np.linspace(0, 1, columns) - rng.random((25, 1))) / 0.12) ** 2))
        amounts = rng.lognormal(size=(rows, 25))
        X = 0.1 * amounts @ peaks + 1e-4 * rng.normal(size=(rows, columns))
        correlated("Lasso on spectra, `l1=1e-4`", X, 10 * amounts[:, 0] + rng.normal(size=rows), 1e-4)


def tiny_l1() -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 200))
    correlated("Lasso, `l1=1e-8`", X, X[:, :5] @ (1 + rng.random(5)) + 0.1 * rng.normal(size=100), 1e-8)


def one_hot() -> None:
    rng, (numbers, y) = np.random.default_rng(0), raw(3000, 34)
    levels = np.hstack([np.eye(7)[np.minimum(rng.geometric(0.6, 3000), 7) - 1] for _ in range(40)])
    y = 1e4 * (y / y.std() + levels @ rng.normal(size=280) / 6)
    correlated("Lasso on raw and one-hot columns", np.c_[numbers, levels], y, 0.01)


def wide() -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 20_000))
    y = X[:, :20] @ rng.normal(size=20) + rng.normal(size=500)
    # The peers work by column, and are spared the copy.
    by_column, largest = np.asfortranarray(X), np.abs(X.T @ (y - y.mean())).max() / len(y)

    def solver(peer: type, l1: float) -> Callable[[float], Solution]:
        return lambda tol: solution(peer(l1, tol=tol).fit(by_column, y))

    for share in [0.1, 0.01]:
        l1 = share * largest
        solvers = {"skglm": solver(SkglmLasso, l1), "celer": solver(CelerLasso, l1)}
        compare(f"Lasso at {share} of the largest `l1`", GDRegressor(l1=l1), X, y, half_mse(X, y, l1), solvers)


def sparse_logistic() -> None:
    (X, signal), l1 = zipf(2000, 25_000, draws=500), 1e-3
    y = (3 * signal + np.random.default_rng(0).logistic(size=len(signal)) > 0).astype(int)

    def objective(found: Solution) -> float:
        return log_loss(X, y, 0.0)(found) + l1 * float(np.abs(found[0]).sum())

    # With no intercept, because liblinear penalises it and would solve another problem.
    def liblinear(tol: float) -> Solution:
        options = {"l1_ratio": 1, "solver": "liblinear", "fit_intercept": False, "max_iter": 1000}
        return solution(LogisticRegression(C=1 / (l1 * len(y)), tol=tol, **options).fit(X, y))

    def skglm(tol: float) -> Solution:
        return solution(SparseLogisticRegression(l1, tol=tol, fit_intercept=False).fit(X, y))

    ours = GDClassifier(l1=l1, l2=0, fit_intercept=False)
    compare("Sparse logistic, `l1=1e-3`", ours, X, y, objective, {"`liblinear`": liblinear, "skglm": skglm})


def non_negative() -> None:
    X, y = raw(100_000, 100)

    def by_scipy(_: float) -> Solution:
        mean, spread = X.mean(axis=0), X.std(axis=0)
        coef = nnls((X - mean) / spread, y - y.mean())[0] / spread
        return coef, y.mean() - mean @ coef

    compare("Non-negative least squares", GDRegressor(bounds=(0, None)), X, y, half_mse(X, y, 0), {"`nnls`": by_scipy})


def run() -> None:
    for work in [spectra, tiny_l1, one_hot, wide, sparse_logistic, non_negative]:
        work()
