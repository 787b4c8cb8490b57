"""Results as rows of words, which the printouts and the HTML templates both lay out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from recourse_graph.messages import show
from recourse_graph.results import wording
from recourse_graph.results.wording import counted, joined, show_rough, show_score

if TYPE_CHECKING:
    from recourse_graph.results.cohort import Cohort
    from recourse_graph.results.plan import Evidence, Plan
    from recourse_graph.results.recourse import Recourse, Settings

PREVIEWED_PATIENTS = 5
PREVIEWED_ACTIONS = 6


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


def plan_view(plan: Plan) -> View:
    return View("", [], [plan_table(plan, "Plan")], cautions([plan]))


def recourse_view(result: Recourse) -> View:
    lines, settings = [result.reason], result.settings
    if result.score is not None:
        lines.append(
            f"Score now: {show_score(result.score, settings.accepted)}. Goal: {settings.goal}."
        )
    if result.status == "not_found" and result.best_score is not None:
        lines.append(f"Best score reached: {show_score(result.best_score, settings.accepted)}.")
    if result.blocking:
        lines.append(f"Blocked by the rules on: {joined(result.blocking)}.")
    several = len(result.plans) > 1
    tables = [
        plan_table(plan, f"Plan {number}" if several else "Plan")
        for number, plan in enumerate(result.plans, 1)
    ]
    name = "Patient" if result.label is None else f"Patient {result.label}"
    title = f"{name}: {wording.STATUS_WORDS[result.status]}"
    return View(title, lines, tables, cautions(result.plans))


def cohort_view(cohort: Cohort) -> View:
    rows = [
        (str(result.label), wording.STATUS_WORDS[result.status], scores(result), gist(result))
        for result in cohort[:PREVIEWED_PATIENTS]
    ]
    rest = len(cohort) - len(rows)
    notes = [f"... and {rest:,} more; see summary(), to_frame() or to_html()."] if rest else []
    table = Table("", ("Patient", "Status", "Score", "Best plan"), rows, "<<<<", notes)
    statuses: Counter[str] = Counter(result.status for result in cohort)
    counts = [f"{words}: {statuses[s]:,}" for s, words in wording.STATUS_WORDS.items()]
    lines = [f"Goal: {cohort.settings.goal}.", "; ".join(counts).capitalize() + "."]
    title = f"Cohort of {counted(len(cohort), 'patient')}"
    return View(title, lines, [table] if rows else [], [wording.NOT_ADVICE])


def plan_table(plan: Plan, name: str) -> Table:
    accepted, unit = _goal_and_unit(plan.settings)
    shown = [show_score(score, accepted) for score in plan.scores.tolist()]
    score_bars = _score_bars(plan)
    actions = plan.actions
    timed = any(a.evidence and a.evidence.median is not None for a in actions)
    header = ["Step", "Feature", "From", "To", "Score after"]
    header += ["Stays"] * (plan.tallies is not None)
    header += [f"{(unit or 'time').capitalize()}: median (quartiles)"] * timed
    rows, bars = [], []
    for i, action in enumerate(actions):
        opens = i == 0 or actions[i - 1].step != action.step
        closes = i == len(actions) - 1 or actions[i + 1].step != action.step
        row = [f"{action.step}." if opens else "and", str(action.feature)]
        row += [show(action.start), show(action.end), shown[action.step] if closes else ""]
        if action.evidence:
            row += [f"{action.evidence.stays:,}", _duration(action.evidence)]
        rows.append(row[: len(header)])
        bars.append(score_bars[action.step] if closes else None)
    title = f"{name}: {counted(plan.n_steps, 'step')}, score {shown[0]} to {shown[-1]}"
    return Table(title, header, rows, "><>>>><"[: len(header)], _plan_notes(plan), bars, 4)


def _goal_and_unit(settings: Settings | None) -> tuple[wording.Range, str | None]:
    return ((None, None), None) if settings is None else (settings.accepted, settings.time_unit)


def _score_bars(plan: Plan) -> list[Bar]:
    """Probabilities on 0 to 1; other scores on the range that they and the goal span."""
    ends = [end for end in _goal_and_unit(plan.settings)[0] if end is not None]
    values = plan.scores.tolist()
    least, most = min(0, *values, *ends), max(1, *values, *ends)
    marks = tuple((end - least) / (most - least) for end in ends)
    return [Bar((value - least) / (most - least), marks) for value in values]


def _duration(evidence: Evidence) -> str:
    low, median, high = evidence.lower_quartile, evidence.median, evidence.upper_quartile
    if low is None or median is None or high is None:
        return ""
    return f"{show_rough(median, 2)} ({show_rough(low, 2)} to {show_rough(high, 2)})"


def _plan_notes(plan: Plan) -> list[str]:
    notes = []
    if (step := plan.weakest_step) is not None:
        fewest = min(action.evidence.stays for action in plan.actions if action.evidence)
        support = counted(fewest, "stay") if fewest else "no stay"
        notes.append(f"Weakest step: {step}, borne out by {support}.")
        if plan.settings is not None and plan.settings.time_unit is None:
            notes.append("Without times, a stay counts if it had both values, in either order.")
    return notes + [wording.SPARSE] * plan.sparse + [wording.UNREFINED] * (not plan.refined)


def cautions(plans: Sequence[Plan]) -> list[str]:
    has_evidence = any(plan.tallies is not None for plan in plans)
    return [wording.OBSERVATIONAL] * has_evidence + [wording.NOT_ADVICE]


def scores(result: Recourse) -> str:
    """The patient's score, and the one that their best plan ends at."""
    ends = [result.score, *(plan.scores[-1] for plan in result.plans[:1])]
    return " to ".join(show_score(s, result.settings.accepted) for s in ends if s is not None)


def gist(result: Recourse) -> str:
    """The best plan in one line."""
    if not result.plans:
        return f"blocked by {joined(result.blocking)}" if result.blocking else ""
    actions = result.plans[0].actions
    text = ""
    for i, action in enumerate(actions[:PREVIEWED_ACTIONS]):
        link = "" if i == 0 else " and " if action.step == actions[i - 1].step else ", "
        text += f"{link}{action.feature} to {show(action.end)}"
    return text + ", ..." * (len(actions) > PREVIEWED_ACTIONS)
