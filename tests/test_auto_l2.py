"""l2="auto": a mild penalty that neither units, wild cells nor the scale of the weights can make a strong one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import assert_optimal, automatic_l2, labels, raw, shares, tame, uneven_weights
from sklearn.linear_model import LogisticRegression

import gdrs
from gdrs import GDClassifier, GDRegressor

ROWS = 2000


@pytest.mark.parametrize("make", [raw, tame])
@pytest.mark.parametrize("weights", [None, uneven_weights(ROWS)], ids=["even", "repeats"])
def test_ordinary_columns_get_their_variance_over_their_share_of_nonzeros(make, weights, store):
    X, y = make(ROWS, 11)
    expected = automatic_l2(X, shares(ROWS, weights)) / (ROWS if weights is None else weights.sum())
    for model, target in (GDRegressor(l2="auto"), y), (GDClassifier(), labels(y, 3)):
        assert_allclose(model.fit(store(X), target, weights).l2_, expected, rtol=1e-9)
        assert_optimal(model, X, target, weights)


@pytest.mark.parametrize(
    ("level", "code", "share"),
    [
        (0, 9999, 1e-3),
        (0, -1e12, 1e-3),
        (5, 999_999, 0.1),
        (5, 999_999, 0.4),
        (5, 9999, 0.9),
        (2000, 9999, 0.01),
        (2000, 1, 0.05),
    ],
)
def test_a_code_among_the_values_is_left_out_of_the_scale(level, code, share, store):
    rng = np.random.default_rng(0)
    X, is_code = level + rng.normal(size=(ROWS, 2)), np.arange(ROWS) < share * ROWS
    X[is_code, 0] = code
    model = GDRegressor(l2="auto").fit(store(X), rng.normal(size=ROWS))
    assert_allclose(ROWS * model.l2_, [X[~is_code, 0].var(), X[:, 1].var()], rtol=1e-6)


@pytest.mark.parametrize(
    ("codes", "count"),
    [
        ([-9999, 9999], 10),
        ([-9999, 9999], 200),
        ([0, 9999], 20),
        ([9999, 999_999], 100),
        ([9999, 999_999], 300),
        ([0], 200),
    ],
    ids=str,
)
def test_several_codes_and_zero_as_a_code_are_left_out_too(codes, count, store):
    rng = np.random.default_rng(0)
    years, coded = np.round(1990 + 8 * rng.normal(size=ROWS)), count * len(codes)
    years[:coded] = np.repeat(codes, count)
    model = GDRegressor(l2="auto").fit(store(years[:, None]), rng.normal(size=ROWS))
    assert_allclose(ROWS * model.l2_, years[coded:].var(), rtol=1e-6)


@pytest.mark.parametrize("column", ["sentinel", "log-normal"])
def test_a_heavy_column_is_not_erased(column):
    rng = np.random.default_rng(0)
    x = np.exp(4 * rng.normal(size=ROWS)) if column == "log-normal" else rng.exponential(1, ROWS)
    x[::10] = x[::10] if column == "log-normal" else 999_999
    X, y = np.c_[x, rng.normal(size=ROWS)], rng.logistic(size=ROWS) < 3 * x - 3
    peer = LogisticRegression(max_iter=1000).fit(np.minimum(X, 100), y)
    assert GDClassifier().fit(X, y).score(X, y) > peer.score(np.minimum(X, 100), y) - 0.02


@pytest.mark.parametrize("column", ["rare indicator", "two values", "bell"])
def test_a_column_whose_large_values_are_its_substance_keeps_its_scale(column):
    rng = np.random.default_rng(0)
    is_rare = rng.random(ROWS) < 0.02
    x = {
        "rare indicator": 500.0 * is_rare,
        "two values": 1 + 500.0 * is_rare,
        "bell": np.exp(-(rng.uniform(0, 9, ROWS) ** 2)),
    }
    X = x[column][:, None]
    assert_allclose(ROWS * GDRegressor(l2="auto").fit(X, rng.normal(size=ROWS)).l2_, automatic_l2(X, shares(ROWS)))


def test_wild_cells_are_found_alike_in_blocks_in_other_units_and_not_in_weightless_rows():
    X, y = tame(ROWS, 3)
    X[5, 0], X[1500, 1] = 1e7, -9999
    expected = GDRegressor(l2="auto").fit(X, y).l2_
    assert expected.max() < 1 / ROWS
    blocks = GDRegressor(l2="auto").fit_blocks(lambda: zip(np.split(X, 8), np.split(y, 8), strict=True))
    assert_allclose(blocks.l2_, expected)
    assert_allclose(GDRegressor(l2="auto").fit(7e-5 * X, y).l2_, 7e-5**2 * expected)
    padded = GDRegressor(l2="auto").fit(np.r_[X, 1e9 * X], np.r_[y, y], np.repeat([1, 0], ROWS))
    assert_allclose(padded.l2_, expected)


@pytest.mark.parametrize("call", ["fit", "partial_fit"])
@pytest.mark.parametrize("weight", [1e-30, 1 / ROWS, 0.5])
def test_weights_under_one_count_as_the_rows_that_they_amount_to(call, weight):
    X, y = tame(ROWS, 3)
    plain, weighted = (getattr(GDRegressor(l2="auto"), call)(X, y, each) for each in (None, np.full(ROWS, weight)))
    assert_allclose(weighted.l2_, plain.l2_)
    assert_allclose(weighted.coef_, plain.coef_, rtol=1e-5)


@pytest.mark.parametrize("l2", ["auto", 0.25])
@pytest.mark.parametrize("half_life", [None, 100])
def test_the_penalty_in_use_is_reported_and_saved(l2, half_life, tmp_path):
    X, y = raw(300, 3)
    model, weights = (
        GDRegressor(l2=l2, half_life=half_life).fit(X, y),
        0.5 ** (np.arange(300)[::-1] / (half_life or np.inf)),
    )
    rows = weights.sum() ** 2 / (weights @ weights)
    expected = automatic_l2(X, shares(300, weights)) / rows if l2 == "auto" else [l2] * 3
    model.set_params(l2=3.0).save(tmp_path / "model.gdrs")
    assert_allclose(model.l2_, expected)
    assert_allclose(gdrs.load(tmp_path / "model.gdrs").l2_, expected)
