"""The attributes that end in an underscore, as views of the one `Fitted` object."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gdrs import _core, _description, _frames, _matching, _rows, _tuning
from gdrs._errors import NotFittedError, problem
from gdrs._fitted import Fitted, each_target
from gdrs._rows import Array, Floats


class FittedAttributes:
    _fitted: Fitted | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def _learned(self) -> Fitted:
        if self._fitted is None:
            raise problem(
                NotFittedError, f"this {type(self).__name__} is not fitted yet: call fit or partial_fit first"
            )
        return self._fitted

    @staticmethod
    def _shaped(coef: Floats, intercepts: Floats) -> tuple[Floats, Any]:
        """The core's flat parameters, in the shapes of `coef_` and `intercept_`."""
        raise NotImplementedError

    def _start_from(self, coef: Floats) -> None:
        """Makes a blank model for a `coef_` that is assigned before any fit."""
        raise NotImplementedError

    @property
    def coef_(self) -> Floats:
        """The coefficients, in the units of X and y. What you assign or edit is used from then on."""
        return self._shaped(*self._learned().model.parameters())[0]

    @coef_.setter
    def coef_(self, value: Any) -> None:
        if self._fitted is None:
            self._start_from(_rows.finite(value, "coef_"))
        model = self._learned().model
        model.assign(_rows.shaped_like(_matching.in_order_of(model.schema, value), "coef_", self.coef_.shape), None)

    @property
    def intercept_(self) -> Any:
        """The intercept: a float for a regressor, an array for a classifier. It can be assigned."""
        return self._shaped(*self._learned().model.parameters())[1]

    @intercept_.setter
    def intercept_(self, value: Any) -> None:
        intercepts = _rows.shaped_like(value, "intercept_", np.shape(self.intercept_))
        self._learned().model.assign(None, intercepts.tolist())

    @property
    def l1_(self) -> Floats:
        """The lasso penalty in use for each coefficient."""
        return self._in_order(self._each_target(lambda model: model.l1))

    @property
    def l2_(self) -> Floats:
        """The ridge penalty in use for each coefficient."""
        return self._in_order(self._each_target(lambda model: model.l2))

    @property
    def path_(self) -> Any:
        """The `PenaltyPath` that "cv" chose on, or for several targets a list of them."""
        fitted = self._learned()
        each = each_target(fitted.model)
        paths = [_tuning.path_of(own, fitted.model.schema, has_classes=fitted.classes is not None) for own in each]
        return paths if len(paths) > 1 else paths[0]

    def _each_target(self, read: Callable[[_core.Model], Any]) -> Any:
        """The model's value, or an array with one for each of several targets."""
        values = list(map(read, each_target(self._learned().model)))
        return values[0] if len(values) == 1 else np.array(values)

    def _in_order(self, by_column: Floats) -> Floats:
        order = None if (schema := self._learned().model.schema) is None else schema.order()
        return by_column if order is None else by_column[..., order]

    @property
    def loss_curve_(self) -> list[float]:
        """For each epoch of the last fit, the objective as it saw it: every row's loss just before its step."""
        return self._learned().model.loss_curve

    @property
    def n_iter_(self) -> int:
        """The epochs of the last fit."""
        return len(self.loss_curve_)

    @property
    def gap_(self) -> float | None:
        """An estimate of `(f - f*) / f*`, erring high. None with `tol=None`, and once the coefficients have changed."""
        verdict = self._learned().model.verdict
        return verdict[0] if verdict else None

    @property
    def converged_(self) -> bool | None:
        """Whether `gap_ <= tol`. None when `gap_` is."""
        verdict = self._learned().model.verdict
        return verdict[1] if verdict else None

    @property
    def n_samples_seen_(self) -> int:
        """The rows learned, by the last fit and since. Weightless rows do not count."""
        return self._learned().model.rows_seen

    @property
    def online_loss_(self) -> float | None:
        """The mean loss of the rows given to `partial_fit`, each measured before it was learned. None at first."""
        return self._learned().model.online_loss

    @property
    def half_life_(self) -> float | None:
        """The half-life behind the coefficients, given or chosen by a stream. None if nothing is forgotten."""
        rows = self._learned().model.half_life
        if rows is None:
            stated = vars(self)["half_life"]
            return None if stated is None or stated == "auto" else float(stated)
        return rows if rows < np.inf else None

    @property
    def n_features_in_(self) -> int:
        """The columns of X. For a table, `coef_` may be longer."""
        model = self._learned().model
        schema = model.schema
        return model.columns if schema is None else len(schema)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the table's columns."""
        schema = self._learned().model.schema
        if schema is None or schema.origin == "unnamed":
            raise AttributeError("feature_names_in_ exists only after learning a table whose column names are text")
        return np.array(schema.names(), dtype=object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: Any) -> None:
        if len(names) != self.n_features_in_:
            raise ValueError(f"feature_names_in_ needs {self.n_features_in_} names, not {len(names)}")
        model = self._learned().model
        model.set_schema(_description.renamed(model.schema, [str(name) for name in names]))

    @property
    def coef_names_(self) -> Array:
        """What each coefficient stands for, such as `size`, `town=Oslo` or `age missing`."""
        model = self._learned().model
        schema = model.schema
        return np.array(_frames.made_up_names(model.columns) if schema is None else schema.coef_names(), dtype=object)

    @property
    def table_(self) -> dict[str, Any]:
        """The `gdrs` command's description of the file that it fitted."""
        fitted = self._learned()
        if fitted.table is None:
            raise AttributeError("table_ exists only in a model that the gdrs command has made")
        return _description.with_levels(fitted.table, fitted.model.schema)

    @table_.setter
    def table_(self, table: dict[str, Any]) -> None:
        self._learned().describe(table)

    def _features(self) -> list[_description.Feature] | None:
        """None for a model that began with an array."""
        schema = self._learned().model.schema
        return None if schema is None else _description.features(schema)
