"""The answers for many patients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recourse_graph.results.recourse import Recourse, Settings
from recourse_graph.table.schema import Schema


class Cohort(Sequence[Recourse]):
    """One `Recourse` for each patient, in the order given."""

    def __init__(self, results: Sequence[Recourse], settings: Settings, schema: Schema) -> None:
        self._results = list(results)
        self.settings = settings
        self.schema = schema

    def __len__(self) -> int:
        return len(self._results)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Cohort(self._results[index], self.settings, self.schema)
        return self._results[index]
