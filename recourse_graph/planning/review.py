"""Plans and endpoints that come from the user: checking, measuring and ordering them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from recourse_graph.graph.density import ENDLESS, NO_STAY
from recourse_graph.graph.support import MOST_CHECKS, NO_FLOOR, lowest_density, pairs_hold
from recourse_graph.methods.base import Method
from recourse_graph.planning.engine import Engine
from recourse_graph.planning.gate import make_plan
from recourse_graph.planning.solve import Request, solve
from recourse_graph.results.cohort import Recourse
from recourse_graph.results.plan import Plan
from recourse_graph.results.review import Metrics, Review
from recourse_graph.rules.checks import end_breaches
from recourse_graph.rules.compiling import CompiledRules
from recourse_graph.rules.constraints import Rule
from recourse_graph.search.context import Context
from recourse_graph.search.diversity import kernel_determinant
from recourse_graph.search.first_pass import Proposal, nearest_nodes, routes_to
from recourse_graph.search.limits import Searches, pinned, rules_only, search_at


def review(
    context: Context, plans: Sequence[np.ndarray], stays: np.ndarray, rules: Sequence[CompiledRules]
) -> list[Review]:
    """Check each sequence of encoded states against its own rules, in one call of the model."""
    plans, stated = list(map(context.followers.of_plan, plans)), plans
    scores = np.split(
        context.scorer.require(np.concatenate(plans)), np.cumsum(list(map(len, plans)))
    )
    searches = context.searches(np.array([states[0] for states in plans]), stays, rules)
    support, quantiles = context.graph.support, context.graph.quantiles
    shares, reviews = np.linspace(0, 1, len(quantiles)), []
    for states, given, own, floors, stay, compiled in zip(
        plans, stated, scores, searches.floors, stays, rules, strict=False
    ):
        steps = list(pairwise(states))
        lowest = np.array(
            [lowest_density(support, *s, stay, NO_FLOOR, ENDLESS, MOST_CHECKS) for s in steps]
        )
        in_pairs = np.array([pairs_hold(support, floors, stay, *s, MOST_CHECKS) for s in steps])
        reviews.append(
            Review(
                plan=make_plan(context, states, own, stay),
                meets_target=bool(context.goal.met(own[-1])),
                broken=_broken(context, compiled, given),
                support=np.interp(lowest, quantiles, shares) * in_pairs,
                supported=in_pairs & (lowest >= floors[0]),
            )
        )
    return reviews


def _broken(context: Context, rules: CompiledRules, states: np.ndarray) -> list[tuple[int, str]]:
    found = [(step, rule.sentence) for step, rule in rules.broken(states)]
    for step, j in np.argwhere(
        np.diff(np.isnan(context.followers.of_plan(states)), axis=0)
    ).tolist():
        name = context.schema.names[j]
        found.append((step + 1, f"A plan cannot fill in or blank a value, as here of {name}."))
    for step, derived in context.followers.overruled(states):
        found.append((step, str(derived)))
    return sorted(set(found))


def measure(engine: Engine, results: Plan | Recourse | Sequence[Recourse]) -> pd.DataFrame:
    """One row of metrics for each plan, under the rules and threshold that it was made for."""
    patients, schema = _plans_of(results), engine.fitted.schema
    by_goal = defaultdict(list)
    for plan in (plan for _, plans in patients for plan in plans):
        if plan.schema.names != schema.names:
            raise ValueError("These plans were made for a table with other columns.")
        goal = engine.goal_at(plan.settings.threshold if plan.settings else None)
        by_goal[goal, id(plan.schema) if schema.is_unseen(plan.values).any() else None].append(plan)
    reviews: dict[Plan, Review] = {}
    usual = engine.in_force(None, None)
    for (goal, widened), plans in by_goal.items():
        context = engine.widened(engine.context(goal), plans[0].schema if widened else None)
        rules = engine.compiled_each(
            [p.settings.constraints if p.settings else usual for p in plans]
        )
        states, stays = [plan.values for plan in plans], np.full(len(plans), NO_STAY)
        reviews |= dict(zip(plans, review(context, states, stays, rules), strict=True))
    rows = []
    for label, own in patients:
        ends = np.array([plan.values[-1] for plan in own])
        for number, plan in enumerate(own, 1):
            diversity = kernel_determinant(schema.gaps(ends[:, None], ends).sum(axis=-1))
            rows.append((label, number, *reviews[plan].metrics, diversity))
    return pd.DataFrame(rows, columns=["patient", "plan", *Metrics._fields, "diversity"])


def _plans_of(results: Plan | Recourse | Sequence[Recourse]) -> list[tuple[Any, Sequence[Plan]]]:
    if isinstance(results, Plan):
        return [(None, [results])]
    patients = [results] if isinstance(results, Recourse) else list(results)
    if not all(isinstance(one, Recourse) for one in patients):
        raise TypeError("metrics takes a Plan, Recourse or Cohort; for your own states, use check.")
    return [(one.label, one.plans) for one in patients]


@dataclass(frozen=True)
class OwnEndpoint(Method):
    """Proposes the endpoint that each search is pinned to, by the route to its nearest node."""

    name: ClassVar[str] = "own endpoint"
    confined: ClassVar[bool] = False

    def propose(
        self, context: Context, searches: Searches, n_plans: int, refine: bool
    ) -> list[list[Proposal]]:
        ends = np.where(searches.required, searches.limits[:, 0], searches.starts)
        routes = routes_to(
            context, searches, nearest_nodes(context, ends, 1, searches.stays)[0].tolist()
        )
        return [[Proposal(end, route, True)] for end, [route] in zip(ends, routes, strict=True)]


def order_endpoint(
    context: Context, rules: CompiledRules, ends: np.ndarray, stays: np.ndarray
) -> dict[str, Any]:
    """The fields of a `Recourse` for a way from the first of `ends` to exactly the second."""
    if overruled := context.followers.overruled(ends):
        raise ValueError(f"The endpoint sets a computed column. {overruled[0][1]}")
    ends = np.where(context.schema.is_computed, ends[0], ends)
    (start, end), scores = ends, context.scorer.require(context.followers.of_plan(ends))
    fields = {"status": "not_found", "score": float(scores[0]), "best_score": float(scores[1])}
    if not context.goal.met(scores[1]):
        return fields | {"reason": f"The endpoint scores {scores[1]:.6g}; it needs {context.goal}."}
    if np.array_equal(start, end, equal_nan=True):
        return fields | {"status": "already_met", "reason": "The patient is at the endpoint."}
    searches = pinned(context.searches(ends[:1], stays, [rules]), ends[1:])
    legal = context.order(rules_only(search_at(searches, 0)), start, end)
    if broken := _broken(context, rules, np.array([start, *legal[1:-1], end])):
        obstacles = [] if len(legal) else _obstacles(rules, start, end)
        sentence = obstacles[0].sentence if obstacles else broken[0][1]
        reason = f"No order of these changes was found that obeys the rules: {sentence}"
        blocking = tuple(dict.fromkeys(rule.columns[0] for rule in obstacles))
        return fields | {"cause": "rules", "reason": reason, "blocking": blocking}
    if plans := solve(context, searches, Request(OwnEndpoint()))[0].plans:
        return fields | {"status": "found", "reason": "Found a way there.", "plans": plans}
    reason = "No way to the endpoint was found in the data: it lies beyond where patients are."
    return fields | {"cause": "no_way", "reason": reason}


def _obstacles(rules: CompiledRules, start: np.ndarray, end: np.ndarray) -> list[Rule]:
    """The rules that one jump to the end breaks, less those that staging or order could meet."""

    def curable(rule: Rule) -> bool:
        if rule.kind == "prerequisites":
            return not end_breaches(rules.arrays, rules.sources.index(rule), start, end)
        return rule.kind == "max_step"

    broken = [rule for _, rule in rules.broken(np.array([start, end]))]
    return [rule for rule in broken if not curable(rule)] or broken
