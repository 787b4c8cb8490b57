"""What `fit` learned, joined to the user's model, with all that is derived from the two."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from recourse_graph.derived.followers import Followers
from recourse_graph.graph.disclosure import index_records
from recourse_graph.graph.embedding import by_column
from recourse_graph.graph.support import usual_floor
from recourse_graph.model.black_box import BlackBox
from recourse_graph.model.libraries import read_model
from recourse_graph.model.scoring import KNOWN_ROWS, Scorer
from recourse_graph.model.sweep import Surrogate, margin_scale
from recourse_graph.model.target import Goal, read_goal
from recourse_graph.model.trees import read_forest
from recourse_graph.model.trees.walk import Forest, TreeWalker
from recourse_graph.planning.fit import Fitted, found_dummies, own_rules
from recourse_graph.planning.options import Options
from recourse_graph.results.wording import joined
from recourse_graph.rules.companions import Companions, find_companions
from recourse_graph.rules.compiling import CompiledRules, RuleCompiler
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.learning import (
    LearnedRules,
    applicable,
    combinations,
    find_links,
    with_learned,
)
from recourse_graph.rules.ranges import Guidance, learn_ranges, no_guidance
from recourse_graph.search.context import Cache, Context
from recourse_graph.search.order import ORDER_SAMPLE, OrderData
from recourse_graph.table.schema import NO_FLAG, Schema

CHECKED_NODES = 4096  # which are in random order; the trees, or a model being loaded, must match


class Engine:
    def __init__(self, model: Any, options: Options, fitted: Fitted) -> None:
        self.options, self.fitted = options, fitted
        self.model = read_model(model, [field.name for field in fitted.schema.fields])
        self.goal = read_goal(self.model, options.target, options.threshold)
        nodes = fitted.graph.values
        self.scorer = self.scorer_for(fitted.schema)
        self.followers = Followers(fitted.derived, fitted.schema)
        self._combinations = cache(lambda first, second: combinations(nodes, first, second)[0])
        self._contexts, self._in_force, self._rules = Cache(8), Cache(32), Cache(32)

    def __reduce__(self) -> tuple[Any, ...]:
        schema = replace(self.fitted.schema)  # without the caches that other threads may be filling
        return Engine, (self.model.original, self.options, self.fitted._replace(schema=schema))

    def scorer_for(self, schema: Schema) -> Scorer:
        known_rows = self.fitted.graph.values[:KNOWN_ROWS]
        return Scorer(self.model, self.goal.target, schema, self.fitted.from_array, known_rows)

    def widened(self, context: Context, schema: Schema | None) -> Context:
        """The context for any levels unseen in training, which only the model itself can score."""
        if schema is None:
            return context
        scorer, scale = self.scorer_for(schema), margin_scale(context.goal, context.graph.scores)
        followers = Followers(self.fitted.derived, schema)
        surrogate = BlackBox(scorer, followers, scale)
        return replace(
            context, schema=schema, scorer=scorer, followers=followers, surrogate=surrogate
        )

    def context(self, goal: Goal) -> Context:
        return self._contexts.get(
            goal,
            lambda: replace(
                self._context,
                goal=goal,
                guidance=self._guidance(goal),
                surrogate=self._surrogate(goal),
            ),
        )

    def _guidance(self, goal: Goal) -> Guidance:
        schema, graph = self.fitted.schema, self.fitted.graph
        if not self.options.learn_rules:
            return no_guidance(schema)
        return learn_ranges(
            schema, graph.values, graph.weights, graph.stays, goal.shortfall(graph.scores)
        )

    def _surrogate(self, goal: Goal) -> Surrogate:
        scores = self.fitted.graph.scores
        if self.followers.by_function or self.forest is None:
            return BlackBox(self.scorer, self.followers, margin_scale(goal, scores))
        # Sums in another order differ in the last digit; the gate settles those cases.
        return TreeWalker(self.forest, self.followers, margin_scale(goal, scores, 1e-12))

    def goal_at(self, threshold: float | None) -> Goal:
        """The planner's goal, or its target at another threshold."""
        if threshold in (None, self.goal.threshold):
            return self.goal
        return read_goal(self.model, self.options.target, threshold)

    def in_force(self, given: Constraints | None, goal: Goal | None) -> Constraints:
        """The given rules, or else the planner's own, together with the learned ones.

        Learned ranges guide a search for a goal. Without one, the rules are for a user's own plan.
        """
        own = given or self.options.constraints or Constraints()
        ranges = () if goal is None else self.context(goal).guidance.ranges

        def with_all() -> Constraints:
            named = own_rules(own, self.fitted.schema, self.options)
            return with_learned(named, self.fitted.learned, self._links, ranges, self._companions)

        return self._in_force.get((repr(own), goal), with_all)

    def learned_rules(self) -> LearnedRules:
        schema, rules = self.fitted.schema, self.in_force(None, self.goal)
        own = own_rules(self.options.constraints, schema, self.options)
        learned = LearnedRules(applicable(self.fitted.learned, own))
        learned.derived = sorted(self.fitted.derived, key=lambda d: schema.names.index(d.column))
        learned.levels = [
            f"{name} is one category, with the dummies {joined(n for n in levels if n != NO_FLAG)}."
            for name, levels in found_dummies(schema, self.options).items()
        ]
        graded = (c.name for c in schema.columns if c.graded and not c.computed)
        learned.levels += [f"{name} is a grade, and stays on its levels." for name in graded]
        learned.companions, learned.ranges = rules.companions, tuple(rules.learned_ranges.values())
        return learned

    def compiler(self, constraints: Constraints) -> RuleCompiler:
        return RuleCompiler(constraints, self.followers, self._combinations)

    def compiled(self, constraints: Constraints) -> CompiledRules:
        return self._rules.get(
            repr(constraints), lambda: self.compiler(constraints).compile(self.fitted.grid)
        )

    def compiled_each(self, sets: list[Constraints]) -> list[CompiledRules]:
        distinct = {id(rules): rules for rules in sets}
        compiled = {key: self.compiled(rules) for key, rules in distinct.items()}
        return [compiled[id(rules)] for rules in sets]

    @cached_property
    def forest(self) -> Forest | None:
        graph, some = self.fitted.graph, slice(CHECKED_NODES)
        return read_forest(self.scorer, self.fitted.grid, graph.values[some], graph.scores[some])

    @cached_property
    def stay_codes(self) -> dict[Any, int]:
        return {name: code for code, name in enumerate(self.fitted.stay_ids or ())}

    @cached_property
    def _links(self) -> list[tuple[Hashable, Hashable]]:
        fitted = self.fitted
        return find_links(fitted.schema, fitted.graph.values) if self.options.learn_rules else []

    @cached_property
    def _companions(self) -> list[Companions]:
        schema, graph = self.fitted.schema, self.fitted.graph
        usable = ~schema.is_computed & self.options.learn_rules
        return find_companions(schema, graph.sample, graph.sample_stays, usable)

    @cached_property
    def _context(self) -> Context:
        options, graph = self.options, self.fitted.graph
        embedding, some = graph.support.embedding, slice(ORDER_SAMPLE)
        sample = by_column(embedding, graph.sample[some]), graph.sample_stays[some]
        return Context(
            schema=self.fitted.schema,
            graph=graph,
            floor=usual_floor(graph.quantiles, options.density_floor),
            order_data=OrderData(embedding, *sample, self.fitted.history),
            records=index_records(self.fitted.schema, graph.values, graph.stays),
            goal=self.goal,
            guidance=no_guidance(self.fitted.schema),
            scorer=self.scorer,
            followers=self.followers,
            surrogate=self._surrogate(self.goal),
            change_price=options.change_price,
            n_neighbors=options.n_neighbors,
            max_steps=options.max_steps,
            seed=options.random_state,
            cache=Cache(8),
        )
