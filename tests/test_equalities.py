"""The ways to give one table agree, under any combination of a loss, a penalty and limits."""

import os
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import labels, raw, uneven_weights
from tables import houses, one_hot, records

import gdrs
from gdrs import _params

PENALTIES = [{}, {"l2": "auto"}, {"l1": 1e-3, "l2": 1e-3}, {"l1": {"size": 0.1}, "l2": {"lift": 0.5}}]
CHOSEN = [{"l1": "cv"}, {"l2": "cv"}]
LIMITS = [{}, {"bounds": {"size": (None, 1e-3), "lift": (0, None)}}, {"offset": "lift"}]


class Case:
    def __init__(self, loss, params, seed):
        self.X, y = houses(240, seed)
        self.loss, self.params = loss, params
        self.y = labels(y, loss) if loss in (2, 3) else np.exp((y - y.mean()) / y.std() / 2)

    def __repr__(self):
        return f"Case({self.loss!r}, {self.params})"

    def model(self, **more):
        if self.loss in (2, 3):
            return gdrs.GDClassifier(missing="learn", tol=1e-11, **{"l2": 1e-3, **self.params}, **more)
        # The gap of a linear program falls with the error, and that of the others with its square.
        tol = 1e-8 if self.loss == "quantile" else 1e-11
        return gdrs.GDRegressor(loss=self.loss, huber_delta=0.6, missing="learn", tol=tol, **self.params, **more)

    def assert_same(self, first, second, second_rows=None):
        ours, theirs = said(first, self.X), said(second, self.X if second_rows is None else second_rows)
        if self.loss == "quantile":
            # Its optimum need not be unique.
            assert abs(ours - self.y).mean() == pytest.approx(abs(theirs - self.y).mean(), rel=2e-2)
        else:
            assert_allclose(ours, theirs, atol=1e-3)


def said(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@st.composite
def cases(draw, penalties=PENALTIES + CHOSEN):
    loss = draw(st.sampled_from([*_params.LOSSES, 2, 3]))
    params = draw(st.sampled_from(penalties)) | draw(st.sampled_from(LIMITS))
    return Case(loss, params, draw(st.integers(0, 100)))


def some(*strategies):
    """EXAMPLES in the environment asks for a longer search."""
    return lambda test: settings(max_examples=int(os.environ.get("EXAMPLES", 25)))(given(*strategies)(test))


@some(cases())
def test_a_table_equals_its_one_hot_columns(case):
    encoded = one_hot(case.X)
    case.assert_same(case.model().fit(case.X, case.y), case.model().fit(encoded, case.y), encoded)


@some(cases())
def test_records_equal_the_frame(case):
    case.assert_same(case.model().fit(case.X, case.y), case.model().fit(records(case.X), case.y))


@some(cases(PENALTIES))
def test_weights_equal_repeats(case):
    weights = uneven_weights(len(case.y))
    rows = np.repeat(np.arange(len(case.y)), weights.astype(int))
    weighted, repeated = case.model().fit(case.X, case.y, weights), case.model().fit(case.X.iloc[rows], case.y[rows])
    case.assert_same(weighted, repeated)


@some(cases(), st.integers(1, 239))
def test_blocks_equal_memory(case, cut):
    blocks = [(case.X[:cut], case.y[:cut]), (case.X[cut:], case.y[cut:])]
    case.assert_same(case.model().fit(case.X, case.y), case.model().fit_blocks(lambda: blocks))


@some(cases())
def test_a_resumed_stream_equals_an_unbroken_one(case):
    later = case.X[150:].assign(agent="a new " + case.X.agent[150:])
    unbroken = case.model().fit(case.X[:150], case.y[:150])
    with tempfile.TemporaryDirectory() as folder:
        resumed = unbroken
        for rows in slice(0, 40), slice(40, 41), slice(41, None):
            resumed.save(path := os.path.join(folder, "model.gdrs"))
            resumed = gdrs.load(path).partial_fit(later[rows], case.y[150:][rows])
            unbroken.partial_fit(later[rows], case.y[150:][rows])
    assert_array_equal(resumed.coef_, unbroken.coef_)


@pytest.mark.parametrize("params", [{}, {"l1": "cv"}, {"l2": "cv"}, {"bounds": (0, None)}], ids=str)
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "quantile"])
def test_any_number_of_threads_gives_the_same_bits(loss, params):
    X, y = raw(40_000 if loss == "squared_error" or "cv" not in params.values() else 6_000, 12)
    Y = np.exp(np.c_[y, y[::-1]] / y.std() / 2)
    Y = Y if loss == "squared_error" else Y[:, 0]
    one, three = (gdrs.GDRegressor(loss=loss, n_jobs=threads, **params).fit(X, Y) for threads in (1, 3))
    assert_array_equal(one.coef_, three.coef_)
