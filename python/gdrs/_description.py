"""A schema as the command sees it, and `table_`: the command's description of the file that a model was made from."""

import contextlib
import math
from typing import Any, NamedTuple

from gdrs import _core


class Feature(NamedTuple):
    name: str
    # "number", "date", "time" or "category". A column that has held only gaps counts as a category.
    kind: str
    # In the order of their coefficients. A null is None.
    levels: list[str | None]
    # Each level's share of the training weight.
    shares: list[float]
    # Whether a gap has a coefficient.
    has_gap: bool


def features(schema: _core.Schema) -> list[Feature]:
    return [_feature(**saved) for saved in schema.save()["features"]]


def _feature(name: str, kind: str | None, number: Any, gap: Any, levels: Any) -> Feature:
    if number is not None:
        return Feature(name, kind or "number", [], [], gap is not None)
    names, weights = (levels["names"], levels["weights"]) if levels else ([], [])
    if gap is not None:
        names, weights = [*names, None], [*weights, gap["weight"]]
    total = math.fsum(weights) or 1.0
    return Feature(name, "category", names, [weight / total for weight in weights], gap is not None)


def renamed(schema: _core.Schema | None, names: list[str]) -> _core.Schema:
    if schema is None:
        return _core.Schema.of_numbers(names, None, "named")
    saved = schema.save()
    saved["features"] = [{**feature, "name": name} for feature, name in zip(saved["features"], names, strict=True)]
    return _core.Schema({**saved, "origin": "records" if schema.origin == "records" else "named"})


def with_levels(table: dict[str, Any], schema: _core.Schema | None) -> dict[str, Any]:
    """The levels are the schema's, so that they follow a stream."""
    categories = {each.name: each for each in (features(schema) if schema else []) if each.kind == "category"}

    def completed(column: dict[str, Any]) -> dict[str, Any]:
        found = categories.get(str(column.get("name"))) if column.get("role") == "feature" else None
        return dict(column) if found is None else {**column, "levels": found.levels, "shares": found.shares}

    columns = _listed(table, "columns", dict)
    return {**table, "columns": list(map(completed, columns))} if columns else table


def markers(table: dict[str, Any]) -> frozenset[str | float]:
    """What meant a gap in the file, as levels and as numbers."""
    texts = _listed(table, "missing", str)
    found: set[str | float] = {"", *map(_core.spell, texts)}
    for marker in texts:
        with contextlib.suppress(ValueError):
            found |= {float(marker)} if math.isfinite(float(marker)) else set()
    return frozenset(found)


def _listed(table: Any, key: str, kind: type) -> list[Any]:
    """Empty if it is malformed. The command refuses such a description, and Python can do without it."""
    values = table.get(key) if isinstance(table, dict) else None
    return values if isinstance(values, list) and all(isinstance(value, kind) for value in values) else []
