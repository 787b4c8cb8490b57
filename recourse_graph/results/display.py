"""A view is a result as lines and tables of words. This lays one out as text, or as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jinja2 import Environment


class Bar(NamedTuple):
    """Positions from 0 to 1 along a bar."""

    value: float
    marks: tuple[float, ...] = ()  # the goal's ends
    interval: tuple[float, float] | None = None


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str  # "<" or ">" for each column
    notes: Sequence[str] = ()
    bars: Sequence[Bar | None] = ()  # one for each row, drawn after column `bar_after`
    bar_after: int = -1


class View(NamedTuple):
    title: str
    lines: Sequence[str]
    tables: Sequence[Table]
    cautions: Sequence[str]


class Displayed:
    """Prints its `_view`, in a terminal and in a notebook."""

    def _view(self) -> View:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._view())

    def _repr_html_(self) -> str:
        return render("notebook.html", view=self._view())


def as_text(view: View) -> str:
    blocks = [[view.title, *view.lines], *map(_table_lines, view.tables), view.cautions]
    return "\n\n".join(filter(None, ("\n".join(filter(None, block)) for block in blocks)))


def _table_lines(table: Table) -> list[str]:
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    template = "".join(f"  {{:{a}{w}}}" for a, w in zip(table.align, widths, strict=True))
    notes = [f"  {note}" for note in table.notes]
    return [table.title, *(template.format(*row).rstrip() for row in rows), *notes]


def render(template: str, **context: Any) -> str:
    return _templates().get_template(template).render(context)


@cache
def _templates() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("recourse_graph.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
