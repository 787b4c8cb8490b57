"""What the search asks of a model: the margins of rows, and sweeps of states.

A *margin* is a score's lead over the goal, on a scale where effects roughly add up: at least 0
where the goal is met. A *sweep* of a state gives the margin after each change of one column.
"""

from typing import NamedTuple, Protocol

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.model.target import Goal

UNSCORED = -1e6  # the margin of a row that the model gives no score
JUST_SHORT = -1e-9


class Trials(NamedTuple):
    """States to sweep, and the values to try in each."""

    states: np.ndarray
    starts: np.ndarray  # the patient of each state
    grids: np.ndarray  # [grids, positions]: the `Grid.values` of each set of rules
    offsets: np.ndarray  # [grids, columns + 1]
    grid_of: np.ndarray  # for each state
    spans: np.ndarray  # [states, columns, 2]: positions in its grid, the first and past the last
    nominal: np.ndarray  # whether a column is an unordered category


class Sweep(NamedTuple):
    own: np.ndarray  # [states]
    undone: np.ndarray  # [states, columns]: with that column back at the patient's value
    changed: np.ndarray  # [states, positions]: with that value; set only within the spans


def empty_sweep(trials: Trials) -> Sweep:
    count = len(trials.states)
    shapes = count, trials.states.shape, (count, trials.grids.shape[1])
    return Sweep(*(np.empty(shape, np.float32) for shape in shapes))


class Surrogate(Protocol):
    calls_model: bool  # if so, it is used from the caller's thread only, and sweeps interpolate

    def margins(self, rows: np.ndarray) -> np.ndarray:
        """Of rows whose computed columns are up to date."""

    def sweep(self, trials: Trials) -> Sweep:
        """Computed columns follow each change."""


class MarginScale(NamedTuple):
    """How a score becomes a margin."""

    low: float
    high: float
    softness: float  # added to both sides of the odds; 0 leaves scores as they are
    spread: float


def margin_scale(goal: Goal, scores: np.ndarray, slack: float = 0.0) -> MarginScale:
    """`slack` widens the goal a little, or narrows it if negative."""
    low, high = goal.limits
    if goal.threshold is None:
        spread = float(scores.std()) or 1.0
        return MarginScale(low - slack * spread, high + slack * spread, 0.0, spread)
    # Votes reach exactly 0 and 1, where plain log odds would be infinite.
    votes = bool(((scores == 0) | (scores == 1)).any())
    return MarginScale(min(low - slack, 1.0), high, 0.02 if votes else 1e-12, 1.0)


@kernel
def stretch(scale: MarginScale, score: float) -> float:
    if scale.softness == 0:
        return score / scale.spread
    score = min(max(score, 0.0), 1.0)
    return np.log((score + scale.softness) / (1 - score + scale.softness))


@kernel
def margin(scale: MarginScale, stretched: float, stretched_low: float) -> float:
    return min(stretched - stretched_low, scale.high / scale.spread - stretched)


@kernel
def score_margin(scale: MarginScale, score: float, stretched_low: float) -> float:
    if np.isnan(score):
        return UNSCORED
    value = margin(scale, stretch(scale, score), stretched_low)
    return max(value, 0.0) if scale.low <= score <= scale.high else min(value, JUST_SHORT)


@kernel
def to_margins(scale: MarginScale, scores: np.ndarray) -> np.ndarray:
    """In float32, which hides the last-digit noise that differs between batch sizes."""
    out = np.empty(len(scores), np.float32)
    low = stretch(scale, scale.low)
    for i in range(len(scores)):
        out[i] = score_margin(scale, scores[i], low)
    return out
