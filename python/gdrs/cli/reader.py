"""One pass over a file: every row is read, reported as skipped, or named in an error."""

from collections import Counter
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple

import nanoarrow  # type: ignore[import-untyped]
import numpy as np
from numpy.typing import NDArray

from gdrs.cli.levels import UNSEEN, Coder
from gdrs.cli.query import CELL_AT_FAULT, FIRST_COLUMN, IS_TOTAL, VERDICT, State, checked_rows
from gdrs.cli.schema import Column, Places, Schema
from gdrs.cli.source import Source
from gdrs.cli.terminal import counted, listed, note, progress, quoted


class Block(NamedTuple):
    values: NDArray[np.float64]  # the whole rows, transposed: numbers, category codes, target, weight
    whole: NDArray[np.bool_]  # which of the file's rows those are


class Reader:
    """Reads the columns at `places`. Unless `learning`, a target or weight that cannot be read is NaN."""

    def __init__(self, source: Source, schema: Schema, places: Places, *, learning: bool, growing: bool = False):
        self.source, self.schema, self.places, self.learning = source, schema, places, learning
        self.columns = [*schema.numbers, *schema.categories, *schema.having("target"), *schema.having("weight")]
        self.coders = {column: Coder(column, growing) for column in places if column.kind == "category"}
        self.rows = 0
        self.incomplete: Counter[str] = Counter()  # rows, by their first missing column

    def blocks(self, skip_missing: bool) -> Iterator[Block]:
        above_data = self.source.layout.rows_above_data if self.source.separator else 0
        totals: list[int] = []
        with self.source.naming_errors(), progress("reading", "rows") as advance:
            present = {column: self.places[column] for column in self.columns if column in self.places}
            for batch in self.source.stream(checked_rows(self.source, present, self.schema.missing, self.learning)):
                states, culprits = np.divmod(numbers(batch, VERDICT, np.int32), self.source.width)
                is_row = states != State.EMPTY
                if above_data:
                    heading = np.flatnonzero(is_row)[:above_data]
                    is_row[heading] = False
                    above_data -= len(heading)
                faults = np.flatnonzero(is_row & (states > (State.MISSING if skip_missing else State.WHOLE)))
                if len(faults):
                    at = int(faults[0])
                    cell = nanoarrow.Array(batch.child(CELL_AT_FAULT))[at].as_py()
                    row = self.rows + np.count_nonzero(is_row[: at + 1])
                    raise ValueError(f"row {row}{self._explain(State(states[at]), int(culprits[at]), cell)}")

                for place, rows in enumerate(np.bincount(culprits[is_row & (states == State.MISSING)]).tolist()):
                    if rows:
                        self.incomplete[self.source.layout.names[place]] += rows
                totals += (self.rows + 1 + np.flatnonzero(numbers(batch, IS_TOTAL, np.int8)[is_row])[:2]).tolist()
                whole = is_row & (states == State.WHOLE)
                block = Block(self._values(batch, whole), whole[is_row])
                self.rows += len(block.whole)
                advance(len(block.whole))
                yield block
            if self.learning and totals == [self.rows]:
                raise ValueError(f"row {self.rows}, the last, is labelled as a total. Remove it")
        self._report()

    def _values(self, batch: Any, whole: NDArray[np.bool_]) -> NDArray[np.float64]:
        values = np.empty((len(self.columns), np.count_nonzero(whole)))
        rows = slice(None) if whole.all() else whole
        children = iter(range(FIRST_COLUMN, batch.n_children))
        for column, into in zip(self.columns, values, strict=True):
            if column not in self.places:
                into[:] = 1 if column.role == "weight" else np.nan
            elif column.kind != "category":
                into[:] = numbers(batch, next(children), np.float64)[rows]
            else:
                cells = list(compress(nanoarrow.Array(batch.child(next(children))).to_pylist(), whole.tolist()))
                into[:] = self.coders[column].encode(cells)
                if column.role == "target" and (unseen := np.flatnonzero(into == UNSEEN).tolist()):
                    if self.learning:
                        raise ValueError(
                            f"{quoted(cells[unseen[0]])} is not one of the model's classes "
                            f"({listed(column.levels)}). To add a class, fit again"
                        )
                    into[[i for i in unseen if not cells[i]]] = np.nan
        return values

    def _explain(self, state: State, place: int, cell: str) -> str:
        if state == State.SHORT:
            return f" has fewer than the {place + 1} cells of the others. Mend it, or check --separator"
        if state == State.LONG:
            return f" has an extra cell, {quoted(cell)}. Mend it, or check --separator"
        column = next(column for column, at in self.places.items() if at == place)
        where = f", {self.source.layout.label(place)}"
        if state == State.MISSING:
            found = f"{quoted(cell)} marks a missing value" if cell.strip() else "the cell is empty"
            return f"{where}: {found}. Leave out such rows with --skip-missing"
        return f"{where}: {quoted(cell)} {self._expectation(column, cell)}"

    def _expectation(self, column: Column, cell: str) -> str:
        if column.kind != "number":
            return f"is not a {column.kind} like the others. Mend it, or give --date-format"
        if column.role == "weight":
            return "is not a weight, which is a number from 0 up"
        if any(character.isdigit() for character in cell):
            return (
                "is not a plain number with this file's decimal mark. Remove units and thousands separators, "
                "or see --decimal, --date-format, --categorical and --drop in `gdrs fit --help`"
            )
        if column.role == "target":
            return "is not a finite number. Mend it, or fit with --classify or another --target"
        return "is not a finite number. Mend it, or fit with the column in --categorical or --drop"

    def _report(self) -> None:
        path = self.source.path
        if self.incomplete:
            action = "skipped" if self.learning else "no prediction for"
            rows = counted(self.incomplete.total(), "row")
            note(f"{path}: {action} {rows} with a missing cell, in {listed(list(self.incomplete))}")
        for column, coder in self.coders.items():
            if coder.unseen_rows and column.role == "feature":
                note(
                    f"{path}: used the average level of {quoted(column.name)} for {counted(coder.unseen_rows, 'row')} "
                    f"with a level not seen in training, such as {listed(list(coder.unseen_examples))}"
                )


def numbers(batch: Any, child: int, dtype: type[np.generic]) -> NDArray[Any]:
    """A column of an Arrow batch, in place. What lies under a NULL is arbitrary."""
    view = batch.child(child).view()
    return np.frombuffer(view.buffer(1), dtype)[view.offset : view.offset + view.length]
