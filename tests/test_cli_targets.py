"""The command with several targets, an offset, penalties by column and a picture."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command import BODY, CLEAN, FRAME, HEADED, close_to, least_squares, saved
from command import run as run

import gdrs

TWO = FRAME.assign(rent=FRAME.price**0.5)


def test_several_targets_are_fitted_predicted_and_updated(run):
    out = run.fit(TWO.to_csv(index=False), "--target", "price,rent").out
    assert "for 'rent'" in out and "'price', 'rent'" in out
    backwards = saved(TWO.iloc[:, ::-1].to_csv(index=False))
    predicted = pd.read_csv(io.StringIO(run("predict", "m", backwards).out))
    for name in "price", "rent":
        assert predicted[f"prediction_{name}"].tolist() == close_to(least_squares(CLEAN[:, :2], TWO[name]))
    run("update", "m", backwards, "--prior", "none")
    assert gdrs.load("m").predict(TWO).ravel().tolist() == close_to(predicted.to_numpy().ravel())
    assert json.loads(run("show", "m", "--json").out)["target"] == ["price", "rent"]
    assert "one --target" in run.fit(TWO.to_csv(index=False), "--target", "price,rent", "--classify", status=1).err


def test_a_model_from_python_is_told_its_targets(run):
    gdrs.GDRegressor().fit(TWO[["size", "age"]], TWO[["rent", "price"]]).save("m")
    file = saved(TWO.to_csv(index=False))
    assert run("predict", "m", file).out.startswith("prediction_1,prediction_2\n")
    assert "--target A,B" in run("update", "m", file, status=1).err
    run("update", "m", file, "--target", "rent,price")
    assert gdrs.load("m").score(TWO, TWO[["rent", "price"]]) > 0.95


@pytest.mark.parametrize(("content", "column"), [(HEADED, "Age"), (HEADED, "2"), (BODY, "2")])
def test_an_offset_is_found_like_any_column(run, content, column):
    run.fit(content, "--offset", column)
    assert run.predict(content) == close_to(CLEAN[:, 1] + least_squares(CLEAN[:, :1], CLEAN[:, 2] - CLEAN[:, 1]))


def test_a_penalty_by_name(run):
    run.fit(HEADED, "--l2", '{"age": 5}')
    np.testing.assert_array_equal(gdrs.load("m").l2_, [0, 5])
    assert json.loads(run("show", "m", "--json").out)["parameters"]["l2"] == {"age": 5}


def test_the_loss_curve_is_saved_even_if_it_blows_up(run):
    run.fit(HEADED, "--plot", "loss.png")
    assert Path("loss.png").read_bytes().startswith(b"\x89PNG")
    assert "blew up" in run.fit(HEADED, "--plot", "loss.svg", "--learning-rate", "1", status=1).err
    assert "diverged" in Path("loss.svg").read_text()
    assert ".png" in run.fit(HEADED, "--plot", "data.csv", status=1).err
    assert "both name" in run.fit(HEADED, "--plot", "loss.png", "-o", "loss.png", status=1).err


def test_a_quantile_is_scored_by_its_own_loss(run):
    rows = "x,y\n" + "".join(f"0,{y}\n" for y in range(1, 5))
    assert "pinball loss 0.5, covering 50.0% of 4 rows" in run.fit(rows, "--loss", "quantile").out
