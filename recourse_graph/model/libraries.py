"""What is known about each modelling library: a model's columns, its classes, and how to call it.

A library is recognised by the names of a model's types, so none is imported to find out.
"""

import json
import re
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from recourse_graph.messages import plain
from recourse_graph.table.sources import open_table

# The names that libraries make up for the columns of an array.
_INVENTED_NAMES = "{}", "Column_{}", "feature_{:04d}"
# Where a fitted wrapper keeps the model, or the models, that it hands its input to.
_WRAPPED = (
    "best_estimator_", "calibrated_classifiers_", "regressor_", "estimators_", "estimator_",
    "estimator",
)  # fmt: skip
# In a formula's term: a quoted name, or a word that is neither a function nor a module.
_VARIABLE = re.compile(r"""(?P<quote>['"`])(.+?)(?P=quote)|(?<![\w.])([^\W\d]\w*)(?![\w(.])""")
_TORCH_ADVICE = (
    "A PyTorch module takes tensors, so pass a function such as "
    "lambda table: net.eval()(torch.tensor(table.to_numpy('float32'))).sigmoid().detach()."
)


class Inputs(NamedTuple):
    """The columns that a model was fitted on, as far as it says."""

    names: Sequence[Hashable] = ()
    width: int = 0
    codes: Sequence[int] = ()  # positions of those that it reads as categories


class Model(NamedTuple):
    """A model of any library, seen alike."""

    original: Any
    predict: Callable[[Any], Any]
    # What `predict` returns. "either" is a number that may be the probability of the second class,
    # or a row of probabilities; the target says which.
    output: Literal["probabilities", "decisions", "number", "either"]
    classes: Sequence[Any] = ()
    inputs: Inputs = Inputs()
    advice: str = ""  # for when it cannot score the table


def type_name(model: Any) -> str:
    """Name the exact type, such as ``sklearn.Pipeline``, without importing its library."""
    return _short_name(type(model))


def read_model(model: Any, offered: Collection[Hashable] = ()) -> Model:
    """`offered` are the columns of the user's table."""
    reader = next((_READERS[kind] for kind in _kinds(model) if kind in _READERS), _read_estimator)
    found = reader(model, offered)
    names = list(map(str, found.inputs.names))
    invented = any(names == list(map(form.format, range(len(names)))) for form in _INVENTED_NAMES)
    if invented and not set(names) <= set(map(str, offered)):
        return found._replace(inputs=found.inputs._replace(names=()))
    return found


def model_spellings(names: Collection[Hashable]) -> dict[str, Hashable]:
    """A table's columns under the names that models keep; LightGBM's have no spaces."""
    return {str(name).replace(" ", "_"): name for name in names} | {str(n): n for n in names}


def pipeline_steps(model: Any) -> list[Any]:
    """The steps that a pipeline runs to predict, so not its samplers; none for another model."""
    steps = [step for _, step in model.steps] if "sklearn.Pipeline" in _kinds(model) else []
    return [s for s in steps if s not in (None, "passthrough") and not hasattr(s, "fit_resample")]


def own_cutoff(model: Any, positions: Collection[int]) -> float:
    """The score from which a threshold-tuned classifier predicts these classes; else 0."""
    model = _last_estimator(model)
    cutoff = getattr(model, "best_threshold_", getattr(model, "threshold", None))
    if not hasattr(model, "response_method") or not isinstance(cutoff, Real):
        return 0.0
    if not hasattr(model, "predict_proba"):
        cutoff = expit(float(cutoff))
    elif model.response_method == "decision_function":
        raise ValueError(
            "The model's cut-off is on its decision function, but plans use its probabilities; "
            "pass threshold= to say which probability is enough."
        )
    positive = getattr(model, "pos_label", None)
    position = 1 if positive is None else list(model.classes_).index(positive)
    return float(cutoff) if position in positions else 1 - float(cutoff) + 1e-12


def _short_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def _kinds(model: Any) -> list[str]:
    return list(map(_short_name, type(model).__mro__))


