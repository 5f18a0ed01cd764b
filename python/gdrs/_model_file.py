"""The model file: a fixed prefix, a JSON header, float64 arrays and a checksum. `docs/model-file.md` specifies it."""

import json
import math
import os
import stat
import struct
import zlib
from collections.abc import Mapping
from types import NoneType
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from gdrs import _column_params, _model_file_v1, _params
from gdrs._atomic import replacing
from gdrs._numbers import number
from gdrs._rows import MOST_COLUMNS, Array, Floats

MAGIC = b"\x89GDRS\r\n\x1a"
VERSION = 2
# The magic, the version, and the bytes in the header and in the arrays.
_PREFIX = struct.Struct("<8sIIQ")
_CHECKSUM = struct.Struct("<I")
_LARGEST_HEADER = 1 << 30
_MOST_LABEL_CHARACTERS = 1 << 26

_MODEL_FIELDS: dict[str, Any] = {
    "learner": str,
    "columns": int,
    "fit_intercept": bool,
    "loss": str,
    "loss_parameters": dict,
    "l2": float | NoneType,
    "schema": dict | NoneType,
    "classes": dict | NoneType,
    "gap": float | NoneType,
    "converged": bool | NoneType,
}


class Contents(NamedTuple):
    params: dict[str, Any]
    model: dict[str, Any]
    arrays: dict[str, Floats]
    # How the `gdrs` command turns a file's columns into X.
    table: Any


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    params, model, arrays, table = contents
    _params.check(params)  # as loading will
    header = {
        "params": {name: _param_to_json(name, value) for name, value in params.items()},
        "model": {**_with_finite_gaps(model), "classes": _classes_to_json(model["classes"])},
        "arrays": {name: len(array) for name, array in arrays.items()},
        "table": table,
    }
    text = json.dumps(header, allow_nan=False, default=_scalar).encode()
    if len(text) > _LARGEST_HEADER:
        raise ValueError(f"the model's names take {len(text):,} bytes, and a model file holds {_LARGEST_HEADER:,}")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("the model has overflowed float64, and could not be loaded again")
    body = [array.astype("<f8", copy=False).tobytes() for array in arrays.values()]
    checksum = 0
    with replacing(path) as file:
        for part in [_PREFIX.pack(MAGIC, VERSION, len(text), sum(map(len, body))), text, *body]:
            file.write(part)
            checksum = zlib.crc32(part, checksum)
        file.write(_CHECKSUM.pack(checksum))


