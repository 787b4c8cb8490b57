"""Both passes and their kernels, against networkx, the models themselves and brute force."""

from itertools import product

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cases import FREE, all_states, grid
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.datasets import make_icu
from recourse_graph.methods.generator import legal_spans
from recourse_graph.model.trees.walk import forest_scores
from recourse_graph.search.endpoint import BUCKETS, ColumnOptions, cheapest_mix
from recourse_graph.search.first_pass import shortest_paths
from recourse_graph.tuning import CHANGE_PRICE


@pytest.mark.parametrize("seed", range(5))
def test_shortest_paths_match_networkx(seed):
    rng = np.random.default_rng(seed)
    graph = nx.gnm_random_graph(300, 900, seed=seed, directed=True)
    nx.set_edge_attributes(graph, {edge: rng.integers(1, 9) / 2 for edge in graph.edges}, "weight")
    csr, stays = nx.to_scipy_sparse_array(graph), rng.integers(0, 9, 300).astype(np.int32)
    stays[:2] = 0
    nodes, costs, _ = paths = shortest_paths(
        csr.indptr.astype(np.int64), csr.indices.astype(np.int32), csr.data,
        np.array([0, 1], np.int32), np.array([0.0, 1.5]), stays, 8, np.zeros(300, bool), 1, 0,
    )  # fmt: skip
    graph.remove_nodes_from(np.flatnonzero(stays == 8))
    graph.add_weighted_edges_from([("start", 0, 0.0), ("start", 1, 1.5)])
    expected = nx.single_source_dijkstra_path_length(graph, "start")
    assert dict(zip(nodes.tolist(), costs, strict=True)) | {"start": 0} == expected
    assert (np.diff(costs) >= 0).all()
    for place, cost in enumerate(costs):
        assert nx.path_weight(graph, ["start", *paths.route(place)], "weight") == cost


def test_columns_that_the_data_tie_together_change_in_one_step():
    rng = np.random.default_rng(0)
    on = rng.integers(0, 2, 800)
    table = pd.DataFrame({"pump": on, "line": on, "level": rng.normal(size=800).round(1)})
    planner = RecoursePlanner(lambda t: t["pump"], (1, None), constraints=FREE, learn_rules=False)
    plan = planner.fit(table).plan({"pump": 0, "line": 0, "level": 0.0}).plans[0]
    assert [(a.step, a.feature) for a in plan.actions] == [(1, "pump"), (1, "line")]


def test_density_alone_wakes_patients_before_ending_ventilation():
    cohort = make_icu()
    table = cohort[["GCS", "MechVent", "HR", "Temp"]]

    def ready(rows):
        return (rows["GCS"] >= 14) * 0.4 + (rows["MechVent"] == 0) * 0.6

    planner = RecoursePlanner(ready, 1, threshold=0.9, constraints=FREE).fit(table)
    for recourse in planner.plan_many(table.query("GCS <= 7 and MechVent == 1").head(30)):
        features = [action.feature for action in recourse.plans[0].actions]
        assert features.index("GCS") < features.index("MechVent")


@pytest.mark.parametrize("seed", range(20))
def test_the_cheapest_mix_is_as_good_as_brute_force_within_its_buckets(seed):
    rng = np.random.default_rng(seed)
    costs, gains = np.zeros((2, 5, 4))
    costs[:, 1:], gains[:, 1:] = rng.uniform(0.2, 1, (2, 5, 3)).cumsum(axis=2)
    need, choice = 3.0, np.empty(5, np.int64)
    options = np.column_stack([np.zeros(20), costs.ravel(), gains.ravel() - need])
    assert cheapest_mix(ColumnOptions(options, np.arange(0, 21, 4)), -need, np.inf, -1, choice) >= 0
    mixes = np.array(list(product(range(4), repeat=5))) + np.arange(0, 20, 4)
    ample = gains.ravel()[mixes].sum(axis=1) >= need * (1 + 5 / BUCKETS)
    assert gains.ravel()[choice].sum() >= need
    assert costs.ravel()[choice].sum() <= costs.ravel()[mixes[ample]].sum(axis=1).min() + 1e-9


@pytest.fixture(scope="module", params=[RandomForestClassifier, HistGradientBoostingClassifier])
def small_world(request):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 8, (2500, 4)), columns=list("abcd"))
    label = table.eval("a + 0.2 * b * c - 0.3 * (d - 4) ** 2") + rng.normal(size=2500) > 7
    model = request.param(random_state=0).fit(table, label)
    return table, model, table[model.predict_proba(table)[:, 1] < 0.3].head(40)


