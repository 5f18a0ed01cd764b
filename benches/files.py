"""The command on CSV and Parquet files, as a whole process, and Dask on a local cluster."""

import compileall
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import polars as pl
from dask.distributed import Client, wait

import gdrs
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
table = polars.read_csv(sys.argv[1])
if texts := [name for name, kind in table.schema.items() if kind == polars.String]:
    table = table.to_dummies(texts, drop_first=True)
table = table.to_numpy()
X, y, mean = table[:, :-1], table[:, -1], table[:, :-1].mean(axis=0)
numpy.linalg.solve(X.T @ X - len(y) * numpy.outer(mean, mean), (y - y.mean()) @ X)
"""
SCAN = "import sys, polars; polars.scan_csv(sys.argv[1]).sum().collect(engine='streaming')"
# The child of a large process inherits its peak memory, so a small one stands in between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def python(*arguments: object) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True).stdout


def table(rows: int, numbers: int, texts: int = 0) -> pl.DataFrame:
    """Each column of text has ten levels, which bear on the target."""
    X, y = raw(rows, numbers)
    codes = np.random.default_rng(0).integers(0, 10, (texts, rows))
    levels = pl.Series([f"level {i}" for i in range(10)])
    columns = {f"t{i}": levels.gather(each) for i, each in enumerate(codes)}
    columns |= {f"x{i}": each for i, each in enumerate(X.T.astype(np.float32))}
    return pl.DataFrame(columns | {"y": (y + codes.sum(axis=0) / 10).astype(np.float32)})


def fit(folder: Path, path: Path) -> tuple[object, ...]:
    return "-m", "gdrs", "fit", path, "-o", folder / "model.gdrs"


def csv(folder: Path, rows: int, numbers: int, texts: int = 0, copies: int = 1) -> None:
    path, frame = folder / "table.csv", table(rows, numbers, texts)
    with path.open("wb") as file:
        for copy in range(copies):
            frame.write_csv(file, include_header=copy == 0)
    del frame
    peak = int(python("-c", PEAK, sys.executable, *fit(folder, path))) / 1e6
    columns = f"{numbers} numbers" + f" and {texts} texts" * (texts > 0)
    title = f"`gdrs fit`, {path.stat().st_size / 1e6:,.1f} MB CSV of {columns}, in {peak:.0f} MB of memory"
    peers = {"polars + NumPy normal equations": POLARS} | ({} if texts else {"pandas + `LinearRegression`": PANDAS})
    for name, script in (peers if copies == 1 else {"polars, only scanning": SCAN}).items():
        race(title, lambda: python(*fit(folder, path)), {name: lambda script=script: python("-c", script, path)})


def small_parquet_files(folder: Path, rows: int = 1_000_000, files: int = 100) -> None:
    frame, whole, parts = table(rows, 20), folder / "table.parquet", folder / "parts"
    frame.write_parquet(whole)
    parts.mkdir()
    for number, part in enumerate(frame.iter_slices(rows // files)):
        part.write_parquet(parts / f"{number}.parquet")
    title = f"`gdrs fit`, {files} Parquet files of {rows // files:,} rows"
    race(title, lambda: python(*fit(folder, parts)), {"the same rows in one file": lambda: python(*fit(folder, whole))})


def first_error(folder: Path) -> None:
    path, frame = folder / "gaps.csv", table(1500, 34, 40)
    frame.with_columns(pl.when(pl.int_range(pl.len()) % 9 > 0).then(pl.col("x1", "x2", "t1"))).write_csv(path)

    def refusal() -> None:
        done = subprocess.run([sys.executable, *map(str, fit(folder, path))], capture_output=True, text=True)
        assert done.stderr.endswith("--learn-missing\n"), done.stderr

    peer = {"polars, only reading": lambda: python("-c", "import sys, polars; polars.read_csv(sys.argv[1])", path)}
    race("`gdrs fit`, to its message on the gaps in 75 columns", refusal, peer)


def command(folder: Path) -> None:
    # As `pip install` would have, and has for the peers.
    compileall.compile_dir(Path(gdrs.__file__).parent, quiet=1)
    for size in (1_500, 5), (1_500, 3, 3), (200_000, 100), (200_000, 95, 10), (1_900_000, 20), (1_900_000, 15, 6):
        csv(folder, *size)
    csv(folder, 1_900_000, 20, copies=10)
    small_parquet_files(folder)
    first_error(folder)


def normal_equations(X: da.Array, y: da.Array) -> Solution:
    """In one round, with one product for each partition."""
    products = sum(dask.delayed(lambda x: x.T @ x)(part) for part in X.to_delayed().ravel())
    gram, cross, means, level = dask.compute(products, y @ X, X.mean(axis=0), y.mean())
    coef = np.linalg.solve(gram - len(y) * np.outer(means, means), cross - len(y) * level * means)
    return coef, level - means @ coef


def cluster() -> None:
    from dask_ml.linear_model import LinearRegression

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
            command(Path(folder))
    if ONLY in "Dask":
        cluster()
