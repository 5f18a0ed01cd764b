"""Every interface on shapes, types and layouts other than those of the other groups, beside the fastest exact peer."""

import functools
import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn.linear_model import LinearRegression, Ridge, SGDClassifier
from threadpoolctl import threadpool_limits

from benches.losses import behind_scaler, log_loss
from benches.online import ScaledSGD, cut
from benches.problems import Array, Solution, exact_solvers, least_squares_gap, raw, raw_classes, shape, solution
from benches.race import ONLY, loosest, race
from gdrs import GDClassifier, GDRegressor

SHAPES = [
    (30, 3),
    (20_000_000, 1),
    (5_000_000, 3),
    (300, 17),
    (3_000, 17),
    (1_000_000, 17),
    (400_000, 60),
    (2_000, 300),
    (100_000, 300),
    (3_000, 900),
    (20_000, 2_500),
    (60, 300),
    (500, 10_000),
]
ON_ONE_THREAD = [(5_000_000, 3), (400_000, 60), (20_000, 300), (3_000, 900)]


def one_hot(rows: int) -> tuple[Array, Array]:
    """Three categories with all their levels, some rare, beside a timestamp."""
    rng = np.random.default_rng(3)
    indicators = [np.eye(levels)[(levels * rng.random(rows) ** 3).astype(int)] for levels in (7, 40, 150)]
    X = np.column_stack([*indicators, 1.7e9 + 60 * np.arange(rows)])
    return X, X[:, :-1] @ rng.standard_normal(X.shape[1] - 1) + np.linspace(0, 3, rows) + rng.standard_normal(rows)


def tables() -> Iterator[tuple[str, Any, Array, Array | None]]:
    for rows, columns in SHAPES:
        yield shape(rows, columns), *raw(rows, columns), None
    X, y = raw(400_000, 60)
    names, size = [f"x{j}" for j in range(60)], shape(*X.shape)
    yield f"{size}, float32", X.astype(np.float32), y, None
    yield f"{size}, Fortran order", np.asfortranarray(X), y, None
    yield f"{size}, pandas", pd.DataFrame(X, columns=names), y, None
    yield f"{size}, polars", pl.DataFrame({name: X[:, j].copy() for j, name in enumerate(names)}), y, None
    yield f"{size}, weights", X, y, np.random.default_rng(0).exponential(size=len(y))
    yield "200,000 x 198, one-hot", *one_hot(200_000), None


def real_tables() -> Iterator[tuple[str, Array, Array, None]]:
    """The `.npz` files of `X` and `y` in the folder that `TABLES` names, if any."""
    for path in sorted(Path(os.environ["TABLES"]).glob("*.npz")) if "TABLES" in os.environ else []:
        with np.load(path) as arrays:
            yield f"{path.stem}, {shape(*arrays['X'].shape)}", arrays["X"], arrays["y"], None


def equations_of_rows(X: Array, y: Array) -> Solution:
    """The exact fit of least norm on standardised columns."""
    means = X.mean(axis=0)
    rows = X - means
    lengths = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    rows /= lengths
    coef = np.linalg.solve(rows @ rows.T + 1, y - y.mean()) @ rows / lengths
    return coef, y.mean() - means @ coef


def interpolating_solvers(X: Array, y: Array) -> dict[str, Any]:
    solvers = {"`LinearRegression`": LinearRegression(), '`Ridge(solver="cholesky")`': Ridge(1e-10, solver="cholesky")}
    fitted = {name: lambda model=model: solution(model.fit(X, y)) for name, model in solvers.items()}
    return fitted | {"NumPy normal equations of the rows": lambda: equations_of_rows(X, y)}


def fit(name: str, X: Any, y: Array, weights: Array | None, threads: int | None = None) -> float | None:
    gap = functools.cache(lambda: least_squares_gap(X, y, weights))
    peers = exact_solvers(X, y, weights, threads) if len(y) > X.shape[1] else interpolating_solvers(X, y)
    with threadpool_limits(threads):
        return race(
            f"`fit`, {name}",
            lambda: solution(GDRegressor(n_jobs=threads).fit(X, y, weights)),
            peers,
            lambda found: gap()(found),
            within=1e-8,
        )


def predict(name: str, X: Any, y: Array, _: Array | None) -> float | None:
    ours, theirs = GDRegressor(max_iter=1, tol=None).fit(X[:50], y[:50]), LinearRegression().fit(X[:50], y[:50])
    coef, intercept = ours.coef_.copy(), ours.intercept_
    peers = {
        "`LinearRegression`": lambda: theirs.predict(X),
        "NumPy `X @ w + b`": lambda: np.asarray(X) @ coef + intercept,
    }
    return race(f"`predict`, {name}", lambda: ours.predict(X), peers)


def log_loss_gap(X: Array, y: Array) -> Callable[[Solution], float]:
    objective = log_loss(X, y, X.std(axis=0))
    least = objective(solution(GDClassifier(tol=1e-13).fit(X, y)))
    return lambda found: objective(found) / least - 1


