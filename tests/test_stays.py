"""What the planner learns from stays: direction, rules, prerequisites and evidence."""

import os

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier

from recourse_graph import Constraints, RecoursePlanner, datasets
from recourse_graph.graph import stays as stays_module
from recourse_graph.graph.stays import build_history, next_moves, read_stays

ICU = datasets.make_icu(n_stays=120)
FEATURES = ["Age", "Gender", "GCS", "MechVent", "MAP", "Lactate"]
EPOCH = pd.Timestamp("2020-03-28")  # the night before clocks change in Europe
real_data = pytest.mark.skipif(
    not os.environ.get("RECOURSE_GRAPH_DATA"), reason="RECOURSE_GRAPH_DATA is not set"
)


def readiness(table):
    logit = 0.5 * (table["GCS"] - 12) + 0.1 * (table["MAP"] - 68) - 6 * table["MechVent"]
    return 1 / (1 + np.exp(table["Lactate"] - 2 - logit))


def fit_icu(table=ICU, timed=True, **settings):
    planner = RecoursePlanner(readiness, target=1, **settings)
    return planner.fit(
        table[FEATURES], groups=table["stay"], times=table["hour"] if timed else None
    )


@pytest.fixture(scope="module")
def planner():
    return fit_icu()


def history_of(cells, groups, times):
    values = np.array(cells, dtype=float)[:, None]
    stays = read_stays(groups, times, len(values))
    return build_history(values, stays, np.ones(1), 0)


def observed_moves(cells, groups, times):
    history = history_of(cells, groups, times)
    return sorted(tuple(history.values[0, row : row + 2].tolist()) for row in history.moves)


# Times


HOURS = pd.Series([0, 24, 48, 72])
SPANS = pd.to_timedelta(HOURS, unit="h")
MOMENTS = EPOCH + SPANS


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (HOURS.tolist(), ""),
        (HOURS.astype("Int64"), ""),
        (HOURS.to_numpy(np.uint8), ""),
        (HOURS.astype(object), ""),
        (SPANS, "hours"),
        ([span.to_pytimedelta() for span in SPANS], "hours"),
        (MOMENTS, "hours"),
        (MOMENTS.to_numpy("datetime64[D]"), "hours"),
        (MOMENTS.dt.date, "hours"),
        (MOMENTS.dt.to_period("D"), "hours"),
        (MOMENTS.dt.tz_localize("UTC").dt.tz_convert("Europe/London"), "hours"),
        ([m.tz_localize("UTC").tz_convert(f"Etc/GMT+{i}") for i, m in enumerate(MOMENTS)], "hours"),
    ],
)
def test_times_of_every_kind_give_the_same_intervals(times, unit):
    stays = read_stays(list("aabb"), times, 4)
    assert (stays.times.tolist(), stays.time_unit) == (HOURS.tolist(), unit)


@pytest.mark.parametrize(
    ("groups", "times", "message"),
    [
        (None, [0, 1], "times needs groups"),
        ([1], None, "groups needs one value for each"),
        ([1, 1], [0, 1, 2], "times needs one value for each"),
        ([1, None], None, "groups is missing"),
        ([1, 1], [EPOCH, pd.NaT], "times is missing"),
        ([1, 1], [0, np.inf], "infinite at row 1"),
        ([1, 1], ["08:00", "09:00"], "to_datetime"),
    ],
)
def test_bad_groups_and_times_are_named(groups, times, message):
    with pytest.raises(ValueError, match=message):
        read_stays(groups, times, 2)


def test_moves_follow_time_within_a_stay_however_rows_are_sorted_or_spaced():
    moves = observed_moves([3, 20, 1, 10, 2], list("ababa"), [3.5, 2, 0, 1, 0.5])
    assert moves == [(1, 2), (2, 3), (10, 20)]


def test_carried_values_blanks_ties_and_gaps_are_no_moves():
    cells = [1, 1, 2, np.nan, 3, 4, 5, 6, 7, 7, 7]
    times = [0, 1, 2, 3, 4, 4, 5, 50, 51, 52, 53]
    assert observed_moves(cells, [0] * 11, times) == [(1, 2), (4, 5), (6, 7)]
    values, stays = np.array(cells)[:, None], read_stays([0] * 11, times, 11)
    moves = next_moves(values, stays, np.arange(11), np.ones(1), np.ones(1, bool))
    assert np.flatnonzero(moves).tolist() == [1, 5, 7]


def test_one_closely_monitored_stay_makes_no_gaps_of_the_others():
    groups = [0] * 500 + [1, 1, 2, 2, 3, 3]
    times = [*range(500), 0, 60, 0, 60, 0, 60]
    assert observed_moves([0] * 500 + [1, 2] * 3, groups, times) == [(1, 2)] * 3


