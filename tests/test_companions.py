"""Columns that go together without a formula move together."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from recourse_graph import Cohort, Constraints, RecoursePlanner

rng = np.random.default_rng(0)
mean, pulse = rng.normal(78, 13, 3000), rng.normal(52, 9, 3000)
carbon, base = rng.normal(42, 8, 3000).clip(22), rng.normal(23, 4, 3000).clip(10)
TABLE = pd.DataFrame(
    {
        "MAP": (mean + rng.normal(0, 2.5, 3000)).round(),
        "SysBP": (mean + 2 * pulse / 3).round(),
        "DiaBP": (mean - pulse / 3).round(),
        "pH": (6.1 + np.log10(base / (0.03 * carbon)) + rng.normal(0, 0.02, 3000)).round(2),
        "PaCO2": carbon.round(),
        "HCO3": base.round(),
        "HR": rng.normal(90, 15, 3000).round(),
    }
)
CASES = {
    "MAP": (["SysBP", "DiaBP"], 80, "45 < MAP < 60"),
    "pH": (["PaCO2", "HCO3"], 7.38, "pH < 7.22"),
}


def fit(lead, rules=None, **options):
    goal = CASES[lead][1], None
    planner = RecoursePlanner(
        lambda t: t[lead], goal, constraints=rules or Constraints(), **options
    )
    return planner.fit(TABLE)


def people(lead):
    return TABLE.query(CASES[lead][2]).head(20)


def strains(lead, states):
    """How far the lead lies from what its companions imply, in standard deviations of that gap."""
    others = CASES[lead][0]
    line = LinearRegression().fit(TABLE[others], TABLE[lead])
    usual = (TABLE[lead] - line.predict(TABLE[others])).std()
    return np.abs(states[lead] - line.predict(states[others])).to_numpy() / usual


@pytest.mark.parametrize("lead", CASES)
def test_an_action_carries_its_companions_in_one_step(lead, method):
    planner = fit(lead)
    assert not planner.learned_rules.derived
    for recourse in planner.plan_many(people(lead), method=method):
        plan = recourse.plans[0]
        [step] = [action.step for action in plan.actions if action.feature == lead]
        assert sum(action.step == step for action in plan.actions) > 1
        assert "density" not in plan.relaxed
        assert {lead} < set(plan.changed) <= {lead, *CASES[lead][0]}
        before, after = strains(lead, plan.states)
        assert after <= max(before + 0.3, 2.8)


def test_companions_are_printed_and_unrelated_columns_have_none():
    learned = fit("pH").learned_rules
    assert "pH, PaCO2 and HCO3 go together" in str(learned)
    groups = [("MAP", "SysBP", "DiaBP"), ("pH", "PaCO2", "HCO3")]
    assert [own.columns for own in learned.companions] == groups
    assert not fit("pH", Constraints(free=["pH", "MAP"])).rules.companions


def test_a_companion_moves_inside_its_toward_range_but_is_no_lever_there():
    rules = Constraints(toward={"PaCO2": (30, 70), "HCO3": (10, 30)}, min_change={"PaCO2": 6})
    planner = fit("pH", rules)
    cohort = planner.plan_many(people("pH"))
    for recourse in cohort:
        states = recourse.plans[0].states
        assert states.PaCO2.between(30, 70).all() and states.HCO3.between(10, 30).all()
        assert not 0 < abs(states.PaCO2.diff().sum()) < 6
        assert planner.check(states).broken == []
    assert planner.metrics(Cohort.from_json(cohort.to_json()))["valid"].all()
    alone = planner.check_endpoint(patient := people("pH")[:1], {"HCO3": patient.HCO3.item() + 1})
    assert "left alone" in alone.broken[0][1]
    rules |= Constraints(toward={"pH": (7, 7.7)})
    by_base = RecoursePlanner(lambda t: t.HCO3, (25, None), constraints=rules).fit(TABLE)
    assert by_base.plan(TABLE.query("HCO3 == 22 and 35 < PaCO2 < 45")[:1]).status == "not_found"


def test_a_companion_obeys_every_other_rule():
    for recourse in fit("pH", Constraints(immutable=["PaCO2"])).plan_many(people("pH")):
        assert all(plan.changed == ["pH", "HCO3"] for plan in recourse.plans)
    stuck = fit("pH", Constraints(immutable=["PaCO2", "HCO3"])).plan(people("pH")[:1])
    assert stuck.status == "not_found"
    assert set(stuck.blocking) <= {"PaCO2", "HCO3"} and stuck.blocking


def test_companions_keep_pace_under_a_step_limit():
    for recourse in fit("MAP", Constraints(max_step={"MAP": 12})).plan_many(people("MAP")):
        assert recourse.plans[0].states.MAP.diff().max() <= 12
        assert recourse.plans[0].actions[1].step == 1


def test_ranges_keep_companions_together():
    for recourse in fit("pH").plan_many(people("pH")):
        plan = recourse.plans[0]
        for ends in np.ndindex(*[2] * len(plan.actions)):
            corner = {
                a.feature: (a.low, a.high)[end] for a, end in zip(plan.actions, ends, strict=True)
            }
            before = strains("pH", plan.states)[0]
            assert strains("pH", plan.states[-1:].assign(**corner))[0] <= max(before + 0.3, 3)
