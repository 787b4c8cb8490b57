"""The training rows behind a plot, which it may show only in aggregate."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from recourse_graph.results.plan import Plan

if TYPE_CHECKING:
    from recourse_graph.planner import RecoursePlanner

FEWEST_ROWS = 20  # a band over fewer would all but show single rows


def population(planner: RecoursePlanner, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """The graph's encoded rows, and whether each meets the goal that the plan was made for."""
    problem = planner.problem(threshold=plan.settings.threshold if plan.settings else None)
    if [(c.name, c.levels) for c in problem.schema.columns] != [
        (c.name, c.levels) for c in plan.schema.columns
    ]:
        raise ValueError("The plan has other columns than this planner; pass the one that made it.")
    return problem.network.values, problem.goal.met(problem.network.scores)
