"""Files of format version 1, which every release must open.

NEVER REGENERATE the files in fixtures/, and never change `rows`, from which they were made. They stand for the files
that users have. If a test here fails, fix the loader. A new format version gets new files beside these.

Each model was fitted to the first OLD - 10 rows (one epoch in order, for a numeric rate), and then given the next ten
in one call of partial_fit.
"""

from pathlib import Path

import numpy as np
import pytest
from model_format import stored_theta, unpack
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LinearRegression, LogisticRegression
from streams import CLASS_COUNTS, Textbook, aged, exact_predictions, margins, pieces, rms, theta

import gdrs

FIXTURES = Path(__file__).parent / "fixtures"
OLD, ALL = 600, 1200
LABELS = np.array(["cold", "mild", "warm"])
APPROXIMATE = ["newton-logistic", "newton-softmax", "adaptive-squared_error", "adaptive-logistic"]
TEXTBOOK = ["textbook-huber", "textbook-softmax"]


def rows(name):
    """Rows from a formula, because random generators change. After OLD rows, one coefficient changes its sign."""
    learner, loss = name.split("-")
    count = np.arange(1, ALL + 1)
    waves = np.sin(count[:, None] * np.sqrt([2, 3, 5, 7]))
    y = waves @ [1, -0.5, 0.3, 1] + 0.3 - 2 * waves[:, 0] * (count > OLD)
    X = np.zeros((ALL, 513 if learner == "adaptive" else 3))
    X[:, [0, 1, -1]] = waves[:, :3]
    edges = {0: None, 2: [0], 3: [-0.5, 0.5]}[CLASS_COUNTS[loss]]
    return X, y if edges is None else np.digitize(y, edges), 1.0 + count % 3


def path_of(name):
    return FIXTURES / f"v1-{name}.gdrs"


def carried_on(name, end=ALL):
    (X, y, weights), model = rows(name), gdrs.load(path_of(name))
    targets = LABELS[y] if isinstance(model, gdrs.GDClassifier) else y
    return model.partial_fit(X[OLD:end], targets[OLD:end], sample_weight=weights[OLD:end])


@pytest.mark.parametrize("name", ["newton-squared_error", *APPROXIMATE, *TEXTBOOK])
def test_a_file_opens_and_predicts_by_its_stored_coefficients(name):
    (X, _, _), model = rows(name), gdrs.load(path_of(name))
    header, arrays = unpack(path_of(name).read_bytes(), 1)
    stored, classes = stored_theta(header, arrays), CLASS_COUNTS[name.split("-")[1]]
    assert name.startswith(header["model"]["learner"])
    assert_allclose(margins(model, X), np.squeeze(X @ stored[:, :-1].T + stored[:, -1]), atol=1e-12)
    assert_array_equal(getattr(model, "classes_", LABELS[:0]), LABELS[:classes])
    assert model.n_samples_seen_ == OLD
    assert header["params"].items() <= model.get_params().items()


def test_least_squares_carries_on_to_the_exact_fit_of_aged_rows():
    name = "newton-squared_error"
    X, y, weights = rows(name)
    for model, end in (gdrs.load(path_of(name)), OLD), (carried_on(name), ALL):
        expected = exact_predictions(X[:end], y[:end], aged(weights[:end], 400), at=X, l2=0.01)
        assert_allclose(model.predict(X), expected, atol=1e-5)
        assert list(model.feature_names_in_) == ["a", "b", "c"]


@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_numeric_rate_carries_on_with_its_decay_and_mean_weight(name):
    model = carried_on(name)
    expected = Textbook(model, name.split("-")[1], np.zeros_like(theta(model)))
    for piece in pieces(*rows(name), cuts=[OLD - 10, OLD]):
        expected.learn(*piece)
    assert_allclose(theta(model), expected.theta, atol=1e-12)


@pytest.mark.parametrize("name", APPROXIMATE)
def test_other_learners_move_as_an_exact_fit_does_when_it_gets_the_new_rows(name):
    (X, y, weights), end = rows(name), OLD + 30
    peer = LinearRegression() if name.endswith("squared_error") else LogisticRegression(tol=1e-8)
    old, new = (margins(peer.fit(X[:stop], y[:stop], weights[:stop]), X) for stop in (OLD, end))
    loaded = margins(gdrs.load(path_of(name)), X)
    assert rms(loaded - old) < 0.05 * rms(old)
    move, exact_move = (margins(carried_on(name, end), X) - loaded).ravel(), (new - old).ravel()
    assert np.corrcoef(move, exact_move)[0, 1] > 0.9
    assert 0.67 < rms(move) / rms(exact_move) < 1.5
