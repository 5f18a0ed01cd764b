"""Pairs the rows of X, y and the weights when some of them are Dask collections."""

import bisect
import itertools
from typing import Any, NamedTuple

import numpy as np

from gdrs import _dask_graphs, _rows
from gdrs._dask_graphs import Persisted, is_frame, is_lazy


class Cut(NamedTuple):
    """A delayed value for each partition. A scalar or None stands for itself in each."""

    xs: list[Any]
    ys: list[Any]
    weights: list[Any]
    groups: list[Any]
    first_rows: list[int]


def whole_rows(collection: Any) -> Any:
    return collection if is_frame(collection) or collection.numblocks[1:] <= (1,) else collection.rechunk({1: -1})


def cut_alike(X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Cut:
    """Persists the collections, and cuts the targets, the weights and the groups like `X`."""
    given = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
    persisted = _persist(given)
    bounds = [0, *itertools.accumulate(persisted["X"].row_counts)]
    ys, weights, labels = (
        _recut(persisted[name], name, bounds) if name in persisted else handed_out(given[name], name, bounds)
        for name in ("y", "sample_weight", "groups")
    )
    return Cut(persisted["X"].pieces, ys, weights, labels, bounds[:-1])


def computed(X: Any, y: Any, sample_weight: Any) -> tuple[Any, ...]:
    """The three in memory, whichever of them were Dask collections."""
    if not (is_lazy(X) or is_lazy(y) or is_lazy(sample_weight)):
        return X, y, sample_weight
    import dask

    given = {"X": X, "y": y, "sample_weight": sample_weight}
    (pieces,) = dask.compute({name: persisted.pieces for name, persisted in _persist(given).items()})
    return tuple(joined(name, *pieces[name]) if name in pieces else values for name, values in given.items())


def _persist(given: dict[str, Any]) -> dict[str, Persisted]:
    lazy = {name: values for name, values in given.items() if is_lazy(values)}
    for name, collection in lazy.items():
        if collection.ndim not in (1, 2):
            raise ValueError(f"{name} must have one value for each row, but has {collection.ndim} dimensions")
    persisted = _dask_graphs.persist({name: whole_rows(collection) for name, collection in lazy.items()})
    for name in list(given)[1:]:
        if not (_is_one_value(given[name]) or _dask_graphs.keep_one_order(persisted.get("X"), persisted.get(name))):
            raise ValueError(
                f"the rows of X and {name} may come out in different orders, because Dask does not shuffle, merge or "
                "sort them together. Pass columns of one Dask frame, as in (frame[columns], frame.y) without .values "
                "or .compute(), or take both from frame = frame.persist()"
            )
    return persisted


def _is_one_value(values: Any) -> bool:
    return values is None or np.isscalar(values)


def _check_length(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape[:1] != (rows,):
        raise ValueError(f"X has {rows} rows, but {name} has the shape {shape}")


def handed_out(values: Any, name: str, bounds: list[int]) -> list[Any]:
    """Values in memory, cut at `bounds`."""
    from dask import delayed

    if _is_one_value(values):
        return [values] * (len(bounds) - 1)
    values = values if _rows.is_pandas(values) else _rows.plain(values, name)
    _check_length(name, values.shape, bounds[-1])
    return [delayed(_sliced(values, *span), traverse=False) for span in itertools.pairwise(bounds)]


def _recut(persisted: Persisted, name: str, bounds: list[int]) -> list[Any]:
    from dask import delayed

    pieces, starts = persisted.pieces, [0, *itertools.accumulate(persisted.row_counts)]
    _check_length(name, (starts[-1],), bounds[-1])
    if starts == bounds:
        return pieces

    def between(start: int, stop: int) -> Any:
        first = min(bisect.bisect_right(starts, start), len(pieces)) - 1
        overlapping = range(first, max(bisect.bisect_left(starts, stop), first + 1))
        slices = (delayed(_sliced)(pieces[i], max(start - starts[i], 0), stop - starts[i]) for i in overlapping)
        return delayed(joined)(name, *slices)

    return list(itertools.starmap(between, itertools.pairwise(bounds)))


def _sliced(values: Any, start: int, stop: int) -> Any:
    return (values.iloc if _rows.is_pandas(values) else values)[start:stop]


def joined(name: str, *pieces: Any) -> Any:
    # An empty piece may have another type, which would change that of the whole.
    filled = [piece for piece in pieces if piece.shape[0]] or list(pieces[:1])
    if len(filled) == 1:
        return filled[0]
    if _rows.is_pandas(filled[0]):
        import pandas as pd

        return pd.concat(filled)
    return np.concatenate([_rows.plain(piece, name) for piece in filled])
