"""How many threads the work at hand may use."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import joblib
import numba

_SHARE: ContextVar[int | None] = ContextVar("share", default=None)


def thread_count() -> int:
    """The caller's share if it has one, else `NUMBA_NUM_THREADS`, else the cores open to it."""
    if share := _SHARE.get():
        return share
    allowed: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    if "NUMBA_NUM_THREADS" in os.environ:
        return allowed
    return 1 if _in_dask_task() else min(allowed, _quota())


@contextmanager
def share_of(threads: int) -> Iterator[None]:
    """Keep the calling thread's work to this many, as it runs beside others."""
    token = _SHARE.set(max(threads, 1))
    try:
        yield
    finally:
        _SHARE.reset(token)


@cache  # it reads files
def _quota() -> int:
    """Unlike Numba's count, this heeds a container's CPU quota."""
    return joblib.cpu_count()


def _in_dask_task() -> bool:
    """A worker runs one task for each core that it was given."""
    try:
        sys.modules["distributed"].get_worker()
    except (KeyError, AttributeError, ValueError):  # not imported, not yet, or not in a task
        return False
    return True
