"""A fitted state joined to the user's model."""

from __future__ import annotations

import warnings
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from recourse_graph.model.margins import make_link
from recourse_graph.model.probing import ModelOracle
from recourse_graph.model.scoring import Scorer
from recourse_graph.model.target import Goal, class_positions, read_goal
from recourse_graph.model.tree_walk import TreeOracle
from recourse_graph.model.trees import Trees, read_trees
from recourse_graph.pipeline.fitting import Fitted
from recourse_graph.pipeline.options import Options
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.links import Link, find_links
from recourse_graph.rules.space import build_space
from recourse_graph.search.problem import Oracle, Problem

TREE_TOLERANCE = 1e-5  # of the scores' size; XGBoost adds in float32
REMEMBERED_PROBLEMS = 32


class Engine:
    """A fitted state joined to its model; it makes the problem for any rules and goal."""

    def __init__(self, model: Any, options: Options, fitted: Fitted) -> None:
        self.options, self.fitted = options, fitted
        target = read_goal(model, options.target, options.threshold).target
        self.scorer = Scorer(model, target, fitted.schema, fitted.from_array)
        self._problems: dict[tuple[str, Goal], Problem] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.scorer.model, self.options, _without_caches(self.fitted))

    def problem(self, constraints: Constraints, goal: Goal) -> Problem:
        key = repr(constraints), goal
        if (problem := self._problems.get(key)) is None:
            if len(self._problems) >= REMEMBERED_PROBLEMS:
                self._problems = {}
            problem = self._problems[key] = self._new_problem(constraints, goal)
        return problem

    def _new_problem(self, constraints: Constraints, goal: Goal) -> Problem:
        schema, network = self.fitted.schema, self.fitted.network
        space = build_space(constraints, schema, self.fitted.knots, self.links)
        oracle: Oracle = ModelOracle(self.scorer, space.lattice, make_link(goal, network.scores))
        if self.trees is not None:
            # Sums in another order differ in the last digit; the last check settles those cases.
            oracle = TreeOracle(self.trees, space.lattice, make_link(goal, network.scores, 1e-12))
        limits = self.options.max_steps, self.options.random_state
        return Problem(schema, network, space, goal, self.scorer, oracle, *limits)

    @cached_property
    def links(self) -> list[Link]:
        fitted = self.fitted
        return find_links(fitted.schema, fitted.network.values) if self.options.learn_rules else []

    @cached_property
    def trees(self) -> Trees | None:
        """The model's trees, if it has any and they reproduce its scores."""
        scorer, fitted = self.scorer, self.fitted
        try:
            with warnings.catch_warnings(action="ignore"):
                classes = class_positions(scorer.model, scorer.target)
                is_category = fitted.schema.is_category
                trees = read_trees(scorer.model, classes, scorer.table, fitted.knots, is_category)
        except Exception:  # an ensemble that cannot be read can still be called
            return None
        if trees is None:
            return None
        lattice = build_space(Constraints(), fitted.schema, fitted.knots).lattice
        expected = fitted.network.scores[:4096]
        link = make_link(Goal(scorer.target, None if classes is None else 0.5), expected)
        found = TreeOracle(trees, lattice, link).scores(fitted.network.values[:4096])
        agree = np.abs(found - expected).max() <= TREE_TOLERANCE * np.abs(expected).max()
        return trees if agree else None


def _without_caches(record: Any) -> Any:
    """A shallow copy of nested dataclasses, without what other threads may be adding to them."""
    if not is_dataclass(record) or isinstance(record, type):
        return record
    parts = {part.name: _without_caches(getattr(record, part.name)) for part in fields(record)}
    return replace(record, **parts)
