"""Levels in disguise: a category spread over 0/1 columns, and grades that were scaled."""

import re
from collections.abc import Collection, Hashable
from itertools import takewhile

import numpy as np

from recourse_graph.derived.finding.chance import Chance
from recourse_graph.derived.finding.found import Found
from recourse_graph.derived.finding.functions import MOST_GRADES, find_functions, find_missing_flags
from recourse_graph.derived.sample import Sample
from recourse_graph.table.schema import Schema

# The stays that a group's flags would share if they were unrelated, for them to count as exclusive.
CHANCE_OVERLAP = 12.0
# Flags that merely go against each other share none either, so among many more are needed.
PER_NEIGHBOUR, PER_PAIR = 3.0, 10.0  # times the log of the pairs that are side by side, or of all
ROWS_A_GRADE = 10


def find_dummies(
    sample: Sample, values: np.ndarray, apart: Collection[Hashable]
) -> dict[Hashable, tuple[Hashable, ...]]:
    """Groups of 0/1 columns of which no row sets two, each under a name. `values` are all of X."""
    schema = sample.schema
    is_flag = np.array([c.two_valued and (c.low, c.high) == (0, 1) for c in schema.columns])
    flags = is_flag & [name not in apart for name in schema.names]
    if groups := _exclusive(sample, values, flags):
        # Flags for a high, a low and a missing value exclude each other too, but follow that value.
        grouped = {schema.names[j] for group in groups for j in group}
        found = Found(sample, (), set(schema.names) - grouped, None)
        find_missing_flags(found)
        find_functions(found, ~is_flag & (sample.n_levels > 1))
        flags[list(found.derived)] = False
        groups = _exclusive(sample, values, flags) if found.derived else groups
    named: dict[Hashable, tuple[Hashable, ...]] = {}
    for group in groups:
        members = tuple(schema.names[j] for j in sorted(group))
        letters = takewhile(lambda own: len(set(own)) == 1, zip(*map(str, members), strict=False))
        stem = re.sub(r"[\W_]+[^\W_]*$|\d+$", "", "".join(own[0] for own in letters))
        usable = len(stem) > 1 and stem not in (*schema.names, *schema.sources, *named)
        named[stem if usable else " / ".join(map(str, members))] = members
    return named


def _exclusive(sample: Sample, values: np.ndarray, flags: np.ndarray) -> list[list[int]]:
    columns = np.flatnonzero(flags)
    is_set = (sample.values[:, columns] == 1).astype(np.float32)
    gaps = np.isnan(sample.values[:, columns]).astype(np.float32)
    apart = (is_set.T @ is_set == 0) & (gaps.T @ (1 - gaps) + (1 - gaps).T @ gaps == 0)
    np.fill_diagonal(apart, False)
    if not apart.any():
        return []
    shares = is_set.sum(axis=0) / np.maximum((1 - gaps).sum(axis=0), 1)
    chance = Chance(sample)
    stays = np.array(
        [
            own.any() and chance.independent_ones(j)
            for j, own in zip(columns.tolist(), apart, strict=True)
        ],
        float,
    )
    waiting, groups = np.ones(len(columns), bool), []

    def grown(first: int) -> list[int]:
        """Neighbours in the table join first, as dummies are made side by side."""
        group = [first]
        while len(others := np.flatnonzero(waiting & apart[group].all(axis=0))):
            beside = np.abs(columns[others, None] - columns[group]).min(axis=1) == 1
            covered = shares[group].sum()
            fills = abs(covered + shares[others].sum() - 1) < 1e-6
            sure = np.maximum(stays[others] * covered, stays[group].sum() * shares[others])
            fit = beside | fills | (sure >= CHANCE_OVERLAP)
            if not fit.any():
                break
            group.append(others[np.lexsort((shares[others], beside, fit))[-1]])
        return group

    for first in np.argsort(-shares, kind="stable").tolist():
        group = grown(first) if waiting[first] else []
        overlap = (stays[group] * (shares[group].sum() - shares[group])).sum() / 2
        needed = CHANCE_OVERLAP
        if group and shares[group].sum() < 0.999:  # a level was dropped, or they are no dummies
            in_a_row = np.ptp(columns[group]) < len(group)
            needed += np.log(len(columns)) * (PER_NEIGHBOUR if in_a_row else 2 * PER_PAIR)
        if overlap >= needed and _always_exclusive(values[:, columns[group]]):
            waiting[group] = False
            groups.append(columns[group].tolist())
    return sorted(groups, key=min)


def _always_exclusive(flags: np.ndarray) -> bool:
    return bool(((flags.sum(axis=1) <= 1) | np.isnan(flags).all(axis=1)).all())


def scaled_grades(schema: Schema, sample: Sample) -> list[int]:
    """Columns with a few even steps, of a size that nobody charts, such as a standardised GCS."""
    found = []
    few = schema.is_number & (sample.n_levels > 2) & (sample.n_levels <= MOST_GRADES)
    for j in np.flatnonzero(few & (schema.decimals > 0)).tolist():
        cells = sample.numbers[j][~np.isnan(sample.numbers[j])]
        levels = np.unique(cells)
        gaps = np.diff(levels)
        steps = np.rint(gaps / gaps.min())
        step = (levels[-1] - levels[0]) / steps.sum()
        slack = max(min(1.01 * sample.ticks[j], step / 20), 1e-4 * step)
        is_even = np.abs(gaps - steps * step).max() <= slack and steps.sum() <= 1.5 * len(gaps)
        is_charted = f"{step:.4e}"[:6] in ("1.0000", "2.0000", "5.0000")
        spans_unit = (levels[0], levels[-1]) == (0, 1) and step > 0.15
        enough = len(levels) <= min(MOST_GRADES, len(cells) / ROWS_A_GRADE)
        if enough and is_even and (spans_unit or not is_charted):
            found.append(j)
    return found
