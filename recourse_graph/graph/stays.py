"""Rows arranged by stay and time, and the moves between them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recourse_graph.messages import plain
from recourse_graph.table.schema import differs

GAP_FACTOR = 4  # an interval this many times the usual long one is a gap in the record
MOST_ROWS = 100_000  # of whole stays, kept for direction and evidence
MOST_MOVES = 1024  # kept for each column


@dataclass(frozen=True)
class Stays:
    ids: tuple[Any, ...]
    codes: np.ndarray  # for each row, its position in `ids`
    times: np.ndarray | None
    time_unit: str | None


class History(NamedTuple):
    """Whole stays in time order."""

    values: np.ndarray  # [columns, rows] in standard deviations, NaN where missing
    stays: np.ndarray
    times: np.ndarray  # empty if unknown
    runs: np.ndarray  # first row of each stretch of a stay without a gap, then the row count
    moves: np.ndarray  # rows after which a value really changed, column after column
    move_offsets: np.ndarray


def read_stays(groups: Any, times: Any, n_rows: int) -> Stays | None:
    if groups is None:
        if times is not None:
            raise ValueError("times needs groups=, to say which rows belong to one stay.")
        return None
    codes, ids = pd.factorize(_series(groups, "groups", n_rows))
    order = np.argsort(list(map(str, ids.tolist())), kind="stable")  # not the table's own order
    names, codes = tuple(ids[order].tolist()), order.argsort()[codes]
    if times is None:
        return Stays(names, codes, None, None)
    moments = _series(times, "times", n_rows).infer_objects()
    if isinstance(moments.dtype, pd.PeriodDtype):
        moments = moments.dt.start_time
    elif pd.api.types.infer_dtype(moments) in ("date", "datetime"):
        moments = pd.to_datetime(moments, utc=True)
    if moments.dtype.kind in "mM":
        hours = (moments - moments.min()) / pd.Timedelta(hours=1)
        return Stays(names, codes, hours.to_numpy(np.float64), "hours")
    if moments.dtype.kind not in "fiu":
        raise ValueError(
            "times must be numbers, datetimes or timedeltas; the first is "
            f"{plain(moments.iloc[0])!r} ({moments.dtype}). Convert text with pandas.to_datetime."
        )
    if (endless := np.isinf(moments.to_numpy(np.float64))).any():
        raise ValueError(f"times is infinite at row {endless.argmax()}.")
    return Stays(names, codes, moments.to_numpy(np.float64), "")


def _series(given: Any, what: str, n_rows: int) -> pd.Series:
    cells: Any = given if isinstance(given, pd.Series | pd.Index | list) else np.asarray(given)
    if getattr(cells, "ndim", 1) != 1 or len(cells) != n_rows:
        found = f"{len(cells)} values" if getattr(cells, "ndim", 1) == 1 else f"shape {cells.shape}"
        raise ValueError(f"{what} needs one value for each of X's {n_rows} rows, got {found}.")
    series = pd.Series(cells)
    if (blank := series.isna().to_numpy()).any():
        raise ValueError(f"{what} is missing in {blank.sum()} rows, first at row {blank.argmax()}.")
    return series


def chronology(stays: Stays) -> tuple[np.ndarray, np.ndarray]:
    """Row positions by stay and time, and whether each follows the one before without a gap."""
    times = np.zeros(len(stays.codes)) if stays.times is None else stays.times
    order = np.lexsort((times, stays.codes))
    follows = np.diff(stays.codes[order], prepend=-1) == 0
    waits = np.diff(times[order], prepend=0)
    if (timed := follows & (waits > 0)).any():
        # Stays count alike, or a few closely monitored ones would make gaps of all other waits.
        owners = stays.codes[order][timed]
        weights = 1 / np.bincount(owners)[owners]
        usual = np.quantile(waits[timed], 0.75, weights=weights, method="inverted_cdf")
        follows &= waits <= GAP_FACTOR * usual
    return order, follows


def transitions(times: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The rows that the next one follows, in time and without a gap. Tied rows have no order."""
    return np.setdiff1d(np.flatnonzero(np.diff(times) > 0), runs - 1, assume_unique=True)


def next_moves(
    values: np.ndarray, stays: Stays, rows: np.ndarray, spread: np.ndarray, numeric: np.ndarray
) -> np.ndarray:
    """For each of `rows`, the change to its stay's next row in standard deviations, else 0."""
    order, follows = chronology(stays)
    steps = transitions(np.asarray(stays.times)[order], np.flatnonzero(~follows))
    successor = np.arange(len(values))
    successor[order[steps]] = order[steps + 1]
    moves = np.nan_to_num(values[successor[rows]] - values[rows]) * numeric / spread
    return moves.clip(-3, 3).astype(np.float32)


def build_history(
    values: np.ndarray, stays: Stays | None, spread: np.ndarray, seed: int
) -> History:
    if stays is None:
        stays, values = Stays((), np.empty(0, np.intp), None, None), values[:0]
    order, follows = chronology(stays)
    if len(order) > MOST_ROWS:
        shuffled = np.random.default_rng(seed).permutation(len(stays.ids))
        n_kept = np.searchsorted(np.bincount(stays.codes)[shuffled].cumsum(), MOST_ROWS) + 1
        kept = np.isin(stays.codes[order], shuffled[:n_kept])
        order, follows = order[kept], follows[kept]
    scaled = (values[order] / spread).T.astype(np.float32, order="C")
    times = np.empty(0) if stays.times is None else stays.times[order]
    runs = np.append(np.flatnonzero(~follows), len(order))
    return with_moves(scaled, stays.codes[order].astype(np.int64), times, runs, seed)


def with_moves(
    values: np.ndarray, stays: np.ndarray, times: np.ndarray, runs: np.ndarray, seed: int
) -> History:
    """A `History` from its first four fields."""
    shuffled = np.random.default_rng(seed).permutation(transitions(times, runs))
    moves = [np.sort(shuffled[differs(c[shuffled + 1], c[shuffled])][:MOST_MOVES]) for c in values]
    offsets = np.cumsum([0, *map(len, moves)])
    return History(values, stays, times, runs, np.concatenate(moves), offsets)
