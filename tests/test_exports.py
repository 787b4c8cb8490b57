import codecs
import csv
import datetime as dt
import errno
import io
import json
import os
import stat
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from cases import horseshoe

from recourse_graph import Constraints, Prerequisite, RecoursePlanner
from recourse_graph.atomic import atomic_write
from recourse_graph.results.cohort import Cohort
from recourse_graph.table.inference import infer_schema
from recourse_graph.table.portable import (
    from_json_value,
    schema_from_json,
    schema_to_json,
    to_json_value,
)
from recourse_graph.table.sources import open_table

FIXTURE = Path(__file__).parent / "fixtures" / "export_v1.json"
EXPORTS = ["to_frame", "to_csv", "to_json", "to_html"]


class Model:
    """Favours a high second column and a low third one."""

    classes_ = np.array([0, 1])

    def predict_proba(self, X):
        pressure, lactate = np.asarray(X)[:, 1:3].astype(float).T
        score = 1 / (1 + np.exp(-0.2 * (pressure - 70) + (lactate - 3)))
        return np.column_stack([1 - score, score])


def grid():
    levels = [[50, 70], range(50, 91, 5), np.arange(1, 6.1, 0.5)]
    return pd.MultiIndex.from_product(levels, names=["age", "map", "lactate"]).to_frame(index=False)


def fit(table, rules=None, **stays):
    planner = RecoursePlanner(Model(), target=np.int64(1), constraints=rules or Constraints())
    return planner.fit(table, **stays)


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def assert_same(read, written):
    assert read.settings == written.settings
    for got, expected in zip(read, written, strict=True):
        for name in ("label", "status", "reason", "score", "best_score", "cause", "blocking"):
            assert getattr(got, name) == getattr(expected, name)
        for plan, original in zip(got.plans, expected.plans, strict=True):
            assert plan.states.equals(original.states)
            assert list(plan.states.dtypes) == list(original.states.dtypes)
            assert plan.actions == original.actions
            assert plan.scores.tolist() == original.scores.tolist()
            assert (plan.distance, plan.relaxed) == (original.distance, original.relaxed)
    assert read.to_json(include_routes=True) == written.to_json(include_routes=True)


@pytest.fixture(scope="module")
def cohort():
    """A patient of each status, with mixed dtypes, gaps, evidence and timestamps as labels."""
    table = grid().astype({"lactate": "float32"})
    rows = np.arange(len(table))
    table["alone"] = rows % 2 == 0
    table["unit"] = pd.Categorical.from_codes(rows % 3, ["ward", "icu", "hdu"], ordered=True)
    table["urine"] = np.where(rows % 5, 40.5, np.nan)
    rules = Constraints(
        immutable=["age"],
        bounds={"map": (50, 75)},
        prerequisites=[Prerequisite("lactate", needs={"age": (None, 60)})],
    )
    planner = fit(table, rules, groups=[f"stay-{n}" for n in rows % 10], times=rows)
    patients = table.iloc[[0, 1, 2, 3]].assign(
        age=[50, 50, 70, 50], map=[55, 75, 55, 55], lactate=[5.0, 1.0, 6.0, np.inf]
    )
    patients.index = pd.date_range("2024-03-30", periods=4, tz="Europe/Paris")
    return planner.plan_many(patients, n_plans=2)


@pytest.fixture(scope="module")
def one():
    return fit(grid()).plan_many(grid().iloc[[19]])


def relabelled(cohort, labels):
    results = [replace(cohort[0], label=label) for label in labels]
    return Cohort(results, cohort.settings, cohort.schema)


