"""The estimators work inside scikit-learn."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from problems import METHODS, assert_optimal, labels, raw, uneven_weights
from sklearn import exceptions
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gdrs import GDClassifier, GDRegressor, load

ESTIMATORS = [kind(method) for kind in (GDRegressor, GDClassifier) for method in METHODS]
WITH_OPTIONS = [
    GDRegressor(loss="huber", huber_delta=10.0),
    GDRegressor(loss="huber"),
    GDRegressor(l1=0.01),
    GDRegressor(half_life="auto"),
    GDClassifier(l1=0.01),
    GDClassifier(class_weight="balanced"),
]


@pytest.mark.filterwarnings("ignore:.*does not inherit from", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("model", [*ESTIMATORS, *WITH_OPTIONS], ids=repr)
def test_check_estimator_passes(model):
    if is_classifier(model) and model.method != "batch":
        # One check wants two differently shuffled fits to agree to 1e-7, which takes a gap of about 1e-16.
        model = clone(model).set_params(tol=1e-16)
    results = check_estimator(model, on_fail=None)
    assert len(results) > 40
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_clone_keeps_the_parameters_and_drops_the_fit():
    X, y = raw(60, 3)
    model = GDClassifier("sgd", class_weight={0: 2}).fit(X, labels(y, 2))
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "coef_")


def test_scikit_learn_knows_which_kind_each_is():
    assert is_regressor(GDRegressor())
    assert is_classifier(GDClassifier())


def test_set_params_refuses_an_unknown_name_and_sets_nothing():
    model = GDRegressor()
    with pytest.raises(ValueError, match="alpha"):
        model.set_params(l2=1, alpha=1)
    assert model.l2 == 0


def test_a_pipeline_matches_ridge_and_passes_names_on():
    X, y = raw(100, 3)
    X = pd.DataFrame(X, columns=["a", "b", "c"])
    ours, theirs = (
        make_pipeline(StandardScaler().set_output(transform="pandas"), model).fit(X, y)
        for model in (GDRegressor(l2=0.2), Ridge(alpha=0.2 * 100))
    )
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-8)
    assert ours[-1].feature_names_in_.tolist() == ["a", "b", "c"]
    assert "GDRegressor" in sklearn.utils.estimator_html_repr(ours)


def test_cross_validation_scores_like_linear_regression():
    X, y = raw(100, 3)
    assert_allclose(cross_val_score(GDRegressor(), X, y), cross_val_score(LinearRegression(), X, y), rtol=1e-8)


def test_a_grid_search_runs_in_two_processes():
    X, y = raw(200, 3)
    grid = {"method": METHODS, "l2": np.array([0, 1e6]), "batch_size": np.array([16])}
    search = GridSearchCV(GDRegressor(), grid, n_jobs=2, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_["l2"] == 0
    assert_optimal(search.best_estimator_, X, y)


def test_requested_weights_are_routed_to_fit_and_score():
    (X, y), weights = raw(100, 3), uneven_weights(100)
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            cross_validate(
                model.set_fit_request(sample_weight="w").set_score_request(sample_weight="w"),
                X,
                y,
                params={"w": weights},
            )["test_score"]
            for model in (GDRegressor(), LinearRegression())
        )
        with pytest.raises(exceptions.UnsetMetadataPassedError):
            cross_validate(GDRegressor(), X, y, params={"sample_weight": weights})
    assert_allclose(ours, theirs, rtol=1e-8)


def test_scikit_learns_classes_catch_our_errors_and_warnings():
    with pytest.raises(exceptions.NotFittedError):
        GDClassifier().predict_proba([[1]])
    with pytest.warns(exceptions.ConvergenceWarning):
        GDRegressor(learning_rate=1e-12, max_iter=1).fit(*raw(20, 2))


@pytest.mark.parametrize("method", ["fit", "partial_fit", "score"])
def test_a_request_is_refused_while_routing_is_off(method):
    with pytest.raises(RuntimeError, match="enable_metadata_routing=True"):
        getattr(GDRegressor(), f"set_{method}_request")(sample_weight=True)


class Listed(GDClassifier):
    def __init__(self, factor=1.0, class_weight=None):
        super().__init__(class_weight=class_weight, l2=0.5)
        self.factor = factor


class PassingOn(GDClassifier):
    def __init__(self, *args, factor=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.factor = factor


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class WithField(GDClassifier):
    factor: float = 1.0


@pytest.mark.parametrize("subclass", [Listed, PassingOn, WithField])
def test_a_subclass_keeps_its_parameters_and_still_fits_and_saves(subclass, tmp_path):
    X, y = raw(60, 3)
    model = clone(subclass(class_weight={0: 2}).set_params(factor=5))
    assert (model.factor, model.class_weight) == (5, {0: 2})
    assert repr(model).startswith(f"{subclass.__name__}(")
    assert "factor=5" in repr(model)
    model.fit(X, labels(y, 2)).save(tmp_path / "model.gdrs")
    loaded = load(tmp_path / "model.gdrs")
    assert (loaded.l2, loaded.class_weight) == (model.l2, {0: 2})
    assert_allclose(loaded.predict_proba(X), model.predict_proba(X))


def test_the_parameters_of_an_estimator_inside_a_subclass_can_be_searched():
    model = clone(PassingOn().set_params(factor__with_mean=False, factor=StandardScaler()))
    assert model.get_params()["factor__with_mean"] is False
    assert "factor__with_mean" not in model.get_params(deep=False)
    with pytest.raises(ValueError, match="l2__strength"):
        model.set_params(l2__strength=1)


def test_select_from_model_keeps_the_columns_of_a_lasso_at_the_documented_threshold():
    X = np.random.default_rng(0).normal(size=(200, 4))
    selector = SelectFromModel(GDRegressor(l1=0.05), threshold=1e-5).fit(X, X @ [10, 0.5, 0, 0])
    assert selector.get_support().tolist() == [True, True, False, False]
