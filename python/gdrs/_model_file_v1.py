"""Turns the contents of a version 1 model file into those of version 2. No other code knows of version 1.

Version 1 had the same framing. Its header named no loss, and its arrays packed several fields each. Its learners
"newton" and "adaptive" become what a fit leaves, from which any stream carries on.
"""

from typing import Any

import numpy as np

from gdrs import _core
from gdrs._rows import Array, Floats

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

    classes = int(model["loss_parameters"].get("classes", 0))
    outputs, learner = classes if classes > 2 else 1, model["learner"]
    if not len(arrays["class_totals"]):
        arrays["class_totals"] = np.zeros(classes)
    theta = arrays.pop("theta").reshape(3 if learner == "adaptive" else 1, outputs, model["columns"] + 1)
    theta = theta[arrays["totals"][:3].argmin() if learner == "adaptive" else 0]
    listed = np.flatnonzero(theta[:, :-1].any(axis=0))
    arrays.update(coef_columns=listed.astype(float), coef=theta[:, listed].ravel(), intercept=theta[:, -1])
    if learner in ("newton", "adaptive"):
        with np.errstate(all="ignore"):  # The core refuses what is not finite.
            (_from_newton if learner == "newton" else _from_adaptive)(model, arrays, outputs)
        model["learner"] = "fitted"
    else:
        del arrays["faded_weight"]


def _from_newton(model: dict[str, Any], arrays: dict[str, Floats], outputs: int) -> None:
    columns = model["columns"]
    mass, lifetime_mass, _ = arrays.pop("totals").reshape(outputs, 3).T
    latest, offset, spread, _, pull, pivots, prior = (
        arrays.pop(name).reshape(outputs, columns)
        for name in ("latest", "offset", "spread", "anchor", "pull", "pivots", "factored_prior")
    )
    # The upper triangles of the centred products, unless they were factored as `L D L' = products + prior`.
    products = np.triu(arrays.pop("lower").reshape(outputs, columns, columns))
    for k in np.flatnonzero(arrays.pop("is_factored").reshape(outputs)):
        upper = products[k] + np.eye(columns)
        products[k] = (upper.T * pivots[k]) @ upper - np.diag(prior[k])
    mean, moves = latest + offset, spread.any(axis=0)
    products *= np.outer(moves, moves)
    if not len(arrays["nonzero_weight"]):
        variance = spread[0] / lifetime_mass[0]
        weight = arrays["weight"] * (moves | mean.any(axis=0))
        arrays.update(nonzero_weight=weight, nonzero_mean=mean[0], nonzero_variance=variance)
    used = _summarise(arrays, mass, mean, np.diagonal(products, axis1=1, axis2=2).clip(0), pull)
    earlier, later = np.triu_indices(len(used), 1)
    arrays["products"] = products[:, used[earlier], used[later]].ravel()


def _from_adaptive(model: dict[str, Any], arrays: dict[str, Floats], outputs: int) -> None:
    """Its rates were no sums of curvature, so those are rebuilt from the columns' own statistics."""
    del arrays["totals"], arrays["evidence"]
    count, mean, variance, _, _ = arrays.pop("columns").reshape(model["columns"], 5).T
    share = count / arrays["rows"]
    arrays.update(nonzero_weight=share * arrays["weight"], nonzero_mean=mean, nonzero_variance=variance)
    # A log loss is between 2.8 and about 5 times its curvature.
    curvature = 1.0 if model["classes"] is None else np.clip(_usual_loss(arrays) / (4 * outputs), 1e-3, 0.25)
    mass, centre = np.full(outputs, curvature * arrays["faded_weight"]), share * mean * model["fit_intercept"]
    squares = np.outer(mass, share * (variance + mean * (mean - centre)))
    _summarise(arrays, mass, np.tile(centre, (outputs, 1)), squares, np.zeros_like(squares))
    arrays["products"] = np.zeros(0)


def _summarise(arrays: dict[str, Floats], mass: Floats, mean: Floats, squares: Floats, downhill: Floats) -> Array:
    """Sets the arrays of a fitted model for the columns in use, and returns those."""
    used = np.flatnonzero(arrays["nonzero_weight"])
    arrays.update({name: arrays[name][used] for name in _PACKED["nonzeros"]})
    arrays.update(
        used_columns=used.astype(float),
        mass=mass,
        mean=np.column_stack([mean[:, used], np.zeros(len(mass))]).ravel(),
        squares=np.column_stack([squares[:, used], 2 * _usual_loss(arrays) * mass]).ravel(),
        downhill=downhill[:, used].ravel(),
    )
    return used


def _usual_loss(arrays: dict[str, Floats]) -> float:
    """The sum of the squared residuals was not kept. The lower of the last fit's loss and the stream's stands in."""
    streamed = [
        loss / weight for loss, weight in zip(arrays["streamed_loss"], arrays["streamed_weight"], strict=True) if weight
    ]
    return float(min([*streamed, *arrays["loss_curve"][-1:]], default=0.0))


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
