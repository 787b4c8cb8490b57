"""Compiling kernels, and running them on several cores."""

import inspect
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import Cache, FunctionCache

from recourse_graph.cores import share_of, thread_count

ALLOCATIONS = {"empty", "zeros", "ones", "full", "copy"}
NO_ARRAYS = {None, bool, int, float, np.float32, tuple[float, float], Any}


class _OptionalCache(FunctionCache):
    """Numba's own lets a full disk fail the call that it has just compiled."""

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            Cache.save_overload(self, sig, data)
        except OSError:
            with suppress(OSError):
                self.flush()  # or its index could name an older file, of other code


@contextmanager
def optional_caches() -> Iterator[None]:
    """Let another library's kernels, too, compile on a full disk."""
    FunctionCache.save_overload = _OptionalCache.save_overload  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        FunctionCache.save_overload = Cache.save_overload  # type: ignore[method-assign]


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    names = function.__code__.co_names
    used = [getattr(value, "py_func", value) for value in map(function.__globals__.get, names)]
    callees: list[Any] = list(filter(inspect.isfunction, used))
    # Numba's cache misses edits in other files, and fails on types that have since been renamed,
    # so a kernel's name in the cache is stamped with its source and all that it uses.
    stamp = zlib.crc32(repr([value for value in used if isinstance(value, int | float)]).encode())
    for part in (function, *callees):
        source = Path(inspect.getfile(part)).read_bytes()
        stamp = zlib.crc32(source + part.__qualname__.encode(), stamp)
    function.__qualname__ += f"_{stamp:08x}"
    # Counting references to arrays took a fifth of a search; only a kernel that owns one needs to.
    returns = {inspect.get_annotations(f, eval_str=True)["return"] for f in (function, *callees)}
    options["_nrt"] = bool(ALLOCATIONS.intersection(names) or returns - NO_ARRAYS)
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(function, **options)
    with suppress(RuntimeError):  # no writable cache folder
        compiled._cache = _OptionalCache(function)
    return compiled


kernel: Callable[[Callable[..., Any]], Any] = partial(_compile, fastmath=False)
# For a few lines in an inner loop, where passing a tuple of arrays would cost more than they do.
inline_kernel: Callable[[Callable[..., Any]], Any] = partial(_compile, forceinline=True)
# Vectorises sums and minima, but must never meet NaN or infinity.
finite_kernel: Callable[[Callable[..., Any]], Any] = partial(_compile, fastmath=True)


def run_split(batch: Callable[..., None], count: int, *arguments: Any, grain: int = 16) -> None:
    """Call `batch(begin, end, *arguments)` over `range(count)`, at least `grain` items a thread.

    Plain threads, because Numba's own are not safe under forks or concurrent callers.
    """
    threads = min(thread_count(), count // grain) if count >= 2 * grain else 1
    if threads == 1:
        batch(0, count, *arguments)
        return
    first, *rest = pairwise(count * part // threads for part in range(threads + 1))

    def work(begin: int, end: int) -> None:
        with share_of(1):
            batch(begin, end, *arguments)

    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(work, *span) for span in rest]
        work(*first)
        for other in others:
            other.result()


def map_split(function: Callable[[int], Any], count: int, grain: int = 16) -> list[Any]:
    """`[function(i) for i in range(count)]`, for functions that spend their time in kernels."""
    results = [None] * count

    def batch(begin: int, end: int) -> None:
        results[begin:end] = map(function, range(begin, end))

    run_split(batch, count, grain=grain)
    return results
