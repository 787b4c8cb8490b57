"""Choosing the training rows that become the graph's nodes."""

from __future__ import annotations

import numpy as np
import pandas as pd

from recourse_graph.graph.cloud import NO_STAY, Cloud
from recourse_graph.graph.density import embed, filled, nearest

PILOTS = 1024
BEST_SHARE = 0.02  # of a summary is kept for the rows nearest the goal


def distinct_rows(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The first position of each distinct row, shuffled."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(values + 0.0, copy=False), index=False)
    return rng.permutation(np.flatnonzero(~hashes.duplicated().to_numpy()))


def summarise(
    cloud: Cloud,
    values: np.ndarray,
    shortfall: np.ndarray,
    rows: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """At most `size` of the shuffled `rows`, favouring rare regions and the rarer outcome.

    A row's chance has three equal parts: uniform, by squared distance from a random pilot set,
    and even between the rows that meet the goal and those that do not.
    """
    if len(rows) <= size:
        return rows
    points = embed(cloud, values)[rows]
    pilots = filled(cloud, points[:PILOTS], np.full(min(PILOTS, len(rows)), NO_STAY))
    remoteness = nearest(pilots, points, 2)[1][:, 1] ** 2
    # Capped, so that a few wild values do not take the whole share.
    remoteness = np.minimum(remoteness, 100 * np.median(remoteness)) + 1e-12
    meets = (shortfall[rows] <= 0).astype(np.intp)
    chance = 1 / len(rows) + remoteness / remoteness.sum() + 0.5 / np.bincount(meets)[meets]
    keys = rng.random(len(rows)) / chance
    keys[np.argpartition(shortfall[rows], best := int(BEST_SHARE * size) + 1)[:best]] = 0
    return rows[np.sort(np.argpartition(keys, size)[:size])]
