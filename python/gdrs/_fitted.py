"""All that an estimator has learned. It is one object, so that a fit replaces it in one step or not at all."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gdrs import _core, _rows
from gdrs._rows import Array, Floats


class ColumnLabels(NamedTuple):
    """A frame's column labels as text, and whether they were text to begin with."""

    labels: list[str]
    are_names: bool

    @classmethod
    def of(cls, X: Any) -> "ColumnLabels | None":
        labels = _rows.column_labels(X)
        if labels is None:
            return None
        return cls([str(label) for label in labels], all(isinstance(label, str) for label in labels))

    def check(self, X: Any) -> None:
        """Refuses a frame with other columns. Arrays, and frames that only number their columns, go by position."""
        given = _rows.column_labels(X)
        if given is None or given == self.labels or (labels := [str(label) for label in given]) == self.labels:
            return
        if self.are_names and given == list(range(len(given))):
            return
        message = "The feature names should match those that were passed during fit.\n"
        unseen, missing = sorted(set(labels) - set(self.labels)), sorted(set(self.labels) - set(labels))
        for heading, names in [("unseen at fit time", unseen), ("seen at fit time, yet now missing", missing)]:
            if names:
                shown = [f"- {name if name.isprintable() else repr(name)}\n" for name in names[:5]]
                message += f"Feature names {heading}:\n" + "".join(shown) + "- ...\n" * (len(names) > 5)
        if not unseen and not missing:
            message += "Feature names must be in the same order as they were in fit.\n"
        raise ValueError(message)


class Stream(NamedTuple):
    """The parameters of the last `partial_fit`, and what they were converted to."""

    params: tuple[Any, ...]
    settings: _core.Settings


@dataclass(slots=True)
class Fitted:
    model: _core.Model
    fit_intercept: bool
    labels: ColumnLabels | None = None
    classes: Array | None = None
    # The weight of each class in the fit, by which `class_weight="balanced"` carries on in a stream.
    class_totals: Floats | None = None
    stream: Stream | None = None

    @property
    def class_count(self) -> int | None:
        return None if self.classes is None else len(self.classes)

    def export(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """Plain values and arrays, for pickle and the model file."""
        values, arrays = self.model.export()
        values |= {
            "fit_intercept": self.fit_intercept,
            "column_labels": self.labels and self.labels.labels,
            "labels_are_names": bool(self.labels and self.labels.are_names),
            "classes": self.classes,
        }
        return values, {**dict(arrays), "class_totals": np.zeros(0) if self.class_totals is None else self.class_totals}

    @classmethod
    def restore(cls, values: dict[str, Any], arrays: dict[str, Floats]) -> "Fitted":
        arrays = {name: _rows.floats(array, name) for name, array in arrays.items()}
        totals, labels, classes = arrays.pop("class_totals"), values["column_labels"], values["classes"]
        count = None if classes is None else len(classes)
        fits_classes = len(totals) in (0, count) and count == values["loss_parameters"].get("classes")
        if not fits_classes or (labels is not None and len(labels) != values["columns"]):
            raise ValueError("the column labels or the classes do not fit the model")
        return cls(
            _core.Model.restore(values, list(arrays.items())),
            values["fit_intercept"],
            labels and ColumnLabels(labels, values["labels_are_names"]),
            classes,
            totals if len(totals) else None,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted.restore, self.export()
