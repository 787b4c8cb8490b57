"""What `fit` learned, joined to the user's model, with all that is derived from the two."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from recourse_graph.graph.disclosure import index_records
from recourse_graph.graph.embedding import by_column
from recourse_graph.graph.support import usual_floor
from recourse_graph.model.black_box import BlackBox
from recourse_graph.model.scoring import KNOWN_ROWS, Scorer
from recourse_graph.model.sweep import margin_scale
from recourse_graph.model.target import Goal, read_goal
from recourse_graph.model.trees import read_forest
from recourse_graph.model.trees.walk import Forest, TreeWalker
from recourse_graph.planning.fit import Fitted
from recourse_graph.planning.options import Options
from recourse_graph.rules.compiling import CompiledRules, RuleCompiler
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.learning import combinations, find_links, with_learned
from recourse_graph.search.context import Context, Memory
from recourse_graph.search.order import ORDER_SAMPLE, OrderData

CHECKED_NODES = 4096  # which are in random order; the trees, or a model being loaded, must match


class Engine:
    def __init__(self, model: Any, options: Options, fitted: Fitted) -> None:
        self.options, self.fitted = options, fitted
        self.goal, nodes = read_goal(model, options.target, options.threshold), fitted.graph.values
        self.scorer = Scorer(
            model, self.goal.target, fitted.schema, fitted.from_array, nodes[:KNOWN_ROWS]
        )
        self._combinations = cache(lambda first, second: combinations(nodes, first, second)[0])
        self._contexts, self._rules = Memory(8), Memory(32)

    def __reduce__(self) -> tuple[Any, ...]:
        schema = replace(self.fitted.schema)  # without the caches that other threads may be filling
        return Engine, (self.scorer.model, self.options, self.fitted._replace(schema=schema))

    def context(self, goal: Goal) -> Context:
        def for_goal() -> Context:
            context, scores = replace(self._context, goal=goal), self.fitted.graph.scores
            if self.forest is None:
                return replace(context, predictor=BlackBox(self.scorer, margin_scale(goal, scores)))
            # Sums in another order differ in the last digit; the gate settles those cases.
            return replace(
                context, predictor=TreeWalker(self.forest, margin_scale(goal, scores, 1e-12))
            )

        return self._contexts.recall(goal, for_goal)

    def goal_at(self, threshold: float | None) -> Goal:
        """The planner's goal, or its target at another threshold."""
        return (
            self.goal
            if threshold in (None, self.goal.threshold)
            else read_goal(self.scorer.model, self.options.target, threshold)
        )

    def in_force(self, given: Constraints | None) -> Constraints:
        """The given rules, or else the planner's own, together with the learned ones."""
        own = given or self.options.constraints or Constraints()
        return with_learned(own, self.fitted.learned, self._links)

    def compiler(self, constraints: Constraints) -> RuleCompiler:
        return RuleCompiler(constraints, self.fitted.schema, self._combinations)

    def compiled(self, constraints: Constraints) -> CompiledRules:
        return self._rules.recall(
            repr(constraints), lambda: self.compiler(constraints).compile(self.fitted.grid)
        )

    def compiled_each(self, sets: list[Constraints]) -> list[CompiledRules]:
        distinct = {id(rules): rules for rules in sets}
        compiled = {key: self.compiled(rules) for key, rules in distinct.items()}
        return [compiled[id(rules)] for rules in sets]

    @cached_property
    def forest(self) -> Forest | None:
        graph = self.fitted.graph
        return read_forest(
            self.scorer,
            self.fitted.grid,
            graph.values[:CHECKED_NODES],
            graph.scores[:CHECKED_NODES],
        )

    @cached_property
    def stay_codes(self) -> dict[Any, int]:
        return {name: code for code, name in enumerate(self.fitted.stay_ids or ())}

    @cached_property
    def _links(self) -> list[tuple[Hashable, Hashable]]:
        fitted = self.fitted
        return find_links(fitted.schema, fitted.graph.values) if self.options.learn_rules else []

    @cached_property
    def _context(self) -> Context:
        options, graph = self.options, self.fitted.graph
        embedding = graph.support.embedding
        sample = (
            by_column(embedding, graph.sample[:ORDER_SAMPLE]),
            graph.sample_stays[:ORDER_SAMPLE],
        )
        return Context(
            schema=self.fitted.schema,
            graph=graph,
            floor=usual_floor(graph.quantiles, options.density_floor),
            order_data=OrderData(embedding, *sample, self.fitted.history),
            records=index_records(graph.values, graph.stays),
            goal=self.goal,
            scorer=self.scorer,
            predictor=BlackBox(self.scorer, margin_scale(self.goal, graph.scores)),
            change_price=options.change_price,
            n_neighbors=options.n_neighbors,
            max_steps=options.max_steps,
            seed=options.random_state,
            memory=Memory(8),
        )
