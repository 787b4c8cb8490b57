"""Rows as points: a number in standard deviations from its median, and 1 between two levels."""

from typing import NamedTuple

import numpy as np

from recourse_graph.jit import kernel
from recourse_graph.table.schema import Schema
from recourse_graph.tuning import SETTING_GAP, SETTING_SHARE

REMOTEST = 1e4  # standard deviations; keeps float32 squares finite
ABSENT = np.float32(1e6)  # the coordinate of a missing number


class Embedding(NamedTuple):
    columns: np.ndarray  # those in which distance is measured
    centre: np.ndarray
    spread: np.ndarray
    is_category: np.ndarray
    leaps: np.ndarray  # [column, low, high]: empty stretches that values leap, as from 0 to 1


def make_embedding(schema: Schema, columns: np.ndarray, leaps: np.ndarray) -> Embedding:
    centre = np.array([column.centre for column in schema.columns])
    return Embedding(columns, centre, schema.spread, schema.is_category, leaps)


def find_leaps(schema: Schema, values: np.ndarray) -> np.ndarray:
    """The wide gaps beside common values, such as from no dose to the lowest dose."""
    leaps = []
    for j in np.flatnonzero(~schema.is_category & ~schema.is_computed):
        distinct, counts = np.unique(values[~np.isnan(values[:, j]), j], return_counts=True)
        spots = (distinct - schema.columns[j].centre) / schema.spread[j]
        setting = (counts >= max(SETTING_SHARE * counts.sum(), 3)) | (len(distinct) == 2)
        leapt = np.flatnonzero((setting[:-1] | setting[1:]) & (np.diff(spots) > SETTING_GAP))
        leaps += [(j, spots[i], spots[i + 1]) for i in leapt]
    return np.array(leaps, dtype=np.float64).reshape(-1, 3)


@kernel
def coordinate(embedding: Embedding, column: int, value: float) -> float:
    """A missing level is a level of its own."""
    if np.isnan(value):
        return -1.0 if embedding.is_category[column] else float(ABSENT)
    scaled = (value - embedding.centre[column]) / embedding.spread[column]
    return max(-REMOTEST, min(scaled, REMOTEST))


@kernel
def embed(embedding: Embedding, rows: np.ndarray) -> np.ndarray:
    points = np.empty((len(rows), len(embedding.columns)), np.float32)
    for i in range(len(rows)):
        for place, j in enumerate(embedding.columns):
            points[i, place] = coordinate(embedding, j, rows[i, j])
    return points


def by_column(embedding: Embedding, rows: np.ndarray) -> np.ndarray:
    """[columns, rows]: the coordinates in every column, and ABSENT for a missing value."""
    points = embed(embedding._replace(columns=np.arange(rows.shape[1])), rows)
    return np.where(np.isnan(rows), ABSENT, points).T.copy()


@kernel
def point_between(
    embedding: Embedding, before: np.ndarray, after: np.ndarray, share: float, out: np.ndarray
) -> None:
    """Write the coordinates `share` of the way between two. Levels and leaps have no in-between.

    They all switch together, when a sliding column leaps: a pump is on once its dose is not 0.
    """
    switch, leaps = 0.5, embedding.leaps
    for leap in range(len(leaps)):
        a, b = before[int(leaps[leap, 0])], after[int(leaps[leap, 0])]
        crossing = ((leaps[leap, 1] + leaps[leap, 2]) / 2 - a) / (b - a) if a != b else 0.5
        if abs(switch - 0.5) < abs(crossing - 0.5) < 0.5:
            switch = crossing
    for j in range(len(out)):
        a, b = before[j], after[j]
        out[j] = (a if share < switch else b) if embedding.is_category[j] else a + share * (b - a)
    for leap in range(len(leaps)):
        j, low, high = int(leaps[leap, 0]), leaps[leap, 1], leaps[leap, 2]
        a, b = before[j], after[j]
        if abs(min(a, b) - low) + abs(max(a, b) - high) < 1e-6:
            out[j] = a if share < switch else b
        elif low < out[j] < high and a != b:
            out[j] = low if out[j] - low < high - out[j] else high
