"""A fitted planner as one file: a zip archive of NumPy arrays and one JSON document.

Every key and array is named here, so the format does not change with the code's own records, and
a file never names a class to build or code to run. docs/saving.md describes it.
"""

import io
import json
import zipfile
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from recourse_graph.atomic import FilePath, atomic_write
from recourse_graph.derived.columns import Derived, program_of
from recourse_graph.graph.build import DensityGraph
from recourse_graph.graph.density import embed_filled, lay_out
from recourse_graph.graph.edges import Edges
from recourse_graph.graph.embedding import ABSENT, make_embedding
from recourse_graph.graph.stays import with_moves
from recourse_graph.graph.support import make_support
from recourse_graph.graph.ties import find_ties
from recourse_graph.messages import listing
from recourse_graph.planning.engine import CHECKED_NODES, Engine
from recourse_graph.planning.fit import Fitted
from recourse_graph.planning.options import Options
from recourse_graph.rules.constraints import Constraints
from recourse_graph.rules.learning import LearnedRule
from recourse_graph.table.grid import Grid
from recourse_graph.table.portable import (
    from_json_value,
    schema_from_json,
    schema_to_json,
    to_json_value,
)
from recourse_graph.table.schema import Schema
from recourse_graph.tuning import CHANGE_PRICE, DENSITY_FLOOR
from recourse_graph.version import __version__

FORMAT = "recourse_graph planner"
FORMAT_VERSION = 2
DOCUMENT = "planner.json"
SCORE_TOLERANCE = 1e-6  # of the scores' size; float32 sums differ between machines
ARGUMENTS = (
    "target threshold constraints categorical ordered one_hot learn_rules neighbors n_neighbors "
    "max_nodes max_steps random_state change_price density_floor"
)
DERIVED_KEYS = "column", "sources", "words", "decimals", "agreeing", "rows", "slack", "unsure"
FUNCTION = "<function>"  # in place of a formula that the user keeps
# Each array's type, its shape (a word is the same size throughout), and its name in format 1.
ARRAYS: dict[str, tuple[type, tuple[str | int, ...], str | None]] = {
    "grid/values": (np.float64, ("grid",), None),
    "grid/offsets": (np.int64, ("columns + 1",), None),
    "nodes/rows": (np.int64, ("nodes",), "rows"),
    "nodes/values": (np.float64, ("nodes", "columns"), "values"),
    "nodes/scores": (np.float64, ("nodes",), "scores"),
    "nodes/stays": (np.int64, ("nodes",), None),
    "nodes/dense": (np.bool_, ("nodes",), "dense"),
    "nodes/weights": (np.float64, ("nodes",), None),
    "sample/values": (np.float64, ("sample", "columns"), None),
    "sample/stays": (np.int64, ("sample",), "sample_stays"),
    "density/columns": (np.int64, ("related",), None),
    "density/leaps": (np.float64, ("leaps", 3), "density/cloud/jumps"),
    "density/quantiles": (np.float64, (1001,), "density/quantiles"),
    "density/pairs": (np.int64, ("pairs", 2), None),
    "edges/offsets": (np.int64, ("nodes + 1",), "edges/indptr"),
    "edges/heads": (np.int32, ("edges",), "edges/heads"),
    "edges/lengths": (np.float32, ("edges",), "edges/lengths"),
    "edges/log_density": (np.float32, ("edges",), "edges/log_density"),
    "edges/alignment": (np.float32, ("timed edges",), "edges/alignment"),
    "history/values": (np.float32, ("columns", "history"), "history/values"),
    "history/stays": (np.int64, ("history",), "history/stays"),
    "history/times": (np.float64, ("timed history",), "history/times"),
    "history/runs": (np.int64, ("runs + 1",), "history/runs"),
}
Arrays = dict[str, np.ndarray]


