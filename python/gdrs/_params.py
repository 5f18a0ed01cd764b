"""Checks an estimator's parameters, alone and in combination."""

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gdrs import _core
from gdrs._column_params import bounds, offset, strength
from gdrs._numbers import number

# What to use in place of scikit-learn's schedules.
_SCHEDULES = {
    "constant": "give the rate itself, as in learning_rate=0.01",
    "invscaling": 'use "auto", or a number with learning_rate_decay for rate / (1 + decay * updates)',
    "optimal": 'use "auto", which needs no schedule',
    "adaptive": 'use "auto", which needs no schedule',
}
LOSSES = ("squared_error", "huber", "poisson", "gamma", "tweedie", "quantile")
MOST_SPLITS = 10_000
# What a model file has for `cv` in place of a splitter.
UNSAVED_SPLITS = "splits"
OPTIMIZERS = ("plain", "momentum", "nesterov", "adagrad", "rmsprop", "adam")


class Checked(NamedTuple):
    """The parameters as the Rust core takes them. A `learning_rate` or `l2` of None is "auto"."""

    method: str
    learning_rate: float | None
    learning_rate_decay: float
    reduction: str
    batch_size: int
    max_iter: int
    tol: float | None
    loss: str
    huber_delta: float | None
    tweedie_power: float
    quantile: float
    optimizer: str
    momentum: float
    # What is given for each column is left out of these three, and `_by_column` lays it out.
    l1: float
    l2: float | None
    bounds: tuple[float, float]
    is_by_column: bool
    # Whether `l1` and `l2` are "cv", and the number of folds unless `cv` gives the splits.
    chooses: tuple[bool, bool]
    folds: int | None
    fit_intercept: bool
    shuffle: bool
    half_life: float | None
    auto_half_life: bool
    prior: bool
    is_balanced: bool
    seed: int
    threads: int | None
    # For `plot_path`: whether a callback is shown every step of a numeric rate.
    shows_steps: bool = False


def check(params: Mapping[str, Any]) -> Checked:
    rate, delta = params["learning_rate"], params.get("huber_delta")
    l1, l2, limits = strength("l1", params["l1"]), strength("l2", params["l2"]), bounds(params["bounds"])
    lower, upper = (limits, limits) if isinstance(limits, dict) else limits
    has_lists = any(isinstance(value, dict | np.ndarray) for value in (l1, l2, lower, upper))
    if isinstance(rate, str) and rate in _SCHEDULES:
        raise ValueError(f"learning_rate={rate!r} is not a schedule that gdrs has: {_SCHEDULES[rate]}")
    if not isinstance(params["verbose"], Integral | np.bool_):
        raise TypeError(f"verbose must be True or False, not {params['verbose']!r}")
    return Checked(
        method=_choice("method", params["method"], "batch", "sgd", "minibatch"),
        learning_rate=None if _is_auto(rate) else number("learning_rate", rate, above=True, other='"auto"'),
        learning_rate_decay=number("learning_rate_decay", params["learning_rate_decay"]),
        reduction=_choice("reduction", params["reduction"], "mean", "sum"),
        batch_size=_count("batch_size", params["batch_size"]),
        max_iter=_count("max_iter", params["max_iter"]),
        tol=None if params["tol"] is None else number("tol", params["tol"], other="None"),
        loss=_choice("loss", params.get("loss", "squared_error"), *LOSSES),
        huber_delta=None if delta is None else number("huber_delta", delta, above=True, other="None"),
        tweedie_power=_between("tweedie_power", params.get("tweedie_power", 1.5), 1, 2, ends="[]"),
        quantile=_between("quantile", params.get("quantile", 0.5), 0, 1, ends="()"),
        optimizer=_choice("optimizer", params["optimizer"], *OPTIMIZERS),
        momentum=_between("momentum", params["momentum"], 0, 1, ends="[)"),
        l1=l1 if isinstance(l1, float) else 0.0,
        l2=l2 if isinstance(l2, float) else None if _is_auto(l2) else 0.0,
        bounds=(lower, upper) if isinstance(lower, float) and isinstance(upper, float) else (-math.inf, math.inf),
        is_by_column=offset(params["offset"]) is not None or has_lists,
        chooses=(_is_cv(l1), _is_cv(l2)),
        folds=_folds(params["cv"]),
        fit_intercept=_flag("fit_intercept", params["fit_intercept"]),
        shuffle=_flag("shuffle", params["shuffle"]),
        half_life=_half_life(params["half_life"]),
        auto_half_life=_is_auto(params["half_life"]),
        prior=_prior(params["prior"]),
        is_balanced=isinstance(params.get("class_weight"), str) and params["class_weight"] == "balanced",
        seed=_seed(params["random_state"]),
        threads=threads(params["n_jobs"]),
    )


