"""Why no plan was found, and which columns' rules are in the way."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from recourse_graph.messages import listing, show
from recourse_graph.planning.engine import Engine
from recourse_graph.planning.solve import Request, solve
from recourse_graph.results.answer import Cause
from recourse_graph.rules.compiling import CompiledRules, misses
from recourse_graph.rules.constraints import Rule
from recourse_graph.search.context import Context
from recourse_graph.search.limits import Searches, beyond_limits
from recourse_graph.table.schema import Column, Schema, differs

MOST_SUSPECTS = 12  # columns tried one at a time; bounds the calls of the model
RELUCTANCE = 20.0  # times the usual price of moving a column whose rules are lifted
Columns = tuple[Hashable, ...]
Lifted = Mapping[int, Sequence[Hashable]]  # for some patients, the columns whose rules are lifted


class Verdict(NamedTuple):
    cause: Cause
    reason: str
    blocking: Columns = ()


def hopeless(context: Context, start: np.ndarray, rules: CompiledRules) -> Verdict | None:
    """The verdict, if it is plain without a search."""
    if not context.any_goal_node:
        reason = f"No training row reaches the target, {context.goal}, so none shows the way."
        return Verdict("no_target_rows", reason)
    if not len(rules.arrays.grid):
        return Verdict("rules", "Under these rules nothing is allowed to change.")
    if np.isnan(start[np.diff(rules.arrays.offsets) > 0]).all():
        reason = "Nothing can change: every value that the rules let change is missing."
        return Verdict("rules", reason)
    return None


def explain(
    engine: Engine, context: Context, searches: Searches,
    rules: Sequence[CompiledRules], best_scores: Sequence[float], request: Request,
) -> list[Verdict]:  # fmt: skip
    """Plan again with rules lifted, to find the fewest columns whose rules block each patient.

    A column that may change is blamed first if it alone is in the way. Those that never change in a
    stay are blamed last: nobody can act on them.
    """
    constant = {rule.column for rule in engine.fitted.learned if rule.kind == "immutable"}
    starts, stays, latest = searches.starts, searches.stays, dict[int, np.ndarray]()
    names, by_id = context.schema.names, {id(own): own.constraints for own in rules}

    @cache
    def without(key: int, columns: frozenset[Hashable], guided: bool) -> CompiledRules:
        freer = by_id[key].lifted([name for name in names if name in columns])
        if guided:
            ranges = {
                own.column: own for own in context.guidance.ranges if own.column in columns and own
            }
            freer = replace(freer, learned_ranges={**freer.learned_ranges, **ranges})
        return engine.compiled(freer)

    def plan(lifted: Lifted, price: float = 1.0, guided: bool = False) -> dict[int, np.ndarray]:
        """The states of the plan of each patient who then has one.

        The lifted columns cost `price` times the usual and, if `guided`, keep to learned ranges.
        """
        if not (who := list(lifted)):
            return {}
        freer = [without(id(rules[i]), frozenset(lifted[i]), guided) for i in who]
        again = context.searches(starts[who], stays[who], freer)
        again.unit_prices[[[name in lifted[i] for name in names] for i in who]] *= price
        outcomes = solve(context, again, request._replace(n_plans=1, with_ranges=False))
        found = {i: own.plans[0].values for i, own in zip(who, outcomes, strict=True) if own.plans}
        latest.update(found)
        return found

    def broken(i: int) -> list[Rule]:
        """The rules that the patient's latest plan breaks."""
        beyond = np.flatnonzero(beyond_limits(searches, [i], latest[i][-1:]))
        stated = [rule for _, rule in rules[i].broken(latest[i])]
        unexplained = {names[j] for j in beyond} - {n for rule in stated for n in rule.columns}
        learned = [r for r in rules[i].learned if r.columns[0] in unexplained]
        return stated + learned

    def barred(i: int) -> set[Hashable]:
        return {name for rule in broken(i) for name in rule.columns}

    ruled = {i: _ruled(own, compress(names, ~np.isnan(starts[i]))) for i, own in enumerate(rules)}
    movable = {
        i: [n for n in own if not rules[i].constraints.holds_fixed(n)] for i, own in ruled.items()
    }
    lone = {i: barred(i) for i in plan({i: own for i, own in movable.items() if own})}
    suspects = {}
    for i, states in plan({i: columns for i, columns in ruled.items() if columns}).items():
        moved = {names[j] for j in np.flatnonzero(differs(states[-1], states[0]))}
        first, then = lone.get(i, set()), barred(i)
        suspects[i] = sorted(
            ruled[i], key=lambda n: ({n} != first, n in constant, n not in then, n not in moved)
        )
    blocking = _smallest_sets(suspects, plan)
    # To tell how far those columns must go: if possible, only where the goal's rows lie.
    usual = plan(blocking, RELUCTANCE, guided=True)
    plan(
        {i: own for i, own in blocking.items() if i not in usual and context.guidance.ranges},
        RELUCTANCE,
    )
    return [
        _blocked(
            context.schema,
            rules[i],
            blocking[i],
            context.followers.of_plan(latest[i]),
            broken(i),
            i in usual or not context.guidance.ranges,
        )
        if i in blocking
        else _unblocked(context, starts[i], best_score)
        for i, best_score in enumerate(best_scores)
    ]


