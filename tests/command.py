"""What the tests of the `gdrs` command share: small tables, and fixtures that run it in this process."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from gdrs.cli import chunks, main

ROWS = ["2.5,10,31.5", "1.25,40,82.75", "4,25,64.5", "3.5,5,22", "0.5,30,60.25", "6,15,50.5"]
CLEAN = np.loadtxt(ROWS, delimiter=",")
BODY = "\n".join(ROWS) + "\n"
HEADED = "size,age,price\n" + BODY
FRAME = pd.DataFrame(CLEAN, columns=["size", "age", "price"])
LONG = HEADED + BODY * 2000  # longer than the sample from which the format is judged
TOWNS = "town,x,y\na,1,3\na,2,5\na,3,7\nb,1,13\n"  # y = 1 + 2x, and 10 more in b


class Run(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Runs in a folder of its own, where the model is the file `m`."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments, status=0):
        done = Run(main(arguments), *self.capsys.readouterr())
        assert done.status == status, done.err
        return done

    def fit(self, content, *flags, status=0):
        return self("fit", saved(content), "-o", "m", *flags, status=status)

    def predict(self, content, *flags):
        out = self("predict", "m", saved(content, "new.csv"), *flags).out
        return pd.read_csv(io.StringIO(out)).prediction.tolist()


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 256)


def saved(content, name="data.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def least_squares(X, y, weights=1.0):
    A, root = np.column_stack([np.ones(len(y)), X]), np.sqrt(weights * np.ones(len(y)))
    return A @ np.linalg.lstsq(A * root[:, None], y * root, rcond=None)[0]


def close_to(expected):
    return pytest.approx(list(expected), rel=1e-4, abs=1e-3, nan_ok=True)


def beside(first_cells, text=HEADED):
    return "".join(f"{cell},{line}\n" for cell, line in zip(first_cells, text.splitlines(), strict=True))


BEST = least_squares(CLEAN[:, :2], CLEAN[:, 2])