def check_for_fit(checked: Checked) -> None:
    _check_optimizer(checked)
    if checked.loss == "huber" and checked.huber_delta is None and checked.learning_rate is not None:
        raise ValueError('a numeric learning_rate needs a numeric huber_delta: give one, or use learning_rate="auto"')


def check_for_stream(checked: Checked) -> None:
    _check_optimizer(checked)
    if (checked.half_life is not None or checked.auto_half_life) and checked.learning_rate is not None:
        raise ValueError('partial_fit with half_life needs learning_rate="auto": a constant rate forgets by itself')


def _check_optimizer(checked: Checked) -> None:
    if checked.optimizer != "plain" and checked.learning_rate is None:
        raise ValueError(
            f'optimizer="{checked.optimizer}" needs a numeric learning_rate, such as 0.01: "auto" has its own steps'
        )


def threads(n_jobs: object) -> int | None:
    """None lets the core choose. Below -1, `n_jobs` counts back from the number of cores, as in joblib."""
    if n_jobs is None:
        return None
    count = _integer("n_jobs", n_jobs)
    if count == 0:
        raise ValueError("n_jobs must not be 0: give a number of threads, or None or -1 for every core")
    return None if count == -1 else min(count, 1 << 16) if count > 0 else max(1, _core.cores() + 1 + count)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_cv(value: object) -> bool:
    return isinstance(value, str) and value == "cv"


def _folds(cv: object) -> int | None:
    if cv == UNSAVED_SPLITS if isinstance(cv, str) else hasattr(cv, "split") or isinstance(cv, Iterable):
        return None
    if isinstance(cv, bool) or not isinstance(cv, int | np.integer):
        raise TypeError(f"cv must be a number of folds, a splitter or a list of splits, not {cv!r:.200}")
    if not 2 <= cv <= MOST_SPLITS:
        raise ValueError(f"cv must be from 2 to {MOST_SPLITS:,} folds, not {cv}")
    return int(cv)


def _choice(name: str, value: object, *options: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return str(value)


def _integer(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    return int(value)


def _between(name: str, value: object, least: float, most: float, *, ends: str) -> float:
    """`ends` are brackets, which are square where the end itself is allowed."""
    above, below = "at least" if ends[0] == "[" else "above", "at most" if ends[1] == "]" else "below"
    wanted = f"{name} must be a number that is {above} {least} and {below} {most}, not {value!r}"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(wanted)
    given: Any = value
    if not (least < given < most or (given == least and ends[0] == "[") or (given == most and ends[1] == "]")):
        raise ValueError(wanted)
    return float(given)


def _count(name: str, value: object) -> int:
    count = _integer(name, value)
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return min(count, 1 << 62)


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _half_life(value: object) -> float | None:
    rows = None if value is None or _is_auto(value) else number("half_life", value, above=True, other='None, "auto"')
    if rows is not None and rows < 1:
        raise ValueError(f"half_life counts rows, and must be at least 1, not {value!r}")
    return rows


def _prior(value: object) -> bool:
    if value is not None and not _is_auto(value):
        raise ValueError(f'prior must be "auto" or None, not {value!r}: for a ridge of your own, give l2')
    return value is not None


def _seed(random_state: object) -> int:
    if random_state is None:
        return int.from_bytes(os.urandom(8), "little")
    if not isinstance(random_state, Integral) and isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8), "little")
    seed = _integer("random_state", random_state)
    if seed < 0:
        raise ValueError(f"random_state must not be negative, but is {seed}")
    return seed % (1 << 64)
