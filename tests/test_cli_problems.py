"""The command says all that is wrong with a file, and how to go on."""

import shlex
from pathlib import Path

import command
import numpy as np
import pandas as pd
import pytest
from command import BODY, HEADED, LONG, TOWNS, beside, close_to, saved

import gdrs
from gdrs.cli import fit_problems

run, small_chunks = command.run, command.small_chunks


@pytest.mark.parametrize(
    "content, causes",
    [
        (HEADED + "1,oops,3\n", ["row 7", "'age'", "'oops'", "--categorical"]),
        (HEADED + "1,,3\n", ["row 7", "'age'", "--skip-missing"]),
        (HEADED + "1,inf,3\n", ["row 7", "finite"]),
        (HEADED + "1,2,3,4\n", ["line 8", "extra cell"]),
        (HEADED + "1,2\n", ["line 8", "fewer"]),
        (HEADED.replace("\n", ",\n") + "1,2,3,4\n", ["line 8", "extra cell"]),
        (HEADED + '1,"2,3\n4,5,6\n', ["line 8", "quote"]),
        (LONG + "1,2,3,4\n", ["line 12008"]),
        (LONG + "1,2\n", ["line 12008", "fewer"]),
        (LONG + "#N/A,2,3\n", ["row 12007", "'size'"]),
        ("NA,2,3\n" + BODY, ["row 1", "column 1"]),
        ("1,oops,3\n" + BODY, ["'oops'", "--no-header"]),
        ("1,2\n" + BODY, ["line 1", "fewer"]),
        ("0,1,2\n" + BODY, ["--header"]),
        ("size,age,price\nm2,years,EUR\n" + BODY, ["row 1", "'m2'"]),
        ("x,x,y\n" + BODY, ["named 'x'"]),
        ("x;y\n1.234;5\n2.500;7\n", ["'1.234'", "--decimal"]),
        ("x;y\n1,5;5\n2.500;7\n", ["row 2", "'2.500'"]),
        ("day,y\n01/02/2024,1\n03/04/2024,2\n", ["'01/02/2024'", "--date-format"]),
        (beside(["", *"123456", "Total"], HEADED + "17.75,125,311.5\n"), ["row 7", "total"]),
        (HEADED.replace("age", "âge").encode("latin-1"), ["line 1", "--encoding"]),
        (HEADED.encode("utf-16"), ["--encoding"]),
        ("1," * 100_000 + "1\n", ["over 100,000 columns"]),
        ("1990,2000,2010\n" + BODY, ["--header"]),
        ("x,y\n2.5 kg,1\n3 kg,2\n", ["row 1", "'2.5 kg'"]),
        ("x,y\n$2,1\n$4,1\n€3,2\n", ["row 3", "'€3'"]),
        ("x,y\n2%,1\n4%,1\n3,2\n", ["row 3", "'3'"]),
        ('x,y\n"1,234",1\n"5,678",2\n', ["'1,234'", "--decimal"]),
        ("x,y\n01/02/24,1\n13/02/24,2\n", ["'01/02/24'", "--date-format"]),
        ("x,y\n2024-06-01 12:00 BST,1\n2024-06-02 12:00 BST,2\n", ["BST", "--date-format"]),
        ("x,y\n10.11.12,1\n11.10.09,2\n", ["%d.%m.%y or a time"]),
        ("x,y\n1.2.3,1\n1.2.4,2\n", ["'1.2.3'", "--categorical"]),
        ("x,y\n1,\n2,\n", ["no values", "--target"]),
        ("x,y\n" + "a" * 1001 + ",1\nb,2\n", ["1,000 characters"]),
        ('{"x": 1, "y": 2}\n{"x": 1, "y"\n', ["line 2", "JSON object"]),
        ('{"x": 1, "y": NaN}\n', ["line 1", "write null"]),
        ("x,y\n2018,1\n(2019),2\n2020,3\n", ["row 2", "'(2019)'"]),
        ("1 1:2 2:3\n1 1:2 2:x\n", ["line 2", "'2:x'"]),
        ("1 1:2 2:3 1:4\n", ["line 1", "twice"]),
        ("1 1:2 2000000000:3\n", ["line 1", "limit"]),
        ("size,age,price\n", ["no whole rows"]),
        ("", ["empty"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_bad_file_is_explained_and_the_old_model_survives(run, content, causes):
    saved("old", "m")
    error = run.fit(content, status=1).err
    assert all(cause in error for cause in ["data.csv", *causes]), error
    assert Path("m").read_text() == "old"


def advised(error):
    program, *arguments = shlex.split(error.splitlines()[-1])
    assert program == "gdrs"
    return arguments


def test_one_message_lists_every_problem_and_its_command_works(run):
    rows = np.arange(40)
    frame = pd.DataFrame({"#": rows, "the id": [f"u{i}" for i in rows], "-a,b": [f"v{i}" for i in rows]})
    frame["paid"], frame["age"] = np.where(rows == 6, "NA", rows % 7), np.where(rows == 9, "unknown", rows % 5)
    frame["rooms"] = [f"{i}+" if i % 4 == 0 else i % 3 for i in rows]
    frame["town"], frame["left"] = ["a", "b", "", "b"] * 10, ["Yes", "No"] * 19 + ["No", ""]
    error = run.fit(frame.to_csv(index=False), status=1).err
    for cause in "'the id'", "'-a,b'", "row 7 (line 8), column 'paid'", "'unknown'", "'0+'", "--classify", "row 40":
        assert cause in error
    done = run(*advised(error))
    assert "39 rows" in done.out
    assert "categories: 'town'" in done.err
    assert "'#' only counts the rows" in done.err
    assert {"paid missing", "age missing", "town=(missing)", "rooms=4+"} < set(gdrs.load("m").coef_names_)


@pytest.mark.parametrize(
    "flags, rows",
    [([], None), (["--learn-missing"], None), (["--skip-missing"], 4), (["--learn-missing", "--skip-missing"], 6)],
)
def test_each_kind_of_gap_under_each_flag(run, flags, rows):
    done = run.fit(TOWNS + ",1,5\na,,6\nb,1,\n", *flags, status=int(rows is None))
    if rows is None:
        assert "6 rows" in run(*advised(done.err)).out
    else:
        assert gdrs.load("m").n_samples_seen_ == rows


def test_a_gap_in_a_category_is_a_level(run):
    run.fit(TOWNS + ",1,5\nNA,2,7\n")
    assert run.predict("town,x\n?,0\na,0\nb,\n") == close_to([3, 1, np.nan])


def test_a_column_with_no_values_is_left_out(run):
    assert "no values: 'notes'" in run.fit(beside(["notes", *[""] * 6])).err
    assert list(gdrs.load("m").coef_names_) == ["size", "age"]
    assert "6 rows" in run(*advised(run.fit(beside(["notes", *[""] * 6]), "--skip-missing", status=1).err)).out


def test_numbers_below_a_long_run_of_words_do_not_become_levels(run):
    error = run.fit("x,y\n" + "none,0\n" * 1200 + "1,2\n2,4\n3,6\n", status=1).err
    run(*advised(error))
    assert list(gdrs.load("m").coef_names_) == ["x", "x missing"]


def test_levels_that_look_alike_are_noted(run):
    towns = ["New York", "new york", "New\xa0York", "A+", "A-", "Oslo.", "Oslo", "3", "3.0"]
    error = run.fit("town,y\n" + "".join(f"{town},{len(town)}\n" for town in towns)).err
    assert error.endswith("apart: 'New York', 'New\xa0York', 'Oslo', 'Oslo.', 'new york'\n")


def test_a_weight_is_a_number_from_zero_up(run):
    error = run.fit(beside(["w", 1, 1, -2, 1, 1, 1]), "--weight", "w", status=1).err
    assert "row 3 (line 4), column 'w': '-2' is not a weight" in error
    assert "--missing" not in error


def test_identifiers_are_refused_without_reading_on(run, small_chunks, monkeypatch):
    content = "id,x,y\n" + "".join(f"u{i},{i % 3},{i % 7}\n" for i in range(500))
    assert "like an id" in run.fit(content, "--categorical", "id", status=1).err
    monkeypatch.setattr(fit_problems, "SURE_IDS", 50)
    assert "like an id" in run.fit(content + "a ragged row\n", status=1).err
    run.fit(content + "u1,1,1\n", "--categorical", "id")
    monkeypatch.setattr(fit_problems, "MOST_CLASSES", 50)
    assert "over 50" in run.fit(content + "a ragged row\n", "--classify", "--target", "id", status=1).err


def test_a_problem_in_a_later_file_names_it(run):
    error = run("fit", saved(HEADED), saved(HEADED + "1,,3\n", "later.csv"), status=1).err
    assert error.startswith("gdrs: error: later.csv, row 7")
