"""Replaces a file in one step, so that a kill or a full disk leaves the old one whole."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_ACCESS_LIST = "system.posix_acl_access"


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path`, or of what it links to, once it is written and synced.

    An `OSError` means that the old file is still there, so the caller can safely try again.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a pipe has no contents to keep, and must not be replaced. A folder fails here.
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    has_access_to_keep = target.exists() and os.name == "posix"
    # Private at first, because whoever opens the draft can go on reading it after its mode has changed.
    mode = 0o600 if has_access_to_keep else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if has_access_to_keep:
                _copy_access(target, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    _try_to_sync(target.parent)


def _copy_access(source: Path, draft: int) -> None:
    """Keeps the owner, the group and the permissions, as far as this user may."""
    old = source.stat()
    # One at a time: only root may give a file away, but anyone may choose among their own groups.
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with contextlib.suppress(OSError):
            os.fchown(draft, owner, group)
    if sys.platform == "linux":
        # The draft may have inherited a list from its folder, and the old file may have none.
        with contextlib.suppress(OSError):
            os.removexattr(draft, _ACCESS_LIST)
        with contextlib.suppress(OSError):
            os.setxattr(draft, _ACCESS_LIST, os.getxattr(source, _ACCESS_LIST))
    mode = stat.S_IMODE(old.st_mode)
    if os.fstat(draft).st_gid != old.st_gid:
        # Another group gets what it had before, which is what everyone has.
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    os.fchmod(draft, mode)


def _try_to_sync(folder: Path) -> None:
    """Makes the new name outlast a power cut. Windows, some network disks and a write-only folder refuse."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
