"""The ICU catalogue, and the rules that it gives a table."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from recourse_graph import Constraints, Prerequisite, icu
from recourse_graph.datasets import ICU_FEATURES, make_icu
from recourse_graph.datasets.physionet2012 import PHYSIONET2012_FEATURES
from recourse_graph.datasets.physionet2019 import PHYSIONET2019_FEATURES
from recourse_graph.derived.followers import Followers
from recourse_graph.icu.catalogue import catalogue, meanings, scales, variables
from recourse_graph.rules.compiling import RuleCompiler
from recourse_graph.table.inference import infer_schema
from recourse_graph.table.sources import open_table

COHORT = make_icu(60)[ICU_FEATURES]
RANGED = [variable for variable in variables() if variable.range]


def around(median, spread=0.1, rows=200):
    return median * np.exp(np.linspace(-spread, spread, rows))


def rules_of(table, **options):
    """The table's rules, after the checks that fitting makes of them."""
    rules = icu.rules(table, quiet=True, **options)
    source = open_table(table, "X")
    RuleCompiler(rules, Followers((), infer_schema(source, list(source.cells), (), {}, {})), None)
    return rules


def read(name, values, **options):
    table = pd.DataFrame({name: values})
    rules_of(table, **options)
    return icu.recognise(table, **options)[name]


def test_the_simulated_cohort_gets_careful_rules():
    rules = rules_of(COHORT)
    assert type(rules) is Constraints
    assert rules.immutable == ("Age", "Gender")
    assert {"MechVent", "FiO2"} <= set(rules.decrease_only) and "GCS" in rules.increase_only
    assert not {"GCS", "FiO2"} & set(rules.toward)
    assert rules.must_end["MAP"] == (65, None) and "Creatinine" not in rules.must_end
    assert rules.relations == (("MAP", "<", "SysBP"),)
    needs = {"GCS": (9, None), "FiO2": (None, 0.5), "SysBP": (90, None), "MAP": (65, None)}
    assert rules.prerequisites == (Prerequisite("MechVent", {0}, needs),)
    assert Constraints.from_dict(rules.to_dict()) == rules


def test_other_containers_give_the_same_rules():
    rules = rules_of(COHORT)
    assert rules_of(pl.DataFrame(COHORT.to_dict("list"))) == rules
    assert rules_of(COHORT.convert_dtypes()) == rules
    assert rules_of(COHORT.astype({"FiO2": "float32", "Temp": "float32"})) == rules
    assert rules_of(COHORT[["HR"]].to_numpy(), names={0: "hr"}).toward == {0: (60, 100)}


def test_the_report_tells_every_column(capsys):
    table = pd.DataFrame({"temp": around(37, 0.02), "hgb": around(8), "mood": 1, "Sex": "f"})
    icu.rules(table, quiet=True)
    assert capsys.readouterr().out == ""
    icu.rules(table)
    report = capsys.readouterr().out
    assert report == f"{icu.recognise(table)}\n"
    assert re.search(r"temp +temperature \(°C\) +36.1 to 38; .*must end between 35 and 40", report)
    assert re.search(r"hgb +may be in 'g/dL' or 'mmol/L'", report) and "units=" in report
    assert "Never changed: Sex." in report and "no rules: 'mood'" in report
    assert "adult values, model-compiled and not reviewed by a clinician" in report


def test_the_names_of_both_challenges_are_known():
    names = [*PHYSIONET2012_FEATURES, *PHYSIONET2019_FEATURES, "ICULOS", "NIDiasABP", "RespRate"]
    assert [name for name in names if not meanings(name)] == []


@pytest.mark.parametrize("name", ["HR", "Heart Rate", "heartrate", "HEART_RATE", "heart-rate"])
def test_case_and_separators_do_not_matter(name):
    assert read(name, around(85)).name == "heart rate"


@pytest.mark.parametrize("name", ["HR_max24", "creatinine_urine", "MAP_min", "ΔMAP", "HR.1", 3])
def test_a_name_matches_only_as_a_whole(name):
    table = pd.DataFrame({name: around(85)})
    assert icu.recognise(table).unrecognised == (name,)
    assert name not in icu.recognise(table)
    assert rules_of(table) == Constraints()


