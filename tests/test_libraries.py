"""Models of real libraries, given a table whose columns are shuffled and hold one too many.

Each case scores a table in its library's own way, which is what a plan's scores must equal.
"""

import logging
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from cases import fit, rows
from pytest import importorskip
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from recourse_graph import Cohort, Constraints, RecoursePlanner
from recourse_graph.cli import main

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": rng.integers(40, 90, 400),
        "mean pressure": rng.integers(50, 91, 400),
        "lactate": rng.uniform(1, 6, 400).round(1),
        "unit": rng.choice([10, 20, 50], 400),
    }
)
ODDS = 0.2 * (X["mean pressure"] - 70) - (X["lactate"] - 3.5) + 2 * (X["unit"] == 20) - 1
Y = (ODDS + rng.logistic(0, 0.5, 400) > 0).astype(int).rename("y")
GRADES = pd.Series(np.digitize(ODDS + rng.logistic(0, 1, 400), [-2, 2]), name="y")
MESSY = X[["lactate", "unit", "age", "mean pressure"]].assign(extra=rng.normal(size=400))
RULES = Constraints(immutable=["age"])
ABOVE = (1, None)
TERMS = "age + Q('mean pressure') + np.log(lactate) + C(unit)"


def second_class(model):
    return lambda table: model.predict_proba(table)[:, 1]


def new_catboost(kind="CatBoostClassifier", **options):
    kind = getattr(importorskip("catboost"), kind)
    return kind(iterations=40, depth=3, verbose=0, allow_writing_files=False, **options)


def catboost(table, **options):
    model = new_catboost(**options).fit(table, Y)
    return model, 1, second_class(model)


def catboost_codes(table):
    return catboost(table, cat_features=[3])


def catboost_regressor(table):
    model = new_catboost("CatBoostRegressor", learning_rate=0.3).fit(table, ODDS)
    return model, ABOVE, model.predict


def catboost_in_wrappers(table):
    search = GridSearchCV(make_pipeline("passthrough", new_catboost()), {}, cv=2).fit(table, Y)
    model = CalibratedClassifierCV(FrozenEstimator(search)).fit(table, Y)
    return model, 1, second_class(model)


def lightgbm_booster(table, labels=Y, codes="auto", **options):
    lightgbm = importorskip("lightgbm")
    options = {"objective": "binary", "verbose": -1, "num_threads": 1} | options
    booster = lightgbm.train(
        options, lightgbm.Dataset(table, labels, categorical_feature=codes), 30
    )
    return booster, 1, booster.predict


def lightgbm_codes(table):
    return lightgbm_booster(table, codes=[3], min_data_per_group=5)


def lightgbm_regression(table):
    booster, _, score = lightgbm_booster(table, ODDS, objective="regression")
    return booster, ABOVE, score


def lightgbm_three_classes(table):
    booster, _, score = lightgbm_booster(table, GRADES, objective="multiclass", num_class=3)
    return booster, 2, lambda states: score(states)[:, 2]


def xgboost_booster(table, labels=Y, **options):
    xgboost = importorskip("xgboost")
    options = {"objective": "binary:logistic", "nthread": 1, "max_depth": 3} | options
    booster = xgboost.train(options, xgboost.DMatrix(table, labels), 20)
    return booster, 1, lambda states: booster.predict(xgboost.DMatrix(states))


def xgboost_regression(table):
    booster, _, score = xgboost_booster(table, ODDS, objective="reg:squarederror")
    return booster, ABOVE, score


def xgboost_three_classes(table):
    """One that predicts labels has the same trees as one that predicts probabilities."""
    booster, _, _ = xgboost_booster(table, GRADES, objective="multi:softmax", num_class=3)
    _, _, score = xgboost_booster(table, GRADES, objective="multi:softprob", num_class=3)
    return booster, 2, lambda states: score(states)[:, 2]


