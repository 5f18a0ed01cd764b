"""Time and memory at ten times the rows, and at ten times the columns."""

import subprocess
import sys

from benches.problems import shape
from benches.race import ONLY, Result

# In a process of its own, so that the peak is this fit's. Only Linux lets a process reset its peak.
MEASURE = r"""
import re, sys, numpy, gdrs
from benches.online import cut
from benches.problems import raw
from benches.race import best_time

def megabytes(field):
    with open("/proc/self/status") as status:
        return int(re.search(field + r":\s*(\d+)", status.read())[1]) / 1000

X, y = raw(int(sys.argv[2]), int(sys.argv[3]))
labels, blocks = y > numpy.median(y), cut(X, y, 10_000)
work = compile(sys.argv[1], "work", "exec")
with open("/proc/self/clear_refs", "w") as peak:
    peak.write("5")
before = megabytes("VmRSS")
exec(work)
print(megabytes("VmHWM") - before, best_time(lambda: exec(work, globals()))[0])
"""
WORK = {
    "`fit`": "gdrs.GDRegressor().fit(X, y)",
    "Classifier `fit`": "gdrs.GDClassifier().fit(X, labels)",
    "`fit_blocks`": "gdrs.GDRegressor().fit_blocks(lambda: blocks)",
    "`partial_fit`": "model = gdrs.GDRegressor()\nfor block in blocks: model.partial_fit(*block)",
}
SHAPES = [(200_000, 40), (2_000_000, 40), (200_000, 400)]
HEADINGS = ["Work", *(shape(*size) for size in SHAPES)]


def measure(code: str, rows: int, columns: int) -> str:
    command = [sys.executable, "-c", MEASURE, code, str(rows), str(columns)]
    megabytes, seconds = map(float, subprocess.run(command, check=True, capture_output=True).stdout.split())
    return f"{Result(seconds, None)}, {megabytes:.0f} MB"


def run() -> None:
    for name, code in WORK.items():
        if ONLY in name and sys.platform == "linux":
            print(f"| {name} | {' | '.join(measure(code, *size) for size in SHAPES)} |", flush=True)
