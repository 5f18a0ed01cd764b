"""The way from a call of `summary` to the core."""

from collections.abc import Callable, Iterable
from typing import Any

from gdrs import _core, _schema, _summary_notes, _summary_rows
from gdrs._by_column import Columns
from gdrs._interval import checked_level
from gdrs._sources import Encoding
from gdrs._summary import Summary
from gdrs._summary_rows import Reader, Training


def of_rows(estimator: Any, rows: tuple[Any, Any, Any], errors: object, groups: Any, level: object) -> Summary:
    if not isinstance(errors, str) or errors not in ("classical", "robust"):
        raise ValueError(f'errors must be "classical" or "robust", not {errors!r}. For clustered errors, give groups')

    def read(reader: Reader) -> Training:
        return _summary_rows.of_rows(reader, estimator._checked(), *rows, groups)

    return _summarise(estimator, read, errors == "robust", checked_level(level))


def of_blocks(estimator: Any, open_blocks: Callable[[], Iterable[Any]]) -> Summary:
    """For the command."""
    return _summarise(estimator, lambda reader: _summary_rows.of_blocks(reader, open_blocks), False, 0.95)


def check_parameters(estimator: Any) -> None:
    """Refuses what the parameters alone rule out. The core knows the penalties that the model learned under."""
    checked = estimator._checked()
    if any(checked.chooses):
        name = "l1" if checked.chooses[0] else "l2"
        reason = f'{name}="cv" chooses from the same rows how far to shrink the coefficients. Fit with {name}=0'
    elif checked.half_life is not None:
        reason = "half_life is for coefficients that drift, and errors are for ones that do not. Fit without it"
    elif getattr(estimator, "class_weight", None) is not None:
        reason = "class_weight counts rows that were never observed. Fit without it, and give repeats as sample_weight"
    else:
        return
    raise ValueError(f"standard errors would mislead: {reason}")


def _summarise(estimator: Any, read: Callable[[Reader], Training], is_robust: bool, level: float) -> Summary:
    fitted = estimator._learned()
    if fitted.target_count > 1:
        raise ValueError(f"summary is for one target, and this model has {fitted.target_count}: fit a model to each")
    check_parameters(estimator)
    model, schema = fitted.model, fitted.model.schema
    settings = _core.Settings(estimator._checked()._replace(fit_intercept=fitted.fit_intercept), fitted.class_count)
    if estimator.bounds is not None:
        settings = Columns(schema, model.columns, may_grow=True).settings(settings, estimator._own_params(), 1)
    _core.check_summary(model, settings)
    training = read(Reader(schema, model.columns, estimator._options(fitted), Encoding(fitted.classes)))
    try:
        stated = _core.summarise(model, training.rows, settings, is_robust, training.groups, level)
    except ValueError as error:
        _schema.name_the_column(error, schema)
        raise
    return _summary_notes.described(estimator, stated, is_robust, level)
