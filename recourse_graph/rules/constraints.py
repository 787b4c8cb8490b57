"""The rules that every step of a plan obeys, as plain data."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from itertools import permutations, product
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from recourse_graph.messages import listing, plain, show, suggestion
from recourse_graph.rules.companions import Companions
from recourse_graph.rules.conditions import (
    as_written,
    clause,
    condition_data,
    narrowed,
    overlap,
    phrase,
    read_condition,
    read_conditions,
)
from recourse_graph.rules.ranges import LearnedRange

RELATIONS = {"<": "below", "<=": "at or below", ">": "above", ">=": "at or above"}
RANGES = ("bounds", "toward", "must_end")  # the arguments that hold a condition for each column
AMOUNTS = ("max_step", "min_change", "costs")
DIRECTIONS = ("increase_only", "decrease_only")


@dataclass(frozen=True)
class Prerequisite:
    """`needs` must hold before the step that takes `column` into `to` (omitted: any change).

    >>> print(Prerequisite("MechVent", to={0}, needs={"GCS": (9, None)}))
    MechVent may become 0 only once GCS is at least 9 (prerequisite).
    """

    column: Hashable
    to: Any = None
    needs: Mapping[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        where = f"prerequisites[{self.column!r}]"
        if self.to is not None:
            object.__setattr__(self, "to", read_condition(self.to, f"{where}.to"))
        object.__setattr__(self, "needs", read_conditions(self.needs, f"{where}.needs"))
        if not self.needs:
            raise ValueError(f"{where}: `needs` is empty; say what must hold first.")

    def __str__(self) -> str:
        move = "change" if self.to is None else f"become {phrase(self.to)}"
        return f"{self.column} may {move} only once {clause(self.needs)} (prerequisite)."


@dataclass(frozen=True)
class Rule:
    """One rule of a `Constraints`."""

    kind: str  # the argument that it came from
    columns: tuple[Hashable, ...]
    detail: Any
    sentence: str


@dataclass(frozen=True)
class Constraints:
    """What may change, which way, how fast and in what order. `Constraints()` frees everything.

    A condition is `(low, high)`, with ends included and None for an open side, or a set of levels.

    Parameters
    ----------
    immutable, mutable : columns that never change, or the only ones that may.
    increase_only, decrease_only : numbers or ordered categories that move one way.
    bounds : a condition per column. No step leaves it or moves further outside, and a value that
        a plan changes ends inside.
    max_step : the largest change in one step; a larger one is staged.
    prerequisites : `Prerequisite` objects.
    forbidden : mappings of conditions; no state may match all the conditions of one.
    relations : triples such as `("MAP", "<", "SysBP")`.
    costs : how hard a column is to change; 1 by default.
    linked : pairs of columns that change together, to values that training rows hold together.
    toward : a range per number. A value inside is left alone; one outside only moves nearer, and
        never past the far end.
    must_end : a condition per column that holds at a plan's end, and is put right first. A missing
        value is exempt.
    min_change : the smallest change of a number, from a plan's start to its end.
    free : columns that no learned rule binds.
    derived : text formulas of computed columns, as a rules file holds them for the planner.
    learned_ranges, companions : filled in by a planner. They guide its search and refuse no plan
        of your own, so, like `free`, they play no part in `==`.

    In a list of columns, `*` stands for any letters: `immutable=["history_*"]`.

    `left | right` holds the rules of both. Where they differ on a column, `right` wins.

    >>> print(Constraints(immutable=["Age"], max_step={"FiO2": 0.2}))
    Age cannot change.
    FiO2 changes by at most 0.2 in a step.
    """

    immutable: Collection[Any] = ()
    mutable: Collection[Any] | None = None
    increase_only: Collection[Any] = ()
    decrease_only: Collection[Any] = ()
    bounds: Mapping[Any, Any] = field(default_factory=dict)
    max_step: Mapping[Any, float] = field(default_factory=dict)
    prerequisites: Sequence[Prerequisite] = ()
    forbidden: Sequence[Mapping[Any, Any]] = ()
    relations: Sequence[tuple[Any, str, Any]] = ()
    costs: Mapping[Any, float] = field(default_factory=dict)
    linked: Sequence[tuple[Any, Any]] = ()
    toward: Mapping[Any, Any] = field(default_factory=dict)
    must_end: Mapping[Any, Any] = field(default_factory=dict)
    min_change: Mapping[Any, float] = field(default_factory=dict)
    free: Collection[Any] = field(default=(), compare=False)
    learned_ranges: Mapping[Any, LearnedRange] = field(default_factory=dict, compare=False)
    derived: Mapping[Any, str | None] = field(default_factory=dict)
    companions: Sequence[Companions] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        checked = {
            "immutable": read_names(self.immutable),
            "mutable": None if self.mutable is None else read_names(self.mutable),
            "increase_only": read_names(self.increase_only),
            "decrease_only": read_names(self.decrease_only),
            "free": read_names(self.free),
            **{kind: read_conditions(getattr(self, kind) or {}, kind) for kind in RANGES},
            **{kind: _read_amounts(getattr(self, kind) or {}, kind) for kind in AMOUNTS},
            "learned_ranges": _read_learned(self.learned_ranges or {}),
            "prerequisites": tuple(map(_read_prerequisite, _several(self.prerequisites))),
            "forbidden": tuple(read_conditions(f, "forbidden") for f in _several(self.forbidden)),
            "relations": tuple(map(_read_relation, _several(self.relations))),
            "linked": tuple(map(_read_link, _several(self.linked))),
            "derived": read_formulas(self.derived, functions=False),
            "companions": _read_companions(self.companions),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        _refuse_contradictions(self)

    @classmethod
    def from_toml(cls, path: str | PathLike[str]) -> Constraints:
        """Read a rules file, whose keys are this class's arguments."""
        try:
            return cls.from_dict(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
        except UnicodeDecodeError:
            raise ValueError(f"Rules file {path} is not UTF-8; save it as that.") from None
        except ValueError as error:
            raise ValueError(f"Rules file {path}: {error}") from None

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Constraints:
        """The inverse of `to_dict`."""
        return _from_keys(cls, data, "rules")

    def to_dict(self) -> dict[str, Any]:
        """The rules that are set, in the spelling of a rules file."""

        def spelt(conditions: Mapping[Any, Any]) -> dict[Any, Any]:
            return {name: condition_data(value) for name, value in conditions.items()}

        data: dict[str, Any] = {f.name: getattr(self, f.name) for f in fields(self)} | {
            **{kind: spelt(getattr(self, kind)) for kind in RANGES},
            "learned_ranges": {name: own.to_dict() for name, own in self.learned_ranges.items()},
            "forbidden": [spelt(conditions) for conditions in self.forbidden],
            "relations": [list(relation) for relation in self.relations],
            "linked": [list(pair) for pair in self.linked],
            "derived": {name: formula or "" for name, formula in self.derived.items()},
            "companions": [own.to_dict() for own in self.companions],
            "prerequisites": [
                {"column": p.column, "needs": spelt(p.needs)}
                | ({} if p.to is None else {"to": condition_data(p.to)})
                for p in self.prerequisites
            ],
        }
        return {
            key: list(value) if isinstance(value, tuple) else value.copy()
            for key, value in data.items()
            if value or (key == "mutable" and value is not None)
        }

    def rules(self) -> list[Rule]:
        """Each rule on its own, with its sentence."""
        found = []
        if self.mutable is not None:
            names = ", ".join(map(str, self.mutable))
            sentence = f"Only {names} may change." if names else "Nothing may change."
            found.append(Rule("mutable", tuple(self.mutable), None, sentence))
        for kind, words in (
            ("immutable", "cannot change"),
            ("increase_only", "may only increase"),
            ("decrease_only", "may only decrease"),
        ):
            found += [Rule(kind, (name,), None, f"{name} {words}.") for name in getattr(self, kind)]
        for name, limit in self.bounds.items():
            sentence = f"{name}, if changed, ends {_at(limit)}, and never moves further outside."
            found.append(Rule("bounds", (name,), limit, sentence))
        for name, limit in self.toward.items():
            limit = narrowed(limit, self.must_end.get(name))  # or it could not be put right
            sentence = (
                f"{name} is left alone if it is {phrase(limit)}, and otherwise only moves toward "
                "that range."
            )
            found.append(Rule("toward", (name,), limit, sentence))
        for name, limit in self.must_end.items():
            sentence = f"{name}, if measured, ends {_at(limit)}, and is put right without delay."
            found.append(Rule("must_end", (name,), limit, sentence))
        for name, size in self.min_change.items():
            sentence = f"{name} changes by at least {show(size)} in all, or not at all."
            found.append(Rule("min_change", (name,), size, sentence))
        for name, size in self.max_step.items():
            sentence = f"{name} changes by at most {show(size)} in a step."
            found.append(Rule("max_step", (name,), size, sentence))
        for first in self.prerequisites:
            found.append(Rule("prerequisites", (first.column, *first.needs), first, str(first)))
        for state in self.forbidden:
            sentence = f"No step enters, or goes deeper into, a state in which {clause(state)}."
            found.append(Rule("forbidden", tuple(state), state, sentence))
        for left, sign, right in self.relations:
            sentence = (
                f"{left} stays {RELATIONS[sign]} {right}, or at least the breach does not grow."
            )
            found.append(Rule("relations", (left, right), sign, sentence))
        for pair in self.linked:
            sentence = f"{pair[0]} and {pair[1]} change together, matched as in the training rows."
            found.append(Rule("linked", pair, None, sentence))
        for name, cost in self.costs.items():
            sentence = f"Changing {name} costs {show(cost)} times the usual."
            found.append(Rule("costs", (name,), cost, sentence))
        for name, learned in self.learned_ranges.items():
            found.append(Rule("learned_ranges", (name,), learned, str(learned)))
        found += [Rule("companions", own.columns, own, str(own)) for own in self.companions]
        return found

    def lifted(self, columns: Collection[Hashable]) -> Constraints:
        """These rules without those, stated or learned, that restrain the columns. Ties stay."""
        columns = read_names(columns)
        kinds = "immutable", *DIRECTIONS, *RANGES, "max_step", "min_change", "learned_ranges"
        changes: dict[str, Any] = {kind: _without(getattr(self, kind), columns) for kind in kinds}
        return replace(
            self,
            mutable=None if self.mutable is None else [*self.mutable, *columns],
            free=[*self.free, *columns],
            prerequisites=[p for p in self.prerequisites if p.column not in columns],
            forbidden=[state for state in self.forbidden if not set(state) & set(columns)],
            relations=[r for r in self.relations if not {r[0], r[2]} & set(columns)],
            **changes,
        )

    def __or__(self, other: Constraints) -> Constraints:
        """The rules of both, less those on the left that the right restates or contradicts."""
        if not isinstance(other, Constraints):
            return NotImplemented
        left, merged = _yielding_to(self, other), {}
        for kind in (f.name for f in fields(self)):
            ours, theirs = left[kind], getattr(other, kind)
            if kind == "mutable":
                merged[kind] = ours if theirs is None else theirs
            elif isinstance(theirs, dict):
                merged[kind] = ours | theirs
            else:
                merged[kind] = [*(entry for entry in ours if entry not in theirs), *theirs]
        return Constraints(**merged)

    def holds_fixed(self, name: Hashable) -> bool:
        if name in self.immutable or self.mutable is None or name in self.mutable:
            return name in self.immutable
        return not any(matches(pattern, name) for pattern in self.mutable)

    def __str__(self) -> str:
        return "\n".join(rule.sentence for rule in self.rules()) or "Every column may change."


def _at(condition: Any) -> str:
    return f"at {phrase(condition)}" if isinstance(condition, frozenset) else phrase(condition)


def _without(entries: Any, names: Collection[Hashable]) -> Any:
    if isinstance(entries, dict):
        return {name: value for name, value in entries.items() if name not in names}
    return [name for name in entries if name not in names]


def _yielding_to(left: Constraints, right: Constraints) -> dict[str, Any]:
    """The arguments of `left`, without what `right` overrules."""
    kept = {f.name: getattr(left, f.name) for f in fields(left)}
    movers = [*right.increase_only, *right.decrease_only, *right.toward, *right.must_end]
    movers = [name for name in movers if not right.holds_fixed(name)]
    kept["immutable"] = _without(left.immutable, [*movers, *(right.mutable or ())])
    if left.mutable is not None:
        kept["mutable"] = _without([*left.mutable, *movers], right.immutable)
    kept["must_end"] = _without(left.must_end, list(filter(right.holds_fixed, left.must_end)))
    for kind, opposite in permutations(DIRECTIONS):
        kept[kind] = _without(kept[kind], getattr(right, opposite))
    for ours, _, name in _clashes(left, right):
        kept[ours] = _without(kept[ours], [name])
    restated = [(p.column, p.to) for p in right.prerequisites]
    kept["prerequisites"] = [p for p in left.prerequisites if (p.column, p.to) not in restated]
    related = [{r[0], r[2]} for r in right.relations]
    kept["relations"] = [r for r in left.relations if {r[0], r[2]} not in related]
    return kept


def _clashes(one: Constraints, other: Constraints) -> Iterator[tuple[str, str, Hashable]]:
    """An argument of each, and a column on which no change could obey both."""
    for ours, theirs in permutations(RANGES, 2):
        for name, limit in getattr(one, ours).items():
            if not overlap(limit, getattr(other, theirs).get(name, limit)):
                yield ours, theirs, name
    for name, size in one.min_change.items():
        if size > other.max_step.get(name, size):
            yield "min_change", "max_step", name
    for name, size in one.max_step.items():
        if size < other.min_change.get(name, size):
            yield "max_step", "min_change", name


def shared_rules(sets: Sequence[Constraints]) -> Constraints:
    """The rules that all of these sets hold."""
    if len(sets) == 1:
        return sets[0]
    shared = sets[0].to_dict()
    for other in (rules.to_dict() for rules in sets[1:]):
        for key, own in shared.items():
            if key == "mutable":
                shared[key] = None if own is None or key not in other else [*own, *other[key]]
            elif isinstance(own, dict):
                shared[key] = {n: v for n, v in own.items() if other.get(key, {}).get(n) == v}
            else:
                shared[key] = [entry for entry in own if entry in other.get(key, ())]
    return Constraints.from_dict(shared)


def read_names(given: Any) -> tuple[Hashable, ...]:
    """Column names, once each; a lone name is one column, never its letters."""
    if given is None:
        return ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (given,)
    names = sorted(given, key=str) if isinstance(given, set | frozenset) else given
    try:
        return tuple(dict.fromkeys(plain(name) for name in names))
    except TypeError:
        raise ValueError(f"Expected a flat list of names, got {given!r}.") from None


def matches(pattern: Any, name: Any) -> bool:
    """Whether the first is a pattern, with `*` for any letters, that the second fits."""
    if not isinstance(pattern, str) or "*" not in pattern:
        return False
    return fnmatchcase(str(name), re.sub(r"[?\[]", r"[\g<0>]", pattern))


def read_formulas(given: Any, functions: bool) -> dict[Hashable, Any]:
    """By column, its formula; None, or empty text, says that it is measured."""
    kinds = "text, a function or None" if functions else "text; give a function to the planner"
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(f"derived: expected a mapping of column to formula, got {given!r}.")
    for name, formula in (given or {}).items():
        if not (isinstance(formula, str | None) or (functions and callable(formula))):
            raise ValueError(f"derived[{name!r}]: expected {kinds}, got {formula!r}.")
    return {plain(name): None if own == "" else own for name, own in (given or {}).items()}


def _several(given: Any) -> Any:
    lone = isinstance(given, Mapping | str) or not isinstance(given, Iterable)
    return () if given is None else [given] if lone else given


def _from_keys(kind: Any, data: Mapping[str, Any], where: str) -> Any:
    known = [f.name for f in fields(kind)]
    for key in data:
        if key not in known:
            raise ValueError(f"{where}: unknown key {key!r}. {suggestion(key, known)}")
    return kind(**data)


def _read_amounts(given: Any, where: str) -> dict[Hashable, float]:
    if not isinstance(given, Mapping):
        raise ValueError(f"{where}: expected a mapping of column to number, got {given!r}.")
    for name, amount in given.items():
        if (
            not isinstance(amount, Real)
            or isinstance(amount, bool)
            or not 0 < float(amount) < math.inf
        ):
            raise ValueError(f"{where}[{name!r}]: expected a positive number, got {amount!r}.")
    return {name: float(as_written(amount)) for name, amount in given.items()}


def _read_learned(given: Any) -> dict[Hashable, LearnedRange]:
    try:
        return {
            name: own if isinstance(own, LearnedRange) else LearnedRange.from_dict(name, own)
            for name, own in given.items()
        }
    except (AttributeError, TypeError, ValueError):
        raise ValueError(
            "learned_ranges: a planner fills these in; state yours in toward."
        ) from None


def _read_companions(given: Any) -> tuple[Companions, ...]:
    try:
        return tuple(c if isinstance(c, Companions) else Companions.from_dict(c) for c in given)
    except (KeyError, TypeError, ValueError):
        raise ValueError("companions: a planner fills these in.") from None


def _read_prerequisite(given: Any) -> Prerequisite:
    if isinstance(given, Mapping) and "column" in given:
        return _from_keys(Prerequisite, given, "prerequisites")
    if not isinstance(given, Prerequisite):
        raise ValueError(f"prerequisites: expected Prerequisite(column, to, needs), got {given!r}.")
    return given


def _read_relation(given: Any) -> tuple[Hashable, str, Hashable]:
    if not isinstance(given, tuple | list) or len(given) != 3 or str(given[1]) not in RELATIONS:
        raise ValueError(
            f"relations: expected (column, sign, column) with a sign among {listing(RELATIONS)}, "
            f"got {given!r}."
        )
    return given[0], given[1], given[2]


def _read_link(given: Any) -> tuple[Hashable, ...]:
    if len(pair := read_names(given)) != 2:
        raise ValueError(f"linked: expected pairs of two columns, got {given!r}.")
    return pair


def _refuse_contradictions(rules: Constraints) -> None:
    for one, other in (("immutable", "mutable"), DIRECTIONS):
        if both := [name for name in getattr(rules, one) if name in (getattr(rules, other) or ())]:
            raise ValueError(f"{listing(both)} cannot be in both {one} and {other}.")
    if fixed := list(filter(rules.holds_fixed, rules.must_end)):
        kind = "immutable" if fixed[0] in rules.immutable else "not listed as mutable"
        raise ValueError(f"must_end[{fixed[0]!r}] asks for a change, but that column is {kind}.")
    for one, other, name in _clashes(rules, rules):
        raise ValueError(f"{one}[{name!r}] contradicts {other}[{name!r}].")
    for name, limit in rules.toward.items():
        if isinstance(limit, frozenset):
            raise ValueError(f"toward[{name!r}]: expected (low, high), got a set of levels.")
    if not all(rules.forbidden):
        raise ValueError("forbidden: an entry without conditions would forbid every state.")
    order: TopologicalSorter[Hashable] = TopologicalSorter()
    for left, sign, right in rules.relations:
        lower, upper = (left, right) if sign[0] == "<" else (right, left)
        order.add(upper, lower)
        for kinds in product(("bounds", "must_end"), repeat=2):
            ends = getattr(rules, kinds[0]).get(lower), getattr(rules, kinds[1]).get(upper)
            if isinstance(ends[0], tuple) and isinstance(ends[1], tuple):
                least, most = ends[0][0], ends[1][1]
                numeric = isinstance(least, Real) and isinstance(most, Real)
                if numeric and (most < least or (most == least and "=" not in sign)):
                    limits = " and ".join(dict.fromkeys(kinds))
                    raise ValueError(
                        f"relations: {left} {sign} {right} contradicts their {limits}."
                    )
    try:
        order.prepare()
    except CycleError as error:
        circle = listing(error.args[1][1:])
        raise ValueError(f"relations: those on {circle} contradict each other.") from None
