"""The optimum of the pinball loss by scipy's linear programming, and awkward problems to try it on."""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog


def objective(X, y, coef, intercept, quantile, weights=None, l1=0.0, l2=0.0):
    errors = y - X @ coef - intercept
    loss = np.average(np.maximum(quantile * errors, (quantile - 1) * errors), weights=weights)
    return loss + np.sum(l1 * np.abs(coef) + l2 * coef**2 / 2)


def optimum(X, y, quantile, weights=None, l1=0.0, l2=0.0, bounds=(-np.inf, np.inf), fit_intercept=True, near=None):
    """The coefficients and the intercept. A ridge is replaced by its tangents, which are dense about `near`."""
    (n, d), weights = X.shape, np.ones(len(y)) if weights is None else weights
    X = X.toarray() if sp.issparse(X) else X
    centre, level = (np.median(X, axis=0), np.median(y)) if fit_intercept else (np.zeros(d), 0.0)
    spread, unit = np.array([typical(column) for column in (X - centre).T]), typical(y - level)
    l1, l2, lower, upper = (np.broadcast_to(value, d) for value in (l1, l2, *bounds))
    to_coef, weights, eye = unit / spread, weights / weights.mean(), sp.eye(d)

    # The variables: coefficients, each one's penalty, the intercept, and the errors above and below.
    rows = sp.hstack([(X - centre) / spread, sp.csr_array((n, d)), np.ones((n, 1)), sp.eye(n), -sp.eye(n)])
    offsets = np.r_[0, np.outer([-1, 1], np.logspace(-6, 1, 22)).ravel()] if l2.any() else [0]
    points = [(0 if near is None else near) + offset * to_coef for offset in offsets]
    lines = [(sign * l1 + l2 * w, l2 * w * w / 2) for w in points for sign in (-1, 1)]
    below = [sp.hstack([sp.diags(n * slope / spread), -eye, sp.csr_array((d, 2 * n + 1))]) for slope, _ in lines]
    below, drops = sp.vstack(below).tocsr(), np.concatenate([n * drop / unit for _, drop in lines])
    sizes = np.maximum(abs(below).max(axis=1).toarray().ravel(), 1e-9 * drops)
    found = linprog(
        np.r_[np.zeros(d), np.ones(d), 0, quantile * weights, (1 - quantile) * weights],
        A_ub=sp.diags(1 / sizes) @ below,
        b_ub=drops / sizes,
        A_eq=rows,
        b_eq=(y - level) / unit,
        bounds=[
            *zip(lower / to_coef, upper / to_coef, strict=True),
            *[(0, None)] * d,
            (None, None) if fit_intercept else (0, 0),
        ]
        + [(0, None)] * (2 * n),
        options={"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9},
    )
    assert found.success, found.message
    coef = np.clip(found.x[:d] * to_coef, lower, upper)
    return coef, level + unit * found.x[2 * d] - centre @ coef


def typical(values):
    return np.median(np.abs(values[values != 0])) if values.any() else 1.0


def awkward(seed):
    """Rows, weights and parameters, with a few of the things that trouble a linear program. Last come their names."""
    rng, traits = np.random.default_rng(seed), []

    def has(trait, chance=0.15):
        traits.extend([trait] * (rng.random() < chance))
        return trait in traits

    n, d = int(rng.choice([1, 2, 3, 7, 30, 100, 300])), int(rng.choice([1, 2, 5, 12, 40]))
    X = rng.normal(size=(n, d)) + rng.normal(size=(n, 1))
    if has("whole numbers"):
        X = X.round()
    if has("levels"):
        X = np.c_[X, np.eye(8)[np.minimum(rng.geometric(0.5, n) - 1, 7)]]
    if has("collinear"):
        X = np.c_[X, X[:, 0], X[:, 0] - 2 * X[:, -1], np.ones(n)]
    d = X.shape[1]
    noise = rng.standard_cauchy(n) if has("heavy tails") else rng.normal(size=n)
    noise *= 0 if has("exact", 0.1) else rng.random(n) < 0.2 if has("mostly exact", 0.1) else 10 ** rng.uniform(-4, 1)
    y = X @ (rng.normal(size=d) * (rng.random(d) < 0.6)) + noise
    if has("ties"):
        y = np.maximum(y.round(), 0)
    if has("wild y"):
        y[rng.integers(n, size=2)] = rng.choice([-1, 1]) * 10 ** rng.uniform(4, 9)
    if has("wild x"):
        X[rng.integers(n, size=2), rng.integers(d, size=2)] = 10 ** rng.uniform(3, 6)
    units, unit = np.ones(d), 1.0
    if has("raw", 0.5):
        units, unit = 10 ** rng.uniform(-4, 6, d), 10 ** rng.uniform(-6, 6)
        X, y = (X + rng.integers(0, 2, d) * 100) * units, (y + 100) * unit
    params = {"quantile": float(rng.choice([0.5, 0.5, 0.25, 0.9, 0.01, 0.999])), "fit_intercept": not has("origin")}
    if has("l1", 0.3):
        params["l1"] = 10 ** rng.uniform(-5, 0) * units * (rng.random(d) < 0.9)
    if has("l2", 0.2):
        params["l2"] = 10 ** rng.uniform(-5, 1) * units**2 / unit * (rng.random(d) < 0.9)
    if has("bounds", 0.25):
        lower = rng.choice([-np.inf, -0.3, 0, 0.2], d)
        params["bounds"] = (lower * unit / units, np.maximum(lower, rng.choice([np.inf, 0.5, 0.2], d)) * unit / units)
    weights = None
    if has("weights", 0.3):
        weights = np.r_[1, (rng.random(n - 1) < 0.8) * 10 ** rng.uniform(-3, 1, n - 1)]
    return X, y, weights, params, traits
