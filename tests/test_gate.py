"""The last check of every plan, and what a plan says that it gave up."""

import io
import json
from itertools import count

import numpy as np
import pandas as pd
import pytest
from cases import FREE, PATIENT, Formula, assert_sound, fit, grid, horseshoe, log_odds, most_shared
from sklearn.ensemble import RandomForestClassifier

from recourse_graph import Cohort, Constraints, RecoursePlanner
from recourse_graph.datasets import ICU_FEATURES, make_icu
from recourse_graph.methods import Dice
from recourse_graph.search.stages import Rung
from recourse_graph.tuning import CHANGE_PRICE


def offer(monkeypatch, *states):
    """Make the search hand these states to the gate, whatever they are."""
    rung = Rung(lambda context, searches, progress: [np.array(states, float)] * len(progress))
    monkeypatch.setattr("recourse_graph.planning.solve.LADDER", [rung])


@pytest.mark.parametrize(
    ("states", "passes"),
    [
        ([[70, 85, 5]], True),
        ([[70, 60, 5]], False),
        ([[50, 85, 5]], False),
        ([[70, 300, 5]], False),
        ([[70, 55, 40], [70, 85, 5]], False),
        ([[70, 60, 5], [70, 65, 5], [70, 70, 5], [70, 85, 5]], False),
    ],
    ids=["sound", "rejected", "against a rule", "ends in a void", "crosses a void", "too long"],
)
def test_the_gate_takes_nothing_on_trust(monkeypatch, states, passes):
    planner = fit(rules=Constraints(immutable=["age"]), max_steps=3)
    offer(monkeypatch, [70, 55, 5], *states)
    assert bool(planner.plan(PATIENT).plans) == passes


def test_the_gate_cuts_a_plan_at_the_first_state_that_meets_the_goal(monkeypatch, grid_planner):
    offer(monkeypatch, [70, 55, 5], [70, 85, 5], [70, 85, 3])
    assert grid_planner.plan(PATIENT).plans[0].changed == ["map"]


@pytest.mark.parametrize(("shift", "passes"), [(0, False), (0.001, True)])
@pytest.mark.parametrize("decimals", [3, 15])
def test_the_gate_refuses_a_training_row_at_any_state(monkeypatch, decimals, shift, passes):
    values = np.random.default_rng(0).uniform(size=(900, 3)).round(decimals)
    table = pd.DataFrame(values).add_prefix("x")
    planner = RecoursePlanner(lambda t: t["x0"], (0.7, None), constraints=FREE).fit(table)
    row = table.iloc[(table - 0.5).abs().sum(axis=1).argmin()].to_numpy().round(3)
    offer(monkeypatch, [0.3] * 3, row + shift, [0.75] * 3)
    assert bool(planner.plan([0.3] * 3).plans) == passes


def test_plan_to_exports_no_training_row():
    planner, table, people = horseshoe()
    for _, patient in people.iterrows():
        recourse = planner.plan_to(patient, {"x": 3.9, "y": -3.1})
        actions = pd.read_csv(io.StringIO(recourse.to_csv()))
        states = actions.pivot(index="step", columns="feature", values="end").ffill()
        assert len(states) > 2 and states.iloc[-1].tolist() == [3.9, -3.1]
        assert not len(states.merge(table))


def test_plan_to_ends_at_the_endpoint_though_a_detour_meets_the_goal_earlier():
    rng = np.random.default_rng(0)
    along = rng.uniform(0, 28, 2000)
    way = np.column_stack([(along - 10).clip(0, 8), np.minimum(along, 28 - along).clip(0, 10)])
    table = pd.DataFrame(way + rng.normal(0, 0.3, way.shape), columns=["x", "y"]).round(2)
    planner = RecoursePlanner(lambda t: t["x"], (7.5, None), constraints=FREE).fit(table)
    states = planner.plan_to({"x": 0, "y": 1}, {"x": 8}).plans[0].states
    assert states["y"].max() > 8 and states.iloc[-1].tolist() == [8, 1]


def test_an_endpoint_of_the_users_own_may_be_a_training_row():
    planner, table, people = horseshoe()
    end = table.query("x > 3.5 and y < -3").iloc[0]
    plan = planner.plan_to(people.iloc[0], end).plans[0]
    assert plan.states.iloc[-1].tolist() == end.tolist()
    assert len(plan.states[1:].merge(table)) == 1


def test_no_method_exports_a_training_row(method):
    planner, table, people = horseshoe()
    cohort = planner.plan_many(people, 2, method)
    assert all(recourse.plans for recourse in cohort)
    assert max(most_shared(plan, table) for recourse in cohort for plan in recourse.plans) < 2


