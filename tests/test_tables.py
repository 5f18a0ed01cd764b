"""A raw table gives the model of its one-hot columns, in every form and from every source."""

import pickle
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_optimal, estimator, margins, targets, uneven_weights
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from tables import FORMS, houses, named, one_hot, records, towns

import gdrs
from gdrs import GDClassifier, GDRegressor, _matching, _schema


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_one_hot_model(form):
    X, y = houses()
    model, encoded = GDRegressor(missing="learn", l2=0.01).fit(FORMS[form](X), y), one_hot(X)
    assert list(model.coef_names_) == list(encoded)
    assert list(model.feature_names_in_) == list(X)
    assert model.n_features_in_ == 5
    assert_optimal(model, encoded.to_numpy(), y)
    assert_allclose(model.predict(FORMS[form](X)), encoded @ model.coef_ + model.intercept_, rtol=1e-9)
    assert_allclose(model.predict(X), model.predict(encoded.to_numpy()), rtol=1e-9)


def test_every_method_and_loss_reaches_the_optimum(method, loss):
    (X, y), weights = houses(), uneven_weights(300) + 0.1
    model = estimator(loss, method, missing="learn", l2=0.01).fit(X, targets(loss, y), weights)
    assert_optimal(model, one_hot(X, weights).to_numpy(), targets(loss, y), weights)


def test_a_numeric_rate_takes_the_steps_of_the_one_hot_columns(method):
    X, y = towns()
    encoded = np.column_stack([X["size"], *(X.town == town for town in X.town.unique())])
    model = GDRegressor(method, learning_rate=1e-3, max_iter=3, tol=None, l1=0.01)
    assert_allclose(clone(model).fit(X, y).coef_, model.fit(encoded, y).coef_, rtol=1e-9)


def test_a_level_in_nearly_every_row_can_be_centred():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"usual": rng.random(4000) < 0.97, "many": rng.integers(0, 1500, 4000)})
    y = X.usual + X.many % 7 + rng.normal(size=4000)
    fits = [GDRegressor(each, categorical=list(X), l2=0.01).fit(X, y) for each in ("batch", "sgd")]
    assert_allclose(fits[0].predict(X), fits[1].predict(X), atol=1e-2)


def test_an_unseen_level_is_the_average_one_by_weight():
    X, y = towns()
    new = pd.DataFrame({"town": ["Alta", None, "Oslo", "Moss"], "size": 0})
    assert_allclose(GDRegressor().fit(X, y).predict(new), [25, 25, 10, 25])
    assert_allclose(GDRegressor().fit(X, y, np.where(X.town == "Bodø", 5, 1)).predict(new), [37.5, 37.5, 10, 37.5])


def test_each_class_has_its_own_average_level():
    X, y = towns()
    model = GDClassifier().fit(X, np.digitize(y, [40, 80]))
    expected = margins(model, np.array([[3, 0.5, 0.25, 0.25]]))
    assert_allclose(model.decision_function([{"town": "Alta", "size": 3}]), expected)


def test_a_weightless_row_leaves_no_level_and_no_gap():
    X, y = houses(gaps=False)
    extra = X[:2].assign(town=["Nowhere", None], size=[np.nan, 1e9])
    weighted = GDRegressor(missing="learn").fit(pd.concat([extra, X]), [0, 0, *y], [0, 0, *np.ones(300)])
    plain = GDRegressor(missing="learn").fit(X, y)
    assert list(weighted.coef_names_) == list(plain.coef_names_)
    assert_allclose(weighted.predict(extra), plain.predict(extra), rtol=1e-6)


def test_a_gap_in_a_column_that_had_none_is_its_mean():
    X, y = towns()
    model = GDRegressor(missing="learn").fit(X, y)
    assert model.predict(X[:1].assign(size=None)) == pytest.approx(10 + 2 * X["size"].mean())


def test_gaps_leave_a_constant_column_constant():
    X = pd.DataFrame({"fee": [0.1, None, 0.1] * 33, "nothing": np.nan})
    model = GDRegressor(missing="learn").fit(X, [1, 4, 1] * 33)
    assert named(model) == pytest.approx({"fee": 0, "fee missing": 3, "nothing missing": 0})
    assert model.predict(pd.DataFrame({"fee": [5], "nothing": [7]})) == pytest.approx(1)


