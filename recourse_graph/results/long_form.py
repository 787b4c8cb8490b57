"""Results as one row for each action: a frame, or CSV text."""

import csv
import datetime as dt
import io
import re
from collections.abc import Iterable, Sequence
from numbers import Number
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from recourse_graph.results.answer import Answer, in_one_line
from recourse_graph.results.flat import flatten, labelled
from recourse_graph.results.wording import joined
from recourse_graph.table.schema import Schema

PANDAS_DTYPES = {str: "str", int: "Int64", float: "float64", bool: "boolean", object: object}
NARWHALS_DTYPES: dict[type, Any] = {
    str: nw.String,
    int: nw.Int64,
    float: nw.Float64,
    bool: nw.Boolean,
}
# A spreadsheet set to semicolons or tabs starts a new cell after one of those, quoted or not.
# In East Asia it takes the full-width forms of the four signs for the signs themselves.
FORMULA_START = re.compile(
    r"""^(?=[\t\r\0])|(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])"""
)


class LongColumn(NamedTuple):
    """Cells that are held once for each patient, plan or action, and repeated down the rows."""

    cells: list[Any]  # None where missing
    rows: np.ndarray  # for each row, the position of its cell; -1 where it has none
    kind: type | None  # `object` for a mixture, None for row labels

    def repeated(self, cells: Iterable[Any]) -> list[Any]:
        """`cells`, which stand for this column's own, down the rows."""
        return np.fromiter((*cells, None), object)[self.rows].tolist()


def long_columns(results: Sequence[Answer], schema: Schema) -> dict[str, LongColumn]:
    plans = [plan for result in results for plan in result.plans]
    actions = flatten(schema, plans)
    patient, plan, action = _row_positions(results, actions.plan)
    columns, names = schema.columns, schema.names
    value_kind = float if schema.is_number.all() else object
    name_kind = str if all(isinstance(name, str) for name in names) else object
    change = np.where(schema.is_number[actions.column], actions.end - actions.start, np.nan)
    stays, lower, median, upper = map(_cells, actions.tallies.T)
    numbers = [number + 1 for result in results for number in range(len(result.plans))]
    left = [joined(p.unresolved) or None for p in plans]
    left += [None if r.plans else joined(r.unresolved) or None for r in results]
    nearest = [result.nearest for result in results]
    return {
        "patient": LongColumn([r.label for r in results], patient, None),
        "status": LongColumn([r.status for r in results], patient, str),
        "plan": LongColumn(numbers, plan, int),
        "step": LongColumn(actions.step.tolist(), action, int),
        "feature": LongColumn([names[j] for j in actions.column.tolist()], action, name_kind),
        "start": LongColumn(labelled(columns, actions.column, actions.start), action, value_kind),
        "end": LongColumn(labelled(columns, actions.column, actions.end), action, value_kind),
        "change": LongColumn([c and float(f"{c:.12g}") for c in _cells(change)], action, float),
        "score_after": LongColumn(_cells(actions.score_after), action, float),
        "stays": LongColumn([None if n is None else int(n) for n in stays], action, int),
        "time_lower_quartile": LongColumn(lower, action, float),
        "time_median": LongColumn(median, action, float),
        "time_upper_quartile": LongColumn(upper, action, float),
        "distance": LongColumn(_cells([p.distance for p in plans]), plan, float),
        "sparse": LongColumn([p.sparse for p in plans], plan, bool),
        "refined": LongColumn([bool(p.refined) for p in plans], plan, bool),
        "score": LongColumn(_cells([r.score for r in results]), patient, float),
        "best_score": LongColumn(_cells([r.best_score for r in results]), patient, float),
        "cause": LongColumn([r.cause for r in results], patient, str),
        "blocking": LongColumn([joined(r.blocking) or None for r in results], patient, str),
        "reason": LongColumn([r.reason for r in results], patient, str),
        "relaxed": LongColumn([joined(p.relaxed) or None for p in plans], plan, str),
        "low": LongColumn(_cells(actions.ranges[:, 0]), action, float),
        "high": LongColumn(_cells(actions.ranges[:, 1]), action, float),
        "range_check": LongColumn([p.range_check for p in plans], plan, str),
        "unresolved": LongColumn(left, np.where(plan < 0, len(plans) + patient, plan), str),
        "nearest": LongColumn([p and in_one_line(p) for p in nearest], patient, str),
        "nearest_score": LongColumn([p and float(p.scores[-1]) for p in nearest], patient, float),
    }


def _cells(numbers: Any) -> list[Any]:
    return [x if x == x else None for x in np.asarray(numbers, dtype=float).tolist()]


def _row_positions(results: Sequence[Answer], plan_of_action: np.ndarray) -> list[np.ndarray]:
    """Each row's patient, plan and action. A patient without actions gets one row."""
    everyone = np.arange(len(results))
    n_plans = np.array([len(result.plans) for result in results], dtype=np.intp)
    acting = np.repeat(everyone, n_plans)[plan_of_action]
    idle = everyone[np.bincount(acting, minlength=len(results)) == 0]
    nothing = np.full(len(idle), -1)
    parts = (acting, idle), (plan_of_action, nothing), (np.arange(len(acting)), nothing)
    order = np.concatenate(parts[0]).argsort(kind="stable")
    return [np.concatenate(part)[order] for part in parts]


def as_frame(columns: dict[str, LongColumn], backend: Any) -> Any:
    if backend == "pandas":
        return pd.DataFrame({name: _pandas_series(column) for name, column in columns.items()})
    # Given narwhals' own series, polars would read them through pyarrow.
    series = {name: _narwhals_series(name, c, backend).to_native() for name, c in columns.items()}
    return nw.from_dict(series, backend=backend).to_native()


def _pandas_series(column: LongColumn) -> pd.Series:
    if column.kind is None:
        return pd.Series(pd.Index(column.cells, tupleize_cols=False)[column.rows])
    dtype = PANDAS_DTYPES[column.kind]
    cells = pd.Series([*column.cells, None], dtype=dtype)
    return pd.Series(cells.array[column.rows], dtype=dtype)


def _narwhals_series(name: str, column: LongColumn, backend: Any) -> Any:
    """These frames hold one type in a column, so a mixture becomes text."""
    cells, kind = column.cells, column.kind
    if kind is None:
        kind = _label_kind(cells)
        if kind is dt.datetime:
            return nw.new_series(name, column.repeated(cells), backend=backend)
    if kind not in NARWHALS_DTYPES:
        kind = str
    cells = [None if cell is None else kind(cell) for cell in cells]
    return nw.new_series(name, column.repeated(cells), NARWHALS_DTYPES[kind], backend=backend)


def _label_kind(labels: list[Any]) -> type:
    found = pd.api.types.infer_dtype(labels, skipna=False)
    return {"integer": int, "empty": int, "floating": float, "datetime": dt.datetime}.get(
        found, str
    )


def as_csv(columns: dict[str, LongColumn]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns)
    writer.writerows(zip(*map(_csv_cells, columns.values()), strict=True))
    return text.getvalue()


def _csv_cells(column: LongColumn) -> list[Any]:
    if column.kind in (int, float, bool):
        return column.repeated(column.cells)
    return column.repeated(map(_inert, column.cells))


def _inert(cell: Any) -> Any:
    """Text that no spreadsheet runs as a formula; numbers stay numbers."""
    if not isinstance(cell, str) and (cell is None or isinstance(cell, Number)):
        return cell
    return FORMULA_START.sub("'", str(cell))
