"""The second pass: the stages that turn proposals into a plan, and climbing a ladder of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.support import lowest_floors, step_is_supported
from recourse_graph.jit import map_split
from recourse_graph.search.context import Context
from recourse_graph.search.endpoint import EndpointFilter, cheapest_endpoints
from recourse_graph.search.first_pass import BY_DENSITY, Proposal, nearest_accepted
from recourse_graph.search.limits import (
    Searches,
    beyond_limits,
    confined,
    cost,
    on_the_way,
    search_at,
    subset,
)
from recourse_graph.search.order import BEAM
from recourse_graph.search.projection import project
from recourse_graph.search.room import with_room
from recourse_graph.search.routes import NO_PLAN, blend, follow, waypoints
from recourse_graph.table.schema import differs
from recourse_graph.tuning import LONG_PLAN, LOOSE_STRAIN

PATIENCE = 16  # endpoints that a search may find without an order before it gives up
LARGEST_CHANGES = 3  # of an endpoint without an order, each is left out in turn
NARROW_BEAM = 1  # enough to show that an order exists
LAST_WAYPOINTS = 4  # of a route, from one of which its endpoint must be in reach


class Draft(NamedTuple):
    """A plan before the gate."""

    states: np.ndarray
    route: list[int]
    gives_up: tuple[str, ...] = ()  # what its search was allowed to give up


@dataclass
class Findings:
    """What a search has found so far; each stage builds on it."""

    proposals: list[Proposal]
    closest: np.ndarray  # the best-scoring state seen
    margin: float = -np.inf  # its margin
    endpoint: np.ndarray | None = None  # the cheapest accepted one, which may have no order
    drafts: list[Draft] = field(default_factory=list)

    @classmethod
    def of(cls, start: np.ndarray, proposals: list[Proposal]) -> Findings:
        if proposals and proposals[0].accepted:
            return cls(proposals, proposals[0].end, 0.0)
        return cls(proposals, start)

    @property
    def seeds(self) -> list[np.ndarray]:
        return [proposal.end for proposal in self.proposals]

    @property
    def is_long(self) -> bool:
        states = self.drafts[0].states
        return bool(differs(states[-1], states[0]).sum() >= LONG_PLAN)

    @property
    def route(self) -> list[int]:
        return self.proposals[0].route if self.proposals else []


class Rung(NamedTuple):
    stage: Callable[[Context, Searches, Sequence[Findings]], list[np.ndarray]]  # states, or NO_PLAN
    gives_up: tuple[str, ...] = ()
    long_plans_too: bool = False  # whether a search with a long plan tries for a shorter one here
    roomy: bool = False  # whether each target must have room beyond it


def climb(
    ladder: Sequence[Rung],
    context: Context,
    searches: Searches,
    proposals: Sequence[list[Proposal]],
) -> list[Findings]:
    """Take each rung in turn, with the searches that still need it."""
    findings = list(map(Findings.of, searches.starts, proposals))
    for stage, gives_up, long_plans_too, roomy in ladder:
        places = [
            i
            for i, own in enumerate(findings)
            if not own.drafts or (long_plans_too and own.is_long)
        ]
        if not places or (gives_up == ("time",) and not context.timed):
            continue
        rest = relax(context, subset(searches, places), gives_up)
        rest = with_room(rest) if roomy else rest._replace(room=np.zeros_like(rest.room))
        waiting = [findings[i] for i in places]
        for i, states in zip(places, stage(context, rest, waiting), strict=True):
            if len(states) > 1 and _is_cheapest(searches, i, states[-1], findings[i].drafts):
                findings[i].drafts = [Draft(states, findings[i].route, gives_up)]
    return findings


def _is_cheapest(searches: Searches, i: int, end: np.ndarray, drafts: list[Draft]) -> bool:
    return all(cost(s := search_at(searches, i), end) < cost(s, d.states[-1]) for d in drafts)


def relax(context: Context, searches: Searches, gives_up: tuple[str, ...]) -> Searches:
    if "time" in gives_up:
        searches = searches._replace(least_shares=np.zeros_like(searches.least_shares))
    if "density" in gives_up:
        searches = searches._replace(
            floors=lowest_floors(context.graph.support, searches.floors),
            strains=searches.strains * LOOSE_STRAIN,
        )
    return searches


def direct(context: Context, searches: Searches, findings: Sequence[Findings]) -> list[np.ndarray]:
    """Find the cheapest endpoint, and order its changes."""
    found = note_endpoints(context, searches, findings)
    if searches.room.any():
        found = _without_idle_changes(context, searches, found)
    return map_split(lambda i: _ordered(context, searches, i, found[i]), len(found))


def _without_idle_changes(context: Context, searches: Searches, ends: np.ndarray) -> np.ndarray:
    """The ends, less any change that is there only to make room: that is not worth an action."""
    moved, undone = differs(ends, searches.starts), context.undo_each(searches, ends).undone
    optional = moved & ~searches.required & (moved.sum(axis=1, keepdims=True) > 1)
    if len(idle := np.flatnonzero((optional & (undone >= 0)).any(axis=1))):
        within = confined(subset(searches._replace(room=searches.room * 0), idle), ends[idle])
        again = cheapest_endpoints(context, within, list(ends[idle, None]))
        fewer = again.found & (
            differs(again.ends, within.starts).sum(axis=1) < moved[idle].sum(axis=1)
        )
        ends = ends.copy()
        ends[idle[fewer]] = again.ends[fewer]
    return ends


def note_endpoints(
    context: Context, searches: Searches, findings: Sequence[Findings]
) -> np.ndarray:
    """Each search's cheapest endpoint, or its start if there is none; `findings` keeps them too."""
    found = cheapest_endpoints(context, searches, [own.seeds for own in findings])
    for own, end, accepted, closest, margin in zip(findings, *found, strict=True):
        own.endpoint = end if accepted else own.endpoint
        if margin > own.margin:
            own.closest, own.margin = closest, margin
    return found.ends


