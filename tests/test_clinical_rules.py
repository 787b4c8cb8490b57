"""`toward`, `must_end`, `min_change`, `|`, and what a plan leaves unresolved."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from cases import PATIENT, Formula, assert_sound, fit, grid, horseshoe
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from recourse_graph import Constraints, Prerequisite, RecoursePlanner, icu
from recourse_graph.datasets import ICU_FEATURES, make_icu

LACTATE_ALONE = Formula(lambda t: 3 - t["lactate"])


def moves(recourse):
    return [(a.step, a.feature, a.end) for a in recourse.plans[0].actions]


@pytest.mark.parametrize(("start", "end"), [(55, 70), (65, 65), (90, 90)])
def test_toward_leaves_a_value_inside_alone_and_never_passes_the_range(start, end, method):
    rules = Constraints(toward={"map": (60, 70)}, costs={"lactate": 50})
    model = Formula(lambda t: 0.1 * (t["map"] - 95) - (t["lactate"] - 5))
    patient = PATIENT | {"map": start}
    recourse = fit(model=model, rules=rules, learn_rules=False).plan(patient, method=method)
    assert_sound(recourse, patient, model, rules)
    assert start <= recourse.plans[0].states["map"].iloc[-1] <= end
    assert method != "graph" or recourse.plans[0].states["map"].iloc[-1] == end


def test_must_end_is_put_right_first_though_the_model_does_not_care(method, refine):
    rules = Constraints(must_end={"map": (65, None)}, max_step={"map": 5})
    recourse = fit(model=LACTATE_ALONE, rules=rules).plan(PATIENT, 2, method, refine)
    assert_sound(recourse, PATIENT, LACTATE_ALONE, rules)
    for plan in recourse.plans:
        assert (plan.states.query("lactate != 5")["map"] >= 65).all()


def test_must_end_waits_only_for_what_it_needs():
    first = Prerequisite("map", needs={"fluid": {1}})
    rules = Constraints(must_end={"map": (65, None)}, prerequisites=[first])
    planner = fit(grid(fluid=[0, 1]), LACTATE_ALONE, rules, learn_rules=False)
    recourse = planner.plan(PATIENT | {"fluid": 0})
    assert moves(recourse) == [(1, "fluid", 1), (2, "map", 65), (3, "lactate", 3)]


def test_a_value_whose_last_target_must_wait_is_first_made_safe():
    table = grid(sys=range(70, 121, 5)).query("map < sys")
    rules = Constraints(
        must_end={"map": (65, None)}, relations=[("map", "<", "sys")], max_step={"sys": 5}
    )
    planner = fit(table, Formula(lambda t: t["map"] - 85), rules, learn_rules=False)
    pressures = planner.plan(PATIENT | {"sys": 70}).plans[0].states["map"].tolist()
    assert pressures == [55, 65, 65, 65, 65, 85]


def test_must_end_moves_a_value_that_toward_would_leave_alone():
    rules = Constraints(toward={"map": (50, 90)}, must_end={"map": (75, None)})
    assert "left alone if it is between 75 and 90" in str(rules)
    assert moves(fit(model=LACTATE_ALONE, rules=rules).plan(PATIENT))[0] == (1, "map", 75)


def test_a_learned_range_yields_to_must_end_through_a_relation():
    table = grid(sys=range(60, 121, 2)).query("map < sys")
    rules = Constraints(must_end={"map": (85, None)}, relations=[("map", "<", "sys")])
    model = Formula(lambda t: 3 - t["lactate"] - (t["sys"] - 70) / 10)
    assert_sound(
        fit(table, model, rules).plan(PATIENT | {"sys": 80}), PATIENT | {"sys": 80}, model, rules
    )


def test_must_end_takes_levels_and_spares_a_missing_value():
    rules = Constraints(must_end={"ward": {"a", "c"}, "map": (65, None)})
    planner = fit(grid(ward=list("abc")), LACTATE_ALONE, rules)
    recourse = planner.plan(PATIENT | {"map": None, "ward": "b"})
    assert [feature for _, feature, _ in moves(recourse)] == ["ward", "lactate"]
    assert not recourse.unresolved


def test_must_end_holds_on_a_way_round_a_void():
    planner, _, people = horseshoe(noise_columns=1)
    cohort = planner.plan_many(people.assign(n0=0), constraints=Constraints(must_end={"n0": {1}}))
    assert all(recourse.plans[0].states["n0"][1:].all() for recourse in cohort)


def test_a_must_end_out_of_reach_gives_no_plan_at_all():
    rules = Constraints(must_end={"map": (65, None)}, decrease_only=["map"])
    recourse = fit(model=LACTATE_ALONE, rules=rules).plan(PATIENT)
    assert (recourse.status, recourse.blocking, recourse.nearest) == ("not_found", ("map",), None)
    assert recourse.unresolved == {"map": 55} and recourse.best_score == recourse.score
    assert "MUST BE PUT RIGHT: map is 55" in str(recourse)
    assert "rise by 10, from 55 to 65" in recourse.reason and "only decrease" in recourse.reason


def test_check_and_plan_to_hold_the_users_plans_to_these_rules():
    rules = Constraints(
        must_end={"map": (65, None)}, toward={"lactate": (1, 2)}, min_change={"lactate": 1}
    )
    planner, (toward, must_end, least) = (
        fit(model=LACTATE_ALONE, rules=rules),
        str(rules).split("\n"),
    )
    assert planner.check_endpoint(PATIENT, {"lactate": 5.5}).broken == sorted(
        (1, sentence) for sentence in (toward, must_end, least)
    )
    assert must_end in planner.plan_to(PATIENT, {"lactate": 2}).reason
    ordered = planner.plan_to(PATIENT, {"lactate": 2, "map": 65})
    assert moves(ordered) == [(1, "map", 65), (2, "lactate", 2)]


def test_a_value_left_outside_its_bounds_is_unresolved_everywhere():
    rules = Constraints(bounds={"map": (65, 100)})
    cohort = fit(model=LACTATE_ALONE, rules=rules).plan_many(
        pd.DataFrame({"age": 70, "map": [40, 70, 45], "lactate": [5, 5, 1]})
    )
    assert [recourse.unresolved for recourse in cohort] == [{"map": 40}, {}, {"map": 45}]
    assert str(rules).startswith("map, if changed, ends between 65 and 100")
    sentence = "Unresolved: map is 40, not between 65 and 100."
    assert sentence in str(cohort[0]) and sentence in cohort.to_html()
    assert "map is 45" in str(cohort[2]) and str(cohort).count("(unresolved: map)") == 2
    exported = pd.read_csv(io.StringIO(cohort.to_csv()))["unresolved"]
    assert exported.fillna("").tolist() == ["map", "", "map"]
    patients = json.loads(cohort.to_json())["patients"]
    assert [patient["unresolved"] for patient in patients] == [["map"], [], ["map"]]


def test_a_value_that_toward_leaves_alone_is_resolved():
    rules = Constraints(toward={"map": (50, 70)}, bounds={"map": (60, None)})
    assert not fit(model=LACTATE_ALONE, rules=rules).plan(PATIENT).unresolved


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"toward": {"k": (3, 5)}, "bounds": {"k": (6, 7)}}, r"bounds\['k'\] contradicts toward"),
        ({"toward": {"k": (3, 5)}, "must_end": {"k": {2}}}, r"toward\['k'\] contradicts must_end"),
        ({"bounds": {"k": {1}}, "must_end": {"k": {2}}}, r"bounds\['k'\] contradicts must_end"),
        ({"min_change": {"k": 2}, "max_step": {"k": 1}}, r"min_change\['k'\] contradicts max_step"),
        ({"must_end": {"k": (3, 5)}, "immutable": ["k"]}, r"must_end\['k'\].* immutable"),
        ({"must_end": {"k": (3, 5)}, "mutable": ["j"]}, r"must_end\['k'\].* not listed"),
        (
            {"must_end": {"j": (6, 7)}, "bounds": {"k": (3, 5)}, "relations": [("j", "<", "k")]},
            "j < k contradicts their must_end and bounds",
        ),
        ({"toward": {"k": {1, 2}}}, r"toward\['k'\]: expected \(low, high\)"),
        ({"min_change": {"k": 0}}, r"min_change\['k'\]: expected a positive"),
        ({"learned_ranges": {"k": (3, 5)}}, "state yours in toward"),
    ],
)
def test_contradictions_are_refused_by_name(rules, message):
    with pytest.raises(ValueError, match=message):
        Constraints(**rules)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"must_end": {"map": (95, None)}}, r"must_end\['map'\]: no training value is at least 95"),
        ({"toward": {"ward": ("a", "b")}}, "no order"),
        ({"min_change": {"ward": 1}}, "no order"),
        ({"free": ["mpa"]}, "Did you mean 'map'"),
    ],
)
def test_rules_that_do_not_suit_the_table_are_refused(rules, message):
    with pytest.raises(ValueError, match=message):
        fit(grid(ward=list("ab")), rules=Constraints(**rules))


NEEDS_A, NEEDS_B = (Prerequisite("v", {0}, {name: (1, None)}) for name in "ab")


@pytest.mark.parametrize(
    ("left", "right", "both"),
    [
        ({"immutable": "a"}, {"immutable": "b"}, {"immutable": ["a", "b"]}),
        ({"toward": {"a": (1, 2)}}, {"toward": {"a": (3, 4)}}, None),
        ({"toward": {"a": (1, 2)}}, {"bounds": {"a": (3, 4)}}, None),
        ({"immutable": "a"}, {"increase_only": "a"}, None),
        ({"immutable": "a"}, {"mutable": "a"}, None),
        ({"decrease_only": "a"}, {"increase_only": "a"}, None),
        ({"must_end": {"a": (1, 2)}}, {"immutable": "a"}, None),
        ({"must_end": {"a": (1, 2)}}, {"mutable": "b"}, None),
        ({"min_change": {"a": 5}}, {"max_step": {"a": 1}}, None),
        ({"relations": [("a", "<", "b")]}, {"relations": [("b", "<", "a")]}, None),
        ({"prerequisites": NEEDS_A}, {"prerequisites": NEEDS_B}, None),
        ({"mutable": ["a", "b"]}, {"immutable": "a"}, {"mutable": "b", "immutable": "a"}),
        ({"immutable": "a"}, {"costs": {"a": 2}}, {"immutable": "a", "costs": {"a": 2}}),
        (
            {"toward": {"a": (1, 9)}},
            {"min_change": {"a": 2}},
            {"toward": {"a": (1, 9)}, "min_change": {"a": 2}},
        ),
    ],
)
def test_combined_rules_hold_both_and_the_right_side_wins(left, right, both):
    assert Constraints(**left) | Constraints(**right) == Constraints(**both or right)


def test_icu_rules_give_careful_plans():
    cohort = make_icu(300)
    table = cohort[ICU_FEATURES].drop(columns="Gender")
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, cohort["ready"])
    rules = icu.rules(table, quiet=True)
    planner = RecoursePlanner(model, 1, constraints=rules).fit(
        table, groups=cohort["stay"], times=cohort["hour"]
    )
    patients = table[cohort["hour"] <= 8].query("MAP < 65").head(40)
    for patient, recourse in zip(
        patients.to_dict("records"), planner.plan_many(patients), strict=True
    ):
        assert_sound(recourse, patient, model, rules)
        states = recourse.plans[0].states
        assert states["MAP"].iloc[2] >= 65 and np.all(
            states["GCS"][states["MechVent"].diff() < 0] >= 9
        )
