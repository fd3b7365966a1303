"""Reading settings, and writing files safely."""

import contextlib
import os
import stat
import sys
import time
import tomllib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fedgym.core.types import Keywords

if sys.platform != "win32":
    import fcntl

PathLike = str | os.PathLike[str]

DRAFT = ".fedgym-{}.tmp"
STALE_SECONDS = 3600  # where files cannot be locked, a draft this old has no writer


def as_path(path: PathLike) -> Path:
    """With `~` for the home folder. Unlike `Path.expanduser`, it accepts a name like `~a.npz`."""
    return Path(os.path.expanduser(path))


def read_toml(path: PathLike) -> Keywords:
    try:
        return tomllib.loads(as_path(path).read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not TOML in UTF-8: {error}") from None


def write_atomically(path: PathLike, content: bytes) -> None:
    """A crash leaves the old file or the new one, never half of either.

    A link is written through, and a file keeps its permissions.
    """
    target = as_path(path)
    old = target.stat() if target.exists() else None
    if old and not stat.S_ISREG(old.st_mode):  # a pipe or a device must not be replaced
        target.write_bytes(content)
        return
    target = Path(os.path.realpath(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_drafts(target.parent)
    with _draft(target.parent, 0o600 if old else 0o666) as (draft, file):
        if old:
            _take_over(old, draft)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
        if sys.platform == "win32":  # it cannot move an open file; elsewhere the lock must last
            file.close()
        draft.replace(target)
    _sync(target.parent)


@contextlib.contextmanager
def _draft(folder: Path, mode: int) -> Iterator[tuple[Path, BinaryIO]]:
    """A new file, locked for as long as its writer lives."""
    while True:
        draft = folder / DRAFT.format(uuid.uuid4().hex)
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                if sys.platform != "win32":
                    with contextlib.suppress(OSError):  # some file systems have no locks
                        fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # else another saver removed it just before the lock
                    yield draft, file
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path) -> None:
    for draft in folder.glob(DRAFT.format("*")):
        with contextlib.suppress(OSError):  # it is in use, gone, or someone else's
            if sys.platform != "win32":
                with contextlib.suppress(OSError), draft.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    draft.unlink()
            if time.time() - draft.stat().st_mtime > STALE_SECONDS:
                draft.unlink()


def _take_over(old: os.stat_result, draft: Path) -> None:
    """The old file's group, owner and mode, as far as this user and this file system allow."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    with contextlib.suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))


def _sync(folder: Path) -> None:
    """Make the new name outlast a power cut, where a folder can be synced."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