def _last_estimator(model: Any) -> Any:
    """The estimator that decides, inside any pipelines and parameter searches."""
    if steps := pipeline_steps(model):
        return _last_estimator(steps[-1])
    return _last_estimator(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def _read_estimator(model: Any, offered: Collection[Hashable]) -> Model:
    """scikit-learn, any library that follows its conventions, and plain functions."""
    classes = getattr(model, "classes_", None)
    if classes is None and hasattr(model, "__sklearn_tags__"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model, msg="The model (%(name)s) is not fitted; call its fit first.")
    inputs = _estimator_inputs(model)
    if classes is not None and len(classes):  # CatBoost gives a regressor an empty list
        return _read_classifier(model)._replace(inputs=inputs)
    if hasattr(model, "predict_proba"):
        raise ValueError("The model has predict_proba but no classes_; fit it first.")
    if callable(model):
        return Model(model, model, "either", inputs=inputs)
    if hasattr(model, "predict"):
        return Model(model, _method(model, "predict"), "number", inputs=inputs)
    raise TypeError(
        "model must be a fitted classifier, a regressor or a scoring function, not "
        f"{type(model).__name__}. Wrap any other model in a function from a table to scores."
    )


def _read_classifier(model: Any) -> Model:
    if any(np.ndim(label) for label in model.classes_):
        raise ValueError("The model has several outputs; wrap the wanted one in a function.")
    classes = [plain(label) for label in model.classes_]
    if hasattr(model, "predict_proba"):
        return Model(model, _method(model, "predict_proba"), "probabilities", classes)
    if not hasattr(model, "decision_function"):
        raise TypeError("The classifier needs predict_proba or decision_function.")
    shape = getattr(_last_estimator(model), "decision_function_shape", None)
    if shape == "ovo" and len(classes) > 2:
        raise ValueError('The model scores pairs of classes; set decision_function_shape="ovr".')
    return Model(model, _method(model, "decision_function"), "decisions", classes)


def _method(model: Any, name: str) -> Callable[[Any], Any]:
    """Looked up at each call, so that the model as it then is has the last word."""
    return lambda table: getattr(model, name)(table)


def _estimator_inputs(model: Any) -> Inputs:
    """Wrappers pass on only scikit-learn's own attributes, so ask the model inside them too."""
    kinds = _kinds(model)
    if "catboost.CatBoost" in kinds and model.is_fitted():
        names = model.feature_names_
        return Inputs(names, len(names), model.get_cat_feature_indices())
    names = list(getattr(model, "feature_names_in_", ()))
    width = len(names) or getattr(model, "n_features_in_", None) or 0
    if "lightgbm.LGBMModel" in kinds and width:
        return Inputs(names, width, _lightgbm_codes(model.booster_.dump_model(num_iteration=1)))
    if "sklearn.BaseHistGradientBoosting" in kinds and width:
        return Inputs(names, width, np.flatnonzero(model.is_categorical_).tolist())
    if hasattr(model, "feature_types_in_"):  # explainable boosting
        types = model.feature_types_in_
        return Inputs(names, width, [j for j, kind in enumerate(types) if kind != "continuous"])
    inner = _first_inner_model(model)
    inside = Inputs() if inner is None else _estimator_inputs(inner)
    same = list(inside.names) == names if names else width in (0, inside.width)
    return inside if same and inside.width else Inputs(names, width)


def _first_inner_model(model: Any) -> Any:
    if steps := pipeline_steps(model):
        return steps[0]
    if not type_name(model).startswith("sklearn."):
        return None  # another class may do anything to a table before it hands it on
    inner = next((getattr(model, name) for name in _WRAPPED if hasattr(model, name)), None)
    return inner[0] if isinstance(inner, list) and inner else inner


def _read_catboost(model: Any, offered: Collection[Hashable]) -> Model:
    if not model.is_fitted():
        raise ValueError(f"The model ({type(model).__name__}) is not fitted; call its fit first.")
    classes, inputs = [plain(label) for label in model.classes_], _estimator_inputs(model)
    if model.get_all_params().get("loss_function") == "CrossEntropy":  # fitted on probabilities
        classes = classes or [0, 1]

    def predict(table: Any, **options: str) -> Any:
        return model.predict(table if isinstance(table, np.ndarray) else _pandas(table), **options)

    if not classes:
        return Model(model, predict, "number", inputs=inputs)
    return Model(
        model, partial(predict, prediction_type="Probability"), "probabilities", classes, inputs
    )


def _read_lightgbm(booster: Any, offered: Collection[Hashable]) -> Model:
    dump = booster.dump_model(num_iteration=1)
    inputs = Inputs(dump["feature_names"], booster.num_feature(), _lightgbm_codes(dump))
    objective = dump.get("objective", "").partition(" ")[0]
    if objective.startswith("multiclass"):
        return Model(booster, booster.predict, "probabilities", range(dump["num_class"]), inputs)
    if objective in ("binary", "cross_entropy"):
        return Model(booster, booster.predict, "either", (0, 1), inputs)
    return Model(booster, booster.predict, "number", inputs=inputs)


def _lightgbm_codes(dump: dict[str, Any]) -> list[int]:
    used = dump["feature_infos"]
    return [j for j, name in enumerate(dump["feature_names"]) if used.get(name, {}).get("values")]


def _read_xgboost(booster: Any, offered: Collection[Hashable]) -> Model:
    from xgboost import DMatrix

    learner = json.loads(booster.save_config())["learner"]
    objective = learner["objective"]["name"]
    codes = [j for j, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    inputs = Inputs(booster.feature_names or (), booster.num_features(), codes)

    def predict(table: Any, raw: bool = False) -> np.ndarray:
        matrix = DMatrix(table, enable_categorical=True)
        return booster.predict(matrix, output_margin=raw, validate_features=False)

    if objective.startswith("multi:"):  # of which one would predict labels
        classes = range(int(learner["learner_model_param"]["num_class"]))
        return Model(
            booster, lambda t: softmax(predict(t, True), axis=1), "probabilities", classes, inputs
        )
    if objective in ("binary:logistic", "reg:logistic"):
        return Model(booster, predict, "either", (0, 1), inputs)
    return Model(booster, predict, "number", inputs=inputs)


def _read_statsmodels(results: Any, offered: Collection[Hashable]) -> Model:
    model = results.model
    read = _formula_call if hasattr(model, "formula") else _matrix_call
    predict, inputs = read(results, offered)
    kinds = _kinds(model) + _kinds(getattr(model, "family", None))
    if "statsmodels.MultinomialModel" in kinds:
        classes = [_level(name) for name in model._ynames_map.values()]
        return Model(results, predict, "probabilities", classes, inputs)
    if not {"statsmodels.BinaryModel", "statsmodels.Binomial"}.intersection(kinds):
        return Model(results, predict, "number", inputs=inputs)
    # Given text or booleans, a formula makes a column for each level, and predicts the first.
    outcomes = model.endog_names if isinstance(model.endog_names, list) else []
    levels = [_level(name) for name in reversed(outcomes) if str(name).endswith("]")]
    return Model(results, predict, "either", levels or (0, 1), inputs)


def _level(name: str) -> Any:
    """The label behind a statsmodels outcome, such as ``died[True]`` or ``2``."""
    text = re.sub(r"^[^\[]*\[(.*)\]$", r"\1", name)
    if re.fullmatch(r"-?\d+(\.0)?", text):
        return int(float(text))
    return {"True": True, "False": False}.get(text, text)


def _formula_call(results: Any, offered: Collection[Hashable]) -> tuple[Callable[..., Any], Inputs]:
    def variables(terms: Sequence[str]) -> set[str]:
        return {quoted or word for term in terms for _, quoted, word in _VARIABLE.findall(term)}

    terms = [re.sub(r"(?<=\))\[.*?\]|\[[^'\"]*?\]", "", term) for term in results.model.exog_names]
    used = variables(terms)
    coded = variables(re.findall(r"\bC\((Q\(.*?\)|\w+(?=[,)]))", " ".join(terms)))
    names = [name for name in results.model.data.frame if name in used]
    codes = [j for j, name in enumerate(names) if name in coded]
    return lambda table: results.predict(_pandas(table)), Inputs(names, len(names), codes)


def _matrix_call(results: Any, offered: Collection[Hashable]) -> tuple[Callable[..., Any], Inputs]:
    """Without a formula it predicts by position, and expects the column of ones for a constant."""
    data = results.model.data
    named = isinstance(data.orig_exog, pd.DataFrame)
    names = list(data.orig_exog.columns) if named else []
    width, constant = data.orig_exog.shape[1], data.const_idx
    if constant is None:
        return lambda table: results.predict(_floats(table)), Inputs(names, width)
    ones = np.asarray(data.orig_exog)[0, constant]

    def predict(table: Any) -> Any:
        matrix = _floats(table)
        if matrix.shape[1] < width:
            matrix = np.insert(matrix, constant, ones, axis=1)
        elif (matrix[:, constant] != ones).any():
            raise ValueError(
                f"column {constant + 1} of X is not its constant; X must hold just the columns "
                "that it was trained on, in the same order"
            )
        return results.predict(matrix)

    by_name = named and any(isinstance(name, str) for name in offered)
    if names[constant] in offered if by_name else len(offered) == width:
        return predict, Inputs(names, width)
    return predict, Inputs(names[:constant] + names[constant + 1 :], width - 1)


def _read_skorch(net: Any, offered: Collection[Hashable]) -> Model:
    if not net.initialized_:
        raise ValueError(f"The model ({type(net).__name__}) is not fitted; call its fit first.")
    precision = str(next(net.module_.parameters()).dtype).removeprefix("torch.")
    found = _read_classifier(net) if hasattr(net, "classes_") else Model(net, net.predict, "number")
    return found._replace(
        predict=lambda table: found.predict(_floats(table).astype(precision)),
        advice="A skorch net gets X as one array, so X must hold just its inputs, in their order.",
    )


def _read_torch(module: Any, offered: Collection[Hashable]) -> Model:
    return _read_estimator(module, offered)._replace(advice=_TORCH_ADVICE)


def _pandas(table: Any) -> pd.DataFrame:
    return table if isinstance(table, pd.DataFrame) else pd.DataFrame(open_table(table, "X").cells)


def _floats(table: Any) -> np.ndarray:
    if isinstance(table, np.ndarray):
        return table.astype(np.float64)
    return _pandas(table).to_numpy(np.float64, na_value=np.nan)


_READERS: dict[str, Callable[[Any, Collection[Hashable]], Model]] = {
    "catboost.CatBoost": _read_catboost,
    "lightgbm.Booster": _read_lightgbm,
    "xgboost.Booster": _read_xgboost,
    "statsmodels.ResultsWrapper": _read_statsmodels,
    "statsmodels.Results": _read_statsmodels,
    "skorch.NeuralNet": _read_skorch,
    "torch.Module": _read_torch,
}
