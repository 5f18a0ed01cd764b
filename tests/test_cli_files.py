"""The command reads files as people save them."""

import bz2
import csv
import gzip
import io
import lzma
import os
import sys
from pathlib import Path

import command
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import BEST, BODY, CLEAN, FRAME, HEADED, LONG, beside, close_to, least_squares, saved
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import gdrs
from gdrs.cli import spool

run, small_chunks = command.run, command.small_chunks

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
    "a column called inf": HEADED.replace("age", "inf"),
    "old Mac": HEADED.replace("\n", "\r"),
    "mixed line ends": HEADED.replace("\n", "\r\n", 3),
    "no last line end": HEADED[:-1],
    "lined up": FRAME.to_string(index=False),
    "lined up with no header": FRAME.to_string(index=False, header=False),
    "lined up but for a tab": "size age price\n" + "".join(f"{a}   {b}\t{y}\n" for a, b, y in CLEAN),
    "spaces and decimal commas": HEADED.replace(",", " ").replace(".", ","),
    "savetxt": "# size age price\n" + BODY.replace(",", " "),
    "write.table": '"size" "age" "price"\n' + beside([f'"{i} \\" a"' for i in range(6)], BODY).replace(",", " "),
    "write.table with commas": "size,age,price\n" + beside([7, 3, 9, 1, 2, 8], BODY),
    "json lines": FRAME.to_json(orient="records", lines=True),
    "json lines in any order": '{"size": 2.5, "age": "10", "price": 31.5}\r\n\n'
    + FRAME[1:].iloc[:, ::-1].to_json(orient="records", lines=True),
    "quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_clean_result(run, name):
    run.fit(ORDINARY[name])
    assert run.predict(ORDINARY[name]) == close_to(BEST)
    assert run.predict("2.5,10\n") == close_to(BEST[:1])


@pytest.mark.parametrize(
    "name, write",
    [
        ("packed.CSV.GZ", lambda path: saved(gzip.compress(HEADED.encode()), path)),
        ("packed.csv.bz2", lambda path: saved(bz2.compress(HEADED.encode()), path)),
        ("packed.jsonl.xz", lambda path: saved(lzma.compress(ORDINARY["json lines"].encode()), path)),
        ("run=5/d[1]'s.csv", lambda path: saved(HEADED, path)),
        ("run=5/plain.parquet", FRAME.to_parquet),
        ("index.parquet", FRAME.set_axis([9, 3, 4, 1, 7, 8]).to_parquet),
        ("named-index.parquet", FRAME.set_axis(pd.Index([9, 3, 4, 1, 7, 8], name="id")).to_parquet),
    ],
)
def test_other_containers(run, name, write):
    saved("a,b\n1,2\n", "run=5/d1's.csv")
    write(name)
    run("fit", name, "-o", "m")
    assert run.predict(HEADED) == close_to(BEST)


