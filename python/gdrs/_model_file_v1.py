"""Turns the contents of a version 1 model file into those of version 2. No other code knows of version 1.

Version 1 had the same framing. Its header named no loss, and its arrays packed several fields each.
"""

from typing import Any

from gdrs import _core
from gdrs._rows import Floats

# The fields that each packed array holds, record after record.
_PACKED = {
    "tally": ["rows", "weight", "faded_weight", "streamed_loss", "streamed_weight", "updates", "usual_loss"],
    "nonzeros": ["nonzero_weight", "nonzero_mean", "nonzero_variance"],
}


def migrate(params: dict[str, Any], model: dict[str, Any], arrays: dict[str, Floats], table: Any) -> None:
    """Changes the header's `model` and `table`, and the arrays, in place."""
    for packed, names in _PACKED.items():
        arrays.update(zip(names, arrays.pop(packed).reshape(-1, len(names)).T, strict=True))
    model["loss"], model["loss_parameters"] = _loss(model["classes"], model.pop("huber_delta"))
    # Its l2="auto" counted the rows by their weight alone, as it still does where this sum is no less.
    arrays["squared_weight"] = arrays["weight"]
    is_auto = params["l2"] == "auto"
    model["l2"] = None if is_auto and len(arrays["nonzero_weight"]) else 0.0 if is_auto else float(params["l2"])
    labels, are_names = model.pop("column_labels"), model.pop("labels_are_names")
    model["schema"] = _schema(labels, are_names, table, float(arrays["weight"][0]))
    # The verdict was kept after `partial_fit`, and only hidden.
    if arrays["streamed_weight"].any():
        model["gap"] = model["converged"] = None


def _loss(classes: dict[str, Any] | None, huber_delta: float | None) -> tuple[str, dict[str, float]]:
    if classes is not None:
        count = len(classes["labels"])
        return "logistic" if count == 2 else "softmax", {"classes": count}
    return ("squared_error", {}) if huber_delta is None else ("huber", {"huber_delta": huber_delta})


def _schema(labels: list[str] | None, are_names: bool, table: Any, weight: float) -> dict[str, Any] | None:
    """From a frame's labels, or from the command's `table`, whose levels move into it. `weight` is that of the rows."""
    if table is None:
        return _core.Schema.of_numbers(labels, None, "named" if are_names else "unnamed").save() if labels else None
    columns = [column for column in table["columns"] if column["role"] == "feature"]
    features, numbers, width = [], 0, sum(column["kind"] != "category" for column in columns)
    for column in columns:
        feature = {"name": column["name"], "kind": column["kind"], "number": None, "gap": None, "levels": None}
        if column["kind"] == "category":
            names, weights = column.pop("levels"), [share * weight for share in column.pop("shares")]
            feature["levels"] = {"names": names, "columns": [*range(width, width + len(names))], "weights": weights}
            width += len(names)
        else:
            feature["number"] = {"column": numbers, "weight": 0.0, "mean": None}
            numbers += 1
        features.append(feature)
    return {"origin": "named" if table["named"] else "unnamed", "weight": weight, "features": features}
