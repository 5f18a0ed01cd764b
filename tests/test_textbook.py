"""A numeric learning_rate gives the textbook rule and nothing else."""

import itertools

import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import LOSSES, METHODS, dense, estimator, loss_of, parameters, scattered, tame, targets, uneven_weights
from scipy import sparse

from gdrs import GDRegressor

LAYOUTS = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "CSR": sparse.csr_array,
}


def assert_follows_the_reference(loss, method, X, y, arguments=None, **params):
    params, arguments, y = {"learning_rate": 0.02, "max_iter": 3, **params}, arguments or {}, targets(loss, y)
    model = estimator(loss, method, shuffle=False, tol=None, **params).fit(X, y, **arguments)
    coef, intercept, curve = reference.descend(
        dense(X), y, method, loss=loss_of(model), outputs=np.size(model.intercept_), **params, **arguments
    )
    assert_allclose(parameters(model), np.append(coef, intercept), rtol=1e-10, atol=1e-12)
    assert_allclose(model.loss_curve_, curve, rtol=1e-10)


@pytest.mark.parametrize(
    ("method", "coef", "intercept"), [("batch", 2.8 / 3, 0.4), ("sgd", 1.726, 0.822), ("minibatch", 1.76, 0.72)]
)
def test_one_epoch_gives_the_numbers_of_a_worked_example(method, coef, intercept):
    model = GDRegressor(method, learning_rate=0.1, batch_size=2, max_iter=1, tol=None, shuffle=False)
    assert_allclose(parameters(model.fit([[1], [2], [3]], [2, 4, 6])), [coef, intercept], rtol=1e-12)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"reduction": "sum", "learning_rate": 0.002, "l1": 0.01, "l2": 0.1},
        {"learning_rate_decay": 0.1},
        {"fit_intercept": False},
        {"l2": 0.5},
        {"l1": 0.05},
        {"l1": 0.02, "l2": 0.3, "learning_rate_decay": 0.05},
    ],
    ids=str,
)
def test_each_option_follows_the_reference(loss, method, store, params):
    X, y = tame(45, 6)
    assert_follows_the_reference(loss, method, store(X), y, batch_size=8, **params)


@settings(max_examples=300)
@given(
    loss=st.sampled_from(LOSSES),
    method=st.sampled_from(METHODS),
    shape=st.tuples(st.integers(3, 70), st.integers(1, 70)),
    layout=st.sampled_from(list(LAYOUTS)),
    dtype=st.sampled_from([np.float64, np.float32, np.int16, bool]),
    weighted=st.booleans(),
    params=st.fixed_dictionaries(
        {
            "batch_size": st.integers(1, 80),
            "reduction": st.sampled_from(["mean", "sum"]),
            "learning_rate_decay": st.sampled_from([0, 0.2]),
            "l1": st.sampled_from([0, 0.05]),
            "l2": st.sampled_from([0, 0.7]),
            "fit_intercept": st.booleans(),
        }
    ),
)
def test_any_shape_layout_and_options_follow_the_reference(loss, method, shape, layout, dtype, weighted, params):
    X, y = tame(*shape)
    weights = uneven_weights(len(y))
    weights[np.unique(targets(loss, y), return_index=True)[1][:3]] = 0.5
    X = LAYOUTS[layout]((2 * X).astype(dtype))
    arguments = {"sample_weight": weights} if weighted else {}
    assert_follows_the_reference(loss, method, X, y, arguments, learning_rate=0.3 / np.prod(shape), **params)


@pytest.mark.parametrize("shape", [(9001, 9), (301, 700)])
def test_rows_that_span_many_chunks_follow_the_reference(method, store, shape):
    X, y = tame(*shape)
    assert_follows_the_reference("squared_error", method, store(X), y, learning_rate=0.002, max_iter=1, batch_size=77)


@pytest.mark.parametrize(("l1", "l2"), [(0, 0.3), (0.004, 0), (0.004, 0.3), (0, 9.9), (0, 10), (0.004, 15)])
def test_penalties_reach_the_columns_that_a_sparse_row_lacks(loss, method, l1, l2):
    X, y = scattered(200, 150, per_row=3)
    assert_follows_the_reference(loss, method, X / 2, y, learning_rate=0.1, batch_size=4, max_iter=2, l1=l1, l2=l2)


