"""Columns that go together without a formula, such as three pressures, read off the table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from recourse_graph import tuning
from recourse_graph.rules.checks import TIE_SIZE
from recourse_graph.table.schema import Schema

FEWEST_ROWS = 100  # or stays, where those are known
CLIPPED = 4.0  # SD; a long tail must not set the slope


@dataclass(frozen=True)
class Companions:
    """A few numbers, of which some are mostly explained by the rest.

    Each of `ties` has a weight for each column, and then an offset. The weighted sum less the
    offset is the *strain*: how far one column lies from what the others imply, scaled so that
    nearly all real rows lie between -1 and 1. A tie whose weight for a column is 0 also holds
    for a patient who lacks that value.
    """

    columns: tuple[Hashable, ...]
    ties: tuple[tuple[float, ...], ...]

    def to_dict(self) -> dict[str, Any]:
        return {"columns": list(self.columns), "ties": list(map(list, self.ties))}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Companions:
        ties = tuple(tuple(map(float, tie)) for tie in data["ties"])
        size = len(data["columns"])
        if not 1 < size <= TIE_SIZE or any(
            len(tie) != size + 1 or not any(tie[:-1]) for tie in ties
        ):
            raise ValueError("a tie does not suit its columns")
        return cls(tuple(data["columns"]), ties)

    def __str__(self) -> str:
        *others, last = map(str, self.columns)
        return (
            f"{', '.join(others)} and {last} go together: a change of one carries the rest as far "
            "as real patients need, even inside a toward range (learned)."
        )


def find_companions(
    schema: Schema, rows: np.ndarray, stays: np.ndarray, usable: np.ndarray
) -> list[Companions]:
    """Among the `usable` numbers of an even sample of rows."""
    columns = np.flatnonzero(usable & ~schema.is_category)
    centres = np.array([schema.columns[j].centre for j in columns])
    points = ((rows[:, columns] - centres) / schema.spread[columns]).clip(-CLIPPED, CLIPPED).T
    units = np.where(stays < 0, np.arange(len(stays)), stays)
    ties = [tie for own in _candidates(points) if (tie := _fitted(points, own, units))]
    widest = np.ones(len(columns))
    for j in {j for tie in ties for j in tie.members}:
        strains = [tie.strains for tie in ties if j in tie.members]
        widest[j] = max(np.nanquantile(np.fmax.reduce(np.abs(strains)), tuning.COMPANION_WHOLE), 1)
    sets = sorted({tuple(sorted(tie.members)) for tie in ties}, key=lambda own: (-len(own), own))
    found: dict[tuple[int, ...], list[tuple[float, ...]]] = {}
    for members, weights, offset, _ in ties:
        slopes = np.zeros(len(columns))
        slopes[members] = weights / schema.spread[columns[members]]
        largest = next(own for own in sets if set(members) <= set(own))
        row = np.append(slopes[list(largest)], offset + slopes[members] @ centres[members])
        found.setdefault(largest, []).append(tuple((row / widest[members].max()).tolist()))
    return [
        Companions(tuple(schema.names[j] for j in columns[list(places)]), tuple(own))
        for places, own in sorted(found.items())
    ]


class _Tie(NamedTuple):
    members: list[int]  # the one that the others explain comes first
    weights: np.ndarray
    offset: float
    strains: np.ndarray  # of the rows


def _fitted(points: np.ndarray, members: list[int], units: np.ndarray) -> _Tie | None:
    whole = ~np.isnan(points[members]).any(axis=0)
    usual = (points[members] == 0).all(axis=0)  # each at its median
    if 2 * usual.sum() > whole.sum():  # such as no dose; it says nothing of how doses vary
        whole &= ~usual
    if len(np.unique(units[whole])) < FEWEST_ROWS:
        return None
    covariance = np.cov(points[members][:, whole])
    weights = np.append(1, -np.linalg.lstsq(covariance[1:, 1:], covariance[1:, 0])[0])
    gaps = weights @ points[members]
    if not 1e-12 < gaps[whole].var() <= (1 - tuning.COMPANION_FIT) * covariance[0, 0]:
        return None
    low, high = np.quantile(gaps[whole], [tuning.COMPANION_TAIL, 1 - tuning.COMPANION_TAIL])
    middle, reach = (low + high) / 2, max((high - low) / 2, gaps[whole].std())  # most may be equal
    return _Tie(members, weights / reach, middle / reach, (gaps - middle) / reach)


def _candidates(points: np.ndarray) -> list[list[int]]:
    """Each column, with ever more of the partners that explain it. A patient may lack the last."""
    present = (~np.isnan(points)).astype(np.float64)
    cells = np.nan_to_num(points)
    counts = np.maximum(present @ present.T, 1)
    means, squares = cells @ present.T / counts, cells**2 @ present.T / counts
    spreads = np.sqrt(np.maximum(squares - means**2, 1e-12))
    correlation = (cells @ cells.T / counts - means * means.T) / (spreads * spreads.T)
    correlation = np.where(counts < FEWEST_ROWS, np.eye(len(points)), correlation)
    found = []
    for j in range(len(points)):
        members, shared = [j], correlation[j].copy()
        left, factors = np.ones(len(points)), np.empty((0, len(points)))
        while len(members) < min(TIE_SIZE, len(points)):
            gains = shared**2 / np.maximum(left, 0.02)
            gains[members] = 0
            partner = int(gains.argmax())
            if gains[partner] <= tuning.COMPANION_GAIN * max(left[j], 0.02) or left[partner] < 0.02:
                break
            factor = (correlation[partner] - factors[:, partner] @ factors) / np.sqrt(left[partner])
            factors, members = np.vstack([factors, factor]), [*members, partner]
            shared, left = shared - factor[j] * factor, left - factor**2
            found += [members] * bool(left[j] <= 1 - 0.9 * tuning.COMPANION_FIT)
    return found
