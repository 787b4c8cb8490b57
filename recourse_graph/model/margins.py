"""Scores as *margins*: at least 0 where the goal is met, on a scale where effects roughly add."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.model.target import Goal

HOPELESS = -1e6  # the margin of a row that the model gives no score
JUST_SHORT = -1e-9


class Link(NamedTuple):
    low: float
    high: float
    softness: float  # added to both sides of the odds; 0 leaves scores as they are
    spread: float


class Sweep(NamedTuple):
    """The margins of some states, and of each with one column changed."""

    own: np.ndarray  # [states]
    home: np.ndarray  # [states, columns]: that column back at the patient's value
    levels: np.ndarray  # [states, slots]: set only within the spans asked for


def make_link(goal: Goal, scores: np.ndarray, slack: float = 0.0) -> Link:
    """`slack` widens the goal a little, or narrows it if negative."""
    low, high = goal.limits
    if goal.threshold is None:
        spread = float(scores.std()) or 1.0
        return Link(low - slack * spread, high + slack * spread, 0.0, spread)
    # Votes reach exactly 0 and 1, where plain log odds would be infinite.
    votes = bool(((scores == 0) | (scores == 1)).any())
    return Link(min(low - slack, 1.0), high, 0.02 if votes else 1e-12, 1.0)


@kernel
def stretch(link: Link, score: float) -> float:
    if link.softness == 0:
        return score / link.spread
    score = min(max(score, 0.0), 1.0)
    return np.log((score + link.softness) / (1 - score + link.softness))


@kernel
def margin(link: Link, stretched: float, stretched_low: float) -> float:
    return min(stretched - stretched_low, link.high / link.spread - stretched)


@kernel
def score_margin(link: Link, score: float, stretched_low: float) -> float:
    if score != score:
        return HOPELESS
    value = margin(link, stretch(link, score), stretched_low)
    return max(value, 0.0) if link.low <= score <= link.high else min(value, JUST_SHORT)


@kernel
def to_margins(link: Link, scores: np.ndarray) -> np.ndarray:
    """In float32, which hides the last-digit noise that differs between batch sizes."""
    out = np.empty(len(scores), np.float32)
    low = stretch(link, link.low)
    for i in range(len(scores)):
        out[i] = score_margin(link, scores[i], low)
    return out
