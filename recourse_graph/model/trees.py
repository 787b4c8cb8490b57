"""Turn a fitted tree ensemble and its preprocessing into flat arrays over encoded columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.model.tree_probes import Response, probe_features
from recourse_graph.model.tree_readers import (
    Ensemble,
    Nodes,
    float32_threshold,
    read_ensemble,
    type_name,
)

# Wrappers that score with an inner model, and the attribute that holds it.
_INNER_MODEL = {
    "sklearn.GridSearchCV": "best_estimator_",
    "sklearn.RandomizedSearchCV": "best_estimator_",
    "sklearn.HalvingGridSearchCV": "best_estimator_",
    "sklearn.HalvingRandomSearchCV": "best_estimator_",
    "sklearn.FrozenEstimator": "estimator",
    "sklearn.FixedThresholdClassifier": "estimator_",
    "sklearn.TunedThresholdClassifierCV": "estimator_",
}
# Relative room for rounding when a threshold is carried back through a scaler.
_ROUNDING = 1e-13


class Trees(NamedTuple):
    """A tree ensemble over encoded columns. Nodes may share children."""

    roots: np.ndarray  # int32, one for each tree
    column: np.ndarray  # int32; -1 at a leaf
    threshold: np.ndarray  # float64; a value at or below it goes left
    left: np.ndarray  # int32
    right: np.ndarray  # int32
    missing: np.ndarray  # int32; the child that NaN goes to
    value: np.ndarray  # float64 leaf values, with any base score folded in
    logistic: bool  # the score is the sigmoid of the sum of leaves, rather than the sum


class _Intervals(NamedTuple):
    """Where each of some splits sends each interval of a column."""

    tops: np.ndarray  # [splits, intervals]; each interval's largest value, the last being infinite
    goes_left: np.ndarray  # [splits, intervals]


class _Links(NamedTuple):
    """Threshold nodes on one column, and the node numbers that they take."""

    ids: np.ndarray
    column: int
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    missing: np.ndarray


def read_trees(
    model: Any,
    classes: np.ndarray | None,
    decode: Callable[[np.ndarray], Any],
    knots: list[np.ndarray],
    is_category: np.ndarray,
) -> Trees | None:
    """Express ``model`` as trees over encoded columns, or return None if it cannot be.

    ``classes`` holds the positions in ``model.classes_`` whose probabilities add up to the score,
    or None for a regressor. ``decode`` turns encoded rows into the model's input, and ``knots[j]``
    holds sorted legal values of column ``j``. The trees agree with the model on the knots; between
    them, they agree for numbers that the preprocessing leaves alone or rescales linearly.
    """
    steps, estimator = _unwrap(model)
    ensemble = read_ensemble(estimator, classes)
    if ensemble is None:
        return None
    nodes = ensemble.nodes
    splits = np.flatnonzero(nodes.feature >= 0)
    splits = splits[np.argsort(nodes.feature[splits])]
    used, starts = np.unique(nodes.feature[splits], return_index=True)

    def used_features(rows: np.ndarray) -> np.ndarray:
        table = decode(rows)
        for step in steps:
            table = step.transform(table)
        return ensemble.features(table)[:, used]

    knots = [np.asarray(values if len(values) else [np.nan], np.float64) for values in knots]
    responses = probe_features(used_features, knots)
    if responses is None:
        return None

    chains, size = [], len(nodes.feature)
    for response, group in zip(responses, np.split(splits, starts)[1:], strict=True):
        find_intervals = _code_intervals if is_category[response.column] else _number_intervals
        intervals = find_intervals(nodes, group, knots[response.column], response)
        if intervals is None:
            return None
        chains.append(_chain(nodes, group, response, intervals, first_free=size))
        size += len(chains[-1].ids) - len(group)
    return _assemble(ensemble, chains, size)


def _unwrap(model: Any) -> tuple[list[Any], Any]:
    """Return the preprocessing steps, in order, and the estimator at the heart of ``model``."""
    steps: list[Any] = []
    while True:
        name = type_name(model)
        if name == "sklearn.Pipeline":
            *before, model = (step for _, step in model.steps)
            steps += [step for step in before if step not in (None, "passthrough")]
        elif name in _INNER_MODEL:
            # A fixed threshold may wrap a fitted model without being fitted itself.
            model = getattr(model, _INNER_MODEL[name], model.estimator)
        else:
            return steps, model


def _goes_left(nodes: Nodes, splits: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tell, as [splits, values], whether each split sends each value of its feature left."""
    goes_left = values <= nodes.threshold[splits, None]
    if int(splits[0]) in nodes.left_sets:  # a feature splits by set everywhere or nowhere
        goes_left = np.array([np.isin(values, nodes.left_sets[node]) for node in splits.tolist()])
    goes_left[:, np.isnan(values)] = nodes.missing_left[splits, None]
    return goes_left


