"""Linear models by gradient descent, right on raw data by default.

>>> import gdrs
>>> model = gdrs.GDRegressor().fit([[0], [1], [2]], [1, 3, 5])
>>> model.predict([[10]]).round(6)
array([21.])
"""

from gdrs._classifier import GDClassifier
from gdrs._core import __version__
from gdrs._errors import ConvergenceWarning, DivergenceError, NotFittedError, SeparationWarning
from gdrs._load import load
from gdrs._plot import plot_loss, plot_path
from gdrs._plot_penalty import plot_penalty
from gdrs._progress import EpochState
from gdrs._regressor import GDRegressor
from gdrs._summary import Summary
from gdrs._tuning import PenaltyPath

__all__ = [
    "ConvergenceWarning",
    "DivergenceError",
    "EpochState",
    "GDClassifier",
    "GDRegressor",
    "NotFittedError",
    "PenaltyPath",
    "SeparationWarning",
    "Summary",
    "__version__",
    "load",
    "plot_loss",
    "plot_path",
    "plot_penalty",
]
