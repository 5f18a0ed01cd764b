"""Names the core's estimates, and says in words what they rest on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdrs._matching import listed
from gdrs._summary import Summary
from gdrs._table import quoted

_MODELS = {
    "squared_error": "Least squares",
    "poisson": "Poisson regression",
    "gamma": "Gamma regression",
    "tweedie": "Tweedie regression",
}
# With fewer, clustered errors are known to run small.
_FEW_GROUPS = 30
# A penalty that moves a coefficient by more standard errors takes a visible part of its limits' coverage.
_STRONG_SHRINKAGE = 0.5


def described(estimator: Any, stated: dict[str, Any], is_robust: bool, level: float) -> Summary:
    fitted = estimator._learned()
    schema = fitted.model.schema
    # In the core's order.
    names, order = estimator.coef_names_, None if schema is None else schema.order()
    names = names if order is None else names[np.argsort(order)]
    shown = np.array(["intercept"] * fitted.fit_intercept + names[stated["listed"]].tolist(), dtype=object)
    coef, std_error, statistic, p_value, lower, upper = np.array(stated["rows"], float).reshape(-1, 6).T.copy()

    if fitted.classes is None:
        model = _MODELS[stated["loss"]]
    else:
        model = f"Logistic regression for {quoted(str(fitted.labels[1]))}"
    errors = "robust errors (HC1)" if is_robust else "classical errors"
    errors = f"errors clustered in {stated['groups']:,} groups" if stated["groups"] else errors
    title = f"{model} on {stated['weight']:,.12g} rows, with {errors}"
    notes = _notes(stated, names, shown, [] if schema is None else schema.names(), bool(np.isnan(std_error).any()))
    freedom = stated["freedom"] if stated["is_student"] else math.inf
    return Summary(shown, coef, std_error, statistic, p_value, lower, upper, level, freedom, title, tuple(notes))


def _notes(stated: dict[str, Any], names: Any, shown: Any, features: list[str], has_nan: bool) -> Iterator[str]:
    if stated["freedom"] <= 0:
        yield "The rows are no more than the coefficients, so nothing measures the noise. Weights count as repeats."
    elif stated["loss"] == "squared_error":
        spread, freedom = math.sqrt(stated["dispersion"]), stated["freedom"]
        yield f"The residuals' standard deviation is {spread:.6g}, on {freedom:,.12g} degrees of freedom."
    elif stated["loss"] in ("gamma", "tweedie"):
        yield f"The dispersion is {stated['dispersion']:.6g}, by Pearson's estimate."
    if stated["references"]:
        yield f"The reference levels are {listed(names[stated['references']])}."
    for feature, levels in stated["absorbed"]:
        yield f"The {levels:,} levels of {quoted(features[feature])} are taken into account, but not listed."
    if stated["offset"] is not None:
        yield f"The coefficient of {quoted(names[stated['offset']])} is held at 1."
    if (shrinkage := stated["shrinkage"]) is not None:
        # The figure is from one Newton step, which falls short where the way is long.
        far = f"{shrinkage:.1f} standard errors, and maybe far more: fit with l2=0 before you rely on these limits"
        amount = far if shrinkage > _STRONG_SHRINKAGE else f"up to {shrinkage:.2g} standard errors"
        yield f'The weak penalty of l2="auto" moves a coefficient by {amount}.'
    if stated["doubtful"]:
        yield (
            f"The errors of {listed(shown[stated['doubtful']])} come out far below the classical ones. "
            f"Do not trust that of a coefficient that rests on one or two {'groups' if stated['groups'] else 'rows'}."
        )
    if 0 < stated["groups"] < _FEW_GROUPS:
        yield "With so few groups, clustered errors tend to be too small."
    if stated["runaways"] and has_nan:
        yield f"Separation: {stated['runaways']:,} of the rows are fitted ever better as some coefficients grow."
    if has_nan and stated["freedom"] > 0:
        yield "An error of nan marks a coefficient that the rows cannot pin down."
