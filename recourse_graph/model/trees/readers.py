"""Read each library's fitted trees into one form, over the features that the trees see."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.model.libraries import type_name


class Unreadable(Exception):
    """The model cannot be read as trees. The message says why."""


class Nodes(NamedTuple):
    """One or more trees. A feature at or below the threshold goes left."""

    feature: np.ndarray  # -1 at a leaf
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    left_sets: dict[int, np.ndarray]  # the categories that go left, for nodes that split by set


class Ensemble(NamedTuple):
    """Trees whose leaves add up to the score, or to its log-odds if ``logistic``."""

    roots: np.ndarray
    nodes: Nodes
    logistic: bool
    features: Callable[[Any], np.ndarray]  # the estimator's input as its trees see it


def read_ensemble(estimator: Any, classes: np.ndarray | None) -> Ensemble:
    """Read a bare estimator, or raise `Unreadable`."""
    reader = _READERS.get(type_name(estimator))
    if reader is None:
        raise Unreadable(f"{type_name(estimator)} is not a known tree ensemble")
    return reader(estimator, classes)


def float32_threshold(threshold: np.ndarray) -> np.ndarray:
    """Return the largest float64 values that are at most ``threshold`` once cast to float32."""
    with np.errstate(over="ignore"):
        below = threshold.astype(np.float32)
        below = np.where(below > threshold, np.nextafter(below, np.float32(-np.inf)), below)
        halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
        return np.where(halfway.astype(np.float32) > below, np.nextafter(halfway, -np.inf), halfway)


def _dense(table: Any) -> np.ndarray:
    return np.asarray(table.toarray() if hasattr(table, "toarray") else table, dtype=np.float64)


def _join(trees: list[Nodes]) -> tuple[np.ndarray, Nodes]:
    """Number the nodes of all trees in one sequence; return the roots and the nodes."""
    sizes = [len(tree.feature) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    feature, threshold, left, right, missing_left, value = (
        np.concatenate(field) for field in zip(*(tree[:-1] for tree in trees), strict=True)
    )
    offset = np.repeat(roots, sizes)
    is_leaf = feature < 0
    return roots, Nodes(
        np.where(is_leaf, -1, feature),
        threshold,
        np.where(is_leaf, -1, left + offset),
        np.where(is_leaf, -1, right + offset),
        missing_left.astype(bool),
        np.where(is_leaf, value, 0.0),
        {
            root + node: members
            for root, tree in zip(roots, trees, strict=True)
            for node, members in tree.left_sets.items()
        },
    )


def _boosted(
    trees: list[Nodes],
    classes: np.ndarray | None,
    *,
    base: float = 0.0,
    scale: float = 1.0,
    features: Callable[[Any], np.ndarray] = _dense,
) -> Ensemble:
    """Build the ensemble for ``scale * (base + leaves)``: a prediction, or class 1's log-odds."""
    if classes is not None:
        if len(classes) != 1:
            raise Unreadable("the target is a set of boosted classes")
        scale = scale if classes[0] == 1 else -scale
    roots, nodes = _join(trees)
    first_leaves = np.flatnonzero(trees[0].feature < 0)
    nodes.value[first_leaves] += base
    return Ensemble(roots, nodes._replace(value=scale * nodes.value), classes is not None, features)


