"""The schema in a model file: the released command's models, and files that are damaged."""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from model_format import pack, unpack
from numpy.testing import assert_allclose
from tables import houses, records

import gdrs

# Never regenerate it. gdrs 0.2 fitted it with
#   gdrs fit houses.csv --drop id --weight w --categorical town,rooms --missing=NA,-999
# to price = 2 * size + 5 * rooms + the day of February 2024 + 10 in Oslo, 30 in Bergen or 50 in Bodø.
RELEASED = Path(__file__).parent / "fixtures" / "v1-command-table.gdrs"
LATER = pd.DataFrame(
    {
        "rooms": [2, 1, 9],
        "sold": ["2024-02-03", "2024-02-01", "2024-03-01"],
        "size": [10, 0, 1],
        "town": ["Oslo", "Alta", " Bodø"],
    }
)
PRICES = [43, 33.5, 92]


@pytest.fixture(params=["released", "saved again", "pickled"])
def model(request, tmp_path):
    model = gdrs.load(RELEASED)
    model.save(tmp_path / "m.gdrs")
    return {
        "released": model,
        "saved again": gdrs.load(tmp_path / "m.gdrs"),
        "pickled": pickle.loads(pickle.dumps(model)),
    }[request.param]


def test_the_released_command_s_model_takes_a_raw_frame(model):
    assert list(model.feature_names_in_) == ["town", "size", "sold", "rooms"]
    assert list(model.coef_names_)[:4] == ["size", "sold", "town=Oslo", "town=Bergen"]
    assert_allclose(model.predict(LATER), PRICES)
    assert_allclose([model.predict_one(record) for record in records(LATER)], PRICES)
    seconds = datetime.datetime(2024, 2, 3, tzinfo=datetime.UTC).timestamp()
    assert_allclose(model.predict(np.array([[10, seconds, 1, 0, 0, 0, 1, 0]])), [43])


def test_its_table_reads_as_it_did(model):
    table = unpack(RELEASED.read_bytes(), 1)[0]["table"]
    for column in table["columns"]:
        column |= {"shares": pytest.approx(column["shares"])} if "shares" in column else {}
    assert model.table_ == table


def test_its_markers_are_gaps_in_python_too(model):
    marked = LATER.assign(size=-999)
    for predict in (lambda: model.predict(marked), lambda: model.predict_one(records(marked)[0])):
        with pytest.raises(ValueError, match="missing value at row 0, column 'size'"):
            predict()


def test_its_table_follows_a_stream(model):
    model.learn_one(records(LATER)[1], 70).learn_one(records(LATER)[1] | {"town": "NA"}, 40)
    town = model.table_["columns"][1]
    assert town["levels"] == ["Oslo", "Bergen", "Bodø", "Alta", None]
    assert_allclose(town["shares"], np.array([30, 75, 15, 1, 1]) / 122)


def test_a_new_fit_forgets_the_table(model):
    assert not hasattr(model.fit(LATER[["size"]], PRICES), "table_")


DAMAGE = {
    "an unknown origin": lambda schema, town, size: schema.update(origin="elsewhere"),
    "a feature too few": lambda schema, town, size: schema["features"].pop(),
    "a column used twice": lambda schema, town, size: size["number"].update(column=1),
    "a column past the end": lambda schema, town, size: size["number"].update(column=2**31),
    "a negative column": lambda schema, town, size: size["gap"].update(column=-1),
    "a level twice": lambda schema, town, size: town["levels"].update(names=["a"] * 4),
    "a weight too few": lambda schema, town, size: town["levels"]["weights"].pop(),
    "a negative weight": lambda schema, town, size: town["gap"].update(weight=-1.0),
    "a number with levels": lambda schema, town, size: town.update(kind="number"),
    "a name that is not text": lambda schema, town, size: size.update(name=7),
    "a key too few": lambda schema, town, size: size.pop("gap"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_schema_is_refused(tmp_path, damage):
    path = tmp_path / "m.gdrs"
    gdrs.GDRegressor(missing="learn").fit(*houses()).save(path)
    header, arrays = unpack(path.read_bytes())
    schema = header["model"]["schema"]
    DAMAGE[damage](schema, *schema["features"][:2])
    path.write_bytes(pack(header, arrays))
    with pytest.raises(ValueError, match=r"cannot load .*(damaged|does not fit)"):
        gdrs.load(path)
