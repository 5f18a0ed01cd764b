"""Records, and levels and keys that arrive in a stream."""

import pickle
import threading
import types

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import estimator, margins, targets
from scipy import sparse
from tables import houses, named, one_hot, records, towns

import gdrs
from gdrs import GDClassifier, GDRegressor, _frames


@pytest.fixture
def no_tables(monkeypatch):
    """Once called, fails any record that takes the way of a table."""
    return lambda: monkeypatch.setattr(_frames, "of_records", None)


def noisy_towns():
    X, y = towns()
    return GDRegressor().fit(X, y + np.random.default_rng(0).normal(size=200))


def test_a_record_is_predicted_like_its_row(loss, no_tables):
    X, y = houses()
    model = estimator(loss, missing="learn").fit(X, targets(loss, y))
    later = houses(40, seed=1)[0].replace({"agent": {"agent 3": "new"}})
    expected = model.predict(later)
    no_tables()
    found = [model.predict_one({"other": [1], **record}) for record in records(later)]
    assert found == pytest.approx(expected.tolist())
    assert type(found[0]) is type(expected.tolist()[0])
    if isinstance(model, GDClassifier):
        probabilities = pd.DataFrame(map(model.predict_proba_one, records(later)))
        assert list(probabilities) == list(model.classes_)
        assert_allclose(probabilities, model.predict_proba(later), rtol=1e-8)


@pytest.mark.parametrize("params", [{}, {"learning_rate": 1e-20}], ids=str)
def test_a_record_is_learned_like_a_table_of_one_row(loss, params, no_tables):
    (X, y), (later, later_y) = houses(gaps=False), houses(60, seed=1)
    later = records(later.replace({"agent": {"agent 3": "new", "agent 4": "newer"}}))
    params = params | {"huber_delta": 20.0} if loss == "huber" else params
    by_table, by_record = (estimator(loss, missing="learn", tol=None, max_iter=9, **params) for _ in range(2))
    rows = list(zip(later, targets(loss, later_y), 1 + np.arange(60) % 3, strict=True))
    for model in (by_table, by_record):
        model.fit(X, targets(loss, y))
    for record, target, weight in rows:
        by_table.partial_fit([record], [target], sample_weight=[weight])
    no_tables()
    for row in rows:
        assert by_record.learn_one(*row) is by_record
    assert list(by_record.coef_names_) == list(by_table.coef_names_)
    assert_allclose(by_record.coef_, by_table.coef_, rtol=1e-6)
    assert by_record.n_samples_seen_ == 360


def test_a_stream_of_records_comes_near_the_fit():
    X, y = houses(3000)
    model = GDRegressor(missing="learn")
    for record, target in zip(records(X), y, strict=True):
        model.learn_one(record, target)
    assert sorted(model.coef_names_) == sorted(one_hot(X))
    assert model.score(X, y) == pytest.approx(GDRegressor(missing="learn").fit(X, y).score(X, y), abs=1e-3)


def test_a_new_level_starts_at_the_average_and_is_learned():
    model, new = noisy_towns(), {"town": "Alta", "size": 5}
    before = model.predict_one(new)
    assert model.learn_one(new, before).predict_one(new) == pytest.approx(before, abs=0.05)
    for size in range(100):
        model.learn_one({"town": "Alta", "size": size % 37}, 2 * (size % 37) + 90)
    assert model.predict_one(new) == pytest.approx(100, abs=2)
    coef, rows = named(model), {"Oslo": 100, "Bergen": 50, "Bodø": 50, "Alta": 101}
    average = sum(coef[f"town={town}"] * count for town, count in rows.items()) / 301
    assert model.predict_one({"town": "Moss", "size": 0}) == pytest.approx(model.intercept_ + average)


def grown(loss="squared_error"):
    X, y = houses(gaps=False)
    model = estimator(loss, missing="learn").fit(X, targets(loss, y))
    later, later_y = houses(seed=1)
    later = later.replace({"town": {"Bodø": "Alta"}})
    return model.partial_fit(later, targets(loss, later_y)), pd.concat([X, later], ignore_index=True)


