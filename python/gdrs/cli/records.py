"""JSON Lines for a model that began with records, to which an absent key is a zero and a new key a new column.

Such a model may have a key for every word, so the records reach it as dicts. Only the target is read as a column.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdrs.cli.cells import CALENDARS, Format
from gdrs.cli.columns import Column, Header, Roles, unnamed_target
from gdrs.cli.json_lines import JsonLines
from gdrs.cli.reader import Block, Reader
from gdrs.cli.source import NO_ROWS, Oddity, Quantities
from gdrs.cli.terminal import quoted


class RecordReader(Reader):
    def __init__(self, source: JsonLines, roles: Roles, learning: bool, target: str | None) -> None:
        self._features = {column.name: column for column in roles.having("feature")}
        names = source.layout.names
        if len(roles.targets) > 1 and (learning or target is not None):
            raise ValueError("a model that began with records takes several targets only from Python")
        if target is not None:
            target = names[Header(source).find(target)]
        elif learning:
            target = names[unnamed_target(source, [at for at, name in names.items() if name not in self._features])]
        if target in self._features:
            raise ValueError(f"the target {quoted(target or '')} is one of the model's features")
        self._target, self._learning = target, learning
        source.give_records([] if target is None else [target])
        super().__init__(source, roles, {} if target is None else {roles.targets[0]: 0})

    def blocks(self) -> Iterator[Block]:
        """A feature is among a block's cells only to mark the rows in which it gave no value."""
        for block in super().blocks():
            odd: defaultdict[Column, list[Oddity]] = defaultdict(list)
            for row, record in enumerate(block.batch.records or ()):
                if self._target is not None:
                    record.pop(self._target, None)
                for key, value in record.items():
                    if column := self._features.get(key):
                        record[key] = cell = self._cell(column, value)
                        if cell is None or cell == math.inf:
                            odd[column].append(Oddity(cell is None, "" if value is None else str(value), 1, row))
            for column, oddities in odd.items():
                marks = np.zeros(block.batch.rows, np.float32)
                marks[[oddity.first_row for oddity in oddities]] = np.nan
                block.cells[column], block.oddities[column] = Quantities(marks), oddities
            # Even `{}` is a record to predict.
            yield block if self._learning else block._replace(batch=block.batch._replace(empty_rows=NO_ROWS))

    def _cell(self, column: Column, value: Any) -> Any:
        """None for a gap, and infinity if it cannot be read."""
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False)
        if not isinstance(value, str):
            return math.inf if value == -math.inf else value
        if value.strip() in ("", *self.markers) and value.strip() not in column.levels:
            return None
        if column.kind in ("category", None):
            return value
        quantity = float(Format(column.kind or "", CALENDARS[0]).values([value])[0])
        if column.kind == "number" or math.isinf(quantity):
            return None if math.isnan(quantity) else quantity
        return value  # The model reads ISO 8601.
