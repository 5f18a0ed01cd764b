"""The `gdrs` command, from a file's bytes to the numbers that come out."""

import csv
import gzip
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import gdrs
from gdrs.cli import features, main, spool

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


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        done = Run(main(arguments), *capsys.readouterr())
        assert done.status == status, done.err
        return done

    return run


@pytest.fixture
def fit(run):
    return lambda content, *flags, status=0: run("fit", saved(content), "-o", "m", *flags, status=status)


@pytest.fixture
def predict(run):
    def predict(content, *flags):
        return pd.read_csv(io.StringIO(run("predict", "m", saved(content, "new.csv"), *flags).out)).prediction.tolist()

    return predict


def saved(content, name="data.csv"):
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
ORDINARY = {
    "headerless": BODY,
    "windows": "\ufeff" + HEADED.replace("\n", "\r\n"),
    "bom and no header": "\ufeff" + BODY,
    "tabs": HEADED.replace(",", "\t"),
    "pipes": HEADED.replace(",", "|"),
    "spaces": HEADED.replace(",", " "),
    "padded": HEADED.replace(",", " , "),
    "european": HEADED.replace(",", ";").replace(".", ","),
    "european and no header": BODY.replace(",", ";").replace(".", ","),
    "title": "House prices, 2026\n\n" + HEADED,
    "spreadsheet title": "House prices,,\nYear,2026,\n,,\n" + HEADED,
    "empty rows": "\n" + HEADED.replace("\n4,", "\n\n  \n4,") + ",,\n,,\n",
    "trailing separator": HEADED.replace("\n", ",\n"),
    "names": '面积,âge\'); --,"price\nin €"\n' + BODY,
    "index": FRAME.to_csv(),
    "index and numbered columns": pd.DataFrame(CLEAN).to_csv(),
    "quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_clean_result(fit, predict, name):
    fit(ORDINARY[name])
    assert predict(ORDINARY[name]) == close_to(BEST)
    assert predict("2.5,10\n") == close_to(BEST[:1])


@pytest.mark.parametrize(
    "name, write",
    [
        ("packed.CSV.GZ", lambda path: saved(gzip.compress(HEADED.encode()), path)),
        ("run=5/d[1]'s.csv", lambda path: saved(HEADED, path)),
        ("run=5/plain.parquet", FRAME.to_parquet),
        ("index.parquet", FRAME.set_axis([9, 3, 4, 1, 7, 8]).to_parquet),
        ("named-index.parquet", FRAME.set_axis(pd.Index([9, 3, 4, 1, 7, 8], name="id")).to_parquet),
    ],
)
def test_other_containers(run, predict, name, write):
    os.mkdir("run=5")
    saved("a,b\n1,2\n", "run=5/d1's.csv")
    write(name)
    run("fit", name, "-o", "m")
    assert predict(HEADED) == close_to(BEST)


@pytest.mark.parametrize(
    "content, causes",
    [
        (HEADED + "1,oops,3\n", ["row 7", "'age'", "'oops'", "--categorical"]),
        (HEADED + "1,,3\n", ["row 7", "'age'", "--skip-missing"]),
        (HEADED + "1,inf,3\n", ["row 7", "finite"]),
        (HEADED + "1,2,3,4\n", ["row 7", "extra cell"]),
        (HEADED + "1,2\n", ["row 7", "fewer"]),
        (HEADED.replace("\n", ",\n") + "1,2,3,4\n", ["row 7", "extra cell"]),
        (HEADED + '1,"2,3\n4,5,6\n', ["line 8", "quote"]),
        (LONG + "1,2,3,4\n", ["line 12008"]),
        (LONG + "1,2\n", ["row 12007"]),
        (LONG + "#N/A,2,3\n", ["row 12007", "'size'"]),
        ("NA,2,3\n" + BODY, ["row 1", "column 1"]),
        ("1,oops,3\n" + BODY, ["'oops'", "--no-header"]),
        ("1,2\n" + BODY, ["row 1", "fewer"]),
        ("0,1,2\n" + BODY, ["--header"]),
        ("size,age,price\nm2,years,EUR\n" + BODY, ["row 1", "'m2'"]),
        ("x,x,y\n" + BODY, ["named 'x'"]),
        ("x;y\n1.234;5\n2.500;7\n", ["'1.234'", "--decimal"]),
        ("x;y\n1,5;5\n2.500;7\n", ["row 2", "'2.500'"]),
        ("day,y\n01/02/2024,1\n03/04/2024,2\n", ["'01/02/2024'", "--date-format"]),
        (beside(["", *"123456", "Total"], HEADED + "17.75,125,311.5\n"), ["row 7", "total"]),
        (HEADED.replace("age", "âge").encode("latin-1"), ["line 1", "--encoding"]),
        (HEADED.encode("utf-16"), ["--encoding"]),
        (" 1  2\n10 20\n 3  4\n", ["runs of spaces"]),
        ("1," * 2000 + "1\n", ["at most 2,000"]),
        ("size,age,price\n", ["no whole rows"]),
        ("", ["empty"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_file_is_explained_and_the_old_model_survives(fit, content, causes):
    saved("old", "m")
    error = fit(content, status=1).err
    assert all(cause in error for cause in ["data.csv", *causes]), error
    assert Path("m").read_text() == "old"


@pytest.mark.parametrize("cut", [4, 100])
def test_a_truncated_gzip_is_refused(run, cut):
    assert "t.csv.gz" in run("fit", saved(gzip.compress(LONG.encode())[:-cut], "t.csv.gz"), "-o", "m", status=1).err


@pytest.mark.parametrize(
    "content, flags",
    [
        (HEADED.replace("age", "âge").encode("latin-1"), ["--encoding", "latin-1"]),
        (HEADED.encode("utf-16"), ["--encoding", "utf-16"]),
        ("0,1,2\n" + BODY, ["--header"]),
        (HEADED.replace(",", ":"), ["--separator", ":"]),
        (HEADED + "1,-999.00,3\n", ["--missing=-999", "--skip-missing"]),
        (FRAME[["price", "size", "age"]].to_csv(index=False), ["--target", "1"]),
        (beside(['"a, b"', *["x"] * 5, '"two\nlines"']), ["--drop", "a, b"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_the_advised_flag_works(fit, content, flags):
    fit(content, *flags)
    assert list(gdrs.load("m").predict(CLEAN[:, :2])) == close_to(BEST)


def test_late_surprises_are_read(fit):
    assert "12,006 rows" in fit(LONG + "  \n").out
    assert "3,001 rows" in fit("note,x,y\n" + "a,1,2\nb,2,4\n" * 1500 + '"c\nd",3,6\n', "--drop", "note").out
    fit("x,y\n" + "1,2\n2,4\n" * 1500 + "100.4,200.8\n")
    assert list(gdrs.load("m").coef_) == close_to([2])


@pytest.mark.parametrize(
    "pattern, flags",
    [
        ("%Y-%m-%d", []),
        ("%Y-%m-%dT02:00:00+02:00", []),
        ("%d/%m/%Y", []),
        ("%m/%d/%Y %H:%M", []),
        ("%d %b %Y", []),
        ("%y/%m/%d", ["--date-format", "%y/%m/%d"]),
        ("%Y%m%d", ["--date-format", "%Y%m%d"]),
    ],
)
def test_dates_are_numbers(fit, predict, pattern, flags):
    days = [0, 3, 20, 45, 70]
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime(pattern)
    fit(pd.DataFrame({"day": dates, "y": days}).to_csv(index=False), *flags)
    assert predict("day\n2024-01-11 12:00:00\n") == close_to([10.5])


def test_parquet_types_agree_with_their_text(run, predict):
    frame = pd.DataFrame(
        {
            "at": pd.to_datetime(["2024-01-01", "2024-01-03", "2024-01-09", "2024-01-04", "2024-01-06", None]),
            "open": [True, False, True, True, False, True],
            "shop": [1.0, 1.0, 2.0, 2.0, 2.0, 1.0],
            "y": [10, 2, 118, 113, 105, 0],
        }
    )
    frame.to_parquet("t.parquet")
    assert "skipped 1 row" in run("fit", "t.parquet", "-o", "m", "--categorical", "shop", "--skip-missing").err
    assert predict("at,open,shop\n2024-01-02,TRUE,2\n") == close_to([111])


def test_times_are_numbers(fit, predict):
    fit("at,y\n01:00,1\n02:30:00,2.5\n1:00 PM,13\n")
    assert predict("at\n06:15\n") == close_to([6.25])


def test_files_weights_and_the_disk_give_one_fit(run, predict, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    weights = np.array([1, 2, 0, 4, 5, 0.5])
    frame = FRAME.assign(w=weights)
    frame[:2].to_csv("a.csv", index=False)
    frame[2:5].iloc[:, ::-1].rename(columns=str.upper).to_csv("b.csv", index=False, sep=";")
    frame[5:].to_csv("c.csv", index=False, header=False)
    out = run("fit", "a.csv", "b.csv", "c.csv", "-o", "m", "--weight", "w").out
    best = least_squares(CLEAN[:, :2], CLEAN[:, 2], weights)
    assert predict(HEADED) == close_to(best)
    y = CLEAN[:, 2]
    assert f"R2 {1 - weights @ (y - best) ** 2 / (weights @ (y - np.average(y, weights=weights)) ** 2):.6f}" in out


def test_predict_keeps_one_line_for_each_row(run, fit, predict):
    fit(HEADED)
    new = "AGE;other;Size\nNA;a;1\n10;b;2,5\n\n;;\n;c;2\n40;d;1,25\n5;e;\n"
    assert predict(new) == close_to([np.nan, BEST[0], np.nan, BEST[1], np.nan])
    assert predict("size,age\n") == []
    assert predict("2.5,10\n1,NA\n") == close_to([BEST[0], np.nan])
    assert "on 6 rows" in run("predict", "m", saved(HEADED + "1,2,?\n")).err
    assert "'age'" in run("predict", "m", saved("size,price\n1,2\n"), status=1).err
    assert "needs 2 or 3" in run("predict", "m", saved("1,2,3,4\n"), status=1).err


def test_a_first_row_of_categories_is_not_lost_as_a_header(run, fit, predict):
    fit("a,1\nb,2\na,1\nb,2\n", "--categorical", "1")
    assert "--no-header" in run("predict", "m", saved("a\nb\n"), status=1).err
    assert predict("a\nb\n", "--no-header") == close_to([1, 2])


@pytest.mark.parametrize("dense_levels", [0, 64])
def test_an_unseen_level_is_the_average_level(run, fit, predict, monkeypatch, dense_levels):
    monkeypatch.setattr(features, "MAX_DENSE_LEVELS", dense_levels)
    monkeypatch.setattr(features, "MAX_CELLS", 7)
    fit(TOWNS, "--categorical", "town")
    assert predict("town,x\n b ,0\nz,0\n,0\na,1\nz,1\nb,2\n") == close_to([11, 3.5, np.nan, 3, 5.5, 15])
    assert "'z'" in run("update", "m", saved("town,x,y\nz,0,3.5\n")).err
    assert predict("town,x\na,0\nb,0\n") == close_to([1, 11])


def test_identifiers_are_refused_as_categories(fit):
    for rows, cause in (50, "like an id"), (20_000, "10,000"):
        content = "id,y\n" + "".join(f"u{i},{i % 7}\n" for i in range(rows))
        assert cause in fit(content, "--categorical", "id", status=1).err


def test_labels_stay_text(run, fit):
    labels = ["=1+1", 'a,"b"\x1b[2J']
    frame = pd.DataFrame({"x\x1b[1m": [0, 1, 2, 10, 11, 12], "kind": np.repeat(labels, 3)})
    out = fit(frame.to_csv(index=False), "--classify").out
    assert "accuracy 1.0" in out
    assert "\x1b" not in out + run("show", "m").out
    table = pd.read_csv(io.StringIO(run("predict", "m", "data.csv", "--probabilities").out))
    assert table.prediction.tolist() == ["'=1+1"] * 3 + [labels[1]] * 3
    assert (table["probability_=1+1"] > 0.5).tolist() == [True] * 3 + [False] * 3


def test_whole_number_classes_stay_numbers_and_cannot_grow(run, fit):
    fit("x,y\n0,10\n1,10.0\n8,2\n9,2\n", "--classify")
    assert gdrs.load("m").classes_.tolist() == [2, 10]
    assert "accuracy 0.500000 on 2 rows" in run("predict", "m", saved("x,y\n0,10\n0,7\n0,\n")).err
    before = Path("m").read_bytes()
    assert "'7' is not one of" in run("update", "m", saved("x,y\n0,10\n0,7\n"), status=1).err
    assert Path("m").read_bytes() == before


@pytest.mark.parametrize("X", [CLEAN[:, :2], FRAME[["size", "age"]]], ids=["array", "frame"])
def test_a_model_from_python_works(run, predict, X):
    model = gdrs.GDRegressor().fit(X, CLEAN[:, 2])
    model.save("m")
    assert predict(HEADED) == close_to(BEST)
    run("update", "m", saved(HEADED + "1,2,30\n"))
    rows = pd.read_csv("data.csv")
    model.partial_fit(rows[["size", "age"]] if hasattr(X, "columns") else rows.to_numpy()[:, :2], rows.price.to_numpy())
    shown = json.loads(run("show", "m", "--json").out)
    assert shown["coef"] == close_to(model.coef_)
    assert shown["n_samples_seen"] == 13
    assert "(intercept)" in run("show", "m").out


def test_the_stored_table_keeps_its_format(fit):
    fit(TOWNS, "--categorical", "town", "--drop", "x", "--missing", "-")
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


@pytest.mark.parametrize("damage", [{"version": 2}, {"columns": []}, {"columns": [{"name": 1}]}, {"missing": None}])
def test_a_malformed_table_is_refused(run, fit, damage):
    fit(HEADED)
    model = gdrs.load("m")
    model.table_ = model.table_ | damage
    model.save("m")
    assert "table_" in run("predict", "m", "data.csv", status=1).err


def test_no_input_or_earlier_output_is_lost(run, fit):
    fit(HEADED)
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


def test_options_reach_the_estimator_and_are_checked_first(run, fit):
    fit(HEADED, "--l2", "0.5", "--no-fit-intercept")
    assert gdrs.load("m").get_params() == gdrs.GDRegressor(l2=0.5, fit_intercept=False).get_params()
    assert "l1" in run("fit", "absent.csv", "-o", "m", "--l1", "-1", status=1).err
    assert "--classify" in run("fit", "absent.csv", "-o", "m", "--class-weight", "balanced", status=1).err


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_only_the_extra_is_needed():
    saved(TOWNS)
    blocked = "import sys; sys.modules.update(dict.fromkeys({})); from gdrs.cli import main; sys.exit({})"
    fit = "main('fit data.csv -o m --categorical town'.split())"
    done = python(blocked.format(["pandas", "pyarrow", "scipy"], fit + " or main('predict m data.csv'.split())"))
    assert done.returncode == 0, done.stderr
    done = python(blocked.format(["duckdb"], fit))
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "pip install duckdb nanoarrow tqdm" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_file_behind(fit, number):
    fit(HEADED)
    saved(HEADED + BODY * 600_000)
    command = [sys.executable, "-m", "gdrs", "predict", "m", "data.csv", "-o", "out.csv"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while len(os.listdir()) == 2 and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(number)
        assert process.communicate()[1] == b""
    assert process.returncode == 128 + number
    assert sorted(os.listdir()) == ["data.csv", "m"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_query_ends_the_command_quietly(number, monkeypatch, capsys):
    def as_duckdb_does(_):
        try:
            signal.raise_signal(number)
        except BaseException:
            raise RuntimeError("Query interrupted") from None

    monkeypatch.setattr("gdrs.cli.commands.fit", as_duckdb_does)
    assert main(["fit", "data.csv", "-o", "m"]) == 128 + number
    assert capsys.readouterr().err == ""
