"""Opens a model file."""

import os

from gdrs import _model_file
from gdrs._classifier import GDClassifier
from gdrs._fitted import Fitted
from gdrs._regressor import GDRegressor


def load(path: str | os.PathLike[str]) -> GDRegressor | GDClassifier:
    """The model that `save` wrote, ready to predict and to carry on learning. Loading runs no code from the file.

    Raises `ValueError` for a file that is damaged, is not a model, or comes from a newer gdrs.
    """
    path = os.fspath(path)
    try:
        params, model, arrays, table = _model_file.read(path)
        estimator = (GDRegressor if model["classes"] is None else GDClassifier)(**params)
        estimator._checked()
        estimator._options()
        estimator._fitted = Fitted.restore(model, arrays, table)
    except _model_file.MALFORMED as error:
        raise ValueError(f"cannot load {path!r}: it is damaged: its header is malformed ({error!r:.200})") from None
    except ValueError as error:
        raise ValueError(f"cannot load {path!r}: {error}") from None
    return estimator
