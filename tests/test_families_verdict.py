"""Under a log link too, converged_ is never wrong: seeded fuzzing against Newton's method in NumPy.

`FUZZ=5000 pytest tests/test_families_verdict.py` tries that many problems.
"""

import os

import numpy as np
import pytest
from problems import METHODS, POWERS, amounts, loss_of, parameters
from test_verdict import assert_verdict_holds

from gdrs import GDRegressor


def hard_problem(rng):
    """Some of: steep means, wild cells and targets, a rare level of zeros, a repeated column and an offset."""
    loss, kind = rng.choice(list(POWERS)), rng.choice([None, None, "diagonal", "exact", "by entry", "single", "sketch"])
    rows, columns = 4200 if kind == "sketch" else rng.choice([12, 60, 400]), rng.integers(2, 6)
    X = rng.normal(size=(rows, columns)) + rng.choice([0, 1]) * rng.normal(size=(rows, 1))
    signal = X @ rng.normal(size=columns)
    y = amounts(loss, rng.choice([-1, 1, 8]) + rng.choice([0.3, 1, 3]) * signal / signal.std(), rng.integers(99))
    y[-1] += 1
    if rng.random() < 0.3:
        X[:, -1] = np.arange(rows) < rng.integers(1, 4)
        y[X[:, -1] == 1] *= rng.choice([1e-9 if loss == "gamma" else 0, 1, 1e4])
    elif rng.random() < 0.2:
        X[:, -1] = X[:, 0]
    is_tame = np.ones(rows, bool)
    for row in rng.choice(rows - 1, rng.choice([0, 1, 1, 3]), replace=False):
        X[row, rng.integers(1, columns)] = rng.choice([-1, 1]) * 10 ** rng.choice([2.0, 3, 4, 6, 9, 15, 30])
        y[row], is_tame[row] = y[row] * rng.choice([1e-9 if loss == "gamma" else 0, 1, 1e3]), False
    params = rng.choice([{}, {}, {"l2": 1e-3}, {"l2": 1e-9}, {"l2": "auto"}, {"offset": 0}])
    method, fit_intercept = str(rng.choice([*METHODS, "batch"])), rng.random() < 0.8
    model = GDRegressor(method, loss=str(loss), fit_intercept=fit_intercept, max_iter=300, **params)
    return model, kind and str(kind), X, y, is_tame


def excess(model, X, y, is_tame):
    """How far the objective lies above the lowest that Newton finds, from the model and from the tame rows' optimum."""
    A, l2, loss = (
        np.column_stack([X, np.full(len(y), float(model.fit_intercept))]),
        np.append(model.l2_, 0),
        loss_of(model),
    )
    is_free = np.arange(A.shape[1]) != model.offset

    def value(theta, rows=slice(None)):
        found = loss(y[rows], A[rows] @ theta[:, None])[0].sum() / len(y) + l2 @ theta**2 / 2
        return found if np.isfinite(found) else np.inf

    def descend(theta, rows=slice(None)):
        for _ in range(40):
            mean, power = np.exp(A[rows] @ theta).clip(1e-300, 1e300), POWERS[model.loss]
            rising, falling = mean ** (2 - power), y[rows] * mean ** (1 - power)
            gradient = ((rising - falling) @ A[rows] / len(y) + l2 * theta) * is_free
            hessian = A[rows].T * ((2 - power) * rising + (power - 1) * falling) @ A[rows] / len(y) + np.diag(l2)
            scale = is_free / np.sqrt(hessian.diagonal() + 1e-300)
            if not np.isfinite(hessian).all():
                break
            step = scale * np.linalg.lstsq(hessian * scale * scale[:, None], gradient * scale, rcond=1e-12)[0]
            trials = (theta - length * step for length in 0.25 ** np.arange(12))
            before = value(theta, rows)
            if (lower := next((trial for trial in trials if value(trial, rows) < before), None)) is None:
                break
            theta = lower
        return theta

    own = parameters(model)
    with np.errstate(all="ignore"):
        lowest = min(value(descend(start)) for start in (own, descend(own, is_tame)))
        return (value(own) - lowest) / max(lowest, 1e-12)


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ", 100))))
def test_a_fit_that_says_it_has_converged_has(seed, force):
    assert_verdict_holds(seed, force, hard_problem, excess)