def with_history_note(engine: Engine, verdict: Verdict) -> Verdict:
    """Say where a column's name alone is why it cannot change."""
    named = [rule.column for rule in engine.fitted.learned if rule.kind == "history"]
    named = [name for name in named if name in verdict.blocking or not verdict.blocking]
    if verdict.cause != "rules" or not named:
        return verdict
    note = f"Names mark {listing(named, 3)} as the past or a count, and so as no action"
    return verdict._replace(reason=f"{verdict.reason} {note} unless listed in mutable or free.")


def _ruled(own: CompiledRules, measured: Iterable[Hashable]) -> list[Hashable]:
    named = {name for rule in own.sources + own.learned for name in rule.columns}
    return [name for name in measured if name in named]


def _smallest_sets(suspects: Lifted, plan: Callable[[Lifted], Mapping[int, object]]) -> Lifted:
    """For each patient a set that gives a plan, from which no single column can be spared.

    Suspects come likeliest first; they are tried one at a time, then as ever longer prefixes.
    """
    sets: dict[int, Sequence[Hashable]] = {}

    def settle(trials: Lifted) -> None:
        sets.update({i: trials[i] for i in plan(trials)})

    def unsettled(longer_than: int) -> Lifted:
        return {i: own for i, own in suspects.items() if i not in sets and len(own) > longer_than}

    for turn in range(MOST_SUSPECTS):
        settle({i: own[turn : turn + 1] for i, own in unsettled(turn).items()})
    size = 2
    while waiting := unsettled(size):
        settle({i: own[:size] for i, own in waiting.items()})
        size *= 2
    sets = {**suspects, **sets}
    spare = {i: own[::-1] for i, own in sets.items()}
    for turn in range(2 * MOST_SUSPECTS):
        # A set of two is already the smallest if each suspect was tried alone.
        smallest = {i: 2 if len(suspects[i]) <= MOST_SUSPECTS else 1 for i in sets}
        large = [i for i in sets if turn < len(spare[i]) and len(sets[i]) > smallest[i]]
        settle({i: [n for n in sets[i] if n != spare[i][turn]] for i in large})
    return sets


def _blocked(
    schema: Schema, own: CompiledRules, lifted: Sequence[Hashable], states: np.ndarray,
    broken: list[Rule], is_usual: bool,
) -> Verdict:  # fmt: skip
    """`states` are a plan with those columns' rules lifted, and `broken` the rules it breaks."""
    places = [j for j, name in enumerate(schema.names) if name in lifted]
    start, end, urgent = states[0], states[-1].copy(), set()
    for j, spans in own.must_end:
        if j in places and misses(spans, end[j]):
            nearest = np.clip(start[j], *spans.T)  # the plan does without what no plan could do
            end[j] = nearest[np.abs(nearest - start[j]).argmin()]
            urgent.add(schema.names[j])
    moves = " and ".join(_must_go(schema.columns[j], start[j], end[j]) for j in places)
    moves += "" if is_usual or urgent else ", unlike most rows that meet the goal"
    named = urgent if broken else set(lifted)
    rules = [r for r in own.sources + own.learned if r in broken or named & set(r.columns)]
    listed = "; ".join(rule.sentence.rstrip(".") for rule in rules)
    reason = f"No plan was found: {moves}, and these rules are in the way: {listed}."
    return Verdict("rules", reason, tuple(schema.names[j] for j in places))


def _must_go(column: Column, start: float, end: float) -> str:
    if not differs(start, end):
        return f"{column.name} would have to be free to move on the way"
    way = "change"
    if column.levels is None and not column.two_valued:
        way = f"{'rise' if end > start else 'fall'} by {show(abs(end - start))},"
    ends = show(column.label(start)), show(column.label(end))
    return f"{column.name} would have to {way} from {ends[0]} to {ends[1]}"


def _unblocked(context: Context, start: np.ndarray, best_score: float) -> Verdict:
    if context.goal.met(np.array(best_score)):
        return Verdict(
            "no_way",
            "The model accepts some states, but no way to them was found in the data: each one "
            f"tried crosses a gap where no patients are, or takes over {context.max_steps} steps.",
        )
    gaps = [str(context.schema.names[j]) for j in np.flatnonzero(np.isnan(start))]
    unmeasured = f"; a plan cannot change what is missing ({', '.join(gaps)})" if gaps else ""
    return Verdict(
        "budget", f"The search budget ran out before any state met the target{unmeasured}."
    )
