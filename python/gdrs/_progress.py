"""What a fit tells the user while it runs, and if it stops short."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdrs._params import Checked
from gdrs._rows import Floats

# An automatic fit whose rows determine its coefficients ends in far fewer epochs, so more of them are no cure.
_AMPLE_EPOCHS = 200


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
    if not math.isfinite(gap):
        distance = "an unknown distance from its minimum"
    elif gap >= 1:
        distance = f"up to about {1 + gap:.3g} times its minimum"
    else:
        distance = f"up to about {100 * gap:.2g}% above its minimum"
    return (
        f"the fit stopped after {epochs} epoch{'s' * (epochs != 1)} with the objective {distance} "
        f"(gap_={gap:.2g}, tol={checked.tol:g}): {_advice(checked, ending == 'stalled', epochs)}"
    )


def _advice(checked: Checked, has_stalled: bool, epochs: int) -> str:
    if checked.learning_rate is not None:
        if not has_stalled:
            return 'raise max_iter or learning_rate, or use learning_rate="auto"'
        cure = "change learning_rate" if checked.method == "batch" else "lower learning_rate, add learning_rate_decay"
        return f'the loss has not fallen for ten epochs or more, so {cure}, or use learning_rate="auto"'
    ridge = 'use l2="auto"' if checked.l2 == 0 else "give l2 a larger number"
    if has_stalled:
        return f"rounding allows no more progress, so {ridge}, drop near-duplicate columns or raise tol"
    if checked.method != "batch":
        return 'use method="batch", or raise max_iter'
    if epochs >= _AMPLE_EPOCHS and checked.l2 == 0 and checked.l1 == 0:
        return f"the rows hardly determine some coefficients, as with rare or near-duplicate columns, so {ridge}"
    return "raise max_iter"
