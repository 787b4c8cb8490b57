"""Learned ranges: where a number may go, read off the rows that meet the goal.

A model rewards whatever goes with the outcome among patients who are alike in all else, and so can
reward a haematocrit of 2. The rows that meet the goal show which values go with it in fact.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recourse_graph import tuning
from recourse_graph.messages import show
from recourse_graph.table.schema import Column, Schema, differs

Span = tuple[float, float]
ROUND_NUMBERS = np.array([1, 2, 3, 5, 10])


@dataclass(frozen=True)
class LearnedRange:
    """What is learned of one number. A part is None if it bars nothing, or the user's rule wins."""

    column: Hashable
    toward: Span | None = None  # where rows most often meet the goal; no change leaves or passes it
    ends: Span | None = None  # where those rows lie
    hole: Span | None = None  # between two groups of them
    least_change: float | None = None
    yields: bool = False  # whether a prerequisite or `must_end` may ask for more

    def to_dict(self) -> dict[str, Any]:
        parts = {key: part for key, part in vars(self).items() if part and key != "column"}
        return {key: list(part) if isinstance(part, tuple) else part for key, part in parts.items()}

    @classmethod
    def from_dict(cls, column: Hashable, data: Mapping[str, Any]) -> LearnedRange:
        parts: Any = {
            k: tuple(part) if isinstance(part, list) else part for k, part in data.items()
        }
        return cls(column, **parts)

    def __str__(self) -> str:
        parts = []
        if self.toward:
            way = "toward or within" if _is_wide(self.toward) else "toward"
            parts.append(f"moves only {way} {_words(self.toward)}")
        if self.least_change:
            parts.append(f"changes by at least {show(self.least_change)}")
        if self.ends:
            edges = self.ends[0], *(self.hole or ()), self.ends[1]
            spans = zip(edges[::2], edges[1::2], strict=True)
            parts.append(f"ends at {' or '.join(map(_words, spans))}")
        said = " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
        said += ", but may go as far as another rule asks" * self.yields
        return f"{self.column}, if changed, {said} (learned range)."

    def __bool__(self) -> bool:
        return bool(self.toward or self.ends or self.least_change)


def _is_wide(span: Span) -> bool:
    return span[0] < span[1]


def _words(span: Span) -> str:
    return " to ".join(map(show, span[: 1 + _is_wide(span)]))


class Guidance(NamedTuple):
    """All that is learned for one goal."""

    ranges: list[LearnedRange]
    medians: np.ndarray  # [2, columns]: of the best-scoring rows, which may form two groups
    room: np.ndarray  # that each target should have beyond it


def no_guidance(schema: Schema) -> Guidance:
    return Guidance(
        [], np.repeat([[-np.inf], [np.inf]], len(schema.columns), axis=1), schema.spread * 0
    )


