"""Every form of model: each plan is judged by the model's own methods."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import PATIENT, Formula, assert_sound, fit, grid, log_odds, rows
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

from recourse_graph import Constraints

pytestmark = pytest.mark.filterwarnings("error:X (has|does not have valid) feature names")

TABLE = grid()
ODDS = log_odds(TABLE)
LABELS = (ODDS >= 0).astype(int)
GRADES = np.array(["poor", "fair", "good"])[np.digitize(ODDS, [-2, 2])]
LIGHT = {"n_estimators": 20, "verbose": -1, "n_jobs": 1}
XGB = {"n_estimators": 20, "n_jobs": 1}


def name(model):
    return type(model).__name__


def last_state(model, method="graph", table=TABLE, patient=PATIENT, **options):
    recourse = fit(table, model, **options).plan(patient, method=method)
    assert recourse.status == "found", recourse.reason
    return recourse.plans[0].states[-1:]


@pytest.mark.parametrize(
    "model",
    [
        DecisionTreeClassifier(random_state=0),
        KNeighborsClassifier(),
        CalibratedClassifierCV(LinearSVC(), method="isotonic"),
        XGBClassifier(**XGB),
        LGBMClassifier(**LIGHT),
    ],
    ids=name,
)
def test_classifiers(method, model):
    model.fit(TABLE, LABELS)
    assert_sound(
        fit(model=model, threshold=0.8).plan(PATIENT, 2, method), PATIENT, model, threshold=0.8
    )


@pytest.mark.parametrize(
    "model",
    [
        HistGradientBoostingClassifier(max_iter=20),
        XGBClassifier(enable_categorical=True, **XGB),
        LGBMClassifier(**LIGHT),
    ],
    ids=name,
)
def test_native_categories_and_names_with_spaces(method, model):
    wards = pd.CategoricalDtype(["unused", "icu", "hdu", "ward"])
    table = grid(**{"care level": ["icu", "hdu", "ward"]}).astype({"care level": wards})
    model.fit(table, (log_odds(table) > -2) & (table["care level"] == "hdu"))
    patient = PATIENT | {"care level": "icu"}
    assert_sound(fit(table, model).plan(patient, 2, method), patient, model)


@pytest.mark.parametrize("span", [(1, None), (1.5, 1.8), [-2.3, -2.1], (None, -5.5)], ids=str)
def test_a_regressor_reaches_a_range(method, refine, span):
    model = LinearRegression().fit(TABLE, ODDS)
    table = pd.concat([TABLE, TABLE.assign(lactate=TABLE["lactate"] + 0.3)])
    recourse = fit(table, model, target=span).plan(PATIENT, 1, method, refine)
    assert recourse.status == "found", recourse.reason
    low, high = span
    assert (low or -99) <= model.predict(recourse.plans[0].states)[-1] <= (high or 99)


@pytest.mark.parametrize(
    "model",
    [RandomForestRegressor(10, random_state=0), XGBRegressor(**XGB), LGBMRegressor(**LIGHT)],
    ids=name,
)
def test_tree_regressors(method, model):
    model.fit(TABLE, ODDS)
    assert 1 <= model.predict(last_state(model, method, target=(1, 1.6)))[0] <= 1.6


def test_a_set_of_classes_adds_their_probabilities(method):
    model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(TABLE, GRADES)
    plan = fit(model=model, target={"fair", "good"}).plan(PATIENT, method=method).plans[0]
    assert plan.scores == pytest.approx(model.predict_proba(plan.states)[:, :2].sum(axis=1))
    assert plan.scores[-1] >= 0.5


@pytest.mark.parametrize(
    ("function", "target"),
    [
        (log_odds, (0, None)),
        (lambda t: pd.DataFrame(log_odds(t)), (0, None)),
        (lambda t: list(Formula().predict_proba(t)[:, 1]), 1),
        (lambda t: Formula().predict_proba(t)[:, ::-1], 0),
    ],
    ids=["score", "column", "probability", "probabilities"],
)
def test_functions(method, function, target):
    assert_sound(fit(model=function, target=target).plan(PATIENT, method=method))


@pytest.mark.parametrize("model", [RidgeClassifier(), LinearSVC(), SVC(kernel="linear")], ids=name)
@pytest.mark.parametrize(("labels", "target"), [(1 - LABELS, 0), (GRADES, "good")], ids=["2", "3"])
def test_a_decision_function_is_enough(method, model, labels, target):
    model.fit(TABLE, labels)
    assert model.predict(last_state(model, method, target=target))[0] == target


def test_scores_for_pairs_of_classes_are_refused():
    with pytest.raises(ValueError, match="ovr"):
        fit(model=SVC(decision_function_shape="ovo").fit(TABLE, GRADES), target="good")


@pytest.mark.parametrize(
    ("model", "labels", "target"),
    [
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.95), LABELS, 1),
        (FixedThresholdClassifier(LogisticRegression(), threshold=0.05), 1 - LABELS, 0),
        (FixedThresholdClassifier(LinearSVC(), threshold=2.0), LABELS, 1),
        (
            TunedThresholdClassifierCV(
                LogisticRegression(C=0.01), scoring="precision", cv=2, thresholds=10
            ),
            LABELS,
            1,
        ),
        (
            make_pipeline(
                StandardScaler(), FixedThresholdClassifier(LogisticRegression(), threshold=0.95)
            ),
            LABELS,
            1,
        ),
    ],
)
def test_a_tuned_cut_off_is_honoured(method, model, labels, target):
    model.fit(TABLE, labels)
    assert model.predict(last_state(model, method, target=target))[0] == target


@pytest.mark.parametrize(
    "model", [LogisticRegression(), XGBClassifier(**XGB), LGBMClassifier(**LIGHT)], ids=name
)
@pytest.mark.parametrize("trained_on", ["array", "frame"])
@pytest.mark.parametrize("given", ["array", "frame", "numbered", "polars"])
def test_the_model_gets_the_container_it_was_trained_on(model, trained_on, given):
    tables = {"array": TABLE.to_numpy(), "frame": TABLE, "polars": pl.DataFrame(rows(TABLE))}
    tables["numbered"] = pd.DataFrame(tables["array"])
    model.fit(tables[trained_on], LABELS)
    end = last_state(model, table=tables[given], patient=list(PATIENT.values())).to_numpy()
    own = pd.DataFrame(end, columns=TABLE.columns) if trained_on == "frame" else end
    assert model.predict(own)[0] == 1


def test_the_model_gets_its_own_columns_in_its_own_order(method):
    model = Formula()
    model.feature_names_in_ = np.array(["lactate", "map"], dtype=object)
    table = TABLE.assign(id=[f"p{i}" for i in range(len(TABLE))])
    rules = Constraints(immutable=["age"])
    assert_sound(fit(table, model, rules).plan(PATIENT, method=method), rules=rules)
    seen = {tuple(call.dtypes.astype(str).items()) for call in model.calls}
    assert seen == {(("lactate", "float64"), ("map", "int64"))}


def test_a_model_that_alters_its_input_does_no_harm(method):
    def vandal(table):
        odds = log_odds(table)
        table.loc[:, "lactate"] = 0.0
        return odds

    assert_sound(fit(model=Formula(vandal)).plan(PATIENT, method=method))


def test_states_that_score_nan_are_avoided(method):
    model = Formula(lambda t: np.where(t["map"] % 5 == 0, log_odds(t), np.nan))
    assert_sound(fit(model=model).plan(PATIENT, method=method), model=model)


def test_states_that_the_model_refuses_do_not_abort_a_cohort(method):
    def fussy(table):
        if table["map"].isin([56, 89]).any():
            raise ValueError("implausible")
        return log_odds(table)

    cohort = fit(model=Formula(fussy)).plan_many([PATIENT, PATIENT | {"map": 56}], method=method)
    assert [recourse.status for recourse in cohort] == ["found", "invalid"]
