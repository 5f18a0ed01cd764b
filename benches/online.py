"""Predicting and then learning, by single rows and by chunks. The figure in brackets is the error on the second half of
the stream, over that of the best fixed model, less one: the squared error, or the share of wrong classes."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import vowpalwabbit
from river import linear_model, preprocessing
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import StandardScaler

from benches.problems import Array, Solution, normal_equations, raw, raw_classes, zipf
from benches.race import ONLY, Contender, race
from gdrs import GDClassifier, GDRegressor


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


def by_arrays(model: Any, chunks: list[tuple[Array, Array]], **first: Any) -> Array:
    model.partial_fit(*chunks[0], **first)
    predicted = [chunks[0][1]]
    for X, y in chunks[1:]:
        predicted.append(model.predict(X))
        model.partial_fit(X, y)
    return np.concatenate(predicted)


def by_river(rows: list[dict[int, float]], y: Array, model: Any, is_scaled: bool = True) -> Array:
    scaler, predicted = preprocessing.StandardScaler(), []
    for row, target in zip(rows, y.tolist(), strict=True):
        if is_scaled:
            scaler.learn_one(row)
        scaled = scaler.transform_one(row) if is_scaled else row
        predicted.append(model.predict_one(scaled))
        model.learn_one(scaled, target)
    return np.array(predicted)


def by_wabbit(lines: list[str], options: str = "") -> Array:
    """Each line is parsed once, and its text is made beforehand."""
    model, predicted = vowpalwabbit.Workspace(f"--quiet -b 20 {options}"), []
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


def single_rows(title: str, X: Any, y: Array, best: Array, has_classes: bool = False) -> None:
    """Beside River and Vowpal Wabbit, each given the rows in its own form."""
    title, is_dense = f"One row{' of a classifier' * has_classes}, {title}", isinstance(X, np.ndarray)
    if ONLY not in title:
        return
    singles, stored = cut(X, y, 1), sp.csr_array(X)
    rows = [
        dict(zip(stored.indices[start:end].tolist(), stored.data[start:end].tolist(), strict=True))
        for start, end in itertools.pairwise(stored.indptr)
    ]
    lines = list(map(as_line, rows, 2 * y - 1 if has_classes else y))
    kind = linear_model.LogisticRegression if has_classes else linear_model.LinearRegression
    peers: dict[str, Contender] = {
        f"River, {'scaler + ' * is_dense}`{kind.__name__}`": lambda: by_river(rows, y, kind(), is_dense),
        "Vowpal Wabbit": lambda: by_wabbit(lines, "--loss_function logistic") > 0 if has_classes else by_wabbit(lines),
    }
    if is_dense and not has_classes:
        peers["`StandardScaler` + `SGDRegressor`"] = lambda: by_arrays(ScaledSGD(), singles)

    def ours() -> Array:
        return by_arrays(GDClassifier(), singles, classes=[0, 1]) if has_classes else by_arrays(GDRegressor(), singles)

    for name, peer in peers.items():
        race(title, ours, {name: peer}, regret(y, best), per=len(y))


def dense(columns: int) -> None:
    (X, y), count = raw(200_000, columns), 10_000
    coef, intercept = normal_equations(X, y)
    best, chunks = X @ coef + intercept, cut(X, y, count)
    single_rows(f"{columns} columns", X[:count], y[:count], best[:count])
    rows, labels = raw_classes(count, columns, 2)
    single_rows(f"{columns} columns", rows, labels, GDClassifier().fit(rows, labels).predict(rows), has_classes=True)

    def learn(model: GDRegressor | ScaledSGD) -> GDRegressor | ScaledSGD:
        for chunk in chunks:
            model.partial_fit(*chunk)
        return model

    peers, error = {"`StandardScaler` + `SGDRegressor`": lambda: learn(ScaledSGD())}, regret(y, best)
    title = f"Learning 10,000 rows, {columns} columns"
    race(title, lambda: learn(GDRegressor()), peers, lambda model: error(model.predict(X)), per=len(chunks))


def wide(columns: int) -> None:
    X, signal = zipf(40_000, columns)
    y = 3 * signal + np.random.default_rng(0).standard_normal(len(signal))
    single_rows(f"sparse, {columns:,} columns", X, y, 3 * signal)
    single_rows(f"sparse, {columns:,} columns", X, (y > 0).astype(int), (signal > 0).astype(int), has_classes=True)


def run() -> None:
    dense(10)
    dense(100)
    wide(100_000)
    wide(2**20)
