"""The patients of one call, encoded."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recourse_graph.graph.density import NO_STAY
from recourse_graph.messages import is_reordered, listing
from recourse_graph.model.target import Goal
from recourse_graph.planning.engine import Engine
from recourse_graph.planning.options import read_constraints
from recourse_graph.rules.constraints import Constraints
from recourse_graph.table.decoding import decode
from recourse_graph.table.encoding import encode_table, implausible_values, with_unseen_levels
from recourse_graph.table.schema import Schema
from recourse_graph.table.sources import one_row, open_table


class Patients(NamedTuple):
    values: np.ndarray
    labels: Sequence[Any]
    stays: np.ndarray  # each one's own stay among the training stays, or NO_STAY
    problems: dict[int, str]  # by position: why the row cannot be planned for
    schema: Schema | None = None  # if they have levels that the planner's own lacks

    def part(self, rows: Sequence[int]) -> Patients:
        problems = {i: self.problems[row] for i, row in enumerate(rows) if row in self.problems}
        labels, places = [self.labels[row] for row in rows], list(rows)
        return Patients(self.values[places], labels, self.stays[places], problems, self.schema)


def read_patients(engine: Engine, table: Any, stays: Any, what: str = "patients") -> Patients:
    """`stays` is one id for each row, or the name of the column that holds them."""
    values, labels, problems = encode_table(engine.fitted.schema, table, what)
    if isinstance(stays, str):
        cells = open_table(table, "patients", [stays]).cells
        if stays not in cells:
            raise ValueError(f"stays: patients has no column {stays!r}.")
        stays = cells[stays]
    problems = implausible_values(engine.fitted.schema, values) | problems
    readable = [row for row in range(len(values)) if row not in problems]
    problems |= {
        readable[i]: text for i, text in engine.followers.contradictions(values[readable]).items()
    }
    return Patients(values, list(labels), _stay_codes(engine, stays, len(values)), problems)


def admit_unseen_levels(
    engine: Engine, patients: Patients, table: Any, rules: Sequence[Constraints]
) -> Patients:
    """The patients, of whom those with a new level in a column that is fixed can be planned for."""
    known = engine.fitted.schema
    by_rules = {id(rules[row]): rules[row] for row in patients.problems}
    apart = {key: _held_apart(known, own) for key, own in by_rules.items()}
    held = {row: apart[id(rules[row])] for row in patients.problems}
    if not any(held.values()):
        return patients
    schema = with_unseen_levels(known, table, set().union(*held.values()))
    if schema.columns == known.columns or not engine.scorer_for(schema).works():
        return patients
    values, _, problems = encode_table(schema, table, "patients")
    problems = implausible_values(known, values) | problems
    admitted = [
        row for row, names in held.items()
        if row not in problems and set(compress(known.names, known.is_unseen(values[row]))) <= names
    ]  # fmt: skip
    patients.values[admitted] = values[admitted]
    left = {row: patients.problems[row] for row in patients.problems.keys() - admitted}
    return patients._replace(problems=left, schema=schema if admitted else None)


def _held_apart(schema: Schema, rules: Constraints) -> set[Hashable]:
    """The categories that cannot change, and whose order, if any, no other rule relies on."""
    ruled = {n for rule in rules.rules() if rule.detail is not None for n in rule.columns}
    fixed = [c for c in schema.columns if c.levels and rules.holds_fixed(c.name)]
    return {c.name for c in fixed if not (c.ordered and c.name in ruled)}


def read_rules(
    engine: Engine, given: Any, labels: list[Any], goal: Goal | None
) -> list[Constraints]:
    """The rules in force for each patient, from one set for all or a list with a set for each."""
    count = len(labels)
    if not isinstance(given, list | tuple | np.ndarray | pd.Series):
        return [engine.in_force(read_constraints(given), goal)] * count
    if len(given) != count:
        raise ValueError(
            f"constraints: expected one set for each of the {count} patients, got {len(given)}."
        )
    if is_reordered(given, labels):
        raise ValueError("constraints: its index holds the patients' labels in another order.")
    in_force = {}
    for position, own in enumerate(sets := list(given)):
        try:
            if id(own) not in in_force:
                in_force[id(own)] = engine.in_force(read_constraints(own), goal)
                engine.compiler(in_force[id(own)])  # refuses rules that do not suit the table
        except (TypeError, ValueError) as error:
            raise type(error)(f"The rules of the patient at position {position}: {error}") from None
    return [in_force[id(own)] for own in sets]


def read_states(engine: Engine, table: Any, stay: Any, rules: Constraints) -> Patients:
    """Rows of one patient. In a list, later dicts need hold only what changes."""
    if isinstance(table, list) and all(isinstance(row, Mapping | pd.Series) for row in table):
        table = list(accumulate(table, partial(_changed, engine.fitted.schema, where="states")))
        table = [dict(row.items()) for row in table]
    values, labels, problems = encode_table(engine.fitted.schema, table, "states")
    stays = _stay_codes(engine, None if stay is None else [stay], 1)
    return _readable(engine, Patients(values, labels, stays, problems), table, rules)


def read_patient(engine: Engine, patient: Any, stay: Any, rules: Constraints) -> Patients:
    table, stays = one_row(patient), None if stay is None else [stay]
    rows = _readable(engine, read_patients(engine, table, stays, "The patient"), table, rules)
    if len(rows.values) != 1:
        raise ValueError(f"Expected one patient, got {len(rows.values)} rows; use plan_many.")
    return rows


def _readable(engine: Engine, rows: Patients, table: Any, rules: Constraints) -> Patients:
    rows = admit_unseen_levels(engine, rows, table, [rules] * len(rows.values))
    if rows.problems:
        raise ValueError(next(iter(rows.problems.values())))
    return rows


def read_ends(schema: Schema, start: np.ndarray, endpoint: Any) -> np.ndarray:
    """The patient and their endpoint: a whole row, or a dict or Series of what differs."""
    if isinstance(endpoint, Mapping | pd.Series):
        cells = open_table(decode(schema, start[None]), "The patient").cells
        row = {name: column[0] for name, column in cells.items()}
        endpoint = _changed(schema, row, endpoint, "endpoint")
    values, _, problems = encode_table(schema, one_row(endpoint), "The endpoint")
    if problems or len(values) != 1:
        raise ValueError(problems.get(0, f"Expected one endpoint, got {len(values)} rows."))
    return np.array([start, values[0]])


def _changed(schema: Schema, row: Any, changes: Any, where: str) -> dict[Hashable, Any]:
    """The row with some values replaced. A one-hot group may be given the field to set."""
    whole = all(field.name in changes for field in schema.fields)
    new = dict(row.items())
    for name, value in changes.items():
        if whole or name in new:
            new[name] = value
        elif (column := schema.columns[schema.position(name, where)]).one_hot:
            if value not in (levels := column.levels or ()):
                raise ValueError(f"{where}: {name!r} takes one of {listing(levels)}.")
            new |= {level: int(level == value) for level in levels}
    return new


def _stay_codes(engine: Engine, stays: Any, count: int) -> np.ndarray:
    if stays is None:
        return np.full(count, NO_STAY)
    if engine.fitted.stay_ids is None:
        raise ValueError("Leaving out a patient's own stay needs fit(X, groups=).")
    given = list(stays) if isinstance(stays, Iterable) else [stays]
    if len(given) != count:
        raise ValueError(f"stays needs one id for each of the {count} patients, got {len(given)}.")
    # A new patient's id is simply unknown, but "7" for 7 would silently let the stay in.
    as_text = isinstance(engine.fitted.stay_ids[0], str)
    if odd := [s for s in given if np.all(pd.notna(s)) and isinstance(s, str) != as_text]:
        kind = "text" if as_text else "not text"
        raise ValueError(
            f"The stay id {listing(odd[:1])} cannot match: the ids in groups are {kind}."
        )
    return np.array([engine.stay_codes.get(stay, NO_STAY) for stay in given], dtype=np.int64)