def with_constant(table):
    return importorskip("statsmodels.api").add_constant(table, has_constant="add")


def logit(table):
    results = importorskip("statsmodels.api").Logit(Y, with_constant(table)).fit(disp=0)
    return results, 1, lambda states: results.predict(with_constant(states))


def binomial_without_constant(table):
    api = importorskip("statsmodels.api")
    results = api.GLM(1 - Y, table, api.families.Binomial()).fit()
    return results, 0, lambda states: 1 - results.predict(states)


def least_squares(table):
    results = importorskip("statsmodels.api").OLS(ODDS, with_constant(table)).fit()
    return results, ABOVE, lambda states: results.predict(with_constant(states))


def multinomial(table):
    results = importorskip("statsmodels.api").MNLogit(GRADES + 5, with_constant(table)).fit(disp=0)
    return results, 7, lambda states: np.asarray(results.predict(with_constant(states)))[:, 2]


def formula_logit(table):
    formulas = importorskip("statsmodels.formula.api")
    results = formulas.logit(f"y ~ {TERMS}", table.assign(y=Y, log=0)).fit(disp=0)
    return results, 1, results.predict


def formula_binomial(table, labels=Y, target=1):
    """Whatever the labels are called, the wanted one has the probability that Logit gives."""
    api = importorskip("statsmodels.api")
    data, family = table.assign(y=labels), api.families.Binomial()
    results = api.GLM.from_formula(f"y ~ {TERMS}", data, family=family).fit()
    return results, target, formula_logit(table)[2]


def formula_binomial_of_booleans(table):
    return formula_binomial(table, Y == 1, True)


def formula_binomial_of_text(table):
    return formula_binomial(table, Y.map({0: "died", 1: "alive"}), "alive")


def explainable_boosting(table):
    kind = importorskip("interpret.glassbox").ExplainableBoostingClassifier
    model = kind(outer_bags=1, max_rounds=200, interactions=1, n_jobs=1).fit(table, Y)
    return model, 1, second_class(model)


def resampling_pipeline(table):
    make_pipeline = importorskip("imblearn.pipeline").make_pipeline
    sampler = importorskip("imblearn.over_sampling").SMOTE(random_state=0)
    forest = RandomForestClassifier(10, random_state=0)
    model = make_pipeline(sampler, StandardScaler(), forest).fit(table, Y)
    return model, 1, second_class(model)


def network(*layers):
    torch = importorskip("torch")
    torch.manual_seed(0)
    nn = torch.nn
    return nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 8), nn.Tanh(), *layers, nn.Linear(8, 1))


def skorch_net(table):
    module = network(importorskip("torch").nn.Dropout(0.1))
    net = importorskip("skorch").NeuralNetBinaryClassifier(module, lr=0.5, verbose=0)
    net.fit(np.asarray(table, np.float32), Y.to_numpy(np.float32))
    return net, 1, lambda states: net.predict_proba(np.asarray(states, np.float32))[:, 1]


FORMULAS = [formula_logit, formula_binomial, formula_binomial_of_booleans, formula_binomial_of_text]
EITHER_WAY = [
    catboost, catboost_codes, catboost_regressor, catboost_in_wrappers, lightgbm_booster,
    lightgbm_codes, lightgbm_regression, lightgbm_three_classes, xgboost_booster,
    xgboost_regression, xgboost_three_classes, logit, binomial_without_constant, least_squares,
    multinomial, explainable_boosting, resampling_pipeline,
]  # fmt: skip
ON_ARRAYS = [case for case in EITHER_WAY if case is not catboost_codes] + [skorch_net]


def assert_own_scores(planner, target, score):
    low = target[0] if isinstance(target, tuple) else 0.5
    cohort = planner.plan_many(MESSY[np.asarray(score(X)) < low].head(8))
    assert [recourse.status for recourse in cohort] == ["found"] * 8
    for recourse in cohort:
        states = pd.DataFrame(rows(recourse.plans[0].states))
        assert "extra" not in states
        own = np.asarray(score(states[list(X)]))
        assert recourse.plans[0].scores == pytest.approx(own, abs=1e-5)
        assert own[-1] >= low - 1e-6
    return cohort


