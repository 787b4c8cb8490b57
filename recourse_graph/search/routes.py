"""Plans that follow the first pass's route: in a few long steps, or hop by hop."""

import numpy as np

from recourse_graph.graph.support import Support, step_is_supported
from recourse_graph.jit import kernel
from recourse_graph.rules.checks import step_is_legal
from recourse_graph.search.context import Context
from recourse_graph.search.limits import Search, Searches, on_the_way, rules_only, search_at
from recourse_graph.search.order import goes_with_time
from recourse_graph.search.projection import project
from recourse_graph.table.schema import differs
from recourse_graph.tuning import BLENDED

NO_PLAN = np.empty((0, 0))  # in place of a plan's states


def blend(
    context: Context, nodes: list[int], stay: int, among: np.ndarray | None = None
) -> np.ndarray:
    """Each node as the mean of itself and its neighbours: in denser data, and nobody's record."""
    graph = context.graph
    edges, centres = graph.edges, np.array(nodes, np.intp)
    places = edges.offsets[centres, None] + np.arange(-1, BLENDED - 1)
    is_edge = (places >= edges.offsets[centres, None]) & (places < edges.offsets[centres + 1, None])
    rows = np.tile(centres[:, None], BLENDED)
    rows[is_edge] = edges.heads[places[is_edge]]
    usable = ((graph.stays[rows] != stay) | (stay < 0)) & (True if among is None else among[rows])
    counted = usable[..., None] & ~np.isnan(graph.values[rows])
    with np.errstate(invalid="ignore"):
        means = np.where(counted, graph.values[rows], 0).sum(axis=1) / counted.sum(axis=1)
    return np.where(context.schema.is_category, graph.values[centres], means)


def waypoints(searches: Searches, i: int, rows: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The patient, the rows projected onto them, and the end."""
    projected = project(on_the_way(searches), np.full(len(rows), i), rows)
    points = np.vstack([searches.starts[i], projected, end])
    # A one-way column never turns back, so it must not pass its last value either.
    direction = searches.directions[i]
    one_way, sign = direction != 0, direction[direction != 0]
    furthest = np.maximum.accumulate(sign * points[1:-1, one_way])
    points[1:-1, one_way] = sign * np.minimum(furthest, sign * end[one_way]) + 0.0
    return _without_repeats(points)


def _without_repeats(states: np.ndarray) -> np.ndarray:
    return states[np.append(True, differs(states[1:], states[:-1]).any(axis=1))]


def follow(context: Context, search: Search, points: np.ndarray) -> np.ndarray:
    """Few steps along the waypoints, in dense data throughout; empty if there is no such way.

    A column goes along only if the way needs it. The others wait, and change at the end if at all.
    """
    start, end, support = points[0], points[-1], context.graph.support

    def without(waiting: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The corners of a way on which those columns wait, and the whole plan."""
        points = _without_repeats(np.where(waiting & ~search.urgent, start, points))
        corners = states = shortcut(context, search, points)
        if len(corners) and differs(corners[-1], end).any():
            rest = context.order(search, corners[-1], end)
            states = np.vstack([corners, rest[1:]]) if len(rest) else NO_PLAN
        fits = 0 < len(states) <= context.max_steps + 1 and not context.discloses(search, states)
        holds = fits and goes_with_time(search, context.order_data, states, states)
        return corners, states if holds else NO_PLAN

    columns, ties = np.arange(len(end)), support.pairs[np.ptp(support.pairs, axis=1) > 0]
    untied = ~np.isin(columns, np.intersect1d(ties, support.embedding.columns))
    corners, best = without(untied, points)
    if not len(best) and untied.any():
        corners, best = without(columns < 0, points)
    if not len(best):
        return NO_PLAN
    travel = context.schema.gaps(start, corners).max(axis=0)
    for j in sorted(np.flatnonzero(travel), key=travel.__getitem__):
        fewer, states = without(columns == j, corners)
        if len(states) and _count_actions(states) < _count_actions(best):
            corners, best = fewer, states
    return best


def _count_actions(states: np.ndarray) -> int:
    return int(differs(states[1:], states[:-1]).sum())


def shortcut(context: Context, search: Search, points: np.ndarray) -> np.ndarray:
    """From each corner go straight to the furthest waypoint in reach, and back up at a dead end."""
    support, untried = context.graph.support, np.ones(len(points), bool)
    corners, legs, limit = [0], [points[:1]], len(points)
    while corners[-1] < len(points) - 1:
        limit = _furthest_in_reach(support, search, points, corners[-1], limit, untried)
        if limit < 0:
            limit, _ = corners.pop(), legs.pop()
            if not corners:
                return NO_PLAN
        elif len(leg := _leg(context, search, points, points[[corners[-1], limit]])):
            corners.append(limit)
            legs.append(leg[1:])
            untried[limit], limit = False, len(points)
    return np.concatenate(legs)


@kernel
def _furthest_in_reach(
    support: Support,
    search: Search,
    points: np.ndarray,
    corner: int,
    limit: int,
    untried: np.ndarray,
) -> int:
    floors, here = search.floors, points[corner]
    for far in range(limit - 1, corner, -1):
        if untried[far] and step_is_supported(support, floors, search.stay, here, points[far]):
            return far
    return -1


def _leg(context: Context, search: Search, points: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """One step between two corners or, where a rule forbids that, several."""
    if not step_is_legal(search.rules, search.start, ends[0], ends[1]):
        ends = context.order(search, ends[0], ends[1])
    holds = goes_with_time(search, context.order_data, points, ends)
    return ends if holds and not context.discloses(search, ends[1:]) else NO_PLAN


def raw_route(
    context: Context, searches: Searches, i: int, route: list[int], end: np.ndarray
) -> np.ndarray:
    """Every node in turn. A hop that breaks a rule is staged or, failing that, left out.

    A route that then misses its end, or that step limits make too long, is cut to its ends.
    """
    points = waypoints(searches, i, context.graph.values[route], end)
    search = search_at(searches, i)
    anywhere = rules_only(search)
    states = [points[0]]
    for point in points[1:]:
        legal = step_is_legal(search.rules, search.start, states[-1], point)
        states.extend([point] if legal else context.order(anywhere, states[-1], point)[1:])
    too_long = np.isfinite(search.rules.max_step).any() and len(states) > context.max_steps + 1
    if not too_long and not differs(states[-1], end).any():
        return _without_repeats(np.array(states))
    shorter = shortcut(context, search, points)
    fits = 1 < len(shorter) <= context.max_steps + 1
    return shorter if fits else context.order(anywhere, points[0], end)
