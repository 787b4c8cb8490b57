"""The export methods that `Recourse` and `Cohort` share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from recourse_graph.atomic import FilePath, atomic_write
from recourse_graph.results.json_writer import as_json
from recourse_graph.results.long_form import as_csv, as_frame, long_columns
from recourse_graph.results.report import as_report
from recourse_graph.table.schema import Schema

if TYPE_CHECKING:
    from recourse_graph.results.recourse import Recourse, Settings


class Exported:
    """Files are written atomically; without a path, the text is returned instead.

    Unrefined plans consist of other patients' values, and need `include_routes=True`.
    """

    settings: Settings
    schema: Schema

    def _patients(self) -> Sequence[Recourse]:
        raise NotImplementedError

    def to_frame(self, *, include_routes: bool = False) -> Any:
        """One row for each action, and one for each patient without a plan."""
        columns = long_columns(self._shareable(include_routes), self.schema)
        return as_frame(columns, self.schema.backend)

    def to_csv(self, path: FilePath | None = None, *, include_routes: bool = False) -> str | None:
        """The rows of `to_frame`, with an apostrophe before text that could run as a formula."""
        return _deliver(as_csv(long_columns(self._shareable(include_routes), self.schema)), path)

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

    def _shareable(self, include_routes: bool) -> Sequence[Recourse]:
        results = self._patients()
        if not include_routes and not all(p.refined for result in results for p in result.plans):
            raise ValueError(
                "These plans are unrefined routes (refine=False), whose states are other "
                "patients' values. Plan with refine=True, or pass include_routes=True to export "
                "them all the same."
            )
        return results


def _deliver(text: str, path: FilePath | None) -> str | None:
    if path is None:
        return text
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))
    return None
