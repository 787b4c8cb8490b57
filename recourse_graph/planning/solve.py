"""From patients who need a plan to their plans: first pass, ladder, alternatives, gate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recourse_graph.jit import run_split
from recourse_graph.methods.base import Method
from recourse_graph.model.black_box import BlackBox
from recourse_graph.model.sweep import margin_scale
from recourse_graph.planning.gate import Outcome, gate
from recourse_graph.search.alternatives import add_alternatives, choose
from recourse_graph.search.context import Context
from recourse_graph.search.first_pass import Proposal
from recourse_graph.search.limits import Searches, confined, subset
from recourse_graph.search.routes import raw_route
from recourse_graph.search.stages import (
    Draft,
    Progress,
    Rung,
    along_route,
    climb,
    direct,
    note_endpoints,
    relaxed,
    reseed,
    widen,
)

# Each rung is tried on the patients who still have no plan. experiments/ablation.py shows what
# each one earns.
LADDER = (
    Rung(direct),
    Rung(widen),
    Rung(reseed),
    Rung(along_route),
    Rung(direct, gives_up=("time",)),
    Rung(reseed, gives_up=("time",)),
    Rung(along_route, gives_up=("time",)),
    Rung(direct, gives_up=("time", "density")),
    Rung(reseed, gives_up=("time", "density")),
    Rung(along_route, gives_up=("time", "density")),
)
SAFETY = 1e-7  # kept above the threshold once the model has overruled a search


class Request(NamedTuple):
    method: Method
    n_plans: int = 1
    refine: bool = True


def solve(context: Context, searches: Searches, request: Request) -> list[Outcome]:
    """Search, and let the gate decide. Where it overrules a search, ask the model itself."""
    outcomes = _search_and_gate(context, searches, request)
    if overruled := [i for i, outcome in enumerate(outcomes) if outcome.overruled]:
        scale = margin_scale(context.goal, context.graph.scores, -SAFETY)
        careful = replace(context, predictor=BlackBox(context.scorer, scale))
        again = _search_and_gate(careful, subset(searches, overruled), request)
        for i, outcome in zip(overruled, again, strict=True):
            outcomes[i] = outcome if outcome.plans else outcomes[i]
    return outcomes


def search(
    context: Context, searches: Searches, request: Request
) -> tuple[list[list[Draft]], list[np.ndarray]]:
    """Each patient's drafts, best first, and the best-scoring state that was seen for them."""
    method, n_plans, refine = request
    proposals = method.propose(context, searches, n_plans, refine)
    progress = list(map(Progress.of, searches.starts, proposals))
    if not refine:
        pools = _raw_routes(context, searches, progress, request)
    elif method.confined:
        pools = _within_proposals(context, searches, proposals)
        _climb_for_the_rest(context, searches, progress, pools, allowed=("method",))
    else:
        pools = [[] for _ in progress]
        _climb_for_the_rest(context, searches, progress, pools, allowed=())
        add_alternatives(context, searches, proposals, pools, n_plans)
    chosen = [
        choose(context.schema, searches, i, pool, n_plans, refine) for i, pool in enumerate(pools)
    ]
    return chosen, [own.closest for own in progress]


def _search_and_gate(context: Context, searches: Searches, request: Request) -> list[Outcome]:
    count = len(searches.starts)
    pools: list[list[Draft]] = [[]] * count
    closest = list(searches.starts)

    def search_part(begin: int, end: int) -> None:
        part = subset(searches, range(begin, end))
        pools[begin:end], closest[begin:end] = search(context, part, request)

    if context.predictor.calls_model:
        search_part(0, count)
    else:
        run_split(search_part, count)
    return gate(context, searches, pools, closest, request.refine)


def _climb_for_the_rest(
    context: Context,
    searches: Searches,
    progress: Sequence[Progress],
    pools: list[list[Draft]],
    allowed: tuple[str, ...],
) -> None:
    rest = [i for i, pool in enumerate(pools) if not pool]
    drafts = climb(LADDER, context, subset(searches, rest), [progress[i] for i in rest])
    for i, draft in zip(rest, drafts, strict=True):
        pools[i] += [draft._replace(allowed=allowed + draft.allowed)] if draft else []


def _within_proposals(
    context: Context, searches: Searches, proposals: Sequence[list[Proposal]]
) -> list[list[Draft]]:
    """One search for each accepted proposal, which may only drop and shrink its changes."""
    pools: list[list[Draft]] = [[] for _ in proposals]
    if pairs := [(i, p) for i, offered in enumerate(proposals) for p in offered if p.accepted]:
        each = confined(
            subset(searches, [i for i, _ in pairs]), np.array([p.end for _, p in pairs])
        )
        progress = [Progress.of(searches.starts[i], [proposal]) for i, proposal in pairs]
        strict = [rung for rung in LADDER if not rung.gives_up]
        for (i, _), draft in zip(pairs, climb(strict, context, each, progress), strict=True):
            pools[i] += [draft] if draft else []
    return pools


def _raw_routes(
    context: Context, searches: Searches, progress: Sequence[Progress], request: Request
) -> list[list[Draft]]:
    """The routes to the accepted proposals. With none, the best one's, and on to an endpoint."""
    ends = [[(p.end, p.route) for p in own.proposals if p.accepted] for own in progress]
    if short := [i for i, own in enumerate(ends) if not own]:
        rest = relaxed(context, subset(searches, short), ("density",))
        note_endpoints(context, rest, [progress[i] for i in short])
    pools: list[list[Draft]] = [[] for _ in progress]
    for i, own in enumerate(progress):
        allowed = ("method",) * (request.method.confined and not ends[i])
        for end, route in ends[i] if own.endpoint is None else [(own.endpoint, own.route)]:
            if len(states := raw_route(context, searches, i, route, end)) > 1:
                pools[i].append(Draft(states, route, allowed))
                if request.n_plans == 1:
                    break
    return pools
