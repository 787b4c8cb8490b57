"""Whether a state, or the straight step between two, lies where real patients are.

Density must stay above a floor in all related columns together. Among many columns one or two odd
values hardly show, so it must also stay above a floor in each *pair* that a change touches: the
changed column with each column that is tied to it, and with itself.
"""

from typing import NamedTuple

import numpy as np

from recourse_graph.graph.density import BLOCK, PADDING, Points, bell, density_at_rows, log_density
from recourse_graph.graph.embedding import (
    ABSENT,
    Embedding,
    by_column,
    coordinate,
    embed,
    point_between,
)
from recourse_graph.jit import finite_kernel, kernel
from recourse_graph.table.schema import Schema, differs
from recourse_graph.tuning import (
    DENSITY_NOISE,
    LEVEL_BANDWIDTH,
    PAIR_BANDWIDTH,
    PAIR_FLOOR,
    PAIR_ROWS,
    START_SLACK,
    VOID_DISTANCE,
)

MOST_CHECKS = 48  # along one step
NO_FLOOR = -1e30
LEVEL_GAP = 2  # in a pair, so far apart that no level lends density to another


class Support(NamedTuple):
    embedding: Embedding
    points: Points  # the graph's nodes
    pairs: np.ndarray  # [pairs, 2]
    cells: np.ndarray  # [columns, nodes]: long tails drawn in, so that gaps there are no voids
    is_discrete: np.ndarray
    bandwidths: np.ndarray  # for all related columns, then for each pair


def make_support(
    schema: Schema, embedding: Embedding, points: Points, pairs: np.ndarray, nodes: np.ndarray
) -> Support:
    padded = np.vstack([nodes, np.full((-len(nodes) % BLOCK, nodes.shape[1]), np.nan)])
    rows = (~np.isnan(nodes)).sum(axis=0)[pairs].min(axis=1).clip(1, PAIR_ROWS)
    finest = np.where(schema.is_discrete[pairs].any(axis=1), LEVEL_BANDWIDTH, PAIR_BANDWIDTH)
    bandwidths = np.append(points.bandwidth, finest * (PAIR_ROWS / rows) ** (1 / 6))  # Scott's rule
    cells = _pair_cells(embedding, padded)
    return Support(embedding, points, pairs, cells, schema.is_discrete, bandwidths)


def _pair_cells(embedding: Embedding, rows: np.ndarray) -> np.ndarray:
    cells = by_column(embedding, rows)
    drawn_in = np.where(embedding.is_category[:, None], LEVEL_GAP * cells, np.arcsinh(cells))
    return np.where(cells == ABSENT, ABSENT, drawn_in)


def usual_floor(quantiles: np.ndarray, share: float) -> float:
    """The log density that all but this share of real rows exceed, in all related columns."""
    return float(np.quantile(quantiles, share)) - DENSITY_NOISE


def lowest_floors(support: Support, floors: np.ndarray) -> np.ndarray:
    """The floors for patients who have no way above their own; a real void lies below these."""
    return np.minimum(_lowered(floors, 1.0), -0.5 * (VOID_DISTANCE / support.bandwidths) ** 2)


def patients_floors(
    support: Support, floor: float, starts: np.ndarray, stays: np.ndarray
) -> np.ndarray:
    """For each patient the floor in all related columns, then one for each pair.

    They are the usual ones, or just under the patient's own density where that is near or below.
    """
    floors = np.append(floor, np.full(len(support.pairs), PAIR_FLOOR))
    own, embedding = np.empty((len(starts), len(floors))), support.embedding
    own[:, 0] = density_at_rows(support.points, embed(embedding, starts), stays, floor + 1)
    _own_pair_densities(support, _pair_cells(embedding, starts), stays, own)
    return np.where(own >= floors + 1, floors, np.minimum(floors, _lowered(own, START_SLACK)))


def _lowered(log_densities: np.ndarray, share: float) -> np.ndarray:
    """Far from data, log density is minus a squared distance; this stretches that by `share`."""
    return log_densities - share * (4 + np.maximum(-log_densities, 0))


@kernel
def _own_pair_densities(
    support: Support, cells: np.ndarray, stays: np.ndarray, out: np.ndarray
) -> None:
    """Each row's log density in each pair, with the row itself left out if it is a node."""
    for pair in range(len(support.pairs)):
        xs, ys = cells[support.pairs[pair, 0]], cells[support.pairs[pair, 1]]
        for i, stay in enumerate(stays):
            out[i, 1 + pair] = 0  # a pair in which a value is missing is never tested
            if max(xs[i], ys[i]) < ABSENT:
                x, y = np.float64(xs[i]), np.float64(ys[i])
                out[i, 1 + pair] = _pair_density(support, pair, x, y, stay, PAIR_FLOOR + 1, 1.0)


