"""The training rows that formulas are tried on, and how well a formula agrees with them."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from recourse_graph.derived.columns import Derived, expected_values
from recourse_graph.derived.formulas import level_numbers, read_formula
from recourse_graph.graph.stays import Stays
from recourse_graph.table.schema import Schema
from recourse_graph.tuning import FEWEST_TELLING, FORMULA_SHARE

MOST_ROWS = 20_000
SCREENED_ROWS = 2_000
FLOAT32_NOISE = 1e-5  # of a value's size
COARSE = 0.7  # SD; a column with a wider tick holds grades or flags, which are exact
ROUNDED_OFF = 0.18  # of a tick; on average, rounding moves a value by a quarter
FILLED_LEVELS, SPIKE = 20, 1.5  # a column's fewest values; times as common as those beside it
HAND_ROUNDING = 0.02  # SD; a patient's computed value may have been typed with fewer digits


class Agreement(NamedTuple):
    """A formula, held against each row."""

    derived: Derived
    expected: np.ndarray
    tried: np.ndarray  # the row has both a value and a result
    exact: np.ndarray
    near: np.ndarray  # as near as the rounding of the column and its sources allows
    rounds: bool = False  # whether the results lie between the column's ticks, or it has none

    @property
    def is_exact(self) -> bool:
        return bool(self.exact.sum() >= FORMULA_SHARE * self.tried.sum())

    @property
    def fit(self) -> int:
        """1 if it is exact, and 2 if it also `rounds`: a source is regained right on its ticks."""
        return self.is_exact * (1 + self.rounds)


class Sample:
    """Up to `MOST_ROWS` rows: whole stays, in time order."""

    def __init__(self, schema: Schema, values: np.ndarray, stays: Stays | None) -> None:
        stride = -(-len(values) // MOST_ROWS)
        codes = np.arange(len(values)) if stays is None else stays.codes
        times = None if stays is None else stays.times
        rows = np.flatnonzero(codes % stride == 0)
        rows = rows[np.lexsort((rows if times is None else times[rows], codes[rows]))][:MOST_ROWS]
        self.schema, self.values, self.stays, self.rows = schema, values[rows], codes[rows], rows
        # Without times, a window can still show in the order in which X lists a stay's rows.
        self.has_stays, self.timed = stays is not None, times is not None
        self.times = np.arange(len(rows)) if times is None else times[rows]

    @cached_property
    def numbers(self) -> np.ndarray:
        """[columns, rows], as formulas read them."""
        cells = self.values.T.copy()
        for own, column in zip(cells, self.schema.columns, strict=True):
            if (levels := level_numbers(column)) is not None:
                own[~np.isnan(own)] = levels[own[~np.isnan(own)].astype(np.intp)]
        return cells

    @cached_property
    def screened(self) -> np.ndarray:
        """The `numbers` of fewer rows, for a first look at every column."""
        order = np.random.default_rng(0).permutation(len(self.values))
        return self.numbers[:, order[:SCREENED_ROWS]].copy()

    @cached_property
    def _commonest(self) -> np.ndarray:
        """[3, columns]: of the screened rows, the distinct values, the mode, the rows off it."""
        found = np.zeros((3, len(self.screened)))
        for j, cells in enumerate(self.screened):
            distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
            if len(distinct):
                found[:, j] = len(distinct), distinct[counts.argmax()], counts.sum() - counts.max()
        return found

    @property
    def n_levels(self) -> np.ndarray:
        return self._commonest[0]

    @property
    def n_unusual(self) -> np.ndarray:
        return self._commonest[2]

    @cached_property
    def fills(self) -> np.ndarray:
        """What seems to stand for each column's gaps: a spike at its median, mean or 0; or NaN."""
        fills = np.full(len(self.screened), np.nan)
        for j in np.flatnonzero(self.schema.is_number & (self.n_levels > FILLED_LEVELS)):
            cells = self.screened[j][~np.isnan(self.screened[j])]
            distinct, counts = np.unique(cells, return_counts=True)
            at_mean = np.abs(distinct - cells.mean()) < 0.1 * self.schema.spread[j]
            usable = at_mean | np.isin(distinct, [0, np.median(cells)])
            top = (counts * usable).argmax()
            beside = np.delete(counts[max(top - 2, 0) : top + 3], min(top, 2)).max()
            if usable[top] and counts[top] >= max(SPIKE * beside, FEWEST_TELLING):
                fills[j] = distinct[top]
        return fills

    def results(self, cells: np.ndarray) -> np.ndarray:
        """[columns, rows] without the fills, which no formula gave."""
        return np.where(cells == self.fills[:, None], np.nan, cells)

    @cached_property
    def ticks(self) -> np.ndarray:
        """The step that each column is rounded to; 0 if it is not."""
        scale = 10.0 ** self.schema.decimals[:, None]
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = self.screened * scale
            off = np.abs(scaled - scaled.round()) > 1e-6
        rounded = off.sum(axis=1) <= (1 - FORMULA_SHARE) * (~np.isnan(scaled)).sum(axis=1)
        return np.where(rounded & ~self.schema.is_category, 1 / scale[:, 0], 0)

    @cached_property
    def fine_ticks(self) -> np.ndarray:
        """The ticks of columns that may have lost something to rounding."""
        return np.where(self.ticks < COARSE * self.schema.spread, self.ticks, 0)

    def agreement(
        self, j: int, formula: str | Callable[[Any], Any], words: str = "",
        sources: Sequence[int] = (),
    ) -> Agreement:  # fmt: skip
        """`sources` are those of a function; a text formula names its own."""
        schema, cells = self.schema, self.values[:, j]
        sources = read_formula(formula, j, schema).sources if isinstance(formula, str) else sources
        names = tuple(schema.names[s] for s in sources)
        unrounded = Derived(schema.names[j], formula, names, words or str(formula))
        derived = replace(unrounded, decimals=int(schema.decimals[j]) if self.ticks[j] else None)
        raw = expected_values(unrounded, schema, self.values)
        expected = raw if derived.decimals is None else raw.round(derived.decimals)
        tried = ~np.isnan(cells) & np.isfinite(raw) & (cells != self.fills[j])
        allowed = self.noise(j)
        exact = tried & (np.abs(expected - cells) <= allowed)
        rounds = np.abs(raw - cells)[exact].sum() >= ROUNDED_OFF * self.ticks[j] * exact.sum()
        found = Agreement(derived, expected, tried, exact, exact, bool(rounds))
        if (found.exact == tried).all() or self.ticks[j] > self.fine_ticks[j]:
            return found
        allowed = allowed + self.ticks[j] / 2
        with np.errstate(invalid="ignore"):
            for source in (s for s in sources if self.fine_ticks[s] and not schema.is_category[j]):
                shifted = self.values.copy()
                shifted[:, source] += self.ticks[source] / 2
                allowed += np.nan_to_num(np.abs(expected_values(unrounded, schema, shifted) - raw))
            return found._replace(near=found.exact | (tried & (np.abs(raw - cells) <= allowed)))

    def noise(self, j: int) -> np.ndarray:
        """For each row, how far arithmetic alone may leave the column from its formula."""
        size = np.abs(self.values[:, j]) + self.schema.spread[j]
        return np.minimum(FLOAT32_NOISE * size, self.ticks[j] / 4 or 1e-2 * self.schema.spread[j])

    def bears_out(self, agreement: Agreement) -> bool:
        """Whether nearly all rows agree, also among those off the column's usual value."""
        j = self.schema.position(agreement.derived.column, "derived")
        telling = agreement.tried & (self.numbers[j] != self._commonest[1, j])
        agreeing = (agreement.near & telling).sum()
        most = agreement.near.sum() >= FORMULA_SHARE * agreement.tried.sum()
        return bool(most and agreeing >= max(FORMULA_SHARE**3 * telling.sum(), FEWEST_TELLING))

    def settled(self, agreement: Agreement, **changes: Any) -> Derived:
        """The column with its evidence, and the slack that a patient's own value gets."""
        j = self.schema.position(agreement.derived.column, "derived")
        misses = np.abs(agreement.expected - self.values[:, j])[agreement.near]
        tick = self.ticks[j] * (self.ticks[j] < self.schema.spread[j] / 5)
        slack = max(
            1.5 * misses.max(initial=0), 1.001 * tick, HAND_ROUNDING * self.schema.spread[j]
        )
        counts: dict[str, Any] = {
            "agreeing": int(agreement.near.sum()),
            "rows": int(agreement.tried.sum()),
        }
        counts["slack"] = float(slack)
        derived = replace(agreement.derived, **counts | changes)
        if np.isnan(fill := self.fills[j]):
            return derived
        around = derived.column, math.nextafter(fill, -math.inf), math.nextafter(fill, math.inf)
        return replace(derived, unsure=(*derived.unsure, around))

    def unsure_below(self, j: int, cuts: np.ndarray) -> list[tuple[Hashable, float, float]]:
        """The stretch before each cut, back to the last value seen, unless no value fits there."""
        if self.schema.is_category[j]:
            return []
        seen = np.unique(self.numbers[j])
        spans = zip(seen[seen.searchsorted(cuts) - 1].tolist(), cuts.tolist(), strict=True)
        return [(self.schema.names[j], a, b) for a, b in spans if b - a > 1.5 * self.ticks[j]]
