"""Turns the contents of a version 1 model file into those of version 2. No other code knows of version 1.

Version 1 had the same framing. Its header named no loss, and its arrays packed several fields each.
"""

from typing import Any

from gdrs._rows import Floats

# The fields that each packed array holds, record after record.
_PACKED = {
    "tally": ["rows", "weight", "faded_weight", "streamed_loss", "streamed_weight", "updates", "usual_loss"],
    "nonzeros": ["nonzero_weight", "nonzero_mean", "nonzero_variance"],
}


def migrate(params: dict[str, Any], model: dict[str, Any], arrays: dict[str, Floats]) -> None:
    """Changes the header's `model` and the arrays in place."""
    for packed, names in _PACKED.items():
        arrays.update(zip(names, arrays.pop(packed).reshape(-1, len(names)).T, strict=True))
    model["loss"], model["loss_parameters"] = _loss(model["classes"], model.pop("huber_delta"))
    # Its l2="auto" counted the rows by their weight alone, as it still does where this sum is no less.
    arrays["squared_weight"] = arrays["weight"]
    is_auto = params["l2"] == "auto"
    model["l2"] = None if is_auto and len(arrays["nonzero_weight"]) else 0.0 if is_auto else float(params["l2"])
    # The verdict was kept after `partial_fit`, and only hidden.
    if arrays["streamed_weight"].any():
        model["gap"] = model["converged"] = None


def _loss(classes: dict[str, Any] | None, huber_delta: float | None) -> tuple[str, dict[str, float]]:
    if classes is not None:
        count = len(classes["labels"])
        return "logistic" if count == 2 else "softmax", {"classes": count}
    return ("squared_error", {}) if huber_delta is None else ("huber", {"huber_delta": huber_delta})
