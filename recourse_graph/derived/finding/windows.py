"""Lags, changes, and rolling or running minima, maxima, means and sums within a stay."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np

from recourse_graph.derived.finding.coefficients import simple_fit, sum_text
from recourse_graph.derived.finding.found import Found
from recourse_graph.derived.formulas import spelt
from recourse_graph.derived.sample import Sample
from recourse_graph.jit import kernel, run_split
from recourse_graph.messages import show
from recourse_graph.tuning import FEWEST_TELLING, FORMULA_SHARE

# In the order in which they are preferred. The last four leave out the present row.
LAG, SUM, CHANGE, MEAN, MIN, MAX, PAST_SUM, PAST_MEAN, PAST_MIN, PAST_MAX = range(10)
FUNCTIONS = "lag", "rolling_sum", "change", "rolling_mean", "rolling_min", "rolling_max"
WORDS = "", "sum", "", "mean", "minimum", "maximum", "sum", "mean", "minimum", "maximum"
MOST_BACK = 100  # rows, in a window that is counted in rows
FURTHEST_BACK = 400  # in any
SPANS = np.outer([1, 60], [1, 2, 3, 4, 6, 8, 12, 24, 48, 72]).ravel()  # hours, or minutes
REGULAR = 0.6  # the share of equal intervals from which on a longer one is taken for lost rows
PROBES, FEWEST_HITS = 48, 12
FEWEST_STAYS = 5  # in one, the sum of any value that is carried forward is a rescaled clock
FITTED_ROWS = 1_000
AS_IT_IS = 1.0, 0.0
RESCALED = 1.2  # times the slack, for a scale that was itself fitted
BY_LUCK = 0.7  # of the rows where it moved, at most, may agree with a shuffled source
MOST_TRIED = 24  # of a column's windows that pass the probes
TOUCHING = 0.02  # the least share of rows in which a minimum or maximum is the present value


class Windows(NamedTuple):
    """The windows that are tried: by rows, then the stay so far, then by time."""

    back: np.ndarray  # [rows, windows]: the earlier rows in each; -1 if some are not in the table
    by_rows: int
    spans: list[float]


class _Match(NamedTuple):
    column: int
    source: int
    kind: int
    window: int
    scale: tuple[float, float]  # the factor and constant that make the column of the window
    agreeing: int
    rows: int


def find_windows(found: Found) -> None:
    sample = found.sample
    if (np.diff(sample.stays) != 0).all():
        return
    windows, cells = _list_windows(sample), sample.numbers
    depth = windows.back[:, : windows.by_rows].max(axis=1, initial=-1)
    moved = (np.abs(np.diff(cells, axis=1, prepend=np.nan)) > 0) & (depth > 0)
    probes = [
        _probes(own, m & o, depth) for own, m, o in zip(cells, moved, found.open, strict=True)
    ]
    slack = sample.fine_ticks / 2 + 1e-4 * sample.schema.spread
    passed, sources = np.full((len(cells), MOST_TRIED, 4), -1), np.flatnonzero(sample.n_levels > 1)
    run_split(_screen, len(cells), cells, sources, np.array(probes), windows.back, slack, passed)
    matches, shuffled = [], np.random.default_rng(0).permutation(len(depth))
    for j, own in enumerate(passed.tolist()):
        for _, source, kind, window in (entry for entry in own if entry[0] > 0):
            back = windows.back[:, window].copy()
            held = _window_values(cells[source], back, kind)
            tried = ~np.isnan(held + cells[j])
            scale, near = _scaled_to(cells[j], held, tried, slack[j])
            if not _bears_out(sample, j, tried, near, moved[j], held != cells[source]):
                continue
            # A rescaled sum of any steady value is a clock; then the values' order plays no part.
            control = scale[0] * _window_values(cells[source][shuffled], back, kind) + scale[1]
            if (
                np.mean(np.abs(control - cells[j])[near & moved[j]] <= RESCALED * slack[j])
                < BY_LUCK
            ):
                match = _Match(j, source, kind, window, scale, near.sum(), tried.sum())
                if (kind, window) == (CHANGE, 0) and (
                    held[tried] >= 0
                ).all():  # it is a running sum
                    match = _Match(source, j, SUM, windows.by_rows, (1 / scale[0], 0), *match[-2:])
                matches.append(match)
    targets = {match.column for match in matches}

    def preference(m: _Match) -> tuple[float, ...]:
        return (
            m.source in targets,
            round(1 - m.agreeing / m.rows, 3),
            m.scale != AS_IT_IS,
            m.kind,
            -m.rows,
        )

    for match in sorted(matches, key=lambda match: (preference(match), match.window)):
        if found.may_follow(match.column, [match.source]):
            agreement = sample.agreement(match.column, *_described(sample, windows, match))
            found.add(sample.settled(agreement, agreeing=int(match.agreeing), rows=int(match.rows)))


def _bears_out(
    sample: Sample, j: int, tried: np.ndarray, near: np.ndarray, moved: np.ndarray,
    differs_from_source: np.ndarray,
) -> bool:  # fmt: skip
    """Whether nearly all rows agree, also where the column moved, and it is no copy or constant."""
    agreeing, telling = sample.numbers[j, near], near & moved
    off_usual = len(agreeing) - np.unique(agreeing, return_counts=True)[1].max(initial=0)
    return bool(
        near.sum() >= FORMULA_SHARE * tried.sum()
        and telling.sum() >= FORMULA_SHARE**3 * (tried & moved).sum()
        and min(telling.sum(), off_usual, (near & differs_from_source).sum()) >= FEWEST_TELLING
        and len(np.unique(sample.stays[telling])) >= FEWEST_STAYS
    )


def _probes(cells: np.ndarray, moved: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Rows late in their stays, on which a column is first tried; -1 where there are too few.

    The first two hold a low and a high value. Most are rows where it moved, but only the others
    show how long a minimum lasts.
    """

    def late(chosen: np.ndarray, count: int) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(-depth[rows], kind="stable")][: max(count, len(rows) // 3)]
        return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(np.intp)]

    if len(rows := late(moved, PROBES * 3 // 4)) < FEWEST_HITS:
        return np.full(PROBES, -1)
    ends = cells[rows[:FEWEST_HITS]].argsort()[[0, -1]]
    still = late(~moved & (depth > 0) & ~np.isnan(cells), PROBES // 4)
    rows = np.concatenate([rows[ends], np.delete(rows, ends), still])
    return np.pad(rows, (0, PROBES - len(rows)), constant_values=-1)


def _scaled_to(
    cells: np.ndarray, held: np.ndarray, tried: np.ndarray, slack: float
) -> tuple[tuple[float, float], np.ndarray]:
    """The scale of a window that best gives a column, and the rows in which it does."""
    near = np.abs(held - cells) <= slack
    if near.sum() >= FORMULA_SHARE * tried.sum():
        return AS_IT_IS, near
    some = np.flatnonzero(tried)[:: tried.sum() // FITTED_ROWS + 1]
    factor, constant = simple_fit(held[None, some], cells[some])
    return (factor, constant), np.abs(factor * held + constant - cells) <= RESCALED * slack


def find_extremes(found: Found, histories: Collection[Hashable]) -> None:
    """Of columns that are no actions anyway, those that hold another's value and often equal it.

    Such a minimum or maximum was taken over finer records than the table's, or without its times.
    """
    sample, names, cells = found.sample, found.schema.names, found.sample.screened
    for j in (j for j, name in enumerate(names) if name in histories and found.open[j]):
        both = (~np.isnan(cells - cells[j])).sum(axis=1)
        below, above = (cells < cells[j]).sum(axis=1), (cells > cells[j]).sum(axis=1)
        equal, apart = both - below - above, np.maximum(below, above)
        holds = np.minimum(below, above) <= (1 - FORMULA_SHARE) * apart
        plausible = holds & (equal >= TOUCHING * both) & (apart >= FEWEST_TELLING)
        # A small amount and a large one can meet too, but only at the few values between them.
        widest = np.maximum(sample.n_levels, sample.n_levels[j])
        sources = [
            c for c in np.flatnonzero(plausible).tolist()
            if len(np.unique(cells[j][cells[c] == cells[j]])) > max(2, widest[c] / 4)
            and names[c] not in histories
        ]  # fmt: skip
        source = max(sources, key=equal.__getitem__, default=None)
        if source is not None and found.may_follow(j, [source]):
            kind = MAX if below[source] > above[source] else MIN
            formula = f"{FUNCTIONS[kind]}({spelt(names[source])})"
            agreement = sample.agreement(j, formula, f"a {WORDS[kind]} that holds {names[source]}")
            if found.proves(agreement):
                found.add(sample.settled(agreement))


def earlier_values(sample: Sample, cells: np.ndarray, rows: int) -> np.ndarray:
    """The cells so many rows earlier in the stay; NaN where that row is not in the table."""
    return np.where(_depths(sample)[0] >= rows, np.roll(cells, rows), np.nan)


def _depths(sample: Sample) -> tuple[np.ndarray, np.ndarray, bool]:
    """The rows before each since any lost one, and in its stay; and whether all waits are equal."""
    opens, waits = (np.diff(sample.stays, prepend=-1) != 0, np.diff(sample.times, prepend=0))
    usual = np.median(waits[~opens]) if not opens.all() else 0
    on_time = np.isclose(waits, usual)
    regular = bool(on_time[~opens].sum() >= REGULAR * (~opens).sum())
    rows = np.arange(len(opens))
    firsts = (np.maximum.accumulate(rows * own) for own in (opens | (regular & ~on_time), opens))
    unbroken, in_stay = (rows - first for first in firsts)
    return unbroken, in_stay, bool(on_time[~opens].all())


def _list_windows(sample: Sample) -> Windows:
    unbroken, in_stay, even = _depths(sample)
    steps = np.arange(1, min(unbroken.max(), MOST_BACK) + 1)
    back = [*np.where(unbroken >= steps[:, None], steps[:, None], -1), in_stay]
    spans: list[float] = []
    if not even:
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


def _described(sample: Sample, windows: Windows, match: _Match) -> tuple[str, str]:
    """Its formula, and that in words."""
    _, source, kind, window, (factor, constant), _, _ = match
    name, back, by_rows = sample.schema.names[source], windows.back[:, window], windows.by_rows
    # A patient's row does not say how many its window holds, so a mean moves as for most rows.
    earlier = window + 1 if window < by_rows else max(int(np.median(back[back >= 0])), 1)
    rows = earlier + (kind not in (LAG, CHANGE) and kind < PAST_SUM)
    extent = f"over {rows} row{'s' * (rows > 1)}" if window < by_rows else "so far"
    if window > by_rows:
        extent = f"over a time of {show(windows.spans[window - by_rows - 1])}"
    words = f"the {WORDS[kind]} of {'earlier values of ' * (kind >= PAST_SUM)}{name} {extent}"
    if kind == LAG:
        words = (
            f"{name} {extent.removeprefix('over ')} earlier"
            if window < by_rows
            else f"an earlier {name}"
        )
    elif kind == CHANGE:
        words = f"the change in {name} {extent}"
    words += ", rescaled," * (match.scale != AS_IT_IS)
    if kind == LAG or kind >= PAST_SUM:
        return f"past({spelt(name)})", words
    function = FUNCTIONS[{MIN: MAX, MAX: MIN}.get(kind, kind) if factor < 0 else kind]
    return f"{function}({sum_text([spelt(name)], [factor, constant])}, {rows})", words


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
    begin: int, end: int, cells: np.ndarray, sources: np.ndarray, probes: np.ndarray,
    back: np.ndarray, slack: np.ndarray, passed: np.ndarray,
) -> None:  # fmt: skip
    """For each column, list [merit, source, kind, window] of those that miss at most one probe."""
    held, shape = np.empty((FURTHEST_BACK + 1, PAST_MAX + 1)), (back.shape[1], PAST_MAX + 1)
    tally = np.empty((*shape, 2, 2), np.int32)  # as it is, and rescaled: hits and misses
    anchors, targets = np.empty((*shape, 2)), np.empty(3)
    for j in range(begin, end):
        targets[0], targets[1] = cells[j, probes[j, 0]], cells[j, probes[j, 1]]
        for source in sources[: len(sources) * (probes[j, 0] >= 0)]:
            tally.fill(0)
            alive = source != j
            for count, row in enumerate(probes[j]):
                if row < 0 or not alive:
                    break
                _look_back(cells[source], row, np.int64(back[row].max()), held)
                targets[2] = cells[j, row]
                alive = (
                    _count(held, back[row], count, targets, slack[j], anchors, tally) or count < 2
                )
            for window in range(len(tally) if alive else 0):
                for kind in range(PAST_MAX + 1):
                    merit, worst = 0, passed[j, :, 0].argmin()
                    for scaled in range(2):
                        hits, misses = (
                            tally[window, kind, scaled, 0],
                            tally[window, kind, scaled, 1],
                        )
                        if hits >= FEWEST_HITS and misses < 2:
                            merit = max(merit, hits + PROBES * (misses == 0))
                    if merit > max(passed[j, worst, 0], 0):
                        passed[j, worst, 0], passed[j, worst, 1] = merit, source
                        passed[j, worst, 2], passed[j, worst, 3] = kind, window


@kernel
def _count(
    held: np.ndarray, back: np.ndarray, count: int, targets: np.ndarray, slack: float,
    anchors: np.ndarray, tally: np.ndarray,
) -> bool:  # fmt: skip
    """Add one probe's hits and misses; say whether any window is still in the running.

    `targets` are the column's values at the first two probes, and at this one. A rescaled window
    must lie on the line through those two, whose own values `anchors` keeps.
    """
    alive = False
    for window in range(len(back)):
        for kind in range(PAST_MAX + 1):
            value = held[back[window], kind] if back[window] >= 0 else np.nan
            miss = abs(value - targets[2])
            tally[window, kind, 0, 0] += miss <= slack
            tally[window, kind, 0, 1] += miss > slack
            alive |= (tally[window, kind, 0, 0] > 0) & (tally[window, kind, 0, 1] < 2)
            if count < 2:
                anchors[window, kind, count] = value
                continue
            low, high = anchors[window, kind, 0], anchors[window, kind, 1]
            along = (
                (value - low) / (high - low) if high != low and targets[0] != targets[1] else np.nan
            )
            miss = abs(targets[0] + along * (targets[1] - targets[0]) - targets[2])
            room = slack * (1 + abs(along) + abs(1 - along))
            tally[window, kind, 1, 0] += miss <= room
            tally[window, kind, 1, 1] += miss > room
            alive |= (tally[window, kind, 1, 0] > 0) & (tally[window, kind, 1, 1] < 2)
    return alive
