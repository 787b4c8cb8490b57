"""Reading a JSON export back into results."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, get_args

import numpy as np

from recourse_graph.atomic import FilePath
from recourse_graph.results.json_writer import EVIDENCE_KEYS, FORMAT, FORMAT_VERSION
from recourse_graph.results.plan import Plan, moves
from recourse_graph.results.recourse import Recourse, Settings, Status
from recourse_graph.rules.constraints import Constraints
from recourse_graph.table.portable import from_json_value, schema_from_json
from recourse_graph.table.schema import Column, Schema


def read_json(source: FilePath) -> tuple[list[Recourse], Settings, Schema]:
    """Read a file, or the text that `to_json()` returned."""
    if isinstance(source, str) and source.lstrip().startswith('{"'):
        name, content = "The text", source.encode()
    else:
        name, content = str(source), Path(source).expanduser().read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is damaged or is not JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{name} is not an export of recourse_graph; write one with to_json().")
    version = document.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format {version}, newer than the format {FORMAT_VERSION} that this "
            "version reads. Upgrade recourse_graph."
        )
    try:
        if version != FORMAT_VERSION:
            raise ValueError(f"its format_version is {version!r}")
        schema, settings = schema_from_json(document["schema"]), _settings(document["settings"])
        results = [_recourse(patient, settings, schema) for patient in document["patients"]]
    except KeyError as error:
        raise ValueError(f"{name} is damaged: it lacks {error}.") from None
    except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{name} is damaged: {str(error).rstrip('.')}.") from None
    return results, settings, schema


def _settings(data: dict[str, Any]) -> Settings:
    given = from_json_value(data)
    return Settings(**given | {"constraints": Constraints.from_dict(given["constraints"])})


def _recourse(data: dict[str, Any], settings: Settings, schema: Schema) -> Recourse:
    label, status = from_json_value(data["label"]), data["status"]
    if status not in get_args(Status) or (status == "found") != bool(data["plans"]):
        raise ValueError(f"patient {label!r} has status {status!r} and {len(data['plans'])} plans")
    if len(data["values"]) != len(schema.columns):
        raise ValueError(f"patient {label!r} does not have one value for each column")
    values = np.array(list(map(_encoded, schema.columns, data["values"])))
    return Recourse(
        label,
        status,
        str(data["reason"]),
        settings,
        schema,
        values,
        [_plan(plan, values, schema) for plan in data["plans"]],
        _optional_number(data["score"]),
        _optional_number(data["best_score"]),
        data["cause"],
        tuple(from_json_value(data["blocking"])),
    )


def _optional_number(data: Any) -> float | None:
    return None if data is None else float(from_json_value(data))


def _encoded(column: Column, data: Any) -> float:
    if data is None:
        return np.nan
    if column.levels is None:
        return float(data)
    if (level := from_json_value(data)) not in column.levels:
        raise ValueError(f"{level!r} is not a level of {column.name!r}")
    return float(column.levels.index(level))


def _plan(data: dict[str, Any], patient: np.ndarray, schema: Schema) -> Plan:
    """The states are rebuilt by applying the actions to the patient."""
    scores, actions = np.array([float(score) for score in data["scores"]]), data["actions"]
    states = np.tile(patient, (len(scores), 1))
    places = []
    for action in actions:
        step, j = action["step"], schema.position(from_json_value(action["feature"]), "actions")
        column = schema.columns[j]
        if not 0 < step < len(states) or states[step - 1, j] != _encoded(column, action["start"]):
            raise ValueError(f"step {step} on {column.name!r} does not follow from those before it")
        states[step:, j] = _encoded(column, action["end"])
        places.append([step - 1, j])
    if not places or np.argwhere(moves(states)).tolist() != places:
        raise ValueError("a plan's actions are absent, repeated or out of order")
    tallies = None
    if any(action["evidence"] for action in actions):
        tallies = np.array([[a["evidence"][key] for key in EVIDENCE_KEYS] for a in actions], float)
    distance = float(from_json_value(data["distance"]))
    return Plan(
        schema, states, scores, distance, tallies, bool(data["refined"]), bool(data["sparse"])
    )
