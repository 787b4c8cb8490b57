"""Counting what a cohort is advised, and who gets a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from recourse_graph.messages import show
from recourse_graph.results.display import Displayed
from recourse_graph.results.flat import FlatActions, flatten
from recourse_graph.results.groups import Groups, divide
from recourse_graph.results.intervals import means, shares
from recourse_graph.results.summary_view import summary_view
from recourse_graph.results.views import View
from recourse_graph.results.wording import STATUS_WORDS
from recourse_graph.table.schema import Column, Schema

if TYPE_CHECKING:
    from recourse_graph.results.recourse import Recourse


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Displayed):
    """pandas frames that count each patient's best plan.

    `patients` is a count; `low` and `high` are the ends of the 95% Wilson interval of `share`.

    Attributes
    ----------
    statuses : each status, as a share of all patients.
    sizes : each number of `steps`, as a share of the plans.
    actions : each `action` (a `feature` and a `direction`), commonest first.
    first_actions : the same, for step 1 alone.
    order : in how many plans `first` starts before `then`, and in how many the `reverse` holds.
    blocking : each blocking `feature`, as a share of the patients for whom no plan was found.
    groups : for each group of `by`, the share given a plan among those `needing` one, and the
        plans' mean size; None without `by`.
    """

    statuses: pd.DataFrame
    sizes: pd.DataFrame
    actions: pd.DataFrame
    first_actions: pd.DataFrame
    order: pd.DataFrame
    blocking: pd.DataFrame
    groups: pd.DataFrame | None = None
    by: Hashable = None

    def _view(self) -> View:
        return summary_view(self)


def summarize(results: Sequence[Recourse], schema: Schema, by: Any = None) -> Summary:
    plans = [result.plans[0] for result in results if result.plans]
    flat = flatten(plans)
    kinds, advice = _advice(flat, schema)
    statuses = np.array([result.status for result in results], dtype=str)
    counts = {status: int((statuses == status).sum()) for status in STATUS_WORDS}
    steps = np.array([plan.n_steps for plan in plans], dtype=np.int64)
    blockers = Counter(name for result in results for name in result.blocking)
    groups, by_group = None, None
    if by is not None:
        groups = divide(results, schema, by)
        touched = np.unique(flat.plan * len(schema.columns) + flat.column) // len(schema.columns)
        sizes = {
            "steps": steps,
            "features": np.bincount(touched, minlength=len(plans)),
            "distance": np.array([plan.distance for plan in plans]),
        }
        by_group = _access(groups, statuses, sizes)
    return Summary(
        _tally("status", counts, len(results)),
        _tally("steps", dict(sorted(Counter(steps.tolist()).items())), len(plans)),
        _commonest(kinds, advice, len(plans)),
        _commonest(kinds, advice[advice["step"] == 1], len(plans)),
        _order(kinds, advice, len(plans)),
        _tally("feature", dict(blockers.most_common()), counts["not_found"]),
        by_group,
        None if groups is None else groups.name,
    )


def _tally(name: str, counts: dict[Any, int], total: int) -> pd.DataFrame:
    patients = np.array(list(counts.values()), dtype=np.int64)
    return pd.DataFrame({name: list(counts), "patients": patients, **shares(patients, total)})


def _is_discrete(column: Column) -> bool:
    return column.levels is not None or column.boolean or column.two_valued


def _advice(flat: FlatActions, schema: Schema) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The kinds of action, and for each plan and kind its first step and whole change."""
    discrete = np.array([_is_discrete(column) for column in schema.columns])[flat.column]
    change = flat.end - flat.start
    way, ways = pd.factorize(np.where(discrete, flat.end, np.sign(change)), sort=True)
    kind, keys = pd.factorize(flat.column * len(ways) + way, sort=True)
    named = [_kind(schema.columns[key // len(ways)], float(ways[key % len(ways)])) for key in keys]
    each = pd.DataFrame(
        {
            "plan": flat.plan,
            "kind": kind,
            "step": flat.step,
            "change": np.where(discrete, np.nan, change),
        }
    ).groupby(["plan", "kind"])
    advice = pd.DataFrame({"step": each["step"].min(), "change": each["change"].sum(min_count=1)})
    return pd.DataFrame(named, columns=["action", "feature", "direction"]), advice.reset_index()


def _kind(column: Column, way: float) -> tuple[str, Hashable, str]:
    """`way` is the level that a discrete column takes, or the sign of a number's change."""
    if _is_discrete(column):
        direction = f"to {show(column.label(way))}"
        return f"set {column.name} {direction}", column.name, direction
    verb, direction = ("raise", "increase") if way > 0 else ("lower", "decrease")
    return f"{verb} {column.name}", column.name, direction


def _commonest(kinds: pd.DataFrame, advice: pd.DataFrame, n_plans: int) -> pd.DataFrame:
    changes = advice.groupby("kind")["change"]
    patients = changes.size()
    frame = kinds.iloc[patients.index].assign(
        patients=patients, **shares(patients, n_plans), median_change=changes.median()
    )
    return frame.sort_values("patients", ascending=False, kind="stable", ignore_index=True)


def _order(kinds: pd.DataFrame, advice: pd.DataFrame, n_plans: int) -> pd.DataFrame:
    starts = np.zeros((n_plans, len(kinds)), dtype=np.int32)  # 0: the plan lacks the action
    starts[advice["plan"], advice["kind"]] = advice["step"]
    before = np.zeros((len(kinds), len(kinds)), dtype=np.int64)
    for kind in range(len(kinds)):
        having = starts[starts[:, kind] > 0]
        before[kind] = (having > having[:, [kind]]).sum(axis=0)
    first, then = np.nonzero(before)
    patients, reverse = before[first, then], before[then, first]
    names = kinds["action"].to_numpy()
    frame = pd.DataFrame(
        {"first": names[first], "then": names[then], "patients": patients, "reverse": reverse}
        | shares(patients, patients + reverse)
    )
    return frame.sort_values("patients", ascending=False, kind="stable", ignore_index=True)


def _access(groups: Groups, statuses: np.ndarray, sizes: dict[str, np.ndarray]) -> pd.DataFrame:
    n_groups = len(groups.labels)
    counts = {
        s: np.bincount(groups.members[statuses == s], minlength=n_groups) for s in STATUS_WORDS
    }
    needing = counts["found"] + counts["not_found"]
    data = {"group": groups.labels, "patients": sum(counts.values()), **counts, "needing": needing}
    data |= shares(counts["found"], needing)
    for name, values in sizes.items():
        estimates = means(values, groups.members[statuses == "found"], n_groups)
        data |= zip((name, f"{name}_low", f"{name}_high"), estimates, strict=True)
    return pd.DataFrame(data)
