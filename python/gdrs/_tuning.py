"""`l1="cv"` and `l2="cv"`: the splits that go to the core, and the path that comes back."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdrs import _core
from gdrs._fitted import each_target
from gdrs._params import MOST_SPLITS, UNSAVED_SPLITS, Checked
from gdrs._rows import Floats
from gdrs._sources import InMemory, Source


@dataclasses.dataclass(frozen=True, eq=False)
class PenaltyPath:
    """The fits that "cv" chose among. Each array has an entry for each strength.

    Attributes
    ----------
    strength
        Falling. A column of unit-free scale `s` has `l1 = strength * s`, or if only `l2` is chosen, `strength * s**2`.
    coef, intercept
        Of the fit of all rows.
    cv_loss, cv_error
        The mean loss of the held-out rows, and its standard error over the splits.
    gap
        The largest gap of the fits at that strength.
    """

    strength: Floats
    coef: Floats
    intercept: Floats
    cv_loss: Floats
    cv_error: Floats
    gap: Floats


def path_of(model: _core.Model, schema: _core.Schema | None, *, has_classes: bool) -> PenaltyPath:
    if (saved := model.path()) is None:
        raise AttributeError('path_ exists only after a fit with l1="cv" or l2="cv"')
    columns, used = saved.pop("columns").astype(np.intp), saved.pop("coef")
    intercept = saved.pop("intercept").reshape(len(saved["strength"]), -1)
    order = None if schema is None else schema.order()
    coef = np.zeros((*intercept.shape, model.columns))
    coef[..., columns if order is None else np.argsort(order)[columns]] = used.reshape(*intercept.shape, len(columns))
    outputs = slice(None) if has_classes else 0
    return PenaltyPath(coef=coef[:, outputs], intercept=intercept[:, outputs], **saved)


def choice(checked: Checked, cv: Any, source: Source) -> _core.Choice:
    if checked.folds is not None:
        return _core.Choice.drawn(*checked.chooses, checked.folds, checked.seed)
    if isinstance(cv, str):
        raise ValueError(f"cv={UNSAVED_SPLITS!r} stands for splits that a model file does not hold: set cv again")
    if not isinstance(source, InMemory):
        raise ValueError("blocks and Dask collections need a number for cv: a splitter is for rows in memory")
    rows = len(source.block.y)
    splits: list[tuple[NDArray[np.uintp], NDArray[np.uintp]]] = []
    for split in _splits(cv, source):
        if not isinstance(split, tuple | list) or len(split) != 2:
            raise TypeError(f"each split of cv must be a pair (training rows, held-out rows), not {split!r:.100}")
        if len(splits) == MOST_SPLITS:
            raise ValueError(f"cv has more than {MOST_SPLITS:,} splits, which is the limit")
        splits.append((_positions(split[0], rows), _positions(split[1], rows)))
    if not splits:
        raise ValueError("cv has no splits. A generator serves only one fit: give the splitter itself, or a list")
    return _core.Choice.listed(*checked.chooses, rows, splits)


def _splits(cv: Any, source: InMemory) -> Iterable[Any]:
    if not hasattr(cv, "split"):
        yield from cv
        return
    # A stream of Arrow batches has been read by now, and has no length.
    is_sized = hasattr(source.given, "shape") or isinstance(source.given, list)
    try:
        yield from cv.split(source.given if is_sized else source.block.y, source.block.y)
    except ValueError as error:
        if "groups" in str(error):
            error.add_note("gdrs has no groups to pass on: give cv=list(splitter.split(X, y, groups))")
        raise


def _positions(listed: Any, rows: int) -> NDArray[np.uintp]:
    positions = np.asarray(listed)
    if positions.dtype == bool and positions.shape == (rows,):
        positions = np.flatnonzero(positions)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise TypeError(f"a split of cv needs the positions of rows, or a mask of all {rows}, not {listed!r:.100}")
    for outside in positions[(positions < -rows) | (positions >= rows)][:1]:
        raise ValueError(f"a split of cv names row {outside}, but X has only {rows} rows")
    return (positions.astype(np.intp) % rows).astype(np.uintp)


def shortfall(model: _core.Model, tol: float | None) -> str | None:
    """The text of a `ConvergenceWarning`, if a fit on the path was not within `tol`."""
    if tol is None or (saved := model.path()) is None:
        return None
    strength, gap = saved["strength"], saved["gap"]
    if not (is_short := gap > tol).any():
        return None
    return (
        f"{is_short.sum()} of the {len(gap)} strengths that were cross-validated, from {strength[is_short][0]:.2g} "
        f"down, have a fit that did not reach tol={tol:g}: see path_.gap, and raise max_iter or tol"
    )


def check_chosen(checked: Checked, model: _core.Model | None) -> None:
    """A stream can only keep what a fit has chosen."""
    for name in itertools.compress(("l1", "l2"), checked.chooses):
        if model is None or not each_target(model)[0].has_path:
            raise ValueError(
                f'a new stream cannot use {name}="cv", because cross-validation needs all the rows at once: call fit '
                f"on some rows first, and the stream keeps the penalty that it chose. Or give {name} a number"
            )


def as_chosen(params: Mapping[str, Any], model: _core.Model) -> dict[str, Any]:
    """The parameters for a stream, with what the model's fit has chosen in place of "cv": a row for each target."""
    order = None if (schema := model.schema) is None else schema.order()
    chosen = {
        name: np.array([getattr(own, name) for own in each_target(model)])[:, slice(None) if order is None else order]
        for name in ("l1", "l2")
        if isinstance(params[name], str) and params[name] == "cv"
    }
    return {**params, **chosen}
