"""Results as strict, versioned JSON, and back."""

import json
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from recourse_graph.atomic import FilePath
from recourse_graph.results.answer import Answer, Status
from recourse_graph.results.flat import flatten, labelled
from recourse_graph.results.plan import Evidence, Plan, Settings, cautions, moves
from recourse_graph.results.wording import RANGE_CHECKS, RELAXED
from recourse_graph.rules.constraints import Constraints
from recourse_graph.table.portable import (
    from_json_value,
    schema_from_json,
    schema_to_json,
    to_json_value,
)
from recourse_graph.table.schema import Column, Schema

FORMAT = "recourse_graph.cohort"
FORMAT_VERSION = 2
EVIDENCE_KEYS = [field.name for field in fields(Evidence)]
# Named one by one: the other parts of a column, such as `low`, are training patients' values.
COLUMN_KEYS = "name levels ordered one_hot boolean two_valued decimals spread computed"

Result = TypeVar("Result", bound=Answer)


def as_json(results: Sequence[Answer], settings: Settings, schema: Schema) -> str:
    columns = [_portable(column) for column in schema.columns]
    plans = [plan for result in results for plan in result._shown]
    written = iter(_plans_data(schema, plans, columns))
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "cautions": cautions(plans),
        "settings": _settings_data(settings),
        "schema": _schema_data(schema),
        "patients": [
            {
                "label": to_json_value(result.label),
                "status": result.status,
                "reason": result.reason,
                "score": to_json_value(result.score),
                "best_score": to_json_value(result.best_score),
                "cause": result.cause,
                "blocking": [to_json_value(name) for name in result.blocking],
                "values": values,
                "plans": [next(written) for _ in result.plans],
                "nearest": result.nearest and next(written),
                "unresolved": [to_json_value(name) for name in result.unresolved],
                **_own_rules(result, settings),
            }
            for result, values in zip(results, _patients_values(results, columns), strict=True)
        ],
    }
    return json.dumps(document, allow_nan=False, check_circular=False) + "\n"


def _portable(column: Column) -> Column:
    """The column with a name and labels that JSON holds."""
    levels = column.levels and tuple(map(to_json_value, column.levels))
    return replace(column, name=to_json_value(column.name), levels=levels)


def _settings_data(settings: Settings) -> dict[str, Any]:
    data = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return to_json_value(data | {"constraints": settings.constraints.to_dict()})


def _own_rules(result: Answer, settings: Settings) -> dict[str, Any]:
    rules = result.settings.constraints
    shared = rules is settings.constraints or vars(rules) == vars(settings.constraints)
    return {} if shared else {"constraints": to_json_value(rules.to_dict())}


def _schema_data(schema: Schema) -> dict[str, Any]:
    data = schema_to_json(schema)
    kept = [{key: column[key] for key in COLUMN_KEYS.split()} for column in data["columns"]]
    return data | {"columns": kept}


def _patients_values(results: Sequence[Answer], columns: list[Column]) -> list[Any]:
    values = np.array([result.values for result in results]).reshape(-1, len(columns))
    readable = np.where(np.isfinite(values), values, np.nan).T.tolist()
    by_column = (map(c.label, cells) for c, cells in zip(columns, readable, strict=True))
    return list(zip(*by_column, strict=True))


