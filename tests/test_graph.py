"""The density graph, against scikit-learn and networkx."""

from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cases import FREE, PATIENT, Formula, all_states, fit, grid
from scipy.stats import spearmanr
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KernelDensity, NearestNeighbors

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.datasets import ICU_FEATURES, make_icu
from recourse_graph.graph.density import density_at_rows
from recourse_graph.graph.embedding import embed
from recourse_graph.methods import Graph


def blob(n, width=4, seed=0):
    values = np.random.default_rng(seed).normal(size=(n, width)) * np.arange(1, width + 1)
    return pd.DataFrame(values).add_prefix("x")


def planner_for(table, groups=None, goal=1.0, **options):
    planner = RecoursePlanner(lambda t: t["x0"], (goal, None), constraints=FREE, **options)
    return planner.fit(table, groups=groups)


def standardised(table):
    return ((table - table.median()) / table.std(ddof=0)).to_numpy()


def reference_density(planner, table, points):
    """scikit-learn's log density, as a sum of unnormalised kernels."""
    width = planner._context.graph.support.points.bandwidth
    exact = KernelDensity(bandwidth=width, leaf_size=len(table)).fit(standardised(table))
    constant = np.log(len(table)) + table.shape[1] / 2 * np.log(2 * np.pi * width**2)
    return exact.score_samples(points) + constant


def edge_densities(planner, table):
    tails, heads, ours = np.array(list(planner.to_networkx().edges(data="log_density"))[:2000]).T
    points = standardised(table)
    middles = (points[tails.astype(int)] + points[heads.astype(int)]) / 2
    return ours, reference_density(planner, table, middles)


def test_density_matches_scikit_learn_near_the_data_and_far_from_it():
    table = blob(700)
    planner, queries = planner_for(table), blob(200, seed=1) * 3
    support = planner._context.graph.support
    points = embed(support.embedding, queries.to_numpy().copy(order="C"))
    expected = reference_density(planner, table, points)
    assert expected.min() < -100
    found = density_at_rows(support.points, points, np.full(len(points), -1))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)


def test_edge_density_is_exact_on_a_small_table():
    table = blob(700)
    np.testing.assert_allclose(*edge_densities(planner_for(table), table), atol=2e-3)


def test_sampled_edge_density_ranks_edges_like_the_exact_one():
    table = blob(6000, width=6)
    assert spearmanr(*edge_densities(planner_for(table), table)).statistic > 0.95


def recall(graph, table, k):
    neighbors = NearestNeighbors(n_neighbors=k).fit(standardised(table)).kneighbors()[1]
    return np.mean([graph.has_edge(i, j) for i, near in enumerate(neighbors) for j in near])


def test_exact_neighbors_match_scikit_learn():
    table = blob(500)
    graph = planner_for(table, neighbors="exact", n_neighbors=7).to_networkx()
    assert recall(graph, table, 7) == 1
    assert graph.number_of_edges() <= 7 * len(table)


@pytest.mark.slow
def test_pynndescent_finds_nearly_all_neighbors_and_plans():
    table = blob(1500)
    planner = planner_for(table, neighbors="nndescent")
    assert recall(planner.to_networkx(), table, 12) > 0.98
    assert planner.plan(table[table["x0"] < 0].head(1)).status == "found"


def test_weights_are_positive_and_fall_with_density():
    edges = [data for *_, data in planner_for(blob(600)).to_networkx().edges(data=True)]
    factors = [edge["weight"] / edge["length"] for edge in edges]
    assert min(factors) >= 1
    assert spearmanr(factors, [edge["log_density"] for edge in edges]).statistic < -0.999


def test_face_variants_weigh_by_length_alone():
    planner = planner_for(blob(600))
    knn = [data for *_, data in planner.to_networkx(Graph("knn")).edges(data=True)]
    factors = [edge["weight"] / edge["length"] for edge in knn]
    assert spearmanr(factors, [edge["length"] for edge in knn]).statistic > 0.999
    short = [data for *_, data in planner.to_networkx(Graph("epsilon", 0.7)).edges(data=True)]
    assert len(short) == sum(edge["length"] <= 0.7 for edge in knn) < len(knn)
    assert all(edge["weight"] == edge["length"] for edge in short)


@pytest.mark.parametrize("method", [Graph("knn"), Graph("epsilon"), Graph("epsilon", 0.15)])
def test_a_route_is_the_shortest_under_the_chosen_weights(method):
    planner = planner_for(table := blob(1500, 2).round(2))
    graph, usual = planner.to_networkx(method), planner.to_networkx()
    goals = [n for n, node in graph.nodes(data=True) if node["score"] >= 1 and node["dense"]]
    patients = table.query("-1 < x0 < -0.5 and -2 < x1 < 2").head(20)
    routes = [r.plans[0].route for r in planner.plan_many(patients, method=method, refine=False)]
    for route in routes:
        lengths = nx.single_source_dijkstra_path_length(graph, route[0])
        shortest = min(lengths.get(goal, np.inf) for goal in goals)
        assert nx.path_weight(graph, route, "weight") == pytest.approx(shortest)
    longest = max(usual.edges[edge]["length"] for route in routes for edge in pairwise(route))
    assert (longest <= 0.15) == (method.epsilon == 0.15)