def _code_intervals(
    nodes: Nodes, splits: np.ndarray, knots: np.ndarray, response: Response
) -> _Intervals:
    """Give each knot an interval of its own."""
    tops = np.broadcast_to(np.append(knots[:-1], np.inf), (len(splits), len(knots)))
    return _Intervals(tops, _goes_left(nodes, splits, response.at_knots))


def _number_intervals(
    nodes: Nodes, splits: np.ndarray, knots: np.ndarray, response: Response
) -> _Intervals | None:
    """Carry thresholds back to the column, or return None if the feature is not monotone in it."""
    absent = np.isnan(response.at_knots)
    if absent.all() or np.isnan(knots).all():
        return _code_intervals(nodes, splits, knots, response)
    values = response.at_knots[~absent]
    direction = 1 if values[-1] >= values[0] else -1
    is_monotone = absent.sum() <= 1 and (direction * np.diff(values) >= 0).all()
    if not is_monotone or int(splits[0]) in nodes.left_sets:
        return None
    cut = _column_threshold(nodes.threshold[splits], direction * knots[~absent], values)
    if direction < 0:  # -x <= cut holds for every x above this
        cut = np.nextafter(-cut, -np.inf)

    # A number that the model reads as missing, such as a sparse zero, gets its own interval.
    hole = knots[absent]
    shared_tops = np.tile([*np.nextafter(hole, -np.inf), *hole, np.inf], (len(splits), 1))
    tops = np.sort(np.column_stack([cut, shared_tops]), axis=1)
    goes_left = (tops <= cut[:, None]) == (direction > 0)
    return _Intervals(
        tops, np.where(np.isin(tops, hole), nodes.missing_left[splits, None], goes_left)
    )


def _column_threshold(threshold: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Find the largest input whose feature is within each threshold; the feature rises with it."""
    if np.array_equal(values, knots):
        return threshold
    if np.array_equal(values, knots.astype(np.float32)):
        return float32_threshold(threshold)
    order = np.argsort(knots)
    knots, values = knots[order], values[order]
    n_left = np.searchsorted(values, threshold, side="right")
    lowest = np.array([-np.inf, *knots[:-1], np.inf])
    highest = np.array([-np.inf, *np.nextafter(knots[1:], -np.inf), np.inf])
    # Boosters put thresholds on training values, which must stay on the left despite rounding.
    cut = np.interp(threshold, values, knots) + _ROUNDING * np.abs(knots).max()
    return np.clip(cut, lowest[n_left], highest[n_left])


def _chain(
    nodes: Nodes, splits: np.ndarray, response: Response, intervals: _Intervals, first_free: int
) -> _Links:
    """Rewrite each split as a chain with one link for each edge at which its side changes.

    A chain's first link keeps the number of its split; the others count from ``first_free``.
    """
    tops, goes_left = intervals
    changes = goes_left[:, :-1] != goes_left[:, 1:]
    # A split that sends every interval one way still needs a link, for NaN.
    owner, edge = np.nonzero(np.column_stack([changes, ~changes.any(axis=1)]))
    is_first = np.diff(owner, prepend=-1) > 0
    is_last = np.roll(is_first, -1)
    ids = np.where(is_first, splits[owner], first_free - 1 + np.cumsum(~is_first))
    left, right = nodes.left[splits[owner]], nodes.right[splits[owner]]
    missing_left = _goes_left(nodes, splits, np.array([response.at_missing]))[owner, 0]
    return _Links(
        ids,
        response.column,
        tops[owner, edge],
        np.where(goes_left[owner, edge], left, right),
        np.where(is_last, np.where(goes_left[owner, -1], left, right), np.roll(ids, -1)),
        np.where(missing_left, left, right),
    )


def _assemble(ensemble: Ensemble, chains: list[_Links], size: int) -> Trees:
    column, left, right, missing = np.full((4, size), -1, np.int32)
    threshold, value = np.zeros((2, size))
    value[: len(ensemble.nodes.value)] = ensemble.nodes.value
    for links in chains:
        column[links.ids], threshold[links.ids] = links.column, links.threshold
        left[links.ids], right[links.ids] = links.left, links.right
        missing[links.ids] = links.missing
    roots = ensemble.roots.astype(np.int32)
    return Trees(roots, column, threshold, left, right, missing, value, ensemble.logistic)
