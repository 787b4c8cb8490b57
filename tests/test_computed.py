"""Plans on tables with computed columns. pandas recomputes each state, to judge it by."""

import pickle
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import faults, rows
from engineered import SOFA, STAYS, by_stay, grade, measured
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from recourse_graph import Cohort, Constraints, Prerequisite, RecoursePlanner, icu
from recourse_graph.cli import main
from recourse_graph.derived.columns import Derived, expected_values
from recourse_graph.methods.generator import legal_spans
from recourse_graph.table.inference import infer_schema
from recourse_graph.table.sources import open_table

BASE = measured().drop(columns=["Unit", "Na", "Cl", "HCO3"])
FIXED = Constraints(immutable=["Height"])


def formulas(t):
    return {
        "ShockIndex": (t.HR / t.SysBP).round(2),
        "BMI": (t.Weight / (t.Height / 100) ** 2).round(1),
        "MAP": ((t.SysBP + 2 * t.DiaBP) / 3).round(),
        "UreaRatio": t.BUN / t.Creatinine,
        "TempPoints": grade(t.Temp, [36.1, 38.1]).map({0: 1, 1: 0, 2: 2}),
        "SOFA": SOFA(t),
    }


def windows(t):
    day = by_stay(t).rolling(4, min_periods=1)
    return {
        "GCS_before": by_stay(t.GCS).shift(),
        "GCS_change": by_stay(t.GCS).diff(),
        "HR_max24": day.max()["HR"].droplevel(0),
        "SysBP_min24": day.min()["SysBP"].droplevel(0),
        "SysBP_mean24": day.mean()["SysBP"].droplevel(0),
    }


COUNT = np.random.default_rng(0).poisson(4 + (15 - BASE.GCS) / 2)
TABLE = BASE.assign(**formulas(BASE), **windows(BASE), GCS_count=COUNT)
COMPUTED = list(TABLE.columns[BASE.shape[1] : -1])
RISK = TABLE.eval("5 * ShockIndex + 0.5 * SOFA + 0.1 * BMI + 0.1 * GCS_count - 0.03 * SysBP_mean24")
LABELS = np.random.default_rng(0).logistic(0, 0.5, len(RISK)) + RISK < RISK.median()
MODELS = {
    "boosting": HistGradientBoostingClassifier(max_iter=30, random_state=0),
    "forest": RandomForestClassifier(15, min_samples_leaf=5, random_state=0),
    "linear": make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()),
}
for model in MODELS.values():
    model.fit(TABLE, LABELS)
PEOPLE = TABLE[(RISK.gt(RISK.quantile(0.7))) & TABLE.GCS_before.notna()].sample(25, random_state=0)


def fit(kind="boosting", rules=FIXED, table=TABLE, **options):
    planner = RecoursePlanner(MODELS[kind], True, constraints=rules, **options)
    return planner.fit(table, **STAYS)


fitted = cache(fit)


def recomputed(states):
    first, shift = states.iloc[0], states - states.iloc[0]
    return states.assign(
        **formulas(states),
        GCS_before=first.GCS_before,
        GCS_change=first.GCS_change + shift.GCS,
        HR_max24=np.maximum(first.HR_max24, states.HR),
        SysBP_min24=np.minimum(first.SysBP_min24, states.SysBP),
        SysBP_mean24=first.SysBP_mean24 + shift.SysBP / 4,
        GCS_count=first.GCS_count,
    )


def coherent_plans(cohort, kind="boosting", least=0.9):
    plans = [plan for recourse in cohort for plan in recourse.plans]
    needy = [recourse for recourse in cohort if recourse.status != "already_met"]
    assert np.mean([recourse.status == "found" for recourse in needy]) >= least
    for plan in plans:
        truth = recomputed(plan.states)
        pd.testing.assert_frame_equal(plan.states, truth, check_dtype=False, atol=0.011, rtol=0)
        assert plan.scores == pytest.approx(MODELS[kind].predict_proba(plan.states)[:, 1])
        assert plan.scores[-1] >= 0.5
        assert {action.feature for action in plan.actions} <= set(BASE)
    return plans


