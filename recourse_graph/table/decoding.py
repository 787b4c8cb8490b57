"""Internal float vectors back to frames in the user's own columns and dtypes."""

from collections import defaultdict
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import pandas as pd

from recourse_graph.table.inference import tidy
from recourse_graph.table.pandas_versions import frame_from_blocks
from recourse_graph.table.schema import Column, Field, Schema
from recourse_graph.table.sources import narrow_float

FLOAT = np.dtype(np.float64)
MASKED = pd.arrays.FloatingArray, pd.arrays.IntegerArray, pd.arrays.BooleanArray


class _Layout(NamedTuple):
    """How to build a pandas frame block by block, ten times faster than column by column."""

    header: pd.Index
    blocks: list[tuple[np.dtype, np.ndarray, np.ndarray]]  # dtype, fields, their columns
    singles: list[tuple[np.ndarray, Field, int, Any]]  # place, field, its column, its levels


def decode(schema: Schema, values: np.ndarray, *, exact: bool = True) -> Any:
    """A frame of the rows.

    A column widens to float64 only where its dtype cannot hold a patient's value, such as a gap in
    whole numbers. With `exact=False`, for the model, float32 is never widened.
    """
    if schema.backend != "pandas":
        return _decode_narwhals(schema, values, exact)
    if "layout" not in schema.cache:
        schema.cache["layout"] = _layout(schema)
    layout: _Layout = schema.cache["layout"]
    blocks: list[tuple[Any, np.ndarray]] = []
    singles = list(layout.singles)
    for dtype, places, sources in layout.blocks:
        block = values.T[sources]
        if dtype == FLOAT or (dtype.kind == "f" and not exact):
            blocks.append((block.astype(dtype, copy=False), places))
        elif (cast := _cast(block, dtype, schema.decimals[sources, None])) is not None:
            blocks.append((cast, places))
        else:
            singles += [
                (np.array([place]), schema.fields[place], source, None)
                for place, source in zip(places, sources, strict=True)
            ]
    for place, field, source, levels in singles:
        cells = _pandas_cells(field, schema.columns[source], values[:, source], levels, exact)
        blocks.append((cells[None] if isinstance(cells, np.ndarray) else cells, place))
    return frame_from_blocks(blocks, pd.RangeIndex(len(values)), layout.header.view())


def _layout(schema: Schema) -> _Layout:
    places = defaultdict(list)
    singles = []
    for place, field in enumerate(schema.fields):
        source = schema.sources[field.name]
        column = schema.columns[source]
        native = isinstance(field.dtype, np.dtype)
        if column.levels is None and native and field.dtype.kind in "fiub":
            places[field.dtype].append((place, source))
            continue
        levels = None
        if column.levels is not None and not column.one_hot:
            levels = (np.array if native else pd.array)(list(column.levels), dtype=field.dtype)
        singles.append((np.array([place]), field, source, levels))
    blocks = [(dtype, *np.array(pairs).T.copy()) for dtype, pairs in places.items()]
    return _Layout(pd.Index([field.name for field in schema.fields]), blocks, singles)


def _cast(numbers: np.ndarray, dtype: np.dtype, decimals: Any = 0) -> np.ndarray | None:
    """The numbers in the dtype, or None if any would read back as another."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = numbers.astype(dtype)
    if dtype.kind != "f":
        return cast if (cast == numbers).all() else None
    read_back = tidy(cast.astype(FLOAT), decimals, dtype)
    return cast if np.array_equal(read_back, numbers, equal_nan=True) else None


def _numbers(field: Field, column: Column, values: np.ndarray) -> np.ndarray:
    if not column.one_hot:
        return values.copy()
    return np.where(np.isnan(values), np.nan, values == (column.levels or ()).index(field.name))


def _fits(field: Field, column: Column, numbers: np.ndarray, exact: bool) -> bool:
    """Whether the field's dtype holds these numbers, gaps aside."""
    numbers = numbers[~np.isnan(numbers)]
    if narrow := narrow_float(field.dtype):
        return not exact or _cast(numbers, np.dtype(narrow), column.decimals) is not None
    name = str(field.dtype).lower().removesuffix("[pyarrow]").replace("boolean", "bool")
    if name in ("null", "unknown"):  # the dtype of a column that held nothing
        return False
    if name.startswith(("int", "uint", "bool")):
        return _cast(numbers, np.dtype(name)) is not None
    return True


def _pandas_cells(
    field: Field, column: Column, values: np.ndarray, levels: Any, exact: bool
) -> Any:
    missing = np.isnan(values)
    if levels is not None:
        codes = np.where(missing, -1, values).astype(np.intp)
        if not isinstance(levels, np.ndarray):
            return levels.take(codes, allow_fill=True)
        return np.append(levels, [field.blank])[codes] if missing.any() else levels[codes]
    numbers = _numbers(field, column, values)
    if not _fits(field, column, numbers, exact):
        return numbers
    if not isinstance(field.dtype, np.dtype):
        if (kind := field.dtype.construct_array_type()) in MASKED:  # far faster than a conversion
            return kind(np.where(missing, 0, numbers).astype(field.dtype.numpy_dtype), missing)
        sparse = isinstance(field.dtype, pd.SparseDtype)
        return pd.array(numbers, dtype=FLOAT if sparse else "Float64").astype(field.dtype)
    if field.dtype.kind == "O":
        known = np.nan_to_num(numbers)
        kind = np.dtype(bool if column.boolean else FLOAT if column.decimals else np.int64)
        cells = (known if (cast := _cast(known, kind)) is None else cast).astype(object)
        cells[missing] = field.blank
        return cells
    return numbers if missing.any() and field.dtype.kind != "f" else numbers.astype(field.dtype)


def _decode_narwhals(schema: Schema, values: np.ndarray, exact: bool) -> Any:
    backend: Any = schema.backend
    series = {}
    for field in schema.fields:
        source = schema.sources[field.name]
        column, name = schema.columns[source], str(field.name)
        if column.levels is not None and not column.one_hot:
            codes = np.nan_to_num(values[:, source], nan=-1).astype(np.intp)
            cells = np.array([*column.levels, None], dtype=object)[codes].tolist()
            series[name] = nw.new_series(name, cells, backend=backend).cast(field.dtype)
            continue
        numbers = _numbers(field, column, values[:, source])
        floats = nw.Series.from_numpy(name, numbers, backend=backend).fill_nan(None)
        series[name] = floats.cast(field.dtype) if _fits(field, column, numbers, exact) else floats
    return nw.from_dict(
        {name: cells.to_native() for name, cells in series.items()}, backend=backend
    ).to_native()
