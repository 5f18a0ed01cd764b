"""The command reads JSON Lines, whose records need not have the same keys."""

import datetime
import io
import json
import sys

import command
import numpy as np
import pytest
from command import FRAME, close_to, saved

import gdrs

run, small_chunks = command.run, command.small_chunks

EARLY = [{"x": 1, "y": 2}, {"x": 2, "y": 4}] * 20
LATE = [{"x": 3, "late": "a", "y": 16}, {"x": 1, "y": 2, "later": 1}, {"x": 1, "y": 7, "later": 2}]
WORDS = [{"win": 1, "prize": 2, "from": "a"}, {"lunch": 1, "from": "b"}, {"win": 1}, {"lunch": 2, "prize": 1}] * 5


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_json_keys_may_be_absent(run):
    records = [{"x": 1, "y": 2}, {"x": 2, "y": 4, "town": None}, {"x": 1, "town": "é\n", "y": 7}]
    run.fit("".join(json.dumps(record) + "\n" for record in records))
    assert run.predict('{"x": 3}\n{}\n') == close_to([6, np.nan])
    assert run.predict('{"town": "é", "x": 3}') == close_to([11])


@pytest.mark.parametrize("files", [[EARLY + LATE], [EARLY[:2], LATE], [EARLY[:2], EARLY + LATE]])
def test_a_late_key_is_learned(run, small_chunks, files):
    names = [saved(lines(records), f"{i}.jsonl") for i, records in enumerate(files)]
    run("fit", *names, "-o", "m", "--learn-missing")
    model = gdrs.load("m")
    assert list(model.feature_names_in_) == ["x", "late", "later"]
    assert model.n_samples_seen_ == sum(map(len, files))
    assert run.predict(lines(EARLY + LATE)) == close_to(record["y"] for record in EARLY + LATE)


def test_a_flag_may_name_a_late_key(run, small_chunks):
    assert "--learn-missing" in run.fit(lines(EARLY + LATE), status=1).err
    run.fit(lines(EARLY + LATE), "--drop", "later")
    assert list(gdrs.load("m").feature_names_in_) == ["x", "late"]
    assert "no column 'lost'" in run.fit(lines(EARLY + LATE), "--drop", "lost", status=1).err


def test_a_late_key_in_a_pipe_is_refused(run, small_chunks, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines(EARLY + LATE).encode())))
    message = run("fit", "-", status=1).err
    assert "'late'" in message
    assert "Save the rows to a file" in message


def test_keys_that_a_model_does_not_use_are_reported(run, small_chunks):
    run.fit(lines(EARLY))
    assert "'late', 'later'" in run("update", "m", saved(lines(EARLY + LATE))).err


def test_an_absent_key_leaves_a_partition_its_own_column(run):
    saved(lines([{"x": 1, "kind": "a", "y": 2}, {"x": 2, "y": 4}, {"x": 3, "y": 6}]), "lake/shop=a/0.jsonl")
    saved(lines([{"x": 1, "y": 12}, {"x": 2, "y": 14}]), "lake/shop=b/0.jsonl")
    run("fit", "lake", "-o", "m")
    assert run.predict("x,kind,shop\n5,,b\n") == close_to([20])


@pytest.mark.parametrize("orient", ["columns", "records", "split", "index"])
@pytest.mark.parametrize("indent", [0, 2])
def test_one_document_is_refused_with_the_remedy(run, orient, indent):
    assert "lines=True" in run("fit", saved(FRAME.to_json(orient=orient, indent=indent), "t.json"), status=1).err


@pytest.fixture
def model_of_records(run):
    model = gdrs.GDRegressor().fit(WORDS, [3, 1, 2, 5] * 5)
    model.save("m")
    return model


def test_an_absent_key_is_a_zero_to_a_model_of_records(run, small_chunks, model_of_records):
    records = [*WORDS, {}, {"unknown": 1}, {"from": "c"}]
    assert run.predict(lines(records)) == close_to(model_of_records.predict(records))
    expected = [np.nan, np.nan, model_of_records.predict_one({"win": 2})]
    assert run.predict(lines([{"win": None}, {"win": "NA"}, {"win": "2"}])) == close_to(expected)
    assert "on 1 row" in run("predict", "m", saved(lines([{"win": 1}, {"y": 2}])), "--target", "y").err


def test_a_new_key_is_a_new_column_to_a_model_of_records(run, model_of_records):
    records, y = [{"win": 1, "noon": 1}, {"from": "c"}, {}], [9, 4, 1]
    content = lines(record | {"y": value} for record, value in zip(records, y, strict=True))
    assert "New columns 'noon'" in run("update", "m", saved(content), "--target", "y").out
    model_of_records.partial_fit(records, y)
    assert list(gdrs.load("m").coef_names_) == list(model_of_records.coef_names_)
    assert list(gdrs.load("m").coef_) == close_to(model_of_records.coef_)


@pytest.mark.parametrize(
    "record, cause",
    [
        ({"win": None, "y": 1}, "column 'win': the cell is empty"),
        ({"win": "many", "y": 1}, "column 'win': 'many' is not a finite number"),
        ({"win": 1}, "column 'y': the cell is empty"),
    ],
)
def test_a_bad_record_is_named(run, small_chunks, model_of_records, record, cause):
    content = lines([{"win": 1, "y": 2}] * 40) + "\n" + lines([record])
    assert f"row 41 (line 42), {cause}" in run("update", "m", saved(content), status=1).err
    assert gdrs.load("m").n_samples_seen_ == len(WORDS)


def test_dates_in_records(run):
    days = [{"on": datetime.date(2024, 1, day)} for day in (1, 2, 3)]
    gdrs.GDRegressor().fit(days, [1, 2, 3]).save("m")
    assert run.predict(lines([{"on": "2024-01-09"}, {"on": "NaT"}])) == close_to([9, np.nan])
    assert "(line 1), column 'on': 'soon'" in run("predict", "m", saved(lines([{"on": "soon"}])), status=1).err
