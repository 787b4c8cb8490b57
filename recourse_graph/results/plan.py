"""One plan: its states, scores and ordered actions, and how it prints."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from recourse_graph.messages import show
from recourse_graph.results import wording
from recourse_graph.results.display import Bar, Displayed, Table, View
from recourse_graph.results.wording import counted, show_rough, show_score
from recourse_graph.rules.compiling import condition_spans, misses
from recourse_graph.rules.conditions import Condition, phrase
from recourse_graph.rules.constraints import Constraints
from recourse_graph.table.decoding import decode
from recourse_graph.table.schema import Schema, differs


@dataclass(frozen=True)
class Settings:
    """What a call to `plan` or `plan_many` ran under."""

    goal: str  # in words, such as "P(class 1) at least 0.7"
    target: Any  # a label, a frozenset of labels, or (low, high)
    threshold: float | None  # None for a range
    constraints: Constraints  # the user's rules and the learned ones together
    method: str
    method_settings: dict[str, Any]
    n_plans: int
    refine: bool
    random_state: int
    time_unit: str | None  # "hours" for datetimes, "" for the user's own numbers, None: no times
    package_version: str
    change_price: float = 0.6  # the defaults are what exports of format 1 ran under
    density_floor: float = 0.02

    @property
    def accepted(self) -> tuple[float | None, float | None]:
        """The scores that meet the goal, ends included; None leaves a side open."""
        return self.target if self.threshold is None else (self.threshold, None)


@dataclass(frozen=True)
class Evidence:
    """Stays that were near a state and made a like move. Observational: not a treatment effect."""

    stays: int
    # How long the move took them, in `Settings.time_unit`; None without times or such stays.
    lower_quartile: float | None = None
    median: float | None = None
    upper_quartile: float | None = None


@dataclass(frozen=True)
class Action:
    """One change. Actions with the same `step` (counted from 1) happen together.

    For a number, any value from `low` to `high` will do in place of `end`.
    """

    step: int
    feature: Hashable
    start: Any
    end: Any
    evidence: Evidence | None = None  # None unless the planner was fitted with groups
    low: Any = field(default=None, compare=False)  # None unless the plan has a `range_check`
    high: Any = field(default=None, compare=False)


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Displayed):
    """An ordered way from a patient to a state that the model accepts.

    Attributes
    ----------
    scores : the model's score at each state.
    distance : from first state to last, L1 in standard deviations; a changed category counts 1.
    refined : False for a first-pass route, whose states are other patients' values.
    relaxed : what was given up to find it, usually nothing: "method" (the chosen method's own
        endpoints), "time" (the direction in which patients move) or "density" (the usual floor,
        or a companion).
    route : positions of the training rows that the first pass walked; never exported.
    partial : True for `Recourse.nearest`, which falls short of the goal.
    range_check : how the actions' ranges were checked: "proved" if every mix of their values was
        tried, at each column's precision, and else "sampled". None if the plan has no ranges.
    """

    schema: Schema = field(repr=False)
    values: np.ndarray = field(repr=False)  # the states, encoded, with the actions' changes alone
    followed: np.ndarray = field(repr=False)  # the same, with the computed columns up to date
    scores: np.ndarray
    distance: float
    # One row for each action: stays, then the three quartiles of time (NaN if unknown).
    tallies: np.ndarray | None = field(default=None, repr=False)
    refined: bool = True
    relaxed: tuple[str, ...] = ()
    route: tuple[int, ...] = field(default=(), repr=False)
    partial: bool = False
    ranges: np.ndarray | None = field(default=None, repr=False)  # [2, columns], of the last state
    range_check: str | None = None

    @property
    def settings(self) -> Settings | None:
        """Those of the `Recourse` that holds this plan."""
        return vars(self).get("_settings")

    @cached_property
    def states(self) -> Any:
        """A frame in the user's own columns, units and dtypes; row 0 is the patient."""
        return decode(self.schema, self.followed)

    @cached_property
    def actions(self) -> list[Action]:
        rows = self.values.tolist()
        steps, positions = np.nonzero(moves(self.values))
        ranges = action_ranges(
            self.schema, [self], steps * 0, positions, self.values[steps + 1, positions]
        )
        tallies = [None] * len(steps) if self.tallies is None else self.tallies.tolist()
        return [
            Action(
                step + 1,
                (column := self.schema.columns[j]).name,
                column.label(rows[step][j]),
                column.label(rows[step + 1][j]),
                tally and Evidence(int(tally[0]), *(t if t == t else None for t in tally[1:])),
                *map(column.label, ends),
            )
            for step, j, tally, ends in zip(
                steps.tolist(), positions.tolist(), tallies, ranges.tolist(), strict=True
            )
        ]

    @property
    def unresolved(self) -> dict[Hashable, Any]:
        """The values that end outside your `bounds`, `toward` or `must_end`, by column."""
        return unresolved(self.schema, self.settings, self.followed[-1])

    @property
    def sparse(self) -> bool:
        """Whether the plan passes through rarely seen states."""
        return "density" in self.relaxed

    @property
    def n_steps(self) -> int:
        return len(self.values) - 1

    @property
    def changed(self) -> list[Hashable]:
        """The columns that end at another value than they began."""
        return [self.schema.names[j] for j in np.flatnonzero(moves(self.values[[0, -1]]))]

    @property
    def consequences(self) -> dict[Hashable, tuple[Any, Any]]:
        """The computed columns that the actions move, each with its first and last value."""
        start, end = self.followed[0], self.followed[-1]
        columns = self.schema.columns
        return {
            columns[j].name: (columns[j].label(start[j]), columns[j].label(end[j]))
            for j in np.flatnonzero(differs(end, start) & self.schema.is_computed)
        }

    @property
    def weakest_step(self) -> int | None:
        """The step that the fewest stays bear out; None without evidence."""
        counted = [(a.evidence.stays, a.step) for a in self.actions if a.evidence]
        return min(counted)[1] if counted else None

    def _view(self) -> View:
        return View("", [], [plan_table(self)], cautions([self]))


