"""Functions of one column: a scaled copy, a log, a grade, a threshold flag, a missing flag."""

import math
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from recourse_graph.derived.columns import Derived
from recourse_graph.derived.finding.coefficients import number_text, simple_fit, sum_text
from recourse_graph.derived.finding.found import Found
from recourse_graph.derived.formulas import spelt
from recourse_graph.derived.sample import SCREENED_ROWS, Agreement
from recourse_graph.jit import kernel, run_split
from recourse_graph.tuning import FEWEST_TELLING, FORMULA_SHARE

MOST_GRADES = 20
MOST_TURNS = 4  # between rising and falling, as points for both high and low values make
CLASH = 0.1  # SD, between two rows with one value of the source; less may be the source's rounding
MOST_KNOTS = 2_000
CURVE_ERROR = 0.01  # SD, between the knots
FORMS: dict[str, Callable[[Any], Any]] = {
    "{}": np.positive, "log({})": np.log, "log1p({})": np.log1p, "sqrt({})": np.sqrt,
    "{} ** 2": np.square, "{} ** -1": np.reciprocal,
}  # fmt: skip


def find_missing_flags(found: Found, apart: Collection[Hashable] = ()) -> None:
    """Those `apart` are actions: PEEP is missing without ventilation, which is no flag for that."""
    sample, names = found.sample, found.schema.names
    gaps = np.isnan(sample.numbers)
    gappy = np.flatnonzero(gaps.any(axis=1))
    flags = found.open & (sample.n_levels == 2) & ~gaps.any(axis=1)
    flags &= [name not in apart for name in names]
    for j in np.flatnonzero(flags & gaps.any()).tolist():
        low, high = sample.numbers[j].min(), sample.numbers[j].max()
        alike = (gaps[gappy] == (sample.numbers[j] == high)).mean(axis=1)
        clear = np.maximum(alike, 1 - alike)
        if clear.max() < FORMULA_SHARE or not found.may_follow(j, [gappy[clear.argmax()]]):
            continue
        name, flags_gaps = names[gappy[clear.argmax()]], alike[clear.argmax()] > 0.5
        steps = [high - low, low] if flags_gaps else [low - high, high]
        words = f"a flag for whether {name} is missing"
        agreement = sample.agreement(j, sum_text([f"missing({spelt(name)})"], steps), words)
        if found.proves(agreement):
            # Of tests that are always ordered together, nothing shows which one it flags.
            several = (clear == clear.max()).sum() > 1
            found.add(sample.settled(agreement, **{"slack": np.inf} if several else {}))


def find_functions(found: Found, sources: np.ndarray | None = None) -> None:
    """`sources` marks the columns that others may follow; by default all."""
    sample, schema = found.sample, found.schema
    cells, levels = sample.screened, sample.n_levels
    # Between levels a function may go any way; along a scale it seldom turns.
    free = (levels <= MOST_GRADES) | schema.is_category
    turns = (
        np.where(schema.is_category, levels, 0)
        + MOST_TURNS
        + (1 - FORMULA_SHARE) * sample.n_unusual
    )
    limits = np.array([turns, 3 * (1 - FORMULA_SHARE) * sample.n_unusual, CLASH * schema.spread])
    fits = np.outer(levels > 1 if sources is None else sources, found.open & (sample.n_unusual > 2))
    np.fill_diagonal(fits, False)
    fits &= len(sample.values) >= 2 * FEWEST_TELLING
    run_split(
        _screen,
        len(cells),
        cells,
        sample.results(cells),
        np.argsort(cells, axis=1),
        free,
        limits,
        fits,
    )
    # A category and its code are linked instead: either may be the action.
    recoded = fits & fits.T & (levels > 2) & (schema.is_category[:, None] | schema.is_category)
    options = []
    for source, j in np.argwhere(fits & ~recoded).tolist():
        if option := _function_of(found, source, j):
            rank = found.rank(j, option[1], not schema.is_category[j])
            directness = levels[source], -source  # a grade of the value, not of its copy or grade
            options.append((rank, directness, j, source, option[0]))
    followers = {j for _, _, j, source, _ in options if not fits[j, source]}
    options.sort(key=lambda own: (own[0], own[3] not in followers, own[1]), reverse=True)
    for _, _, j, source, derived in options:
        if found.may_follow(j, [source]):
            found.add(derived)


@kernel
def _screen(
    begin: int, end: int, cells: np.ndarray, results: np.ndarray, orders: np.ndarray,
    free: np.ndarray, limits: np.ndarray, fits: np.ndarray,
) -> None:  # fmt: skip
    """Clear [source, column] where the column, along its source, turns or clashes too often."""
    for source in range(begin, end):
        for j in range(len(cells)):
            turns, clashes, rising, last_x, last_y = 0, 0, 0, np.nan, np.nan
            for row in orders[source]:
                x, y = cells[source, row], results[j, row]
                if not fits[source, j] or np.isnan(x):
                    break
                if x == last_x:
                    clashes += abs(y - last_y) > limits[2, j]
                elif not np.isnan(y):
                    way = int(y > last_y) - int(y < last_y)
                    turns += way * rising < 0 and not free[source]
                    rising, last_x, last_y = way or rising, x, y
                fits[source, j] = turns <= limits[0, j] and clashes <= limits[1, j]
            fits[source, j] &= rising != 0