@finite_kernel
def _pair_density(
    support: Support, pair: int, x: float, y: float, stay: int, enough: float, own_rows: float
) -> float:
    """The log of the sum of kernels at (x, y), less `own_rows` of the nodes that lie just there."""
    a, b = support.pairs[pair, 0], support.pairs[pair, 1]
    rate = np.float32((0.25 if a == b else 0.5) / support.bandwidths[1 + pair] ** 2)
    own, plenty = np.int32(stay if stay >= 0 else PADDING), np.exp(enough)
    others, twins = np.float32(0), np.float32(0)
    for block in range(len(support.points.stays)):
        stays = support.points.stays[block]
        xs, ys = support.cells[a, block * BLOCK :], support.cells[b, block * BLOCK :]
        for r in range(BLOCK):
            square = (xs[r] - np.float32(x)) ** 2 + (ys[r] - np.float32(y)) ** 2
            counts, twin = np.float32(stays[r] != own), np.float32(square < np.float32(1e-10))
            others += bell(square * rate) * counts * (np.float32(1) - twin)
            twins += counts * twin
        if others + np.maximum(twins - own_rows, 0) >= plenty:
            return enough
    return np.log(max(others + np.maximum(twins - own_rows, 0), 1e-30))


@kernel
def _ends(support: Support, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, float]:
    """A step's coordinates before and after, with room for a third point; and its length."""
    embedding, ends, square = support.embedding, np.empty((3, len(before))), 0.0
    for j in range(len(before)):
        ends[0, j] = coordinate(embedding, j, before[j])
        ends[1, j] = coordinate(embedding, j, after[j])
        square += 0.0 if embedding.is_category[j] else (ends[1, j] - ends[0, j]) ** 2
    return ends, np.sqrt(square)


@kernel
def _share_of_way(check: int, checks: int) -> float:
    """Evenly spaced places on a step, without its start; from the middle on, as voids lie there."""
    return ((check + checks // 2) % checks + 1) / checks


@kernel
def pairs_hold(
    support: Support, floors: np.ndarray, stay: int, before: np.ndarray, after: np.ndarray,
    most_checks: int,
) -> bool:  # fmt: skip
    """Whether each pair that a step touches stays above its floor; with one check, at its end."""
    ends, length = _ends(support, before, after)
    checks = int(min(length / PAIR_BANDWIDTH / 2 + 1, most_checks))
    point, is_category = ends[2], support.embedding.is_category
    for check in range(checks):
        share = _share_of_way(check, checks)
        point_between(support.embedding, ends[0], ends[1], share, point)
        for pair in range(len(support.pairs)):
            a, b = support.pairs[pair, 0], support.pairs[pair, 1]
            moves_a, moves_b = differs(before[a], after[a]), differs(before[b], after[b])
            switches = (moves_a and support.is_discrete[a]) or (moves_b and support.is_discrete[b])
            tested = share == 1 if switches else moves_a or moves_b  # a switch has no in-between
            if tested and not np.isnan(after[a] + after[b]):
                x = LEVEL_GAP * point[a] if is_category[a] else np.arcsinh(point[a])
                y = LEVEL_GAP * point[b] if is_category[b] else np.arcsinh(point[b])
                floor = floors[1 + pair]
                if _pair_density(support, pair, x, y, stay, floor, 0.0) < floor:
                    return False
    return True


@kernel
def lowest_density(
    support: Support, before: np.ndarray, after: np.ndarray, stay: int, floor: float, enough: float,
    most_checks: int,
) -> float:  # fmt: skip
    """The lowest log density along a step, in all related columns; with one check, at its end.

    It is exact between `floor` and `enough`; outside them, only the side is right.
    """
    ends, length = _ends(support, before, after)
    checks = int(min(length / support.points.bandwidth + 1, most_checks))
    point, lowest = np.empty(len(support.embedding.columns), np.float32), enough
    for check in range(checks):
        point_between(support.embedding, ends[0], ends[1], _share_of_way(check, checks), ends[2])
        for place, j in enumerate(support.embedding.columns):
            point[place] = ends[2, j]
        lowest = min(lowest, log_density(support.points, point, stay, lowest, 0.0))
        if lowest < floor:
            break
    return lowest


@kernel
def state_is_supported(
    support: Support, floors: np.ndarray, stay: int, start: np.ndarray, state: np.ndarray
) -> bool:
    once = np.int64(1)
    return pairs_hold(support, floors, stay, start, state, once) and (
        lowest_density(support, start, state, stay, floors[0], floors[0], once) >= floors[0]
    )


@kernel
def step_is_supported(
    support: Support, floors: np.ndarray, stay: int, before: np.ndarray, after: np.ndarray
) -> bool:
    checks = np.int64(MOST_CHECKS)
    return pairs_hold(support, floors, stay, before, after, checks) and (
        lowest_density(support, before, after, stay, floors[0], floors[0], checks) >= floors[0]
    )


@kernel
def plan_is_supported(support: Support, floors: np.ndarray, stay: int, states: np.ndarray) -> bool:
    for step in range(1, len(states)):
        if not step_is_supported(support, floors, stay, states[step - 1], states[step]):
            return False
    return True
