"""`Constraints` fitted to a table: the space in which plans move, as arrays."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from recourse_graph.messages import listing, show
from recourse_graph.rules import checks
from recourse_graph.rules.checks import RuleTable, first_broken, outside
from recourse_graph.rules.conditions import Condition
from recourse_graph.rules.constraints import Constraints, Rule
from recourse_graph.rules.links import Link
from recourse_graph.table.lattice import Lattice
from recourse_graph.table.schema import Column, Schema

# Changing a column at all costs as much as moving it this many standard deviations.
LEVER_COST = 0.6
ONE_COLUMN = {"immutable": checks.FROZEN, "increase_only": checks.UP, "decrease_only": checks.DOWN}


@dataclass(frozen=True)
class Space:
    constraints: Constraints
    lattice: Lattice
    rules: RuleTable
    sources: list[Rule]  # for each row of `rules`
    unit: np.ndarray  # cost of moving a column by one of its own units
    toll: np.ndarray  # cost of changing it at all
    limits: np.ndarray  # [2, columns]: the lowest and highest new value

    @cached_property
    def staged(self) -> bool:
        """Whether any column has a step limit."""
        return bool(np.isfinite(self.lattice.max_step).any())

    @cached_property
    def one_way(self) -> tuple[np.ndarray, np.ndarray]:
        """The columns that may only rise, and those that may only fall."""
        kinds, columns = self.rules.rows.T[:2]
        return columns[kinds == checks.UP], columns[kinds == checks.DOWN]

    def boxes(self, starts: np.ndarray, max_steps: int) -> np.ndarray:
        """[people, 2, columns]: the range of each person's new values; empty if none is legal."""
        reach = self.lattice.max_step * max_steps
        low = np.maximum(self.limits[0], starts - reach)
        high = np.minimum(self.limits[1], starts + reach)
        up, down = self.one_way
        low[:, up] = np.maximum(low[:, up], starts[:, up])
        high[:, down] = np.minimum(high[:, down], starts[:, down])
        stuck = ~(low <= high) | ((low == high) & (low == starts))
        return np.stack([np.where(stuck, np.inf, low), np.where(stuck, -np.inf, high)], axis=1)

    def cost(self, start: np.ndarray, ends: np.ndarray, toll: Any = None) -> np.ndarray:
        """What the search minimises: distance, plus a toll for each changed column."""
        gaps = np.abs(ends - start)
        return np.where(gaps > 0, gaps * self.unit + (self.toll if toll is None else toll), 0).sum(
            axis=-1
        )

    def broken(self, states: np.ndarray) -> list[tuple[int, Rule]]:
        """The (step, rule) pairs that a plan breaks."""
        found = []
        for step in range(1, len(states)):
            row = -1
            pair = states[step - 1], states[step]
            while (row := first_broken(self.rules, self.lattice, *pair, row + 1)) >= 0:
                found.append((step, self.sources[row]))
        for row, rule in enumerate(self.sources):
            if rule.kind == "bounds":
                _, column, _, term, _ = self.rules.rows[row]
                moved = abs(states[-1, column] - states[0, column]) > 0
                if moved and outside(self.rules, term, states[-1]) > 0:
                    found.append((len(states) - 1, rule))
        return found


def build_space(
    constraints: Constraints, schema: Schema, knots: list[np.ndarray], links: Sequence[Link] = ()
) -> Space:
    """Check the rules against the table, and turn them into arrays."""
    builder = _Builder(schema)
    for rule in constraints.rules():
        builder.add(rule)
    for link in links:
        builder.add_link(link)
    rules = builder.table()
    levels = [builder.levels(j, values) for j, values in enumerate(knots)]
    lattice = Lattice(
        levels=np.concatenate(levels),
        offsets=np.cumsum([0, *map(len, levels)]),
        nominal=np.array([not column.ordered for column in schema.columns]),
        listed=builder.listed,
        scale=np.array([10.0**column.decimals for column in schema.columns]),
        max_step=builder.max_step,
    )
    limits = np.array([(v[0], v[-1]) if len(v) else (np.inf, -np.inf) for v in levels]).T.copy()
    # A category costs 1 however far it moves; the sliver prefers the nearest of ordered levels.
    unit = np.where(schema.is_category, 1e-3 * ~lattice.nominal, 1 / schema.spread)
    toll = LEVER_COST + schema.is_category
    weight = builder.weight
    return Space(constraints, lattice, rules, builder.sources, unit * weight, toll * weight, limits)


def condition_spans(column: Column, condition: Condition, where: str) -> list[tuple[float, float]]:
    """A condition as closed intervals of internal values."""

    def value(level: Any) -> float:
        if column.levels is not None and level not in column.levels:
            raise ValueError(
                f"{where}: {level!r} is not among the levels {listing(column.levels)}."
            )
        if column.levels is None and not isinstance(level, Real):
            raise ValueError(f"{where}: expected a number, got {level!r}.")
        return float(level if column.levels is None else column.levels.index(level))

    if isinstance(condition, frozenset):
        return [(code, code) for code in sorted(map(value, condition))]
    if not column.ordered:
        raise ValueError(f"{where}: its levels have no order, so give a set of them, not a range.")
    low, high = condition
    span = -np.inf if low is None else value(low), np.inf if high is None else value(high)
    if span[0] > span[1]:
        raise ValueError(f"{where}: the low end {low!r} comes after the high end {high!r}.")
    return [span]