@pytest.mark.parametrize("kind", MODELS)
def test_only_measured_values_are_actions_and_the_rest_follows(kind, method, refine):
    planner = fitted(kind)
    assert [own.column for own in planner.learned_rules.derived] == COMPUTED
    for plan in coherent_plans(planner.plan_many(PEOPLE[:10], 2, method, refine), kind):
        lengths = (plan.states.iloc[-1] - plan.states.iloc[0]).abs() / TABLE.std(ddof=0)
        assert plan.distance == pytest.approx(lengths[list(BASE)].sum())
        assert set(plan.changed) == set(lengths[list(BASE)].loc[lambda own: own > 0].index)
        assert set(plan.consequences) == set(lengths[COMPUTED].loc[lambda own: own > 0].index)


@pytest.mark.parametrize("kind", ["boosting", "forest"])
def test_a_sweep_of_the_trees_agrees_with_the_model_when_one_action_moves_several_inputs(kind):
    planner, count = fitted(kind), 4
    context, starts = planner._context, PEOPLE.to_numpy(float)[:count].copy(order="C")
    assert not context.surrogate.calls_model
    states = starts.copy()
    states[:, :5] = PEOPLE.to_numpy(float)[count : 2 * count, :5]
    searches = context.searches(starts, np.full(count, -1), [planner._compiled()] * count)
    spans = legal_spans(searches)
    sweep = context.sweep(searches, np.arange(count), states, spans)
    for i, j in product(range(count), range(BASE.shape[1])):
        tried = np.arange(*spans[i, j])
        trials = np.tile(states[i], (len(tried) + 2, 1))
        trials[1:, j] = starts[i, j], *searches.rules.grid[0, tried]
        truth = recomputed(pd.DataFrame([starts[i], *trials], columns=TABLE.columns))[1:]
        followed = context.followers(starts, i, trials)
        np.testing.assert_allclose(followed, truth, atol=0.011)
        found = [sweep.own[i], sweep.undone[i, j], *sweep.changed[i, tried]]
        np.testing.assert_allclose(found, context.surrogate.margins(followed), atol=1e-5)


def test_ranges_hold_with_the_followers_recomputed():
    rng, accepted = np.random.default_rng(0), []
    for plan in coherent_plans(fitted().plan_many(PEOPLE)):
        mixes = plan.states.iloc[[0, *[-1] * 20]].reset_index(drop=True)
        for action in plan.actions:
            drawn = rng.uniform(action.low, action.high, 20)
            mixes.loc[1:, action.feature] = drawn.round(int(BASE[action.feature].mod(1).any()))
        accepted += list(MODELS["boosting"].predict(recomputed(mixes))[1:])
    assert np.mean(accepted) > 0.98


RULES = [
    Constraints(bounds={"ShockIndex": (0.7, None)}),
    Constraints(must_end={"ShockIndex": (None, 0.75)}),
    Constraints(must_end={"SOFA": (None, 2)}),
    Constraints(immutable=["MAP"]),
    Constraints(decrease_only=["MAP"]),
    Constraints(forbidden=[{"MAP": (75, None), "HR": (None, 95)}]),
    Constraints(prerequisites=[Prerequisite("GCS", needs={"MAP": (80, None)})]),
]


@pytest.mark.parametrize("rules", RULES, ids=str)
@pytest.mark.parametrize("kind", ["boosting", "linear"])
def test_a_rule_on_a_computed_column_limits_those_that_it_follows(rules, kind):
    free = fitted(kind).plan_many(PEOPLE)
    assert any(faults(rows(plan.states), rules) for r in free for plan in r.plans)
    cohort = fitted(kind).plan_many(PEOPLE, constraints=FIXED | rules)
    for plan in coherent_plans(cohort, kind, least=0.7):
        assert not faults(rows(plan.states), rules)


