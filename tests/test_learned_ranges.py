"""Learned ranges and least changes. The tables are simulated."""

import numpy as np
import pandas as pd
import pytest
from cases import FREE, horseshoe, untrue_ranges
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from recourse_graph import Cohort, Constraints, Prerequisite, RecoursePlanner


def normal(columns="abc", size=3000):
    values = np.random.default_rng(0).normal(50, 10, (size, len(columns)))
    return pd.DataFrame(values, columns=list(columns)).round(1)


def planner_for(score, table, least, rules=FREE, **options):
    return RecoursePlanner(score, (least, None), constraints=rules, **options).fit(table)


def ends(cohort):
    return pd.concat([r.plans[0].states[-1:] for r in cohort if r.plans], ignore_index=True)


def total(table):
    return table["a"] + table["b"]


@pytest.fixture(scope="module")
def planner():
    return planner_for(total, normal(), 115)


def test_a_quirk_of_the_model_is_not_advised():
    """High urea goes with death, but among patients alike in creatinine the model rewards it."""
    table = normal(["creatinine", "noise", "pressure"])
    table["urea"] = (0.9 * table["creatinine"] + 0.4 * table.pop("noise")).round(1)

    def score(t):
        return 1.5 * t["urea"] - 2 * t["creatinine"] + t["pressure"]

    patients = table[score(table) < 35].head(60)
    rises = []
    for learn_rules in (False, True):
        rules = Constraints(costs={"urea": 0.3})
        cohort = planner_for(score, table, 50, rules, learn_rules=learn_rules).plan_many(patients)
        assert all(recourse.plans for recourse in cohort)
        rises.append((ends(cohort)["urea"] > np.maximum(patients["urea"].values, 70)).mean())
    assert rises[1] == 0 < rises[0]


def test_changed_values_end_among_the_rows_that_meet_the_goal(planner, method):
    table = normal()
    good, patients = table[total(table) >= 115], table[total(table) < 100].head(30)
    cohort = planner.plan_many(patients, 2, method)
    for plan in (plan for recourse in cohort for plan in recourse.plans):
        assert not untrue_ranges(plan)
        for name in plan.changed:
            start, end = plan.states[name].iloc[[0, -1]]
            assert good[name].quantile(0.03) <= end <= good[name].quantile(0.97)
            assert end - start >= 1.5
    assert all(recourse.plans for recourse in cohort)


def test_passing_the_median_is_dear():
    table = normal()

    def score(t):
        return 1.5 * t["a"] + t["b"]

    plans = [
        planner_for(score, table, 140, learn_rules=learn).plan({"a": 42, "b": 42, "c": 50}).plans[0]
        for learn in (False, True)
    ]
    assert [plan.changed for plan in plans] == [["a"], ["a", "b"]]
    assert plans[1].states["a"].iloc[-1] <= table["a"][score(table) >= 140].median() + 1


def test_ranges_print_follow_the_threshold_and_can_be_switched_off():
    table = normal()
    model = LogisticRegression().fit(table, total(table) + normal("xyzw")["w"] > 160)
    planner = RecoursePlanner(model, True, constraints=Constraints(immutable=["c"])).fit(table)
    assert [line[0] for line in str(planner.learned_rules).splitlines()] == ["a", "b"]
    assert str(planner.learned_rules) in str(planner.rules)
    usual, high = (
        planner.plan(table.min(), threshold=t).settings.constraints.learned_ranges["a"].ends
        for t in (None, 0.95)
    )
    assert high[0] > usual[0] + 3
    bare = RecoursePlanner(model, True, constraints=FREE, learn_rules=False).fit(table)
    assert str(bare.learned_rules) == "No rules were learned."


def test_a_range_can_block_and_be_lifted():
    rules, patient = Constraints(immutable=["a", "c"]), {"a": 40, "b": 50, "c": 50}
    planner = planner_for(total, normal(), 115, rules)
    recourse = planner.plan(patient)
    assert (recourse.status, recourse.cause, recourse.blocking) == ("not_found", "rules", ("b",))
    assert "b would have to rise by 2" in recourse.reason and "(learned range)" in recourse.reason
    assert "unlike most rows that meet the goal" in recourse.reason
    for lifted in (rules.lifted("b"), planner.rules.lifted(recourse.blocking)):
        freer = planner.plan(patient, constraints=lifted)
        assert freer.plans[0].states["b"].iloc[-1] >= 75
        assert not freer.settings.constraints.learned_ranges


@pytest.mark.parametrize(
    "own",
    [
        {"bounds": {"b": (40, 80)}},
        {"toward": {"b": (70, 80)}},
        {"must_end": {"b": (75, None)}},
        {"prerequisites": [Prerequisite("c", needs={"b": (76, None)})]},
    ],
    ids=lambda own: next(iter(own)),
)
def test_the_users_own_range_or_need_wins(own):
    planner = planner_for(total, normal(), 115, Constraints(immutable=["a"], **own))
    assert planner.plan({"a": 40, "b": 50, "c": 50}).plans[0].states["b"].iloc[-1] >= 75


