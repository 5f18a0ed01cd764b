"""A model, described for a person or as JSON."""

from typing import Any

import numpy as np

from gdrs.cli.schema import Schema
from gdrs.cli.terminal import listed, printable, quoted, say

UNITS = {"date": "seconds since 1970", "time": "seconds since midnight"}


def fact(label: str, text: object) -> None:
    say(f"{label:<12}{text}")


def print_columns(model: Any, schema: Schema) -> None:
    fact("Target", quoted(schema.target.name) if schema.target.name else "unnamed")
    if hasattr(model, "classes_"):
        fact("Classes", listed([str(label) for label in model.classes_]))
    for label, role in ("Features", "feature"), ("Weight", "weight"), ("Dropped", "dropped"):
        if columns := schema.having(role):
            fact(label, listed([column.name for column in columns]))
    for kind, unit in UNITS.items():
        if names := [column.name for column in schema.columns if column.kind == kind]:
            fact(f"{kind.title()}s", f"{listed(names)}, as {unit}")


def print_coefficients(model: Any, schema: Schema, most: int | None = None) -> None:
    table = np.vstack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_).T])
    names = [printable(name) for name in ["(intercept)", *schema.feature_names][:most]]
    # A model of two classes has one column, which speaks for the second.
    titles = [str(label) for label in getattr(model, "classes_", ["coefficient"])][-table.shape[1] :]
    width = min(max(map(len, names)), 60)
    say()
    say(" " * width + "".join(f"  {title:>15}" for title in titles))
    for name, row in zip(names, table, strict=False):
        say(f"{name:<{width}}" + "".join(f"  {value:>15.8g}" for value in row))
    if len(names) < len(table):
        say(f"and {len(table) - len(names):,} more, which `gdrs show` prints")
    say()


def print_gap(model: Any) -> None:
    if getattr(model, "gap_", None) is None:
        fact("Gap", "not measured")
    else:
        outcome = "converged" if model.converged_ else "NOT converged"
        fact("Gap", f"{model.gap_:.2g} of the optimal loss: {outcome} at epoch {model.n_iter_}")


def as_json(model: Any, schema: Schema) -> dict[str, Any]:
    fitted = ("classes", "coef", "intercept", "n_samples_seen", "n_iter", "gap", "converged", "online_loss", "table")
    description = {
        "estimator": type(model).__name__,
        "parameters": model.get_params(),
        "target": schema.target.name or None,
        "features": schema.feature_names,
    }
    return {
        key: plain(value) for key, value in (description | {k: getattr(model, f"{k}_", None) for k in fitted}).items()
    }


def plain(value: Any) -> Any:
    """As JSON allows: no arrays, no NaN, and only text for keys."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
