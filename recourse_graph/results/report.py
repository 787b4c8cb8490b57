"""The report: one HTML file with the settings, the summary and every patient's plans."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from recourse_graph.messages import show
from recourse_graph.results.answer import Answer, answer_view, gist, scores
from recourse_graph.results.display import render
from recourse_graph.results.plan import Settings, cautions
from recourse_graph.results.summary import summarize, summary_view
from recourse_graph.results.wording import NOT_ADVICE, STATUS_WORDS, counted
from recourse_graph.table.schema import Schema

MOST_UNFOLDED = 10  # in a larger cohort, each patient starts as one line


def as_report(
    results: Sequence[Answer],
    settings: Settings,
    schema: Schema,
    title: str,
    notes: str | Sequence[str] | None,
    by: Any,
) -> str:
    summary = summarize(results, schema, by)
    shared = [rule.sentence for rule in settings.constraints.rules()]
    patients = [_patient(result, settings, shared) for result in results]
    if any(patient["rules"] for patient in patients):
        shared.append("Patients also have rules of their own, which stand beside their plans.")
    return render(
        "report.html",
        title=title,
        size=counted(len(results), "patient"),
        goal=settings.goal,
        notes=[notes] if isinstance(notes, str) else notes or [],
        cautions=cautions([plan for result in results for plan in result.plans])[::-1],
        footer=NOT_ADVICE,
        settings=_settings_rows(settings),
        rules=shared or [str(settings.constraints)],
        summary=summary_view(summary) if len(results) > 1 else None,
        statuses=STATUS_WORDS,
        counts=Counter(result.status for result in results),
        patients=patients,
        unfolded=len(results) <= MOST_UNFOLDED,
    )


def _settings_rows(settings: Settings) -> dict[str, Any]:
    tuning = ", ".join(f"{key} = {show(value)}" for key, value in settings.method_settings.items())
    return {
        "Goal": settings.goal,
        "Method": settings.method + (f" ({tuning})" if tuning else ""),
        "Plans per patient": f"at most {settings.n_plans}",
        "Plans are": "refined" if settings.refine else "unrefined routes",
        "Seed": settings.random_state,
        "Software": f"recourse_graph {settings.package_version}",
    }


def _patient(result: Answer, settings: Settings, shared: list[str]) -> dict[str, Any]:
    values, rules = result.patient.items(), result.settings.constraints
    own = [] if rules is settings.constraints else [rule.sentence for rule in rules.rules()]
    return {
        "label": str(result.label),
        "status": result.status,
        "scores": scores(result),
        "gist": gist(result),
        "view": answer_view(result),
        "rules": [sentence for sentence in own if sentence not in shared],
        "readings": [(name, "missing" if value is None else show(value)) for name, value in values],
    }
