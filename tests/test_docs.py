"""The manual is true: its code runs, its links lead somewhere, and its tables match the product."""

import itertools
import re
from pathlib import Path

import dask
import dask.array as da
import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from scipy import sparse
from sklearn import linear_model

import gdrs
from gdrs import _params

matplotlib.use("Agg")

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
METHODS = {"batch", "sgd", "minibatch"}


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def prose(page):
    return FENCE.sub("", read(page))


def python_blocks(page):
    """Each is padded with empty lines, so that a traceback gives the page's own line numbers."""
    text = read(page)
    return [
        "\n" * text.count("\n", 0, block.start(2)) + block[2] for block in FENCE.finditer(text) if block[1] == "python"
    ]


def run_blocks(page):
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, str(ROOT / page), "exec"), namespace)
    return namespace


def table(page, first_heading):
    """The rows, headings first, of the table that starts with this heading. Backticks round a cell are dropped."""
    (found,) = re.findall(rf"^\| {re.escape(first_heading)} \|.*\n(?:\|.*\n)+", prose(page), re.MULTILINE)
    headings, _, *rows = found.splitlines()
    return [[re.sub(r"^`([^`]*)`$", r"\1", cell) for cell in row[2:-2].split(" | ")] for row in (headings, *rows)]


def build(expression, **values):
    return eval(expression, {**vars(linear_model), **vars(gdrs), "np": np, **values})


def theta_of(model):
    return np.append(model.intercept_, model.coef_)


@pytest.fixture(scope="module")
def rows():
    """X, a numeric target, and labels of two and of three classes."""
    random = np.random.default_rng(0)
    X = random.normal(size=(120, 4))
    y = 1 + X @ [2, -1, 0.5, 0] + 2 * random.normal(size=len(X))
    return X, y, np.digitize(y, [1]), np.digitize(y, [0, 2])


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)])
def test_the_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_blocks(page)
    pyplot.close("all")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links():
    """Each target, as a path from the root with its anchor, and a page that links to it."""
    links = {}
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            path, mark, anchor = target.partition("#")
            resolved = ((ROOT / page).parent / path).resolve() if path else ROOT / page
            links[resolved.relative_to(ROOT).as_posix() + mark + anchor] = page
    return links


@pytest.mark.parametrize(("target", "page"), relative_links().items())
def test_a_relative_link_leads_somewhere(target, page):
    path, _, anchor = target.partition("#")
    assert (ROOT / path).exists(), f"{page} links to it"
    assert not anchor or anchor in anchors(path), f"{page} links to it"


def test_the_readme_lists_every_page():
    listed = {re.search(r"\((.*)\)", link)[1] for link, _ in table("README.md", "Page")[1:]}
    assert set(PAGES) - listed == {"README.md"}


def test_the_changelog_starts_with_this_version():
    assert re.search(r"^## (\S+)", read("CHANGELOG.md"), re.MULTILINE)[1] == gdrs.__version__


def test_the_table_of_unsafe_code_names_every_file_that_has_any():
    sources = (path.relative_to(ROOT).as_posix() for path in ROOT.glob("src/**/*.rs"))
    with_unsafe = {source for source in sources if re.search(r"\bunsafe (\{|fn|impl)", read(source))}
    assert {row[0] for row in table("docs/architecture.md", "File")[1:]} == with_unsafe


def test_the_table_of_parameters_has_them_all_with_their_defaults():
    documented = {name: build(default) for name, default, _ in table("docs/api.md", "Parameter")[1:]}
    assert documented == gdrs.GDClassifier().get_params() | gdrs.GDRegressor().get_params()


def test_the_table_of_attributes_has_them_all():
    documented = re.findall(r"\w+", " ".join(row[0] for row in table("docs/api.md", "Attribute")[1:]))
    names = dir(gdrs.GDRegressor) + dir(gdrs.GDClassifier)
    assert set(documented) == {name for name in names if name.endswith("_") and not name.startswith("_")}


