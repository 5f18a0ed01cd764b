"""The scripts in examples/ run as a user would run them, and show what they claim to."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib import image

import gdrs

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def run(folder, script, *arguments, without=()):
    """Runs a copy, so that nothing in the checkout can be overwritten. It cannot import the packages in `without`."""
    copy = shutil.copytree(EXAMPLES, folder / "examples")
    (copy / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({without!r}))\n")
    environment = os.environ | {"PYTHONPATH": str(copy), "MPLBACKEND": "Agg"}
    command = [sys.executable, "-W", "error::UserWarning", copy / script, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_weather_is_complete_raw_and_in_time_order(example):
    X, y, names = example("weather").load()
    assert X.shape == (len(y), len(names))
    assert len(y) > 8000
    assert np.isfinite(X).all()
    assert {"month", "day", "hour"} < set(names)
    timestamps = X[:, names.index("timestamp")]
    assert timestamps[0] == np.datetime64("2013-01-01T06:00:00").astype(int)
    assert (np.diff(timestamps) > 0).all()
    assert 0.5 < gdrs.GDRegressor().fit(X, y).score(X, y) < 0.95


def test_the_demo_fits_the_table_every_way_with_no_optional_package_but_the_commands(tmp_path):
    output = run(tmp_path, "demo.py", without=("dask", "matplotlib", "pandas", "polars", "pyarrow", "scipy", "sklearn"))
    auto, textbook = (np.array(line.split(), float) for line in re.findall(r"training RMSE(.*)", output))
    assert auto == pytest.approx([auto[0]] * 3, abs=2e-4)
    assert textbook == pytest.approx(auto, rel=0.05)
    assert (textbook > auto).all()
    assert "DivergenceError" in output
    assert float(re.search(r"Score .* RMSE ([\d.]+)", output)[1]) == pytest.approx(auto[0], abs=1e-4)
    assert output.splitlines()[-4] == "prediction"
    assert [path.name for path in tmp_path.iterdir()] == ["examples"]


@pytest.mark.parametrize("script", ["paths.py", "online.py"])
def test_an_example_draws_its_picture(script, tmp_path):
    run(tmp_path, script, "picture.png")
    pixels = image.imread(tmp_path / "picture.png")
    is_coloured = np.ptp(pixels[..., :3], axis=-1) > 0.3
    assert is_coloured.sum() > 500


def test_the_service_ends_the_same_after_a_crash_and_bad_requests(tmp_path):
    rng = np.random.default_rng(0)
    records = [{"size": rng.uniform(20, 200), "town": f"town {rng.integers(1 + row // 50)}"} for row in range(250)]
    log = [{"record": record, "y": 3 * record["size"] + rng.normal(), "row": row} for row, record in enumerate(records)]
    question = {"record": {"size": 100, "town": "a new one"}}

    def serve(name, requests, *, crash=False):
        command = [sys.executable, EXAMPLES / "service.py", tmp_path / name]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as service:
            answers = []
            for request in requests:
                print(json.dumps(request), file=service.stdin)
                answers.append(json.loads(service.stdout.readline()))
            if crash:
                service.kill()
        assert crash or service.returncode == 0
        return answers

    unbroken = serve("unbroken.gdrs", [question, *log, question])
    assert unbroken[0] == {"prediction": None}
    assert unbroken[-1]["prediction"] == pytest.approx(300, abs=1)

    serve("crashed.gdrs", log[:130], crash=True)
    resumed = serve("crashed.gdrs", [log[130], {**log[100], "y": "many"}, "no request", *log[50:], question])
    assert "row 100 is the next" in resumed[0]["error"]
    assert all("error" in answer for answer in resumed[1:3])
    assert resumed[-2:] == [{"learned": 250}, unbroken[-1]]
    assert (tmp_path / "crashed.gdrs").read_bytes() == (tmp_path / "unbroken.gdrs").read_bytes()
