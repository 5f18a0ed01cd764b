"""A model, described for a person or as JSON."""

import dataclasses
from typing import Any

import numpy as np

from gdrs._summary import Summary
from gdrs.cli.columns import Roles
from gdrs.cli.terminal import listed, printable, quoted, say

FIRST_COEFFICIENTS = 100  # that `fit` and `update` print
UNITS = {"date": "seconds since 1970", "time": "seconds since midnight"}


def fact(label: str, text: object) -> None:
    say(f"{label:<12}{text}")


def print_columns(model: Any, roles: Roles) -> None:
    names = [target.name for target in roles.targets]
    fact("Target" + "s" * (len(names) > 1), listed(names) if all(names) else "unnamed")
    if hasattr(model, "classes_"):
        fact("Classes", listed([str(label) for label in model.classes_]))
    for label, role in ("Features", "feature"), ("Weight", "weight"), ("Dropped", "dropped"):
        if columns := roles.having(role):
            fact(label, listed([column.name for column in columns]))
    for kind, unit in UNITS.items():
        if names := [column.name for column in roles.columns if column.kind == kind]:
            fact(f"{kind.title()}s", f"{listed(names)}, as {unit}")
    if model.offset is not None:
        fact("Offset", quoted(str(model.offset)))
    if isinstance(model.half_life, int | float):
        fact("Half-life", f"{model.half_life:,g} rows: the earlier a row comes, the less it counts")


def print_growth(before: Roles, after: Roles) -> None:
    olds, news = before.having("feature"), after.having("feature")
    if added := news[len(olds) :]:
        fact("New columns", listed([column.name for column in added]))
    for old, new in zip(olds, news, strict=False):
        known = set(old.levels)
        if levels := ["(missing)" if level is None else level for level in new.levels if level not in known]:
            fact("New levels", f"{listed(levels)} in {quoted(new.name)}")


def coefficient_names(model: Any, roles: Roles, most: int | None = None) -> list[str]:
    if roles.first_index is not None:
        return [str(roles.first_index + i) for i in range(model.n_features_in_)[:most]]
    if model._features() is None:
        return [column.name for column in roles.having("feature")[:most]]
    return list(map(str, model.coef_names_[:most]))


def print_coefficients(model: Any, roles: Roles, most: int | None = None) -> None:
    table = np.vstack([np.atleast_1d(model.intercept_), np.atleast_2d(model.coef_).T])
    names = [printable(name) for name in ["(intercept)", *coefficient_names(model, roles, most)][:most]]
    # A model of two classes has one column, which speaks for the second.
    of_targets = [target.name or number for number, target in enumerate(roles.targets, 1)]
    labels = getattr(model, "classes_", of_targets if len(of_targets) > 1 else ["coefficient"])
    titles = [str(label) for label in labels][-table.shape[1] :]
    width = min(max(map(len, names)), 60)
    say()
    say(" " * width + "".join(f"  {title:>15}" for title in titles))
    for name, row in zip(names, table, strict=False):
        say(f"{name:<{width}}" + "".join(f"  {value:>15.8g}" for value in row))
    if len(names) < len(table):
        say(f"and {len(table) - len(names):,} more, which `gdrs show` prints")
    say()


def print_summary(summary: Summary, model: Any, roles: Roles) -> None:
    if roles.first_index is not None:
        own = dict(zip(model.coef_names_, coefficient_names(model, roles), strict=True))
        summary = dataclasses.replace(summary, names=np.array([own.get(name, name) for name in summary.names]))
    for line in ["", *str(summary).split("\n"), ""]:
        say(line)


def print_gap(model: Any) -> None:
    if path := getattr(model, "path_", None):
        best = path.cv_loss.argmin()
        loss = f"{path.cv_loss[best]:.6g} +/- {path.cv_error[best]:.2g}"
        fact("Penalty", f"strength {path.strength[best]:.3g}, the best of {len(path.strength)}: held-out loss {loss}")
    if getattr(model, "gap_", None) is None:
        fact("Gap", "not measured")
    else:
        outcome = "converged" if model.converged_ else "NOT converged"
        fact("Gap", f"{model.gap_:.2g} of the optimal loss: {outcome} at epoch {model.n_iter_}")


def as_json(model: Any, roles: Roles) -> dict[str, Any]:
    fitted = ("classes", "coef", "intercept", "n_samples_seen", "n_iter", "gap", "converged", "online_loss", "table")
    description = {
        "estimator": type(model).__name__,
        "parameters": model.get_params(),
        "target": names[0] if len(names := [target.name or None for target in roles.targets]) == 1 else names,
        "features": coefficient_names(model, roles),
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
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value