def widen(context: Context, searches: Searches, findings: Sequence[Findings]) -> list[np.ndarray]:
    """Where `direct` found no endpoint, do the same from the best of many more nodes."""
    plans = {}
    if lost := [i for i, own in enumerate(findings) if own.endpoint is None]:
        rest = subset(searches, lost)
        wider = nearest_accepted(
            context, rest, BY_DENSITY, keep=8, n_goals=512, n_others=0, n_intact=2
        )
        for i, proposals in zip(lost, wider, strict=True):
            findings[i].proposals = proposals
        plans = dict(zip(lost, direct(context, rest, [findings[i] for i in lost]), strict=True))
    return [plans.get(i, NO_PLAN) for i in range(len(findings))]


def reseed(
    context: Context, searches: Searches, findings: Sequence[Findings], patience: int = PATIENCE,
    n_left_out: int = LARGEST_CHANGES,
) -> list[np.ndarray]:  # fmt: skip
    """Search again from other seeds, and take only an endpoint whose changes have an order."""
    narrow: dict[int, np.ndarray] = {}

    def has_order(i: int, end: np.ndarray) -> bool:
        if len(states := _ordered(context, searches, i, end, NARROW_BEAM)):
            narrow[i] = states
        return len(states) > 0

    others = _without_each_change(context, searches, findings, n_left_out)
    ends = _search_again(context, searches, findings, EndpointFilter(has_order, patience), others)
    plans = {i: _ordered(context, searches, i, end) for i, end in ends.items()}
    return [
        plans[i] if len(plans.get(i, ())) else narrow.get(i, NO_PLAN) for i in range(len(findings))
    ]


def along_route(
    context: Context, searches: Searches, findings: Sequence[Findings]
) -> list[np.ndarray]:
    """Follow the first pass's route, to the cheapest endpoint that is in reach of its last part."""
    each = [search_at(searches, i) for i in range(len(findings))]
    routes = [blend(context, own.route, s.stay) for own, s in zip(findings, each, strict=True)]

    def in_reach(i: int, end: np.ndarray) -> bool:
        last = waypoints(searches, i, routes[i][-LAST_WAYPOINTS:], end)[-2::-1]
        patient = context.graph.support, each[i].floors, each[i].stay
        return not context.discloses(each[i], end[None]) and any(
            step_is_supported(*patient, point, end) for point in last
        )

    ends = _search_again(context, searches, findings, EndpointFilter(in_reach, PATIENCE), {})

    def plan(i: int) -> np.ndarray:
        return follow(context, each[i], waypoints(searches, i, routes[i], ends[i]))

    return map_split(lambda i: plan(i) if i in ends else NO_PLAN, len(each), grain=2)


