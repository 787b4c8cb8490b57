"""Gap markers and stray words among numbers, in files and in frames."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from recourse_graph import Constraints, RecoursePlanner
from recourse_graph.cli.files import read_table

MARKERS = [".", ".a", ".z", ".M", "._", r"\N", "#NULL!", "#NV", "?", "(null)", "[NULL]", "<null>"]
CATEGORIES = {
    "counts": ["none"] * 60 + ["1", "2", "3+"] * 13,
    "rare grades": ["None"] * 97 + ["1", "2"],
    "top grade": ["0", "1", "2", "3+"] * 25,
    "half grade": ["none"] * 70 + ["0.5", "1", "2"] * 10,
    "wards": ["ICU"] * 70 + ["101", "102", "205"] * 10,
    "one numbered ward": ["ICU", "CCU"] * 40 + ["101"],
    "diagnoses": ["V30.1", "E880"] * 40 + [f"428.{digit}" for digit in range(1, 9)],
    "dipstick": ["-", "+", "++", "Na"] * 25,
}


def lactate(share, gap, decimals=1):
    """200 values, and the same as text with `gap` in all but the last few."""
    values = np.random.default_rng(0).uniform(1, 30, 200).round(decimals)
    values[: round(200 * share)] = np.nan
    return values, [gap if np.isnan(value) else f"{value:g}" for value in values]


@pytest.fixture
def read(tmp_path):
    def save_and_read(cells, delimiter=",", **options):
        path = tmp_path / "table.csv"
        pd.DataFrame({"HR": 80, "Lab": cells}).to_csv(path, index=False, sep=delimiter)
        return read_table(path, **options)["Lab"]

    return save_and_read


def fit(cells, frame=pd.DataFrame, **options):
    table = frame({"HR": np.arange(len(cells)), "Lab": cells})
    planner = RecoursePlanner(
        lambda X: np.asarray(X["HR"]) / 200, (0.2, None), constraints=Constraints(), **options
    )
    return planner.fit(table).plan(table[:1]).schema.columns[1]


@pytest.mark.parametrize("lenient", [False, True], ids=["train", "people"])
@pytest.mark.parametrize("share", [0.01, 0.69, 0.99, 1])
@pytest.mark.parametrize("marker", MARKERS)
def test_markers_are_gaps_however_sparse_the_numbers(read, marker, share, lenient):
    values, cells = lactate(share, marker)
    column = read(cells, keep_unreadable=lenient)
    assert column.dtype == float
    np.testing.assert_array_equal(column, values)


def test_a_dot_is_no_decimal_mark(read):
    np.testing.assert_array_equal(
        read([".", "4,5", " . ", ".b"], ";"), [np.nan, 4.5, np.nan, np.nan]
    )


@pytest.mark.parametrize("text_columns", [[], ["Lab"]])
def test_markers_are_gaps_among_words_too(read, text_columns):
    column = read(["None", ".", "Na", r"\N", "?", "-"], text_columns=text_columns)
    assert column.fillna("gap").tolist() == ["None", "gap", "Na", "gap", "gap", "-"]


def test_markers_are_gaps_among_booleans(read):
    assert read(["TRUE", ".", "FALSE"]).tolist() == [True, pd.NA, False]


@pytest.mark.parametrize("decimals", [0, 1])
@pytest.mark.parametrize("share", [0.01, 0.69, 0.99])
@pytest.mark.parametrize("word", ["pending", "None", "-", "A", "#DIV/0!"])
def test_a_word_is_named_however_sparse_the_numbers(read, word, share, decimals):
    cells = [".", *lactate(share, word, decimals)[1]]
    with pytest.raises(ValueError, match=f"line 3 has '{word}' in column 'Lab'"):
        read(cells)
    assert read(cells, keep_unreadable=True)[1] == word


def test_a_top_code_among_amounts_is_named(read):
    with pytest.raises(ValueError, match=r"line 2 has '90\+'"):
        read(["90+"] * 40 + list(map(str, range(60, 90))))


@pytest.mark.parametrize("kind", CATEGORIES)
def test_categories_with_numerals_stay_categories(read, kind):
    cells = CATEGORIES[kind]
    assert read(cells).tolist() == cells
    assert set(fit(cells).levels) == set(cells)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("share", [0.01, 0.69, 0.99])
@pytest.mark.parametrize("gap", [".", "", "pending"])
def test_fit_refuses_text_that_was_meant_as_numbers(gap, share, frame):
    with pytest.raises(
        ValueError, match=f"'Lab' holds '{gap}' among numbers.*Convert.*categorical="
    ):
        fit(lactate(share, gap)[1], frame)


@pytest.mark.parametrize("cells", [[4.5, ".", 2, None], ["0", "1", "."], ["4,5", " .", "2,1"]])
def test_fit_refuses_a_marker_among_few_numbers(cells):
    with pytest.raises(ValueError, match=r"'Lab' holds '\.' among numbers"):
        fit(cells * 20)


def test_fit_takes_either_way_out():
    cells = lactate(0.69, ".")[1]
    assert fit(pd.to_numeric(cells, errors="coerce")).levels is None
    assert "." in fit(cells, categorical=["Lab"]).levels


def test_a_declared_category_may_hold_a_word_among_its_numbers(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("Stage,Age\n" + "".join(f"{stage},50\n" for stage in [1, 2, 3] * 9 + ["other"]))
    with pytest.raises(ValueError, match="'other' in column 'Stage'"):
        read_table(path)
    assert set(read_table(path, category_columns=["stage"])["Stage"]) == {"1", "2", "3", "other"}