def test_a_dangerous_computed_value_is_put_right_first():
    low = TABLE.assign(risk=RISK).query("MAP < 60 and 35 < Temp < 40 and GCS_before > 0")
    low = low.nlargest(15, "risk")
    rules = icu.rules(TABLE, quiet=True) | Constraints(free=["Weight"])
    for plan in coherent_plans(fit(rules=rules).plan_many(low), least=0.6):
        assert plan.states["MAP"].iloc[-1] >= 65
        assert {a.feature for a in plan.actions if a.step == 1} & {"SysBP", "DiaBP"}


def test_why_not_names_a_rule_on_a_computed_column():
    planner = RecoursePlanner(lambda t: t.ShockIndex, (None, 0.6), constraints=FIXED)
    rules = Constraints(bounds={"ShockIndex": (0.8, None)})
    recourse = planner.fit(TABLE).plan(TABLE.query("ShockIndex > 1")[:1], constraints=rules)
    assert (recourse.status, recourse.blocking) == ("not_found", ("ShockIndex",))
    assert "ShockIndex would have to fall" in recourse.reason


def test_the_past_and_counts_are_no_actions_unless_the_rules_say_so():
    table = TABLE.drop(columns="GCS")
    planner = RecoursePlanner(lambda t: t.GCS_count, (None, 3), constraints=FIXED).fit(table)
    patient = table.query("GCS_count == 6")[:1]
    assert "GCS_count is no action" in str(planner.learned_rules)
    assert planner.plan(patient).blocking == ("GCS_count",)
    assert "unless listed in mutable or free" in planner.plan(patient).reason
    rules = Constraints(mutable=["*_count"])
    assert planner.plan(patient, constraints=rules).plans[0].changed == ["GCS_count"]
    planner = RecoursePlanner(
        planner.model, (None, 3), constraints=FIXED, derived={"GCS_count": None}
    )
    assert planner.fit(table).plan(patient).plans


def test_an_extreme_of_finer_records_widens_to_hold_the_new_value():
    rng = np.random.default_rng(0)
    table = BASE.assign(HR_min24=BASE.HR - rng.poisson(2, len(BASE)))
    planner = RecoursePlanner(lambda t: t.HR, (None, 75), constraints=FIXED).fit(table)
    states = planner.plan(table.query("HR > 100")[:1]).plans[0].states
    assert states.HR_min24.iloc[-1] == states.HR.iloc[-1] <= 75


def test_windows_follow_in_a_standardised_table():
    raw = TABLE[["HR", "SysBP", "GCS", *windows(BASE)]]
    table = (raw - raw.mean()) / raw.std()
    planner = RecoursePlanner(
        lambda t: t.HR + t.GCS - t.SysBP, (1.5, None), constraints=Constraints()
    ).fit(table, **STAYS)
    for recourse in planner.plan_many(table.loc[PEOPLE.index[:10]].query("HR + GCS - SysBP < 1")):
        states = recourse.plans[0].states * raw.std() + raw.mean()
        truth = recomputed(
            TABLE.loc[[recourse.label] * len(states)].reset_index(drop=True).assign(**states)
        )
        pd.testing.assert_frame_equal(states, truth[list(raw)], check_dtype=False, atol=1e-3)


def test_a_patient_who_contradicts_a_formula_is_told_so():
    people = PEOPLE[:4].copy()
    people.iloc[0, people.columns.get_loc("ShockIndex")] += 0.2
    people.iloc[1, people.columns.get_loc("HR_max24")] = people.HR.iloc[1] - 10
    people.iloc[2, people.columns.get_loc("MAP")] = np.nan
    cohort = fitted().plan_many(people)
    assert [recourse.status for recourse in cohort] == ["invalid", "invalid", "found", "found"]
    assert "but it is HR / SysBP, which makes it" in cohort[0].reason
    assert "'HR_max24' holds" in cohort[1].reason
    assert cohort[2].plans[0].states["MAP"].isna().all()