def _plans_data(schema: Schema, plans: list[Plan], columns: list[Column]) -> list[dict[str, Any]]:
    data: list[dict[str, Any]] = [
        {
            "scores": plan.scores.tolist(),
            "distance": to_json_value(plan.distance),
            "refined": bool(plan.refined),
            "sparse": plan.sparse,
            "relaxed": list(plan.relaxed),
            "range_check": plan.range_check,
            "unresolved": [to_json_value(name) for name in plan.unresolved],
            "actions": [],
            "consequences": _consequences_data(plan, columns),
        }
        for plan in plans
    ]
    flat = flatten(schema, plans)
    for owner, step, j, start, end, low, high, tally in zip(
        flat.plan.tolist(),
        flat.step.tolist(),
        flat.column.tolist(),
        labelled(columns, flat.column, flat.start),
        labelled(columns, flat.column, flat.end),
        *(labelled(columns, flat.column, ends) for ends in flat.ranges.T),
        flat.tallies.tolist(),
        strict=True,
    ):
        action = {"step": step, "feature": columns[j].name, "start": start, "end": end}
        action |= {"low": low, "high": high, "evidence": _evidence_data(*tally)}
        data[owner]["actions"].append(action)
    return data


def _consequences_data(plan: Plan, columns: list[Column]) -> list[dict[str, Any]]:
    if not plan.schema.is_computed.any():
        return []
    return [
        {
            "step": step + 1,
            "feature": columns[j].name,
            "end": columns[j].label(plan.followed[step + 1, j]),
        }
        for step, j in np.argwhere(moves(plan.followed) & plan.schema.is_computed).tolist()
    ]


def _evidence_data(stays: float, *times: float) -> dict[str, Any] | None:
    if stays != stays:
        return None
    return dict(
        zip(EVIDENCE_KEYS, [int(stays), *(t if t == t else None for t in times)], strict=True)
    )


def read_json(source: FilePath, kind: type[Result]) -> tuple[list[Result], Settings, Schema]:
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
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"its format_version is {version!r}")
        schema, settings = schema_from_json(document["schema"]), _settings(document["settings"])
        results = [_answer(kind, patient, settings, schema) for patient in document["patients"]]
    except KeyError as error:
        raise ValueError(f"{name} is damaged: it lacks {error}.") from None
    except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"{name} is damaged: {str(error).rstrip('.')}.") from None
    return results, settings, schema


def _settings(data: dict[str, Any]) -> Settings:
    given = from_json_value(data)
    return Settings(**given | {"constraints": Constraints.from_dict(given["constraints"])})


def _answer(kind: type[Result], data: dict[str, Any], settings: Settings, schema: Schema) -> Result:
    label, status = from_json_value(data["label"]), data["status"]
    if status not in get_args(Status) or (status == "found") != bool(data["plans"]):
        raise ValueError(f"patient {label!r} has status {status!r} and {len(data['plans'])} plans")
    if len(data["values"]) != len(schema.columns):
        raise ValueError(f"patient {label!r} does not have one value for each column")
    values = np.array(list(map(_encoded, schema.columns, data["values"])))
    if "constraints" in data:
        own_rules = Constraints.from_dict(from_json_value(data["constraints"]))
        settings = replace(settings, constraints=own_rules)
    if (nearest := data.get("nearest")) and status != "not_found":
        raise ValueError(f"patient {label!r} has status {status!r} and a nearest plan")
    return kind(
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
        replace(_plan(nearest, values, schema), partial=True) if nearest else None,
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
    relaxed = tuple(data.get("relaxed", ["density"] * data["sparse"]))  # format 1 has only `sparse`
    if not set(relaxed) <= set(RELAXED):
        raise ValueError(f"a plan's relaxed is {data['relaxed']!r}")
    followed = states.copy()
    for result in data.get("consequences", ()):  # format 1 has none
        j = schema.position(from_json_value(result["feature"]), "consequences")
        followed[result["step"] :, j] = _encoded(schema.columns[j], result["end"])
    plan = Plan(schema, states, followed, scores, distance, tallies, bool(data["refined"]), relaxed)
    if (check := data.get("range_check")) is None:
        return plan
    if check not in RANGE_CHECKS:
        raise ValueError(f"a plan's range_check is {check!r}")
    ranges = states[[-1, -1]]
    for (_, j), action in zip(places, actions, strict=True):
        ranges[:, j] = np.array([action["low"], action["high"]], float)
    return replace(plan, ranges=ranges, range_check=check)
