"""All that an estimator has learned. It is one object, so that a fit replaces it in one step or not at all."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gdrs import _core, _description, _rows
from gdrs._rows import Array, Floats


class Stream(NamedTuple):
    """The parameters of the last `partial_fit`, and what they were converted to."""

    params: tuple[Any, ...]
    settings: _core.Settings
    # For `_core.learn_record`.
    reading: tuple[bool, frozenset[Any], frozenset[str]]
    # How many columns the settings were laid out for. None if they suit any number.
    columns: int | None


@dataclass(slots=True)
class Fitted:
    model: _core.Model
    fit_intercept: bool
    classes: Array | None = None
    stream: Stream | None = None
    # The command's description of the training file, and what meant a gap there.
    table: dict[str, Any] | None = None
    markers: frozenset[str | float] = frozenset()
    # Each class as a plain value, and its number.
    labels: list[Any] = field(default_factory=list)
    numbers: dict[Any, int] = field(default_factory=dict)
    # The same number as the targets of one row.
    targets: dict[Any, Floats] = field(default_factory=dict)
    # The columns of `y`.
    target_count: int = 1

    def __post_init__(self) -> None:
        self.target_count = self.model.target_count
        self.name_classes(self.classes)
        self.describe(self.table)

    def name_classes(self, classes: Array | None) -> None:
        self.classes = classes
        if classes is not None:
            self.labels = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
            self.numbers = {label: number for number, label in enumerate(self.labels)}
            self.targets = dict(zip(self.labels, np.arange(len(classes), dtype=float)[:, None], strict=True))

    def describe(self, table: dict[str, Any] | None) -> None:
        self.markers = frozenset() if table is None else _description.markers(table)
        self.table, self.stream = table, None

    @property
    def class_count(self) -> int | None:
        return None if self.classes is None else len(self.classes)

    def export(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """Plain values and arrays, for pickle and the model file."""
        values, arrays = self.model.export() if self.target_count == 1 else _export_targets(self.model)
        values |= {"fit_intercept": self.fit_intercept, "classes": self.classes}
        return values, dict(arrays)

    @classmethod
    def restore(cls, values: dict[str, Any], arrays: dict[str, Floats], table: Any = None) -> "Fitted":
        arrays = {name: _rows.floats(array, name) for name, array in arrays.items()}
        classes = values["classes"]
        count = None if classes is None else len(classes)
        if count != values["loss_parameters"].get("classes"):
            raise ValueError("the classes do not fit the model")
        model = (_restore_targets if values["learner"] == "targets" else _core.Model.restore)(
            values, list(arrays.items())
        )
        return cls(model, values["fit_intercept"], classes, table=table)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted.restore, (*self.export(), self.table)


def each_target(model: _core.Model) -> list[_core.Model]:
    return [model] if model.target_count == 1 else model.targets()[0]


def _export_targets(model: _core.Model) -> tuple[dict[str, Any], list[tuple[str, Floats]]]:
    """Each target's values in a list, and its arrays under its number."""
    targets, schema = model.targets()
    values, arrays = zip(*(target.export() for target in targets), strict=True)
    numbered = [(f"{number}/{name}", array) for number, own in enumerate(arrays) for name, array in own]
    return values[0] | {
        "learner": "targets",
        "targets": list(values),
        "schema": None if schema is None else schema.save(),
    }, numbered


def _restore_targets(values: dict[str, Any], arrays: list[tuple[str, Floats]]) -> _core.Model:
    by_number: dict[str, list[tuple[str, Floats]]] = {str(number): [] for number in range(len(values["targets"]))}
    for numbered, array in arrays:
        number, _, name = numbered.partition("/")
        by_number[number].append((name, array))
    if any(own["columns"] != values["columns"] for own in values["targets"]):
        raise ValueError("its targets differ in their columns")
    model = _core.Model.of_targets(list(map(_core.Model.restore, values["targets"], by_number.values())))
    if values["schema"] is not None:
        model.set_schema(_core.Schema(values["schema"]))
    return model
