"""Schemas and users' values as strict JSON data, and back.

A value that JSON lacks is an object with one key that starts with "$": `{"$tuple": [1, 2]}`.
"""

import datetime as dt
import math
from collections.abc import Callable, Mapping, Set
from dataclasses import fields
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from recourse_graph.table.pandas_versions import text_dtype
from recourse_graph.table.schema import Column, Field, Schema

NARWHALS_ARGUMENTS = ("categories", "precision", "scale", "time_unit", "time_zone")


def to_json_value(value: Any) -> Any:
    """A label, level or name as strict JSON data; a value of an unknown type becomes its text."""
    if value is None or type(value) in (str, int, bool):
        return value
    if value is pd.NA or value is pd.NaT:
        return {"$missing": "NA" if value is pd.NA else "NaT"}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return to_json_value((pd.Timestamp if value.dtype.kind == "M" else pd.Timedelta)(value))
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else {"$float": str(float(value))}
    if isinstance(value, np.generic):
        return to_json_value(value.item())
    if isinstance(value, int | str):  # of a subclass, such as an enum's
        return int(value) if isinstance(value, int) else str.__str__(value)
    if isinstance(value, list | np.ndarray):
        return [to_json_value(item) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": to_json_value(list(value))}
    if isinstance(value, Set):
        return {"$set": sorted(map(to_json_value, value), key=str)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: to_json_value(item) for key, item in value.items()}
        return {"$dict": [to_json_value(list(pair)) for pair in value.items()]}
    return _tagged_scalar(value)


def _tagged_scalar(value: Any) -> Any:
    if isinstance(value, dt.datetime):
        zone = getattr(value.tzinfo, "key", getattr(value.tzinfo, "zone", None))  # pytz in pandas 2
        return {"$timestamp": value.isoformat() + (f"[{zone}]" if zone else "")}
    if isinstance(value, dt.date | dt.time):
        return {"$date" if isinstance(value, dt.date) else "$time": value.isoformat()}
    if isinstance(value, dt.timedelta):
        return {"$timedelta": str(pd.Timedelta(value))}
    if isinstance(value, pd.Interval):
        return {"$interval": to_json_value([value.left, value.right, value.closed])}
    if isinstance(value, pd.Period):
        return {"$period": [str(value), value.freqstr]}
    if isinstance(value, Decimal):
        return {"$decimal": str(value)}
    if isinstance(value, bytes):
        return {"$bytes": value.hex()}
    return str(value)


def _timestamp(text: str) -> pd.Timestamp:
    moment, _, zone = text.removesuffix("]").partition("[")
    return pd.Timestamp(moment).tz_convert(zone) if zone else pd.Timestamp(moment)


READERS: dict[str, Callable[[Any], Any]] = {
    "$missing": {"NA": pd.NA, "NaT": pd.NaT}.__getitem__,
    "$float": lambda text: np.nan if text == "nan" else float(text),  # one NaN, equal by identity
    "$tuple": tuple,
    "$set": frozenset,
    "$dict": dict,
    "$timestamp": _timestamp,
    "$date": dt.date.fromisoformat,
    "$time": dt.time.fromisoformat,
    "$timedelta": pd.Timedelta,
    "$interval": lambda parts: pd.Interval(*parts),
    "$period": lambda parts: pd.Period(*parts),
    "$decimal": Decimal,
    "$bytes": bytes.fromhex,
}


def from_json_value(data: Any) -> Any:
    """The inverse of `to_json_value`."""
    if isinstance(data, list):
        return [from_json_value(item) for item in data]
    if not isinstance(data, dict):
        return data
    read = {key: from_json_value(item) for key, item in data.items()}
    tag = next(iter(read), "")
    if not tag.startswith("$"):
        return read
    if tag not in READERS:
        raise ValueError(f"unknown kind of value {tag!r}")
    return READERS[tag](read[tag])


def schema_to_json(schema: Schema) -> dict[str, Any]:
    """The whole schema. Each column's `low`, `high` and `centre` are training patients' values."""
    return {
        "backend": schema.backend,
        "fields": [
            {
                "name": to_json_value(field.name),
                "dtype": _dtype_to_json(field.dtype),
                "blank": to_json_value(field.blank),
            }
            for field in schema.fields
        ],
        "columns": [
            {part.name: to_json_value(getattr(column, part.name)) for part in fields(Column)}
            for column in schema.columns
        ],
    }


def schema_from_json(data: Mapping[str, Any]) -> Schema:
    """The inverse of `schema_to_json`; a column's absent keys take their defaults."""
    return Schema(
        tuple(
            Field(
                from_json_value(f["name"]),
                _dtype_from_json(f["dtype"]),
                from_json_value(f["blank"]),
            )
            for f in data["fields"]
        ),
        tuple(Column(**from_json_value(column)) for column in data["columns"]),
        data["backend"],
    )


def _dtype_to_json(dtype: Any) -> Any:
    """The name that pandas reads, or an object where a name says too little."""
    if isinstance(dtype, pd.CategoricalDtype):
        return {
            "kind": "category",
            "categories": to_json_value(dtype.categories.tolist()),
            "of": _dtype_to_json(dtype.categories.dtype),
            "ordered": bool(dtype.ordered),
        }
    if isinstance(dtype, pd.StringDtype):
        return {"kind": "string", "storage": dtype.storage, "nullable": dtype.na_value is pd.NA}
    if isinstance(dtype, pd.ArrowDtype):
        return {"kind": "arrow", "type": _arrow_to_json(dtype.pyarrow_dtype)}
    if isinstance(dtype, nw.dtypes.DType):
        given = {name: getattr(dtype, name) for name in NARWHALS_ARGUMENTS if hasattr(dtype, name)}
        return {"kind": "narwhals", "type": type(dtype).__name__, "arguments": to_json_value(given)}
    return str(dtype)


def _dtype_from_json(data: Any) -> Any:
    if isinstance(data, str):
        return pd.api.types.pandas_dtype(data)
    if data["kind"] == "category":
        levels, dtype = from_json_value(data["categories"]), _dtype_from_json(data["of"])
        return pd.CategoricalDtype(pd.Index(levels, dtype, tupleize_cols=False), data["ordered"])
    if data["kind"] == "string":
        return text_dtype(data["storage"], data["nullable"])
    if data["kind"] == "arrow":
        return pd.ArrowDtype(_arrow_from_json(data["type"]))
    kinds = {name: getattr(nw.dtypes, name) for name in dir(nw.dtypes)}
    kind = kinds.get(data["type"])
    if not (isinstance(kind, type) and issubclass(kind, nw.dtypes.DType)):
        raise ValueError(f"unknown dtype {data['type']!r}")
    return kind(**from_json_value(data["arguments"]))


def _arrow_to_json(arrow: Any) -> Any:
    if hasattr(arrow, "index_type"):
        return ["dictionary", str(arrow.index_type), str(arrow.value_type), bool(arrow.ordered)]
    if hasattr(arrow, "scale"):
        return [f"decimal{arrow.bit_width}", arrow.precision, arrow.scale]
    return str(arrow)


def _arrow_from_json(data: Any) -> Any:
    import pyarrow as pa

    if isinstance(data, str):
        return pa.type_for_alias(data)
    if data[0] == "dictionary":
        return pa.dictionary(pa.type_for_alias(data[1]), pa.type_for_alias(data[2]), data[3])
    return getattr(pa, f"decimal{int(data[0].removeprefix('decimal'))}")(*data[1:])