@pytest.mark.parametrize("as_function", [False, True])
def test_plans_are_near_the_optimum_and_hold_no_needless_change(small_world, as_function):
    table, model, people = small_world
    scorer = model.predict_proba if as_function else model
    planner = RecoursePlanner(scorer, 1, threshold=0.8, constraints=FREE, learn_rules=False)
    planner.fit(table)
    assert planner._context.surrogate.calls_model == as_function
    every = pd.DataFrame(product(range(8), repeat=4), columns=table.columns)
    accepted = every[model.predict_proba(every)[:, 1] >= 0.8].to_numpy()
    ratios, needless = [], 0
    for start, recourse in zip(people.to_numpy(), planner.plan_many(people), strict=True):
        end = recourse.plans[0].states.to_numpy()[-1]
        gaps = np.abs(np.vstack([end, accepted]) - start) / table.std(ddof=0).to_numpy()
        costs = (gaps + CHANGE_PRICE * (gaps > 0)).sum(axis=1)
        ratios.append(costs[0] / costs.min())
        undone = np.where(np.eye(4, dtype=bool), start, end)[end != start]
        needless += (undone[:, None] == accepted).all(axis=2).any()
    assert np.mean(ratios) < 1.03
    assert needless == 0


@pytest.mark.parametrize("kind", [RandomForestClassifier, HistGradientBoostingClassifier])
def test_a_sweep_of_the_trees_agrees_with_the_model_under_each_patients_rules(kind):
    """The rules add values between the table's own, and take others away."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 3)).round(3), columns=list("abc"))
    model = kind(random_state=0).fit(table, table.eval("a + b * c") + rng.normal(size=1500) > 0)
    planner = RecoursePlanner(model, 1, constraints=FREE).fit(table)
    edges = [{"a": (low, low + 0.004)} for low in np.arange(-1, 1, 0.05).round(3)]
    rules = [FREE, Constraints(forbidden=edges), Constraints(["b"], bounds={"c": (-0.51, 0.73)})]
    context, starts, states = planner._context, *np.split(table.to_numpy()[:12].copy(order="C"), 2)
    searches = context.searches(starts, np.full(6, -1), [*map(planner._compiled, rules)] * 2)
    spans = legal_spans(searches)
    sweep = context.sweep(searches, np.arange(6), states, spans)

    def check(margins, i, j, values):
        rows = np.tile(states[i], (len(values), 1))
        rows[:, j] = values
        scores = model.predict_proba(pd.DataFrame(rows, columns=table.columns))[:, 1]
        np.testing.assert_allclose(
            forest_scores(context.surrogate.forest, rows), scores, atol=1e-12
        )
        np.testing.assert_allclose(margins, context.surrogate.margins(rows), atol=1e-5)

    for i, j in product(range(6), range(3)):
        check([sweep.own[i], sweep.undone[i, j]], i, j, [states[i, j], starts[i, j]])
        if len(tried := np.arange(*spans[i, j])):
            check(sweep.changed[i, tried], i, j, searches.rules.grid[i % 3, tried])
    assert len({tuple(sizes) for sizes in np.diff(spans)[..., 0]}) == 3


def test_the_model_has_the_last_word_over_its_trees(small_world, monkeypatch):
    table, model, people = small_world
    planner = RecoursePlanner(model, 1, threshold=0.8, constraints=FREE).fit(table)
    predict = model.predict_proba
    monkeypatch.setattr(model, "predict_proba", lambda rows: predict(rows) * 0.85)
    for recourse in planner.plan_many(people.head(10)):
        assert model.predict_proba(recourse.plans[0].states)[-1, 1] >= 0.8


def test_a_cohort_on_several_threads_gives_each_persons_own_plans(small_world):
    table, model, people = small_world
    planner = RecoursePlanner(model, 1, constraints=Constraints(immutable=["d"])).fit(table)
    together = [all_states(recourse) for recourse in planner.plan_many(people, n_plans=3)]
    assert together == [all_states(planner.plan(row, n_plans=3)) for _, row in people.iterrows()]


def test_alternatives_use_other_levers_and_need_every_change(small_world):
    table, model, people = small_world
    planner = RecoursePlanner(model, 1, threshold=0.8, constraints=FREE).fit(table)
    cohort = planner.plan_many(people.head(15), n_plans=4)
    assert np.mean([len(recourse.plans) for recourse in cohort]) > 2
    for recourse in cohort:
        ends = [plan.states.iloc[-1] - plan.states.iloc[0] for plan in recourse.plans]
        assert len({tuple(np.sign(change)) for change in ends}) == len(ends)
        for plan in recourse.plans:
            first, last = plan.states.iloc[0], plan.states.tail(1)
            undone = pd.concat([last.assign(**{name: first[name]}) for name in plan.changed])
            assert (model.predict_proba(undone)[:, 1] < 0.8).all()


def test_with_no_accepted_node_the_search_goes_on_from_the_best(refine):
    """Only the young meet the goal in the data, but an old patient can with both changes."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 11, (3000, 3)), columns=["age", "a", "b"])
    table = table[table["a"] + table["b"] <= 17]
    planner = RecoursePlanner(
        lambda t: t["a"] + t["b"] - t["age"], (12, None), constraints=Constraints(immutable=["age"])
    ).fit(table)
    end = planner.plan({"age": 6, "a": 3, "b": 3}, refine=refine).plans[0].states.iloc[-1]
    assert end["a"] + end["b"] == 18


