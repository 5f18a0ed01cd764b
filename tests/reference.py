"""The three textbook update loops in plain NumPy. With a numeric `learning_rate`, gdrs must give the same numbers.

A loss takes the targets, and the margins h(x) with one column for each output. It returns each row's value, and the
slope of that value with respect to each margin.
"""

import numpy as np
from scipy.special import xlogy


def squared_error(y, h):
    error = h - y[:, None]
    return error[:, 0] ** 2 / 2, error


def huber(y, h, delta):
    error = h - y[:, None]
    size = np.abs(error[:, 0])
    return np.where(size <= delta, size**2 / 2, delta * (size - delta / 2)), np.clip(error, -delta, delta)


def tweedie(y, h, power):
    """Half the deviance of the mean e^h. A power of 1 is Poisson's, and 2 is Gamma's."""
    mean = np.exp(h[:, 0])
    if power == 1:
        value = xlogy(y, y) - y * h[:, 0] - y + mean
    elif power == 2:
        value = y / mean - np.log(y) + h[:, 0] - 1
    else:
        rise, fall = 2 - power, 1 - power
        value = y**rise / (rise * fall) - y * mean**fall / fall + mean**rise / rise
    return value, (mean ** (1 - power) * (mean - y))[:, None]


def logistic(y, h):
    probability = np.exp(-np.logaddexp(0, -h))
    return np.logaddexp(0, (1 - 2 * y) * h[:, 0]), probability - y[:, None]


def softmax(y, h):
    h = h - h.max(axis=1, keepdims=True)
    log_probability = h - np.logaddexp.reduce(h, axis=1, keepdims=True)
    is_target = y[:, None] == np.arange(h.shape[1])
    return -log_probability[is_target], np.exp(log_probability) - is_target


def penalty(coef, l1, l2):
    return l1 * np.abs(coef).sum() + (l2 * coef**2).sum() / 2


def batches(method, rows, batch_size):
    """The rows of each step in one epoch. This is all that tells the three methods apart."""
    size = {"batch": rows, "sgd": 1, "minibatch": batch_size}[method]
    return [slice(first, first + size) for first in range(0, rows, size)]


def descend(
    X,
    y,
    method,
    *,
    learning_rate,
    max_iter,
    loss=squared_error,
    outputs=1,
    batch_size=128,
    reduction="mean",
    learning_rate_decay=0.0,
    l1=0.0,
    l2=0.0,
    fit_intercept=True,
    sample_weight=None,
    coef_init=0.0,
    intercept_init=0.0,
):
    """Visits the rows in order. Returns the coefficients and intercept of each output, and the loss curve."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    counts = weights / weights.mean()
    coef, intercept = np.zeros((outputs, X.shape[1])) + coef_init, np.zeros(outputs) + intercept_init
    updates, loss_curve = 0, []

    for _ in range(max_iter):
        seen = penalty(coef, l1, l2)
        for batch in batches(method, len(y), batch_size):
            values, slopes = loss(y[batch], X[batch] @ coef.T + intercept)
            seen += counts[batch] @ values / len(y)
            slopes = slopes * counts[batch, None] / len(values)

            rate = learning_rate / (1 + learning_rate_decay * updates)
            if reduction == "sum":
                rate *= len(values)
            coef = coef - rate * (slopes.T @ X[batch] + l2 * coef)
            coef = np.sign(coef) * np.maximum(np.abs(coef) - rate * l1, 0)
            if fit_intercept:
                intercept = intercept - rate * slopes.sum(axis=0)
            updates += 1
        loss_curve.append(seen)

    return coef, intercept, loss_curve
