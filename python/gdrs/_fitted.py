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

    def __post_init__(self) -> None:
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
        values, arrays = self.model.export()
        values |= {"fit_intercept": self.fit_intercept, "classes": self.classes}
        return values, dict(arrays)

    @classmethod
    def restore(cls, values: dict[str, Any], arrays: dict[str, Floats], table: Any = None) -> "Fitted":
        arrays = {name: _rows.floats(array, name) for name, array in arrays.items()}
        classes = values["classes"]
        count = None if classes is None else len(classes)
        if count != values["loss_parameters"].get("classes"):
            raise ValueError("the classes do not fit the model")
        return cls(
            _core.Model.restore(values, list(arrays.items())),
            values["fit_intercept"],
            classes,
            table=table,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted.restore, (*self.export(), self.table)
