"""The names in a user's rules, matched to a table: patterns, and dummies that were found."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from recourse_graph.rules.constraints import Constraints, matches

LISTS = ("immutable", "mutable", "increase_only", "decrease_only", "free")
OPPOSITES = {"immutable": "mutable", "increase_only": "decrease_only"}


def expanded(given: Collection[Hashable], names: Sequence[Hashable]) -> list[Hashable]:
    """The names, with each pattern's columns in its place. One that matches none stays."""
    known = set(names)
    lists = (
        [own] if own in known else [n for n in names if matches(own, n)] or [own] for own in given
    )
    return list(dict.fromkeys(name for own in lists for name in own))


def for_table(
    rules: Constraints, names: Sequence[Hashable], dummies: Mapping[Hashable, Sequence[Hashable]]
) -> Constraints:
    """The rules with patterns expanded, and with `dummies` replaced by their categories.

    A column that is named outright is left out of a pattern that says the opposite. A category
    changes only if all of its dummies may.
    """
    opposites = OPPOSITES | {second: first for first, second in OPPOSITES.items()}
    group_of = {member: group for group, members in dummies.items() for member in members}
    changes: dict[str, Any] = {}
    for kind in LISTS:
        if given := getattr(rules, kind):
            barred = {*(getattr(rules, opposites.get(kind, kind)) or ())} - {*given}
            listed = [n for n in expanded(given, [*names, *group_of]) if n not in barred]
            if kind == "mutable":
                whole = {g for g, members in dummies.items() if {*members} <= {*listed}}
                listed = [n for n in listed if n not in group_of or group_of[n] in whole]
            if kind in ("immutable", "mutable", "free"):
                listed = [group_of.get(name, name) for name in listed]
            changes[kind] = listed
    if "mutable" in changes:
        changes["mutable"] = [
            n for n in changes["mutable"] if n not in changes.get("immutable", ())
        ]
    return replace(rules, **changes) if changes else rules
