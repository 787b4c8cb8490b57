"""What must not depend on the release of pandas or Python. CI runs this under old and new ones."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import PATIENT, all_states, fit, grid, rows
from fixtures.make_schemas import TABLE, saved_schema

from recourse_graph.table.decoding import decode
from recourse_graph.table.encoding import encode_table
from recourse_graph.table.portable import schema_from_json
from recourse_graph.table.schema import Column, Field


def schema_saved_by(pandas):
    return json.loads((Path(__file__).parent / f"fixtures/schema_{pandas}.json").read_text())


@pytest.mark.parametrize("pandas", ["pandas2", "pandas3"])
def test_columns_saved_under_either_pandas_read_and_rebuild_this_ones_table(pandas):
    schema = schema_from_json(schema_saved_by(pandas))
    values, _, problems = encode_table(schema, TABLE, "patients")
    assert problems == {}
    rebuilt = decode(schema, values)
    assert rows(rebuilt) == rows(TABLE)
    assert rebuilt.dtypes["text"] in (np.dtype(object), "str")
    assert list(map(str, rebuilt.dtypes[1:])) == list(map(str, TABLE.dtypes[1:]))


@pytest.mark.parametrize("pandas", ["pandas2", "pandas3"])
def test_levels_are_saved_alike_under_either_pandas(pandas):
    saved = [[c["levels"] for c in s["columns"]] for s in (saved_schema(), schema_saved_by(pandas))]
    assert saved[0] == saved[1]


def test_editing_a_table_or_a_result_in_place_changes_nothing_else():
    """Before pandas 3, frames share their cells."""
    table = grid(ward=["icu", "hdu"]).astype({"age": float, "map": float})
    patients, before = table.query("map == 55 and lactate == 5").copy(), table.copy()
    planner = fit(table)
    expected = planner.plan_many(patients)
    cohort = planner.plan_many(patients)
    assert table.equals(before)
    first = patients.iloc[0].to_dict()
    for frame in table, patients, cohort[0].plans[0].states, cohort.to_frame():
        for name in frame.select_dtypes(float):
            frame.loc[:, name] = 1.0
    assert cohort.to_frame().equals(expected.to_frame())
    assert all_states(planner.plan(first)) == all_states(expected[0]) != []


def test_missing_text_in_the_long_form_stays_missing(grid_planner):
    frame = grid_planner.plan_many([PATIENT, PATIENT | {"map": 90, "lactate": 1.0}]).to_frame()
    assert frame["cause"].isna().all()
    assert frame["feature"].isna().tolist() == (frame["status"] == "already_met").tolist()


def test_columns_and_fields_with_gaps_equal_their_copies():
    blanks = [np.nan, None, pd.NA, pd.NaT]
    records = [Column("ph"), replace(Column("ph"), low=7.0)]
    records += [Field("ward", np.dtype(object), blank) for blank in blanks]
    copies = pickle.loads(pickle.dumps(records))
    assert [[a == b for a in records] for b in copies] == np.eye(len(records), dtype=bool).tolist()
    assert len({*records, *copies}) == len(records)