def test_the_frame_keeps_every_patient_and_action_in_order(cohort):
    frame = cohort.to_frame()
    patients = frame.drop_duplicates("patient")
    assert patients["status"].tolist() == ["found", "already_met", "not_found", "invalid"]
    assert patients["patient"].tolist() == [result.label for result in cohort]
    assert patients["reason"].tolist() == [result.reason for result in cohort]
    assert patients["cause"].iloc[2] == cohort[2].cause
    assert patients["blocking"].iloc[2] == ", ".join(cohort[2].blocking)
    assert patients["step"].iloc[1:].isna().all()
    expected = [
        [number, a.step, a.feature, a.start, a.end, plan.scores[a.step], a.evidence.stays]
        for number, plan in enumerate(cohort[0].plans, 1)
        for a in plan.actions
    ]
    names = ["plan", "step", "feature", "start", "end", "score_after", "stays"]
    assert frame.loc[frame["status"] == "found", names].to_numpy().tolist() == expected


def test_the_csv_holds_the_frame_at_full_precision(cohort, tmp_path):
    assert cohort.to_csv(tmp_path / "actions.csv") is None
    read = pd.read_csv(tmp_path / "actions.csv", dtype=str)
    frame = cohort.to_frame()
    assert list(read) == list(frame)
    assert read["reason"].tolist() == frame["reason"].tolist()
    for name in ("score", "score_after", "best_score", "distance", "time_median", "change"):
        np.testing.assert_array_equal([float(cell) for cell in read[name]], frame[name])


def test_features_named_like_the_exports_columns_survive():
    table = grid().rename(columns={"map": "status", "lactate": "step"})
    frame = fit(table, Constraints(bounds={"status": (50, 65)})).plan(table.iloc[19]).to_frame()
    assert set(frame["status"]) == {"found"}
    assert "step" in set(frame["feature"])
    assert frame["step"].iloc[0] == 1


def test_an_empty_cohort_has_the_usual_columns(cohort):
    empty = fit(grid()).plan_many(grid().iloc[:0])
    assert list(empty.to_frame()) == list(cohort.to_frame())
    assert empty.to_csv().splitlines() == cohort.to_csv().splitlines()[:1]
    assert len(Cohort.from_json(empty.to_json())) == 0


def test_polars_in_gives_polars_out():
    table = pl.from_pandas(grid()).with_columns(unit=pl.lit("icu", pl.Enum(["ward", "icu"])))
    cohort = fit(table).plan_many(table[[19, 88]])
    frame = cohort.to_frame()
    assert frame["patient"].unique().sort().to_list() == [0, 1]
    assert frame["step"].to_list() == [a.step for a in cohort[0].plans[0].actions] + [None]
    assert cohort[:0].to_frame().schema == frame.schema
    assert_same(Cohort.from_json(cohort.to_json()), cohort)