def _function_of(found: Found, source: int, j: int) -> tuple[Derived, int] | None:
    """The column as a function of the source, and its `Agreement.fit`; None if it is none."""
    if not found.chance.is_beaten(j, [source]):
        return None
    sample = found.sample
    pairs = sample.numbers[[source, j]]
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0) & (pairs[1] != sample.fills[j])]
    if not pairs.size:
        return None
    ordered = pairs[:, np.lexsort(pairs[::-1])]
    xs, firsts, counts = np.unique(ordered[0], return_index=True, return_counts=True)
    ys = ordered[1, firsts + counts // 2]  # the median at each value
    n_results, has_levels = len(np.unique(ys)), sample.schema.is_category[[source, j]].any()
    may_be_smooth = not has_levels and n_results > 2 and n_results >= min(len(xs), MOST_GRADES + 1)
    if may_be_smooth and (agreement := _closed_form(found, source, j, pairs)):
        return sample.settled(agreement), agreement.fit
    is_graded = has_levels or n_results <= MOST_GRADES
    derived = (_grade if is_graded else _curve)(found, source, j, xs, ys)
    return (derived, 2 * int(is_graded)) if derived else None


def _closed_form(found: Found, source: int, j: int, pairs: np.ndarray) -> Agreement | None:
    sample, (xs, ys) = found.sample, pairs[:, :: pairs.shape[1] // SCREENED_ROWS + 1]
    with np.errstate(all="ignore"):
        terms = {text: form(xs) for text, form in FORMS.items()}
        likeness = {text: abs(np.corrcoef(term, ys)[0, 1]) for text, term in terms.items()}
    best = max(likeness, key=lambda text: np.nan_to_num(likeness[text]).round(12))
    if not likeness[best] > FORMULA_SHARE:
        return None
    term = best.format(spelt(sample.schema.names[source]))
    agreement = sample.agreement(j, sum_text([term], simple_fit(terms[best][None], ys)))
    return agreement if found.proves(agreement) else None


def _curve(found: Found, source: int, j: int, xs: np.ndarray, ys: np.ndarray) -> Derived | None:
    sample = found.sample
    name, spread, steps = sample.schema.names[source], sample.schema.spread[j], np.diff(ys)
    turns = np.count_nonzero(np.diff(np.sign(steps[steps != 0])))
    moves = np.count_nonzero(steps)  # of all their orders, few turn so seldom
    if math.lgamma(moves + 2) - (moves + 1) * math.log(turns + 1) < found.chance.needed:
        return None
    knots = np.unique(np.linspace(0, len(xs) - 1, MOST_KNOTS).round().astype(np.intp))
    formula = f"interpolate({spelt(name)}, {list_text(xs[knots])}, {list_text(ys[knots])})"
    agreement = sample.agreement(j, formula, f"a function of {name}")
    misses = np.abs(agreement.expected - sample.values[:, j])
    if not sample.bears_out(
        agreement := agreement._replace(near=agreement.tried & (misses <= CURVE_ERROR * spread))
    ):
        return None
    slack = CLASH * spread + np.abs(steps).max()
    return sample.settled(agreement, unsure=_beyond(name, xs), slack=float(slack))


def _grade(found: Found, source: int, j: int, xs: np.ndarray, ys: np.ndarray) -> Derived | None:
    sample = found.sample
    name, cuts = sample.schema.names[source], np.flatnonzero(np.diff(ys)) + 1
    formula = f"grade({spelt(name)}, {list_text(xs[cuts])}, {list_text(ys[[0, *cuts]])})"
    if not len(cuts) or not found.chance.is_beaten(j, [source], formula):
        return None
    words, unsure = f"set by {name}", sample.unsure_below(source, xs[cuts])
    if not sample.schema.is_category[source]:
        words = f"a flag on {name}" if len(np.unique(ys)) == 2 else f"a grade of {name}"
        unsure += _beyond(name, xs)
    agreement = sample.agreement(j, formula, words)
    agreement = agreement._replace(near=agreement.exact)
    return sample.settled(agreement, unsure=tuple(unsure)) if sample.bears_out(agreement) else None


def _beyond(name: Hashable, xs: np.ndarray) -> tuple[tuple[Hashable, float, float], ...]:
    return (name, -np.inf, float(xs[0])), (name, float(xs[-1]), np.inf)


def list_text(values: np.ndarray) -> str:
    return f"[{', '.join(map(number_text, values))}]"