def test_a_reason_names_the_usual_way_though_a_quirk_is_nearer():
    def score(t):
        return t["a"] + 100 * t["a"].between(38, 38.5)

    planner = planner_for(score, normal(), 60, Constraints(mutable=["b"]))
    reason = planner.plan({"a": 42, "b": 50, "c": None}).reason
    assert "a would have to rise" in reason and "unlike" not in reason


def test_a_range_that_is_open_on_one_side_keeps_the_learned_limit_there():
    rules = Constraints(immutable=["a", "c"], must_end={"b": (45, None)})
    assert not planner_for(total, normal(), 115, rules).plan({"a": 40, "b": 40, "c": 50}).plans


def test_the_users_own_plans_are_never_refused(planner):
    patient, end = {"a": 40, "b": 50, "c": 50}, {"b": 75, "c": 50.1}
    recourse = planner.plan_to(patient, end)
    assert recourse.plans[0].changed == ["b", "c"]
    assert "learned" not in str(recourse.settings.constraints)
    assert not planner.check_endpoint(patient, end).broken
    assert not planner.check([patient, end], constraints=planner.rules).broken


def test_min_change_overrides_the_learned_one(planner):
    patient = {"a": 57.4, "b": 57.4, "c": 50}
    sizes = [
        planner.plan(patient, constraints=Constraints(min_change=own)).plans[0].distance
        for own in ({"a": 0.1}, {}, {"a": 5, "b": 5})
    ]
    np.testing.assert_allclose(sizes, [0.02, 0.2, 0.5], atol=0.03)


@pytest.mark.parametrize("share", [0.02, 0.05, 0.2])
def test_a_column_that_is_mostly_one_value_can_leave_it(share):
    rng, table = np.random.default_rng(1), normal("abcde")
    table["dose"] = (rng.uniform(20, 60, len(table)) * (rng.random(len(table)) < share)).round()
    planner = planner_for(lambda t: t["a"] + t["dose"], table, 60, Constraints(immutable=["a"]))
    cohort = planner.plan_many(table.query("40 < a < 55 and 40 < b < 60 and dose == 0").head(30))
    assert len(ends(cohort)) == 30


@pytest.mark.parametrize("n_rows", [1, 3, 25])
def test_a_goal_that_few_rows_meet_is_reached_and_shows_none_of_them(n_rows):
    table = normal("abcdef", 1500)
    good = table.loc[total(table).nlargest(n_rows).index]
    planner = planner_for(total, table, total(good).min())
    cohort = planner.plan_many(table[total(table) < 110].head(20))
    assert len(ends(cohort)) >= 19
    for learned in planner.learned_rules.ranges[2:]:
        assert np.ptp(learned.ends) > 20


@pytest.mark.parametrize("minor", [0.5, 0.9])
def test_a_goal_in_two_places_is_met_in_the_nearer(minor):
    table = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (3000, 2)).round(2)).add_prefix(
        "x"
    )
    model = HistGradientBoostingClassifier().fit(
        table, (table["x0"] > minor) | (table["x0"] < -0.5)
    )
    planner = RecoursePlanner(model, True, constraints=FREE).fit(table)
    reached = ends(planner.plan_many(pd.DataFrame({"x0": [-0.3, 0.45], "x1": 0})))["x0"]
    assert reached[0] < -0.5 and reached[1] > minor
    assert " or " in str(planner.learned_rules.ranges[0]).partition("ends at")[2]


def test_the_way_may_turn_back_and_leave_the_ranges():
    planner, _, people = horseshoe()
    for recourse in planner.plan_many(people):
        plan = recourse.plans[0]
        assert plan.states["x"].min() < -3 < 0 < planner.rules.learned_ranges["x"].ends[0]
        assert not untrue_ranges(plan)


def test_a_summarised_table_gives_the_ranges_of_the_whole():
    table = np.exp(normal(size=20_000) / 10 - 5).round(3)
    whole, summarised = (
        planner_for(lambda t: -t["a"], table, -1, max_nodes=size).rules.learned_ranges["b"].ends
        for size in (None, 2000)
    )
    np.testing.assert_allclose(summarised, whole, rtol=0.2)


def test_ranges_survive_export_and_saving(planner, tmp_path):
    cohort = planner.plan_many(normal().head(5))
    assert str(Cohort.from_json(cohort.to_json()).settings.constraints) == str(planner.rules)
    planner.save(tmp_path / "planner")
    assert str(RecoursePlanner.load(tmp_path / "planner", total).rules) == str(planner.rules)


def test_ranges_are_never_those_of_one_stay():
    table, stays = normal(), np.arange(3000) // 60
    table.loc[stays == 0] = (table[stays == 0] / 10 + [85, 85, 20]).round(1)
    planner = RecoursePlanner(total, (170, None), constraints=FREE).fit(table, groups=stays)
    assert planner.rules.learned_ranges["c"].ends[1] > 45 > table["c"][stays == 0].max()
