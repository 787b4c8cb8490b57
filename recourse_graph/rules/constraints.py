"""The rules that every step of a plan obeys, as plain data."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from recourse_graph.messages import listing, plain, show, suggestion
from recourse_graph.rules.conditions import (
    as_written,
    clause,
    condition_data,
    phrase,
    read_condition,
    read_conditions,
)

RELATIONS = {"<": "below", "<=": "at or below", ">": "above", ">=": "at or above"}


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

    def __post_init__(self) -> None:
        checked = {
            "immutable": read_names(self.immutable),
            "mutable": None if self.mutable is None else read_names(self.mutable),
            "increase_only": read_names(self.increase_only),
            "decrease_only": read_names(self.decrease_only),
            "bounds": read_conditions(self.bounds or {}, "bounds"),
            "max_step": _read_amounts(self.max_step or {}, "max_step"),
            "costs": _read_amounts(self.costs or {}, "costs"),
            "prerequisites": tuple(map(_read_prerequisite, _several(self.prerequisites))),
            "forbidden": tuple(read_conditions(f, "forbidden") for f in _several(self.forbidden)),
            "relations": tuple(map(_read_relation, _several(self.relations))),
            "linked": tuple(map(_read_link, _several(self.linked))),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        _refuse_contradictions(self)

    @classmethod
    def from_toml(cls, path: str | PathLike[str]) -> Constraints:
        """Read a rules file, whose keys are this class's arguments."""
        try:
            return cls.from_dict(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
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
            "bounds": spelt(self.bounds),
            "forbidden": [spelt(conditions) for conditions in self.forbidden],
            "relations": [list(relation) for relation in self.relations],
            "linked": [list(pair) for pair in self.linked],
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
            found.append(Rule("bounds", (name,), limit, f"{name} stays {phrase(limit)}."))
        for name, size in self.max_step.items():
            sentence = f"{name} changes by at most {show(size)} in a step."
            found.append(Rule("max_step", (name,), size, sentence))
        for first in self.prerequisites:
            found.append(Rule("prerequisites", (first.column, *first.needs), first, str(first)))
        for state in self.forbidden:
            sentence = f"No state is allowed in which {clause(state)}."
            found.append(Rule("forbidden", tuple(state), state, sentence))
        for left, sign, right in self.relations:
            sentence = f"{left} stays {RELATIONS[sign]} {right}."
            found.append(Rule("relations", (left, right), sign, sentence))
        for pair in self.linked:
            sentence = f"{pair[0]} and {pair[1]} change together, matched as in the training rows."
            found.append(Rule("linked", pair, None, sentence))
        for name, cost in self.costs.items():
            sentence = f"Changing {name} costs {show(cost)} times the usual."
            found.append(Rule("costs", (name,), cost, sentence))
        return found

    def lifted(self, columns: Collection[Hashable]) -> Constraints:
        """These rules without those that restrain the given columns. Links stay."""
        columns = read_names(columns)

        def others(names: Iterable[Any]) -> list[Any]:
            return [name for name in names if name not in columns]

        return replace(
            self,
            immutable=others(self.immutable),
            mutable=None if self.mutable is None else [*self.mutable, *columns],
            increase_only=others(self.increase_only),
            decrease_only=others(self.decrease_only),
            bounds={name: self.bounds[name] for name in others(self.bounds)},
            max_step={name: self.max_step[name] for name in others(self.max_step)},
            prerequisites=[p for p in self.prerequisites if p.column not in columns],
            forbidden=[state for state in self.forbidden if others(state) == list(state)],
            relations=[r for r in self.relations if len(others([r[0], r[2]])) == 2],
        )

    def __str__(self) -> str:
        return "\n".join(rule.sentence for rule in self.rules()) or "Every column may change."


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
    for one, other in (("immutable", "mutable"), ("increase_only", "decrease_only")):
        if both := [name for name in getattr(rules, one) if name in (getattr(rules, other) or ())]:
            raise ValueError(f"{listing(both)} cannot be in both {one} and {other}.")
    if not all(rules.forbidden):
        raise ValueError("forbidden: an entry without conditions would forbid every state.")
    order: TopologicalSorter[Hashable] = TopologicalSorter()
    for left, sign, right in rules.relations:
        lower, upper = (left, right) if sign[0] == "<" else (right, left)
        order.add(upper, lower)
        ends = [rules.bounds.get(name) for name in (lower, upper)]
        if isinstance(ends[0], tuple) and isinstance(ends[1], tuple):
            least, most = ends[0][0], ends[1][1]
            numeric = isinstance(least, Real) and isinstance(most, Real)
            if numeric and (most < least or (most == least and "=" not in sign)):
                raise ValueError(f"relations: {left} {sign} {right} contradicts their bounds.")
    try:
        order.prepare()
    except CycleError as error:
        circle = listing(error.args[1][1:])
        raise ValueError(f"relations: those on {circle} contradict each other.") from None
