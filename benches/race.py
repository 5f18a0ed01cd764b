"""Runs contenders on the same work and prints a Markdown row."""

import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Contender = Callable[[], Any]

# Only rows whose title contains this are run.
ONLY = os.environ.get("ONLY", "")


class Result(NamedTuple):
    seconds: float
    # How far the answer is from the best, if the race measures that.
    error: float | None

    def __str__(self) -> str:
        unit, factor = ("s", 1) if self.seconds >= 1 else ("ms", 1e3) if self.seconds >= 1e-3 else ("µs", 1e6)
        return f"{self.seconds * factor:.3g} {unit}" + ("" if self.error is None else f" ({self.error:.1e})")


def best_time(contender: Contender, budget: float = 0.4) -> tuple[float, Any]:
    """The best of at least three runs, or of two or one if they take seconds."""
    # The last contender's BLAS threads spin for a while, and would take a core from this one.
    time.sleep(0.2)
    best, spent, runs = math.inf, 0.0, 0
    while spent < (4 if runs < 3 else budget):
        start = time.perf_counter()
        answer = contender()
        seconds = time.perf_counter() - start
        best, spent, runs = min(best, seconds), spent + seconds, runs + 1
    return best, answer


def race(
    title: str,
    ours: Contender,
    peers: Mapping[str, Contender],
    error: Callable[[Any], float] | None = None,
    *,
    within: float = math.inf,
    per: int = 1,
) -> float | None:
    """Prints gdrs beside the fastest peer whose `error` is `within` the limit, or else the most accurate one.

    Times are divided by `per`. Returns the ratio.
    """
    if ONLY not in title:
        return None

    def measure(contender: Contender) -> Result:
        seconds, answer = best_time(contender)
        return Result(seconds / per, error(answer) if error else None)

    def rank(result: Result) -> tuple[float, float]:
        miss = math.inf if result.error != result.error else result.error or 0.0
        return (0.0 if miss <= within else miss, result.seconds)

    own, results = measure(ours), {}
    for name, peer in peers.items():
        try:
            results[name] = measure(peer)
        except (ValueError, ArithmeticError):  # LinAlgError is a ValueError: the peer cannot solve this one.
            continue
    name = min(results, key=lambda name: rank(results[name]))
    ratio = results[name].seconds / own.seconds
    print(f"| {title} | {own} | {name} | {results[name]} | **{ratio:.1f}x** |", flush=True)
    return ratio


def loosest(solver: Callable[[float], Any], gap: Callable[[Any], float], tol: float = 1e-3) -> Contender:
    """`solver` at about the loosest tolerance that reaches a gap of 1e-8: a favour, since users do not know it."""
    for _ in range(8):
        start = time.perf_counter()
        found = gap(solver(tol))
        if found <= 1e-8 or time.perf_counter() - start > 15:
            break
        # The gap goes roughly with the square of the tolerance.
        tol *= min(max((1e-8 / found) ** 0.5, 0.03), 0.3)
    return lambda: solver(tol)
