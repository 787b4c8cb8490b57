"""The names in a user's rules, matched to a table: patterns, and dummies that were found."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from recourse_graph.rules.constraints import Constraints, Prerequisite, matches
from recourse_graph.table.schema import NO_FLAG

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
    """The rules with patterns expanded, and those on `dummies` restated for their categories.

    A column that is named outright is left out of a pattern that says the opposite. `dummies` holds
    each category's levels.
    """
    opposites = OPPOSITES | {second: first for first, second in OPPOSITES.items()}
    known = [*names, *(n for levels in dummies.values() for n in levels if n != NO_FLAG)]
    lists: dict[str, Any] = {}
    for kind in LISTS:
        if given := getattr(rules, kind):
            barred = {*(getattr(rules, opposites.get(kind, kind)) or ())} - {*given}
            lists[kind] = [name for name in expanded(given, known) if name not in barred]
    if "mutable" in lists:
        lists["mutable"] = [n for n in lists["mutable"] if n not in lists.get("immutable", ())]
    rules = replace(rules, **lists) if lists else rules
    for category, levels in dummies.items():
        rules = _for_category(rules, category, levels)
    return rules


def _for_category(
    rules: Constraints, category: Hashable, levels: Sequence[Hashable]
) -> Constraints:
    """A dummy that cannot rise is a level not to enter; if it cannot fall, one not to leave."""
    members = {*levels} - {NO_FLAG}
    if not any(members.intersection(getattr(rules, kind) or ()) for kind in LISTS):
        return rules
    listed = rules.mutable is None or category in rules.mutable
    fixed = {
        n for n in members if n in rules.immutable or not (listed or n in (rules.mutable or ()))
    }
    changes: dict[str, Any] = {
        kind: [name for name in own if name not in members]
        for kind in LISTS
        if (own := getattr(rules, kind)) is not None
    }
    changes["free"] += [category] * bool(members.intersection(rules.free))
    if fixed == members or category in rules.immutable:
        changes["immutable"].append(category)
        if rules.mutable is not None:
            changes["mutable"] = [name for name in changes["mutable"] if name != category]
        return replace(rules, **changes)
    if rules.mutable is not None:
        changes["mutable"].append(category)
    if closed := fixed | members.intersection(rules.decrease_only):
        barred = ({category: {level}} for level in levels if level in closed)
        changes["forbidden"] = [*rules.forbidden, *barred]
    if (kept := fixed | members.intersection(rules.increase_only)) and (left := {*levels} - kept):
        changes["prerequisites"] = [
            *rules.prerequisites,
            Prerequisite(category, None, {category: left}),
        ]
    elif kept:
        changes["forbidden"] = [*rules.forbidden, *({category: {level}} for level in levels)]
    return replace(rules, **changes)
