"""The containers that users bring, seen alike: pandas, polars, NumPy, a Series or a dict."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from recourse_graph.messages import listing

SMALL_CELLS = 4_000  # below this, one conversion to objects beats a pandas call per column
NARROW_FLOATS = {
    "float32": np.float32,
    "float[pyarrow]": np.float32,
    "float16": np.float16,
    "halffloat[pyarrow]": np.float16,
}
OBJECT = np.dtype(object)


class Source(NamedTuple):
    cells: Mapping[Hashable, np.ndarray]
    dtypes: Mapping[Hashable, Any]
    labels: Sequence[Any]  # of the rows
    backend: str
    named: bool = True


def open_table(table: Any, what: str, wanted: Sequence[Hashable] | None = None) -> Source:
    """The table's columns as arrays. Names may repeat only among columns that are not wanted."""
    if isinstance(table, Source):
        return table
    if isinstance(table, pd.DataFrame):
        return _open_pandas(table, what, wanted)
    if isinstance(table, list | tuple) and table and isinstance(table[0], Mapping | pd.Series):
        return _open_pandas(pd.DataFrame(list(table), dtype=object), what, wanted)
    if isinstance(table, np.ndarray | list | tuple):
        array = table if isinstance(table, np.ndarray) else pd.DataFrame(table).to_numpy()
        if array.dtype.names and array.ndim == 1:
            return _open_pandas(pd.DataFrame(array), what, wanted)
        array = array.astype(OBJECT) if array.dtype.kind in "UT" else array
        if array.ndim == 3 and what == "X":
            stays, hours, width = array.shape
            raise ValueError(
                f"X must be a table, but its shape is {array.shape}. For stays by hours by values, "
                f"give a row for each hour: `fit(X.reshape(-1, {width}), groups=np.repeat(range("
                f"{stays}), {hours}), times=np.tile(range({hours}), {stays}))`. The model must "
                "score one such row; give it the past as columns, such as lags and windows."
            )
        if array.ndim != 2:
            raise ValueError(f"{what} must have rows and columns, but its shape is {array.shape}.")
        cells: dict[Hashable, np.ndarray] = dict(enumerate(np.asarray(array).T))
        return Source(cells, dict.fromkeys(cells, array.dtype), range(len(array)), "pandas", False)
    frame = nw.from_native(table, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"{what} must be a pandas or polars frame or a dense NumPy array, "
            f"not {type(table).__name__}."
        )
    names = [name for name in frame.columns if wanted is None or name in wanted]
    columns: dict[Hashable, np.ndarray] = {n: _flat(frame.get_column(n)) for n in names}
    dtypes: dict[Hashable, Any] = dict(frame.schema.items())
    return Source(columns, dtypes, range(len(frame)), frame.implementation.value)


def _flat(series: nw.Series[Any]) -> np.ndarray:
    """One cell for each row, even where NumPy would unfold a struct or an array."""
    cells = series.to_numpy()
    return cells if cells.ndim == 1 else np.fromiter(cells.tolist(), OBJECT, len(cells))


def one_row(patient: Any) -> Any:
    """A Series, dict or vector as a table of one row; tables pass through."""
    if isinstance(patient, pd.Series):
        if not patient.index.is_unique:
            return patient.to_frame().T
        label = 0 if patient.name is None else patient.name
        return _named_row(patient.index.tolist(), patient.tolist(), patient.dtype, label)
    if isinstance(patient, Mapping):
        return _named_row(list(patient), list(patient.values()), OBJECT, 0)
    if isinstance(patient, np.ndarray) and patient.dtype.names:
        return patient
    if isinstance(patient, list) and patient and isinstance(patient[0], Mapping | pd.Series):
        return patient
    if isinstance(patient, np.ndarray | list | tuple) and np.ndim(patient) == 1:
        return np.array([patient], dtype=object)
    return patient


def _named_row(names: list[Hashable], values: list[Any], dtype: Any, label: Any) -> Source:
    cells = np.fromiter(values, OBJECT, len(values))[:, None]
    by_name = dict(zip(names, cells, strict=True))
    return Source(by_name, dict.fromkeys(names, dtype), [label], "pandas")


def _open_pandas(frame: pd.DataFrame, what: str, wanted: Sequence[Hashable] | None) -> Source:
    names = frame.columns.tolist()
    kept = {name: j for j, name in enumerate(names) if wanted is None or name in wanted}
    if repeated := [name for name, count in Counter(names).items() if count > 1 and name in kept]:
        raise ValueError(f"{what} has more than one column named {listing(repeated)}.")
    dtypes = frame.dtypes.tolist()
    if frame.size <= SMALL_CELLS:
        objects = frame.to_numpy(object)
        cells = {name: objects[:, j] for name, j in kept.items()}
    else:
        cells = {name: frame.iloc[:, j].to_numpy() for name, j in kept.items()}
    return Source(cells, {name: dtypes[j] for name, j in kept.items()}, frame.index, "pandas")


@lru_cache(typed=True)
def narrow_float(dtype: Any) -> Any:
    """NumPy's float32 or float16, if the dtype stores numbers as one; else None."""
    return NARROW_FLOATS.get(str(dtype).lower())


def to_numbers(cells: np.ndarray) -> np.ndarray:
    """Cells as float64; NaN where they are missing or are not numbers."""
    if cells.dtype.kind in "mMc":  # a cast would turn these into numbers without a word
        return np.full(len(cells), np.nan)
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(_to_number, cells), np.float64, len(cells))


def _to_number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan
