"""What the user wants of the model, as a range of scores."""

import math
from collections.abc import Callable, Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.messages import listing, plain, show
from recourse_graph.rules.conditions import phrase, read_condition

DEFAULT_THRESHOLD = 0.5


class Goal(NamedTuple):
    target: Any  # a label, a frozenset of labels, or (low, high)
    threshold: float | None  # None for a range

    @property
    def limits(self) -> tuple[float, float]:
        low, high = self.target if self.threshold is None else (self.threshold, None)
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)

    def met(self, scores: np.ndarray) -> np.ndarray:
        low, high = self.limits
        return (scores >= low) & (scores <= high)

    def shortfall(self, scores: np.ndarray) -> np.ndarray:
        """How far each score is from the goal; negative inside it."""
        low, high = self.limits
        return np.maximum(low - scores, scores - high)

    def __str__(self) -> str:
        if self.threshold is None:
            return f"a score {'of ' * (None in self.target)}{phrase(self.target)}"
        labels = phrase(self.target) if isinstance(self.target, frozenset) else show(self.target)
        return f"a score of at least {show(self.threshold)} for class {labels}"


def read_goal(model: Any, target: Any, threshold: Any) -> Goal:
    """Check the target and threshold against the kind of model."""
    _require_fitted(model)
    if isinstance(target, list) and not hasattr(model, "classes_") and not callable(model):
        target = tuple(target)  # a regressor has no labels to list
    is_range = isinstance(target, tuple)
    if hasattr(model, "classes_"):
        if is_range:
            raise ValueError(
                f"target: a classifier takes a class label or a set of labels, not {target!r}."
            )
        _require_scores(model)
    elif hasattr(model, "predict_proba"):
        raise ValueError("The model has predict_proba but no classes_; fit it first.")
    elif not callable(model) and not hasattr(model, "predict"):
        raise TypeError(
            "model must be a fitted classifier, a regressor or a scoring function, "
            f"not {type(model).__name__}."
        )
    elif not callable(model) and not is_range:
        raise ValueError(
            f"target: a regressor takes a range (low, high), not the label {target!r}."
        )
    if is_range:
        return _read_range(target, threshold)
    several = isinstance(target, Set | list | np.ndarray)
    target = frozenset(plain(label) for label in target) if several else plain(target)
    classes = class_positions(model, target)
    if threshold is None:
        return Goal(target, max(DEFAULT_THRESHOLD, _own_cutoff(_last_estimator(model), classes)))
    if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise ValueError(f"threshold: expected a number from 0 to 1, got {threshold!r}.")
    return Goal(target, float(threshold))


def class_positions(model: Any, target: Any) -> np.ndarray | None:
    """Which of the model's outputs add up to the score; None for a range."""
    if isinstance(target, tuple):
        return None
    labels = target if isinstance(target, frozenset) else {target}
    if not hasattr(model, "classes_"):
        if labels and all(isinstance(label, int) and label >= 0 for label in labels):
            return np.array(sorted(labels), dtype=np.intp)
        raise ValueError(
            "target: a scoring function takes a range (low, high) or the position of a class "
            f"in its output, not {target!r}."
        )
    if any(np.ndim(label) for label in model.classes_):
        raise ValueError("The model has several outputs; wrap the wanted one in a function.")
    known = [plain(label) for label in model.classes_]
    if not labels or any(label not in known for label in labels):
        raise ValueError(f"target: {target!r} is not among the model's classes {listing(known)}.")
    return np.array(sorted(known.index(label) for label in labels))


def score_function(model: Any, target: Any) -> Callable[[Any], np.ndarray]:
    """A function from the model's own kind of table to one score for each row."""
    classes: Any = class_positions(model, target)
    n_classes = len(getattr(model, "classes_", ()))

    def score(table: Any) -> np.ndarray:
        if not n_classes:
            call = model if callable(model) else model.predict
            output = np.asarray(call(table), dtype=np.float64)
            output = output[:, 0] if output.shape[1:] == (1,) else output
            if classes is None or output.ndim == 0:
                return _shaped(output, (len(table),))
            if np.any((output < 0) | (output > 1)):
                raise ValueError(
                    "The function returned a score outside 0 to 1; give target=(low, high)."
                )
            output = np.column_stack([1 - output, output]) if output.ndim == 1 else output
            output = _shaped(output, (len(table), max(output.shape[-1], classes[-1] + 1)))
        elif hasattr(model, "predict_proba"):
            output = _shaped(np.asarray(model.predict_proba(table)), (len(table), n_classes))
        else:
            decision = np.asarray(model.decision_function(table), dtype=np.float64)
            decision = np.column_stack([0 * decision, decision]) if decision.ndim == 1 else decision
            decision = _shaped(decision, (len(table), n_classes))
            rivals = decision.max(
                axis=1, initial=-np.inf, where=~np.isin(range(n_classes), classes)
            )
            return _sigmoid(decision[:, classes].max(axis=1) - rivals)
        return output[:, classes].sum(axis=1, dtype=np.float64)

    return score


def _require_scores(model: Any) -> None:
    if hasattr(model, "predict_proba"):
        return
    if not hasattr(model, "decision_function"):
        raise TypeError("The classifier needs predict_proba or decision_function.")
    shape = getattr(_last_estimator(model), "decision_function_shape", None)
    if shape == "ovo" and len(model.classes_) > 2:
        raise ValueError('The model scores pairs of classes; set decision_function_shape="ovr".')


def _last_estimator(model: Any) -> Any:
    """The estimator that decides, inside any pipelines and parameter searches."""
    if isinstance(steps := getattr(model, "steps", None), list):
        return _last_estimator(steps[-1][1])
    return _last_estimator(model.best_estimator_) if hasattr(model, "best_estimator_") else model


def _shaped(output: np.ndarray, expected: tuple[int, ...]) -> np.ndarray:
    if output.shape != expected:
        raise ValueError(f"The model returned the shape {output.shape}; expected {expected}.")
    return output


def _sigmoid(value: Any) -> Any:
    return np.exp(-np.logaddexp(0, -value))


def _read_range(target: tuple[Any, ...], threshold: Any) -> Goal:
    low, high = read_condition(target, "target")
    ends = [end for end in (low, high) if end is not None]
    if not ends or not all(isinstance(end, Real) for end in ends):
        raise ValueError(f"target: expected numbers (low, high), one may be None; got {target!r}.")
    if threshold is not None:
        raise ValueError("threshold applies to classes; with target=(low, high), leave it out.")
    return Goal((low, high), None)


def _require_fitted(model: Any) -> None:
    if hasattr(model, "__sklearn_tags__") and not hasattr(model, "classes_"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model, msg="The model (%(name)s) is not fitted; call its fit first.")


def _own_cutoff(model: Any, classes: np.ndarray | None) -> float:
    """The score from which a threshold-tuned classifier predicts the target; else 0."""
    cutoff = getattr(model, "best_threshold_", getattr(model, "threshold", None))
    if not hasattr(model, "response_method") or not isinstance(cutoff, Real) or classes is None:
        return 0.0
    if not hasattr(model, "predict_proba"):
        cutoff = _sigmoid(float(cutoff))
    elif model.response_method == "decision_function":
        raise ValueError(
            "The model's cut-off is on its decision function, but plans use its probabilities; "
            "pass threshold= to say which probability is enough."
        )
    positive = getattr(model, "pos_label", None)
    position = 1 if positive is None else list(model.classes_).index(positive)
    return float(cutoff) if position in classes else 1 - float(cutoff) + 1e-12