def read(path: str | os.PathLike[str]) -> Contents:
    """Raises `ValueError`, or for a header of the wrong build one of `MALFORMED`."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError("it is not a regular file")
    with open(path, "rb") as file:
        prefix = file.read(_PREFIX.size)
        version, header_size, body_size = _sizes(prefix, file)
        text = file.read(header_size)
        header = json.loads(text)
        model, lengths = header["model"], header["arrays"]
        if min(lengths.values()) < 0 or 8 * sum(lengths.values()) != body_size or body_size > _most_bytes(model):
            raise ValueError("its arrays do not have the size that its header calls for")
        body = file.read(body_size)
        if file.read() != _CHECKSUM.pack(zlib.crc32(body, zlib.crc32(prefix + text))):
            raise ValueError("it is damaged: its checksum does not match")
    params = {name: _param_from_json(value) for name, value in header["params"].items()}
    if isinstance(class_weight := params.get("class_weight"), dict):
        params["class_weight"] = {label: number("a class_weight", weight) for label, weight in class_weight.items()}
    if isinstance(params.get("bounds"), list):
        params["bounds"] = tuple(params["bounds"])
    arrays = _checked_arrays(body, lengths)
    if version == 1:
        _model_file_v1.migrate(params, model, arrays, header["table"])
    _check_model(model)
    model["classes"] = _classes_from_json(model["classes"])
    return Contents(params, model, arrays, header["table"])


MALFORMED = (json.JSONDecodeError, UnicodeError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def _with_finite_gaps(model: dict[str, Any]) -> dict[str, Any]:
    targets = {"targets": list(map(_with_finite_gaps, model["targets"]))} if "targets" in model else {}
    return {**model, **targets, "gap": model["gap"] and min(model["gap"], 1e308)}


def _sizes(prefix: bytes, file: BinaryIO) -> tuple[int, int, int]:
    if not prefix.startswith(MAGIC):
        raise ValueError("it is not a gdrs model file")
    if len(prefix) < _PREFIX.size:
        raise ValueError("it is cut short")
    _, version, header_size, body_size = _PREFIX.unpack(prefix)
    if not 1 <= version <= VERSION:
        cause = "was saved by a newer gdrs, so upgrade" if version > VERSION else "is damaged"
        raise ValueError(f"it has format version {version}, and this gdrs reads 1 to {VERSION}: it {cause}")
    size, declared = os.fstat(file.fileno()).st_size, _PREFIX.size + header_size + body_size + _CHECKSUM.size
    if size != declared:
        raise ValueError(f"it is {'cut short' if size < declared else 'too long'}: {size:,} bytes, not {declared:,}")
    if header_size > _LARGEST_HEADER:
        raise ValueError(f"its header has {header_size:,} bytes, and the limit is {_LARGEST_HEADER:,}")
    return version, header_size, body_size


def _check_model(model: dict[str, Any]) -> None:
    for name, kind in _MODEL_FIELDS.items():
        if not isinstance(model[name], kind):
            raise ValueError(f"it is damaged: its {name} is a {type(model[name]).__name__}")


def _checked_arrays(body: bytes, lengths: dict[str, int]) -> dict[str, Floats]:
    ends = np.cumsum(list(lengths.values()))
    arrays = dict(zip(lengths, np.split(np.frombuffer(body, "<f8"), ends[:-1]), strict=True))
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"it is damaged: its array {name!r:.50} is not finite")
    return arrays


def _most_bytes(model: dict[str, Any]) -> int:
    """More than any model of this shape holds, with room for a path of penalties and a hundred million epochs."""
    columns, outputs = model["columns"], len(model["classes"]["labels"]) if model["classes"] else 1
    if not 0 <= columns <= MOST_COLUMNS:
        raise ValueError(f"it has {columns:,} columns, and the limit is {MOST_COLUMNS:,}")
    return int(8 * (1000 * outputs * (columns + 1) + 6 * (1 << 24) + 10**8)) * len(model.get("targets", [model]))


def _scalar(value: object) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    raise TypeError(f"a model file holds only text, numbers and booleans, not {value!r}: pickle the model instead")


def _param_to_json(name: str, value: Any) -> object:
    if name in ("l1", "l2"):
        value = _plain(_column_params.strength(name, value))
    elif name == "cv" and not isinstance(value, int | np.integer):
        value = _params.UNSAVED_SPLITS
    elif name == "bounds" and value is not None:
        value = _plain(_column_params.bounds(value))
    elif isinstance(value, Mapping):
        value = {label: number("a class_weight", weight) for label, weight in value.items()}
    if isinstance(value, Mapping):
        return {"pairs": [[_label(label), each] for label, each in value.items()]}
    # A generator matters only to a later `fit`, where None is as random.
    return None if type(value).__module__.startswith("numpy.random") else value


def _param_from_json(value: Any) -> Any:
    return dict(value["pairs"]) if isinstance(value, dict) else value


def _plain(value: Any) -> Any:
    """Lists for arrays and pairs, and None for the infinite end of a bound."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, tuple | np.ndarray):
        return list(map(_plain, value if isinstance(value, tuple) else value.tolist()))
    return None if value in (-math.inf, math.inf) else value


def _label(label: object) -> object:
    return label if isinstance(label, str | int | float) else _scalar(label)


def _classes_to_json(classes: Array | None) -> dict[str, Any] | None:
    if classes is None:
        return None
    kind = classes.dtype.kind
    labels = (
        classes.astype(np.int64) if kind in "mM" else np.char.decode(classes, "latin-1") if kind == "S" else classes
    )
    return {
        "dtype": kind if kind in "USO" else classes.dtype.name,
        "labels": [_label(label) for label in labels.tolist()],
    }


def _classes_from_json(classes: dict[str, Any] | None) -> Array | None:
    if classes is None:
        return None
    dtype, labels = classes["dtype"], [_label(label) for label in classes["labels"]]
    if dtype not in ("U", "S", "O") and np.dtype(dtype).kind not in "biufmM":
        raise ValueError(f"it is damaged: its classes have the type {dtype!r}")
    if len(labels) * max(len(str(label)) for label in labels) > _MOST_LABEL_CHARACTERS:
        raise ValueError("its class labels are too long")
    array = np.array([str(label).encode("latin-1") for label in labels] if dtype == "S" else labels, dtype)
    if not (array[:-1] < array[1:]).all():
        raise ValueError("it is damaged: its classes are not distinct and sorted")
    return array