def classification(rows: int, columns: int, classes: int) -> float | None:
    title = f"Classifier `fit`, {shape(rows, columns)}, {classes} classes"
    if ONLY not in title:
        return None
    X, y = raw_classes(rows, columns, classes)
    gap = log_loss_gap(X, y)
    peers = {
        f"`StandardScaler` + `{name}`": loosest(behind_scaler(X, y, name), gap)
        for name in ["newton-cholesky", "newton-cg"]
    }
    return race(title, lambda: solution(GDClassifier().fit(X, y)), peers, gap, within=1e-8)


class RunningNormalEquations:
    """NumPy's fastest way to the exact answer for rows that come in blocks."""

    def __init__(self, first_row: Array) -> None:
        self.centre, self.rows, self.total = first_row, 0, 0.0
        self.gram, self.sums, self.cross = np.zeros((len(first_row),) * 2), 0.0 * first_row, 0.0 * first_row

    def add(self, X: Array, y: Array) -> None:
        shifted = X - self.centre
        self.gram += shifted.T @ shifted
        self.sums += np.ones(len(y)) @ shifted
        self.cross += y @ shifted
        self.rows, self.total = self.rows + len(y), self.total + y.sum()

    def solve(self) -> Solution:
        mean = self.sums / self.rows
        coef = np.linalg.solve(self.gram - np.outer(self.sums, mean), self.cross - mean * self.total)
        return coef, self.total / self.rows - (self.centre + mean) @ coef


def stream(rows: int, columns: int, size: int) -> float | None:
    """Up to 512 columns `partial_fit` is exact, and so is its peer."""
    X, y = raw(rows, columns)
    chunks = cut(X, y, size)

    def learn(model: GDRegressor | ScaledSGD) -> None:
        for chunk in chunks:
            model.partial_fit(*chunk)

    def solve_after_each() -> None:
        equations = RunningNormalEquations(X[0])
        for chunk in chunks:
            equations.add(*chunk)
            equations.solve()

    exact = {"NumPy normal equations, running": solve_after_each}
    peer = exact if columns <= 512 else {"`StandardScaler` + `SGDRegressor`": lambda: learn(ScaledSGD())}
    return race(f"`partial_fit`, {shape(size, columns)}", lambda: learn(GDRegressor()), peer, per=len(chunks))


def stream_of_classes(rows: int, columns: int, size: int) -> float | None:
    """No peer comes as close to the optimum in one visit of the rows, so this is beside the usual one."""
    title = f"Classifier `partial_fit`, {shape(size, columns)}"
    if ONLY not in title:
        return None
    X, y = raw_classes(rows, columns, 2)
    chunks = cut(X, y, size)

    def learned(model: Any) -> Any:
        for chunk in chunks:
            model.partial_fit(*chunk, classes=[0, 1])
        return model

    peer = {
        "`StandardScaler` + `SGDClassifier`": lambda: learned(
            ScaledSGD(SGDClassifier("log_loss", random_state=0))
        ).solution()
    }
    return race(title, lambda: solution(learned(GDClassifier())), peer, log_loss_gap(X, y), per=len(chunks))


def in_blocks(rows: int, columns: int, size: int) -> float | None:
    X, y = raw(rows, columns)
    blocks = cut(X, y, size)

    def solve_at_the_end() -> Solution:
        equations = RunningNormalEquations(X[0])
        for block in blocks:
            equations.add(*block)
        return equations.solve()

    title = f"`fit_blocks`, {shape(rows, columns)} by {size:,}"
    peer = {"NumPy normal equations, running": solve_at_the_end}
    return race(title, lambda: solution(GDRegressor().fit_blocks(lambda: blocks)), peer, least_squares_gap(X, y))


def run() -> None:
    fits, predictions = zip(*((fit(*table), predict(*table)) for table in tables()), strict=True)
    ratios = {
        "`fit`": fits,
        "`fit` on one thread": [fit(f"{shape(*size)}, one thread", *raw(*size), None, 1) for size in ON_ONE_THREAD],
        "`fit` on real tables": [fit(*table) for table in real_tables()],
        "`predict`": predictions,
        "classifier `fit`": [
            classification(*size) for size in [(100, 3, 2), (1_000_000, 3, 2), (50_000, 17, 5), (20_000, 300, 2)]
        ],
        "`partial_fit`": [
            stream(*size)
            for size in [
                (300_000, 3, 30_000),
                (20_000, 17, 50),
                (20_000, 60, 500),
                (20_000, 300, 1_000),
                (4_000, 700, 100),
                (4_000, 2_500, 200),
            ]
        ],
        "classifier `partial_fit`": [stream_of_classes(20_000, columns, 500) for columns in (3, 17, 60, 300, 1_000)],
        "`fit_blocks`": [
            in_blocks(*size)
            for size in [(5_000_000, 3, 100_000), (1_000_000, 17, 5_000), (300_000, 60, 1_000), (200_000, 300, 20_000)]
        ],
    }
    print()
    for interface, found in ratios.items():
        if measured := [ratio for ratio in found if ratio]:
            print(f"Geometric mean for {interface}: {statistics.geometric_mean(measured):.1f}x")
