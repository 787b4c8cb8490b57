"""What the user wants of the model, as a range of scores."""

import math
from collections.abc import Set
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from recourse_graph.messages import listing, plain, show
from recourse_graph.model.libraries import Model, own_cutoff
from recourse_graph.rules.conditions import phrase, read_condition

DEFAULT_THRESHOLD = 0.5
PROBABILITY_SLACK = 1e-5  # float32 rounding can leave a probability just outside 0 to 1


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


def read_goal(model: Model, target: Any, threshold: Any) -> Goal:
    """Check the target and threshold against the kind of model."""
    if isinstance(target, list) and _is_listed_range(model, target):
        target = tuple(target)
    if isinstance(target, tuple):
        if model.output in ("probabilities", "decisions"):
            raise ValueError(
                f"target: a classifier takes a class label or a set of labels, not {target!r}."
            )
        return _read_range(target, threshold)
    if model.output == "number":
        raise ValueError(
            f"target: a regressor takes a range (low, high), not the label {target!r}."
        )
    several = isinstance(target, Set | list | np.ndarray)
    target = frozenset(plain(label) for label in target) if several else plain(target)
    classes: Any = class_positions(model, target)
    if threshold is None:
        return Goal(target, max(DEFAULT_THRESHOLD, own_cutoff(model.original, classes)))
    if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise ValueError(f"threshold: expected a number from 0 to 1, got {threshold!r}.")
    return Goal(target, float(threshold))


def _is_listed_range(model: Model, target: list[Any]) -> bool:
    """Whether a list is two ends rather than labels. Both labels of two would be no goal."""
    is_binary = model.output == "either" and bool(model.classes)
    return model.output == "number" or (is_binary and len(target) == 2)


def class_positions(model: Model, target: Any) -> np.ndarray | None:
    """Which of the model's outputs add up to the score; None for a range."""
    if isinstance(target, tuple):
        return None
    labels, known = target if isinstance(target, frozenset) else {target}, list(model.classes)
    if not known:
        if labels and all(isinstance(label, int) and label >= 0 for label in labels):
            return np.array(sorted(labels), dtype=np.intp)
        raise ValueError(
            "target: a scoring function takes a range (low, high) or the position of a class "
            f"in its output, not {target!r}."
        )
    if not labels or any(label not in known for label in labels):
        raise ValueError(f"target: {target!r} is not among the model's classes {listing(known)}.")
    return np.array(sorted(known.index(label) for label in labels))


def target_scores(model: Model, classes: np.ndarray | None, table: Any) -> np.ndarray:
    """One score for each row of the model's own kind of table; `classes` as `class_positions`."""
    output, n_rows = np.asarray(model.predict(table), dtype=np.float64), len(table)
    output = output.reshape(1, -1) if n_rows == 1 else output  # which a model may have squeezed
    output = output[:, 0] if output.shape[1:] == (1,) and len(model.classes) != 1 else output
    if classes is None or output.ndim == 0:
        return _shaped(output, (n_rows,))
    if output.ndim == 1:
        first = np.zeros_like(output) if model.output == "decisions" else 1 - output
        output = np.column_stack([first, output])
    n_classes = len(model.classes) or max(output.shape[-1], classes[-1] + 1)
    output = _shaped(output, (n_rows, n_classes))
    if model.output == "decisions":
        rivals = output.max(axis=1, initial=-np.inf, where=~np.isin(range(n_classes), classes))
        return expit(output[:, classes].max(axis=1) - rivals)
    if np.any((output < -PROBABILITY_SLACK) | (output > 1 + PROBABILITY_SLACK)):
        advice = "" if model.classes else "; return probabilities, or give target=(low, high)"
        raise ValueError(f"The model returned a score outside 0 to 1{advice}.")
    return output[:, classes].sum(axis=1).clip(0, 1)


def _shaped(output: np.ndarray, expected: tuple[int, ...]) -> np.ndarray:
    if output.shape != expected:
        raise ValueError(f"The model returned the shape {output.shape}; expected {expected}.")
    return output


def _read_range(target: tuple[Any, ...], threshold: Any) -> Goal:
    low, high = read_condition(target, "target")
    ends = [end for end in (low, high) if end is not None]
    if not ends or not all(isinstance(end, Real) for end in ends):
        raise ValueError(f"target: expected numbers (low, high), one may be None; got {target!r}.")
    if threshold is not None:
        raise ValueError("threshold applies to classes; with target=(low, high), leave it out.")
    return Goal((low, high), None)