@pytest.mark.parametrize("n_unrelated", [0, 30, 100, 300])
def test_unrelated_columns_do_not_hide_a_void(n_unrelated):
    cohort = make_icu(300)
    noise = np.random.default_rng(0).normal(size=(len(cohort), n_unrelated)).round(2)
    table = cohort[ICU_FEATURES].join(pd.DataFrame(noise).add_prefix("lab"))
    rules = Constraints(mutable=ICU_FEATURES[2:])
    planner = RecoursePlanner(lambda t: t["GCS"] + t["MAP"] / 9, (20, None), constraints=rules)
    planner.fit(table, groups=cohort["stay"])
    patients = table.query("MechVent == 1 and GCS <= 7").head(20).to_dict("records")

    def supported(changes):
        return sum(planner.check_endpoint(p, changes(p)).supported.all() for p in patients)

    assert supported(lambda p: {"MAP": 95, "SysBP": 70}) == 0
    assert supported(lambda p: {"MechVent": 0}) == 0
    assert supported(lambda p: {"MAP": p["MAP"] + 3, "SysBP": p["SysBP"] + 4}) >= 18


def test_the_order_of_rows_plays_no_part():
    cohort = make_icu(150)
    model = RandomForestClassifier(20, random_state=0).fit(
        cohort[ICU_FEATURES[2:]], cohort["ready"]
    )

    def actions(table):
        planner = RecoursePlanner(model, 1, constraints=FREE).fit(
            table, groups="stay", times="hour"
        )
        return planner.plan_many(cohort.query("hour == 4").head(60)).to_frame()

    assert actions(cohort)["step"].count() > 100
    pd.testing.assert_frame_equal(actions(cohort.sample(frac=1, random_state=1)), actions(cohort))


def test_a_higher_density_floor_keeps_plans_in_denser_places():
    def plan(floor):
        goal, settings = (
            (2.2, None),
            {"constraints": FREE, "density_floor": floor, "learn_rules": False},
        )
        planner = RecoursePlanner(lambda t: t["x0"] + 0.45 * t["x1"], goal, **settings)
        return planner.fit(blob(2000, 2)).plan({"x0": 0, "x1": 0}).plans[0]

    usual, strict = plan(0.02), plan(0.25)
    assert (usual.changed, strict.changed, strict.relaxed) == (["x0"], ["x0", "x1"], ())


def test_duplicates_change_neither_density_nor_plans(grid_planner):
    table = pd.concat([grid()] * 30, ignore_index=True)
    repeated = fit(table)
    assert set(repeated.to_networkx()) == set(range(len(grid())))
    once, often = (p._context.graph for p in (grid_planner, repeated))
    np.testing.assert_allclose(often.quantiles, once.quantiles, atol=1e-4)
    assert all_states(repeated.plan(PATIENT)) == all_states(grid_planner.plan(PATIENT))


def stays_of_near_twins():
    stays = np.repeat(np.arange(150), 20)
    return blob(150).iloc[stays].reset_index(drop=True) + blob(3000, seed=1) / 500, stays


def test_calibration_and_edges_leave_out_a_rows_own_stay():
    table, stays = stays_of_near_twins()
    grouped = planner_for(table, stays, learn_rules=False)
    assert (
        grouped._context.graph.support.points.bandwidth
        > 20 * planner_for(table)._context.graph.support.points.bandwidth
    )
    assert all(stays[a] != stays[b] for a, b in grouped.to_networkx().edges)


def test_pieces_are_bridged():
    assert nx.is_connected(planner_for(stays_of_near_twins()[0]).to_networkx())


def test_a_real_gap_between_pieces_is_reported_not_crossed():
    table = blob(600, width=2)
    table.loc[300:, "x0"] += 40
    recourse = planner_for(table, goal=30).plan(table.head(1))
    assert (recourse.status, recourse.cause) == ("not_found", "no_way")


def test_pieces_that_differ_by_a_switch_keep_their_plans():
    table = blob(600, width=2).assign(x0=np.arange(600) % 2 * 50)
    plan = planner_for(table, goal=30).plan(table.head(1)).plans[0]
    assert [(a.feature, a.end) for a in plan.actions] == [("x0", 50)]
    assert not plan.sparse


def test_a_summary_keeps_a_rare_region_and_its_plans():
    common, rare = blob(20_000, width=3), blob(100, width=3, seed=1) + np.array([0, 40, 0])
    table = pd.concat([common, rare], ignore_index=True)
    planner = planner_for(table, goal=0.5, max_nodes=1000)
    nodes = np.array(planner.to_networkx().nodes)
    assert len(nodes) == 1000
    assert (nodes >= len(common)).sum() > 25  # an even sample would keep 5
    cohort = planner.plan_many(rare[rare["x0"].between(-1, 0)])
    assert all(recourse.plans[0].states["x1"].min() > 30 for recourse in cohort)


def test_training_rows_are_scored_once_after_a_few_are_tried():
    model, table = Formula(), grid(other=range(20))
    fit(table, model)
    *tried, whole = map(len, model.calls)
    assert whole == len(table)
    assert sum(tried) < 600
