"""What the regressor and the classifier share: the parameters, and the way from the user's call to the Rust core."""

import copy
import dataclasses
import functools
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from gdrs import (
    _core,
    _dask,
    _fitting,
    _frames,
    _matching,
    _model_file,
    _params,
    _progress,
    _rows,
    _schema,
    _summary_request,
    _tuning,
)
from gdrs._attributes import FittedAttributes
from gdrs._by_column import Columns
from gdrs._fitted import Fitted, Stream
from gdrs._matching import Options
from gdrs._progress import Callback
from gdrs._rows import Array, Floats, Matrix
from gdrs._sklearn import SklearnProtocol
from gdrs._sources import Block, Encoding, InBlocks, InMemory, Source, scored_rows
from gdrs._summary import Summary
from gdrs._table import Table

# What `_core.Model.predict` can return.
MARGINS, CLASS, PROBABILITIES, LOG_PROBABILITIES = range(4)
_USUAL = Options()
# A value for each coefficient, or for some columns by name.
ByColumn = Sequence[float] | Floats | Mapping[Any, float]


@dataclasses.dataclass(eq=False, repr=False)
class Estimator(SklearnProtocol, FittedAttributes):
    method: Literal["batch", "sgd", "minibatch"] = "batch"
    _: dataclasses.KW_ONLY
    learning_rate: float | Literal["auto"] = "auto"
    learning_rate_decay: float = 0.0
    optimizer: Literal["plain", "momentum", "nesterov", "adagrad", "rmsprop", "adam"] = "plain"
    momentum: float = 0.9
    reduction: Literal["mean", "sum"] = "mean"
    batch_size: int = 128
    max_iter: int = 1000
    tol: float | None = 1e-8
    l1: float | Literal["cv"] | ByColumn = 0.0
    l2: float | Literal["auto", "cv"] | ByColumn = 0.0
    cv: Any = 5
    bounds: Sequence[Any] | Mapping[Any, Any] | None = None
    offset: str | int | None = None
    fit_intercept: bool = True
    shuffle: bool = True
    half_life: float | Literal["auto"] | None = None
    prior: Literal["auto"] | None = "auto"
    categorical: Sequence[str | int] | None = None
    missing: Literal["error", "learn"] = "error"
    random_state: Any = 0
    n_jobs: int | None = None
    verbose: bool = False

    # Reads all the parameters at once, fast enough to notice a change in every one-row `partial_fit`.
    _read_params: ClassVar["operator.attrgetter[tuple[Any, ...]]"]

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        coef_init: Any = None,
        intercept_init: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Learns from scratch. After any error, or Ctrl-C, the model is as it was.

        `X` is a table (a pandas, polars or Dask frame, an Arrow stream or a list of dicts), whose text, dates and
        gaps are taken as they are; or an array, a list of rows, a SciPy sparse matrix or a Dask array. A
        `sample_weight` of 2 is the same as repeating the row, and 0 as dropping it. The descent starts from zero, or
        from `coef_init` and `intercept_init`. `callback` gets an `EpochState` after each epoch, and can return True
        to stop.
        """
        checked = self._checked()
        rows, options = (X, y, sample_weight), self._options()
        source = _dask.OnWorkers(*rows, checked, options) if _dask.is_lazy(X) else InMemory(*rows, options)
        return self._fit(source, checked, callback, coef_init, intercept_init)

    def fit_blocks(self, open_blocks: Callable[[], Iterable[Any]], *, callback: Callback | None = None) -> Self:
        """Like `fit`, holding one block of rows at a time.

        `open_blocks()` is called for each pass, and yields the same rows each time, as `(X, y)` or `(X, y, weights)`.
        """
        return self._fit(InBlocks(open_blocks, self._options()), self._checked(), callback)

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        errors: Literal["classical", "robust"] = "classical",
        groups: Any = None,
        level: float = 0.95,
    ) -> Summary:
        """The coefficients with their standard errors, p-values and confidence limits, given the rows of `fit`.

        `errors="robust"` (HC1) allows each row its own variance. `groups`, a label for each row, clusters the errors.
        Weights count as repeats. Where errors would mislead, as under a penalty, a `ValueError` says why.
        """
        return _summary_request.of_rows(self, (X, y, sample_weight), errors, groups, level)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, for `gdrs.load`. If writing fails or is killed, a file already at `path` stays whole."""
        fitted = self._learned()
        params = self._own_params() | {"categorical": list(self._options().categorical) or None}
        _model_file.write(path, _model_file.Contents(params, *fitted.export(), fitted.table))

    def __copy__(self) -> Self:
        """A shallow copy would learn whatever the original does."""
        return copy.deepcopy(self)

    def _checked(self) -> _params.Checked:
        # Checking takes longer than a small fit, so it is remembered. Other seeds draw anew each time.
        if type(self.random_state) is int:
            kind: Any = type(self)
            try:
                return _checked_once(kind, *self._read_params(self))
            except TypeError:  # A parameter such as a dict cannot be a key.
                pass
        return _params.check(self._own_params())

    def _options(self, fitted: Fitted | None = None) -> Options:
        is_usual = self.categorical is None and self.n_jobs is None and self.missing == "error"
        options = _USUAL if is_usual else Options.of(self.categorical, self.missing, _params.threads(self.n_jobs))
        return options._replace(markers=fitted.markers) if fitted and fitted.markers else options

    def _start_blank(self, columns: int, classes: Array | None, targets: int = 1) -> None:
        checked = self._checked()
        model = _blank(columns, _settings(checked, None if classes is None else len(classes)), targets)
        self._fitted = Fitted(model, checked.fit_intercept, classes=classes)

    def _encoding(self, source: Source, half_life: float | None) -> tuple[Encoding, Array | None, Floats | None]:
        """How a fit's targets are encoded; and for a classifier, its classes and their weights."""
        raise NotImplementedError

    def _fit(
        self,
        source: Source,
        checked: _params.Checked,
        callback: Callback | None,
        coef_init: Any = None,
        intercept_init: Any = None,
    ) -> Self:
        _params.check_for_fit(checked)
        encoding, classes, class_totals = self._encoding(source, checked.half_life)
        class_count = None if classes is None else len(classes)
        settings, starts = _settings(checked, class_count), None
        if checked.is_by_column:
            if source.columns is None:
                source.summaries(with_classes=False)
            columns = Columns(source.schema, source.columns or 0, may_grow=False)
            settings = columns.settings(settings, self._own_params(), source.targets)
        if source.columns and not (coef_init is None and intercept_init is None):
            starts = _fitting.starts(coef_init, intercept_init, source, class_count, checked.fit_intercept)
        choice = _tuning.choice(checked, self.cv, source) if any(checked.chooses) else None
        observer = functools.partial(_progress.observer, callback, bool(self.verbose), self._shaped)
        model = _fitting.Job(source, encoding, checked, settings, choice, starts, observer).run()
        if source.schema is not None:
            model.set_schema(source.schema)
        if class_totals is not None:
            model.set_class_totals(class_totals.tolist())
        self._fitted = Fitted(model, checked.fit_intercept, classes)
        return self

    def _learn_as_it_is(self, fitted: Fitted, X: Any, y: Any, sample_weight: Any) -> bool:
        """Plain arrays under unchanged parameters need nothing from Python. False if these rows do."""
        return (
            self.missing == "error"
            and fitted.model.takes_arrays
            and (stream := self._current_stream(fitted)) is not None
            and fitted.model.learn(X if type(X) is np.ndarray else _rows.as_is(X), y, sample_weight, stream.settings)
        )

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, encoding: Encoding) -> None:
        if _dask.is_lazy(X):
            raise TypeError("partial_fit takes rows in memory: call fit, or compute the Dask collection piece by piece")
        if np.isscalar(y):
            X, y = [X] if isinstance(X, Mapping) or (not _frames.is_table(X) and np.ndim(X) == 1) else X, [y]
        if self._fitted is None and self._begin_stream(X, y, sample_weight, encoding):
            return
        fitted = self._learned()
        if encoding.classes is not fitted.classes and not np.array_equal(
            np.asarray(encoding.classes), np.asarray(fitted.classes)
        ):
            raise ValueError(f"classes={encoding.classes} is not the same as the model's, {fitted.classes}")
        stream, options = self._current_stream(fitted), self._options(fitted)
        block = Block.read(X, y, sample_weight, read_x=lambda X: self._later(fitted, X, options, learning=True))
        if not self._learn_block(fitted.model, block, encoding, stream, options):
            raise self._wrong_width(fitted, block.x)

    def _learn_block(
        self, model: _core.Model, block: Block, encoding: Encoding, stream: Stream, options: Options
    ) -> bool:
        """False for a matrix of the wrong width."""
        rows, settings = encoding.apply(block), stream.settings
        if isinstance(block.x, Table):
            survey = _schema.survey_for_stream(block.x, block.weights, model, options)
            if stream.columns is not None and (schema := model.schema) is not None:
                grown = schema.grown(survey)
                del schema  # While it is held, the update would have to copy it.
                if grown.width != stream.columns:
                    settings = self._laid_out(settings, model, grown, grown.width)
            _core.learn_table(model, rows, survey, options.learns_gaps, settings)
            return True
        try:
            return model.learn(*rows, settings)
        except ValueError as error:
            _schema.name_the_column(error, model.schema)
            raise

    def _begin_stream(self, X: Any, y: Any, sample_weight: Any, encoding: Encoding) -> bool:
        """False if another thread's first call has come in between, so that these rows must join its model."""
        stream = self._stream(None, None if encoding.classes is None else len(encoding.classes))
        settings, options = stream.settings, self._options()
        block = Block.read(X, y, sample_weight, read_x=lambda X: _schema.first(X, options))
        columns = 0 if isinstance(block.x, Table) else block.x.shape[1]
        model = _blank(columns, settings, block.targets if encoding.classes is None else 1)
        schema = _schema.blank(block.x.origin) if isinstance(block.x, Table) else _schema.of_matrix(X)
        if schema is not None:
            model.set_schema(schema)
        first = Fitted(model, bool(self.fit_intercept), encoding.classes)
        self._learn_block(model, block, encoding, self._current_stream(first) if model.columns else stream, options)
        return model.rows_seen == 0 or vars(self).setdefault("_fitted", first) is first

    def _learn_record(self, fitted: Fitted, record: Any, target: Any, weight: Any) -> bool:
        """False, with nothing learned, for a record that has to go to `partial_fit`."""
        _, settings, reading, _ = self._current_stream(fitted)
        return _core.learn_record(fitted.model, record, (target, weight), reading, settings)

    def _current_stream(self, fitted: Fitted) -> Stream:
        stream = fitted.stream
        try:
            if (
                stream is not None
                and (stream.columns is None or stream.columns == fitted.model.columns)
                and stream.params == self._read_params(self)
            ):
                return stream
        except ValueError:  # One array has been replaced by another.
            pass
        stream = fitted.stream = self._stream(fitted, fitted.class_count)
        return stream

    def _stream(self, fitted: Fitted | None, class_count: int | None) -> Stream:
        params, checked, options = self._read_params(self), self._checked(), self._options(fitted)
        _params.check_for_stream(checked)
        _tuning.check_chosen(checked, fitted.model if fitted else None)
        checked = checked._replace(is_by_column=checked.is_by_column or any(checked.chooses))
        if fitted and fitted.fit_intercept != checked.fit_intercept:
            raise ValueError("fit_intercept cannot change once a model has learned rows: set it back, or call fit")
        _schema.check_categorical(fitted.model.schema if fitted else None, options)
        settings, columns = _settings(checked, class_count), 0 if checked.is_by_column else None
        if checked.is_by_column and fitted and (columns := fitted.model.columns):
            settings = self._laid_out(settings, fitted.model, fitted.model.schema, columns)
        return Stream(params, settings, (options.learns_gaps, options.markers, options.keys), columns)

    def _laid_out(
        self, settings: _core.Settings, model: _core.Model, schema: _core.Schema | None, count: int
    ) -> _core.Settings:
        """For a stream that has, or is about to have, these columns."""
        columns = Columns(schema, count, may_grow=True, has_rows=model.rows_seen > 0)
        return columns.settings(settings, _tuning.as_chosen(self._own_params(), model), model.target_count)

    def _later(self, fitted: Fitted, X: Any, options: Options, *, learning: bool) -> Matrix | Table:
        schema = fitted.model.schema
        if schema is None:
            return _schema.by_position(X, fitted.model.columns)
        return _matching.read(X, schema, options, learning=learning)

    def _wrong_width(self, fitted: Fitted, x: Matrix | Table) -> ValueError:
        features, columns = self.n_features_in_, fitted.model.columns
        encoded = "" if features == columns else f", or {columns} columns that are encoded like coef_"
        return ValueError(
            f"X has {x.shape[1]} features, but {type(self).__name__} is expecting {features} features as input{encoded}"
        )

    def _apply(self, fitted: Fitted, X: Any, output: int) -> Floats:
        """The model's flat output for rows in memory."""
        model, threads = fitted.model, None if self.n_jobs is None else _params.threads(self.n_jobs)
        try:
            # A plain array of the right width needs nothing from Python.
            if self.missing == "error" and model.takes_arrays:
                result = model.predict(X if type(X) is np.ndarray else _rows.as_is(X), output, threads)
                if result is not None:
                    return result
            options = self._options(fitted)
            x = self._later(fitted, X, options, learning=False)
            if isinstance(x, Table):
                return _core.predict_table(model, x, options.learns_gaps, output, threads)
            result = model.predict(x, output, threads)
        except ValueError as error:
            _schema.name_the_column(error, model.schema)
            raise
        if result is None:
            raise self._wrong_width(fitted, x)
        return result

    def _apply_one(self, record: Any, output: int) -> Any:
        """A float, or a list if the output has several values."""
        fitted = self._fitted or self._learned()
        result = _core.predict_record(fitted.model, record, self.missing == "learn", fitted.markers, output)
        return np.squeeze(self._apply(fitted, _frames.of_one(record), output)).tolist() if result is None else result

    def _for_scoring(self, X: Any, y: Any, sample_weight: Any) -> tuple[Array, Array, Floats]:
        """The predictions, the targets, and weights that add up to one."""
        predicted, y, weights = scored_rows(X, self.predict(X), y, sample_weight)
        if y.shape != predicted.shape:
            raise ValueError(f"y must have the shape of the predictions, {predicted.shape}, not {y.shape}")
        weights = np.ones(len(y)) if weights is None else _rows.finite(weights, "sample_weight", signed=False)
        if not weights.any():
            raise ValueError("there are no rows to score: X is empty, or every sample_weight is zero")
        return predicted, y, weights / weights.sum()

    def predict(self, X: Any) -> Any:
        raise NotImplementedError


_settings = functools.lru_cache(maxsize=32)(_core.Settings)


@functools.lru_cache(maxsize=32, typed=True)
def _checked_once(cls: type[Estimator], *params: Any) -> _params.Checked:
    return _params.check(dict(zip((field.name for field in dataclasses.fields(cls)), params, strict=False)))


def parameter_reader(cls: type[Estimator]) -> "operator.attrgetter[tuple[Any, ...]]":
    return operator.attrgetter(*(field.name for field in dataclasses.fields(cls)))


def _blank(columns: int, settings: _core.Settings, targets: int) -> _core.Model:
    model = _core.Model(columns, settings)
    return model if targets == 1 else _core.Model.of_targets([model] * targets)
