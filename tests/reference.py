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
    mean = np.exp(h[:, 0]).clip(1e-300)
    if power == 1:
        value = xlogy(y, y) - y * h[:, 0] - y + mean
    elif power == 2:
        value = y / mean - np.log(y) + h[:, 0] - 1
    else:
        rise, fall = 2 - power, 1 - power
        value = y**rise / (rise * fall) - y * mean**fall / fall + mean**rise / rise
    return value, (mean ** (1 - power) * (mean - y))[:, None]


def pinball(y, h, quantile):
    slope = np.select([h > y[:, None], h < y[:, None]], [1 - quantile, -quantile])
    return slope[:, 0] * (h[:, 0] - y), slope


def logistic(y, h):
    probability = np.exp(-np.logaddexp(0, -h))
    return np.logaddexp(0, (1 - 2 * y) * h[:, 0]), probability - y[:, None]


def softmax(y, h):
    h = h - h.max(axis=1, keepdims=True)
    log_probability = h - np.logaddexp.reduce(h, axis=1, keepdims=True)
    is_target = y[:, None] == np.arange(h.shape[1])
    return -log_probability[is_target], np.exp(log_probability) - is_target


def penalty(coef, l1, l2):
    return (l1 * np.abs(coef)).sum() + (l2 * coef**2).sum() / 2


class Optimizer:
    """PyTorch's formulas, for one array of parameters."""

    def __init__(self, name, momentum):
        self.name, self.momentum, self.steps, self.first, self.second = name, momentum, 0, 0.0, 0.0

    def direction(self, g):
        """What takes the gradient's place, and the factor that a steady gradient has in it."""
        self.steps += 1
        match self.name:
            case "plain":
                return g, 1.0
            case "momentum" | "nesterov":
                self.first = self.momentum * self.first + g
                return self.first if self.name == "momentum" else g + self.momentum * self.first, 1 / (
                    1 - self.momentum
                )
            case "adagrad":
                self.second = self.second + g**2
                gain = 1 / (np.sqrt(self.second) + 1e-10)
            case "rmsprop":
                self.second = 0.99 * self.second + 0.01 * g**2
                gain = 1 / (np.sqrt(self.second) + 1e-8)
            case "adam":
                self.first, self.second = 0.9 * self.first + 0.1 * g, 0.999 * self.second + 0.001 * g**2
                g, gain = (
                    self.first / (1 - 0.9**self.steps),
                    1 / (np.sqrt(self.second / (1 - 0.999**self.steps)) + 1e-8),
                )
        return gain * g, gain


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
    optimizer="plain",
    momentum=0.9,
    l1=0.0,
    l2=0.0,
    bounds=(-np.inf, np.inf),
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
    coef, updates, loss_curve = np.clip(coef, *bounds), 0, []
    of_coef, of_intercept = Optimizer(optimizer, momentum), Optimizer(optimizer, momentum)

    for _ in range(max_iter):
        seen = penalty(coef, l1, l2)
        for batch in batches(method, len(y), batch_size):
            values, slopes = loss(y[batch], X[batch] @ coef.T + intercept)
            seen += counts[batch] @ values / len(y)
            slopes = slopes * counts[batch, None] / len(values)

            rate = learning_rate / (1 + learning_rate_decay * updates)
            count = len(values) if reduction == "sum" else 1
            direction, gain = of_coef.direction(count * (slopes.T @ X[batch] + l2 * coef))
            coef = coef - rate * direction
            coef = np.clip(np.sign(coef) * np.maximum(np.abs(coef) - rate * gain * count * l1, 0), *bounds)
            if fit_intercept:
                intercept = intercept - rate * of_intercept.direction(count * slopes.sum(axis=0))[0]
            updates += 1
        loss_curve.append(seen)

    return coef, intercept, loss_curve
