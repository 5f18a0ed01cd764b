"""Predicting and then learning, by single rows and by chunks. The figure in brackets is the mean squared error on the
second half of the stream, over that of the best fixed model, less one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import vowpalwabbit
from river import linear_model, preprocessing
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import StandardScaler

from benches.problems import Array, Solution, normal_equations, raw, zipf
from benches.race import race
from gdrs import GDRegressor


class ScaledSGD:
    def __init__(self, model: Any = None) -> None:
        self.scaler, self.model = StandardScaler(), model or SGDRegressor(random_state=0)

    def predict(self, X: Array) -> Array:
        return np.asarray(self.model.predict(self.scaler.transform(X)))

    def partial_fit(self, X: Array, y: Array, **options: Any) -> None:
        self.model.partial_fit(self.scaler.partial_fit(X).transform(X), y, **options)

    def solution(self) -> Solution:
        coef = self.model.coef_ / self.scaler.scale_
        return coef, self.model.intercept_ - coef @ self.scaler.mean_


def by_arrays(model: GDRegressor | ScaledSGD, chunks: list[tuple[Array, Array]]) -> Array:
    model.partial_fit(*chunks[0])
    predicted = [chunks[0][1]]
    for X, y in chunks[1:]:
        predicted.append(model.predict(X))
        model.partial_fit(X, y)
    return np.concatenate(predicted)


def by_river(rows: list[dict[int, float]], y: Array) -> Array:
    scaler, model, predicted = preprocessing.StandardScaler(), linear_model.LinearRegression(), []
    for row, target in zip(rows, y.tolist(), strict=True):
        scaler.learn_one(row)
        scaled = scaler.transform_one(row)
        predicted.append(model.predict_one(scaled))
        model.learn_one(scaled, target)
    return np.array(predicted)


def by_wabbit(lines: list[str]) -> Array:
    """Each line is parsed once, and its text is made beforehand."""
    model, predicted = vowpalwabbit.Workspace("--quiet -b 20"), []
    for line in lines:
        example = model.parse(line)
        predicted.append(model.predict(example))
        model.learn(example)
        model.finish_example(example)
    model.finish()
    return np.array(predicted)


def as_line(row: dict[int, float], target: float) -> str:
    return f"{target} | " + " ".join(f"{column}:{value:.8g}" for column, value in row.items())


def regret(y: Array, best: Array) -> Callable[[Array], float]:
    def of(predicted: Array) -> float:
        late = slice(len(predicted) // 2, len(predicted))
        return float(np.mean((predicted[late] - y[late]) ** 2) / np.mean((best[late] - y[late]) ** 2) - 1)

    return of


def cut(X: Array, y: Array, size: int) -> list[tuple[Array, Array]]:
    return [(X[start : start + size], y[start : start + size]) for start in range(0, len(y), size)]


def dense(columns: int) -> None:
    X, y = raw(200_000, columns)
    coef, intercept = normal_equations(X, y)
    error, count = regret(y, X @ coef + intercept), 10_000
    singles, rows = cut(X[:count], y[:count], 1), [dict(enumerate(row)) for row in X[:count].tolist()]
    lines = list(map(as_line, rows, y))
    title = f"One row, {columns} columns"
    for name, peer in {
        "River, scaler + `LinearRegression`": lambda: by_river(rows, y[:count]),
        "Vowpal Wabbit": lambda: by_wabbit(lines),
        "`StandardScaler` + `SGDRegressor`": lambda: by_arrays(ScaledSGD(), singles),
    }.items():
        race(title, lambda: by_arrays(GDRegressor(), singles), {name: peer}, error, per=count)

    chunks = cut(X, y, 10_000)

    def learn(model: GDRegressor | ScaledSGD) -> GDRegressor | ScaledSGD:
        for chunk in chunks:
            model.partial_fit(*chunk)
        return model

    peers = {"`StandardScaler` + `SGDRegressor`": lambda: learn(ScaledSGD())}
    title = f"Learning 10,000 rows, {columns} columns"
    race(title, lambda: learn(GDRegressor()), peers, lambda model: error(model.predict(X)), per=len(chunks))


def wide() -> None:
    X, signal = zipf(40_000, 100_000)
    y = 3 * signal + np.random.default_rng(0).standard_normal(len(signal))
    lines = [
        as_line(dict.fromkeys(row.tolist(), 1), t)
        for row, t in zip(np.split(X.indices, X.indptr[1:-1]), y, strict=True)
    ]
    singles = cut(X, y, 1)
    peer = {"Vowpal Wabbit": lambda: by_wabbit(lines)}
    race(
        "One sparse row, 100,000 columns",
        lambda: by_arrays(GDRegressor(), singles),
        peer,
        regret(y, 3 * signal),
        per=len(y),
    )


def run() -> None:
    dense(10)
    dense(100)
    wide()
