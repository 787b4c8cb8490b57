"""Whether chance could make a formula fit.

A test that is rare and carried forward is as good as a stay's id, and a few such columns fit any
other. So a formula must explain more, among independent rows, than it takes to state.
"""

import math
import re
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import entr

from recourse_graph.derived.formulas import QUOTED
from recourse_graph.derived.sample import Sample
from recourse_graph.tuning import FALSE_FIND

FIGURE = re.compile(r"(?<![\w.])[\d.]+")
MOST_DIGITS = 3  # of a figure that count; a cut need only fall between two values
COMPARED_ROWS, COMPARED_COLUMNS = 1_000, 16
VARIED = 0.3  # two rows agree in a varied column less often than this


class Chance:
    def __init__(self, sample: Sample) -> None:
        self.sample, self.present = sample, ~np.isnan(sample.numbers)
        # The log odds against chance that no pair of columns is expected to reach.
        self.needed = math.log(len(sample.numbers) ** 2 / FALSE_FIND)
        self._independent_share = cache(self._independent_share_of)

    def is_beaten(self, j: int, sources: Sequence[int], formula: str = "") -> bool:
        """Whether it would be no accident if the formula, or any at all, gave column j."""
        rows = self.present[j] & (self.present[sources].all(axis=0) | ("fill(" in formula))
        counts = np.unique(self.sample.numbers[j, rows], return_counts=True)[1]
        entropy = entr(counts / max(counts.sum(), 1)).sum()
        figures = FIGURE.findall(QUOTED.sub("", formula))
        digits = sum(min(len(own.replace(".", "").strip("0")) or 1, MOST_DIGITS) for own in figures)
        stated = digits * math.log(10) + len(sources) * math.log(len(self.present))
        if len(counts) * entropy >= self.needed + stated:  # distinct values are independent
            return True
        independent = rows.sum() * min(map(self._independent_share, [j, *sources]))
        return bool(independent * entropy >= self.needed + stated)

    def independent_ones(self, j: int) -> float:
        """How many independent rows set a flag."""
        is_set = self.sample.numbers[j] == 1
        if self.sample.has_stays:
            return len(np.unique(self.sample.stays[is_set]))
        keys = np.where(is_set, -1, np.arange(len(is_set)))
        return is_set.sum() / (1 + max(is_set.sum() - 1, 0) * self._likeness(j, keys))

    def _independent_share_of(self, j: int) -> float:
        """The share of a column's cells that are not the same patient's value over again."""
        sample, rows = self.sample, self.present[j]
        cells = sample.numbers[j, rows]
        if sample.has_stays:
            return len(np.unique(sample.stays[rows] + 1j * cells)) / len(cells)
        repeats = _agreeing_share(cells) * (len(cells) - 1)
        return 1 / (1 + repeats * self._likeness(j, sample.numbers[j]))

    def _likeness(self, j: int, keys: np.ndarray) -> float:
        """Without stays: how often two rows with one key agree in the other columns, beyond chance.

        Rows of one patient agree in many, so this is about the chance that they are one patient's.
        """
        rng, kappas = np.random.default_rng(0), list[float]()
        some = rng.permutation(np.flatnonzero(self.present[j]))[:COMPARED_ROWS]
        others = np.flatnonzero(self.present[:, some].mean(axis=1) >= 0.5)
        for other in rng.permutation(others[others != j])[:COMPARED_COLUMNS]:
            rows = some[self.present[other, some]]
            cells = self.sample.numbers[other, rows]
            anyway, here = _agreeing_share(cells), _agreeing_share(keys[rows])
            if anyway < VARIED and here:
                kappa = (_agreeing_share(keys[rows] + 1j * cells) / here - anyway) / (1 - anyway)
                kappas += [kappa] * (kappa < 0.99)  # or that column is a function of this one
        return max(float(np.quantile(kappas or [0], 0.75)), 0)


def _agreeing_share(cells: np.ndarray) -> float:
    """The share of all pairs of cells that are equal."""
    counts = np.unique(cells, return_counts=True)[1]
    return float(counts @ (counts - 1) / max(len(cells) * (len(cells) - 1), 1))
