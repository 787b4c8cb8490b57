"""Checking, ordering and measuring plans and endpoints that the user brings."""

import numpy as np
import pandas as pd
import pytest
from cases import PATIENT, Formula, assert_sound, fit, grid, rows

from recourse_graph import Constraints, Prerequisite

RULES = Constraints(
    immutable=["age"],
    max_step={"map": 10},
    prerequisites=[Prerequisite("lactate", needs={"map": (65, None)})],
)
GOOD = [PATIENT, PATIENT | {"map": 65}, PATIENT | {"map": 65, "lactate": 2.0}]


@pytest.fixture(scope="module")
def planner():
    return fit(rules=RULES)


@pytest.mark.parametrize(
    "states",
    [GOOD, pd.DataFrame(GOOD), [PATIENT, {"map": 65}, {"lactate": 2}], list(map(pd.Series, GOOD))],
    ids=["dicts", "frame", "changes", "series"],
)
def test_a_good_plan_passes(planner, states):
    review = planner.check(states)
    assert (review.meets_target, review.broken, list(review.supported)) == (True, [], [True] * 2)
    assert rows(review.plan.states) == GOOD
    assert review.scores == pytest.approx(Formula().predict_proba(pd.DataFrame(GOOD))[:, 1])


def test_each_broken_rule_is_reported_at_its_step(planner):
    review = planner.check([PATIENT, {"lactate": 4}, {"map": 70, "age": 50}])
    assert review.broken == [
        (1, "lactate may change only once map is at least 65 (prerequisite)."),
        (2, "age cannot change."),
        (2, "map changes by at most 10 in a step."),
    ]
    assert "Breaks a rule: age cannot change." in str(review)
    assert "misses the target" in str(review)


def test_other_rules_for_one_check(planner):
    review = planner.check(GOOD, constraints=Constraints(immutable=["lactate"]))
    assert review.broken == [(2, "lactate cannot change.")]


def test_a_step_out_of_the_data_is_unsupported(grid_planner):
    review = grid_planner.check([PATIENT, {"map": 70}, {"map": 200}])
    assert list(review.supported) == [True, False]
    assert review.support[0] > review.support[1] == 0


def test_a_plan_cannot_blank_a_value():
    review = fit(model=Formula(lambda t: t["map"] - 70)).check([PATIENT, {"lactate": None}])
    assert review.broken == [(1, "A plan cannot fill in or blank a value, as here of lactate.")]


@pytest.mark.parametrize(
    ("states", "message"),
    [
        ([PATIENT], "at least two rows"),
        ([], "at least two rows"),
        ([PATIENT, {"mapp": 60}], "'mapp'.*Did you mean 'map'"),
        ([PATIENT, {"map": "high"}], "'map' holds 'high'"),
    ],
)
def test_unreadable_states_are_refused(planner, states, message):
    with pytest.raises(ValueError, match=message):
        planner.check(states)


@pytest.mark.parametrize(
    "endpoint",
    [{"map": 85}, PATIENT | {"map": 85, "note": "x"}, pd.Series({"map": 85}), [70, 85, 5]],
    ids=["changes", "row", "series", "vector"],
)
def test_an_endpoint_is_checked_as_one_jump(planner, endpoint):
    review = planner.check_endpoint(PATIENT, endpoint)
    assert review.meets_target
    assert review.broken == [(1, "map changes by at most 10 in a step.")]


def test_plan_to_orders_and_stages_the_changes(planner):
    end = {"map": 83, "lactate": 2.25}
    recourse = planner.plan_to(PATIENT, end)
    assert_sound(recourse, rules=RULES)
    assert rows(recourse.plans[0].states)[-1] == PATIENT | end


def test_plan_to_names_only_the_rule_that_no_order_can_meet(planner):
    recourse = planner.plan_to(PATIENT, {"map": 85, "lactate": 2, "age": 50})
    assert (recourse.cause, recourse.blocking) == ("rules", ("age",))
    assert recourse.reason.endswith("age cannot change.")


def test_plan_to_says_why_an_endpoint_will_not_do(planner):
    assert "The endpoint scores" in planner.plan_to(PATIENT, {"map": 60}).reason
    assert planner.plan_to(PATIENT, {"map": 200}).cause == "no_way"
    assert planner.plan_to(PATIENT | {"map": 90}, {}).status == "already_met"


def test_metrics_by_hand(grid_planner):
    metrics = grid_planner.check([PATIENT, {"map": 90}, {"map": 80}]).metrics
    spread = np.std(grid()["map"].to_numpy())
    assert metrics[:5] == pytest.approx((True, 2, 1, 25 / spread, 45 / spread))


def test_metrics_have_a_row_for_each_plan(planner, method):
    patients = pd.DataFrame([PATIENT, PATIENT | {"map": 90}], index=["ill", "well"])
    cohort = planner.plan_many(patients, 3, method)
    table = planner.metrics(cohort)
    assert list(table["patient"]) == ["ill"] * len(cohort[0].plans)
    assert list(table["steps"]) == [plan.n_steps for plan in cohort[0].plans]
    assert table["valid"].all()
    assert table["diversity"].between(0, 1).all()
    assert planner.metrics(cohort[1]).empty


def test_metrics_use_the_rules_and_threshold_of_the_call(planner):
    recourse = planner.plan(PATIENT, constraints=Constraints(), threshold=0.2)
    assert planner.metrics(recourse)["valid"].all()
    assert planner.metrics(recourse.plans[0])["valid"].all()
