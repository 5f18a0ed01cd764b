"""Data makers, an estimator for each loss, and exact optima that are computed without gdrs."""

from fractions import Fraction
from functools import partial

import numpy as np
import reference
from scipy import optimize, sparse

import gdrs

METHODS = ["batch", "sgd", "minibatch"]
LOSSES = ["squared_error", "huber", "logistic", "softmax"]
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
CLASSES = {"logistic": 2, "softmax": 3}


def estimator(loss, method="batch", **params):
    """An estimator with this loss, and with no penalty or scale that it has to choose for itself."""
    if loss in CLASSES:
        return gdrs.GDClassifier(method, **{"l2": 0.0, **params})
    return gdrs.GDRegressor(method, loss=loss, **{"huber_delta": 0.8, **params})


def targets(loss, y):
    return labels(y, CLASSES[loss]) if loss in CLASSES else y


def parameters(model):
    return np.append(model.coef_, model.intercept_)


def margins(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def raw(rows, columns, seed=0):
    """Correlated, off-centre columns in mixed units, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    standard = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = standard @ rng.normal(size=columns) + rng.normal(size=rows) + 5
    return (standard + rng.uniform(-20, 20, columns)) * 10 ** rng.uniform(-3, 3, columns), y


def tame(rows, columns, seed=0):
    """Columns of unit scale, a third of their cells zero, on which a fixed rate is stable."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, columns)) * (rng.random((rows, columns)) < 2 / 3)
    return X, X @ rng.normal(size=columns) + 0.3 * rng.normal(size=rows) + 1


def scattered(rows, columns, per_row=8, seed=0):
    """CSR rows whose columns range from common to rare, and a noisy linear target."""
    rng = np.random.default_rng(seed)
    cells = rows * per_row
    places = np.repeat(np.arange(rows), per_row), (columns * rng.random(cells) ** 2).astype(int)
    X = sparse.csr_array((rng.uniform(0.5, 2, cells), places), shape=(rows, columns))
    return X, X @ rng.normal(size=columns) + rng.normal(size=rows) + 3


def labels(y, classes, seed=0):
    """Classes 0, 1, ... of equal size that follow y and overlap."""
    noisy = y + np.std(y) * np.random.default_rng(seed).normal(size=len(y))
    return np.argsort(np.argsort(noisy)) * classes // len(y)


def amounts(loss, margins, seed=0):
    """Targets in the domain of a loss with a log link, whose means are e^margins."""
    rng, mean = np.random.default_rng(seed), np.exp(margins)
    if loss == "gamma":
        return rng.gamma(2, mean / 2)
    return (
        rng.poisson(mean).astype(float) if loss == "poisson" else rng.gamma(2 * rng.poisson(mean**0.5), mean**0.5 / 2)
    )


def uneven_weights(rows, seed=0):
    """Weights of 0, 1, 2 and 3, the first of them positive."""
    weights = np.random.default_rng(seed).integers(0, 4, rows).astype(float)
    weights[0] = 2
    return weights


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=float)


def shares(rows, weights=None):
    """Each row's share of the total weight."""
    weights = np.ones(rows) if weights is None else np.asarray(weights, dtype=float)
    return weights / weights.sum()


def standardise(X, share, centre=True):
    """The standardised columns, their means and their spreads. A constant column becomes zero."""
    X = dense(X)
    origin = X[share.argmax()] if centre else np.zeros(X.shape[1])
    offset = share @ (X - origin) if centre else 0.0
    centred = X - origin - offset
    spread = np.sqrt(share @ centred**2)
    spread[spread == 0] = 1
    return centred / spread, origin + offset, spread


def least_squares(X, y, weights=None, l2=0.0, fit_intercept=True):
    """The coefficients and intercept at the optimum; of least norm on standardised columns if there are many."""
    share = shares(len(y), weights)
    Z, mean, spread = standardise(X, share, fit_intercept)
    level = share @ y if fit_intercept else 0.0
    A, b = Z * np.sqrt(share)[:, None], (y - level) * np.sqrt(share)
    if l2:
        A, b = np.vstack([A, np.diag(np.sqrt(l2) / spread)]), np.append(b, np.zeros(len(spread)))
    coef = np.linalg.lstsq(A, b, rcond=1e-12)[0] / spread
    return coef, level - mean @ coef


def squared_objective(coef, intercept, X, y, weights=None, l2=0.0):
    residual = y - (dense(X) @ coef + intercept)
    return shares(len(y), weights) @ residual**2 / 2 + l2 / 2 * coef @ coef


