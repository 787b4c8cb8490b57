"""Working out a schema from the training table."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from recourse_graph import tuning
from recourse_graph.messages import listing, plain, suggestion
from recourse_graph.table.gaps import word_among_numbers
from recourse_graph.table.schema import NO_FLAG, Column, Field, Schema
from recourse_graph.table.sources import Source, narrow_float, to_numbers

NEARLY_ALL = 0.99
CHARTED_DECIMALS = 4  # a column that needs more is a computed one, and is cut to suit its spread
MOST_DECIMALS = 300
LARGEST_EXACT = 2**53  # whole number in a float64
NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
DATES = {"datetime64", "datetime", "date", "timedelta64", "timedelta", "time", "period"}
DATE_TEXT = r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})([ T].*)?"


def infer_schema(
    source: Source,
    names: Sequence[Hashable],
    categorical: Sequence[Hashable],
    ordered: Mapping[Hashable, Sequence[Any]],
    one_hot: Mapping[Hashable, Sequence[Hashable]],
) -> Schema:
    """Describe the named fields of a table."""
    grouped = [name for members in one_hot.values() for name in members]
    for where, given in (("categorical", categorical), ("ordered", ordered), ("one_hot", grouped)):
        for name in given:
            if name not in source.cells:
                raise ValueError(f"{where}: there is no column {name!r}. {suggestion(name, names)}")
    if clashes := [
        n for n in [*grouped, *one_hot] if grouped.count(n) > 1 or (n in one_hot and n in names)
    ]:
        raise ValueError(f"one_hot: the name {clashes[0]!r} is used twice.")
    columns = tuple(
        Column(name)
        if name in grouped
        else _column(name, source, name in categorical or name in ordered, ordered.get(name))
        for name in names
    )
    fields = tuple(Field(name, source.dtypes[name], _blank(source, name)) for name in names)
    return with_one_hot(Schema(fields, columns, source.backend), one_hot, source)


def with_one_hot(
    schema: Schema, groups: Mapping[Hashable, Sequence[Hashable]], source: Source
) -> Schema:
    """The schema with each group of 0/1 columns as one category, in the place of its first."""
    group_of = {name: group for group, members in groups.items() for name in members}
    columns: dict[Hashable, Column] = {}
    for column in schema.columns:
        if (name := group_of.get(column.name, column.name)) not in columns:
            columns[name] = (
                _one_hot_column(name, groups[name], source) if name in groups else column
            )
    return replace(schema, columns=tuple(columns.values()))


def _blank(source: Source, name: Hashable) -> Any:
    if str(source.dtypes[name]) != "object":
        return np.nan
    return next(iter(source.cells[name][pd.isna(source.cells[name])]), np.nan)


def _column(name: Hashable, source: Source, declared: bool, order: Sequence[Any] | None) -> Column:
    cells, dtype = source.cells[name], source.dtypes[name]
    present = cells[~pd.isna(cells)]
    kind = pd.api.types.infer_dtype(present)
    if isinstance(dtype, pd.CategoricalDtype | nw.Enum):
        known = list(dtype.categories if order is None else order)
        return _category(name, present, known, order is not None or getattr(dtype, "ordered", True))
    if kind in DATES or (not declared and kind == "string" and _are_dates(present)):
        raise ValueError(
            f"Column {name!r} holds dates or times, which a plan cannot change. Leave it out of X "
            "(to order a stay's rows, pass it as times=), or turn it into a number such as hours "
            "since admission."
        )
    if kind == "integer" and not declared and np.abs(to_numbers(present)).max() > LARGEST_EXACT:
        raise ValueError(
            f"Column {name!r} holds whole numbers too long to keep exactly, like an id or a "
            "timestamp. Leave it out of X, or convert it to floats."
        )
    if kind in NUMBERS and not declared:
        return _number(name, to_numbers(present), dtype, kind == "boolean")
    if narrow := narrow_float(dtype):  # codes as written: 0.1, not 0.10000000149
        present = pd.unique(present.astype(narrow)).astype(str).astype(np.float64)
    try:
        seen = [plain(level) for level in pd.unique(present)]
    except TypeError:
        raise ValueError(
            f"Column {name!r} holds lists or the like; each cell must be one number or label."
        ) from None
    if not declared and (word := word_among_numbers(present)) is not None:
        raise ValueError(
            f"Column {name!r} holds {word!r} among numbers, which makes it text. Convert it to "
            "numbers with empty cells for the gaps, or list it in categorical= if it really is a "
            "category."
        )
    if not declared and len(seen) > 20 and len(seen) >= 0.9 * len(present):
        raise ValueError(
            f"Column {name!r} holds text that differs in nearly every row, like an id or a note. "
            "Leave it out of X (pass stay ids as groups=), convert it if it holds numbers, or list "
            "it in categorical= if it really is a category."
        )
    if order is not None:
        return _category(name, present, list(order), True)
    seen.sort(key=None if kind in NUMBERS else str)
    return _category(name, present, seen, kind in NUMBERS and set(seen) <= {0, 1})


def _are_dates(texts: np.ndarray) -> bool:
    return len(texts) > 0 and bool(pd.Series(texts[:100]).str.fullmatch(DATE_TEXT).all())


def _category(name: Hashable, present: np.ndarray, known: list[Any], ordered: bool) -> Column:
    seen = set(pd.unique(present))
    if unlisted := seen - set(known):
        raise ValueError(f"ordered: {name!r} also holds {listing(sorted(unlisted, key=str))}.")
    levels = tuple(plain(level) for level in known if level in seen)
    return Column(name, levels, ordered, low=0.0, high=len(levels) - 1.0)


def _one_hot_column(name: Hashable, members: Sequence[Hashable], source: Source) -> Column:
    flags = sum(to_numbers(source.cells[member]) for member in members)
    levels = (*members, NO_FLAG) if np.any(flags == 0) else tuple(members)
    return Column(name, levels, ordered=False, one_hot=True, low=0.0, high=len(levels) - 1.0)


def _number(name: Hashable, values: np.ndarray, dtype: Any, boolean: bool) -> Column:
    values = values[np.isfinite(values)]  # encoding reports infinite values
    if len(values) == 0:
        return Column(name)
    distinct, counts = np.unique(values, return_counts=True)
    usual = usual_values(distinct, counts)
    distinct, counts = distinct[usual], counts[usual]
    values = np.repeat(distinct, counts)  # sorted, so that no sum depends on the rows' order
    size = 2.0 ** (math.frexp(np.abs(distinct).max())[1] - 1)  # keeps the squares in range
    spread = float((values / size).std() * size) if len(distinct) > 1 else 1.0
    tolerance = float(np.finfo(narrow).eps) if (narrow := narrow_float(dtype)) else 1e-12
    column = Column(
        name,
        boolean=boolean,
        two_valued=len(distinct) <= 2,
        decimals=_precision(distinct, counts, spread, tolerance),
        centre=float(np.median(values)),
        spread=spread,
    )
    low, high = tidy(distinct[[0, -1]], column.decimals, dtype).tolist()
    return replace(column, low=low, high=high)


def usual_values(distinct: np.ndarray, counts: np.ndarray) -> slice:
    """The sorted distinct values without the wild ones: a few cells beyond a very wide gap."""
    first = _count_wild_high(-distinct[::-1], counts[::-1])
    first += _is_code_for_missing(distinct[first:], counts[first:])
    return slice(first, len(distinct) - _count_wild_high(distinct, counts))


def _is_code_for_missing(distinct: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the lowest value is like -1 in a column of positive amounts, which no gap reveals."""
    if (
        len(distinct) <= tuning.WILD_FEWEST_OTHERS
        or distinct[0] % 1
        or not distinct[0] < 0 < distinct[1]
    ):
        return False
    stands_apart = distinct[1] - distinct[0] > tuning.WILD_GAP * (distinct[3] - distinct[1])
    return bool(stands_apart and counts[0] <= max(tuning.WILD_SHARE * counts.sum(), 1))