def test_own_plans_need_only_the_measured_values():
    planner, patient = fitted(), PEOPLE[:1]
    plan = planner.plan(patient).plans[0]
    changes = {action.feature: action.end for action in plan.actions}
    for endpoint in changes, plan.states[-1:]:
        review = planner.check_endpoint(patient, endpoint)
        assert (review.meets_target, review.broken) == (True, [])
        own = planner.plan_to(patient, endpoint).plans[0]
        pd.testing.assert_series_equal(own.states.iloc[-1], plan.states.iloc[-1], check_names=False)
    assert planner.check(plan.states).metrics.valid
    assert planner.metrics(plan)["valid"].all()
    [(_, sentence)] = planner.check_endpoint(patient, {"ShockIndex": 0.4}).broken
    assert sentence.startswith("ShockIndex follows")
    with pytest.raises(ValueError, match="sets a computed column"):
        planner.plan_to(patient, {"GCS_before": 3.5})


def test_generated_endpoints_are_coherent():
    for path in fitted().generate(PEOPLE[:1], "dice", 2).paths:
        pd.testing.assert_frame_equal(path, recomputed(path), check_dtype=False, atol=0.011)


def test_followers_are_printed_exported_saved_and_pickled(tmp_path):
    planner = fitted()
    cohort = planner.plan_many(PEOPLE[:5])
    plan = cohort[0].plans[0]
    assert "As a result: " in str(plan)
    assert all(name in str(plan) for name in plan.consequences)
    assert set(cohort.to_frame()["feature"]) <= set(BASE)
    for read, own in zip(Cohort.from_json(cohort.to_json()), cohort, strict=True):
        pd.testing.assert_frame_equal(read.plans[0].states, own.plans[0].states)
    planner.save(tmp_path / "planner")
    loaded = RecoursePlanner.load(tmp_path / "planner", MODELS["boosting"])
    for other in loaded, pickle.loads(pickle.dumps(planner)):
        assert other.plan_many(PEOPLE[:5]).to_json() == cohort.to_json()
        assert str(other.learned_rules) == str(planner.learned_rules)


def test_polars_and_float32_keep_their_dtypes():
    table = BASE.assign(Ratio=BASE.HR / BASE.SysBP).astype("float32")
    for frame in table, pl.DataFrame(rows(table), dict.fromkeys(table, pl.Float32)):
        planner = RecoursePlanner(lambda t: t["Ratio"], (None, 0.6), constraints=FIXED).fit(frame)
        states = planner.plan(table.query("Ratio > 1").iloc[0]).plans[0].states
        assert list(states.dtypes) == list(frame.dtypes)
        np.testing.assert_allclose(states["Ratio"], states["HR"] / states["SysBP"], rtol=1e-6)


def test_without_learning_only_declared_columns_follow():
    planner = fit(learn_rules=False, derived={"ShockIndex": "HR / SysBP"})
    assert [own.column for own in planner.learned_rules.derived] == ["ShockIndex"]
    assert not planner.rules.companions


ODD = BASE.assign(
    Unit=measured()["Unit"],
    **{"Mixed index": lambda t: t.HR / ((t.SysBP + 2 * t.DiaBP) / 3) + (t.Unit == "neuro")},
).round({"Mixed index": 2})
MIXED = "HR / ((SysBP + 2 * DiaBP) / 3) + (Unit == 'neuro')"


def mixed(table):
    return table.HR / ((table.SysBP + 2 * table.DiaBP) / 3) + (table.Unit == "neuro")


def odd_score(table):
    return table["Mixed index"]


def fit_odd(formula, rules=None, **options):
    rules = rules or Constraints(immutable=["Unit"])
    derived = {"Mixed index": formula} if formula else None
    planner = RecoursePlanner(odd_score, (None, 0.9), constraints=rules, derived=derived, **options)
    return planner.fit(ODD, **STAYS)