def learn_ranges(
    schema: Schema,
    values: np.ndarray,
    weights: np.ndarray,
    stays: np.ndarray,
    shortfall: np.ndarray,
) -> Guidance:
    """`weights` are the training rows that each row stands for; `shortfall` is from the goal."""
    found = no_guidance(schema)._replace(room=tuning.ROOM * schema.spread * ~schema.is_discrete)
    by_score = np.argsort(shortfall, kind="stable")
    firsts = np.sort(np.unique(stays[by_score], return_index=True)[1])[: 2 * tuning.FEWEST_STAYS]
    worst = max(shortfall[by_score[firsts[-1]]], 0)  # that enough stays have a row within
    for j, column in enumerate(schema.columns):
        known = np.flatnonzero(~np.isnan(values[:, j]))
        varies = differs(values[known, j], values[known[:1], j]).any()
        if column.levels is not None or column.computed or not varies:
            continue
        short, enough = shortfall[known], min(tuning.RANGE_ROWS, len(known) // 2)
        meets = short <= max(np.partition(short, enough)[enough], worst)
        distinct, places = np.unique(values[known, j], return_inverse=True)
        good, others = (np.bincount(places, weights[known] * own) for own in (meets, ~meets))
        # Where the next best rows have joined, those that do meet the goal lie in the tails.
        tail = tuning.RANGE_TAIL * (not worst and np.count_nonzero(short <= 0) > tuning.RANGE_ROWS)
        found.ranges.append(learned := _learn(column, distinct, good, others, tail))
        well = meets | (short <= np.quantile(short, tuning.WELL_SHARE))
        groups = _groups(
            distinct, np.bincount(places, weights[known] * well), learned.hole and learned.hole[1]
        )
        medians = [_quantiles(distinct, own, 0.5) for own in groups]
        found.medians[:, j] = min(medians), max(medians)
    return found


def _learn(
    column: Column, distinct: np.ndarray, good: np.ndarray, others: np.ndarray, tail: float
) -> LearnedRange:
    """`good` and `others` count the rows at each distinct value that meet the goal, or do not."""
    starts, log_odds, noise = _odds_by_bin(good, others)
    cut = _second_group(column, distinct, good, starts, log_odds, noise)
    groups, hole = _groups(distinct, good, cut), None
    spans = [_rounded_out(column, *_quantiles(distinct, own, [tail, 1 - tail])) for own in groups]
    bodies = [_body(distinct, own, tail) for own in groups]
    ends, toward = (np.min(spans), np.max(spans)), (np.min(bodies), np.max(bodies))
    quartiles = np.array([_quantiles(distinct, own, [0.25, 0.5, 0.75]) for own in groups])
    if cut is None:
        best = np.flatnonzero(log_odds + noise >= (log_odds - noise).max() - tuning.RANGE_SLACK)
        first, past = starts[best[0]], np.append(starts, len(distinct))[best[-1] + 1]
        toward = np.clip(distinct[first], *toward), np.clip(distinct[past - 1], *toward)
    elif spans[0][1] < spans[1][0]:
        hole = spans[0][1], spans[1][0]
    toward, ends = _rounded_out(column, *toward), _rounded_out(column, *ends)
    return LearnedRange(
        column.name,
        toward=None if toward == ends else toward,
        ends=None if ends[0] <= column.low and column.high <= ends[1] and not hole else ends,
        hole=hole,
        least_change=_least_change(column, distinct, good + others, quartiles),
    )


def _body(distinct: np.ndarray, counts: np.ndarray, tail: float) -> Span:
    """Where most rows lie. A long tail counts only as far as the other side reaches."""
    shares = [tail, 2 * tail, 0.25, 0.5, 0.75, 1 - 2 * tail, 1 - tail]
    lowest, low, lower, median, upper, high, highest = _quantiles(distinct, counts, shares)
    if not tail or not lowest < median < highest:
        return low, high
    return np.clip(2 * median - highest, low, lower), np.clip(2 * median - lowest, upper, high)


def _quantiles(distinct: np.ndarray, counts: np.ndarray, shares: Any) -> np.ndarray:
    so_far = counts.cumsum()
    return distinct[so_far.searchsorted(np.clip(shares, 1e-12, 1 - 1e-12) * so_far[-1])]


def _groups(distinct: np.ndarray, good: np.ndarray, cut: float | None) -> list[np.ndarray]:
    """The counts on each side of a hole; or of a value that most rows share, and of the rest."""
    if cut is not None:
        return [good * (distinct < cut), good * (distinct >= cut)]
    common = good == good.max()
    if good.max() > good[~common].sum() >= 2 * tuning.FEWEST_STAYS:
        return [good * common, good * ~common]
    return [good]


def _odds_by_bin(good: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's first position, its log odds of meeting the goal, and their standard error.

    Bins hold even shares of both kinds of row, and a very common value has a bin to itself.
    """
    mass = good / good.sum() + others / max(others.sum(), 1)
    common = mass > mass.sum() / tuning.RANGE_BINS
    mass = np.minimum(mass, max(mass[~common].sum(), mass.min()) / 2)
    bins = (tuning.RANGE_BINS * (mass.cumsum() - mass) / mass.sum()).astype(int)
    starts = np.flatnonzero((np.diff(bins, prepend=-1) > 0) | common)
    share = good.sum() / (good.sum() + others.sum() + 1)  # one row like the whole joins each bin
    met, unmet = np.add.reduceat(good, starts) + share, np.add.reduceat(others, starts) + 1 - share
    return starts, np.log(met / unmet), np.sqrt(1 / (met + 1) + 1 / (unmet + 1))


def _second_group(
    column: Column, distinct: np.ndarray, good: np.ndarray, starts: np.ndarray,
    log_odds: np.ndarray, noise: np.ndarray,
) -> float | None:  # fmt: skip
    """A value from which on the rows that meet the goal form a second group, if they do.

    Between the groups lie rows that hardly ever meet it, or else no rows at all.
    """
    sure, fewest = log_odds - noise, 2.0 * tuning.FEWEST_STAYS
    sides = np.minimum(np.maximum.accumulate(sure), np.maximum.accumulate(sure[::-1])[::-1])
    deep = starts[log_odds + noise < sides + math.log(tuning.HOLE_ODDS)]
    cuts = deep[len(deep) // 2 :][:1]
    if not len(deep):  # a long tail has gaps too, so a void must be wide and part larger groups
        gaps, (low, high) = np.diff(distinct), _quantiles(distinct, good, [0.25, 0.75])
        cuts = np.flatnonzero(gaps > max(column.spread, 2 * np.median(gaps), (high - low) / 2)) + 1
        fewest = max(fewest, tuning.RANGE_TAIL * good.sum())
    below = (good.cumsum() - good)[cuts]
    smaller = np.minimum(below, good.sum() - below)
    return distinct[cuts[smaller.argmax()]] if smaller.max(initial=0) >= fewest else None


def _rounded_out(column: Column, low: float, high: float) -> Span:
    """To a tenth or a hundredth of a standard deviation, and never finer than the column is."""
    digits = min(column.decimals, 1 - math.floor(math.log10(column.spread)))
    low = round(math.floor(low * 10.0**digits + 1e-6) / 10.0**digits, digits)
    high = round(math.ceil(high * 10.0**digits - 1e-6) / 10.0**digits, digits)
    return low + 0.0, high + 0.0


def _least_change(
    column: Column, distinct: np.ndarray, counts: np.ndarray, quartiles: np.ndarray
) -> float | None:
    """A round number, or None if the column's own precision is coarser.

    It must not jump over the rows that meet the goal, whose groups have these `quartiles`.
    """
    gaps = np.diff(quartiles)
    low, high = _quantiles(distinct, counts, [0.16, 0.84])
    spread = min(max((high - low) / 2, column.spread / 2), column.spread)  # a long tail inflates SD
    size = gaps[gaps > 0].min(initial=tuning.LEAST_CHANGE * spread) if gaps.any() else 0
    if column.two_valued or size <= 10.0**-column.decimals:
        return None
    sizes = ROUND_NUMBERS * 10.0 ** math.floor(math.log10(size))
    size = round(float(sizes[np.abs(np.log(sizes / size)).argmin()]), column.decimals)
    return size if size > 1.5 * 10.0**-column.decimals else None
