"""The published methods: each alone, and all through the shared pipeline."""

from dataclasses import replace
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import make_moons
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC

from recourse_graph import Constraints, Prerequisite, RecoursePlanner
from recourse_graph.datasets import ICU_FEATURES, make_icu
from recourse_graph.graph.support import lowest_density
from recourse_graph.methods import Dice, GrowingSpheres, LocalFace
from recourse_graph.methods.generator import snap
from recourse_graph.methods.growing_spheres import sample_layer
from recourse_graph.methods.local_face import PATIENT, best_route, grow_graph

published = pytest.mark.parametrize("name", ["dice", "growing_spheres", "local_face"])
generators = pytest.mark.parametrize("name", ["dice", "growing_spheres"])
ORIGIN = {"a": 0.0, "b": 0.0}


def fit(score, X, low, **rules):
    return RecoursePlanner(score, (low, None), constraints=Constraints(**rules)).fit(X)


def one_search(planner, values):
    context, start = planner._context, np.array([values], dtype=float)
    return context, context.searches(start, np.array([-1]), [planner._compiled()])


@pytest.fixture(scope="module")
def blob():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 2)), columns=["a", "b"])


@pytest.fixture(scope="module")
def ring():
    """A ring with a gap at the bottom; the goal lies just across it."""
    rng = np.random.default_rng(0)
    angle, radius = rng.uniform(-1.1, 4.24, 1200), rng.normal(1, 0.05, 1200)
    X = pd.DataFrame({"a": radius * np.cos(angle), "b": radius * np.sin(angle)})
    return fit(lambda t: np.minimum(t["a"], -0.6 - t["b"]), X, 0)


@pytest.fixture(scope="module")
def icu():
    """A forest on simulated stays with gaps, and some of its rows that need a plan."""
    cohort = make_icu(150).assign(Gender=lambda t: (t["Gender"] == "male").astype(int))
    cohort.loc[::7, "Temp"] = np.nan
    X = cohort[ICU_FEATURES]
    model = RandomForestClassifier(20, min_samples_leaf=3, random_state=0).fit(X, cohort["ready"])
    rules = Constraints(
        immutable=["Age", "Gender"],
        increase_only=["GCS"],
        max_step={"FiO2": 0.2},
        prerequisites=[Prerequisite("MechVent", to={0}, needs={"GCS": (9, None)})],
        relations=[("MAP", "<", "SysBP")],
    )
    planner = RecoursePlanner(model, 1, constraints=rules).fit(X, groups=cohort["stay"])
    return planner, cohort, cohort[model.predict_proba(X)[:, 1] < 0.2].iloc[::120]


@published
def test_plans_are_valid_and_the_same_alone_or_in_a_cohort(icu, name, refine):
    planner, _, people = icu
    cohort = planner.plan_many(people[ICU_FEATURES], 2, name, refine)
    assert {recourse.status for recourse in cohort} == {"found"}
    assert planner.metrics(cohort)["valid"].all()
    for i in (0, 3, len(people) - 1):
        alone = planner.plan(people[ICU_FEATURES].iloc[[i]], 2, name, refine)
        for one, other in zip(alone.plans, cohort[i].plans, strict=True):
            np.testing.assert_array_equal(one.values, other.values)
            assert one.route == other.route


@published
def test_own_stay_supplies_no_route(icu, name):
    planner, table, people = icu
    cohort = planner.plan_many(people[ICU_FEATURES], 2, name, False, stays=people["stay"])
    for recourse, stay in zip(cohort, people["stay"], strict=True):
        walked = [row for plan in recourse.plans for row in plan.route]
        assert walked
        assert stay not in set(table["stay"].iloc[walked])


@published
def test_routes_go_round_empty_space(ring, name):
    plan = ring.plan({"a": -0.55, "b": -0.83}, method=name).plans[0]
    assert not plan.sparse
    assert plan.states["b"].max() > 0.7


@published
def test_categories_alone(name, refine):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({c: rng.choice(list("pqrs"), 400) for c in "abc"})
    planner = fit(lambda t: 1.0 * (t["a"] == "s") + (t["b"] == "q"), X, 2)
    end = planner.plan(dict.fromkeys("abc", "p"), 1, name, refine).plans[0].states.iloc[-1]
    assert (end["a"], end["b"]) == ("s", "q")


