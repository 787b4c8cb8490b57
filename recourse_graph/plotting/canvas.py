"""The colours, labels and axes that the plots share."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

from recourse_graph.messages import show
from recourse_graph.results.cohort import Recourse
from recourse_graph.results.plan import Plan

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FEWEST_ROWS = 20  # a band over fewer would all but show single rows

# Blue and orange stay apart for the colour-blind; the tints also differ in lightness, for print.
BLUE, PALE_BLUE = "#0b5c9c", "#b9d6ec"
ORANGE, MID_ORANGE, PALE_ORANGE = "#a85400", "#f5bf78", "#fdebd0"
GREY, PALE_GREY = "#555555", "#e6e6e6"
NAME_WIDTH = 26
WIDTH = 8.0  # inches


def axes(ax: Axes | None, height: float, width: float = WIDTH) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def short(value: Any, width: int = NAME_WIDTH) -> str:
    """A user's text on one line, never read as mathtext. Its end is kept: names differ there."""
    text = " ".join(show(value).split())
    if len(text) > width:
        tail = width // 3
        text = f"{text[: width - tail - 1]}…{text[-tail:]}"
    return literal(text)


def literal(text: str) -> str:
    return text.replace("$", r"\$")


def change(start: Any, end: Any) -> str:
    return f"{short(start, 14)} → {short(end, 14)}"


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(title, loc="left", fontweight="bold", fontsize="medium")


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """One row for each label, from the top down, with no frame but the bottom line."""
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)


def align_labels_left(ax: Axes) -> None:
    widest = max(label.get_window_extent().width for label in ax.get_yticklabels())
    ax.tick_params(axis="y", pad=8 + widest * 72 / ax.figure.dpi)
    for label in ax.get_yticklabels():
        label.set_horizontalalignment("left")


def note_rows(ax: Axes, heading: str, notes: Sequence[str]) -> None:
    """A column of small print to the right of the rows."""
    style: dict[str, Any] = {"xytext": (8, 0), "textcoords": "offset points", "color": GREY}
    style["fontsize"] = "small"
    ax.annotate(heading, (1, 1), xycoords="axes fraction", va="bottom", style="italic", **style)
    for row, note in enumerate(notes):
        ax.annotate(note, (1, row), xycoords=("axes fraction", "data"), va="center", **style)


def write_at(ax: Axes, text: str, place: Any, offset: tuple[float, float], **style: Any) -> None:
    """Small text, `offset` points away from a place in the data."""
    style = {"ha": "center", "va": "center", "fontsize": "small"} | style
    ax.annotate(text, place, xytext=offset, textcoords="offset points", **style)


def legend_below(ax: Axes, points_down: float = 34, **options: Any) -> None:
    from matplotlib.transforms import ScaledTranslation

    shift = ScaledTranslation(0, -points_down / 72, ax.figure.dpi_scale_trans)
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + shift,
        ncols=3,
        columnspacing=1.2,
        handlelength=1.5,
        frameon=False,
        fontsize="small",
        **options,
    )


def say(ax: Axes | None, message: str) -> Axes:
    """Stand in for a plot that has nothing to show."""
    ax = axes(ax, 1.5)
    ax.set_axis_off()
    ax.text(0.5, 0.5, literal(fill(message, 60)), ha="center", va="center", transform=ax.transAxes)
    return ax


def plans_in(result: Plan | Recourse) -> list[Plan]:
    if not isinstance(result, Plan | Recourse):
        raise TypeError(
            f"Expected a Plan or a Recourse, such as cohort[0]; got {type(result).__name__}."
        )
    return [result] if isinstance(result, Plan) else result.plans


def say_no_plan(ax: Axes | None, result: Plan | Recourse) -> Axes:
    return say(ax, f"No plan to draw. {getattr(result, 'reason', '')}")
