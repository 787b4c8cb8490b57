"""Each feature that a plan changes, against the patients who meet the goal."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from recourse_graph.plotting import canvas
from recourse_graph.plotting.canvas import BLUE, FEWEST_ROWS, MID_ORANGE, PALE_ORANGE, short
from recourse_graph.results.cohort import Recourse
from recourse_graph.results.plan import Plan, moves
from recourse_graph.results.wording import show_share
from recourse_graph.table.schema import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from recourse_graph.planner import RecoursePlanner

BAND_HEIGHT = 0.36
ROOM_FOR_A_NUMBER = 0.04  # of a row's width


def plot_features(
    planner: RecoursePlanner, result: Plan | Recourse, ax: Axes | None = None
) -> Axes:
    """Each changed feature's way, on its own scale, over the range of rows that meet the goal.

    For a category, a square's area is the level's share of those rows.

    >>> plot_features(planner, planner.plan(patient))  # doctest: +SKIP
    """
    if not (plans := canvas.plans_in(result)):
        return canvas.say_no_plan(ax, result)
    from matplotlib.patches import Patch

    plan = plans[0]
    values, met = planner.reference_rows(plan)
    moved = moves(plan.values)
    positions = sorted(np.flatnonzero(moved.any(axis=0)), key=lambda j: moved[:, j].argmax())
    ax = canvas.axes(ax, 1.0 + 0.62 * len(positions))
    notes = []
    for row, j in enumerate(positions):
        column, way, peers = plan.schema.columns[j], plan.values[:, j], values[met, j]
        is_discrete = column.levels is not None or column.two_valued
        draw_peers = _draw_levels if is_discrete else _draw_band
        places, note = draw_peers(ax, row, column, way, peers[~np.isnan(peers)])
        _draw_way(ax, row, column, way, places)
        notes.append(note)
    canvas.label_rows(ax, [short(plan.schema.names[j]) for j in positions])
    canvas.note_rows(ax, "Among those who\nmeet the goal", notes)
    ax.set(xlim=(-0.12, 1.12), xticks=[])
    ax.spines["bottom"].set_visible(False)
    bands = {"their middle half": MID_ORANGE, "10th to 90th percentile": PALE_ORANGE}
    canvas.legend_below(ax, 0, handles=[Patch(color=c, label=text) for text, c in bands.items()])
    canvas.set_title(ax, "What changes, and at which step")
    return ax


def _draw_band(
    ax: Axes, row: int, column: Column, way: np.ndarray, peers: np.ndarray
) -> tuple[np.ndarray, str]:
    """Return the way's places along the row, from 0 to 1, and the band in words."""
    if len(peers) < FEWEST_ROWS:
        return (way - way.min()) / np.ptp(way), "too few to show"
    cuts = np.quantile(peers, [0.1, 0.25, 0.75, 0.9])
    shown = np.append(cuts, way)
    places = (shown - shown.min()) / np.ptp(shown)
    for (left, right), colour in ((places[[0, 3]], PALE_ORANGE), (places[[1, 2]], MID_ORANGE)):
        ax.barh(row, right - left, BAND_HEIGHT, left, color=colour, edgecolor=colour, linewidth=2)
    low, high = (short(column.label(round(cut, column.decimals))) for cut in cuts[[0, 3]].tolist())
    return places[len(cuts) :], f"{low} to {high}"


def _draw_levels(
    ax: Axes, row: int, column: Column, way: np.ndarray, peers: np.ndarray
) -> tuple[np.ndarray, str]:
    """As `_draw_band`, for the levels that the way visits."""
    levels, visited = np.unique(way, return_inverse=True)
    places = np.linspace(0, 1, len(levels))
    if len(peers) < FEWEST_ROWS:
        return places[visited], "too few to show"
    shares = np.array([np.mean(peers == level) for level in levels])
    ax.scatter(places, np.full(len(levels), row), 330 * shares, MID_ORANGE, marker="s")
    end = short(column.label(float(way[-1])), 14)
    return places[visited], f"{show_share(shares[visited[-1]])} have {end}"


def _draw_way(ax: Axes, row: int, column: Column, way: np.ndarray, places: np.ndarray) -> None:
    arrow = {"arrowstyle": "-|>", "color": BLUE, "linewidth": 1.5, "shrinkA": 0, "shrinkB": 0}
    numbered = np.inf
    for step in np.flatnonzero(np.diff(places)) + 1:
        start, end = places[step - 1], places[step]
        ax.annotate("", (end, row), (start, row), arrowprops=arrow)
        if abs((middle := (start + end) / 2) - numbered) > ROOM_FOR_A_NUMBER:
            canvas.write_at(ax, str(step), (middle, row), (0, 8), color=BLUE, fontweight="bold")
            numbered = middle
    ax.plot(places[0], row, "o", color=BLUE, markerfacecolor="white", zorder=4)
    sides = ("right", "left") if places[0] < places[-1] else ("left", "right")
    for state, side in zip((0, -1), sides, strict=True):
        text = short(column.label(float(way[state])), 14)
        side = "center" if len(text) > 6 else side
        canvas.write_at(ax, text, (places[state], row), (0, -15), ha=side)
