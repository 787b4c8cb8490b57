"""Pairs of columns that say the same thing, such as a category and its numeric code.

Density alone lets them drift apart, as one odd column hardly shows among many.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from recourse_graph.table.schema import Schema

LEVELS = range(3, 101)
ROWS_PER_LEVEL = 10  # fewer could pair up by chance


class Link(NamedTuple):
    first: int
    second: int
    pairs: np.ndarray  # [levels, 2]: the combinations that occur


def find_links(schema: Schema, values: np.ndarray) -> list[Link]:
    """Each category and any column whose values match its levels one to one in every row."""
    if not schema.is_category.any():
        return []
    counts = [len(np.unique(cells[~np.isnan(cells)])) for cells in values.T]
    links = []
    for first in np.flatnonzero(schema.is_category).tolist():
        for second, count in enumerate(counts):
            new = second > first or not schema.is_category[second]
            if new and count == counts[first] and count in LEVELS:
                both = values[:, [first, second]]
                both = both[~np.isnan(both).any(axis=1)]
                pairs = np.unique(both, axis=0)
                one_to_one = all(len(np.unique(cells)) == len(pairs) == count for cells in pairs.T)
                if one_to_one and len(both) >= ROWS_PER_LEVEL * count:
                    links.append(Link(first, second, pairs))
    return links
