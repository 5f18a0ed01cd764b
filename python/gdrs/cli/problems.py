"""All that keeps a file from being learned, in one message that ends with the command to run."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from gdrs import _core
from gdrs.cli.columns import Column, Roles
from gdrs.cli.reader import Block, Reader
from gdrs.cli.source import Quantities
from gdrs.cli.terminal import ManyLinesError, counted, quoted

MOST_LISTED = 200
# Once a run is sure to fail, it reads about a second further for other problems.
CELLS_AFTER_FAILURE = 50_000_000


@dataclass
class Tally:
    """The gaps in one column, or its cells that cannot be read."""

    where: str  # the first
    cell: str
    rows: int = 0
    spellings: dict[str, None] = field(default_factory=dict)


@dataclass
class Remedy:
    """The flags to add."""

    switches: dict[str, None] = field(default_factory=dict)
    columns: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    markers: dict[str, None] = field(default_factory=dict)
    is_whole: bool = True  # or the user has to mend something too

    def flags(self) -> list[str]:
        flags = [f"--missing={','.join(self.markers)}"] if self.markers else []
        for flag, names in self.columns.items():
            plain = [name for name in names if "," not in name]
            for value in [",".join(plain)] * bool(plain) + [name for name in names if "," in name]:
                flags += [f"{flag}={value}"] if value.startswith("-") else [flag, value]
        return [*flags, *self.switches]


class Problems:
    """Watches the blocks of a run."""

    def __init__(self, command: Sequence[str], roles: Roles) -> None:
        self.command, self.roles = command, roles
        self.rows = 0
        self.gaps: dict[Column, Tally] = {}
        self.faults: dict[Column, Tally] = {}
        self.labels: dict[Column, str] = {}
        self.handles: dict[Column, str] = {}  # how a flag names each column
        self.is_fatal = False
        self._cells_left = CELLS_AFTER_FAILURE
        self._files: list[str] = []

    def begin(self, reader: Reader) -> None:
        self._files.append(str(reader.source))
        for column, place in reader.places.items():
            if column not in self.labels:
                self.labels[column] = reader.label(column)
                has_name = reader.source.layout.has_header and column.name.isprintable()
                self.handles[column] = column.name if has_name else str(place + 1)

    def watch(self, block: Block, judged: Collection[Column], gapless: Collection[Column]) -> None:
        """Only `judged` columns must be readable, and only `gapless` ones full."""
        self.rows += block.batch.rows - len(block.batch.empty_rows)
        self._cells_left -= self.is_fatal * block.batch.rows * len(block.cells)
        for column, oddities in block.oddities.items():
            for is_gap, cell, rows, first_row in oddities if column in judged else ():
                self._add(self.gaps if is_gap else self.faults, column, block, first_row, cell, rows)
                self.is_fatal |= not is_gap or column in gapless
        for column, cells in block.cells.items():
            if column.role == "weight" and column in judged and isinstance(cells, Quantities):
                for row in (negative := np.flatnonzero(cells.values < 0))[:1]:
                    self.add_fault(column, block, row, f"{cells.values[row]:g}", len(negative))

    def add_fault(self, column: Column, block: Block, row: int, cell: str, rows: int) -> None:
        self._add(self.faults, column, block, row, cell, rows)
        self.is_fatal = True

    def _add(self, tallies: dict[Column, Tally], column: Column, block: Block, row: int, cell: str, rows: int) -> None:
        if column not in tallies:
            file = f"{self._files[-1]}, " if len(self._files) > 1 else ""
            label = self.labels.get(column, f"column {quoted(column.name)}")
            tallies[column] = Tally(f"{file}{block.where(row)}, {label}", cell)
        tallies[column].rows += rows
        if len(tallies[column].spellings) < _core.read.MOST_SPELLINGS:
            tallies[column].spellings[cell] = None

    @property
    def has_seen_enough(self) -> bool:
        return self._cells_left <= 0

    def raise_any(self, gapless: Collection[Column]) -> None:
        remedy = Remedy()
        lines = list(self._lines(gapless, remedy))
        if not lines:
            return
        if remedy.markers:  # --missing replaces the usual markers, so it needs those that the file uses too
            used = (cell for tally in self.gaps.values() for cell in tally.spellings if cell in self.roles.missing)
            remedy.markers |= dict.fromkeys(self.roles.missing if len(self.roles.missing) < 5 else used)
        if len(lines) > 1:
            lines = [f"{len(lines)} problems", *(f"- {line}" for line in lines)]
        if not lines[0].startswith(tuple(f"{file}, row" for file in self._files)):
            lines[0] = f"{self._files[0]}: {lines[0]}"
        if flags := remedy.flags():
            lines += ["Then run:" if not remedy.is_whole else "To go on as advised, run:"]
            lines += ["  " + shlex.join(["gdrs", *self.command, *flags])]
        raise ManyLinesError(*lines)

    def _lines(self, gapless: Collection[Column], remedy: Remedy) -> Iterator[str]:
        for column, tally in self.faults.items():
            more = f", like {counted(tally.rows - 1, 'later cell')}" if tally.rows > 1 else ""
            yield f"{tally.where}: {quoted(tally.cell)} is not {expected(column)}{more}. {self._mend(column, remedy)}"
        for is_feature in True, False:
            gaps = {each: tally for each, tally in self.gaps.items() if (each.role == "feature") == is_feature}
            if gaps := {each: tally for each, tally in gaps.items() if each in gapless}:
                yield f"{described(gaps)}. {self._fill(is_feature, remedy)}"

    def _mend(self, column: Column, remedy: Remedy) -> str:
        remedy.is_whole = False
        if column.kind == "category":
            return "To add a class, fit again"
        return "Mend it, or give --date-format" if column.kind == "date" else "Mend it, or check --decimal"

    def _fill(self, is_feature: bool, remedy: Remedy) -> str:
        remedy.switches["--skip-missing"] = None
        return "Leave out such rows with --skip-missing"


def expected(column: Column) -> str:
    if column.role == "weight":
        return "a weight, which is a number from 0 up"
    return {"number": "a finite number", "category": "one of the model's classes"}.get(
        column.kind or "number", f"a {column.kind} in a form that gdrs can be sure of"
    )


def described(gaps: dict[Column, Tally]) -> str:
    first = next(iter(gaps.values()))
    found = f"{first.where}: " + (f"{quoted(first.cell)} marks a missing value" if first.cell else "the cell is empty")
    if len(gaps) == first.rows == 1:
        return found
    counts = [f"{tally.rows:,} in {quoted(column.name)}" for column, tally in gaps.items()]
    more = f" and some in {len(counts) - MOST_LISTED:,} more columns" if len(counts) > MOST_LISTED else ""
    return f"{found}. Cells are missing: {', '.join(counts[:MOST_LISTED])}{more}"
