"""The answers for many patients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from recourse_graph.atomic import FilePath
from recourse_graph.results.display import Displayed
from recourse_graph.results.exports import Exported
from recourse_graph.results.json_reader import read_json
from recourse_graph.results.recourse import Recourse, Settings
from recourse_graph.results.summary import Summary, summarize
from recourse_graph.results.views import View, cohort_view
from recourse_graph.table.schema import Schema


class Cohort(Displayed, Exported, Sequence[Recourse]):
    """One `Recourse` for each patient, in the order given."""

    def __init__(self, results: Sequence[Recourse], settings: Settings, schema: Schema) -> None:
        self._results = list(results)
        self.settings = settings
        self.schema = schema

    @classmethod
    def from_json(cls, path: FilePath) -> Cohort:
        """Read what `to_json` wrote or returned. A damaged or newer file raises ValueError."""
        return cls(*read_json(path))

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
        return cohort_view(self)
