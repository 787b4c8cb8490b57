"""Writing a file so that a failure or Ctrl-C leaves the earlier one whole."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]
OWNER_ONLY = 0o600


@contextmanager
def atomic_write(path: FilePath, *, private: bool = False) -> Iterator[BinaryIO]:
    """A binary handle whose content replaces `path` once the block ends without an error.

    The file keeps its mode, and a new one follows the umask. With `private`, only its owner can
    read it.
    """
    given = Path(path).expanduser()
    if given.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder; give a file name.")
    if given.exists() and not given.is_file():  # a pipe or device is written to, never replaced
        with given.open("wb") as handle:
            yield handle
        return
    target = given.resolve()  # write through a symbolic link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    kept = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    mode = OWNER_ONLY if private else kept
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    try:
        descriptor = os.open(draft, flags, 0o666 if mode is None else OWNER_ONLY)
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with os.fdopen(descriptor, "wb") as handle:
            yield handle
            handle.flush()
            os.fsync(descriptor)
        if mode is not None:
            draft.chmod(mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
