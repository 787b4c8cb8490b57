import os
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from recourse_graph import Cohort, Constraints, RecoursePlanner
from recourse_graph.cli import main
from recourse_graph.cli.files import read_table
from recourse_graph.cli.models import held_out_quality, train_model
from recourse_graph.datasets.records import DATA_VARIABLE

ROOT = Path(__file__).parents[1]
FILES = "plan --train train.csv --people people.csv"
GOAL = f"{FILES} --label ok --target 1"
PLAN = f"{GOAL} --immutable age"


@pytest.fixture(autouse=True)
def train(tmp_path, monkeypatch):
    """Work in a folder with train.csv and people.csv, in which `ok` needs pressure and low dose."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Age": np.repeat(rng.integers(30, 90, 40), 5),
            "Ward": np.repeat(rng.choice(["médical", "surgical"], 40), 5),
            "MAP": rng.integers(50, 100, 200),
            "Dose": rng.uniform(0, 5, 200).round(1),
        }
    )
    table["ok"] = ((table["MAP"] > 70) & (table["Dose"] < 3.5)).astype(int)
    table.loc[::17, "Dose"] = np.nan
    table.to_csv("train.csv", index=False)
    people = table[table["MAP"] < 65].head(4).drop(columns="ok")
    people.assign(Id=["007", "008", "009", "010"]).to_csv("people.csv", index=False)
    return table


def planned(command):
    assert main([*command.split(), "--out", "out.json"]) == 0
    return Cohort.from_json("out.json")


def rewrite(name, change):
    change(pd.read_csv(name, dtype=str)).to_csv(name, index=False)


def with_stays(table):
    return table.assign(Stay=[f"{row // 5:03}" for row in range(len(table))])


def test_demo_advises_no_harm(capsys):
    cohort = planned("demo")
    printed = capsys.readouterr().out
    assert "simulated" in printed
    assert printed.count("plan found") == 3
    assert {result.status for result in cohort} == {"found", "already_met"}
    for plan in (plan for result in cohort for plan in result.plans):
        states, steps = plan.states, plan.states.drop(columns="Gender").diff().dropna()
        assert (steps[["Lactate", "Creatinine", "FiO2", "MechVent"]] <= 0).all(axis=None)
        assert states["MAP"].iloc[-1] >= 65
        assert (states["MAP"] < states["SysBP"]).all()
        extubated = states.loc[steps.index[steps["MechVent"] < 0]]
        assert ((extubated["GCS"] >= 9) & (extubated["FiO2"] <= 0.5)).all()


def test_learned_ranges_are_printed_and_can_be_switched_off(capsys):
    assert planned(PLAN).settings.constraints.learned_ranges
    assert "MAP, if changed, " in capsys.readouterr().out
    assert not planned(f"{PLAN} --no-learned-rules").settings.constraints.learned_ranges
    assert "learned range" not in capsys.readouterr().out


def test_ranges_and_least_changes_as_flags():
    cohort = planned(f"{PLAN} --must-end map=85: --toward dose=0:1 --min-change DOSE=0.5")
    rules = cohort.settings.constraints
    assert (rules.toward, rules.min_change) == ({"Dose": (0, 1)}, {"Dose": 0.5})
    firsts = [result.plans[0].actions[0] for result in cohort]
    assert all(action.feature == "MAP" and action.end >= 85 for action in firsts)


def test_icu_rules_yield_to_the_other_flags(capsys):
    cohort = planned(f"{GOAL} --icu --icu-names dose=vasopressor --must-end map=80:")
    rules = cohort.settings.constraints
    assert ("Age" in rules.immutable, rules.decrease_only) == (True, ("Dose",))
    assert (rules.toward["MAP"], rules.must_end["MAP"]) == ((65, 100), (80, None))
    printed = capsys.readouterr().out
    assert "not reviewed by a clinician" in printed
    assert "MAP, if measured, ends at least 65" in printed.partition("overrule these:")[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rules empty.toml", "empty.toml holds no rules. Say what may change"),
        ("--group ward --no-learned-rules", "Say what may change"),
        ("--icu --all-mutable", "--all-mutable contradicts"),
        ("--all-mutable --icu-units dose=mg", "need --icu"),
        ("--all-mutable --toward map=65", "--toward: expected the like of K=3.5:5"),
        ("--all-mutable --min-change pulse=5", "--min-change: 'pulse' is not among"),
        ("--immutable map --must-end map=65:", "must_end['MAP'] asks for a change"),
    ],
)
def test_unclear_rules_are_refused(flags, message, capsys):
    Path("empty.toml").write_text("# nothing yet\n")
    assert main(f"{GOAL} {flags}".split()) == 2
    assert message in capsys.readouterr().err


def test_plan_writes_actions_and_a_report(capsys):
    assert main(f"{PLAN} --id id --by ward --out out.csv --report out.html".split()) == 0
    actions = pd.read_csv("out.csv", dtype={"patient": str})
    assert actions["patient"].unique().tolist() == ["007", "008", "009", "010"]
    assert set(actions["status"]) == {"found"}
    assert "MAP" in set(actions["feature"])
    assert "Age" not in set(actions["feature"])
    assert "Held-out quality on 40 rows" in capsys.readouterr().out
    assert "Held-out quality" in Path("out.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("locked", [["out.csv"], ["out.html"], ["out.csv", "out.html"]], ids=str)
def test_an_output_that_is_open_elsewhere_costs_no_results(locked, monkeypatch, capsys):
    replace = Path.replace

    def as_on_windows(draft, target):
        if target.name in locked:
            raise PermissionError(13, "Access is denied", str(draft))
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    for name in locked:
        Path(name).write_text("earlier")
    assert main(f"{PLAN} --out out.csv --report out.html".split()) == 2
    out, err = capsys.readouterr()
    assert "Cohort of 4 patients" in out
    assert err.count("\n") == 1 and ".tmp" not in err
    for name in ("out.csv", "out.html"):
        result = name.replace(".", ".new1.") if name in locked else name
        assert "MAP" in Path(result).read_text("utf-8")
        assert (f"to {name}." in out) == (name not in locked)
        if name in locked:
            assert f"Cannot replace {name}: Access is denied" in err and result in err
            assert Path(name).read_text() == "earlier"


def test_without_a_file_every_plan_is_printed(capsys):
    assert main(PLAN.split()) == 0
    printed = capsys.readouterr().out
    assert all(f"Patient {row}: plan found" in printed for row in range(1, 5))


def test_european_files_give_the_same_plans():
    expected = planned(f"{PLAN} --id id").to_csv()
    for name in ("train.csv", "people.csv"):
        table = pd.read_csv(name, dtype={"Id": str})
        if name == "people.csv":
            table = table.rename(columns=lambda column: f" {column.upper()} ")
        text = table.to_csv(sep=";", decimal=",", index=False, na_rep="NA", lineterminator="\r\n")
        Path(name).write_bytes(f"Ward export\r\n\r\n{text}".encode("cp1252"))
    assert planned(f"{PLAN} --id id").to_csv() == expected


def test_unreadable_patients_are_recorded():
    expected = planned(PLAN)[3].plans[0].actions
    people = pd.read_csv("people.csv", dtype=str)
    people.loc[0, "MAP"], people.loc[1, "Dose"], people.loc[2, "Ward"] = "low", "<0.1", "burns"
    people.loc[3, "Ward"], people.loc[3, "Id"] = people.loc[3, "Ward"].upper(), None
    people.to_csv("people.csv", index=False)
    cohort = planned(f"{PLAN} --id id")
    assert cohort[3].label == "row 4"
    assert [result.status for result in cohort] == ["invalid"] * 3 + ["found"]
    assert "'<0.1'" in cohort[1].reason
    assert cohort[3].plans[0].actions == expected


def test_a_sparse_column_from_sas_gives_the_plans_of_one_with_blanks(train):
    train.loc[train.index % 13 < 9, "Dose"] = np.nan
    people = train[train["MAP"] < 65].head(8)

    def planned_with(marker):
        train.to_csv("train.csv", index=False, na_rep=marker)
        people.to_csv("people.csv", index=False, na_rep=marker)
        return planned(PLAN)

    cohort = planned_with(".")
    assert cohort.schema.columns[-1].levels is None
    assert cohort[0].plans and "invalid" not in {result.status for result in cohort}
    assert cohort.to_csv() == planned_with("").to_csv()


def test_words_among_numbers_are_a_category_on_request(train, capsys):
    train = train.assign(Oxygen=["air", "air", "air", "0.4", "0.6"] * 40)
    train.to_csv("train.csv", index=False)
    train.head(2).to_csv("people.csv", index=False)
    assert main(PLAN.split()) == 2
    assert "line 2 has 'air' in column 'Oxygen'" in capsys.readouterr().err
    cohort = planned(f"{PLAN} --text-columns oxygen")
    assert cohort.schema.columns[-1].levels == ("0.4", "0.6", "air")


def test_a_marker_in_a_parquet_text_column_names_the_flag(train, capsys):
    train.assign(Lactate=[".", "4.5"] * 100).to_parquet("train.parquet")
    assert main(f"{PLAN} --train train.parquet".split()) == 2
    message = capsys.readouterr().err
    assert "'Lactate' holds '.'" in message and "--categorical" in message


def test_words_stay_in_their_cells_on_request():
    Path("odd.csv").write_text("a;b;c\n1,5;true;x\nlow;maybe;y\n;false;\n")
    table = read_table("odd.csv", keep_unreadable=True)
    assert table["a"].tolist()[:2] == [1.5, "low"]
    assert table["b"].tolist() == [True, "maybe", False]
    assert table[["a", "c"]].iloc[2].isna().all()


@pytest.mark.parametrize(
    ("labels", "typed", "target"),
    [
        (["no", "Yes"], "yes", "Yes"),
        (["FALSE", "TRUE"], "1", True),
        (["0.0", "1.0"], "1", 1),
    ],
)
def test_target_takes_the_type_of_the_label(train, labels, typed, target):
    train.assign(ok=np.array(labels)[train["ok"]]).to_csv("train.csv", index=False)
    cohort = planned(f"{FILES} --label OK --target {typed} --immutable age")
    assert cohort.settings.target == target
    assert type(cohort.settings.target) is type(target)
    assert cohort[0].status == "found"


def test_several_classes_and_missing_labels(train, capsys):
    labels = pd.Series(np.where(train["ok"], "home", np.where(train["Age"] > 60, "icu", "ward")))
    train.assign(ok=labels.mask(labels.index < 3)).to_csv("train.csv", index=False)
    assert planned(f"{FILES} --label ok --target home --immutable age")[0].plans[0].changed
    assert "3 rows without a label" in capsys.readouterr().out


def test_roles_are_never_features_and_rules_are_learned(train, capsys):
    moments = [f"0{1 + row % 5}.03.2024 08:00" for row in range(len(train))]
    extra = with_stays(train).assign(When=moments, Id=range(200), Note=["1", "see notes"] * 100)
    extra.to_csv("train.csv", index=False)
    cohort = planned(f"{GOAL} --group stay --time when --id id --ignore note")
    assert cohort.schema.names == ["Age", "Ward", "MAP", "Dose"]
    assert set(cohort.settings.constraints.immutable) == {"Age", "Ward"}
    assert cohort.settings.time_unit == "hours"
    assert "Held-out quality on 8 stays" in capsys.readouterr().out
    free = planned(f"{GOAL} --group stay --ignore note,when,id --all-mutable").settings.constraints
    assert free == Constraints(mutable=cohort.schema.names) and "MAP" in free.learned_ranges


def test_own_stays_are_left_out(monkeypatch):
    seen, plan_many = [], RecoursePlanner.plan_many

    def spy(self, *args, stays):
        seen.extend(stays)
        return plan_many(self, *args, stays=stays)

    monkeypatch.setattr(RecoursePlanner, "plan_many", spy)
    rewrite("train.csv", with_stays)
    rewrite("people.csv", lambda people: people.rename(columns={"Id": "STAY"}))
    planned(f"{GOAL} --group stay")
    assert seen == ["007", "008", "009", "010"]


def test_rules_file_and_flags_add_up_in_any_letter_case():
    Path("rules.toml").write_text(
        'immutable = [" AGE "]\nrelations = [["dose", "<", "map"]]\nmax_step = { map = 10 }\n'
        "forbidden = [{ map = { min = 99 } }]\n"
        'prerequisites = [{ column = "dose", needs = { map = { min = 60 } } }]\n'
    )
    flags = "--immutable ward --decrease-only dose --ordered ward=Surgical,médical --plans 2"
    settings = planned(f"{GOAL} --rules rules.toml {flags} --threshold 0.8 --seed 3").settings
    rules = settings.constraints
    assert (rules.immutable, rules.decrease_only) == (("Age", "Ward"), ("Dose",))
    assert (rules.max_step, rules.relations) == ({"MAP": 10}, (("Dose", "<", "MAP"),))
    assert (rules.prerequisites[0].column, list(rules.forbidden[0])) == ("Dose", ["MAP"])
    assert (settings.threshold, settings.n_plans, settings.random_state) == (0.8, 2, 3)


@pytest.mark.parametrize(
    ("kind", "target"), [(LogisticRegression, "1"), (LinearRegression, "0.5:")]
)
def test_own_model(train, kind, target):
    X = train[["MAP", "Age"]].rename(columns=str.lower)
    joblib.dump(kind().fit(X, train["ok"]), "model.joblib")
    cohort = planned(f"{FILES} --model model.joblib --target {target} --mutable MAP")
    assert cohort.schema.names == ["map", "age"]
    assert cohort[0].plans[0].changed == ["map"]


def test_search_can_read_the_default_model(train):
    X = train.drop(columns="ok").assign(
        Flag=pd.array([True, False, None, True] * 50), Code=[1, 2, 3, 4] * 50, Empty=np.nan
    )
    X.loc[::9, "Ward"] = np.nan
    model = train_model(X, train["ok"], ["Code"])
    planner = RecoursePlanner(model, 1, constraints=Constraints(), categorical=["Code"]).fit(X)
    assert not planner._context.surrogate.calls_model


def test_quality_is_not_flattered_by_rows_of_one_stay():
    rng = np.random.default_rng(0)
    stays = pd.Series(np.repeat(np.arange(200), 10))
    X = pd.DataFrame(rng.normal(size=(200, 4))[stays], columns=list("abcd"))
    wanted = pd.Series(rng.random(200)[stays] < 0.5)

    def auc(groups):
        return float(held_out_quality(X, wanted, groups, [], 0).split("AUC ")[1][:5])

    assert auc(stays) < 0.7 < 0.9 < auc(None)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required"),
        (f"{FILES} --label ok --immutable age", "--target"),
        (GOAL, "Say what may change"),
        (f"{GOAL} --group ward --increase-only map", "at least 10 stays"),
        (f"{GOAL} --immutable aeg", "Did you mean 'Age'"),
        (f"{GOAL} --immutable ok", "not among the features"),
        (f"{GOAL} --immutable ,", "name of a column"),
        (f"{GOAL} --rules absent.toml", "absent.toml"),
        (f"{GOAL} --rules people.csv", "Rules file"),
        (f"{FILES} --target 1 --all-mutable", "--label"),
        (f"{PLAN} --all-mutable", "contradicts"),
        (f"{PLAN} --target 2", "got '2'"),
        (f"{PLAN} --threshold 70", "from 0 to 1"),
        (f"{PLAN} --plans 0", "--plans"),
        (f"{PLAN} --method grpah", "Did you mean 'graph'"),
        (f"{PLAN} --time age", "--time needs --group"),
        (f"{PLAN} --group age --time ward", "expected a number"),
        (f"{PLAN} --group dose", "is blank"),
        (f"{PLAN} --ordered ward", "COLUMN="),
        (f"{PLAN} --by town", "--by"),
        (f"{PLAN} --model people.csv", "not a joblib file"),
        (f"{PLAN} --train absent.csv", "absent.csv"),
        (f"{PLAN} --label map --target 60", "lacks the column 'ok'"),
        (f"{PLAN} --out ./people.csv", "would overwrite the --people file"),
        (f"{PLAN} --out absent/out.csv", "no folder"),
        (f"{PLAN} --out out.xlsx", ".csv or .json"),
        (f"{PLAN} --report .", "is a folder"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(command, cause, capsys):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(command.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_dates_among_the_features_name_the_flags(train, capsys):
    train.assign(Admitted="2024-03-30").to_csv("train.csv", index=False)
    assert main(PLAN.split()) == 2
    assert "--ignore" in capsys.readouterr().err


def test_help_warns_of_joblib_files():
    command = [sys.executable, "-m", "recourse_graph", "plan", "--help"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Loading a joblib file runs its code" in " ".join(text.split())


def test_example_files():
    shutil.copytree(ROOT / "data", "data")
    cohort = planned(
        "plan --train data/simulated_icu_train.csv --people data/simulated_icu_people.csv "
        "--rules data/simulated_icu_rules.toml --label ready --target 1 --id patient "
        "--group stay --time hour"
    )
    assert cohort[0].label == "0001"
    assert sum(result.status == "found" for result in cohort) >= 18


@pytest.mark.slow
@pytest.mark.skipif(DATA_VARIABLE not in os.environ, reason=f"{DATA_VARIABLE} is not set")
def test_study_of_real_patients_advises_no_harm():
    script = ROOT / "experiments" / "icu_study.py"
    subprocess.run([sys.executable, script, "--patients", "60"], check=True, capture_output=True)
    actions = pd.read_csv("output/actions.csv").dropna(subset="feature")
    assert actions["patient"].nunique() > 15
    assert actions.query(
        "feature in ['BUN', 'Creatinine', 'FiO2', 'MechVent'] and change > 0"
    ).empty
    assert actions.query("feature == 'HR' and (60 <= start <= 100 or not 40 <= end <= 140)").empty
    assert actions.query("feature == 'MAP' and start < 65 and (end < 65 or step > 2)").empty
    assert len(list(Path("output").glob("*.png"))) == 7


@pytest.mark.filterwarnings("default")
def test_a_typo_in_the_training_file_is_named_in_one_line(train, capsys):
    train.assign(MAP=train["MAP"].mask(train.index == 7, 9999)).to_csv("train.csv", index=False)
    assert all(result.plans for result in planned(PLAN))
    [line] = capsys.readouterr().err.splitlines()
    assert (
        line.startswith("recourse-graph: warning: ") and "'MAP' (9999; otherwise 50 to 99)" in line
    )