def test_a_long_table_is_sampled_by_whole_stays(monkeypatch):
    monkeypatch.setattr(stays_module, "MOST_ROWS", 95)
    history = history_of(range(500), np.repeat(range(50), 10), np.tile(range(10), 50))
    assert np.unique(history.stays, return_counts=True)[1].tolist() == [10] * 10


def loop(forward):
    """Simulated stays that go once round a square: a rises, b rises, a falls, b falls."""
    rng = np.random.default_rng(0)
    turn = np.tile(np.arange(25), 60) / 6 + np.repeat(rng.uniform(0, 1 / 6, 60), 25)
    table = pd.DataFrame(
        {
            "a": np.interp(turn, range(5), [0, 10, 10, 0, 0]),
            "b": np.interp(turn, range(5), [0, 0, 10, 10, 0]),
        }
    )
    table = (table + rng.normal(0, 0.4, table.shape)).round(1)
    table = table.assign(stay=np.repeat(range(60), 25), hour=turn * 6 * (1 if forward else -1))
    return table.sample(frac=1, random_state=0)


@pytest.mark.parametrize("method", ["graph", "growing_spheres", "local_face", "dice"])
@pytest.mark.parametrize(("forward", "first"), [(True, "a"), (False, "b")])
def test_time_decides_the_order_where_density_cannot(method, forward, first):
    planner = RecoursePlanner(lambda t: np.minimum(t["a"], t["b"]), target=(9, None))
    planner.fit(loop(forward), groups="stay", times="hour")
    plan = planner.plan({"a": 0.0, "b": 0.0}, method=method).plans[0]
    assert (plan.states >= 5).idxmax().idxmin() == first


def test_with_no_transitions_density_decides():
    tied, untimed = fit_icu(ICU.assign(hour=0)), fit_icu(timed=False)
    patients = ICU.query("hour == 0").head(8)
    for one, other in zip(tied.plan_many(patients), untimed.plan_many(patients), strict=True):
        assert one.plans[0].states.equals(other.plans[0].states)


# Learned rules


def stays_table(n_stays=40, hours=range(0, 96, 4), uneven=False):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        [(stay, hour) for stay in range(n_stays) for hour in hours], columns=["stay", "hour"]
    )
    if uneven:
        table = table.sample(frac=0.7, random_state=0)
        table["hour"] = table["hour"] + rng.uniform(0, 1, len(table))
    return table.assign(
        x=rng.normal(size=len(table)).round(2), own=rng.random(n_stays)[table["stay"]]
    )


def learned(table, cells, timed=True):
    """The kind of rule learned for a column that holds these cells."""
    planner = RecoursePlanner(lambda t: t["x"], target=(1, None), constraints=Constraints())
    planner.fit(
        table[["x"]].assign(y=cells), groups=table["stay"], times=table["hour"] if timed else None
    )
    kinds = {rule.column: rule.kind for rule in planner.learned_rules}
    assert "x" not in kinds
    return kinds.get("y")


