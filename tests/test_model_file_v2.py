"""Files of format version 2, which every release must open.

NEVER REGENERATE the files in fixtures/, and never change the rows from which they were made. If a test here fails, fix
the loader. `v2-margins.json` holds what each model said of every 60th row when it was saved.

Each model was fitted to the first OLD - 100 rows and streamed the next 100. Those named "fit" were fitted to all OLD.
"""

import json

import numpy as np
import pytest
from model_format import unpack
from numpy.testing import assert_allclose
from scipy import sparse
from streams import exact_predictions, margins, rms
from test_model_file import documented_arrays
from test_model_file_v1 import ALL, FIXTURES, LABELS, OLD

import gdrs
from gdrs import GDClassifier, GDRegressor

COUNT = np.arange(1, ALL + 1)
WAVES = np.sin(COUNT[:, None] * np.sqrt([2, 3, 5, 7]))
Y = WAVES @ [1, -0.5, 0.3, 0.5] + 0.3 + (COUNT > OLD)
NARROW = WAVES[:, :3]
WIDE = sparse.hstack([NARROW, sparse.csr_array((np.ones(ALL), (COUNT - 1, COUNT % 550 * 100)))], format="csr")
# A level arrives while the model streams, and another after it is saved.
RECORDS = [
    {"town": f"t{i % (3 + (i > OLD - 50) + (i > OLD))}", "a": a, "b": None if i % 7 == 0 else b, "c": c}
    for i, (a, b, c) in enumerate(NARROW.tolist(), 1)
]
TWO, THREE = LABELS[np.digitize(Y, [0.5])], LABELS[np.digitize(Y, [0, 1])]

MODELS = {
    "fit": (GDRegressor(prior=None), NARROW, Y),
    "fit-table": (GDClassifier(missing="learn"), RECORDS, THREE),
    "ridge": (GDRegressor(l2=0.01), NARROW, Y),
    "drift": (GDRegressor(half_life="auto"), NARROW, Y),
    "huber-lasso": (GDRegressor(loss="huber", l1=0.01), NARROW, Y),
    "softmax": (GDClassifier(class_weight="balanced"), NARROW, THREE),
    "wide": (GDClassifier(), WIDE, TWO),
    "table": (GDRegressor(missing="learn"), RECORDS, Y),
    "textbook": (GDRegressor("sgd", learning_rate=0.01, shuffle=False, max_iter=1, tol=None), NARROW, Y),
    "adam": (
        GDRegressor("sgd", learning_rate=0.01, optimizer="adam", bounds=(None, 0.8), max_iter=1, tol=None),
        NARROW,
        Y,
    ),
    "poisson": (GDRegressor(loss="poisson", offset="c", l2={"town": 0.01}, missing="learn"), RECORDS, np.exp(Y / 2)),
    "quantile": (GDRegressor(loss="quantile", quantile=0.8), NARROW, Y),
    "chosen": (GDRegressor(l1="cv", l2="cv", missing="learn"), RECORDS, Y),
    "fit-targets": (GDRegressor(missing="learn"), RECORDS, np.c_[Y, Y**2]),
}


def loaded(name):
    return gdrs.load(FIXTURES / f"v2-{name}.gdrs")


def made_again(name):
    model, X, y = MODELS[name]
    model = type(model)(**model.get_params())
    if name.startswith("fit"):
        return model.fit(X[:OLD], y[:OLD])
    model.fit(X[: OLD - 100], y[: OLD - 100])
    if name == "softmax":  # The file's stream did not move its intercepts with the classes' weights, so that is undone.
        before, after = (np.unique(y[:rows], return_counts=True)[1] for rows in (OLD - 100, OLD))
        model.intercept_ = model.intercept_ - np.log(before / after)
    return model.partial_fit(X[OLD - 100 : OLD], y[OLD - 100 : OLD])


@pytest.mark.parametrize("name", MODELS)
def test_a_file_opens_and_predicts_as_when_it_was_saved(name):
    (original, X, _), model = MODELS[name], loaded(name)
    assert_allclose(margins(model, X[::60]), json.loads((FIXTURES / "v2-margins.json").read_text())[name], atol=1e-12)
    assert model.n_samples_seen_ == OLD
    assert model.get_params() == original.get_params()


@pytest.mark.parametrize("name", MODELS)
def test_a_file_carries_on_like_a_model_that_was_never_saved(name):
    _, X, y = MODELS[name]
    before = margins(loaded(name), X)
    resumed, unbroken = (margins(model.partial_fit(X[OLD:], y[OLD:]), X) for model in (loaded(name), made_again(name)))
    assert rms(resumed - unbroken) < 0.01 * rms(unbroken - before)


@pytest.mark.parametrize("name", ["fit", "ridge"])
def test_least_squares_carries_on_to_the_exact_fit(name):
    model = loaded(name).partial_fit(NARROW[OLD:], Y[OLD:])
    assert_allclose(
        model.predict(NARROW), exact_predictions(NARROW, Y, np.ones(ALL), at=NARROW, l2=model.l2), atol=1e-9
    )


def test_the_files_hold_every_optional_array_that_is_documented_and_no_other():
    held = {name.split("/")[-1] for file in FIXTURES.glob("v2-*.gdrs") for name in unpack(file.read_bytes())[1]}
    usual = documented_arrays("Every learner", '`"textbook"`', '`"fitted"`', '`"stream"`')
    assert held - usual == documented_arrays("Only where they apply")
