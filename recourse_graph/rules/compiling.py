"""`Constraints` checked against a table, and turned into arrays."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.derived.followers import Followers
from recourse_graph.derived.program import NO_PROGRAM
from recourse_graph.messages import listing, show
from recourse_graph.rules import checks
from recourse_graph.rules.checks import RuleArrays, find_breaches
from recourse_graph.rules.conditions import Condition, phrase
from recourse_graph.rules.constraints import Constraints, Rule
from recourse_graph.table.grid import Grid
from recourse_graph.table.schema import Column

ONE_COLUMN = {"immutable": checks.FROZEN, "increase_only": checks.UP, "decrease_only": checks.DOWN}
RANGE_KINDS = {"bounds": checks.BOUND, "toward": checks.TOWARD, "must_end": checks.MUST_END}
NEED_AN_ORDER = ("increase_only", "decrease_only", "max_step", "min_change", "toward")
Combinations = Callable[[int, int], np.ndarray]  # for two columns, the values that occur together


class ColumnLimits(NamedTuple):
    """What the rules say of single columns. Each is [2, columns]: a low side, and a high one."""

    new_values: np.ndarray  # the lowest and highest in the rules' grid
    changes: np.ndarray  # from 0 for a column that may only rise, to 0 for one that may only fall
    toward: np.ndarray  # NaN without such a rule
    carried: np.ndarray  # the same, if a companion may carry the column inside it
    needs: np.ndarray  # the highest low end and lowest high end that a rule asks to be met
    learned_toward: np.ndarray
    learned_ends: np.ndarray
    learned_hole: np.ndarray  # NaN without one
    learned_least: np.ndarray  # the least fall, and the least rise


ANYWHERE, UNSET = np.array([-np.inf, np.inf]), np.full(2, np.nan)
NO_LIMITS = ColumnLimits(
    new_values=ANYWHERE, changes=ANYWHERE, toward=UNSET, carried=UNSET, needs=ANYWHERE,
    learned_toward=ANYWHERE, learned_ends=ANYWHERE, learned_hole=UNSET, learned_least=np.zeros(2),
)  # fmt: skip


class CompiledRules(NamedTuple):
    constraints: Constraints
    arrays: RuleArrays
    sources: list[Rule]  # for each of the arrays' rows
    learned: list[Rule]  # the learned ranges, which have no rows: they refuse no step
    weights: np.ndarray  # of each column's cost
    limits: np.ndarray  # the fields of `ColumnLimits`, stacked
    must_end: list[tuple[int, np.ndarray]]  # columns, each with its spans

    def broken(self, states: np.ndarray) -> list[tuple[int, Rule]]:
        """The (step, rule) pairs that a plan breaks."""
        found = np.argwhere(find_breaches(self.arrays, states)).tolist()
        return [(step, self.sources[row]) for step, row in found]


def stack_rules(sets: Sequence[RuleArrays]) -> RuleArrays:
    """Several sets in arrays of one shape; no kernel reads the padding."""

    def padded(parts: Sequence[np.ndarray]) -> np.ndarray:
        stack = np.zeros((len(parts), max(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
        for layer, part in zip(stack, parts, strict=True):
            layer[: len(part)] = part
        return stack

    return RuleArrays(*map(padded, zip(*sets, strict=True)))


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


def misses(spans: Any, value: float) -> bool:
    """Whether a value lies outside all of a condition's spans. A missing one does not."""
    return all(value < low or value > high for low, high in spans)


def _tie_row(columns: list[int], tie: Sequence[float]) -> list[float]:
    """As a row of `RuleArrays.ties`. Spare places repeat a column, with no weight."""
    members, weights = zip(
        *(pair for pair in zip(columns, tie, strict=False) if pair[1]), strict=True
    )
    spare = checks.TIE_SIZE - len(members)
    return [*members, *members[:1] * spare, *weights, *[0] * spare, tie[-1]]


