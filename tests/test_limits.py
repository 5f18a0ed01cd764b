"""Memory: X is never copied, and a size that cannot fit gets an error rather than an abort."""

import re
import sys

import numpy as np
import pytest
from problems import assert_optimal, raw

from gdrs import GDRegressor

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's accounts of memory")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_read_only_memory_map_is_fitted(tmp_path, method, order, dtype):
    X, y = raw(500, 4)
    np.save(tmp_path / "X.npy", X.astype(dtype, order=order))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y.flags.writeable = False
    assert_optimal(GDRegressor(method).fit(X, y), X, y)


@linux_only
@pytest.mark.parametrize(
    "making",
    [
        "X = values = rng.random((200_000, 60))",
        "X = values = rng.random((60, 400_000), np.float32).T",
        "values = rng.random((200_000, 60)); np.save(path, values); X = np.load(path, mmap_mode='r'); X.sum()",
        "import pandas; values = rng.random((60, 200_000)); X = pandas.DataFrame(values.T)",
        "from scipy import sparse; values = rng.random(12_000_000); columns = np.tile(np.int32(range(60)), 200_000); "
        "X = sparse.csr_array((values, columns, np.int32(range(0, 12_000_001, 60))))",
    ],
    ids=["float64", "Fortran float32", "memory map", "pandas", "CSR"],
)
def test_fit_and_predict_take_under_a_quarter_of_the_memory_of_x(run_python, tmp_path, making):
    code = f"""
        import pathlib, re, numpy as np, gdrs
        rng, path = np.random.default_rng(0), {str(tmp_path / "X.npy")!r}
        {making}
        y = rng.random(X.shape[0])
        peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
        before = peak()
        for method in ["batch", "sgd", "minibatch"]:
            for rate in ["auto", 1e-3]:
                gdrs.GDRegressor(method, learning_rate=rate, max_iter=1, tol=None, n_jobs=2).fit(X, y).predict(X)
        print((peak() - before) / values.nbytes)
    """
    assert float(run_python(code)) < 0.25


TOO_LARGE = {
    "2^40 columns": ("GDRegressor().fit(empty(2**40), y)", "columns, and the limit is"),
    "2^27 columns": ("GDRegressor().fit(empty(2**27), y)", "GB of memory"),
    "2^28 columns by sgd": ("GDRegressor('sgd', learning_rate=0.1, tol=None).fit(empty(2**28), y)", "GB of memory"),
    "a million classes": ("GDClassifier().fit(np.ones((10**6, 1)), np.arange(10**6))", "classes, and the limit is"),
    "classes times columns": ("GDClassifier().fit(empty(10**6), y)", "limit|GB of memory"),
    "too many probabilities": (
        "GDClassifier(max_iter=1, tol=None).fit(y[:, None], y).predict_proba(np.ones((10**6, 1)))",
        "memory|allocate",
    ),
}


@pytest.fixture
def run_capped(run_python):
    """Runs a statement with 1 GB to spare, and returns what it printed or the error that it raised."""
    return lambda statement: run_python(f"""
        import pathlib, resource, numpy as np
        from scipy import sparse
        from gdrs import GDClassifier, GDRegressor
        y, empty = np.arange(2000), lambda columns: sparse.csr_array((2000, columns))
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, used + 2**30))
        try:
            {statement}
        except MemoryError as error:
            print(error)
    """)


@linux_only
@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_size_that_cannot_fit_gets_a_clear_error(run_capped, case):
    statement, message = TOO_LARGE[case]
    assert re.search(message, run_capped(statement))


@linux_only
def test_a_sparse_column_for_each_row_fits_in_little_memory(run_capped):
    fit = "GDRegressor(l2=1e-3, n_jobs=2).fit(sparse.eye_array(200_000, format='csr'), np.arange(200_000) % 7)"
    assert run_capped(f"print({fit}.converged_)") == "True"


@linux_only
def test_many_classes_need_no_matrix_of_all_coefficients_squared(run_capped):
    fit = "GDClassifier(n_jobs=2).fit(np.random.default_rng(0).random((2000, 100)), y % 200)"
    assert run_capped(f"print({fit}.converged_)") == "True"