def _count_wild_high(distinct: np.ndarray, counts: np.ndarray) -> int:
    # Shares leave out the commonest value, or a rare treatment's doses would all look wild.
    others, so_far = counts.sum() - counts.max(), counts.cumsum()
    most = max(tuning.WILD_SHARE * others, others >= tuning.WILD_FEWEST_OTHERS)
    lowest, median = distinct[so_far.searchsorted([most, so_far[-1] / 2], side="right")] / 2
    tops, beyond = distinct[:-1] / 2, so_far[-1] - so_far[:-1]  # halves cannot overflow
    usual_gap = np.maximum((tops - lowest) / tuning.WILD_GAP, tops - median)
    repeats = np.maximum((beyond - 1) / (tuning.WILD_REPEATS * so_far[-1]), 1) ** 0.5
    gaps = (distinct[1:] / 2 - tops) / (tuning.WILD_GAP * repeats)
    cuts = np.flatnonzero((beyond <= most) & (gaps > usual_gap))
    return len(tops) - cuts[0] if len(cuts) else 0


def _precision(distinct: np.ndarray, counts: np.ndarray, spread: float, tolerance: float) -> int:
    """The fewest decimals that nearly all values need."""

    def fits(decimals: int) -> np.ndarray:
        return np.abs(distinct.round(decimals) - distinct) <= tolerance * np.abs(distinct)

    enough = min(max(2 - math.floor(math.log10(spread)), 0), MOST_DECIMALS)
    most = max(enough, CHARTED_DECIMALS)
    counts = np.where(distinct == 0, 0, counts)  # zeros would hide what a rare dose needs
    if (long := ~fits(most)).sum() == 1:
        counts = np.where(long, 0, counts)  # one long value throughout is an imputed mean
    for decimals in range(most + 1):
        if counts[fits(decimals)].sum() >= NEARLY_ALL * counts.sum():
            return decimals
    return enough


def tidy(values: np.ndarray, decimals: Any, dtype: Any) -> np.ndarray:
    """Read float32's 0.60000002 as the 0.6 that it stands for, so that rules see 0.6.

    `decimals` is one number, or an array that broadcasts against the values.
    """
    if (narrow := narrow_float(dtype)) is None:
        return values
    with np.errstate(over="ignore"):
        rounded = np.rint(values * 10.0**decimals) / 10.0**decimals
        return np.where(rounded.astype(narrow) == values, rounded, values)