@pytest.mark.parametrize(
    ("name", "median", "variable", "unit", "expected"),
    [
        ("temp", 98.6, "temperature", "°F", (97.0, 100.4)),
        ("glu", 130, "glucose", "mg/dL", (70, 180)),
        ("glu", 7.2, "glucose", "mmol/L", (3.9, 10.0)),
        ("crea", 90, "creatinine", "µmol/L", (53, 106)),
        ("bili", 14, "bilirubin", "µmol/L", (2, 17)),
        ("hgb", 102, "haemoglobin", "g/L", (100, 170)),
        ("hgb", 6.2, "haemoglobin", "mmol/L", (6.2, 10.6)),
        ("hct", 0.31, "haematocrit", "fraction", (0.3, 0.5)),
        ("pco2", 5.3, "paco2", "kPa", (4.7, 6.0)),
        ("plt", 190_000, "platelets", "/µL", (130_000, 400_000)),
        ("ca", 8.3, "total_calcium", "mg/dL", (8.4, 10.2)),
        ("ca", 2.1, "total_calcium", "mmol/L", (2.1, 2.54)),
        ("calcium", 1.13, "ionised_calcium", "mmol/L", (1.05, 1.3)),
        ("bun", 20, "bun", "mg/dL", (8, 20)),
        ("urea", 7, "urea", "mmol/L", (2.5, 6.4)),
        ("urine", 70, "urine_per_hour", "mL/h", (40, 125)),
        ("urine", 1700, "urine_per_day", "mL/day", (1000, 3000)),
        ("urine", 0.8, "urine_per_kg", "mL/kg/h", (0.5, 1.8)),
    ],
)
def test_the_unit_is_told_from_the_values(name, median, variable, unit, expected):
    values = around(median, 0.02)
    values[:3] = 0, -1, 1e7  # typos
    found = read(name, values)
    assert (found.variable, found.unit, found.range) == (variable, unit, expected)


def test_least_changes_and_conditions_follow_the_unit():
    rules = rules_of(COHORT.assign(FiO2=(COHORT["FiO2"] * 100).round(), Temp=98.6))
    assert rules.min_change["FiO2"] == 5
    assert rules.prerequisites[0].needs["FiO2"] == (None, 50)
    assert (rules.must_end["Temp"], rules.min_change["Temp"]) == ((95, 104), 0.5)


@pytest.mark.parametrize(
    ("name", "values", "problem"),
    [
        ("hgb", around(8), "may be in 'g/dL' or 'mmol/L'"),
        ("urea", around(18), "may be in 'mmol/L' or 'mg/dL of nitrogen'"),
        ("calcium", around(4.5), r"may be in .*total_calcium.*ionised_calcium"),
        ("glucose", [45.0, 50.0], "may be in"),
        ("urine", around(400), "no known unit"),  # over six hours
        ("pt", around(75), "no known unit"),  # percent of normal
        ("hr", np.arange(170), "no known unit"),  # MIMIC's hour of the stay
        ("map", around(11), "no known unit"),  # mean airway pressure
        ("ph", np.r_[around(7.38, 0.01), [-1] * 100], "no known unit"),
        ("temp", np.r_[around(37, 0.02), [98.6] * 20], "mix units"),
        ("creatinine", np.r_[around(90), [1.1] * 20], "mix units"),
        ("be", np.random.default_rng(0).normal(size=200), "standardised"),
        ("hct", np.linspace(0, 1, 101) ** 2, "rescaled"),
        ("lactate", [True, False], "rescaled"),
        ("k", [np.nan, np.nan], "no values"),
        ("k", ["low", "high"], "text"),
        ("k", pd.Categorical([3.0, 4.0]), "categories"),
    ],
)
def test_an_unclear_column_is_reported_and_gets_no_range(name, values, problem):
    found = read(name, values)
    assert re.search(problem, found.problem) and found.unit is None
    rules = rules_of(pd.DataFrame({name: values}))
    assert not (rules.toward or rules.must_end or rules.bounds or rules.min_change)


def test_a_given_unit_settles_it():
    assert read("hgb", around(8), units={"hgb": "G/DL"}).range == (10, 17)
    assert read("hgb", around(8), units={"hgb": "mmol/l"}).range == (6.2, 10.6)
    assert read("crea", around(900), units={"crea": "umol/L"}).range == (53, 106)
    assert read("temp", around(90), units={"temp": "Fahrenheit"}).unit == "°F"
    assert read("ca", around(1.1), units={"ca": "mmol/L"}).variable == "ionised_calcium"


def test_names_map_a_column_or_leave_it_alone():
    rules = rules_of(COHORT.rename(columns={"HR": "Puls"}), names={"Puls": "HR", "MAP": None})
    assert rules.toward["Puls"] == (60, 100)
    assert not any("MAP" in rule.columns for rule in rules.rules())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": {"Lactat": "lactate"}}, "no column 'Lactat'. Did you mean 'Lactate'"),
        ({"names": {"HR": "potasium"}}, "no ICU variable 'potasium'. Did you mean 'potassium'"),
        ({"names": ["HR"]}, "names: expected a mapping"),
        ({"units": {"Tmp": "°C"}}, "no column 'Tmp'. Did you mean 'Temp'"),
        ({"units": {"Temp": "kelvin"}}, "'kelvin' is not a known unit.*'°C', '°F'"),
        ({"units": {"Age": "years"}}, "need no unit"),
        ({"units": {"HR": "bpm"}, "names": {"HR": None}}, "'HR' is not recognised"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        icu.rules(COHORT, **options)


@pytest.mark.parametrize(
    ("off", "on", "dtype"),
    [
        (False, True, bool),
        (False, True, "boolean"),
        ("no", "yes", "str"),
        ("None", "InvasiveVent", "category"),
        (0, 1, "category"),
    ],
)
def test_ventilation_may_end_but_never_start(off, on, dtype):
    flags = COHORT["MechVent"].map({0: off, 1: on}).astype(dtype)
    rules = rules_of(COHORT.assign(MechVent=flags))
    assert "MechVent" in rules.decrease_only or rules.bounds["MechVent"] == {off}
    assert rules.prerequisites[0].to == {off}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("vent", [1, 2]),
        ("vent", ["CPAP", "SIMV"]),
        ("norepinephrine", [-1, 0, 0.2]),
        ("fio2", [0.4, 0.5, 40, 50]),
        ("gcs", ["mild", "severe"]),
    ],
)
def test_an_unreadable_one_way_column_is_held_fixed(name, values):
    assert read(name, values).problem
    assert rules_of(pd.DataFrame({name: values})) == Constraints(immutable=[name])


