"""The road to the optimum, pinned: a change that costs epochs or passes, or moves a result, has to say so here.

`python tests/test_pinned.py` writes the pins anew.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import LOSSES, METHODS, estimator, parameters, targets
from scipy import sparse

PINS = Path(__file__).parent / "fixtures" / "pins.json"
STORES = {"C": np.ascontiguousarray, "Fortran": np.asfortranarray, "CSR": sparse.csr_array}
OPTIONS = {"ridge": {"l2": 1e-3}, "rate": {"learning_rate": 0.05, "max_iter": 3, "tol": None}, "lasso": {"l1": 0.02}}
CASES = [
    " ".join(case)
    for case in itertools.product(LOSSES, METHODS, STORES, OPTIONS)
    if case[3] != "lasso" or case[1] == "batch"
]


def road(case):
    """The epochs, the passes and the parameters. The rows come from a formula, because random generators change."""
    loss, method, store, options = case.split()
    waves = np.sin(np.arange(1, 901)[:, None] * np.sqrt([2, 3, 5, 7]))
    X = np.maximum(waves[:, :3] + waves[:, :1], 0) * [1, 2, 0.5]
    y = X @ [1, -0.5, 0.1] + 1.5 * waves[:, 3]
    y = np.digitize(y, [-0.3, 0.6][: len(set(targets(loss, y))) - 1]) if loss in ("logistic", "softmax") else y
    passes = []
    model = estimator(loss, method, **OPTIONS[options])
    model.fit_blocks(lambda: passes.append(1) or [(STORES[store](X), y)])
    return [model.n_iter_, len(passes), parameters(model).round(9).tolist()]


@pytest.mark.parametrize("case", CASES)
def test_epochs_passes_and_coefficients_are_as_pinned(case):
    (*counts, theta), (*pinned_counts, pinned_theta) = road(case), json.loads(PINS.read_text())[case]
    assert counts == pinned_counts
    assert_allclose(theta, pinned_theta, atol=1e-8)


if __name__ == "__main__":
    PINS.write_text("{\n" + ",\n".join(f'"{case}": {json.dumps(road(case))}' for case in CASES) + "\n}\n")