@pytest.mark.parametrize(
    "name, packed",
    [
        ("cut.csv.gz", gzip.compress(LONG.encode())[:-4]),
        ("cut-early.csv.gz", gzip.compress(LONG.encode())[:-100]),
        ("changed.csv.gz", gzip.compress(HEADED.encode(), 0).replace(b"31.5", b"91.5")),
        ("plain.csv.gz", HEADED.encode()),
        ("cut.csv.xz", lzma.compress(LONG.encode())[:-20]),
        ("cut.csv.bz2", bz2.compress(LONG.encode())[:-20]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_archive_is_refused(run, name, packed):
    assert f"{name}: it is damaged" in run("fit", saved(packed, name), status=1).err


@pytest.mark.parametrize(
    "encoding, name", [("cp1252", "€"), ("latin-1", "âge"), ("gbk", "房龄"), ("utf-16", "🏠"), ("utf-16-be", "年")]
)
def test_an_encoding_by_name(run, small_chunks, encoding, name):
    content = (HEADED.replace("age", name) + BODY * 20).encode(encoding)
    assert "--encoding" in run.fit(content, status=1).err
    assert "126 rows" in run.fit(content, "--encoding", encoding).out
    assert list(gdrs.load("m").coef_names_) == ["size", name]
    assert " in ascii" in run.fit(content, "--encoding", "ascii", status=1).err


@pytest.mark.parametrize(
    "content, flags",
    [
        (HEADED.replace(",", "::"), ["--separator", "::"]),
        (HEADED.replace(",", " \t"), ["--separator", "spaces"]),
        ("0,1,2\n" + BODY, ["--header"]),
        (HEADED.replace(",", ":"), ["--separator", ":"]),
        (HEADED + "1,-999.00,3\n", ["--missing=-999", "--skip-missing"]),
        (FRAME[["price", "size", "age"]].to_csv(index=False), ["--target", "1"]),
        (beside(['"a, b"', *["x"] * 5, '"two\nlines"']), ["--drop", "a, b"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_the_advised_flag_works(run, content, flags):
    run.fit(content, *flags)
    assert list(gdrs.load("m").predict(CLEAN[:, :2])) == close_to(BEST)


def test_line_breaks_in_cells_do_not_hide_the_separator(run):
    run.fit(FRAME.assign(note="one, two\nthree").to_csv(sep=";", decimal=","), "--drop", "note")
    assert run.predict(HEADED) == close_to(BEST)


@pytest.mark.parametrize(
    "cells, seconds",
    [
        (["P0D", "PT172800S", "-PT12600S", "PT1.5S"], [0, 172800, -12600, 1.5]),
        (["P0DT0H0M0S", "P2DT0H0M0S", "P-1DT20H30M0S", "P0DT0H0M1.500S"], [0, 172800, -12600, 1.5]),
        (["Jan-1-1970", "Feb-1-1970", "Jan-12-1970"], [0, 31 * 86400, 11 * 86400]),
    ],
    ids=["polars", "pandas", "month first"],
)
def test_durations_and_dates_become_seconds(run, cells, seconds):
    run.fit("t,y\n" + "".join(f"{cell},{y}\n" for cell, y in zip(cells, seconds, strict=True)))
    model = gdrs.load("m")
    assert [*model.coef_, model.intercept_] == close_to([1, 0])


@pytest.mark.parametrize("cell", ["5%", "$5", "\uff15"])
def test_a_value_is_not_advised_to_be_called_missing(run, cell):
    message = run.fit(f"{LONG}{cell},1,2\n", status=1).err
    assert f"'{cell}' is not a finite number" in message
    assert "--missing" not in message


def test_late_surprises_are_read(run):
    assert "12,006 rows" in run.fit(LONG + "  \n").out
    assert "3,001 rows" in run.fit("note,x,y\n" + "a,1,2\nb,2,4\n" * 1500 + '"c\nd",3,6\n', "--drop", "note").out
    run.fit("x,y\n" + "1,2\n2,4\n" * 1500 + "100.4,200.8\n")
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
        ("%Y-%d-%m", ["--date-format", "%Y-%d-%m"]),
        ("%Y%m%d", ["--date-format", "%Y%m%d"]),
    ],
)
def test_dates_are_numbers(run, pattern, flags):
    days = [0, 3, 20, 45, 70]
    dates = (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime(pattern)
    run.fit(pd.DataFrame({"day": dates, "y": days}).to_csv(index=False), *flags)
    assert run.predict("day\n2024-01-11 12:00:00\n") == close_to([10.5])


def test_parquet_types_agree_with_their_text(run):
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
    assert run.predict("at,open,shop\n2024-01-02,TRUE,2\n") == close_to([111])


def test_times_are_numbers(run):
    run.fit("at,y\n01:00,1\n02:30:00,2.5\n1:00 PM,13\n")
    assert run.predict("at\n06:15\n") == close_to([6.25])


@pytest.mark.parametrize(
    "cells, flags, values",
    [
        (["$1,200.50", "$3", "-$12,000", "($5.25)", "$-"], [], [1200.5, 3, -12000, -5.25, 0]),
        (["$1,200", "$3,000", "$500"], [], [1200, 3000, 500]),
        (["1.200,50 €", "3,00 €", "12.000 €"], [], [1200.5, 3, 12000]),
        (["8.9%", "-12 %", "100%"], [], [0.089, -0.12, 1]),
        (["1,200.5", "3", "12,000"], [], [1200.5, 3, 12000]),
        (["(1,200.50)", "3", "4.25-"], [], [-1200.5, 3, -4.25]),
        (["1 200,5", "3", "\u22124"], [], [1200.5, 3, -4]),
        (["1,200", "3,500", "7"], ["--decimal", "."], [1200, 3500, 7]),
        (["1,200", "3,500", "7"], ["--decimal", ","], [1.2, 3.5, 7]),
        (["1 days 02:00:00", "0 days 00:00:01.5", "30:00:00"], [], [93600, 1.5, 108000]),
    ],
)
def test_money_percentages_and_thousands(run, cells, flags, values):
    table = pd.DataFrame({"x": range(len(cells)), "y": cells})
    run.fit(table.to_csv(index=False), "--categorical", "x", *flags)
    assert run.predict(table[["x"]].to_csv(index=False)) == pytest.approx(values, rel=1e-7, abs=1e-5)


def test_digits_with_an_underscore_are_text(run):
    run.fit("month,y\n2022_10,1\n2022_11,2\n2022_10,1\n")
    assert list(gdrs.load("m").coef_names_) == ["month=2022_10", "month=2022_11"]


def test_day_and_month_are_told_apart_past_the_sample(run):
    run.fit("day,y\n" + "01/02/2024,0\n" * 1200 + "13/02/2024,12\n")
    assert run.predict("day\n2024-02-05\n") == close_to([4])


@pytest.mark.parametrize("names", ["1990,1991,1992", "1/22/20,1/23/20,1/24/20", "1,2,3"])
def test_a_header_of_names_and_values_is_a_header(run, names):
    assert "6 rows" in run.fit(f"country,{names}\n" + beside("abcabc", BODY), "--drop", "country").out
    assert list(gdrs.load("m").coef_names_) == names.split(",")[:2]


@pytest.mark.parametrize("cell, kind", [("7", "number"), ("b", "category"), ("2024-01-31", "date")])
def test_a_column_that_starts_with_gaps_gets_the_kind_of_its_first_cell(run, small_chunks, cell, kind):
    run.fit("late,x,y\n" + ",1,2\nNA,2,4\n" * 100 + f"{cell},1,12\n" * 50, "--learn-missing")
    assert gdrs.load("m").table_["columns"][0]["kind"] == kind
    assert run.predict(f"late,x\n,3\n{cell},3\n") == close_to([6, 16])


def test_chunks_threads_and_the_disk_change_nothing(run, small_chunks, monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"town": random.choice(["a", 'b "1"', "c,\nd"], 300), "x": random.normal(size=300)})
    X, y = pd.get_dummies(frame).to_numpy(float), frame.x + random.normal(size=300)
    content = frame.assign(y=y).to_csv(index=False, lineterminator="\r\n")
    for threads, memory in ("1", spool.MEMORY_BYTES), ("3", 2000):
        monkeypatch.setattr(spool, "MEMORY_BYTES", memory)
        run.fit(content, "--n-jobs", threads)
        assert run.predict(content) == close_to(least_squares(X, y))
        line = content.count("\n") + 1
        assert f"row 301 (line {line})" in run.fit(content + "a,oops,1\n", "--n-jobs", threads, status=1).err
        assert f"line {line}: the row is longer" in run.fit(content + '"a' + ",1,1\n" * 99, status=1).err


def test_thousands_of_columns(run):
    X = np.random.default_rng(0).integers(0, 9, (5, 2500))
    run.fit(pd.DataFrame(X).add_prefix("x").to_csv(index=False))
    assert list(gdrs.load("m").predict(X[:, :-1])) == close_to(X[:, -1])


def test_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(HEADED.encode())))
    assert "nowhere" in run("fit", "-").out
    assert os.listdir() == []


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(run, small_chunks, zero_based):
    X = sparse.random_array((60, 5), density=0.5, rng=0).toarray().round(3)
    y = X @ [1, 2, 3, 4, 5] + np.arange(60) % 3
    dump_svmlight_file(X, y, "rows", zero_based=zero_based, query_id=np.arange(60) // 9)
    run("fit", saved("# a comment\n" + Path("rows").read_text(), "rows"), "-o", "m")
    model = gdrs.load("m")
    assert run.predict(Path("rows").read_text()) == close_to(least_squares(X, y))
    done = run("predict", "m", saved("3:2 2:1 99:7\n"))
    assert float(done.out.split()[1]) == pytest.approx(model.intercept_ + model.coef_[1 + zero_based :][:2] @ [1, 2])
    assert "left out the indices past" in done.err
    assert "for 120 in all" in run("update", "m", "rows").out


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_a_folder_and_its_partitions(run, ending):
    for shop, year, extra in ("a%20b", 2023, 0), ("c", 2023, 100), ("c", 2024, 110):
        path = saved("", f"lake/shop={shop}/year={year}/part.{ending}")
        getattr(FRAME.assign(price=FRAME.price + extra), f"to_{ending}")(path, index=False)
    saved("", "lake/_SUCCESS")
    os.symlink("year=2024", "lake/shop=c/latest")
    for given in ["lake"], sorted(map(str, Path("lake").glob("*/year*/*"))):
        assert "18 rows" in run("fit", *given, "-o", "m").out
        assert list(gdrs.load("m").coef_names_) == ["size", "age", "year", "shop=a b", "shop=c"]
    run("predict", "m", "lake/shop=c/year=2024", "-o", "p.parquet")
    assert pd.read_parquet("p.parquet").prediction.tolist() == close_to(BEST + 110)


def test_parquet_columns_keep_their_names_and_units(run):
    t, T, seconds = np.array([[1, 2, 3, 5, 8], [4, 1, 0, 2, 2], [60, 0, 7200, 30, 1]])
    columns = {"t": t, "T": T, "a.b": pa.array(seconds * 1000, pa.duration("ms")), "y": t + 10 * T + seconds}
    pq.write_table(pa.table(columns | {"list": [[1]] * 5}), "t.parquet")
    assert "'list'" in run("fit", "t.parquet", "--target", "y", status=1).err
    run("fit", "t.parquet", "-o", "m", "--drop", "list")
    assert list(gdrs.load("m").coef_) == close_to([1, 10, 1])
    assert run.predict("T,a.b,t\n1,0 days 00:01:00,2\n") == close_to([72])


def test_parquet_text_and_markers_are_read_as_in_csv(run):
    frame = FRAME.astype({"size": "float32", "age": str})
    frame.loc[6], frame.loc[7] = [np.float32(-999.9), "1", 1.0], [np.float32(1), "?", 1.0]
    frame.loc[8] = [np.float32(1), "1", -np.inf]
    frame.astype({"size": "float32"}).assign(age=frame.age.str.encode("ascii")).to_parquet("t.parquet", index=False)
    assert "row 9, column 'price': '-inf'" in run("fit", "t.parquet", "--missing=-999.9,?", status=1).err
    assert "skipped 3 rows" in run("fit", "t.parquet", "-o", "m", "--missing=-999.9,?,-inf", "--skip-missing").err
    assert run.predict(HEADED) == close_to(BEST)
    assert "as Parquet" in run("fit", saved(HEADED, "text.parquet"), status=1).err
