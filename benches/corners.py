"""Shapes at which a CPU's caches, its registers or the cost rules have been hardest on gdrs, and several targets."""

import numpy as np
from sklearn.linear_model import Ridge

from benches.loops import EPOCHS, numpy_loop
from benches.problems import least_squares_gap, normal_equations, raw, raw_signals, shape, solution, white
from benches.race import ONLY, race
from benches.shapes import predict
from gdrs import GDRegressor

RIDGE = '`Ridge(solver="cholesky")`'


def ridge() -> Ridge:
    return Ridge(1e-10, solver="cholesky")


def fit(rows: int, columns: int, layout: str = "") -> None:
    title = f"`fit`, {shape(rows, columns)}{layout and ', ' + layout}"
    if ONLY not in title:
        return
    X, y = raw(rows, columns)
    X = {"float32": np.float32, "Fortran order": np.asfortranarray, "": np.asarray}[layout](X)
    peer = {RIDGE: lambda: solution(ridge().fit(X, y))}
    if rows > columns and not layout:
        peer = {"NumPy normal equations": lambda: normal_equations(X, y)}
    race(title, lambda: solution(GDRegressor().fit(X, y)), peer, least_squares_gap(X, y))


def batch_epochs(rows: int, columns: int) -> None:
    X, y = white(rows, columns)
    model = GDRegressor(learning_rate=0.9, max_iter=EPOCHS, tol=None)
    peer = {"NumPy loop": lambda: numpy_loop(X, y, 0.9, rows)}
    race(f"Batch, {shape(rows, columns)}", lambda: model.fit(X, y), peer)


def targets(rows: int, columns: int, count: int) -> None:
    X, signals = raw_signals(rows, columns, count)
    Y = 10 + signals + 0.5 * np.random.default_rng(0).standard_normal(signals.shape)
    least = np.var(ridge().fit(X, Y).predict(X) - Y, axis=0)
    race(
        f"{count} targets, {shape(rows, columns)}",
        lambda: GDRegressor().fit(X, Y),
        {RIDGE: lambda: ridge().fit(X, Y)},
        lambda model: float(np.max(np.mean((model.predict(X) - Y) ** 2, axis=0) / least - 1)),
    )


def run() -> None:
    fit(700_000, 117)
    fit(400_000, 230, "float32")
    fit(300, 4_000)
    fit(40_000, 33, "Fortran order")
    if ONLY in "Batch":
        batch_epochs(100_000, 850)
    for size in [(2_500, 260), (4_000, 1_100), (400, 12_000)]:
        predict(shape(*size), *white(*size), None)
    for size in [(300_000, 100, 30), (20_000, 500, 48), (2_000, 20, 5)] if ONLY in "targets" else []:
        targets(*size)
