"""Find which encoded column each model feature comes from, by running the preprocessing."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Transform = Callable[[np.ndarray], np.ndarray]


class Response(NamedTuple):
    """How one feature follows the one column that it depends on."""

    column: int
    at_knots: np.ndarray
    at_missing: float


def probe_features(transform: Transform, knots: list[np.ndarray]) -> list[Response] | None:
    """Describe each feature of ``transform(rows)``, or return None if one mixes columns.

    Every column needs at least one knot. Columns are swept in groups, one group for each bit of
    the column number, so the groups that move a feature spell out the number of its column.
    """
    columns = np.arange(len(knots))
    steps = np.arange(max(map(len, knots)) + 1)
    grid = np.column_stack([values.take(steps, mode="clip") for values in knots])
    in_step = np.broadcast_to(steps[:, None], grid.shape)
    groups = [(columns >> bit) & 1 for bit in range((len(knots) - 1).bit_length())]
    # The groups alone can miss an interaction, such as a product with a column held at zero.
    scrambled = np.random.default_rng(0).permuted(np.tile(in_step, (2, 1)), axis=0)
    designs = [*(in_step * group for group in groups), scrambled]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # encoders warn about a NaN that they were not fitted on
        grid[-1, _accepting_missing(transform, grid[:1], columns)] = np.nan
        swept = transform(grid)
        probed = [transform(grid[design, columns]) for design in designs]

    features = np.arange(swept.shape[1])
    source = np.zeros_like(features)
    for bit, values in enumerate(probed[:-1]):
        source[~_same(values, swept[0]).all(axis=0)] += 1 << bit
    if (source >= len(knots)).any():
        return None
    for design, values in zip(designs, probed, strict=True):
        if not _same(values, swept[design[:, source], features]).all():
            return None
    return [
        Response(column, swept[: len(knots[column]), feature], swept[-1, feature])
        for feature, column in enumerate(source.tolist())
    ]


def _same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.isclose(first, second, rtol=1e-14, atol=0, equal_nan=True)


def _accepting_missing(transform: Transform, row: np.ndarray, columns: np.ndarray) -> list[int]:
    """List those of ``columns`` in which the transform takes NaN, halving them on a refusal."""
    blanked = row.copy()
    blanked[:, columns] = np.nan
    try:
        transform(blanked)
    except Exception:  # the user's preprocessing may refuse with any error
        halves = np.array_split(columns, 2) if len(columns) > 1 else []
        return [column for half in halves for column in _accepting_missing(transform, row, half)]
    return columns.tolist()
