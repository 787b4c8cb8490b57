"""From the user's table and model to all that planning needs."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.derived.columns import Derived
from recourse_graph.derived.followers import Followers
from recourse_graph.graph.build import GRAPH_PHASES, DensityGraph, GraphSettings, build_graph
from recourse_graph.graph.stays import History, build_history, read_stays
from recourse_graph.icu.history import history_columns
from recourse_graph.model.libraries import Model, read_model
from recourse_graph.model.scoring import KNOWN_ROWS, Scorer
from recourse_graph.model.target import Goal, read_goal
from recourse_graph.model.trial import require_labels, require_steady_scores
from recourse_graph.planning.features import Features, read_features, warn_of_typos, with_derived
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
from recourse_graph.rules.naming import for_table
from recourse_graph.table.grid import Grid, grid_values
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
    derived: tuple[Derived, ...]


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
    features = read_features(model, source, named.values(), options)
    warn_of_typos(features, stacklevel=4)
    scorer = _scorer(model, goal, features, source)
    require_steady_scores(scorer, features.values)
    if y is not None:
        require_labels(scorer, features.values, given["y"], may_be_stays=groups is None)
    stays = read_stays(given["groups"], given["times"], len(features.values))
    learning = stays is not None and options.learn_rules and can_learn(stays)
    if options.constraints is None and not learning:
        raise ValueError(
            "Say what may change: pass constraints=Constraints(immutable=[...]) or "
            "Constraints(mutable=[...]); or fit with groups= to learn rules from at least "
            f"{ENOUGH_STAYS} stays of several rows; or free every column with Constraints()."
        )
    features, derived = with_derived(features, source, stays, options)
    schema, values, measured, typos = features
    rules = own_rules(options.constraints, schema, options)
    followers = Followers(derived, schema)
    RuleCompiler(rules, followers, lambda a, b: combinations(values, a, b)[0])  # refuses bad ones
    grid = _sure_values(list(map(grid_values, schema.columns, measured.T)), schema, derived)
    with progress_bar(2 + GRAPH_PHASES, "Fitting", "stage") as bar:
        scores = _scorer(model, goal, features, source).require(values)
        bar.update()
        learned = learn_rules(schema, measured, stays) if stays and learning else []
        learned = _with_histories(learned, schema, options) if options.learn_rules else learned
        history = build_history(measured, stays, schema.spread, options.random_state)
        bar.update()
        settings = GraphSettings(*(getattr(options, name) for name in GraphSettings._fields))
        graph = build_graph(
            schema, values, scores, goal.shortfall(scores), stays, settings, bar.update
        )
    ids, unit = (stays.ids, stays.time_unit) if stays else (None, None)
    wild_cells = {name: len(cells) for name, cells in typos.items()}
    return Fitted(
        schema,
        not source.named,
        grid,
        graph,
        history,
        ids,
        unit,
        tuple(learned),
        wild_cells,
        tuple(derived),
    )


def own_rules(given: Constraints | None, schema: Schema, options: Options) -> Constraints:
    """A user's rules as they apply to the schema's columns."""
    given, at_fit = given or Constraints(), (options.constraints or Constraints()).derived
    for name, formula in given.derived.items():
        if formula not in (options.derived.get(name, ()), at_fit.get(name, ())):
            raise ValueError(f"derived[{name!r}]: formulas are set in fit; give it to the planner.")
    computed = set(compress(schema.names, schema.is_computed))
    for kind in ("costs", "min_change"):  # they describe actions
        if computed.intersection(amounts := getattr(given, kind)):
            kept: Any = {name: amount for name, amount in amounts.items() if name not in computed}
            given = replace(given, **{kind: kept})
    return for_table(given, schema.names, found_dummies(schema, options))


def found_dummies(schema: Schema, options: Options) -> dict[Hashable, tuple[Hashable, ...]]:
    """The levels of each category that `fit` made of dummies."""
    return {
        c.name: c.levels or ()
        for c in schema.columns
        if c.one_hot and c.name not in options.one_hot
    }


def _scorer(model: Model, goal: Goal, features: Features, source: Source) -> Scorer:
    return Scorer(
        model, goal.target, features.schema, not source.named, features.values[:KNOWN_ROWS]
    )


def _sure_values(columns: list[np.ndarray], schema: Schema, derived: Sequence[Derived]) -> Grid:
    """The grid without the values for which no row shows what a grade of them would be."""
    for name, low, high in (span for own in derived for span in own.unsure):
        values = columns[j := schema.position(name, "derived")]
        if np.isfinite([low, high]).all():
            columns[j] = values[(values <= low) | (values >= high)]
    return Grid.of(columns)


def _with_histories(
    learned: list[LearnedRule], schema: Schema, options: Options
) -> list[LearnedRule]:
    spoken_for = {rule.column for rule in learned if rule.kind in ("immutable", "clock")}
    spoken_for.update(compress(schema.names, schema.is_computed), options.derived)
    named = [name for name in history_columns(schema.names) if name not in spoken_for]
    kept = [rule for rule in learned if rule.column not in named]
    return kept + [LearnedRule(name, "history", 0, 0) for name in named]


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