def moves(states: np.ndarray) -> np.ndarray:
    """For each step, which columns it changes."""
    return differs(states[1:], states[:-1])


def action_ranges(
    schema: Schema, plans: Sequence[Plan], owners: np.ndarray, columns: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """[actions, 2], for actions in order of plan and step. Only a column's last one has leeway."""
    unknown = np.full((2, len(schema.columns)), np.nan)
    known = np.array([unknown if p.ranges is None else p.ranges for p in plans] or [unknown])
    ranges, keys = known[owners, :, columns], owners * len(schema.columns) + columns
    is_last = np.zeros(len(keys), bool)
    is_last[len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]] = True
    ranges = np.where(is_last[:, None] | np.isnan(ranges), ranges, ends[:, None])
    return np.where(schema.is_number[columns, None], ranges, np.nan)


def _breaches(
    schema: Schema, settings: Settings | None, state: np.ndarray
) -> dict[Hashable, tuple[str, Any, Condition]]:
    """For each column outside the user's ranges: the gravest kind of rule, its value and range."""
    found: dict[Hashable, tuple[str, Any, Condition]] = {}
    rules = settings.constraints if settings else Constraints()
    for kind in ("must_end", "toward", "bounds"):
        for name, limit in getattr(rules, kind).items():
            if kind == "bounds" and name in rules.toward:
                continue  # they then say only where a change may end
            column = schema.columns[j := schema.position(name, kind)]
            spans, value = condition_spans(column, limit, kind), float(state[j])
            if misses(spans, value):
                found.setdefault(name, (kind, column.label(value), limit))
    return found


def unresolved(schema: Schema, settings: Settings | None, state: np.ndarray) -> dict[Hashable, Any]:
    return {name: value for name, (_, value, _) in _breaches(schema, settings, state).items()}


def unresolved_notes(schema: Schema, settings: Settings | None, state: np.ndarray) -> list[str]:
    parts = defaultdict(list)
    for name, (kind, value, limit) in _breaches(schema, settings, state).items():
        heading = "Unresolved, and MUST BE PUT RIGHT" if kind == "must_end" else "Unresolved"
        parts[heading].append(f"{name} is {show(value)}, not {phrase(limit)}")
    return [f"{heading}: {'; '.join(own)}." for heading, own in parts.items()]


