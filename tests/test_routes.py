"""Plans that must go round empty space. The tables are simulated."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cases import FREE, faults, horseshoe, most_shared, rows
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neighbors import NearestNeighbors

from recourse_graph import Constraints, RecoursePlanner


def test_a_raw_route_is_the_shortest_path_to_the_nearest_accepted_node():
    planner, table, people = horseshoe()
    graph = planner.to_networkx()
    goals = [n for n, data in graph.nodes(data=True) if data["score"] >= 2.5 and data["dense"]]
    for recourse in planner.plan_many(people, refine=False):
        plan = recourse.plans[0]
        lengths = nx.single_source_dijkstra_path_length(graph, plan.route[0])
        assert nx.path_weight(graph, plan.route, "weight") == pytest.approx(
            min(map(lengths.get, goals))
        )
        np.testing.assert_array_equal(plan.states[-len(plan.route) :], table.iloc[list(plan.route)])


def test_the_second_pass_goes_round_empty_space_in_a_few_steps():
    planner, table, people = horseshoe(noise_columns=1)
    index = NearestNeighbors(n_neighbors=1).fit(table[["x", "y"]].to_numpy())
    for recourse in planner.plan_many(people):
        plan = recourse.plans[0]
        corners = plan.states[["x", "y"]].to_numpy()
        way = np.concatenate([np.linspace(a, b, 30) for a, b in pairwise(corners)])
        assert index.kneighbors(way)[0].max() < 0.6  # the gap between the tips is 5 wide
        assert plan.n_steps <= 12 < len(plan.route)
        assert plan.states["n0"].nunique() == 1
        assert not len(plan.states[1:-1].merge(table)), "a state is another patient's record"


def bend(n_columns, n_unrelated=0):
    """A parabola seen through several columns, a model that wants one end, and the other end."""
    rng = np.random.default_rng(n_columns)
    place = rng.uniform(-1, 1, 1500)
    shape = np.column_stack([place, 2 * place**2]) @ rng.normal(size=(2, n_columns))
    values = shape / shape.std(axis=0) + rng.normal(0, 0.05, shape.shape)
    values = np.hstack([values, rng.normal(size=(1500, n_unrelated))])
    table = pd.DataFrame(50 + 10 * values).round(2).add_prefix("x")
    model = HistGradientBoostingClassifier(max_iter=40).fit(table[:1400], place[:1400] > 0.7)
    return table[:1400], model, table[1400:][place[1400:] < -0.6][:8]


def furthest_from_data(plan, table):
    corners = plan.states[table.columns].to_numpy()
    way = np.concatenate([np.linspace(a, b, 20) for a, b in pairwise(corners)])
    return NearestNeighbors(n_neighbors=1).fit(table.to_numpy()).kneighbors(way)[0].max()


@pytest.mark.parametrize(("n_columns", "n_unrelated"), [(5, 0), (8, 0), (20, 0), (6, 8)])
def test_a_bend_through_many_columns_gives_few_steps_and_nobodys_record(n_columns, n_unrelated):
    table, model, patients = bend(n_columns, n_unrelated)
    planner = RecoursePlanner(model, True, threshold=0.8, constraints=FREE).fit(table)
    related = table.iloc[:, :n_columns]
    for recourse in planner.plan_many(patients):
        [plan] = recourse.plans
        jump = planner.check(plan.states.iloc[[0, -1]])
        assert model.predict_proba(plan.states)[-1, 1] >= 0.8
        assert plan.n_steps <= 8 and not plan.relaxed and not jump.supported.any()
        assert furthest_from_data(plan, related) < furthest_from_data(jump.plan, related) / 2
        assert most_shared(plan, table) <= max(2, n_columns / 4)
        assert set(plan.changed) <= set(related)


@pytest.mark.parametrize("missing", [0.005, 0.08])
def test_gaps_in_the_table_do_not_fill_the_empty_space(missing):
    table, model, patients = bend(12)
    gappy = table.mask(np.random.default_rng(0).random(table.shape) < missing)
    planner = RecoursePlanner(model, True, threshold=0.8, constraints=FREE).fit(gappy)
    for recourse in planner.plan_many(patients.assign(x3=np.nan)):
        assert furthest_from_data(recourse.plans[0], table.drop(columns="x3")) < 4
        assert not recourse.plans[0].relaxed


def test_every_method_gets_round_a_bend(method):
    table, model, patients = bend(5)
    planner = RecoursePlanner(model, True, threshold=0.8, constraints=FREE).fit(table)
    cohort = planner.plan_many(patients, method=method)
    assert [len(recourse.plans) for recourse in cohort] == [1] * len(patients)
    assert not any(recourse.plans[0].sparse for recourse in cohort)


def test_step_limits_hold_on_a_bend():
    (table, model, patients), rules = bend(5), Constraints(max_step={"x0": 4, "x3": 6})
    planner = RecoursePlanner(model, True, threshold=0.8, constraints=rules).fit(table)
    for recourse in planner.plan_many(patients):
        assert not faults(rows(recourse.plans[0].states), rules)
