"""gdrs.plot_loss."""

import sys

import matplotlib
import numpy as np
import pytest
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
