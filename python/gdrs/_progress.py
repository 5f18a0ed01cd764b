"""What a fit tells the user while it runs, and if it stops short."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdrs._params import Checked
from gdrs._rows import Floats


@dataclass(frozen=True)
class EpochState:
    """What `callback` gets after each epoch."""

    epoch: int
    """Counted from 1."""
    objective: float
    """The epoch's entry in `loss_curve_`."""
    gap: float | None
    """After the epoch. None with `tol=None`."""
    coef: Floats
    intercept: Any
    """After the epoch, shaped like `coef_` and `intercept_`."""


Callback = Callable[[EpochState], object]
Observer = Callable[[float, float | None, Floats, Floats], bool]


def observer(callback: Callback | None, verbose: bool, shaped: Callable[[Floats, Floats], Any]) -> Observer | None:
    if callback is None and not verbose:
        return None
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument, not {callback!r}")
    epochs = itertools.count(1)

    def observe(objective: float, gap: float | None, coef: Floats, intercepts: Floats) -> bool:
        epoch = next(epochs)
        if verbose:
            print(
                f"epoch {epoch}: objective {objective:.10g}" + ("" if gap is None else f", gap {gap:.2g}"), flush=True
            )
        # Only True stops, so that a callback may pass on what `file.write` or a logger returned.
        answer = callback(EpochState(epoch, objective, gap, *shaped(coef, intercepts))) if callback else None
        return answer is True or answer is np.True_

    return observe


def shortfall(checked: Checked, ending: str, epochs: int, gap: float) -> str:
    """The text of a `ConvergenceWarning`."""
    if checked.learning_rate is None and ending == "stalled":
        advice = "rounding allows no more progress: raise tol, add a small l2, or drop near-duplicate columns"
    elif checked.learning_rate is None:
        advice = "raise max_iter" + (', or use method="batch"' if checked.method != "batch" else "")
    elif ending == "stalled":
        cure = "change learning_rate" if checked.method == "batch" else "lower learning_rate, add learning_rate_decay"
        advice = f'the loss has not fallen for ten epochs: {cure}, or use learning_rate="auto"'
    else:
        advice = 'raise max_iter or learning_rate, or use learning_rate="auto"'
    return (
        f"the fit stopped after {epochs} epochs, with the objective above its optimum by an estimated {gap:.2g} of it "
        f"(tol={checked.tol:g}); {advice}"
    )
