"""A generator's own output for one patient: what its paper would report."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recourse_graph.methods.base import Method
from recourse_graph.methods.generator import Generator
from recourse_graph.search.problem import Problem
from recourse_graph.table.decoding import decode


@dataclass(frozen=True, eq=False)
class Generated:
    """Endpoints before snapping and the second pass. They obey the rules but may be unrealistic.

    Every attribute has one entry for each endpoint. Frames are in the user's own columns.

    Attributes
    ----------
    endpoints : a frame.
    scores : the model's score at each.
    accepted : whether it meets the target. A search that fails ends at the best state it saw.
    paths : a frame of the search's states, from the patient to the endpoint. It is not a plan.
    radii : Growing Spheres' layers, by outer radius in standard deviations; empty for DiCE.
    enemies : a one-row frame of Growing Spheres' enemy before feature selection, or None.
    """

    endpoints: Any
    scores: np.ndarray
    accepted: np.ndarray
    paths: list[Any] = field(repr=False)
    radii: list[tuple[float, ...]] = field(repr=False)
    enemies: list[Any] = field(repr=False)


def generate(
    problem: Problem, method: Method, start: np.ndarray, stay: np.ndarray, n: int
) -> Generated:
    """`start` and `stay` hold one person."""
    if not isinstance(method, Generator):
        raise ValueError(
            f"method: generate takes 'dice' or 'growing_spheres', got {method.name!r}, whose "
            "endpoints are nodes already; use plan(refine=False)."
        )
    start = np.require(start, np.float64, ["C", "W"])
    if problem.goal.met(problem.scorer.require(start))[0]:
        raise ValueError(f"The patient already has {problem.goal}.")
    traces, schema = method.generate(problem, problem.tasks(start, stay), n)[0], problem.schema
    ends = np.array([trace.path[-1] for trace in traces])
    scores = problem.scorer(ends)
    return Generated(
        endpoints=decode(schema, ends),
        scores=scores,
        accepted=problem.goal.met(scores),
        paths=[decode(schema, trace.path) for trace in traces],
        radii=[trace.radii for trace in traces],
        enemies=[None if t.enemy is None else decode(schema, t.enemy[None]) for t in traces],
    )