def test_a_standardised_table_keeps_its_directions_alone():
    numbers = COHORT[["Age", "GCS", "FiO2", "HR"]]
    expected = Constraints(immutable=["Age"], increase_only=["GCS"], decrease_only=["FiO2"])
    assert rules_of((numbers - numbers.mean()) / numbers.std()) == expected
    assert rules_of((numbers - numbers.min()) / (numbers.max() - numbers.min())) == expected
    assert read("fio2", [0, *[0.4, 1.0] * 50]).unit == "fraction"


def test_extubation_waits_for_what_is_measured_and_always_for_the_gcs():
    seldom = np.arange(len(COHORT)) % 10 == 0
    table = COHORT.assign(NIMAP=COHORT["MAP"], PEEP=np.where(COHORT["MechVent"], 5, np.nan))
    for name in "MAP", "SysBP", "GCS":
        table[name] = table[name].where(seldom)
    assert list(rules_of(table).prerequisites[0].needs) == ["GCS", "FiO2", "NIMAP", "PEEP"]
    assert rules_of(COHORT[["MechVent", "HR"]]).prerequisites == ()


def test_a_cuff_is_not_compared_with_an_arterial_line():
    pressures = {"SysABP": 120, "MAP": 80, "DiasABP": 60, "NISysABP": 115, "NIDiasABP": 58}
    rules = rules_of(pd.DataFrame({name: around(usual) for name, usual in pressures.items()}))
    pairs = [("DiasABP", "MAP"), ("MAP", "SysABP"), ("NIDiasABP", "NISysABP")]
    assert rules.relations == tuple((low, "<", high) for low, high in pairs)
    assert rules.toward["SysABP"] == rules.toward["NISysABP"]


def test_no_transfusion_to_normal_and_no_tight_glucose_control():
    rules = rules_of(pd.DataFrame({"hgb": around(10, 0.5), "glucose": around(130)}))
    assert rules.bounds == {"hgb": (None, 11), "glucose": (110, 300)}
    assert rules.increase_only == ("hgb",)


def test_rules_that_the_table_cannot_meet_are_left_out():
    assert read("map", [*around(55), 9999]).safe is None
    assert read("sodium", [130, 145]).max_step is None


def test_children_are_refused_or_pointed_out():
    children = COHORT.assign(Age=COHORT["Age"] % 15)
    with pytest.raises(ValueError, match="100% of the rows are of children"):
        icu.rules(children)
    with pytest.raises(ValueError, match="children"):
        icu.rules(pd.DataFrame({"age_months": [30, 60, 100]}))
    assert rules_of(children, names={"Age": None}).toward
    some = pd.DataFrame({"age": ["0", "70", "> 89", "55", "61"]})
    assert "25% of the rows are of children" in str(icu.recognise(some))
    with pytest.warns(UserWarning, match="children"):
        icu.rules(some, quiet=True)


def test_odd_tables_are_reported():
    dates = pd.DataFrame({"temp": pd.to_datetime(["2020-01-01"]), "k": [[1, 2]]})
    assert all(reading.problem for reading in icu.recognise(dates).readings)
    assert not icu.rules(COHORT.head(0), quiet=True).toward


@pytest.mark.parametrize("variable", variables(), ids=lambda variable: variable.key)
def test_each_limit_has_a_citation(variable):
    limits = {kind for kind in ("range", "safe", "target", "extubation") if getattr(variable, kind)}
    assert set(variable.cited) == limits
    for keys in variable.cited.values():
        assert keys and all(k == "judgement" or "http" in catalogue()["sources"][k] for k in keys)
    assert meanings(variable.key) == [variable]


@pytest.mark.parametrize("scale", scales(RANGED), ids=lambda s: f"{s.variable.key} {s.unit}")
def test_each_range_is_coherent_in_each_unit(scale):
    variable = scale.variable
    values = np.linspace(*variable.median, 50) * scale.factor + scale.offset
    found = read(variable.key, values, units={variable.key: scale.unit})
    low, high = found.range
    assert 0 < found.min_change <= (high - low) / 2
    least, most = found.safe or (None, None)
    assert (least is None or least <= low) and (most is None or high <= most)


def test_the_manual_lists_every_variable():
    page = (Path(__file__).parents[1] / "docs/icu-rules.md").read_text("utf-8")
    assert [variable.key for variable in variables() if f"`{variable.key}`" not in page] == []