def test_coef_keeps_its_order_as_a_stream_adds_columns(loss):
    model, X = grown(loss)
    encoded = one_hot(X)[X["size"].notna()]
    assert list(model.coef_names_) == list(encoded)
    expected = margins(model, X[X["size"].notna()])
    assert_allclose(np.squeeze(encoded.to_numpy() @ model.coef_.T + model.intercept_), np.squeeze(expected), atol=1e-7)
    for store in (np.array, sparse.csr_array, pd.DataFrame):
        assert_allclose(margins(model, store(encoded)), expected, atol=1e-7)


def test_an_encoded_array_is_learned_in_the_order_of_coef():
    (by_array, X), by_table = grown(), grown()[0]
    rows = X["size"].notna()
    by_array.partial_fit(one_hot(X)[rows].to_numpy(), X["size"][rows])
    assert_allclose(by_array.predict(X), by_table.partial_fit(X[rows], X["size"][rows]).predict(X), rtol=1e-6)


def test_edits_to_coef_reach_the_named_level():
    model, X = grown()
    place, before = list(model.coef_names_).index("town=Alta"), model.predict(X)
    model.coef_[place] += 1
    assert_allclose(model.predict(X) - before, X.town == "Alta", atol=1e-9)
    model.coef_ = model.coef_ + (model.coef_names_ == "town=Alta")
    assert_allclose(model.predict(X) - before, 2 * (X.town == "Alta"), atol=1e-9)


def test_a_saved_stream_carries_on_to_the_bit(tmp_path):
    model, X = grown()
    model.save(tmp_path / "m.gdrs")
    copies = [model, gdrs.load(tmp_path / "m.gdrs"), pickle.loads(pickle.dumps(model))]
    for copy in copies:
        copy.learn_one(records(X[:1])[0] | {"town": "Moss", "size": None}, 500)
        assert_array_equal(copy.predict(X), model.predict(X))