def _without_each_change(
    context: Context, searches: Searches, findings: Sequence[Findings], count: int
) -> dict[int, list[np.ndarray]]:
    """Endpoints that each do without one of the largest changes, which may be what has no order."""
    pairs = zip(searches.starts, findings, strict=True)
    ends = np.array([start if own.endpoint is None else own.endpoint for start, own in pairs])
    sizes = context.schema.gaps(searches.starts, ends) * ~searches.required
    ranks = np.argsort(-sizes, axis=1, kind="stable").argsort(axis=1)
    owners, columns = np.nonzero((sizes > 0) & (ranks < count))
    if not len(owners):
        return {}
    variants, each = subset(searches, owners), np.arange(len(owners))
    variants.limits[each, :, columns] = np.inf, -np.inf
    seeds = [[row] for row in project(variants, each, ends[owners])]
    others = cheapest_endpoints(context, variants, seeds)
    return {i: list(others.ends[others.found & (owners == i)]) for i in set(owners.tolist())}


def _search_again(
    context: Context,
    searches: Searches,
    findings: Sequence[Findings],
    test: EndpointFilter,
    more_seeds: Mapping[int, list[np.ndarray]],
) -> dict[int, np.ndarray]:
    """Where the model has accepted a state, the cheapest endpoint that passes the test, if any.

    Seeds are that state, the proposals, and points between those, where data tend to be dense.
    """
    stuck, seeds = [], []
    for i, own in enumerate(findings):
        if own.margin >= 0:
            end = own.closest if own.endpoint is None else own.endpoint
            nodes = [proposal.route[-1] for proposal in own.proposals if proposal.route]
            others = [*blend(context, nodes, searches.stays[i], context.goal_nodes), *own.seeds]
            slides = ~searches.rules.listed[searches.rule_sets[i]]
            halfway = np.where(slides, (end + (others or [end])[0]) / 2, end)
            rows = [end, np.where(end == searches.starts[i], end, halfway), halfway, *others]
            rows += more_seeds.get(i, [])
            stuck.append(i)
            seeds.append(project(searches, np.full(len(rows), i), np.array(rows)))
    if not stuck:
        return {}
    among_stuck = test._replace(admits=lambda n, end: test.admits(stuck[n], end))
    again = cheapest_endpoints(context, subset(searches, stuck), seeds, among_stuck)
    return {i: end for i, end, found in zip(stuck, again.ends, again.found, strict=True) if found}


def _ordered(
    context: Context, searches: Searches, i: int, end: np.ndarray, beam: int = BEAM
) -> np.ndarray:
    search = search_at(searches, i)
    states = context.order(search, search.start, end, beam)
    if search.urgent.any() and len(states):
        states = _urgent_first(context, on_the_way(subset(searches, [i])), states, beam)
    return NO_PLAN if context.discloses(search, states) else states


def _urgent_first(context: Context, way: Searches, states: np.ndarray, beam: int) -> np.ndarray:
    """If the plan does anything before what `must_end` asks, start with the least that is asked.

    A value whose last target must wait for others can often be made safe at once.
    """
    search, urgent = search_at(way, 0), way.urgent[0]
    wrong = beyond_limits(way, np.zeros(len(states), int), states)[:, urgent].sum(axis=1) > 0
    aside = ~differs(states[1:], states[:-1])[:, urgent].any(axis=1)
    if not (wrong[:-1] & aside).any():
        return states
    safe = context.order(search, search.start, project(way, [0], way.starts)[0], beam)
    if not 0 < len(safe) <= wrong.sum():  # it waits only for what it needs
        return states
    rest = context.order(search, safe[-1], states[-1], beam)
    return np.vstack([safe, rest[1:]]) if len(rest) else NO_PLAN
