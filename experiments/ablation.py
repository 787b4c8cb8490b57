"""What each rung of the ladder earns, and what the graph's edges add.

The same patients are planned for with one part of the search left out at a time. The ICU tasks on
PhysioNet 2012 need `RECOURSE_GRAPH_DATA`; all others are simulated.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from measuring import MODELS, print_table, real_study, simulated_study

from recourse_graph import Constraints, Prerequisite, RecoursePlanner
from recourse_graph.graph.density import lay_out, nearest
from recourse_graph.graph.embedding import embed
from recourse_graph.planning.solve import LADDER
from recourse_graph.search.first_pass import Proposal
from recourse_graph.search.projection import project
from recourse_graph.tuning import CHANGE_PRICE

PATIENTS = 300
Task = tuple[str, RecoursePlanner, pd.DataFrame, dict[str, Any]]


def icu_tasks() -> Iterator[Task]:
    for model in MODELS:
        study = real_study(model)
        planner, patients = study.fit(), study.people[:PATIENTS]
        yield f"ICU, {model}", planner, patients, {}
        yield f"ICU, {model}, high goal", planner, patients, {"threshold": 0.85}
    for model in ("forest", "network"):
        study = simulated_study(400, model)
        staged = replace(
            study.rules,
            max_step={"FiO2": 0.2, "GCS": 3},
            prerequisites=[Prerequisite("MechVent", {0}, {"GCS": (13, None)})],
        )
        yield (
            f"simulated ICU, {model}",
            study.fit(),
            study.people[:PATIENTS],
            {"constraints": staged},
        )


def bend_task(n_columns: int, against_time: bool = False, thin: bool = False) -> Task:
    """Stays drift along a parabola, and patients must get to its other end."""
    rng = np.random.default_rng(n_columns)
    stays, hours = np.divmod(np.arange(4000), 10)
    place = rng.uniform(-1.2, 0.9, 400)[stays] + 0.03 * hours
    shape = np.column_stack([place, 2 * place**2]) @ rng.normal(size=(2, n_columns))
    noise = rng.normal(0, 0.07, (400, n_columns))[stays] + rng.normal(0, 0.02, shape.shape)
    table = pd.DataFrame(100 + 20 * (shape / shape.std(axis=0) + noise)).round(1).add_prefix("x")
    place = -place if against_time else place
    train = (stays < 300) & ~(thin & (np.abs(place) < 0.2) & (rng.random(4000) > 0.01))
    model = MODELS["forest"]().fit(table[train], place[train] > 0.8)
    planner = RecoursePlanner(
        model, True, threshold=0.8, constraints=Constraints(), learn_rules=False
    )
    planner.fit(table[train], groups=stays[train], times=hours[train])
    name = f"bend in {n_columns} columns" + ", against time" * against_time + ", thin" * thin
    return name, planner, table[(stays >= 300) & (place < -0.5)][:60], {}


def drift_task() -> Task:
    """Three values only ever rise, and the goal needs their sum to fall."""
    rng = np.random.default_rng(0)
    stays, hours = np.divmod(np.arange(3000), 10)
    values = (
        rng.normal(50, 5, (300, 3))[stays] + rng.uniform(0.5, 1.5, (300, 3))[stays] * hours[:, None]
    )
    table = pd.DataFrame(values).round(1).add_prefix("x")
    model = MODELS["logistic"]().fit(table, table.sum(axis=1) < 155)
    planner = RecoursePlanner(model, True, constraints=Constraints(), learn_rules=False)
    planner.fit(table, groups=stays, times=hours)
    return "drift, against time", planner, table[table.sum(axis=1) > 170][:100], {}


def rare_goal_task() -> Task:
    """The goal is met only at the thin edge of the data."""
    table = pd.DataFrame(np.random.default_rng(0).normal(50, 5, (3000, 3)).round(1)).add_prefix("x")
    goal = table.sum(axis=1).max(), None
    planner = RecoursePlanner(lambda rows: rows.sum(axis=1), goal, constraints=Constraints())
    return "rare goal", planner.fit(table), table[:100], {}


def nearest_rows(context, searches, weighting, keep, n_goals, n_others, n_intact=0):
    """The first pass without edges: the nearest goal nodes, each in one jump."""
    graph, embedding = context.graph, context.graph.support.embedding
    goals = np.flatnonzero(context.goal_nodes)
    among = lay_out(embedding, embed(embedding, graph.values[goals]), graph.stays[goals])
    found = nearest(among, embed(embedding, searches.starts), n_goals, searches.stays)[0]
    proposals = []
    for i, places in enumerate(found):
        nodes = goals[places[places >= 0]]
        ends = project(searches, np.full(len(nodes), i), graph.values[nodes])
        margins = context.margins(searches, i, ends)
        best = np.argsort(-np.minimum(margins, 0), kind="stable")[:keep]
        proposals.append([Proposal(ends[n], [nodes[n]], margins[n] >= 0) for n in best])
    return proposals


def no_first_pass(context, searches, *_, **__):
    return [[] for _ in searches.starts]


def variants() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each one's name, and what it replaces in the package."""
    yield "nothing", {}
    for rung in LADDER:
        name = f"`{rung.stage.__name__}`" + f" giving up {' and '.join(rung.gives_up)}" * bool(
            rung.gives_up
        )
        yield name, {"planning.solve.LADDER": [other for other in LADDER if other != rung]}
    for name, stand_in in (("the edges", nearest_rows), ("the first pass", no_first_pass)):
        yield name, {f"{m}.nearest_accepted": stand_in for m in ("methods.graph", "search.stages")}


def run(tasks: list[Task], replaced: dict[str, Any]) -> tuple[pd.DataFrame, float]:
    """For each patient the cost of their plan and how much it gave up; and the seconds taken."""
    rows, began = [], time.perf_counter()
    with ExitStack() as stack:
        for name, stand_in in replaced.items():
            stack.enter_context(patch(f"recourse_graph.{name}", stand_in))
        for task, planner, patients, options in tasks:
            for recourse in planner.plan_many(patients, **options):
                rows.append((task, np.nan, np.nan, np.nan))
                for plan in recourse.plans:
                    cost = plan.distance + CHANGE_PRICE * len(plan.changed)
                    rows[-1] = task, cost, len(plan.actions), len(plan.relaxed)
    return pd.DataFrame(
        rows, columns=["task", "cost", "actions", "given_up"]
    ), time.perf_counter() - began


def main() -> None:
    tasks = [*icu_tasks(), *map(bend_task, (2, 6, 20)), drift_task(), rare_goal_task()]
    tasks += [bend_task(6, against_time=True), bend_task(6, thin=True)]
    whole, _ = run(tasks, {})  # also compiles
    rows = []
    for name, replaced in variants():
        found, seconds = run(tasks, replaced)
        lost = whole["cost"].notna() & found["cost"].isna()
        worse = found["given_up"] > whole["given_up"]
        hit = whole["task"][lost | worse].value_counts()
        rows.append(
            {
                "Left out": name,
                "No plan": int(found["cost"].isna().sum()),
                "Gave up more": int(worse.sum()),
                "Cost": f"{(found['cost'] / whole['cost']).mean() - 1:+.1%}",
                "Actions": f"{(found['actions'] / whole['actions']).mean() - 1:+.1%}",
                "Seconds": seconds,
                "Hit hardest": f"{hit.index[0]} ({hit.iloc[0]})" if len(hit) else "",
            }
        )
    print_table(f"{len(whole):,} patients in {len(tasks)} tasks", rows)


if __name__ == "__main__":
    main()
