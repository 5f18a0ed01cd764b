"""save, load and pickle: resuming to the bit, atomic writing, and files that are not what they should be."""

import contextlib
import datetime
import json
import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import problems
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from model_format import MAGIC, PREFIX, pack, seal, stored_theta, unpack
from numpy.testing import assert_allclose, assert_array_equal
from streams import CLASS_COUNTS, Case, cases, margins, pickled, state, theta

import gdrs

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, limits or file types")
# Each example overwrites the one file.
fuzz = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
COUNTS = ["rows", "weight", "faded_weight", "mass", "streamed_weight", "updates"]
SMALL = Case("narrow", "squared_error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gdrs"


@pytest.fixture
def saved(path):
    """The bytes of a small model, which is also at `path`."""
    SMALL.streamed(*SMALL.rows(30)).save(path)
    return path.read_bytes()


@pytest.fixture(params=["file", "pickle"])
def revive(request, path):
    def through_file(model):
        model.save(path)
        return gdrs.load(path)

    return through_file if request.param == "file" else pickled


def refusal(path, data):
    """The message with which `data` is refused. It names the file."""
    path.write_bytes(data)
    with pytest.raises(ValueError, match=path.name) as caught:
        gdrs.load(path)
    return str(caught.value)


@cases()
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize("options", [{}, {"l2": 0.01, "half_life": 70}, {"l1": 1e-3, "half_life": "auto"}], ids=str)
def test_a_resumed_stream_equals_an_unbroken_one_to_the_bit(case, start, options, revive):
    (X, y), weights = case.rows(400), problems.uneven_weights(400)
    options = {**options, "half_life": None} if case.learner == "textbook" else options
    unbroken = case.model(max_iter=5, tol=None, **options)
    if start == "fit":
        unbroken.fit(X[:100], y[:100], weights[:100])
    else:
        case.learn(unbroken, X[:100], y[:100], weights[:100])
    resumed = revive(unbroken)
    for rows in np.split(np.arange(100, 400), [1, 2, 3, 4, 150, 151, 153, 290]):
        case.learn(unbroken, X[rows], y[rows], weights[rows])
        resumed = revive(case.learn(resumed, X[rows], y[rows], weights[rows]))
        assert state(resumed) == state(unbroken)
    assert_array_equal(margins(resumed, X), margins(unbroken, X))
    assert resumed.online_loss_ == unbroken.online_loss_


def test_parameters_names_and_fitted_attributes_survive(revive):
    X, y = problems.raw(200, 3)
    frame = pd.DataFrame(X, columns=["größe", 'a "b"\n', "温度"])
    model = gdrs.GDRegressor("minibatch", loss="huber", batch_size=np.int64(16), l2=np.float32(0.5)).fit(frame, y)
    twin = revive(model)
    assert (type(twin), twin.get_params()) == (gdrs.GDRegressor, model.get_params())
    for name in ["coef_", "intercept_", "loss_curve_", "gap_", "converged_", "n_samples_seen_", "huber_delta_"]:
        assert_array_equal(getattr(twin, name), getattr(model, name))
    assert list(twin.feature_names_in_) == list(frame)
    assert_array_equal(twin.predict(frame.iloc[:, ::-1]), model.predict(frame))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-3, 7], np.int8),
        np.array([1, 2**64 - 1], np.uint64),
        np.array([1, 2], np.float32),
        np.array(["", "é\n"]),
        np.array(["no", "yes"], object),
        np.array([b"a", b"\xff"]),
        np.array(["2013-01-01", "2014-01-01"], "datetime64[D]"),
        np.array([1, 2], "timedelta64[ns]"),
    ],
    ids=lambda classes: classes.dtype.name,
)
def test_labels_keep_their_type(classes, revive):
    X, y = problems.tame(60, 2)
    model = gdrs.GDClassifier().fit(X, classes[problems.labels(y, 2)])
    assert_array_equal(revive(model).predict(X), model.predict(X), strict=True)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 3.0, np.int64(2): 0.5}], ids=str)
def test_class_weights_carry_on(class_weight, revive):
    X, y = problems.tame(100, 2)
    y = problems.labels(y, 5).clip(0, 2)
    model = gdrs.GDClassifier(class_weight=class_weight).fit(X, y)
    assert state(revive(model).partial_fit(X[:9], y[:9])) == state(model.partial_fit(X[:9], y[:9]))


