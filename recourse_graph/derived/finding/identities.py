"""Sums, differences, products and ratios: linear identities among columns, or among their logs."""

from collections.abc import Iterator

import numpy as np

from recourse_graph.derived.finding.coefficients import product_text, simple_fit, sum_text
from recourse_graph.derived.finding.found import Found
from recourse_graph.derived.formulas import spelt
from recourse_graph.derived.sample import SCREENED_ROWS, Agreement
from recourse_graph.tuning import FEWEST_TELLING, FORMULA_SHARE

FEWEST_ROWS, ROWS_A_COLUMN = 600, 3  # of a block, if the table has them
MEDIAN_ROWS = 64
MOST_TERMS = 24
MOST_ENDS = 4  # of an identity's columns that are tried as the computed one
RIDGE = 1e-9
ROUNDING_ROOM = 2.0  # times the misses that rounding explains
NOISIEST = 0.35  # SD; a column that misses by more only goes with the others
SUSPECT = 0.15  # SD; a median miss below this may hide an identity behind a few wrong rows
INDEPENDENT = 0.2  # a correlation
FEW_GRADES = 8


def find_identities(found: Found) -> None:
    sample = found.sample
    usable = ~sample.schema.is_category & (sample.n_levels > 1)
    order = np.random.default_rng(0).permutation(len(sample.values))
    numbers = sample.numbers[:, order[: max(2 * SCREENED_ROWS, ROWS_A_COLUMN * len(usable))]]
    filled = numbers == sample.fills[:, None]
    _search(found, numbers, filled, sample.fine_ticks, usable.copy(), logs=False)
    usable &= (sample.n_levels > 2) & ((numbers < 0).mean(axis=1) < 1 - FORMULA_SHARE)
    with np.errstate(all="ignore"):
        positive = np.where(numbers > 0, numbers, np.nan)
        shares = np.nan_to_num(sample.fine_ticks[:, None] / positive)
        ticks = np.sqrt((shares**2).sum(axis=1) / np.maximum((numbers > 0).sum(axis=1), 1))
    _search(found, np.log(positive), filled, ticks, usable, logs=True)


def _search(
    found: Found,
    cells: np.ndarray,
    filled: np.ndarray,
    ticks: np.ndarray,
    active: np.ndarray,
    logs: bool,
) -> None:
    """Take the smallest identities first. Each retires a column that the others stand for."""
    for columns, rows in _blocks(np.isnan(cells), filled, active.copy()):
        failed: set[tuple[int, ...]] = set()
        while (columns := columns[active[columns]]).size > 1:
            block, before = cells[np.ix_(columns, rows)], active.sum()
            identities = {
                tuple(columns[own].tolist()) for own in _identities(block, ticks[columns])
            }
            for members in sorted(identities - failed, key=lambda own: (len(own), own)):
                if active[list(members)].all():
                    retired = _settle(found, list(members), cells, filled, logs)
                    active[retired] = False
                    failed.add(members)
            if active.sum() == before:
                break


