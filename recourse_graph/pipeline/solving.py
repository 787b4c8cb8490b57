"""People -> proposals -> second pass -> selection -> the last check."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recourse_graph.graph.evidence import tally_actions
from recourse_graph.graph.support import step_density
from recourse_graph.jit import run_split
from recourse_graph.methods.base import Method
from recourse_graph.model.margins import make_link
from recourse_graph.model.probing import ModelOracle
from recourse_graph.search.alternatives import choose, rethink_long, widen
from recourse_graph.search.endpoints import cheapest_endpoints
from recourse_graph.search.problem import Problem, Proposal
from recourse_graph.search.routes import raw_route, waypoints
from recourse_graph.search.second_pass import Way, confined, refine, relaxed
from recourse_graph.search.tasks import Tasks, subset

SAFETY = 1e-7  # kept above the threshold on a second try


class Request(NamedTuple):
    method: Method
    n_plans: int = 1
    refine: bool = True


@dataclass
class Outcome:
    checked: list[tuple[Way, np.ndarray]]  # each way with the model's scores, best first
    best_score: float


def solve(
    problem: Problem, starts: np.ndarray, stays: np.ndarray, request: Request, retry: bool = True
) -> list[Outcome]:
    """Plans for people who do not meet the goal yet."""
    pools: list[list[Way]] = [[] for _ in starts]
    closest = np.empty_like(starts)

    def search(begin: int, end: int) -> None:
        tasks = problem.tasks(starts[begin:end], stays[begin:end])
        proposals = request.method.propose(problem, tasks, request.n_plans, request.refine)
        gather = _refined_pools if request.refine else _raw_pools
        found, closest[begin:end] = gather(problem, tasks, proposals, request)
        for i, pool in enumerate(found, begin):
            chosen = choose(problem, pool, request.n_plans, request.refine)
            pools[i] = [with_evidence(problem, pool[n], stays[i]) for n in chosen]

    # The user's model is only ever called from the caller's thread.
    if problem.oracle.exact:
        run_split(search, len(starts))
    else:
        search(0, len(starts))
    outcomes = last_check(problem, pools, closest)
    # The model overruled the search, by rounding at the threshold: ask the model alone.
    overruled = [
        i
        for i, pool in enumerate(pools)
        if len(outcomes[i].checked) < len(pool) and np.isfinite(outcomes[i].best_score)
    ]
    if overruled and retry:
        link = make_link(problem.goal, problem.network.scores, -SAFETY)
        strict = replace(problem, oracle=ModelOracle(problem.scorer, problem.space.lattice, link))
        again = solve(strict, starts[overruled], stays[overruled], request, retry=False)
        for i, outcome in zip(overruled, again, strict=True):
            first_stands = outcomes[i].checked and outcomes[i].checked[0][0] is pools[i][0]
            outcomes[i] = outcomes[i] if first_stands or not outcome.checked else outcome
    for outcome, stay in zip(outcomes, stays, strict=True) if request.refine else ():
        outcome.checked = [_cut_short(problem, *pair, stay) for pair in outcome.checked]
    return outcomes


def _cut_short(problem: Problem, way: Way, scores: np.ndarray, stay: int) -> tuple[Way, np.ndarray]:
    """The way up to the first state that meets the goal, if the rules let it end there."""
    length = int(problem.goal.met(scores).argmax()) + 1
    if not 1 < length < len(scores) or problem.space.broken(way.states[:length]):
        return way, scores
    return with_evidence(problem, way._replace(states=way.states[:length]), stay), scores[:length]


def with_evidence(problem: Problem, way: Way, stay: int) -> Way:
    history, schema = problem.network.history, problem.schema
    if not len(history.stays):
        return way
    scaled = way.states / schema.spread
    return way._replace(tallies=tally_actions(history, scaled, schema.is_category, stay))


def last_check(
    problem: Problem, pools: Sequence[Sequence[Way]], closest: np.ndarray
) -> list[Outcome]:
    """Keep only the ways that the user's own model and rules accept, in one call of the model."""
    parts = [[way.states for way in pool] or [closest[i : i + 1]] for i, pool in enumerate(pools)]
    scores, _ = problem.scorer.attempt(np.concatenate([s for part in parts for s in part]))
    met, shortfall = (
        problem.goal.met(scores),
        np.nan_to_num(problem.goal.shortfall(scores), nan=np.inf),
    )
    outcomes, end = [], 0
    for pool, part in zip(pools, parts, strict=True):
        checked, first = [], end
        for place, states in enumerate(part):
            end += len(states)
            own = scores[end - len(states) : end]
            if (
                pool
                and met[end - 1]
                and np.isfinite(own).all()
                and not problem.space.broken(states)
            ):
                checked.append((pool[place], own.copy()))
        outcomes.append(Outcome(checked, float(scores[first + shortfall[first:end].argmin()])))
    return outcomes


