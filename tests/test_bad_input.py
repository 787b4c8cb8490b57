"""Bad input gives an error that names its cause; a bad row never aborts a cohort."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import FREE, PATIENT, Formula, fit, grid, log_odds
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from recourse_graph import RecoursePlanner

TABLE = grid()
LABELS = log_odds(TABLE) >= 0
DAYS = pd.date_range("2020-01-01", periods=len(TABLE))
LOGISTIC = LogisticRegression().fit(TABLE, LABELS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "target is required"),
        ({"target": 2}, "target: 2 is not among"),
        ({"target": "1"}, "target: '1' is not among"),
        ({"target": set()}, "not among"),
        ({"target": (0, 1)}, "a classifier takes a class label"),
        ({"threshold": 1.5}, "threshold.*1.5"),
        ({"threshold": -0.1}, "threshold.*-0.1"),
        ({"threshold": np.nan}, "threshold.*nan"),
        ({"threshold": "0.5"}, "threshold"),
        ({"rules": None}, "Say what may change.*Constraints"),
        ({"rules": {"immutable": ["age"]}}, "constraints: expected Constraints"),
        ({"categorical": ["agee"]}, "categorical.*'agee'.*'age'"),
        ({"ordered": {"age": [50]}}, "ordered: 'age' also holds 70"),
        ({"ordered": ["age"]}, "ordered: expected a mapping"),
        ({"one_hot": {"g": []}}, "one_hot: expected"),
        ({"one_hot": {"g": ["age", "map"]}}, "one-hot group 'g'"),
        ({"neighbors": "fast"}, "neighbors.*'fast'"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"random_state": None}, "random_state"),
        ({"model": LogisticRegression()}, "not fitted"),
        ({"model": make_pipeline(StandardScaler(), LogisticRegression())}, "not fitted"),
        ({"model": "model.pkl"}, "model must be"),
        ({"model": VotingClassifier([("a", LOGISTIC)]).fit(TABLE, LABELS)}, "needs predict_proba"),
        ({"model": LinearRegression().fit(TABLE, LABELS)}, "a regressor takes a range"),
        ({"model": log_odds}, "outside 0 to 1"),
        ({"model": log_odds, "target": (2, 1)}, "target: the low end"),
        ({"model": log_odds, "target": (None, None)}, "target: expected numbers"),
        ({"model": log_odds, "target": (0, 1), "threshold": 0.5}, "leave it out"),
        ({"model": lambda t: 0.5}, "shape"),
        ({"model": lambda t: np.zeros(3), "target": (0, 1)}, r"shape \(3,\)"),
        ({"model": Formula(lambda t: np.zeros(3))}, r"shape \(3, 2\)"),
        ({"model": Formula(lambda t: np.full(len(t), np.nan))}, "returned NaN"),
        ({"model": LOGISTIC, "table": TABLE[["age", "map"]]}, "lacks the column 'lactate'"),
        ({"model": LOGISTIC, "table": TABLE.to_numpy()[:, :2]}, "2 columns.*trained on 3"),
        ({"table": TABLE[:0]}, "X is empty"),
        ({"table": TABLE[[]]}, "X is empty"),
        ({"table": []}, "X is empty"),
        ({"table": "train.csv"}, "X must be"),
        ({"table": pl.LazyFrame({"a": [1]})}, "X must be"),
        ({"table": pl.DataFrame({"a": [{"x": 1, "y": 2}]})}, "'a' holds lists"),
        ({"table": np.arange(5)}, "rows and columns"),
        ({"table": TABLE[["age", "map", "map"]]}, "more than one column named 'map'"),
        ({"table": TABLE.replace({"lactate": {2.0: np.inf}})}, "'lactate' holds the infinite"),
    ],
)
def test_fit_names_the_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**options)


@pytest.mark.parametrize("copies", [1, 6], ids=["small", "large"])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (DAYS, "dates"),
        (DAYS.tz_localize("UTC"), "dates"),
        (DAYS.date, "dates"),
        (DAYS - DAYS[0], "dates"),
        (DAYS.to_period("D"), "dates"),
        (DAYS.astype(str), "dates"),
        (DAYS.as_unit("ns").astype("int64"), "whole numbers too long"),
        ([[i] for i in range(len(TABLE))], "lists"),
    ],
)
def test_columns_that_cannot_be_features_say_what_to_do(column, message, copies):
    with pytest.raises(ValueError, match=f"'other' holds {message}"):
        fit(pd.concat([TABLE.assign(other=column)] * copies))


def test_an_id_column_says_what_to_do():
    with pytest.raises(ValueError, match=r"'id' holds text.*groups="):
        fit(TABLE.assign(id=[f"p{i}" for i in range(len(TABLE))]))


def test_planning_needs_a_fit():
    with pytest.raises(ValueError, match="call fit"):
        RecoursePlanner(Formula(), 1, constraints=FREE).plan(PATIENT)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"patient": {"age": 70, "map": 55}}, "lacks the column 'lactate'"),
        ({"patient": {}}, "lacks the column"),
        ({"patient": [70, 55]}, "2 columns; expected 3"),
        ({"patient": TABLE}, "use plan_many"),
        ({"patient": None}, "must be"),
        ({"patient": pd.Series([1, 2, 3, 4], ["age", "map", "map", "lactate"])}, "more than one"),
        ({"n_plans": 0}, "n_plans"),
        ({"n_plans": 1.5}, "n_plans"),
        ({"method": "graf"}, "Did you mean 'graph'"),
        ({"threshold": 2}, "threshold"),
        ({"stay": 3}, "groups="),
    ],
)
def test_plan_names_the_cause(grid_planner, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        grid_planner.plan(**{"patient": PATIENT} | arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("map", "low"), ("map", np.inf), ("map", [55, 60]), ("map", DAYS[0]), ("map", 10**400),
        ("map", 1j), ("ward", "ed"), ("ward", 3), ("ward", ["icu"]), ("alert", 0.5),
    ],
    ids=lambda value: str(value)[:10],
)  # fmt: skip
def test_an_unreadable_row_is_refused_alone_and_recorded_in_a_cohort(name, value):
    planner = fit(grid(ward=["icu", "hdu"], alert=[False, True]))
    good = PATIENT | {"ward": "icu", "alert": False}
    with pytest.raises(ValueError, match=f"Column '{name}' holds"):
        planner.plan(good | {name: value})
    cohort = planner.plan_many([good, good | {name: value}, good])
    assert [recourse.status for recourse in cohort] == ["found", "invalid", "found"]
    assert f"Column '{name}' holds" in cohort[1].reason


def test_only_the_rows_that_the_model_rejects_are_invalid(method):
    patients = TABLE.assign(lactate=TABLE["lactate"].where(TABLE.index % 37 == 5))
    cohort = fit(model=LOGISTIC).plan_many(patients, method=method)
    assert [r.status == "invalid" for r in cohort] == list(patients["lactate"].isna())
    assert "missing in 'lactate'" in cohort[0].reason


def test_a_broken_model_is_not_called_for_every_row():
    def offline(table):
        raise RuntimeError("the scoring service is down")

    planner = fit()
    planner.model.formula, planner.model.calls = offline, []
    with pytest.raises(RuntimeError, match="service is down"):
        planner.plan_many(pd.concat([TABLE] * 5))
    assert len(planner.model.calls) == 2


@pytest.mark.parametrize("patients", [TABLE[:0], [], np.empty((0, 3))])
def test_an_empty_cohort_is_empty(grid_planner, patients):
    assert len(grid_planner.plan_many(patients)) == 0