def test_an_edited_coefficient_is_saved(revive):
    model = gdrs.GDRegressor().fit(*problems.tame(30, 2))
    model.coef_[1] = 42
    assert revive(model).coef_[1] == 42


def test_a_random_generator_is_saved_as_none(path):
    gdrs.GDRegressor(random_state=np.random.default_rng(0)).fit(*problems.tame(30, 2)).save(path)
    assert gdrs.load(path).random_state is None


def test_an_unfitted_model_pickles_but_has_nothing_to_save(path):
    assert pickled(gdrs.GDRegressor(l2=3.0)).l2 == 3
    with pytest.raises(gdrs.NotFittedError):
        gdrs.GDRegressor().save(path)
    assert not path.exists()


def documented_arrays(*headings):
    page = (Path(__file__).parents[1] / "docs" / "model-file.md").read_text()
    sections = [section for section in page.split("\n### ") if section.startswith(headings)]
    cells = [line.split("|")[1] for section in sections for line in section.splitlines() if line.startswith("| `")]
    return set(re.findall(r"`(\w+)`", " ".join(cells)))


@cases()
@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_file_is_laid_out_as_documented(case, is_streamed, path):
    X, y = case.rows(80)
    model = case.streamed(X, y) if is_streamed else case.model(max_iter=3, tol=None).fit(X, y)
    model.save(path)
    header, arrays = unpack(path.read_bytes())
    learner = "textbook" if case.learner == "textbook" else "stream" if is_streamed else "fitted"
    assert (header["model"]["loss"], header["model"]["learner"]) == (case.loss, learner)
    assert set(arrays) == documented_arrays("Every learner", f'`"{learner}"`')
    assert_array_equal(stored_theta(header, arrays), theta(model))
    assert arrays["rows"] == [80]


def test_a_streams_file_has_the_documented_sums_and_factor(path):
    X, y = problems.raw(300, 4)
    SMALL.streamed(X, y, cuts=range(300)).save(path)
    arrays, rows = unpack(path.read_bytes())[1], np.column_stack([X, y])
    products, lower = np.zeros((5, 5)), np.eye(4)
    products[np.triu_indices(5)], lower.T[np.triu_indices(4, 1)] = arrays["products"], arrays["lower"]
    assert_allclose(arrays["mean"], rows.mean(axis=0))
    assert_allclose(products, np.triu(300 * np.cov(rows.T, bias=True)))
    assert_allclose(arrays["factored_ridge"], arrays["strength"] * arrays["units"])
    assert_allclose(np.triu(lower * arrays["pivots"] @ lower.T), products[:4, :4] + np.diag(arrays["factored_ridge"]))


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_the_file_holds_no_row_but_the_first(path, start):
    X, y = problems.raw(500, 4)
    getattr(gdrs.GDRegressor(), start)(X[:400], y[:400]).partial_fit(X[400:], y[400:]).save(path)
    stored = np.concatenate(list(unpack(path.read_bytes())[1].values()))
    assert not np.isin(np.append(X[1:], y), stored).any()


def save_under_a_size_limit(path, limit, action):
    """Saves a model of 80 kB from a process whose files end at `limit` bytes, where SIGXFSZ gets `action`."""
    script = f"""
import resource, signal, sys, numpy, gdrs
model = gdrs.GDRegressor().partial_fit(numpy.eye(100), numpy.ones(100))
signal.signal(signal.SIGXFSZ, {action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
model.save(sys.argv[1])
"""
    return subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True, timeout=60)


@posix_only
@pytest.mark.parametrize("limit", [0, 40_000])
def test_a_full_disk_leaves_the_old_file_whole_and_no_draft(path, saved, limit):
    assert "OSError" in save_under_a_size_limit(path, limit, "signal.SIG_IGN").stderr
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], saved)


@posix_only
def test_a_kill_in_the_middle_of_writing_leaves_the_old_file_whole(path, saved):
    assert save_under_a_size_limit(path, 40_000, "signal.SIG_DFL").returncode == -signal.SIGXFSZ
    assert [draft.stat().st_size for draft in path.parent.glob(".model.gdrs.*.tmp")] == [40_000]
    assert path.read_bytes() == saved


