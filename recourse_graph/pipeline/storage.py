"""A fitted planner as one file: a zip archive of NumPy arrays and one JSON document.

Records are walked by their annotations, so a file never names a class to build or code to run.
"""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Mapping, Set
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from recourse_graph.atomic import FilePath, atomic_write
from recourse_graph.pipeline.engine import Engine
from recourse_graph.pipeline.fitting import Fitted
from recourse_graph.pipeline.integrity import check_arrays
from recourse_graph.pipeline.options import Options
from recourse_graph.rules.constraints import Constraints
from recourse_graph.table.portable import (
    from_json_value,
    schema_from_json,
    schema_to_json,
    to_json_value,
)
from recourse_graph.table.schema import Schema
from recourse_graph.version import __version__

FORMAT = "recourse_graph planner"
FORMAT_VERSION = 1
DOCUMENT = "planner.json"
CHECKED_ROWS = 4096  # nodes, which are in random order, scored again on loading
SCORE_TOLERANCE = 1e-6  # of the scores' size; float32 sums differ between machines


@dataclass(frozen=True)
class Saved:
    options: Options
    fitted: Fitted


def save_engine(engine: Engine, path: FilePath) -> None:
    arrays: dict[str, np.ndarray] = {}
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "planner": _pack(Saved(engine.options, engine.fitted), Saved, "planner", arrays),
    }
    with atomic_write(path, private=True) as handle, zipfile.ZipFile(handle, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_engine(path: FilePath, model: Any) -> Engine:
    saved = _read(path)
    try:
        engine = Engine(model, saved.options, saved.fitted)
        found = engine.scorer(saved.fitted.network.values[:CHECKED_ROWS])
    except Exception as error:  # whatever the user's model raises
        raise ValueError(f"This model cannot score the rows saved in {path}: {error}") from error
    expected = saved.fitted.network.scores[:CHECKED_ROWS]
    gaps = np.abs(found - expected)
    if not np.all(gaps <= SCORE_TOLERANCE * np.abs(expected).max()):
        raise ValueError(
            f"This model scores the rows saved in {path} differently, by up to {gaps.max():.3g}. "
            "Pass the model that the planner was fitted with, or fit a new planner."
        )
    return engine


def _read(path: FilePath) -> Saved:
    with Path(path).expanduser().open("rb") as handle:
        try:
            archive = zipfile.ZipFile(handle)
            document = json.loads(archive.read(DOCUMENT))
            if document["format"] != FORMAT:
                raise ValueError("another format")
            version = int(document["format_version"])
        except Exception as error:  # damage surfaces as many kinds of error
            raise ValueError(f"{path} is not a saved planner, or is damaged.") from error
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} has the newer format version {version}; recourse_graph {__version__} "
                f"reads up to {FORMAT_VERSION}. Upgrade the package."
            )
        try:
            saved: Saved = _unpack(document["planner"], Saved, archive)
            check_arrays(saved.fitted)
        except ImportError:  # the file is sound, but its dtypes need another library
            raise
        except Exception as error:
            raise ValueError(f"{path} is a damaged planner ({error}). Save it again.") from error
    return saved


def _pack(value: Any, hint: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    """The value as JSON data, in which an array is the name that it is given in `arrays`."""
    if value is None:
        return None
    kind = _without_none(hint)
    if kind is np.ndarray:
        arrays[f"{name}.npy"] = value
        return f"{name}.npy"
    if kind is Schema:
        _require_portable([value.names, [column.levels for column in value.columns]])
        return schema_to_json(value)
    if kind is Constraints:
        return to_json_value(value.to_dict())
    if _is_record(kind):
        return {
            field: _pack(getattr(value, field), inner, f"{name}/{field}", arrays)
            for field, inner in get_type_hints(kind).items()
        }
    if inner := _item_kind(kind):
        return [_pack(item, inner, f"{name}/{i}", arrays) for i, item in enumerate(value)]
    _require_portable(value)
    return to_json_value(value)


def _unpack(data: Any, hint: Any, archive: zipfile.ZipFile) -> Any:
    """The inverse of `_pack`. A field that an older file lacks takes its default."""
    kind = _without_none(hint)
    if data is None and kind is not hint:
        return None
    if kind is np.ndarray:
        # Reading the whole member checks its checksum.
        array = np.load(io.BytesIO(archive.read(data)), allow_pickle=False)
        return np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
    if kind is Schema:
        return schema_from_json(data)
    if kind is Constraints:
        return Constraints.from_dict(from_json_value(data))
    if _is_record(kind):
        hints = get_type_hints(kind)
        return kind(**{field: _unpack(part, hints[field], archive) for field, part in data.items()})
    if inner := _item_kind(kind):
        return get_origin(kind)(_unpack(item, inner, archive) for item in data)
    value = from_json_value(data)
    return kind(value) if kind in (bool, int, float) else value


def _without_none(hint: Any) -> Any:
    others = [kind for kind in get_args(hint) if kind is not NoneType]
    return others[0] if len(others) == 1 and NoneType in get_args(hint) else hint


def _is_record(kind: Any) -> bool:
    return is_dataclass(kind) or hasattr(kind, "_fields")


def _item_kind(kind: Any) -> Any:
    """What a list or tuple of arrays or records holds; None for any other kind."""
    inner = get_args(kind)[0] if get_origin(kind) in (list, tuple) else None
    return inner if inner is np.ndarray or _is_record(inner) else None


def _require_portable(value: Any) -> None:
    """Refuse a value that would come back as its text, and so no longer match."""
    if isinstance(value, list | tuple | Set | Mapping):
        for item in value.items() if isinstance(value, Mapping) else value:
            _require_portable(item)
    elif not isinstance(value, str) and isinstance(to_json_value(value), str):
        raise TypeError(
            f"Cannot save a name, level or stay id of type {type(value).__name__}; "
            "convert such values to text or numbers, and fit again."
        )
