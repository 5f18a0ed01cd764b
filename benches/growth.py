"""Time and memory at ten times the rows, the columns, the levels and the classes."""

import subprocess
import sys

from benches.race import ONLY, Result

# In a process of its own, so that the peak is this call's. Only Linux lets a process reset its peak.
MEASURE = r"""
import re, sys, numpy, pandas
from benches.online import cut
from benches.problems import raw
from benches.race import best_time
from gdrs import GDClassifier, GDRegressor

def megabytes(field):
    with open("/proc/self/status") as status:
        return int(re.search(field + r":\s*(\d+)", status.read())[1]) / 1000

rows, columns, levels, classes = map(int, sys.argv[2:])
X, y = raw(rows, columns)
random = numpy.random.default_rng(0)
labels = numpy.digitize(y, numpy.quantile(y, numpy.arange(1, classes) / classes))
counts, blocks = random.poisson(numpy.exp((y - 8) / 2)), cut(X, y, 10_000)
if "table" in sys.argv[1]:
    table = pandas.DataFrame(X).rename(columns=str).assign(town=pandas.Categorical(random.integers(levels, size=rows)))
work = compile(sys.argv[1], "work", "exec")
with open("/proc/self/clear_refs", "w") as peak:
    peak.write("5")
before = megabytes("VmRSS")
exec(work)
print(megabytes("VmHWM") - before, best_time(lambda: exec(work, globals()))[0])
"""
WORK = {
    "`fit`": "GDRegressor().fit(X, y)",
    "`fit` of a table": "GDRegressor().fit(table, y)",
    "`fit_blocks`": "GDRegressor().fit_blocks(lambda: blocks)",
    "`partial_fit`": "model = GDRegressor()\nfor block in blocks: model.partial_fit(*block)",
    "Classifier": "GDClassifier().fit(X, labels)",
    "Poisson, of a table": "GDRegressor(loss='poisson').fit(table, counts)",
    "Quantile": "GDRegressor(loss='quantile').fit(X, y)",
    '`l1="cv"`': "GDRegressor(l1='cv').fit(X, y)",
    "`fit` and `summary` of a table": "GDRegressor().fit(table, y).summary(table, y, errors='robust')",
}
SIZES = {"rows": 100_000, "columns": 20, "levels": 1_000, "classes": 3}
HEADINGS = ["Work", "At first", *(f"10x the {name}" for name in SIZES)]


def measure(code: str, grown: str | None) -> str:
    if {"levels": "table", "classes": "labels"}.get(grown or "", "") not in code:
        return ""
    sizes = [str(10 * size if name == grown else size) for name, size in SIZES.items()]
    printed = subprocess.run([sys.executable, "-c", MEASURE, code, *sizes], check=True, capture_output=True).stdout
    megabytes, seconds = map(float, printed.split())
    return f"{Result(seconds, None)}, {megabytes:.0f} MB"


def run() -> None:
    for name, code in WORK.items():
        if ONLY in name and sys.platform == "linux":
            print(f"| {name} | {' | '.join(measure(code, grown) for grown in [None, *SIZES])} |", flush=True)
