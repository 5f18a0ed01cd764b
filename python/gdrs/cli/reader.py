"""One pass over a file, as the model's columns: quantities with NaN for a gap, and text with the code -1."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdrs.cli.cells import AmbiguityError, Decimal, Format, Sample, find_decimal, find_format
from gdrs.cli.columns import Column, Places, Roles
from gdrs.cli.source import Batch, Oddity, Quantities, Source, Texts
from gdrs.cli.terminal import progress


class Block(NamedTuple):
    batch: Batch
    earlier_rows: int
    cells: dict[Column, Quantities | Texts]
    oddities: dict[Column, Sequence[Oddity]]  # of the columns that have any

    def where(self, row: int) -> str:
        lines = self.batch.lines
        return f"row {self.earlier_rows + row + 1}" + ("" if lines is None else f" (line {lines[row]})")


class Reader:
    """Finds the kind of each column that has none yet."""

    def __init__(self, source: Source, roles: Roles, places: Places) -> None:
        self.source, self.markers, self.places = source, roles.missing, places
        self.rows = 0
        self._formats: dict[Column, Format] = {}
        self._decimal = Decimal(source.usual_decimal)
        for column, place in places.items():
            if column.kind is None:
                column.kind = source.kinds.get(place)
            if column.kind != "category" and column.kind == source.kinds.get(place, ""):
                self._formats[column] = Format(column.kind or "")  # a column with a type needs no more
        written = [column for column in places if column.kind != "category" and column not in self._formats]
        try:
            self._find_formats(written, is_deep=False)
        except AmbiguityError:
            self._find_formats(written, is_deep=True)

    def _find_formats(self, columns: list[Column], is_deep: bool) -> None:
        if columns:
            samples = self.source.samples([self.places[column] for column in columns], self.markers, is_deep)
            self._decimal = find_decimal(samples.values(), self.source.options.decimal, self.source.usual_decimal)
            for column in columns:
                self._find_format(column, samples[self.places[column]])

    def _find_format(self, column: Column, sample: Sample) -> None:
        """With no cell to judge by, the column is read as text until one comes."""
        if not sample:
            return
        try:
            form = find_format(sample, column.kind, self._decimal, self.source.options.date_format)
        except AmbiguityError as error:
            raise AmbiguityError(f"in {self.label(column)}, {error}") from None
        column.kind = form.kind if form else "category"
        if form:
            self._formats[column] = form

    def label(self, column: Column) -> str:
        return self.source.layout.label(self.places[column])

    def blocks(self) -> Iterator[Block]:
        formats = {place: self._formats.get(column) for column, place in self.places.items()}
        with progress("reading", "rows") as advance:
            for batch in self.source.batches(formats, self.markers):
                block = Block(batch, self.rows, {}, {})
                for column, place in self.places.items():
                    block.cells[column], oddities = self._read(column, batch.cells[place], batch)
                    if oddities:
                        block.oddities[column] = oddities
                self.rows += batch.rows
                advance(batch.rows)
                yield block

    def refuse_total(self) -> None:
        """Once every block has been read."""
        if self.source.ends_in_total:
            raise ValueError(f"row {self.rows}, the last, is labelled as a total. Remove it")

    def _read(
        self, column: Column, cells: Quantities | Texts, batch: Batch
    ) -> tuple[Quantities | Texts, Sequence[Oddity]]:
        if isinstance(cells, Quantities):
            return cells, cells.oddities
        if column.kind != "category" and column not in self._formats:
            sample = cells.sample(self.markers)
            if sample and not self._decimal.is_certain:
                self._decimal = find_decimal([sample], self.source.options.decimal, self.source.usual_decimal)
            self._find_format(column, sample)
        if column.kind == "category":
            # A model from Python may have a level such as NA, for Namibia.
            return cells.without(set(self.markers).difference(column.levels) | {""}, batch.empty_rows)
        quantities = cells.quantities(self._formats.get(column, Format()), self.markers, batch.empty_rows)
        return quantities, quantities.oddities