def test_the_course_formulas_are_what_the_calls_compute():
    page = run_blocks("docs/methods.md")
    y, m, alpha, epochs = page["y"], page["m"], page["alpha"], page["course"]["max_iter"]
    X = np.column_stack([np.ones(m), page["X"]])

    def descend(size, reduce, theta=(0, 0, 0)):
        """Theta at the start and after each epoch."""
        path = [theta]
        for _ in range(epochs):
            for batch in (slice(first, first + size) for first in range(0, m, size)):
                theta = theta + alpha * reduce((y[batch] - X[batch] @ theta)[:, None] * X[batch], axis=0)
            path.append(theta)
        return np.array(path)

    path = descend(m, np.sum)
    costs = np.sum((path[:-1] @ X.T - y) ** 2, axis=1) / 2
    expected = {
        "Intercept": path[-1, 0],
        "Other parameters": path[-1, 1:],
        "Hypothesis": X @ path[-1],
        "Cost before each epoch": costs,
        "Mean cost before each epoch": costs / m,
        "Batch descent": path[-1],
        "Batch descent on the mean": descend(m, np.mean)[-1],
        "Stochastic descent": descend(1, np.sum)[-1],
        "Batches of ten": descend(10, np.mean)[-1],
        "A random start": descend(m, np.sum, page["start"])[-1],
        "Normal equations": np.linalg.solve(X.T @ X, X.T @ y),
    }
    calls = {name: call for name, _, call in table("docs/methods.md", "In the course")[1:]}
    assert calls.keys() == expected.keys()
    for name, call in calls.items():
        found = eval(call, page)
        found = theta_of(found) if isinstance(found, gdrs.GDRegressor) else found
        np.testing.assert_allclose(found, expected[name], rtol=1e-10, err_msg=name)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("pair", table("docs/from-scikit-learn.md", "scikit-learn")[1:], ids=lambda pair: pair[0])
def test_converted_penalties_give_the_coefficients_of_scikit_learn(pair, weighted, rows):
    X, y, *labels = rows
    weights = np.linspace(0.5, 3, len(X)) if weighted else None
    theirs, ours = (build(call, a=0.3, r=0.4, C=0.2, n=weights.sum() if weighted else len(X)) for call in pair)
    tight = {"tol": 1e-12, "max_iter": 20_000, "random_state": 0}
    for model in (theirs, ours):
        model.set_params(**{name: tight[name] for name in tight.keys() & model.get_params().keys()})
    for target in (
        labels if isinstance(ours, gdrs.GDClassifier) else [y if ours.loss == "squared_error" else np.exp(y / 5)]
    ):
        found, expected = (theta_of(model.fit(X, target, sample_weight=weights)) for model in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("pair", table("docs/from-scikit-learn.md", "`SGDRegressor`")[1:], ids=lambda pair: pair[0])
def test_converted_rates_take_the_steps_of_sgdregressor(pair, rows):
    theirs, ours = (build(call, a=0.3).set_params(shuffle=False, tol=None, max_iter=3).fit(*rows[:2]) for call in pair)
    np.testing.assert_allclose(theta_of(ours), theta_of(theirs), rtol=1e-10)


def ways_to_learn(X, y, weights):
    """By their names in the table of refusals, each a function of the model."""
    lazy = [None if array is None else da.from_array(array, chunks=60) for array in (X, y, weights)]
    classes = {"classes": np.unique(y)} if y.dtype.kind == "i" else {}
    yield "fit", lambda model: model.fit(X, y, weights)
    yield "fit", lambda model: model.fit_blocks(lambda: [(X, y, weights)])
    yield "Dask", lambda model: model.fit(*lazy)
    yield "partial_fit", lambda model: model.partial_fit(X, y, sample_weight=weights, **classes)


REFUSALS = {option: set(cell.replace("`", "").split(", ")) for option, cell in table("docs/api.md", "Option")[1:]}
SHARED = ["", "l1=0.01", "bounds=(-1, 1)", "offset=0", *(option for option in REFUSALS if "loss" not in option)]
OF_LOSSES = [f'loss="{loss}"' for loss in _params.LOSSES] + ['loss="huber", huber_delta=1.0']
OF_CLASSES = ["class_weight={0: 2.0}", 'class_weight="balanced"']


@pytest.mark.parametrize(
    ("kind", "option"),
    [("GDRegressor", option) for option in SHARED + OF_LOSSES]
    + [("GDClassifier", option) for option in SHARED + OF_CLASSES],
)
def test_options_combine_as_the_table_says(kind, option, rows):
    X, y, *labels = rows
    targets = labels if kind == "GDClassifier" else [np.exp(y / 5)]
    variants = [(X, None, {}), (sparse.csr_array(X), np.linspace(0.5, 3, len(X)), {"l2": 0.1})]
    for method, rate, target, variant in itertools.product(sorted(METHODS), ["auto", 0.01], targets, variants):
        matrix, weights, penalty = variant
        for way, learn in ways_to_learn(matrix, target, weights):
            params = {"method": method, **penalty, **build(f"dict({option})")}
            model = getattr(gdrs, kind)(learning_rate=rate, tol=None, max_iter=2, cv=2, **params)
            facts = {way, '"auto"' if rate == "auto" else "a number"}
            causes = (REFUSALS.get(cause) for cause in (option, f'method="{model.method}"'))
            with dask.config.set(scheduler="synchronous"):
                if any(cause and cause <= facts for cause in causes):
                    with pytest.raises(ValueError, match=r"\b(use|give|needs|call)\b"):
                        learn(model)
                    assert not hasattr(model, "coef_")
                else:
                    assert learn(model).coef_.any()
                    assert np.isfinite(theta_of(model)).all()
