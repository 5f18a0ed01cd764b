"""A penalty that "cv" has chosen: on every source, in streams and files, and when it is asked for wrongly."""

import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from problems import raw, tame
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from test_cv import problem

import gdrs
from gdrs import GDClassifier, GDRegressor

WAYS = ["squared_error", "logistic", "huber"]


class Blocks:
    def __init__(self, X, y, cuts=(7, 100, 101)):
        self.blocks, self.passes = list(zip(np.split(X, cuts), np.split(y, cuts), strict=True)), 0

    def __call__(self):
        self.passes += 1
        return iter(self.blocks)


def assert_same_path(model, other):
    best, shared = model.path_.cv_loss.argmin(), min(len(model.path_.strength), len(other.path_.strength))
    assert other.path_.strength[:shared] == pytest.approx(model.path_.strength[:shared], rel=1e-3)
    assert other.path_.cv_loss[: best + 1] == pytest.approx(model.path_.cv_loss[: best + 1], rel=1e-4)


def towns(rows=300):
    rng = np.random.default_rng(0)
    town, size = rng.geometric(0.2, rows), rng.normal(size=rows)
    return pd.DataFrame({"town": [f"t{n}" for n in town], "size": 50 * size}), size + np.sin(town) + rng.normal(
        size=rows
    )


@pytest.mark.parametrize("loss", WAYS)
@pytest.mark.parametrize("chosen", ["l1", "l2"])
def test_blocks_and_every_storage_have_the_folds_of_an_array(loss, chosen):
    model, X, y = problem(loss, 150, 4)
    model.set_params(cv=3, **{chosen: "cv"}).fit(X, y)
    assert_same_path(model, clone(model).fit_blocks(Blocks(X, y)))
    for stored in sparse.csr_array(X), np.asfortranarray(X):
        assert_same_path(model, clone(model).fit(stored, y))
    assert clone(model).set_params(random_state=1).fit(X, y).path_.cv_loss[0] != model.path_.cv_loss[0]


@pytest.mark.parametrize("loss", WAYS)
def test_dask_has_them_too(loss):
    model, X, y = problem(loss, 60, 2)
    model.set_params(cv=2, l2="cv", tol=1e-6).fit(X, y)
    assert_same_path(model, clone(model).fit(da.from_array(X, chunks=(37, -1)), y))


@pytest.mark.parametrize("loss", ["squared_error", "logistic"])
@pytest.mark.parametrize("chosen", ["l1", "l2"])
def test_a_table_with_rare_levels_is_its_one_hot_columns(loss, chosen):
    (X, y), model = towns(), problem(loss)[0].set_params(**{chosen: "cv"})
    y = y > 0 if loss == "logistic" else y
    names = model.fit(X, y).coef_names_
    other = clone(model).fit(pd.get_dummies(X, prefix_sep="=", dtype=float)[names].to_numpy(), y)
    assert_same_path(model, other)
    assert model.path_.coef[model.path_.cv_loss.argmin()] == pytest.approx(other.coef_, abs=2e-3)
    assert_same_path(model, clone(model).fit_blocks(lambda: [(X[:50], y[:50]), (X[50:], y[50:])]))


@pytest.mark.parametrize("loss", WAYS)
def test_threads_change_no_bit(loss):
    model, X, y = problem(loss, 3000, 20)
    one, many = (clone(model).set_params(l2="cv", cv=3, n_jobs=jobs).fit(X, y) for jobs in (1, 3))
    assert np.array_equal(one.path_.cv_loss, many.path_.cv_loss) and np.array_equal(one.coef_, many.coef_)


@pytest.mark.parametrize("params", [{"l1": "cv"}, {"l2": "cv"}, {"l1": "cv", "l2": "cv"}])
def test_least_squares_takes_no_pass_for_a_fold_or_a_strength(params):
    blocks = Blocks(*raw(3000, 20))
    GDRegressor(**params).fit_blocks(blocks)
    assert blocks.passes <= 4


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_folds_share_their_passes(loss):
    model, X, y = problem(loss, 20_000, 6)
    blocks = Blocks(X, y)
    model.set_params(l2="cv", cv=10).fit_blocks(blocks)
    assert blocks.passes <= 4 * len(model.path_.strength)


def test_a_wide_ridge_takes_no_pass_for_a_fold_or_a_strength():
    model, X, y = problem("logistic", 40, 300)
    blocks = Blocks(X, y, [7, 20])
    assert_same_path(model.set_params(l2="cv").fit(X, y), clone(model).fit_blocks(blocks))
    assert blocks.passes < len(model.path_.strength)


def test_sorted_rows_do_no_harm():
    model, X, y = problem("logistic", 400)
    order = np.argsort(y)
    losses = [model.set_params(l2="cv").fit(X[rows], y[rows]).path_.cv_loss.min() for rows in (order, slice(None))]
    assert losses[0] == pytest.approx(losses[1], rel=0.03)


def test_blocks_whose_order_changes_are_refused():
    blocks = Blocks(*tame(200, 2))
    with pytest.raises(ValueError, match='an order that "cv" cannot follow'):
        GDRegressor(l2="cv").fit_blocks(lambda: blocks.blocks.reverse() or blocks())


@pytest.mark.parametrize("params", [{"method": "sgd"}, {"learning_rate": 0.5}, {"tol": None, "max_iter": 20}])
def test_the_last_fit_is_by_the_method_asked_for(params):
    (X, y), epochs = tame(200, 4), []
    model, usual = GDRegressor(l2="cv", **params).fit(X, y, callback=epochs.append), GDRegressor(l2="cv").fit(X, y)
    again = GDRegressor(l2=model.l2_, **params).fit(X, y)
    assert model.l2_ == pytest.approx(usual.l2_) and len(epochs) == model.n_iter_ == again.n_iter_
    assert model.coef_ == pytest.approx(again.coef_)