def _refined_pools(
    problem: Problem, tasks: Tasks, proposals: list[list[Proposal]], request: Request
) -> tuple[list[list[Way]], np.ndarray]:
    pools: list[list[Way]] = [[] for _ in proposals]
    closest = tasks.starts.copy()
    timed, method = len(problem.network.history.moves) > 0, request.method
    flowing = replace(problem, with_flow=True)

    def lacking() -> list[int]:
        return [i for i, pool in enumerate(pools) if not pool]

    def attempt(rules: Problem, people: list[int], sparse: bool = False) -> None:
        if people:
            rest = relaxed(problem, subset(tasks, people)) if sparse else subset(tasks, people)
            ways, closest[people] = refine(rules, rest, [proposals[i] for i in people], sparse)
            for i, way in zip(people, ways, strict=True):
                pools[i] += [way] if way else []

    # Each attempt asks less than the one before, of those who still have no plan.
    if method.confined:
        _refine_each(flowing, tasks, proposals, pools)
    attempt(flowing, lacking())
    if not method.confined and (people := lacking()):
        wider = method.propose(problem, subset(tasks, people), 1, False)
        for i, offered in zip(people, wider, strict=True):
            proposals[i] = offered
        attempt(flowing, [i for i in people if proposals[i] and proposals[i][0].accepted])
    attempt(problem, lacking() if timed else [])
    attempt(problem, lacking(), sparse=True)
    if not method.confined:
        rethink_long(flowing, tasks, proposals, pools)
        widen(flowing, tasks, proposals, pools, request.n_plans)
    for i, offered in enumerate(proposals):
        if not pools[i] and offered and offered[0].accepted:
            closest[i] = offered[0].end
    return pools, closest


def _refine_each(
    problem: Problem, tasks: Tasks, proposals: list[list[Proposal]], pools: list[list[Way]]
) -> None:
    """Refine each accepted proposal on its own, and put the cheapest result first."""
    pairs = [(i, p) for i, offered in enumerate(proposals) for p in offered if p.accepted]
    if not pairs:
        return
    owners, ends = np.array([i for i, _ in pairs]), np.array([p.end for _, p in pairs])
    each = confined(subset(tasks, owners), ends, problem.space.lattice.nominal)
    for i, way in zip(owners, refine(problem, each, [[p] for _, p in pairs]).ways, strict=True):
        pools[i] += [way] if way else []
    for pool in pools:
        pool.sort(key=lambda way: problem.space.cost(way.states[0], way.states[-1]))


def _raw_pools(
    problem: Problem, tasks: Tasks, proposals: list[list[Proposal]], request: Request
) -> tuple[list[list[Way]], np.ndarray]:
    closest = tasks.starts.copy()
    accepted = [[proposal for proposal in offered if proposal.accepted] for offered in proposals]
    if len(lacking := np.flatnonzero([not offered for offered in accepted])):
        seeds = [[proposal.end for proposal in proposals[i]] for i in lacking]
        rest = relaxed(problem, subset(tasks, lacking))
        ends, found, closest[lacking] = cheapest_endpoints(problem, rest, seeds)
        for i, end in zip(lacking[found], ends[found], strict=True):
            accepted[i] = [Proposal(end, proposals[i][0].route if proposals[i] else [], True)]
    pools: list[list[Way]] = [[] for _ in proposals]
    for i, offered in enumerate(accepted):
        for end, route, _ in offered:
            if request.n_plans == 1 and pools[i]:
                break
            stay, floor = tasks.stays[i], tasks.floors[i]
            states = raw_route(problem, waypoints(problem, tasks, i, route, end), floor, stay)
            if len(states) > 1:
                steps = pairwise(states)
                sparse = any(
                    step_density(problem.cloud, *s, stay, floor, floor) < floor for s in steps
                )
                pools[i].append(Way(states, route, sparse))
    return pools, closest
