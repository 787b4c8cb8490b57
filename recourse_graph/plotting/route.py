"""A plan's way over the density of the training data."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from recourse_graph.plotting import canvas
from recourse_graph.plotting.canvas import BLUE, FEWEST_ROWS, ORANGE, short
from recourse_graph.results.cohort import Recourse
from recourse_graph.results.plan import Plan, moves
from recourse_graph.table.schema import Column, Schema

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from recourse_graph.planner import RecoursePlanner

BINS = 160
ROWS_PER_CONTOUR = 4  # no contour is drawn around less than this many rows in one spot
SHADES = {0.98: "#efefef", 0.9: "#dddddd", 0.7: "#c8c8c8", 0.4: "#b0b0b0"}  # by share of rows
GOAL_SHARE = 0.9
MOST_SMALL_MARKS = 12  # a longer plan needs wider marks, for ranges of two-digit steps
MOST_TICKS = 12
ROOM_FOR_A_NUMBER = 0.05  # of the picture's width


def plot_route(
    planner: RecoursePlanner,
    result: Plan | Recourse,
    columns: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
    *,
    show_rows: bool = False,
) -> Axes:
    """A plan over the data's density, with a line around most rows that meet the goal.

    The axes are two `columns`; by default, the principal components of the changed ones.
    `show_rows` adds a dot for each training row, which discloses those patients' values.

    >>> plot_route(planner, planner.plan(patient), ["MAP", "Lactate"])  # doctest: +SKIP
    """
    if not (plans := canvas.plans_in(result)):
        return canvas.say_no_plan(ax, result)
    plan, schema = plans[0], plans[0].schema
    values, met = planner.reference_rows(plan)
    positions = _positions(plan, columns)
    if len(positions) < 2:
        return canvas.say(ax, "A route needs two columns in which the patient has a value.")
    ax = canvas.axes(ax, 5.4, 6.6)
    if len(positions) == 2:
        points, way = values[:, positions], plan.followed[:, positions]
    else:
        points, way = _project(schema, positions, values, plan.followed)
    known = ~np.isnan(points).any(axis=1)
    points, met = points[known], met[known]
    limits = _limits(points, way)
    handles = _draw_density(ax, points, met, limits)
    if show_rows:
        ax.scatter(
            points[:, 0], points[:, 1], s=3, color=canvas.GREY, linewidths=0, rasterized=True
        )
    handles += _draw_way(ax, way, np.ptp(limits, axis=1))
    if len(positions) == 2:
        for axis, j in zip((ax.xaxis, ax.yaxis), positions, strict=True):
            _label_axis(axis, schema.columns[j], plan.followed[:, j])
    else:
        ax.set_xlabel(f"First principal component of {len(positions)} columns")
        ax.set_ylabel("Second principal component")
    ax.set(xlim=limits[0], ylim=limits[1])
    ax.spines[["top", "right"]].set_visible(False)
    canvas.legend_below(ax, handles=handles)
    canvas.set_title(ax, "The plan's way through the data")
    return ax


def _positions(plan: Plan, columns: Sequence[Hashable] | None) -> list[int]:
    present = ~np.isnan(plan.values[0])
    if columns is None:
        changed = moves(plan.values).any(axis=0)
        return np.flatnonzero(changed if changed.sum() > 1 else present).tolist()
    if isinstance(columns, str) or len(columns) != 2:
        raise ValueError(f"columns: expected the names of two columns, got {columns!r}.")
    positions = [plan.schema.position(name, "columns") for name in columns]
    for name, j in zip(columns, positions, strict=True):
        if not present[j]:
            raise ValueError(f"columns: the patient has no value for {name!r}; choose another.")
    return positions


def _project(
    schema: Schema, positions: list[int], values: np.ndarray, way: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first two principal components of the data, and the way in the same terms."""
    both, parts = np.vstack([values, way]), []
    for j in positions:
        column = schema.columns[j]
        if column.levels is None:
            parts.append(np.nan_to_num((both[:, [j]] - column.centre) / column.spread))
        else:
            parts.append(both[:, [j]] == np.unique(way[:, j]))
    table = np.hstack(parts).astype(float)
    table -= table[: len(values)].mean(axis=0)
    directions = np.linalg.eigh(np.cov(table[: len(values)].T))[1][:, [-1, -2]]
    travel = (table[-1] - table[len(values)]) @ directions
    flat = table @ (directions * np.where(travel < 0, -1, 1))  # the plan runs right and up
    return flat[: len(values)], flat[len(values) :]


