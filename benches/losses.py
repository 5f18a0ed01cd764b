"""Logistic, softmax, Huber and the lasso. Each peer runs at the loosest tolerance that reaches a gap of 1e-8."""

from collections.abc import Callable
from typing import Any

import numpy as np
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor
from scipy.special import huber, logsumexp
from sklearn.linear_model import HuberRegressor, Lasso, LogisticRegression
from sklearn.preprocessing import StandardScaler

from benches.problems import Array, Solution, raw, raw_classes, shape, solution, zipf
from benches.race import ONLY, loosest, race
from gdrs import GDClassifier, GDRegressor


def compare(
    title: str,
    ours: Any,
    X: Any,
    y: Array,
    objective: Callable[[Solution], float],
    solvers: dict[str, Callable[[float], Solution]],
) -> None:
    if ONLY not in title:
        return
    least = objective(solution(type(ours)(**{**ours.get_params(), "tol": 1e-13}).fit(X, y)))

    def gap(found: Solution) -> float:
        """Signed, so that a peer which beat our tight answer would show."""
        return objective(found) / least - 1

    peers = {name: loosest(solver, gap) for name, solver in solvers.items()}
    race(f"{title}, {shape(*X.shape)}", lambda: solution(ours.fit(X, y)), peers, gap, within=1e-8)


def log_loss(X: Any, y: Array, scale: Array | float) -> Callable[[Solution], float]:
    def objective(found: Solution) -> float:
        coef = np.atleast_2d(found[0])
        scores = X @ coef.T + found[1]
        scores = np.c_[np.zeros(len(y)), scores] if len(coef) == 1 else scores
        total = np.sum(logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]) + 0.5 * np.sum((coef * scale) ** 2)
        return float(total / len(y))

    return objective


def behind_scaler(X: Array, y: Array, solver: str) -> Callable[[float], Solution]:
    def solve(tol: float) -> Solution:
        scaler = StandardScaler()
        model = LogisticRegression(solver=solver, tol=tol, max_iter=10_000).fit(scaler.fit_transform(X), y)
        coef = model.coef_ / scaler.scale_
        return coef, model.intercept_ - coef @ scaler.mean_

    return solve


def logistic() -> None:
    X, y = raw_classes(1_000_000, 100, 2)
    glum = {"family": "binomial", "alpha": 1 / len(y), "l1_ratio": 0, "scale_predictors": True}
    solvers = {
        "`StandardScaler` + `newton-cholesky`": behind_scaler(X, y, "newton-cholesky"),
        "glum": lambda tol: solution(GeneralizedLinearRegressor(**glum, gradient_tol=tol).fit(X, y)),
    }
    compare("Logistic", GDClassifier(), X, y, log_loss(X, y, X.std(axis=0)), solvers)


def softmax() -> None:
    X, y = raw_classes(200_000, 100, 10)
    # `lbfgs` is far slower on correlated columns, and is left out.
    solvers = {f"`StandardScaler` + `{name}`": behind_scaler(X, y, name) for name in ["newton-cholesky", "newton-cg"]}
    compare("Softmax, 10 classes", GDClassifier(), X, y, log_loss(X, y, X.std(axis=0)), solvers)


def white_softmax() -> None:
    """Columns that need no matrix, beside scikit-learn's default solver."""
    for rows, columns, classes in [(250, 2_500, 5), (5_000, 25, 300), (20_000, 700, 12)]:
        rng = np.random.default_rng(0)
        X = rng.standard_normal((rows, columns))
        signals = X @ rng.standard_normal((columns, classes)) / columns**0.5
        y = np.unique(np.argmax(2 * signals + rng.gumbel(size=signals.shape), axis=1), return_inverse=True)[1]
        ours, title = GDClassifier(l2=1 / rows), f"Softmax on independent columns, {classes} classes"
        compare(title, ours, X, y, log_loss(X, y, 1.0), {"`LogisticRegression`": by_lbfgs(X, y)})


def by_lbfgs(X: Array, y: Array) -> Callable[[float], Solution]:
    return lambda tol: solution(LogisticRegression(tol=tol, max_iter=10_000).fit(X, y))


def sparse_logistic() -> None:
    X, signal = zipf(400_000, 100_000)
    y = (2 * signal + np.random.default_rng(0).logistic(size=len(signal)) > 0).astype(int)

    # With no intercept, because liblinear penalises it and would solve another problem.
    def solver(name: str) -> Callable[[float], Solution]:
        return lambda tol: solution(LogisticRegression(solver=name, tol=tol, fit_intercept=False).fit(X, y))

    solvers = {f"`{name}`": solver(name) for name in ["newton-cg", "liblinear"]}
    compare("Sparse logistic", GDClassifier(l2=1 / len(y), fit_intercept=False), X, y, log_loss(X, y, 1.0), solvers)


def lasso() -> None:
    (X, y), l1 = raw(1_000_000, 100), 0.01

    def objective(found: Solution) -> float:
        return float(np.mean((X @ found[0] + found[1] - y) ** 2) / 2 + l1 * np.abs(found[0]).sum())

    solvers: dict[str, Callable[[float], Solution]] = {
        "`Lasso(precompute=True)`": lambda tol: solution(Lasso(l1, precompute=True, tol=tol, max_iter=10**6).fit(X, y)),
        "glum": lambda tol: solution(GeneralizedLinearRegressor(alpha=l1, l1_ratio=1, gradient_tol=tol).fit(X, y)),
    }
    compare("Lasso", GDRegressor(l1=l1), X, y, objective, solvers)


def robust() -> None:
    X, y = raw(200_000, 50)
    y[::20] += 30 * np.random.default_rng(1).standard_normal(len(y[::20]))

    def rlm(tol: float) -> Solution:
        params = sm.RLM(y, sm.add_constant(X)).fit(tol=tol, conv="coefs").params
        return params[1:], params[0]

    reference = rlm(1e-10)
    delta = 1.345 * sm.robust.mad(X @ reference[0] + reference[1] - y, center=0)

    def objective(found: Solution) -> float:
        return float(np.mean(huber(delta, X @ found[0] + found[1] - y)))

    def gap(found: Solution) -> float:
        return max(0.0, objective(found) / objective(reference) - 1)

    # HuberRegressor estimates its scale in another way, so it races whatever its gap.
    for name, peer in {
        "`RLM`": loosest(rlm, gap, 1.0),
        "`HuberRegressor`": lambda: solution(HuberRegressor().fit(X, y)),
    }.items():
        race(f"Huber, {shape(*X.shape)}", lambda: solution(GDRegressor(loss="huber").fit(X, y)), {name: peer}, gap)


def run() -> None:
    for work in [logistic, softmax, white_softmax, sparse_logistic, lasso, robust]:
        work()
