"""One chunk of a cohort, from encoded rows to results: who needs a plan, and what to tell each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from recourse_graph.model.target import Goal
from recourse_graph.planning.engine import Engine
from recourse_graph.planning.explain import explain, hopeless, with_history_note
from recourse_graph.planning.gate import Outcome
from recourse_graph.planning.nearest import nearest_plans
from recourse_graph.planning.patients import Patients
from recourse_graph.planning.solve import Request, solve
from recourse_graph.results.cohort import Recourse
from recourse_graph.results.plan import Plan, Settings
from recourse_graph.results.wording import counted
from recourse_graph.search.context import Context
from recourse_graph.search.limits import Searches

PLAINLY_SHORT = -1e-3  # a margin that rounding in the trees cannot explain


def answer(
    engine: Engine, patients: Patients, request: Request, settings: Sequence[Settings]
) -> list[Recourse]:
    """The patients' `settings` differ in their rules at most."""
    context = engine.context(Goal(settings[0].target, settings[0].threshold))
    if patients.schema is None:
        return _answer(engine, context, patients, request, settings)
    results: dict[int, Recourse] = {}
    unseen = context.schema.is_unseen(patients.values).any(axis=1)
    for own, chosen in ((context, ~unseen), (engine.widened(context, patients.schema), unseen)):
        if rows := np.flatnonzero(chosen).tolist():
            part = _answer(engine, own, patients.part(rows), request, [settings[r] for r in rows])
            results |= zip(rows, part, strict=True)
    return [results[row] for row in range(len(settings))]


def _answer(
    engine: Engine, context: Context, patients: Patients, request: Request,
    settings: Sequence[Settings],
) -> list[Recourse]:  # fmt: skip
    goal = context.goal
    rules = engine.compiled_each([own.constraints for own in settings])
    values = np.require(patients.values, np.float64, ["C", "W"])
    scores, problems = np.full(len(values), np.nan), dict(patients.problems)
    readable = [row for row in range(len(values)) if row not in problems]

    def score(rows: list[int]) -> None:
        scores[rows], rejected = context.scorer.attempt(values[rows])
        problems.update({rows[i]: reason for i, reason in rejected.items()})

    def needs_plan(row: int) -> bool:
        return row not in problems and not goal.met(scores[row])

    def searches(rows: list[int]) -> Searches:
        return context.searches(values[rows], patients.stays[rows], [rules[row] for row in rows])

    verdicts = {row: v for row in readable if (v := hopeless(context, values[row], rules[row]))}
    # Where the trees can tell who needs a plan, the gate's is the only call of the model.
    short = np.zeros(len(values), bool)
    if not context.surrogate.calls_model:
        short = context.surrogate.margins(values) < PLAINLY_SHORT
    score([row for row in readable if row in verdicts or not short[row]])

    outcomes = {row: Outcome([], _best_unaided(context, scores[row])) for row in verdicts}
    if needy := [row for row in readable if needs_plan(row) and row not in verdicts]:
        outcomes |= zip(needy, solve(context, searches(needy), request), strict=True)
        for row in needy:
            scores[row] = outcomes[row].plans[0].scores[0] if outcomes[row].plans else scores[row]
        score([row for row in needy if np.isnan(scores[row])])
    if failed := [row for row in needy if needs_plan(row) and not outcomes[row].plans]:
        unsolved = searches(failed), [rules[row] for row in failed]
        best = [outcomes[row].best_score for row in failed]
        verdicts |= zip(failed, explain(engine, context, *unsolved, best, request), strict=True)
    nearest = {}
    if stuck := [row for row in verdicts if needs_plan(row) and len(rules[row].arrays.grid)]:
        closest = [outcomes[row].closest for row in stuck]
        nearest = dict(zip(stuck, nearest_plans(context, searches(stuck), closest), strict=True))

    results, known = [], np.where(np.isinf(values), np.nan, values)
    for row, (label, own) in enumerate(zip(patients.labels, scores.tolist(), strict=True)):
        fields: dict[str, Any] = {"score": own, "best_score": own}
        if row in problems:
            fields = {"status": "invalid", "reason": problems[row]}
        elif not needs_plan(row):
            fields |= {"status": "already_met", "reason": f"The patient already has {goal}."}
        elif plans := outcomes[row].plans:
            fields |= {"status": "found", "reason": _found(plans, request.n_plans)}
            fields |= {"plans": plans, "best_score": outcomes[row].best_score}
        else:
            fields |= {"status": "not_found", "best_score": outcomes[row].best_score}
            fields |= with_history_note(engine, verdicts[row])._asdict() | {
                "nearest": nearest.get(row)
            }
        fields |= {"settings": settings[row], "schema": context.schema, "values": known[row].copy()}
        results.append(Recourse(label, **fields))
    return results


def _best_unaided(context: Context, own: float) -> float:
    """The best score known without a search: the best training row's, if none meets the goal."""
    scores = context.graph.scores
    return float(own if context.any_goal_node else scores[context.goal.shortfall(scores).argmin()])


def _found(plans: list[Plan], wanted: int) -> str:
    steps = counted(plans[0].n_steps, "step")
    if wanted == 1:
        return f"Found a plan of {steps}."
    if len(plans) == wanted:
        return f"Found {wanted} plans; the best takes {steps}."
    return (
        f"Found only {len(plans)} of the {wanted} plans asked for, as the search found no other "
        f"that really differs; the best takes {steps}."
    )