def plan_table(plan: Plan, name: str = "Plan") -> Table:
    accepted, unit = _goal_and_unit(plan.settings)
    shown = [show_score(score, accepted) for score in plan.scores.tolist()]
    score_bars = _score_bars(plan)
    actions = plan.actions
    timed = any(a.evidence and a.evidence.median is not None for a in actions)
    ranged = any(action.low != action.high for action in actions)
    header = ["Step", "Feature", "From", "To", *["Range"] * ranged, "Score after"]
    header += ["Stays"] * (plan.tallies is not None)
    header += [f"{(unit or 'time').capitalize()}: median (quartiles)"] * timed
    rows, bars = [], []
    for i, action in enumerate(actions):
        opens = i == 0 or actions[i - 1].step != action.step
        closes = i == len(actions) - 1 or actions[i + 1].step != action.step
        row = [f"{action.step}." if opens else "and", str(action.feature)]
        leeway = f"{show(action.low)} to {show(action.high)}" * (action.low != action.high)
        row += [show(action.start), show(action.end), *[leeway] * ranged]
        row += [shown[action.step] if closes else ""]
        if action.evidence:
            row += [f"{action.evidence.stays:,}", _duration(action.evidence)]
        rows.append(row[: len(header)])
        bars.append(score_bars[action.step] if closes else None)
    name = wording.PARTIAL if plan.partial else name
    title = f"{name}: {counted(plan.n_steps, 'step')}, score {shown[0]} to {shown[-1]}"
    align = f"><>>{'<' * ranged}>><"[: len(header)]
    notes = [wording.RANGE_CHECKS[plan.range_check or ""]] if ranged else []
    return Table(title, header, rows, align, notes + _plan_notes(plan), bars, 4 + ranged)


def _goal_and_unit(settings: Settings | None) -> tuple[wording.Range, str | None]:
    return ((None, None), None) if settings is None else (settings.accepted, settings.time_unit)


def _score_bars(plan: Plan) -> list[Bar]:
    """Probabilities on 0 to 1; other scores on the range that they and the goal span."""
    ends = [end for end in _goal_and_unit(plan.settings)[0] if end is not None]
    values = plan.scores.tolist()
    least, most = min(0, *values, *ends), max(1, *values, *ends)
    marks = tuple((end - least) / (most - least) for end in ends)
    return [Bar((value - least) / (most - least), marks) for value in values]


def _duration(evidence: Evidence) -> str:
    low, median, high = evidence.lower_quartile, evidence.median, evidence.upper_quartile
    if low is None or median is None or high is None:
        return ""
    return f"{show_rough(median, 2)} ({show_rough(low, 2)} to {show_rough(high, 2)})"


def _few_digits(value: Any) -> str:
    return show(float(f"{value:.4g}") if isinstance(value, float) else value)


def _plan_notes(plan: Plan) -> list[str]:
    results = [
        f"{name} {_few_digits(a)} to {_few_digits(b)}" for name, (a, b) in plan.consequences.items()
    ]
    notes = [f"As a result: {'; '.join(results)}."] if results else []
    notes += unresolved_notes(plan.schema, plan.settings, plan.followed[-1])
    if (step := plan.weakest_step) is not None:
        fewest = min(action.evidence.stays for action in plan.actions if action.evidence)
        support = counted(fewest, "stay") if fewest else "no stay"
        notes.append(f"Weakest step: {step}, borne out by {support}.")
        if plan.settings is not None and plan.settings.time_unit is None:
            notes.append("Without times, a stay counts if it had both values, in either order.")
    notes += [f"Relaxed ({kind}): {wording.RELAXED[kind]}." for kind in plan.relaxed]
    return notes + [wording.UNREFINED] * (not plan.refined)


def cautions(plans: Sequence[Plan]) -> list[str]:
    has_evidence = any(plan.tallies is not None for plan in plans)
    return [wording.OBSERVATIONAL] * has_evidence + [wording.NOT_ADVICE]
