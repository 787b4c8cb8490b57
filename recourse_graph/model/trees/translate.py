"""Turn a fitted tree ensemble and its preprocessing into flat arrays over encoded columns."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.model.libraries import pipeline_steps, type_name
from recourse_graph.model.trees.readers import (
    Ensemble,
    Nodes,
    Unreadable,
    float32_threshold,
    read_ensemble,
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
Transform = Callable[[np.ndarray], np.ndarray]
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


class Response(NamedTuple):
    """How one feature follows the one column that it depends on."""

    column: int
    on_grid: np.ndarray
    at_missing: float


class _Intervals(NamedTuple):
    """Where each of some splits sends each interval of a column."""

    tops: np.ndarray  # [splits, intervals]; each interval's largest value, the last being infinite
    goes_left: np.ndarray  # [splits, intervals]


class _Chains(NamedTuple):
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
    grid: list[np.ndarray],
    is_category: np.ndarray,
) -> Trees:
    """Express ``model`` as trees over encoded columns, or raise `Unreadable`.

    ``classes`` holds the positions among its classes whose probabilities add up to the score,
    or None for a regressor. ``decode`` turns encoded rows into the model's input, and ``grid[j]``
    holds sorted legal values of column ``j``. The trees agree with the model on the grid; between
    them, they agree for numbers that the preprocessing leaves alone or rescales linearly.
    """
    steps, estimator = _unwrap(model)
    ensemble = read_ensemble(estimator, classes)
    nodes = ensemble.nodes
    splits = np.flatnonzero(nodes.feature >= 0)
    splits = splits[np.argsort(nodes.feature[splits])]
    used, starts = np.unique(nodes.feature[splits], return_index=True)

    def used_features(rows: np.ndarray) -> np.ndarray:
        table = decode(rows)
        for step in steps:
            table = step.transform(table)
        return ensemble.features(table)[:, used]

    grid = [np.asarray(values if len(values) else [np.nan], np.float64) for values in grid]
    responses = _probe_features(used_features, grid)

    chains, size = [], len(nodes.feature)
    for response, group in zip(responses, np.split(splits, starts)[1:], strict=True):
        find_intervals = _code_intervals if is_category[response.column] else _number_intervals
        intervals = find_intervals(nodes, group, grid[response.column], response)
        chains.append(_chain(nodes, group, response, intervals, first_free=size))
        size += len(chains[-1].ids) - len(group)
    return _assemble(ensemble, chains, size)


def _unwrap(model: Any) -> tuple[list[Any], Any]:
    """Return the preprocessing steps, in order, and the estimator at the heart of ``model``."""
    steps: list[Any] = []
    while True:
        name = type_name(model)
        if name in ("sklearn.Pipeline", "imblearn.Pipeline"):
            *before, model = pipeline_steps(model)
            steps += before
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
    nodes: Nodes, splits: np.ndarray, grid: np.ndarray, response: Response
) -> _Intervals:
    """Give each value of the grid an interval of its own."""
    tops = np.broadcast_to(np.append(grid[:-1], np.inf), (len(splits), len(grid)))
    return _Intervals(tops, _goes_left(nodes, splits, response.on_grid))


def _number_intervals(
    nodes: Nodes, splits: np.ndarray, grid: np.ndarray, response: Response
) -> _Intervals:
    """Carry thresholds back to the column, in which the feature must be monotone."""
    absent = np.isnan(response.on_grid)
    if absent.all() or np.isnan(grid).all():
        return _code_intervals(nodes, splits, grid, response)
    values = response.on_grid[~absent]
    direction = 1 if values[-1] >= values[0] else -1
    is_monotone = absent.sum() <= 1 and (direction * np.diff(values) >= 0).all()
    if not is_monotone or int(splits[0]) in nodes.left_sets:
        raise Unreadable("its preprocessing does not keep the order of a number")
    cut = _column_threshold(nodes.threshold[splits], direction * grid[~absent], values)
    if direction < 0:  # -x <= cut holds for every x above this
        cut = np.nextafter(-cut, -np.inf)

    # A number that the model reads as missing, such as a sparse zero, gets its own interval.
    hole = grid[absent]
    shared_tops = np.tile([*np.nextafter(hole, -np.inf), *hole, np.inf], (len(splits), 1))
    tops = np.sort(np.column_stack([cut, shared_tops]), axis=1)
    goes_left = (tops <= cut[:, None]) == (direction > 0)
    return _Intervals(
        tops, np.where(np.isin(tops, hole), nodes.missing_left[splits, None], goes_left)
    )


def _column_threshold(threshold: np.ndarray, grid: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Find the largest input whose feature is within each threshold; the feature rises with it."""
    if np.array_equal(values, grid):
        return threshold
    if np.array_equal(values, grid.astype(np.float32)):
        return float32_threshold(threshold)
    order = np.argsort(grid)
    grid, values = grid[order], values[order]
    n_left = np.searchsorted(values, threshold, side="right")
    lowest = np.array([-np.inf, *grid[:-1], np.inf])
    highest = np.array([-np.inf, *np.nextafter(grid[1:], -np.inf), np.inf])
    # Boosters put thresholds on training values, which must stay on the left despite rounding.
    cut = np.interp(threshold, values, grid) + _ROUNDING * np.abs(grid).max()
    return np.clip(cut, lowest[n_left], highest[n_left])