@pytest.mark.parametrize("failure", [ConnectionError, RuntimeError, None])
def test_a_model_that_breaks_at_any_call_is_an_error(failure):
    """With None, it returns NaN from then on."""
    planner = fit(rules=Constraints(immutable=["lactate"], bounds={"map": (50, 80)}))
    patients = pd.DataFrame([PATIENT, PATIENT | {"lactate": 6.0}, PATIENT | {"map": 90}])
    planner.model.calls.clear()
    statuses = [recourse.status for recourse in planner.plan_many(patients)]
    assert statuses == ["found", "not_found", "already_met"]
    for first_failure in range(len(planner.model.calls)):

        def breaking(table, calls=count(), first_failure=first_failure):  # noqa: B008
            if next(calls) < first_failure:
                return log_odds(table)
            if failure:
                raise failure("the service is down")
            return log_odds(table) * np.nan

        planner.model.formula = breaking
        with pytest.raises(failure or ValueError, match=r"is down|no longer gives a score"):
            planner.plan_many(patients)


def test_states_that_the_model_rejects_are_avoided():
    def picky(table):
        if ((table["map"] % 5 != 0) & (table["lactate"] == 5)).any():
            raise ValueError("not a charted state")
        return log_odds(table)

    patients = pd.DataFrame([PATIENT, PATIENT | {"map": 56}])
    found, invalid = fit(model=Formula(picky)).plan_many(patients)
    assert_sound(found, model=Formula(picky))
    assert invalid.status == "invalid" and "not a charted state" in invalid.reason


def test_alternatives_come_best_first(method):
    cohort = make_icu(150)
    table = cohort[ICU_FEATURES[2:]]
    model = RandomForestClassifier(20, random_state=0).fit(table, cohort["ready"])
    planner = RecoursePlanner(model, 1, constraints=FREE, learn_rules=False).fit(table)
    results = planner.plan_many(table[cohort["hour"] == 16].head(40), 3, method)
    assert sum(len(recourse.plans) > 1 for recourse in results) >= 8
    for recourse in results:
        ranks = []
        for plan in recourse.plans:
            gaps = (plan.states.iloc[-1] - plan.states.iloc[0]).abs() / table.std(ddof=0)
            ranks.append((len(plan.relaxed), round(gaps.sum() + CHANGE_PRICE * sum(gaps > 0), 6)))
        assert ranks == sorted(ranks)


def assert_says_relaxed(recourse, kind):
    assert recourse.plans[0].relaxed == (kind,)
    assert f"Relaxed ({kind})" in str(recourse) and f"Relaxed ({kind})" in recourse.to_html()
    assert set(pd.read_csv(io.StringIO(recourse.to_csv()))["relaxed"]) == {kind}
    assert json.loads(recourse.to_json())["patients"][0]["plans"][0]["relaxed"] == [kind]
    assert Cohort.from_json(recourse.to_json())[0].plans[0].relaxed == (kind,)


def test_a_plan_against_time_says_so():
    stays, hours = np.divmod(np.arange(1000), 10)
    table = pd.DataFrame({"urea": np.random.default_rng(0).integers(5, 30, 100)[stays] + 2 * hours})

    def plan(target):
        planner = RecoursePlanner(lambda t: t["urea"], target, constraints=FREE, learn_rules=False)
        return planner.fit(table, groups=stays, times=hours).plan({"urea": 25})

    assert_says_relaxed(plan((None, 15)), "time")
    assert plan((35, None)).plans[0].relaxed == ()


def test_a_plan_that_the_chosen_method_did_not_find_says_so(grid_planner):
    """Only the young meet the goal, so no node can be snapped to, and one round gets nowhere."""
    table = grid().query("not (map == 90 and lactate == 1)")
    model = Formula(lambda t: t["map"] - 2 * t["lactate"] - 0.1 * t["age"] - 80.9)
    planner = fit(table, model, Constraints(immutable=["age"]))
    assert_says_relaxed(planner.plan(PATIENT, method=Dice(max_rounds=1)), "method")
    assert grid_planner.plan(PATIENT, method="dice").plans[0].relaxed == ()


def test_a_plan_through_rarely_seen_states_says_so():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": np.append(rng.uniform(0, 9, 900), rng.uniform(11, 20, 900)).round(2)}
    )
    planner = RecoursePlanner(lambda t: t["x"], (12, None), constraints=FREE).fit(table)
    assert_says_relaxed(planner.plan({"x": 5.0}), "density")
    assert planner.plan({"x": 11.5}).plans[0].relaxed == ()