@pytest.mark.parametrize(
    "params",
    [
        {"bounds": (0, np.inf)},
        {"bounds": (0.01, 0.2), "l1": 0.004, "l2": 0.3, "learning_rate_decay": 0.01},
        {"bounds": (np.linspace(-0.3, 0.1, 40), 0.1), "l1": np.linspace(0, 0.01, 40), "l2": np.linspace(0.5, 0, 40)},
    ],
    ids=["not negative", "off zero", "by column"],
)
def test_bounds_and_penalties_by_column_follow_the_reference(loss, method, params):
    X, y = scattered(100, 40, per_row=3)
    for rows in (X / 2, dense(X / 2)):
        assert_follows_the_reference(loss, method, rows, y, learning_rate=0.1, batch_size=4, max_iter=2, **params)


def test_an_offset_is_held_at_one_from_the_first_step(method, store):
    (X, y), params = tame(40, 4), {"learning_rate": 0.05, "l1": 0.01, "l2": 0.2, "max_iter": 3, "tol": None}
    held = GDRegressor(method, offset=3, batch_size=7, **params).fit(store(X), y)
    shifted = GDRegressor(method, batch_size=7, **params).fit(X[:, :3], y - X[:, 3])
    assert_allclose(parameters(held), np.insert(parameters(shifted), 3, 1), rtol=1e-10)


def test_the_descent_starts_from_coef_init_and_leaves_it_unchanged(loss, method):
    outputs = 3 if loss == "softmax" else 1
    coef = np.linspace(-1, 1, 4 * outputs).reshape(outputs, 4)
    start = {"coef_init": coef.copy(), "intercept_init": np.arange(outputs) + 0.5}
    assert_follows_the_reference(loss, method, *tame(30, 4), start, batch_size=7)
    assert_array_equal(start["coef_init"], coef)


def test_the_test_for_convergence_does_not_change_the_steps(loss, method):
    X, y = tame(60, 4)
    y = targets(loss, y)
    untested = estimator(loss, method, learning_rate=0.05, max_iter=5, tol=None).fit(X + 1, y)
    tested = estimator(loss, method, learning_rate=0.05).fit(X + 1, y, callback=lambda state: state.epoch == 5)
    assert_allclose(parameters(tested), parameters(untested), rtol=1e-10)


@pytest.mark.parametrize("rows", [1, 2, 17, 1000, 50_000])
@pytest.mark.parametrize("method", ["sgd", "minibatch"])
def test_a_shuffled_epoch_visits_every_row_once(method, rows):
    model = GDRegressor(method, learning_rate=0.5, reduction="sum", fit_intercept=False, max_iter=2, tol=None)
    assert_allclose(model.fit(sparse.eye_array(rows, format="csr"), np.ones(rows)).coef_, 0.75)


def test_each_shuffled_epoch_is_the_rule_in_a_new_order(store):
    (X, y), states, orders = tame(4, 5), [], set()
    GDRegressor("sgd", learning_rate=0.3, max_iter=12, tol=None).fit(store(X), y, callback=states.append)
    for before, after in itertools.pairwise(states):
        start = {"learning_rate": 0.3, "max_iter": 1, "coef_init": before.coef, "intercept_init": before.intercept}
        (order,) = (
            order
            for order in itertools.permutations(range(4))
            if np.allclose(reference.descend(X[list(order)], y[list(order)], "sgd", **start)[0], after.coef, 1e-10, 0)
        )
        orders.add(order)
    assert len(orders) > 5


@pytest.mark.parametrize("method", ["sgd", "minibatch"])
def test_random_state_decides_the_order(method):
    def fitted(seed):
        model = GDRegressor(method, learning_rate=0.1, max_iter=2, tol=None, random_state=seed)
        return model.fit(*tame(300, 3)).coef_.tobytes()

    assert fitted(1) == fitted(1) != fitted(2)
    assert fitted(None) != fitted(None)
    assert fitted(np.random.default_rng(5)) == fitted(np.random.default_rng(5))
    assert fitted(np.random.RandomState(5)) == fitted(np.random.RandomState(5))
