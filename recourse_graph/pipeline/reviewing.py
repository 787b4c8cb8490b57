"""Plans and endpoints that come from the user: checking, measuring and ordering them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from recourse_graph.graph.density import ENDLESS, embed, nearest
from recourse_graph.graph.support import step_density
from recourse_graph.pipeline.answering import make_plan
from recourse_graph.pipeline.solving import last_check, with_evidence
from recourse_graph.results.cohort import Recourse
from recourse_graph.results.plan import Plan
from recourse_graph.results.review import Metrics, Review
from recourse_graph.rules.checks import breaches
from recourse_graph.rules.constraints import Rule
from recourse_graph.search.diversity import kernel_determinant
from recourse_graph.search.first_pass import routes_to
from recourse_graph.search.problem import Problem
from recourse_graph.search.routes import NO_FLOOR, shortcut_route, waypoints
from recourse_graph.search.second_pass import Way, relaxed


def review(problem: Problem, plans: Sequence[np.ndarray], stays: np.ndarray) -> list[Review]:
    """Check each sequence of encoded states, in one call of the model."""
    if not plans:
        return []
    scores = problem.scorer.require(np.concatenate(plans))
    ends = np.cumsum([len(states) for states in plans])
    floors = problem.tasks(np.array([states[0] for states in plans]), stays).floors
    reviews = []
    for states, own, floor, stay in zip(plans, np.split(scores, ends), floors, stays, strict=False):
        steps = pairwise(states)
        lowest = np.array([step_density(problem.cloud, *s, stay, NO_FLOOR, ENDLESS) for s in steps])
        reviews.append(
            Review(
                plan=make_plan(problem, with_evidence(problem, Way(states, []), stay), own),
                meets_target=bool(problem.goal.met(own[-1])),
                broken=_broken(problem, states),
                support=problem.network.density.rank(lowest),
                supported=lowest >= floor,
            )
        )
    return reviews


def _broken(problem: Problem, states: np.ndarray) -> list[tuple[int, str]]:
    found = [(step, rule.sentence) for step, rule in problem.space.broken(states)]
    for step, j in np.argwhere(np.diff(np.isnan(states), axis=0)).tolist():
        name = problem.schema.names[j]
        found.append((step + 1, f"A plan cannot fill in or blank a value, as here of {name}."))
    return sorted(set(found))


def measure(problem: Problem, people: Sequence[tuple[Any, Sequence[Plan]]]) -> pd.DataFrame:
    """One row of metrics for each plan of each (label, plans) pair."""
    every = [plan for _, plans in people for plan in plans]
    if any(plan.schema.names != problem.schema.names for plan in every):
        raise ValueError("These plans were made for a table with other columns.")
    reviews = iter(review(problem, [plan.values for plan in every], np.full(len(every), -1)))
    rows = []
    for label, plans in people:
        ends = np.array([plan.values[-1] for plan in plans])
        for number in range(1, len(plans) + 1):
            diversity = kernel_determinant(problem.schema.gaps(ends[:, None], ends).sum(axis=-1))
            rows.append((label, number, *next(reviews).metrics, diversity))
    return pd.DataFrame(rows, columns=["patient", "plan", *Metrics._fields, "diversity"])


def order_endpoint(
    problem: Problem, start: np.ndarray, end: np.ndarray, stay: int
) -> dict[str, Any]:
    """The fields of a `Recourse` for an ordered way to exactly this endpoint."""
    scores = problem.scorer.require(np.array([start, end]))
    fields = {"status": "not_found", "score": float(scores[0]), "best_score": float(scores[1])}
    if not problem.goal.met(scores[1]):
        return fields | {"reason": f"The endpoint scores {scores[1]:.6g}; it needs {problem.goal}."}
    if np.array_equal(start, end, equal_nan=True):
        return fields | {"status": "already_met", "reason": "The patient is at the endpoint."}
    free = problem.way(start, end, NO_FLOOR, stay)
    if broken := _broken(problem, np.array([start, *free[1:-1], end])):
        rules = _obstacles(problem, start, end)
        sentence = rules[0].sentence if rules and not len(free) else broken[0][1]
        reason = f"No order of these changes was found that obeys the rules: {sentence}"
        blocking = tuple(dict.fromkeys(rule.columns[0] for rule in rules if not len(free)))
        return fields | {"cause": "rules", "reason": reason, "blocking": blocking}
    tasks = problem.tasks(start[None], np.array([stay]))
    landing = nearest(problem.cloud, embed(problem.cloud, end[None]), 1, tasks.stays)[0]
    route = routes_to(problem, tasks, landing.tolist())[0][0]
    for sparse, floor in ((False, tasks.floors[0]), (True, relaxed(problem, tasks).floors[0])):
        states = problem.way(start, end, floor, stay)
        if not len(states):
            states = shortcut_route(problem, waypoints(problem, tasks, 0, route, end), floor, stay)
        pool = [Way(states, route, sparse)] * (len(states) > 0)
        for way, own in last_check(problem, [pool], end[None])[0].checked:
            plans = [make_plan(problem, with_evidence(problem, way, stay), own)]
            return fields | {"status": "found", "reason": "Found a way there.", "plans": plans}
    reason = "No way to the endpoint was found in the data: it lies beyond where patients are."
    return fields | {"cause": "no_way", "reason": reason}


def _obstacles(problem: Problem, start: np.ndarray, end: np.ndarray) -> list[Rule]:
    """The rules that one jump to the end breaks, less those that staging or order could meet."""
    space = problem.space

    def curable(rule: Rule) -> bool:
        if rule.kind == "prerequisites":
            return not breaches(space.rules, space.sources.index(rule), start, end, True)
        return rule.kind == "max_step"

    rules = [rule for _, rule in space.broken(np.array([start, end]))]
    return [rule for rule in rules if not curable(rule)] or rules


def plans_of(results: Plan | Recourse | Sequence[Recourse]) -> list[tuple[Any, Sequence[Plan]]]:
    if isinstance(results, Plan):
        return [(None, [results])]
    people = [results] if isinstance(results, Recourse) else list(results)
    if not all(isinstance(person, Recourse) for person in people):
        raise TypeError("metrics takes a Plan, Recourse or Cohort; for your own states, use check.")
    return [(person.label, person.plans) for person in people]