@pytest.mark.parametrize("formula", [MIXED, mixed], ids=["text", "function"])
def test_a_declared_formula_follows(formula, method, tmp_path):
    planner, people = (
        fit_odd(formula),
        ODD[ODD["Mixed index"].between(1.2, 1.4)].query("Unit != 'neuro'")[:5],
    )
    assert set(planner.learned_rules.derived[0].sources) == {"HR", "SysBP", "DiaBP", "Unit"}
    cohort = planner.plan_many(people, method=method)
    for recourse in cohort:
        states = recourse.plans[0].states
        assert states["Mixed index"].tolist() == mixed(states).round(2).tolist()
    planner.save(path := tmp_path / "planner")
    loaded = RecoursePlanner.load(path, odd_score, derived={"Mixed index": mixed})
    assert loaded.plan_many(people, method=method).to_json() == cohort.to_json()
    if formula is mixed:
        with pytest.raises(ValueError, match=r"A function computes 'Mixed index'.*derived="):
            RecoursePlanner.load(path, odd_score)
        with pytest.raises(ValueError, match="Give its formula as text"):
            planner.plan_many(people, constraints=Constraints(bounds={"Mixed index": (0, 1)}))


MEANINGS = {
    "-HR ** 2 / 100 + 3": lambda t: -(t.HR**2) / 100 + 3,
    "max(HR, SysBP, 120)": lambda t: np.maximum(t.HR, t.SysBP).clip(120),
    "min(GCS, 9) + exp(GCS / 9)": lambda t: t.GCS.clip(None, 9) + np.exp(t.GCS / 9),
    "log10(BUN) + log2(HR)": lambda t: np.log10(t.BUN) + np.log2(t.HR),
    "sqrt(abs(Temp - 37))": lambda t: (t.Temp - 37).abs() ** 0.5,
    "ceil(Temp) - floor(Weight)": lambda t: np.ceil(t.Temp) - np.floor(t.Weight),
    "60 <= HR < 100": lambda t: t.HR.between(60, 99),
    "GCS != 15 and not HR > 90 or Temp >= 38": lambda t: t.eval("GCS < 15 & HR <= 90 | Temp >= 38"),
    "fill(BUN, 20) + missing(`Platelets`)": lambda t: t.BUN.fillna(20) + t.Platelets.isna(),
    "grade(GCS, [6, 10], [4, 2, 0])": lambda t: 4 - 2 * grade(t.GCS, [6, 10]),
    "interpolate(HR, [60, 120], [0, 1])": lambda t: np.interp(t.HR, [60, 120], [0, 1]),
    "round(HR / 7) + round(SysBP / 7, 1)": lambda t: (t.HR / 7).round() + (t.SysBP / 7).round(1),
}