@published
def test_three_rows(name, refine):
    planner = fit(lambda t: t["a"], pd.DataFrame({"a": [0, 1, 2], "b": [0, 1, 0]}), 2)
    assert planner.plan(ORIGIN, 5, name, refine).plans[0].states["a"].iloc[-1] == 2


@published
def test_a_patient_who_can_change_nothing(blob, name, refine):
    planner = fit(lambda t: t["a"], blob, 1, immutable=["b"], decrease_only=["a"])
    assert planner.plan({"a": -9.0, "b": 0.0}, 2, name, refine).status == "not_found"


@published
def test_two_hundred_columns(name):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 200)).round(1)).add_prefix("x")
    planner = fit(lambda t: t["x7"], X, 1)
    assert planner.plan(X[X["x7"] < 0].iloc[0], method=name).plans[0].changed == ["x7"]


@generators
def test_generated_paths_obey_the_rules_and_lead_to_the_endpoints(icu, name):
    planner, _, people = icu
    patient = people[ICU_FEATURES].iloc[[1]].assign(Temp=np.nan)
    found = planner.generate(patient, name, n=3)
    assert (found.endpoints.dtypes == patient.dtypes).all()
    np.testing.assert_allclose(found.scores, planner.model.predict_proba(found.endpoints)[:, 1])
    for i, path in enumerate(found.paths):
        np.testing.assert_array_equal(path.iloc[0], patient.iloc[0])
        np.testing.assert_array_equal(path.iloc[-1], found.endpoints.iloc[i])
        assert path["Temp"].isna().all() and path["Age"].nunique() == 1
        assert (path["GCS"] >= path["GCS"].iloc[0]).all() and (path["MAP"] < path["SysBP"]).all()


@generators
def test_generation_ends_at_its_best_state_when_none_is_accepted(blob, name):
    found = fit(lambda t: t["a"], blob, 2, bounds={"a": (None, 1)}).generate(ORIGIN, name)
    assert not found.accepted[0]
    assert found.scores[0] == pytest.approx(1)


@generators
def test_generation_finds_a_category(name):
    X = pd.DataFrame({"a": list("pqrst") * 20, "b": np.arange(100.0)})
    found = fit(lambda t: 1.0 * (t["a"] == "r"), X, 1).generate({"a": "p", "b": 50}, name, n=2)
    assert found.endpoints["a"].tolist() == ["r", "r"]


def test_generate_refuses_what_it_cannot_answer(blob):
    planner = fit(lambda t: t["a"], blob, 1)
    with pytest.raises(ValueError, match="generate takes 'dice' or 'growing_spheres'"):
        planner.generate(ORIGIN, "local_face")
    with pytest.raises(ValueError, match="already has"):
        planner.generate({"a": 2.0, "b": 0.0}, "dice")
    with pytest.raises(ValueError, match="n: expected a whole number"):
        planner.generate(ORIGIN, "dice", n=0)


def test_dice_converges_on_the_nearest_accepted_point(blob):
    planner = fit(lambda t: 2 * t["a"] + 0.2 * t["b"], blob, 2)
    found = planner.generate(ORIGIN, Dice(diversity=0, max_rounds=500))
    np.testing.assert_allclose(found.endpoints.iloc[0], [1, 0], atol=0.15)
    assert len(found.paths[0]) < 60


def test_dice_diversity_widens_the_spread_before_and_after_snapping():
    points, labels = make_moons(1000, noise=0.2, random_state=0)
    X = pd.DataFrame(points, columns=["a", "b"])
    model = SVC().fit(X, labels)
    planner = fit(model.decision_function, X, 0.5)
    patient, before, after = {"a": 0.0, "b": 1.0}, [], []
    for weight in (0.1, 0.5, 5):
        dice = Dice(proximity=0, diversity=weight)
        found, plans = planner.generate(patient, dice, 5), planner.plan(patient, 5, dice, False)
        assert found.accepted.all() and len(plans.plans) == 5
        before.append(pdist(found.endpoints).mean())
        after.append(pdist([plan.values[-1] for plan in plans.plans]).mean())
    for spreads in (before, after):
        assert all(wider > 1.1 * narrower for narrower, wider in pairwise(spreads))


