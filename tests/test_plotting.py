import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure

from recourse_graph import Constraints, RecoursePlanner, plotting

LONG = "cost in $ of $\\a very long name that goes on and on (mg/dL)"
WARD = "$x^$"  # not valid mathtext, so drawing it as such would raise
OF_A_PATIENT = {
    "plan": lambda planner, result, ax: plotting.plot_plan(result, ax),
    "alternatives": lambda planner, result, ax: plotting.plot_alternatives(result, ax),
    "features": lambda planner, result, ax: plotting.plot_features(planner, result, ax),
    "route": lambda planner, result, ax: plotting.plot_route(planner, result, ax=ax),
}
OF_A_COHORT = {
    "actions": plotting.plot_actions,
    "order": plotting.plot_order,
    "access": lambda cohort, ax: plotting.plot_access(cohort, "ward", ax),
}
PATIENTS = {
    "long": {LONG: 0, "ward": WARD, "noise": None},
    "short": {LONG: 82, "ward": "home", "noise": 0.1},
    "met": {LONG: 99, "ward": "home", "noise": 0.1},
}


def score(table):
    return (0.006 * table[LONG] + 0.4 * (table["ward"] == "home")).to_numpy()


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    noise = np.where(rng.random(600) < 0.15, np.nan, rng.normal(size=600).round(1))
    wards = rng.choice([WARD, "icu", "home"], 600)
    return pd.DataFrame({LONG: rng.integers(0, 100, 600), "ward": wards, "noise": noise})


@pytest.fixture(scope="module")
def planner(table):
    rules = Constraints(max_step={LONG: 3})
    return RecoursePlanner(score, (0.9, None), constraints=rules).fit(table)


@pytest.fixture(scope="module")
def results(planner):
    return {name: planner.plan(patient, n_plans=2) for name, patient in PATIENTS.items()}


@pytest.fixture(scope="module")
def cohort(planner, table):
    return planner.plan_many(table[:20])


@pytest.fixture
def ax():
    return Figure(figsize=(9, 9)).subplots()


def words(ax):
    """Render the figure, and return the text on its axes."""
    ax.figure.savefig(io.BytesIO(), dpi=30)
    return [text.get_text() for text in (*ax.texts, *ax.get_yticklabels())]


@pytest.mark.parametrize("patient", PATIENTS)
@pytest.mark.parametrize("plot", OF_A_PATIENT)
def test_patient_plots_draw_on_the_given_axes(planner, results, ax, plot, patient):
    before = plt.get_fignums()
    assert OF_A_PATIENT[plot](planner, results[patient], ax) is ax
    assert words(ax)[0].startswith("No plan to draw") == (patient == "met")
    assert plt.get_fignums() == before


@pytest.mark.parametrize("size", [0, 20])
@pytest.mark.parametrize("plot", OF_A_COHORT)
def test_cohort_plots_draw_on_the_given_axes(cohort, ax, plot, size):
    assert OF_A_COHORT[plot](cohort[:size], ax) is ax
    assert words(ax)[0].startswith("No ") == (size == 0)


def test_a_new_figure_grows_with_the_plan(results):
    plt.switch_backend("agg")
    short, long = (plotting.plot_plan(results[name]).figure for name in ("short", "long"))
    plt.close("all")
    assert long.get_figheight() > 3 * short.get_figheight()


def test_timeline_shows_each_score_and_the_goal(results, ax):
    plan = results["long"].plans[0]
    plotting.plot_plan(plan, ax)
    lines = [list(line.get_xdata()) for line in ax.lines]
    assert plan.scores.tolist() in lines
    assert [0.9, 0.9] in lines
    assert len(ax.get_yticklabels()) == plan.n_steps + 1 > 25


def test_a_step_of_several_actions_is_one_row(results, ax):
    plan = results["long"].plans[0]
    plotting.plot_plan(replace(plan, values=plan.values[[0, -1]], scores=plan.scores[[0, -1]]), ax)
    assert [label.get_text().count("→") for label in ax.get_yticklabels()] == [0, 2]


def test_band_is_of_the_rows_that_meet_the_goal(planner, results, table, ax):
    rows = table.drop_duplicates()
    low, high = rows[LONG][score(rows) >= 0.9].quantile([0.1, 0.9]).round()
    assert f"{low:.0f} to {high:.0f}" in words(
        plotting.plot_features(planner, results["short"], ax)
    )


def test_few_rows_are_not_shown(table, ax):
    few = RecoursePlanner(score, (0.9, None), constraints=Constraints()).fit(table[:100])
    assert "too few to show" in words(plotting.plot_features(few, few.plan(PATIENTS["short"]), ax))


@pytest.mark.parametrize("show_rows", [False, True])
def test_route_shows_training_rows_only_on_request(planner, results, ax, show_rows):
    plotting.plot_route(planner, results["short"], [LONG, "noise"], ax, show_rows=show_rows)
    assert any(isinstance(drawn, PathCollection) for drawn in ax.collections) == show_rows
    assert np.array_equal(ax.lines[0].get_xydata(), results["short"].plans[0].values[:, [0, 2]])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (["ward"], "two columns"),
        (["ward", "nois"], "Did you mean"),
        (["ward", "noise"], "no value"),
    ],
)
def test_route_refuses_columns_that_it_cannot_draw(planner, results, ax, columns, cause):
    with pytest.raises(ValueError, match=cause):
        plotting.plot_route(planner, results["long"], columns, ax)


def test_a_cohort_is_not_a_plan(cohort, ax):
    with pytest.raises(TypeError, match=r"cohort\[0\]"):
        plotting.plot_plan(cohort, ax)


def test_cohort_plots_agree_with_the_summary(cohort):
    summary, (left, right) = cohort.summary(), Figure().subplots(1, 2)
    bars = plotting.plot_actions(cohort, left).containers[0]
    assert [bar.get_width() for bar in bars] == pytest.approx(summary.actions["share"].tolist())
    names = [label.get_text()[:3] for label in plotting.plot_order(cohort, right).get_yticklabels()]
    pair = summary.order.iloc[0]
    cell = names.index(pair["first"][:3]), names.index(pair["then"][:3])
    assert right.collections[0].get_array()[cell] == pytest.approx(pair["share"])


def test_matplotlib_is_imported_late():
    code = "import sys, recourse_graph.plotting; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