def save_engine(engine: Engine, path: FilePath) -> None:
    fitted, graph = engine.fitted, engine.fitted.graph
    arguments = {name: getattr(engine.options, name) for name in ARGUMENTS.split()}
    arguments["constraints"] = arguments["constraints"] and arguments["constraints"].to_dict()
    arguments["derived"] = {n: _stored_formula(f) for n, f in engine.options.derived.items()}
    facts = {
        "arguments": arguments,
        "from_array": fitted.from_array,
        "stay_ids": fitted.stay_ids,
        "time_unit": fitted.time_unit,
        "learned_rules": [
            {"column": r.column, "kind": r.kind, "agreeing": r.agreeing, "stays": r.stays}
            for r in fitted.learned
        ],
        "wild_cells": fitted.wild_cells,
        "derived": [
            {key: getattr(own, key) for key in DERIVED_KEYS}
            | {"formula": _stored_formula(own.formula)}
            for own in fitted.derived
        ],
        "bandwidth": graph.support.points.bandwidth,
    }
    _require_portable([facts, fitted.schema.names, [c.levels for c in fitted.schema.columns]])
    document = {"format": FORMAT, "format_version": FORMAT_VERSION, "package_version": __version__}
    document |= {"schema": schema_to_json(fitted.schema), "facts": to_json_value(facts)}
    embedding = graph.support.embedding
    arrays = (
        *fitted.grid, graph.rows, graph.values, graph.scores, graph.stays, graph.dense,
        graph.weights, graph.sample, graph.sample_stays, embedding.columns, embedding.leaps,
        graph.quantiles, graph.support.pairs, *graph.edges, *fitted.history[:4],
    )  # fmt: skip
    with atomic_write(path, private=True) as handle, zipfile.ZipFile(handle, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
        for (name, (kind, _, _)), array in zip(ARRAYS.items(), arrays, strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(array, kind), allow_pickle=False)


def _stored_formula(formula: Any) -> str | None:
    return FUNCTION if callable(formula) else formula


def _with_functions(
    options: Options, fitted: Fitted, given: Mapping[Any, Any]
) -> tuple[Options, Fitted]:
    names = [own.column for own in fitted.derived if own.formula == FUNCTION]
    if absent := [name for name in names if not callable(given.get(name))]:
        raise ValueError(
            f"A function computes {listing(absent)}, and is not saved: pass it to load in derived=."
        )
    derived = (
        replace(d, formula=given[d.column]) if d.column in names else d for d in fitted.derived
    )
    options = replace(options, derived=options.derived | {name: given[name] for name in names})
    return options, fitted._replace(derived=tuple(derived))


def load_engine(path: FilePath, model: Any, functions: Mapping[Any, Any]) -> Engine:
    options, fitted = _with_functions(*_read(path), functions)
    try:
        engine = Engine(model, options, fitted)
        found = engine.scorer.call_model(fitted.graph.values[:CHECKED_NODES])
    except Exception as error:  # whatever the user's model raises
        raise ValueError(f"This model cannot score the rows saved in {path}: {error}") from error
    expected = fitted.graph.scores[:CHECKED_NODES]
    gaps = np.abs(found - expected)
    if not np.all(gaps <= SCORE_TOLERANCE * np.abs(expected).max()):
        raise ValueError(
            f"This model scores the rows saved in {path} differently, by up to {gaps.max():.3g}. "
            "Pass the model that the planner was fitted with, or fit a new planner."
        )
    return engine


def _read(path: FilePath) -> tuple[Options, Fitted]:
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

        def array(name: str) -> np.ndarray:  # reading the whole member checks its checksum
            stored = np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
            return np.require(stored, stored.dtype.newbyteorder("="), ["C", "W"])

        try:
            if version == 1:
                return _from_format_1(document["planner"], array)
            schema, facts = schema_from_json(document["schema"]), from_json_value(document["facts"])
            return _assemble(schema, facts, {name: array(name) for name in ARRAYS})
        except ImportError:  # the file is sound, but its dtypes need another library
            raise
        except Exception as error:
            raise ValueError(f"{path} is a damaged planner ({error}). Save it again.") from error


def _assemble(schema: Schema, facts: dict[str, Any], arrays: Arrays) -> tuple[Options, Fitted]:
    """Rebuild what is quick to rebuild."""
    rules = facts["arguments"]["constraints"]
    options = Options(
        **facts["arguments"]
        | {"constraints": None if rules is None else Constraints.from_dict(rules)}
    )
    _check_shapes(arrays, len(schema.columns))
    _check_values(arrays, schema, len(facts["stay_ids"] or ()), facts["bandwidth"])

    def part(folder: str) -> list[np.ndarray]:
        return [arrays[name] for name in ARRAYS if name.startswith(f"{folder}/")]

    rows, values, scores, stays, dense, weights = part("nodes")
    columns, leaps, quantiles, pairs = part("density")
    embedding = make_embedding(schema, columns, leaps)
    points = lay_out(embedding, embed_filled(embedding, values), stays, float(facts["bandwidth"]))
    graph = DensityGraph(
        rows, values, scores, stays, dense, weights, Edges(*part("edges")),
        make_support(schema, embedding, points, pairs, values), quantiles, *part("sample"),
    )  # fmt: skip
    cells, owners, times, runs = part("history")
    derived = tuple(Derived(**own) for own in facts["derived"])
    _require(
        {d.column for d in derived} == {c.name for c in schema.columns if c.computed},
        "derived",
        "does not match the columns",
    )
    for own in (own for own in derived if own.formula != FUNCTION):
        program_of(own, schema)  # refuses a damaged formula
    return options, Fitted(
        schema, bool(facts["from_array"]), Grid(*part("grid")), graph,
        with_moves(cells, owners, times, runs, options.random_state), facts["stay_ids"],
        facts["time_unit"], tuple(LearnedRule(**rule) for rule in facts["learned_rules"]),
        dict(facts["wild_cells"]), derived,
    )  # fmt: skip


def _from_format_1(
    planner: dict[str, Any], array: Callable[[str], np.ndarray]
) -> tuple[Options, Fitted]:
    """Format 1 lacks the pairs, which are found from its rows, and the nodes' weights."""
    old, folder = planner["fitted"], "planner/fitted"
    schema = schema_from_json(old["schema"])
    facts: dict[str, Any] = {
        key: from_json_value(old[key]) for key in ("from_array", "stay_ids", "time_unit")
    } | {
        "arguments": from_json_value(planner["options"])
        | {"change_price": CHANGE_PRICE, "density_floor": DENSITY_FLOOR},
        "learned_rules": from_json_value(old["learned"]),
        "wild_cells": {},
        "derived": [],
        "bandwidth": old["network"]["density"]["cloud"]["bandwidth"],
    }
    arrays: Arrays = {
        name: array(f"{folder}/network/{was}").astype(kind, casting="same_kind")
        for name, (kind, _, was) in ARRAYS.items()
        if was
    }
    grid = Grid.of([array(f"{folder}/knots/{j}") for j in range(len(schema.columns))])
    spots, centre = array(f"{folder}/network/sample").T, [c.centre for c in schema.columns]
    stays = array(f"{folder}/network/density/cloud/stays").ravel()[: len(arrays["nodes/rows"])]
    arrays |= {
        "grid/values": grid.values,
        "grid/offsets": grid.offsets,
        "nodes/stays": stays.astype(np.int64),
        "nodes/weights": np.ones(len(stays)),
        "sample/values": np.where(spots == ABSENT, np.nan, spots * schema.spread + centre).copy(),
        "density/columns": np.arange(len(schema.columns)),
    }
    sample, owners = arrays["sample/values"], arrays["sample/stays"]
    arrays["density/pairs"] = find_ties(schema, sample, np.zeros(len(sample)), owners).pairs
    return _assemble(schema, facts, arrays)


def _require(holds: object, name: str, fault: str) -> None:
    if not holds:
        raise ValueError(f"{name} {fault}")


def _check_shapes(arrays: Arrays, n_columns: int) -> None:
    """The kernels check no bounds, so the arrays must fit together."""
    nodes, edges, history = (arrays[n].size for n in ("nodes/rows", "edges/heads", "history/stays"))
    sizes = {"columns": n_columns, "columns + 1": n_columns + 1, "nodes + 1": nodes + 1}
    sizes["timed edges"] = edges if arrays["edges/alignment"].size else 0
    sizes["timed history"] = history if arrays["history/times"].size else 0
    for name, (kind, shape, _) in ARRAYS.items():
        array = arrays[name]
        _require(
            array.dtype == kind and array.ndim == len(shape), name, "has the wrong type or shape"
        )
        expected = [
            sizes.setdefault(w, n) if isinstance(w, str) else w
            for w, n in zip(shape, array.shape, strict=True)
        ]
        _require(list(array.shape) == expected, name, "has the wrong shape")
    _require(
        all(sizes[w] for w in ("nodes", "sample", "related", "runs + 1")), "the table", "is empty"
    )


def _check_values(arrays: Arrays, schema: Schema, n_stays: int, bandwidth: float) -> None:
    n_columns, n_nodes = len(schema.columns), len(arrays["nodes/rows"])
    for name, array in arrays.items():
        with_gaps = name in ("nodes/values", "sample/values", "history/values")
        _require(with_gaps or np.isfinite(array).all(), name, "is not finite")
    for name, indices, least, count in (
        ("edges/heads", arrays["edges/heads"], 0, n_nodes),
        ("edges/lengths", arrays["edges/lengths"], 0, np.inf),
        ("density/leaps", arrays["density/leaps"][:, 0], 0, n_columns),
        *((name, arrays[name], 0, n_columns) for name in ("density/columns", "density/pairs")),
        *((name, arrays[name], -1, n_stays) for name in ARRAYS if name.endswith("/stays")),
    ):
        _require(np.all((indices >= least) & (indices < count)), name, "is out of range")
    for name, into in (
        ("edges/offsets", "edges/heads"),
        ("history/runs", "history/stays"),
        ("grid/offsets", "grid/values"),
    ):
        offsets = arrays[name]
        rising = (
            offsets[0] == 0 and offsets[-1] == len(arrays[into]) and np.all(np.diff(offsets) >= 0)
        )
        _require(rising, name, "is out of range")
    scales = np.concatenate([schema.spread, [bandwidth], arrays["nodes/weights"]])
    _require(np.all(np.isfinite(scales) & (scales > 0)), "a scale", "is not a positive number")
    grid = Grid(arrays["grid/values"], arrays["grid/offsets"]).columns()
    for column, values, cells in zip(schema.columns, grid, arrays["nodes/values"].T, strict=True):
        _require(np.all(np.diff(values) > 0), f"the grid of {column.name!r}", "is not in order")
        if column.levels is not None:
            known = np.isin(np.append(cells[~np.isnan(cells)], values), range(len(column.levels)))
            _require(known.all(), f"a level of {column.name!r}", "is out of range")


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