COLUMNS = {
    "age": (lambda t: (t.own * 90).round(), "immutable"),
    "sex": (lambda t: np.where(t.own < 0.5, "f", "m"), "immutable"),
    "hours in": (lambda t: t.hour, "clock"),
    "whole hours in": (lambda t: t.hour // 1, "clock"),
    "hours left": (lambda t: 100 - t.hour, "clock"),
    "days in hospital": (lambda t: (t.own * 9 + t.hour / 24).round(3), "clock"),
    "day of stay": (lambda t: t.hour // 24 + 1, "clock"),
    "calendar day": (lambda t: (t.hour + t.own * 24) // 24, "clock"),
    "row number": (lambda t: t.groupby("stay")["hour"].rank(), "clock"),
    "fluid given": (lambda t: (t.hour * (50 + 50 * t.own)).round(), "increase_only"),
    "ventilated": (lambda t: (t.hour < 10 + 70 * t.own) * 1, "decrease_only"),
    "support": (lambda t: (2 - t.hour // (10 + 30 * t.own)).clip(0), "decrease_only"),
    "shift": (lambda t: t.hour % 24 // 12, None),
    "ward": (lambda t: np.where(t.hour < 10 + 70 * t.own, "a", "b"), None),
}


@pytest.mark.parametrize("uneven", [False, True])
@pytest.mark.parametrize("name", COLUMNS)
def test_each_kind_of_column_gets_its_rule(name, uneven):
    cells, kind = COLUMNS[name]
    table = stays_table(uneven=uneven)
    assert learned(table, cells(table)) == kind
    assert learned(table, cells(table), timed=False) == (kind if kind == "immutable" else None)


@pytest.mark.parametrize("hours", [range(0, 48, 6), range(0, 60, 5), np.arange(0, 120, 0.5)])
def test_the_day_of_stay_is_a_clock_in_short_and_in_closely_charted_stays(hours):
    table = stays_table(12, hours)
    assert learned(table, table["hour"] // 24) == "clock"


def test_a_steady_recovery_is_no_clock():
    table = stays_table(hours=range(10))
    gains = pd.Series(np.random.default_rng(1).normal(3, 0.3, len(table))).round(1)
    assert learned(table, 50 + gains.groupby(table["stay"]).cumsum()) == "increase_only"


@pytest.mark.parametrize("name", ["age", "hours in", "fluid given"])
def test_a_few_charting_errors_are_tolerated_but_not_many(name):
    table, (cells, kind) = stays_table(100), COLUMNS[name]
    for n_wrong, expected in ((3, kind), (10, None)):
        wrong = (table["stay"] < n_wrong) & (table["hour"] == 40)
        assert learned(table, cells(table).mask(wrong, -1)) == expected


def test_a_rare_treatment_is_not_immutable():
    table = stays_table(200, range(4))
    assert learned(table, (table["stay"] < 5) & (table["hour"] == 2)) is None


def test_a_test_taken_once_and_carried_forward_needs_many_stays():
    for n_stays, kind in ((20, None), (100, "immutable")):
        table = stays_table(n_stays, range(4))
        assert learned(table, table["own"].mask(table["hour"] == 0)) == kind


def test_tied_rows_show_no_direction():
    table = stays_table(hours=[0, 0, 0])
    assert learned(table, np.arange(len(table))) is None


def test_too_few_stays_teach_nothing_and_do_not_stand_in_for_rules():
    table = stays_table(9)
    assert learned(table, table["own"]) is None
    with pytest.raises(ValueError, match="at least 10 stays"):
        fit_icu(ICU.query("stay <= 9"))


def test_learned_rules_print_with_their_evidence(planner):
    ventilated = ICU.groupby("stay")["MechVent"].nunique().gt(1).sum()
    assert str(planner.learned_rules).splitlines() == [
        "Age cannot change: it stayed the same in 120 of 120 stays.",
        "Gender cannot change: it stayed the same in 120 of 120 stays.",
        f"MechVent may only decrease: it only fell in {ventilated} of {ventilated} stays in which"
        " it moved.",
        *map(str, planner.rules.companions),
        *map(str, planner.rules.learned_ranges.values()),
    ]


@pytest.mark.parametrize(
    ("settings", "changed"),
    [
        ({}, set()),
        ({"constraints": Constraints()}, set()),
        ({"constraints": Constraints(mutable=["age"])}, {"age"}),
        ({"constraints": Constraints(increase_only=["clock"])}, {"clock"}),
        ({"constraints": Constraints(immutable=["age"]), "learn_rules": False}, {"clock"}),
    ],
)
def test_learned_rules_bind_plans_unless_overruled_or_switched_off(settings, changed):
    table = stays_table()
    X = table[["x"]].assign(age=(table["own"] * 90).round(), clock=table["hour"])
    planner = RecoursePlanner(lambda t: t["age"] + t["clock"], target=(70, None), **settings)
    recourse = planner.fit(X, groups=table["stay"], times=table["hour"]).plan(
        {"x": 0, "age": 30, "clock": 20}
    )
    assert {name for plan in recourse.plans for name in plan.changed} == changed


def test_switched_off_nothing_is_learned():
    planner = fit_icu(constraints=Constraints(), learn_rules=False)
    assert str(planner.learned_rules) == "No rules were learned."
    with pytest.raises(ValueError, match="Say what may change"):
        fit_icu(learn_rules=False)


# Suggested prerequisites


def test_suggestions_match_a_brute_force_count_and_are_not_applied(planner):
    before = ICU[ICU.groupby("stay")["MechVent"].diff(-1) == 1]
    suggestions = planner.suggest_prerequisites("MechVent", to=0)
    needs = {name: span for s in suggestions for name, span in s.prerequisite.needs.items()}
    assert needs["GCS"][0] >= 9 and "Gender" not in needs
    for suggestion, (name, (low, high)) in zip(suggestions, needs.items(), strict=True):
        held = before[name].between(low or -np.inf, high or np.inf).sum()
        assert (suggestion.held, suggestion.moves) == (held, len(before))
        assert held >= 0.95 * len(before) and suggestion.stays == before["stay"].nunique()
        assert f"{held} of {len(before)} moves" in str(suggestion)
    assert planner.rules.prerequisites == ()
    assert planner.suggest_prerequisites("MechVent", to=[0]) == suggestions


def test_a_suggestion_goes_straight_into_constraints(planner):
    chosen = [s.prerequisite for s in planner.suggest_prerequisites("MechVent", to=0)]
    patient = ICU.query("MechVent == 1 and GCS < 7")[FEATURES].head(1)
    states = planner.plan(patient, constraints=Constraints(prerequisites=chosen)).plans[0].states
    least = next(p.needs["GCS"][0] for p in chosen if "GCS" in p.needs)
    assert states.query("MechVent == 1")["GCS"].iloc[-1] >= least


def test_suggestions_need_times_a_known_column_and_enough_moves(planner):
    assert planner.suggest_prerequisites("MechVent", to=1) == []
    with pytest.raises(ValueError, match="Did you mean 'MechVent'"):
        planner.suggest_prerequisites("mechvent", to=0)
    with pytest.raises(ValueError, match="share"):
        planner.suggest_prerequisites("MechVent", to=0, share=95)
    with pytest.raises(ValueError, match="times="):
        fit_icu(timed=False).suggest_prerequisites("MechVent", to=0)


# Evidence, and no peeking


def durations_by_brute_force(table, spread, plan, action, timed=True):
    """How long each stay took over a like move, by the definition in docs/stays.md."""
    name, size = action.feature, action.end - action.start
    others = [other for other in plan.changed if other != name]
    gaps = (table[plan.changed] - plan.states.loc[action.step - 1, plan.changed]) / spread
    near = gaps[name].abs() <= max(0.5, abs(size) / spread[name] / 4)
    near &= (gaps[others] ** 2).sum(axis=1, skipna=False) <= len(others)
    found = []
    for _, rows in table.assign(near=near).groupby("stay"):
        starts = rows[rows["near"]].head(1 if timed else None)
        waits = [
            hour - start["hour"]
            for _, start in starts.iterrows()
            for hour in rows["hour"][(rows[name] - start[name]) / size >= 0.75]
        ]
        found += [wait for wait in waits if wait > 0 or not timed][:1]
    return sorted(found)


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("own_stay", [None, 1])
def test_evidence_equals_a_brute_force_count(timed, own_stay):
    table = ICU.assign(Lactate=ICU["Lactate"].mask(ICU.index % 11 == 5))
    scorer = RecoursePlanner(lambda t: readiness(t.fillna({"Lactate": 2})), target=1)
    shuffled = table.sample(frac=1, random_state=0)
    planner = scorer.fit(
        shuffled[FEATURES], groups=shuffled["stay"], times=shuffled["hour"] if timed else None
    )
    schema = planner._context.schema
    # No move here is a multiple of 4 units, so none ends exactly on the three-quarter mark.
    states = [{"Age": 60, "Gender": "male", "GCS": 6, "MechVent": 1, "MAP": 60, "Lactate": 4.0}]
    for change in ({"MAP": 75}, {"Lactate": 1.9, "GCS": 13}, {"MechVent": 0}, {"GCS": 15}):
        states.append(states[-1] | change)
    plan = planner.check(states, stay=own_stay).plan
    spread = pd.Series(schema.spread, schema.names)[plan.changed]
    rows = (table if timed else shuffled).query("stay != @own_stay")
    for action in plan.actions:
        waits = durations_by_brute_force(rows, spread, plan, action, timed)
        evidence = action.evidence
        assert evidence.stays == len(waits) > 0
        quartiles = [waits[int((len(waits) - 1) * q + 0.5)] for q in (0.25, 0.5, 0.75)]
        found = [evidence.lower_quartile, evidence.median, evidence.upper_quartile]
        assert found == (quartiles if timed else [None] * 3)
    assert plan.weakest_step == min(plan.actions, key=lambda a: a.evidence.stays).step


def test_evidence_counts_a_stay_once_and_not_across_ties_or_gaps():
    rows = [("again", hour, ["low", "high"][hour % 2]) for hour in range(6)]
    for i, wait in enumerate([2, 3, 3, 4]):
        rows += [(f"slow{i}", hour, "low" if hour < wait else "high") for hour in range(wait + 1)]
    rows += [("gap", 0, "low"), ("gap", 99, "high"), ("tie", 0, "low"), ("tie", 0, "high")]
    rows += [("back", 0, "high"), ("back", 1, "low"), ("other", 0, "low"), ("other", 1, "mid")]
    rows += [(f"still{i}", hour, "low") for i in range(4) for hour in range(2)]
    table = pd.DataFrame(rows, columns=["stay", "hour", "level"])
    planner = RecoursePlanner(lambda t: t["level"] == "high", target=1, constraints=Constraints())
    planner.fit(table, groups="stay", times="hour")
    for stay, expected in ((None, (5, 2, 3)), ("slow0", (4, None, None)), ("new", (5, 2, 3))):
        evidence = planner.plan({"level": "low"}, stay=stay).plans[0].actions[0].evidence
        assert (evidence.stays, evidence.lower_quartile, evidence.upper_quartile) == expected


def test_a_duration_needs_five_stays_behind_it(planner):
    few = ICU[ICU["stay"].isin(ICU["stay"].unique()[:15])]
    planner = RecoursePlanner(planner.model, 1, constraints=Constraints())
    planner.fit(few[FEATURES], groups=few["stay"], times=few["hour"])
    actions = planner.plan_many(ICU[FEATURES].tail(200)).to_frame().dropna(subset="step")
    assert {1, 4, 5} <= set(actions["stays"])
    for name in ("time_lower_quartile", "time_median", "time_upper_quartile"):
        assert list(actions[name].notna()) == list(actions["stays"] >= 5)


def test_the_printout_calls_evidence_observational(planner):
    assert "observational" in str(planner.plan(ICU[FEATURES].head(1))).lower()


@pytest.mark.parametrize("method", ["graph", "local_face", "growing_spheres", "dice"])
@pytest.mark.parametrize("refine", [True, False])
def test_a_named_stay_supplies_no_route(planner, method, refine):
    patients = ICU.query("hour == 8").head(15)
    cohort = planner.plan_many(patients, method=method, refine=refine, stays="stay")
    assert sum(recourse.status == "found" for recourse in cohort) >= 8
    for stay, recourse in zip(patients["stay"], cohort, strict=True):
        assert all(stay not in ICU["stay"].to_numpy()[list(p.route)] for p in recourse.plans)


def test_an_unnamed_stay_does_supply_routes(planner):
    patients = ICU.query("hour == 8").head(15)
    pairs = zip(patients["stay"], planner.plan_many(patients, refine=False), strict=True)
    assert any(s in ICU["stay"].to_numpy()[list(p.route)] for s, r in pairs for p in r.plans)


def test_a_stay_that_could_never_match_is_refused(planner):
    with pytest.raises(ValueError, match="cannot match"):
        planner.plan(ICU[FEATURES].head(1), stay="1")
    ungrouped = RecoursePlanner(readiness, 1, constraints=Constraints()).fit(ICU[FEATURES])
    with pytest.raises(ValueError, match="groups="):
        ungrouped.plan(ICU[FEATURES].head(1), stay=1)


# Real patients


@real_data
@pytest.mark.slow
def test_real_stays_alone_give_sound_rules_and_plans():
    windows, features = datasets.load_physionet2012(), datasets.PHYSIONET2012_FEATURES
    train, held_out = (part for _, part in windows.dropna(subset="recovered").groupby("set"))
    model = HistGradientBoostingClassifier(max_iter=60, random_state=0)
    model.fit(train[features], train["recovered"])
    planner = RecoursePlanner(model, target=1).fit(
        train[features], groups=train["stay"], times=train["hour"]
    )
    fixed = {"Age", "Gender", "ICUType"}
    assert {(r.column, r.kind) for r in planner.learned_rules} == {(n, "immutable") for n in fixed}
    needy = held_out[model.predict_proba(held_out[features])[:, 1] < 0.5]
    people = needy.groupby("stay").sample(1, random_state=0).sample(200, random_state=0)
    plans = [plan for recourse in planner.plan_many(people) for plan in recourse.plans]
    assert len(plans) >= 198
    assert all(action.feature not in fixed for plan in plans for action in plan.actions)
    assert list(planner.suggest_prerequisites("MechVent", 0)[0].prerequisite.needs) == ["GCS"]


@real_data
@pytest.mark.slow
def test_hourly_real_stays_give_no_false_rules():
    hours = datasets.load_physionet2019(max_stays=150)
    X = hours[[*datasets.PHYSIONET2019_FEATURES, "hour"]]
    planner = RecoursePlanner(lambda t: t["Age"], target=(0, 60), max_nodes=1000)
    rules = planner.fit(X, groups=hours["stay"], times=hours["hour"]).learned_rules
    expected = dict.fromkeys(["Age", "Gender", "Unit", "HospAdmTime"], "immutable")
    assert {rule.column: rule.kind for rule in rules} == expected | {"hour": "clock"}
