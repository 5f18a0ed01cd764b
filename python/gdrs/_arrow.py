"""Columns from anything with `__arrow_c_stream__`, with no Arrow library. `src/python/arrow.rs` finds the buffers."""

import re
from typing import Any

import numpy as np

from gdrs import _core, _table
from gdrs._rows import Array
from gdrs._table import Codes, Column, Numbers, Request, Table

Chunks = list[_core.ArrowArray]

_NUMBERS = dict(zip("cCsSiIlLefg", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"], strict=True))
_TEXT = ("u", "U", "vu")
# The first two letters of a format that counts time, and the ticks in a second for its third.
_MOMENTS = {"td": "date", "ts": "date", "tt": "time", "tD": "number"}
_TICKS = {"s": 1, "m": 1e3, "u": 1e6, "n": 1e9}
_DAY = 86_400.0
# What pyarrow calls a pandas index that has no name.
_INDEX = re.compile(r"__index_level_\d+__")


def chunked_columns(source: Any) -> list[tuple[str, Chunks]]:
    """Reads the whole stream, which may not be read twice."""
    return [each for each in _core.read_arrow(source.__arrow_c_stream__(), True) if not _INDEX.fullmatch(each[0])]


def row_count(columns: list[tuple[str, Chunks]]) -> int:
    return sum(chunk.length for chunk in columns[0][1]) if columns else 0


def read(source: Any, request: Request = Request()) -> Table:  # noqa: B008
    columns = chunked_columns(source)
    return request.read(columns, row_count(columns), of_chunks)


def of_stream(source: Any, as_category: bool, threads: int | None) -> Column:
    """A stream of one column, such as a polars series."""
    ((_, chunks),) = _core.read_arrow(source.__arrow_c_stream__(), False)
    return of_chunks(chunks, as_category, threads)


def of_chunks(chunks: Chunks, as_category: bool, threads: int | None) -> Column:
    form = chunks[0].format
    if chunks[0].dictionary is not None:
        return _of_dictionaries(chunks, threads)
    if form in _TEXT:
        return _table.narrowed(*_core.code_text(chunks, threads), not as_category)
    values = _joined([_values(chunk) for chunk in chunks])
    return _table.with_nulls(Numbers(values, _MOMENTS.get(form[:2], "number")), _nulls(chunks), as_category, threads)


def _of_dictionaries(chunks: Chunks, threads: int | None) -> Codes:
    """Each chunk has a dictionary of its own."""
    dictionaries = [chunk.dictionary for chunk in chunks if chunk.dictionary is not None]
    entries, is_null = of_chunks(dictionaries, True, threads), _nulls(chunks)
    if len(chunks) == 1 and is_null is None:
        return _table.of_dictionary(_values(chunks[0]), entries)
    assert isinstance(entries, Codes)
    narrowest = _table.code_type(entries.levels)
    own_codes = np.split(entries.codes.astype(narrowest), np.cumsum([each.length for each in dictionaries])[:-1])
    # A null's index may be anything.
    parts = [
        np.append(own, narrowest.type(-1)).take(_values(each), mode="clip")
        for own, each in zip(own_codes, chunks, strict=True)
    ]
    codes = _joined(parts)
    if is_null is not None:
        codes[is_null] = -1
    return Codes(codes, entries.levels)


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _nulls(chunks: Chunks) -> Array | None:
    validities = [chunk.buffer(False) for chunk in chunks]
    if not any(map(len, validities)):
        return None
    pairs = zip(chunks, validities, strict=True)
    return _joined([~_bits(chunk, valid) if len(valid) else np.zeros(chunk.length, bool) for chunk, valid in pairs])


def _bits(chunk: _core.ArrowArray, buffer: Array) -> Array:
    skipped_bytes, skipped = divmod(chunk.offset, 8)
    return np.unpackbits(buffer[skipped_bytes:], bitorder="little")[skipped : skipped + chunk.length].view(bool)


def _values(chunk: _core.ArrowArray) -> Array:
    form, buffer = chunk.format, chunk.buffer(True)
    if form in _NUMBERS:
        return buffer.view(_NUMBERS[form])[chunk.offset :]
    if form == "b":
        return _bits(chunk, buffer)
    if form == "n":
        return np.full(chunk.length, np.nan, np.float32)
    if form[:2] in _MOMENTS:
        ticks = buffer.view("i4" if form in ("tdD", "tts", "ttm") else "i8")[chunk.offset :]
        return np.asarray(ticks * _DAY if form == "tdD" else ticks / _TICKS[form[2]])
    if form == "tin":
        spans = buffer.view([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])[chunk.offset :]
        if spans["months"][slice(None) if (is_null := _nulls([chunk])) is None else ~is_null].any():
            raise ValueError("holds intervals with months, which have no fixed length: convert them to days")
        return np.asarray(spans["days"] * _DAY + spans["nanoseconds"] / _TICKS["n"])
    if form.startswith("d:"):
        _, scale, bits = [*map(int, form[2:].split(",")), 128][:3]
        words = buffer.view("i4" if bits == 32 else "i8").reshape(-1, max(1, bits // 64))[chunk.offset :]
        return _wide_integers(words) / float(10**scale)
    what = "lists, structs or other nested values" if form.startswith("+") else "bytes or other values"
    raise TypeError(f"has the Arrow format {form!r}: {what}, which are neither numbers, dates nor text")


def _wide_integers(words: Array) -> Array:
    """Little-endian words. Each is read as signed, and borrows from the next, so small negatives keep their digits."""
    total: Array = words[:, 0].astype(np.float64)
    for place in range(1, words.shape[1]):
        total += (words[:, place] + (words[:, place - 1] < 0)) * 2.0 ** (64 * place)
    return total
