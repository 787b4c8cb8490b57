"""One chunk of a cohort, from encoded rows to results."""

from __future__ import annotations

from typing import Any

import numpy as np

from recourse_graph.graph.evidence import tally_actions
from recourse_graph.jit import map_split
from recourse_graph.model.target import Goal
from recourse_graph.pipeline.engine import Engine
from recourse_graph.pipeline.people import People
from recourse_graph.pipeline.solving import Outcome, Request, solve
from recourse_graph.pipeline.why_not import Verdict, explain, hopeless
from recourse_graph.results.plan import Plan
from recourse_graph.results.recourse import Recourse, Settings
from recourse_graph.search.problem import Problem
from recourse_graph.search.second_pass import Way


def answer(engine: Engine, people: People, request: Request, settings: Settings) -> list[Recourse]:
    goal = Goal(settings.target, settings.threshold)
    problem = engine.problem(settings.constraints, goal)
    values = np.require(people.values, np.float64, ["C", "W"])
    scores, problems = np.full(len(values), np.nan), dict(people.problems)
    waiting = np.array([i not in problems for i in range(len(values))], dtype=bool)

    def score(rows: np.ndarray) -> None:
        scores[rows], rejected = problem.scorer.attempt(values[rows])
        problems.update({int(rows[i]): reason for i, reason in rejected.items()})
        waiting[rows] = False

    # Where the trees can tell who needs a plan, the last check is the only call of the model.
    verdict = hopeless(problem)
    unsure = (
        problem.oracle.margins(values) > -1e-3 if problem.oracle.exact and not verdict else True
    )
    score(np.flatnonzero(waiting & unsure))
    needy = np.flatnonzero(waiting | (np.isfinite(scores) & ~goal.met(scores)))
    starts, stays = values[needy], people.stays[needy]
    outcomes: list[Outcome] = []
    verdicts: dict[int, Verdict] = {}
    if verdict:
        best_row = problem.network.scores[goal.shortfall(problem.network.scores).argmin()]
        reached = scores[needy] if verdict.cause == "rules" else np.full(len(needy), best_row)
        outcomes = [Outcome([], best) for best in reached.tolist()]
        verdicts = dict.fromkeys(range(len(needy)), verdict)
    elif len(needy):
        outcomes = solve(problem, starts, stays, request)
        for row, outcome in zip(needy, outcomes, strict=True):
            if outcome.checked:
                scores[row], waiting[row] = outcome.checked[0][1][0], False
        score(np.flatnonzero(waiting))
        if failed := [
            i for i, o in enumerate(outcomes) if not o.checked and needy[i] not in problems
        ]:
            arguments = starts[failed], stays[failed], [outcomes[i] for i in failed], request
            fixed = {rule.column for rule in engine.fitted.learned if rule.kind == "immutable"}
            found = explain(problem, lambda rules: engine.problem(rules, goal), *arguments, fixed)
            verdicts = dict(zip(failed, found, strict=True))

    def plans_for(i: int) -> list[Plan]:
        return [make_plan(problem, *pair, stays[i], request.refine) for pair in outcomes[i].checked]

    plans = map_split(plans_for, len(needy))

    place = dict(zip(needy.tolist(), range(len(needy)), strict=True))
    results = []
    for row, (label, own) in enumerate(zip(people.labels, scores.tolist(), strict=True)):
        fields: dict[str, Any] = {"score": own, "best_score": own}
        if row in problems:
            fields = {"status": "invalid", "reason": problems[row]}
        elif (i := place.get(row)) is None or goal.met(scores[row]):
            fields |= {"status": "already_met", "reason": f"The patient already has {goal}."}
        elif i in verdicts:
            fields |= {"status": "not_found", "best_score": outcomes[i].best_score}
            fields |= verdicts[i]._asdict()
        else:
            fields |= {"status": "found", "reason": _found(plans[i], request.n_plans)}
            fields |= {"plans": plans[i], "best_score": outcomes[i].best_score}
        known = np.where(np.isinf(values[row]), np.nan, values[row])
        results.append(
            Recourse(label, settings=settings, schema=problem.schema, values=known, **fields)
        )
    return results


def make_plan(
    problem: Problem, way: Way, scores: np.ndarray, stay: int, refined: bool = True
) -> Plan:
    schema, network, states = problem.schema, problem.network, way.states
    tallies = None
    if len(network.history.stays):
        tallies = tally_actions(network.history, states / schema.spread, schema.is_category, stay)
    distance = float(schema.gaps(states[0], states[-1]).sum())
    route = tuple(network.rows[way.route].tolist())
    return Plan(schema, states, scores, distance, tallies, refined, way.sparse, route)


def _found(plans: list[Plan], wanted: int) -> str:
    steps = f"{plans[0].n_steps} step{'s' * (plans[0].n_steps > 1)}"
    if wanted == 1:
        return f"Found a plan of {steps}."
    if len(plans) == wanted:
        return f"Found {wanted} plans; the best takes {steps}."
    return (
        f"Found only {len(plans)} of the {wanted} plans asked for, as no others really differed; "
        f"the best takes {steps}."
    )
