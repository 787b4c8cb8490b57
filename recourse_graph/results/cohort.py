"""The results that users hold, for one patient or many, with their exports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from recourse_graph.atomic import FilePath, atomic_write
from recourse_graph.results import wording
from recourse_graph.results.answer import Answer, gist, scores
from recourse_graph.results.display import Displayed, Table, View
from recourse_graph.results.json_format import as_json, read_json
from recourse_graph.results.long_form import as_csv, as_frame, long_columns
from recourse_graph.results.plan import Settings
from recourse_graph.results.report import as_report
from recourse_graph.results.summary import Summary, summarize
from recourse_graph.results.wording import counted
from recourse_graph.table.schema import Schema

PREVIEWED_PATIENTS = 5


class Exported:
    """Files are written atomically; without a path, the text is returned instead.

    Unrefined plans consist of other patients' values, and need `include_routes=True`.
    """

    settings: Settings
    schema: Schema

    def _patients(self) -> Sequence[Answer]:
        raise NotImplementedError

    def to_frame(self, *, include_routes: bool = False) -> Any:
        """One row for each action, and one for each patient without a plan."""
        columns = long_columns(self._shareable(include_routes), self.schema)
        return as_frame(columns, self.schema.backend)

    def to_csv(self, path: FilePath | None = None, *, include_routes: bool = False) -> str | None:
        """The rows of `to_frame`, with an apostrophe before text that could run as a formula.

        A file that is not plain ASCII starts with a byte-order mark, by which Excel knows UTF-8.
        """
        text = as_csv(long_columns(self._shareable(include_routes), self.schema))
        return _deliver(text, path, "utf-8" if text.isascii() else "utf-8-sig")

    def to_json(self, path: FilePath | None = None, *, include_routes: bool = False) -> str | None:
        """Strict JSON with the settings and rules, which `Cohort.from_json` reads back."""
        return _deliver(as_json(self._shareable(include_routes), self.settings, self.schema), path)

    def to_html(
        self,
        path: FilePath | None = None,
        *,
        title: str = "Recourse report",
        notes: str | Sequence[str] | None = None,
        by: Any = None,
        include_routes: bool = False,
    ) -> str | None:
        """A self-contained report. `notes` is free text, and `by` is as in `Cohort.summary`."""
        results = self._shareable(include_routes)
        return _deliver(as_report(results, self.settings, self.schema, title, notes, by), path)

    def _shareable(self, include_routes: bool) -> Sequence[Answer]:
        results = self._patients()
        if not include_routes and not all(p.refined for result in results for p in result.plans):
            raise ValueError(
                "These plans are unrefined routes (refine=False), whose states are other "
                "patients' values. Plan with refine=True, or pass include_routes=True to export "
                "them all the same."
            )
        return results


class Recourse(Answer, Exported):
    """The answer for one patient.

    Attributes
    ----------
    label : the patient's own row label.
    status : "found", "already_met", "not_found" or "invalid".
    reason : one sentence.
    plans : best first; empty unless the status is "found".
    score : the model's score for the patient as they are; None if invalid.
    best_score : the best score that the search reached.
    cause : why none was found: "no_target_rows", "rules", "no_way" or "budget".
    blocking : the columns whose rules, once lifted, give a plan.
    nearest : with no plan, the best partial one that obeys the rules, if any; it falls short.
    unresolved : the values that end outside your own ranges, by column.
    """

    def _patients(self) -> Sequence[Answer]:
        return [self]


class Cohort(Displayed, Exported, Sequence[Recourse]):
    """One `Recourse` for each patient, in the order given.

    Where patients had rules of their own, `settings.constraints` holds those that all share.
    """

    def __init__(self, results: Sequence[Recourse], settings: Settings, schema: Schema) -> None:
        self._results = list(results)
        self.settings = settings
        self.schema = schema

    @classmethod
    def from_json(cls, path: FilePath) -> Cohort:
        """Read what `to_json` wrote or returned. A damaged or newer file raises ValueError."""
        return cls(*read_json(path, Recourse))

    def summary(self, by: Any = None) -> Summary:
        """Count statuses, plan sizes, actions, their order and the blocking rules.

        `by` is a column's name, or one value for each patient in order, and compares the groups'
        access to a plan. A number with many values is cut at its quartiles.
        """
        return summarize(self._results, self.schema, by)

    def __iter__(self) -> Iterator[Recourse]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Cohort(self._results[index], self.settings, self.schema)
        return self._results[index]

    def _patients(self) -> Sequence[Recourse]:
        return self._results

    def _view(self) -> View:
        return _cohort_view(self)


def _cohort_view(cohort: Cohort) -> View:
    rows = [
        (str(result.label), wording.STATUS_WORDS[result.status], scores(result), gist(result))
        for result in cohort[:PREVIEWED_PATIENTS]
    ]
    rest = len(cohort) - len(rows)
    notes = [f"... and {rest:,} more; see summary(), to_frame() or to_html()."] if rest else []
    table = Table("", ("Patient", "Status", "Score", "Best plan"), rows, "<<<<", notes)
    statuses: Counter[str] = Counter(result.status for result in cohort)
    counts = [f"{words}: {statuses[s]:,}" for s, words in wording.STATUS_WORDS.items()]
    lines = [f"Goal: {cohort.settings.goal}.", "; ".join(counts).capitalize() + "."]
    title = f"Cohort of {counted(len(cohort), 'patient')}"
    return View(title, lines, [table] if rows else [], [wording.NOT_ADVICE])


def _deliver(text: str, path: FilePath | None, encoding: str = "utf-8") -> str | None:
    if path is None:
        return text
    with atomic_write(path) as file:
        file.write(text.encode(encoding, errors="backslashreplace"))
    return None
