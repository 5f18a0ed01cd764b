"""Choosing a penalty on five folds. The figure in brackets is how far the loss on new rows is above that of gdrs."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benches.problems import Array, raw, raw_classes, shape
from benches.race import ONLY, Contender, race
from gdrs import GDClassifier, GDRegressor

TALL, WIDE = (300_000, 100), (500, 20_000)
NEW_ROWS = 2_000


def compare(title: str, ours: Contender, peers: dict[str, Contender], loss: Callable[[Any], float]) -> None:
    """A row for each peer."""
    if ONLY not in title:
        return
    own = loss(ours())
    for name, peer in peers.items():
        race(title, ours, {name: peer}, lambda model: loss(model) / own - 1)


def scaled(peer: Any, X: Array, y: Array) -> Contender:
    return lambda: make_pipeline(StandardScaler(), peer).fit(X, y)


def with_new_rows(X: Array, y: Array) -> tuple[Array, Array, Array, Array]:
    return X[NEW_ROWS:], y[NEW_ROWS:], X[:NEW_ROWS], y[:NEW_ROWS]


def tall_least_squares(rows: int, columns: int) -> None:
    X, y, new_X, new_y = with_new_rows(*raw(rows + NEW_ROWS, columns))
    for name, peer in ("l1", LassoCV(n_jobs=-1)), ("l2", RidgeCV(np.logspace(-4, 6, 100))):
        model = GDRegressor().set_params(**{name: "cv"})
        compare(
            f'`{name}="cv"`, {shape(rows, columns)}',
            lambda model=model: model.fit(X, y),
            {"One fit of gdrs": lambda: GDRegressor().fit(X, y), type(peer).__name__: scaled(peer, X, y)},
            lambda model: float(np.mean((model.predict(new_X) - new_y) ** 2)),
        )


def tall_logistic(rows: int, columns: int) -> None:
    X, y, new_X, new_y = with_new_rows(*raw_classes(rows + NEW_ROWS, columns, 2))
    compare(
        f'Logistic, `l2="cv"`, {shape(rows, columns)}',
        lambda: GDClassifier(l2="cv").fit(X, y),
        {"LogisticRegressionCV": scaled(LogisticRegressionCV(solver="newton-cholesky", scoring="neg_log_loss"), X, y)},
        lambda model: log_loss(new_y, model.predict_proba(new_X)),
    )


def wide_lasso(rows: int, columns: int) -> None:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows + NEW_ROWS, columns))
    X, y, new_X, new_y = with_new_rows(X, X[:, :20] @ rng.standard_normal(20) + rng.standard_normal(len(X)))
    by_column = np.asfortranarray(X)

    def of_adelie() -> Callable[[Array], Array]:
        import adelie

        glm, quiet = adelie.glm.gaussian(y), {"progress_bar": False}
        # By default its path ends at a tenth of the top, before the lowest loss.
        state = adelie.cv_grpnet(by_column, glm, min_ratio=0.01, seed=0, **quiet).fit(by_column, glm, **quiet)
        return lambda X: X @ state.betas[-1].toarray()[0] + state.intercepts[-1]

    peers: dict[str, Contender] = {"LassoCV": lambda: LassoCV(eps=0.01, n_jobs=-1).fit(by_column, y).predict}
    compare(
        f'`l1="cv"`, {shape(rows, columns)}',
        lambda: GDRegressor(l1="cv").fit(X, y).predict,
        {"adelie": of_adelie} if importlib.util.find_spec("adelie") else peers,
        lambda predict: float(np.mean((predict(new_X) - new_y) ** 2)),
    )


def run() -> None:
    tall_least_squares(*TALL)
    tall_logistic(*TALL)
    wide_lasso(*WIDE)
