"""Fixtures that cross a test with every method, loss or storage."""

import functools
import subprocess
import sys
import textwrap
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import threadpoolctl
from scipy import sparse

pytest.register_assert_rewrite("problems")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

from problems import LOSSES, METHODS  # noqa: E402

from gdrs import _core, _estimator  # noqa: E402

# The exact solutions are small, and BLAS threads only wait for each other on them.
threadpoolctl.threadpool_limits(1, "blas")


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.fixture(params=LOSSES)
def loss(request):
    return request.param


@pytest.fixture(params=[np.ascontiguousarray, np.asfortranarray, sparse.csr_array], ids=["C", "Fortran", "CSR"])
def store(request):
    return request.param


@pytest.fixture
def force(monkeypatch):
    """Makes later fits start with the named kind of preconditioner."""
    return lambda kind: monkeypatch.setattr(
        _estimator, "_settings", functools.partial(_core.Settings, preconditioner=kind)
    )


@pytest.fixture
def run_python():
    """Runs code in a new interpreter, which can import the helpers here, and returns what it printed."""

    def run(code):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    return run
