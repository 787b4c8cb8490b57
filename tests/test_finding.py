"""What `fit` finds in a table's values: formulas, windows and dummies, and nothing false."""

import numpy as np
import pandas as pd
import pytest
from engineered import SOFA, STAYS, by_stay, grade, measured

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.datasets import ICU_FEATURES, make_icu
from recourse_graph.icu.history import history_columns

BASE = measured()


def learned(table, rules=None, **stays):
    planner = RecoursePlanner(
        lambda t: np.zeros(len(t)), (0, 1), constraints=rules or Constraints(), max_nodes=100
    )
    return planner.fit(table, **stays).learned_rules


def found(table, rules=None, **stays):
    return {own.column: own for own in learned(table, rules, **stays).derived}


def hidden(table, seed):
    """The table in shuffled rows and columns, under names that say nothing."""
    order = np.random.default_rng(seed).permutation(table.columns)
    names = {name: f"x{place}" for place, name in enumerate(order)}
    return table[order].rename(columns=names).sample(frac=1, random_state=seed), names


FORMULAS = {
    "ratio": (lambda t: t.HR / t.SysBP, "HR / SysBP"),
    "rounded ratio": (lambda t: (t.HR / t.SysBP).round(2), "HR / SysBP"),
    "ratio of gappy labs": (lambda t: (t.BUN / t.Creatinine).round(1), "BUN / Creatinine"),
    "mean pressure": (lambda t: ((t.SysBP + 2 * t.DiaBP) / 3).round(), "SysBP / 3 + 2 * DiaBP / 3"),
    "cut mean": (lambda t: (t.SysBP + 2 * t.DiaBP) // 3, "floor(SysBP / 3 + 2 * DiaBP / 3)"),
    "difference": (lambda t: t.SysBP - t.DiaBP, "SysBP - DiaBP"),
    "three terms": (lambda t: t.Na - t.Cl - t.HCO3, "Na - Cl - HCO3"),
    "product": (lambda t: t.HR * t.SysBP, "HR * SysBP"),
    "BMI": (lambda t: (t.Weight / (t.Height / 100) ** 2).round(1), "10000 * Weight / Height ** 2"),
    "float32": (lambda t: (t.HR / t.SysBP).astype("float32"), "HR / SysBP"),
    "log": (lambda t: np.log(t.BUN), "log(BUN)"),
    "rounded log": (lambda t: np.log1p(t.Platelets).round(3), "log1p(Platelets)"),
    "other unit": (lambda t: (t.Temp * 1.8 + 32).round(2), "9 * Temp / 5 + 32"),
    "any curve": (lambda t: np.tanh((t.HR - 90) / 20), "a function of HR"),
    "distance": (lambda t: (t.Temp - 37).abs().round(1), "a function of Temp"),
    "grade": (lambda t: grade(t.Creatinine, [1.2, 2, 3.5]), "a grade of Creatinine"),
    "points": (lambda t: grade(t.HR, [51, 91, 111]).map({0: 1, 1: 0, 2: 1, 3: 3}), "a grade of HR"),
    "band": (lambda t: pd.cut(t.HR, [0, 70, 100, 300], labels=list("zax")), "a grade of HR"),
    "flag": (lambda t: t.SysBP < 90, "a flag on SysBP"),
    "by category": (lambda t: t.Unit.isin(["cardiac", "neuro"]) * 1, "set by Unit"),
    "gap": (lambda t: t.Platelets.isna() * 1, "a flag for whether Platelets is missing"),
    "score": (SOFA, "a sum of points for SysBP, GCS, Creatinine and Platelets"),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_found(name):
    formula, words = FORMULAS[name]
    assert {c: d.words for c, d in found(BASE.assign(new=formula)).items()} == {"new": words}


@pytest.mark.parametrize("seed", range(3))
def test_formulas_are_found_together_in_any_order_and_under_any_names(seed):
    symmetric = {"difference", "three terms", "product", "cut mean", "ratio", "float32"}
    chosen = {name: own[0] for name, own in FORMULAS.items() if name not in symmetric}
    table, names = hidden(BASE.assign(**chosen), seed)
    assert set(found(table)) == {names[name] for name in chosen}


def test_formulas_may_build_on_each_other():
    table = BASE.assign(MAP=FORMULAS["mean pressure"][0], Pulse=FORMULAS["difference"][0])
    table = table.assign(Index=(table.HR / table.MAP).round(2), Low=table.MAP < 65)
    table = table.assign(a=grade(table.GCS, [6, 10, 13]), b=grade(table.HR, [90, 110]))
    derived = found(table.assign(Sum=table.a + table.b + table.Low))
    assert set(derived) == {"MAP", "Pulse", "Index", "Low", "a", "b", "Sum"}
    assert derived["Index"].words == "HR / MAP"
    assert set(derived["Sum"].sources) == {"a", "b", "Low"}


def test_a_few_wrong_rows_and_rounded_sources_hide_nothing():
    rng = np.random.default_rng(0)
    exact = BASE[["HR", "SysBP", "DiaBP"]] + rng.uniform(-0.5, 0.5, (len(BASE), 3))
    table = exact.assign(Index=exact.HR / exact.SysBP, MAP=(exact.SysBP + 2 * exact.DiaBP) / 3)
    table = table.round({"HR": 0, "SysBP": 0, "DiaBP": 0, "Index": 2, "MAP": 1})
    table.loc[::400, ["Index", "MAP"]] = 1.5, 110
    assert set(found(table)) == {"Index", "MAP"}


@pytest.mark.parametrize("name", ["ratio of gappy labs", "BMI", "rounded ratio", "mean pressure"])
def test_rounding_shows_the_computed_end_wherever_it_stands(name):
    table = BASE.assign(Weight=BASE.Weight.round(), BUN=BASE.BUN * 2)
    assert set(found(table.assign(new=FORMULAS[name][0]).iloc[:, ::-1])) == {"new"}


def test_formulas_are_found_in_a_table_whose_gaps_were_filled_afterwards():
    table = BASE.drop(columns="Unit").assign(
        ratio=BASE.BUN / BASE.Creatinine, log=np.log(BASE.Platelets)
    )
    assert {c: d.words for c, d in found(table.fillna(table.median())).items()} == {
        "ratio": "BUN / Creatinine",
        "log": "log(Platelets)",
    }


def test_a_small_grade_is_not_held_by_a_larger_amount():
    table = BASE.assign(renal=grade(BASE.Creatinine, [1.2, 2, 3.5, 5]))
    spread = np.random.default_rng(0).geometric(0.1, len(BASE)) + table.renal - 1
    assert set(found(table.assign(SysBP_range6=spread))) == {"renal"}


def test_mutable_says_which_end_of_an_identity_is_measured():
    table = BASE.assign(Pulse=BASE.SysBP - BASE.DiaBP)
    [derived] = found(table, Constraints(mutable=["DiaBP", "Pulse"])).values()
    assert (derived.column, derived.words) == ("SysBP", "DiaBP + Pulse")
    assert set(found(table, Constraints(mutable=list(table)))) == {"Pulse"}


def test_a_total_of_grades_is_the_computed_one_wherever_it_stands():
    parts = np.random.default_rng(0).integers(1, [5, 6, 7], (600, 3))
    table = pd.DataFrame(np.column_stack([parts.sum(axis=1), parts]), columns=list("tevm"))
    assert {c: d.words for c, d in found(table).items()} == {"t": "e + v + m"}


def rolling(column, rows, how):
    return lambda t: by_stay(t[column]).rolling(rows, min_periods=1).agg(how).droplevel(0)


WINDOWS = {
    "lag": (lambda t: by_stay(t.HR).shift(2), "HR 2 rows earlier"),
    "change": (lambda t: by_stay(t.BUN).diff(), "the change in BUN over 1 row"),
    "longer change": (lambda t: by_stay(t.Temp).diff(3), "the change in Temp over 3 rows"),
    "min": (rolling("SysBP", 4, "min"), "the minimum of SysBP over 4 rows"),
    "max": (rolling("Creatinine", 6, "max"), "the maximum of Creatinine over 6 rows"),
    "mean": (lambda t: rolling("GCS", 3, "mean")(t).round(1), "the mean of GCS over 3 rows"),
    "sum": (rolling("DiaBP", 2, "sum"), "the sum of DiaBP over 2 rows"),
    "scaled sum": (
        lambda t: 6 * rolling("Weight", 4, "sum")(t),
        "the sum of Weight over 4 rows, rescaled,",
    ),
    "scaled max": (
        lambda t: (rolling("Temp", 3, "max")(t) - 37.31) / 0.77,
        "the maximum of Temp over 3 rows, rescaled,",
    ),
    "running max": (lambda t: by_stay(t.Na).cummax(), "the maximum of Na so far"),
    "running sum": (lambda t: by_stay(t.Cl).cumsum(), "the sum of Cl so far"),
    "running mean": (rolling("HCO3", 99, "mean"), "the mean of HCO3 so far"),
    "earlier max": (
        lambda t: by_stay(rolling("HR", 3, "max")(t)).shift(),
        "the maximum of earlier values of HR over 3 rows",
    ),
}


def test_windows_are_found_in_any_order_and_under_any_names():
    table = BASE.assign(**{name: own[0] for name, own in WINDOWS.items()})
    assert {c: d.words for c, d in found(table, **STAYS).items()} == {
        name: own[1] for name, own in WINDOWS.items()
    }
    shuffled, names = hidden(table, 0)
    stays = {key: cells[shuffled.index] for key, cells in STAYS.items()}
    assert set(found(shuffled, **stays)) == {names[name] for name in WINDOWS}


def test_windows_are_found_among_rows_that_were_dropped_or_have_no_times():
    names = ["lag", "change", "min", "mean", "running sum"]
    table = BASE.assign(**{name: WINDOWS[name][0] for name in names})
    assert set(found(table, groups=STAYS["groups"])) == set(names)
    kept = table.dropna().sample(frac=0.85, random_state=0)
    stays = {key: cells[kept.index] for key, cells in STAYS.items()}
    assert set(found(kept, **stays)) == set(names)


def test_a_window_of_time_is_found_among_irregular_rows():
    waits = pd.Series(np.random.default_rng(0).uniform(0.5, 5, len(BASE)))
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(by_stay(waits).cumsum(), "h")
    window = by_stay(BASE.HR.set_axis(times), STAYS["groups"].to_numpy()).rolling("12h")
    table = BASE.assign(high=window.max().to_numpy(), usual=window.mean().to_numpy())
    derived = found(table, groups=STAYS["groups"], times=times)
    assert {c: d.words for c, d in derived.items()} == {
        "high": "the maximum of HR over a time of 12",
        "usual": "the mean of HR over a time of 12",
    }


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
def test_dummies_are_joined(drop_first, shuffle):
    rng = np.random.default_rng(0)
    shares = np.array([30, 20, 15, 12, 10, 8, 4, 1]) / 100
    table = BASE.assign(Ward=rng.choice(list("abcdefgh"), len(BASE), p=shares))
    table = pd.get_dummies(table.assign(Flag=rng.random(len(BASE)) < 0.1), drop_first=drop_first)
    groups = {frozenset(table.filter(like=f"{stem}_")) for stem in ("Unit", "Ward")}
    table = table.sample(frac=1, axis=1, random_state=0) if shuffle else table
    rules = learned(table)
    assert {
        frozenset(line[:-1].split("dummies ")[1].split(", ")) for line in rules.levels
    } == groups
    assert {line.split()[0] for line in rules.levels} == {"Unit", "Ward"}
    assert not rules.derived


def test_flags_that_exclude_each_other_but_follow_a_value_are_no_category():
    flags = {"low": BASE.BUN < 10, "high": BASE.BUN > 30, "none": BASE.BUN.isna()}
    rules = learned(BASE.assign(**flags))
    assert ({own.column for own in rules.derived}, rules.levels) == (set(flags), [])


def plain_tables(seed):
    rng = np.random.default_rng(seed)
    size = int(rng.choice([40, 150, 1000]))
    cause = rng.normal(size=(size, 1))
    yield pd.DataFrame(cause + rng.normal(0, 0.15, (size, 12))).round(seed % 3 + 1)
    yield pd.DataFrame(rng.random((size, 40)) < rng.uniform(0.005, 0.5, 40) ** 2)
    yield pd.DataFrame(np.digitize(cause + rng.normal(size=(size, 12)), [-1, 0, 1, 2]))
    yield pd.DataFrame(rng.poisson(np.exp(cause), (size, 8)) * (rng.random((size, 8)) < 0.2))
    yield pd.DataFrame(rng.lognormal(cause, 0.2, (size, 8))).mask(rng.random((size, 8)) < 0.3)


@pytest.mark.filterwarnings("ignore:Training values")
@pytest.mark.parametrize("seed", range(8))
def test_nothing_is_found_in_plain_tables(seed):
    for table in plain_tables(seed):
        rows = np.arange(len(table))
        for stays in {}, {"groups": rows // 10, "times": rows % 10}:
            rules = learned(table, **stays)
            assert (rules.derived, rules.levels) == ([], [])


@pytest.mark.parametrize("n_stays", [8, 25, 200])
def test_nothing_is_found_in_plain_stays(n_stays):
    cohort = make_icu(n_stays)
    assert not found(cohort[ICU_FEATURES], groups=cohort["stay"], times=cohort["hour"])
    some = STAYS["groups"] < n_stays
    assert not found(BASE[some], **{key: cells[some] for key, cells in STAYS.items()})


@pytest.mark.filterwarnings("ignore:Training values")
@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_found_in_rare_tests_that_are_carried_forward(seed):
    """Each is nearly a stay's id, which gives any column that is constant in a stay."""
    rng, stays = np.random.default_rng(seed), np.repeat(np.arange(40), 30)
    tests = pd.DataFrame(rng.lognormal(4, 0.5, (len(stays), 20)).round())
    tests = (
        tests.mask(rng.random(tests.shape) > np.geomspace(0.003, 0.2, 20)).groupby(stays).ffill()
    )
    flags = pd.DataFrame(rng.random((40, 8)) < 0.15).add_prefix("flag").iloc[stays]
    table = pd.concat([tests, flags.reset_index(drop=True)], axis=1)
    table["age"] = rng.integers(20, 90, 40)[stays]
    for rules in learned(table, groups=stays), learned(table.sample(frac=1, random_state=0)):
        assert (rules.derived, rules.levels) == ([], [])


@pytest.mark.parametrize("rows_a_day", [1, 4, 6, 11])
def test_a_clock_is_no_window_of_anything(rows_a_day):
    table = BASE.assign(day=STAYS["times"] // (6 * rows_a_day))
    assert not found(table, **STAYS)


def test_names_mark_the_past_and_counts_but_not_plain_measurements():
    past = (
        "HR_max24 hr_mean MAP_min_24h Lactate_prev BUN_lag2 creatinine_baseline GCS_count "
        "n_lactate min_map heartRateMax mean_hr sbp_std_6h lactate_delta WBC_missing "
        "hours_since_lactate num_measurements HR(t-1) temp_mean_last_24_hours WBC_peak MAP_24h"
    )
    plain = (
        "HR MAP mean_bp MeanBP abp_mean platelet_count wbc_count lymphocyte_count urine_ml_min "
        "resp_per_min flow_L/min minute_ventilation n_pressors count max x1 PaO2 Max_dose_limit"
    )
    names = [
        *past.split(),
        *plain.split(),
        "mean radius",
        "worst area",
        "mean arterial pressure",
        3,
    ]
    assert history_columns(names) == past.split()