def _chain(
    nodes: Nodes, splits: np.ndarray, response: Response, intervals: _Intervals, first_free: int
) -> _Chains:
    """Rewrite each split as a chain with one node for each edge at which its side changes.

    A chain's first node keeps the number of its split; the others count from ``first_free``.
    """
    tops, goes_left = intervals
    changes = goes_left[:, :-1] != goes_left[:, 1:]
    # A split that sends every interval one way still needs a node, for NaN.
    owner, edge = np.nonzero(np.column_stack([changes, ~changes.any(axis=1)]))
    is_first = np.diff(owner, prepend=-1) > 0
    is_last = np.roll(is_first, -1)
    ids = np.where(is_first, splits[owner], first_free - 1 + np.cumsum(~is_first))
    left, right = nodes.left[splits[owner]], nodes.right[splits[owner]]
    missing_left = _goes_left(nodes, splits, np.array([response.at_missing]))[owner, 0]
    return _Chains(
        ids,
        response.column,
        tops[owner, edge],
        np.where(goes_left[owner, edge], left, right),
        np.where(is_last, np.where(goes_left[owner, -1], left, right), np.roll(ids, -1)),
        np.where(missing_left, left, right),
    )


def _assemble(ensemble: Ensemble, chains: list[_Chains], size: int) -> Trees:
    column, left, right, missing = np.full((4, size), -1, np.int32)
    threshold, value = np.zeros((2, size))
    value[: len(ensemble.nodes.value)] = ensemble.nodes.value
    for chain in chains:
        column[chain.ids], threshold[chain.ids] = chain.column, chain.threshold
        left[chain.ids], right[chain.ids] = chain.left, chain.right
        missing[chain.ids] = chain.missing
    roots = ensemble.roots.astype(np.int32)
    return Trees(roots, column, threshold, left, right, missing, value, ensemble.logistic)


def _probe_features(transform: Transform, grid: list[np.ndarray]) -> list[Response]:
    """Describe each feature of ``transform(rows)``, none of which may mix columns.

    Every column needs at least one value. Columns are swept in groups, one group for each bit of
    the column number, so the groups that move a feature spell out the number of its column.
    """
    columns = np.arange(len(grid))
    steps = np.arange(max(map(len, grid)) + 1)
    rows = np.column_stack([values.take(steps, mode="clip") for values in grid])
    in_step = np.broadcast_to(steps[:, None], rows.shape)
    groups = [(columns >> bit) & 1 for bit in range((len(grid) - 1).bit_length())]
    # The groups alone can miss an interaction, such as a product with a column held at zero.
    scrambled = np.random.default_rng(0).permuted(np.tile(in_step, (2, 1)), axis=0)
    designs = [*(in_step * group for group in groups), scrambled]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # encoders warn about a NaN that they were not fitted on
        rows[-1, _accepting_missing(transform, rows[:1], columns)] = np.nan
        swept = transform(rows)
        probed = [transform(rows[design, columns]) for design in designs]

    features = np.arange(swept.shape[1])
    source = np.zeros_like(features)
    for bit, values in enumerate(probed[:-1]):
        source[~_same(values, swept[0]).all(axis=0)] += 1 << bit
    if (source >= len(grid)).any() or not all(
        _same(values, swept[design[:, source], features]).all()
        for design, values in zip(designs, probed, strict=True)
    ):
        raise Unreadable("its preprocessing mixes columns")
    return [
        Response(column, swept[: len(grid[column]), feature], swept[-1, feature])
        for feature, column in enumerate(source.tolist())
    ]


def _same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-14, atol=0, equal_nan=True)


def _accepting_missing(transform: Transform, row: np.ndarray, columns: np.ndarray) -> list[int]:
    """List those of ``columns`` in which the transform takes NaN, halving them on a refusal."""
    blanked = row.copy()
    blanked[:, columns] = np.nan
    try:
        transform(blanked)
    except Exception:  # the user's preprocessing may refuse with any error
        halves = np.array_split(columns, 2) if len(columns) > 1 else []
        return [column for half in halves for column in _accepting_missing(transform, row, half)]
    return columns.tolist()
