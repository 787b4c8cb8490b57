"""The last check, which every plan passes, whatever method or call it came from.

The search has asked the same questions on the way, but nothing that it says is taken on trust:
the scores are the user's model's, and what a plan gave up is read off its own states.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.evidence import tally_actions
from recourse_graph.graph.support import lowest_floors, plan_is_supported
from recourse_graph.jit import map_split
from recourse_graph.results.plan import Plan
from recourse_graph.rules.checks import RuleArrays, find_breaches
from recourse_graph.search.alternatives import levers
from recourse_graph.search.context import Context
from recourse_graph.search.leeway import find_leeway
from recourse_graph.search.limits import Searches, cost, search_at, torn, within_limits
from recourse_graph.search.order import goes_with_time
from recourse_graph.search.stages import Draft, Findings
from recourse_graph.tuning import LOOSE_STRAIN


class Outcome(NamedTuple):
    plans: list[Plan]  # best first
    best_score: float
    closest: np.ndarray | None = None  # the best-scoring state that a search saw
    overruled: bool = False  # the model scored the best draft, and it did not pass


class Judged(NamedTuple):
    """For each state of a draft."""

    followed: np.ndarray
    scores: np.ndarray
    may_end: np.ndarray  # whether the limits let a plan end there
    torn: np.ndarray


def gate(
    context: Context, searches: Searches, findings: Sequence[Findings], refined: bool
) -> list[Outcome]:
    """The drafts that pass, in one call of the model. With none, the closest state is scored."""
    parts = [[draft.states for draft in own.drafts] or [own.closest[None]] for own in findings]
    states = np.concatenate([own for part in parts for own in part])
    firsts = [0, *accumulate(sum(map(len, part)) for part in parts)]
    owners = np.repeat(np.arange(len(parts)), np.diff(firsts))
    may_end, apart = within_limits(searches, owners, states), torn(searches, owners, states)
    if refined and apart.any():
        may_end &= ~torn(searches._replace(strains=searches.strains * LOOSE_STRAIN), owners, states)
    for i, own in enumerate(findings):
        if not own.drafts and not may_end[firsts[i]]:
            states[firsts[i]] = searches.starts[i]
    followed = context.followers(searches.starts, owners, states)
    scores = context.scorer(followed)
    scores[(np.isnan(followed) != np.isnan(states)).any(axis=1)] = np.nan  # a formula is undefined
    shortfall = np.nan_to_num(context.goal.shortfall(scores), nan=np.inf)

    def decide(i: int) -> Outcome:
        first, plans = firsts[i], []
        for draft in findings[i].drafts:
            own, first = slice(first, first + len(draft.states)), first + len(draft.states)
            judged = Judged(followed[own], scores[own], may_end[own], apart[own])
            plans.append(_passed(context, searches, i, draft, judged, refined))
        best = float(scores[firsts[i] + shortfall[firsts[i] : firsts[i + 1]].argmin()])
        overruled = bool(plans) and plans[0] is None and np.isfinite(scores[firsts[i]])
        return Outcome(
            _best_first(searches, i, list(filter(None, plans))),
            best,
            findings[i].closest,
            overruled,
        )

    return map_split(decide, len(findings))


def add_ranges(context: Context, searches: Searches, outcomes: Sequence[Outcome]) -> None:
    """Give every plan its targets as ranges."""
    places = [(i, n) for i, outcome in enumerate(outcomes) for n in range(len(outcome.plans))]
    if places:
        owners, plans = np.array([i for i, _ in places]), [outcomes[i].plans[n] for i, n in places]
        found = find_leeway(context, searches, owners, [plan.values for plan in plans])
        for (i, n), plan, ranges, proved in zip(places, plans, *found, strict=True):
            check = "proved" if proved else "sampled"
            outcomes[i].plans[n] = replace(plan, ranges=ranges, range_check=check)


def _passed(
    context: Context, searches: Searches, i: int, draft: Draft, judged: Judged, refined: bool
) -> Plan | None:
    """The draft as a plan, if it passes on the model's scores, the rules, disclosure and density.

    A raw route was asked for as other patients' rows, wherever they lie, and is marked as such. A
    search with a concession is for a partial plan, which must come nearer the goal but fall short.
    """
    followed, scores, may_end, apart = judged
    search, states, met = search_at(searches, i), draft.states, context.goal.met(scores)
    support, stay = context.graph.support, search.stay
    if refined and any(met[1:-1]):
        length = _enough_states(search.rules, states, met & may_end & ~apart)
        states, scores, met = states[:length], scores[:length], met[:length]
    partial = bool(searches.concessions[i])
    if met[-1] == partial or (partial and np.diff(context.goal.shortfall(scores[[0, -1]])) >= 0):
        return None
    obeys = may_end[len(states) - 1] and not find_breaches(search.rules, states).any()
    if not obeys or not np.isfinite(scores).all():
        return None
    if refined and (len(states) > context.max_steps + 1 or context.discloses(search, states)):
        return None
    relaxed = ["method"] * ("method" in draft.gives_up)
    if refined and context.timed and not goes_with_time(search, context.order_data, states, states):
        relaxed.append("time")
    if apart[len(states) - 1] or not plan_is_supported(support, search.floors, stay, states):
        lowest = lowest_floors(support, search.floors)
        if refined and not plan_is_supported(support, lowest, stay, states):
            return None
        relaxed.append("density")
    route = tuple(context.graph.rows[draft.route].tolist())
    return make_plan(
        context,
        followed[: len(states)].copy(),
        scores.copy(),
        stay,
        refined,
        tuple(relaxed),
        route,
        partial,
    )


def _enough_states(rules: RuleArrays, states: np.ndarray, may_end: np.ndarray) -> int:
    """A plan ends at the first state that meets the goal, if the rules let it end there."""
    lengths: list[int] = (np.flatnonzero(may_end[1:]) + 2).tolist()
    return next((n for n in lengths if not find_breaches(rules, states[:n]).any()), len(states))


def _best_first(searches: Searches, i: int, plans: list[Plan]) -> list[Plan]:
    """By what they gave up, then by cost. Of two that were cut short to the same, the better."""
    if len(plans) < 2:
        return plans
    search, kept = search_at(searches, i), dict[Hashable, Plan]()
    for plan in sorted(plans, key=lambda p: (len(p.relaxed), cost(search, p.values[-1]))):
        same = levers(plan.schema, plan.values) if plan.refined else plan.values[-1].tobytes()
        kept.setdefault(same, plan)
    return list(kept.values())


def make_plan(
    context: Context, followed: np.ndarray, scores: np.ndarray, stay: int, refined: bool = True,
    relaxed: tuple[str, ...] = (), route: tuple[int, ...] = (), partial: bool = False,
) -> Plan:  # fmt: skip
    schema, history, tallies = context.schema, context.order_data.history, None
    states = np.where(schema.is_computed, followed[0], followed)
    if len(history.stays):
        tallies = tally_actions(history, states / schema.spread, schema.is_category, stay)
    distance = float(schema.gaps(states[0], states[-1]).sum())
    return Plan(
        schema, states, followed, scores, distance, tallies, refined, relaxed, route, partial
    )