@pytest.mark.parametrize("text", MEANINGS)
def test_formulas_mean_what_they_do_in_pandas(text):
    table = BASE.assign(new=MEANINGS[text]).astype(float)
    schema = infer_schema(open_table(table, "X"), list(table), (), {}, {})
    found = expected_values(Derived("new", text, (), ""), schema, table.to_numpy())
    np.testing.assert_allclose(found, table["new"], atol=1e-9)


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        (
            {"ShockIndex": "SysBP / HR"},
            r"'ShockIndex'.*of 2,400 training rows contradict it. Row \d",
        ),
        ({"ShockIndex": "HR / SBP"}, r"'ShockIndex'.*no column 'SBP'"),
        ({"Shock": "HR / SysBP"}, "no column 'Shock'"),
        ({"ShockIndex": "HR / SysBP", "HR": "ShockIndex * SysBP"}, "'(ShockIndex|HR)', .*circular"),
        ({"HR": "HR"}, "'HR' are circular"),
        ({"ShockIndex": "HR /"}, "'ShockIndex'.*not a formula"),
        ({"ShockIndex": "__import__('os').getcwd()"}, "cannot hold"),
        ({"ShockIndex": "eval('HR')"}, "no function 'eval'"),
        ({"ShockIndex": "HR.real"}, "cannot hold"),
        ({"ShockIndex": "1 + (" * 90 + "HR" + ")" * 90}, "nested too deeply"),
        ({"ShockIndex": "(0 < 1 < " * 45 + "HR" + ")" * 45}, "nested too deeply"),
        ({"ShockIndex": lambda t: t.HR - t.HR.mean()}, "'ShockIndex'.*depends on the other rows"),
        ({"ShockIndex": "1 + lag(HR, 1)"}, "whole formula"),
        ({"ShockIndex": 3}, "expected text, a function or None"),
        ({"ShockIndex": lambda t: t.Pulse}, "'ShockIndex'.*AttributeError"),
        ({"ShockIndex": lambda t: t.HR}, "'ShockIndex'.*contradict"),
        ({"GCS_before": "lag(GCS, 2)"}, "'GCS_before'.*contradict"),
        ({"HR_max24": "rolling_min(HR)"}, "'HR_max24'.*contradict"),
        ({"SysBP_mean24": "rolling_mean(HR, 4)"}, "does not rise with its source"),
        ({"SysBP_mean24": "rolling_mean(SysBP)"}, "needs its rows"),
    ],
)
def test_a_bad_formula_is_refused_by_name(derived, message):
    with pytest.raises(ValueError, match=message):
        fit(derived=derived)


def test_windows_can_be_declared_for_a_table_without_stays():
    declared = {
        "GCS_before": "lag(GCS, 1)", "GCS_change": "change(GCS, 1)", "HR_max24": "rolling_max(HR)",
        "SysBP_min24": "rolling_min(SysBP, 4)", "SysBP_mean24": "rolling_mean(SysBP, 4)",
    }  # fmt: skip
    planner = RecoursePlanner(MODELS["boosting"], True, constraints=FIXED, derived=declared)
    coherent_plans(planner.fit(TABLE.sample(frac=1, random_state=0)).plan_many(PEOPLE))


def test_formulas_and_patterns_go_in_a_rules_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ODD.assign(ok=ODD["Mixed index"] < 1).to_csv("train.csv", index=False)
    ODD[ODD["Mixed index"].between(1.2, 1.4)].query("Unit != 'neuro'")[:3].to_csv(
        "people.csv", index=False
    )
    text = f'immutable = ["Unit", "*ight"]\n[derived]\n"Mixed index" = "{MIXED}"\n'
    (tmp_path / "rules.toml").write_text(text)
    rules = Constraints.from_toml("rules.toml")
    assert Constraints.from_dict(rules.to_dict()) == rules
    assert fit_odd(None, rules).rules.immutable == ("Unit", "Weight", "Height")
    files = "--train train.csv --people people.csv --rules rules.toml --out plans.json"
    assert main(f"plan {files} --label ok --target true --increase-only *BP".split()) == 0
    assert "Mixed index follows, and is no action" in capsys.readouterr().out
    for recourse in Cohort.from_json("plans.json"):
        states = recourse.plans[0].states
        assert states["Mixed index"].tolist() == mixed(states).round(2).tolist()
        assert set(recourse.settings.constraints.increase_only) == {"SysBP", "DiaBP"}


def test_a_pattern_yields_to_a_name_and_must_match():
    planner = fitted()
    rules = Constraints(mutable=["*"], immutable=["HR"])
    assert all(
        "HR" not in r.plans[0].changed
        for r in planner.plan_many(PEOPLE, constraints=rules)
        if r.plans
    )
    with pytest.raises(ValueError, match=r"no column '\*_max48'"):
        planner.plan_many(PEOPLE, constraints=Constraints(immutable=["*_max48"]))