@pytest.mark.parametrize("frame", ["pandas", "polars", "arrow", "records"])
@pytest.mark.parametrize("columns", [["size", "town"], ["size"]], ids=["text", "numbers"])
def test_later_tables_match_by_name(frame, columns):
    X, y = towns()
    X = X[columns].assign(rooms=np.arange(200) % 3)
    model = GDRegressor().fit(X, y)
    later = X[X.columns[::-1]].assign(notes=[[1, 2]] * 200)
    assert_allclose(model.predict(FORMS[frame](later)), model.predict(X), rtol=1e-12)


def test_a_frame_that_only_numbers_its_columns_goes_by_position():
    X, y = towns()
    model = GDRegressor().fit(X, y)
    for rows in (pd.DataFrame(X.to_numpy()), X.to_numpy(), X.to_numpy().tolist(), list(X.itertuples(index=False))):
        assert_allclose(model.predict(rows), y)


def test_an_array_takes_categories_by_position_and_gaps():
    X, y = np.array([[7, 1], [8, 2], [9, np.nan], [7, 3], [8, np.nan], [9, 5], [9, 1]]), [1, 12, 0, 3, -10, 25, 21]
    model = GDRegressor(categorical=[0], missing="learn").fit(X, y)
    assert list(model.coef_names_) == ["x1", "x0=7", "x0=8", "x0=9", "x1 missing"]
    assert not hasattr(model, "feature_names_in_")
    assert_allclose(model.predict(X), y, atol=1e-9)
    assert_allclose(GDRegressor(missing="learn").fit([[1], [3]], [1, 3]).predict(np.array([[np.nan], [5]])), [2, 5])


def test_a_raw_array_is_not_taken_for_an_encoded_one_of_its_width():
    X = np.array([[5.0, 1], [5, 2], [5, 3]])
    assert_allclose(GDRegressor(categorical=0, fit_intercept=False).fit(X, [8, 9, 10]).predict(X), [8, 9, 10])


def test_an_encoded_matrix_may_be_sparse():
    X, y = houses()
    model = GDRegressor(missing="learn").fit(X, y)
    assert_allclose(model.predict(sparse.csr_array(one_hot(X).to_numpy())), model.predict(X), rtol=1e-9)


def test_a_sparse_column_beside_text():
    X, y = towns()
    assert_allclose(GDRegressor().fit(X.astype({"size": pd.SparseDtype(float, 0)}), y).predict(X), y)


def sorted_houses():
    """The first rows have no town, and so look like numbers to a reader of a file."""
    X, y = houses()
    order = np.argsort(X.town.fillna("").to_numpy(), kind="stable")
    return X.iloc[order].reset_index(drop=True), y[order]


@pytest.mark.parametrize("form", ["pandas", "categorical", "polars", "stream", "records"])
def test_blocks_may_hold_different_levels(form, loss):
    X, y = sorted_houses()
    y, parts = targets(loss, y), [X[:10].assign(town=np.nan), X[10:10], X[10:150], X[150:][X.columns[::-1]]]
    model = estimator(loss, missing="learn", l2=0.01)
    model.fit_blocks(lambda: ((FORMS[form](part), y[part.index]) for part in parts))
    assert list(model.coef_names_) == list(one_hot(X))
    assert_optimal(model, one_hot(X).to_numpy(), y)


def test_a_first_block_may_hide_a_text_column():
    X, y = towns()
    blocks = [(X[:4].assign(town=np.nan), y[:4]), (X[4:], y[4:])]
    assert "town=(missing)" in GDRegressor().fit_blocks(lambda: blocks).coef_names_


def test_blocks_of_numbers_take_no_pass_for_a_survey():
    def passes(X):
        opened = []
        GDRegressor().fit_blocks(lambda: opened.append(1) or [(X, y)])
        return len(opened)

    X, y = towns()
    assert passes(X[["size"]]) == passes(X[["size"]].to_numpy())


def test_dask_partitions_may_hold_different_levels(loss):
    X, y = sorted_houses()
    y, lazy = targets(loss, y), dd.from_pandas(X, 5)
    model = estimator(loss, missing="learn", l2=0.01).fit(lazy, y)
    assert list(model.coef_names_) == list(one_hot(X))
    assert_optimal(model, one_hot(X).to_numpy(), y)
    assert_array_equal(model.predict(lazy[list(X)[::-1]]).compute(), model.predict(X))


