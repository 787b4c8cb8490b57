"""One chunk of a cohort, from encoded rows to results."""

from __future__ import annotations

from typing import Any

import numpy as np

from recourse_graph.model.target import Goal
from recourse_graph.pipeline.engine import Engine
from recourse_graph.pipeline.people import People
from recourse_graph.pipeline.solving import Outcome, Request, solve
from recourse_graph.pipeline.why_not import explain, hopeless
from recourse_graph.results.cohort import Recourse
from recourse_graph.results.plan import Plan, Settings
from recourse_graph.search.problem import Problem
from recourse_graph.search.second_pass import Way

PLAINLY_SHORT = -1e-3  # a margin that rounding in the trees cannot explain


def answer(engine: Engine, people: People, request: Request, settings: Settings) -> list[Recourse]:
    goal = Goal(settings.target, settings.threshold)
    problem = engine.problem(settings.constraints, goal)
    values = np.require(people.values, np.float64, ["C", "W"])
    scores, problems = np.full(len(values), np.nan), dict(people.problems)

    def score(rows: list[int]) -> None:
        if rows:
            scores[rows], rejected = problem.scorer.attempt(values[rows])
            problems.update({rows[i]: reason for i, reason in rejected.items()})

    def short_of_goal(rows: list[int]) -> list[int]:
        return [row for row in rows if row not in problems and not goal.met(scores[row])]

    # Where the trees can tell who needs a plan, the last check is the only call of the model.
    verdict = hopeless(problem)
    plainly_short = np.zeros(len(values), bool)
    if problem.oracle.exact and not verdict:
        plainly_short = problem.oracle.margins(values) < PLAINLY_SHORT
    readable = [row for row in range(len(values)) if row not in problems]
    score([row for row in readable if not plainly_short[row]])
    needy = short_of_goal(readable)
    if verdict:
        outcomes = {row: Outcome([], _best_unaided(problem, scores[row])) for row in needy}
        verdicts = dict.fromkeys(needy, verdict)
    else:
        solved = solve(problem, values[needy], people.stays[needy], request) if needy else []
        outcomes = dict(zip(needy, solved, strict=True))
        planned = [row for row in needy if outcomes[row].checked]
        scores[planned] = [outcomes[row].checked[0][1][0] for row in planned]
        score([row for row in needy if np.isnan(scores[row])])
        failed = short_of_goal([row for row in needy if not outcomes[row].checked])
        unsolved = values[failed], people.stays[failed], [outcomes[row] for row in failed]
        verdicts = dict(zip(failed, explain(engine, problem, *unsolved, request), strict=True))

    results, known = [], np.where(np.isinf(values), np.nan, values)
    for row, (label, own) in enumerate(zip(people.labels, scores.tolist(), strict=True)):
        fields: dict[str, Any] = {"score": own, "best_score": own}
        if row in problems:
            fields = {"status": "invalid", "reason": problems[row]}
        elif goal.met(scores[row]):
            fields |= {"status": "already_met", "reason": f"The patient already has {goal}."}
        elif row in verdicts:
            fields |= {"status": "not_found", "best_score": outcomes[row].best_score}
            fields |= verdicts[row]._asdict()
        else:
            plans = [make_plan(problem, *pair, request.refine) for pair in outcomes[row].checked]
            fields |= {"status": "found", "reason": _found(plans, request.n_plans)}
            fields |= {"plans": plans, "best_score": outcomes[row].best_score}
        fields |= {"settings": settings, "schema": problem.schema, "values": known[row].copy()}
        results.append(Recourse(label, **fields))
    return results


def make_plan(problem: Problem, way: Way, scores: np.ndarray, refined: bool = True) -> Plan:
    schema, states = problem.schema, way.states
    distance = float(schema.gaps(states[0], states[-1]).sum())
    route = tuple(problem.network.rows[way.route].tolist())
    return Plan(
        schema, states, scores, distance, way.tallies, refined, ("density",) * way.sparse, route
    )


def _best_unaided(problem: Problem, own: float) -> float:
    """The best score known without a search: the best training row's, if none meets the goal."""
    scores = problem.network.scores
    return float(
        own if problem.promising.any() else scores[problem.goal.shortfall(scores).argmin()]
    )


def _found(plans: list[Plan], wanted: int) -> str:
    steps = f"{plans[0].n_steps} step{'s' * (plans[0].n_steps > 1)}"
    if wanted == 1:
        return f"Found a plan of {steps}."
    if len(plans) == wanted:
        return f"Found {wanted} plans; the best takes {steps}."
    return (
        f"Found only {len(plans)} of the {wanted} plans asked for, as the search found no other "
        f"that really differs; the best takes {steps}."
    )
