"""A summary's frames as tables of words."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import pandas as pd

from recourse_graph.messages import show
from recourse_graph.results.views import Bar, Table, View
from recourse_graph.results.wording import (
    NOT_ADVICE,
    STATUS_WORDS,
    counted,
    show_rough,
    show_share,
)

if TYPE_CHECKING:
    from recourse_graph.results.summary import Summary

MOST_ROWS = 10
MOST_GROUPS = 40
Cells = dict[str, Callable[[Any], str]]  # by heading, how to word a row


def summary_view(summary: Summary) -> View:
    patients: Cells = {"Patients": lambda row: f"{row.patients:,}"}
    action: Cells = {"Action": lambda row: row.action} | patients
    change: Cells = {"Median change": lambda row: _signed(row.median_change)}
    status: Cells = {"Status": lambda row: STATUS_WORDS[row.status]}
    steps: Cells = {"Steps": lambda row: str(row.steps)}
    blocker: Cells = {"Rules on": lambda row: str(row.feature)}
    pair: Cells = {
        "Order": lambda row: f"{row.first} before {row.then}",
        **patients,
        "Reverse": lambda row: f"{row.reverse:,}",
    }
    usual = summary.order[summary.order["patients"] >= summary.order["reverse"]]
    tables = [
        _table("Statuses", summary.statuses, status | patients),
        _table("Plan sizes", summary.sizes, steps | patients, most=len(summary.sizes)),
        *([] if summary.groups is None else [_groups_table(summary.groups, summary.by)]),
        _table("Commonest actions", summary.actions, action, change),
        _table("First actions", summary.first_actions, action),
        _table("Which comes first, in plans with both", usual, pair),
        _table("Blocking rules, among patients with no plan", summary.blocking, blocker | patients),
    ]
    return View(
        f"Summary of {counted(int(summary.statuses['patients'].sum()), 'patient')}",
        ["Each patient's best plan counts once. Brackets hold 95% intervals."],
        [table for table in tables if table.rows],
        [NOT_ADVICE],
    )


def _groups_table(groups: pd.DataFrame, by: Hashable) -> Table:
    counts: Cells = {
        str(by): lambda row: show(row.group),
        "All": lambda row: f"{row.patients:,}",
        "Need a plan": lambda row: f"{row.needing:,}",
        "Given one": lambda row: f"{row.found:,}",
    }
    sizes: Cells = {
        "Mean steps": lambda row: _estimate(row.steps, row.steps_low, row.steps_high),
        "Mean distance in SD": lambda row: _estimate(
            row.distance, row.distance_low, row.distance_high
        ),
    }
    return _table(f"Access to a plan, by {by}", groups, counts, sizes, MOST_GROUPS)


def _table(
    title: str,
    frame: pd.DataFrame,
    before: Cells,
    after: Cells | None = None,
    most: int = MOST_ROWS,
) -> Table:
    """The columns `before`, each row's share with its bar, and the columns `after`."""
    cells = [*before.items(), ("Share", _share), *(after or {}).items()]
    rows: list[Any] = list(frame.head(most).itertuples())
    return Table(
        title,
        [heading for heading, _ in cells],
        [[word(row) for _, word in cells] for row in rows],
        "<" + ">" * (len(cells) - 1),
        [f"... and {len(frame) - most:,} more."] if len(frame) > most else [],
        [None if pd.isna(row.share) else Bar(row.share, (), (row.low, row.high)) for row in rows],
        len(before),
    )


def _share(row: Any) -> str:
    return _estimate(row.share, row.low, row.high, show_share)


def _estimate(
    value: float, low: float, high: float, word: Callable[[float], str] = "{:.1f}".format
) -> str:
    if value != value:
        return ""
    return word(value) + (f" ({word(low)} to {word(high)})" if low == low else "")


def _signed(change: float) -> str:
    return "+" * (change > 0) + show_rough(change)
