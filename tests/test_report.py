import shutil
from dataclasses import replace

import pytest
from sklearn.ensemble import RandomForestClassifier

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.datasets import make_icu
from recourse_graph.datasets.simulated import ICU_FEATURES
from recourse_graph.results.cohort import Cohort

MARKUP = '"><img id="injected"></script>'
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def cohort():
    """1,000 simulated patients, with markup in a column's name."""
    data = make_icu(n_stays=100)
    X = data[ICU_FEATURES].drop(columns="Gender").rename(columns={"GCS": f"GCS{MARKUP}"})
    model = RandomForestClassifier(20, min_samples_leaf=3, random_state=0).fit(X, data["ready"])
    rules = Constraints(immutable=["Age"], increase_only=[f"GCS{MARKUP}"])
    planner = RecoursePlanner(model, target=1, constraints=rules)
    planned = planner.fit(X, groups=data["stay"], times=data["hour"]).plan_many(X.iloc[:100])
    results = [replace(planned[n % 100], label=f"P{n:04}") for n in range(1000)]
    return Cohort(results, planned.settings, planned.schema)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if program is None:
        pytest.skip("Chromium is not on PATH, so the report is not tested in a browser")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture(scope="module")
def report(cohort, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    cohort.to_html(path, by="Age", notes="Held-out AUC 0.93")
    return path


@pytest.fixture
def page(browser, report):
    """The open report. It may ask for nothing but itself, and raise no error."""
    page, requests, errors = browser.new_page(), [], []
    page.set_default_timeout(600_000)  # ms; only to end a hang, as a busy machine is no fault
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(report.as_uri())
    yield page
    page.close()
    assert (requests, errors) == ([report.as_uri()], [])


def test_the_report_holds_the_study(report):
    html = report.read_text(encoding="utf-8")
    assert html.startswith("<!DOCTYPE html>")
    assert html.count("<details") == 1000
    for part in (
        "Held-out AUC 0.93",
        "Age cannot change.",
        "Seed",
        "Access to a plan, by Age",
        "Weakest step",
        "not medical advice",
        "observational",
    ):
        assert part in html


def test_users_text_is_escaped(cohort):
    results = [replace(result, label=MARKUP, reason=MARKUP) for result in cohort[:2]]
    marked = Cohort(results, cohort.settings, cohort.schema)
    html = marked.to_html(title=MARKUP, notes=[MARKUP], by=[MARKUP, "b"])
    assert "<img" not in html
    assert html.count("</script>") == 1


def test_one_patient_or_none_make_a_report(cohort):
    assert cohort[0].to_html().count(" open>") == 1
    assert "0 patients" in cohort[:0].to_html(by="Age")


def test_patients_are_filtered_by_id_and_status(page, cohort):
    shown = page.locator("details:not([hidden])")
    page.fill("#search", " p012")
    assert shown.count() == 10
    page.fill("#search", "")
    page.select_option("#status", "found")
    found = sum(result.status == "found" for result in cohort)
    assert 0 < shown.count() == found < 1000
    assert page.inner_text("#shown") == f"Showing {found} of 1000"
    assert page.locator("#injected").count() == 0


def test_a_patient_unfolds_to_their_plan(page, cohort):
    result = next(result for result in cohort if result.plans)
    patient = page.locator(f'details[data-label="{result.label}"]')
    assert not patient.locator("table").is_visible()
    patient.locator("summary").click()
    features = patient.locator("tbody td:nth-child(2)").all_inner_texts()
    assert features == [action.feature for action in result.plans[0].actions]
    page.click("#collapse")
    assert not patient.locator("table").is_visible()
    page.fill("#search", result.label)
    page.click("#expand")
    assert page.locator("details[open]").count() == 1


def test_printing_unfolds_every_patient_within_the_page(page):
    page.set_viewport_size({"width": 688, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("[...document.querySelectorAll('table')].every(t => t.checkVisibility())")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert not page.locator("#search").is_visible()
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert page.locator("details[open]").count() == 0
