"""Finding computed columns from a table's values."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np

from recourse_graph.derived.columns import Derived
from recourse_graph.derived.finding.found import Found
from recourse_graph.derived.finding.functions import find_functions, find_missing_flags
from recourse_graph.derived.finding.identities import find_identities
from recourse_graph.derived.finding.scores import find_scores
from recourse_graph.derived.finding.windows import find_extremes, find_windows
from recourse_graph.derived.sample import Sample


def find_derived(
    sample: Sample, declared: Sequence[Derived], measured: Collection[Hashable],
    mutable: Collection[Hashable] | None, ruled: Collection[Hashable],
    histories: Collection[Hashable],
) -> list[Derived]:  # fmt: skip
    """The declared columns, and those found.

    No `measured` column is taken as computed, and a `mutable` one only if no other will do. A rule
    says how those that are `ruled` may change. `histories` are no actions in any case.
    """
    found = Found(sample, declared, measured, mutable)
    with np.errstate(all="ignore"):  # a formula that overflows is not found
        find_missing_flags(found, ruled)
        for find in find_functions, find_windows, find_identities, find_scores:  # simplest first
            find(found)
        find_extremes(found, histories)
    return list(found.derived.values())