@pytest.mark.parametrize("case", EITHER_WAY + FORMULAS)
def test_columns_reach_a_model_by_name(case):
    model, target, score = case(X)
    for table in MESSY, pl.DataFrame(rows(MESSY)):
        assert_own_scores(fit(table, model, RULES, target), target, score)
    with pytest.raises(ValueError, match="X lacks the column 'lactate'"):
        fit(MESSY.drop(columns="lactate"), model, RULES, target)


@pytest.mark.parametrize("case", ON_ARRAYS)
def test_a_model_without_names_gets_x_in_order_and_refuses_an_extra_column(case):
    model, target, score = case(X.to_numpy())
    assert_own_scores(fit(X, model, RULES, target), target, lambda t: score(t.to_numpy(float)))
    with pytest.raises(ValueError, match=r"X must hold just .* order"):
        fit(MESSY, model, RULES, target)


@pytest.mark.parametrize("trained_on", [X, X.to_numpy()], ids=["frame", "array"])
def test_x_may_hold_the_constant(trained_on):
    model, _, score = logit(trained_on)
    states = fit(with_constant(X), model, RULES).plan(with_constant(X)[Y == 0][:1]).plans[0].states
    assert score(states[list(X)].to_numpy())[-1] >= 0.5


@pytest.mark.parametrize(
    "case", [catboost, lightgbm_booster, xgboost_booster, logit, formula_logit]
)
def test_an_array_reaches_a_model_with_names_by_position(case):
    model, target, score = case(X)
    planner = fit(X.to_numpy(), model, Constraints(), target)
    plan = planner.plan(X.to_numpy()[np.argmin(score(X))]).plans[0]
    own = score(plan.states.set_axis(list(X), axis=1))
    assert plan.scores == pytest.approx(np.asarray(own), abs=1e-5)


def histogram_codes(table):
    model = HistGradientBoostingClassifier(max_iter=20, categorical_features=[3]).fit(table, Y)
    return model, 1, second_class(model)


@pytest.mark.parametrize("case", [catboost_codes, lightgbm_codes, formula_logit, histogram_codes])
def test_numbers_that_a_model_reads_as_categories_stay_on_their_codes(case):
    model, target, score = case(X)
    planner = fit(MESSY, model, Constraints(mutable=["unit"]), target)
    with pytest.raises(ValueError, match="levels seen in training: 10, 20, 50"):
        planner.plan(MESSY[:1].assign(unit=21))
    cohort = planner.plan_many(MESSY[np.asarray(score(X)) < 0.5])
    assert {r.plans[0].states["unit"].iloc[-1] for r in cohort if r.plans} <= {10, 20, 50}
    assert sum(r.status == "found" for r in cohort) > 5


def test_a_code_that_a_rule_treats_as_an_amount_stays_a_number():
    model, target, score = catboost_codes(X)
    rules = Constraints(increase_only=["unit"], max_step={"unit": 40})
    assert_own_scores(fit(MESSY, model, rules, target), target, score)


@pytest.mark.parametrize("case", [lightgbm_booster, xgboost_booster, formula_logit])
@pytest.mark.parametrize("target", [(0.7, None), [0.7, None]], ids=str)
def test_a_model_that_predicts_one_probability_also_takes_a_range(case, target):
    model, _, score = case(X)
    assert_own_scores(fit(MESSY, model, RULES, target), tuple(target), score)


@pytest.mark.parametrize(
    "case",
    [lightgbm_booster, lightgbm_codes, lightgbm_regression, xgboost_booster, resampling_pipeline],
)
def test_boosters_and_resampling_pipelines_are_read_as_trees(case, caplog):
    model, target, _ = case(X)
    with caplog.at_level(logging.INFO, "recourse_graph"):
        planner = fit(MESSY, model, RULES, target)
    assert planner._engine.forest is not None, caplog.text


