"""The preconditioner that knows a table's categories gives the model of its one-hot columns."""

import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import estimator, parameters, targets, uneven_weights
from scipy import sparse
from scipy.sparse.linalg import spsolve

from gdrs import GDRegressor


def kind_of(model):
    return model._fitted.model.preconditioner


def table(rows, sizes, seed=0):
    """Two numbers and a category of each size, in which every level comes up, and a target that depends on them all."""
    rng = np.random.default_rng(seed)
    codes = [rng.permutation(rows) % size for size in sizes]
    X = pd.DataFrame({"x": 1e3 + rng.normal(size=rows), "when": 1.7e9 + 1e6 * rng.random(rows)})
    y = X.x + X["when"] / 1e6 + sum(rng.normal(size=own.max() + 1)[own] for own in codes) + rng.normal(size=rows)
    return X.assign(**{f"c{i}": pd.Categorical(own) for i, own in enumerate(codes)}), y.to_numpy()


def one_hot(model, X):
    """CSR, in the order of the model's coefficients."""
    places, numbers = {name: j for j, name in enumerate(model.coef_names_)}, X.select_dtypes("number")
    columns = [np.full(len(X), places[name]) for name in numbers]
    columns += [[places[f"{name}={level}"] for level in X[name]] for name in X.drop(columns=numbers.columns)]
    values = np.column_stack([numbers, np.ones((len(X), X.shape[1] - numbers.shape[1]))])
    return sparse.csr_array((values.ravel(), np.ravel(columns, "F"), np.arange(len(X) + 1) * X.shape[1]))


def excess(model, X, y):
    """Over the least squared error, by a sparse factorisation."""
    numbers = X.select_dtypes("number")
    A = one_hot(model, X.assign(**((numbers - numbers.mean()) / numbers.std())))
    best = A @ spsolve((A.T @ A + 1e-8 * sparse.eye_array(A.shape[1])).tocsc(), A.T @ (y - y.mean()), "MMD_AT_PLUS_A")
    return np.mean((model.predict(X) - y) ** 2) / np.mean((best + y.mean() - y) ** 2) - 1


@pytest.mark.parametrize("kind", ["tabulated", "levels"])
@pytest.mark.parametrize("sizes", [[9], [3, 12, 1, 5]], ids=str)
@pytest.mark.parametrize("params", [{}, {"l2": 0.01}, {"l2": "auto"}, {"l2": 0.01, "fit_intercept": False}], ids=str)
def test_every_loss_and_method_gives_the_one_hot_model(force, kind, sizes, params, loss, method):
    (X, y), weights = table(900, sizes), uneven_weights(900)
    X, y = X.assign(x=X.x - 1e3, when=(X["when"] - 1.7e9) / 1e6), targets(loss, y)
    force(kind)
    model = estimator(loss, method, tol=1e-12, **params).fit(X, y, weights)
    force(None)
    plain = estimator(loss, tol=1e-12, **params).fit(one_hot(model, X).toarray(), y, weights)
    assert kind_of(model) == kind
    assert_allclose(parameters(model), parameters(plain), atol=1e-4)


@pytest.mark.parametrize(("levels", "kind"), [(505, "tabulated"), (506, "levels")])
def test_the_width_chooses_the_kind_and_not_the_result(levels, kind):
    X, y = table(3000, [levels, 5])
    model = GDRegressor().fit(X, y)
    assert (kind_of(model), model.n_iter_ <= 2) == (kind, True)
    assert_allclose(model.coef_, GDRegressor().fit(one_hot(model, X), y).coef_, atol=1e-6)


@pytest.mark.parametrize(
    "twist", ["nested category", "nested number", "nested sum", "near duplicate", "float32 shares"]
)
def test_what_the_levels_explain_is_collinear_and_what_they_do_not_is_found(twist):
    X, y = table(6000, [600, 7])
    rng, codes = np.random.default_rng(1), X.c0.cat.codes.to_numpy()
    hidden, shares = rng.normal(size=6000), rng.dirichlet([2, 2], 6000).astype(np.float32)
    more = {
        "nested category": {"group": pd.Categorical(codes // 10)},
        "nested number": {"born": rng.normal(size=600)[codes]},
        "nested sum": {"age": X.x - rng.normal(size=600)[codes]},
        "near duplicate": {"end": X["when"] + 0.1 * hidden},
        "float32 shares": {"a": shares[:, 0], "b": shares[:, 1]},
    }[twist]
    useful = {"near duplicate": {"end": hidden}, "float32 shares": {"a": shares[:, 0]}}.get(twist, {})
    y = y + 3 * hidden
    model, plain = (GDRegressor().fit(X.assign(**part), y) for part in (more, useful))
    assert kind_of(model) == "levels"
    assert_allclose(model.predict(X.assign(**more)), plain.predict(X.assign(**useful)), atol=1e-3)
    assert abs(model.coef_).max() < 100


def panel(workers, firms, moves):
    """Six rows a worker. A share `moves` of them are at a nearby firm, or with `moves` of 1, at any."""
    rng, rows = np.random.default_rng(0), 6 * workers
    worker = np.arange(rows) // 6
    firm = (
        worker * firms // workers + (rng.random(rows) < moves) * rng.integers(0, 5 if moves < 1 else firms, rows)
    ) % firms
    X = pd.DataFrame({"x": rng.normal(size=rows), "worker": pd.Categorical(worker), "firm": pd.Categorical(firm)})
    return X, X.x.to_numpy() + rng.normal(size=workers)[worker] + rng.normal(size=firms)[firm] + rng.normal(size=rows)


@pytest.mark.parametrize("firms", [1529, 1540], ids=["factorised", "iterated"])
@pytest.mark.parametrize("moves", [0.01, 0.1, 1])
def test_two_large_categories_take_two_epochs_however_they_are_connected(firms, moves):
    X, y = panel(5000, firms, moves)
    X["year"] = pd.Categorical(np.arange(len(y)) % 6)
    model = GDRegressor().fit(X, y)
    assert model.n_iter_ <= 3
    assert abs(excess(model, X, y)) < 1e-8


def test_three_large_categories_and_small_steps(method):
    X, y = panel(4000, 1600, 0.2)
    X["town"] = pd.Categorical((X.firm.cat.codes + np.random.default_rng(1).integers(0, 3, len(y))) % 1600)
    assert abs(excess(GDRegressor(method).fit(X, y), X, y)) < 1e-8


def test_threads_and_blocks_change_nothing():
    X, y = panel(20_000, 2000, 0.1)
    one, three = (GDRegressor(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(parameters(one), parameters(three))
    blocks = GDRegressor().fit_blocks(
        lambda: ((X[i : i + 25_000], y[i : i + 25_000]) for i in range(0, len(y), 25_000))
    )
    assert kind_of(blocks) == "levels"
    assert_allclose(blocks.predict(X), one.predict(X), atol=1e-6)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_factorise_a_graph_again(run_python):
    code = """
        import os, signal, gdrs, test_levels
        X, y = test_levels.panel(5000, 1600, 0.1)
        gdrs.GDRegressor().fit(X, y)
        if not os.fork():
            signal.alarm(20)
            os._exit(not gdrs.GDRegressor().fit(X, y).converged_)
        print(os.wait()[1])
    """
    assert run_python(code) == "0"
