"""Scores that add up points for several columns, such as SOFA, where the points are not in X."""

import numpy as np

from recourse_graph.derived.finding.coefficients import number_text
from recourse_graph.derived.finding.found import Found
from recourse_graph.derived.finding.functions import list_text
from recourse_graph.derived.formulas import spelt
from recourse_graph.tuning import FEWEST_TELLING

LEVELS = range(3, 100)  # of a score
MOST_CANDIDATES = 40  # columns that may give it points
MOST_CUTS = 80
ROWS_A_CUT = 8
BINS = 4
LEAST_EXPLAINED = 0.4  # of its variance, added up over the eight columns that explain most
PATIENCE, LEAST_PROGRESS = 4, 0.8  # so many cuts must leave at most this share of the misses
FIRST_ROWS, FIRST_COLUMNS, PROMISING = 400, 20, 0.15  # a first look must leave at most this share
Cuts = list[tuple[int, float, int]]  # a column, the value from which on it gives points, and those


def find_scores(found: Found) -> None:
    sample = found.sample
    is_score = found.open & (sample.ticks == 1) & np.isin(sample.n_levels, LEVELS)
    scores = np.flatnonzero(is_score & (sample.n_unusual >= FEWEST_TELLING))[::-1]
    if not len(scores):
        return
    for j, shares in zip(scores.tolist(), _explained(sample.screened, scores), strict=True):
        ranked = np.argsort(-shares, kind="stable").tolist()
        others = [c for c in ranked[:MOST_CANDIDATES] if found.may_follow(j, [c])]
        if len(others) < 2 or shares[others[:8]].sum() < LEAST_EXPLAINED:
            continue
        if not found.chance.is_beaten(j, []):
            continue
        is_promising = _cuts(sample.screened[:, :FIRST_ROWS], j, others[:FIRST_COLUMNS], PROMISING)
        if is_promising and (cuts := _cuts(sample.numbers, j, others, 1e-9)):
            _add(found, j, cuts)


def _explained(cells: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """[scores, columns]: the share of a score's variance that lies between a column's bins."""
    ordered = np.sort(cells, axis=1)
    places = (~np.isnan(cells)).sum(axis=1, keepdims=True) * np.arange(1, BINS) // BINS
    edges = np.take_along_axis(ordered, places, axis=1)
    bins = np.sum(
        [test(cells, edge[:, None]) for edge in edges.T for test in (np.greater, np.greater_equal)],
        axis=0,
        dtype=np.int8,
    )
    centred = np.nan_to_num(cells[scores] - np.nanmean(cells[scores], axis=1, keepdims=True))
    centred = (centred / np.linalg.norm(centred, axis=1, keepdims=True)).astype(np.float32)
    shares = np.zeros((len(scores), len(cells)))
    for level in range(2 * BINS - 1):
        within = (bins == level).astype(np.float32)
        shares += (centred @ within.T) ** 2 / np.maximum(within.sum(axis=1), 1)
    return shares


def _cuts(cells: np.ndarray, j: int, columns: list[int], goal: float) -> Cuts:
    """Add the cut that explains most, until `goal` of the variance is left; none if that stalls.

    A missing value lies below all others, so that a cut at the lowest gives it its own points.
    """
    if (rows := ~np.isnan(cells[j])).sum() < ROWS_A_CUT:
        return []
    score, table = cells[j, rows], np.nan_to_num(cells[columns][:, rows], nan=-np.inf)
    orders = np.argsort(table, axis=1)
    ordered, size = np.take_along_axis(table, orders, axis=1), len(score)
    between = ordered[:, 1:] > ordered[:, :-1]
    places = np.arange(1, size)
    # The rows on each side of a place, up to the column's nearest cuts.
    left, right = np.tile(places, (len(columns), 1)), np.tile(size - places, (len(columns), 1))
    cuts: list[tuple[int, float]] = []
    design, misses, errors = np.ones((1, size)), score - score.mean(), [score.var()]
    while errors[-1] > goal * errors[0] and len(cuts) < min(MOST_CUTS, size / ROWS_A_CUT):
        if len(errors) > PATIENCE and errors[-1] > LEAST_PROGRESS * errors[-1 - PATIENCE]:
            break
        gains = misses[orders].cumsum(axis=1)[:, :-1] ** 2 * (1 / left + 1 / right) * between
        column, place = np.unravel_index(gains.argmax(), gains.shape)
        between[column, place] = False
        left[column, place + 1 :] = np.minimum(
            left[column, place + 1 :], places[: size - place - 2]
        )
        right[column, :place] = np.minimum(right[column, :place], places[:place][::-1])
        cuts.append((columns[column], float(ordered[column, place + 1])))
        design = np.vstack([design, table[column] >= cuts[-1][1]])
        points = np.linalg.solve(design @ design.T + 1e-9 * np.eye(len(design)), design @ score)
        misses = score - points @ design
        errors.append(float(misses.var()))
    if not cuts or (errors[-1] > goal * errors[0] and np.mean(np.abs(misses) < 0.25) < 0.95):
        return []
    return [(*cut, round(p)) for cut, p in zip(cuts, points[1:].tolist(), strict=True) if round(p)]


def _add(found: Found, j: int, cuts: Cuts) -> None:
    sample, terms, unsure = found.sample, [], []
    columns = sorted({column for column, _, _ in cuts})
    for column in columns:
        values, steps = np.array(sorted(cut[1:] for cut in cuts if cut[0] == column)).T
        term = f"grade({spelt(sample.schema.names[column])}, {list_text(values)}, "
        terms.append(f"fill({term}{list_text(np.append(0, steps.cumsum()))}), 0)")
        unsure += sample.unsure_below(column, values)
    if len(columns) < 2:
        return
    total = sum(points * (sample.numbers[column] >= value) for column, value, points in cuts)
    terms.append(number_text(np.nanmedian(sample.numbers[j] - total)))
    names = [str(sample.schema.names[column]) for column in columns]
    words = f"a sum of points for {', '.join(names[:-1])} and {names[-1]}"
    agreement = sample.agreement(j, " + ".join(terms), words)
    if found.proves(agreement := agreement._replace(near=agreement.exact)):
        found.add(sample.settled(agreement, unsure=tuple(unsure)))
