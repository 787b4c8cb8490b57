"""Reading a user's CSV, TSV, Parquet or xlsx file into a frame."""

import csv
import io
import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from recourse_graph.cli.cells import Row, name_key, rows_to_frame
from recourse_graph.cli.workbook import read_workbook

# Free to choose among all encodings, chardet takes a few accents among numbers for Thai or Chinese.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_DELIMITERS = (",", ";", "\t", "|")
_SAMPLE_LINES = 60
_DELIMITER_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)


def read_table(
    path: str | os.PathLike[str],
    *,
    text_columns: Iterable[str] = (),
    category_columns: Iterable[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    keep_unreadable: bool = False,
) -> pd.DataFrame:
    """Read a table from a CSV, TSV, Parquet or xlsx file, as people save them.

    The encoding (Unicode or Windows-1252), delimiter and decimal mark are detected unless given.
    Titles above the header, empty rows, empty unnamed columns, unnamed row numbers and stray spaces
    are left out. Blanks and the gap markers of other programs, such as "NA" and ".", are missing.

    A column becomes int64 (whole numbers, none missing), float64, bool (nullable if some are
    missing) or text; Parquet keeps its own types. Those of `text_columns` that the file has, in any
    letter case, stay text, so that ids keep their leading zeros. In `category_columns`, words may
    stand among numbers. Of a workbook, the visible sheet with the most filled cells is read.

    Raises a one-line ValueError, naming the line and the fix, where the file is ambiguous. With
    `keep_unreadable`, a stray word among numbers is no error: it stays in its cell, as text.

    >>> people = read_table("people.csv", text_columns=["patient"])  # doctest: +SKIP
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"delimiter must be one character, got {delimiter!r}.")
    path = Path(path).expanduser()
    names = [text_columns] if isinstance(text_columns, str) else text_columns
    text_keys = {name_key(name) for name in names}
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, text_keys)
        if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".gz", ".zip"):
            raise ValueError(f"{suffix} files are not read; save the table as CSV or xlsx.")
        if suffix in (".xlsx", ".xlsm"):
            _require("openpyxl", path)
            rows = read_workbook(path, decimal or ".")
        else:
            rows, delimiter = _read_delimited(path, delimiter, encoding)
        # Semicolons come from places where 1.234 may mean a thousand and more.
        return rows_to_frame(
            rows,
            text_keys,
            set(map(name_key, category_columns)),
            decimal,
            expect_point=delimiter != ";",
            keep_unreadable=keep_unreadable,
        )
    except ValueError as error:
        raise ValueError(f"{path.name}: {' '.join(str(error).splitlines())}") from error


def match_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> pd.DataFrame:
    """Rename the columns that differ from one of `names` only by letter case or stray spaces.

    An exact match wins, and a name that matches nothing is passed over. Raises ValueError if a
    name could mean several columns, or a column several names.

    >>> list(match_columns(pd.DataFrame(columns=[" age", "hr", "ward"]), ["Age", "HR"]))
    ['Age', 'HR', 'ward']
    """
    wanted = list(dict.fromkeys(names))
    spare_columns: dict[str, list[Hashable]] = {}
    for column in frame.columns:
        if column not in wanted:
            spare_columns.setdefault(name_key(column), []).append(column)

    renames: dict[Hashable, Hashable] = {}
    for name in wanted:
        matches = [] if name in frame.columns else spare_columns.get(name_key(name), [])
        if len(matches) > 1:
            raise ValueError(f"The columns {matches} could each be {name!r}; rename all but one.")
        for column in matches:
            if renames.setdefault(column, name) != name:
                raise ValueError(
                    f"The column {column!r} could be {renames[column]!r} or {name!r}; "
                    "spell it exactly."
                )
    return frame.rename(columns=renames)


def _read_delimited(
    path: Path, delimiter: str | None, encoding: str | None
) -> tuple[list[Row], str]:
    text = _read_text(path, encoding)
    if declared := _DELIMITER_LINE.match(text):
        delimiter = delimiter or declared[1]
        text = text[declared.end() :]
    delimiter = delimiter or _detect_delimiter(text)

    # The standard reader, unlike CleverCSV's, counts the lines inside quoted cells.
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"line {line} has a stray or unclosed quote ({error}); correct it."
        ) from error
    return rows, delimiter


def _read_text(path: Path, encoding: str | None) -> str:
    import chardet

    content = path.read_bytes()
    if not encoding:
        # The first accent may come far down the file, so judge by all of it.
        found = chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)
        encoding = found["encoding"]
    if encoding is None:
        raise ValueError("this is not a text file; save the table as CSV, xlsx or Parquet.")
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"{encoding!r} is not a known encoding; try 'utf-8'.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not {encoding} text; give the file's encoding, "
            "such as 'utf-8' or 'cp1252'."
        ) from error


def _detect_delimiter(text: str) -> str:
    from clevercsv import Detector

    lines = [line for line in text[:50_000].splitlines() if line.strip()][:_SAMPLE_LINES]
    counts = Counter(mark for line in lines for mark in _DELIMITERS if mark in line)
    candidates = [mark for mark, count in counts.items() if 2 * count >= len(lines)]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    dialect = Detector().detect("\n".join(lines), delimiters=candidates)
    if dialect is None or not dialect.delimiter:
        raise ValueError(f"the delimiter could be any of {candidates}; give the delimiter.")
    return dialect.delimiter


def _read_parquet(path: Path, text_keys: set[str]) -> pd.DataFrame:
    _require("pyarrow", path)
    frame = pd.read_parquet(path)
    extra_index = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(extra_index).reset_index(drop=True)
    frame.columns = [" ".join(str(name).split()) for name in frame.columns]
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()][0]
        raise ValueError(f"two columns are named {repeated!r}; rename one.")
    for name in frame.columns:
        if name_key(name) in text_keys:
            frame[name] = frame[name].convert_dtypes().astype(str).where(frame[name].notna())
    return frame


def _require(module: str, path: Path) -> None:
    if find_spec(module) is None:
        raise ImportError(
            f"Reading {path.name} needs {module}: pip install 'recourse_graph[files]', "
            "or save the table as CSV."
        )
