"""The last check, which every plan passes, whatever method or call it came from.

The search has asked the same questions on the way, but nothing that it says is taken on trust:
the scores are the user's model's, and what a plan gave up is read off its own states.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.evidence import tally_actions
from recourse_graph.graph.support import lowest_floors, plan_is_supported
from recourse_graph.jit import map_split
from recourse_graph.results.plan import Plan
from recourse_graph.rules.checks import find_breaches
from recourse_graph.search.context import Context
from recourse_graph.search.limits import Search, Searches, cost, has_required, search_at
from recourse_graph.search.order import goes_with_time
from recourse_graph.search.stages import Draft


class Outcome(NamedTuple):
    plans: list[Plan]  # best first
    best_score: float
    overruled: bool = False  # the model scored the best draft, and it did not pass


def gate(
    context: Context,
    searches: Searches,
    pools: Sequence[Sequence[Draft]],
    closest: Sequence[np.ndarray],
    refined: bool,
) -> list[Outcome]:
    """The drafts that pass, in one call of the model. With no draft, the closest state is scored."""
    each = [search_at(searches, i) for i in range(len(pools))]
    passed = map_split(
        lambda i: [_inspect(context, each[i], d, refined) for d in pools[i]], len(pools)
    )
    parts = [
        [d.states for d in pool] or [row[None]] for pool, row in zip(pools, closest, strict=True)
    ]
    every = [states for part in parts for states in part]
    scores = context.scorer(np.concatenate(every))
    met, shortfall = (
        context.goal.met(scores),
        np.nan_to_num(context.goal.shortfall(scores), nan=np.inf),
    )
    outcomes, end = [], 0
    for i, part in enumerate(parts):
        first, plans = end, []
        for place, states in enumerate(part):
            begin, end = end, end + len(states)
            plan, length = passed[i][place] if pools[i] else None, len(states)
            if refined and met[begin + 1 : end - 1].any():
                length = _enough_states(searches, i, states, met[begin:end])
                plan = _inspect(
                    context, each[i], pools[i][place]._replace(states=states[:length]), refined
                )
            own = scores[begin : begin + length].copy()
            accepted = plan and met[begin + length - 1] and np.isfinite(own).all()
            plans.append(replace(plan, scores=own) if plan and accepted else None)
        overruled = bool(pools[i]) and plans[0] is None and np.isfinite(scores[first])
        best_score = float(scores[first + shortfall[first:end].argmin()])
        outcomes.append(
            Outcome(_best_first(each[i], list(filter(None, plans))), best_score, overruled)
        )
    return outcomes


def _enough_states(searches: Searches, i: int, states: np.ndarray, met: np.ndarray) -> int:
    """A plan ends at the first state that meets the goal, if the rules let it end there."""
    rules, may_end = search_at(searches, i).rules, met & has_required(searches, [i], states)
    lengths: list[int] = (np.flatnonzero(may_end[1:]) + 2).tolist()
    return next((n for n in lengths if not find_breaches(rules, states[:n]).any()), len(states))


def _inspect(context: Context, search: Search, draft: Draft, refined: bool) -> Plan | None:
    """The draft as a plan without scores, if it passes on rules, disclosure and density.

    A raw route was asked for as other patients' rows, wherever they lie, and is marked as such.
    """
    states, support, stay = draft.states, context.graph.support, search.stay
    if find_breaches(search.rules, states).any():
        return None
    if refined and (len(states) > context.max_steps + 1 or context.discloses(search, states)):
        return None
    relaxed = ["method"] * ("method" in draft.allowed)
    if refined and context.timed and not goes_with_time(search, context.order_data, states, states):
        relaxed.append("time")
    if not plan_is_supported(support, search.floors, stay, states):
        lowest = lowest_floors(support, search.floors)
        if refined and not plan_is_supported(support, lowest, stay, states):
            return None
        relaxed.append("density")
    route = tuple(context.graph.rows[draft.route].tolist())
    return make_plan(context, states, np.empty(0), stay, refined, tuple(relaxed), route)


def _best_first(search: Search, plans: list[Plan]) -> list[Plan]:
    """By what they gave up, then by cost. Of two that were cut short to one end, the better."""
    if len(plans) < 2:
        return plans
    by_end: dict[bytes, Plan] = {}
    for plan in sorted(plans, key=lambda p: (len(p.relaxed), cost(search, p.values[-1]))):
        by_end.setdefault(plan.values[-1].tobytes(), plan)
    return list(by_end.values())


def make_plan(
    context: Context, states: np.ndarray, scores: np.ndarray, stay: int, refined: bool = True,
    relaxed: tuple[str, ...] = (), route: tuple[int, ...] = (),
) -> Plan:  # fmt: skip
    schema, history, tallies = context.schema, context.order_data.history, None
    if len(history.stays):
        tallies = tally_actions(history, states / schema.spread, schema.is_category, stay)
    distance = float(schema.gaps(states[0], states[-1]).sum())
    return Plan(schema, states, scores, distance, tallies, refined, relaxed, route)
