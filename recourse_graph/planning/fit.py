"""From the user's table and model to all that planning needs."""

import warnings
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recourse_graph.graph.build import GRAPH_PHASES, DensityGraph, GraphSettings, build_graph
from recourse_graph.graph.stays import History, build_history, read_stays
from recourse_graph.messages import show
from recourse_graph.model.libraries import Model, read_model
from recourse_graph.model.scoring import KNOWN_ROWS, Scorer, model_columns, require_model_width
from recourse_graph.model.target import read_goal
from recourse_graph.model.trial import require_labels, require_steady_scores
from recourse_graph.planning.options import Options
from recourse_graph.progress import progress_bar
from recourse_graph.rules.compiling import RuleCompiler
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.learning import (
    ENOUGH_STAYS,
    LearnedRule,
    can_learn,
    combinations,
    learn_rules,
)
from recourse_graph.table.encoding import encode
from recourse_graph.table.grid import Grid, grid_values
from recourse_graph.table.inference import infer_schema
from recourse_graph.table.schema import Schema
from recourse_graph.table.sources import Source, open_table

MOST_ROWS = 20_000_000
MOST_COLUMNS = 2_000


class Fitted(NamedTuple):
    """What `fit` learns. It holds patients' rows."""

    schema: Schema
    from_array: bool
    grid: Grid
    graph: DensityGraph
    history: History
    stay_ids: tuple[Any, ...] | None
    time_unit: str | None
    learned: tuple[LearnedRule, ...]
    wild_cells: dict[Hashable, int]  # how many each column held


def fit_table(
    original: Any, table: Any, y: Any, groups: Any, times: Any, options: Options
) -> Fitted:
    """Check everything that can be checked, then score the rows and build the graph.

    `y`, `groups` and `times` may name columns of the table, which are then not features.
    """
    source, given = _open_training(table), {"y": y, "groups": groups, "times": times}
    named = {role: name for role, name in given.items() if isinstance(name, str)}
    for role, name in named.items():
        if name not in source.cells:
            raise ValueError(f"X has no column {name!r} to take {role} from.")
        given[role] = source.cells[name]
    model = read_model(original, [name for name in source.cells if name not in named.values()])
    goal = read_goal(model, options.target, options.threshold)
    schema, values = _read_features(model, source, named.values(), options)
    wild_cells, measured = _blank_wild_cells(schema, values)
    scorer = Scorer(model, goal.target, schema, not source.named, values[:KNOWN_ROWS])
    require_steady_scores(scorer, values)
    if y is not None:
        require_labels(scorer, values, given["y"], may_be_stays=groups is None)
    stays = read_stays(given["groups"], given["times"], len(values))
    learning = stays is not None and options.learn_rules and can_learn(stays)
    if options.constraints is None and not learning:
        raise ValueError(
            "Say what may change: pass constraints=Constraints(immutable=[...]) or "
            "Constraints(mutable=[...]); or fit with groups= to learn rules from at least "
            f"{ENOUGH_STAYS} stays of several rows; or free every column with Constraints()."
        )
    rules = options.constraints or Constraints()
    RuleCompiler(rules, schema, lambda a, b: combinations(values, a, b)[0])  # refuses bad ones
    grid = Grid.of(list(map(grid_values, schema.columns, measured.T)))
    with progress_bar(2 + GRAPH_PHASES, "Fitting", "stage") as bar:
        scores = scorer.require(values)
        bar.update()
        learned = learn_rules(schema, measured, stays) if stays and learning else []
        history = build_history(measured, stays, schema.spread, options.random_state)
        bar.update()
        settings = GraphSettings(*(getattr(options, name) for name in GraphSettings._fields))
        graph = build_graph(
            schema, values, scores, goal.shortfall(scores), stays, settings, bar.update
        )
    ids, unit = (stays.ids, stays.time_unit) if stays else (None, None)
    return Fitted(
        schema, not source.named, grid, graph, history, ids, unit, tuple(learned), wild_cells
    )


def _blank_wild_cells(schema: Schema, values: np.ndarray) -> tuple[dict[Hashable, int], np.ndarray]:
    """Warn of cells outside the schema's ranges; return their counts, and X without them.

    In `values` itself, which the model must be able to score, each becomes its column's median.
    """
    measured, counts, notes = values, {}, []
    for j, column in enumerate(schema.columns):
        if (wild := (values[:, j] < column.low) | (values[:, j] > column.high)).any():
            counts[column.name] = int(wild.sum())
            examples = ", ".join(map(show, np.unique(values[wild, j])[:3].tolist()))
            notes.append(
                f"{column.name!r} ({examples}; otherwise {show(column.low)} to {show(column.high)})"
            )
            measured = values.copy() if measured is values else measured
            measured[wild, j] = np.nan
            values[wild, j] = np.nanquantile(measured[:, j], 0.5, method="nearest")
    if notes:
        warnings.warn(
            f"Training values that look like typos are ignored: {', '.join(notes)}.", stacklevel=5
        )
    return counts, measured


def _open_training(table: Any) -> Source:
    source = open_table(table, "X")
    n_rows, names = len(source.labels), list(source.cells)
    if not n_rows or not names:
        raise ValueError(f"X is empty: it has {n_rows} rows and {len(names)} columns.")
    if n_rows > MOST_ROWS or len(names) > MOST_COLUMNS:
        raise ValueError(
            f"X has {n_rows:,} rows and {len(names):,} columns; the limits are {MOST_ROWS:,} "
            f"and {MOST_COLUMNS:,}."
        )
    return source


def _read_features(
    model: Model, source: Source, set_aside: Collection[Hashable], options: Options
) -> tuple[Schema, np.ndarray]:
    inputs = model_columns(model, list(source.cells))
    if inputs is None:
        inputs = [name for name in source.cells if name not in set_aside]
        require_model_width(model, inputs)
    used = {*inputs, *(name for name in _mentioned(options) if name not in set_aside)}
    codes = _model_codes([inputs[j] for j in model.inputs.codes], source, options)
    declared = [*options.categorical, *codes], options.ordered, options.one_hot
    schema = infer_schema(source, [name for name in source.cells if name in used], *declared)
    values, labels, problems = encode(schema, source)
    if problems:
        raise ValueError(f"X, row {labels[min(problems)]}: {problems[min(problems)]}")
    return schema, values


def _model_codes(names: list[Hashable], source: Source, options: Options) -> list[Hashable]:
    """Of the model's categories, those to plan as such: a flag or a ruled amount stays a number."""
    rules = (options.constraints or Constraints()).rules()
    on_values = [rule for rule in rules if rule.kind not in ("mutable", "immutable", "costs")]
    amounts = {name for rule in on_values for name in rule.columns}
    return [n for n in names if n not in amounts and pd.Series(source.cells[n]).nunique() > 2]


def _mentioned(options: Options) -> list[Hashable]:
    """The columns that the user named. They are kept even if the model does not read them."""
    rules = (options.constraints or Constraints()).rules()
    lists = [options.categorical, options.ordered, *options.one_hot.values()]
    return [name for names in [*lists, *(rule.columns for rule in rules)] for name in names]
