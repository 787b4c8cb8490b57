"""The report: one HTML file with the settings, the summary and every patient's plans."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from recourse_graph.messages import show
from recourse_graph.results import views
from recourse_graph.results.display import render
from recourse_graph.results.summary import summarize
from recourse_graph.results.summary_view import summary_view
from recourse_graph.results.wording import NOT_ADVICE, STATUS_WORDS, counted
from recourse_graph.table.schema import Schema

if TYPE_CHECKING:
    from recourse_graph.results.recourse import Recourse, Settings

MOST_UNFOLDED = 10  # in a larger cohort, each patient starts as one line


def as_report(
    results: Sequence[Recourse],
    settings: Settings,
    schema: Schema,
    title: str,
    notes: str | Sequence[str] | None,
    by: Any,
) -> str:
    summary = summarize(results, schema, by)
    return render(
        "report.html",
        title=title,
        size=counted(len(results), "patient"),
        goal=settings.goal,
        notes=[notes] if isinstance(notes, str) else notes or [],
        cautions=views.cautions([plan for result in results for plan in result.plans])[::-1],
        footer=NOT_ADVICE,
        settings=_settings_rows(settings),
        rules=str(settings.constraints).splitlines(),
        summary=summary_view(summary) if len(results) > 1 else None,
        statuses=STATUS_WORDS,
        counts=Counter(result.status for result in results),
        patients=map(_patient, results),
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


def _patient(result: Recourse) -> dict[str, Any]:
    values = result.patient.items()
    return {
        "label": str(result.label),
        "status": result.status,
        "scores": views.scores(result),
        "gist": views.gist(result),
        "view": views.recourse_view(result),
        "readings": [(name, "missing" if value is None else show(value)) for name, value in values],
    }