@posix_only
def test_the_whole_draft_is_synced_before_it_replaces_the_file_and_the_folder_after(path, saved, monkeypatch):
    syncs = []
    monkeypatch.setattr(os, "fsync", lambda file: syncs.append((os.fstat(file), path.read_bytes() == saved)))
    SMALL.streamed(*SMALL.rows(40)).save(path)
    (draft, was_old), (folder, is_old) = syncs
    assert (draft.st_ino, draft.st_size, was_old) == (path.stat().st_ino, path.stat().st_size, True)
    assert (folder.st_ino, is_old) == (path.parent.stat().st_ino, False)


@posix_only
def test_saving_keeps_the_permissions_and_follows_a_link(path, saved):
    link = path.with_name("current.gdrs")
    link.symlink_to(path)
    path.chmod(0o600)
    SMALL.streamed(*SMALL.rows(40)).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, gdrs.load(path).n_samples_seen_) == (True, 0o600, 40)


def test_a_missing_file_or_folder_is_named(path, saved):
    missing = path.parent / "absent" / "new.gdrs"
    for action in gdrs.load, gdrs.load(path).save:
        with pytest.raises(FileNotFoundError) as caught:
            action(missing)
        assert caught.value.filename == str(missing)


def test_a_model_that_could_not_be_loaded_again_leaves_the_old_file(path, saved):
    with pytest.raises(ValueError, match="l2 must be"):
        gdrs.load(path).set_params(l2=-1).save(path)
    with pytest.raises(TypeError, match="pickle the model instead"):
        gdrs.GDClassifier().fit([[0], [1]], [datetime.time(8), datetime.time(20)]).save(path)
    assert path.read_bytes() == saved


def test_every_cut_and_every_damaged_byte_is_refused(path, saved):
    for place in range(len(saved)):
        refusal(path, saved[:place])
        refusal(path, saved[:place] + bytes([saved[place] ^ 1 << place % 8]) + saved[place + 1 :])
    assert "cut short" in refusal(path, saved[:-1])
    assert "too long" in refusal(path, saved + b"\0")


def test_a_pickle_is_refused_and_not_run(path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("made")),)

    assert "not a gdrs model file" in refusal(path, pickle.dumps(MakesFolder()))
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_a_folder_or_a_pipe_is_refused_without_waiting(path):
    os.mkfifo(path)
    for other in path, path.parent:
        with pytest.raises(ValueError, match="not a regular file"):
            gdrs.load(other)


def test_a_newer_file_asks_for_an_upgrade(path, saved):
    assert "newer gdrs" in refusal(path, pack(*unpack(saved), version=3))


@posix_only
@pytest.mark.parametrize(("header_size", "message"), [(1 << 31, "limit"), (None, "do not have the size")])
def test_a_huge_file_is_refused_before_it_is_read(path, saved, header_size, message):
    header, _ = unpack(saved)
    header["arrays"]["loss_curve"] = 1 << 33
    text, body_size = json.dumps(header).encode(), 8 * sum(header["arrays"].values())
    path.write_bytes(PREFIX.pack(MAGIC, 2, header_size or len(text), body_size) + text)
    os.truncate(path, PREFIX.size + (header_size or len(text)) + body_size + 4)  # a hole, which takes no space
    with pytest.raises(ValueError, match=message):
        gdrs.load(path)
    path.unlink()


@pytest.mark.parametrize("columns", [-1, 0, 4, 1 << 40])
def test_a_file_cannot_declare_too_few_columns_or_too_many(path, saved, columns):
    header, arrays = unpack(saved)
    header["model"]["columns"] = columns
    assert "cannot load" in refusal(path, pack(header, arrays))


@pytest.mark.parametrize("text", [b"", b"[]", b"{}", b"\xff", b"[" * 100_000, b"9" * 5000], ids=lambda text: text[:4])
def test_a_header_that_is_not_the_documented_object_is_refused(path, text):
    assert "cannot load" in refusal(path, seal(text, b""))


