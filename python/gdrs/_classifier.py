"""The estimator for class labels."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, Literal, Self

import numpy as np

from gdrs import _dask, _frames, _labels, _rows
from gdrs._estimator import CLASS, LOG_PROBABILITIES, MARGINS, PROBABILITIES, ByColumn, Estimator, parameter_reader
from gdrs._rows import Array, Floats
from gdrs._sources import Encoding, Source


@dataclasses.dataclass(eq=False, repr=False)
class GDClassifier(Estimator):
    """Logistic regression for two classes and softmax for more, learned by gradient descent.

    It minimises `mean(log loss) + l1 * |coef_|_1 + l2 / 2 * |coef_|^2` on the columns as they are. The parameters are
    those of `GDRegressor`, without `loss` and those of a single loss, and with:

    Parameters
    ----------
    l2 : "auto", "cv", float, array or dict
        "auto" is a mild penalty that does not depend on units: that of `StandardScaler` and `LogisticRegression()` on
        continuous columns, with rare indicators left unscaled. A number is a plain penalty on `coef_`.
    class_weight : None, "balanced" or dict
        Multiplies the weight of each class's rows. "balanced" gives every class the same total.
    """

    _: dataclasses.KW_ONLY
    l2: float | Literal["auto", "cv"] | ByColumn = "auto"
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learns more rows. A call is all or nothing. Unless `fit` came first, the first call lists all `classes`."""
        fitted = self._fitted
        # One row of plain arrays needs nothing from Python but its class's number.
        if (
            fitted is not None
            and type(y) is np.ndarray
            and y.shape == (1,)
            and y.dtype.kind in "biufU"
            and (self.class_weight is None or self.class_weight == "balanced")
            and (classes is None or _are_all(classes, fitted.numbers))
            and (target := fitted.targets.get(y.item())) is not None
            and self._learn_as_it_is(fitted, X, target, sample_weight)
        ):
            return self
        if classes is not None:
            known = _labels.tally(_rows.plain(classes, "classes").ravel()).labels
            _labels.check_enough(known)
        elif fitted is not None:
            known = self.classes_
        else:
            raise ValueError(
                "classes must be passed on the first call to partial_fit or learn_one, with every label to come"
            )
        factors = _labels.class_factors(self.class_weight, known, None)
        self._partial_fit(X, y, sample_weight, Encoding(known, factors))
        return self

    def learn_one(self, record: Any, y: Any, weight: float = 1.0, *, classes: Any = None) -> Self:
        """Learns one record, such as a dict. Unless `fit` came first, the first call lists all `classes`."""
        fitted = self._fitted
        number = fitted.numbers.get(y) if fitted is not None and isinstance(y, Hashable) else None
        if fitted is not None and number is not None and (classes is None or _are_all(classes, fitted.numbers)):
            factors = _labels.class_factors(self.class_weight, self.classes_, None)
            if self._learn_record(fitted, record, number, weight if factors is None else weight * factors[number]):
                return self
        return self.partial_fit(_frames.of_one(record), [y], classes, [weight])

    def predict_one(self, record: Any) -> Any:
        """The likeliest class of one record, such as a dict."""
        return self._learned().labels[int(self._apply_one(record, CLASS))]

    def predict_proba_one(self, record: Any) -> dict[Any, float]:
        """The probability of each class, for one record."""
        return dict(zip(self._learned().labels, self._apply_one(record, PROBABILITIES), strict=True))

    def predict(self, X: Any) -> Any:
        """The likeliest class of each row."""
        if type(X) is not np.ndarray and _dask.is_lazy(X):
            return _dask.apply(self, "predict", X)
        fitted = self._learned()
        assert fitted.classes is not None
        return fitted.classes.take(self._apply(fitted, X, CLASS).astype(np.intp))

    def predict_proba(self, X: Any) -> Any:
        """Each row's probability of each class, in the order of `classes_`."""
        return self._per_class("predict_proba", X, PROBABILITIES)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`, which stays finite where that rounds to zero."""
        return self._per_class("predict_log_proba", X, LOG_PROBABILITIES)

    def decision_function(self, X: Any) -> Any:
        """`h(x)`: for two classes the log odds of the second, and for more, one score for each."""
        return self._per_class("decision_function", X, MARGINS)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that `predict` gets right."""
        predicted, y, weights = self._for_scoring(X, y, sample_weight)
        _labels.merge([_labels.tally(y), _labels.tally(self.classes_)])  # refuses labels that could never match
        return float(np.average(predicted == y, weights=weights))

    @property
    def classes_(self) -> Array:
        """The labels, sorted. Assigning them renames the classes, or names those of a `coef_` yet to be assigned."""
        classes = self._learned().classes
        assert classes is not None
        return classes

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        given = _rows.plain(labels, "classes_")
        classes = _labels.tally(given.ravel()).labels
        _labels.check_enough(classes)
        if not np.array_equal(classes, given):
            raise ValueError(f"classes_ must be distinct and sorted, like the rows of coef_, not {labels!r:.200}")
        if self._fitted is None:
            vars(self)["_coming_classes"] = classes
        elif len(classes) != self._fitted.class_count:
            raise ValueError(f"classes_ needs {self._fitted.class_count} labels, not {len(classes)}")
        else:
            self._fitted.name_classes(classes)

    def _start_from(self, coef: Floats) -> None:
        outputs = len(coef) if coef.ndim == 2 else 1
        classes = vars(self).get("_coming_classes", np.arange(max(outputs, 2)))
        if coef.ndim not in (1, 2) or coef.size == 0 or outputs != (len(classes) if len(classes) > 2 else 1):
            raise ValueError(
                f"coef_ needs one row for two classes, or else one for each, but there are {len(classes)} classes and "
                f"its shape is {coef.shape}"
            )
        self._start_blank(coef.shape[-1], classes)
        vars(self).pop("_coming_classes", None)

    def _per_class(self, method: str, X: Any, output: int) -> Any:
        if type(X) is not np.ndarray and _dask.is_lazy(X):
            return _dask.apply(self, method, X)
        fitted = self._learned()
        flat = self._apply(fitted, X, output)
        return flat if output == MARGINS and fitted.class_count == 2 else flat.reshape(-1, fitted.class_count or 1)

    @staticmethod
    def _shaped(coef: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        return coef.reshape(len(intercepts), -1), intercepts[:]

    def _encoding(self, source: Source, half_life: float | None) -> tuple[Encoding, Array, Floats]:
        labels, totals = _labels.merge(
            [summary.classes for summary in source.summaries(with_classes=True) if summary.classes]
        )
        if not totals.any():
            raise ValueError("every sample_weight is zero, so there are no rows and no class to fit")
        factors = _labels.class_factors(self.class_weight, labels, totals)
        # A weightless row is a dropped row, so a class that has only such rows does not exist.
        exists = (totals if factors is None else totals * factors) > 0
        _labels.check_enough(labels[exists])
        numbers = None if exists.all() else np.maximum(np.cumsum(exists) - 1.0, 0.0)
        return Encoding(labels, factors, half_life, numbers), labels[exists], totals[exists]


def _are_all(classes: Any, numbers: dict[Any, int]) -> bool:
    """Whether `classes` is a flat list of just these labels."""
    try:
        return set(classes) == numbers.keys()
    except TypeError:
        return False


GDClassifier._read_params = parameter_reader(GDClassifier)
