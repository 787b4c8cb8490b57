"""Results as strict, versioned JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from recourse_graph.results.flat import flatten, labelled
from recourse_graph.results.plan import Evidence, Plan
from recourse_graph.results.views import cautions
from recourse_graph.table.portable import schema_to_json, to_json_value
from recourse_graph.table.schema import Column, Schema

if TYPE_CHECKING:
    from recourse_graph.results.recourse import Recourse, Settings

FORMAT = "recourse_graph.cohort"
FORMAT_VERSION = 1
EVIDENCE_KEYS = [field.name for field in fields(Evidence)]
# Named one by one: the other parts of a column, such as `low`, are training patients' values.
COLUMN_KEYS = "name levels ordered one_hot boolean two_valued decimals spread"


def as_json(results: Sequence[Recourse], settings: Settings, schema: Schema) -> str:
    columns = [_portable(column) for column in schema.columns]
    plans = [plan for result in results for plan in result.plans]
    written = iter(_plans_data(plans, columns))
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


def _schema_data(schema: Schema) -> dict[str, Any]:
    data = schema_to_json(schema)
    kept = [{key: column[key] for key in COLUMN_KEYS.split()} for column in data["columns"]]
    return data | {"columns": kept}


def _patients_values(results: Sequence[Recourse], columns: list[Column]) -> list[Any]:
    values = np.array([result.values for result in results]).reshape(-1, len(columns))
    readable = np.where(np.isfinite(values), values, np.nan).T.tolist()
    by_column = (map(c.label, cells) for c, cells in zip(columns, readable, strict=True))
    return list(zip(*by_column, strict=True))


def _plans_data(plans: list[Plan], columns: list[Column]) -> list[dict[str, Any]]:
    data: list[dict[str, Any]] = [
        {
            "scores": plan.scores.tolist(),
            "distance": to_json_value(plan.distance),
            "refined": bool(plan.refined),
            "sparse": bool(plan.sparse),
            "actions": [],
        }
        for plan in plans
    ]
    flat = flatten(plans)
    for owner, step, j, start, end, tally in zip(
        flat.plan.tolist(),
        flat.step.tolist(),
        flat.column.tolist(),
        labelled(columns, flat.column, flat.start),
        labelled(columns, flat.column, flat.end),
        flat.tallies.tolist(),
        strict=True,
    ):
        action = {"step": step, "feature": columns[j].name, "start": start, "end": end}
        action["evidence"] = _evidence_data(*tally)
        data[owner]["actions"].append(action)
    return data


def _evidence_data(stays: float, *times: float) -> dict[str, Any] | None:
    if stays != stays:
        return None
    return dict(
        zip(EVIDENCE_KEYS, [int(stays), *(t if t == t else None for t in times)], strict=True)
    )
