"""Parquet files, which PyArrow reads and writes. Their rows come as Arrow streams, like any other table's."""

import json
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gdrs import _arrow
from gdrs._table import Codes, Request, dictionary
from gdrs.cli.inputs import Input
from gdrs.cli.layout import INDEX_NAME, Layout
from gdrs.cli.source import NO_ROWS, Batch, FileOptions, Formats, Oddity, Quantities, Source, Texts, check_width
from gdrs.cli.terminal import listed

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise ValueError("Parquet needs one more package: pip install pyarrow") from None

BATCH_CELLS = 1 << 21
BUFFER_BYTES = 1 << 16  # for each column, so that a large row group is not read whole


def kind_of(arrow_type: Any) -> str | None:
    """None for text, whose cells say what it holds, and "" for a type that is no column of a model."""
    types = pa.types
    if types.is_dictionary(arrow_type):
        return "category"
    if types.is_timestamp(arrow_type) or types.is_date(arrow_type):
        return "date"
    if types.is_time(arrow_type):
        return "time"
    numbers = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_duration)
    if any(test(arrow_type) for test in numbers):
        return "number"
    texts = (types.is_string, types.is_large_string, types.is_string_view, types.is_binary, types.is_null)
    return None if any(test(arrow_type) for test in texts) else ""


@contextmanager
def as_value_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"it cannot be read as Parquet: {str(error).strip()}") from None


class Parquet(Source):
    def __init__(self, origin: Input, options: FileOptions, closing: ExitStack) -> None:
        super().__init__(origin, options)
        with as_value_errors():
            # As a local file: PyArrow would take some names for addresses.
            file = closing.enter_context(pa.OSFile(str(origin.path)))
            self._file = pq.ParquetFile(file, buffer_size=BUFFER_BYTES, page_checksum_verification=True)
            schema = self._file.schema_arrow
        self._names, self._types = schema.names, schema.types
        self.width = check_width(len(self._names))
        kinds = {each: kind_of(each) for each in set(self._types)}
        self.kinds = {place: kind for place, each in enumerate(self._types) if (kind := kinds[each]) is not None}

        # pandas stores its index last, where it would become the target.
        stored = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", [])
        indexes = [i for i, name in enumerate(self._names) if name in stored or INDEX_NAME.fullmatch(name)]
        self.layout = Layout({i: name for i, name in enumerate(self._names) if i not in indexes}, True, indexes=indexes)

    def _first_texts(self, places: Sequence[int], rows: int) -> dict[int, Texts]:
        for batch in self._record_batches(places, min(rows, BATCH_CELLS // len(places))):
            return self._batch(batch, places, places, ()).cells  # type: ignore[return-value]
        return dict.fromkeys(places, Texts(NO_ROWS, []))

    def _batches(self, formats: Formats, markers: Sequence[str]) -> Iterator[Batch]:
        places, texts = list(formats), [place for place, form in formats.items() if form is None]
        # Text, and a type that is not the model's, are left for the reader to judge by their spelling.
        texts += [place for place, form in formats.items() if form and form.kind != self.kinds.get(place)]
        for batch in self._record_batches(places, BATCH_CELLS // max(len(places), 1)):
            yield self._batch(batch, places, texts, markers)

    def _record_batches(self, places: Sequence[int], rows: int) -> Iterator[Any]:
        if odd := [self._names[place] for place in places if self.kinds.get(place) == ""]:
            raise ValueError(f"these columns hold neither numbers, dates nor text: {listed(odd)}. See --drop")
        names = [self._names[place] for place in places]
        # PyArrow reads a dot in a name as a path into a nested column.
        wanted = None if len(names) == self.width or any("." in name for name in names) else names
        unmarked_texts = [at for at, place in enumerate(places) if pa.types.is_binary(self._types[place])]
        with as_value_errors():
            for batch in self._file.iter_batches(rows, columns=wanted, use_threads=self.options.threads > 1):
                batch = batch.select(names if wanted else places)
                for at in unmarked_texts:
                    batch = batch.set_column(at, names[at], batch.column(at).cast(pa.string()))
                yield batch

    def _batch(self, batch: Any, places: Sequence[int], texts: Collection[int], markers: Sequence[str]) -> Batch:
        table = _arrow.read(batch, Request(categories=frozenset(self._names[place] for place in texts)))
        empty_rows = NO_ROWS
        if len(places) == len(self.layout.names) and all(column.null_count for column in batch.columns):
            empty_rows = np.flatnonzero(np.logical_and.reduce(list(map(gaps_of, table.columns))))
        sentinels = numbers_among(markers)
        cells = {
            place: Texts(column.codes, [level or "" for level in dictionary(column).levels()])
            if isinstance(column, Codes)
            else quantities(column.values, sentinels if column.kind == "number" else {}, empty_rows)
            for place, column in zip(places, table.columns, strict=True)
        }
        return Batch(batch.num_rows, cells, empty_rows)


def gaps_of(column: Any) -> Any:
    return column.codes < 0 if isinstance(column, Codes) else np.isnan(column.values)


def numbers_among(markers: Sequence[str]) -> dict[str, float]:
    numbers = {}
    for marker in markers:
        with suppress(ValueError):
            numbers[marker] = float(marker)
    return {marker: value for marker, value in numbers.items() if not math.isnan(value)}


def quantities(values: NDArray[Any], sentinels: dict[str, float], empty_rows: NDArray[Any]) -> Quantities:
    if not sentinels and (values.dtype.kind != "f" or np.isfinite(values).all()):
        return Quantities(values)
    odd = [(False, str(value), values == value) for value in (math.inf, -math.inf) if value not in sentinels.values()]
    # A Python number is compared in the column's own precision, so -999.9 finds its float32.
    odd += [(True, marker, values == value) for marker, value in sentinels.items()]
    odd += [(True, "", np.isnan(values))]
    values, oddities = values.astype(np.float64), []
    for is_gap, cell, where in odd:
        where[empty_rows] = False
        if len(rows := np.flatnonzero(where)):
            values[rows] = np.nan
            oddities.append(Oddity(is_gap, cell, len(rows), int(rows[0])))
    return Quantities(values, sorted(oddities, key=lambda oddity: oddity.first_row))


class ParquetWriter:
    """An empty cell is a null."""

    def __init__(self, file: IO[bytes], names: Sequence[str], labels: Sequence[object], closing: ExitStack) -> None:
        self._labels = pa.array(labels) if labels else None
        types = [pa.float64() if self._labels is None else self._labels.type, *[pa.float64()] * (len(names) - 1)]
        self._schema = pa.schema(zip(names, types, strict=True))
        self._writer = closing.enter_context(pq.ParquetWriter(file, self._schema))

    def write(self, rows: int, classes: NDArray[np.int32] | None, numbers: NDArray[np.float64]) -> None:
        columns = [pa.array(column, mask=np.isnan(column)) for column in numbers.T]
        if self._labels is not None and classes is not None:
            columns.insert(0, self._labels.take(pa.array(classes, mask=classes < 0)))
        self._writer.write_batch(pa.record_batch(columns, schema=self._schema))
