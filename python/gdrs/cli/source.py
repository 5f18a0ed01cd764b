"""What every format of file offers: the names of its columns, a sample of their cells, and its rows in batches."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdrs._core import read
from gdrs.cli.cells import Format, Sample
from gdrs.cli.inputs import Input
from gdrs.cli.layout import Layout

MOST_COLUMNS = 100_000
SAMPLE_ROWS = 1000
SAMPLE_CELLS = 30_000
FEWEST_SAMPLE_ROWS = 20
ALL_ROWS = 1 << 31
NO_ROWS: NDArray[Any] = np.empty(0, np.uint32)

# How to read the column at each place: None is as text.
Formats = Mapping[int, Format | None]


@dataclass(frozen=True)
class FileOptions:
    """What the user said about the format; None leaves it to be found."""

    separator: str | None
    header: bool | None
    decimal: str | None
    date_format: str | None
    encoding: str
    threads: int
    keys: Sequence[str] = ()  # of JSON Lines, which its first records may lack


class Oddity(NamedTuple):
    """The cells of one spelling that gave no value. The last of many spellings counts all the others too."""

    is_gap: bool
    cell: str
    rows: int
    first_row: int


class Quantities(NamedTuple):
    values: NDArray[Any]  # NaN where a cell gave no value
    oddities: Sequence[Oddity] = ()


class Texts(NamedTuple):
    codes: NDArray[Any]  # -1 where a row has no cell
    spellings: list[str]

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes.astype(np.intp) + 1, minlength=len(self.spellings) + 1)[1:]

    def sample(self, markers: Collection[str]) -> Sample:
        cells = np.array([*map(str.strip, self.spellings), ""], object)
        sample = Counter(cells[self.codes].tolist())
        for missing in "", ",", *markers:
            del sample[missing]
        return sample

    def without(self, markers: Collection[str], empty_rows: NDArray[Any]) -> tuple["Texts", list[Oddity]]:
        """With the code -1 for each marker. The first gap counts all the others."""
        cells, codes = [*map(str.strip, self.spellings), ""], self.codes
        if marked := [code for code, cell in enumerate(cells[:-1]) if cell in markers]:
            recoded = np.arange(len(cells), dtype=np.int32)
            recoded[[*marked, -1]] = -1
            codes = recoded[codes]
        is_gap = codes < 0
        is_gap[empty_rows] = False
        rows = np.flatnonzero(is_gap)
        found = dict.fromkeys([*self.codes[rows[:1]].tolist(), *marked] if len(rows) else [])
        oddities = [Oddity(True, cells[code], 0 if i else len(rows), int(rows[0])) for i, code in enumerate(found)]
        return Texts(codes, self.spellings), oddities

    def quantities(self, form: Format, markers: Sequence[str], empty_rows: NDArray[Any]) -> Quantities:
        by_code = np.append(form.values(self.spellings, markers), np.nan)
        values, spellings, oddities = by_code[self.codes], [*self.spellings, ""], []
        for is_gap, is_odd in (True, np.isnan(values)), (False, np.isinf(values)):
            is_odd[empty_rows] = False
            rows = np.flatnonzero(is_odd)
            values[rows] = np.nan
            codes, firsts, counts = np.unique(self.codes[rows], return_index=True, return_counts=True)
            order = np.argsort(firsts)
            for number, at in enumerate(order[: read.MOST_SPELLINGS], 1):
                count = counts[at] if number < read.MOST_SPELLINGS else counts[order[number - 1 :]].sum()
                oddities.append(Oddity(is_gap, spellings[codes[at]].strip(), int(count), int(rows[firsts[at]])))
        return Quantities(values, oddities)


class Batch(NamedTuple):
    rows: int
    cells: dict[int, Quantities | Texts]  # by place
    empty_rows: NDArray[Any] = NO_ROWS  # those with nothing in any cell, which add no oddity
    lines: NDArray[Any] | None = None  # where each row starts
    sparse: tuple[NDArray[Any], ...] | None = None  # the features of LIBSVM: values, indices, and where rows start
    records: list[dict[str, Any]] | None = None  # the features for a model that began with records


class Source:
    layout: Layout
    width: int  # the cells in a row, which may be more than the table's columns
    usual_decimal = "."
    is_sparse = False
    header_is_guessed = False

    def __init__(self, origin: Input, options: FileOptions) -> None:
        self.origin, self.options = origin, options
        self.kinds: dict[int, str] = {}  # of the columns that have a type
        self.partitions: dict[int, str] = {}  # the cell of each column that comes from a folder's name
        self.ends_in_total = False  # known once every batch has been read
        self.last_empty_rows = 0  # likewise; they are in no batch

    def __str__(self) -> str:
        return str(self.origin)

    def add_partitions(self, wanted: Collection[str]) -> None:
        """As columns after the file's own. One that the file has itself is not added."""
        origin, names = self.origin, self.layout.names
        for key in dict.fromkeys([*origin.telling, *(key for key in origin.partitions if key in wanted)]):
            if key not in names.values():
                place = self.width + len(self.partitions)
                names[place], self.partitions[place] = key, origin.partitions.get(key, "")

    def samples(self, places: Sequence[int], markers: Collection[str], is_deep: bool = False) -> dict[int, Sample]:
        """The cells of the first rows, or of all that can be seen without reading on."""
        rows = ALL_ROWS if is_deep else min(SAMPLE_ROWS, max(FEWEST_SAMPLE_ROWS, SAMPLE_CELLS // self.width))
        own = [place for place in places if place not in self.partitions]
        texts = self._first_texts(own, rows) if own else {}
        texts |= {place: self._partition(place, 1) for place in places if place in self.partitions}
        return {place: texts[place].sample(markers) for place in places}

    def batches(self, formats: Formats, markers: Sequence[str]) -> Iterator[Batch]:
        """The columns at the places of `formats`. A source may give any of them as text."""
        own = {place: form for place, form in formats.items() if place not in self.partitions}
        for batch in self._batches(own, markers):
            batch.cells.update({place: self._partition(place, batch.rows) for place in formats.keys() - own})
            yield batch

    def _partition(self, place: int, rows: int) -> Texts:
        return Texts(np.zeros(rows, np.int32), [self.partitions[place]])

    def _first_texts(self, places: Sequence[int], rows: int) -> dict[int, Texts]:
        raise NotImplementedError

    def _batches(self, formats: Formats, markers: Sequence[str]) -> Iterator[Batch]:
        raise NotImplementedError


def check_width(width: int) -> int:
    if width > MOST_COLUMNS:
        raise ValueError(f"it has over {MOST_COLUMNS:,} columns, the most that the command reads but from LIBSVM")
    return width
