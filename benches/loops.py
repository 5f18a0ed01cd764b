"""The three textbook loops, the default fit and `predict`, on dense rows."""

import numpy as np
from sklearn.linear_model import LinearRegression, SGDRegressor

from benches.problems import Array, Solution, exact_solvers, least_squares_gap, raw, shape, solution, white
from benches.race import race
from gdrs import GDRegressor

SHAPES = [(5_000_000, 10), (1_000_000, 100), (100_000, 1_000)]
EPOCHS = 5


def numpy_loop(X: Array, y: Array, rate: float, size: int) -> Solution:
    coef = np.zeros(X.shape[1])
    for _ in range(EPOCHS):
        for start in range(0, len(y), size):
            rows = X[start : start + size]
            coef -= rate / len(rows) * (rows.T @ (rows @ coef - y[start : start + size]))
    return coef, 0.0


def fixed_rate(rows: int, columns: int) -> None:
    X, y = white(rows, columns)
    rate, gap, size = 0.01 / columns, least_squares_gap(X, y), shape(rows, columns)

    def ours(method: str, rate: float, shuffle: bool = False) -> Solution:
        model = GDRegressor(learning_rate=rate, batch_size=32, max_iter=EPOCHS, tol=None, shuffle=shuffle)
        return solution(model.set_params(method=method).fit(X, y))

    def theirs(shuffle: bool) -> Solution:
        model = SGDRegressor(penalty=None, learning_rate="constant", eta0=rate, max_iter=EPOCHS, tol=None)
        return solution(model.set_params(shuffle=shuffle).fit(X, y))

    race(f"SGD in order, {size}", lambda: ours("sgd", rate), {"`SGDRegressor`": lambda: theirs(False)}, gap)
    race(f"SGD shuffled, {size}", lambda: ours("sgd", rate, True), {"`SGDRegressor`": lambda: theirs(True)}, gap)
    race(f"Batch, {size}", lambda: ours("batch", 0.9), {"NumPy loop": lambda: numpy_loop(X, y, 0.9, rows)}, gap)
    peer = {"NumPy loop": lambda: numpy_loop(X, y, 32 * rate, 32)}
    race(f"Mini-batch of 32, {size}", lambda: ours("minibatch", 32 * rate), peer, gap)


def default_fit(rows: int, columns: int) -> None:
    X, y = raw(rows, columns)
    gap, size = least_squares_gap(X, y), shape(rows, columns)
    peers = (
        exact_solvers(X, y) if rows > 1000 else {"`LinearRegression`": lambda: solution(LinearRegression().fit(X, y))}
    )
    race(f"Default fit, {size}", lambda: solution(GDRegressor().fit(X, y)), peers, gap, within=1e-8)
    ours, theirs = GDRegressor().fit(X[:5000], y[:5000]), LinearRegression().fit(X[:5000], y[:5000])
    race(f"`predict`, {size}", lambda: ours.predict(X), {"`LinearRegression`": lambda: theirs.predict(X)})


def run() -> None:
    for rows, columns in SHAPES:
        fixed_rate(rows, columns)
    for rows, columns in [*SHAPES, (200, 5)]:
        default_fit(rows, columns)
