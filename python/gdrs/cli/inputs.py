"""From the paths on the command line to files, each with the columns that its folders' names stand for."""

import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from gdrs.cli.terminal import listed, note

STANDARD_INPUT = Path("-")
# The module of the standard library that opens each.
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
PARQUET = (".parquet", ".parq", ".pq")
JSON_LINES = (".jsonl", ".ndjson")
TABLES = (*PARQUET, *JSON_LINES, ".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".json", ".svm", ".libsvm")
UNREAD = (".xlsx", ".xls", ".ods", ".zip", ".zst", ".feather", ".arrow")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Input(NamedTuple):
    path: Path
    partitions: dict[str, str]  # from folders named like `year=2024`
    # The partitions that are columns even if no model asks for them: those inside a given folder, or that differ.
    telling: Sequence[str] = ()

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)


def suffix(path: Path) -> str:
    """What the name says of the format, under any compression."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def find_inputs(paths: Sequence[Path]) -> list[Input]:
    if paths.count(STANDARD_INPUT) > 1:
        raise ValueError("standard input (-) can be read only once")
    files: list[Path] = []
    inner_keys: set[str] = set()
    for path in paths:
        if path != STANDARD_INPUT and path.is_dir():
            found = _tables_in(path)
            inner_keys.update(*(_partitions(file.relative_to(path)) for file in found))
            files += found
        else:
            if path != STANDARD_INPUT:
                path.stat()  # a mistyped name should not wait for the other files to be read
            files.append(path)
    partitions = list(map(_partitions, files))
    keys = dict.fromkeys(key for each in partitions for key in each)
    telling = [key for key in keys if key in inner_keys or len({each.get(key) for each in partitions} - {None}) > 1]
    return [Input(file, each, telling) for file, each in zip(files, partitions, strict=True)]


def _tables_in(folder: Path) -> list[Path]:
    files = sorted(_files_in(folder, {folder.resolve()}), key=_natural_order)
    tables = [file for file in files if suffix(file) in TABLES]
    if not tables:
        raise ValueError(f"the folder {folder} has no file that ends in {', '.join(TABLES)}. Name its files")
    if others := [str(file.relative_to(folder)) for file in files if suffix(file) not in TABLES]:
        note(f"{folder}: left out files that are not named as tables: {listed(others)}")
    return tables


def _files_in(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Each file once, though a link such as `latest` may lead to it too."""
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path.name)):
        # Spark and Hive start their own files, such as `_SUCCESS`, with an underscore.
        is_hidden = path.name.startswith((".", "_")) and not (path.is_dir() and "=" in path.name)
        if not is_hidden and (real := Path(os.path.realpath(path))) not in seen:
            seen.add(real)
            yield from _files_in(path, seen) if path.is_dir() else [path]


def _natural_order(path: Path) -> list[list[str]]:
    """`part-2` comes before `part-10`."""
    runs = (("".join(run) for _, run in groupby(part, str.isdigit)) for part in path.parts)
    return [[run.zfill(30) if run.isdigit() else run for run in part] for part in runs]


def _partitions(path: Path) -> dict[str, str]:
    pairs = [part.split("=", 1) for part in path.parts[:-1] if "=" in part[1:]]
    if not pairs:
        return {}
    from urllib.parse import unquote

    return {unquote(key): "" if value == NULL_PARTITION else unquote(value) for key, value in pairs}