@pytest.mark.parametrize("case", [catboost_codes, xgboost_booster, logit, formula_logit])
def test_planners_are_saved_and_pickled_with_any_library(case, tmp_path):
    model, target, score = case(X)
    planner = fit(MESSY, model, RULES, target)
    planner.save(tmp_path / "planner.zip")
    assert_own_scores(RecoursePlanner.load(tmp_path / "planner.zip", model), target, score)
    if case is not formula_logit:  # whose np.log statsmodels itself cannot unpickle
        assert_own_scores(pickle.loads(pickle.dumps(planner)), target, score)


def test_catboost_loaded_from_its_own_file_with_text_categories(tmp_path):
    table = X.assign(unit=X["unit"].map({10: "cardiac", 20: "medical", 50: "surgical"}))
    new_catboost(cat_features=["unit"]).fit(table, Y.map({0: "no", 1: "yes"})).save_model(
        str(tmp_path / "model.cbm")
    )
    model = importorskip("catboost").CatBoost().load_model(str(tmp_path / "model.cbm"))
    plan = fit(table.iloc[:, ::-1], model, RULES, "yes").plan(table[ODDS < -3][:1]).plans[0]
    own = model.predict(plan.states[list(X)], prediction_type="Probability")[:, 1]
    assert plan.scores == pytest.approx(own)


def test_an_unfitted_catboost_is_refused():
    with pytest.raises(ValueError, match="not fitted"):
        fit(X, new_catboost())


def test_a_bare_torch_module_is_refused_with_a_wrapper_that_works():
    torch, net = importorskip("torch"), network()
    with pytest.raises(ValueError, match="PyTorch module takes tensors") as refusal:
        fit(X, net)
    wrapper = eval(str(refusal.value).partition("such as ")[2][:-1], {"net": net, "torch": torch})
    middle = float(wrapper(X).median())
    cohort = fit(X, wrapper, threshold=middle).plan_many(X.head(10))
    assert {recourse.status for recourse in cohort} == {"found", "already_met"}


@pytest.mark.parametrize(("dropout", "cause"), [(0.1, "chance"), (0, "the other rows")])
def test_a_network_in_training_mode_is_refused(dropout, cause):
    torch = importorskip("torch")
    net = network(torch.nn.Dropout(dropout))
    with pytest.raises(ValueError, match=rf"depends on {cause}.*eval\(\)"):
        fit(X, lambda table: net(torch.tensor(table.to_numpy("float32"))).sigmoid().detach())


def test_the_labels_of_a_scikit_learn_model_change_no_plan():
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y)
    planner = RecoursePlanner(model, 1, constraints=RULES)
    plain = planner.fit(X).plan_many(X.head(10)).to_json()
    assert planner.fit(X, Y).plan_many(X.head(10)).to_json() == plain


@pytest.mark.parametrize("case", [catboost_codes, lightgbm_booster, xgboost_booster, logit])
def test_the_command_line_takes_the_features_and_classes_from_the_model(
    case, tmp_path, monkeypatch
):
    model, _, score = case(X)
    monkeypatch.chdir(tmp_path)
    joblib.dump(model, "model.joblib")
    MESSY.to_csv("table.csv", index=False)
    MESSY[np.asarray(score(X)) < 0.5].head(3).to_csv("people.csv", index=False)
    files = "--train table.csv --people people.csv --model model.joblib --out plans.json"
    assert main(f"plan {files} --target 1 --immutable age".split()) == 0
    for recourse in Cohort.from_json("plans.json"):
        plan = recourse.plans[0]
        assert plan.scores == pytest.approx(np.asarray(score(plan.states[list(X)])), abs=1e-5)
