"""Runs the core's fit for each target that needs one, and says what went wrong in the user's terms."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gdrs import _core, _matching, _progress, _rows, _schema, _separation, _tuning
from gdrs._errors import ConvergenceWarning, warn
from gdrs._params import Checked
from gdrs._rows import Floats
from gdrs._sources import Encoding, Outcome, Source

# The flat coefficients, and the intercepts.
Start = tuple[Floats, list[float]]

# Errors that no one target has caused, or that name it themselves.
_OF_ALL_TARGETS = re.compile(r"(in block \d+: )?(X |sample_weight |y has |y .* at row \d+, column )")


class Job(NamedTuple):
    source: Source
    encoding: Encoding
    checked: Checked
    settings: _core.Settings
    choice: _core.Choice | None
    starts: list[Start] | None
    new_observer: Callable[[], _progress.Observer | None]

    def run(self) -> _core.Model:
        first, _, shared = self._fit_target(0)
        if self.source.targets == 1:
            return first
        others = enumerate(shared or [None] * (self.source.targets - 1), 1)
        return _core.Model.of_targets([first, *(own or self._fit_target(target)[0] for target, own in others)])

    def _fit_target(self, target: int) -> Outcome:
        source, observer, own = self.source, self.new_observer(), self.settings.of_target(target)
        if self.choice is not None:
            own = (own or self.settings).choosing(self.choice)
        may_share = target == 0 and observer is None and own is None
        encoding = self.encoding if may_share else self.encoding._replace(target=target)
        try:
            outcome = source.fit(encoding, own or self.settings, self.starts and self.starts[target], observer)
        except ValueError as error:
            _schema.name_the_column(error, source.schema)
            if not _OF_ALL_TARGETS.match(str(error)):
                error.args = (self._about(target) + str(error), *error.args[1:])
            raise
        self._warn(target, *outcome[:2])
        return outcome

    def _warn(self, target: int, model: _core.Model, ending: str) -> None:
        _separation.warn_of_any(model, self.source.schema)
        if ending not in ("converged", "requested") and (verdict := model.verdict):
            shortfall = _progress.shortfall(self.checked, ending, len(model.loss_curve), verdict[0])
            warn(ConvergenceWarning, self._about(target) + shortfall)
        if short_path := self.choice and _tuning.shortfall(model, self.checked.tol):
            warn(ConvergenceWarning, self._about(target) + short_path)

    def _about(self, target: int) -> str:
        return f"for column {target} of y: " if self.source.targets > 1 else ""


def starts(
    coef_init: Any, intercept_init: Any, source: Source, classes: int | None, fit_intercept: bool
) -> list[Start]:
    """One for each target."""
    coef_init = _matching.in_order_of(source.schema, coef_init)
    outputs, columns = classes if classes and classes > 2 else source.targets, source.columns or 0
    coef = (
        np.zeros(outputs * columns)
        if coef_init is None
        else _rows.shaped_like(coef_init, "coef_init", (outputs, columns))
    )
    intercepts = (
        np.zeros(outputs) if intercept_init is None else _rows.shaped_like(intercept_init, "intercept_init", (outputs,))
    )
    if intercepts.any() and not fit_intercept:
        raise ValueError("intercept_init needs fit_intercept=True")
    pairs = zip(coef.reshape(source.targets, -1), intercepts.reshape(source.targets, -1).tolist(), strict=True)
    return list(pairs)