def test_dice_proximity_keeps_endpoints_near(blob):
    planner = fit(lambda t: t["a"], blob, 1)
    free, held = (planner.generate(ORIGIN, Dice(weight, 3), 4).endpoints for weight in (0, 5))
    assert held.abs().to_numpy().sum() < 0.7 * free.abs().to_numpy().sum()


def test_layers_are_sampled_evenly():
    radii = np.linalg.norm(sample_layer(np.random.default_rng(0), 20_000, 3, 1, 2), axis=1)
    assert 1 <= radii.min() < radii.max() <= 2
    assert (radii < 1.5).mean() == pytest.approx((1.5**3 - 1) / 7, abs=0.01)


@pytest.mark.parametrize("boundary", [0.05, 1.2])
def test_spheres_stop_at_the_first_layer_with_an_enemy_and_drop_needless_changes(blob, boundary):
    found = fit(lambda t: t["a"], blob, boundary).generate(ORIGIN, "growing_spheres")
    *_, inner, outer = found.radii[0]
    assert inner <= np.linalg.norm(found.enemies[0] / blob.std()) <= outer < 2 * boundary
    assert found.enemies[0]["b"][0] != 0 == found.endpoints["b"][0]


def test_gamma_trades_distance_for_fewer_changes():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)), columns=list("abcde"))
    planner, patient = fit(lambda t: t.sum(axis=1), X, 1.5), dict.fromkeys(X, 0.0)
    near, sparse = (planner.generate(patient, GrowingSpheres(g), 8).endpoints for g in (0, 5))
    assert (sparse != 0).to_numpy().sum() < (near != 0).to_numpy().sum()
    assert np.linalg.norm(near, axis=1).mean() < np.linalg.norm(sparse, axis=1).mean()


def test_snapping_takes_the_nearest_accepted_nodes_and_never_one_twice(blob):
    context, searches = one_search(fit(lambda t: t["a"], blob, 1), [0, 0])
    end, values = np.array([1.0, 0.3]), context.graph.values
    distances = np.linalg.norm((values - end) / context.schema.spread, axis=1)
    expected = np.argsort(np.where(values[:, 0] >= 1, distances, np.inf))[:3]
    proposals = snap(context, searches, np.tile(end, (1, 3, 1)))[0]
    assert {proposal.route[-1] for proposal in proposals} == set(expected)


def test_local_face_needs_no_global_edges(blob):
    context, searches = one_search(fit(lambda t: t["a"], blob, 1), [-1, 0])
    context = replace(context, graph=context.graph._replace(edges=None))
    end, route, accepted = LocalFace().propose(context, searches, 1, False)[0][0]
    assert accepted and end[0] >= 1 and len(route) > 1


def test_local_edges_hold_density_and_weigh_at_least_their_length(ring):
    context, searches = one_search(ring, [-0.55, -0.83])
    trail = LocalFace().explore(context, searches, 1)[0][0].route
    graph, floor = grow_graph(context, searches, 0, [trail], 24), searches.floors[0, 0]
    states = np.vstack([context.graph.values, searches.starts])
    factors = []
    for a, b, weight in graph.edges(data="weight"):
        assert (
            lowest_density(context.graph.support, states[a], states[b], -1, -1e9, 1e9, 48)
            >= floor - 1
        )
        factors.append(weight / np.linalg.norm(context.schema.gaps(states[a], states[b])))
    assert 0.99 < min(factors) < 1.5 < max(factors) < 3.01
    assert nx.has_path(graph, PATIENT, trail[-1])


def test_the_final_search_prefers_light_edges_to_few():
    graph = nx.Graph()
    graph.add_weighted_edges_from(
        [(PATIENT, 9, 5), (PATIENT, 1, 1), (1, 2, 1), (2, 9, 1), (7, 8, 1)]
    )
    assert best_route(graph, [9]) == [1, 2, 9]
    assert best_route(graph, [7, 8]) == [7, 8]


@pytest.mark.parametrize(
    ("kind", "setting", "value"),
    [
        (Dice, "proximity", -1),
        (Dice, "diversity", np.nan),
        (Dice, "max_rounds", 0),
        (GrowingSpheres, "gamma", "1"),
        (GrowingSpheres, "n_samples", 2.5),
        (LocalFace, "momentum", np.inf),
        (LocalFace, "n_neighbors", True),
    ],
)
def test_bad_settings_are_named(kind, setting, value):
    with pytest.raises(ValueError, match=f"{setting}: expected"):
        kind(**{setting: value})
