"""Turning rows of text cells into a typed frame, without guessing at what is ambiguous."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from recourse_graph.table.gaps import GAP_MARKERS, are_amounts

_BOOLEANS = {"true": True, "false": False}
_ROWS_SEARCHED_FOR_HEADER = 50
_MOST_CATEGORY_LEVELS = 20
_SUMMARY_LABELS = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_EXACT_DIGITS = 15  # longer whole numbers are ids, which a float would alter
_GROUPING_SPACES = " '\u00a0\u202f\u2019"
_MINUS = "\u2212"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GROUPING_SPACES}]\d{{3}})+"
    return re.compile(
        rf"[-+{_MINUS}]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"
    )


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans(_MINUS, "-", "," + _GROUPING_SPACES),
    ",": str.maketrans(_MINUS + ",", "-.", "." + _GROUPING_SPACES),
}
_CENSORED = re.compile(r"[<>≤≥]=? ?-?[\d.,]+")
_TOP_GRADE = re.compile(r"\d\+")
_WITH_SYMBOL = re.compile(r"-?[$€£]\s?-?[\d.,\s]+|-?[\d.,\s]+[%$€£]")


class Row(NamedTuple):
    """The cells of one row, and the line of the file on which it starts."""

    line: int
    cells: list[str]


class _Column(NamedTuple):
    """A column as its distinct values, so that each spelling is examined once."""

    name: str
    values: list[str]  # in order of first appearance
    codes: np.ndarray  # each row's position in `values`, or -1 if missing
    lines: np.ndarray

    def locate(self, value: str) -> str:
        line = self.lines[np.argmax(self.codes == self.values.index(value))]
        return f"line {line} has {value!r} in column {self.name!r}"


def name_key(name: Hashable) -> str:
    """Return a column's name without its letter case and stray spaces."""
    return _tidy(str(name)).casefold()


def _tidy(text: str) -> str:
    return normalize("NFC", " ".join(text.split()))


def rows_to_frame(
    rows: list[Row],
    text_keys: set[str],
    category_keys: set[str],
    decimal: str | None,
    *,
    expect_point: bool,
    keep_unreadable: bool = False,
) -> pd.DataFrame:
    """Find the header among `rows` and give each column below it a type.

    `expect_point` reads 1.234 as a decimal when nothing else in the table settles it.
    `keep_unreadable` leaves words in their cells and reads the numbers around them.
    """
    rows = [row for row in rows if any(map(str.strip, row.cells))]
    if not rows:
        raise ValueError("the file is empty.")
    start = _find_header(rows[:_ROWS_SEARCHED_FOR_HEADER])
    columns = _split_columns(rows[start], rows[start + 1 :])
    words: dict[str, pd.Series] = {}
    for position, column in enumerate(columns):
        if keep_unreadable and name_key(column.name) not in text_keys:
            columns[position], words[column.name] = _set_words_aside(column)

    marks = {
        column.name: _possible_marks(column, decimal)
        for column in columns
        if name_key(column.name) not in text_keys
    }
    settled_marks = {found for found in marks.values() if len(found) == 1}
    typed = {}
    for column in columns:
        if column.name not in marks:
            typed[column.name] = _as_text(column)
        elif found := marks[column.name]:
            mark = found if len(found) == 1 else _choose_mark(column, settled_marks, expect_point)
            typed[column.name] = _as_numbers(column, mark)
        elif all(value.lower() in _BOOLEANS for value in column.values):
            typed[column.name] = _as_booleans(column)
        else:
            if name_key(column.name) not in category_keys:
                _refuse_broken_numbers(column, decimal)
            _refuse_respelt_levels(column)
            typed[column.name] = _as_text(column)
    frame = pd.DataFrame(typed)
    for name, cells in words.items():
        if cells.notna().any():
            frame[name] = frame[name].astype(object).where(cells.isna(), cells).infer_objects()
    return frame