class RuleCompiler:
    """Making one raises ValueError for a rule that does not suit the table."""

    def __init__(
        self, constraints: Constraints, followers: Followers, combinations: Combinations
    ) -> None:
        schema = self.schema = followers.schema
        self.constraints, self.followers, self.combinations = constraints, followers, combinations
        self.rows: list[tuple[int, int, int, int, int, bool]] = []
        self.sources: list[Rule] = []
        self.learned: list[Rule] = []
        self.terms: list[tuple[int, int, int]] = []
        self.spans: list[tuple[float, float]] = []
        self.named: list[
            list[int]
        ] = []  # for each row, the measured columns that a joint rule binds
        self.ties: list[list[float]] = []
        self.max_step = np.full(len(schema.columns), np.inf)
        self.min_change = np.zeros(len(schema.columns))
        self.weights = np.ones(len(schema.columns))
        self.must_end: list[tuple[int, np.ndarray]] = []
        self.stacked = np.repeat(np.array(NO_LIMITS, float)[..., None], len(schema.columns), axis=2)
        self.limits = ColumnLimits(*self.stacked)
        self.listed = schema.is_discrete | [column.graded for column in schema.columns]
        for name in constraints.free:
            schema.position(name, "free")
        for rule in constraints.rules():
            self._add(rule)

    def compile(self, table_grid: Grid) -> CompiledRules:
        schema, order = self.schema, np.argsort(list(map(bool, self.named)), kind="stable")
        rows = np.array(self.rows, dtype=np.int64).reshape(-1, 6)[order]
        columns = table_grid.columns()
        for j in {term[0] for term in self.terms}:
            columns[j] = self._with_edges(j, columns[j])
        for kind, j, _, term, _, _ in self.rows:
            if kind == checks.FROZEN:
                columns[j] = columns[j][:0]
            elif kind in (checks.BOUND, checks.MUST_END):
                low, high = np.array(self.spans[slice(*self.terms[term][1:])]).T[:, :, None]
                columns[j] = columns[j][((columns[j] >= low) & (columns[j] <= high)).any(axis=0)]
            elif kind in (checks.UP, checks.DOWN):
                self.limits.changes[int(kind == checks.DOWN), j] = 0
        for j in self.followers.drivers_of:
            columns[j] = columns[j][:0]
        joint = list(filter(None, self.named))
        named = np.zeros((len(joint), len(columns)), bool)
        for marks, places in zip(named, joint, strict=True):
            marks[places] = True
        ties = np.array(self.ties, np.float64).reshape(-1, 2 * checks.TIE_SIZE + 1)
        tied = ties[:, : checks.TIE_SIZE].astype(np.intp)
        self.limits.carried[:, tied] = self.limits.toward[:, tied]
        arrays = RuleArrays(
            rows,
            np.array([len(rows) - len(named), len(rows)]),
            np.array(self.terms, dtype=np.int64).reshape(-1, 3),
            np.array(self.spans, dtype=np.float64).reshape(-1, 2),
            named,
            np.array(named.any(axis=0)),
            *Grid.of(columns),
            schema.is_nominal,
            self.listed,
            10.0**schema.decimals,
            self.max_step,
            self.min_change,
            self.followers.program if rows[:, checks.FOLLOWED].any() else NO_PROGRAM,
            ties,
        )
        self.limits.new_values.T[:] = [
            (v[0], v[-1]) if len(v) else (np.inf, -np.inf) for v in columns
        ]
        return CompiledRules(
            self.constraints,
            arrays,
            [self.sources[row] for row in order],
            self.learned,
            self.weights,
            self.stacked,
            self.must_end,
        )

    def _with_edges(self, j: int, values: np.ndarray) -> np.ndarray:
        """A column's values, and those at and beside each edge of a condition on it."""
        column = self.schema.columns[j]
        if not len(values) or column.two_valued or column.graded:
            return values
        scale = 10.0**column.decimals
        edges = [span for place, a, b in self.terms if place == j for span in self.spans[a:b]]
        beside = np.add.outer((np.array(edges) * scale).round(), [-1, 0, 1]).ravel() / scale
        return np.union1d(values, beside[(beside >= values[0]) & (beside <= values[-1])])

    def _add(self, rule: Rule) -> None:
        places = [self.schema.position(name, rule.kind) for name in rule.columns]
        if rule.kind == "mutable":
            for j, name in enumerate(self.schema.names):
                if j not in places and not self.schema.is_computed[j]:
                    sentence = f"{name} cannot change, as it is not listed as mutable."
                    self._row(Rule("mutable", (name,), None, sentence), checks.FROZEN, j)
            return
        j, column = places[0], self.schema.columns[places[0]]
        where = f"{rule.kind}[{column.name!r}]"
        if rule.kind in NEED_AN_ORDER and not column.ordered:
            raise ValueError(
                f"{where}: its levels have no order. Give it an ordered category dtype, or list "
                "its levels in the planner's ordered=."
            )
        if by_function := self.followers.by_function.intersection(places):
            raise ValueError(
                f"{where}: no rule can name {self.schema.names[min(by_function)]!r}, which a "
                "function computes. Give its formula as text, or limit the columns that it follows."
            )
        if rule.kind == "companions":
            self.ties += [_tie_row(places, tie) for tie in rule.detail.ties]
        elif rule.kind in ONE_COLUMN:
            self._row(rule, ONE_COLUMN[rule.kind], j)
        elif rule.kind == "costs":
            self.weights[j] = rule.detail
        elif rule.kind == "max_step":
            finest = column.high - column.low if column.two_valued else 10.0**-column.decimals
            if rule.detail < finest * (1 - checks.FUZZ):
                raise ValueError(
                    f"{where}: {show(rule.detail)} is finer than the column's precision, "
                    f"{show(finest)}."
                )
            self.max_step[j] = rule.detail
            self._row(rule, checks.STEP, j)
        elif rule.kind == "min_change":
            self.min_change[j] = rule.detail
            self._row(rule, checks.MIN_CHANGE, j)
        elif rule.kind in RANGE_KINDS:
            self._add_range(rule, j, where)
        elif rule.kind == "learned_ranges":
            self.learned.append(rule)
            learned, limits = rule.detail, self.limits
            limits.learned_least[:, j] = learned.least_change or 0
            limits.learned_toward[:, j] = learned.toward or ANYWHERE
            limits.learned_ends[:, j] = learned.ends or ANYWHERE
            limits.learned_hole[:, j] = learned.hole or np.nan
        else:
            self._add_joint(rule, places)

    def _add_range(self, rule: Rule, j: int, where: str) -> None:
        column = self.schema.columns[j]
        self.listed[j] |= isinstance(rule.detail, frozenset)
        terms = self._add_terms({column.name: rule.detail}, rule)
        self._row(rule, RANGE_KINDS[rule.kind], j, terms=terms)
        spans = np.array(self.spans[self.terms[-1][1] :])
        if rule.kind == "toward":
            self.limits.toward[:, j] = spans[0]
        elif rule.kind == "must_end":
            if not ((spans[:, 0] <= column.high) & (spans[:, 1] >= column.low)).any():
                raise ValueError(
                    f"{where}: no training value is {phrase(rule.detail)}; widen or drop it."
                )
            self.must_end.append((j, spans))
            self._note_needs(terms)

    def _note_needs(self, terms: tuple[int, int]) -> None:
        needs = self.limits.needs
        for j, first, last in self.terms[slice(*terms)]:
            low, high = self.spans[first][0], self.spans[last - 1][1]
            needs[:, j] = max(needs[0, j], low), min(needs[1, j], high)

    def _add_joint(self, rule: Rule, places: list[int]) -> None:
        if rule.kind == "forbidden":
            self._row(rule, checks.FORBIDDEN, places[0], terms=self._add_terms(rule.detail, rule))
        elif rule.kind == "prerequisites":
            to, needs = rule.detail.to, rule.detail.needs
            trigger = -1 if to is None else self._add_terms({rule.columns[0]: to}, rule)[0]
            terms = self._add_terms(needs, rule)
            self._row(rule, checks.PREREQUISITE, places[0], trigger, terms)
            if not self.constraints.holds_fixed(rule.columns[0]):
                self._note_needs(terms)
        elif rule.kind == "linked":
            self._row(rule, checks.LINKED, places[0], places[1], self._add_combinations(places))
        elif self.schema.is_category[places].any():
            raise ValueError(f"relations: {listing(rule.columns)} must both hold numbers.")
        else:
            lower, upper = places if rule.detail[0] == "<" else places[::-1]
            self._row(rule, checks.AT_MOST if "=" in rule.detail else checks.BELOW, lower, upper)
            needs, ticks = self.limits.needs, 10.0**-self.schema.decimals  # each may push the other
            needs[0, upper] = max(needs[0, upper], needs[0, lower] + ticks[upper])
            needs[1, lower] = min(needs[1, lower], needs[1, upper] - ticks[lower])

    def _add_combinations(self, places: list[int]) -> tuple[int, int]:
        first = len(self.terms)
        for pair in self.combinations(*places).tolist():
            for j, value in zip(places, pair, strict=True):
                self.terms.append((j, len(self.spans), len(self.spans) + 1))
                self.spans.append((value, value))
        return first, len(self.terms)

    def _add_terms(self, conditions: Mapping[Hashable, Condition], rule: Rule) -> tuple[int, int]:
        first = len(self.terms)
        for name, condition in conditions.items():
            j = self.schema.position(name, rule.kind)
            spans = condition_spans(self.schema.columns[j], condition, f"{rule.kind}[{name!r}]")
            self.terms.append((j, len(self.spans), len(self.spans) + len(spans)))
            self.spans += spans
        return first, len(self.terms)

    def _row(
        self, rule: Rule, kind: int, column: int, other: int = -1, terms: tuple[int, int] = (0, 0)
    ) -> None:
        places = [self.schema.position(name, rule.kind) for name in rule.columns]
        bound = [driver for j in places for driver in self.followers.drivers_of.get(j, [j])]
        followed = any(self.followers.drivers_of.get(j) for j in places)
        self.rows.append((kind, column, other, *terms, followed))
        self.named.append(bound or places if followed or kind >= checks.PREREQUISITE else [])
        self.sources.append(rule)
