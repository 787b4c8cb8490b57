"""The faults that users of recourse libraries report most, each with its right result."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import FREE, PATIENT, Formula, all_states, assert_sound, fit, grid, log_odds, rows
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from recourse_graph import Cohort, Constraints, Prerequisite, RecoursePlanner
from recourse_graph.datasets import ICU_FEATURES, make_icu

LABELS = (log_odds(grid()) >= 0).astype(int)


def test_directions_and_step_limits_hold_for_every_seed(method):
    rules = Constraints(
        increase_only=["map"], decrease_only=["lactate"], max_step={"map": 5, "lactate": 1}
    )
    for seed in range(20):
        recourse = fit(rules=rules, random_state=seed).plan(PATIENT, method=method)
        assert_sound(recourse, rules=rules)


@pytest.mark.parametrize("bounds", [{"map": (50, 65)}, {"map": (60, 65)}, {"lactate": (4, 6)}])
def test_bounds_hold_and_leave_other_columns_free(grid_planner, method, bounds):
    rules = Constraints(bounds=bounds)
    recourse = grid_planner.plan(PATIENT, method=method, constraints=rules)
    assert_sound(recourse, rules=rules)
    assert "map" in recourse.plans[0].changed


def test_a_relation_holds_at_every_state(method):
    table = grid().assign(diastolic=lambda t: t["map"] - 5)
    model = Formula(lambda t: log_odds(t) + 0.2 * (t["diastolic"] - 65))
    rules, patient = Constraints(relations=[("diastolic", "<", "map")]), PATIENT | {"diastolic": 50}
    planner = fit(table, model, rules, derived={"diastolic": None, "map": None})
    assert_sound(planner.plan(patient, 3, method), patient, model, rules)


def test_a_lone_name_is_one_column():
    assert Constraints(immutable="age") == Constraints(immutable=["age"])


def test_no_rules_and_an_empty_list_agree(grid_planner, method):
    recourse = fit(rules=Constraints(immutable=[])).plan(PATIENT, method=method)
    assert_sound(recourse)
    assert all_states(recourse) == all_states(grid_planner.plan(PATIENT, method=method))


def test_with_every_column_immutable_no_search_runs(method):
    planner = fit(rules=Constraints(immutable=list(PATIENT)))
    planner.model.calls.clear()
    recourse = planner.plan(PATIENT, method=method)
    assert (recourse.status, len(planner.model.calls)) == ("not_found", 1)
    assert "nothing is allowed to change" in recourse.reason


def test_a_direction_follows_the_declared_order(method):
    levels = ["ventilator", "mask", "none"]
    table, patient = grid(support=levels), PATIENT | {"support": "mask"}
    model = Formula(lambda t: log_odds(t) + 6 * (t["support"] == "ventilator"))
    rules = Constraints(increase_only=["support"])
    typed = table.astype({"support": pd.CategoricalDtype(levels, ordered=True)})
    for planner in fit(typed, model, rules), fit(table, model, rules, ordered={"support": levels}):
        recourse = planner.plan(patient, 3, method)
        assert_sound(recourse, patient, model)
        assert all("ventilator" not in set(plan.states["support"]) for plan in recourse.plans)
    with pytest.raises(ValueError, match=r"increase_only\['support'\].*no order"):
        fit(table, model, rules)


def test_a_prerequisite_comes_first_or_is_named(method):
    model = Formula(lambda t: 8 * t["extubated"] - 4)
    first = [Prerequisite("extubated", to={1}, needs={"sedation_off": {1}})]
    rules, patient = Constraints(prerequisites=first), PATIENT | {"sedation_off": 0, "extubated": 0}
    planner = fit(grid(sedation_off=[0, 1], extubated=[0, 1]), model, rules)
    recourse = planner.plan(patient, method=method)
    assert_sound(recourse, patient, model, rules)
    steps = [(action.step, action.feature) for action in recourse.plans[0].actions]
    assert steps == [(1, "sedation_off"), (2, "extubated")]
    stuck = Constraints(immutable=["sedation_off"], prerequisites=first)
    recourse = planner.plan(patient, method=method, constraints=stuck)
    assert recourse.status == "not_found"
    assert "prerequisite" in recourse.reason


def test_categories_keep_their_levels_and_dtypes(method, refine):
    table = grid(unit=[1, 2, 7], alert=[False, True], ward=["a", "b"]).astype({"ward": "category"})
    planner = fit(table, categorical=["unit"])
    patient = PATIENT | {"unit": 2, "alert": False, "ward": "b"}
    recourse = planner.plan(patient, 3, method, refine)
    assert_sound(recourse, patient)
    for plan in recourse.plans:
        assert plan.states.dtypes.equals(table.dtypes)
        assert set(plan.states["unit"]) <= {1, 2, 7}
    with pytest.raises(ValueError, match="'unit' holds 9"):
        planner.plan(patient | {"unit": 9}, method=method)


def test_every_kind_of_float_gives_the_same_plan(grid_planner, method):
    planner, patient = (
        fit(rules=Constraints(bounds={"lactate": (1, 6)})),
        PATIENT | {"lactate": 3.5},
    )
    expected = planner.plan(patient, method=method)
    assert_sound(expected, patient)
    for kind in np.float32, np.float16:
        recourse = planner.plan(PATIENT | {"lactate": kind(3.5)}, method=method)
        assert all_states(recourse) == all_states(expected)
    beyond = PATIENT | {"lactate": 6.5}
    assert_sound(grid_planner.plan(beyond, method=method), beyond)


@pytest.mark.parametrize("blank", [np.nan, None, pd.NA])
def test_a_missing_value_stays_missing(method, blank):
    table = grid()
    table.loc[::10, "lactate"] = np.nan
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(table, LABELS)
    recourse = fit(table, model).plan(PATIENT | {"lactate": blank}, 3, method)
    assert_sound(recourse, PATIENT | {"lactate": None}, model)


def test_a_model_that_cannot_take_a_gap_names_the_column(method):
    model = LogisticRegression().fit(grid(), LABELS)
    with pytest.raises(ValueError, match="missing in 'lactate'"):
        fit(model=model).plan(PATIENT | {"lactate": None}, method=method)
    with pytest.raises(ValueError, match="missing in 'lactate'"):
        fit(grid().replace({"lactate": {2.0: np.nan}}), model)


def test_a_table_of_text_alone(method):
    table = pd.MultiIndex.from_product([list("xyz")] * 3, names=list("abc")).to_frame(index=False)
    model = Formula(lambda t: 8 * (t["a"] + t["b"] + t["c"] == "zyx") - 4)
    patient = dict.fromkeys("abc", "x")
    assert_sound(fit(table, model).plan(patient, method=method), patient, model)


@pytest.mark.parametrize("categorical", [None, []])
def test_no_categories(method, categorical):
    assert_sound(fit(categorical=categorical).plan(PATIENT, method=method))


def test_every_plan_for_a_forest_is_valid(method):
    model = RandomForestClassifier(5, random_state=0).fit(grid(), LABELS)
    for seed in range(50):
        recourse = fit(model=model, random_state=seed).plan(PATIENT, 5, method)
        assert_sound(recourse, model=model)


def test_the_patient_is_kept_exactly_and_inputs_are_untouched(method):
    table, patient = grid(), PATIENT | {"lactate": 5.123456789}
    row = pd.DataFrame([patient])
    assert_sound(fit(table).plan(row, method=method), patient)
    assert table.equals(grid())
    assert rows(row) == [patient]


def test_the_threshold_decides_success(grid_planner, method):
    patient = PATIENT | {"map": 75, "lactate": 3.0}
    assert grid_planner.plan(patient, method=method, threshold=0.7).status == "already_met"
    assert_sound(grid_planner.plan(patient, method=method, threshold=0.9), patient, threshold=0.9)
    low = grid_planner.plan(PATIENT, method=method, threshold=0.2)
    assert_sound(low, threshold=0.2)
    assert low.plans[0].scores[-1] < 0.5


def test_repeated_rows_give_no_repeated_plans(method):
    recourse = fit(pd.concat([grid()] * 5)).plan(PATIENT, 5, method)
    assert_sound(recourse)
    assert len({tuple(states[-1].values()) for states in all_states(recourse)}) == len(
        recourse.plans
    )


def test_two_possible_ends_give_two_plans():
    table = pd.DataFrame({"drug": list("abc") * 10})
    recourse = fit(table, Formula(lambda t: 8 * (t["drug"] != "a") - 4)).plan({"drug": "a"}, 5)
    assert sorted(states[-1]["drug"] for states in all_states(recourse)) == ["b", "c"]
    assert "only 2 of the 5" in recourse.reason


def test_either_label_can_be_the_target(grid_planner, method):
    patient = PATIENT | {"map": 85, "lactate": 2.0}
    met = grid_planner.plan(patient, method=method)
    assert (met.status, met.plans) == ("already_met", [])
    plan = fit(target=0).plan(patient, method=method).plans[0]
    assert Formula().predict_proba(plan.states)[-1, 0] >= 0.5


def test_scores_are_the_models_own(grid_planner, method, refine):
    plan = grid_planner.plan(PATIENT, 1, method, refine).plans[0]
    assert plan.scores == pytest.approx(Formula().predict_proba(plan.states)[:, 1], abs=1e-12)


def test_an_unreachable_threshold_gives_the_best_score(method):
    rules = Constraints(bounds={"map": (50, 90), "lactate": (1, 6)})
    recourse = fit(rules=rules, threshold=0.999).plan(PATIENT, method=method)
    assert (recourse.status, recourse.plans) == ("not_found", [])
    assert recourse.best_score == pytest.approx(0.9975, abs=1e-4)


def test_a_smaller_step_limit_gives_more_steps(grid_planner, method):
    counts = []
    for size in 10, 1:
        rules = Constraints(mutable=["map"], max_step={"map": size})
        recourse = grid_planner.plan(PATIENT, method=method, constraints=rules)
        assert_sound(recourse, rules=rules)
        counts.append(recourse.plans[0].n_steps)
    assert counts == [3, 25]


def test_three_rows_are_enough(method):
    table = pd.DataFrame({"age": 70, "map": [55, 65, 80], "lactate": [5.0, 4.0, 2.0]})
    assert_sound(fit(table).plan(PATIENT, method=method))


def test_plans_depend_on_the_patient_and_seed_alone(grid_planner, method):
    global_state = np.random.get_state()[1].copy()  # noqa: NPY002
    alone = all_states(grid_planner.plan(PATIENT, 2, method))
    cohort = pd.concat([pd.DataFrame([PATIENT]), grid().iloc[::25]])
    assert all_states(grid_planner.plan_many(cohort, 2, method)[0]) == alone
    assert all_states(grid_planner.plan_many(cohort[::-1], 2, method)[-1]) == alone
    assert all_states(grid_planner.plan(PATIENT, 2, method)) == alone
    assert (np.random.get_state()[1] == global_state).all()  # noqa: NPY002


def test_the_best_plan_does_not_depend_on_how_many_are_asked_for(grid_planner):
    one, five = (all_states(grid_planner.plan(PATIENT, count)) for count in (1, 5))
    assert one[0] == five[0]


@pytest.mark.slow
def test_results_do_not_depend_on_hash_seed_or_threads():
    script = (
        "from cases import *; from recourse_graph.methods import METHODS\n"
        "table = grid(ward=['a', 'b']); planner = fit(table)\n"
        "for m in METHODS: print(planner.plan_many(table[::30], 2, m).to_frame().to_csv())"
    )
    outputs = []
    for count in "12":
        names = "PYTHONHASHSEED", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"
        environment = os.environ | dict.fromkeys(names, count)
        command = [sys.executable, "-c", script]
        outputs.append(subprocess.check_output(command, cwd=Path(__file__).parent, env=environment))
    assert b"found" in outputs[0]
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder()], ids=["one_hot", "ordinal"])
def test_pipelines_get_and_give_raw_values(method, encoder):
    table, patient = grid(ward=["icu", "hdu"]), PATIENT | {"ward": "icu"}
    prepare = make_column_transformer((encoder, ["ward"]), remainder=StandardScaler())
    model = make_pipeline(prepare, LogisticRegression()).fit(table, log_odds(table) >= 0)
    rules = Constraints(bounds={"map": (50, 70)})
    assert_sound(fit(table, model, rules).plan(patient, 2, method), patient, model, rules)


def test_a_cohort_shares_its_calls_of_the_model(method):
    planner = fit(rules=Constraints(immutable=["lactate"], bounds={"map": (50, 80)}))
    calls, patients = [], grid().sample(30, random_state=0)
    for copies in 1, 10:
        cohort = pd.concat([patients] * copies)
        planner.model.calls.clear()
        statuses = [recourse.status for recourse in planner.plan_many(cohort, method=method)]
        calls.append(len(planner.model.calls))
        unsolvable = (cohort["lactate"] > 5) & (log_odds(cohort) < 0)
        assert [status == "not_found" for status in statuses] == list(unsolvable)
    assert calls[1] <= 1.2 * calls[0]


def test_nothing_can_change_for_a_patient_whose_every_value_is_missing(method):
    planner = fit(model=Formula(lambda t: np.nan_to_num(log_odds(t), nan=-1)))
    recourse = planner.plan(dict.fromkeys(PATIENT), method=method)
    assert (recourse.status, recourse.cause) == ("not_found", "rules")
    assert recourse.reason.startswith("Nothing can change")


@pytest.mark.slow
def test_a_large_table_is_scored_once_and_never_paired_up():
    values = np.random.default_rng(0).normal(size=(100_000, 20)).round(2)
    model = Formula(lambda x: x[:, 0] + x[:, 1] - 1)
    tracemalloc.start()
    planner = RecoursePlanner(model, 1, constraints=FREE).fit(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e9
    assert len(values) <= sum(map(len, model.calls)) < 1.01 * len(values)
    graph = planner._context.graph
    statuses = {recourse.status for recourse in planner.plan_many(values[:10])}
    assert statuses == {"found", "already_met"}
    assert planner._context.graph is graph


@pytest.fixture(scope="module")
def boosted():
    cohort = make_icu(300)
    table = cohort[ICU_FEATURES[2:]].assign(Oxygen=cohort["FiO2"] * 100)
    model = HistGradientBoostingClassifier(random_state=0).fit(table, cohort["ready"])
    planner = RecoursePlanner(model, 1, constraints=FREE).fit(table)
    return planner, table, table[cohort["hour"] == 16].astype(float)


@pytest.mark.parametrize(
    ("name", "value"),
    [("FiO2", 60), ("Temp", 101.3), ("MAP", -1), ("MAP", 0), ("Urine", -1), ("Oxygen", 0.4)],
)
def test_a_value_in_another_unit_is_invalid_and_named(boosted, name, value):
    planner, table, patients = boosted
    wrong, right = planner.plan_many(
        pd.concat([patients[:1].assign(**{name: value}), patients[1:2]])
    )
    assert wrong.status == "invalid" != right.status
    assert f"{name!r} holds {value}" in wrong.reason
    assert f"{table[name].min():g} to {table[name].max():g}" in wrong.reason
    with pytest.raises(ValueError, match="far outside its training range"):
        planner.plan_to(patients[:1].assign(**{name: value}), {"GCS": 15})


@pytest.mark.parametrize(
    ("name", "value"), [("Temp", 42), ("Temp", 33), ("MAP", 25), ("Lactate", 20), ("Urine", 0)]
)
def test_a_merely_rare_value_is_planned_for(boosted, name, value):
    planner, table, patients = boosted
    assert not table[name].min() <= value <= table[name].max()
    assert planner.plan(patients[:1].assign(**{name: value})).status == "found"


def test_boosted_trees_give_no_change_too_small_to_tell_from_noise(boosted):
    planner, table, patients = boosted
    actions = planner.plan_many(patients[:80]).to_frame().dropna(subset="feature")
    changes = actions.groupby(["patient", "feature"])["change"].sum().abs()
    changes = changes[changes > 0]  # a way round may come back to a value
    assert len(changes) > 100
    assert (changes / table.std()[changes.index.get_level_values(1)].values).min() > 0.08


@pytest.mark.parametrize("dtype", ["str", "category", "object"])
def test_an_unseen_level_in_an_immutable_column_gets_a_plan(dtype, method):
    table = grid(site=["a", "b"], ward=["x", "y"]).astype({"site": dtype})
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, ["site", "ward"]), remainder="passthrough")
    model = make_pipeline(columns, RandomForestClassifier(10, random_state=0))
    model.fit(table, (log_odds(table) + (table["site"] == "a") > 0).astype(int))
    rules = Constraints(immutable=["age", "site"])
    planner = fit(table, model, rules)
    patients = [PATIENT | {"site": s, "ward": w} for s, w in ["cx", "ax", "az", "dy", (7, "x")]]
    cohort = planner.plan_many(pd.DataFrame(patients), method=method)
    assert [r.status for r in cohort] == ["found", "found", "invalid", "found", "invalid"]
    for results in (cohort, Cohort.from_json(cohort.to_json())):
        for place in (0, 1, 3):
            assert_sound(results[place], patients[place], model, rules)
    for place in (0, 1):
        assert all_states(planner.plan(patients[place], method=method)) == all_states(cohort[place])
    assert planner.metrics(cohort)["valid"].tolist() == [True] * 3
    states = cohort[0].plans[0].states
    assert planner.check(states).meets_target and planner.plan_to(states[:1], states[-1:]).plans


def test_an_unseen_level_that_the_model_refuses_is_invalid():
    table = grid(site=["a", "b"])
    columns = make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler())
    model = make_pipeline(columns, LogisticRegression()).fit(table, (log_odds(table) > 0) * 1)
    planner = fit(table, model, Constraints(immutable=["site"]))
    new, known = planner.plan_many(pd.DataFrame([PATIENT | {"site": site} for site in "ca"]))
    assert (new.status, known.status) == ("invalid", "found") and "'c'" in new.reason