def _set_words_aside(column: _Column) -> tuple[_Column, pd.Series]:
    """Return the column with only its numbers, or else its booleans, and the cells taken out."""
    kept = np.fromiter(map(_is_number, column.values), bool)
    if not kept.any():
        kept = np.array([value.lower() in _BOOLEANS for value in column.values], bool)
    codes = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)[column.codes]
    readable = column._replace(values=list(compress(column.values, kept)), codes=codes)
    return readable, _as_text(column).where(codes < 0)


def _is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _NUMBER.values())


def _find_header(rows: list[Row]) -> int:
    """Return the position of the header, below any titles and notes."""
    filled = [[cell.strip() for cell in row.cells if cell.strip()] for row in rows]
    numbers = [[cell for cell in cells if _is_number(cell)] for cells in filled]
    widest = max(map(len, filled))
    wide = [index for index, cells in enumerate(filled) if 2 * len(cells) > widest]
    # Above numbers, the header is the fullest row of words. Among words, it is the first wide one.
    worded = [index for index in wide if not numbers[index]]
    header = wide[0]
    if worded and numbers[wide[-1]]:
        fullest = max(worded, key=lambda index: len(set(filled[index]) - GAP_MARKERS))
        header = fullest if len(filled[fullest]) >= len(filled[header]) else header

    found = numbers[header]
    counts_up = all(map(str.isdigit, found)) and found == sorted(set(found), key=int)  # as years do
    if 2 * len(found) >= len(filled[header]) and not (counts_up and len(found) > 1):
        raise ValueError(
            f"line {rows[header].line} has the number {found[0]!r} where a column's name should "
            "be; add a header, or give the delimiter."
        )
    return header


def _split_columns(header: Row, body: list[Row]) -> list[_Column]:
    names = [_tidy(cell) for cell in header.cells]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"line {header.line} names {count} columns {name!r}; rename them.")
    if not body:
        raise ValueError(f"there are no rows below the header on line {header.line}.")
    _check_lengths(header, body)
    _refuse_summary_row(body)

    lines = np.array([row.line for row in body])
    columns = []
    all_cells = zip(*(row.cells for row in body), strict=False)
    for position, (name, cells) in enumerate(zip(names, all_cells, strict=False)):
        column = _encode(name, cells, lines)
        holds_row_numbers = (
            position == 0 and len(column.values) == len(body) and "".join(column.values).isdigit()
        )
        if name:
            columns.append(column)
        elif column.values and not holds_row_numbers:
            raise ValueError(
                f"column {position + 1} holds {column.values[0]!r} but has no name on line "
                f"{header.line}; name it or delete it."
            )
    return columns


def _check_lengths(header: Row, body: list[Row]) -> None:
    """Allow rows to differ from the header only by a trailing delimiter that most of them share."""
    named = max(position for position, cell in enumerate(header.cells, start=1) if cell.strip())
    usual = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    for line, cells in body:
        if len(cells) == len(header.cells):
            continue
        if len(cells) != usual or usual < named or any(map(str.strip, cells[named:])):
            raise ValueError(
                f"line {line} has {len(cells)} cells (from {cells[0]!r} to {cells[-1]!r}) but the "
                f"header on line {header.line} has {named}; correct or delete the line, quote "
                "cells that hold the delimiter, or give the delimiter."
            )


def _refuse_summary_row(body: list[Row]) -> None:
    *others, last = body
    position, label = next((i, cell.strip()) for i, cell in enumerate(last.cells) if cell.strip())
    if name_key(label).rstrip(":") in _SUMMARY_LABELS and not any(
        label in map(str.strip, row.cells[position : position + 1]) for row in others
    ):
        raise ValueError(f"line {last.line} is a summary ({label!r}), not a record; delete it.")


def _encode(name: str, cells: Sequence[str], lines: np.ndarray) -> _Column:
    rows, spellings = pd.factorize(np.array(cells, dtype=object))
    bare = [text.rstrip("\0").strip() for text in spellings]  # fixed-width exports pad with NUL
    codes, values = pd.factorize(np.array(bare, dtype=object))
    present = ~np.fromiter(map(GAP_MARKERS.__contains__, values), bool)
    renumbered = np.where(present, present.cumsum() - 1, -1)
    return _Column(name, values[present].tolist(), renumbered[codes][rows], lines)


