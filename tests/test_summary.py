from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.datasets import make_icu
from recourse_graph.datasets.simulated import ICU_FEATURES
from recourse_graph.results.cohort import Cohort

DATA = make_icu(n_stays=100)
PATIENTS = DATA.loc[DATA["hour"] == 12, ICU_FEATURES]


@pytest.fixture(scope="module")
def cohort():
    """Women's GCS may not change, so that access differs between the genders."""
    X = DATA[ICU_FEATURES]
    scaled = make_column_transformer((StandardScaler(), ["GCS", "MechVent", "MAP", "Lactate"]))
    model = make_pipeline(scaled, LogisticRegression()).fit(X, DATA["ready"])
    rules = Constraints(
        immutable=["Age", "Gender"],
        prerequisites=[{"column": "GCS", "needs": {"Gender": {"male"}}}],
    )
    return RecoursePlanner(model, target=1, constraints=rules).fit(X).plan_many(PATIENTS, n_plans=2)


def with_plans(cohort, *plans):
    """A cohort whose plans are given as steps, each a mapping of column to change."""
    found = next(result for result in cohort if result.plans)
    results = []
    for steps in plans:
        changes = [[step.get(name, 0) for name in cohort.schema.names] for step in [{}, *steps]]
        values = found.values + np.cumsum(changes, axis=0)
        plan = replace(found.plans[0], values=values, scores=np.zeros(len(values)), tallies=None)
        results.append(replace(found, plans=[plan]))
    return Cohort(results, cohort.settings, cohort.schema)


def rows(frame, *names):
    return list(frame[list(names)].itertuples(index=False, name=None))


def test_counts_agree_with_the_best_plans(cohort):
    summary = cohort.summary()
    best = [result.plans[0] for result in cohort if result.plans]

    def counts(frame, name):
        return +Counter(dict(rows(frame, name, "patients")))

    assert counts(summary.statuses, "status") == Counter(result.status for result in cohort)
    assert counts(summary.sizes, "steps") == Counter(plan.n_steps for plan in best)
    assert counts(summary.blocking, "feature") == Counter(n for r in cohort for n in r.blocking)
    extubated = sum(any(a.feature == "MechVent" and a.end == 0 for a in p.actions) for p in best)
    assert counts(summary.actions, "action")["set MechVent to 0"] == extubated > 0
    assert summary.groups is None


def test_staged_and_joint_actions_count_once(cohort):
    summary = with_plans(
        cohort,
        [{"MAP": 5}, {"HR": -4}, {"MAP": 5}],
        [{"MAP": 2}, {"HR": -4}],
        [{"HR": -4}, {"MAP": 20}],
        [{"MAP": 12, "HR": 3}],
    ).summary()
    assert rows(summary.actions, "feature", "direction", "patients", "median_change") == [
        ("MAP", "increase", 4, 11),
        ("HR", "decrease", 3, -4),
        ("HR", "increase", 1, 3),
    ]
    assert rows(summary.first_actions, "action", "share")[0] == ("raise MAP", 0.75)
    assert rows(summary.order, "first", "then", "patients", "reverse") == [
        ("raise MAP", "lower HR", 2, 1),
        ("lower HR", "raise MAP", 1, 2),
    ]


def test_unequal_access_shows_with_intervals(cohort):
    groups = cohort.summary(by="Gender").groups.set_index("group")
    assert groups.loc["female", "high"] < groups.loc["male", "low"]
    for gender, row in groups.iterrows():
        members = [result for result in cohort if result.patient["Gender"] == gender]
        needing = sum(result.status in ("found", "not_found") for result in members)
        plans = [result.plans[0] for result in members if result.plans]
        wilson = stats.binomtest(len(plans), needing).proportion_ci(method="wilson")
        assert (row["patients"], row["needing"]) == (len(members), needing)
        assert (row["low"], row["high"]) == pytest.approx(wilson)
        student = stats.ttest_1samp([plan.n_steps for plan in plans], 0).confidence_interval()
        assert (row["steps_low"], row["steps_high"]) == pytest.approx(student)
        assert row["features"] == pytest.approx(
            np.mean([len({action.feature for action in plan.actions}) for plan in plans])
        )


@pytest.mark.parametrize("container", [pd.Series, list, np.array, pd.Categorical, pl.from_pandas])
def test_values_group_like_the_column(cohort, container):
    given = cohort.summary(by=container(PATIENTS["Gender"])).groups
    pd.testing.assert_frame_equal(given, cohort.summary(by="Gender").groups)


def test_a_number_is_cut_at_its_quartiles(cohort):
    groups = cohort[:13].summary(by=[*range(1, 13), None]).groups
    assert groups["group"].tolist() == ["1 to 3", "4 to 6", "7 to 9", "10 to 12", "(missing)"]
    assert groups["patients"].tolist() == [3, 3, 3, 3, 1]
    tied = cohort[:50].summary(by=[*range(9), *[15] * 41]).groups
    assert rows(tied, "group", "patients") == [("0 to 8", 9), ("15", 41)]
    assert cohort.summary(by="Age").groups["patients"].sum() == len(cohort)


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ("gendre", "by: there is no column 'gendre'. Did you mean 'Gender'"),
        (["Age", "Gender"], "each of the 100 patients, got 2"),
        (PATIENTS, "got DataFrame"),
        (PATIENTS["Gender"][::-1], "another order"),
    ],
    ids=["name", "length", "frame", "order"],
)
def test_a_bad_grouping_is_explained(cohort, by, message):
    with pytest.raises(ValueError, match=message):
        cohort.summary(by=by)


@pytest.mark.filterwarnings("error")
def test_a_cohort_without_plans_has_the_usual_frames(cohort):
    full = cohort.summary(by="Age")
    for results in ([], [result for result in cohort if not result.plans]):
        summary = Cohort(results, cohort.settings, cohort.schema).summary(by="Age")
        for name in ("sizes", "actions", "first_actions", "order", "blocking", "groups"):
            assert list(getattr(summary, name)) == list(getattr(full, name))
        assert summary.actions.empty
        assert "nan" not in str(summary)


def test_a_summary_prints_its_tables(cohort):
    text = str(cohort.summary(by="Gender"))
    for part in ("Plan sizes", "by Gender", "female", "First actions", " before ", "Blocking"):
        assert part in text
