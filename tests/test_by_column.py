"""How arrays and dicts are laid out over a table's coefficients."""

import numpy as np
import pytest
from tables import houses, towns

import gdrs
from gdrs import GDRegressor


def strengths(model):
    return dict(zip(model.coef_names_, model.l2_, strict=True))


def test_a_name_stands_for_a_number_or_all_levels_and_a_level_overrides_it():
    found = strengths(GDRegressor(l2={"town=Oslo": 3, "town": 2, 1: 5}, missing="learn").fit(*houses()))
    assert (found["town=Oslo"], found["town=Bergen"], found["town=(missing)"], found["size"]) == (3, 2, 2, 5)
    assert found["size missing"] == found["lift"] == 0


@pytest.mark.parametrize("l2", [{"town": 2}, [0, 2, 2, 2]], ids=["dict", "array"])
def test_a_new_level_is_penalised_like_the_others(l2, tmp_path):
    GDRegressor(l2=l2).fit(*towns()).save(tmp_path / "m.gdrs")
    model = gdrs.load(tmp_path / "m.gdrs").learn_one({"town": "Narvik", "size": 3.0}, 20)
    np.testing.assert_array_equal(model.l2_, [0, 2, 2, 2, 2])


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"l2": [1, 1]}, "2 values, but the model has 4"),
        ({"l1": {"sise": 1}}, "'sise', which is not among"),
        ({"l1": {2: 1}}, "only 2"),
        ({"l2": [1, -1, 1, 1]}, r"l2\[1\] must be"),
        ({"offset": "town"}, "column of numbers"),
        ({"bounds": (1, 0)}, "impossible"),
        ({"bounds": {"size": (np.nan, 1)}}, "impossible"),
    ],
)
def test_what_does_not_fit_the_columns_is_refused(call, params, message):
    with pytest.raises(ValueError, match=message):
        getattr(GDRegressor(**params), call)(*towns())