def _blocks(
    gaps: np.ndarray, filled: np.ndarray, active: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Columns, and rows that hold them all. A computed column is measured only with its sources.

    Where it is `filled` in, one of them was missing.
    """
    waiting = active & ((~gaps).sum(axis=1) >= 2 * FEWEST_TELLING)
    present = (~gaps).astype(np.float32)
    together = (present * ~filled) @ present.T
    for j in np.argsort(np.diag(together), kind="stable"):
        if waiting[j]:
            columns = np.flatnonzero(active & (together[j] >= FORMULA_SHARE * together[j, j]))
            rows = np.flatnonzero(~gaps[columns].any(axis=0) & ~filled[j])
            if len(rows) >= 1.5 * len(columns) + FEWEST_TELLING:
                unfilled = filled[np.ix_(columns, rows)].mean(axis=1) <= 1 - FORMULA_SHARE
                waiting[columns[unfilled]] &= len(rows) < min(FEWEST_ROWS, gaps.shape[1] / 2)
                yield columns, rows[: max(FEWEST_ROWS, ROWS_A_COLUMN * len(columns))]


def _identities(block: np.ndarray, ticks: np.ndarray) -> Iterator[np.ndarray]:
    """Smallest sets of a block's columns, in which the others give one up to rounding."""
    spread = block.std(axis=1)
    varying = np.flatnonzero(spread > 1e-12 * np.abs(block).max(axis=1))
    points = (block[varying] - block[varying].mean(axis=1, keepdims=True)) / spread[varying, None]
    noise = (ticks[varying] / spread[varying]) ** 2 / 12
    if len(points) < 2:
        return
    covariance, weights = _regressions(points)
    some = np.abs(weights @ points[:, :MEDIAN_ROWS])
    usual = np.partition(some, middle := some.shape[1] // 2, axis=1)[:, middle]
    if not (suspects := usual < SUSPECT).any():
        return
    worst = (np.abs(weights[suspects] @ points) / (usual[suspects, None] + 1e-6)).max(axis=0)
    points = points[:, worst <= max(np.quantile(worst, 0.95), 10)]
    covariance, weights = _regressions(points - points.mean(axis=1, keepdims=True))
    spare = 1 - len(points) / points.shape[1]
    unexplained = ((weights @ covariance) * weights).sum(axis=1) / spare
    allowed = np.minimum(ROUNDING_ROOM**2 * (weights**2 @ noise) + 1e-7, NOISIEST**2)
    for j in np.flatnonzero((unexplained <= allowed) & (np.diag(covariance) > 0.1)).tolist():
        others = np.argsort(-np.abs(weights[j]), kind="stable")
        others = others[(others != j) & (np.diag(covariance)[others] > 1e-9)][:MOST_TERMS]
        terms = _fewest_terms(covariance, j, others, 1.5 * unexplained[j] + 1e-6)
        if len(terms):
            yield varying[np.sort([j, *terms])]


def _regressions(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariance, and for each column the weights that give what the others leave of it."""
    covariance = points @ points.T / points.shape[1]
    precision = np.linalg.inv(covariance + RIDGE * np.eye(len(points)))
    return covariance, precision / np.diag(precision)[:, None]


def _fewest_terms(covariance: np.ndarray, j: int, terms: np.ndarray, allowed: float) -> np.ndarray:
    """Drop the terms that column j can do without; none are left if all of them fall short."""
    enough = terms[:0]
    while len(terms):
        inverse = np.linalg.inv(covariance[np.ix_(terms, terms)] + RIDGE * np.eye(len(terms)))
        weights = inverse @ covariance[terms, j]
        if covariance[j, j] - weights @ covariance[terms, j] > allowed:
            break
        enough, terms = terms, np.delete(terms, np.argmin(weights**2 / np.diag(inverse)))
    return enough


def _settle(
    found: Found, members: list[int], cells: np.ndarray, filled: np.ndarray, logs: bool
) -> list[int]:
    """Take one member as computed from the rest; return it, or one that already is computed."""
    usable = ~(np.isnan(cells[members]) | filled[members]).any(axis=0)
    complete = cells[members][:, usable][:, :SCREENED_ROWS]
    if complete.shape[1] <= len(members):
        return []
    gaps = np.isnan(found.sample.numbers[members])
    correlations = np.abs(np.corrcoef(complete) - np.eye(len(members)))
    levels = found.sample.n_levels[members]

    def rank(place: int, fit: int) -> tuple[float, ...]:
        others = np.arange(len(members)) != place
        shares_gaps = (gaps[others].any(axis=0) & ~gaps[place]).mean() <= 1e-3
        unrelated = logs and correlations[np.ix_(others, others)].max() < INDEPENDENT
        sums_grades = levels[others].max() <= min(FEW_GRADES, levels[place] - 1)
        return found.rank(members[place], fit, shares_gaps, unrelated, sums_grades)

    rests = [[other for other in members if other != j] for j in members]
    places = [p for p, j in enumerate(members) if found.may_follow(j, rests[p])]
    explained = [j for j in members if set(found.sources_of(j)) & set(members)]
    best: tuple[tuple[float, ...], Agreement, int] | None = None
    for place in sorted(places, key=lambda p: rank(p, 2), reverse=True)[:MOST_ENDS]:
        if best and best[0] > rank(place, 2):
            break
        if not found.chance.is_beaten(members[place], rests[place]):
            continue
        agreement = _formula(found, members, place, complete, logs)
        own = rank(place, agreement.fit), agreement, members[place]
        if found.proves(agreement) and (not best or own[0] > best[0]):
            best = own
    if best is None:
        return explained[-1:] or [j for j in members if j in found.derived][-1:]
    found.add(found.sample.settled(best[1]))
    return [best[2]]


def _formula(
    found: Found, members: list[int], place: int, complete: np.ndarray, logs: bool
) -> Agreement:
    sample, j = found.sample, members[place]
    names = [spelt(sample.schema.names[other]) for other in members if other != j]
    terms, write = np.delete(complete, place, axis=0), product_text if logs else sum_text
    coefficients = simple_fit(terms, complete[place], logs)
    rounded = sample.agreement(j, write(names, coefficients))
    if sample.ticks[j] != 1 or (rounded.is_exact and coefficients[-1] % 1 == 0):
        return rounded
    uncut = np.log(np.exp(complete[place]) + 0.5) if logs else complete[place] + 0.5
    coefficients = simple_fit(terms, uncut, logs)
    if not logs and abs(coefficients[-1]) < 0.5:
        coefficients[-1] = 0
    cut = sample.agreement(j, f"floor({write(names, coefficients)})")
    return cut if cut.is_exact else rounded
