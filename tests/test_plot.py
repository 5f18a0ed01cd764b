"""gdrs.plot_loss and gdrs.plot_path."""

import sys

import matplotlib
import numpy as np
import pytest
import reference
from matplotlib import pyplot

import gdrs

matplotlib.use("Agg")

X = np.array([[0.0], [1.0], [2.0], [3.0]])
Y = np.array([1.0, 2.5, 5.5, 7.0])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def textbook(y=Y):
    return gdrs.GDRegressor("sgd", learning_rate=0.05, max_iter=7, tol=None).fit(X, y)


def test_each_model_gets_a_line_of_its_loss_curve_from_epoch_one():
    models = [textbook(), gdrs.GDRegressor().fit(X, Y), gdrs.GDClassifier().fit(X, Y > 3)]
    for model, line in zip(models, gdrs.plot_loss(*models).lines, strict=True):
        assert list(line.get_xdata()) == list(range(1, model.n_iter_ + 1))
        assert list(line.get_ydata()) == model.loss_curve_


def test_the_axes_and_the_legend_say_what_is_drawn():
    ax = gdrs.plot_loss(textbook(), gdrs.GDRegressor().fit(X, Y))
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_yscale()) == ("epoch", "objective", "log")
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["sgd, learning_rate=0.05", "batch, learning_rate=auto"]


def test_a_loss_of_zero_is_drawn_on_a_linear_scale():
    assert gdrs.plot_loss(textbook(), textbook(np.zeros(4))).get_yscale() == "linear"


def test_a_single_epoch_is_visible():
    model = gdrs.GDRegressor(max_iter=1, tol=None).fit(X, Y)
    assert gdrs.plot_loss(model).lines[0].get_marker() != "None"


def test_given_axes_are_used_and_no_figure_is_made():
    figure, (left, right) = pyplot.subplots(1, 2)
    assert gdrs.plot_loss(textbook(), ax=right) is right
    assert (len(left.lines), len(right.lines), pyplot.get_fignums()) == (0, 1, [figure.number])


def test_a_loaded_model_keeps_its_curve(tmp_path):
    model = textbook()
    model.save(tmp_path / "model.gdrs")
    assert list(gdrs.plot_loss(gdrs.load(tmp_path / "model.gdrs")).lines[0].get_ydata()) == model.loss_curve_


@pytest.mark.parametrize(
    ("models", "error", "message"),
    [
        (list, TypeError, "at least one"),
        (lambda: [[textbook()]], TypeError, "list"),
        (lambda: [textbook(), gdrs.GDRegressor()], gdrs.NotFittedError, "not fitted"),
        (lambda: [gdrs.GDRegressor().partial_fit(X, Y)], ValueError, "online_loss_"),
    ],
)
def test_nothing_to_plot_is_an_error_that_leaves_no_figure(models, error, message):
    with pytest.raises(error, match=message):
        gdrs.plot_loss(*models())
    assert not pyplot.get_fignums()


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="`plot` extra"):
        gdrs.plot_loss(textbook())


@pytest.mark.parametrize("rate", [1, 1e200])
def test_a_blow_up_is_drawn_beside_a_model(rate):
    with pytest.raises(gdrs.DivergenceError) as caught:
        gdrs.GDRegressor(learning_rate=rate).fit(X, Y)
    ax = gdrs.plot_loss(caught.value, textbook())
    ax.figure.canvas.draw()
    assert ax.lines[0].get_ydata()[0] == caught.value.loss_curve[0]
    assert len(ax.lines[0].get_ydata()) == len(caught.value.loss_curve)
    assert ax.lines[0].get_label().startswith("diverged")