def _limits(points: np.ndarray, way: np.ndarray) -> np.ndarray:
    """[axis, end]: the plan and the bulk of the data, whose extremes are single rows."""
    bulk = np.quantile(points, [0.02, 0.98], axis=0) if len(points) >= FEWEST_ROWS else way
    shown = np.vstack([bulk, way])
    margin = 0.15 * np.where(np.ptp(shown, axis=0) > 0, np.ptp(shown, axis=0), 1)
    return np.column_stack([shown.min(axis=0) - margin, shown.max(axis=0) + margin])


def _draw_density(ax: Axes, points: np.ndarray, met: np.ndarray, limits: np.ndarray) -> list[Any]:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch
    from scipy.ndimage import gaussian_filter

    blur = BINS * max(0.16 * max(len(points), 1) ** (-1 / 6), 0.03)
    floor = ROWS_PER_CONTOUR / (2 * np.pi * blur**2)
    extent = tuple(limits.ravel())

    def surface(rows: np.ndarray, shares: list[float]) -> tuple[np.ndarray, np.ndarray]:
        """Smoothed counts, and the heights above which those shares of them lie."""
        counts = np.histogram2d(rows[:, 0], rows[:, 1], BINS, limits)[0].T
        heights = gaussian_filter(counts, blur, mode="constant")
        falling = np.sort(heights, axis=None)[::-1]
        cuts = falling[np.searchsorted(falling.cumsum(), np.multiply(shares, falling.sum()))]
        levels = np.unique(np.maximum(cuts, floor))
        return heights, levels[levels < heights.max()]

    handles: list[Any] = []
    heights, levels = surface(points, list(SHADES))
    if len(levels):
        shades = list(SHADES.values())[-len(levels) :]
        ax.contourf(heights, [*levels, heights.max()], colors=shades, extent=extent, origin="lower")
        handles.append(Patch(color=SHADES[0.7], label="data density"))
    heights, levels = surface(points[met], [GOAL_SHARE])
    if len(levels):
        ax.contour(heights, levels, colors=ORANGE, linestyles="--", extent=extent, origin="lower")
        handles.append(Line2D([], [], color=ORANGE, linestyle="--", label="most who meet the goal"))
    return handles


def _draw_way(ax: Axes, way: np.ndarray, spans: np.ndarray) -> list[Any]:
    """States that would cover each other share one mark, named by the first and last of them."""
    (line,) = ax.plot(*way.T, color=BLUE, linewidth=2, label="plan")
    marks = [[0]]
    room = ROOM_FOR_A_NUMBER * (1 if len(way) <= MOST_SMALL_MARKS else 2)
    for state in range(1, len(way)):
        if np.hypot(*((way[state] - way[marks[-1][0]]) / spans)) < room:
            marks[-1].append(state)
        else:
            marks.append([state])
    for states in marks:
        names = [str(state or "Now") for state in dict.fromkeys((states[0], states[-1]))]
        fill, ink = (BLUE, "white") if states[0] else ("white", BLUE)
        box = {"boxstyle": "round,pad=0.3", "facecolor": fill, "edgecolor": BLUE}
        text = "\N{EN DASH}".join(names)
        canvas.write_at(ax, text, way[states[0]], (0, 0), color=ink, bbox=box, fontweight="bold")
    return [line]


def _label_axis(axis: Any, column: Column, visited: np.ndarray) -> None:
    axis.set_label_text(short(column.name, 50))
    if column.levels is not None or column.two_valued:
        codes = [column.low, column.high] if column.levels is None else range(len(column.levels))
        ticks = list(codes) if len(codes) <= MOST_TICKS else np.unique(visited).tolist()
        axis.set_ticks(ticks, [short(column.label(code), 14) for code in ticks])
