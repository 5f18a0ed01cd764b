"""fit_blocks: the optimum of fit, from one block at a time."""

import itertools
import weakref

import numpy as np
import pandas as pd
import problems
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from streams import Case, cases, margins, pieces, state, theta

import gdrs

methods = pytest.mark.parametrize("method", ["batch", "sgd", "minibatch"])
# With empty blocks first, last and in the middle, and blocks of one row.
UNEVEN = [0, 0, 1, 2, 40, 40, 700, 710, 999, 1000]


def source(X, y, weights=None, cuts=UNEVEN):
    return lambda: pieces(X, y, weights, cuts)


@cases("narrow")
@methods
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_sorted_uneven_and_empty_blocks_reach_the_optimum_of_fit(case, method, container):
    X, y = problems.raw(1000, 5)
    y = case.targets(y)
    X, y, weights = X[np.argsort(y)], np.sort(y), problems.uneven_weights(1000)
    weights[700:710] = 0
    model = case.model(method=method, tol=1e-12).fit_blocks(source(container(X), y, weights))
    assert_allclose(margins(model, X), margins(case.model(tol=1e-12).fit(X, y, weights), X), atol=1e-4)
    assert (model.converged_, model.n_samples_seen_) == (True, np.count_nonzero(weights))


@methods
@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(cuts=st.lists(st.integers(0, 300), max_size=12), seed=st.integers(0, 999), l2=st.sampled_from([0, 0.1]))
def test_any_blocks_reach_the_exact_optimum(method, cuts, seed, l2):
    (X, y), weights = problems.raw(300, 1 + seed % 9, seed), problems.uneven_weights(300, seed)
    model = gdrs.GDRegressor(method, l2=l2).fit_blocks(source(X, y, weights, cuts))
    assert problems.gap(model, X, y, weights, l2) < 1e-7


@cases("textbook")
@methods
def test_a_numeric_rate_takes_the_steps_of_fit_across_the_edges_of_blocks(case, method):
    (X, y), weights = case.rows(1000), problems.uneven_weights(1000)
    options = {"method": method, "batch_size": 32, "shuffle": False, "max_iter": 3, "tol": None, "l1": 1e-3}
    model, whole = case.model(**options).fit_blocks(source(X, y, weights)), case.model(**options).fit(X, y, weights)
    assert_allclose(theta(model), theta(whole), atol=1e-12)
    assert_allclose(model.loss_curve_, whole.loss_curve_)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        (Case("narrow", "squared_error"), {"l1": 0.1}),
        (Case("narrow", "squared_error"), {"half_life": 150}),
        (Case("narrow", "squared_error"), {"fit_intercept": False}),
        (Case("narrow", "huber"), {"huber_delta": None}),
        (Case("narrow", "logistic"), {"class_weight": "balanced", "half_life": 150}),
        (Case("narrow", "softmax"), {"class_weight": {1: 3.0}, "l1": 0.01}),
        (Case("wide", "squared_error"), {"l2": 0.01}),
    ],
    ids=str,
)
def test_options_mean_what_they_do_in_fit(case, options):
    (X, y), weights = case.rows(1000), problems.uneven_weights(1000)
    model, whole = (case.model(tol=1e-12).set_params(**options) for _ in range(2))
    model.fit_blocks(source(X, y, weights))
    assert_allclose(theta(model), theta(whole.fit(X, y, weights)), atol=1e-4)
    assert_array_equal(model.coef_ == 0, whole.coef_ == 0)


@methods
def test_wide_sparse_blocks_reach_the_optimum_of_fit(method):
    X, y = problems.scattered(1000, 20_000)
    model = gdrs.GDRegressor(method, l2=0.01).fit_blocks(source(X, y))
    assert_allclose(model.predict(X), gdrs.GDRegressor(l2=0.01).fit(X, y).predict(X), atol=5e-3)


@methods
def test_blocks_may_differ_in_container_and_in_having_weights(method):
    X, y = problems.tame(500, 3)
    X = X.astype(np.float32).astype(float)
    containers = [pd.DataFrame, sparse.csc_array, np.float32, np.asfortranarray, np.ndarray.tolist]
    cut = pieces(X, y, cuts=[100, 200, 300, 400])
    blocks = [(container(rows), targets) for container, (rows, targets, _) in zip(containers, cut, strict=True)]
    blocks[2] += (np.full(100, 3.0),)
    model = gdrs.GDRegressor(method).fit_blocks(lambda: blocks)
    assert problems.gap(model, X, y, np.repeat([1, 1, 3, 1, 1], 100)) < 1e-7


def test_a_source_may_shuffle_its_blocks_for_each_pass():
    X, y = problems.raw(1000, 4)
    blocks, rng = list(pieces(X, y, cuts=UNEVEN)), np.random.default_rng(0)
    model = gdrs.GDRegressor("sgd").fit_blocks(lambda: (blocks[i] for i in rng.permutation(len(blocks))))
    assert problems.gap(model, X, y) < 1e-7


def test_a_source_may_refill_one_buffer():
    (X, y), buffer = problems.raw(1000, 4), np.empty((100, 4))

    def refill():
        for rows, targets, _ in pieces(X, y, cuts=range(100, 1000, 100)):
            buffer[:] = rows
            yield buffer, targets

    assert problems.gap(gdrs.GDRegressor("minibatch").fit_blocks(refill), X, y) < 1e-7


