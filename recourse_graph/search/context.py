"""All that searches share: the data, the goal and the model."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from recourse_graph.derived.followers import Followers
from recourse_graph.graph.build import DensityGraph
from recourse_graph.graph.disclosure import Records, discloses
from recourse_graph.graph.support import patients_floors
from recourse_graph.model.scoring import Scorer
from recourse_graph.model.sweep import Surrogate, Sweep, Trials
from recourse_graph.model.target import Goal
from recourse_graph.rules.checks import STRAIN
from recourse_graph.rules.compiling import ColumnLimits, CompiledRules, misses, stack_rules
from recourse_graph.rules.ranges import Guidance
from recourse_graph.rules.reach import is_carried, limits_at_the_end, limits_on_the_way
from recourse_graph.search.limits import Search, Searches
from recourse_graph.search.order import BEAM, OrderData, order_changes
from recourse_graph.table.schema import Schema
from recourse_graph.tuning import LEAST_SHARE

Made = TypeVar("Made")


class Cache:
    """Keeps a few costly results, for any number of threads."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.kept: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if (value := self.kept.get(key)) is None:
            value = make()
            self.kept = (self.kept if len(self.kept) < self.size else {}) | {key: value}
        return value


@dataclass(frozen=True)
class Context:
    schema: Schema
    graph: DensityGraph
    floor: float  # the usual least log density
    order_data: OrderData
    records: Records
    goal: Goal
    guidance: Guidance  # learned for that goal
    scorer: Scorer  # the user's own model, which has the last word
    followers: Followers
    surrogate: Surrogate  # what the search asks in its place
    change_price: float
    n_neighbors: int
    max_steps: int
    seed: int
    cache: Cache  # of what is derived from the graph, for all goals

    @cached_property
    def goal_nodes(self) -> np.ndarray:
        """Whether each node meets the goal as it is; only the dense ones, if there are any."""
        met = self.goal.met(self.graph.scores)
        return dense if (dense := met & self.graph.dense).any() else met

    @cached_property
    def any_goal_node(self) -> bool:
        return bool(self.goal_nodes.any())

    @property
    def timed(self) -> bool:
        return len(self.order_data.history.moves) > 0

    def searches(
        self, starts: np.ndarray, stays: np.ndarray, rules: Sequence[CompiledRules]
    ) -> Searches:
        """One search for each patient, under their own rules."""
        distinct = {id(own): own for own in rules}
        places = {key: place for place, key in enumerate(distinct)}
        rule_sets = np.array([places[id(own)] for own in rules], np.int64)
        stack = stack_rules([own.arrays for own in distinct.values()])
        weights = np.array([own.weights for own in distinct.values()])[rule_sets]
        required, urgent = np.zeros((2, *starts.shape), bool)
        for i, own in enumerate(rules):
            for j, spans in own.must_end:
                if misses(spans, starts[i, j]):
                    urgent[i, self.followers.drivers_of.get(j, j)] = True
                    required[i, j] = not self.schema.is_computed[j]
        columns = ColumnLimits(
            *np.stack([own.limits for own in distinct.values()], axis=2)[:, :, rule_sets]
        )
        way_limits, directions = limits_on_the_way(
            starts, columns, stack.max_step[rule_sets] * self.max_steps
        )
        limits, barred = limits_at_the_end(
            starts, columns, way_limits, stack.min_change[rule_sets], stack.ticks[0]
        )
        lower, upper = self.guidance.medians
        # A category costs 1 however far it moves; the sliver prefers the nearest of ordered levels.
        schema = self.schema
        per_unit = np.where(schema.is_category, 1e-3 * ~schema.is_nominal, 1 / schema.spread)
        return Searches(
            starts=starts,
            stays=stays,
            limits=limits,
            way_limits=way_limits,
            required=required,
            urgent=urgent,
            carried=is_carried(starts, columns),
            strains=np.full(len(starts), STRAIN),
            directions=directions,
            barred=barred,
            change_prices=weights * (self.change_price + schema.is_category),
            unit_prices=weights * per_unit,
            plain=np.stack([np.fmin(starts, lower), np.fmax(starts, upper)], axis=1),
            room=np.tile(self.guidance.room, (len(starts), 1)),
            floors=patients_floors(self.graph.support, self.floor, starts, stays),
            least_shares=np.full(len(starts), LEAST_SHARE),
            concessions=np.zeros(len(starts)),
            rule_sets=rule_sets,
            rules=stack,
        )

    def margins(self, searches: Searches, owners: Any, states: np.ndarray) -> np.ndarray:
        """`owners` picks each state's search."""
        return self.surrogate.margins(self.followers(searches.starts, owners, states))

    def sweep(
        self, searches: Searches, owners: np.ndarray, states: np.ndarray, spans: np.ndarray
    ) -> Sweep:
        rules, starts = searches.rules, searches.starts[owners]
        grids = rules.grid, rules.offsets, searches.rule_sets[owners]
        sweep = self.surrogate.sweep(Trials(states, starts, *grids, spans, self.schema.is_nominal))
        if searches.concessions.any():
            with np.errstate(all="ignore"):  # outside the spans, nothing is set
                for margins in sweep:
                    margins.T[...] += searches.concessions[owners].astype(np.float32)
        return sweep

    def undo_each(self, searches: Searches, ends: np.ndarray) -> Sweep:
        """A sweep of each search's end that tries no new value: only `own` and `undone` are set."""
        return self.sweep(
            searches, np.arange(len(ends)), ends, np.zeros((*ends.shape, 2), np.int64)
        )

    def order(
        self, search: Search, before: np.ndarray, after: np.ndarray, beam: int = BEAM
    ) -> np.ndarray:
        """Ordered states from one to the other; empty if no order is legal and dense enough."""
        data = self.graph.support, self.order_data
        return order_changes(search, np.array([before, after]), *data, self.max_steps, beam)

    def discloses(self, search: Search, states: np.ndarray) -> bool:
        given = np.where(search.required, search.low, np.nan)
        return bool(discloses(self.records, search.start, given, states))

    def rng(self, start: np.ndarray) -> np.random.Generator:
        """Randomness that depends on the seed and the patient's values alone."""
        canonical = np.nan_to_num(start, nan=np.inf) + 0.0
        return np.random.default_rng([self.seed, zlib.crc32(canonical.tobytes())])
