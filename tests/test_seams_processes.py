"""The interpreter's exit, and the owner of a saved file."""

import errno
import os
import stat
import struct
import subprocess
import sys

import pytest
from problems import raw

import gdrs

# The thread is held at one place until the interpreter is exiting, which then gives it time to take the GIL back.
AT_EXIT = """
import os, threading, time, numpy as np, gdrs
X = np.random.default_rng(0).normal(size=(2000, 10))
y, arrived, (waiting, exiting) = X.sum(1), threading.Event(), os.pipe()
model = gdrs.GDRegressor(learning_rate=1e-3, tol=None, max_iter=10**9)

def pause(*_):
    if threading.current_thread().daemon:
        arrived.set()
        os.read(waiting, 1)

def slow_blocks():
    yield X, y
    pause()

def blocks_slow_to_close():
    try:
        yield X * np.nan, y
    finally:
        pause()

class SlowToFree(bytearray):
    __del__ = pause

class Exit:
    def __del__(self, write=os.write, sleep=time.sleep, exiting=exiting):
        write(exiting, b"x")
        sleep(0.2)

def on_dask():
    import dask, dask.array as da
    with dask.config.set(scheduler="synchronous"):
        add = gdrs._core.add_answers
        gdrs._core.add_answers = lambda *answers: pause() or add(*answers)
        model.fit(da.from_array(X, (1000, 10)), y)

threading.Thread(target=lambda: {call}, daemon=True).start()
assert arrived.wait(30)
time.sleep(0.05)
# A module that nothing else refers to is cleared during the exit, whatever the thread still holds.
import sys, types
sys.modules["last"] = types.ModuleType("last")
sys.modules["last"].exit = Exit()
"""
PLACES = {
    "a callback": "model.fit(X, y, callback=pause)",
    "opening blocks": "model.fit_blocks(pause)",
    "reading a block": "model.fit_blocks(slow_blocks)",
    "closing blocks": "model.fit_blocks(blocks_slow_to_close)",
    "freeing a block": "model.fit_blocks(lambda: ((np.ndarray(X.shape, float, SlowToFree(X)), y) for _ in 'ab'))",
    "a Dask round": "on_dask()",
    "the core": "arrived.set() or model.fit(X, y)",
}


@pytest.mark.parametrize("place", PLACES)
def test_the_interpreter_exits_quietly_while_a_daemon_thread_is_in(place):
    program = AT_EXIT.format(call=PLACES[place])
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")


posix = pytest.mark.skipif(os.name != "posix", reason="needs owners and modes")
as_root = pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def saved(tmp_path):
    model = gdrs.GDRegressor().fit(*raw(20, 2))
    model.save(tmp_path / "model.gdrs")
    return model.partial_fit(*raw(5, 2)), tmp_path / "model.gdrs"


def access(path):
    return path.stat().st_uid, path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)


@as_root
def test_save_keeps_the_owner_the_group_and_the_mode(saved):
    model, path = saved
    os.chown(path, 1234, 5678)
    path.chmod(0o640)
    model.save(path)
    assert access(path) == (1234, 5678, 0o640)


@as_root
def test_a_group_that_cannot_be_kept_does_not_pass_its_rights_on(saved, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "not permitted")

    model, path = saved
    os.chown(path, 1234, 5678)
    path.chmod(0o664)
    monkeypatch.setattr(os, "fchown", refuse)
    model.save(path)
    assert access(path) == (os.geteuid(), os.getegid(), 0o644)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's access lists")
def test_save_keeps_the_access_list(saved):
    model, path = saved
    # Version 2, then (tag, rights, id): the owner, user 1234, the group, the mask and everyone else.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access_list = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, "system.posix_acl_access", access_list)
    except OSError:
        pytest.skip("this file system has no access lists")
    model.save(path)
    assert os.getxattr(path, "system.posix_acl_access") == access_list


@posix
@pytest.mark.parametrize("failing", ["open", "fsync", "close"])
def test_save_does_not_raise_once_it_has_replaced_the_file(saved, failing, monkeypatch):
    (model, path), failed, call = saved, [], getattr(os, failing)

    def fail_on_folders(file, *arguments):
        if not os.path.isdir(file):
            return call(file, *arguments)
        failed.append(file)
        raise OSError(errno.EIO, "input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(os, failing, fail_on_folders)
        model.save(path)
    assert failed
    assert gdrs.load(path).n_samples_seen_ == 25
