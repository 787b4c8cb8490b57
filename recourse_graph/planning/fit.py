"""From the user's table and model to all that planning needs."""

import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.graph.build import GRAPH_PHASES, DensityGraph, GraphSettings, build_graph
from recourse_graph.graph.stays import History, Stays, build_history, read_stays
from recourse_graph.messages import show
from recourse_graph.model.scoring import KNOWN_ROWS, Scorer, model_columns
from recourse_graph.model.target import read_goal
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
from recourse_graph.table.sources import open_table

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


def fit_table(model: Any, table: Any, groups: Any, times: Any, options: Options) -> Fitted:
    """Check everything that can be checked, then score the rows and build the graph."""
    goal = read_goal(model, options.target, options.threshold)
    schema, values, stays, from_array = _read_training(model, table, groups, times, options)
    learning = stays is not None and options.learn_rules and can_learn(stays)
    if options.constraints is None and not learning:
        raise ValueError(
            "Say what may change: pass constraints=Constraints(immutable=[...]) or "
            "Constraints(mutable=[...]); or fit with groups= to learn rules from at least "
            f"{ENOUGH_STAYS} stays of several rows; or free every column with Constraints()."
        )
    rules = options.constraints or Constraints()
    RuleCompiler(rules, schema, lambda a, b: combinations(values, a, b)[0])  # refuses bad ones
    wild_cells, measured = _blank_wild_cells(schema, values)
    grid = Grid.of(list(map(grid_values, schema.columns, measured.T)))
    with progress_bar(2 + GRAPH_PHASES, "Fitting", "stage") as bar:
        scores = Scorer(model, goal.target, schema, from_array, values[:KNOWN_ROWS]).require(values)
        bar.update()
        learned = learn_rules(schema, measured, stays) if stays and learning else []
        history = build_history(measured, stays, schema.spread, options.random_state)
        bar.update()
        settings = GraphSettings(*(getattr(options, name) for name in GraphSettings._fields))
        graph = build_graph(
            schema, values, scores, goal.shortfall(scores), stays, settings, bar.update
        )
    ids, unit = (stays.ids, stays.time_unit) if stays else (None, None)
    return Fitted(schema, from_array, grid, graph, history, ids, unit, tuple(learned), wild_cells)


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
            f"Training values that look like typos are ignored: {', '.join(notes)}.", stacklevel=4
        )
    return counts, measured


def _read_training(
    model: Any, table: Any, groups: Any, times: Any, options: Options
) -> tuple[Schema, np.ndarray, Stays | None, bool]:
    """Encode the table. `groups` and `times` may name its columns, which are then not features."""
    source = open_table(table, "X")
    n_rows, names = len(source.labels), list(source.cells)
    if not n_rows or not names:
        raise ValueError(f"X is empty: it has {n_rows} rows and {len(names)} columns.")
    if n_rows > MOST_ROWS or len(names) > MOST_COLUMNS:
        raise ValueError(
            f"X has {n_rows:,} rows and {len(names):,} columns; the limits are {MOST_ROWS:,} "
            f"and {MOST_COLUMNS:,}."
        )
    named = [given for given in (groups, times) if isinstance(given, str)]
    if absent := [name for name in named if name not in names]:
        raise ValueError(f"X has no column {absent[0]!r} to take groups or times from.")
    groups, times = (source.cells[g] if isinstance(g, str) else g for g in (groups, times))
    used = model_columns(model, names) or [name for name in names if name not in named]
    used = [*used, *(name for name in _mentioned(options) if name not in named)]
    declared = options.categorical, options.ordered, options.one_hot
    schema = infer_schema(source, [name for name in names if name in used], *declared)
    values, labels, problems = encode(schema, source)
    if problems:
        raise ValueError(f"X, row {labels[min(problems)]}: {problems[min(problems)]}")
    return schema, values, read_stays(groups, times, n_rows), not source.named


def _mentioned(options: Options) -> list[Hashable]:
    """The columns that the user named. They are kept even if the model does not read them."""
    rules = (options.constraints or Constraints()).rules()
    lists = [options.categorical, options.ordered, *options.one_hot.values()]
    return [name for names in [*lists, *(rule.columns for rule in rules)] for name in names]
