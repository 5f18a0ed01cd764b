"""What only a fit can find wrong with its columns, and what it says of those that it accepts."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import compress, islice

import numpy as np

from gdrs import _core
from gdrs._ambiguity import FEWEST_IDS
from gdrs._labels import MOST_CLASSES
from gdrs.cli.cells import AmbiguityError, Decimal, Format, find_format, is_numeral
from gdrs.cli.columns import Column, Roles, folded
from gdrs.cli.problems import Problems, Remedy
from gdrs.cli.reader import Block, Reader
from gdrs.cli.source import SAMPLE_ROWS, Quantities, Texts
from gdrs.cli.terminal import listed, note

SURE_IDS = 100_000  # rows that all differ, after which the rest of the file is not waited for
FEWEST_COUNTED = 10  # rows numbered 1, 2, 3, ... that are no coincidence
LONGEST_MARKER = 30
MOST_TYPOS = 0.05  # of a column's cells
MOST_MARKERS = 3  # different unreadable cells that may be a file's own words for "missing"


class FitProblems(Problems):
    """A fit has more that can go wrong, and more flags to put it right."""

    def __init__(self, command: Sequence[str], roles: Roles, classify: bool, switches: Collection[str]) -> None:
        super().__init__(command, roles)
        self.classify, self.switches = classify, switches
        self.chosen = {column for column in roles.columns if column.kind == "category"}
        self.texts: defaultdict[Column, dict[str, None]] = defaultdict(dict)
        self._next_counts: dict[Column, float | None] = dict.fromkeys(roles.having("feature"))

    def begin(self, reader: Reader) -> None:
        super().begin(reader)
        kinds = reader.source.kinds
        self.chosen |= {column for column, place in reader.places.items() if kinds.get(place) == "category"}

    def watch(self, block: Block, judged: Collection[Column], gapless: Collection[Column]) -> None:
        super().watch(block, judged, gapless)
        for column, cells in block.cells.items():
            if isinstance(cells, Texts):
                texts = self.texts[column]
                texts |= dict.fromkeys(map(str.strip, compress(cells.spellings, cells.counts().tolist())))
                self.is_fatal |= column.role == "target" and not self.classify
                # In a column that the user has called categorical, a value may well come again much later.
                is_sure_id = self.rows > SURE_IDS and column not in self.chosen and self._is_id(column)
                if len(texts) > most_levels(column) or is_sure_id:
                    self.is_fatal, self._cells_left = True, 0
        for column, start in list(self._next_counts.items()):
            self._next_counts[column] = following_count(block.cells[column], start)
            if self._next_counts[column] is None and block.batch.rows:
                del self._next_counts[column]

    def _filled_rows(self, column: Column) -> int:
        return self.rows - (self.gaps[column].rows if column in self.gaps else 0)

    def _is_id(self, column: Column) -> bool:
        rows = self.rows if column in self.chosen else self._filled_rows(column)
        return len(self.texts[column]) == rows >= FEWEST_IDS

    def empty_columns(self) -> list[Column]:
        return [column for column in self.gaps if not self._filled_rows(column)]

    def _lines(self, gapless: Collection[Column], remedy: Remedy) -> Iterator[str]:
        for column in self.empty_columns():
            if column.role != "dropped":
                gapless = set(gapless) - {column}
                yield f"{self.labels[column]} has no values. {self._leave_out(column, remedy)}"
        yield from filter(None, (self._judge_text(column, remedy) for column in self.texts))
        yield from super()._lines(gapless, remedy)

    def _judge_text(self, column: Column, remedy: Remedy) -> str | None:
        label, texts = self.labels[column], self.texts[column]
        if len(texts) > most_levels(column):
            return f"{label} has over {most_levels(column):,} different values. {self._leave_out(column, remedy)}"
        if self._is_id(column):
            early = f"of the first {self.rows:,} rows, like an id. If its values come again later, give --categorical"
            scope = f"each {early}" if self.has_seen_enough else "every row, like an id"
            return f"{label} differs in {scope}. {self._leave_out(column, remedy)}"
        if max(map(len, texts), default=0) > _core.LONGEST_LEVEL:
            return f"{label} has text of over {_core.LONGEST_LEVEL:,} characters. {self._leave_out(column, remedy)}"
        if column.role == "target" and not self.classify:
            found = f"the target, {label}, is text, such as {listed(sorted(texts)[:3])}"
            if len(texts) >= FEWEST_IDS and 2 * len(texts) > self.rows:
                return f"{found}, too varied for --classify. {self._leave_out(column, remedy)}"
            remedy.switches["--classify"] = None
            return f"{found}. Give --classify, or another --target"
        if column not in self.chosen and (form := quantities_among(texts)):
            words = [cell for cell, is_read in zip(texts, form.reads(list(texts)), strict=True) if not is_read]
            if could_be_markers(words):
                remedy.markers |= dict.fromkeys(words)
                self._fill(True, remedy)
            else:
                remedy.columns["--categorical"].append(self.handles[column])
            found = f"{label} starts with text, such as {listed(words[:MOST_MARKERS])}, and goes on with {form.kind}s"
            return f"{found}. Call that text missing with --missing, or the column a category with --categorical"
        return None

    def _leave_out(self, column: Column, remedy: Remedy) -> str:
        if column.role == "feature":
            remedy.columns["--drop"].append(self.handles[column])
            return "Leave it out with --drop"
        remedy.columns[f"--{column.role}"], remedy.is_whole = ["COLUMN"], False
        return f"Choose another --{column.role}"

    def _mend(self, column: Column, remedy: Remedy) -> str:
        tally = self.faults[column]
        advice = "Mend it, or give --date-format" if column.kind == "date" else "Mend it"
        if tally.rows < self._filled_rows(column) and could_be_markers(list(tally.spellings)):
            remedy.markers |= tally.spellings
            self._fill(column.role == "feature", remedy)
            other = ", or the column a category with --categorical" if column.role == "feature" else ""
            return f"{advice}, or call it missing with --missing{other}"
        if column.role == "feature" and column.kind == "number":
            # Among many good numbers, a few bad ones are typing errors. Decimals that seldom recur are no levels.
            has_decimals = all(re.search(r"\d[.,]\d", cell) for cell in tally.spellings)
            do_recur = len(tally.spellings) < min(_core.read.MOST_SPELLINGS, tally.rows / 2)
            if tally.rows > MOST_TYPOS * self._filled_rows(column) and (do_recur or not has_decimals):
                remedy.columns["--categorical"].append(self.handles[column])
            else:
                remedy.is_whole = False
            return f"{advice}, check --decimal, or give the column to --categorical or --drop"
        remedy.is_whole = False
        others = {
            "target": ", or give --classify or another --target",
            "feature": ". See also --categorical and --drop",
        }
        return advice + others.get(column.role, "")

    def _fill(self, is_feature: bool, remedy: Remedy) -> str:
        if is_feature:
            wanted = [] if "--skip-missing" in self.switches else ["--learn-missing"]
        else:  # Alone, --skip-missing would also cost the rows with a gap in a category.
            loses_more = not self.switches and any(column.role == "feature" for column in self.gaps)
            wanted = ["--learn-missing"] * loses_more + ["--skip-missing"]
        remedy.switches |= {switch: None for switch in wanted if switch not in self.switches}
        skip = "out such rows with --skip-missing"
        return f"Learn the gaps with --learn-missing, or leave {skip}" if is_feature else f"Leave {skip}"

    def note_surprises(self) -> None:
        file = self._files[0]
        found = [column for column in self.texts if column not in self.chosen and column.role == "feature"]
        if found:
            note(f"{file}: took these columns of text as categories: {listed([column.name for column in found])}")
        for column, texts in self.texts.items():
            if column in found and self.rows >= FEWEST_IDS and 2 * len(texts) > self.rows:
                varied = f"{len(texts):,} levels in {self.rows:,} rows"
                note(f"{file}: {self.labels[column]} has {varied}, which the fit will memorise. See --drop and --l2")
            if alike := look_alikes(texts):
                differ = "differ only in letter case, spacing or a full stop, and are kept apart"
                note(f"{file}: in {self.labels[column]}, these {differ}: {listed(alike)}")
        for column in self._next_counts if self.rows >= FEWEST_COUNTED else ():
            note(f"{file}: {self.labels[column]} only counts the rows. If it is an id, leave it out with --drop")


def most_levels(column: Column) -> int:
    return _core.MOST_LEVELS if column.role == "feature" else MOST_CLASSES


def could_be_markers(cells: Sequence[str]) -> bool:
    """A number would mark its value as missing in every column, and one such as `5%` is a value to be mended."""
    are_words = all(cell.isprintable() and "," not in cell and len(cell) <= LONGEST_MARKER for cell in cells)
    return 0 < len(cells) <= MOST_MARKERS and are_words and not any(map(is_numeral, cells))


def quantities_among(texts: Collection[str]) -> Format | None:
    try:
        return find_format(Counter(islice(texts, SAMPLE_ROWS)), None, Decimal("."), None)
    except AmbiguityError:
        return Format("date", "%Y-%m-%d")


def look_alikes(texts: Collection[str]) -> list[str]:
    levels = list(set(map(_core.spell, texts)))
    plain = [folded(level).rstrip(".") for level in levels]
    counts = Counter(plain)
    return sorted(level for level, key in zip(levels, plain, strict=True) if counts[key] > 1)


def following_count(cells: Quantities | Texts, start: float | None) -> float | None:
    """What comes next, if `cells` count up by one from `start`, or from any whole number."""
    if isinstance(cells, Texts) or not len(cells.values):
        return start if isinstance(cells, Quantities) else None
    first, rows = float(cells.values[0]), len(cells.values)
    is_count = first.is_integer() and start in (None, first) and float(cells.values[-1]) == first + rows - 1
    return first + rows if is_count and (np.diff(cells.values) == 1).all() else None
