"""The user's `derived=`, checked against the training rows."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from recourse_graph.derived.columns import Derived, expected_values
from recourse_graph.derived.finding.windows import earlier_values
from recourse_graph.derived.followers import in_order
from recourse_graph.derived.formulas import Window, read_formula
from recourse_graph.derived.program import formula_values
from recourse_graph.derived.sample import Sample
from recourse_graph.messages import show
from recourse_graph.tuning import DECLARED_SHARE

PROBED_ROWS = 500
LEAST_CORRELATION = 0.1  # of a mean or sum with its source


def read_declared(
    given: Mapping[Hashable, Any], sample: Sample, labels: Sequence[Any]
) -> list[Derived]:
    """Raises ValueError, with its column, for a formula that is unreadable, circular or untrue."""
    agreements, faults = [], []
    for name, formula in given.items():
        j = sample.schema.position(name, "derived")
        if formula is None:
            continue
        try:
            sources = () if isinstance(formula, str) else _sources_of(formula, j, sample)
            words = "" if isinstance(formula, str) else "the result of your function"
            agreement = sample.agreement(j, formula, words, sources)
        except Exception as error:  # whatever the user's function raises
            cause = error if isinstance(error, ValueError) else repr(error)
            raise ValueError(f"derived[{name!r}]: {cause}") from error
        agreements.append(agreement)
        expected, tried, near = agreement.expected, agreement.tried, agreement.near
        window = isinstance(formula, str) and read_formula(formula, j, sample.schema).window
        if window and (own := _window_values(window, j, sample)) is not None:
            miss = np.abs(own - sample.numbers[j])
            expected, tried = own, ~np.isnan(miss)
            near = miss <= sample.noise(j) + 1.5 * sample.fine_ticks[j]
        elif window and not _may_summarise(window, j, sample):
            faults.append(f"derived[{name!r}]: the column does not rise with its source.")
        if not window and not tried.any():
            faults.append(f"derived[{name!r}]: it gives none of the column's values, for any row.")
        elif near.sum() < DECLARED_SHARE * tried.sum():
            row, label = int(np.argmax(tried & ~near)), sample.schema.columns[j].label
            faults.append(
                f"derived[{name!r}]: {(tried & ~near).sum():,} of {tried.sum():,} training rows "
                f"contradict it. Row {labels[sample.rows[row]]} holds "
                f"{show(label(sample.values[row, j]))}, but it gives {show(label(expected[row]))}."
            )
    declared = in_order([sample.settled(own, agreeing=0, rows=0) for own in agreements])
    if faults:
        raise ValueError(faults[0])
    return declared


def _window_values(window: Window, j: int, sample: Sample) -> np.ndarray | None:
    """A lag or change by its rows. Other windows may rest on finer records than the table's."""
    if window.kind not in ("lag", "change") or not window.rows or not sample.timed:
        return None
    now = _present_values(window, j, sample)
    earlier = earlier_values(sample, now, window.rows)
    return earlier if window.kind == "lag" else now - earlier


def _may_summarise(window: Window, j: int, sample: Sample) -> bool:
    if window.kind not in ("rolling_mean", "rolling_sum"):
        return True
    present = pd.Series(_present_values(window, j, sample))
    return not present.corr(pd.Series(sample.numbers[j])) < LEAST_CORRELATION


def _present_values(window: Window, j: int, sample: Sample) -> np.ndarray:
    program = np.array([(j, len(window.source)), *window.source], np.float64)
    return formula_values(program, np.ascontiguousarray(sample.values))


def _sources_of(function: Callable[[Any], Any], j: int, sample: Sample) -> list[int]:
    """The columns that a function reads: those whose values change its result."""
    rng, schema = np.random.default_rng(0), sample.schema
    derived = Derived(schema.names[j], function, (), "")
    rows = sample.values[rng.integers(len(sample.values), size=PROBED_ROWS)]
    usual, sources = expected_values(derived, schema, rows), []
    apart = [expected_values(derived, schema, part) for part in np.split(rows, [1, 2, 3, 20])]
    if not np.allclose(np.concatenate(apart), usual, equal_nan=True):
        raise ValueError("a row's value depends on the other rows. Use figures kept from training.")
    for source, cells in enumerate(sample.values.T):
        altered = rows.copy()  # each distinct value is as likely, so that rare ones are tried
        altered[:, source] = rng.choice(np.unique(cells), len(rows))
        if not np.array_equal(expected_values(derived, schema, altered), usual, equal_nan=True):
            sources.append(source)
    return sources
