"""Why no plan was found, and which columns' rules are in the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from recourse_graph.pipeline.engine import Engine
from recourse_graph.pipeline.solving import Outcome, Request, solve
from recourse_graph.results.answer import Cause
from recourse_graph.search.problem import Problem

MOST_SUSPECTS = 12  # columns tried one at a time; bounds the calls of the model
Columns = tuple[Hashable, ...]


class Verdict(NamedTuple):
    cause: Cause
    reason: str
    blocking: Columns = ()


def hopeless(problem: Problem) -> Verdict | None:
    """The verdict for everyone, if it is plain without a search."""
    if not problem.promising.any():
        return Verdict(
            "no_target_rows",
            f"No training row reaches the target, {problem.goal}, so none shows the way.",
        )
    if not len(problem.space.lattice.levels):
        return Verdict("rules", "Under these rules nothing is allowed to change.")
    return None


def explain(
    engine: Engine,
    problem: Problem,
    starts: np.ndarray,
    stays: np.ndarray,
    outcomes: Sequence[Outcome],
    request: Request,
) -> list[Verdict]:
    """Plan again with rules lifted, to find the fewest columns whose rules block each person.

    Columns that never change in a stay, are blamed last: nobody can act on them.
    """
    if not outcomes:
        return []
    fixed = {rule.column for rule in engine.fitted.learned if rule.kind == "immutable"}
    constraints, names = problem.space.constraints, problem.schema.names
    ruled = tuple(dict.fromkeys(n for rule in problem.space.sources for n in rule.columns))

    def attempt(trials: list[tuple[int, Columns]]) -> dict[tuple[int, Columns], np.ndarray]:
        """The states of the plans that (person, lifted columns) pairs give."""
        people = defaultdict(list)
        for person, lifted in trials:
            people[lifted].append(person)
        plans = {}
        for lifted, group in people.items():
            freer = engine.problem(constraints.lifted(lifted), problem.goal)
            results = solve(freer, starts[group], stays[group], request._replace(n_plans=1))
            for person, outcome in zip(group, results, strict=True):
                if outcome.checked:
                    plans[person, lifted] = outcome.checked[0][0].states
        return plans

    suspects: dict[int, Columns] = {}
    for (person, _), states in attempt([(i, ruled) for i in range(len(starts)) if ruled]).items():
        moved = {names[j] for j in np.flatnonzero(np.abs(states[-1] - states[0]) > 0)}
        broken = {n for _, rule in problem.space.broken(states) for n in rule.columns}
        suspects[person] = tuple(
            sorted(ruled, key=lambda n: (n in fixed, n not in broken, n not in moved))
        )
    blocking = _smallest_sets(suspects, lambda trials: set(attempt(trials)), problem)
    return [
        _blocked(problem, blocking[i]) if i in blocking else _unblocked(problem, starts[i], outcome)
        for i, outcome in enumerate(outcomes)
    ]


def _smallest_sets(
    suspects: dict[int, Columns],
    succeed: Callable[[list[tuple[int, Columns]]], set[tuple[int, Columns]]],
    problem: Problem,
) -> dict[int, Columns]:
    """For each person a set that gives a plan, from which no single column can be spared.

    Suspects come likeliest first; they are tried one at a time, then as ever longer prefixes.
    """

    def in_order(columns: Sequence[Hashable]) -> Columns:
        return tuple(name for name in problem.schema.names if name in columns)

    def settle(sets: dict[int, Columns], trials: dict[int, Sequence[Hashable]]) -> None:
        for person, lifted in succeed([(p, in_order(c)) for p, c in trials.items()]):
            sets[person] = lifted

    sets: dict[int, Columns] = {}
    longest = max(map(len, suspects.values()), default=0)
    for turn in range(min(longest, MOST_SUSPECTS)):
        settle(sets, {p: order[turn : turn + 1] for p, order in suspects.items() if p not in sets})
    size = 2
    while size < longest:
        settle(sets, {p: order[:size] for p, order in suspects.items() if p not in sets})
        size *= 2
    sets = {p: sets.get(p, in_order(order)) for p, order in suspects.items()}
    spare = {p: [n for n in reversed(suspects[p]) if n in sets[p]] for p in sets}
    for turn in range(min(longest, 2 * MOST_SUSPECTS)):
        large = [
            p for p in sets if len(sets[p]) > 2 - (longest > MOST_SUSPECTS) and turn < len(spare[p])
        ]
        settle(sets, {p: [n for n in sets[p] if n != spare[p][turn]] for p in large})
    return sets


def _blocked(problem: Problem, columns: Columns) -> Verdict:
    rules = [rule for rule in problem.space.sources if set(rule.columns) & set(columns)]
    listed = "; ".join(rule.sentence.rstrip(".") for rule in rules)
    names = " and ".join(map(str, columns))
    reason = (
        f"No plan was found under the rules, but one is once those on {names} are lifted: {listed}."
    )
    return Verdict("rules", reason, columns)


def _unblocked(problem: Problem, start: np.ndarray, outcome: Outcome) -> Verdict:
    if problem.goal.met(np.array(outcome.best_score)):
        return Verdict(
            "no_way",
            "The model accepts some states, but no way to them was found in the data: each one "
            f"tried crosses a gap where no patients are, or takes over {problem.max_steps} steps.",
        )
    gaps = [str(problem.schema.names[j]) for j in np.flatnonzero(np.isnan(start))]
    unmeasured = f"; a plan cannot change what is missing ({', '.join(gaps)})" if gaps else ""
    return Verdict(
        "budget", f"The search budget ran out before any state met the target{unmeasured}."
    )
