"""The training table's columns: which are features, of what kind, and which are computed."""

import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from recourse_graph.derived.columns import Derived
from recourse_graph.derived.declared import read_declared
from recourse_graph.derived.finding import find_derived
from recourse_graph.derived.finding.levels import find_dummies, scaled_grades
from recourse_graph.derived.formulas import names_in
from recourse_graph.derived.sample import Sample
from recourse_graph.graph.stays import Stays
from recourse_graph.icu.history import history_columns
from recourse_graph.messages import show
from recourse_graph.model.libraries import Model
from recourse_graph.model.scoring import model_columns, require_model_width
from recourse_graph.planning.options import Options
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.naming import expanded, for_table
from recourse_graph.table.encoding import encode
from recourse_graph.table.inference import infer_schema, with_one_hot
from recourse_graph.table.schema import Schema
from recourse_graph.table.sources import Source


class Features(NamedTuple):
    schema: Schema
    values: np.ndarray  # encoded, with its column's median in place of each typo
    measured: np.ndarray  # the same, with a gap in place of each
    typos: dict[Hashable, np.ndarray]  # for each column that held any


def read_features(
    model: Model, source: Source, set_aside: Collection[Hashable], options: Options
) -> Features:
    inputs = model_columns(model, list(source.cells))
    if inputs is None:
        inputs = [name for name in source.cells if name not in set_aside]
        require_model_width(model, inputs)
    used = {*inputs, *(name for name in _mentioned(options, source) if name not in set_aside)}
    names = [name for name in source.cells if name in used]
    ruled = _ruled_by_value(options, names)
    # Of the model's categories, a flag or a column that a rule treats as an amount stays a number.
    codes = [inputs[j] for j in model.inputs.codes if inputs[j] not in ruled]
    codes = [name for name in codes if pd.Series(source.cells[name]).nunique() > 2]
    categorical = [*expanded(options.categorical, names), *codes]
    return _encoded(
        infer_schema(source, names, categorical, options.ordered, options.one_hot), source
    )


def _encoded(schema: Schema, source: Source) -> Features:
    values, labels, problems = encode(schema, source)
    if problems:
        raise ValueError(f"X, row {labels[min(problems)]}: {problems[min(problems)]}")
    measured, typos = values, {}
    for j, column in enumerate(schema.columns):
        if (wild := (values[:, j] < column.low) | (values[:, j] > column.high)).any():
            typos[column.name] = values[wild, j]
            measured = values.copy() if measured is values else measured
            measured[wild, j] = np.nan
            values[wild, j] = np.nanquantile(measured[:, j], 0.5, method="nearest")
    return Features(schema, values, measured, typos)


def warn_of_typos(features: Features, stacklevel: int) -> None:
    notes = [
        f"{c.name!r} ({', '.join(map(show, np.unique(features.typos[c.name])[:3].tolist()))}; "
        f"otherwise {show(c.low)} to {show(c.high)})"
        for c in features.schema.columns
        if c.name in features.typos
    ]
    if notes:
        message = f"Training values that look like typos are ignored: {', '.join(notes)}."
        warnings.warn(message, stacklevel=stacklevel + 1)


def with_derived(
    features: Features, source: Source, stays: Stays | None, options: Options
) -> tuple[Features, list[Derived]]:
    """The features with dummies joined and computed columns marked, and those columns."""
    if not options.learn_rules and not options.derived:
        return features, []
    sample, names = Sample(features.schema, features.measured, stays), features.schema.names
    own = for_table(options.constraints or Constraints(), names, {})
    ruled = _ruled_by_value(options, names)
    dummies: Mapping[Hashable, Sequence[Hashable]] = {}
    if options.learn_rules:
        apart = {*options.derived, *own.free, *ruled, *own.costs}
        if dummies := find_dummies(sample, features.values, apart):
            features = _encoded(with_one_hot(features.schema, dummies, source), source)
            sample, names = Sample(features.schema, features.measured, stays), features.schema.names
    derived, graded = read_declared(options.derived, sample, source.labels), []
    if options.learn_rules:
        own = for_table(options.constraints or Constraints(), names, dummies)
        measured = {*options.derived, *own.free}
        derived = find_derived(
            sample, derived, measured, own.mutable, ruled, history_columns(names)
        )
        graded = [j for j in scaled_grades(features.schema, sample) if names[j] not in own.free]
    computed = {own.column for own in derived}
    columns = tuple(
        replace(column, computed=column.name in computed, graded=j in graded)
        for j, column in enumerate(features.schema.columns)
    )
    return features._replace(schema=replace(features.schema, columns=columns)), derived


def _ruled_by_value(options: Options, names: Sequence[Hashable]) -> set[Hashable]:
    """The columns whose direction or values a rule limits."""
    rules = for_table(options.constraints or Constraints(), names, {}).rules()
    on_values = [rule for rule in rules if rule.kind not in ("mutable", "immutable", "costs")]
    return {name for rule in on_values for name in rule.columns}


def _mentioned(options: Options, source: Source) -> list[Hashable]:
    """The columns that the user named. They are kept even if the model does not read them."""
    rules = (options.constraints or Constraints()).rules()
    lists = [options.categorical, options.ordered, options.derived, *options.one_hot.values()]
    lists += [names_in(f, source.cells) for f in options.derived.values() if isinstance(f, str)]
    return [name for names in [*lists, *(rule.columns for rule in rules)] for name in names]
