"""The estimator for numeric targets."""

import dataclasses
import statistics
from typing import Any, Literal, Self

import numpy as np

from gdrs import _dask, _deviance, _frames, _interval, _pinball, _rows
from gdrs._estimator import MARGINS, Estimator, parameter_reader
from gdrs._rows import Floats
from gdrs._sources import Encoding, Source

_AS_THEY_ARE = Encoding()


@dataclasses.dataclass(eq=False, repr=False)
class GDRegressor(Estimator):
    """A linear model `h(x) = intercept_ + coef_ . x`, learned by gradient descent.

    It minimises `mean(loss) + l1 * |coef_|_1 + l2 / 2 * |coef_|^2` on the columns as they are. No scaling is needed.

    Parameters
    ----------
    method : "batch", "sgd" or "minibatch"
        Whether a step uses all rows, one row, or `batch_size` rows.
    learning_rate : "auto" or float
        "auto" is preconditioned descent, which ends at the optimum untuned. A number gives the textbook rule.
    learning_rate_decay : float
        A numeric rate becomes `learning_rate / (1 + learning_rate_decay * updates so far)`.
    optimizer : "plain", "momentum", "nesterov", "adagrad", "rmsprop" or "adam"
        How a numeric rate turns gradients into steps, by PyTorch's formulas.
    momentum : float
        The share of the last step that "momentum" and "nesterov" keep.
    reduction : "mean" or "sum"
        Whether a numeric rate multiplies the mean or the sum of a batch's gradients.
    batch_size : int
        The rows in a step of "minibatch".
    max_iter : int
        The most epochs.
    tol : float or None
        The fit stops once `gap_` is this small. None runs `max_iter` epochs with no test.
    loss : "squared_error", "huber", "poisson", "gamma", "tweedie" or "quantile"
        "huber" resists outliers. "poisson" is for counts, "gamma" for positive amounts, and "tweedie" for amounts that
        may be zero: these three predict `exp(h(x))`. "quantile" predicts a quantile of y.
    huber_delta : float or None
        None takes 1.345 robust standard deviations of the residuals.
    tweedie_power : float
        From 1, which is "poisson", to 2, which is "gamma".
    quantile : float
        The share of y that "quantile" leaves below its prediction.
    l1 : float, "cv", array or dict
        The lasso penalty: for all coefficients, for each, or for some columns by name. The intercept is not penalised.
        "cv" chooses it by cross-validation, on a scale that does not depend on units.
    l2 : float, "auto", "cv", array or dict
        The ridge penalty, likewise. "auto" is a mild one that does not depend on units.
    cv : int, splitter or list of splits
        The folds by which "cv" chooses: their number, or for rows in memory what scikit-learn takes as `cv`.
    bounds : (lower, upper), dict or None
        Limits on the coefficients: each None, a number or an array. Or such a pair for some columns by name.
    offset : name, position or None
        A column of X whose coefficient is held at 1, such as the logarithm of an exposure.
    fit_intercept : bool
        Whether to learn an intercept. Without one, the model passes through the origin.
    shuffle : bool
        Whether "sgd" and "minibatch" visit the rows in a new order each epoch.
    half_life : float, "auto" or None
        The number of later rows after which a row counts half. With "auto" a stream chooses, and a fit forgets nothing.
    prior : "auto" or None
        "auto" makes a stream with `l2=0` cautious while it has few rows. None gives exactly the coefficients of `fit`.
    categorical : list of names or positions, or None
        More columns to take as categories. Text and categorical types are categories anyway.
    missing : "error" or "learn"
        What a gap among numbers is. "learn" gives it the column's mean, and a coefficient of its own.
    random_state : int, None or a NumPy generator
        The seed of the shuffles and the folds.
    n_jobs : int or None
        The threads to use. None or -1 is `OMP_NUM_THREADS`, or else every core. The result does not depend on it.
    verbose : bool
        Print each epoch's objective and gap.
    """

    _: dataclasses.KW_ONLY
    loss: Literal["squared_error", "huber", "poisson", "gamma", "tweedie", "quantile"] = "squared_error"
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    quantile: float = 0.5

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learns more rows, on top of all that the model has learned. A call is all or nothing."""
        fitted = self._fitted
        if fitted is None or not self._learn_as_it_is(fitted, X, y, sample_weight):
            self._partial_fit(X, y, sample_weight, _AS_THEY_ARE)
        return self

    def learn_one(self, record: Any, y: Any, weight: float = 1.0) -> Self:
        """Learns one record, such as a dict. A new level gets a coefficient, and after records so does a new key."""
        fitted = self._fitted
        if fitted is None or not self._learn_record(fitted, record, y, weight):
            self._partial_fit(_frames.of_one(record), [y], [weight], _AS_THEY_ARE)
        return self

    def predict_one(self, record: Any) -> Any:
        """The prediction for one record, such as a dict: a float, or a list of one for each target."""
        return self._apply_one(record, MARGINS)

    def predict(self, X: Any) -> Any:
        """`h(x)` for each row, or under a log link `exp(h(x))`, in float64. A Dask collection gives a lazy one."""
        if type(X) is not np.ndarray and _dask.is_lazy(X):
            return _dask.apply(self, "predict", X)
        fitted = self._learned()
        flat = self._apply(fitted, X, MARGINS)
        return flat if fitted.target_count == 1 else flat.reshape(-1, fitted.target_count)

    def predict_interval(self, X: Any, level: float = 0.95) -> Any:
        """For each row, the lower and upper limits that hold a new `y` with probability `level`. For the squared loss.

        They widen as a row lies further from those learned, and are infinite where those say nothing of it.
        """
        if _dask.is_lazy(X):
            return _dask.apply(self, "predict_interval", X, level)
        return _interval.limits(self, X, level)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared, or D squared: 1 for a perfect fit, and 0 for the best constant. Several targets' are averaged."""
        predicted, y, weights = self._for_scoring(X, y, sample_weight)
        columns = zip(np.atleast_2d(_rows.finite(y, "y").T), np.atleast_2d(predicted.T), strict=True)
        model = self._learned().model
        explained, parameter = (
            (_deviance.explained, model.variance_power)
            if model.quantile is None
            else (_pinball.explained, model.quantile)
        )
        return statistics.fmean(explained(own, predictions, weights, parameter) for own, predictions in columns)

    @property
    def huber_delta_(self) -> Any:
        """The `huber_delta` in use, given or estimated."""
        if self._learned().model.scale is None:
            raise AttributeError('huber_delta_ exists only after learning with loss="huber"')
        return self._each_target(lambda model: model.scale)

    @staticmethod
    def _shaped(coef: Floats, intercepts: Floats) -> tuple[Floats, Any]:
        if len(intercepts) > 1:
            return coef.reshape(len(intercepts), -1), intercepts[:]
        return coef[:], float(intercepts[0])

    def _encoding(self, source: Source, half_life: float | None) -> tuple[Encoding, None, None]:
        if half_life is None:
            return _AS_THEY_ARE, None, None
        source.summaries(with_classes=False)
        return Encoding(half_life=half_life), None, None

    def _start_from(self, coef: Floats) -> None:
        if coef.size == 0 or not (coef.ndim == 1 or (coef.ndim == 2 and len(coef) > 1)):
            raise ValueError(f"coef_ must have one value for each column and target, but its shape is {coef.shape}")
        self._start_blank(coef.shape[-1], None, coef.size // coef.shape[-1])


GDRegressor._read_params = parameter_reader(GDRegressor)
