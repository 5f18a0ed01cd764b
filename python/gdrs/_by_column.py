"""Lays out penalties, bounds and the offset over a model's columns."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdrs import _column_params, _core, _frames
from gdrs._column_params import Key
from gdrs._matching import listed
from gdrs._rows import Floats
from gdrs._table import quoted


class Columns:
    """The core's columns, which a stream numbers as they come, and what the user calls them."""

    def __init__(self, schema: _core.Schema | None, count: int, *, may_grow: bool, has_rows: bool = False) -> None:
        self.schema, self.count, self.has_rows = schema, count, has_rows
        self.may_grow = may_grow and schema is not None
        order = None if schema is None else schema.order()
        self.order = np.arange(count) if order is None else order.astype(np.intp)

    def settings(self, plain: _core.Settings, params: Mapping[str, Any], targets: int) -> _core.Settings:
        strengths = {name: _column_params.strength(name, params[name]) for name in ("l1", "l2")}
        bounds, key = self._bounds(_column_params.bounds(params["bounds"])), _column_params.offset(params["offset"])
        offset = None if key is None else self._offset(key)
        by_target = {name: rows for name, rows in strengths.items() if isinstance(rows, np.ndarray) and rows.ndim == 2}
        for name, rows in by_target.items():
            if len(rows) != targets:
                raise ValueError(
                    f"{name} has {len(rows)} rows, but needs one for each column of y, which classes share"
                )

        def of_target(target: int) -> _core.Settings:
            own = strengths | {name: rows[target] for name, rows in by_target.items()}
            return plain.by_column(self._strengths("l1", own["l1"]), self._strengths("l2", own["l2"]), bounds, offset)

        return of_target(0).by_target(list(map(of_target, range(targets)))) if by_target else of_target(0)

    def _strengths(self, name: str, given: Any) -> Floats | None:
        if isinstance(given, dict):
            return self._of_dict(name, given, np.zeros(self.count))
        if not isinstance(given, np.ndarray):
            return None
        strengths = self._of_array(name, given, math.nan)
        # A column that a stream has added is treated like the others of its category, or else like all the others.
        for columns in [*self._features.values(), self.order] if len(given) < self.count else []:
            known, new = columns[columns < len(given)], columns[np.isnan(strengths[columns])]
            if known.size and new.size:
                strengths[new] = np.median(strengths[known])
        return strengths

    def _bounds(self, given: Any) -> Floats | None:
        if isinstance(given, dict):
            return self._of_dict("bounds", given, np.tile([-math.inf, math.inf], (self.count, 1))).ravel()
        if not any(map(np.ndim, given)):
            return None
        ends = zip(given, (-math.inf, math.inf), strict=True)
        both = [self._of_array("bounds", end, far) if np.ndim(end) else np.full(self.count, end) for end, far in ends]
        return np.column_stack(both).ravel()

    def _offset(self, key: Key) -> int:
        name = self._name("offset", key)
        if name not in self._features:
            raise self._unknown("offset", name)
        if name not in self._numbers:
            raise ValueError(f"offset must be a column of numbers, but {quoted(name)} is a category or is empty")
        return int(self._features[name][0])

    def _of_array(self, name: str, given: Floats, later: float) -> Floats:
        """`given` is in the order of `coef_`, as that was before a stream added columns. Those get `later`."""
        if len(given) != self.count and not self._may_have_been(len(given)):
            by_name = ": a dict by column name is easier" * (self.schema is not None)
            raise ValueError(f"{name} has {len(given)} values, but the model has {self.count} coefficients{by_name}")
        values = np.full(self.count, later)
        values[self.order[self.order < len(given)]] = given
        return values

    def _may_have_been(self, count: int) -> bool:
        """Whether the model can have had so few columns. Only records add features, and others each have a column."""
        if not (self.has_rows and self.may_grow and self.schema is not None):
            return False
        return (1 if self.schema.origin == "records" else len(self.schema)) <= count < self.count

    def _of_dict(self, name: str, given: Mapping[Key, Any], values: Floats) -> Floats:
        named = {self._name(name, key): value for key, value in given.items()}
        # A single level overrides its category.
        for key, value in sorted(named.items(), key=lambda item: item[0] not in self._features):
            if key in self._features:
                values[self._features[key]] = value
            elif key in self._coefficients:
                values[self._coefficients[key]] = value
            elif not self._may_come(key):
                raise self._unknown(name, key)
        return values

    def _may_come(self, key: str) -> bool:
        if not self.may_grow or self.schema is None:
            return False
        is_part = any(key.startswith(f"{name}=") or key == f"{name} missing" for name in self._features)
        return is_part or self.schema.origin == "records"

    def _name(self, parameter: str, key: Key) -> str:
        """A number is a column's label if the table has such a label, and otherwise a position."""
        if isinstance(key, str) or str(key) in self._features:
            return str(key)
        if not -len(self._names) <= key < len(self._names):
            raise ValueError(f"{parameter} names column {key}, but X has only {len(self._names)}")
        return self._names[key]

    def _unknown(self, parameter: str, key: str) -> ValueError:
        return ValueError(f"{parameter} names {quoted(key)}, which is not among the columns: {listed(self._names)}")

    @functools.cached_property
    def _names(self) -> list[str]:
        return list(_frames.made_up_names(self.count)) if self.schema is None else self.schema.names()

    @functools.cached_property
    def _saved(self) -> list[dict[str, Any]]:
        if self.schema is None:
            return [{"name": name, "number": {"column": column}} for column, name in enumerate(self._names)]
        features: list[dict[str, Any]] = self.schema.save()["features"]
        return features

    @functools.cached_property
    def _numbers(self) -> set[str]:
        return {feature["name"] for feature in self._saved if feature["number"]}

    @functools.cached_property
    def _features(self) -> dict[str, NDArray[np.intp]]:
        """For each of the table's columns, that of its number, or those of all its levels."""
        found: dict[str, list[int]] = {}
        for feature in self._saved:
            own = feature["number"] or feature["gap"]
            levels = [] if feature["number"] or not feature["levels"] else feature["levels"]["columns"]
            found.setdefault(feature["name"], []).extend([*levels, *([own["column"]] if own else [])])
        return {name: np.array(columns, np.intp) for name, columns in found.items()}

    @functools.cached_property
    def _coefficients(self) -> dict[str, int]:
        return {} if self.schema is None else dict(zip(self.schema.coef_names(), self.order.tolist(), strict=True))