def test_each_target_chooses_its_own():
    X, y = tame(100, 5)
    Y = np.c_[y, y + 5 * np.random.default_rng(1).normal(size=100)]
    model = GDRegressor(l2="cv", cv=KFold(3).split(X)).fit(X, Y)
    for target, path in enumerate(model.path_):
        alone = GDRegressor(l2="cv", cv=KFold(3)).fit(X, Y[:, target])
        assert path.cv_loss == pytest.approx(alone.path_.cv_loss) and model.l2_[target] == pytest.approx(alone.l2_)
    assert model.l2_[1, 0] > model.l2_[0, 0] and np.array_equal(model.l2_.copy(), model.partial_fit(X, Y).l2_)


@pytest.mark.parametrize("chosen", ["l1", "l2"])
def test_a_stream_keeps_the_choice_and_gives_it_to_new_levels(chosen):
    X, y = towns()
    model = GDRegressor(**{chosen: "cv"}).fit(X, y)
    before, given = getattr(model, f"{chosen}_"), GDRegressor(l1=model.l1_, l2=model.l2_).fit(X, y)
    assert model.partial_fit(X[:40], y[:40]).coef_ == pytest.approx(given.partial_fit(X[:40], y[:40]).coef_, abs=1e-6)
    model.learn_one({"town": "new", "size": 3.0}, 9.0).partial_fit(X[:9], y[:9])
    is_old, after = model.coef_names_ != "town=new", getattr(model, f"{chosen}_")
    strength = model.path_.strength[model.path_.cv_loss.argmin()]
    squared_scale = 1 - 1 / model.n_samples_seen_
    assert np.array_equal(after[is_old], before)
    assert after[~is_old] == pytest.approx(strength * squared_scale ** (0.5 if chosen == "l1" else 1))
    assert model.path_.coef.shape[1] == len(is_old) and not model.path_.coef[:, ~is_old].any()


def test_a_new_stream_says_why_it_cannot_choose():
    X, y = tame(20, 2)
    for model in GDRegressor(l1="cv"), GDRegressor().fit(X, y).set_params(l1="cv"):
        with pytest.raises(ValueError, match="cross-validation needs all the rows at once: call fit"):
            model.partial_fit(X, y)
    with pytest.raises(ValueError, match='a new stream cannot use l2="cv"'):
        GDClassifier(l2="cv").learn_one({"a": 1.0}, 0, classes=[0, 1])


@pytest.mark.parametrize("loss", ["squared_error", "softmax"])
def test_files_and_pickles_keep_the_path(loss, tmp_path):
    model, X, y = problem(loss, 90, 3)
    model.set_params(l1="cv", cv=TimeSeriesSplit(2)).fit(X, y).save(tmp_path / "model")
    loaded, pickled = gdrs.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    for other in loaded, pickled:
        assert all(map(np.array_equal, vars(other.path_).values(), vars(model.path_).values()))
        assert other.l1 == "cv" and np.array_equal(other.partial_fit(X, y).l1_, model.l1_)
    with pytest.raises(ValueError, match="splits that a model file does not hold: set cv again"):
        loaded.fit(X, y)
    assert not hasattr(pickled.set_params(l1=0.1).fit(X, y), "path_")


def test_the_command(tmp_path):
    X, y = towns()
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    flags = ["--target", "y", "--l1", "cv", "--cv", "4", "-o", "model"]
    run = subprocess.run([sys.executable, "-m", "gdrs", "fit", "rows.csv", *flags], cwd=tmp_path, capture_output=True)
    assert b"held-out loss" in run.stdout + run.stderr, run.stderr
    assert_same_path(GDRegressor(l1="cv", cv=4).fit(X, y), gdrs.load(tmp_path / "model"))


def test_the_picture():
    from matplotlib.figure import Figure

    X, y = tame(50, 4)
    model, ax = GDRegressor(l1="cv").fit(X, y), Figure().subplots()
    curve, chosen = gdrs.plot_penalty(model, ax).lines
    assert np.array_equal(curve.get_xydata(), np.c_[model.path_.strength, model.path_.cv_loss])
    assert chosen.get_xdata()[0] == model.path_.strength[model.path_.cv_loss.argmin()]
    with pytest.raises(ValueError, match='fitted with l1="cv"'):
        gdrs.plot_penalty(GDRegressor().fit(X, y))


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "from 2 to 10,000 folds"),
        (10**9, "from 2 to 10,000 folds"),
        (2.5, "a number of folds, a splitter"),
        ("loo", "a number of folds, a splitter"),
        ([], "cv has no splits"),
        ([1, 2], "must be a pair"),
        ([([0, 1], [20])], "names row 20, but X has only 20"),
        ([([0.5], [1])], "positions of rows"),
        ([([], [1])], "no split has both training rows and rows to hold out"),
        ([([0] * 300, [1])], "more than 255 times"),
        (GroupKFold(2), r"cv=list\(splitter.split"),
    ],
)
def test_bad_splits_are_refused(cv, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GDRegressor(l2="cv", cv=cv).fit(*tame(20, 2))


def test_other_refusals():
    X, y = tame(200, 2)
    with pytest.raises(ValueError, match="need a number for cv"):
        GDRegressor(l2="cv", cv=KFold()).fit_blocks(Blocks(X, y))
    with pytest.raises(ValueError, match="from 1 sample"):
        GDRegressor(l2="cv").fit(X[:1], y[:1])
    X[123, 1] = np.nan
    with pytest.raises(ValueError, match="at row 123, column 1"):
        GDRegressor(l1="cv").fit(X, y)