def _set_bits(words: np.ndarray) -> np.ndarray:
    """List the members of a bitset stored as 32-bit words."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))


def _category_codes(table: Any, known_levels: list[list[Any]] | None = None) -> Any:
    """Replace pandas category columns by codes, counted in ``known_levels`` if given."""
    if type_name(table) != "pandas.DataFrame":
        return table
    coded = table.copy()
    for position, name in enumerate(table.select_dtypes("category")):
        column = table[name]
        if known_levels:
            column = column.cat.set_categories(known_levels[position])
        coded[name] = column.cat.codes.where(column.notna())
    return coded.to_numpy(dtype=np.float64, na_value=np.nan)


def _sklearn_tree(tree: Any, value: np.ndarray) -> Nodes:
    return Nodes(
        tree.feature,
        float32_threshold(tree.threshold),
        tree.children_left,
        tree.children_right,
        tree.missing_go_to_left,
        value,
        {},
    )


def _read_forest(model: Any, classes: np.ndarray | None) -> Ensemble:
    if model.n_outputs_ != 1:
        raise Unreadable("it has several outputs")
    members = getattr(model, "estimators_", [model])
    trees = []
    for member in members:
        values = member.tree_.value[:, 0]
        score = values[:, 0] if classes is None else values[:, classes].sum(axis=1)
        trees.append(_sklearn_tree(member.tree_, score / len(members)))
    return Ensemble(*_join(trees), logistic=False, features=_dense)


def _read_gradient_boosting(model: Any, classes: np.ndarray | None) -> Ensemble:
    if model.estimators_.shape[1] != 1 or model.init not in (None, "zero"):
        raise Unreadable("it has three or more classes, or starts from an estimator of its own")
    trees = [
        _sklearn_tree(member.tree_, model.learning_rate * member.tree_.value[:, 0, 0])
        for member in model.estimators_[:, 0]
    ]
    base = model._raw_predict_init(np.zeros((1, model.n_features_in_))).item()
    return _boosted(trees, classes, base=base, scale=2.0 if model.loss == "exponential" else 1.0)


def _histogram_tree(predictor: Any) -> Nodes:
    nodes = predictor.nodes
    return Nodes(
        np.where(nodes["is_leaf"], -1, nodes["feature_idx"]),
        nodes["num_threshold"],
        nodes["left"],
        nodes["right"],
        nodes["missing_go_to_left"],
        nodes["value"],
        {
            int(node): _set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
            for node in np.flatnonzero(nodes["is_categorical"])
        },
    )


def _read_histogram_boosting(model: Any, classes: np.ndarray | None) -> Ensemble:
    losses = ("log_loss", "squared_error", "absolute_error", "quantile")
    if model.n_trees_per_iteration_ != 1 or model.loss not in losses:
        raise Unreadable(f"it has three or more classes, or its loss ({model.loss}) has a link")
    return _boosted(
        [_histogram_tree(predictor) for (predictor,) in model._predictors],
        classes,
        base=model._baseline_prediction.item(),
        features=partial(model._preprocess_X, reset=False),
    )


def _xgboost_tree(tree: dict[str, Any]) -> Nodes:
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    condition = np.array(tree["split_conditions"], dtype=np.float32)  # the value, at a leaf
    by_set = np.array(tree["split_type"], dtype=bool)  # XGBoost sends a set's members right
    segments = zip(
        tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
    )
    return Nodes(
        np.where(left < 0, -1, tree["split_indices"]),
        float32_threshold(np.nextafter(condition, np.float32(-np.inf))),  # its test is a strict <
        np.where(by_set, right, left),
        np.where(by_set, left, right),
        np.array(tree["default_left"], dtype=bool) ^ by_set,
        condition.astype(np.float64),
        {node: np.array(tree["categories"][at : at + size]) for node, at, size in segments},
    )


def _xgboost_features(table: Any, missing: float) -> np.ndarray:
    if hasattr(table, "tocoo"):  # what a sparse matrix leaves out is missing, not zero
        stored = table.tocoo()
        features = np.full(stored.shape, np.nan)
        features[stored.row, stored.col] = stored.data
    else:
        features = _dense(_category_codes(table))
    return np.where(features == missing, np.nan, features)


def _read_xgboost(model: Any, classes: np.ndarray | None) -> Ensemble:
    booster = model.get_booster()
    if hasattr(booster, "best_iteration"):  # which the booster's own predict passes by
        booster = booster[: booster.best_iteration + 1]
    return _read_xgboost_booster(booster, classes, model.missing)


def _read_xgboost_booster(
    booster: Any, classes: np.ndarray | None, missing: float = np.nan
) -> Ensemble:
    learner = json.loads(booster.save_raw("json"))["learner"]
    parameters = learner["learner_model_param"]
    identity = (
        "reg:squarederror",
        "reg:absoluteerror",
        "reg:pseudohubererror",
        "reg:quantileerror",
    )
    if (
        learner["objective"]["name"] not in (identity if classes is None else ("binary:logistic",))
        or learner["gradient_booster"]["name"] != "gbtree"
        or "weight_drop" in learner["gradient_booster"]["model"]  # dart, in newer releases
        or int(parameters["num_target"]) != 1
    ):
        raise Unreadable("it is not plain trees with one binary or plain numeric output")
    base = float(parameters["base_score"].strip("[]"))
    return _boosted(
        [_xgboost_tree(tree) for tree in learner["gradient_booster"]["model"]["trees"]],
        classes,
        base=base if classes is None else np.log(base / (1 - base)),
        features=partial(_xgboost_features, missing=missing),
    )


def _lightgbm_fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _lightgbm_tree(fields: dict[str, str]) -> Nodes:
    def numbers(name: str, dtype: type = np.int64) -> np.ndarray:
        return np.array(fields.get(name, "").split(), dtype=dtype)

    threshold, leaves = numbers("threshold", np.float64), numbers("leaf_value", np.float64)

    def padded(of_splits: np.ndarray) -> np.ndarray:
        return np.concatenate([of_splits, np.full(len(leaves), -1)])

    def children(name: str) -> np.ndarray:
        child = numbers(name)  # leaf k is written as ~k; here the leaves follow the splits
        return padded(np.where(child < 0, len(threshold) + ~child, child))

    flags = numbers("decision_type")
    by_set, default_left, learned_missing = flags & 1 > 0, flags & 2 > 0, flags >> 2 > 0
    missing_left = ~by_set & np.where(learned_missing, default_left, threshold >= 0)
    bitsets = np.split(numbers("cat_threshold"), numbers("cat_boundaries")[1:-1])
    return Nodes(
        padded(numbers("split_feature")),
        padded(threshold),
        children("left_child"),
        children("right_child"),
        padded(missing_left),
        np.concatenate([np.zeros(len(threshold)), leaves]),
        {int(node): _set_bits(bitsets[int(threshold[node])]) for node in np.flatnonzero(by_set)},
    )


def _read_lightgbm(model: Any, classes: np.ndarray | None) -> Ensemble:
    booster = getattr(model, "booster_", model)
    text = booster.model_to_string()  # stops at the best iteration, as predict does
    header, *trees = map(_lightgbm_fields, text.partition("end of trees")[0].split("\nTree="))
    objective, _, slope = header.get("objective", "").partition(" sigmoid:")
    identity = ("regression", "regression_l1", "huber", "fair", "quantile", "mape")
    is_linear = any(tree.get("is_linear") == "1" for tree in trees)
    if is_linear or objective not in (identity if classes is None else ("binary",)):
        raise Unreadable("it is not plain trees with one binary or plain numeric output")
    zero_is_missing = "[zero_as_missing: 1]" in text

    def features(table: Any) -> np.ndarray:
        values = _dense(_category_codes(table, booster.pandas_categorical))
        return np.where(values == 0, np.nan, values) if zero_is_missing else values

    return _boosted(
        [_lightgbm_tree(tree) for tree in trees],
        classes,
        scale=float(slope or 1) / (len(trees) if "average_output" in header else 1),
        features=features,
    )


_READERS: dict[str, Callable[[Any, np.ndarray | None], Ensemble]] = {
    family + task: reader
    for family, reader in {
        "sklearn.DecisionTree": _read_forest,
        "sklearn.ExtraTree": _read_forest,
        "sklearn.RandomForest": _read_forest,
        "sklearn.ExtraTrees": _read_forest,
        "sklearn.GradientBoosting": _read_gradient_boosting,
        "sklearn.HistGradientBoosting": _read_histogram_boosting,
        "xgboost.XGB": _read_xgboost,
        "xgboost.XGBRF": _read_xgboost,
        "lightgbm.LGBM": _read_lightgbm,
    }.items()
    for task in ("Classifier", "Regressor")
} | {"xgboost.Booster": _read_xgboost_booster, "lightgbm.Booster": _read_lightgbm}
