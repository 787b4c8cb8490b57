"""From patients who need a plan to their plans: first pass, ladder, alternatives, gate."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recourse_graph.jit import run_split
from recourse_graph.methods.base import Method
from recourse_graph.methods.graph import Graph
from recourse_graph.model.black_box import BlackBox
from recourse_graph.model.sweep import margin_scale
from recourse_graph.planning.gate import Outcome, add_ranges, gate
from recourse_graph.search.alternatives import add_alternatives, choose
from recourse_graph.search.context import Context
from recourse_graph.search.first_pass import Proposal
from recourse_graph.search.limits import Searches, confined, subset
from recourse_graph.search.routes import raw_route
from recourse_graph.search.stages import (
    Draft,
    Findings,
    Rung,
    along_route,
    climb,
    direct,
    note_endpoints,
    relax,
    reseed,
    widen,
)

# Each rung is for the patients who still have no plan; experiments/ablation.py shows what it earns.
LADDER = (
    Rung(direct, roomy=True),
    Rung(widen),
    Rung(reseed, long_plans_too=True),
    Rung(along_route),
    Rung(along_route, gives_up=("time",)),
    Rung(direct, gives_up=("density",)),
    Rung(along_route, gives_up=("time", "density")),
)
SAFETY = 1e-7  # kept above the threshold once the model has overruled a search


class Request(NamedTuple):
    method: Method
    n_plans: int = 1
    refine: bool = True
    with_ranges: bool = True  # whether refined plans get their targets as ranges


def solve(context: Context, searches: Searches, request: Request) -> list[Outcome]:
    """Search, and let the gate decide. Where it overrules a search, ask the model itself."""
    outcomes = _attempt(context, searches, request)
    if overruled := [i for i, outcome in enumerate(outcomes) if outcome.overruled]:
        scale = margin_scale(context.goal, context.graph.scores, -SAFETY)
        careful = replace(context, surrogate=BlackBox(context.scorer, context.followers, scale))
        again = _attempt(careful, subset(searches, overruled), request)
        for i, outcome in zip(overruled, again, strict=True):
            outcomes[i] = outcome if outcome.plans else outcomes[i]
    return outcomes


def _attempt(context: Context, searches: Searches, request: Request) -> list[Outcome]:
    outcomes = gate(context, searches, _in_threads(context, searches, request), request.refine)
    if request.refine and request.with_ranges:
        add_ranges(context, searches, outcomes)
    return outcomes


def find_drafts(context: Context, searches: Searches, request: Request) -> list[Findings]:
    """The first pass, the ladder, then alternatives. Each patient's drafts end up best first."""
    method, n_plans, refine, _ = request
    proposals = method.propose(context, searches, n_plans, refine)
    if not refine:
        findings = _raw_routes(context, searches, proposals, request)
    elif method.confined:
        findings = _within_proposals(context, searches, proposals, n_plans)
    else:
        findings = climb(LADDER, context, searches, proposals)
        add_alternatives(context, searches, findings, n_plans)
    for i, own in enumerate(findings):
        own.drafts = choose(context.schema, searches, i, own.drafts, n_plans, refine)
    return findings


def _in_threads(context: Context, searches: Searches, request: Request) -> list[Findings]:
    """`find_drafts`, spread over the cores unless it calls the user's model."""
    if context.surrogate.calls_model:
        return find_drafts(context, searches, request)
    parts: dict[int, list[Findings]] = {}

    def search_part(begin: int, end: int) -> None:
        parts[begin] = find_drafts(context, subset(searches, range(begin, end)), request)

    run_split(search_part, len(searches.starts))
    return [own for begin in sorted(parts) for own in parts[begin]]


def _within_proposals(
    context: Context, searches: Searches, proposals: Sequence[list[Proposal]], n_plans: int
) -> list[Findings]:
    """One search for each accepted proposal, which may only drop and shrink its changes.

    A patient who gets no plan that way gives up the method, and gets the default one's plans.
    """
    findings = list(map(Findings.of, searches.starts, proposals))
    if pairs := [(i, p) for i, offered in enumerate(proposals) for p in offered if p.accepted]:
        owners, ends = [i for i, _ in pairs], np.array([p.end for _, p in pairs])
        each = confined(subset(searches, owners), ends)
        strict = [r for r in LADDER if not r.gives_up]
        for i, own in zip(
            owners, climb(strict, context, each, [[p] for _, p in pairs]), strict=True
        ):
            findings[i].drafts += own.drafts
    if lost := [i for i, own in enumerate(findings) if not own.drafts]:
        rest = subset(searches, lost)
        general = Graph().propose(context, rest, 1, True)
        both = [offered + proposals[i][:1] for i, offered in zip(lost, general, strict=True)]
        add_alternatives(context, rest, found := climb(LADDER, context, rest, both), n_plans)
        for i, own in zip(lost, found, strict=True):
            own.drafts = [d._replace(gives_up=("method", *d.gives_up)) for d in own.drafts]
            findings[i] = own
    return findings


def _raw_routes(
    context: Context, searches: Searches, proposals: Sequence[list[Proposal]], request: Request
) -> list[Findings]:
    """The routes to the accepted proposals. With none, the best one's, and on to an endpoint."""
    findings = list(map(Findings.of, searches.starts, proposals))
    ends = [[(p.end, p.route) for p in offered if p.accepted] for offered in proposals]
    if short := [i for i, own in enumerate(ends) if not own]:
        rest = relax(context, subset(searches, short), ("density",))
        note_endpoints(context, rest, [findings[i] for i in short])
    for i, own in enumerate(findings):
        gives_up = ("method",) * (request.method.confined and not ends[i])
        for end, route in ends[i] if own.endpoint is None else [(own.endpoint, own.route)]:
            if len(states := raw_route(context, searches, i, route, end)) > 1:
                own.drafts.append(Draft(states, route, gives_up))
                if request.n_plans == 1:
                    break
    return findings
