"""Compiling without room for a cache, and the number of threads."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

from recourse_graph import cores
from recourse_graph.jit import run_split

KERNELS = """
import resource, sys
import numba
from recourse_graph.jit import kernel, optional_caches

@kernel
def double(x: float) -> float:
    return 2 * x

@kernel
def ours(x: float) -> float:
    return double(x) + 1

@numba.njit(cache=True)
def theirs(x):
    return x + 1

for room in sys.argv[2:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(room), int(room)))
x = eval(sys.argv[1])
answer = ours(x)
with optional_caches():
    print(answer, theirs(x), sum(ours.stats.cache_hits.values()))
"""
ROOM_FOR_AN_INDEX = "3000"  # bytes; the compiled code takes more


@pytest.fixture
def run_kernels(tmp_path):
    """In a new process: two answers, and whether the first came from the cache."""
    pytest.importorskip("resource")
    (script := tmp_path / "kernels.py").write_text(KERNELS)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    return lambda *arguments: subprocess.check_output(
        [sys.executable, script, *arguments], env=environment, text=True
    ).split()


@pytest.mark.slow
def test_kernels_run_on_a_full_disk_and_are_cached_once_there_is_room(run_kernels):
    assert run_kernels("3", "0") == ["7", "4", "0"]
    assert run_kernels("3") == ["7", "4", "0"]
    assert run_kernels("3", "0") == ["7", "4", "1"]


@pytest.mark.slow
def test_a_half_written_cache_does_not_serve_other_code(run_kernels, tmp_path):
    run_kernels("3")
    for index in tmp_path.rglob("*.nbi"):  # as an upgrade of Numba voids them
        index.unlink()
    assert run_kernels("0.25", ROOM_FOR_AN_INDEX) == ["1.5", "1.25", "0"]
    assert run_kernels("0.25") == ["1.5", "1.25", "0"]


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 8)
    cores._quota.cache_clear()
    yield
    cores._quota.cache_clear()


def parts(count=1000):
    spans = []
    run_split(lambda *span: spans.append(span), count)
    assert [i for span in sorted(spans) for i in range(*span)] == list(range(count))
    return len(spans)


@pytest.mark.parametrize(("quota", "threads"), [(1, 1), (3, 3), (64, 8)])
def test_threads_keep_to_the_cpu_quota_which_is_read_once(eight_cores, monkeypatch, quota, threads):
    monkeypatch.setattr("joblib.cpu_count", [quota].pop)
    assert [parts(), parts(), parts(20)] == [threads, threads, 1]


def test_an_explicit_number_of_threads_overrides_the_quota(eight_cores, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "8")
    assert parts() == 8


def test_split_work_is_not_split_again_and_a_share_binds_one_thread(eight_cores, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 4)
    inner = []
    run_split(lambda *_: inner.append(parts()), 1000)
    assert inner == [1] * 4
    with cores.share_of(2), ThreadPoolExecutor(1) as pool:
        assert (parts(), pool.submit(parts).result()) == (2, 4)
    assert parts() == 4