@pytest.mark.parametrize("optimizer", ["plain", "adam"])
def test_a_path_has_the_start_and_every_update(method, optimizer):
    params = {"learning_rate": 0.05, "optimizer": optimizer, "batch_size": 3}
    model = gdrs.GDRegressor(method, max_iter=2, tol=None, shuffle=False, **params)
    (line,) = gdrs.plot_path(X, Y, model).lines
    assert not hasattr(model, "coef_")
    ends = {"batch": [4], "sgd": [1, 2, 3, 4], "minibatch": [3, 4]}[method]
    assert len(line.get_xydata()) == 1 + 2 * len(ends)
    assert line.get_xydata()[0].tolist() == [0, 0]
    for end, point in zip(ends, line.get_xydata()[1:], strict=False):
        coef, intercept, _ = reference.descend(X[:end], Y[:end], method, max_iter=1, **params)
        assert point == pytest.approx(np.append(intercept, coef))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (gdrs.GDRegressor("sgd", learning_rate=0.05, max_iter=7, tol=None, bounds=(0.5, 1)), Y),
        (gdrs.GDRegressor(loss="huber"), Y),
        (gdrs.GDClassifier("sgd", learning_rate=0.5, max_iter=5, tol=None), ["a", "b", "a", "b"]),
    ],
)
def test_a_path_ends_where_the_fit_does(model, y):
    (line,) = gdrs.plot_path(X, y, model).lines
    assert line.get_xydata()[0].tolist() == [0, 0.5 if model.bounds else 0]
    assert line.get_xydata()[-1] == pytest.approx(np.append(model.fit(X, y).intercept_, model.coef_))


def test_the_contours_are_those_of_the_objective_however_narrow_its_valley():
    columns = np.c_[X + 30, X**2 / 9 + 30]
    ax = gdrs.plot_path(columns, Y, gdrs.GDRegressor(fit_intercept=False, l2=0.01))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x0", "x1")
    contours = [path.vertices for path in ax.collections[0].get_paths()]
    assert len(contours) == 10
    for points in contours:
        objective = np.mean((points @ columns.T - Y) ** 2, axis=1) / 2 + 0.01 / 2 * np.sum(points**2, axis=1)
        assert objective == pytest.approx(objective.mean(), rel=0.01)


def test_a_path_that_blows_up_is_drawn_as_far_as_it_got(method):
    ax = gdrs.plot_path(X, Y, gdrs.GDRegressor(method, learning_rate=2))
    ax.figure.canvas.draw()
    assert ax.lines[0].get_label().endswith("diverged")
    assert np.abs(ax.lines[0].get_xydata()).max() > 500


def test_limits_that_were_set_are_kept():
    ax = pyplot.subplots()[1]
    ax.set(xlim=(-9, 9), ylim=(-1, 5))
    assert gdrs.plot_path(X, Y, textbook(), ax=ax).axis() == (-9, 9, -1, 5)


def test_a_path_needs_two_parameters():
    with pytest.raises(ValueError, match="two parameters, and this one has 3"):
        gdrs.plot_path(np.c_[X, X**2], Y, gdrs.GDRegressor())
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_log_link_has_contours_in_view(loss):
    x = np.linspace(0, 300, 40)
    ax = gdrs.plot_path(x[:, None], 7 + x / 20 + np.sin(x), gdrs.GDRegressor(loss=loss))
    in_view = [ax.viewLim.count_contains(path.vertices) > 0 for path in ax.collections[0].get_paths()]
    assert sum(in_view) >= 7


def test_separated_classes_have_no_star_and_the_path_fills_the_view():
    ax = gdrs.plot_path(X, Y > 3, gdrs.GDClassifier(l2=0, learning_rate=1, max_iter=20, tol=None))
    points = ax.lines[0].get_xydata()
    assert ax.viewLim.size == pytest.approx(1.3 * np.ptp(points, axis=0))
    assert ax.collections[-1].get_offsets().tolist() == [[0, 0]]


def test_the_legend_tells_apart_models_of_one_method_and_rate():
    shared = {"learning_rate": 0.1, "optimizer": "momentum", "max_iter": 3, "tol": None}
    models = [*(gdrs.GDRegressor(momentum=momentum, **shared).fit(X, Y) for momentum in (0.5, 0.9)), textbook()]
    for ax in (gdrs.plot_loss(*models), gdrs.plot_path(X, Y, *models)):
        assert [line.get_label() for line in ax.lines] == [
            "batch with momentum, learning_rate=0.1, momentum=0.5",
            "batch with momentum, learning_rate=0.1, momentum=0.9",
            "sgd, learning_rate=0.05",
        ]
