"""How far each patient's values may go: what the rules on single columns mean from their start.

Arrays are [patients, columns], as is each side of the `ColumnLimits`. *Limits* are [patients, 2,
columns]: the lowest and highest new value, which cross where a column is fixed.
"""

import numpy as np

from recourse_graph.rules.compiling import ColumnLimits


def limits_where(free: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.stack([np.where(free, low, np.inf), np.where(free, high, -np.inf)], axis=1)


def _limits(starts: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return limits_where((low < high) | ((low == high) & (low != starts)), low, high)


def is_carried(starts: np.ndarray, rules: ColumnLimits) -> np.ndarray:
    """Whether a value lies inside its `toward` range, where only a companion may move it."""
    return (rules.carried[0] <= starts) & (starts <= rules.carried[1])


def limits_on_the_way(
    starts: np.ndarray, rules: ColumnLimits, furthest: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The limits that the user's rules set for every state, and each column's one way, or 0."""
    lowest, highest = rules.toward
    no_fall, no_rise = starts <= highest, starts >= lowest  # both inside the range; neither for NaN
    held = ~is_carried(starts, rules)
    no_fall, no_rise = no_fall & held, no_rise & held
    fall = np.where(no_fall, 0, np.maximum(rules.changes[0], -furthest))
    rise = np.where(no_rise, 0, np.minimum(rules.changes[1], furthest))
    low = np.maximum(np.fmax(rules.new_values[0], np.where(no_fall, np.nan, lowest)), starts + fall)
    high = np.minimum(
        np.fmin(rules.new_values[1], np.where(no_rise, np.nan, highest)), starts + rise
    )
    return _limits(starts, low, high), (fall == 0).astype(np.int8) - (rise == 0)


def limits_at_the_end(
    starts: np.ndarray, rules: ColumnLimits, on_the_way: np.ndarray, min_change: np.ndarray,
    ticks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The limits for the last state, and the open intervals within them that it must avoid."""
    down, up = _least_moves(starts, rules, on_the_way, min_change, ticks)
    low, high = _learned_limits(starts, rules, down, up)
    low, high = np.maximum(low, on_the_way[:, 0]), np.minimum(high, on_the_way[:, 1])
    only_up, only_down = low > down, high < up
    low = np.where(only_up, np.maximum(low, up), low)
    high = np.where(only_down, np.minimum(high, down), high)
    barred = np.array([[down, up], rules.learned_hole]).transpose(2, 0, 1, 3).copy()
    return _limits(starts, low, high), barred


def _least_moves(
    starts: np.ndarray, rules: ColumnLimits, on_the_way: np.ndarray, min_change: np.ndarray,
    ticks: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The nearest values below and above that count as a change.

    A learned least change shrinks where it would jump over all the values that a rule asks for.
    """
    at_least, at_most = rules.needs
    top = np.minimum(on_the_way[:, 1], np.where(at_least <= at_most, at_most, np.inf))
    bottom = np.maximum(on_the_way[:, 0], np.where(at_least <= at_most, at_least, -np.inf))
    down = np.maximum(starts - rules.learned_least[0], np.where(starts > at_most, bottom, -np.inf))
    up = np.minimum(starts + rules.learned_least[1], np.where(starts < at_least, top, np.inf))
    down, up = np.minimum(down, starts - min_change), np.maximum(up, starts + min_change)
    return (
        np.where(down < starts, np.floor(down * ticks + 1e-6) / ticks, starts),
        np.where(up > starts, np.ceil(up * ticks - 1e-6) / ticks, starts),
    )


def _learned_limits(
    starts: np.ndarray, rules: ColumnLimits, down: np.ndarray, up: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The learned range from each start, stretched to hold what the user's rules ask for."""
    at_least, at_most = rules.needs
    low = np.minimum(starts, rules.learned_toward[0])
    low = np.maximum(low, np.minimum(rules.learned_ends[0], at_most))
    high = np.maximum(starts, rules.learned_toward[1])
    high = np.minimum(high, np.maximum(rules.learned_ends[1], at_least))
    return (
        np.where(starts > at_most, np.minimum(low, np.minimum(at_most, down)), low),
        np.where(starts < at_least, np.maximum(high, np.maximum(at_least, up)), high),
    )
