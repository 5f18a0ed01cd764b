"""The command on a CSV file, and Dask on a local cluster."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
import dask.array as da
import duckdb
import numpy as np
import pandas as pd
from dask.distributed import Client, wait
from dask_ml.linear_model import LinearRegression

from benches.problems import Solution, least_squares_gap, raw, shape, solution
from benches.race import ONLY, race
from gdrs import GDRegressor

PANDAS = """
import sys, pandas, sklearn.linear_model
table = pandas.read_csv(sys.argv[1])
sklearn.linear_model.LinearRegression().fit(table.iloc[:, :-1], table.iloc[:, -1])
"""
POLARS = """
import sys, numpy, polars
table = polars.read_csv(sys.argv[1]).to_numpy()
X, y, mean = table[:, :-1], table[:, -1], table[:, :-1].mean(axis=0)
numpy.linalg.solve(X.T @ X - len(y) * numpy.outer(mean, mean), (y - y.mean()) @ X)
"""
SCAN = "import sys, duckdb; duckdb.execute('SELECT sum(COLUMNS(*)) FROM read_csv(?)', [sys.argv[1]]).fetchall()"
# The child of a large process inherits its peak memory, so a small one stands in between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def python(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def write_csv(path: Path, rows: int, columns: int, copies: int) -> None:
    X, y = raw(rows, columns)
    table = duckdb.from_df(pd.DataFrame(X).add_prefix("x").assign(y=y).astype("float32"))
    table.write_csv(str(path))
    body = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        file.writelines([body] * (copies - 1))


def command(folder: Path, rows: int, columns: int, copies: int = 1) -> None:
    path = folder / "table.csv"
    write_csv(path, rows, columns, copies)
    fit, size = ("-m", "gdrs", "fit", path, "-o", folder / "model.gdrs"), f"{os.path.getsize(path) / 1e6:,.1f} MB"
    peak = int(python("-c", PEAK, sys.executable, *fit)) / 1e6
    in_memory = {"pandas + `LinearRegression`": PANDAS, "polars + NumPy normal equations": POLARS}
    peers = {"DuckDB, only scanning": SCAN} | (in_memory if copies == 1 else {})
    for name, script in peers.items():
        title = f"`gdrs fit`, {size} CSV of {columns} columns, in {peak:.0f} MB of memory"
        race(title, lambda: python(*fit), {name: lambda script=script: python("-c", script, path)})


def normal_equations(X: da.Array, y: da.Array) -> Solution:
    """In one round, with one product for each partition."""
    products = sum(dask.delayed(lambda x: x.T @ x)(part) for part in X.to_delayed().ravel())
    gram, cross, means, level = dask.compute(products, y @ X, X.mean(axis=0), y.mean())
    coef = np.linalg.solve(gram - len(y) * np.outer(means, means), cross - len(y) * level * means)
    return coef, level - means @ coef


def cluster() -> None:
    X, y = raw(4_000_000, 100)
    gap, title = least_squares_gap(X, y), f"Dask, {shape(*X.shape)} on two workers"
    starts = range(0, len(y), 250_000)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:

        def spread(array: object) -> da.Array:
            pieces = [array[start : start + starts.step] for start in starts]
            held = [da.from_delayed(client.scatter(piece, hash=False), piece.shape, piece.dtype) for piece in pieces]
            return da.concatenate(held).persist()

        far_x, far_y = spread(X), spread(y)
        wait([far_x, far_y])
        # dask-ml's default solver takes minutes here. Newton's method is its fastest.
        for name, peer in {
            "gdrs in one process": lambda: solution(GDRegressor(n_jobs=2).fit(X, y)),
            "Dask normal equations": lambda: normal_equations(far_x, far_y),
            'dask-ml `LinearRegression(solver="newton")`': lambda: solution(
                LinearRegression(solver="newton", max_iter=2).fit(far_x, far_y)
            ),
        }.items():
            race(title, lambda: solution(GDRegressor().fit(far_x, far_y)), {name: peer}, gap)


def run() -> None:
    if ONLY in "`gdrs fit`":
        with tempfile.TemporaryDirectory() as folder:
            for size in [(1_000, 5), (200_000, 100), (1_900_000, 20), (1_900_000, 20, 10)]:
                command(Path(folder), *size)
    if ONLY in "Dask":
        cluster()
