"""fit, predict, update and show."""

import dataclasses
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import command
import numpy as np
import pandas as pd
import pytest
from command import BEST, BODY, CLEAN, FRAME, HEADED, LONG, TOWNS, close_to, least_squares, saved

import gdrs
from gdrs.cli import commands, main, parameters, spool

run, small_chunks = command.run, command.small_chunks


def test_files_weights_and_the_disk_give_one_fit(run, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    weights = np.array([1, 2, 0, 4, 5, 0.5])
    frame = FRAME.assign(w=weights)
    frame[:2].to_csv("a.csv", index=False)
    frame[2:5].iloc[:, ::-1].rename(columns=str.upper).to_csv("b.csv", index=False, sep=";")
    frame[5:].to_csv("c.csv", index=False, header=False)
    out = run("fit", "a.csv", "b.csv", "c.csv", "-o", "m", "--weight", "w").out
    best = least_squares(CLEAN[:, :2], CLEAN[:, 2], weights)
    assert run.predict(HEADED) == close_to(best)
    y = CLEAN[:, 2]
    assert f"R2 {1 - weights @ (y - best) ** 2 / (weights @ (y - np.average(y, weights=weights)) ** 2):.6f}" in out


def test_predict_keeps_one_line_for_each_row(run):
    run.fit(HEADED)
    new = "AGE;other;Size\nNA;a;1\n10;b;2,5\n\n;;\n;c;2\n40;d;1,25\n5;e;\n;;\n"
    assert run.predict(new) == close_to([np.nan, BEST[0], np.nan, np.nan, BEST[1], np.nan])
    assert run.predict("size,age\n") == []
    assert run.predict("2.5,10\n1,NA\n") == close_to([BEST[0], np.nan])
    assert "on 6 rows" in run("predict", "m", saved(HEADED + "1,2,?\n")).err
    assert "'age'" in run("predict", "m", saved("size,price\n1,2\n"), status=1).err
    assert "needs 2 or 3" in run("predict", "m", saved("1,2,3,4\n"), status=1).err


def test_a_first_row_of_categories_is_not_lost_as_a_header(run):
    run.fit("a,1\nb,2\na,1\nb,2\n", "--categorical", "1")
    assert "--no-header" in run("predict", "m", saved("a\nb\n"), status=1).err
    assert run.predict("a\nb\n", "--no-header") == close_to([1, 2])


@pytest.mark.parametrize("name", ["new.csv", "new.parquet"])
def test_a_row_of_gaps_keeps_its_line(run, small_chunks, name):
    run.fit("a,y\n1,2\n2,4\n")
    new = pd.DataFrame({"a": [None, 1, *[None] * 300, 2, None]})
    getattr(new, f"to_{name[4:]}")(name, index=False)
    predicted = pd.read_csv(io.StringIO(run("predict", "m", name, name).out)).prediction
    assert predicted.tolist() == close_to([*2 * new.a] * 2)
    assert run.predict("a\n1\n\n2\n\n") == close_to([2, np.nan, 4])


@pytest.mark.parametrize("name", ["p.csv", "p.tsv", "p.csv.gz", "p.parquet"])
def test_the_output_is_what_its_name_says(run, monkeypatch, name):
    monkeypatch.setattr(commands, "MOST_PROBABILITIES", 4)
    run.fit("x,y\n0,no\n1,no\n8,yes\n9,yes\n", "--classify")
    run("predict", "m", saved("x\n0\nNA\nNA\nNA\n9\n"), "--probabilities", "-o", name)
    separator = "\t" if name == "p.tsv" else ","
    table = pd.read_parquet(name) if "parquet" in name else pd.read_csv(name, sep=separator)
    assert table.prediction.fillna("").tolist() == ["no", "", "", "", "yes"]
    assert table.dropna().iloc[:, 1:].to_numpy().tolist() == gdrs.load("m").predict_proba([[0], [9]]).tolist()
    assert "CSV, TSV or Parquet" in run("predict", "m", "data.csv", "-o", "p.xlsx", status=1).err


def test_an_unseen_level_is_the_average_level_until_it_is_learned(run):
    run.fit(TOWNS + TOWNS.partition("\n")[2] * 50)
    assert run.predict("town,x\n b ,0\nz,0\n,0\na,1\nz,1\nb,2\n") == close_to([11, 3.5, np.nan, 3, 5.5, 15])
    assert "2 rows with a level not seen in training, such as 'z'" in run("predict", "m", "new.csv").err
    assert "'z' in 'town'" in run("update", "m", saved("town,x,y\n" + "z,0,21\nz,1,23\n" * 50)).out
    assert run.predict("town,x\na,0\nb,0\nz,0\n") == pytest.approx([1, 11, 21], abs=0.05)


def test_python_and_the_command_take_each_others_models(run):
    frame = pd.DataFrame({"country": ["NA", "SE", None, "NA", "SE"], "x": [1, 2, 3, np.nan, 5], "y": [1, 5, 2, 4, 9]})
    frame["day"] = pd.to_datetime(["2024-01-01", "2024-02-01", "2024-01-05", "2024-03-01", "2024-01-09"])
    X = frame.drop(columns="y")
    model = gdrs.GDRegressor(missing="learn", l2=0.1).fit(X, frame.y)
    model.save("m")
    assert run.predict(frame.to_csv(index=False)) == close_to(model.predict(X))
    run.fit(frame.to_csv(index=False), "--target", "y", "--learn-missing", "--l2", "0.1", "--missing", "")
    assert list(gdrs.load("m").predict(X)) == close_to(model.predict(X))


def test_labels_stay_text(run):
    labels = ["=1+1", 'a,"b"\x1b[2J']
    frame = pd.DataFrame({"x\x1b[1m": [0, 1, 2, 10, 11, 12], "kind": np.repeat(labels, 3)})
    out = run.fit(frame.to_csv(index=False), "--classify").out
    assert "accuracy 1.0" in out
    assert "\x1b" not in out + run("show", "m").out
    table = pd.read_csv(io.StringIO(run("predict", "m", "data.csv", "--probabilities").out))
    assert table.prediction.tolist() == ["'=1+1"] * 3 + [labels[1]] * 3
    assert (table["probability_=1+1"] > 0.5).tolist() == [True] * 3 + [False] * 3


def test_whole_number_classes_stay_numbers_and_cannot_grow(run):
    run.fit("x,y\n0,10\n1,10.0\n8,2\n9,2\n", "--classify")
    assert gdrs.load("m").classes_.tolist() == [2, 10]
    assert "accuracy 0.500000 on 2 rows" in run("predict", "m", saved("x,y\n0,10\n0,7\n0,\n")).err
    before = Path("m").read_bytes()
    assert "'7' is not one of" in run("update", "m", saved("x,y\n0,10\n0,7\n"), status=1).err
    assert Path("m").read_bytes() == before


@pytest.mark.parametrize("X", [CLEAN[:, :2], FRAME[["size", "age"]]], ids=["array", "frame"])
def test_a_model_from_python_works(run, X):
    model = gdrs.GDRegressor().fit(X, CLEAN[:, 2])
    model.save("m")
    assert run.predict(HEADED) == close_to(BEST)
    run("update", "m", saved(HEADED + "1,2,30\n"))
    rows = pd.read_csv("data.csv")
    model.partial_fit(rows[["size", "age"]] if hasattr(X, "columns") else rows.to_numpy()[:, :2], rows.price.to_numpy())
    shown = json.loads(run("show", "m", "--json").out)
    assert shown["coef"] == close_to(model.coef_)
    assert shown["n_samples_seen"] == 13
    assert "(intercept)" in run("show", "m").out


def test_a_model_of_the_released_command_predicts_as_it_did(run):
    saved((Path(__file__).parent / "fixtures/v1-command.gdrs").read_bytes(), "m")
    new = "X,Day,town\n1,2024-02-01,b\n2,2024-01-01,new\n-999,2024-01-01,a\n2,2024-01-01,\n0,2024-01-07 12:00,3\n"
    then = [19.521675392670204, 4.000469617642466, np.nan, np.nan, -3.57832460733016]
    assert run.predict(new) == pytest.approx(then, rel=1e-10, nan_ok=True)
    assert gdrs.load("m").table_["columns"][1]["shares"] == pytest.approx([4 / 11, 2 / 11, 5 / 11])
    assert "for 8 in all" in run("update", "m", saved("8,a,2024-01-04,1,1,3\n")).out


def test_the_stored_table_keeps_its_format(run):
    run.fit(TOWNS, "--categorical", "town", "--drop", "x", "--missing", "-")
    assert gdrs.load("m").table_ == {
        "version": 1,
        "named": True,
        "missing": ["-"],
        "columns": [
            {"name": "town", "role": "feature", "kind": "category", "levels": ["a", "b"], "shares": [0.75, 0.25]},
            {"name": "x", "role": "dropped", "kind": "number"},
            {"name": "y", "role": "target", "kind": "number"},
        ],
    }


@pytest.mark.parametrize("damage", [{"version": 2}, {"columns": []}, {"columns": [{"name": 1}]}, {"named": None}])
def test_a_malformed_table_is_refused(run, damage):
    run.fit(HEADED)
    model = gdrs.load("m")
    model.table_ = model.table_ | damage
    model.save("m")
    assert "table_" in run("predict", "m", "data.csv", status=1).err


def test_no_input_or_earlier_output_is_lost(run):
    run.fit(HEADED)
    os.link("data.csv", "alias")
    saved("old", "out.csv")
    saved(LONG + "1,oops,3\n", "bad.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run("fit", "data.csv", "-o", "alias", status=1)
    run("fit", "data.csv", "-o", "out.csv", status=1)
    run("predict", "m", "data.csv", "-o", "m", status=1)
    run("predict", "m", "data.csv", "-o", "data.csv", status=1)
    run("predict", "m", "bad.csv", "-o", "out.csv", status=1)
    run("update", "m", "data.csv", "bad.csv", status=1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_options_reach_the_estimator_and_are_checked_first(run):
    run.fit(HEADED, "--l2", "0.5", "--no-fit-intercept")
    assert gdrs.load("m").get_params() == gdrs.GDRegressor(l2=0.5, fit_intercept=False).get_params()
    assert "l1" in run("fit", "absent.csv", "-o", "m", "--l1", "-1", status=1).err
    assert "--classify" in run("fit", "absent.csv", "-o", "m", "--class-weight", "balanced", status=1).err


@pytest.mark.parametrize("estimator", parameters.ESTIMATORS)
def test_every_parameter_has_a_flag_with_help(estimator, capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    shown = capsys.readouterr().out
    for field in dataclasses.fields(estimator):
        assert f"  {parameters.flag(field.name)}" in shown
        assert field.name in parameters.OF_COLUMNS or any(parameters.parameters()[field.name].meanings), field.name


def test_a_parameter_is_written_as_in_python(run):
    flags = ["--class-weight", "{1: 2.5}", "--tol", "none", "--max-iter", "3", "--l2", "AUTO", "--random-state", "4"]
    run.fit("x,y\n0,0\n1,1\n", "--classify", *flags)
    expected = gdrs.GDClassifier(class_weight={1: 2.5}, tol=None, max_iter=3, random_state=4)
    assert gdrs.load("m").get_params() == expected.get_params()
    for flag, value in ("--method", "newton"), ("--max-iter", "1.5"), ("--l1", "much"), ("--encoding", "hex"):
        with pytest.raises(SystemExit, match="2"):
            main(["fit", "data.csv", flag, value])


def test_a_half_life_starts_where_it_is_given(run):
    assert "Half-life" in run.fit(HEADED, "--half-life", "2").out
    assert run.predict(HEADED) == close_to(least_squares(CLEAN[:, :2], CLEAN[:, 2], 2 ** (np.arange(6) / 2)))
    run.fit(HEADED)
    run("update", "m", "data.csv", "--half-life", "2")
    assert gdrs.load("m").half_life == 2


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_text_needs_only_numpy(run):
    saved(TOWNS)
    FRAME.to_parquet("t.parquet")
    done = python(
        "import sys; sys.modules.update(dict.fromkeys(['pandas', 'polars', 'pyarrow', 'scipy']))\n"
        "from gdrs.cli import main\n"
        "lines = 'fit data.csv -o m', 'predict m data.csv', 'fit t.parquet'\n"
        "assert [main(line.split()) for line in lines] == [0, 0, 1]"
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.endswith("pip install pyarrow\n")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_file_behind(run, number):
    run.fit(HEADED)
    saved(HEADED + BODY * 600_000)
    command = [sys.executable, "-m", "gdrs", "predict", "m", "data.csv", "-o", "out.csv"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while len(os.listdir()) == 2 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(number)
        assert process.communicate()[1] == b""
    assert process.returncode == 128 + number
    assert sorted(os.listdir()) == ["data.csv", "m"]
