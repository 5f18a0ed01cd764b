"""What the tests of streams share: every kind of stream with every loss, and ways to feed and compare models."""

import itertools
import pickle
from typing import NamedTuple

import numpy as np
import problems
import pytest
from scipy import special

import gdrs

# The most columns in use that a stream's matrix holds all of.
WIDEST_MATRIX = 512
CLASS_COUNTS = {"squared_error": 0, "huber": 0, "logistic": 2, "softmax": 3}
HUBER_DELTA = 0.8


class Case(NamedTuple):
    learner: str
    loss: str

    def __str__(self):
        return f"{self.learner}-{self.loss}"

    def model(self, **params):
        if self.learner == "textbook":
            params = {"method": "sgd", "learning_rate": 0.05, "learning_rate_decay": 0.01, **params}
        if CLASS_COUNTS[self.loss]:
            return gdrs.GDClassifier(**params)
        return gdrs.GDRegressor(loss=self.loss, huber_delta=HUBER_DELTA if self.loss == "huber" else None, **params)

    def rows(self, count, seed=0):
        if self.learner == "wide":
            X, y = problems.scattered(count, WIDEST_MATRIX + 1, seed=seed)
            X = problems.dense(X)
            X[0] += 0.25  # Every column is in use from the start.
        else:
            X, y = problems.tame(count, 5, seed)
        return X, self.targets(y)

    def targets(self, y):
        return problems.labels(y, CLASS_COUNTS[self.loss]) if CLASS_COUNTS[self.loss] else y

    def learn(self, model, X, y, weights=None, cuts=()):
        """One call for each piece between the `cuts`."""
        classes = {"classes": range(CLASS_COUNTS[self.loss])} if CLASS_COUNTS[self.loss] else {}
        for X_piece, y_piece, weights_piece in pieces(X, y, weights, cuts):
            model.partial_fit(X_piece, y_piece, sample_weight=weights_piece, **classes)
        return model

    def streamed(self, X, y, weights=None, cuts=(), **params):
        return self.learn(self.model(**params), X, y, weights, cuts)


ALL_CASES = [Case(learner, loss) for learner in ("narrow", "wide", "textbook") for loss in CLASS_COUNTS]


def cases(*learners, losses=tuple(CLASS_COUNTS)):
    """Runs a test for each of these kinds of stream, or all three, with each loss."""
    chosen = [case for case in ALL_CASES if case.loss in losses and (not learners or case.learner in learners)]
    return pytest.mark.parametrize("case", chosen, ids=str)


def pieces(X, y, weights=None, cuts=()):
    for start, stop in itertools.pairwise([0, *sorted(cuts), len(y)]):
        yield X[start:stop], y[start:stop], None if weights is None else weights[start:stop]


def theta(model):
    """One row for each output: its coefficients, then its intercept."""
    return np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)])


def margins(model, X):
    return model.decision_function(X) if hasattr(model, "classes_") else model.predict(X)


def state(model):
    """All that a model has learned, in a form that compares bit for bit."""
    values, arrays = model._fitted.export()
    return repr(values), {name: array.tobytes() for name, array in arrays.items()}


def pickled(model):
    return pickle.loads(pickle.dumps(model))


def predict_then_learn(model, X, y):
    """Each row's error just before it is learned."""
    errors = np.empty(len(y))
    for i in range(len(y)):
        errors[i] = model.predict(X[i : i + 1])[0] - y[i]
        model.partial_fit(X[i : i + 1], y[i : i + 1])
    return errors


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def exact_predictions(X, y, weights=None, at=None, **options):
    """What the exact least-squares fit predicts for the rows `at`, or else for X."""
    coef, intercept = problems.least_squares(X, y, weights, **options)
    return (X if at is None else at) @ coef + intercept


def aged(weights, half_life):
    """The weights after forgetting. A weightless row does not age the others."""
    later_rows = np.count_nonzero(weights) - np.cumsum(weights > 0)
    return weights * 0.5 ** (later_rows / half_life)


def slopes(loss, margins, y):
    """The derivative of each row's loss by each of its margins."""
    if loss == "softmax":
        return special.softmax(margins, axis=1) - np.eye(margins.shape[1])[y]
    residuals = (special.expit(margins) if loss == "logistic" else margins) - y[:, None]
    return residuals.clip(-HUBER_DELTA, HUBER_DELTA) if loss == "huber" else residuals


class Textbook:
    """The fixed-rate rule across calls, in plain NumPy, for the parameters of `model`."""

    def __init__(self, model, loss, start, updates=0, rows=0, weight=0.0):
        self.model, self.loss, self.theta = model, loss, start.copy()
        self.updates, self.rows, self.weight = updates, rows, weight

    def learn(self, X, y, weights=None):
        model, weights = self.model, np.ones(len(y)) if weights is None else weights
        A, y, weights = (values[weights > 0] for values in (np.column_stack([X, np.ones(len(y))]), y, weights))
        if not len(y):
            return
        self.rows, self.weight = self.rows + len(y), self.weight + weights.sum()
        size = {"batch": len(y), "sgd": 1, "minibatch": model.batch_size}[model.method]
        for a, targets, counts in pieces(A, y, weights * self.rows / self.weight, range(size, len(y), size)):
            gradient = (slopes(self.loss, a @ self.theta.T, targets).T * counts) @ a / len(a)
            gradient[:, :-1] += model.l2 * self.theta[:, :-1]
            rate = model.learning_rate / (1 + model.learning_rate_decay * self.updates)
            rate *= len(a) if model.reduction == "sum" else 1
            self.theta -= rate * gradient
            self.theta[:, :-1] -= self.theta[:, :-1].clip(-rate * model.l1, rate * model.l1)
            self.updates += 1