def _possible_marks(column: _Column, decimal: str | None) -> str:
    """Return the decimal marks under which every value is a number."""
    if "".join(column.values).isdecimal():
        return "" if max(map(len, column.values)) > _EXACT_DIGITS else decimal or ".,"
    return "".join(
        mark for mark in decimal or ".," if all(map(_NUMBER[mark].fullmatch, column.values))
    )


def _choose_mark(column: _Column, settled_marks: set[str], expect_point: bool) -> str:
    """Return the decimal mark of a column that reads both ways, going by the other columns."""
    if len(settled_marks) == 1:
        return min(settled_marks)
    has_commas = any("," in value for value in column.values)
    doubtful = "," if has_commas else "."
    example = next((value for value in column.values if doubtful in value), None)
    if example is None or (expect_point and not has_commas and not settled_marks):
        return "."
    raise ValueError(
        f"{column.locate(example)}, where {doubtful!r} may mark decimals or thousands; "
        "give the decimal mark, '.' or ','."
    )


def _refuse_broken_numbers(column: _Column, decimal: str | None) -> None:
    """Raise if a column that is about to become text was meant to hold numbers."""
    if "".join(column.values).isdecimal():
        return
    is_number = np.fromiter(map(_is_number, column.values), bool)
    if is_number.all():
        first_mark = next(
            mark for value in column.values for mark in ".," if not _NUMBER[mark].fullmatch(value)
        )
        mark = decimal or ("," if first_mark == "." else ".")
        stray = next(value for value in column.values if not _NUMBER[mark].fullmatch(value))
        raise ValueError(
            f"{column.locate(stray)}, where the decimal mark is {mark!r}; use one mark throughout."
        )
    strays = [value for value, number in zip(column.values, is_number, strict=True) if not number]
    counts = np.bincount(column.codes[column.codes >= 0])
    numerals = dict(compress(zip(column.values, counts.tolist(), strict=True), is_number))
    if (
        are_amounts(numerals, strays)
        or (
            2 * counts[is_number].sum() >= counts.sum()
            and not all(map(_TOP_GRADE.fullmatch, strays))
        )
        or (is_number.any() and all(map(_CENSORED.fullmatch, strays)))
        or all(map(_WITH_SYMBOL.fullmatch, strays))
    ):
        raise ValueError(
            f"{column.locate(strays[0])}, which holds numbers; write a plain number, leave the "
            "cell blank, or read the column as text."
        )


def _refuse_respelt_levels(column: _Column) -> None:
    """Raise if a category has levels such as "male" and "Male", which would count as two."""
    if len(column.values) > _MOST_CATEGORY_LEVELS:
        return
    spellings: dict[str, str] = {}
    for value in column.values:
        first = spellings.setdefault(name_key(value).rstrip("."), value)
        if _tidy(first) != _tidy(value):
            raise ValueError(
                f"{column.locate(value)}, which also holds {first!r}; spell them alike, "
                "or read the column as text to keep both."
            )


def _as_numbers(column: _Column, mark: str) -> np.ndarray:
    plain = "\n".join(column.values).translate(_TO_PLAIN[mark]).split()
    numbers = np.array([*map(float, plain), np.nan])[column.codes]
    whole = (numbers == numbers.round()) & (np.abs(numbers) < 10**_EXACT_DIGITS)
    return numbers.astype(np.int64) if whole.all() else numbers


def _as_booleans(column: _Column) -> pd.Series:
    levels = np.array([*(_BOOLEANS[value.lower()] for value in column.values), None])
    return pd.Series(levels[column.codes], dtype="boolean" if column.codes.min() < 0 else bool)


def _as_text(column: _Column) -> pd.Series:
    # An accent may be saved as part of its letter or apart from it.
    levels = [normalize("NFC", value) for value in column.values]
    return pd.Series(np.array([*levels, np.nan], dtype=object)[column.codes])