def test_a_category_and_its_code_move_together(method, refine):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(900, 8)).round(1)).add_prefix("x")
    table["code"] = rng.integers(0, 6, 900) * 2
    table["stage"] = table["code"].map(dict(zip(range(0, 12, 2), "fbdace", strict=True)))
    planner = RecoursePlanner(lambda t: t["code"] + t["x0"] / 9, (6, None), constraints=FREE)
    seen = set(zip(table["code"], table["stage"], strict=True))
    people = table.query("code < 4").head(10)
    for recourse in planner.fit(table).plan_many(people, method=method, refine=refine):
        states = recourse.plans[0].states
        assert set(zip(states["code"], states["stage"], strict=True)) <= seen
    sentence = "stage and code change together, matched as in the training rows."
    assert sentence in str(planner.rules)
    assert planner.check_endpoint(people[:1], {"code": 10}).broken == [(1, sentence)]


def test_a_column_that_is_tied_to_a_staged_one_keeps_pace():
    rng = np.random.default_rng(0)
    along = rng.uniform(0, 10, 2000)
    table = pd.DataFrame({"a": along, "b": along + rng.normal(0, 0.15, 2000)}).round(2)
    rules = Constraints(max_step={"a": 1})
    planner = RecoursePlanner(lambda t: t["a"], (8, None), constraints=rules).fit(table)
    states = planner.plan({"a": 2.0, "b": 2.0}).plans[0].states
    assert states["a"].diff().max() <= 1 + 1e-9
    assert (states["a"] - states["b"]).abs().max() < 0.6


def test_a_rare_dose_starts_together_with_its_flag():
    rng = np.random.default_rng(0)
    on = rng.random(2000) < 0.07
    table = pd.DataFrame({"on": on * 1, "dose": (on * rng.uniform(5, 10, 2000)).round(1)})
    table["other"] = rng.normal(size=2000).round(2)
    planner = RecoursePlanner(
        lambda t: t["dose"], (9, None), constraints=FREE, derived={"on": None}
    )
    plan = planner.fit(table).plan({"on": 0, "dose": 0.0, "other": 0.0}).plans[0]
    assert [(a.step, a.feature) for a in plan.actions] == [(1, "on"), (1, "dose")]


def test_a_lever_that_is_against_time_gives_way_to_another_short_plan():
    """x0 is the strongest lever, but only ever falls."""
    rng = np.random.default_rng(0)
    stays, hours = np.divmod(np.arange(4000), 8)
    values = rng.normal(size=(500, 16))[stays] + rng.normal(0, 0.4, (4000, 16))
    values[:, 0] = rng.normal(size=500)[stays] - 0.1 * hours
    table = pd.DataFrame(values).round(2).add_prefix("x")
    weights = np.array([1, 0.3, *[0.1] * 14])
    planner = RecoursePlanner(
        lambda t: t @ weights, (0.5, None), constraints=FREE, learn_rules=False
    )
    patients = table[(table @ weights).between(-0.2, 0.2) & (table["x1"] < 0)].head(30)
    for recourse in planner.fit(table, groups=stays, times=hours).plan_many(patients):
        assert len(recourse.plans[0].changed) <= 2 and not recourse.plans[0].relaxed


def test_no_refined_plan_ends_at_a_training_row():
    table, label = load_breast_cancer(return_X_y=True, as_frame=True)
    train = table[:400]
    model = make_pipeline(StandardScaler(), KNeighborsClassifier(15)).fit(train, label[:400])
    planner = RecoursePlanner(model, 1, threshold=0.7, constraints=FREE).fit(train)
    people = table[400:][label[400:] == 0].head(25)
    for plan in (plan for recourse in planner.plan_many(people, 2) for plan in recourse.plans):
        shared = train[plan.changed] == plan.states[plan.changed].iloc[-1]
        assert shared.sum(axis=1).max() < 5
        assert (plan.scores[:-1] < 0.7).all()


def test_the_price_of_a_change_trades_columns_for_distance():
    """Each value has diminishing returns, so two small changes are shorter than one."""
    table = grid()

    def score(t):
        return np.sqrt(np.abs(t["map"] - 50) / 13) + np.sqrt(np.abs(6 - t["lactate"]) / 1.6)

    def plan(price):
        planner = RecoursePlanner(score, (1.5, None), constraints=FREE, change_price=price)
        return planner.fit(table).plan({"age": 70, "map": 50, "lactate": 6.0}).plans[0]

    cheap, dear = plan(0), plan(5)
    assert (len(cheap.changed), len(dear.changed)) == (2, 1)
    assert cheap.distance < dear.distance