class _Builder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.rows: list[tuple[int, int, int, int, int]] = []
        self.sources: list[Rule] = []
        self.terms: list[tuple[int, int, int]] = []
        self.spans: list[tuple[float, float]] = []
        self.max_step = np.full(len(schema.columns), np.inf)
        self.weight = np.ones(len(schema.columns))
        self.named: list[np.ndarray] = []
        self.listed = schema.is_category | [column.two_valued for column in schema.columns]

    def add(self, rule: Rule) -> None:
        places = [self.schema.position(name, rule.kind) for name in rule.columns]
        if rule.kind == "mutable":
            for j, name in enumerate(self.schema.names):
                if j not in places:
                    sentence = f"{name} cannot change, as it is not listed as mutable."
                    self.row(Rule("mutable", (name,), None, sentence), checks.FROZEN, j)
            return
        j, column = places[0], self.schema.columns[places[0]]
        where = f"{rule.kind}[{column.name!r}]"
        if rule.kind in ("increase_only", "decrease_only", "max_step") and not column.ordered:
            raise ValueError(
                f"{where}: its levels have no order. Give it an ordered category dtype, or list "
                "its levels in the planner's ordered=."
            )
        if rule.kind in ONE_COLUMN:
            self.row(rule, ONE_COLUMN[rule.kind], j)
        elif rule.kind == "costs":
            self.weight[j] = rule.detail
        elif rule.kind == "max_step":
            finest = column.high - column.low if column.two_valued else 10.0**-column.decimals
            if rule.detail < finest * (1 - checks.FUZZ):
                raise ValueError(
                    f"{where}: {show(rule.detail)} is finer than the column's precision, "
                    f"{show(finest)}."
                )
            self.max_step[j] = rule.detail
            self.row(rule, checks.STEP, j)
        elif rule.kind == "bounds":
            self.listed[j] |= isinstance(rule.detail, frozenset)
            self.row(rule, checks.BOUND, j, terms=self.add_terms({column.name: rule.detail}, rule))
        else:
            self.named.append(np.isin(range(len(self.schema.columns)), places))
            self.add_joint(rule, places)

    def add_joint(self, rule: Rule, places: list[int]) -> None:
        if rule.kind == "forbidden":
            self.row(rule, checks.FORBIDDEN, places[0], terms=self.add_terms(rule.detail, rule))
        elif rule.kind == "prerequisites":
            to, needs = rule.detail.to, rule.detail.needs
            trigger = -1 if to is None else self.add_terms({rule.columns[0]: to}, rule)[0]
            self.row(rule, checks.PREREQUISITE, places[0], trigger, self.add_terms(needs, rule))
        elif self.schema.is_category[places].any():
            raise ValueError(f"relations: {listing(rule.columns)} must both hold numbers.")
        else:
            lower, upper = places if rule.detail[0] == "<" else places[::-1]
            self.row(rule, checks.AT_MOST if "=" in rule.detail else checks.BELOW, lower, upper)

    def add_link(self, link: Link) -> None:
        places, first = [link.first, link.second], len(self.terms)
        for pair in link.pairs.tolist():
            for j, value in zip(places, pair, strict=True):
                self.terms.append((j, len(self.spans), len(self.spans) + 1))
                self.spans.append((value, value))
        self.named.append(np.isin(range(len(self.schema.columns)), places))
        names = self.schema.names[link.first], self.schema.names[link.second]
        sentence = f"{names[0]} and {names[1]} match one to one, as in every training row."
        rule = Rule("linked", names, None, sentence)
        self.row(rule, checks.LINKED, link.first, link.second, (first, len(self.terms)))

    def add_terms(self, conditions: Mapping[Hashable, Condition], rule: Rule) -> tuple[int, int]:
        first = len(self.terms)
        for name, condition in conditions.items():
            j = self.schema.position(name, rule.kind)
            spans = condition_spans(self.schema.columns[j], condition, f"{rule.kind}[{name!r}]")
            self.terms.append((j, len(self.spans), len(self.spans) + len(spans)))
            self.spans += spans
        return first, len(self.terms)

    def row(
        self, rule: Rule, kind: int, column: int, other: int = -1, terms: tuple[int, int] = (0, 0)
    ) -> None:
        self.rows.append((kind, column, other, *terms))
        self.sources.append(rule)

    def table(self) -> RuleTable:
        rows = np.array(self.rows, dtype=np.int64).reshape(-1, 5)
        named = np.array(self.named, dtype=bool).reshape(-1, len(self.schema.columns))
        return RuleTable(
            rows,
            np.array(self.terms, dtype=np.int64).reshape(-1, 3),
            np.array(self.spans, dtype=np.float64).reshape(-1, 2),
            np.flatnonzero(rows[:, 0] >= checks.PREREQUISITE),
            named,
            named.sum(axis=0) > 0,
        )

    def levels(self, j: int, knots: np.ndarray) -> np.ndarray:
        """The column's knots and the values beside each rule's edges, within its bounds."""
        column = self.schema.columns[j]
        if len(knots) and not column.two_valued:
            scale = 10.0**column.decimals
            edges = [self.spans[a:b] for place, a, b in self.terms if place == j]
            ticks = np.array([end for spans in edges for span in spans for end in span]) * scale
            beside = np.add.outer(ticks.round(), [-1, 0, 1]).ravel() / scale
            knots = np.union1d(knots, beside[(beside >= knots[0]) & (beside <= knots[-1])])
        for kind, place, _, term, _ in self.rows:
            if place == j and kind == checks.FROZEN:
                return knots[:0]
            if place == j and kind == checks.BOUND:
                low, high = np.array(self.spans[slice(*self.terms[term][1:])]).T
                knots = knots[((knots[:, None] >= low) & (knots[:, None] <= high)).any(axis=1)]
        return knots
