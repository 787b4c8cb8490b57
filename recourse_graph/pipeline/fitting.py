"""From the user's table and model to all that planning needs."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recourse_graph.graph.network import GRAPH_STAGES, GraphSettings, Network, build_network
from recourse_graph.graph.stays import Stays, read_stays
from recourse_graph.model.scoring import Scorer, model_columns
from recourse_graph.model.target import read_goal
from recourse_graph.pipeline.options import Options
from recourse_graph.progress import progress_bar
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.learning import ENOUGH_STAYS, LearnedRule, can_learn, learn_rules
from recourse_graph.rules.space import build_space
from recourse_graph.table.encoding import encode
from recourse_graph.table.inference import infer_schema
from recourse_graph.table.lattice import column_knots
from recourse_graph.table.schema import Schema
from recourse_graph.table.sources import open_table

MOST_ROWS = 20_000_000
MOST_COLUMNS = 2_000


@dataclass(frozen=True)
class Fitted:
    """What `fit` learns, and `save` stores. It holds patients' rows."""

    schema: Schema
    from_array: bool
    knots: list[np.ndarray]
    network: Network
    stay_ids: tuple[Any, ...] | None
    time_unit: str | None
    learned: tuple[LearnedRule, ...]

    @cached_property
    def stay_positions(self) -> dict[Any, int]:
        return {name: position for position, name in enumerate(self.stay_ids or ())}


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
    knots = [column_knots(column, values[:, j]) for j, column in enumerate(schema.columns)]
    build_space(options.constraints or Constraints(), schema, knots)
    with progress_bar(2 + GRAPH_STAGES, "Fitting", "stage") as bar:
        scores = Scorer(model, goal.target, schema, from_array).require(values)
        bar.update()
        learned = learn_rules(schema, values, stays) if stays and learning else []
        bar.update()
        settings = GraphSettings(
            options.n_neighbors, options.neighbors, options.max_nodes, options.random_state
        )
        network = build_network(
            schema, values, scores, goal.shortfall(scores), stays, settings, bar.update
        )
    ids, unit = (stays.ids, stays.time_unit) if stays else (None, None)
    return Fitted(schema, from_array, knots, network, ids, unit, tuple(learned))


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