@cases("narrow", "textbook", losses=["huber", "softmax"])
@methods
def test_no_block_is_held_while_the_next_is_made(case, method):
    X, y = case.rows(1000)
    made, held = [], []

    def make(block):
        held.append(sum(array() is not None for array in made))
        copies = tuple(array.copy() for array in block)
        made.extend(map(weakref.ref, copies))
        return copies

    case.model(method=method, max_iter=3, tol=None).fit_blocks(lambda: map(make, source(X, y, np.ones(1000))()))
    assert len(held) > 2 * len(UNEVEN)
    assert set(held) == {0}


def test_a_stream_carries_on_from_blocks_with_their_names():
    X, y = problems.raw(1100, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = gdrs.GDRegressor(prior=None).fit_blocks(source(frame[:1000], y[:1000]))
    model.partial_fit(frame[1000:], y[1000:])
    assert problems.gap(model, X, y) < 1e-7
    assert list(model.feature_names_in_) == ["a", "b", "c"]


def test_a_callback_can_stop_the_fit():
    model = gdrs.GDRegressor("sgd", learning_rate=0.01)
    assert model.fit_blocks(source(*problems.tame(1000, 3)), callback=lambda _: True).n_iter_ == 1


def check_refused(case, open_blocks, error, message, **params):
    model = case.model(**params).fit(*case.rows(50))
    before = state(model)
    with pytest.raises(error, match=message):
        model.fit_blocks(open_blocks)
    assert state(model) == before


@cases("narrow", "textbook", losses=["squared_error", "logistic"])
@methods
@pytest.mark.parametrize("change", ["spent", "fewer rows", "more rows", "one cell", "one target", "one weight"])
def test_a_spent_or_changing_source_is_an_error(case, method, change):
    (X, y), weights, passes = case.rows(1000), np.ones(1000), itertools.count()
    spent = source(X, y)()

    def open_blocks():
        number = next(passes)
        X[500, 2] += change == "one cell"
        y[500] = number % 2 if change == "one target" else y[500]
        weights[500] += change == "one weight"
        rows = 900 + number * {"fewer rows": -1, "more rows": 1}.get(change, 0)
        return spent if change == "spent" else pieces(X[:rows], y[:rows], weights[:rows], [300, 600])

    check_refused(case, open_blocks, ValueError, "must start anew", method=method, max_iter=3, tol=None)


def test_a_change_in_a_small_column_beside_a_huge_one_is_an_error():
    X, y = problems.tame(1000, 3)
    X[:, 0] = 1.4e18 + 1e9 * np.arange(1000)  # a timestamp in nanoseconds
    rng = np.random.default_rng(0)

    def open_blocks():
        X[:, 1] = rng.random(1000)
        return [(X, y)]

    with pytest.raises(ValueError, match="must start anew"):
        gdrs.GDRegressor().fit_blocks(open_blocks)


ROWS, TARGETS = problems.tame(10, 2)
NAMED = pd.DataFrame(ROWS, columns=["a", "b"])


@cases("narrow", losses=["squared_error"])
@pytest.mark.parametrize(
    ("blocks", "error", "message"),
    [
        ([], ValueError, "no rows"),
        ([(ROWS[:0], TARGETS[:0])], ValueError, "no rows"),
        ([(ROWS, TARGETS, np.zeros(10))], ValueError, "every sample_weight is zero"),
        ([ROWS], TypeError, r"block 0: a block must be \(X, y\)"),
        ([(ROWS, TARGETS), (ROWS[:, :1], TARGETS)], ValueError, "block 1: X has 1 columns"),
        ([(ROWS, TARGETS), (ROWS, TARGETS[1:])], ValueError, "block 1"),
        ([(NAMED, TARGETS), (NAMED[["b"]], TARGETS)], ValueError, "block 1: X lacks the model's column 'a'"),
        ([(ROWS, TARGETS), (np.vstack([ROWS[1:], [0, np.nan]]), TARGETS)], ValueError, "row 19, column 1"),
    ],
)
def test_bad_blocks_are_named(case, blocks, error, message):
    check_refused(case, lambda: blocks, error, message)


def test_blocks_in_place_of_a_function_get_advice():
    with pytest.raises(TypeError, match="must be a function"):
        gdrs.GDRegressor().fit_blocks(iter([(ROWS, TARGETS)]))


@cases("narrow", losses=["squared_error", "softmax"])
@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_in_the_source_passes_through_and_leaves_the_model(case, error):
    blocks, count = list(source(*case.rows(1000))()), itertools.count()

    def open_blocks():
        for block in blocks:
            if next(count) == len(blocks) + 5:
                raise error("the disk is gone")
            yield block

    check_refused(case, open_blocks, error, "the disk is gone")


@pytest.mark.parametrize(
    "change", ["one cell", "rows shuffled without their targets", "a column shuffled within targets"]
)
def test_a_change_in_a_large_source_of_two_targets_is_an_error(change):
    X, y = problems.raw(150_000, 8)
    y, rng = (y > 5) * 1.0, np.random.default_rng(0)

    def open_blocks():
        if change == "one cell":
            X[-5, 3] += 1
        elif change.startswith("rows"):
            X[:] = rng.permutation(X)
        else:
            X[y == 1, 3] = rng.permutation(X[y == 1, 3])
        return [(X[:100_000], y[:100_000]), (X[100_000:], y[100_000:])]

    with pytest.raises(ValueError, match="must start anew"):
        gdrs.GDRegressor().fit_blocks(open_blocks)
