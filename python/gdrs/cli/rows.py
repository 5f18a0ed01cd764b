"""From a block of a file's columns to what an estimator takes."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdrs import _core
from gdrs._rows import Csr
from gdrs._table import Codes, Numbers, Table
from gdrs.cli.columns import Column, Roles
from gdrs.cli.reader import Block
from gdrs.cli.source import Quantities, Texts
from gdrs.cli.terminal import counted, listed, note

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

UNKNOWN = -1.0  # the code of a class that the model does not have
LEVEL_BYTES = 64  # about what Python takes for a short text


class Rows(NamedTuple):
    features: dict[str, NDArray[Any] | Texts] | Csr | list[dict[str, Any]]
    y: Floats  # quantities, with a column for each of several targets, or codes of classes; NaN if not known
    weights: Floats | None

    @property
    def nbytes(self) -> int:
        if isinstance(self.features, Csr):
            return 12 * len(self.features.data) + 16 * len(self.y)
        assert isinstance(self.features, dict)
        coded = [cells for cells in self.features.values() if isinstance(cells, Texts)]
        levels = sum(len(cells.spellings) for cells in coded)
        return len(self.y) * (8 * len(self.features) - 4 * len(coded) + 8) + self.y.nbytes + LEVEL_BYTES * levels

    def table(self, roles: Roles) -> Table:
        assert isinstance(self.features, dict)
        features = roles.having("feature")
        columns = [typed(self.features[column.name], column.kind or "number") for column in features]
        return Table([column.name for column in features], columns, len(self.y), roles.named)

    def between(self, start: int, end: int) -> "Rows":
        if end - start == len(self.y):
            return self
        features = self.features
        if isinstance(features, Csr):
            starts = features.indptr[start : end + 1]
            entries, shape = slice(starts[0], starts[-1]), (end - start, features.shape[1])
            features = Csr(features.data[entries], features.indices[entries], starts - starts[0], shape)
        elif isinstance(features, list):
            features = features[start:end]
        else:
            features = {
                name: Texts(cells.codes[start:end], cells.spellings) if isinstance(cells, Texts) else cells[start:end]
                for name, cells in features.items()
            }
        return Rows(features, self.y[start:end], None if self.weights is None else self.weights[start:end])

    def spellings(self, category: str) -> Iterable[tuple[str, int]]:
        """Each with its count of rows."""
        if isinstance(self.features, list):
            return Counter(str(each[category]) for each in self.features if each.get(category) is not None).items()
        assert isinstance(self.features, dict)
        cells = self.features[category]
        assert isinstance(cells, Texts)
        return zip(cells.spellings, cells.counts().tolist(), strict=True)

    def labels(self, classes: NDArray[Any] | None) -> NDArray[Any]:
        return self.y if classes is None else classes[self.y.astype(np.intp)]


def typed(cells: NDArray[Any] | Texts, kind: str) -> Numbers | Codes:
    if isinstance(cells, Texts):
        return Codes(*cells)
    # A category that began with gaps was taken for numbers until its first text.
    return Codes(np.full(len(cells), -1, np.int8), []) if kind == "category" else Numbers(cells, kind)


class Classes(dict[str, float]):
    """Gives each class a code, however it is spelled. It learns new ones unless it starts with some."""

    def __init__(self, known: NDArray[Any] | None = None) -> None:
        self.known = known
        labels = [] if known is None else known.tolist()
        super().__init__({_core.spell(str(label)): float(code) for code, label in enumerate(labels)})

    def encode(self, texts: Texts) -> Floats:
        used = np.flatnonzero(texts.counts()).tolist()
        by_code = np.full(len(texts.spellings) + 1, np.nan)
        for code, label in zip(used, (_core.spell(texts.spellings[code]) for code in used), strict=True):
            by_code[code] = self.setdefault(label, len(self)) if self.known is None else self.get(label, UNKNOWN)
        return by_code.take(texts.codes)

    def labels(self) -> NDArray[Any]:
        """Integers if that loses nothing, so that they sort and compare as in Python."""
        if self.known is not None:
            return self.known
        are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", label) for label in self)
        return np.array(list(map(int, self) if are_whole else self))


def needed_to_learn(roles: Roles, learns_gaps: bool, skips_gaps: bool) -> set[Column]:
    """The columns in which a gap costs the row. In a category it can be a level."""

    def is_needed(column: Column) -> bool:
        if column.role != "feature":
            return column.role != "dropped"
        return not learns_gaps and (skips_gaps or column.kind not in ("category", None))

    return set(filter(is_needed, roles.columns))


class Sieve:
    """Keeps the rows that have a cell in each column that needs one, and counts the others."""

    def __init__(self, classes: Classes | None) -> None:
        self.classes = classes
        self._left_out: Counter[str] = Counter()  # rows, by their first missing column

    def whole_rows(self, block: Block, needed: Collection[Column], keep_empty: bool) -> Mask | None:
        """None if that is all of them."""
        lacking, empty_rows = [column for column in block.oddities if column in needed], block.batch.empty_rows
        if not lacking and (keep_empty or not len(empty_rows)):
            return None
        whole = np.ones(block.batch.rows, bool)
        whole[empty_rows] = keep_empty
        for column in lacking:
            cells = block.cells[column]
            is_gap = whole & (cells.codes < 0 if isinstance(cells, Texts) else np.isnan(cells.values))
            self._left_out += Counter({column.name: int(np.count_nonzero(is_gap))})
            whole &= ~is_gap
        return whole

    def rows(self, block: Block, whole: Mask | None, targets: Sequence[Column]) -> Rows:
        kept = slice(None) if whole is None else whole
        count = block.batch.rows if whole is None else int(np.count_nonzero(whole))
        features: dict[str, NDArray[Any] | Texts] = {}
        ys: dict[Column, Floats] = {}
        weights = None
        for column, cells in block.cells.items():
            cells = (
                Texts(cells.codes[kept], cells.spellings) if isinstance(cells, Texts) else Quantities(cells[0][kept])
            )
            if column.role == "feature":
                features[column.name] = cells if isinstance(cells, Texts) else cells.values
            elif isinstance(cells, Texts):
                ys |= {} if self.classes is None else {column: self.classes.encode(cells)}
            elif column.role == "target":
                ys[column] = cells.values.astype(np.float64, copy=False)
            else:
                weights = cells.values.astype(np.float64, copy=False)
        each = [ys[target] if target in ys else np.full(count, np.nan) for target in targets]
        y = each[0] if len(each) == 1 else np.array(each).T
        if (records := block.batch.records) is not None:
            return Rows(records if whole is None else list(compress(records, whole)), y, weights)
        return Rows(features if block.batch.sparse is None else sparse_rows(block.batch.sparse, whole), y, weights)

    def report(self, source: object, action: str) -> None:
        if self._left_out:
            rows = counted(self._left_out.total(), "row")
            note(f"{source}: {action} {rows} with a missing cell, in {listed(list(self._left_out))}")
        self._left_out.clear()


def sparse_rows(arrays: Sequence[NDArray[Any]], whole: Mask | None) -> Csr:
    """Its columns are the file's indices, up to the highest."""
    values, indices, starts = arrays
    if whole is not None:
        lengths = np.diff(starts)
        entries = np.repeat(whole, lengths)
        values, indices, starts = values[entries], indices[entries], np.append(0, np.cumsum(lengths[whole]))
    return Csr(values, indices, starts, (len(starts) - 1, int(indices.max(initial=-1)) + 1))


def shifted(rows: Csr, first_index: int, width: int) -> Csr:
    """With `first_index` as column 0, and without what lies outside `width` columns."""
    values, indices, starts = rows.data, rows.indices - np.int32(first_index), rows.indptr
    if rows.shape[1] - first_index > width or indices.min(initial=0) < 0:
        inside = (indices >= 0) & (indices < width)
        values, indices, starts = values[inside], indices[inside], np.append(0, np.cumsum(inside))[starts]
    return Csr(values, indices, starts, (rows.shape[0], width))