def test_a_dask_array_takes_categories_and_gaps():
    X, y = towns()
    X = np.column_stack([X.town.factorize()[0], X["size"].where(X.index % 9 > 0)])
    model = GDRegressor(categorical=[0], missing="learn")
    lazy = clone(model).fit(da.from_array(X, 70), y).predict(da.from_array(X, 70))
    assert_allclose(lazy.compute(), model.fit(X, y).predict(X))


def test_threads_do_not_change_a_bit():
    X, y = houses(60_000)
    one, three = (GDRegressor(missing="learn", n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert list(one.coef_names_) == list(three.coef_names_)
    assert_array_equal(one.coef_, three.coef_)


def test_the_schema_is_saved_and_pickled(tmp_path, loss):
    X, y = houses()
    model = estimator(loss, missing="learn", categorical=pd.Index(["lift"])).fit(X, targets(loss, y))
    model.save(tmp_path / "m.gdrs")
    later = houses(seed=1)[0].replace({"town": {"Oslo": "Alta"}})
    for copy in (gdrs.load(tmp_path / "m.gdrs"), pickle.loads(pickle.dumps(model))):
        assert list(copy.categorical) == ["lift"]
        assert list(copy.coef_names_) == list(model.coef_names_)
        assert_array_equal(margins(copy, later), margins(model, later))


def test_scikit_learn_cross_validates_a_raw_table():
    X, y = houses()
    assert cross_val_score(GDRegressor(missing="learn"), X, y, error_score="raise").min() > 0.7


def test_numbers_and_codes_are_read_in_place():
    X, y = houses(200_000)
    X = FORMS["categorical"](X).drop(columns="sold")
    tracemalloc.start()
    GDRegressor(missing="learn").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X)


def test_pandas_needs_no_pyarrow_and_records_need_no_pandas(run_python):
    code = """
        import sys
        sys.modules["pyarrow"] = None
        import gdrs
        rows = [{"town": town, "size": size} for town in "ab" for size in range(3)]
        model = gdrs.GDRegressor().fit(rows, [0, 1, 2, 5, 6, 7])
        assert "pandas" not in sys.modules
        import pandas as pd
        print(model.predict(pd.DataFrame(rows)).round()[-1])
    """
    assert run_python(code) == "7.0"


def test_a_list_of_dicts_of_words_stays_sparse():
    rng = np.random.default_rng(0)
    words = rng.integers(0, 3000, (2000, 5))
    bags = [dict.fromkeys((f"w{word}" for word in row), 1) for row in words]
    y = (words % 2).sum(axis=1)
    tracemalloc.start()
    model = GDRegressor(l2=0.01).fit(bags, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * len(model.coef_)
    encoded = pd.DataFrame(bags).fillna(0)[list(model.coef_names_)].to_numpy()
    assert_allclose(model.predict(bags), encoded @ model.coef_ + model.intercept_)
    assert_allclose(model.coef_, GDRegressor(l2=0.01).fit(sparse.csr_array(encoded), y).coef_, atol=1e-3)


def test_an_absent_key_counts_as_a_zero_in_the_mean():
    rows = [{"a": 6.0}, {"a": None}, {"b": 1}, *[{"b": 2}] * 10]
    model = GDRegressor(missing="learn", l2=0.1).fit(rows, np.arange(13))
    coef = named(model)
    assert model.predict([{"a": None}]) == pytest.approx(model.intercept_ + 0.5 * coef["a"] + coef["a missing"])


def test_an_empty_table_is_predicted():
    X, y = houses()
    model = GDRegressor(missing="learn").fit(X, y)
    for form in ("pandas", "objects", "categorical", "polars", "polars categorical", "arrow", "stream"):
        assert model.predict(FORMS[form](X[:0])).shape == (0,)
    assert model.predict(records(X[:0])).shape == (0,)


def test_what_travels_between_dask_workers_can_be_pickled():
    (X, y), options = houses(), _matching.Options(learns_gaps=True)
    findings = pickle.loads(pickle.dumps(_schema.Findings.of(_schema.first_table(X, options), None, 1)))
    encoder = pickle.loads(pickle.dumps(_schema.Surveyor("named", options, [findings]).finish()))
    x = pickle.loads(pickle.dumps(encoder.read(X)))
    assert_optimal(GDRegressor().fit(x, y), one_hot(X).to_numpy(), y)
