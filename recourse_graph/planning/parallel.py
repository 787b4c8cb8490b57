"""Cutting a cohort into chunks, and running them here or on joblib's workers."""

from __future__ import annotations

import hashlib
import math
import pickle
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, pairwise, zip_longest
from typing import Any

import joblib
import numpy as np

from recourse_graph.cores import share_of, thread_count
from recourse_graph.model.target import Goal
from recourse_graph.planning.answer import answer
from recourse_graph.planning.engine import Engine
from recourse_graph.planning.patients import Patients
from recourse_graph.planning.solve import Request
from recourse_graph.progress import progress_bar
from recourse_graph.results.cohort import Recourse
from recourse_graph.results.plan import Settings

CHUNK_CELLS = 10_000  # patients x columns x plans in one lock-step; it bounds the memory
MOST_IN_CHUNK = 512
ATTEMPTS = 3  # at the unfinished chunks, when workers die
ENGINES_PER_WORKER = 2

Span = tuple[int, int]
Answers = Iterator[tuple[Span, list[Recourse]]]

_opened: dict[bytes, Engine] = {}  # in a worker, by digest, oldest first
_opening = threading.Lock()


@dataclass(frozen=True)
class Chunk:
    span: Span
    patients: Patients
    request: Request
    settings: list[Settings]  # for each patient


@dataclass(frozen=True)
class Parcel:
    """An engine on its way to other processes, each of which unpacks it once."""

    digest: bytes
    content: np.ndarray  # bytes, as an array so that joblib shares one copy between its workers

    @classmethod
    def of(cls, engine: Engine) -> Parcel:
        content = pickle.dumps(joblib.wrap_non_picklable_objects(engine, keep_wrapper=False))
        return cls(hashlib.sha256(content).digest(), np.frombuffer(content, np.uint8))

    def open(self, settings: Settings) -> Engine:
        with _opening:  # a worker's other threads wait, rather than build the same context
            if self.digest not in _opened:
                if len(_opened) >= ENGINES_PER_WORKER:
                    del _opened[next(iter(_opened))]
                _opened[self.digest] = pickle.loads(self.content.data)
            engine = _opened[self.digest]
            engine.context(Goal(settings.target, settings.threshold))
        return engine


def answer_all(
    engine: Engine,
    patients: Patients,
    request: Request,
    settings: list[Settings],
    n_jobs: int | None,
) -> list[Recourse]:
    count = len(patients.values)
    workers = joblib.effective_n_jobs(n_jobs) if count > 1 else 1
    spans = _spans(count, patients.values.shape[1] * request.n_plans, workers)
    chunks = [
        Chunk(span, patients.part(range(*span)), request, settings[slice(*span)]) for span in spans
    ]
    done: dict[Span, list[Recourse]] = {}
    with progress_bar(count, "Planning", "patient") as bar:
        for attempt in range(1, ATTEMPTS + 1):
            left = [chunk for chunk in chunks if chunk.span not in done]
            try:
                for span, part in _run(engine, left, n_jobs, workers):
                    done[span] = part
                    bar.update(len(part))
                break
            except (BrokenExecutor, CancelledError):  # a worker, or every copy of the parcel, died
                if attempt == ATTEMPTS:
                    raise
    return [recourse for span in spans for recourse in done[span]]


def _spans(count: int, cells_each: int, workers: int) -> list[Span]:
    """Even chunks, the same number for each worker."""
    size = min(max(CHUNK_CELLS // cells_each, 8), MOST_IN_CHUNK)
    n_chunks = min(count, workers * math.ceil(count / size / workers))
    return list(pairwise(count * part // max(n_chunks, 1) for part in range(n_chunks + 1)))


def _run(engine: Engine, chunks: list[Chunk], n_jobs: int | None, workers: int) -> Answers:
    backend = joblib.parallel.get_active_backend()[0]
    if hasattr(backend, "client") and n_jobs != 1 and chunks and chunks[-1].span[1] > 1:
        return _run_on_dask(backend, Parcel.of(engine), chunks)
    if workers == 1:
        return (_answer_chunk(engine, chunk) for chunk in chunks)
    if getattr(backend, "supports_sharedmem", False):
        task = partial(_answer_in_thread, thread_count() // workers, engine)
    else:  # joblib gives each process its share of the cores
        task = partial(_answer_chunk, Parcel.of(engine))
    streams = backend.supports_return_generator
    run = joblib.Parallel(n_jobs, return_as="generator" if streams else "list", batch_size=1)
    return iter(run(map(joblib.delayed(task), chunks)))


def _run_on_dask(backend: Any, parcel: Parcel, chunks: list[Chunk]) -> Answers:
    """Use the backend's client: joblib's own scatter keeps one copy, which dies with its worker."""
    from distributed import as_completed

    client = backend.client
    client.wait_for_workers(1, timeout=backend.wait_for_workers_timeout or None)
    [shared] = client.scatter([parcel], broadcast=True, hash=False)
    threads = zip_longest(*([worker] * count for worker, count in client.nthreads().items()))
    turns = cycle([worker for worker in chain(*threads) if worker] or [None])
    futures = []
    try:
        for chunk in chunks:
            placing = {"workers": next(turns), "allow_other_workers": True, "pure": False}
            options = placing | backend.submit_kwargs
            futures.append(client.submit(_answer_chunk, shared, chunk, **options))
        for future in as_completed(futures, loop=client.loop):
            yield future.result()
    finally:
        client.cancel([*futures, shared])


def _answer_in_thread(threads: int, engine: Engine, chunk: Chunk) -> tuple[Span, list[Recourse]]:
    with share_of(threads):
        return _answer_chunk(engine, chunk)


def _answer_chunk(shared: Engine | Parcel, chunk: Chunk) -> tuple[Span, list[Recourse]]:
    engine = shared.open(chunk.settings[0]) if isinstance(shared, Parcel) else shared
    return chunk.span, answer(engine, chunk.patients, chunk.request, chunk.settings)
