"""Cutting a cohort into chunks, and running them here or through joblib."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise

import joblib

from recourse_graph.pipeline.answering import answer
from recourse_graph.pipeline.engine import Engine
from recourse_graph.pipeline.people import People
from recourse_graph.pipeline.solving import Request
from recourse_graph.progress import progress_bar
from recourse_graph.results.recourse import Recourse, Settings

CHUNK_CELLS = 10_000  # people x columns x plans in one lock-step; it bounds the memory
MOST_IN_CHUNK = 512


def answer_all(
    engine: Engine, people: People, request: Request, settings: Settings, n_jobs: int | None
) -> list[Recourse]:
    count, n_columns = people.values.shape
    workers = joblib.effective_n_jobs(n_jobs) if count > 1 else 1
    size = min(max(CHUNK_CELLS // (n_columns * request.n_plans), 8), MOST_IN_CHUNK)
    n_chunks = min(count, workers * math.ceil(count / size / workers))
    edges = [count * part // max(n_chunks, 1) for part in range(n_chunks + 1)]
    chunks = (people.part(begin, end) for begin, end in pairwise(edges))
    answers: Iterator[list[Recourse]]
    if workers == 1:
        answers = (answer(engine, chunk, request, settings) for chunk in chunks)
    else:
        # Memory maps would reach the kernels read-only, and compile them all again.
        run = joblib.Parallel(n_jobs, return_as="generator", batch_size=1, max_nbytes=None)
        answers = run(joblib.delayed(answer)(engine, chunk, request, settings) for chunk in chunks)
    results: list[Recourse] = []
    with progress_bar(count, "Planning", "patient") as bar:
        for part in answers:
            results += part
            bar.update(len(part))
    return results