REFUSED = {
    "infinite value .* 'size'": ({"size": np.inf}, 1),
    "missing value .* 'size'": ({}, 1),
    "'size' holds text": ({"size": "big"}, 1),
    "too large": ({"size": 1e200}, 1),
    "y contains NaN": ({"size": 1}, np.nan),
    "y contains text": ({"size": 1}, "1"),
    "negative": ({"size": 1}, 1, -1),
    "over 1000 characters": ({"size": 1, "town": "x" * 1001}, 1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refused_record_leaves_nothing_behind(message):
    model = noisy_towns().learn_one({"town": "Oslo", "size": 1}, 12)
    (record, *rest), before = REFUSED[message], pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.learn_one({"town": "Alta"} | record, *rest)
    assert pickle.dumps(model) == before


def test_a_refused_record_leaves_no_key_behind():
    model = GDRegressor(missing="learn").learn_one({"a": 1, "later": None}, 1)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="y contains NaN"):
        model.learn_one({"a": None, "b": 2, "c": "text", "later": "text"}, np.nan)
    assert pickle.dumps(model) == before


def test_a_weightless_record_adds_no_level():
    assert len(noisy_towns().learn_one({"town": "Alta", "size": 1}, 5, weight=0).coef_) == 4
    assert not hasattr(GDRegressor().learn_one({"town": "Alta"}, 5, weight=0), "coef_")


def test_an_absent_key_is_a_gap_after_a_frame_and_a_zero_after_records():
    X, y = towns()
    assert GDRegressor(missing="learn").fit(X, y).predict_one({}) == pytest.approx(y.mean())
    assert GDRegressor().fit(records(X), y).predict_one({"town": "Oslo"}) == pytest.approx(10)
    with pytest.raises(ValueError, match=r"missing value .*'size'"):
        GDRegressor().fit(records(X), y).predict_one({"town": "Oslo", "size": None})


def test_a_new_key_is_a_column_only_after_records():
    assert "rooms" not in noisy_towns().learn_one({"town": "Oslo", "size": 1, "rooms": 2}, 5).coef_names_
    model = GDRegressor(categorical=["zip"], missing="learn").learn_one({"size": 1, "kind": None}, 5)
    model.learn_one({"town": "Oslo", 7: 2.0}, 5).learn_one({"zip": 150, "kind": "flat"}, 5)
    assert list(model.coef_names_) == ["size", "7", "kind=flat", "kind=(missing)", "town=Oslo", "zip=150"]
    with pytest.raises(ValueError, match="'rooms' is nearly all numerals"):
        model.learn_one({"rooms": "3"}, 5)
    with pytest.raises(ValueError, match="both '7'"):
        model.learn_one({7: 1, "7": 2}, 5)


def test_words_as_keys(no_tables):
    model = GDClassifier().learn_one({}, "spam", classes=["ham", "spam"])
    no_tables()
    for i in range(600):
        model.learn_one({("lunch", "prize")[i % 2]: 1, f"word {i}": 2}, ("ham", "spam")[i % 2], classes=["ham", "spam"])
    assert len(model.coef_names_) == model.coef_.shape[1] == 602
    assert model.predict_one({"prize": 1, "unheard": 1}) == "spam"
    assert model.predict_proba_one({"lunch": 1})["ham"] > 0.8


def test_a_model_of_empty_records_has_only_an_intercept(tmp_path):
    model = GDRegressor().partial_fit([{}, {}], [2, 4])
    model.save(tmp_path / "m.gdrs")
    for copy in (model, gdrs.load(tmp_path / "m.gdrs")):
        assert (copy.coef_.shape, copy.predict_one({"new": 1})) == ((0,), pytest.approx(3))
        assert copy.predict([{}]) == pytest.approx([3])


def test_the_classifier_checks_its_classes_and_weighs_them():
    with pytest.raises(ValueError, match="classes must be passed"):
        GDClassifier().learn_one({"a": 1}, 0)
    weighted, plain = GDClassifier(class_weight={1: 3}), GDClassifier()
    for i in range(20):
        weighted.learn_one({"a": i % 3}, i % 2, classes=[0, 1])
        plain.learn_one({"a": i % 3}, i % 2, 1 + 2 * (i % 2), classes=[0, 1])
    assert_allclose(weighted.coef_, plain.coef_)
    with pytest.raises(ValueError, match="unknown class 2"):
        plain.learn_one({"a": 1}, 2)
    with pytest.raises(ValueError, match="not the same"):
        plain.learn_one({"a": 1}, 1, classes=[1, 2])


def test_a_changed_parameter_reaches_learn_one():
    model = noisy_towns().learn_one({"town": "Oslo", "size": 1}, 12)
    with pytest.raises(ValueError, match="fit_intercept"):
        model.set_params(fit_intercept=False).learn_one({"town": "Oslo", "size": 1}, 12)


def test_other_kinds_of_record():
    X, y = towns()
    model = GDRegressor().fit(X, y)
    for record in (X.iloc[1][::-1], types.MappingProxyType(records(X)[1]), ["Bergen", 1]):
        assert model.predict_one(record) == pytest.approx(y[1])
    assert list(GDRegressor().learn_one(X.iloc[1], 1).coef_names_) == ["size", "town=Bergen"]
    model = GDRegressor().fit([[0], [1]], [1, 3])
    assert model.predict_one([2]) == pytest.approx(5)
    with pytest.raises(ValueError, match="no names"):
        model.predict_one({"size": 2})


def test_threads_that_add_levels_lose_none():
    model = noisy_towns()

    def add(prefix):
        for i in range(60):
            record = {"town": f"{prefix}{i}", "size": i}
            model.learn_one(record, 1.0) if i % 2 else model.partial_fit([record] * 300, np.ones(300))
            copy = pickle.loads(pickle.dumps(model))
            sound.append(len(copy.coef_) == len(copy.coef_names_) and np.isfinite(model.predict_one(record)))

    sound, threads = [], [threading.Thread(target=add, args=(prefix,)) for prefix in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sound == [True] * 120
    assert len(model.coef_) == 124
