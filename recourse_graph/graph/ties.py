"""Which columns tell about each other, by mutual information, which also sees a bend."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri, entr

from recourse_graph.jit import kernel, run_split
from recourse_graph.table.schema import Schema
from recourse_graph.tuning import TIE_CHANCE, TIE_STRENGTH, TIES_PER_COLUMN

BINS = 8  # for each column; one more holds its missing values


class Ties(NamedTuple):
    pairs: np.ndarray  # [pairs, 2]: tied columns, and each sliding column with itself
    related: np.ndarray  # whether a chain of ties joins the column to the score; none without a tie


def find_ties(schema: Schema, rows: np.ndarray, scores: np.ndarray, stays: np.ndarray) -> Ties:
    """From a sample of rows, with their scores and stays. Computed columns have no ties."""
    rows = np.where(schema.is_computed, np.nan, rows)
    # Scores go by size, not rank: a model's ripples around 0 follow any column.
    levels = np.digitize(scores, np.linspace(scores.min(), scores.max(), BINS + 1)[1:-1])
    bins = np.array([*map(_bins, rows.T, schema.is_category), levels], np.uint8)
    strength = _strength(bins, stays)
    explains_score, strength = strength[-1, :-1] > 0, strength[:-1, :-1]
    tied = strength >= TIE_STRENGTH
    strongest = np.argsort(-strength, axis=1, kind="stable")[:, :TIES_PER_COLUMN]
    kept = np.diag(~schema.is_discrete & ~schema.is_computed)
    kept[np.arange(len(kept))[:, None], strongest] |= np.take_along_axis(tied, strongest, axis=1)
    group = connected_components(tied, directed=False)[1]
    related = np.isin(group, group[explains_score])
    return Ties(np.argwhere(np.triu(kept | kept.T)).copy(), related & tied[related].any())


def _bins(cells: np.ndarray, is_category: bool) -> np.ndarray:
    """Numbers by their rank; levels by how common they are, the rarest sharing a bin."""
    present = ~np.isnan(cells)
    _, value, counts = np.unique(cells[present], return_inverse=True, return_counts=True)
    if is_category:
        bin_of = np.minimum(np.argsort(-counts, kind="stable").argsort(), BINS - 1)
    else:
        bin_of = (counts.cumsum() - counts / 2) * BINS // len(value)
    bins = np.full(len(cells), BINS, np.uint8)
    bins[present] = bin_of[value]
    return bins


def _strength(bins: np.ndarray, stays: np.ndarray) -> np.ndarray:
    """For two columns, the share of the lesser entropy that they share; 0 if chance explains it."""
    information, sizes = np.zeros((2, len(bins), len(bins)))
    run_split(_mutual_information, len(bins), bins, information, sizes)
    information, sizes = information + information.T, np.maximum(sizes + sizes.T, 1)
    counts = np.array([np.bincount(cells, minlength=BINS + 1) for cells in bins])
    shares = counts[:, :BINS] / np.maximum(counts[:, :BINS].sum(axis=1, keepdims=True), 1)
    entropy, spare_bins = entr(shares).sum(axis=1), np.maximum((shares > 0).sum(axis=1) - 1, 1)
    # The G-test, with rows counting for less where both columns repeat within a stay.
    freedom = np.outer(spare_bins, spare_bins)
    by_chance = _design_effect(bins, counts / len(stays), stays) / (2 * sizes)
    critical = chdtri(np.arange(1, BINS**2), TIE_CHANCE / len(bins))[freedom - 1]
    excess = np.where(information > critical * by_chance, information - freedom * by_chance, 0)
    return excess / np.maximum(np.minimum.outer(entropy, entropy), 1e-12)


def _design_effect(bins: np.ndarray, shares: np.ndarray, stays: np.ndarray) -> np.ndarray | float:
    """How many rows are worth one independent row, for each two columns."""
    order = np.argsort(stays, kind="stable")
    same_stay = np.flatnonzero((np.diff(stays[order]) == 0) & (stays[order][1:] >= 0))
    if not len(same_stay):
        return 1.0
    agreeing = (bins[:, order[same_stay]] == bins[:, order[same_stay + 1]]).mean(axis=1)
    by_chance = (shares**2).sum(axis=1)
    kappa = np.maximum(agreeing - by_chance, 0) / np.maximum(1 - by_chance, 1e-12)
    return 1 + (np.bincount(stays)[stays].mean() - 1) * np.outer(kappa, kappa)


@kernel
def _mutual_information(
    begin: int, end: int, bins: np.ndarray, information: np.ndarray, sizes: np.ndarray
) -> None:
    """Fill in one of [a, b] and [b, a] for each two columns, over the rows that have both."""
    table, totals = np.empty((BINS + 1, BINS + 1), np.int32), np.empty((2, BINS))
    for a in range(begin, end):
        for b in range(len(bins)):
            if a == b or (a < b) != ((a + b) % 2 == 0):
                continue
            table.fill(0)
            totals.fill(0)
            for row in range(bins.shape[1]):
                table[bins[a, row], bins[b, row]] += 1
            for cell in range(BINS**2):
                x, y = divmod(cell, BINS)
                totals[0, x] += table[x, y]
                totals[1, y] += table[x, y]
                sizes[a, b] += table[x, y]
            for cell in range(BINS**2):
                x, y = divmod(cell, BINS)
                if table[x, y]:
                    share = table[x, y] / sizes[a, b]
                    expected = totals[0, x] * totals[1, y] / sizes[a, b] ** 2
                    information[a, b] += share * np.log(share / expected)
