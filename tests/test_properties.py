"""Whatever the table, model and rules, plans are sound, and plain ones are not missed."""

from itertools import compress

import numpy as np
import pandas as pd
from cases import (
    Formula,
    all_states,
    assert_sound,
    faults,
    fit,
    rows,
    untrue_ranges,
    with_values_from_ranges,
)
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

from recourse_graph import Constraints, Prerequisite
from recourse_graph.methods import METHODS

QUICK = settings(
    max_examples=60,
    phases=[Phase.generate],  # shrinking refits the planner for minutes
)
COLUMNS = {
    "whole": lambda rng, n: rng.integers(0, 12, n),
    "tenths": lambda rng, n: rng.normal(5, 2, n).round(1),
    "long": lambda rng, n: rng.normal(5, 2, n),
    "skewed": lambda rng, n: rng.lognormal(1, 1, n).round(2),
    "flag": lambda rng, n: rng.integers(0, 2, n),
    "gappy": lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.integers(0, 9, n)),
}


@st.composite
def tables(draw):
    rng, size = np.random.default_rng(draw(st.integers(0, 999))), draw(st.integers(10, 150))
    kinds = draw(st.lists(st.sampled_from(list(COLUMNS)), min_size=2, max_size=5))
    return pd.DataFrame({f"{kind}{j}": COLUMNS[kind](rng, size) for j, kind in enumerate(kinds)})


@st.composite
def rule_sets(draw, table):
    name = st.sampled_from(list(table))

    def conditions(most):
        chosen = {}
        for column in draw(st.lists(name, min_size=1, max_size=most, unique=True)):
            seen = st.sampled_from(sorted(set(table[column].dropna().round(2))))
            low, high = sorted([draw(seen), draw(seen)])
            forms = [(low, None), (None, high), (low, high), {low, high}]
            chosen[column] = draw(st.sampled_from(forms))
        return chosen

    def some(make):
        return [make() for _ in range(draw(st.integers(0, 2)))]

    def prerequisite():
        [(column, to)] = conditions(1).items()
        return Prerequisite(column, draw(st.sampled_from([to, None])), conditions(2))

    kinds = st.sampled_from(["immutable", "increase_only", "decrease_only"])
    single = draw(st.dictionaries(name, kinds, max_size=2))
    left, right = draw(st.permutations(list(table)))[:2]
    bounds = conditions(2) if draw(st.booleans()) else {}
    related = draw(st.booleans()) and not {left, right} <= set(bounds)
    clinical = Constraints(
        toward={n: c for n, c in conditions(2).items() if isinstance(c, tuple) and n not in bounds},
        min_change=draw(st.dictionaries(name, st.sampled_from([0.5, 2]), max_size=2)),
    )
    for column in draw(st.lists(name, max_size=1)):
        middle = float(table[column].quantile(0.5, "nearest"))
        limit = draw(st.sampled_from([(middle, None), (None, middle)]))
        clinical |= Constraints(must_end={} if related else {column: limit})
    return (clinical if draw(st.booleans()) else Constraints()) | Constraints(
        **{kind: [n for n in single if single[n] == kind] for kind in single.values()},
        bounds=bounds,
        max_step=draw(st.dictionaries(name, st.sampled_from([1, 1.5, 3]), max_size=2)),
        costs=draw(st.dictionaries(name, st.sampled_from([0.2, 5]), max_size=1)),
        prerequisites=some(prerequisite),
        forbidden=some(lambda: conditions(2)),
        relations=[(left, draw(st.sampled_from(["<", "<=", ">", ">="])), right)] * related,
    )


@st.composite
def models(draw, table):
    weights = np.random.default_rng(draw(st.integers(0, 999))).normal(size=table.shape[1])
    centre, spread = table.mean(), table.std() + 0.1

    def linear(frame):
        return ((frame - centre) / spread).fillna(0).to_numpy() @ weights

    form = draw(st.sampled_from(["linear", "wavy", "forest"]))
    if form == "forest":
        labels = np.argsort(np.argsort(linear(table))) >= len(table) / 2
        return RandomForestClassifier(5, random_state=0).fit(table, labels)
    return Formula(linear if form == "linear" else lambda frame: np.sin(2 * linear(frame)))


@QUICK
@given(st.data(), tables(), st.sampled_from(list(METHODS)), st.booleans(), st.integers(1, 3))
def test_plans_are_sound_and_blocking_rules_really_block(data, table, method, refine, n_plans):
    rules, model = data.draw(rule_sets(table)), data.draw(models(table))
    planner, patients = fit(table, model, rules, threshold=0.55), table[:5]
    cohort = planner.plan_many(patients, n_plans, method, refine)
    for patient, recourse in zip(rows(patients), cohort, strict=True):
        if recourse.status == "found":
            assert_sound(recourse, patient, model, rules, 0.55)
            assert all_states(planner.plan(patient, n_plans, method, refine)) == all_states(
                recourse
            )
        else:
            assert recourse.status == ("already_met" if recourse.score >= 0.55 else "not_found")
        if (nearest := recourse.nearest) is not None:
            assert not faults(rows(nearest.states), rules) and not untrue_ranges(nearest)
            assert recourse.score < model.predict_proba(nearest.states)[-1, 1] < 0.55
        for plan in recourse.plans:
            assert not faults(with_values_from_ranges(plan, np.random.default_rng(0)), rules)
        if recourse.blocking:
            freer = rules.lifted(recourse.blocking)
            again = planner.plan(patient, 1, method, refine, constraints=freer)
            assert_sound(again, patient, model, freer, 0.55)


@QUICK
@given(st.data(), tables(), st.sampled_from(list(METHODS)))
def test_a_plan_is_found_wherever_one_supported_change_would_do(data, table, method):
    rules, model = data.draw(rule_sets(table)), data.draw(models(table))
    planner = fit(table, model, rules, threshold=0.55, learn_rules=False)
    for patient, recourse in zip(
        rows(table[:5]), planner.plan_many(table[:5], 1, method), strict=True
    ):
        if recourse.status == "not_found":
            known = [name for name in table if patient[name] is not None]
            ends = [patient | {n: v} for n in known for v in table[n].dropna().unique()[:8].round()]
            ends = [end for end in ends if not faults([patient, end], rules)]
            met = model.predict_proba(pd.DataFrame([patient, *ends], dtype=float))[1:, 1] >= 0.6
            for end in compress(ends, met):
                inside = all(table[n].min() <= end[n] <= table[n].max() for n in known)
                assert not (inside and planner.check([patient, end]).supported.all()), end


@QUICK
@given(st.data(), tables())
def test_check_faults_the_same_steps_as_the_plain_checker(data, table):
    rules, states = data.draw(rule_sets(table)), rows(table[:1])
    for other in rows(table[1:10]):
        names = data.draw(st.lists(st.sampled_from(list(table)), min_size=1, max_size=2))
        known = [n for n in names if other[n] is not None and states[-1][n] is not None]
        states.append(states[-1] | {name: other[name] for name in known})
    review = fit(table, Formula(lambda t: np.zeros(len(t))), rules).check(states)
    assert {step for step, _ in review.broken} == {step for step, _ in faults(states, rules)}
