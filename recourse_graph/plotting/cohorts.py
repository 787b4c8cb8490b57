"""What a cohort is advised, in which order, and who gets a plan."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recourse_graph.plotting import canvas
from recourse_graph.plotting.canvas import BLUE, PALE_BLUE, short
from recourse_graph.results.cohort import Cohort
from recourse_graph.results.wording import counted, show_share

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ACTION_WIDTH = 34
NO_PLANS = "No patient has a plan."


def plot_actions(cohort: Cohort, ax: Axes | None = None, *, most: int = 15) -> Axes:
    """How often the `most` commonest actions are advised, and how often as the first step.

    >>> plot_actions(planner.plan_many(patients))  # doctest: +SKIP
    """
    summary = cohort.summary()
    actions = summary.actions.head(most)
    if actions.empty:
        return canvas.say(ax, NO_PLANS)
    ax = canvas.axes(ax, 1.5 + 0.32 * len(actions))
    first = summary.first_actions.set_index("action")["share"]
    rows = np.arange(len(actions))
    ax.barh(rows, actions["share"], 0.66, color=PALE_BLUE, label="at any step")
    ax.barh(rows, actions["action"].map(first).fillna(0), 0.66, color=BLUE, label="as step 1")
    _draw_intervals(ax, actions, "none")
    canvas.label_rows(ax, [short(action, ACTION_WIDTH) for action in actions["action"]])
    canvas.note_rows(ax, "Patients", [f"{count:,}" for count in actions["patients"]])
    ax.set_xlabel(f"Share of {counted(int(summary.sizes['patients'].sum()), 'plan')}")
    canvas.legend_below(ax)
    canvas.set_title(ax, "Commonest actions")
    return ax


def plot_order(cohort: Cohort, ax: Axes | None = None, *, most: int = 8) -> Axes:
    """Among plans with both actions, how often the row's starts before the column's.

    The `most` commonest actions are shown, those that tend to come early first.

    >>> plot_order(planner.plan_many(patients))  # doctest: +SKIP
    """
    summary = cohort.summary()
    order = summary.order
    paired = summary.actions["action"][
        summary.actions["action"].isin([*order["first"], *order["then"]])
    ]
    names = paired.head(most).tolist()
    if len(names) < 2:
        return canvas.say(ax, "No plan has two actions in different steps.")
    table = order.pivot_table("patients", "first", "then", "sum")
    before = table.reindex(index=names, columns=names).fillna(0).to_numpy()
    ranks = np.argsort(-before.sum(1) / np.maximum((before + before.T).sum(1), 1), kind="stable")
    before = before[np.ix_(ranks, ranks)]
    both = before + before.T
    share = before / np.where(both > 0, both, np.nan)

    ax = canvas.axes(ax, 2.2 + 0.48 * len(names), 3.2 + 0.62 * len(names))
    edges = np.arange(len(names) + 1) - 0.5
    ax.pcolormesh(edges, edges, share, cmap="Blues", vmin=-0.1, vmax=1.1, edgecolors="white")
    for row, column in zip(*np.nonzero(both), strict=True):
        text = f"{show_share(share[row, column])}\nof {both[row, column]:,.0f}"
        ink = "white" if share[row, column] > 0.65 else "black"
        canvas.write_at(ax, text, (column, row), (0, 0), color=ink)
    labels = [short(names[rank], ACTION_WIDTH) for rank in ranks]
    canvas.label_rows(ax, labels)
    ax.set_xticks(range(len(names)), labels, rotation=35, ha="right", rotation_mode="anchor")
    ax.tick_params(axis="x", length=0)
    ax.spines["bottom"].set_visible(False)
    ax.set(ylabel="This action…", xlabel="…starts before this one")
    canvas.set_title(ax, "What comes first")
    return ax


def plot_access(cohort: Cohort, by: Any, ax: Axes | None = None) -> Axes:
    """For each group, the share given a plan among those who need one; `by` as in `summary`.

    >>> plot_access(planner.plan_many(patients), by="Age")  # doctest: +SKIP
    """
    summary = cohort.summary(by)
    groups = summary.groups
    if groups is None:
        raise ValueError("by: expected a column's name or one value for each patient, got None.")
    if not groups["needing"].any():
        return canvas.say(ax, "No patient needs a plan.")
    ax = canvas.axes(ax, 1.5 + 0.36 * len(groups))
    _draw_intervals(ax, groups, "o")
    canvas.label_rows(ax, [short(group) for group in groups["group"]])
    counts = zip(groups["found"], groups["needing"], strict=True)
    canvas.note_rows(ax, "Patients", [f"{found:,} of {needing:,}" for found, needing in counts])
    ax.set(xlim=(0, 1.02), xlabel="Share given a plan, of those who need one")
    canvas.legend_below(ax)
    canvas.set_title(ax, f"Access to a plan, by {short(summary.by)}")
    return ax


def _draw_intervals(ax: Axes, frame: pd.DataFrame, marker: str) -> None:
    share = frame["share"]
    reach = np.maximum([share - frame["low"], frame["high"] - share], 0)
    style: dict[str, Any] = {"color": BLUE, "ecolor": "black", "elinewidth": 1, "capsize": 2}
    ax.errorbar(share, range(len(frame)), xerr=reach, fmt=marker, label="95% interval", **style)
    ax.xaxis.set_major_formatter("{x:.0%}")
    ax.grid(axis="x", color=canvas.PALE_GREY)
    ax.set_axisbelow(True)
