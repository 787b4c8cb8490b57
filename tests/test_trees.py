"""A plain walk of the flat arrays gives the same scores as the model that they were read from."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.model.trees.readers import Unreadable
from recourse_graph.model.trees.translate import read_trees

NUMBERS = ["lactate", "pressure", "dose"]
WARDS = np.array(["f", "b", "g", "a", "e", "c", "d"], dtype=object)
IS_CATEGORY = np.array([False, False, False, True])
FEW = {"n_estimators": 8, "random_state": 0}


def make_cohort(size=600):
    random = np.random.default_rng(0)
    rows = np.column_stack(
        [
            random.lognormal(size=size).round(2),
            random.normal(80, 15, size).round(1),
            random.integers(-2, 4, size),
            random.integers(len(WARDS), size=size),
        ]
    )
    risk = np.log(rows[:, 0]) - (rows[:, 1] - 80) / 15 + rows[:, 2] / 2 + 2 * (rows[:, 3] % 2)
    blank = random.random(rows.shape) < [0.15, 0, 0.05, 0.1]
    return np.where(blank, np.nan, rows), risk + blank[:, 0] - 1


ROWS, RISK = make_cohort()
KNOTS = [np.unique(column[~np.isnan(column)]) for column in ROWS.T]
KNOTS[:2] = [np.append(values[:-1:9], values[-1]) for values in KNOTS[:2]]


def as_array(rows):
    return rows[:, ::-1]


def as_filled_array(rows):
    return np.nan_to_num(rows)


def as_text_frame(rows):
    wards = np.append(WARDS, np.nan)[np.nan_to_num(rows[:, 3], nan=-1).astype(int)]
    return pd.DataFrame({"ward": wards} | dict(zip(NUMBERS, rows.T, strict=False)))


def as_category_frame(rows):
    return as_text_frame(rows).astype({"ward": pd.CategoricalDtype(sorted(WARDS))})


def walk(trees, rows):
    node = np.tile(trees.roots, (len(rows), 1))
    while (inner := trees.column[node] >= 0).any():
        value = np.take_along_axis(rows, trees.column[node], axis=1)
        child = np.where(value <= trees.threshold[node], trees.left[node], trees.right[node])
        node = np.where(inner, np.where(np.isnan(value), trees.missing[node], child), node)
    total = trees.value[node].sum(axis=1)
    return 1 / (1 + np.exp(-total)) if trees.logistic else total


def knot_rows():
    random = np.random.default_rng(1)
    rows = np.column_stack([random.choice(values, 500) for values in KNOTS])
    return np.where(random.random(rows.shape) < 0.1, np.nan, rows)


def fit(model, decode):
    return clone(model).fit(decode(ROWS), RISK > 0 if is_classifier(model) else RISK)


def read(model, decode, classes=(1,), knots=KNOTS):
    positions = np.array(classes) if is_classifier(model) else None
    return read_trees(model, positions, decode, knots, IS_CATEGORY)


def assert_agrees(model, decode, classes=(1,), rows=None, knots=KNOTS):
    rows = np.vstack([ROWS, knot_rows()]) if rows is None else rows
    if is_classifier(model):
        expected = model.predict_proba(decode(rows))[:, classes].sum(axis=1)
    else:
        expected = model.predict(decode(rows))
    trees = read(model, decode, classes, knots)
    tolerance = 1e-5 if expected.dtype == np.float32 else 1e-12
    np.testing.assert_allclose(walk(trees, rows), expected, rtol=0, atol=tolerance)


def xgboost(task="Classifier", **options):
    return getattr(pytest.importorskip("xgboost"), "XGB" + task)(n_jobs=1, **FEW | options)


def lightgbm(task="Classifier", **options):
    kind = getattr(pytest.importorskip("lightgbm"), "LGBM" + task)
    return kind(n_jobs=1, verbose=-1, min_data_per_group=5, **FEW | options)


def encoded(model, ward, numbers="passthrough", sparse=False):
    steps = make_column_transformer(
        (ward, ["ward"]), (numbers, NUMBERS), sparse_threshold=float(sparse)
    )
    return make_pipeline(steps, model)


CLASSIFIERS = {
    "forest": lambda: RandomForestClassifier(**FEW),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=8),
    "xgboost": xgboost,
    "lightgbm": lightgbm,
}
OTHER_MODELS = {
    "tree": lambda: DecisionTreeClassifier(random_state=0),
    "tree regressor": lambda: DecisionTreeRegressor(random_state=0),
    "single leaf": lambda: DecisionTreeRegressor(min_samples_split=10_000),
    "forest regressor": lambda: RandomForestRegressor(**FEW),
    "extra trees": lambda: ExtraTreesClassifier(**FEW),
    "extra trees regressor": lambda: ExtraTreesRegressor(**FEW),
    "histogram regressor": lambda: HistGradientBoostingRegressor(max_iter=8),
    "xgboost regressor": lambda: xgboost("Regressor"),
    "xgboost forest": lambda: xgboost("RFClassifier"),
    "xgboost pruned": lambda: xgboost(tree_method="exact", gamma=3),
    "xgboost missing zero": lambda: make_pipeline(SimpleImputer(), xgboost(missing=0)),
    "lightgbm regressor": lambda: lightgbm("Regressor"),
    "lightgbm single leaf": lambda: lightgbm(min_child_samples=10_000),
    "lightgbm slope": lambda: lightgbm(sigmoid=0.5),
    "lightgbm forest": lambda: lightgbm(boosting_type="rf", subsample=0.5, subsample_freq=1),
    "lightgbm missing zero": lambda: lightgbm(zero_as_missing=True),
}
each_classifier = pytest.mark.parametrize("make", CLASSIFIERS.values(), ids=CLASSIFIERS)


@each_classifier
@pytest.mark.parametrize("target", [0, 1])
def test_either_class_is_the_target(make, target):
    assert_agrees(fit(make(), as_array), as_array, [target])


@pytest.mark.parametrize("make", OTHER_MODELS.values(), ids=OTHER_MODELS)
def test_other_models(make):
    assert_agrees(fit(make(), as_array), as_array)


@pytest.mark.parametrize(
    "model",
    [
        GradientBoostingClassifier(**FEW),
        GradientBoostingClassifier(loss="exponential", init="zero", **FEW),
        GradientBoostingRegressor(loss="huber", **FEW),
    ],
)
def test_gradient_boosting(model):
    assert_agrees(fit(model, as_filled_array), as_filled_array, [0])


def test_probabilities_of_several_classes_add_up():
    model = RandomForestClassifier(**FEW).fit(as_array(ROWS), np.digitize(RISK, [-1, 0, 1]))
    assert_agrees(model, as_array, [0, 2])


@each_classifier
def test_thresholds_are_exact_to_the_last_bit(make):
    model = fit(make(), as_array)
    trees = read(model, as_array)
    cuts = np.unique(trees.threshold[(trees.column == 1) & np.isfinite(trees.threshold)])
    assert len(cuts) > 5
    pressures = np.repeat([cuts, np.nextafter(cuts, np.inf)], 30)
    rows = np.resize(ROWS, (len(pressures), 4))
    rows[:, 1] = pressures
    assert_agrees(model, as_array, rows=rows)


@each_classifier
@pytest.mark.parametrize(
    "preprocessing",
    [
        {"ward": OneHotEncoder(), "numbers": StandardScaler()},
        {"ward": OneHotEncoder(drop="first"), "numbers": SimpleImputer(add_indicator=True)},
        {"ward": OrdinalEncoder(), "numbers": FunctionTransformer(lambda table: 3 - table / 7)},
        {"ward": TargetEncoder(), "numbers": make_pipeline(SimpleImputer(), StandardScaler())},
    ],
    ids=["scaled", "indicators", "falling", "target"],
)
def test_pipelines_over_text(make, preprocessing):
    assert_agrees(fit(encoded(make(), **preprocessing), as_text_frame), as_text_frame)


@pytest.mark.parametrize("name", ["forest", "xgboost", "lightgbm"])
def test_sparse_preprocessing(name):
    model = encoded(CLASSIFIERS[name](), OneHotEncoder(), SimpleImputer(), sparse=True)
    assert_agrees(fit(model, as_text_frame), as_text_frame)


@pytest.mark.parametrize(
    "make",
    [
        CLASSIFIERS["histogram"],
        lightgbm,
        lambda: xgboost(enable_categorical=True),
        lambda: xgboost(enable_categorical=True, max_cat_to_onehot=20),
    ],
)
def test_native_categories(make):
    assert_agrees(fit(make(), as_category_frame), as_category_frame)


@each_classifier
def test_curved_preprocessing_is_right_on_the_knots(make):
    model = make_pipeline(FunctionTransformer(np.arcsinh), "passthrough", make())
    assert_agrees(fit(model, as_array), as_array, rows=knot_rows())


def test_preprocessing_that_refuses_nan_in_one_column():
    complete = ~np.isnan(ROWS[:, 3])
    model = encoded(RandomForestClassifier(**FEW), OneHotEncoder(), SimpleImputer())
    model.fit(as_text_frame(ROWS[complete]), RISK[complete] > 0)
    assert_agrees(model, as_text_frame, rows=ROWS[complete])


def test_constant_and_empty_columns():
    rows = ROWS.copy()
    rows[:, 0], rows[:, 1] = np.nan, 80
    model = fit(make_pipeline(SimpleImputer(), RandomForestClassifier(**FEW)), as_array)
    assert_agrees(model, as_array, rows=rows, knots=[np.array([]), np.array([80.0]), *KNOTS[2:]])


def test_xgboost_stops_at_its_best_iteration():
    model = xgboost(n_estimators=50, early_stopping_rounds=3, learning_rate=1)
    model.fit(ROWS[:400], RISK[:400] > 0, eval_set=[(ROWS[400:], RISK[400:] > 0)], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_agrees(model, np.asarray)


@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_lightgbm_stops_at_its_best_iteration():
    model = lightgbm(n_estimators=50, early_stopping_round=3, learning_rate=1)
    model.fit(ROWS[:400], RISK[:400] > 0, eval_set=[(ROWS[400:], RISK[400:] > 0)])
    assert model.best_iteration_ < 50
    assert_agrees(model, np.asarray)


def test_wrappers():
    tree = DecisionTreeClassifier(max_depth=4)
    search = GridSearchCV(tree, {"max_depth": [2, 3]}, cv=2)
    for model in (
        fit(make_pipeline(StandardScaler(), search), as_array),
        fit(TunedThresholdClassifierCV(make_pipeline(StandardScaler(), tree), cv=2), as_array),
        FixedThresholdClassifier(FrozenEstimator(fit(tree, as_array))),
    ):
        assert_agrees(model, as_array)


class CustomForest(RandomForestClassifier):
    pass


UNSUPPORTED = {
    "pca": lambda: make_pipeline(SimpleImputer(), PCA(), RandomForestClassifier(**FEW)),
    "polynomial": lambda: make_pipeline(SimpleImputer(), PolynomialFeatures(), xgboost()),
    "neighbours": lambda: make_pipeline(KNNImputer(), RandomForestClassifier(**FEW)),
    "not monotone": lambda: make_pipeline(FunctionTransformer(np.cos), DecisionTreeClassifier()),
    "linear": lambda: make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()),
    "subclass": lambda: CustomForest(**FEW),
    "dart": lambda: xgboost(booster="dart", rate_drop=0.5),
    "linear leaves": lambda: lightgbm(linear_tree=True),
    "square root link": lambda: lightgbm("Regressor", reg_sqrt=True),
}


@pytest.mark.parametrize("make", UNSUPPORTED.values(), ids=UNSUPPORTED)
def test_unsupported_models_are_refused(make):
    with pytest.raises(Unreadable):
        read(fit(make(), as_array), as_array)


@pytest.mark.parametrize("name", ["histogram", "xgboost", "lightgbm"])
def test_boosting_over_three_classes_is_refused(name):
    model = CLASSIFIERS[name]().fit(as_array(ROWS), np.digitize(RISK, [-1, 1]))
    with pytest.raises(Unreadable):
        read(model, as_array)


def test_a_declined_fast_path_is_logged_with_its_reason(caplog, monkeypatch):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)).round(2)).add_prefix("x")

    def logged(model):
        caplog.clear()
        with caplog.at_level("INFO", "recourse_graph"):
            RecoursePlanner(model, True, constraints=Constraints()).fit(table)
        return caplog.text

    forest = RandomForestClassifier(5).fit(table, table["x0"] > 0)
    assert logged(forest) == ""
    assert "mixes columns" in logged(
        make_pipeline(PCA(), clone(forest)).fit(table, table["x0"] > 0)
    )
    predict = forest.predict_proba
    monkeypatch.setattr(forest, "predict_proba", lambda rows: 0.9 * predict(rows))
    assert "scores differ from its own by up to 0.1" in logged(forest)
