"""The fullest visible sheet of an xlsx workbook, as rows of text."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import BadZipFile, ZipFile

from recourse_graph.cli.cells import Row

_NOT_YET_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')


class _Sheet(NamedTuple):
    title: str
    rows: list[list[str]]
    unstored: list[str]  # the cells, such as "C2", whose formula has no stored value

    def n_filled(self) -> int:
        return sum(sum(map(bool, row)) for row in self.rows) + len(self.unstored)


def read_workbook(path: Path, decimal: str) -> list[Row]:
    with path.open("rb") as file:
        try:
            sheets = _read_sheets(file, decimal)
        except (BadZipFile, KeyError) as error:
            raise ValueError("this is not an xlsx workbook; save it again as xlsx.") from error
    title, rows, unstored = max(sheets, key=_Sheet.n_filled, default=_Sheet("", [], []))
    if unstored:
        raise ValueError(
            f"cell {unstored[0]} of sheet {title!r} is a formula with no stored value, as programs "
            "write them; open the workbook in Excel, let it calculate, and save it."
        )
    width = max(map(len, rows), default=0)
    return [Row(line, row + [""] * (width - len(row))) for line, row in enumerate(rows, start=1)]


def _read_sheets(file: BinaryIO, decimal: str) -> list[_Sheet]:
    """openpyxl gives either formulas or their values, so only formulas cost a second pass."""
    sheets = []
    formulas: dict[str, set[str]] = {}
    for sheet in _visible_sheets(file, data_only=False):
        rows = []
        for row in sheet.rows:
            rows.append([_cell_text(cell, decimal) for cell in row])
            if found := [cell.coordinate for cell in row if cell.data_type == "f"]:
                formulas.setdefault(sheet.title, set()).update(found)
        sheets.append(_Sheet(sheet.title, rows, []))
    if formulas:
        # A workbook so marked may hold 0 in place of each formula's value.
        uncalculated = bool(_NOT_YET_CALCULATED.search(ZipFile(file).read("xl/workbook.xml")))
        for position, sheet in enumerate(_visible_sheets(file, data_only=True)):
            if sheet.title in formulas:
                sheets[position] = _stored(sheet, formulas[sheet.title], uncalculated, decimal)
    return sheets


def _visible_sheets(file: BinaryIO, data_only: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    for sheet in load_workbook(file, read_only=True, data_only=data_only).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs record a wrong size
            yield sheet


def _stored(sheet: Any, formulas: set[str], uncalculated: bool, decimal: str) -> _Sheet:
    rows, unstored = [], []
    for row in sheet.rows:
        rows.append([_cell_text(cell, decimal) for cell in row])
        # A cell that the file leaves out has no coordinate.
        empty = (getattr(c, "coordinate", "") for c in row if _lacks_value(c, uncalculated))
        unstored += [coordinate for coordinate in empty if coordinate in formulas]
    return _Sheet(sheet.title, rows, unstored)


def _lacks_value(cell: Any, uncalculated: bool) -> bool:
    if uncalculated:
        return cell.value in (None, 0)
    return cell.value is None and cell.data_type != "str"  # a formula whose result is ""


def _cell_text(cell: Any, decimal: str) -> str:
    """Spell a workbook's cell as it would stand in a CSV file."""
    if cell.value is None:
        return ""
    text = str(cell.value)
    if isinstance(cell.value, float):
        text = f"{cell.value:.15g}"  # the digits that a spreadsheet keeps
        # A fourth decimal keeps 1.234 from looking like a thousand and more.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", text).replace(".", decimal)
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return text.zfill(len(cell.number_format))
    return text