@cases(losses=["softmax"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_refused_in_any_array(case, path, value):
    case.model(max_iter=2, tol=None).fit(*case.rows(50)).save(path)
    header, arrays = unpack(path.read_bytes())
    for name, array in filter(lambda item: len(item[1]), arrays.items()):
        assert name in refusal(path, pack(header, {**arrays, name: np.append(array[1:], value)}))


def test_negative_counts_and_unsorted_classes_are_refused(path):
    gdrs.GDClassifier().fit([[0], [1]], ["a", "b"]).save(path)
    header, arrays = unpack(path.read_bytes())
    for name in *COUNTS, "class_totals":
        assert "out of range" in refusal(path, pack(header, {**arrays, name: -1 - arrays[name]}))
    header["model"]["classes"]["labels"].reverse()
    assert "sorted" in refusal(path, pack(header, arrays))


@pytest.mark.parametrize("name", ["rows", "next_review"])
@pytest.mark.parametrize("value", [0.0, 0.5, 33.5, 1e18])
def test_no_count_of_rows_stalls_a_stream(path, saved, name, value):
    header, arrays = unpack(saved)
    check_refused_or_usable(SMALL, path, pack(header, {**arrays, name: np.array([value])}))


def check_refused_or_usable(case, path, data):
    """Whatever loads must predict and learn, or raise one of the documented errors. Its numbers may be nonsense."""
    path.write_bytes(data)
    try:
        model = gdrs.load(path)
    except ValueError as error:
        assert path.name in str(error)
        return
    X, y = case.rows(20, seed=1)
    assert len(model.predict(X[:0])) == 0
    for rows in slice(1), slice(None):
        with contextlib.suppress(ValueError, gdrs.DivergenceError):
            assert len(model.predict(X)) == 20
            model.partial_fit(X[rows], y[rows])


@pytest.fixture
def original(case, path):
    """The file of a model that has been fitted and has then streamed."""
    X, y = case.rows(60)
    options = {"class_weight": "balanced"} if CLASS_COUNTS[case.loss] else {}
    model = case.model(max_iter=3, tol=None, **options).fit(pd.DataFrame(X).add_prefix("x"), y)
    model.partial_fit(X[:2], y[:2]).save(path)
    return path.read_bytes()


def places(node):
    """Every container and key in a JSON value, with only the first two items of a list."""
    for key in node if isinstance(node, dict) else range(min(2, len(node))) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


WORDS = [
    "auto",
    "huber",
    "sgd",
    "textbook",
    "fitted",
    "stream",
    "O",
    "U",
    "S",
    "f2",
    "M8",
    "V9",
    "U99999999",
    "pairs",
]
SCALARS = [None, True, False, 0, 1, -1, 2, 3, 513, 1 << 63, 10**400, 0.5, 1e308, 5e-324, np.nan, np.inf, "", *WORDS]
JSON_VALUES = [*SCALARS, [], {}, [0], [1, 0], [0, 0], [0, "a"], [[0], [1]], [None, None], {"pairs": [[0, -1]]}]
EXTREMES = [0.0, -0.0, 1.0, -1.0, 0.5, 5e-324, 1e-300, 1e18, -1e18, 1e160, 1e308, -1e308]


@cases(losses=["huber", "softmax"])
def test_any_one_change_to_the_header_is_refused_or_gives_a_usable_model(case, path, original):
    header, arrays = unpack(original)
    rng = np.random.default_rng(0)
    for node, key in list(places(header)):
        kept = node[key]
        for choice in rng.choice(len(JSON_VALUES), 12, replace=False):
            node[key] = JSON_VALUES[choice]
            check_refused_or_usable(case, path, pack(header, arrays))
        node[key] = kept


@cases(losses=["squared_error", "softmax"])
@fuzz
@given(data=st.data())
def test_changed_arrays_are_refused_or_give_a_usable_model(case, path, original, data):
    header, arrays = unpack(original)
    for name in data.draw(st.lists(st.sampled_from(list(arrays)), min_size=1, max_size=3)):
        where = slice(data.draw(st.integers(0, 7)), None, data.draw(st.sampled_from([1, 3, 10**6])))
        arrays[name][where] = data.draw(st.sampled_from(EXTREMES))
        if data.draw(st.integers(0, 9)) == 9:
            arrays[name] = np.resize(arrays[name], data.draw(st.integers(0, 40)))
            header["arrays"][name] = len(arrays[name])
    check_refused_or_usable(case, path, pack(header, arrays))


@cases("narrow", "textbook", losses=["huber", "logistic"])
@fuzz
@given(place=st.integers(0, 10**6), removed=st.integers(0, 12), added=st.text('{}[],:"-.e0129', max_size=3))
def test_spliced_header_text_is_refused_or_gives_a_usable_model(case, path, original, place, removed, added):
    end = PREFIX.size + PREFIX.unpack_from(original)[2]
    text, place = original[PREFIX.size : end], place % (end - PREFIX.size)
    check_refused_or_usable(case, path, seal(text[:place] + added.encode() + text[place + removed :], original[end:-4]))
