"""Dividing a cohort into groups, by a column or by given values."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from recourse_graph.messages import is_reordered, plain, show
from recourse_graph.results.answer import Answer
from recourse_graph.table.schema import Schema

MOST_UNBANDED = 8  # a number with more distinct values is cut at its quartiles
MISSING = "(missing)"


class Groups(NamedTuple):
    name: Hashable
    labels: list[Any]
    members: np.ndarray  # for each patient, the position of their group


def divide(results: Sequence[Answer], schema: Schema, by: Any) -> Groups:
    """Only groups that hold a patient are kept; patients without a value come last."""
    if isinstance(by, str) or not isinstance(by, Iterable) or _is_tuple_name(by, schema):
        cells = _column_cells(results, schema, by)
    else:
        cells = _given_cells(results, by)
    if pd.api.types.is_numeric_dtype(cells) and cells.nunique() > MOST_UNBANDED:
        members, labels = _bands(cells.to_numpy(float, na_value=np.nan))
    else:
        members, levels = pd.factorize(cells, sort=True)
        labels = [plain(level) for level in levels]
    if (members < 0).any():
        members, labels = np.where(members < 0, len(labels), members), [*labels, MISSING]
    return Groups("group" if cells.name in (None, "") else cells.name, labels, members)


def _is_tuple_name(by: Any, schema: Schema) -> bool:
    return isinstance(by, tuple) and by in schema.names


def _column_cells(results: Sequence[Answer], schema: Schema, name: Hashable) -> pd.Series:
    try:
        j = schema.position(name, "by")
    except ValueError as error:
        raise ValueError(f"{error} For anything else, pass one value for each patient.") from None
    column = schema.columns[j]
    values = np.array([result.values[j] for result in results], dtype=float)
    values[~np.isfinite(values)] = np.nan
    if column.levels is None:
        return pd.Series(values, name=name, dtype="boolean" if column.boolean else float)
    levels = pd.Index(column.levels, dtype=object, tupleize_cols=False)
    codes = np.nan_to_num(values, nan=-1).astype(np.intp)
    return pd.Series(pd.Categorical.from_codes(codes, levels), name=name)


def _given_cells(results: Sequence[Answer], by: Any) -> pd.Series:
    if isinstance(by, Mapping | Set) or len(getattr(by, "shape", ())) > 1:
        raise ValueError(
            f"by: expected a column's name or one value for each patient, got {type(by).__name__}."
        )
    if not isinstance(by, pd.Series | pd.Index | pd.Categorical | np.ndarray):
        by = pd.Series(list(by), name=getattr(by, "name", None))
    if len(by) != len(results):
        raise ValueError(
            f"by: expected a column's name or one value for each of the {len(results)} patients, "
            f"got {len(by)} values."
        )
    if is_reordered(by, [result.label for result in results]):
        raise ValueError(
            "by: its index holds the patients' labels in another order. Put it in the "
            "patients' order, or pass by.to_numpy() to match by position."
        )
    return pd.Series(by).infer_objects()


def _bands(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Each band is named by the least and greatest value in it; ties stay together."""
    present = values[~np.isnan(values)]
    tops = np.quantile(present, [0.25, 0.5, 0.75], method="lower")
    tops = np.unique(np.minimum(tops, np.unique(present)[-2]))
    members = np.where(np.isnan(values), -1, np.searchsorted(tops, values))
    bands = (values[members == band] for band in range(len(tops) + 1))
    ends = (dict.fromkeys(show(float(f"{x:.6g}")) for x in (b.min(), b.max())) for b in bands)
    return members, [" to ".join(pair) for pair in ends]