def gap(model, X, y, weights=None, l2=0.0):
    """The true (f - f*) / f* of a least-squares model."""
    best = squared_objective(*least_squares(X, y, weights, l2, model.fit_intercept), X, y, weights, l2)
    return squared_objective(model.coef_, model.intercept_, X, y, weights, l2) / best - 1


def rational_least_squares(X, y):
    """The coefficients and intercept from the normal equations, solved without rounding. X has full rank."""
    table = np.vectorize(Fraction, otypes=[object])(np.column_stack([np.ones(len(y)), X, y]))
    system = table[:, :-1].T @ table
    for i in range(len(system)):
        system[i] /= system[i, i]
        for other in range(len(system)):
            if other != i:
                system[other] -= system[other, i] * system[i]
    solution = system[:, -1].astype(float)
    return solution[1:], solution[0]


def loss_of(model):
    """The reference's version of a fitted model's loss."""
    if isinstance(model, gdrs.GDClassifier):
        return reference.logistic if len(model.classes_) == 2 else reference.softmax
    if model.loss in POWERS:
        return partial(reference.tweedie, power=model.tweedie_power if model.loss == "tweedie" else POWERS[model.loss])
    return partial(reference.huber, delta=model.huber_delta_) if model.loss == "huber" else reference.squared_error


def automatic_l2(X, share):
    """The penalty on each column under l2="auto" if it has no wild cells, times the number of rows."""
    Z, _, spread = standardise(X, share)
    return share @ (Z * spread) ** 2 / np.maximum(share @ (dense(X) != 0), 1e-300)


def true_gap(model, X, y, weights=None):
    """The true (f - f*) / f* for any loss and penalty, with f* from SciPy's L-BFGS-B on standardised columns."""
    share, loss, coef = shares(len(y), weights), loss_of(model), np.atleast_2d(model.coef_)
    Z, mean, spread = standardise(X, share, model.fit_intercept)
    l2 = model.l2_ if isinstance(model.l2, str) else model.l2
    unit = np.sqrt(spread**2 + l2)
    Z = np.column_stack([Z * spread / unit, np.full(len(y), float(model.fit_intercept))])
    l1, l2 = np.append(model.l1 / unit, 0), np.append(l2 / unit**2, 0)

    def objective(parts):
        """Of the positive and the negative parts of the coefficients, in which the L1 penalty is smooth."""
        positive, negative = parts.reshape(2, len(coef), -1)
        theta = positive - negative
        values, slopes = loss(y, Z @ theta.T)
        gradient = (slopes.T * share) @ Z + l2 * theta
        value = share @ values + (l1 * (positive + negative)).sum() + (l2 * theta**2).sum() / 2
        return value, np.ravel([l1 + gradient, l1 - gradient])

    theta = np.column_stack([coef * unit, model.intercept_ + coef @ mean])
    start = np.maximum(np.ravel([theta, -theta]), 0)
    ends = zip(model.bounds or (None, None), (-np.inf, np.inf), strict=True)
    lower, upper = (np.tile(np.append(unit * (far if end is None else end), far), len(coef)) for end, far in ends)
    limits = optimize.Bounds(np.maximum(np.r_[lower, -upper], 0), np.maximum(np.r_[upper, -lower], 0))
    options = {"ftol": 1e-15, "gtol": 1e-12, "maxiter": 5000}
    best = 0.9 * start
    for _ in range(4):  # L-BFGS-B can stall on correlated columns, until it starts again with an empty memory
        best = optimize.minimize(objective, best, jac=True, bounds=limits, options=options).x
    return objective(start)[0] / objective(best)[0] - 1


def assert_optimal(model, X, y, weights=None):
    """The model says that it has converged, and it has."""
    is_smooth = not np.any(model.l1) and model.bounds is None
    is_least_squares = loss_of(model) is reference.squared_error and is_smooth and isinstance(model.l2, int | float)
    measured = gap(model, X, y, weights, model.l2) if is_least_squares else true_gap(model, X, y, weights)
    assert model.converged_
    assert model.gap_ <= model.tol
    # gap_ is an estimate, so the truth may be a few times tol.
    assert abs(measured) <= 10 * model.tol, f"the true gap is {measured:.2g}, and gap_ is {model.gap_:.2g}"


def assert_honest(model, measured):
    assert np.isfinite(parameters(model)).all()
    assert not model.converged_ or measured <= 10 * model.tol, f"converged_ at a true gap of {measured:.2g}"