@pytest.mark.parametrize("drop_first", [False, True])
def test_dummies_change_as_one_category(drop_first, method):
    rng = np.random.default_rng(0)
    table = BASE[["HR", "SysBP"]].assign(Ward=rng.choice(list("abcdefgh"), len(BASE)))
    labels = table.Ward.isin(["c", "f"])
    table = pd.get_dummies(table, drop_first=drop_first)
    model = LogisticRegression(max_iter=500).fit(table, labels)
    planner = RecoursePlanner(model, True, constraints=Constraints()).fit(table)
    for recourse in planner.plan_many(table[~labels][:20], method=method):
        [action] = recourse.plans[0].actions
        assert (action.feature, action.end[:-1]) == ("Ward", "Ward_")
        assert recourse.plans[0].states.filter(like="Ward").iloc[-1].sum() == 1
    in_b = table[table["Ward_b"]][:1]
    for rules, end in (
        (Constraints(immutable=["Ward_c"]), "Ward_f"),
        (Constraints(decrease_only=["Ward_f"]), "Ward_c"),
        (Constraints(mutable=["Ward_b", "Ward_f"]), "Ward_f"),
        (Constraints(mutable=["Ward_*"], immutable=["Ward_f"]), "Ward_c"),
        (Constraints(increase_only=["Ward_b"]), None),
        (Constraints(immutable=["Ward_*"]), None),
    ):
        plans = planner.plan(in_b, method=method, constraints=rules).plans
        assert [plan.actions[0].end for plan in plans] == [end] * bool(end)


@pytest.mark.parametrize(
    "rules", [Constraints(mutable=["Vent", "HR"]), Constraints(decrease_only=["Vent"])], ids=str
)
def test_a_treatment_that_the_rules_let_change_is_no_flag_for_its_settings(rules):
    on = BASE.GCS < 10
    table = BASE[["HR"]].assign(Vent=on * 1, PEEP=BASE.Temp.where(on) - 30)
    planner = RecoursePlanner(lambda t: t.Vent, (None, 0), constraints=rules).fit(table)
    assert planner.plan(table[on][:1]).plans[0].changed == ["Vent"]


def test_a_function_that_rejects_a_row_costs_no_other_patient_their_plan():
    def band(table):
        return (table.HR // 20).astype(int)

    table = BASE.assign(Band=band)
    planner = RecoursePlanner(
        lambda t: t.Band, (None, 3), constraints=FIXED, derived={"Band": band}
    )
    people = table.query("HR > 100")[:3].assign(HR=lambda t: [np.nan, *t.HR[1:]])
    assert [r.status for r in planner.fit(table).plan_many(people)] == [
        "not_found",
        "found",
        "found",
    ]


def test_an_own_plan_on_which_a_formula_is_undefined_is_broken():
    review = fitted().check_endpoint(PEOPLE[:1], {"SysBP": 0})
    assert any("blank a value, as here of ShockIndex" in text for _, text in review.broken)


@pytest.mark.parametrize(
    "scale",
    [lambda g: (g - g.mean()) / g.std(), lambda g: (g - 3) / 12, lambda g: (g / 15).round(3)],
)
def test_a_scaled_grade_stays_on_its_levels(scale, method):
    table = BASE[["HR"]].assign(Coma=scale(BASE.GCS))
    levels = np.unique(table.Coma)
    goal = (levels[7] + levels[8]) / 2, None
    planner = RecoursePlanner(lambda t: t.Coma, goal, constraints=Constraints()).fit(table)
    for recourse in planner.plan_many(table[BASE.GCS < 8][:5], method=method):
        assert recourse.plans[0].states.Coma.isin(levels).all()


def test_stays_by_hours_by_values_are_refused_with_the_way_to_a_table():
    cube = np.random.default_rng(0).normal(size=(30, 6, 2))
    planner = RecoursePlanner(lambda x: x[:, 0], (1, None), constraints=Constraints())
    with pytest.raises(ValueError, match=r"X\.reshape\(-1, 2\).*groups=") as refusal:
        planner.fit(cube)
    eval("planner." + str(refusal.value).split("`")[1], {"planner": planner, "X": cube, "np": np})
    assert planner.plan([0.0, 0.0]).plans[0].actions[0].evidence is not None
