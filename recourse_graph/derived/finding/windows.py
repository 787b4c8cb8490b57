"""Lags, changes, and rolling or running minima, maxima, means and sums within a stay."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from recourse_graph.derived.finding.found import Found
from recourse_graph.derived.formulas import spelt
from recourse_graph.derived.sample import Sample
from recourse_graph.jit import kernel, run_split
from recourse_graph.messages import show
from recourse_graph.tuning import FEWEST_TELLING, FORMULA_SHARE

# In the order in which they are preferred. The last four leave out the present row.
LAG, SUM, CHANGE, MEAN, MIN, MAX, PAST_SUM, PAST_MEAN, PAST_MIN, PAST_MAX = KINDS = range(10)
FUNCTIONS = "lag", "rolling_sum", "change", "rolling_mean", "rolling_min", "rolling_max"
WORDS = "", "sum", "", "mean", "minimum", "maximum", "sum", "mean", "minimum", "maximum"
MOST_BACK = 100  # rows, in a window that is counted in rows
FURTHEST_BACK = 400  # in any
SPANS = np.outer([1, 60], [1, 2, 3, 4, 6, 8, 12, 24, 48, 72]).ravel()  # hours, or minutes
REGULAR = 0.6  # the share of equal intervals from which on a longer one is taken for lost rows
PROBES, FEWEST_HITS = 48, 12
MOST_TRIED = 24  # of a column's windows that pass the probes
TOUCHING = 0.02  # the least share of rows in which a minimum or maximum is the present value


class Windows(NamedTuple):
    """The windows that are tried: by rows, then the stay so far, then by time."""

    back: np.ndarray  # [rows, windows]: the earlier rows in each; -1 if some are not in the table
    by_rows: int
    spans: list[float]


def find_windows(found: Found) -> None:
    sample = found.sample
    if (np.diff(sample.stays) != 0).all():
        return
    windows, cells = _list_windows(sample), sample.numbers
    depth, probes = windows.back[:, : windows.by_rows].max(axis=1, initial=-1), []
    moved = np.abs(np.diff(cells, axis=1, prepend=np.nan)) > 0
    for own, is_open in zip(moved & (depth > 0), found.open, strict=True):
        rows = np.flatnonzero(own & is_open)
        rows = rows[np.argsort(-depth[rows], kind="stable")][: max(PROBES, len(rows) // 3)]
        spaced = rows[np.linspace(0, len(rows) - 1, min(PROBES, len(rows))).astype(np.intp)]
        probes.append(np.pad(spaced, (0, PROBES - len(spaced)), constant_values=-1))
    slack = sample.fine_ticks / 2 + 1e-4 * sample.schema.spread
    passed = np.full((len(cells), MOST_TRIED, 4), -1)
    run_split(_screen, len(cells), cells, np.array(probes), windows.back, slack, passed)
    options = []
    for j, own in enumerate(passed.tolist()):
        for _, source, kind, window in (entry for entry in own if entry[0] > 0):
            miss = np.abs(
                _window_values(cells[source], windows.back[:, window].copy(), kind) - cells[j]
            )
            tried, near = ~np.isnan(miss), miss <= slack[j]
            telling = tried & moved[j] & (depth > 0)
            if (
                near.sum() >= FORMULA_SHARE * tried.sum()
                and (near & telling).sum() >= max(FORMULA_SHARE**3 * telling.sum(), FEWEST_TELLING)
                and (near & (cells[j] != cells[source])).sum() >= FEWEST_TELLING
            ):
                options.append((j, source, kind, window, int(near.sum()), int(tried.sum())))
    targets = {option[0] for option in options}
    options.sort(key=lambda o: (o[1] in targets, round(1 - o[4] / o[5], 3), o[2], -o[5], o[3]))
    for j, source, kind, window, agreeing, count in options:
        if found.may_follow(j, [source]):
            formula, words = _described(sample, windows, source, kind, window)
            agreement = sample.agreement(j, formula, words)
            found.add(sample.settled(agreement, agreeing=agreeing, rows=count))


def find_extremes(found: Found, histories: Collection[Hashable]) -> None:
    """Of columns that are no actions anyway, those that hold another's value and often equal it.

    Such a minimum or maximum was taken over finer records than the table's, or without its times.
    """
    sample, names, cells = found.sample, found.schema.names, found.sample.screened
    for j in (j for j, name in enumerate(names) if name in histories and found.open[j]):
        both = (~np.isnan(cells - cells[j])).sum(axis=1)
        below, above = (cells < cells[j]).sum(axis=1), (cells > cells[j]).sum(axis=1)
        holds = np.minimum(below, above) <= (1 - FORMULA_SHARE) * np.maximum(below, above)
        equal = both - below - above
        plausible = (
            holds & (equal >= TOUCHING * both) & (np.maximum(below, above) >= FEWEST_TELLING)
        )
        # Two amounts that are both often 0 are equal without being related.
        shared = {
            c: len(np.unique(cells[j][cells[c] == cells[j]]))
            for c in np.flatnonzero(plausible).tolist()
        }
        sources = [c for c, n in shared.items() if n > 2 and names[c] not in histories]
        source = max(sources, key=equal.__getitem__, default=None)
        if source is not None and found.may_follow(j, [source]):
            kind = MAX if below[source] > above[source] else MIN
            formula = f"{FUNCTIONS[kind]}({spelt(names[source])})"
            agreement = sample.agreement(j, formula, f"a {WORDS[kind]} that holds {names[source]}")
            if found.proves(agreement):
                found.add(sample.settled(agreement))


def earlier_values(sample: Sample, j: int, rows: int) -> np.ndarray:
    """A column so many rows earlier in the stay; NaN where that row is not in the table."""
    return np.where(_depths(sample)[0] >= rows, np.roll(sample.numbers[j], rows), np.nan)


def _depths(sample: Sample) -> tuple[np.ndarray, np.ndarray, bool]:
    """The rows before each since any lost one, and in its stay; and whether times are regular."""
    opens, waits = (np.diff(sample.stays, prepend=-1) != 0, np.diff(sample.times, prepend=0))
    usual = np.median(waits[~opens]) if not opens.all() else 0
    on_time = np.isclose(waits, usual)
    regular = bool(on_time[~opens].sum() >= REGULAR * (~opens).sum())
    rows = np.arange(len(opens))
    firsts = (np.maximum.accumulate(rows * own) for own in (opens | (regular & ~on_time), opens))
    unbroken, in_stay = (rows - first for first in firsts)
    return unbroken, in_stay, regular


def _list_windows(sample: Sample) -> Windows:
    unbroken, in_stay, regular = _depths(sample)
    steps = np.arange(1, min(unbroken.max(), MOST_BACK) + 1)
    back = [*np.where(unbroken >= steps[:, None], steps[:, None], -1), in_stay]
    spans: list[float] = []
    if not regular:
        times = sample.times - sample.times.min()
        longest = (times - times[np.arange(len(times)) - in_stay]).max()
        clock = times + np.cumsum(in_stay == 0) * (times.max() + 2 * SPANS.max())
        for span in SPANS[np.less(SPANS, longest)].tolist():
            for edge in (1e-6, -1e-6):  # without and with a row that is just that old
                back.append(np.arange(len(clock)) - clock.searchsorted(clock - span + edge))
                spans.append(span)
    table = np.array(back).T
    return Windows(
        np.where(table > FURTHEST_BACK, -1, table).astype(np.int16, order="C"), len(steps), spans
    )


def _described(
    sample: Sample, windows: Windows, source: int, kind: int, window: int
) -> tuple[str, str]:
    name, back = sample.schema.names[source], windows.back[:, window]
    # A patient's row does not say how many its window holds, so a mean moves as for most rows.
    rows = window + 1 if window < windows.by_rows else int(np.median(back[back >= 0]))
    apart = f"{rows} row{'s' * (rows > 1)}"
    if kind in (LAG, CHANGE):
        words = f"{name} {apart} earlier" if kind == LAG else f"the change in {name} over {apart}"
        if window >= windows.by_rows:
            words = f"an earlier {name}" if kind == LAG else f"the change from an earlier {name}"
        return f"{FUNCTIONS[kind]}({spelt(name)}, {max(rows, 1)})", words
    extent = f"over {rows + (kind < PAST_SUM)} rows" if window < windows.by_rows else "so far"
    if window > windows.by_rows:
        extent = f"over a time of {show(windows.spans[window - windows.by_rows - 1])}"
    words = f"the {WORDS[kind]} of {'earlier values of ' * (kind >= PAST_SUM)}{name} {extent}"
    function = (
        f"{FUNCTIONS[kind]}({spelt(name)}, {rows + 1})"
        if kind < PAST_SUM
        else f"past({spelt(name)})"
    )
    return function, words


@kernel
def _look_back(cells: np.ndarray, row: int, rows: int, out: np.ndarray) -> None:
    """Fill [rows back, kind] with what each kind of window holds. Gaps are passed over."""
    now, total, count, lowest, highest = cells[row], 0.0, 0, np.nan, np.nan
    for back in range(rows + 1):
        value = cells[row - back]
        if back and not np.isnan(value):
            total, count = total + value, count + 1
            lowest, highest = np.fmin(lowest, value), np.fmax(highest, value)
        present = not np.isnan(now)
        whole = total + (now if present else 0.0)
        out[back, LAG], out[back, CHANGE] = value, now - value
        out[back, SUM], out[back, MEAN] = whole, whole / (count + present)
        out[back, MIN], out[back, MAX] = np.fmin(lowest, now), np.fmax(highest, now)
        out[back, PAST_SUM], out[back, PAST_MEAN] = total if count else np.nan, total / count
        out[back, PAST_MIN], out[back, PAST_MAX] = lowest, highest


@kernel
def _window_values(cells: np.ndarray, back: np.ndarray, kind: int) -> np.ndarray:
    held, out = np.empty((FURTHEST_BACK + 1, PAST_MAX + 1)), np.empty(len(cells))
    for row in range(len(cells)):
        _look_back(cells, row, np.int64(back[row]), held)
        out[row] = held[back[row], kind] if back[row] >= 0 else np.nan
    return out


@kernel
def _screen(
    begin: int, end: int, cells: np.ndarray, probes: np.ndarray, back: np.ndarray,
    slack: np.ndarray, passed: np.ndarray,
) -> None:  # fmt: skip
    """For each column, list [hits, source, kind, window] of those that miss at most one probe."""
    held = np.empty((FURTHEST_BACK + 1, PAST_MAX + 1))
    tally = np.empty((back.shape[1], PAST_MAX + 1, 2), np.int32)  # hits and misses
    for j in range(begin, end):
        for source in range(len(cells) if probes[j, FEWEST_HITS] >= 0 else 0):
            tally.fill(0)
            alive = source != j
            for count, row in enumerate(probes[j]):
                if row < 0 or not alive:
                    break
                _look_back(cells[source], row, np.int64(back[row].max()), held)
                alive = _count(held, back[row], cells[j, row], slack[j], tally) or count == 0
            for window in range(len(tally) if alive else 0):
                for kind in range(PAST_MAX + 1):
                    hits, misses = tally[window, kind, 0], tally[window, kind, 1]
                    worst, merit = passed[j, :, 0].argmin(), hits + PROBES * (misses == 0)
                    if hits >= FEWEST_HITS and misses < 2 and merit > passed[j, worst, 0]:
                        passed[j, worst, 0], passed[j, worst, 1] = merit, source
                        passed[j, worst, 2], passed[j, worst, 3] = kind, window


@kernel
def _count(
    held: np.ndarray, back: np.ndarray, value: float, slack: float, tally: np.ndarray
) -> bool:
    """Add one probe's hits and misses; say whether any window is still in the running."""
    alive = False
    for window in range(len(back)):
        for kind in range(PAST_MAX + 1):
            miss = abs(held[back[window], kind] - value) if back[window] >= 0 else np.nan
            tally[window, kind, 0] += miss <= slack
            tally[window, kind, 1] += miss > slack
            alive |= (tally[window, kind, 0] > 0) & (tally[window, kind, 1] < 2)
    return alive