def test_a_polars_frame_needs_neither_pyarrow_nor_jinja():
    script = f"""
import dataclasses, sys
sys.modules.update(pyarrow=None, jinja2=None)
from recourse_graph.results.cohort import Cohort
cohort = Cohort.from_json({str(FIXTURE)!r})
cohort.schema = dataclasses.replace(cohort.schema, backend="polars")
print(cohort.to_frame()["status"].n_unique())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "4"


def test_json_is_strict_and_reads_back(cohort, tmp_path):
    cohort.to_json(tmp_path / "plans.json")
    document = strict((tmp_path / "plans.json").read_text())
    assert document["format_version"] == 2
    assert document["settings"]["target"] == 1
    assert document["settings"]["constraints"]["bounds"] == {"map": {"min": 50, "max": 75}}
    assert {"random_state", "package_version"} <= set(document["settings"])
    assert document["patients"][0]["values"] == [50, 55, 5.0, True, "ward", None]
    assert_same(Cohort.from_json(tmp_path / "plans.json"), cohort)


def test_integer_column_names_read_back():
    table = grid().to_numpy()
    cohort = fit(table, Constraints(immutable=[0], max_step={1: 5})).plan_many(table[[19]])
    assert set(cohort.to_frame()["feature"]) <= {1, 2}
    assert_same(Cohort.from_json(cohort.to_json()), cohort)


@pytest.mark.parametrize(
    "labels", [[("a", 1), ("a", 2)], [np.int64(7), 2**62 + 1], ["007", "007"], ["a", 1.5]]
)
def test_row_labels_survive(one, labels):
    cohort = relabelled(one, labels)
    assert [result.label for result in Cohort.from_json(cohort.to_json())] == labels
    assert cohort.to_frame().query("step == 1")["patient"].tolist()[-1] == labels[-1]


def test_the_first_format_still_reads():
    cohort = Cohort.from_json(FIXTURE)
    assert [result.status for result in cohort] == ["found", "already_met", "not_found", "invalid"]
    plan = cohort[0].plans[0]
    np.testing.assert_allclose(Model().predict_proba(plan.states)[:, 1], plan.scores, rtol=1e-12)
    stored = strict(FIXTURE.read_text())["patients"]
    for patient in stored:
        patient |= {"nearest": None, "unresolved": []}
    for plan in stored[0]["plans"]:
        plan |= {"relaxed": ["density"] * plan["sparse"], "range_check": None, "unresolved": []}
        plan["consequences"] = []
        plan["actions"] = [action | {"low": None, "high": None} for action in plan["actions"]]
    assert strict(cohort.to_json())["patients"] == stored


def test_a_sparse_plan_of_the_first_format_reads_as_relaxed():
    document = strict(FIXTURE.read_text())
    document["patients"][0]["plans"][0]["sparse"] = True
    plan = Cohort.from_json(json.dumps(document))[0].plans[0]
    assert (plan.relaxed, plan.sparse) == (("density",), True)


def first_action(document):
    return document["patients"][0]["plans"][0]["actions"][0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(format_version=3), "newer.*Upgrade"),
        (lambda d: d.update(format_version="1"), "damaged"),
        (lambda d: d.pop("format"), "not an export"),
        (lambda d: d.pop("schema"), "damaged: it lacks 'schema'"),
        (lambda d: d.update(patients=3), "damaged"),
        (lambda d: d["patients"][0].update(plans=[]), "damaged.*0 plans"),
        (lambda d: d["patients"][0]["values"].pop(), "damaged.*each column"),
        (lambda d: d["patients"][0].update(label={"$code": "x"}), "damaged.*unknown kind"),
        (lambda d: first_action(d).update(start=-1), "damaged.*does not follow"),
        (lambda d: first_action(d).update(step=99), "damaged.*does not follow"),
        (lambda d: first_action(d).update(feature="nope"), "damaged.*no column 'nope'"),
    ],
)
def test_a_damaged_or_newer_file_is_named(damage, message, tmp_path):
    document = strict(FIXTURE.read_text())
    damage(document)
    (tmp_path / "bad.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=f"bad.json.*{message}"):
        Cohort.from_json(tmp_path / "bad.json")


@pytest.mark.parametrize("content", [b"", FIXTURE.read_bytes()[:200], b"\xff\x00\x81"], ids=len)
def test_a_file_that_is_not_json_is_named(content, tmp_path):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.json is damaged or is not JSON"):
        Cohort.from_json(tmp_path / "bad.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_json_saved_again_on_windows_is_read(one, tmp_path, encoding):
    cohort = relabelled(one, ["Zoë"])
    (tmp_path / "plans.json").write_text(cohort.to_json(), encoding)
    assert Cohort.from_json(tmp_path / "plans.json")[0].label == "Zoë"


def test_no_csv_cell_runs_as_a_formula(one):
    texts = [
        "=1+1",
        "+1",
        "-1",
        "@A1",
        "\t1",
        "\r1",
        " =1",
        "\uff1d1",
        "\uff0b1",
        "\uff0d1",
        "\u3000\uff20A1",
    ]
    cohort = relabelled(one, [*texts, "a;=1", "a-b", -5])
    rows = csv.DictReader(io.StringIO(cohort.to_csv(), newline=""))
    written = list(dict.fromkeys(row["patient"] for row in rows))
    assert written == [*(f"'{text}" for text in texts), "a;'=1", "a-b", "-5"]
    table = grid().rename(columns={"map": "=map", "lactate": "@lactate"})
    rows = csv.DictReader(io.StringIO(fit(table).plan(table.iloc[19]).to_csv()))
    assert {row["feature"][0] for row in rows} == {"'"}


def test_only_a_csv_file_beyond_ascii_has_a_byte_order_mark(one, tmp_path):
    path = tmp_path / "actions.csv"
    one.to_csv(path)
    assert path.read_bytes().startswith(b"patient,")
    table = grid().rename(columns={"map": "Temp °C"})
    result = fit(table).plan(table.iloc[19])
    result.to_csv(path)
    assert path.read_bytes() == codecs.BOM_UTF8 + result.to_csv().encode()
    assert result.to_csv().startswith("patient,")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = pd.DataFrame(csv.DictReader(file))
    for read in (rows, pd.read_csv(path), pl.read_csv(path)):
        assert read.columns[0] == "patient"
        assert "Temp °C" in list(read["feature"])


def test_exported_values_are_the_plans_and_no_training_rows():
    planner, table, people = horseshoe()
    cohort = planner.plan_many(people)
    frames = [cohort.to_frame(), pd.read_csv(io.StringIO(cohort.to_csv()))]
    for recourse, stored in zip(cohort, strict(cohort.to_json())["patients"], strict=True):
        own = [frame[frame["patient"] == recourse.label] for frame in frames]
        for actions in [*own, pd.DataFrame(stored["plans"][0]["actions"])]:
            states = actions.pivot(index="step", columns="feature", values="end").ffill()
            states = states.fillna(recourse.patient)
            np.testing.assert_array_equal(states, recourse.plans[0].states[1:])
            assert len(states) > 2 and not len(states.merge(table))


@pytest.mark.parametrize("export", EXPORTS)
def test_exports_hold_nothing_of_the_training_rows(cohort, export):
    marked = {"low": 123451.0, "high": 123452.0, "centre": 123453.0}
    schema = replace(
        cohort.schema, columns=tuple(replace(c, **marked) for c in cohort.schema.columns)
    )
    plans = [replace(plan, schema=schema, route=(123454,)) for plan in cohort[0].plans]
    result = replace(cohort[0], schema=schema, plans=plans)
    written = getattr(result, export)()
    text = written if isinstance(written, str) else written.to_string()
    assert "12345" not in text
    assert "stay-" not in text
    assert not any("states" in vars(plan) for plan in plans)


@pytest.mark.parametrize("export", EXPORTS)
def test_unrefined_routes_are_exported_only_on_request(export):
    routes = fit(grid()).plan_many(grid().iloc[[19]], refine=False)
    for results in (routes, routes[0]):
        with pytest.raises(ValueError, match=r"other patients' values.*include_routes=True"):
            getattr(results, export)()
        assert len(getattr(results, export)(include_routes=True)) > 0


def test_unrefined_routes_with_gaps_read_back():
    table = grid().assign(urine=lambda t: np.where(t.index % 3, t.index % 7, np.nan))
    routes = fit(table).plan_many(table.iloc[18:22], refine=False)
    assert_same(Cohort.from_json(routes.to_json(include_routes=True)), routes)


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_writing_keeps_modes_and_links(tmp_path):
    def mode_after_writing(name, **options):
        with atomic_write(tmp_path / name, **options) as file:
            file.write(name.encode())
        return stat.S_IMODE((tmp_path / name).stat().st_mode)

    usual = tmp_path / "usual"
    usual.touch()
    assert mode_after_writing("new") == stat.S_IMODE(usual.stat().st_mode)
    usual.chmod(0o640)
    (tmp_path / "link").symlink_to(usual)
    assert mode_after_writing("link") == 0o640
    assert usual.read_text() == "link"
    assert mode_after_writing("usual", private=True) == 0o600


def test_content_that_cannot_replace_its_target_is_kept_beside_it(tmp_path):
    path = tmp_path / "planner.npz"
    (tmp_path / "planner.new1.npz").write_text("kept before")
    with (
        pytest.raises(OSError, match=r"Cannot replace .*planner\.npz: .*planner\.new2\.npz\.$"),
        atomic_write(path, private=True) as file,
    ):
        file.write(b"finished")
        path.mkdir()  # which no system replaces by a file
    kept = tmp_path / "planner.new2.npz"
    contents = {p.name: p.read_text() for p in tmp_path.iterdir() if p != path}
    assert contents == {"planner.new1.npz": "kept before", kept.name: "finished"}
    assert os.name != "posix" or stat.S_IMODE(kept.stat().st_mode) == 0o600


def test_a_draft_that_cannot_be_moved_at_all_is_named(one, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(Path, "rename", refuse)
    with pytest.raises(PermissionError, match=r"Cannot replace .*plans\.json") as caught:
        one.to_json(tmp_path / "plans.json")
    [draft] = tmp_path.iterdir()
    assert draft.name in str(caught.value)
    assert draft.read_text() == one.to_json()


def test_a_full_disk_names_the_file_and_leaves_no_part_of_it(tmp_path):
    with (
        pytest.raises(OSError, match=r"Cannot write .*actions\.csv: No space") as caught,
        atomic_write(tmp_path / "actions.csv"),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert caught.value.errno == errno.ENOSPC
    assert not list(tmp_path.iterdir())


def test_a_bad_destination_is_named(one, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent"):
        one.to_csv(tmp_path / "absent" / "actions.csv")
    with pytest.raises(IsADirectoryError, match="give a file name"):
        one.to_json(tmp_path)


@pytest.mark.parametrize(
    "value",
    [
        pd.Timestamp("2024-01-01 01:00:00.000000001", tz="Europe/Paris"),
        np.datetime64("2024-01-01", "ns"),
        pd.Timedelta("-90min"),
        pd.Period("2024Q1"),
        pd.Interval(0.5, 2.0, "left"),
        dt.date(2024, 1, 1),
        (1, ("a", np.int64(2))),
        frozenset({1, "a"}),
        {1: "a", "1": [None]},
        {"$tuple": 1},
        Decimal("1.10"),
        -np.inf,
    ],
    ids=str,
)
def test_values_pass_through_strict_json(value):
    assert from_json_value(strict(json.dumps(to_json_value(value)))) == value


def test_an_unknown_value_becomes_its_text():
    assert to_json_value(Path("ward")) == "ward"


def tables_of_every_dtype():
    numbers, words = [1, 2, 3], ["a", "b", "c"]
    arrow = [pa.string(), pa.dictionary(pa.int8(), pa.string())]
    text_dtypes = ["str", "string[pyarrow]", "string[python]", *map(pd.ArrowDtype, arrow)]
    number_dtypes = ["float32", "int8", "Int64", "Float32", "int64[pyarrow]", "float[pyarrow]"]
    columns = [
        *(pd.Series(numbers, dtype=dtype) for dtype in number_dtypes),
        *(pd.Series(words, dtype=dtype) for dtype in text_dtypes),
        *(pd.Series(["a", blank, "b"], dtype=object) for blank in (None, pd.NA, np.nan)),
        pd.array([Decimal(1)] * 3, pd.ArrowDtype(pa.decimal128(5, 2))),
        pd.array([True, None, False]),
        pd.cut(numbers, 2),
        pd.Categorical(words, ["c", "z", "b", "a"]),
        [np.nan] * 3,
    ]
    yield pd.DataFrame(dict(enumerate(columns)))
    yield pl.DataFrame(
        [
            pl.Series("enum", words, pl.Enum(words[::-1])),
            pl.Series("category", words, pl.Categorical),
            pl.Series("float", numbers, pl.Float32),
            pl.Series("decimal", numbers).cast(pl.Decimal(5, 2)),
        ]
    )


@pytest.mark.parametrize("table", list(tables_of_every_dtype()), ids=["pandas", "polars"])
def test_schemas_pass_through_strict_json(table):
    source = open_table(table, "X")
    schema = infer_schema(source, list(source.cells), [], {}, {})
    read = schema_from_json(strict(json.dumps(schema_to_json(schema))))
    assert [field.dtype for field in read.fields] == [field.dtype for field in schema.fields]
    assert repr(read) == repr(schema)
